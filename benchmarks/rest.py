"""REST latency on 10 million slots of 1,000 UEs, CSV memory, and the cost of an open page."""

import shutil
import tempfile
import time
from contextlib import closing

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import csilink
from csilink.link.config import SessionConfig
from csilink.link.protocol import make_hello
from csilink.metrics.slots import SlotMetrics
from csilink.metrics.table import METRICS
from csilink_gnb.store import changes, database, schema
from csilink_lab.console import print_table
from harness import Gnb, Processes

UE_COUNT = 1000
SLOT_COUNT = 10_000
LONG_RUN_SLOT_COUNT = 1_000_000
REQUEST_COUNT = 100  # for each route
PAGE_DURATION_S = 20
ROUTES = (
    "cell",
    "ues",
    "ues/{}",
    "ues/{}/runs",
    "ues/{}/slots",
    "ues/{}/series",
    "ues/{}/series?start=5000&end=5200",
    "ues/{}/percentiles?end=10000",
    "ues/{}/heatmaps",
    "ues/{}/reconstruction.npy",
    "ues/long/series",
)


def make_slots(count: int) -> list[SlotMetrics]:
    """Return random values for the metrics that a channel codec has."""
    slots = []
    for slot, fraction in enumerate(np.random.default_rng(0).random(count).tolist()):
        bits = int(200 * fraction)
        values = dict.fromkeys(metric.column for metric in METRICS)
        values |= {"bits": bits, "max_bits": bits, "uci_bits": bits + 19, "wire_bytes": 30}
        values |= {"nmse": fraction / 20, "delivered": fraction / 20, "sgcs": 1 - fraction / 20}
        values |= {"lost": 0, "out_of_sync": 0}
        slots.append(SlotMetrics(slot, "delta", True, False, values))
    return slots


def fill_database(gnb: Gnb) -> None:
    """Write the runs with the gNB's own statements."""
    hello = make_hello(csilink.load_codec("conditional"), SessionConfig())
    slots = make_slots(LONG_RUN_SLOT_COUNT)
    h = np.random.default_rng(0).standard_normal((32, 64)).view(complex)
    slot_counts = {f"ue-{index}": SLOT_COUNT for index in range(UE_COUNT)}
    slot_counts["long"] = LONG_RUN_SLOT_COUNT
    with closing(database.connect(gnb.db, read_only=False)) as db, db:
        for hello.ue_id, slot_count in slot_counts.items():
            run = changes.open_run(db, hello, hello.codec).run
            changes.add_slots(db, [changes.SlotBatch.from_metrics(run, slots[:slot_count])])
            changes.save_snapshot(db, run, schema.Snapshot(slot_count - 1, h, 1.1 * h))


def get_cpu_seconds(gnb: Gnb) -> float:
    """Return the CPU time of the gNB's main process, which serves HTTP."""
    times = psutil.Process(gnb.process.pid).cpu_times()
    return times.user + times.system


def measure_routes(gnb: Gnb) -> None:
    rng = np.random.default_rng(1)
    rows = []
    for route in ROUTES:
        indices = rng.integers(UE_COUNT, size=REQUEST_COUNT)
        paths = [f"/api/v1/{route.format(f'ue-{index}')}" for index in indices]
        cpu_start = get_cpu_seconds(gnb)
        times = [gnb.http.get(path).raise_for_status().elapsed.total_seconds() for path in paths]
        cpu_ms = 1000 * (get_cpu_seconds(gnb) - cpu_start) / REQUEST_COUNT
        rows.append((route.format("{id}"), *1000 * np.percentile(times, [50, 95]), cpu_ms))
    print_table(("route", "p50 ms", "p95 ms", "CPU ms"), rows)


def measure_csv(gnb: Gnb) -> None:
    process = psutil.Process(gnb.process.pid)
    rows = []
    for ue_id, slot_count in (("ue-0", SLOT_COUNT), ("long", LONG_RUN_SLOT_COUNT)):
        initial_bytes = process.memory_info().rss
        start_time = time.perf_counter()
        with gnb.http.stream("GET", f"/api/v1/ues/{ue_id}/slots.csv") as response:
            peak_bytes = max(process.memory_info().rss for _ in response.iter_bytes())
        duration_s = time.perf_counter() - start_time
        rows.append((slot_count, duration_s, (peak_bytes - initial_bytes) / 1e6))
    print_table(("CSV slots", "seconds", "growth in MB"), rows)


def measure_open_pages(gnb: Gnb) -> None:
    """Measure the gNB's CPU for one page, while slots are appended to the runs that it plots."""
    [template] = make_slots(1)
    rows = []
    with (
        sync_playwright() as playwright,
        closing(database.connect(gnb.db, read_only=False)) as db,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        for fragment in ("", "ue=ue-0", "ue=long"):
            page.goto(f"{gnb.url}/#{fragment}")
            page.wait_for_selector("#error image" if fragment else "#recent .trace")
            cpu_start = get_cpu_seconds(gnb)
            start_time = time.monotonic()
            while time.monotonic() < start_time + PAGE_DURATION_S:
                select = (
                    "SELECT run, next_slot FROM runs WHERE ue IN ('long', 'ue-0', 'ue-1', 'ue-2')"
                )
                with db:
                    for run, slot in db.execute(select).fetchall():
                        batch = changes.SlotBatch.from_metrics(run, [template._replace(slot=slot)])
                        changes.add_slots(db, [batch])
                page.wait_for_timeout(250)
            cpu_fraction = (get_cpu_seconds(gnb) - cpu_start) / (time.monotonic() - start_time)
            rows.append((fragment or "cell", 100 * cpu_fraction))
    print_table(("open page", "percent of a core"), rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Processes(directory) as processes:
        gnb = processes.start_gnb()
        fill_database(gnb)
        measure_routes(gnb)
        measure_csv(gnb)
        measure_open_pages(gnb)
