"""A joint channel's choice between the panel codec and coding each receive antenna separately.

Separate coding serves what the panel's atoms do not: uncalibrated arrays, antennas without a
common geometry, and radios whose phase and timing jump between slots.
"""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.codecs.bitstream import BitReader, BitWriter
from csilink.codecs.conditional.panel.bitstream.decoder import synthesize_forecast
from csilink.codecs.conditional.panel.bitstream.report import Kind
from csilink.codecs.conditional.panel.bitstream.state import PanelState
from csilink.codecs.conditional.panel.codec import JointCodec
from csilink.codecs.conditional.panel.encoder import constants
from csilink.codecs.conditional.panel.encoder.objectives import compute_total_energy
from csilink.codecs.conditional.panel.encoder.selection import ReportSelector
from csilink.codecs.layered import LayerwiseCodec
from csilink.errors import PayloadError

MAX_JOINT_ANTENNA_COUNT = 8  # a track's cost grows with the cube of it

# Prefixes. The panel bitstream's key reports begin with 11110, or with 0 if all are key reports.
_SEPARATE_KEY = "11111"
_STATELESS_SEPARATE_KEY = "1"
_PANEL_KEY = "11110"
_SEPARATE_DELTA = "10"
_SEPARATE_EMPTY = "0"
_DELAY_OVERSAMPLING = 8  # of the search for a timing jump


class SeparateState(NamedTuple):
    """Each receive antenna's state, and the number of slots since the key report."""

    antenna_states: tuple[Any, ...]
    age: int


type JointState = PanelState | SeparateState


def _has_prefix(payload: bytes, prefix: str) -> bool:
    return f"{payload[0] if payload else 0:08b}".startswith(prefix)


def _prepend_bits(prefix: str, report: Report, is_key: bool) -> Report:
    writer = BitWriter()
    writer.write(int(prefix, 2), len(prefix))
    writer.write(BitReader(report.payload).read(report.bits), report.bits)
    return writer.report(is_key)


def _remove_bits(prefix: str, payload: bytes) -> bytes:
    return np.packbits(np.unpackbits(np.frombuffer(payload, np.uint8))[len(prefix) :]).tobytes()


def _has_offset_jump(selector: ReportSelector) -> bool:
    """Return whether the prediction fails, but a phase and delay per antenna explain it."""
    form = selector.form
    state = selector.state
    objective = selector.objective
    if not len(state.tracks.records) or state.summary["slots_since_report"][0]:
        return False
    predicted = synthesize_forecast(form, state)
    if objective.compute_distortion(predicted) <= constants.JUMP_DISTORTION * objective.energy:
        return False
    previous_forecast = state.forecast._replace(amplitudes=state.tracks.history[:, 0])
    previous = synthesize_forecast(form, state._replace(forecast=previous_forecast))
    channel = objective.compute_target(0 * previous)
    products = np.fft.fft(np.vecdot(previous, channel), _DELAY_OVERSAMPLING * channel.shape[1])
    explained = abs(products).max(axis=1).sum() ** 2 / max(compute_total_energy(previous), 1e-300)
    return bool(explained > (1 - constants.ALIGNED_DISTORTION) * objective.energy)


