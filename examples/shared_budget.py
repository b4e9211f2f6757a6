"""Share one uplink budget among 20 UEs, and compare that with an equal split.

Start `csilink gnb`, and then run `python examples/shared_budget.py`. The runs appear in the
dashboard as equal-0 to equal-19 and shared-0 to shared-19.
"""

import argparse
from contextlib import ExitStack

import numpy as np

import csilink
from csilink_ue import connect

UE_COUNT = 20
BUDGET_BITS = 1600  # in each slot, for the whole cell
MIN_BITS = 40  # that every UE is granted
SPEEDS = (0.1, 0.3, 1, 3)  # m/s, in turn; faster UEs need more bits
WARMUP_SLOTS = 10  # in which the UEs acquire their channels; left out of the NMSE
MEMORY = 0.5  # exponent with which a UE's weight carries over to the next slot


def allocate_bits(weights: np.ndarray) -> np.ndarray:
    """Divide the budget in proportion to `weights`, above the minimum grant."""
    remaining_bits = BUDGET_BITS - UE_COUNT * MIN_BITS
    return MIN_BITS + (remaining_bits * weights / weights.sum()).astype(int)


def run_cell(gnb: str, channels: np.ndarray, policy: str) -> tuple[float, float]:
    """Send (slot, UE, delay, angle). Return the mean NMSE in dB and the cell's bits per slot."""
    codec = csilink.load_codec("conditional:nmse=-25")  # a target that few UEs can afford
    weights = np.ones(UE_COUNT)
    nmse = np.zeros(channels.shape[:2])
    total_bits = 0
    with ExitStack() as stack:
        ues = [
            stack.enter_context(
                connect(gnb, ue_id=f"{policy}-{index}", codec=codec, warmup=WARMUP_SLOTS)
            )
            for index in range(UE_COUNT)
        ]
        for slot, matrices in enumerate(channels):
            grants = allocate_bits(weights)
            for index, (ue, h) in enumerate(zip(ues, matrices, strict=True)):
                result = ue.send(h, max_bits=grants[index])
                total_bits += result.payload_bits
                nmse[slot, index] = (np.linalg.norm(h - result.h_hat) / np.linalg.norm(h)) ** 2
            if policy == "shared":
                # A bit removes more error where there is more of it, so move bits to those UEs.
                weights = weights**MEMORY * nmse[slot]
    return 10 * np.log10(nmse[WARMUP_SLOTS:].mean()), total_bits / len(channels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gnb", nargs="?", default="127.0.0.1:50051")
    parser.add_argument("--slots", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.slots <= WARMUP_SLOTS:
        parser.error(f"--slots must exceed the warm-up of {WARMUP_SLOTS}")
    sources = [csilink.open_source(f"outdoor:speed={speed}") for speed in SPEEDS]
    sequences = [
        list(sources[index % len(sources)].sequence(index, slots=arguments.slots))
        for index in range(UE_COUNT)
    ]
    for policy in ("equal", "shared"):
        nmse_db, bits = run_cell(arguments.gnb, np.swapaxes(sequences, 0, 1), policy)
        print(f"{policy}: {nmse_db:.2f} dB with {bits:.0f} of {BUDGET_BITS} bits per slot")


if __name__ == "__main__":
    main()
