"""Generating and reading channels, in slots per CPU second, and the memory for a 2 GB file."""

import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from scipy.io import savemat

from csilink.channels.catalog import open_source
from csilink_lab.console import print_table
from harness import Processes, generate_channels

AXES = "sequence,slot,delay,angle"
LARGE_SEQUENCE_COUNT = 262  # of 1000 slots, which makes 2 GB


def measure_slot_rate(origin: str | Path, count: int, slots: int | None, **options: str) -> int:
    """Return slots per CPU second, with the time to open the source."""
    start = time.process_time()
    source = open_source(str(origin), **options)
    slot_count = sum(1 for index in range(count) for _ in source.sequence(index, 0, slots))
    return round(slot_count / (time.process_time() - start))


def save_h5(path: Path, h: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["h"] = h


WRITERS = {
    "npy": np.save,
    "npz": lambda path, h: np.savez(path, h=h),
    "mat": lambda path, h: savemat(path, {"h": h}),
    "h5": save_h5,
}


def measure_generators() -> list[tuple[str, int]]:
    generate_channels("outdoor", 1, 1)  # loads the compiled kernel
    return [
        (f"{name}, {count} x {slots} slots", measure_slot_rate(name, count, slots))
        for name in ("outdoor", "indoor")
        for count, slots in ((1, 30_000), (100, 100), (1000, 10))
    ]


def measure_readers(directory: Path, h: np.ndarray) -> list[tuple[str, int]]:
    """`h` is one sequence of 1000 slots."""
    rows = []
    for suffix, write in WRITERS.items():
        for count, slots in ((1, 1000), (10, 1000), (10_000, 1)):
            path = directory / f"{count}.{suffix}"
            write(path, np.resize(h, (count, slots, *h.shape[2:])))
            rate = measure_slot_rate(path, count, None, axes=AXES)
            rows.append((f".{suffix}, {count} x {slots} slots", rate))
    for file_count in (1000, 10_000):
        slot_directory = directory / f"files-{file_count}"
        slot_directory.mkdir()
        for slot in range(file_count):
            np.save(slot_directory / f"slot_{slot}.npy", h[0, slot % h.shape[1]])
        rate = measure_slot_rate(slot_directory, 1, None, axes="delay,angle")
        rows.append((f"{file_count} .npy files of one slot", rate))
    return rows


def measure_peak_memory(path: Path) -> int:
    """Return the MB that `csilink eval` takes for the whole file."""
    with Processes(path.parent) as processes:
        process = processes.start("eval", "--channel", path, "--axes", AXES)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.log()
    return usage.ru_maxrss >> 10


def measure_large_files(directory: Path, h: np.ndarray) -> list[tuple[str, int]]:
    large = np.broadcast_to(h, (LARGE_SEQUENCE_COUNT, *h.shape[1:]))
    rows = []
    for suffix in ("npy", "npz", "h5"):
        path = directory / f"large.{suffix}"
        if suffix == "h5":  # h5py would copy the whole array, and a child inherits that peak
            with h5py.File(path, "w") as file:
                dataset = file.create_dataset("h", large.shape, large.dtype)
                for index, sequence in enumerate(large):
                    dataset[index] = sequence
        else:
            WRITERS[suffix](path, large)
        rows.append((path.name, measure_peak_memory(path)))
        path.unlink()
    return rows


def main() -> None:
    h = generate_channels("indoor", 1, 1000)
    with tempfile.TemporaryDirectory() as name:
        peaks = measure_large_files(Path(name), h)
        rates = measure_generators() + measure_readers(Path(name), h)
    print_table(("source", "slots per CPU second"), rates)
    print_table(("eval of 2 GB", "peak MB"), peaks)
