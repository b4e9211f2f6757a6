"""The transforms between the user's matrix and the coefficients that the tracks describe.

There are three domains. The user's is (delay, angle) or (subcarrier, antenna). The aligned domain
is (delay, angle) with the subcarriers in ascending order; offsets apply there. The coefficient
domain also has the array's response removed, and the beams of its geometry as columns. These
transforms never feed back into a state, so they need not be bit-exact.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.conditional.bitstream.atoms import Grid, make_grid
from csilink.codecs.conditional.bitstream.description import (
    DEFAULT_DESCRIPTION,
    Description,
    Geometry,
    get_roll,
)
from csilink.csi.transforms import to_angular_delay, to_frequency


def to_antennas(x: Complex) -> Complex:
    """Transform the last axis from angle to antenna."""
    return np.fft.fft(x, norm="ortho")


def to_angles(x: Complex) -> Complex:
    """Transform the last axis from antenna to angle."""
    return np.fft.ifft(x, norm="ortho")


def _get_dft_axes(geometry: Geometry) -> list[int]:
    """Return the axes of (row, outer, line, inner) that have a DFT."""
    has_dft = {1: geometry.has_outer_dft, 2: True, 3: geometry.inner_count > 1}
    return [axis for axis, value in has_dft.items() if value]


def to_beams(antennas: Complex, geometry: Geometry) -> Complex:
    """Transform (row, antenna) to (row, line beam x outer x inner)."""
    panel = antennas.reshape(len(antennas), geometry.outer_count, -1, geometry.inner_count)
    for axis in _get_dft_axes(geometry):
        panel = np.fft.ifft(panel, axis=axis, norm="ortho")
    return np.ascontiguousarray(panel.swapaxes(1, 2).reshape(antennas.shape))


def from_beams(beams: Complex, geometry: Geometry) -> Complex:
    """Invert `to_beams`."""
    panel = beams.reshape(len(beams), -1, geometry.outer_count, geometry.inner_count).swapaxes(1, 2)
    for axis in _get_dft_axes(geometry):
        panel = np.fft.fft(panel, axis=axis, norm="ortho")
    return panel.reshape(beams.shape)


@dataclass(frozen=True, eq=False)
class Domain:
    """The transforms for one array description.

    Attributes:
        shape: Shape of the matrix.
        is_frequency: Whether the user's axes are (subcarrier, antenna).
        response: The model's (antenna, antenna) array response and its inverse, if it has one.
    """

    shape: Shape
    is_frequency: bool
    response: tuple[Complex, Complex] | None
    description: Description = DEFAULT_DESCRIPTION

    def with_description(self, description: Description) -> Domain:
        """Return the transforms of the same codec for another `description`."""
        if description == self.description:
            return self
        return Domain(self.shape, self.is_frequency, self.response, description)

    @cached_property
    def grid(self) -> Grid:
        """The atoms of the coefficient domain."""
        geometry = self.description.geometry
        stride = geometry.outer_count * geometry.inner_count
        return make_grid(self.shape, not self.is_frequency, stride)

    @cached_property
    def is_unitary(self) -> bool:
        """Whether the aligned and coefficient domains have the same squared errors."""
        gains = self.description.gains
        return not self.response and not (gains and any(gains.amplitudes))

    @cached_property
    def _has_array_transform(self) -> bool:
        description = self.description
        is_line = description.geometry == DEFAULT_DESCRIPTION.geometry
        return bool(self.response or description.gains or description.antenna_roll or not is_line)

    @cached_property
    def antenna_gains(self) -> Complex:
        """The description's gains, by antenna after the roll."""
        gains = self.description.gains
        if not gains:
            return np.ones(self.shape[1], complex)
        levels = np.array(gains.amplitudes) + 1j * np.array(gains.phases)
        return np.asarray(np.exp(2 * np.pi / gains.phase_level_count * levels))

    @property
    def subcarrier_roll(self) -> int:
        """The index of the lowest subcarrier."""
        return get_roll(self.description.subcarrier_roll, self.shape[0])

    @cached_property
    def _delay_phasors(self) -> Array:
        """The subcarrier roll, as a factor for each delay."""
        row_count = self.shape[0]
        roll: float = self.subcarrier_roll
        if not self.is_frequency and row_count % 2 and self.description.subcarrier_roll > 1:
            roll += 0.5  # a truncated delay axis stems from a DFT of even size
        return np.exp(-2j * np.pi * roll / row_count * np.arange(row_count))[:, None]

    def to_aligned(self, h: Complex) -> Complex:
        """Transform from the user's domain to the aligned one."""
        if self.description.is_conjugated:
            h = h.conj()
        x = to_angular_delay(h) if self.is_frequency else h
        if self.description.subcarrier_roll:
            x = x * self._delay_phasors
        return np.ascontiguousarray(x)

    def from_aligned(self, x: Complex) -> Complex:
        """Invert `to_aligned`, and set the description's null subcarriers to zero."""
        if self.description.subcarrier_roll:
            x = x * self._delay_phasors.conj()
        h = to_frequency(x) if self.is_frequency else x
        if self.description.null_runs:
            h = h.copy()
            for first, length in self.description.null_runs:
                h[first : first + length] = 0
        return h.conj() if self.description.is_conjugated else h

    def to_ordered_antennas(self, x: Complex) -> Complex:
        """Transform an aligned matrix to (delay, antenna), without the model's response, rolled."""
        antennas = to_antennas(x)
        if self.response:
            antennas = antennas @ self._get_response(1)
        return np.roll(antennas, -get_roll(self.description.antenna_roll, self.shape[1]), axis=1)

    def to_coefficients(self, x: Complex) -> Complex:
        """Transform from the aligned domain to the coefficient domain."""
        if not self._has_array_transform:
            return x
        return to_beams(self.to_ordered_antennas(x) / self.antenna_gains, self.description.geometry)

    def from_coefficients(self, coefficients: Complex) -> Complex:
        """Invert `to_coefficients`."""
        if not self._has_array_transform:
            return coefficients
        antennas = from_beams(coefficients, self.description.geometry) * self.antenna_gains
        antennas = np.roll(antennas, get_roll(self.description.antenna_roll, self.shape[1]), axis=1)
        return to_angles(antennas @ self._get_response(0) if self.response else antennas)

    def _get_response(self, index: int) -> Complex:
        """Return the response or its inverse, as it acts on the aligned domain's antennas."""
        assert self.response
        matrix = self.response[index]
        return matrix.conj() if self.description.is_conjugated else matrix
