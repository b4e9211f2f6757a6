"""The contexts from which the odds of a birth are estimated, bin by bin."""

from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.atoms import Grid, split_position
from csilink.codecs.conditional.bitstream.exact import approximate_log2, squared_magnitude
from csilink.codecs.conditional.bitstream.integers import CATEGORY_COUNT
from csilink.codecs.conditional.bitstream.tables import CONTEXT_VALUE_COUNT
from csilink.codecs.jit import jit_exact, jit_inline

_RADIUS = 3  # of the neighbourhood over which a track or birth spreads its weight, in bins
_MAX_CONTEXT = CONTEXT_VALUE_COUNT - 1
_WRAPPED_ROW_COUNT = 8  # the last rows of a long delay axis hold negative delays
_BIN_STATISTICS = np.dtype(
    [
        ("track_count", "i4"),
        ("track_weight", "i4"),  # sum of the weights of the tracks nearby
        ("track_level", "i4"),  # the same, times each one's log power
        ("adjacent_births", "i4"),  # births in this bin, to its left and above it
        ("birth_weight", "i4"),  # sum of the weights of the births nearby
        ("birth_level", "i4"),  # the same, times each one's magnitude category
    ]
)


class ContextMaps(NamedTuple):
    """Where the tracks are, and the births that were coded so far."""

    bins: Array  # statistics by raster index
    line_counts: Array  # tracks and births in each row, then in each column


@jit_exact
def _add_to_neighborhood(
    grid: Grid, maps: ContextMaps, row: int, column: int, level: int, is_birth: bool
) -> None:
    """Add a pyramid of weights around a bin, and count the bin's row and column."""
    first_offset = -min(_RADIUS, (grid.column_count - 1) // 2)
    last_offset = min(_RADIUS, grid.column_count // 2)
    for other_row in range(max(row - _RADIUS, 0), min(row + _RADIUS + 1, grid.row_count)):
        for offset in range(first_offset, last_offset + 1):
            other_column = column + offset
            if other_column < 0:
                other_column += grid.column_count
            elif other_column >= grid.column_count:
                other_column -= grid.column_count
            weight = (_RADIUS + 1 - abs(other_row - row)) * (_RADIUS + 1 - abs(offset))
            statistics = maps.bins[other_row * grid.column_count + other_column]
            if is_birth:
                statistics["birth_weight"] += weight
                statistics["birth_level"] += weight * level
            else:
                statistics["track_weight"] += weight
                statistics["track_level"] += weight * level
    maps.line_counts[row] += 1
    maps.line_counts[grid.row_count + column] += 1


@jit_exact
def build_context_maps(grid: Grid, tracks: Array) -> ContextMaps:
    """Return the maps before the report's first birth."""
    maps = ContextMaps(
        np.zeros(grid.row_count * grid.column_count, _BIN_STATISTICS),
        np.zeros(grid.row_count + grid.column_count, np.int32),
    )
    for track in tracks:
        row = split_position(track["row"])[0]
        column = split_position(track["column"])[0]
        maps.bins[row * grid.column_count + column]["track_count"] += 1
        level = int(approximate_log2(1 + squared_magnitude(track["prediction"])))
        _add_to_neighborhood(grid, maps, row, column, level, np.bool_(False))  # type: ignore[arg-type]
    return maps


@jit_exact
def record_birth(grid: Grid, maps: ContextMaps, row: int, column: int, category: int) -> None:
    """Add to `maps` a birth in bin (`row`, `column`), whose amplitude has this `category`."""
    row_start = row * grid.column_count
    _add_to_neighborhood(grid, maps, row, column, category, np.bool_(True))  # type: ignore[arg-type]
    maps.bins[row_start + column]["adjacent_births"] += 16
    maps.bins[row_start + (column + 1) % grid.column_count]["adjacent_births"] += min(category, 3)
    if row + 1 < grid.row_count:
        maps.bins[row_start + grid.column_count + column]["adjacent_births"] += 4 * min(category, 3)


@jit_inline
def get_expected_category(maps: ContextMaps, bin_index: int) -> int:
    """Return 1 + the mean magnitude category of the births nearby, or 0 if there is none."""
    weight = int(maps.bins[bin_index]["birth_weight"])
    if not weight:
        return 0
    return min(1 + int(maps.bins[bin_index]["birth_level"]) // weight, CATEGORY_COUNT)


@jit_inline
def _quantize_count(count: int) -> int:
    return min(int(3 * approximate_log2(1 + count)), _MAX_CONTEXT)


@jit_inline
def _get_row_context(grid: Grid, row: int) -> int:
    rows_to_end = grid.row_count - row
    if rows_to_end > _WRAPPED_ROW_COUNT or row < 32:
        return min(row, _MAX_CONTEXT - _WRAPPED_ROW_COUNT)
    return CONTEXT_VALUE_COUNT - rows_to_end


@jit_inline
def compute_contexts(
    grid: Grid, maps: ContextMaps, row: int, column: int, expected_births: float
) -> tuple[Any, ...]:
    """Return the contexts of a bin in which the prior alone gives `expected_births`."""
    statistics = maps.bins[row * grid.column_count + column]
    return (
        min(max(int(2 * approximate_log2(expected_births) + 36), 0), _MAX_CONTEXT),
        min(np.int64(statistics["track_count"]), _MAX_CONTEXT),
        _quantize_count(statistics["track_weight"]),
        _quantize_count(statistics["track_level"]),
        min(np.int64(statistics["adjacent_births"]), _MAX_CONTEXT),
        _quantize_count(statistics["birth_level"]),
        column % grid.stride % CONTEXT_VALUE_COUNT,
        _quantize_count(maps.line_counts[row]),
        _quantize_count(maps.line_counts[grid.row_count + column]),
        _get_row_context(grid, row),
    )
