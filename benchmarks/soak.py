"""The gNB's memory with 1,000 connected UEs for ten minutes, and 100,000 slots of one more."""

import tempfile
import time

from benchmarks.load import read_memory_mb
from harness import Processes, wait_until

UE_COUNT = 1000


def main(duration_minutes: int = 10) -> None:
    with tempfile.TemporaryDirectory() as directory, Processes(directory) as processes:
        gnb = processes.start_gnb("--workers", 2)
        gnb.start_ue("ue", "--count", UE_COUNT, "--interval", 2500, "--loss", 0.1, "--slots", 300)
        wait_until(lambda: gnb.get_json("cell")["connected"] == UE_COUNT, timeout_s=300)
        gnb.start_ue("long", "--interval", 5, "--slots", 100_000)
        with gnb.http.stream("GET", "/api/v1/events"):  # a browser tab that never reads
            for minute in range(1, duration_minutes + 1):
                time.sleep(60)
                cell = gnb.get_json("cell")
                print(
                    f"{minute}: {read_memory_mb(gnb.process.pid):.0f} MB in all processes, "
                    f"{cell['connected']} UEs, {cell['slots']} slots",
                    flush=True,
                )
        summary = gnb.get_summary("long")
        series = gnb.get_json("ues/long/series", points=10)
        print({name: summary[name] for name in ("slots", "out_of_sync", "payload_bits", "nmse_db")})
        print("key reports:", series["keys"])
        print("bits by tenth of the run:", [round(bits) for bits in series["payload_bits"]["mean"]])
