"""The bitstream's syntax. One function writes and reads it; docs/conditional.md lists it."""

from typing import Any

import numpy as np

from csilink.arrays import Array, Shape
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.arithmetic import (
    TOTAL_FREQUENCY,
    code_flag,
    code_symbol,
    code_uniform,
    create_coder,
    finish_coder,
)
from csilink.codecs.conditional.bitstream.atoms import (
    HALF_BIN,
    MAX_ATOM_COLUMNS,
    OVERSAMPLING,
    Grid,
    get_bin_index,
    split_position,
)
from csilink.codecs.conditional.bitstream.birth_contexts import (
    build_context_maps,
    compute_contexts,
    get_expected_category,
    record_birth,
)
from csilink.codecs.conditional.bitstream.header import (
    ANTENNA_OFFSET_UPDATE,
    COMMON_OFFSET_UPDATE,
    EMPTY,
    KEY,
    MAX_STEP_INDEX,
    NO_OFFSET_UPDATE,
    Header,
    get_header_context,
    get_next_age,
)
from csilink.codecs.conditional.bitstream.integers import (
    CATEGORY_COUNT,
    append_trace_entry,
    code_magnitude,
    code_signed,
    get_category,
)
from csilink.codecs.conditional.bitstream.offsets import OFFSET_UPDATE, get_offset_resolution
from csilink.codecs.conditional.bitstream.tables import Tables
from csilink.codecs.conditional.bitstream.tracks import BIRTH, Record
from csilink.codecs.jit import jit_exact, jit_inline

