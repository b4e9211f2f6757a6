"""The `ar` predictor, on sums of paths whose future is known."""

import numpy as np
import pytest

import csilink
from csilink.arrays import DELAY_ANGLE, SUBCARRIER_ANTENNA
from csilink.channels.prediction import PREDICTORS
from csilink.csi.transforms import to_angular_delay
from csilink.metrics.accuracy import compute_nmse, compute_sgcs


def generate_channel(times, max_doppler=0.25, rx_count=2, seed=0):
    """Return 12 paths of unit total power, as (time, rx, 24, 16). Doppler is in cycles per slot."""
    rng = np.random.default_rng(seed)

    def draw_phasors(indices, low, high):
        return np.exp(2j * np.pi * np.outer(indices, rng.uniform(low, high, 12)))

    factors = (
        draw_phasors(times, -max_doppler, max_doppler),
        draw_phasors(np.arange(rx_count) + 1, 0, 1),
        draw_phasors(np.arange(24), -0.3, 0),
        draw_phasors(np.arange(16), -0.4, 0.4),
    )
    return np.einsum("tp,rp,fp,ap->trfa", *factors, optimize=True) / np.sqrt(12)


def add_noise(h, variance):
    noise = np.random.default_rng(1).standard_normal((*h.shape, 2)).view(complex)[..., 0]
    return h + np.sqrt(variance / 2) * noise


def run_predictor(estimates, variance, horizons, axes=SUBCARRIER_ANTENNA, null_subcarriers=()):
    """Return the predictions as (slot, horizon, rx, row, column)."""
    predictor = PREDICTORS["ar"](axes, null_subcarriers)
    predictions = []
    for estimate in estimates:
        predictor.add_estimate(estimate, variance)
        predictions.append(predictor.predict(horizons).h)
    return np.array(predictions)


@pytest.mark.parametrize("horizon", [0.5, 1, 2.25, 4])
def test_clean_paths_are_extrapolated_to_any_horizon(horizon):
    prediction = run_predictor(generate_channel(np.arange(30)), 0, [horizon])[-1, 0]
    assert compute_nmse(generate_channel([29 + horizon])[0], prediction).mean() < 0.003


def test_horizon_zero_denoises_and_reports_the_remaining_noise():
    h = generate_channel(np.arange(30))
    predictor = PREDICTORS["ar"](SUBCARRIER_ANTENNA, ())
    for estimate in add_noise(h, 0.1):
        predictor.add_estimate(estimate, 0.1)
    prediction = predictor.predict([0])
    error = np.mean(abs(prediction.h[0] - h[-1]) ** 2)
    assert error < 0.025
    assert error / 2 < prediction.noise_variance < 2 * error


def test_horizon_zero_without_noise_is_exact():
    h = generate_channel(np.arange(5))
    np.testing.assert_array_equal(run_predictor(h, 0, [0])[:, 0], h)


@pytest.mark.parametrize("rx_count", [1, 4])
@pytest.mark.parametrize("variance", [0, 0.1, 1])
@pytest.mark.parametrize("max_doppler", [0, 0.02, 0.3])
def test_never_worse_than_holding_from_the_first_slot(max_doppler, variance, rx_count):
    h = generate_channel(np.arange(26), max_doppler, rx_count)
    estimates = add_noise(h, variance)[:-1]
    predictions = run_predictor(estimates, variance, [1])[:, 0]
    errors, baseline_errors = (compute_nmse(h[1:], x).mean(1) for x in (predictions, estimates))
    assert (errors <= baseline_errors + 1e-12).all()


def test_random_phase_jumps_keep_the_sgcs_of_holding():
    h = generate_channel(np.arange(30), 0.01)
    h *= np.exp(2j * np.pi * np.random.default_rng(2).random((30, 1, 1, 1)))
    estimates = add_noise(h, 0.01)[:-1]
    predictions = run_predictor(estimates, 0.01, [1])[:, 0]
    assert compute_sgcs(h[1:], predictions).mean() >= compute_sgcs(h[1:], estimates).mean()


def test_an_abrupt_change_is_followed_at_once():
    h = np.concatenate([generate_channel(np.arange(25), 0, seed=seed) for seed in (0, 1)])
    predictions = run_predictor(add_noise(h, 0.01), 0.01, [0, 1])
    assert compute_nmse(h[25:], predictions[25:, 0]).max() < 0.02
    assert compute_nmse(h[27:], predictions[26:-1, 1]).max() < 0.02


def test_both_domains_and_any_scale_give_the_same_prediction():
    estimates = add_noise(generate_channel(np.arange(15)), 0.1)
    expected = to_angular_delay(run_predictor(estimates, 0.1, [1]))
    scaled = run_predictor(1e-25 * to_angular_delay(estimates), 1e-51, [1], DELAY_ANGLE)
    np.testing.assert_allclose(1e25 * scaled, expected, atol=1e-3)


def test_null_subcarriers_stay_zero():
    nulls = (0, 1, 12, 23)
    h = generate_channel(np.arange(25))
    estimates = add_noise(h, 0.1)
    h[:, :, nulls] = estimates[:, :, nulls] = 0
    prediction = run_predictor(estimates[:-1], 0.1, [1], null_subcarriers=nulls)[-1, 0]
    assert not prediction[:, nulls].any()
    assert compute_nmse(h[-1], prediction).mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 4), (1, 5, 1)])
def test_tiny_shapes_zero_slots_and_long_horizons_stay_bounded(shape):
    estimates = np.ones((30, *shape)) * (1.2j ** np.arange(30))[:, None, None, None]
    estimates[[0, 10]] = 0
    predictions = run_predictor(estimates, 0.01, [1, 1000])
    assert abs(predictions).max() < 3 * abs(estimates).max()


def test_negative_horizon_is_refused():
    with pytest.raises(csilink.SpecError, match="at least 0"):
        run_predictor(generate_channel([0]), 0, [-1])
