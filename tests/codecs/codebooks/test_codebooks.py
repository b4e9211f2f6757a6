"""What all codebooks and `ideal` share: ranks, panels, refusals and the codec interface."""

import numpy as np
import pytest
from codebook_support import (
    build_beam,
    compute_mean_sgcs,
    draw_precoders,
    encode_fields,
    load_codebook,
    reconstruct_csi,
)

import csilink
from csilink.arrays import LAYER_SUBBAND_PORT
from csilink.codecs.registry import find_family
from csilink.csi.panel import Panel
from harness import run_command, run_eval

CODEBOOKS = ["type1:", "etype2:combination=2,", "etype2-doppler:combination=2,"]


@pytest.mark.parametrize("prefix", CODEBOOKS)
@pytest.mark.parametrize(
    ("panel", "leading_shape"),
    [("2x1", (1,)), ("3x2", (3, 3)), ("4x4", (2, 19)), ("16x1", (4, 20)), ("8x3", (38,))],
)
def test_codebooks_conform(prefix, panel, leading_shape):
    shape = (*leading_shape, Panel.parse(panel).ports)
    axes = LAYER_SUBBAND_PORT[-len(shape) :]
    assert csilink.check_codec(f"{prefix}panel={panel}", shape, axes) is None


@pytest.mark.parametrize("axes", find_family("ideal").axes)
def test_ideal_is_exact_to_single_precision(axes):
    h = draw_precoders((2, 3, 4)[-len(axes) :])
    np.testing.assert_allclose(
        reconstruct_csi(csilink.load_codec("ideal", h.shape, axes), h), h, 1e-6
    )
    assert csilink.check_codec("ideal", h.shape, axes) is None


def test_intervals_follow_a_moving_channel_over_the_link():
    """Two orthogonal beams, one of which turns by a quarter cycle in each slot."""
    turns = 1j ** np.arange(33)[:, None, None]  # four whole periods after the warm-up
    h = np.tile(build_beam(4, 1, 0, 0) + turns * build_beam(4, 1, 4, 0), (1, 1, 8, 2))
    specs = ["etype2:panel=4x1", "etype2-doppler:panel=4x1", "ideal", "ideal:intervals=4"]
    options = {"report_period": 4, "delay": 1, "predictor": "ar", "warmup": 17, "workers": 1}
    results = csilink.evaluate(specs, h, axes="sequence,slot,subcarrier,antenna", **options)
    assert list(results.summary.sgcs) == pytest.approx([0.5, 1, 0.5, 1], abs=0.01)


@pytest.mark.parametrize("spec", CODEBOOKS)
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_auto_rank_sends_the_rank_and_then_that_rank_s_precoders(spec, rank):
    precoders = draw_precoders((4, 13, 32))
    precoders[rank:] = 0
    codec = load_codebook(spec, precoders.shape, auto_rank=True)
    assert encode_fields(codec, precoders)[:2] == f"{rank - 1:02b}"
    reconstruction = reconstruct_csi(codec, precoders)
    expected = reconstruct_csi(load_codebook(spec, (rank, 13, 32)), precoders[:rank])
    np.testing.assert_array_equal(reconstruction[:rank], expected)
    assert not reconstruction[rank:].any()


@pytest.mark.parametrize("spec", CODEBOOKS)
@pytest.mark.parametrize("shape", [(13, 32), (4, 26, 32)])
def test_zero_precoders_give_a_valid_report(spec, shape):
    reconstruction = reconstruct_csi(load_codebook(spec, shape), np.zeros(shape))
    assert compute_mean_sgcs(reconstruction, reconstruction) == pytest.approx(1)


@pytest.mark.parametrize(
    ("spec", "shape", "rule"),
    [
        ("type1:panel=4x2", (13, 32), r"2 \* N1 \* N2 = 16"),
        ("conditional:panel=4x2", (13, 32), r"2 \* N1 \* N2 = 16"),
        ("conditional:nmse=-10", (13, 32), "sgcs"),
        ("type1:panel=2x8", (13, 32), "5.2.2.2.1-2"),
        ("type1:panel=1x1", (3, 13, 2), "rank of 3 .* 2 ports"),
        ("type1", (5, 13, 32), "rank of 5 exceeds 4"),
        ("type1:mode=b", (13, 32), "mode=1 or 2 with 32 ports"),
        ("type1:mode=2,panel=8x4", (13, 64), "mode=a or b with 64 ports"),
        ("etype2", (39, 32), "at most 19 subbands"),
        ("etype2:precoders_per_subband=1", (20, 32), "at most 19 subbands"),
        ("etype2:combination=7,panel=4x2", (13, 16), "at least 32 ports"),
        ("etype2:combination=3,panel=2x1", (13, 4), "at least 8 ports"),
        ("etype2:combination=1,panel=1x1", (13, 2), "at least 4 ports"),
        ("etype2:combination=7", (3, 13, 32), "only at ranks 1 and 2"),
        ("etype2:combination=8", (26, 32), "R = 1"),
        ("etype2:combination=1", (3, 4, 32), "2 K0 = 2"),
        ("etype2:combination=9", (13, 32), "8"),
        ("etype2-doppler:combination=8", (4, 13, 32), "5.2.2.2.10 .* only at ranks 1 and 2"),
        ("etype2-doppler:intervals=3", (13, 32), "1, 2, 4, 8"),
    ],
)
def test_forbidden_settings_name_their_rule(spec, shape, rule):
    with pytest.raises(csilink.CsilinkError, match=rule):
        load_codebook(spec, shape)


def test_conditional_beats_the_codebooks_on_uma(tmp_path, gnb):
    path = tmp_path / "v.npz"
    run_command(
        "generate", "--channel", "uma", "--precoders", "--count", 10, "--slots", 20, "--out", path
    )
    specs = ["type1", "etype2:combination=6", "conditional:sgcs=0.93", "conditional:budget=64"]
    type1, etype2, target, budget = run_eval("--channel", path, "--codec", *specs)
    assert type1["sgcs"] < 0.8 < 0.9 < etype2["sgcs"]
    assert target["sgcs"] > 0.93
    assert target["payload_bits"] < etype2["payload_bits"] / 4
    assert (budget["most_bits"], budget["nmse_db"]) == (64, None)
    gnb.run_ue("v", "--channel", path, "--codec", "etype2:combination=6", "--count", 10)
    live = gnb.get_json("ues")["ues"]
    assert np.mean([ue["sgcs"] for ue in live]) == pytest.approx(etype2["sgcs"])
    assert {ue["nmse_db"] for ue in live} == {None}
