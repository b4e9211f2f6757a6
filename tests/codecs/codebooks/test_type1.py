"""Type I, with cases worked out from TS 38.214 and TS 38.212."""

from itertools import product

import numpy as np
import pytest
from codebook_support import (
    build_beam,
    compute_mean_sgcs,
    decode_fields,
    draw_precoders,
    encode_fields,
    load_codebook,
    randomize_phases,
    reconstruct_csi,
)

from csilink.csi.precoding import normalize_rows


def check_case(spec, fields, columns_by_subband):
    """Check both directions for (subband, layer, block) columns."""
    expected = normalize_rows(
        np.array([[np.hstack(column) for column in w] for w in columns_by_subband]).swapaxes(0, 1)
    )
    codec = load_codebook(spec, expected.shape)
    np.testing.assert_allclose(decode_fields(codec, fields), expected, atol=1e-12)
    assert encode_fields(codec, randomize_phases(expected)) == fields.replace(" ", "")


def test_rank_1_sends_the_even_subbands_first():
    b = np.array([1, -1, 1j, -1j])  # l = 2 and m = 4 on a 2x2 panel
    check_case("type1:panel=2x2", "010 100  01 11 10", [[(b, 1j**n * b)] for n in (1, 2, 3)])


@pytest.mark.parametrize(
    ("panel", "wideband_fields", "second_beam"),
    [
        ((4, 2), "1101 011 11", (21, 3)),
        ((4, 4), "1101 0011 11", (17, 7)),
        ((8, 1), "01101 11", (25, 3)),
        ((8, 8), "01101 00011 11", (21, 3)),
    ],
)
def test_rank_2_offsets(panel, wideband_fields, second_beam):
    b, other = build_beam(*panel, 13, 3), build_beam(*panel, *second_beam)
    columns = [[(b, phi * b), (other, -phi * other)] for phi in (1j, 1)]
    check_case("type1:panel={}x{}".format(*panel), f"{wideband_fields} 1 0", columns)


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize(
    ("panel", "wideband_fields"), [((3, 2), "1001 110 10"), ((16, 4), "001001 0110 10")]
)
def test_ranks_3_and_4_with_two_beams(panel, wideband_fields, rank):
    b, other = build_beam(*panel, 9, 6), build_beam(*panel, 13, 10)
    columns = [
        [(b, phi * b), (other, phi * other), (b, -phi * b), (other, -phi * other)][:rank]
        for phi in (1, 1j)
    ]
    check_case("type1:panel={}x{}".format(*panel), f"{wideband_fields} 0 1", columns)


@pytest.mark.parametrize("rank", [3, 4])
def test_ranks_3_and_4_with_half_panel_beams(rank):
    h = build_beam(8, 2, 2 * 11, 5)[:8]
    t = np.exp(3j * np.pi / 4) * h
    columns = [
        [
            (h, t, p * h, p * t),
            (h, -t, p * h, -p * t),
            (h, t, -p * h, -p * t),
            (h, -t, -p * h, p * t),
        ]
        for p in (1j, 1)
    ]
    check_case("type1", "1011 101 11  1 0", [w[:rank] for w in columns])


def test_mode_2_chooses_among_four_beams_in_each_subband():
    first, second = build_beam(4, 2, 2 * 5 + 1, 2 * 3), build_beam(4, 2, 2 * 5, 2 * 3 + 1)
    columns = [[(first, -1j * first)], [(second, 1j * second)]]
    check_case("type1:panel=4x2,mode=2", "101 11  0111 1001", columns)


def test_mode_b_has_a_beam_for_each_layer():
    """(q1, q2) = (2, 1). Beam (5, 1) is 23 - 13 = 10, and beam (0, 2) is 23 - 16 = 7."""
    first, second = build_beam(8, 3, 22, 5), build_beam(8, 3, 2, 9)
    columns = [[(first, 1j**c * first), (second, 1j**d * second)] for c, d in ((1, 2), (0, 3))]
    check_case("type1:panel=8x3,mode=b", "1001 01010 00111  01 10 00 11", columns)


def test_two_ports():
    check_case("type1:panel=1x1", "11 01", [[(1, -1j)], [(1, 1j)]])
    check_case("type1:panel=1x1", "1", [[(1, 1j), (1, -1j)]])


def test_two_precoders_of_a_subband_share_their_co_phase():
    b = build_beam(2, 2, 1, 2)
    columns = [[(b, 1j**n * b)] for n in (1, 1, 2, 2, 3)]
    check_case("type1:panel=2x2,precoders_per_subband=2", "001 010  01 11 10", columns)


@pytest.mark.parametrize(("rank", "bit_count"), [(1, 34), (2, 23), (3, 22), (4, 22)])
def test_report_size(rank, bit_count):
    precoders = draw_precoders((rank, 13, 32))
    codec = load_codebook("type1", precoders.shape)
    report = codec.encode(precoders, codec.initial_state())
    assert (report.bits, report.part1_bits) == (bit_count, 0)


@pytest.mark.parametrize(
    ("options", "shape"),
    [("panel=2x1,mode=2", (2, 2, 4)), ("panel=2x2", (2, 1, 8)), ("panel=8x1", (3, 2, 16))],
)
def test_search_finds_the_best_of_all_reports(options, shape):
    codec = load_codebook(f"type1:{options}", shape)
    precoders = draw_precoders(shape)
    reports = product("01", repeat=len(encode_fields(codec, precoders)))
    best = max(compute_mean_sgcs(precoders, decode_fields(codec, "".join(r))) for r in reports)
    assert compute_mean_sgcs(precoders, reconstruct_csi(codec, precoders)) == pytest.approx(best)
