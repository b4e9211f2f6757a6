"""Spectral efficiency: the downlink model, and the feedback that it is given."""

import json

import numpy as np
import pytest

import csilink
from csilink_lab.downlink import compute_sum_rate
from csilink_lab.efficiency import prepare_study
from harness import run_command

AXES = "sequence,slot,rx,subcarrier,antenna"


def generate_drops(slot_count=8, doppler=0.0):
    """Return four UEs with two antennas and six paths each, for a 2x2 panel."""
    rng = np.random.default_rng(0)

    def draw_phasors(length, max_frequency):
        frequencies = rng.uniform(-max_frequency, max_frequency, (4, 1, 6))
        return np.exp(2j * np.pi * frequencies * np.arange(1, length + 1)[:, None])

    sizes = ((slot_count, doppler), (2, 0.5), (13, 0.05), (8, 0.5))
    return np.einsum("utp,urp,ufp,uap->utrfa", *(draw_phasors(*size) for size in sizes))


def run_study(specs, h, users=2, **options):
    return prepare_study(specs, csilink.open_source(h, axes=AXES), options, users=users).run(1)


def test_zero_forcing_has_the_textbook_rate():
    h = np.array([[1, 1j], [1, 0]]).reshape(2, 1, 1, 1, 1, 2)
    precoders = h[:, :, 0].conj()
    assert compute_sum_rate(h[:1], precoders[:1], 10) == pytest.approx(np.log2(1 + 10 * 2))
    expected = np.log2(1 + 5 * 1) + np.log2(1 + 5 * 0.5)
    assert compute_sum_rate(h, precoders, 10) == pytest.approx(expected)


def test_transmitted_layers_share_the_power():
    h = np.diag([2.0, 1.0]).reshape(1, 1, 1, 1, 2, 2)
    precoders = np.eye(2, dtype=complex).reshape(1, 1, 2, 1, 2)
    assert compute_sum_rate(h, precoders, 10) == pytest.approx(np.log2(1 + 5 * 4) + np.log2(1 + 5))
    precoders[:, :, 1] = 0
    assert compute_sum_rate(h, precoders, 10) == pytest.approx(np.log2(1 + 10 * 4))


@pytest.mark.parametrize("rank", [1, 2, "auto"])
@pytest.mark.parametrize("joint_rx", [False, True])
def test_ideal_feedback_equals_perfect_csi(rank, joint_rx):
    perfect, ideal = run_study(["ideal"], generate_drops(doppler=0.2), rank=rank, joint_rx=joint_rx)
    assert ideal["quantity"] == ("joint_channel" if joint_rx else "precoder")
    for name in ("single_user", "multi_user"):
        assert ideal[name] == pytest.approx(perfect[name], rel=1e-4)


def test_channel_codecs_feed_back_every_antenna():
    h = generate_drops(slot_count=3)
    spec = "conditional:nmse=-30"
    perfect, channel, codebook = run_study([spec, "type1:panel=2x2"], h, rank=2)
    [per_antenna] = csilink.evaluate(spec, h, axes=AXES, workers=1).get_summary_rows()
    assert (channel["quantity"], codebook["quantity"]) == ("channel", "precoder")
    for name in ("payload_bits", "uci_bits"):
        assert channel[name] == pytest.approx(2 * per_antenna[name])
    assert channel["single_user"] == pytest.approx(perfect["single_user"], rel=0.01)


def test_prediction_recovers_the_rate_that_delay_loses():
    h = generate_drops(slot_count=24, doppler=0.25)
    options = {"delay": 1, "snr": 20, "warmup": 12}
    perfect, outdated = (row["multi_user"] for row in run_study(["ideal"], h, **options))
    predicted = run_study(["ideal"], h, predictor="ar", **options)[1]["multi_user"]
    assert perfect - predicted < (perfect - outdated) / 5


def test_all_zero_ues_are_left_out():
    h = generate_drops()
    h[2:] = 0
    row, expected = (run_study(["type1:panel=2x2"], drops)[1] for drops in (h, h[:2]))
    assert row["zero_sequences"] == 2
    for name in ("payload_bits", "single_user", "multi_user"):
        assert row[name] == pytest.approx(expected[name])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"users": 5}, "as many UEs"),
        ({"rank": 3}, "receive antennas"),
        ({"users": 3, "rank": 2}, "6 antennas for zero-forcing"),
        ({"delay": 8}, "no report arrives"),
        ({"joint_rx": True}, "no effect"),
        ({"burst": 3}, "no effect"),
    ],
)
def test_invalid_settings_name_their_cause(options, cause):
    with pytest.raises(csilink.CsilinkError, match=cause):
        run_study(["type1:panel=2x1"], generate_drops()[..., :4], **options)


def test_command_ranks_the_codebooks_and_states_its_settings(tmp_path):
    path = tmp_path / "h.npy"
    np.save(path, generate_drops())
    arguments = ["efficiency", "--channel", path, "--axes", AXES, "--users", 2, "--rank", 2]
    arguments += ["--report-period", 2, "--codec", "etype2:panel=2x2", "type1:panel=2x2"]
    perfect, etype2, type1 = json.loads(run_command(*arguments, "--json").stdout)
    for name in ("single_user", "multi_user"):
        assert perfect[name] > etype2[name] > type1[name] > 0
    assert (type1["most_bits"], type1["payload_bits"], type1["uci_bits"]) == (21, 10.5, 16)
    table = run_command(*arguments).stdout
    assert all(text in table for text in ("UCI bits", "--rank 2", "--users 2", "--report-period 2"))
