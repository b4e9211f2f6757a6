"""How well atoms match a residual, and where the best one lies. Residuals are padded matrices."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.atoms import (
    ATOM_ROW_COUNT,
    HALF_BIN,
    OVERSAMPLING,
    Grid,
    get_column_kernel_offset,
    get_row_span,
    move_column,
    split_position,
)
from csilink.codecs.conditional.bitstream.exact import squared_magnitude
from csilink.codecs.conditional.encoder.constants import DIAGONAL_HALF_BIN_GAIN, HALF_BIN_GAIN
from csilink.codecs.jit import jit_exact, jit_fastmath, jit_inline
from csilink.codecs.jit.simd import LANE_COUNT, add_fused, broadcast_lanes, load_lanes, store_lanes


class Workspace(NamedTuple):
    """Buffers for partial correlations."""

    row_sums: Array  # float32 (real or imaginary part of the row factor, padded column)
    column_sums: Complex  # complex64, by row


@jit_exact
def create_workspace(grid: Grid, residual: Array) -> Workspace:
    """Allocate the buffers for correlating atoms with `residual`."""
    return Workspace(
        np.empty((2, residual.shape[1]), np.float32),
        np.empty(min(grid.row_count, ATOM_ROW_COUNT), np.complex64),
    )


@jit_inline
def _get_entry(matrix: Array, row: int, column: int) -> complex:
    values = matrix[np.uint64(row)]
    offset = np.uint64(2 * column)
    return complex(np.float64(values[offset]), np.float64(values[offset + np.uint64(1)]))


@jit_fastmath
def compute_energy(grid: Grid, matrix: Array) -> float:
    """Return the squared norm of a padded matrix."""
    total = 0.0
    for row in range(grid.row_count):
        row_total = np.float32(0)
        for index in range(2 * grid.column_count):
            row_total += matrix[row, index] * matrix[row, index]
        total += float(row_total)
    return total


@jit_fastmath
def _sum_rows(grid: Grid, matrix: Array, row: int, row_sums: Array) -> float:
    """Fill `row_sums` with the rows weighted by an atom's row factor, and return its energy."""
    first, count, fraction, start = get_row_span(grid, row)
    width = matrix.shape[1]
    energy = np.float32(0)
    for lane in range(0, width, LANE_COUNT):
        real_sum = broadcast_lanes(0.0)
        imag_sum = broadcast_lanes(0.0)
        offset = first * width + lane
        energy = np.float32(0)
        for i in range(start, start + count):
            factor = grid.row_kernel[fraction, np.uint64(i)]
            values = load_lanes(matrix, offset)
            real_sum = add_fused(real_sum, factor.real, values)
            imag_sum = add_fused(imag_sum, factor.imag, values)
            energy += squared_magnitude(factor)
            offset = offset + width if offset + width < matrix.size else lane
        store_lanes(row_sums, lane, real_sum)
        store_lanes(row_sums, width + lane, imag_sum)
    return np.float64(energy)


