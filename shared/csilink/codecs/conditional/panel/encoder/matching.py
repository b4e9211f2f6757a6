"""Fitting atoms to a residual: proposals for births, and refinement of positions.

Residuals are panel tensors, and they and the amplitudes are in steps.
"""

import cmath
import math
from functools import lru_cache

import numpy as np
from scipy import fft

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.panel.bitstream.bases import compute_energy
from csilink.codecs.conditional.panel.bitstream.contexts import estimate_flag_bits
from csilink.codecs.conditional.panel.bitstream.positions import (
    MAX_MOVE,
    MAX_PRECISION,
    MIN_MOVABLE_ENERGY,
    SOURCE,
    Lattice,
    estimate_cell_bits,
    estimate_move_bits,
    get_move_unit,
    locate_birth,
    set_source,
)
from csilink.codecs.conditional.panel.bitstream.syntax import BIRTH, Prior
from csilink.codecs.conditional.panel.encoder import multipliers
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT, compute_steering
from csilink.codecs.conditional.panel.jit import Record, jit_helper
from csilink.codecs.jit import jit_exact

_CENTER = 13  # of the 27 neighbours
_NEIGHBOR_OFFSETS = np.array(list(np.ndindex(3, 3, 3))) - 1
_MIN_DELAY_CELL_COUNT = 12  # the strongest, which are searched for births
_PROPOSAL_THRESHOLD = 0.4  # squared steps that a component of a birth must exceed
_PROPOSAL_BITS = 1.0  # that a proposal must be worth, besides its cell's
_PRECISION_BITS = 1.0  # that a finer position costs, besides one for each axis
_RATE_ESTIMATES_PER_PROPOSAL = 40  # bounds the search of a flat spectrum
_CELL_LOSS = 0.07  # the mean fraction of a birth's energy that precision 0 loses


@lru_cache(maxsize=64)
def _get_beamformer(size: int, cell_count: int) -> Complex:
    """Return the (cell, element) matrix that correlates an axis with each cell's atom."""
    steering = compute_steering(np.arange(cell_count) * size / cell_count, size)
    return steering.conj().astype(np.complex64)


def compute_spectrum(
    residual: Complex, cell_counts: Array, row_count: int
) -> tuple[Array, Complex]:
    """Return `row_count` strongest delay cells, and their (cell, beam, beam, stream) values."""
    frequency_count, _, vertical_count, stream_count = residual.shape
    rows = residual.reshape(frequency_count, -1).astype(np.complex64)
    rows = fft.ifft(rows, cell_counts[0], axis=0, norm="forward") / math.sqrt(frequency_count)
    delay_cells = np.argsort(-np.vecdot(rows, rows).real)[:row_count]
    spectrum = rows[delay_cells]
    for axis, width in ((1, vertical_count * stream_count), (2, stream_count)):
        size = residual.shape[axis]
        spectrum = _get_beamformer(size, cell_counts[axis]) @ spectrum.reshape(-1, size, width)
    return delay_cells, spectrum.reshape(len(delay_cells), *cell_counts[1:], stream_count)


