"""The search's moves on births: adding, refitting and removing them.

`position_bits` is the estimated cost of a birth in each bin, by raster index.
"""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.arithmetic import TOTAL_FREQUENCY
from csilink.codecs.conditional.bitstream.atoms import OVERSAMPLING, Grid, add_atom, get_bin_index
from csilink.codecs.conditional.bitstream.birth_contexts import build_context_maps, compute_contexts
from csilink.codecs.conditional.bitstream.exact import approximate_log2, squared_magnitude
from csilink.codecs.conditional.bitstream.syntax import get_birth_frequency
from csilink.codecs.conditional.bitstream.tables import Tables, count_fraction_bits
from csilink.codecs.conditional.bitstream.tracks import Record
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.matching import (
    Workspace,
    correlate_atom,
    estimate_gain,
    refine_position,
)
from csilink.codecs.conditional.encoder.search_state import (
    check_move,
    is_budget_exhausted,
    should_stop,
)
from csilink.codecs.jit import jit_exact, jit_inline


@jit_exact
def estimate_position_bits(grid: Grid, model: Tables, tracks: Array, birth_count: float) -> Array:
    """Return the float32 cost of a set birth flag in each bin, for about `birth_count` births."""
    maps = build_context_maps(grid, tracks)
    total_weight = len(maps.bins)
    for statistics in maps.bins:
        total_weight += int(statistics["track_weight"])
    position_bits = np.empty(len(maps.bins), np.float32)
    for row in range(grid.row_count):
        for column in range(grid.column_count):
            bin_index = row * grid.column_count + column
            expected = birth_count * (1 + int(maps.bins[bin_index]["track_weight"])) / total_weight
            frequency = get_birth_frequency(
                model, 0, compute_contexts(grid, maps, row, column, expected)
            )
            position_bits[bin_index] = approximate_log2(TOTAL_FREQUENCY / frequency)
    return position_bits


@jit_inline
def _estimate_value_bits(grid: Grid, search: Record, real: int, imag: int) -> float:
    """Estimate the length of a birth's amplitude and fractions."""
    octaves = approximate_log2(1 + real * real + imag * imag)
    bits = constants.AMPLITUDE_BASE_BITS + constants.AMPLITUDE_BITS_PER_OCTAVE * octaves
    if not search["on_grid"]:
        if grid.row_count > 1:
            bits += count_fraction_bits(real, imag)
        if grid.column_count > grid.stride:
            bits += count_fraction_bits(real, imag)
    return float(bits)


@jit_exact
def _apply_birth(
    grid: Grid,
    residual: Array,
    birth: Record,
    gain: float,
    bits: float,
    search: Record,
    sign: float,
) -> None:
    """Subtract `birth` from `residual` and count it. A `sign` of -1 undoes that."""
    amplitude = complex(-sign * birth["real"], -sign * birth["imag"])
    add_atom(grid, residual, birth["row"], birth["column"], amplitude)
    search["distortion"] -= sign * gain
    search["bits"] += sign * bits


@jit_exact
def _estimate_birth_bits(grid: Grid, position_bits: Array, birth: Record, search: Record) -> float:
    bin_index = get_bin_index(grid, birth["row"], birth["column"])
    value_bits = _estimate_value_bits(grid, search, birth["real"], birth["imag"])
    return float(position_bits[bin_index] + value_bits)


@jit_exact
def _fit_birth(
    grid: Grid, residual: Array, birth: Record, search: Record, workspace: Workspace
) -> float:
    """Fit `birth` to `residual`, starting from its fields. Return the squared error it removes."""
    row, column = birth["row"], birth["column"]
    fraction_bits = count_fraction_bits(birth["real"], birth["imag"])
    for attempt in range(constants.MAX_POSITION_ATTEMPTS):
        if not search["on_grid"]:
            row, column = refine_position(grid, residual, row, column, fraction_bits, workspace)
        ideal, energy = correlate_atom(grid, residual, row, column, workspace)
        real, imag = round(ideal.real), round(ideal.imag)
        coded_bits = count_fraction_bits(real, imag)
        is_codable = coded_bits == fraction_bits or (attempt > 0 and coded_bits > fraction_bits)
        if search["on_grid"] or is_codable:
            birth["row"], birth["column"] = row, column
            birth["real"], birth["imag"] = real, imag
            error = squared_magnitude(ideal - complex(real, imag))
            return energy * (squared_magnitude(ideal) - error)
        fraction_bits = coded_bits
    return 0.0


