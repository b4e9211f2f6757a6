"""eType II and its Doppler form, with cases worked out from TS 38.214 and TS 38.212."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from codebook_support import (
    build_beam,
    compute_mean_sgcs,
    decode_fields,
    draw_precoders,
    load_codebook,
    pack_fields,
    randomize_phases,
    reconstruct_csi,
)

from csilink.codecs.base import EncoderContext
from csilink.codecs.codebooks.pmi import decode_subset, encode_subset
from csilink.csi.precoding import normalize_rows

# The largest part 2 by combination and rank, for an 8x2 panel with 13 subbands and N4 = 4.
MAX_PART2_BITS = {
    "etype2": [
        (62, 113, 100, 111),
        (91, 169, 156, 167),
        (111, 207, 187, 207),
        (168, 319, 299, 319),
        (225, 431, 471, 511),
        (279, 539, 527, 567),
        (243, 467),
        (328, 635),
    ],
    "etype2-doppler": [
        (60, 111, 97, 107),
        (166, 319, 301, 323),
        (202, 389, 356, 395),
        (202, 389, 464, 539),
        (315, 613, 688, 763),
        (428, 837, 912, 987),
        (534, 1049, 1024, 1099),
        (462, 905),
        (631, 1241),
    ],
}


def build_phasors(index, count):
    return np.exp(2j * np.pi * index * np.arange(count) / count)[:, None]


def join_polarisations(first, second):
    return normalize_rows(np.concatenate(np.broadcast_arrays(first, second), axis=-1))


def check_case(spec, fields, expected):
    codec = load_codebook(spec, expected.shape)
    np.testing.assert_allclose(decode_fields(codec, fields), expected, atol=1e-12)
    assert compute_mean_sgcs(expected, reconstruct_csi(codec, randomize_phases(expected))) > 0.99


def encode_intervals(codec, intervals):
    context = EncoderContext(later_intervals=tuple(intervals[1:]))
    return codec.encode_with_context(intervals[0], codec.initial_state(), context)


def decode_intervals(codec, payload):
    first, state = codec.decode(payload, codec.initial_state())
    count = codec.interval_count
    return np.array([first, *(codec.predict(first, state, i / count) for i in range(1, count))])


@pytest.mark.parametrize(
    ("panel", "beam_fields", "beam_indices"),
    [((4, 1), "01 100", [(1, 0), (9, 0)]), ((3, 2), "0110 0110", [(5, 2), (9, 6)])],
)
def test_rank_1(panel, beam_fields, beam_indices):
    """Combination 2 on 8 subbands has L = 2, M = 2 and K0 = 4. The taps are 0 and 3.

    On 3x2, (q1, q2) = (1, 2), and the beams (n1, n2) = (1, 0) and (2, 1) have the numbers 1 and 5.
    The strongest coefficient is the second beam's. The first beam has j/2 on tap 0, and on tap 3
    of the second polarisation -1 times the reference amplitude of 1/2.
    """
    group_1 = "1011 100 101 0100 1100 001"  # i23, i16, i24, i25, i17
    fields = f"10  {beam_fields} 01  {group_1}  111 1000 0"
    first, second = (build_beam(*panel, *indices) for indices in beam_indices)
    expected = join_polarisations(0.5j * first + second, -0.5 * build_phasors(3, 8) * first)
    check_case("etype2:combination=2,panel={}x{}".format(*panel), fields, expected)


def test_rank_2_interleaves_the_layers_by_their_own_taps():
    """Combination 1 has L = 2, M = 2 and K0 = 2. Layer 2's tap 7 precedes layer 1's tap 2."""
    group_0 = "1101 011 01 10"  # (q1, q2) = (3, 1), beams 0 and 3, strongest i = 1 and 2
    group_1 = "1111 1011 101 000  00100100 1000 00"
    group_2 = "111 101 1000 0100 10"
    first, second = build_beam(2, 2, 3, 1), build_beam(2, 2, 7, 5)
    expected = [
        join_polarisations(second, 0.5j * build_phasors(2, 8) * first),
        join_polarisations(-0.5 * build_phasors(7, 8) * first, first),
    ]
    fields = f"11 {group_0} {group_1} {group_2}"
    check_case("etype2:combination=1,panel=2x2", fields, np.array(expected))


def test_more_than_19_precoders_use_a_tap_window():
    """N3 = 24 and R = 2 give M = 3. The window from -2 holds the taps 0, 3 and 23."""
    group_1 = "1111 100 0001 101 0000 1000 0100 000"  # i23, i15, i16, i24, i25, i17
    first, second = build_beam(2, 2, 0, 0), build_beam(2, 2, 4, 0)
    expected = join_polarisations(
        first + 0.5 * build_phasors(23, 24) * second, -0.25j * build_phasors(3, 24) * second
    )
    check_case("etype2:combination=1,panel=2x2", f"10 0000 101 00 {group_1} 011 1100 1", expected)


def test_doppler_bins():
    """Combination 2 has L = 2, M = 2 and K0 = 8. The strongest coefficient is in bin D = 3."""
    group_1 = "1111 000 10 101 0100 1000 0010 0100 000"  # i23, i16, i110, i24, i25, i17
    first, second = build_beam(2, 2, 0, 0), build_beam(2, 2, 4, 0)
    expected = join_polarisations(
        0.5j * first + build_phasors(3, 4)[:, None] * second, -build_phasors(7, 8) * first
    )
    codec = load_codebook("etype2-doppler:combination=2,panel=2x2", (8, 8))
    payload = pack_fields(f"010 0000 101 01 {group_1} 111 1000 0")
    np.testing.assert_allclose(decode_intervals(codec, payload), expected, atol=1e-12)
    report = encode_intervals(codec, randomize_phases(expected))
    assert compute_mean_sgcs(expected, decode_intervals(codec, report.payload)) > 0.99


def test_doppler_holds_the_last_interval_after_its_period():
    codec = load_codebook("etype2-doppler", (13, 32))
    report = encode_intervals(codec, draw_precoders((4, 13, 32)))
    last = decode_intervals(codec, report.payload)[-1]
    first, state = codec.decode(report.payload, codec.initial_state())
    np.testing.assert_array_equal(codec.predict(first, state, 1.25), last)
    np.testing.assert_array_equal(codec.predict(*codec.skip(state), 0.25), last)


def test_subsets_are_numbered_as_specified():
    assert encode_subset([0, 1], 4) == comb(3, 2) + comb(2, 1)
    subsets = list(combinations(range(7), 3))
    assert sorted(encode_subset(subset, 7) for subset in subsets) == list(range(35))
    assert all(tuple(decode_subset(encode_subset(s, 7), 7, 3)) == s for s in subsets)


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        (f"{name}:combination={number}", sizes)
        for name, table in MAX_PART2_BITS.items()
        for number, sizes in enumerate(table, 1)
    ],
)
def test_largest_part_2(spec, sizes):
    for rank, expected in enumerate(sizes, 1):
        codec = load_codebook(spec, (rank, 13, 32))
        reports = [
            encode_intervals(codec, draw_precoders((codec.interval_count, *codec.shape), seed))
            for seed in range(3)
        ]
        assert max(report.bits - report.part1_bits for report in reports) == expected


@pytest.mark.parametrize(
    ("rank", "auto_rank", "bits"), [(1, False, 5), (2, False, 6), (4, True, 8)]
)
def test_part_1_holds_the_rank_and_the_coefficient_count(rank, auto_rank, bits):
    codec = load_codebook("etype2:combination=6", (rank, 13, 32), auto_rank)
    assert codec.encode(draw_precoders(codec.shape), codec.initial_state()).part1_bits == bits


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_max_bits_drops_coefficients(rank):
    codec = load_codebook("etype2", (rank, 13, 32))
    context = EncoderContext(max_bits=60 * rank + 40)
    report = codec.encode_with_context(draw_precoders(codec.shape), codec.initial_state(), context)
    assert context.max_bits - 9 < report.bits <= context.max_bits


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("etype2:combination=6", (4, 13, 32)),
        ("etype2:combination=4,panel=16x4", (3, 37, 128)),
        ("etype2-doppler:intervals=8,panel=4x2", (2, 24, 16)),
    ],
)
def test_search_recovers_codebook_members(spec, shape):
    codec = load_codebook(spec, shape)
    report = encode_intervals(codec, draw_precoders((codec.interval_count, *shape)))
    member = decode_intervals(codec, report.payload)
    report = encode_intervals(codec, randomize_phases(member))
    assert compute_mean_sgcs(member, decode_intervals(codec, report.payload)) > 0.99
