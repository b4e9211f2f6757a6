"""The eType II precoding matrix indicator, and its fields in the order of TS 38.212 6.3.2.1.2.

A layer's coefficients are indexed by (tap, column), where the column is
2 L * Doppler bin + L * polarisation + beam.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.bitstream import BitReader, BitWriter, ceil_log2
from csilink.errors import PayloadError

REFERENCE_AMPLITUDES = 2 ** (-(15 - np.arange(16)) / 4)  # index 0 is reserved
AMPLITUDES = 2 ** (-(7 - np.arange(8)) / 2)
PHASES = np.exp(2j * np.pi * np.arange(16) / 16)
MAX_AMPLITUDE_INDEX = len(AMPLITUDES) - 1

_REFERENCE_BITS = 4
_AMPLITUDE_BITS = 3
_PHASE_BITS = 4
_MAX_PRECODER_COUNT_WITHOUT_WINDOW = 19
_AMPLITUDE_BIT_VALUES = 2 ** np.arange(_AMPLITUDE_BITS)[::-1]
_PHASE_BIT_VALUES = 2 ** np.arange(_PHASE_BITS)[::-1]


@dataclass(frozen=True)
class Layout:
    """The dimensions of a report at one rank."""

    rank: int  # v
    offset_count: int  # O1 O2
    position_count: int  # N1 N2
    beam_count: int  # L
    precoder_count: int  # N3
    tap_count: int  # M
    interval_count: int  # N4
    max_layer_nonzero_count: int  # K0
    nonzero_count_bits: int  # width of K - 1

    @cached_property
    def doppler_bin_count(self) -> int:
        """Q."""
        return min(self.interval_count, 2)

    @cached_property
    def column_count(self) -> int:
        """2 L Q."""
        return 2 * self.beam_count * self.doppler_bin_count

    @cached_property
    def max_nonzero_count(self) -> int:
        """The limit on K, the number of nonzero coefficients in all layers."""
        layer_limit = min(self.max_layer_nonzero_count, self.tap_count * self.column_count)
        return min(self.rank * layer_limit, 2 * self.max_layer_nonzero_count)

    @cached_property
    def has_window(self) -> bool:
        """Whether i15 confines the taps."""
        return self.precoder_count > _MAX_PRECODER_COUNT_WITHOUT_WINDOW

    @cached_property
    def window_length(self) -> int:
        """The number of taps from which each layer chooses."""
        return 2 * self.tap_count if self.has_window else self.precoder_count

    @cached_property
    def beam_subset_count(self) -> int:
        """The number of values of i12."""
        return comb(self.position_count, self.beam_count)

    @cached_property
    def tap_subset_count(self) -> int:
        """The number of values of i16."""
        return comb(self.window_length - 1, self.tap_count - 1)

    def count_strongest_values(self, nonzero_count: int) -> int:
        """Return the number of values of i18."""
        return nonzero_count if self.rank == 1 else self.column_count

    def count_part2_bits(self, nonzero_count: int) -> int:
        """Return the size of part 2 with K = `nonzero_count`."""
        layer_bits = (
            ceil_log2(self.count_strongest_values(nonzero_count))
            + _REFERENCE_BITS
            + ceil_log2(self.tap_subset_count)
            + ceil_log2(max(self.interval_count - 1, 1))
            + self.tap_count * self.column_count
        )
        return (
            ceil_log2(self.offset_count)
            + ceil_log2(self.beam_subset_count)
            + (ceil_log2(self.window_length) if self.has_window else 0)
            + self.rank * layer_bits
            + (nonzero_count - self.rank) * (_AMPLITUDE_BITS + _PHASE_BITS)
        )


@dataclass(frozen=True)
class Pmi:
    """A report's indices. Arrays have the layer as their first axis.

    Attributes:
        i_1_1: q1 O2 + q2.
        beams: The L ascending beam numbers N1 n2 + n1.
        window_start: M_initial, at most 0. It is 0 without a window.
        taps: (layer, M), ascending from 0.
        doppler_offsets: (layer,), the second Doppler bin D. It is 1 if N4 is 1.
        strongest_columns: (layer,). The strongest coefficient is on tap 0.
        reference_amplitudes: (layer,), the index for the polarisation without the strongest.
        bitmap: (layer, M, column), whether each coefficient is nonzero.
        amplitudes: (layer, M, column), indices of `AMPLITUDES`.
        phases: (layer, M, column), indices of `PHASES`.
    """

    i_1_1: int
    beams: Array
    window_start: int
    taps: Array
    doppler_offsets: list[int]
    strongest_columns: list[int]
    reference_amplitudes: list[int]
    bitmap: Array
    amplitudes: Array
    phases: Array

    def compute_coefficients(self) -> Complex:
        """Return the complex (layer, M, column) weights."""
        values = np.where(self.bitmap, AMPLITUDES[self.amplitudes] * PHASES[self.phases], 0)
        by_polarisation = values.reshape(len(values), -1, 2, len(self.beams))
        for layer, column in enumerate(self.strongest_columns):
            weak_polarisation = 1 - column // len(self.beams) % 2
            reference = REFERENCE_AMPLITUDES[self.reference_amplitudes[layer]]
            by_polarisation[layer, :, weak_polarisation] *= reference
        return values


class _FieldPositions(NamedTuple):
    """Bit positions within the end of the report, where groups 1 and 2 alternate three fields.

    Attributes:
        amplitudes: (coefficient, bit), for the sent coefficients by priority.
        phases: (coefficient, bit).
        bitmap: (coefficient,), for all coefficients by priority.
        bit_count: Total size.
    """

    amplitudes: Array
    phases: Array
    bitmap: Array
    bit_count: int


def encode_subset(members: Sequence[int], total: int) -> int:
    """Return the number of an ascending subset of range(total), by TS 38.214 5.2.2.2.3."""
    return sum(comb(total - 1 - n, len(members) - i) for i, n in enumerate(members))


def decode_subset(index: int, total: int, size: int) -> list[int]:
    """Return the subset of `size` members that `encode_subset` numbers `index`."""
    members: list[int] = []
    for n in range(total):
        if len(members) < size and index >= (term := comb(total - 1 - n, size - len(members))):
            members.append(n)
            index -= term
    return members


@lru_cache(maxsize=256)
def _tabulate_priorities(layout: Layout) -> tuple[Array, Array]:
    """Return the terms of TS 38.214 5.2.3's priority, by (layer, f, column) and by tap."""
    layers = np.arange(layout.rank)[:, None, None]
    doppler_bins, beams = divmod(np.arange(layout.column_count), 2 * layout.beam_count)
    stride = 2 * layout.beam_count * layout.rank
    taps = np.arange(layout.precoder_count)[:, None]
    if layout.doppler_bin_count == 1:
        permutation = np.minimum(2 * taps, 2 * (layout.precoder_count - taps) - 1)
        return layout.rank * beams + layers, stride * permutation
    rows = layout.tap_count * doppler_bins + np.arange(layout.tap_count)[:, None]
    return stride * rows + layout.rank * beams + layers, np.zeros_like(taps)