@jit_inline
def _get_multiplier(search: Record) -> float:
    """A birth picks the best of many positions, so noise needs a higher threshold for it."""
    return float(max(search["multiplier"], search["min_birth_multiplier"]))


@jit_exact
def refit_births(
    grid: Grid,
    position_bits: Array,
    residual: Array,
    births: Array,
    search: Record,
    workspace: Workspace,
) -> None:
    """Fit each birth again, now that its neighbours are known, and remove the unprofitable ones."""
    multiplier = _get_multiplier(search)
    index = 0
    while index < search["birth_count"]:
        birth = births[index]
        error, energy = correlate_atom(grid, residual, birth["row"], birth["column"], workspace)
        amplitude = complex(birth["real"], birth["imag"])
        gain = energy * (squared_magnitude(error + amplitude) - squared_magnitude(error))
        bits = _estimate_birth_bits(grid, position_bits, birth, search)
        _apply_birth(grid, residual, birth, gain, bits, search, -1.0)
        births[-1] = birth  # the last record is scratch space
        new_gain = _fit_birth(grid, residual, births[-1], search, workspace)
        new_bits = _estimate_birth_bits(grid, position_bits, births[-1], search)
        is_better = new_gain > 0 and new_gain - gain > multiplier * (new_bits - bits)
        if is_better and check_move(search, -new_gain, new_bits):
            births[index] = births[-1]
            gain, bits = new_gain, new_bits
        if gain <= multiplier * bits and check_move(search, 0.0, 0.0):
            search["birth_count"] -= 1
            births[index] = births[search["birth_count"]]
        else:
            _apply_birth(grid, residual, birth, gain, bits, search, 1.0)
            index += 1


@jit_exact
def add_births(
    grid: Grid,
    position_bits: Array,
    residual: Array,
    gains: Array,
    births: Array,
    search: Record,
    workspace: Workspace,
) -> None:
    """Try a birth at each bin whose estimated gain is profitable, the most profitable first."""
    multiplier = _get_multiplier(search)
    value_bits = _estimate_value_bits(grid, search, 1, 0)
    losses = np.empty(len(gains), np.float32)
    bin_indices = np.empty(len(gains), np.int64)
    count = 0
    for bin_index, gain in enumerate(gains):
        loss = multiplier * (position_bits[bin_index] + value_bits) - gain
        if loss < 0 and gain > constants.MIN_MOVE_GAIN:
            losses[count], bin_indices[count] = loss, bin_index
            count += 1
    for index in np.argsort(losses[:count]):
        is_full = search["birth_count"] == len(births) - 1
        if should_stop(search) or is_full or is_budget_exhausted(search):
            return
        bin_index = bin_indices[index]
        row, column = divmod(bin_index, grid.column_count)
        estimate = float(gains[bin_index])
        birth = births[search["birth_count"]]
        birth["row"], birth["column"] = row * OVERSAMPLING, column * OVERSAMPLING
        if not search["on_grid"]:
            estimate, birth["row"], birth["column"] = estimate_gain(grid, residual, row, column)
        birth["real"], birth["imag"] = round(np.sqrt(estimate)), 0
        min_gain = constants.MIN_REMAINING_GAIN_FRACTION * gains[bin_index]
        if estimate <= max(gains[bin_index] + losses[index], min_gain):
            continue
        fitted_gain = _fit_birth(grid, residual, birth, search, workspace)
        bits = _estimate_birth_bits(grid, position_bits, birth, search)
        if fitted_gain > multiplier * bits and check_move(search, -fitted_gain, bits):
            _apply_birth(grid, residual, birth, fitted_gain, bits, search, 1.0)
            search["birth_count"] += 1
