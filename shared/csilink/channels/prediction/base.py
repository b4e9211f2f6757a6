"""The interface of a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from csilink.arrays import Complex


class Prediction(NamedTuple):
    """H for several slots.

    Attributes:
        h: (slot, rx, row, column), in the domain of the estimates.
        noise_variance: Variance of the estimation noise that remains in each coefficient of `h`.
    """

    h: Complex
    noise_variance: float


class Predictor(ABC):
    """Predicts one UE's channel from its estimates, which come at a constant period."""

    @abstractmethod
    def add_estimate(self, estimate: Complex, noise_variance: float) -> None:
        """Take the next (rx, row, column) estimate, with its noise variance per coefficient."""

    @abstractmethod
    def predict(self, horizons: Sequence[float]) -> Prediction:
        """Predict H at each horizon, in measurement periods after the latest estimate."""
