"""The gNB's CPU per report, latency, scaling and isolation, with ground truth and storage on."""

import asyncio
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.load import (
    Traffic,
    read_cpu_seconds,
    record_channel,
    record_sequence,
    replay_recording,
    replay_recordings,
)
from csilink_lab.console import print_table
from harness import ROOT, Gnb, Processes, wait_until

UE_COUNT = 10
SLOT_COUNT = 512
PACED = Traffic(slot_interval_s=0.04)
LOCKSTEP = Traffic(confirm_interval=1)
PERCENTILES = [50, 99]


def measure_eager_decoder() -> float:
    """Return the CPU microseconds of CsiNet Pro's ratio-16 decoder, in the best of five passes."""
    import torch

    from benchmarks.plain_service import load_network

    torch.set_num_threads(1)
    decoder = load_network(age=1).decoder
    code = torch.randn(1, 128)
    call_count = 300
    pass_seconds = []
    with torch.inference_mode():
        for _ in range(5):
            start = time.thread_time()
            for _ in range(call_count):
                decoder(code)
            pass_seconds.append(time.thread_time() - start)
    return 1e6 * min(pass_seconds) / call_count


def measure_paced_cell(pid: int, address: str, spec: str) -> list[float]:
    """Return the CPU microseconds per report, in all and in workers, and latency percentiles."""
    recordings = [record_sequence(spec, index, SLOT_COUNT) for index in range(UE_COUNT)]
    latencies = replay_recordings(address, recordings[:1], LOCKSTEP)
    start = read_cpu_seconds(pid)
    replay_recordings(address, recordings, PACED)
    microseconds = 1e6 * (read_cpu_seconds(pid) - start) / (UE_COUNT * SLOT_COUNT)
    return [microseconds.sum(), microseconds[1], *1000 * np.percentile(latencies, PERCENTILES)]


def read_mean_nmse(path: Path, condition: str = "") -> float:
    with closing(sqlite3.connect(path)) as db:
        return db.execute(f"SELECT avg(nmse) FROM slots {condition}").fetchone()[0]


def report_cpu_time(processes: Processes, gnb: Gnb) -> None:
    command = [sys.executable, "-m", "benchmarks.plain_service"]
    import_path = f"{ROOT}{os.pathsep}{ROOT / 'tests'}"
    baseline = processes.start("plain.db", command=command, PYTHONPATH=import_path)
    services = {
        "plain, markovnet": (baseline.pid, baseline.stdout.readline().strip(), "markovnet"),
        "gNB, markovnet": (gnb.process.pid, gnb.grpc, "markovnet"),
        "gNB, conditional": (gnb.process.pid, gnb.grpc, "conditional"),
    }
    results = {name: measure_paced_cell(*arguments) for name, arguments in services.items()}
    markovnet_runs = "SELECT run FROM runs WHERE codec LIKE 'markovnet%'"
    nmse_ratio = read_mean_nmse(processes.directory / "plain.db") / read_mean_nmse(
        gnb.db, f"WHERE run IN ({markovnet_runs})"
    )
    eager = measure_eager_decoder()
    print_table(
        ("service", "CPU µs per report", "in workers", "p50 ms", "p99 ms"),
        [[name, *values] for name, values in results.items()],
    )
    markovnet_ratio = results["gNB, markovnet"][0] / results["plain, markovnet"][0]
    print(f"markovnet / plain service: {markovnet_ratio:.2f}")
    print(f"their NMSE differs by {10 * np.log10(nmse_ratio):.5f} dB")
    conditional_ratio = results["gNB, conditional"][0] / eager
    print(f"conditional / eager decoder ({eager:.0f} µs): {conditional_ratio:.2f}")


def report_scaling(gnbs: dict[int, Gnb]) -> None:
    """Unpaced UEs. The load generator shares the machine's cores with the gNB."""
    rows = []
    for spec in ("conditional", "markovnet"):
        recordings = 4 * [record_sequence(spec, index, SLOT_COUNT) for index in range(UE_COUNT)]
        report_count = len(recordings) * SLOT_COUNT
        for slots_per_message in (1, 32):
            traffic = Traffic(slots_per_message=slots_per_message)
            for worker_count, gnb in gnbs.items():
                replay_recordings(gnb.grpc, recordings[:worker_count], traffic)
                start_cpu = read_cpu_seconds(gnb.process.pid)
                start = time.perf_counter()
                replay_recordings(gnb.grpc, recordings, traffic)
                rate = report_count / (time.perf_counter() - start)
                cpu = 1e6 * (read_cpu_seconds(gnb.process.pid) - start_cpu) / report_count
                rows.append([spec, slots_per_message, worker_count, round(rate), *cpu])
    headings = ("codec", "slots per message", "workers", "reports per second")
    print_table((*headings, "main µs per report", "workers µs per report"), rows)
    print(f"on {os.process_cpu_count()} cores")


def report_isolation(gnb: Gnb) -> None:
    """Latencies without and with one unpaced UE of 256 x 256 white noise."""
    noise = np.random.default_rng(0).standard_normal((8, 256, 512)).view(complex)
    large = record_channel("conditional", noise)
    ordinary = record_sequence("conditional", 0, SLOT_COUNT)
    rows = []

    def time_rest_request() -> float:
        time.sleep(0.01)
        return gnb.http.get("/api/v1/ues?limit=20").raise_for_status().elapsed.total_seconds()

    async def measure_latencies(label: str) -> None:
        rest = [await asyncio.to_thread(time_rest_request) for _ in range(300)]
        link = await replay_recording(gnb.grpc, ordinary, LOCKSTEP)
        percentiles = [np.percentile(seconds, PERCENTILES) for seconds in (rest, link)]
        rows.append([label, *1000 * np.concatenate(percentiles)])

    async def measure_both_cases() -> None:
        await measure_latencies("alone")
        await replay_recording(gnb.grpc, large, Traffic())  # starts its worker
        measurement = asyncio.create_task(measure_latencies("with the large UE"))
        while not measurement.done():
            await replay_recording(gnb.grpc, large, Traffic())
        await measurement

    asyncio.run(measure_both_cases())
    print_table(("", "REST p50 ms", "p99 ms", "ordinary UE p50 ms", "p99 ms"), rows)


def measure_dashboard_load(gnb: Gnb, view: str) -> float:
    """Return the percentage of one core that an open page costs, while a UE keeps it live."""
    from playwright.sync_api import sync_playwright

    duration_seconds = 10
    percentages = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for url in ("about:blank", f"{gnb.url}/{view}"):
            page.goto(url)
            page.wait_for_timeout(3000)
            start = read_cpu_seconds(gnb.process.pid)[0]
            page.wait_for_timeout(1000 * duration_seconds)
            cpu_seconds = read_cpu_seconds(gnb.process.pid)[0] - start
            percentages.append(100 * cpu_seconds / duration_seconds)
    return percentages[1] - percentages[0]


def report_dashboard_load(gnb: Gnb) -> None:
    gnb.run_ue("idle", "--count", 1000, "--slots", 1, "--codec", "markovnet")
    gnb.start_ue("live", "--interval", 5)
    wait_until(lambda: gnb.get_summary("live")["slots"])
    views = {"cell view, 1,000 UEs": "", "UE view": "#ue=live"}
    rows = [(name, measure_dashboard_load(gnb, view)) for name, view in views.items()]
    print_table(("open page", "% of a core"), rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Processes(directory) as processes:
        gnb = processes.start_gnb()
        report_cpu_time(processes, gnb)
        report_scaling({1: gnb, 2: processes.start_gnb("--workers", 2)})
        report_isolation(gnb)
        report_dashboard_load(gnb)
