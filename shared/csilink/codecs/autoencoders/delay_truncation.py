"""The window of delays that a fixed-size network keeps of a frequency response."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from csilink.arrays import SUBCARRIER_ANTENNA, Axes, Complex, Shape
from csilink.codecs.bitstream import ceil_log2
from csilink.csi.transforms import to_angular_delay, to_frequency

DEFAULT_DELAY_COUNT = 32
_MIN_ENERGY_GAIN = 0.001  # fraction of the energy that a move of the window must gain


@dataclass(frozen=True)
class DelayTruncation:
    """Maps a source's matrices to `row_count` consecutive delays, cyclically, and back.

    Only a frequency response is transformed and truncated. Other matrices pass unchanged.
    """

    source_shape: Shape
    axes: Axes
    row_count: int

    @classmethod
    def from_format(cls, shape: Shape, axes: Axes, delay_count: int = DEFAULT_DELAY_COUNT) -> Self:
        """Return the truncation that keeps at most `delay_count` delays of a frequency response."""
        is_response = axes == SUBCARRIER_ANTENNA
        return cls(shape, axes, min(shape[0], delay_count) if is_response else shape[0])

    @property
    def shape(self) -> Shape:
        """Shape of the network's matrix."""
        return self.row_count, self.source_shape[1]

    @cached_property
    def first_delay_bits(self) -> int:
        """Width of the field that gives the window's first delay: 0 if all delays are kept."""
        return ceil_log2(self.source_shape[0]) if self.row_count < self.source_shape[0] else 0

    def to_delay_domain(self, h: Complex) -> Complex:
        """Return all delays of `h`, which is (..., row, column)."""
        return to_angular_delay(h) if self.axes == SUBCARRIER_ANTENNA else h

    def find_first_delay(self, delays: Complex, previous: int = 0) -> int:
        """Return the first delay that keeps the most energy, or `previous` if that nearly does."""
        if not self.first_delay_bits:
            return 0
        profile = (abs(delays) ** 2).sum(axis=-1).reshape(-1, self.source_shape[0]).sum(axis=0)
        cumulative = np.concatenate([[0], profile, profile[: self.row_count - 1]]).cumsum()
        energies = cumulative[self.row_count :] - cumulative[: -self.row_count]
        if energies.max() - energies[previous] <= _MIN_ENERGY_GAIN * energies.max():
            return previous
        return int(energies.argmax())

    def select_delays(self, delays: Complex, first_delay: int) -> Complex:
        """Return the window's rows of `delays`."""
        if not self.first_delay_bits:
            return delays
        rows = np.arange(first_delay, first_delay + self.row_count)
        return delays.take(rows, axis=-2, mode="wrap")

    def truncate_sequence(self, h: Complex) -> Complex:
        """Return the best window of a whole (..., row, column) array in the source's domain."""
        delays = self.to_delay_domain(h)
        return self.select_delays(delays, self.find_first_delay(delays))

    def to_source_domain(self, kept: Complex, first_delay: int) -> Complex:
        """Return a new matrix of `source_shape`, with zeros for the delays outside the window."""
        if self.axes != SUBCARRIER_ANTENNA:
            return kept.copy()
        delays = np.zeros(self.source_shape, complex)
        delays[np.arange(first_delay, first_delay + self.row_count) % len(delays)] = kept
        return to_frequency(delays)
