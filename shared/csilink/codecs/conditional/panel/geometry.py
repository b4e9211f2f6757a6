"""How a tensor's ports map to a panel, and the atoms on that panel.

The codec works on a *panel tensor* of shape (frequency, horizontal, vertical, stream). A stream is
one polarisation of one receive antenna or layer. An atom is a unit-norm plane wave over the first
three axes, at a position (delay, horizontal beam, vertical beam) that is measured in DFT bins.
No state depends on this module's arithmetic, so it need not be bit-exact.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex, Shape

AXIS_COUNT = 3
_MAX_VERTICAL_COUNT = 16  # of the layouts that are searched


class Polarization(Enum):
    """Where the polarisation is in the port index."""

    NONE = "none"
    SLOWEST = "slowest"
    FASTEST = "fastest"


class Layout(NamedTuple):
    """An arrangement of the ports and subcarriers.

    Attributes:
        horizontal_count: Positions along the slower spatial axis.
        vertical_count: Positions along the faster spatial axis.
        polarization: Whether each position has two ports, and where they are in the port index.
        is_fft_order: Whether the subcarriers start at the centre of the band.
    """

    horizontal_count: int
    vertical_count: int
    polarization: Polarization
    is_fft_order: bool = False

    @property
    def polarization_count(self) -> int:
        """Ports at each position."""
        return 1 if self.polarization is Polarization.NONE else 2

    def to_panel(self, tensor: Complex) -> Complex:
        """Rearrange (rx or layer, frequency, port) as a contiguous panel tensor."""
        if self.is_fft_order:
            tensor = np.fft.fftshift(tensor, axes=1)
        outer_count, frequency_count, _ = tensor.shape
        if self.polarization is Polarization.FASTEST:
            ordered = tensor.reshape(outer_count, frequency_count, -1, 2).transpose(1, 2, 0, 3)
        else:
            split = tensor.reshape(outer_count, frequency_count, self.polarization_count, -1)
            ordered = split.transpose(1, 3, 0, 2)
        shape = (frequency_count, self.horizontal_count, self.vertical_count, -1)
        return np.ascontiguousarray(ordered).reshape(shape)

    def from_panel(self, panel: Complex) -> Complex:
        """Invert `to_panel`."""
        position_count = self.horizontal_count * self.vertical_count
        split = panel.reshape(len(panel), position_count, -1, self.polarization_count)
        order = (2, 0, 1, 3) if self.polarization is Polarization.FASTEST else (2, 0, 3, 1)
        tensor = split.transpose(order).reshape(split.shape[2], len(panel), -1)
        return np.fft.ifftshift(tensor, axes=1) if self.is_fft_order else tensor


def list_layouts(port_count: int) -> list[Layout]:
    """Return the layouts that a joint channel's key report selects from, in bitstream order."""
    layouts = []
    for polarization in Polarization if port_count % 2 == 0 else [Polarization.NONE]:
        position_count = port_count if polarization is Polarization.NONE else port_count // 2
        layouts += [
            Layout(position_count // vertical_count, vertical_count, polarization)
            for vertical_count in range(1, _MAX_VERTICAL_COUNT + 1)
            if position_count % vertical_count == 0
            and (vertical_count == 1 or vertical_count < position_count)
        ]
    return layouts + [layout._replace(is_fft_order=True) for layout in layouts]


def compute_steering(positions: Array, size: int) -> Complex:
    """Return unit-norm steering vectors (position, element), with phase 0 at the centre."""
    elements = (np.arange(size) - (size - 1) / 2) * (-2 * np.pi / size)
    return np.asarray(np.exp(1j * np.multiply.outer(positions, elements)) / np.sqrt(size))


class Atoms(NamedTuple):
    """A set of atoms, as the factors (atom, frequency) and (atom, horizontal x vertical)."""

    spectral: Complex
    spatial: Complex
    sizes: Shape

    @classmethod
    def from_positions(cls, positions: Array, sizes: Shape) -> Atoms:
        """Build the atoms at `positions` (atom, 3) for a panel tensor's first three `sizes`."""
        spectral, horizontal, vertical = map(compute_steering, positions.T, sizes, strict=True)
        spatial = horizontal[:, :, None] * vertical[:, None]
        return cls(spectral, spatial.reshape(len(positions), sizes[1] * sizes[2]), sizes)

    def synthesize_panel(self, amplitudes: Complex) -> Complex:
        """Return the panel tensor of the atoms with `amplitudes` (atom, stream)."""
        weighted = self.spatial[:, :, None] * amplitudes[:, None]
        rows = weighted.reshape(len(weighted), self.spatial.shape[1] * amplitudes.shape[1])
        return (self.spectral.T @ rows).reshape(*self.sizes, -1)

    def correlate_panel(self, panel: Complex) -> Complex:
        """Return the inner products (atom, stream) of the atoms with a panel tensor."""
        rows = self.spectral.conj() @ panel.reshape(len(panel), -1)
        by_position = rows.reshape(*self.spatial.shape, panel.shape[-1])
        return np.asarray((self.spatial.conj()[:, None] @ by_position)[:, 0])

    def compute_gram(self) -> Array:
        """Return the inner products (atom, atom), which are real for centred atoms."""
        spectral, spatial = self.spectral.view(float), self.spatial.view(float)
        return np.asarray((spectral @ spectral.T) * (spatial @ spatial.T))
