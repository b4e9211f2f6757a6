"""The UE's channel estimate: H with white Gaussian noise."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Complex

_RANDOM_STREAM = 2  # separates these draws from the channel's and the losses'


class Estimate(NamedTuple):
    """An estimate of (rx, row, column), and the variance of its error in each coefficient."""

    h: Complex
    noise_variance: float


class Estimator:
    """Adds noise at `snr` dB below each slot's energy over all receive antennas.

    With `snr` None, the estimate is exact. Null subcarriers stay zero.
    """

    def __init__(
        self, snr: float | None, null_subcarriers: tuple[int, ...], seed: int, drop: int
    ) -> None:
        self._snr = snr
        self._null_subcarriers = list(null_subcarriers)
        self._rng = np.random.default_rng((seed, drop, _RANDOM_STREAM))

    def estimate_channel(self, h: Complex) -> Estimate:
        """Return the next estimate of `h`, which is (rx, row, column)."""
        if self._snr is None:
            return Estimate(h, 0.0)
        noise = self._rng.standard_normal((*h.shape, 2)).view(complex)[..., 0]
        noise[:, self._null_subcarriers] = 0
        noise_norm = float(np.linalg.norm(h.astype(complex))) * 10 ** (-self._snr / 20)
        estimate = h + noise * (noise_norm / np.linalg.norm(noise))
        return Estimate(estimate, noise_norm**2 / np.count_nonzero(noise))