@jit_fastmath
def _correlate_column(grid: Grid, row_sums: Array, column: int) -> complex:
    """Finish a correlation that `_sum_rows` began."""
    kernel = grid.column_kernel.ravel()
    offset = np.uint64(get_column_kernel_offset(grid, column))
    j_offset = offset + np.uint64(grid.column_kernel.size // 2)
    real = imag = np.float32(0)
    for i in range(np.uint64(2 * grid.column_count)):
        real += row_sums[0, i] * kernel[offset + i] + row_sums[1, i] * kernel[j_offset + i]
        imag += row_sums[0, i] * kernel[j_offset + i] - row_sums[1, i] * kernel[offset + i]
    return complex(np.float64(real), np.float64(imag))


@jit_fastmath
def correlate_atom(
    grid: Grid, matrix: Array, row: int, column: int, workspace: Workspace
) -> tuple[complex, float]:
    """Return the amplitude at which an atom fits `matrix` best, and the atom's energy."""
    if row % OVERSAMPLING == 0 and column % OVERSAMPLING == 0:
        return _get_entry(matrix, row // OVERSAMPLING, column // OVERSAMPLING), 1.0
    energy = _sum_rows(grid, matrix, row, workspace.row_sums)
    return _correlate_column(grid, workspace.row_sums, column) * (1 / energy), energy


@jit_fastmath
def _sum_columns(grid: Grid, matrix: Array, column: int, first_row: int, sums: Complex) -> None:
    """Fill `sums` with the correlations of the rows from `first_row` on with a column factor."""
    kernel = grid.column_kernel.ravel()
    offset = np.uint64(get_column_kernel_offset(grid, column))
    j_offset = offset + np.uint64(grid.column_kernel.size // 2)
    for index in range(len(sums)):
        row = np.uint64((first_row + index) % grid.row_count)
        real = imag = np.float32(0)
        for i in range(np.uint64(2 * grid.column_count)):
            real += matrix[row, i] * kernel[offset + i]
            imag += matrix[row, i] * kernel[j_offset + i]
        sums[index] = complex(real, imag)


@jit_fastmath
def _compute_row_gain(grid: Grid, column_sums: Complex, first_row: int, row: int) -> float:
    own_bin, fraction = split_position(row)
    start = ATOM_ROW_COUNT + first_row - own_bin
    total = np.complex64(0)
    energy = np.float32(0)
    for i in range(len(column_sums)):
        factor = grid.row_kernel[fraction, np.uint64(start + i)]
        total += column_sums[i] * factor.conjugate()
        energy += squared_magnitude(factor)
    return np.float64((total.real**2 + total.imag**2) / energy)


@jit_fastmath
def refine_position(
    grid: Grid, matrix: Array, row: int, column: int, fraction_bits: int, workspace: Workspace
) -> tuple[int, int]:
    """Return the best position near (`row`, `column`) that `fraction_bits` per axis can code."""
    unit = OVERSAMPLING >> fraction_bits
    row += unit // 2 - (row + unit // 2) % unit
    column = move_column(grid, column, unit // 2 - (column + unit // 2) % unit)
    first_row = 0
    if grid.row_count > ATOM_ROW_COUNT:
        first_row = split_position(row)[0] - ATOM_ROW_COUNT // 2
    max_row = grid.row_count * OVERSAMPLING - HALF_BIN - unit
    row = min(row, max_row)
    if grid.row_count > 1:
        _sum_columns(grid, matrix, column, first_row, workspace.column_sums)
        best_gain = _compute_row_gain(grid, workspace.column_sums, first_row, row)
        distance = max(unit, OVERSAMPLING // 4)
        while distance >= unit:
            for other in (max(row - distance, -HALF_BIN), min(row + distance, max_row)):
                gain = _compute_row_gain(grid, workspace.column_sums, first_row, other)
                if gain > best_gain:
                    best_gain = gain
                    row = other
                    break
            distance //= 2
    if grid.column_count > grid.stride:
        _sum_rows(grid, matrix, row, workspace.row_sums)
        best_gain = squared_magnitude(_correlate_column(grid, workspace.row_sums, column))
        distance = max(unit, OVERSAMPLING // 4)
        while distance >= unit:
            for other in (
                move_column(grid, column, -distance),
                move_column(grid, column, distance),
            ):
                gain = squared_magnitude(_correlate_column(grid, workspace.row_sums, other))
                if gain > best_gain:
                    best_gain = gain
                    column = other
                    break
            distance //= 2
    return row, column


@jit_inline
def _estimate_half_bin_gains(grid: Grid, matrix: Array, row: int, column: int) -> tuple[float, ...]:
    """Estimate the gains of the atoms on a bin, and half a bin to its right, below it, and both."""
    next_row = min(row + 1, grid.row_count - 1)
    next_column = column + grid.stride
    if next_column >= grid.column_count:
        next_column -= grid.column_count
    entry = _get_entry(matrix, row, column)
    right_entry = _get_entry(matrix, row, next_column)
    row_difference = entry - _get_entry(matrix, next_row, column)
    right_row_difference = right_entry - _get_entry(matrix, next_row, next_column)
    return (
        squared_magnitude(entry),
        HALF_BIN_GAIN * squared_magnitude(entry - right_entry),
        HALF_BIN_GAIN * squared_magnitude(row_difference),
        DIAGONAL_HALF_BIN_GAIN * squared_magnitude(row_difference - right_row_difference),
    )


@jit_inline
def estimate_gain(grid: Grid, matrix: Array, row: int, column: int) -> tuple[float, int, int]:
    """Return the estimated gain and the position of the best atom on a bin or half a bin on."""
    gains = _estimate_half_bin_gains(grid, matrix, row, column)
    best = gains.index(max(gains))
    row_position = row * OVERSAMPLING + best // 2 * HALF_BIN
    return gains[best], row_position, move_column(grid, column * OVERSAMPLING, best % 2 * HALF_BIN)


@jit_fastmath
def estimate_all_gains(grid: Grid, matrix: Array, on_grid: bool, gains: Array) -> None:
    """Fill `gains` (row, column) with each bin's power, or off the grid with `estimate_gain`."""
    for row in range(grid.row_count):
        for column in range(grid.column_count):
            if on_grid:
                gains[row, column] = squared_magnitude(_get_entry(matrix, row, column))
            else:
                gains[row, column] = max(_estimate_half_bin_gains(grid, matrix, row, column))
