"""Coding integers as a magnitude category from a probability table, then uniform extra bits.

`table` holds cumulative frequencies by (row, category + 1). A `trace` records the coded symbols
for training: the `value` of its first entry counts them. NO_TRACE records nothing.
"""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.arithmetic import code_symbol, code_uniform
from csilink.codecs.jit import jit_exact, jit_inline

# Category c holds the magnitudes from edge c up to edge c + 1: 0, 1, ... 5, 6-7, 8-11, 12-15, ...
CATEGORY_EDGES = np.array(
    [0, 1, 2, 3, 4, 5, 6, *(m << s for s in range(2, 23) for m in (2, 3)), 1 << 24]
)
CATEGORY_COUNT = len(CATEGORY_EDGES) - 1
_SINGLE_VALUE_CATEGORY_COUNT = 6
MAX_TRACE_CONTEXTS = 16
TRACE_ENTRY = np.dtype([("row", "i4"), ("value", "i4"), ("contexts", "u1", MAX_TRACE_CONTEXTS)])
NO_TRACE = np.zeros(0, TRACE_ENTRY)


@jit_inline
def get_category(value: int) -> int:
    """Return the category of the magnitude of `value`."""
    magnitude = abs(int(value))
    category = min(magnitude, _SINGLE_VALUE_CATEGORY_COUNT)
    while category + 1 < CATEGORY_COUNT and CATEGORY_EDGES[category + 1] <= magnitude:
        category += 1
    return category


@jit_inline
def append_trace_entry(trace: Array, row: int, value: int) -> int:
    """Record a coded symbol and return its index in `trace`, or 0 if `trace` is full."""
    if len(trace) == 0 or trace[0]["value"] + 1 == len(trace):
        return 0
    trace[0]["value"] += 1
    index = int(trace[0]["value"])
    trace[index]["row"] = row
    trace[index]["value"] = value
    return index


@jit_exact
def code_magnitude(
    coder: Array, data: Array, table: Array, row: int, value: int, trace: Array
) -> int:
    """Code 0 <= `value` < 2 ** 24: its category by a row of `table`, then its offset in that."""
    category = code_symbol(coder, data, table[row], get_category(value))
    append_trace_entry(trace, row, category)
    first = CATEGORY_EDGES[category]
    size = CATEGORY_EDGES[category + 1] - first
    return int(first + (code_uniform(coder, data, size, value - first) if size > 1 else 0))


@jit_exact
def code_signed(coder: Array, data: Array, table: Array, row: int, value: int, trace: Array) -> int:
    """Code the magnitude of `value`, then its sign unless it is 0."""
    magnitude = code_magnitude(coder, data, table, row, abs(value), trace)
    if magnitude and code_uniform(coder, data, np.int64(2), int(value < 0)):  # type: ignore[arg-type]
        return -magnitude
    return magnitude
