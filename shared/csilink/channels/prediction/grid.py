"""Autoregressive models of the bins of one 2-D DFT of H."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from csilink.arrays import Array, Complex, Shape
from csilink.channels.prediction.kernels import accumulate_lag_products, apply_taps, fit_models

_MAX_ORDER = 12
_MAX_ORDER_FRACTION = 0.5  # of the number of estimates
_HISTORY_LENGTH = _MAX_ORDER + 1
_FORGETTING_FACTOR = 0.98  # of the normal equations, per estimate
_REFIT_PERIOD = 4  # estimates between fits, once the history is full
_NEIGHBOR_WEIGHTS = np.array([0.05, 0.25])  # of an adjacent delay and angle, with one rx antenna
_RIDGE_RANGE = (0.5, 12.0)  # in noise variances, from the shortest lag to the longest
_DETECTION_THRESHOLD = 1.5  # standard deviations by which a bin's power must exceed the noise
_OUTLIER_RATIO = 4.0  # innovation power, over its expected value, that signals a changed channel
_MAX_POWER_GROWTH = 4.0  # of an extrapolated value, over the largest in the history
_INTERPOLATION_RADIUS = 4  # periods on each side of a fractional horizon


class GridConfig(NamedTuple):
    """What distinguishes the grids of one predictor.

    Attributes:
        extension_fraction: Of the subcarriers, by which the band is extended before its DFT.
        angle_offset: Of the antennas' DFT frequencies, in bins.
        refit_phase: Staggers the fits of different grids, to spread their cost.
    """

    extension_fraction: float
    angle_offset: float
    refit_phase: int


class Grid:
    """The history and the models of one UE's bins. Values are complex64, of about unit power.

    The DFT treats the band as periodic, and the step between its edges would leak into every delay.
    So the band is extended by a cross-fade from a reflection of one edge to that of the other.

    Args:
        shape: (rx, subcarrier, antenna).
    """

    def __init__(self, shape: Shape, config: GridConfig) -> None:
        rx_count, self._subcarrier_count, antenna_count = shape
        extension_length = round(config.extension_fraction * self._subcarrier_count)
        self._shape = (rx_count, self._subcarrier_count + extension_length, antenna_count)
        bin_count = self._shape[1] * antenna_count
        fade_positions = (np.arange(extension_length)[:, None] + 0.5) / max(extension_length, 1)
        self._fade = (np.cos(np.pi / 2 * fade_positions) ** 2).astype(np.float32)
        cycles = config.angle_offset * np.arange(antenna_count) / antenna_count
        self._phase_ramp = np.exp(2j * np.pi * cycles).astype(np.complex64)
        self._refit_phase = config.refit_phase
        self._neighbor_weights = _NEIGHBOR_WEIGHTS / rx_count
        self._history = np.zeros((_HISTORY_LENGTH, rx_count, bin_count), np.complex64)
        self._sums = np.zeros((_HISTORY_LENGTH, _HISTORY_LENGTH, bin_count), np.complex64)
        self._initial_sums = np.zeros_like(self._sums[:_MAX_ORDER])
        self._estimate_count = 0
        self._position = -1  # of the latest estimate, in the ring buffers
        self._noise_variance = 0.0  # of the latest estimate
        self._noise_variance_sum = 0.0  # decays as `_sums` does
        self._coefficients = np.zeros((0, bin_count), np.complex64)  # (lag, bin)
        self._innovation_variances = np.zeros(bin_count, np.float32)  # noise included
        self._filtered: dict[float, tuple[Complex, float]] = {}  # by horizon

    def convert_to_bins(self, response: Complex) -> Complex:
        """Convert (rx, subcarrier, antenna) to (rx, bin). The scaling is orthonormal."""
        length = len(self._fade)
        upper_edge = response[:, ::-1][:, :length] * self._fade
        lower_edge = response[:, :length] * self._fade
        extended = np.concatenate([response, upper_edge + lower_edge[:, ::-1]], axis=1)
        extended *= self._phase_ramp
        bins = scipy.fft.ifft2(extended, norm="ortho", overwrite_x=True)
        return np.asarray(bins).reshape(len(bins), -1)

    def convert_to_response(self, bins: Complex) -> Complex:
        """Convert (rx, bin) to (rx, subcarrier, antenna)."""
        extended = scipy.fft.fft2(bins.reshape(self._shape), norm="ortho")
        return np.asarray(extended[:, : self._subcarrier_count] * self._phase_ramp.conj())

    def add_estimate(self, bins: Complex, noise_variance: float) -> None:
        """Take the next result of `convert_to_bins`."""
        self._position = self._estimate_count % _HISTORY_LENGTH
        self._history[self._position] = bins
        accumulate_lag_products(
            self._history,
            self._position,
            self._shape[2],
            self._neighbor_weights,
            _FORGETTING_FACTOR,
            self._sums,
        )
        if self._estimate_count < _MAX_ORDER:
            self._initial_sums[self._position] = self._sums[self._position]
        self._estimate_count += 1
        self._noise_variance = noise_variance
        self._noise_variance_sum = _FORGETTING_FACTOR * self._noise_variance_sum + noise_variance
        self._filtered.clear()
        is_due = self._estimate_count % _REFIT_PERIOD == self._refit_phase
        if is_due or self._estimate_count <= _HISTORY_LENGTH:
            self._fit_models()

    def filter_history(self, horizon: float) -> tuple[Complex, float]:
        """Return the expected (rx, bin) at `horizon`, and the filters' mean noise gain."""
        if horizon not in self._filtered:
            taps = self._compute_taps(horizon)
            bins = self._apply_taps(taps, self._position)
            if horizon not in (0, 1):  # repeated steps of an unstable model diverge
                is_stable = _sum_power(bins) <= _MAX_POWER_GROWTH * _sum_power(self._history).max(0)
                bins = np.where(is_stable, bins, self._history[self._position])
                taps = np.where(is_stable, taps, 0)
            self._filtered[horizon] = (bins, float(np.vdot(taps, taps).real) / bins.shape[1])
        return self._filtered[horizon]

    def _fit_models(self) -> None:
        order = min(int(_MAX_ORDER_FRACTION * self._estimate_count), _MAX_ORDER)
        equation_count = self._estimate_count - order
        bin_count = len(self._innovation_variances)
        noise_variance = self._noise_variance_sum / _sum_weights(self._estimate_count)
        weights = self._neighbor_weights
        pooled_count = self._shape[0] * (1 + 2 * weights.sum()) ** 2 / (1 + 2 * weights @ weights)
        mean_powers = self._sums[self._position, 0].real / _sum_weights(self._estimate_count)
        deviation = 1 / math.sqrt(pooled_count * _sum_weights(self._estimate_count))
        min_power = noise_variance * (1 + _DETECTION_THRESHOLD * deviation)
        signal_bins = np.flatnonzero(mean_powers > min_power)
        self._coefficients = np.zeros((order, bin_count), np.complex64)
        powers, residuals = np.empty((2, len(signal_bins)))
        fit_models(
            signal_bins,
            self._sums,
            self._position,
            self._initial_sums,
            _FORGETTING_FACTOR**equation_count,
            noise_variance * np.linspace(*_RIDGE_RANGE, order, endpoint=False),
            self._coefficients,
            powers,
            residuals,
        )
        total_weight = _sum_weights(equation_count)
        overfit_ratio = 1 + order / (pooled_count * total_weight)  # error on new data / residual
        variances = np.minimum(residuals * overfit_ratio, powers) / total_weight
        self._innovation_variances[:] = noise_variance
        self._innovation_variances[signal_bins] = variances

    def _apply_taps(self, taps: Complex, latest: int) -> Complex:
        bins = np.empty_like(self._history[0])
        apply_taps(self._history, latest, taps, bins)
        return np.asarray(bins)

    def _compute_noise_fractions(self) -> Array:
        """Return the fraction of each bin's latest innovation that is noise."""
        forecast = self._apply_taps(self._coefficients, self._position - 1)
        powers = _sum_power(self._history[self._position] - forecast) / len(forecast)
        variances = np.maximum(self._innovation_variances, powers / _OUTLIER_RATIO)
        noise_variance = np.float32(self._noise_variance)
        return np.asarray(noise_variance / variances.clip(noise_variance + np.finfo("f").tiny))

    def _compute_taps(self, horizon: float) -> Complex:
        """Return the (age, bin) filters. Fractional horizons interpolate between whole ones."""
        coefficients = self._coefficients
        if horizon == 1:
            return coefficients
        order = len(coefficients)
        weights = _compute_interpolation_weights(horizon)
        taps = np.zeros((_HISTORY_LENGTH, coefficients.shape[1]), np.complex64)
        for step, weight in weights.items():
            if step <= 0:
                taps[-step] = weight
        if 0 in weights and self._noise_variance:
            correction = weights[0] * self._compute_noise_fractions()
            taps[0] -= correction
            taps[1 : order + 1] += correction * coefficients
        step_taps = coefficients
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(1, max(weights) + 1 if order else 0):
                if step > 1:
                    previous = step_taps
                    step_taps = previous[0] * coefficients
                    step_taps[:-1] += previous[1:]
                if step in weights:
                    taps[:order] += weights[step] * step_taps
        return taps


def _sum_weights(count: int) -> float:
    """Return the total weight of the latest `count` equations."""
    return (1 - _FORGETTING_FACTOR**count) / (1 - _FORGETTING_FACTOR)


def _sum_power(bins: Complex) -> Array:
    """Sum |x|^2 over the receive antennas of (..., rx, bin)."""
    parts = bins.view(np.float32)
    sums = np.einsum("...rb,...rb->...b", parts, parts)
    return np.asarray(sums[..., ::2] + sums[..., 1::2])


@lru_cache(maxsize=256)
def _compute_interpolation_weights(horizon: float) -> dict[int, float]:
    """Return the Lagrange weights of the whole steps around `horizon`."""
    whole = math.floor(horizon)
    if horizon == whole:
        return {whole: 1.0}
    steps = range(whole + 1 - _INTERPOLATION_RADIUS, whole + 1 + _INTERPOLATION_RADIUS)
    return {
        step: math.prod((horizon - other) / (step - other) for other in steps if other != step)
        for step in steps
    }
