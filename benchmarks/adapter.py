"""The CPU time that `AutoencoderCodec` adds to that of its modules, on one thread."""

import runpy
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from csilink.codecs.autoencoders.architecture import CSINET, CSINET_PRO
from csilink.nn import AutoencoderCodec
from csilink_lab.console import print_table
from harness import ROOT, generate_channels
from published_network import build_published_network

TARGET_PERCENT = 25
BATCH = 64  # as in evaluation
PASS_COUNT = 9


def measure_pair(first: Callable, second: Callable) -> tuple[float, float]:
    """Return each function's least CPU time in seconds. They alternate, to see the same load."""
    times = np.empty((PASS_COUNT, 2))
    for index in range(PASS_COUNT):
        for column, function in enumerate((first, second)):
            start_time = time.thread_time()
            function()
            times[index, column] = time.thread_time() - start_time
    return tuple(times.min(0))


def measure_model(name: str, encoder: nn.Module, decoder: nn.Module, h: np.ndarray) -> list[tuple]:
    """Time one encode and one decode of each matrix, with and without the adapter."""
    planes = torch.tensor(np.stack([h.real, h.imag], 1))
    planes /= planes.flatten(1).norm(dim=1)[:, None, None, None]
    stateless, differential = (
        AutoencoderCodec(encoder, decoder, differential=value).fit("outdoor", steps=0, count=10)
        for value in (False, True)
    )

    def run_modules(batches: tuple[torch.Tensor, ...]) -> None:
        with torch.inference_mode():
            for batch in batches:
                decoder(encoder(batch))

    def run_slots(codec: AutoencoderCodec) -> None:
        state = codec.initial_state()
        for matrix in h:
            state = codec.decode(codec.encode(matrix, state).payload, state)[1]

    def run_batch() -> None:
        stateless.decode_batch([report.payload for report in stateless.encode_batch(h)])

    single_planes = planes.split(1)
    cases = {
        "one slot": (lambda: run_modules(single_planes), lambda: run_slots(stateless)),
        "differential": (lambda: run_modules(single_planes), lambda: run_slots(differential)),
        f"batch of {BATCH}": (lambda: run_modules((planes,)), run_batch),
    }
    rows = []
    for mode, functions in cases.items():
        module_us, codec_us = 1e6 * np.array(measure_pair(*functions)) / len(h)
        added_percent = 100 * (codec_us / module_us - 1)
        verdict = "met" if added_percent < TARGET_PERCENT else "missed"
        rows.append((name, mode, module_us, codec_us - module_us, added_percent, verdict))
    return rows


def main() -> None:
    torch.set_num_threads(1)
    h = generate_channels("outdoor", 1, BATCH)[0]
    example = runpy.run_path(str(ROOT / "examples/autoencoder.py"))
    models = {
        "the example": (example["create_encoder"](), example["create_decoder"]()),
        "CsiNet, ratio 4": build_published_network(CSINET, (32, 32), 4),
        "CsiNet Pro, ratio 16": build_published_network(CSINET_PRO, (32, 32), 16),
    }
    rows = [row for name, modules in models.items() for row in measure_model(name, *modules, h)]
    headings = ("modules (µs per slot)", "added (µs)", "added (%)", f"under {TARGET_PERCENT}%")
    print_table(("model", "mode", *headings), rows)
