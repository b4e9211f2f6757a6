"""What both ends keep between reports, and the settings that they share."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.conditional.panel.bitstream.bases import create_initial_basis
from csilink.codecs.conditional.panel.bitstream.model import PanelModel
from csilink.codecs.conditional.panel.bitstream.positions import Lattice, create_lattice
from csilink.codecs.conditional.panel.bitstream.predictor import SUMMARY, Forecast
from csilink.codecs.conditional.panel.bitstream.tracks import Tracks, create_tracks
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT, Layout, compute_steering

OVERSAMPLING = np.array([3, 4, 3])  # lattice cells in a DFT bin, by axis
ORIGIN_DIVISIONS = 2  # of a lattice cell


class Frame(NamedTuple):
    """What a key report fixes for the reports after it.

    Attributes:
        layout_index: Into `Format.layouts`.
        origin: The position of lattice cell 0 on each axis, in 1 / ORIGIN_DIVISIONS cells.
    """

    layout_index: int = 0
    origin: tuple[int, ...] = (0,) * AXIS_COUNT


class Layers(NamedTuple):
    """How the tracked layers become a precoder's layers.

    Attributes:
        rank: The number of layers that are not zero.
        is_orthogonal: Whether each layer is orthogonalised against those before it.
        order: (layer, subband), the index of the tracked layer.
    """

    rank: int
    is_orthogonal: bool
    order: Array


class PanelState(NamedTuple):
    """One UE's state. `tracks` and `forecast` are in units of the step.

    Attributes:
        frame: From the last key report.
        has_frame: Whether a key report has set `frame` and the step.
        step_index: The quantizer's step is 2 ** (step_index / 3).
        layers: The identity for a joint channel.
        summary: (1,) of `SUMMARY`.
        tracks: Up to the last slot.
        forecast: For the next slot.
        birth_basis: (component, block size).
        birth_fractions: (component,) of a birth's energy that is expected.
    """

    frame: Frame
    has_frame: bool
    step_index: int
    layers: Layers
    summary: Array
    tracks: Tracks
    forecast: Forecast
    birth_basis: Complex
    birth_fractions: Array

    def compute_digest(self) -> int:
        """Return a checksum of the fields that the next report reads. All others feed them."""
        rank, is_orthogonal, order = self.layers
        integers = [self.frame.layout_index, *self.frame.origin, self.step_index, rank]
        digest = zlib.crc32(np.array([*integers, is_orthogonal, *order.ravel()], "<i8"))
        positions = self.tracks.records["position"]
        for array in (self.summary, positions, *self.forecast, self.birth_basis):
            digest = zlib.crc32(array.tobytes(), digest)
        return digest


@dataclass(frozen=True, eq=False)
class Format:
    """The settings of a codec that determine its bitstream.

    Attributes:
        model: The weights.
        shape: (rx or layer, frequency, port).
        layouts: Those that a key report selects from.
        is_precoder: Whether each subband's phase and magnitude are free.
        is_stateless: Whether all reports are key reports.
        auto_rank: Whether reports carry their rank.
    """

    model: PanelModel
    shape: Shape
    layouts: tuple[Layout, ...]
    is_precoder: bool
    is_stateless: bool
    auto_rank: bool

    def get_sizes(self, frame: Frame) -> Shape:
        """Return the first three sizes of the panel tensor."""
        layout = self.layouts[frame.layout_index]
        return (self.shape[1], layout.horizontal_count, layout.vertical_count)

    def get_origin_counts(self, frame: Frame) -> list[int]:
        """Return the number of positions that the origin can take on each axis."""
        sizes = zip(self.get_sizes(frame), OVERSAMPLING.tolist(), strict=True)
        return [size * factor * ORIGIN_DIVISIONS if size > 1 else 1 for size, factor in sizes]

    def get_lattice(self, frame: Frame, is_key: bool) -> Lattice:
        """Return the lattice and birth prior for one kind of report."""
        key = (frame.layout_index, is_key)
        if key not in self._lattices:
            parameters = self.model.kernel_parameters[0 if is_key else 1]
            sizes = np.array(self.get_sizes(frame))
            self._lattices[key] = create_lattice(sizes, OVERSAMPLING, parameters)
        return self._lattices[key]

    @cached_property
    def _lattices(self) -> dict[tuple[int, bool], Lattice]:
        return {}

    def create_state(self, frame: Frame) -> PanelState:
        """Return the state that a key report with `frame` starts from."""
        polarization_count = self.layouts[frame.layout_index].polarization_count
        return self._blank_states[polarization_count]._replace(frame=frame)

    @cached_property
    def _blank_states(self) -> dict[int, PanelState]:
        counts = {layout.polarization_count for layout in self.layouts}
        return {count: self._create_blank_state(count) for count in counts}

    def _create_blank_state(self, polarization_count: int) -> PanelState:
        outer_count, frequency_count, _ = self.shape
        stream_count = outer_count * polarization_count
        block_size = polarization_count if self.is_precoder else stream_count
        order = np.arange(outer_count)[:, None].repeat(frequency_count, axis=1)
        variances = np.zeros((0, stream_count))
        return PanelState(
            Frame(),
            False,
            0,
            Layers(outer_count, True, order),
            np.zeros(1, SUMMARY),
            create_tracks(0, stream_count, block_size),
            Forecast(variances.astype(complex), variances, np.zeros(0)),
            create_initial_basis(stream_count, block_size, polarization_count),
            np.full(stream_count, 1 / stream_count),
        )

    def to_panel(self, tensor: Complex, frame: Frame) -> Complex:
        """Convert (rx or layer, frequency, port) to a panel tensor with the origin at 0."""
        phasors = _compute_origin_phasors(frame.origin, self.get_sizes(frame))
        return self.layouts[frame.layout_index].to_panel(tensor) * phasors.conj()

    def from_panel(self, panel: Complex, frame: Frame) -> Complex:
        """Invert `to_panel`."""
        phasors = _compute_origin_phasors(frame.origin, self.get_sizes(frame))
        return self.layouts[frame.layout_index].from_panel(panel * phasors)


@lru_cache(maxsize=256)
def _compute_origin_phasors(origin: tuple[int, ...], sizes: Shape) -> Complex:
    """Return the unit-modulus plane wave at `origin`, as (frequency, horizontal, vertical, 1)."""
    position = np.array(origin) / (OVERSAMPLING * ORIGIN_DIVISIONS)
    spectral, horizontal, vertical = map(compute_steering, position, sizes, strict=True)
    product = spectral[:, None, None] * np.outer(horizontal, vertical)
    return np.asarray(product[..., None] * math.sqrt(math.prod(sizes)))
