"""The rate-distortion search for corrections and births, at one step size.

A move is taken if it removes more squared error than the Lagrange multiplier times its bits. The
multiplier falls from sweep to sweep, until the distortion is small enough or the bits are spent.
Then the result is polished: the search overshoots the target, and prunes back to it. All
amplitudes are in units of the step.
"""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.atoms import OVERSAMPLING, Grid, get_bin_index
from csilink.codecs.conditional.bitstream.syntax import get_max_track_count
from csilink.codecs.conditional.bitstream.tracks import BIRTH, CORRECTION, Record
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.births import add_births, refit_births
from csilink.codecs.conditional.encoder.corrections import (
    choose_scale_offset,
    count_all_correction_bits,
    initialize_scale_shift,
    sweep_tracks,
)
from csilink.codecs.conditional.encoder.matching import (
    Workspace,
    compute_energy,
    create_workspace,
    estimate_all_gains,
)
from csilink.codecs.conditional.encoder.search_state import (
    estimate_distortion,
    is_budget_exhausted,
    should_stop,
)
from csilink.codecs.jit import jit_exact


class _Solution(NamedTuple):
    """The arrays that moves change. `births` has one record more than a report may have."""

    residual: Array
    corrections: Array
    births: Array


@jit_exact
def _run_sweep(
    grid: Grid,
    symbol_bits: Array,
    position_bits: Array,
    tracks: Array,
    solution: _Solution,
    search: Record,
    workspace: Workspace,
) -> None:
    """Try each kind of move once, at the current multiplier."""
    residual, corrections, births = solution
    sweep_tracks(grid, symbol_bits, residual, tracks, corrections, search, workspace)
    if not search["on_grid"]:
        refit_births(grid, position_bits, residual, births, search, workspace)
        # The rounding errors of strong atoms' gains can exceed a small target distortion.
        search["distortion"] = compute_energy(grid, residual)
    if not should_stop(search) and not search["is_pruning"]:
        gains = np.empty((grid.row_count, grid.column_count), np.float32)
        estimate_all_gains(grid, residual, search["on_grid"], gains)
        if search["on_grid"]:
            for track in tracks:
                gains[track["row"] // OVERSAMPLING, track["column"] // OVERSAMPLING] = 0
        add_births(grid, position_bits, residual, gains.ravel(), births, search, workspace)
    search["distortion"] = compute_energy(grid, residual)


@jit_exact
def _update_scale_offset(
    symbol_bits: Array, tracks: Array, corrections: Array, search: Record
) -> None:
    old_bits = count_all_correction_bits(symbol_bits, tracks, corrections, search["scale_shift"])
    choose_scale_offset(symbol_bits, tracks, corrections, search)
    new_bits = count_all_correction_bits(symbol_bits, tracks, corrections, search["scale_shift"])
    search["bits"] += new_bits - old_bits


@jit_exact
def _copy_solution(solution: _Solution, search: Record) -> _Solution:
    """Copy the arrays, without the unused records of `births`."""
    births = solution.births[: search["birth_count"]]
    return _Solution(solution.residual.copy(), solution.corrections.copy(), births.copy())


@jit_exact
def _polish_solution(
    grid: Grid,
    symbol_bits: Array,
    position_bits: Array,
    tracks: Array,
    solution: _Solution,
    search: Record,
    workspace: Workspace,
) -> _Solution:
    """Return the best solution of several rounds that overshoot the target and prune back to it.

    The totals of `search` are left as that solution's.
    """
    best = _copy_solution(solution, search)
    best_totals = (search["bits"], search["distortion"], search["scale_offset"])
    multiplier = search["multiplier"]
    is_met = should_stop(search)
    search["stop_distortion"] = -1
    for _ in range(search["polish_count"]):
        search["is_pruning"] = False
        search["multiplier"] = constants.OVERSHOOT_MULTIPLIER_RATIO * multiplier
        _run_sweep(grid, symbol_bits, position_bits, tracks, solution, search, workspace)
        search["is_pruning"] = is_met
        search["multiplier"] = multiplier
        for _ in range(constants.PRUNING_SWEEP_COUNT if is_met else 1):
            _run_sweep(grid, symbol_bits, position_bits, tracks, solution, search, workspace)
            search["multiplier"] *= constants.PRUNING_MULTIPLIER_GROWTH
        _update_scale_offset(symbol_bits, tracks, solution.corrections, search)
        is_allowed = not is_met or estimate_distortion(search) <= search["target_distortion"]
        saving = multiplier * (best_totals[0] - search["bits"])
        if is_allowed and search["distortion"] - best_totals[1] < saving:
            best = _copy_solution(solution, search)
            best_totals = (search["bits"], search["distortion"], search["scale_offset"])
    search["bits"], search["distortion"], search["scale_offset"] = best_totals
    search["multiplier"] = multiplier
    return best


@jit_exact
def search_symbols(
    grid: Grid,
    symbol_bits: Array,
    position_bits: Array,
    residual: Array,
    tracks: Array,
    search: Record,
) -> tuple[Array, Array, Array]:
    """Code the padded `residual` as the SEARCH_STATE record `search` specifies.

    Args:
        grid: The atoms.
        symbol_bits: The model's lengths by (table row, category).
        position_bits: Estimated cost of a birth's bin, by raster index.
        residual: What the prediction leaves. It is overwritten.
        tracks: The state's tracks.
        search: Returns the final distortion, multiplier and scale offset.

    Returns:
        The remaining residual, the corrections, and the births in raster order.
    """
    capacity = get_max_track_count(grid, search["on_grid"]) - len(tracks)
    solution = _Solution(residual, np.zeros(len(tracks), CORRECTION), np.empty(capacity + 1, BIRTH))
    workspace = create_workspace(grid, residual)
    initialize_scale_shift(grid, symbol_bits, residual, tracks, search, workspace)
    search["distortion"] = compute_energy(grid, residual)
    search["stop_distortion"] = search["target_distortion"]
    search["multiplier"] = max(
        constants.INITIAL_MULTIPLIER_PER_DISTORTION * search["distortion"],
        constants.MIN_INITIAL_MULTIPLIER,
        search["min_multiplier"],
    )
    while True:
        _run_sweep(grid, symbol_bits, position_bits, tracks, solution, search, workspace)
        is_full = search["birth_count"] == capacity and not search["on_grid"] and not len(tracks)
        is_stalled = search["multiplier"] <= max(constants.MIN_MULTIPLIER, search["min_multiplier"])
        if should_stop(search) or is_budget_exhausted(search) or is_stalled or is_full:
            break
        target = search["target_distortion"]
        if (
            estimate_distortion(search) > constants.DISTANT_DISTORTION_RATIO * target
            and search["bits"] < constants.DISTANT_BUDGET_FRACTION * search["max_bits"]
        ):
            search["multiplier"] *= constants.FAST_MULTIPLIER_DECAY
        else:
            search["multiplier"] *= constants.SLOW_MULTIPLIER_DECAY
        search["multiplier"] = max(search["multiplier"], search["min_multiplier"])
    _update_scale_offset(symbol_bits, tracks, solution.corrections, search)
    residual, corrections, births = _polish_solution(
        grid, symbol_bits, position_bits, tracks, solution, search, workspace
    )
    bin_indices = np.empty(len(births), np.float32)  # the type that `argsort` is compiled for
    for k, birth in enumerate(births):
        bin_indices[k] = get_bin_index(grid, birth["row"], birth["column"])
    return residual, corrections, births[np.argsort(bin_indices)]
