"""Positions: the lattice on which tracks are born, the prior over its cells, and moves.

The prior is a kernel density estimate: a birth is likely to share its beam or its delay with a
strong track. Each source, which is the origin, a track or an earlier birth, contributes a mixture
of separable kernels.
"""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.arithmetic import (
    TOTAL_FREQUENCY,
    code_flag,
    code_symbol,
    code_uniform,
)
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import Record, jit_helper, jit_inline_helper

KERNEL_COUNT = 6
KERNEL_FLOOR = 1e-4  # relative to a kernel's peak
MAX_PRECISION = 10  # a birth lies on a grid of 2 ** -precision cells
MAX_MOVE = 15  # units on each axis
MIN_MOVABLE_ENERGY = 3.0  # squared steps
_MOVE_STEPS = 0.6  # one unit of a move is this many bins, over the amplitude in steps
_MAX_MOVE_UNIT = 0.15  # bins
_MOVE_NONZERO_PROBABILITY = 0.5
_MOVE_CONTINUE_PROBABILITY = 0.25

SOURCE = np.dtype([("cell", np.int64, (AXIS_COUNT,)), ("weight", np.float64)])


class Lattice(NamedTuple):
    """The cells of one panel.

    Attributes:
        sizes: (axis,) elements of the panel tensor.
        cell_counts: (axis,) cells; 1 for an axis of size 1.
        kernels: (axis, kernel, cell offset). Each sums to 1 over its axis's cells.
        kernel_weights: (kernel,) mixture weights.
    """

    sizes: Array
    cell_counts: Array
    kernels: Array
    kernel_weights: Array


def create_lattice(sizes: Array, oversampling: Array, parameters: Array) -> Lattice:
    """Tabulate the kernels. `parameters` is (kernel, a width in bins per axis and a weight)."""
    cell_counts = np.where(sizes > 1, sizes * oversampling, 1)
    kernels = np.zeros((AXIS_COUNT, KERNEL_COUNT, cell_counts.max()))
    for axis, cell_count in enumerate(cell_counts):
        offsets = np.arange(cell_count)
        distances = np.minimum(offsets, cell_count - offsets) / oversampling[axis]
        ratios = distances / parameters[:, axis, None]
        roots = 1 / (1 + ratios * ratios)
        for kernel, values in enumerate(roots * roots + KERNEL_FLOOR):
            kernels[axis, kernel, :cell_count] = values / math.fsum(values)
    return Lattice(sizes, cell_counts, kernels, parameters[:, AXIS_COUNT].copy())


@jit_helper
def set_source(lattice: Lattice, source: Record, position: Array, energy: float) -> None:
    """Fill the record `source` for an atom at `position` with `energy` in squared steps."""
    for axis in range(AXIS_COUNT):
        cell_count = lattice.cell_counts[axis]
        cell = math.floor(position[axis] * cell_count / lattice.sizes[axis] + 0.5)
        source["cell"][axis] = cell % cell_count
    source["weight"] = math.sqrt(math.sqrt(energy + 0.0625))


@jit_inline_helper
def wrap_offset(offset: int, cell_count: int) -> int:
    """Return the difference of two cells modulo `cell_count`."""
    return offset + cell_count if offset < 0 else offset


@jit_helper
def code_cell(coder: Array, data: Array, lattice: Lattice, sources: Array, cell: Array) -> None:
    """Code a birth's `cell` in place, each axis given the ones before it."""
    weights = np.empty((len(sources), KERNEL_COUNT))
    for index in range(len(sources)):
        for kernel in range(KERNEL_COUNT):
            weights[index, kernel] = sources[index]["weight"] * lattice.kernel_weights[kernel]
    for axis in range(AXIS_COUNT - 1, -1, -1):
        cell_count = lattice.cell_counts[axis]
        density = np.zeros(cell_count)
        total = 0.0
        for index in range(len(sources)):
            center = sources[index]["cell"][axis]
            for kernel in range(KERNEL_COUNT):
                weight = weights[index, kernel]
                total += weight
                for other in range(cell_count):
                    offset = wrap_offset(other - center, cell_count)
                    density[other] += weight * lattice.kernels[axis, kernel, offset]
        cumulative = np.zeros(cell_count + 1, np.int64)
        scale = (TOTAL_FREQUENCY - cell_count - 1) / total
        for other in range(cell_count):
            cumulative[other + 1] = cumulative[other] + 1 + int(density[other] * scale)
        cumulative[cell_count] = TOTAL_FREQUENCY
        cell[axis] = code_symbol(coder, data, cumulative, cell[axis])
        for index in range(len(sources)):
            offset = wrap_offset(cell[axis] - sources[index]["cell"][axis], cell_count)
            for kernel in range(KERNEL_COUNT):
                weights[index, kernel] *= lattice.kernels[axis, kernel, offset]


@jit_helper
def estimate_cell_bits(lattice: Lattice, sources: Array, cell: Array) -> float:
    """Return the length of `code_cell`. Only the encoder's choices depend on it."""
    kernels = lattice.kernels
    density = 0.0
    total = 0.0
    for source in sources:
        delay = wrap_offset(cell[0] - source["cell"][0], lattice.cell_counts[0])
        horizontal = wrap_offset(cell[1] - source["cell"][1], lattice.cell_counts[1])
        vertical = wrap_offset(cell[2] - source["cell"][2], lattice.cell_counts[2])
        for kernel in range(KERNEL_COUNT):
            weight = source["weight"] * lattice.kernel_weights[kernel]
            spatial = kernels[1, kernel, horizontal] * kernels[2, kernel, vertical]
            density += weight * kernels[0, kernel, delay] * spatial
            total += weight
    return math.log2(total / density)


@jit_helper
def locate_birth(lattice: Lattice, birth: Record, position: Array) -> None:
    """Write the position of a `BIRTH` record, in bins from the origin, to `position`."""
    division_count = 1 << birth["precision"]
    for axis in range(AXIS_COUNT):
        cell_count = lattice.cell_counts[axis]
        cell = birth["cell"][axis]
        if 2 * cell > cell_count:
            cell -= cell_count
        fraction = (birth["offset"][axis] - division_count // 2) / division_count
        position[axis] = (cell + fraction) * lattice.sizes[axis] / cell_count


@jit_inline_helper
def get_move_unit(energy: float) -> float:
    """Return the unit of a move in bins, for a prediction of `energy` squared steps."""
    return min(_MOVE_STEPS / math.sqrt(energy + 1e-9), _MAX_MOVE_UNIT)


@jit_helper
def code_move(coder: Array, data: Array, value: int) -> int:
    """Code a move along one axis: whether it is nonzero, its sign, and its size in unary."""
    if not code_flag(coder, data, int(_MOVE_NONZERO_PROBABILITY * TOTAL_FREQUENCY), value != 0):
        return 0
    is_negative = code_uniform(coder, data, 2, int(value < 0))
    frequency = int(_MOVE_CONTINUE_PROBABILITY * TOTAL_FREQUENCY)
    size = 1
    while size < MAX_MOVE and code_flag(coder, data, frequency, abs(value) > size):
        size += 1
    return -size if is_negative else size


@jit_inline_helper
def estimate_move_bits(value: int) -> float:
    """Return the length of `code_move`. Only the encoder's choices depend on it."""
    if value == 0:
        return -math.log2(1 - _MOVE_NONZERO_PROBABILITY)
    first = _MOVE_NONZERO_PROBABILITY * (1 - _MOVE_CONTINUE_PROBABILITY) / 2
    return -math.log2(first) - (abs(value) - 1) * math.log2(_MOVE_CONTINUE_PROBABILITY)
