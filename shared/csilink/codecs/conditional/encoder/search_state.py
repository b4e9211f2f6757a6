"""The record in which a search keeps its goal and its running totals, in units of the step."""

import numpy as np

from csilink.codecs.conditional.bitstream.tracks import Record
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.jit import jit_inline

SEARCH_STATE = np.dtype(
    [
        # Set by the caller.
        ("target_distortion", "f8"),
        ("max_bits", "f8"),
        ("noise_per_bit", "f8"),  # how far each bit's fit to noise understates the true error
        ("min_multiplier", "f8"),  # below this, more bits would mostly code noise
        ("min_birth_multiplier", "f8"),
        ("step_change", "i8"),  # of the step index, since the previous report
        ("scale_offset_row", "i8"),
        ("polish_count", "i8"),
        ("on_grid", "?"),
        # Updated by the search.
        ("is_pruning", "?"),  # whether moves that would miss the target are forbidden
        ("distortion", "f8"),
        ("bits", "f8"),  # estimated
        ("multiplier", "f8"),
        ("stop_distortion", "f8"),  # a sweep ends as soon as it reaches this
        ("scale_offset", "i8"),
        ("scale_shift", "i8"),
        ("birth_count", "i8"),
        ("budget_rejections", "i8"),
    ],
    align=True,
)


@jit_inline
def estimate_distortion(search: Record) -> float:
    """Return the distortion to compare with the target, corrected for the noise that was fitted."""
    return float(search["distortion"] + search["noise_per_bit"] * search["bits"])


@jit_inline
def should_stop(search: Record) -> bool:
    """Return whether the current sweep has reached its goal."""
    return bool(estimate_distortion(search) <= search["stop_distortion"])


@jit_inline
def is_budget_exhausted(search: Record) -> bool:
    """Return whether so many moves exceeded the budget that the search should end."""
    return bool(search["budget_rejections"] > constants.MAX_BUDGET_REJECTIONS)


@jit_inline
def check_move(search: Record, added_distortion: float, added_bits: float) -> bool:
    """Return whether a profitable move is allowed, and count it if it exceeds the budget."""
    if added_bits > 0 and search["bits"] + added_bits > search["max_bits"]:
        search["budget_rejections"] += 1
        return False
    if not search["is_pruning"]:
        return True
    added = added_distortion + search["noise_per_bit"] * added_bits
    return bool(estimate_distortion(search) + added <= search["target_distortion"])
