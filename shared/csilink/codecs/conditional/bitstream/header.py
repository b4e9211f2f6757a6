"""A report's header, which is also the scalar part of the state."""

from typing import NamedTuple

from csilink.codecs.jit import jit_inline

EMPTY, DELTA, KEY = range(3)  # kinds of report
NO_OFFSET_UPDATE, COMMON_OFFSET_UPDATE, ANTENNA_OFFSET_UPDATE = range(3)
MAX_STEP_INDEX = 384  # step indices run from minus this to just below it


_AGE_CYCLE = 128
_TRACK_COUNT_THRESHOLDS = (12, 36, 72)
_BIRTH_COUNT_THRESHOLDS = (0, 3)


class Header(NamedTuple):
    """All fields are integers. `age` and `slots_since_report` are derived, not transmitted."""

    kind: int = EMPTY
    step_index: int = 0
    on_grid: int = 0  # 1 if the atoms are whole bins
    scale_offset: int = 0  # shifts the expected size of all corrections
    offset_kind: int = NO_OFFSET_UPDATE
    birth_count: int = 0
    age: int = 0  # slots since the key report
    slots_since_report: int = 0


@jit_inline
def get_next_age(previous: Header) -> int:
    """Return the age one slot later. It runs from 0 to 255, and then cycles from 128."""
    return previous.age + 1 if previous.age + 1 < 2 * _AGE_CYCLE else _AGE_CYCLE


@jit_inline
def get_header_context(previous: Header, track_count: int) -> int:
    """Return the context of a delta report's header fields, from 0 to 15."""
    context = 0
    for threshold in _TRACK_COUNT_THRESHOLDS:
        if track_count > threshold:
            context += 4
    if previous.age == 0:
        return context + 3
    for threshold in _BIRTH_COUNT_THRESHOLDS:
        if previous.birth_count > threshold:
            context += 1
    return context
