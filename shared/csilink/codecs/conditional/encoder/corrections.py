"""The search's moves on tracks: quantizing corrections, and choosing their scale offset."""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.atoms import Grid, add_atom
from csilink.codecs.conditional.bitstream.exact import normalize_phasor, squared_magnitude
from csilink.codecs.conditional.bitstream.integers import get_category
from csilink.codecs.conditional.bitstream.tracks import CORRECTION, Record
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.matching import Workspace, correlate_atom
from csilink.codecs.conditional.encoder.search_state import check_move, should_stop
from csilink.codecs.jit import jit_exact, jit_inline


@jit_inline
def _count_correction_bits(
    symbol_bits: Array, track: Record, scale_shift: int, radial: int, tangential: int
) -> float:
    first_row = tables.get_tangential_row(track["tangential_scale_index"], scale_shift)
    second_row = tables.get_radial_row(track["radial_scale_index"], scale_shift, tangential)
    first_bits = symbol_bits[first_row, get_category(tangential)]
    return float(first_bits + symbol_bits[second_row, get_category(radial)])


@jit_exact
def _quantize_correction(
    symbol_bits: Array, track: Record, search: Record, ideal: complex, energy: float, old: Record
) -> tuple[int, int, float]:
    """Return the radial and tangential symbols for `ideal`, and the bits that they add to `old`."""
    shift = search["scale_shift"]
    multiplier = search["multiplier"]
    best_radial, best_tangential = old["radial"], old["tangential"]
    old_bits = _count_correction_bits(symbol_bits, track, shift, best_radial, best_tangential)
    old_error = energy * squared_magnitude(ideal - complex(best_radial, best_tangential))
    best_cost = old_error
    added_bits = 0.0
    nearest_radial, nearest_tangential = round(ideal.real), round(ideal.imag)
    for radial in (nearest_radial, nearest_radial - np.sign(nearest_radial), 0):
        for tangential in (nearest_tangential, nearest_tangential - np.sign(nearest_tangential), 0):
            error = energy * squared_magnitude(ideal - complex(radial, tangential))
            if error < best_cost + multiplier * old_bits:
                bits = _count_correction_bits(symbol_bits, track, shift, radial, tangential)
                cost = error + multiplier * (bits - old_bits)
                if cost < best_cost and check_move(search, error - old_error, bits - old_bits):
                    best_cost = cost
                    added_bits = bits - old_bits
                    best_radial, best_tangential = radial, tangential
            if not tangential:
                break
        if not radial:
            break
    return best_radial, best_tangential, added_bits


@jit_exact
def sweep_tracks(
    grid: Grid,
    symbol_bits: Array,
    residual: Array,
    tracks: Array,
    corrections: Array,
    search: Record,
    workspace: Workspace,
) -> None:
    """Quantize each track's correction again, and update `residual`."""
    for k, track in enumerate(tracks):
        symbols = corrections[k]
        old = complex(symbols["radial"], symbols["tangential"])
        if old == 0 and search["is_pruning"]:
            continue
        error, energy = correlate_atom(grid, residual, track["row"], track["column"], workspace)
        if old == 0 and squared_magnitude(error) < constants.MIN_MOVE_GAIN:
            continue
        frame = normalize_phasor(track["prediction"])
        ideal = old + error * frame.conjugate()
        radial, tangential, bits = _quantize_correction(
            symbol_bits, track, search, ideal, energy, symbols
        )
        new = complex(radial, tangential)
        if new != old:
            add_atom(grid, residual, track["row"], track["column"], (old - new) * frame)
            symbols["radial"], symbols["tangential"] = radial, tangential
            gain = squared_magnitude(ideal - old) - squared_magnitude(ideal - new)
            search["distortion"] -= energy * gain
            search["bits"] += bits
            if should_stop(search):
                return


@jit_exact
def count_all_correction_bits(
    symbol_bits: Array, tracks: Array, corrections: Array, scale_shift: int
) -> float:
    """Return the length of `corrections`."""
    bits = 0.0
    for k, track in enumerate(tracks):
        radial, tangential = corrections[k]["radial"], corrections[k]["tangential"]
        bits += _count_correction_bits(symbol_bits, track, scale_shift, radial, tangential)
    return bits


@jit_exact
def choose_scale_offset(
    symbol_bits: Array, tracks: Array, corrections: Array, search: Record
) -> None:
    """Set the scale offset and the resulting shift that make `corrections` shortest."""
    min_bits = np.inf
    for direction in (1, -1):
        offset = 0 if direction == 1 else -1
        while abs(offset) < constants.MAX_SCALE_OFFSET:
            shift = tables.SCALE_OFFSET_UNIT * offset - search["step_change"]
            bits = symbol_bits[search["scale_offset_row"], get_category(offset)]
            bits += count_all_correction_bits(symbol_bits, tracks, corrections, shift)
            if bits > min_bits + constants.SCALE_OFFSET_SEARCH_MARGIN_BITS:
                break
            if bits < min_bits:
                min_bits = bits
                search["scale_offset"] = offset
                search["scale_shift"] = shift
            offset += direction


@jit_exact
def initialize_scale_shift(
    grid: Grid,
    symbol_bits: Array,
    residual: Array,
    tracks: Array,
    search: Record,
    workspace: Workspace,
) -> None:
    """Choose the scale shift for the expected corrections, and count the bits of none."""
    expected = np.zeros(len(tracks), CORRECTION)
    for k, track in enumerate(tracks):
        error = correlate_atom(grid, residual, track["row"], track["column"], workspace)[0]
        frame = normalize_phasor(track["prediction"])
        ideal = error * constants.EXPECTED_CORRECTION_FRACTION * frame.conjugate()
        expected[k]["radial"], expected[k]["tangential"] = round(ideal.real), round(ideal.imag)
    choose_scale_offset(symbol_bits, tracks, expected, search)
    zeros = np.zeros(len(tracks), CORRECTION)
    max_bits = constants.MAX_ZERO_CORRECTION_BUDGET_FRACTION * search["max_bits"]
    while True:
        shift = search["scale_shift"]
        search["bits"] = count_all_correction_bits(symbol_bits, tracks, zeros, shift)
        if search["bits"] <= max_bits or shift <= -tables.SCALE_COUNT:
            return
        search["scale_shift"] -= tables.SCALE_OFFSET_UNIT
