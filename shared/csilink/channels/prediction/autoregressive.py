"""The `ar` predictor: an autoregressive model for each delay and angle.

H is a sum of paths, and only a few Doppler shifts fall in one bin of its 2-D DFT. The DFT runs over
all ports in their order, which also separates the column beams of a dual-polarised panel, so the
array need not be known. The predictions of two DFT grids, whose bins lie at different delays and
angles, are averaged, because their leakage errors differ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from csilink.arrays import DELAY_ANGLE, Axes, Complex
from csilink.channels.prediction.base import Prediction, Predictor
from csilink.channels.prediction.grid import Grid, GridConfig
from csilink.csi.transforms import to_angular_delay, to_frequency
from csilink.errors import SpecError

_GRID_CONFIGS = (GridConfig(1 / 13, 0, 0), GridConfig(3 / 13, 0.5, 2))
_FORGETTING_FACTOR = 0.8  # of the validation statistics, per estimate
_MAX_VALIDATION_NMSE = 0.6  # of a usable extrapolation
_MAX_AMPLITUDE_CHANGE = 1e6  # from the first estimate; beyond it the models start again


@dataclass
class _Validation:
    """Decaying sums that compare each estimate with the two predictions that were made for it."""

    signal_energy: float = 0.0
    extrapolation_error: float = 0.0
    change_energy: float = 0.0  # of the extrapolation, relative to holding
    change_correlation: float = 0.0  # with the change that occurred

    def add_sample(
        self, estimate: Complex, denoised: Complex, extrapolated: Complex, noise_variance: float
    ) -> None:
        """Take an estimate, with the previous one denoised and extrapolated by one period."""
        noise_energy = noise_variance * estimate.size
        change = extrapolated - denoised
        error = estimate - extrapolated
        samples = {
            "signal_energy": np.vdot(estimate, estimate).real - noise_energy,
            "extrapolation_error": np.vdot(error, error).real - noise_energy,
            "change_energy": np.vdot(change, change).real,
            "change_correlation": np.vdot(change, estimate - denoised).real,
        }
        for name, sample in samples.items():
            setattr(self, name, _FORGETTING_FACTOR * getattr(self, name) + float(sample))

    def compute_blend_weight(self) -> float:
        """Return the least-squares weight of the extrapolation against holding, from 0 to 1.

        It is 0 if H is mostly unpredictable. The least-squares prediction is then near zero, which
        has a lower NMSE than holding but has lost the direction of H.
        """
        is_usable = self.extrapolation_error < _MAX_VALIDATION_NMSE * self.signal_energy
        if not is_usable or not self.change_energy:
            return 0.0
        return min(max(self.change_correlation / self.change_energy, 0.0), 1.0)


class AutoregressivePredictor(Predictor):
    """Extrapolates and denoises H, and holds the estimate where that has been more accurate.

    Each new estimate validates the previous extrapolation, and the prediction is the blend of
    extrapolating and holding that has had the least error. The first two estimates, and a channel
    that cannot be extrapolated, such as one with a random phase in each slot, are only denoised.

    Args:
        axes: Axes of the source's matrices.
        null_subcarriers: Rows that are left out of the fit, and are zero in the prediction.
    """

    def __init__(self, axes: Axes, null_subcarriers: tuple[int, ...] = ()) -> None:
        self._is_angular_delay = tuple(axes[-2:]) == DELAY_ANGLE
        self._null_subcarriers = null_subcarriers
        self._estimate: Complex = np.zeros(0, complex)
        self._noise_variance = 0.0
        self._grids: list[Grid] = []
        self._scale = 0.0  # RMS of the grids' first estimate, which keeps values within complex64
        self._estimate_count = 0  # in the grids
        self._validation = _Validation()

    def add_estimate(self, estimate: Complex, noise_variance: float) -> None:
        self._estimate = np.array(estimate, complex)
        self._noise_variance = noise_variance
        response = to_frequency(self._estimate) if self._is_angular_delay else self._estimate
        if self._null_subcarriers:
            response = np.delete(response, self._null_subcarriers, axis=1)
        amplitude = math.sqrt(np.vdot(response, response).real / response.size)
        if not amplitude:
            self._grids = []
            return
        if not self._grids or not _is_within_range(amplitude / self._scale):
            self._grids = [Grid(response.shape, config) for config in _GRID_CONFIGS]
            self._scale = amplitude
            self._estimate_count = 0
            self._validation = _Validation()
        response = (response * (1 / self._scale)).astype(np.complex64)
        noise_variance /= self._scale**2
        for grid in self._grids:
            bins = grid.convert_to_bins(response)
            if grid is self._grids[0] and self._estimate_count > 1:
                denoised, extrapolated = (grid.filter_history(horizon)[0] for horizon in (0, 1))
                self._validation.add_sample(bins, denoised, extrapolated, noise_variance)
            grid.add_estimate(bins, noise_variance)
        self._estimate_count += 1

    def predict(self, horizons: Sequence[float]) -> Prediction:
        if not all(0 <= horizon < math.inf for horizon in horizons):
            raise SpecError(f"`horizons` must be finite and at least 0, not {list(horizons)}")
        h = np.repeat(self._estimate[None], len(horizons), axis=0)
        blend_weight = self._validation.compute_blend_weight()
        rows = np.delete(np.arange(h.shape[2]), self._null_subcarriers)
        noise_gain = 0.0
        for index, horizon in enumerate(horizons if self._grids else ()):
            if not self._noise_variance and not (horizon and blend_weight):
                continue  # exact, without the rounding to complex64
            response = np.zeros((h.shape[1], len(rows), h.shape[3]), complex)
            for grid in self._grids:
                bins, grid_noise_gain = _blend_with_denoised(grid, horizon, blend_weight)
                response += grid.convert_to_response(bins)
                noise_gain += grid_noise_gain / (len(horizons) * len(self._grids))
            h[index][:, rows] = response * (self._scale / len(self._grids))
            if self._is_angular_delay:
                h[index] = to_angular_delay(h[index])
        return Prediction(h, self._noise_variance * noise_gain)


def _is_within_range(amplitude_ratio: float) -> bool:
    return 1 / _MAX_AMPLITUDE_CHANGE < amplitude_ratio < _MAX_AMPLITUDE_CHANGE


def _blend_with_denoised(grid: Grid, horizon: float, weight: float) -> tuple[Complex, float]:
    """Mix the results of `Grid.filter_history` at `horizon`, with `weight`, and at 0."""
    if not weight:
        return grid.filter_history(0)
    bins, noise_gain = grid.filter_history(horizon)
    if weight == 1:
        return bins, noise_gain
    denoised, denoised_gain = grid.filter_history(0)
    return denoised + weight * (bins - denoised), denoised_gain + weight * (
        noise_gain - denoised_gain
    )