@jit_exact
def _select_peaks(
    gains: Array, delay_cells: Array, lattice: Lattice, sources: Array, max_count: int
) -> Array:
    """Return births at the best of `gains` (delay cell, beam, beam), less their bits, in order."""
    births = np.zeros(max_count, BIRTH)
    cell = np.zeros(AXIS_COUNT, np.int64)
    min_gain = multipliers.NOMINAL_MULTIPLIER * _PROPOSAL_BITS
    flat_gains = gains.ravel()
    has_rate = np.zeros(gains.shape, np.bool_)
    remaining_estimate_count = _RATE_ESTIMATES_PER_PROPOSAL * max_count
    count = 0
    while count < max_count:
        best = 0
        for index in range(len(flat_gains)):
            if flat_gains[index] > flat_gains[best]:
                best = index
        row, beam = divmod(best, gains.shape[1] * gains.shape[2])
        cell[0] = delay_cells[row]
        cell[1], cell[2] = divmod(beam, gains.shape[2])
        if gains[row, cell[1], cell[2]] <= min_gain:
            break
        if remaining_estimate_count and not has_rate[row, cell[1], cell[2]]:
            remaining_estimate_count -= 1
            has_rate[row, cell[1], cell[2]] = True
            bits = estimate_cell_bits(lattice, sources, cell)
            gains[row, cell[1], cell[2]] -= multipliers.NOMINAL_MULTIPLIER * bits
            continue
        for axis in range(AXIS_COUNT):
            births[count]["cell"][axis] = cell[axis]
        count += 1
        for row in range(len(delay_cells)):
            if _is_within_bin(lattice, 0, delay_cells[row] - cell[0]):
                for horizontal in range(gains.shape[1]):
                    if _is_within_bin(lattice, 1, horizontal - cell[1]):
                        for vertical in range(gains.shape[2]):
                            if _is_within_bin(lattice, 2, vertical - cell[2]):
                                gains[row, horizontal, vertical] = 0
    return births[:count]


@jit_helper
def _is_within_bin(lattice: Lattice, axis: int, offset: int) -> bool:
    cell_count = lattice.cell_counts[axis]
    return bool(min(abs(offset), cell_count - abs(offset)) * lattice.sizes[axis] < cell_count)


def propose_births(
    residual: Complex, basis: Complex, lattice: Lattice, sources: Array, max_count: int
) -> Array:
    """Return up to `max_count` births at peaks of `residual`, coded in the stream `basis`."""
    block_size = basis.shape[1]
    rotation = np.zeros((len(basis), len(basis)), complex)
    for start in range(0, len(basis), block_size):
        block = slice(start, start + block_size)
        rotation[block, block] = basis[block].conj().T
    rotated = (residual.reshape(-1, len(basis)) @ rotation).reshape(residual.shape)
    row_count = max(_MIN_DELAY_CELL_COUNT, 2 * max_count)
    delay_cells, spectrum = compute_spectrum(rotated, lattice.cell_counts, row_count)
    excess = spectrum.real**2 + spectrum.imag**2 - _PROPOSAL_THRESHOLD
    gains = np.maximum(excess, 0) @ np.ones(len(basis), np.float32)
    return _select_peaks(gains, delay_cells, lattice, sources, max_count)


@jit_helper
def _compute_conjugate_steering(size: int, position: float, spacing: float) -> Complex:
    """Return (3, element), for `position` and for `spacing` to either side."""
    steering = np.empty((3, size), np.complex128)
    for side in range(3):
        angle = 2 * math.pi * (position + (side - 1) * spacing) / size
        increment = cmath.rect(1.0, angle)
        value = cmath.rect(1 / math.sqrt(size), -angle * (size - 1) / 2)
        for element in range(size):
            steering[side, element] = value
            value *= increment
    return steering


@jit_helper
def _contract_axis(values: Complex, steering: Complex) -> Complex:
    """Multiply flat (group, element, rest) by `steering`, giving (group x 3, rest)."""
    size = steering.shape[1]
    width = values.shape[1] // size
    result = np.zeros((len(values) * 3, width), np.complex128)
    for group in range(len(values)):
        for side in range(3):
            total = result[3 * group + side]
            for element in range(size):
                factor = steering[side, element]
                row = values[group, element * width : (element + 1) * width]
                for index in range(width):
                    total[index] += factor * row[index]
    return result


@jit_helper
def _correlate_neighbors(residual: Complex, position: Array, spacings: Array) -> Complex:
    """Return (27, stream): the correlations with the atoms around `position`."""
    values = residual.reshape(1, -1)
    for axis in range(AXIS_COUNT):
        steering = _compute_conjugate_steering(residual.shape[axis], position[axis], spacings[axis])
        values = _contract_axis(values, steering)
    return values


