"""An arithmetic coder whose functions both write and read, so that the syntax is stated once.

A report is about a hundred bits. constriction does not suit that: it works in 32-bit words, cannot
end a message so that it delimits itself, and cannot be called from numba between two symbols.

Each `code_*` function takes the value to write and returns it. A reader ignores that argument and
returns the value that it read. `coder` is the result of `create_coder`, and `data` its uint8 array.
"""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.jit import jit_exact, jit_inline

TOTAL_FREQUENCY = 1 << 20  # the sum of a probability table's frequencies
_PRECISION_BITS = 40
_HALF = 1 << _PRECISION_BITS - 1
_QUARTER = _HALF >> 1
_REGISTERS = np.dtype(
    [
        ("low", "i8"),  # the interval is [low, low + span)
        ("span", "i8"),
        ("code_offset", "i8"),  # a reader's code value, relative to `low`
        ("shift_count", "i8"),  # number of times that the interval was doubled
        ("pending_count", "i8"),  # number of shifts whose output bit is still undecided
        ("is_writing", "i8"),
    ]
)


@jit_inline
def _read_bit(data: Array, index: int) -> int:
    return int(data[index >> 3]) >> (7 - (index & 7)) & 1 if index >> 3 < len(data) else 0


@jit_exact
def create_coder(data: Array, is_writing: bool) -> Array:
    """Return a coder that writes to zeroed `data`, or reads from it, as an array of one record."""
    coder = np.zeros(1, _REGISTERS)
    registers = coder[0]
    registers["span"] = 1 << _PRECISION_BITS
    registers["is_writing"] = is_writing
    for index in range(_PRECISION_BITS):
        registers["code_offset"] = 2 * registers["code_offset"] + _read_bit(data, index)
    return coder


@jit_exact
def _emit_bit(coder: Array, data: Array, bit: int) -> None:
    """Write `bit` for the oldest undecided shift, and its complement for the pending ones."""
    registers = coder[0]
    first = registers["shift_count"] - registers["pending_count"]
    if registers["is_writing"]:
        for index in range(first, registers["shift_count"] + 1):
            if (index == first) == (bit == 1):
                data[index >> 3] |= np.uint8(128 >> (index & 7))
    registers["pending_count"] = 0


@jit_exact
def _renormalize_interval(coder: Array, data: Array) -> None:
    """Double the interval for as long as it lies in the lower, upper or middle half."""
    registers = coder[0]
    while True:
        low = registers["low"]
        end = low + registers["span"]
        if end <= _HALF:
            _emit_bit(coder, data, np.int64(0))  # type: ignore[arg-type]
        elif low >= _HALF:
            _emit_bit(coder, data, np.int64(1))  # type: ignore[arg-type]
            low -= _HALF
        elif low >= _QUARTER and end <= _HALF + _QUARTER:
            registers["pending_count"] += 1
            low -= _QUARTER
        else:
            return
        registers["low"] = 2 * low
        registers["span"] *= 2
        if not registers["is_writing"]:
            next_bit = _read_bit(data, registers["shift_count"] + _PRECISION_BITS)
            registers["code_offset"] = 2 * registers["code_offset"] + next_bit
        registers["shift_count"] += 1


@jit_inline
def _narrow_interval(
    coder: Array, data: Array, unit: int, first: int, end: int, total: int
) -> None:
    """Keep units `first` to `end` of the interval. The last symbol also takes the remainder."""
    registers = coder[0]
    registers["low"] += unit * first
    if not registers["is_writing"]:
        registers["code_offset"] -= unit * first
    registers["span"] = (registers["span"] if end == total else unit * end) - unit * first
    if registers["span"] <= _HALF:
        _renormalize_interval(coder, data)


@jit_exact
def code_uniform(coder: Array, data: Array, count: int, value: int) -> int:
    """Code one of `count` equally likely values."""
    registers = coder[0]
    unit = registers["span"] // count
    if not registers["is_writing"]:
        value = min(registers["code_offset"] // unit, count - 1)
    _narrow_interval(coder, data, unit, value, value + 1, count)
    return value


@jit_inline
def code_flag(coder: Array, data: Array, one_frequency: int, value: bool) -> bool:
    """Code a flag that is set with probability `one_frequency` / TOTAL_FREQUENCY."""
    registers = coder[0]
    unit = registers["span"] // TOTAL_FREQUENCY
    zero_frequency = TOTAL_FREQUENCY - one_frequency
    if not registers["is_writing"]:
        value = registers["code_offset"] >= unit * zero_frequency
    first = zero_frequency if value else 0
    end = TOTAL_FREQUENCY if value else zero_frequency
    _narrow_interval(coder, data, unit, first, end, TOTAL_FREQUENCY)
    return value


@jit_exact
def code_symbol(coder: Array, data: Array, cumulative: Array, value: int) -> int:
    """Code a symbol by its `cumulative` frequencies, which run from 0 to TOTAL_FREQUENCY."""
    registers = coder[0]
    unit = registers["span"] // TOTAL_FREQUENCY
    if not registers["is_writing"]:
        value = 0
        code_offset = registers["code_offset"]
        while value + 2 < len(cumulative) and code_offset >= unit * cumulative[value + 1]:
            value += 1
    _narrow_interval(coder, data, unit, cumulative[value], cumulative[value + 1], TOTAL_FREQUENCY)
    return value


@jit_exact
def finish_coder(coder: Array, data: Array) -> int:
    """End with the fewest bits that decode alike whatever follows. Return the length in bits."""
    registers = coder[0]
    low = registers["low"]
    end = low + registers["span"]
    if registers["span"] == 2 * _HALF and not registers["pending_count"]:
        return int(registers["shift_count"])
    if low == 0 or end == 2 * _HALF:
        _emit_bit(coder, data, int(low > 0))
    else:
        registers["pending_count"] += 1
        registers["shift_count"] += 1
        _emit_bit(coder, data, int(low > _QUARTER))
    return int(registers["shift_count"]) + 1
