"""The stages before the encoder, and the options that select them."""

from dataclasses import fields

import numpy as np
import pytest

import csilink
from csilink.channels.estimation import Estimator
from csilink.csi.format import ChannelFormat, ReportFormat
from csilink.csi.quantity import Quantity
from csilink.pipeline.config import PipelineConfig
from csilink.pipeline.observer import Observer
from csilink_lab.cli.pipeline_options import PipelineOptions

AXES = "sequence,slot,rx,subcarrier,antenna"
FORMAT = ChannelFormat((52, 32), ("subcarrier", "antenna"), rx_antenna_count=4)


def generate_mimo_channels(path_gains=(1, 0.5, 0.3, 0.2), count=2, slot_count=6):
    """Generate (sequence, slot, rx, subcarrier, antenna), as a sum of rotating paths."""
    rng = np.random.default_rng(0)
    steps = rng.uniform(-1, 1, (4, count, len(path_gains), 1)) * [
        [[[0.02]]],
        [[[1]]],
        [[[0.02]]],
        [[[1]]],
    ]
    sizes = (slot_count, 4, 52, 32)
    factors = [np.exp(1j * np.pi * s * np.arange(n)) for s, n in zip(steps, sizes, strict=True)]
    return np.einsum("p,spt,spr,spf,spa->strfa", path_gains, *factors)


def summarize_run(codecs, h, **options):
    return csilink.evaluate(codecs, h, axes=AXES, **options).get_summary_rows()


def observe_slots(h, quantity=Quantity.PRECODER, **options):
    config = PipelineConfig(**options)
    observer = Observer(ReportFormat(FORMAT, quantity, config.rank), config)
    return [observer.observe_slot(slot)[1][0] for slot in h]


def test_command_line_options_equal_the_configuration():
    defaults = {field.name: field.default for field in fields(PipelineOptions)}
    assert defaults.keys() == PipelineConfig.model_fields.keys()
    assert PipelineConfig.from_options(defaults) == PipelineConfig()


def test_estimate_has_the_requested_snr_and_knows_its_variance():
    h = generate_mimo_channels()[0, 0]
    h[:, [0, 7]] = 0
    estimate, variance = Estimator(10, (0, 7), seed=0, drop=0).estimate_channel(h)
    assert np.linalg.norm(estimate - h) ** 2 == pytest.approx(0.1 * np.linalg.norm(h) ** 2)
    assert not estimate[:, [0, 7]].any()
    assert np.mean(abs(np.delete(estimate - h, [0, 7], 1)) ** 2) == pytest.approx(variance)


@pytest.mark.parametrize("snr", [0, 10])
def test_precoder_noise_comes_from_noise_on_the_channel(snr):
    observations = observe_slots(generate_mimo_channels()[0], snr=snr)
    overlaps = [np.vecdot(o.ground_truth, o.encoder_input.csi) for o in observations]
    error = 1 - np.mean(np.abs(overlaps) ** 2)
    assert error < 0.15 * 10 ** (-snr / 10)  # noise on the eigenvectors would give 0.5 and 0.09
    variances = [observation.encoder_input.context.noise_variance for observation in observations]
    assert 32 * np.mean(variances) == pytest.approx(error, rel=0.15)


def test_layers_are_the_strongest_singular_vectors_in_order():
    h = generate_mimo_channels()[0]
    [observation] = observe_slots(h[:1], rank=3)
    subband = h[0, :, 8:12].reshape(-1, 32)
    expected = np.linalg.svd(subband).Vh[:3].conj()
    np.testing.assert_allclose(abs(np.vecdot(expected, observation.ground_truth[:, 2])), 1, 1e-5)


@pytest.mark.parametrize(
    ("path_gains", "downlink_snr", "expected_rank"),
    [((1,), 10, 1), ((1, 1), 10, 2), ((1, 0.3), -20, 1)],
)
def test_auto_rank_maximises_capacity(path_gains, downlink_snr, expected_rank):
    h = generate_mimo_channels(path_gains)
    [row] = summarize_run("ideal", h, rank="auto", downlink_snr=downlink_snr)
    assert row["rank"] == expected_rank
    assert row["sgcs_by_layer"] == pytest.approx([1] * expected_rank, abs=1e-4)


def test_measurements_are_held_between_estimates():
    h = generate_mimo_channels()[0]
    observations = observe_slots(h, Quantity.CHANNEL, measurement_period=4, report_period=2)
    assert [o.encoder_input is None for o in observations] == [False, True] * 3
    np.testing.assert_array_equal(observations[2].encoder_input.csi, h[0, 0])
    np.testing.assert_array_equal(observations[2].ground_truth, h[2, 0])
    np.testing.assert_array_equal(observations[4].encoder_input.csi, h[4, 0])


def test_predicted_report_describes_the_slots_in_which_it_is_used():
    h = generate_mimo_channels(slot_count=40)
    options = {"delay": 3, "report_period": 2, "warmup": 24, "joint_rx": True}
    [baseline], [predicted] = (
        summarize_run("ideal", h, predictor=name, **options) for name in ("none", "ar")
    )
    assert predicted["nmse_db"] < baseline["nmse_db"] - 10


def test_every_row_names_its_quantity_and_all_antennas_are_used():
    h = generate_mimo_channels()
    [channel] = summarize_run("conditional", h)
    [joint] = summarize_run("ideal", h, joint_rx=True)
    converted = summarize_run(["conditional", "type1"], h)
    assert (channel["quantity"], channel["sequences"]) == ("channel", 8)
    assert (joint["quantity"], joint["sequences"]) == ("joint_channel", 2)
    assert [(row["quantity"], row["nmse_db"]) for row in converted] == [("precoder", None)] * 2


def test_times_become_whole_slots():
    config = PipelineConfig.from_options({"delay": "4ms", "report_period": "0.02 s"}, 0.5)
    assert (config.delay, config.report_period) == (8, 40)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"period": 5}, "no effect without `recovery='periodic'`"),
        ({"burst": 3}, "no effect without `loss`"),
        ({"ack_delay": 1, "recovery": "none"}, "no effect"),
        ({"predictor": "ar"}, "no effect"),
        ({"downlink_snr": 0}, "no effect"),
        ({"delay": "4ms", "slot_interval": 5}, "whole number of slots"),
        ({"delay": "5ms"}, "does not state"),
        ({"delay": "soon"}, "`delay='soon'` is invalid"),
        ({"rank": 5}, "1 to 4"),
        ({"rank": 2, "joint_rx": True}, "is for channels"),
        ({"warmup": 6}, "none of the 6 slots"),
        ({"los": 0.1}, "no option 'los'"),
    ],
    ids=str,
)
def test_invalid_option_names_its_rule(options, cause):
    with pytest.raises(csilink.SpecError, match=cause):
        summarize_run("ideal", generate_mimo_channels(), **options)


def test_rank_above_the_antennas_is_refused():
    with pytest.raises(csilink.SpecError, match=r"min\(2, 32\)"):
        summarize_run("type1", generate_mimo_channels()[:, :, :2], rank=3)


def test_default_values_are_always_accepted():
    [row] = summarize_run("ideal", generate_mimo_channels(), **PipelineConfig().model_dump())
    assert row["slots"] == 48
