"""One slot as the encoder sees it: the estimate of H, and what a report for it must achieve."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.interpolation import interpolate_rows


def compute_squared_norm(x: Complex) -> float:
    """Return the sum of |x| ** 2."""
    return float(np.vdot(x, x).real)


@dataclass(frozen=True)
class Observation:
    """Distortions are squared errors in the user's domain, outside the null rows.

    Attributes:
        h: The estimate, in the user's domain, with zeros in the null rows.
        target_nmse: Linear NMSE to reach against the true channel.
        max_bits: Limit on the report's length, which takes precedence.
        noise_variance: Variance of the estimate's error in each coefficient.
        null_rows: Subcarriers whose reconstruction may take any value.
    """

    h: Complex
    target_nmse: float
    max_bits: float = math.inf
    noise_variance: float = 0.0
    null_rows: tuple[int, ...] = ()

    @cached_property
    def energy(self) -> float:
        """The estimate's squared norm."""
        return compute_squared_norm(self.h)

    @cached_property
    def noise_energy(self) -> float:
        """The expected squared norm of the estimate's error."""
        coefficient_count = (len(self.h) - len(self.null_rows)) * self.h.shape[1]
        return min(
            self.noise_variance * coefficient_count, constants.MAX_NOISE_FRACTION * self.energy
        )

    @property
    def signal_energy(self) -> float:
        """The true channel's expected squared norm."""
        return self.energy - self.noise_energy

    @property
    def target_distortion(self) -> float:
        """The squared error to reach against the true channel."""
        return self.target_nmse * self.signal_energy or 1.0

    @property
    def noise_per_bit(self) -> float:
        """How far the error against the estimate understates the true one, for each bit sent.

        A report also fits some of the estimate's noise (Stein's unbiased risk estimate).
        """
        return constants.FITTED_NOISE_PER_BIT * self.noise_variance

    @property
    def min_gain_per_bit(self) -> float:
        """The squared error that a bit must remove from the estimate to be worth sending."""
        return constants.MIN_GAIN_PER_BIT * self.noise_variance

    def exclude_null_runs(self, null_runs: tuple[tuple[int, int], ...]) -> Observation:
        """Return this observation with the rows that a description zeroes as null rows too."""
        rows = {row for first, length in null_runs for row in range(first, first + length)}
        return replace(self, null_rows=tuple(sorted({*self.null_rows, *rows}))) if rows else self

    def align_estimate(self, domain: Domain, predicted: Complex | None = None) -> Complex:
        """Return the estimate in the aligned domain, with null rows that are cheap to code.

        They follow the aligned matrix `predicted`, if given, plus the interpolated difference.
        """
        if not self.null_rows:
            return domain.to_aligned(self.h)
        if predicted is None:
            return domain.to_aligned(self._fill_null_rows(domain, self.h))
        difference = self._fill_null_rows(domain, self.h - domain.from_aligned(predicted))
        return domain.to_aligned(difference) + predicted

    def measure_distortion(self, domain: Domain, error: Complex) -> float:
        """Return the squared norm of the aligned matrix `error`, outside the null rows."""
        if not self.null_rows:
            return compute_squared_norm(error)
        return compute_squared_norm(np.delete(domain.from_aligned(error), self.null_rows, axis=0))

    def _fill_null_rows(self, domain: Domain, h: Complex) -> Complex:
        roll = domain.subcarrier_roll
        is_null = np.isin(np.arange(len(h)), self.null_rows)
        ordered = np.roll(h, -roll, axis=0)
        filled = interpolate_rows(
            ordered, np.roll(is_null, -roll), constants.MAX_INTERPOLATION_ORDER
        )
        return np.roll(filled, roll, axis=0)