def _sort_by_priority(layout: Layout, taps: Array) -> Array:
    """Return the flat (layer, f, column) indices, from the first to be sent to the last."""
    by_index, by_tap = _tabulate_priorities(layout)
    return np.asarray((by_index + by_tap[taps]).ravel().argsort())


@lru_cache(maxsize=1024)
def _locate_fields(layout: Layout, nonzero_count: int) -> _FieldPositions:
    """Apply TS 38.212 Table 6.3.2.1.2-5A, which splits each field by priority."""
    first_count = max(0, (nonzero_count + 1) // 2 - layout.rank)
    second_count = nonzero_count - layout.rank - first_count
    second_bitmap_length = nonzero_count // 2
    bitmap_length = layout.rank * layout.tap_count * layout.column_count
    lengths = [
        *(first_count * _AMPLITUDE_BITS, first_count * _PHASE_BITS),
        bitmap_length - second_bitmap_length,
        *(second_count * _AMPLITUDE_BITS, second_count * _PHASE_BITS),
        second_bitmap_length,
    ]
    fields = np.repeat(2 * [0, 1, 2], lengths)
    amplitudes, phases, bitmap = (np.flatnonzero(fields == field) for field in range(3))
    return _FieldPositions(
        amplitudes.reshape(-1, _AMPLITUDE_BITS),
        phases.reshape(-1, _PHASE_BITS),
        bitmap,
        len(fields),
    )


def _select_sent(order: Array, bitmap: Array, strongest_columns: list[int]) -> Array:
    """Return the entries of `order` whose amplitude and phase are sent."""
    is_sent = bitmap.copy()
    for layer, column in enumerate(strongest_columns):
        is_sent[layer, 0, column] = False
    return np.asarray(order[is_sent.ravel()[order]])


def _list_window_taps(layout: Layout, window_start: int) -> list[int]:
    """Return the window's taps other than 0, in ascending order."""
    window = range(window_start, window_start + layout.window_length)
    return sorted(tap % layout.precoder_count for tap in window)[1:]


def write_pmi(pmi: Pmi, layout: Layout, writer: BitWriter) -> None:
    """Write part 1's count of coefficients, then groups 0, 1 and 2 of part 2."""
    nonzero_count = int(pmi.bitmap.sum())
    writer.write(nonzero_count - 1, layout.nonzero_count_bits)
    writer.write(pmi.i_1_1, ceil_log2(layout.offset_count))
    i_1_2 = encode_subset(pmi.beams.tolist(), layout.position_count)
    writer.write(i_1_2, ceil_log2(layout.beam_subset_count))
    for column in pmi.strongest_columns:
        i_1_8 = pmi.bitmap[0, 0, :column].sum() if layout.rank == 1 else column
        writer.write(i_1_8, ceil_log2(layout.count_strongest_values(nonzero_count)))
    for reference in pmi.reference_amplitudes:
        writer.write(reference, _REFERENCE_BITS)
    if layout.has_window:
        writer.write(pmi.window_start % layout.window_length, ceil_log2(layout.window_length))
    window_taps = _list_window_taps(layout, pmi.window_start)
    for taps in pmi.taps.tolist():
        i_1_6 = encode_subset([window_taps.index(tap) for tap in taps[1:]], len(window_taps))
        writer.write(i_1_6, ceil_log2(layout.tap_subset_count))
    for offset in pmi.doppler_offsets:
        writer.write(offset - 1, ceil_log2(max(layout.interval_count - 1, 1)))
    order = _sort_by_priority(layout, pmi.taps)
    sent = _select_sent(order, pmi.bitmap, pmi.strongest_columns)
    positions = _locate_fields(layout, nonzero_count)
    bits = np.empty(positions.bit_count, bool)
    bits[positions.amplitudes] = pmi.amplitudes.reshape(-1, 1)[sent] & _AMPLITUDE_BIT_VALUES
    bits[positions.phases] = pmi.phases.reshape(-1, 1)[sent] & _PHASE_BIT_VALUES
    bits[positions.bitmap] = pmi.bitmap.ravel()[order]
    writer.write_array(bits, 1)


def read_pmi(layout: Layout, reader: BitReader) -> Pmi:
    """Read what `write_pmi` wrote. Fields that contradict each other raise `PayloadError`."""

    def read_per_layer(value_count: int, name: str) -> list[int]:
        return [reader.read_below(value_count, name) for _ in range(layout.rank)]

    nonzero_count = 1 + reader.read(layout.nonzero_count_bits)
    if not layout.rank <= nonzero_count <= layout.max_nonzero_count:
        raise PayloadError(
            f"the payload has {nonzero_count} nonzero coefficients, but rank {layout.rank} allows "
            f"{layout.rank} to {layout.max_nonzero_count}"
        )
    i_1_1 = reader.read_below(layout.offset_count, "i11")
    i_1_2 = reader.read_below(layout.beam_subset_count, "i12")
    i_1_8 = read_per_layer(layout.count_strongest_values(nonzero_count), "i18")
    references = read_per_layer(len(REFERENCE_AMPLITUDES), "i23")
    if 0 in references:
        raise PayloadError("the payload has the reserved reference amplitude 0")
    i_1_5 = reader.read_below(layout.window_length, "i15") if layout.has_window else 0
    window_start = i_1_5 - layout.window_length if i_1_5 else 0
    window_taps = _list_window_taps(layout, window_start)
    taps = np.zeros((layout.rank, layout.tap_count), int)
    for layer, i_1_6 in enumerate(read_per_layer(layout.tap_subset_count, "i16")):
        members = decode_subset(i_1_6, len(window_taps), layout.tap_count - 1)
        taps[layer, 1:] = [window_taps[member] for member in members]
    i_1_10 = read_per_layer(max(layout.interval_count - 1, 1), "i110")

    positions = _locate_fields(layout, nonzero_count)
    bits = reader.read_array(positions.bit_count, 1)
    order = _sort_by_priority(layout, taps)
    bitmap = np.zeros((*taps.shape, layout.column_count), bool)
    bitmap.flat[order] = bits[positions.bitmap]
    strongest_columns = _find_strongest_columns(layout, bitmap, nonzero_count, i_1_8)
    sent = _select_sent(order, bitmap, strongest_columns)
    amplitudes = np.full(bitmap.shape, MAX_AMPLITUDE_INDEX)
    amplitudes.flat[sent] = bits[positions.amplitudes] @ _AMPLITUDE_BIT_VALUES
    phases = np.zeros(bitmap.shape, int)
    phases.flat[sent] = bits[positions.phases] @ _PHASE_BIT_VALUES
    return Pmi(
        i_1_1=i_1_1,
        beams=np.array(decode_subset(i_1_2, layout.position_count, layout.beam_count)),
        window_start=window_start,
        taps=taps,
        doppler_offsets=[index + 1 for index in i_1_10],
        strongest_columns=strongest_columns,
        reference_amplitudes=references,
        bitmap=bitmap,
        amplitudes=amplitudes,
        phases=phases,
    )


def _find_strongest_columns(
    layout: Layout, bitmap: Array, nonzero_count: int, i_1_8: list[int]
) -> list[int]:
    """Check the bitmap against K, K0 and i18, and return the strongest coefficients' columns."""
    layer_counts = bitmap.sum(axis=(1, 2)).tolist()
    if sum(layer_counts) != nonzero_count or max(layer_counts) > layout.max_layer_nonzero_count:
        raise PayloadError(
            f"the payload's bitmaps set {layer_counts} bits by layer, but K is {nonzero_count} "
            f"and K0 is {layout.max_layer_nonzero_count}"
        )
    columns = i_1_8
    if layout.rank == 1:  # i18 counts only the nonzero coefficients
        columns = bitmap[0, 0].nonzero()[0].tolist()[i_1_8[0] :][:1]
    if not columns or not all(bitmap[layer, 0, column] for layer, column in enumerate(columns)):
        raise PayloadError("the payload's bitmap omits the strongest coefficient that i18 names")
    return columns