INVALID = -1
MAX_PATH_COUNT = 1024
# Cumulative frequencies of the kinds, by the previous report's kind. A key report's part is fixed.
_KIND_FREQUENCIES = np.array([[0, 8, 15, 16], [0, 2, 15, 16], [0, 4, 15, 16]])
_KIND_FREQUENCIES *= TOTAL_FREQUENCY // 16
_ZERO_MATRIX, _COMMON_STEP, _RARE_STEP = range(3)
_KEY_FORM_FREQUENCIES = np.array([0, 4, 31, 32]) * (TOTAL_FREQUENCY // 32)
_MIN_COMMON_STEP_INDEX = -96
_COMMON_STEP_COUNT = 128
_ON_GRID_FREQUENCY = TOTAL_FREQUENCY // 8
_DESCRIPTION_FREQUENCY = TOTAL_FREQUENCY // 4
ZERO_KEY_HEADER = Header(KEY, -MAX_STEP_INDEX - 1)  # of a key report for an all-zero matrix
_ZERO_STEP_INDEX = ZERO_KEY_HEADER.step_index


@jit_inline
def get_max_track_count(grid: Grid, on_grid: int) -> int:
    """Return the number of tracks that a state may have."""
    bin_count = grid.row_count * grid.column_count
    if on_grid:
        return bin_count
    return min(bin_count // 2, MAX_PATH_COUNT) if grid.column_count <= MAX_ATOM_COLUMNS else 0


@jit_exact
def _code_position(coder: Array, data: Array, own_bin: int, bit_count: int, position: int) -> int:
    """Code a position within `own_bin`, with `bit_count` bits."""
    if not bit_count:
        return own_bin * OVERSAMPLING
    unit = OVERSAMPLING >> bit_count
    fraction = code_uniform(coder, data, 1 << bit_count, split_position(position)[1] // unit)
    return own_bin * OVERSAMPLING - HALF_BIN + unit * fraction


@jit_inline
def get_birth_frequency(model: Tables, mode: int, contexts: Shape) -> int:
    """Return the frequency of a set birth flag in a bin with these `contexts`."""
    score = tables.MAX_SCORE
    for index in range(tables.CONTEXT_COUNT):
        score += model.birth_scores[mode, index, contexts[index]]
    return int(model.birth_frequencies[min(max(score, 0), len(model.birth_frequencies) - 1)])


@jit_inline
def _code_birth_flag(
    coder: Array, data: Array, model: Tables, mode: int, contexts: Shape, flag: bool, trace: Array
) -> bool:
    """Code whether a bin has another birth. The trace's row for it is -1 - `mode`."""
    flag = code_flag(coder, data, get_birth_frequency(model, mode, contexts), flag)
    entry = append_trace_entry(trace, -1 - mode, 1 if flag else 0)
    if entry:
        for index in range(tables.CONTEXT_COUNT):
            trace[entry]["contexts"][index] = contexts[index]
    return flag


@jit_exact
def _code_birth(
    coder: Array,
    data: Array,
    grid: Grid,
    table: Array,
    mode: int,
    expected_category: int,
    bin_index: int,
    birth: Record,
    trace: Array,
) -> None:
    """Code a birth's amplitude, then its position within its bin."""
    row = tables.BIRTH_REAL + mode * (CATEGORY_COUNT + 1) + expected_category
    birth["real"] = code_signed(coder, data, table, row, birth["real"], trace)
    row = tables.BIRTH_IMAG + mode * CATEGORY_COUNT + get_category(birth["real"])
    birth["imag"] = code_signed(coder, data, table, row, birth["imag"], trace)
    bit_count = 0 if mode & 1 else tables.count_fraction_bits(birth["real"], birth["imag"])
    row_bits = bit_count if grid.row_count > 1 else 0
    column_bits = bit_count if grid.column_count > grid.stride else 0
    row_bin, column_bin = divmod(bin_index, grid.column_count)
    birth["row"] = _code_position(coder, data, row_bin, row_bits, birth["row"])
    birth["column"] = _code_position(coder, data, column_bin, column_bits, birth["column"])


@jit_exact
def _code_births(
    coder: Array,
    data: Array,
    grid: Grid,
    model: Tables,
    mode: int,
    tracks: Array,
    births: Array,
    trace: Array,
) -> bool:
    """Visit the bins in raster order, with a set flag for each birth and an unset one to advance.

    Returns False if the bins end before the births do.
    """
    maps = build_context_maps(grid, tracks)
    remaining_weight = len(maps.bins)
    for statistics in maps.bins:
        remaining_weight += int(statistics["track_weight"])
    remaining_births = len(births)
    for row in range(grid.row_count):
        for column in range(grid.column_count):
            bin_index = row * grid.column_count + column
            prior_weight = 1 + int(maps.bins[bin_index]["track_weight"])
            while True:
                birth = births[len(births) - remaining_births]
                flag = bin_index == get_bin_index(grid, birth["row"], birth["column"])
                expected_births = remaining_births * prior_weight / remaining_weight
                contexts = compute_contexts(grid, maps, row, column, expected_births)
                if not _code_birth_flag(coder, data, model, mode, contexts, flag, trace):
                    break
                expected = get_expected_category(maps, bin_index)
                table = model.cumulative
                _code_birth(coder, data, grid, table, mode, expected, bin_index, birth, trace)
                category = get_category(max(abs(birth["real"]), abs(birth["imag"])))
                record_birth(grid, maps, row, column, category)
                remaining_births -= 1
                if not remaining_births:
                    return True
            remaining_weight -= prior_weight
    return False


@jit_exact
def _code_offset_updates(
    coder: Array, data: Array, table: Array, tracks: Array, updates: Array, trace: Array
) -> None:
    """Code one gain, then a phase and a delay for each of `updates`."""
    per_turn, per_tap = get_offset_resolution(tracks, len(updates))
    # A constant argument would make numba compile its own copy of the callee.
    gain_row: Any = np.int64(tables.OFFSET_GAIN)
    taps_row: Any = np.int64(tables.OFFSET_TAPS)
    gain = code_signed(coder, data, table, gain_row, updates[0]["gain"], trace)
    updates[0]["gain"] = gain
    taps = 0
    for update in updates:
        update["phase"] = code_uniform(coder, data, per_turn, update["phase"] % per_turn)
        centered = update["delay"] + per_tap // 2
        change = centered // per_tap - taps
        taps += code_signed(coder, data, table, taps_row, change, trace)
        fraction = code_uniform(coder, data, per_tap, centered % per_tap)
        update["delay"] = taps * per_tap + fraction - per_tap // 2


@jit_exact
def _code_corrections(
    coder: Array,
    data: Array,
    table: Array,
    tracks: Array,
    scale_shift: int,
    corrections: Array,
    trace: Array,
) -> None:
    for k, track in enumerate(tracks):
        symbols = corrections[k]
        row = tables.get_tangential_row(track["tangential_scale_index"], scale_shift)
        symbols["tangential"] = code_signed(coder, data, table, row, symbols["tangential"], trace)
        row = tables.get_radial_row(track["radial_scale_index"], scale_shift, symbols["tangential"])
        symbols["radial"] = code_signed(coder, data, table, row, symbols["radial"], trace)


@jit_exact
def code_preamble(
    data: Array, is_writing: bool, previous_kind: int, header: Header, has_description: bool
) -> tuple[Array, Header, bool]:
    """Start a report, and write or read the fields that precede the array description.

    Returns:
        The coder, the header with the fields so far, and whether an array description follows.
    """
    coder = create_coder(data, is_writing)
    kind = code_symbol(coder, data, _KIND_FREQUENCIES[previous_kind], header.kind)
    step_index = header.step_index
    on_grid = header.on_grid
    if kind == KEY:
        common_index = step_index - _MIN_COMMON_STEP_INDEX
        form = _COMMON_STEP if 0 <= common_index < _COMMON_STEP_COUNT else _RARE_STEP
        form = _ZERO_MATRIX if step_index == _ZERO_STEP_INDEX else form
        form = code_symbol(coder, data, _KEY_FORM_FREQUENCIES, form)
        if form == _ZERO_MATRIX:
            return coder, Header(kind, _ZERO_STEP_INDEX, 0, 0, 0, 0, 0, 0), False
        first = _MIN_COMMON_STEP_INDEX if form == _COMMON_STEP else -MAX_STEP_INDEX
        count = _COMMON_STEP_COUNT if form == _COMMON_STEP else 2 * MAX_STEP_INDEX
        step_index = first + code_uniform(coder, data, count, step_index - first)
        on_grid = 1 if code_flag(coder, data, _ON_GRID_FREQUENCY, on_grid == 1) else 0
        has_description = code_flag(coder, data, _DESCRIPTION_FREQUENCY, has_description)
    header = Header(kind, step_index, on_grid, header.scale_offset, header.offset_kind, 0, 0, 0)
    return coder, header, has_description and kind == KEY


@jit_exact
def code_body(
    coder: Array,
    data: Array,
    grid: Grid,
    model: Tables,
    previous: Header,
    tracks: Array,
    header: Header,
    updates: Array,
    corrections: Array,
    births: Array,
    trace: Array,
) -> tuple[int, Header, Array, Array]:
    """Write or read the rest of a report, against a state's `previous` header and its `tracks`.

    For a key report, those are the initial state's. A reader passes zeros for `corrections`, which
    are filled in.

    Returns:
        The length in bits or INVALID, the header, the offset updates and the births.
    """
    is_key = header.kind == KEY
    age = 0 if is_key else get_next_age(previous)
    step_index = header.step_index if is_key else previous.step_index
    on_grid = header.on_grid if is_key else previous.on_grid
    if header.kind == EMPTY or step_index == _ZERO_STEP_INDEX:
        header = Header(header.kind, step_index, on_grid, 0, previous.offset_kind, 0, age, 0)
        return finish_coder(coder, data), header, updates, births

    table = model.cumulative
    row = tables.OFFSET_KIND + previous.offset_kind
    offset_kind = code_magnitude(coder, data, table, row, header.offset_kind, trace)
    if offset_kind > ANTENNA_OFFSET_UPDATE:
        return INVALID, header, updates, births
    if offset_kind != NO_OFFSET_UPDATE:
        if not coder[0]["is_writing"]:
            count = 1 if offset_kind == COMMON_OFFSET_UPDATE else grid.column_count
            updates = np.zeros(count, OFFSET_UPDATE)
        _code_offset_updates(coder, data, table, tracks, updates, trace)

    scale_offset = 0
    count_row = tables.KEY_BIRTH_COUNT + on_grid
    if not is_key:
        context = get_header_context(previous, len(tracks))
        row = tables.STEP_CHANGE + context
        change = code_signed(coder, data, table, row, header.step_index - step_index, trace)
        step_index += change
        if not -MAX_STEP_INDEX <= step_index < MAX_STEP_INDEX:
            return INVALID, header, updates, births
        row = tables.SCALE_OFFSET + context
        scale_offset = code_signed(coder, data, table, row, header.scale_offset, trace)
        scale_shift = tables.SCALE_OFFSET_UNIT * scale_offset - change
        _code_corrections(coder, data, table, tracks, scale_shift, corrections, trace)
        count_row = tables.BIRTH_COUNT + on_grid * tables.HEADER_CONTEXT_COUNT + context

    count = code_magnitude(coder, data, table, count_row, len(births), trace)
    if len(tracks) + count > get_max_track_count(grid, on_grid):
        return INVALID, header, updates, births
    if not coder[0]["is_writing"]:
        births = np.zeros(count, BIRTH)
    mode = on_grid + (2 if is_key else 0)
    if count and not _code_births(coder, data, grid, model, mode, tracks, births, trace):
        return INVALID, header, updates, births
    header = Header(header.kind, step_index, on_grid, scale_offset, offset_kind, count, age, 0)
    return finish_coder(coder, data), header, updates, births
