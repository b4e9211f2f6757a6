"""The array description: what a key report says about the antennas and the subcarriers.

It is rare and short, so it is coded in Python between two compiled parts of the syntax.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Shape
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.arithmetic import code_uniform
from csilink.codecs.conditional.bitstream.atoms import MAX_ATOM_COLUMNS
from csilink.codecs.conditional.bitstream.integers import NO_TRACE, code_signed
from csilink.errors import PayloadError

ROLL_COUNT = 4
PHASE_LEVEL_COUNTS = (12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
GAIN_SCALE_INDICES = tuple(range(3, 48, 3))  # the rows of tables.TANGENTIAL that may code gains
UNIFORM_GAIN_CODE = len(GAIN_SCALE_INDICES)
MAX_NULL_RUN_COUNT = 64
_MAX_PANEL_SIDE = 8
_MIN_LINE_LENGTH = 4


class Geometry(NamedTuple):
    """Antennas in the order (outer, line, inner). Atoms lie between the beams of the line.

    The inner axis has a DFT. The outer one has a DFT if `has_outer_dft`, and else no transform.
    """

    outer_count: int = 1
    inner_count: int = 1
    has_outer_dft: bool = False


class Gains(NamedTuple):
    """Antenna n has the gain exp(2 pi (amplitudes[n] + j phases[n]) / phase_level_count).

    Either code is an index into GAIN_SCALE_INDICES, or UNIFORM_GAIN_CODE.
    """

    phase_level_count: int
    amplitude_code: int
    phase_code: int
    amplitudes: tuple[int, ...]
    phases: tuple[int, ...]


class Description(NamedTuple):
    """The default is an ideal line array, with subcarriers in ascending order.

    Attributes:
        is_conjugated: Whether the frequency response is conjugated, which reverses the delays.
        subcarrier_roll: Index of the circular shift that puts the band's edge at the ends; see
            `get_roll`.
        antenna_roll: The same for the array's edge.
        geometry: One of `list_geometries`.
        gains: The antennas' gains, or None if they are equal.
        null_runs: (first row, row count) of each run of subcarriers that is exactly zero.
    """

    is_conjugated: bool = False
    subcarrier_roll: int = 0
    antenna_roll: int = 0
    geometry: Geometry = Geometry()
    gains: Gains | None = None
    null_runs: tuple[tuple[int, int], ...] = ()

    def __bytes__(self) -> bytes:
        values = [*self[:3], *self.geometry, *(value for run in self.null_runs for value in run)]
        if self.gains:
            values += [self.gains.phase_level_count, *self.gains.amplitudes, *self.gains.phases]
        return np.array(values, "<i4").tobytes()


DEFAULT_DESCRIPTION = Description()


def get_roll(roll_index: int, size: int) -> int:
    """Return a shift of 0, 1, half of `size`, or 1 more.

    A DFT in the other direction needs 1, and FFT order needs half.
    """
    return roll_index % 2 + roll_index // 2 * (size // 2)


@lru_cache(maxsize=64)
def list_geometries(antenna_count: int) -> tuple[Geometry, ...]:
    """Return the line array, then antennas with no common geometry, then the panels."""
    geometries = [Geometry(), Geometry(antenna_count)]
    if antenna_count > MAX_ATOM_COLUMNS:
        return tuple(geometries)
    for outer_count in range(1, 2 * _MAX_PANEL_SIDE + 1):
        for inner_count in range(1, _MAX_PANEL_SIDE + 1):
            line_length, remainder = divmod(antenna_count, outer_count * inner_count)
            if remainder or not _MIN_LINE_LENGTH <= line_length < antenna_count:
                continue
            geometries.append(Geometry(outer_count, inner_count))
            if outer_count > 1:
                geometries.append(Geometry(outer_count, inner_count, True))
    return tuple(geometries)


def _code_levels(
    coder: Array, data: Array, table: Array, level_count: int, code: int, levels: tuple[int, ...]
) -> tuple[int, tuple[int, ...]]:
    """Code the choice of `code`, then `levels`, which lie within half of `level_count` of 0."""
    code = code_uniform(coder, data, UNIFORM_GAIN_CODE + 1, code)
    half = level_count // 2
    if code == UNIFORM_GAIN_CODE:
        coded = [code_uniform(coder, data, level_count, level + half) - half for level in levels]
    else:
        row = tables.TANGENTIAL + GAIN_SCALE_INDICES[code]
        coded = [code_signed(coder, data, table, row, level, NO_TRACE) for level in levels]
    if not all(-half <= level < half for level in coded):
        raise PayloadError("the payload's antenna gains are out of range")
    return int(code), tuple(map(int, coded))


def _code_gains(coder: Array, data: Array, table: Array, gains: Gains) -> Gains:
    index = PHASE_LEVEL_COUNTS.index(gains.phase_level_count)
    count = PHASE_LEVEL_COUNTS[code_uniform(coder, data, len(PHASE_LEVEL_COUNTS), index)]
    amplitude_code, amplitudes = _code_levels(
        coder, data, table, count, gains.amplitude_code, gains.amplitudes
    )
    phase_code, phases = _code_levels(coder, data, table, count, gains.phase_code, gains.phases)
    return Gains(count, amplitude_code, phase_code, amplitudes, phases)


def _code_unary(coder: Array, data: Array, value: int, max_value: int) -> int:
    count = 0
    while count < max_value and code_uniform(coder, data, 2, int(count < value)):
        count += 1
    return count


def _code_null_runs(
    coder: Array, data: Array, row_count: int, runs: tuple[tuple[int, int], ...]
) -> tuple[tuple[int, int], ...]:
    """Code the number of runs, then each one's start uniformly and its length by Elias gamma."""
    coded = []
    end = 0
    for index in range(_code_unary(coder, data, len(runs), MAX_NULL_RUN_COUNT)):
        if end >= row_count:
            raise PayloadError("the payload's null subcarriers lie beyond the band")
        first, length = runs[index] if runs else (end, 1)
        first = end + code_uniform(coder, data, row_count - end, first - end)
        base = 1 << _code_unary(coder, data, length.bit_length() - 1, row_count.bit_length())
        length = base + code_uniform(coder, data, base, length - base)
        coded.append((int(first), int(length)))
        end = first + length
    if end > row_count:
        raise PayloadError("the payload's null subcarriers lie beyond the band")
    return tuple(coded)


def code_description(
    coder: Array, data: Array, table: Array, shape: Shape, description: Description
) -> Description:
    """Write or read the description of a matrix of `shape`. A reader passes the default."""
    row_count, antenna_count = shape
    is_conjugated = bool(code_uniform(coder, data, 2, int(description.is_conjugated)))
    subcarrier_roll = int(code_uniform(coder, data, ROLL_COUNT, description.subcarrier_roll))
    antenna_roll = int(code_uniform(coder, data, ROLL_COUNT, description.antenna_roll))
    geometries = list_geometries(antenna_count)
    index = geometries.index(description.geometry)
    if code_uniform(coder, data, 2, int(index > 0)):
        index = 1 + code_uniform(coder, data, len(geometries) - 1, index - 1)
    gains = None
    if antenna_count <= MAX_ATOM_COLUMNS and code_uniform(
        coder, data, 2, int(bool(description.gains))
    ):
        zeros = (0,) * antenna_count
        blank = Gains(PHASE_LEVEL_COUNTS[0], 0, 0, zeros, zeros)
        gains = _code_gains(coder, data, table, description.gains or blank)
    null_runs = _code_null_runs(coder, data, row_count, description.null_runs)
    return Description(
        is_conjugated, subcarrier_roll, antenna_roll, geometries[index], gains, null_runs
    )
