"""The panel codec behind the common interface."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from csilink.arrays import RX_DELAY_ANGLE, Array, Axes, Complex, Shape
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.codecs.conditional.panel.bitstream.decoder import decode_payload, skip_report
from csilink.codecs.conditional.panel.bitstream.model import PanelModel
from csilink.codecs.conditional.panel.bitstream.state import Format, Frame, PanelState
from csilink.codecs.conditional.panel.encoder import constants
from csilink.codecs.conditional.panel.encoder.candidates import Candidate
from csilink.codecs.conditional.panel.encoder.objectives import (
    ChannelObjective,
    PrecoderObjective,
)
from csilink.codecs.conditional.panel.encoder.selection import ReportSelector
from csilink.codecs.conditional.panel.geometry import Layout, Polarization, list_layouts
from csilink.codecs.conditional.panel.layers import form_precoders
from csilink.csi.panel import Panel
from csilink.csi.precoding import normalize_rows
from csilink.csi.transforms import to_angular_delay, to_frequency

_TYPICAL_TRACK_COUNT = 64  # for `estimate_state_bytes`
_TRACK_RECORD_BYTES = 600
_VECTORS_PER_TRACK = 16  # besides the rows of its covariance and basis


class Target(NamedTuple):
    """What every report aims at.

    Attributes:
        distortion: The NMSE, or 1 - SGCS, as a ratio.
        budget_bits: The size that no report exceeds, if any.
        refresh: Reports from one key report to the next, or 0 for no periodic ones.
    """

    distortion: float
    budget_bits: int | None = None
    refresh: int = 0


def _can_orthogonalize(vectors: Complex, distortion: float) -> bool:
    """Return whether the layers are orthogonal, and no zero vector precedes a nonzero one."""
    is_present = vectors.any(axis=-1)
    if (is_present[1:] > is_present[:-1]).any():
        return False
    overlaps = abs(np.vecdot(vectors[:, None], vectors)[np.triu_indices(len(vectors), 1)]) ** 2
    return bool(overlaps.max(initial=0) <= constants.MAX_OBLIQUE_OVERLAP * distortion)


class PanelCodec(Codec[PanelState]):
    """What coding precoders and coding joint channels have in common."""

    def __init__(self, shape: Shape, axes: Axes, form: Format, target: Target) -> None:
        super().__init__(shape, axes)
        self.form = form
        self.target = target
        self.is_stateless = form.is_stateless
        self.budget_bits = target.budget_bits

    @abstractmethod
    def create_selector(
        self, h: Complex, state: PanelState, context: EncoderContext, max_bits: float
    ) -> ReportSelector:
        """Return the encoder's task for the checked array `h`."""

    @abstractmethod
    def restore_array(self, tensor: Complex, state: PanelState) -> Complex:
        """Convert a decoded tensor to the codec's shape and axes."""

    def prepare_selector(
        self, h: Array, state: PanelState, context: EncoderContext
    ) -> ReportSelector:
        """Check `h`, and apply the budget and the context's limit."""
        limits = [bits for bits in (self.budget_bits, context.max_bits) if bits is not None]
        return self.create_selector(self.checked(h), state, context, min(limits, default=math.inf))

    def select_candidate(self, selector: ReportSelector) -> Candidate:
        """Return the report for `selector`, with all that training wants to know of it."""
        age = selector.state.summary["age"][0]
        return selector.select_report(requires_key=0 < self.target.refresh <= age + 1)

    def initial_state(self) -> PanelState:
        return self.form.create_state(Frame())

    def encode(self, h: Array, state: PanelState) -> Report:
        return self.encode_with_context(h, state, EncoderContext())

    def encode_with_context(self, h: Array, state: PanelState, context: EncoderContext) -> Report:
        candidate = self.select_candidate(self.prepare_selector(h, state, context))
        return Report(candidate.payload, candidate.bits, candidate.header.kind.is_key)

    def decode(self, payload: bytes, state: PanelState) -> tuple[Complex, PanelState]:
        tensor, state = decode_payload(self.form, payload, state)
        return self.restore_array(tensor, state), state

    def skip(self, state: PanelState) -> tuple[Complex, PanelState]:
        tensor, state = skip_report(self.form, state)
        return self.restore_array(tensor, state), state

    def digest(self, state: PanelState) -> int:
        return state.compute_digest()

    def estimate_state_bytes(self) -> int:
        stream_count = 2 * self.form.shape[0]
        block_size = 2 if self.form.is_precoder else stream_count
        vector_bytes = stream_count * np.dtype(complex).itemsize
        track_bytes = _TRACK_RECORD_BYTES + (_VECTORS_PER_TRACK + 2 * block_size) * vector_bytes
        return _TYPICAL_TRACK_COUNT * track_bytes


class PrecoderCodec(PanelCodec):
    """Codes (subband, port) or (layer, subband, port), for the mean SGCS over all its vectors."""

    def __init__(
        self,
        shape: Shape,
        axes: Axes,
        model: PanelModel,
        target: Target,
        panel: Panel,
        auto_rank: bool = False,
    ) -> None:
        panel.check_port_count(shape[-1])
        layouts = (Layout(panel.n1, panel.n2, Polarization.SLOWEST),)
        tensor_shape = (1, *shape)[-3:]
        form = Format(model, tensor_shape, layouts, True, target.refresh == 1, auto_rank)
        super().__init__(shape, axes, form, target)

    def create_selector(
        self, h: Complex, state: PanelState, context: EncoderContext, max_bits: float
    ) -> ReportSelector:
        vectors = normalize_rows(h.reshape(self.form.shape))
        noise_variances = np.broadcast_to(context.noise_variance, (*self.shape[:-1], 1))
        noise_variances = noise_variances.reshape(vectors.shape[:-1])
        sgcs = 1 - self.target.distortion
        objective = PrecoderObjective(vectors, sgcs, noise_variances, state.layers)
        rank = len(vectors)
        if self.form.auto_rank:
            rank = 1 + int(np.flatnonzero(vectors.any(axis=(1, 2))).max(initial=0))
        is_orthogonal = _can_orthogonalize(vectors, self.target.distortion)
        return ReportSelector(self.form, state, objective, max_bits, rank, is_orthogonal)

    def restore_array(self, tensor: Complex, state: PanelState) -> Complex:
        return form_precoders(tensor, state.layers).reshape(self.shape)


class JointCodec(PanelCodec):
    """Codes all receive antennas of a UE as one tensor, for one NMSE."""

    def __init__(self, shape: Shape, axes: Axes, model: PanelModel, target: Target) -> None:
        layouts = tuple(list_layouts(shape[-1]))
        form = Format(model, shape, layouts, False, target.refresh == 1, False)
        super().__init__(shape, axes, form, target)

    def to_response(self, h: Complex) -> Complex:
        """Convert an array with the codec's axes to (rx, subcarrier, antenna)."""
        return to_frequency(h) if self.axes == RX_DELAY_ANGLE else h

    def create_selector(
        self, h: Complex, state: PanelState, context: EncoderContext, max_bits: float
    ) -> ReportSelector:
        noise_variance = float(np.mean(context.noise_variance))
        objective = ChannelObjective(
            self.to_response(h), self.target.distortion, noise_variance, context.null_subcarriers
        )
        return ReportSelector(self.form, state, objective, max_bits, len(h), True)

    def restore_array(self, tensor: Complex, state: PanelState) -> Complex:
        return to_angular_delay(tensor) if self.axes == RX_DELAY_ANGLE else tensor