class SwitchingCodec(Codec[JointState]):
    """Codes (rx, row, column) with `joint`, or with `antenna_codec` for each receive antenna."""

    def __init__(self, joint: JointCodec, antenna_codec: Codec[Any]) -> None:
        super().__init__(joint.shape, joint.axes)
        self.joint = joint
        self.is_stateless = joint.is_stateless
        self.budget_bits = joint.budget_bits
        self._separate = LayerwiseCodec(antenna_codec, joint.shape[0], auto_rank=False)
        self._key_prefix = _STATELESS_SEPARATE_KEY if self.is_stateless else _SEPARATE_KEY

    def initial_state(self) -> JointState:
        return self.joint.initial_state()

    def encode(self, h: Array, state: JointState) -> Report:
        return self.encode_with_context(h, state, EncoderContext())

    def encode_with_context(self, h: Array, state: JointState, context: EncoderContext) -> Report:
        h = self.checked(h)
        limits = [bits for bits in (self.budget_bits, context.max_bits) if bits is not None]
        noise_variance = float(np.mean(context.noise_variance))
        context = replace(
            context, noise_variance=noise_variance, max_bits=min(limits, default=None)
        )
        if isinstance(state, SeparateState):
            if not 0 < self.joint.target.refresh <= state.age + 1:
                report = self._encode_separately(h, state, context)
                return report or self._create_empty_report(context)
            state = self.joint.initial_state()
        if len(h) > MAX_JOINT_ANTENNA_COUNT:
            return self._encode_separately(h, None, context) or self._create_empty_report(context)

        selector = self.joint.prepare_selector(h, state, context)
        candidate = self.joint.select_candidate(selector)
        is_key = candidate.header.kind.is_key
        joint_report = Report(candidate.payload, candidate.bits, is_key)
        # A Doppler shift is learned by this age, and before it a delta report would correct it.
        can_be_jump = state.summary["age"][0] >= constants.MIN_JUMP_AGE or (
            is_key and not self.joint.target.refresh
        )
        if can_be_jump and _has_offset_jump(selector):
            return self._encode_separately(h, None, context) or joint_report
        if candidate.header.kind is not Kind.KEY:
            return joint_report
        report = self._encode_separately(h, None, context)
        if report is None:
            return joint_report
        # Tracks that all antennas share must be clearly cheaper, since they predict less freely.
        advantage = 1.0 if self.is_stateless else constants.JOINT_ADVANTAGE
        objective = selector.objective
        if candidate.dense and not self.is_stateless:  # a dense residual is never predicted
            advantage = 0.0
        if candidate.distortion <= objective.max_distortion:
            is_better = advantage * report.bits < candidate.bits and report.bits < (
                constants.MAX_LIMIT_FRACTION * selector.max_bits
            )
        else:
            reconstruction = self.joint.to_response(self.decode(report.payload, state)[0])
            is_better = objective.compute_distortion(reconstruction) < candidate.distortion
        return report if is_better else joint_report

    def _encode_separately(
        self, h: Complex, state: SeparateState | None, context: EncoderContext
    ) -> Report | None:
        """Return a delta report after `state`, or else a key report; None if it does not fit."""
        prefix = _SEPARATE_DELTA if state else self._key_prefix
        antenna_states = state.antenna_states if state else self._separate.initial_state()
        max_bits = context.max_bits
        if max_bits is not None:
            context = replace(context, max_bits=max(max_bits - len(prefix), 0))
        report = self._separate.encode_with_context(h, antenna_states, context)
        if max_bits is not None and len(prefix) + report.bits > max_bits:
            return None
        return _prepend_bits(prefix, report, is_key=state is None)

    def _create_empty_report(self, context: EncoderContext) -> Report:
        """Return zeros, which every state reads as an empty report."""
        bits = min(context.max_bits or 0, 8)
        return Report(bytes((bits + 7) // 8), bits, self.is_stateless)

    def decode(self, payload: bytes, state: JointState) -> tuple[Complex, JointState]:
        if _has_prefix(payload, self._key_prefix):
            prefix = self._key_prefix
            state = SeparateState(self._separate.initial_state(), -1)
        elif not isinstance(state, SeparateState):
            return self._decode_jointly(payload, state)
        elif self.is_stateless or _has_prefix(payload, _PANEL_KEY):
            return self._decode_jointly(payload, self.joint.initial_state())
        elif _has_prefix(payload, _SEPARATE_EMPTY):
            return self.skip(state)
        elif _has_prefix(payload, _SEPARATE_DELTA):
            prefix = _SEPARATE_DELTA
        else:
            raise PayloadError(f"the report's first byte, {payload[0]:#04x}, names no kind")
        h, states = self._separate.decode(_remove_bits(prefix, payload), state.antenna_states)
        return h, SeparateState(states, state.age + 1)

    def _decode_jointly(self, payload: bytes, state: PanelState) -> tuple[Complex, JointState]:
        if self.shape[0] <= MAX_JOINT_ANTENNA_COUNT:
            return self.joint.decode(payload, state)
        if payload[:1].strip(b"\0"):
            raise PayloadError(f"a joint report has at most {MAX_JOINT_ANTENNA_COUNT} antennas")
        return np.zeros(self.shape, complex), state

    def skip(self, state: JointState) -> tuple[Complex, JointState]:
        if isinstance(state, SeparateState):
            h, states = self._separate.skip(state.antenna_states)
            return h, SeparateState(states, state.age + 1)
        if self.shape[0] > MAX_JOINT_ANTENNA_COUNT:
            return np.zeros(self.shape, complex), state
        return self.joint.skip(state)

    def digest(self, state: JointState) -> int:
        if isinstance(state, SeparateState):
            return zlib.crc32(state.age.to_bytes(8), self._separate.digest(state.antenna_states))
        return self.joint.digest(state)

    def estimate_state_bytes(self) -> int:
        separate_bytes = self._separate.estimate_state_bytes()
        if self.shape[0] > MAX_JOINT_ANTENNA_COUNT:
            return separate_bytes
        return max(self.joint.estimate_state_bytes(), separate_bytes)