@jit_helper
def _add_atom(residual: Complex, position: Array, amplitude: Complex, sign: float) -> None:
    frequency_count, horizontal_count, vertical_count, stream_count = residual.shape
    spectral = _compute_conjugate_steering(frequency_count, -position[0], 0.0)[0]
    horizontal = _compute_conjugate_steering(horizontal_count, -position[1], 0.0)[0]
    vertical = _compute_conjugate_steering(vertical_count, -position[2], 0.0)[0]
    spatial = np.empty(horizontal_count * vertical_count * stream_count, np.complex128)
    for index in range(horizontal_count * vertical_count):
        factor = horizontal[index // vertical_count] * vertical[index % vertical_count] * sign
        for stream in range(stream_count):
            spatial[index * stream_count + stream] = factor * amplitude[stream]
    rows = residual.reshape(frequency_count, -1)
    for frequency in range(frequency_count):
        factor = spectral[frequency]
        row = rows[frequency]
        for index in range(len(row)):
            row[index] += factor * spatial[index]


@jit_helper
def _is_valid_neighbor(sizes: Array, neighbor: int) -> bool:
    for axis in range(AXIS_COUNT):
        if sizes[axis] == 1 and _NEIGHBOR_OFFSETS[neighbor, axis] != 0:
            return False
    return True


@jit_exact
def refine_moves(
    residual: Complex, prior: Prior, amplitudes: Complex, moves: Array, multiplier: float
) -> float:
    """Improve the tracks' `moves` and `residual` in place. Returns the bits of all moves."""
    sizes = prior.lattice.sizes
    position = np.empty(AXIS_COUNT)
    total_bits = 0.0
    for index in range(len(moves)):
        energy = compute_energy(prior.forecast.amplitudes[index])
        if energy < MIN_MOVABLE_ENERGY:
            continue
        log_odds = prior.forecast.move_log_odds[index]
        spacings = np.full(AXIS_COUNT, get_move_unit(energy))
        move = moves[index]
        amplitude = amplitudes[index]
        for axis in range(AXIS_COUNT):
            position[axis] = prior.positions[index, axis] + move[axis] * spacings[axis]
        _add_atom(residual, position, amplitude, 1.0)
        best = -1
        best_bits = 0.0
        while best != _CENTER:
            correlations = _correlate_neighbors(residual, position, spacings)
            best_score = -math.inf
            for neighbor in range(len(correlations)):
                correlation = correlations[neighbor]
                bits = 0.0
                distance = 0
                for axis in range(AXIS_COUNT):
                    value = move[axis] + _NEIGHBOR_OFFSETS[neighbor, axis]
                    distance = max(distance, abs(value))
                    bits += estimate_move_bits(value) if sizes[axis] > 1 else 0.0
                bits = estimate_flag_bits(log_odds, distance > 0) + (bits if distance else 0.0)
                score = (1e-6 * energy if neighbor == _CENTER else 0.0) - multiplier * bits
                for stream in range(len(amplitude)):
                    score += 2 * (amplitude[stream].conjugate() * correlation[stream]).real
                is_valid = distance <= MAX_MOVE and _is_valid_neighbor(sizes, neighbor)
                if is_valid and score > best_score:
                    best = neighbor
                    best_score = score
                    best_bits = bits
            if best < 0:
                break
            for axis in range(AXIS_COUNT):
                move[axis] += _NEIGHBOR_OFFSETS[best, axis]
                position[axis] = prior.positions[index, axis] + move[axis] * spacings[axis]
        _add_atom(residual, position, amplitude, -1.0)
        total_bits += best_bits
    return total_bits


@jit_helper
def _set_birth(lattice: Lattice, birth: Record, point: Array, precision: int) -> None:
    """Fill `birth` for the position `point`, in units of 2 ** -precision cells."""
    division_count = 1 << precision
    birth["precision"] = precision
    for axis in range(AXIS_COUNT):
        cell, offset = divmod(point[axis] + division_count // 2, division_count)
        birth["cell"][axis] = cell % lattice.cell_counts[axis]
        birth["offset"][axis] = offset


@jit_helper
def _search_birth(
    residual: Complex, lattice: Lattice, sources: Array, birth: Record, is_anchor: bool
) -> None:
    """Move `birth` to the best position nearby, at the precision that is worth its bits."""
    trial = np.zeros(1, BIRTH)[0]
    point = birth["cell"].copy()
    trial_point = np.empty(AXIS_COUNT, np.int64)
    position = np.empty(AXIS_COUNT)
    spacings = np.empty(AXIS_COUNT)
    multiplier = multipliers.NOMINAL_MULTIPLIER
    precision_bits = _PRECISION_BITS
    for axis in range(AXIS_COUNT):
        precision_bits += 1 if lattice.sizes[axis] > 1 else 0
    best_score = -math.inf
    for precision in range(MAX_PRECISION + 1):
        for axis in range(AXIS_COUNT):
            spacings[axis] = lattice.sizes[axis] / (lattice.cell_counts[axis] << precision)
            position[axis] = point[axis] * spacings[axis]
        correlations = _correlate_neighbors(residual, position, spacings)
        level_score = -math.inf
        best = _CENTER
        for neighbor in range(len(correlations)):
            score = compute_energy(correlations[neighbor]) - multiplier * precision * precision_bits
            if score <= level_score or not _is_valid_neighbor(lattice.sizes, neighbor):
                continue
            for axis in range(AXIS_COUNT):
                trial_point[axis] = point[axis] + _NEIGHBOR_OFFSETS[neighbor, axis]
            _set_birth(lattice, trial, trial_point, precision)
            if not is_anchor:
                score -= multiplier * estimate_cell_bits(lattice, sources, trial["cell"])
            elif trial["cell"][0] or trial["cell"][1] or trial["cell"][2]:
                continue
            if score > level_score:
                level_score = score
                best = neighbor
        for axis in range(AXIS_COUNT):
            point[axis] += _NEIGHBOR_OFFSETS[best, axis]
        if level_score > best_score:
            best_score = level_score
            _set_birth(lattice, birth, point, precision)
        max_gain = 3 * _CELL_LOSS * compute_energy(correlations[best]) / (1 << 2 * precision)
        if level_score + max_gain - multiplier * precision_bits < best_score:
            break
        for axis in range(AXIS_COUNT):
            point[axis] *= 2


@jit_exact
def refine_births(residual: Complex, prior: Prior, births: Array, amplitudes: Complex) -> Array:
    """Refit each of `births` and its amplitude to `residual`, all in place.

    Returns:
        Their positions (birth, axis).
    """
    lattice = prior.lattice
    positions = np.empty((len(births), AXIS_COUNT))
    sources = np.zeros(len(prior.sources) + len(births), SOURCE)
    for index in range(len(prior.sources)):
        sources[index] = prior.sources[index]
    for index in range(len(births)):
        position = positions[index]
        amplitude = amplitudes[index]
        source_count = len(prior.sources) + index
        if compute_energy(amplitude) > 0:
            locate_birth(lattice, births[index], position)
            _add_atom(residual, position, amplitude, 1.0)
        is_anchor = prior.is_key and index == 0
        _search_birth(residual, lattice, sources[:source_count], births[index], is_anchor)
        locate_birth(lattice, births[index], position)
        correlation = _correlate_neighbors(residual, position, np.zeros(AXIS_COUNT))[_CENTER]
        for stream in range(len(amplitude)):
            amplitude[stream] = correlation[stream]
        _add_atom(residual, position, amplitude, -1.0)
        set_source(lattice, sources[source_count], position, compute_energy(amplitude))
    return positions
