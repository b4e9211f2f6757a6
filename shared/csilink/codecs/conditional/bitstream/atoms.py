"""Atoms: how one path, at a fractional delay and angle, spreads over the coefficient matrix.

Positions count in 1 / OVERSAMPLING of a bin. A padded matrix holds float32 rows of interleaved real
and imaginary parts, padded to whole SIMD vectors.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.conditional.bitstream.exact import multiply_complex
from csilink.codecs.jit import jit_exact, jit_inline
from csilink.codecs.jit.simd import (
    LANE_COUNT,
    add_product,
    broadcast_lanes,
    load_lanes,
    round_up_to_lanes,
    store_lanes,
)

OVERSAMPLING = 128
HALF_BIN = OVERSAMPLING // 2
ATOM_ROW_COUNT = 64  # rows that an atom covers, so that its cost does not grow with the delay axis
MAX_ATOM_COLUMNS = 256  # wider matrices are coded on the grid only
_TRUNCATED_DFT_SIZE = 1024  # a truncated delay axis is the first rows of a DFT of this size
_KERNEL_SCALE = 2**16


class Grid(NamedTuple):
    """A matrix's size, and its atoms' factors by (fraction, offset from the atom's own bin)."""

    row_count: int
    column_count: int
    stride: int  # an atom covers every `stride`th column
    row_kernel: Array  # complex64
    column_kernel: Array  # float32 (kernel or j * kernel, fraction, interleaved offset)


@lru_cache(maxsize=64)
def make_grid(shape: Shape, is_truncated: bool = False, stride: int = 1) -> Grid:
    """Return the atoms of a (delay, angle) matrix. A truncated delay axis does not wrap around."""
    row_count, column_count = shape
    max_offset = min(column_count, MAX_ATOM_COLUMNS)
    period = _TRUNCATED_DFT_SIZE if is_truncated and row_count <= ATOM_ROW_COUNT else row_count
    offsets = np.arange(-max_offset, max_offset + LANE_COUNT)
    column_kernel = _compute_kernel(column_count // stride, offsets // stride)
    column_kernel[:, offsets % stride != 0] = 0
    return Grid(
        row_count,
        column_count,
        stride,
        _compute_kernel(period, np.arange(-ATOM_ROW_COUNT, ATOM_ROW_COUNT)),
        np.stack([column_kernel, 1j * column_kernel]).view(np.float32),
    )


def _compute_kernel(period: int, bins: Array) -> Complex:
    """Return the Dirichlet kernel by (fraction, bin), rounded to hide libraries' differences."""
    offset = bins - (np.arange(OVERSAMPLING)[:, None] - HALF_BIN) / OVERSAMPLING
    offset -= period * np.round(offset / period)
    phasor = np.exp(1j * np.pi * offset * (period - 1) / period)
    kernel = phasor * np.sinc(offset) / np.sinc(offset / period)
    return (np.round(kernel * _KERNEL_SCALE) / _KERNEL_SCALE + 0).astype(np.complex64)


@jit_inline
def split_position(position: int) -> tuple[int, int]:
    """Return a position's nearest bin, and its fraction, which is HALF_BIN on the bin."""
    return (position + HALF_BIN) // OVERSAMPLING, (position + HALF_BIN) % OVERSAMPLING


@jit_inline
def get_bin_index(grid: Grid, row: int, column: int) -> int:
    """Return the raster index of the bin nearest to a position."""
    return split_position(row)[0] * grid.column_count + split_position(column)[0]


@jit_inline
def move_column(grid: Grid, column: int, distance: int) -> int:
    """Return a column position moved by `distance` along its own line array, which wraps around."""
    own_bin, fraction = split_position(column)
    own_bin = (own_bin + (fraction + distance) // OVERSAMPLING * grid.stride) % grid.column_count
    return own_bin * OVERSAMPLING + (fraction + distance) % OVERSAMPLING - HALF_BIN


@jit_inline
def get_row_span(grid: Grid, row: int) -> tuple[int, int, int, int]:
    """Return an atom's rows as (first, count), and its kernel's (fraction, start)."""
    own_bin, fraction = split_position(row)
    if fraction == HALF_BIN:
        return own_bin, 1, fraction, ATOM_ROW_COUNT
    if grid.row_count <= ATOM_ROW_COUNT:
        return 0, grid.row_count, fraction, ATOM_ROW_COUNT - own_bin
    first = (own_bin - ATOM_ROW_COUNT // 2) % grid.row_count
    return first, ATOM_ROW_COUNT, fraction, ATOM_ROW_COUNT // 2


@jit_inline
def get_column_kernel_offset(grid: Grid, column: int) -> int:
    """Return where an atom's column factor starts in the flattened kernel."""
    own_bin, fraction = split_position(column)
    return int(fraction * grid.column_kernel.shape[2] + 2 * (grid.column_count - own_bin))


@jit_inline
def compute_overlap(grid: Grid, row_distance: int, column_distance: int) -> complex:
    """Return an atom's value at a position that lies these distances before it, within 3 bins."""
    row_bins, row_fraction = split_position(row_distance)
    row_factor = grid.row_kernel[row_fraction, ATOM_ROW_COUNT - row_bins]
    column_bins, column_fraction = split_position(column_distance)
    offset = 2 * (min(grid.column_count, MAX_ATOM_COLUMNS) - column_bins)
    column_factor = complex(
        np.float64(grid.column_kernel[0, column_fraction, offset]),
        np.float64(grid.column_kernel[0, column_fraction, offset + 1]),
    )
    return multiply_complex(widen_complex(row_factor), column_factor)


@jit_inline
def widen_complex(z: complex) -> complex:
    """Convert complex64 to complex128, in which all bit-exact arithmetic is done."""
    return complex(np.float64(z.real), np.float64(z.imag))


@jit_exact
def create_padded_matrix(grid: Grid) -> Array:
    """Return an all-zero padded matrix."""
    return np.zeros((grid.row_count, round_up_to_lanes(2 * grid.column_count)), np.float32)


@jit_inline
def add_atom(grid: Grid, matrix: Array, row: int, column: int, amplitude: complex) -> None:
    """Add an atom to the padded `matrix`. The padding's values become undefined."""
    real = np.float32(amplitude.real)
    imag = np.float32(amplitude.imag)
    if row % OVERSAMPLING == 0 and column % OVERSAMPLING == 0:
        matrix[row // OVERSAMPLING, column // OVERSAMPLING * 2] += real
        matrix[row // OVERSAMPLING, column // OVERSAMPLING * 2 + 1] += imag
        return
    first, count, fraction, start = get_row_span(grid, row)
    width = matrix.shape[1]
    kernel_offset = get_column_kernel_offset(grid, column)
    j_kernel_offset = kernel_offset + grid.column_kernel.size // 2
    zero = np.float32(0)
    for lane in range(0, width, LANE_COUNT):
        kernel = load_lanes(grid.column_kernel, kernel_offset + lane)
        j_kernel = load_lanes(grid.column_kernel, j_kernel_offset + lane)
        scaled = add_product(add_product(broadcast_lanes(zero), real, kernel), imag, j_kernel)
        j_scaled = add_product(add_product(broadcast_lanes(zero), real, j_kernel), -imag, kernel)
        offset = first * width + lane
        for factor in grid.row_kernel[fraction, start : start + count]:
            total = add_product(load_lanes(matrix, offset), factor.real, scaled)
            store_lanes(matrix, offset, add_product(total, factor.imag, j_scaled))
            offset = offset + width if offset + width < matrix.size else lane


@jit_exact
def synthesize_matrix(grid: Grid, tracks: Array, amplitudes: Complex, step_size: float) -> Complex:
    """Return the sum of the tracks' atoms times `step_size`, as complex128 (row, column)."""
    matrix = create_padded_matrix(grid)
    for k, track in enumerate(tracks):
        add_atom(grid, matrix, track["row"], track["column"], amplitudes[k])
    x = np.empty((grid.row_count, 2 * grid.column_count))
    for row in range(grid.row_count):
        for index in range(2 * grid.column_count):
            x[row, index] = np.float64(matrix[row, index]) * step_size
    return x.view(np.complex128)
