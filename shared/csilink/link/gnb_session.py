"""The gNB's end of the link: from messages to the CSI that it has in each slot."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.base import Codec
from csilink.errors import ChannelError, DesyncError, PayloadError, ProtocolError
from csilink.link.framing import count_uci_bits
from csilink.link.protocol import GROUND_TRUTH_DTYPE, compute_probe, read_session_config
from csilink.link.recovery import POLICIES
from csilink.link.recovery.base import GnbHistory, Header, discard_before
from csilink.v1 import feedback_pb2 as pb

# "lost" is any report that the gNB could not use, and "idle" a slot between reports.
Kind = Literal["key", "delta", "lost", "resent", "idle"]
_MAX_DRIFT = 1e-3  # relative to the norm; float decoders differ between CPUs by far less
_MAX_REPORTED_VALUE = 1e200


@dataclass(frozen=True, slots=True)
class Reception:
    """One slot at the gNB.

    Attributes:
        kind: That of the report sent in this slot. `bits`, `uci_bits` and `in_sync` are its too.
        wire_bytes: Size of the protobuf message, without the ground truth.
        reconstruction: The gNB's CSI in this slot, from the reports that have arrived by then.
        has_csi: False before the first report can have arrived. Accuracy is then undefined.
        is_delivered: Whether the newest report that can have arrived was decoded.
        is_warmup: Whether the slot is left out of the summary.
        reported_metrics: The UE's accuracy metrics by column, if it sends no ground truth.
    """

    slot: int
    kind: Kind
    bits: int
    uci_bits: int
    wire_bytes: int
    in_sync: bool
    reconstruction: Complex
    ground_truth: Complex | None
    has_csi: bool
    is_delivered: bool
    is_warmup: bool
    reported_metrics: Mapping[str, float]


class DecoderStep(NamedTuple):
    """The result of `decode` or `skip` for the report sent in `slot`."""

    slot: int
    reconstruction: Complex
    state: Any
    is_decoded: bool


@dataclass
class GnbSessionState:
    """All that changes in a session.

    Attributes:
        steps: The step in use, followed by those of the reports that are still in flight.
    """

    next_slot: int
    history: GnbHistory
    steps: deque[DecoderStep] = field(default_factory=deque)
    in_sync: bool = True


class GnbSession:
    """Decodes one UE's slots in order, from `next_slot` on."""

    def __init__(self, codec: Codec[Any], hello: pb.Hello, next_slot: int = 0) -> None:
        if any(row >= codec.shape[-2] for row in hello.unused_rows):
            raise ProtocolError(f"unused_rows must be below {codec.shape[-2]}")
        self.codec = codec
        self.config = read_session_config(hello)
        self.policy = POLICIES[self.config.recovery](codec, self.config)
        self.null_subcarriers = tuple(sorted(set(hello.unused_rows)))
        self.state = GnbSessionState(next_slot, GnbHistory(codec.initial_state()))
        self._warmup = hello.warmup
        self._ground_truth_bytes = 0 if hello.own_figures else 8 * math.prod(codec.shape)

    @property
    def max_step_count(self) -> int:
        """The number of reconstructions that the session can hold, each with its state."""
        return 1 + math.ceil(self.config.delay / self.config.report_period)

    @property
    def max_state_count(self) -> int:
        """The number of codec states that the session can hold."""
        return self.max_step_count + self.policy.gnb_state_count

    def receive(self, message: pb.Slot) -> Reception | None:
        """Take the next slot. A duplicate of an earlier one gives None."""
        slot = message.slot
        if slot < self.state.next_slot:
            return None
        if slot > self.state.next_slot:
            raise ProtocolError(f"slot {slot} came where slot {self.state.next_slot} was due")
        ground_truth = self._read_ground_truth(message)
        reported_metrics = _read_reported_metrics(message) if ground_truth is None else {}
        kind = self._process_report(message)
        step = self._get_step_in_use(slot)
        reconstruction = self._predict_csi(step, slot)
        self.state.next_slot += 1
        if message.HasField("uci_bits") or kind == "idle":
            uci_bits = message.uci_bits
        else:
            uci_bits = count_uci_bits(message.bits)
        return Reception(
            slot=slot,
            kind=kind,
            bits=message.bits,
            uci_bits=uci_bits,
            wire_bytes=message.ByteSize() - self._ground_truth_bytes,
            in_sync=self.state.in_sync,
            reconstruction=reconstruction,
            ground_truth=ground_truth,
            has_csi=step is not None,
            is_delivered=step is not None and step.is_decoded,
            is_warmup=slot < self._warmup,
            reported_metrics=reported_metrics,
        )

    def _read_ground_truth(self, message: pb.Slot) -> Complex | None:
        data = message.truth
        if len(data) != self._ground_truth_bytes:
            raise ProtocolError(
                f"the truth must have {self._ground_truth_bytes} bytes, not {len(data)}"
            )
        if not np.isfinite(np.frombuffer(data, "<f4")).all():
            raise ChannelError(f"the true channel of slot {message.slot} is not finite")
        return np.frombuffer(data, GROUND_TRUTH_DTYPE).reshape(self.codec.shape) if data else None

    def _process_report(self, message: pb.Slot) -> Kind:
        """Advance the decoder by one step, if `message` is that of a report slot."""
        payloads = list(message.payloads)
        index, offset = divmod(message.slot, self.config.report_period)
        if offset:
            if payloads or message.lost or message.bits or message.uci_bits:
                raise ProtocolError(f"slot {message.slot} is between reports, but holds one")
            return "idle"
        self._validate_payloads(message, payloads)
        history = self.state.history
        header = Header(index, message.key, message.reference, len(payloads))
        decoded = self._decode_payloads(message, header, payloads) if payloads else None
        reconstruction, history.state = decoded or self.codec.skip(history.state)
        step = DecoderStep(message.slot, reconstruction, history.state, decoded is not None)
        self.state.steps.append(step)
        if decoded is None:
            return "lost"
        history.last_decoded_index = index
        if state_count := self.policy.gnb_state_count:
            history.states[index] = history.state
            discard_before(history.states, index + 1 - state_count)
        if len(payloads) > 1:
            return "resent"
        return "key" if message.key else "delta"

    def _validate_payloads(self, message: pb.Slot, payloads: list[bytes]) -> None:
        max_count = self.policy.max_payload_count
        if message.lost == bool(payloads) or len(payloads) > max_count:
            raise ProtocolError(f"a lost slot has no payload, and any other has 1 to {max_count}")
        if not payloads:
            return
        reference_bits = self.policy.count_reference_bits(message.reference, message.key)
        capacity = 8 * sum(map(len, payloads)) + reference_bits
        # A client may count a 1-bit reference field even where the codec needs none.
        min_padding = -1 if self.codec.is_stateless else 0
        if not min_padding <= capacity - message.bits <= 7 * len(payloads):
            raise PayloadError(f"the payload holds {capacity} bits, but {message.bits} count")

    def _decode_payloads(
        self, message: pb.Slot, header: Header, payloads: list[bytes]
    ) -> tuple[Complex, Any] | None:
        """Return the reconstruction and the state, or None if the reports are unusable."""
        policy = self.policy
        history = self.state.history
        if not policy.is_decodable(header, history.last_decoded_index):
            return None
        if header.key:
            state = self.codec.initial_state()
        elif not self.state.steps and not policy.ignores_state_mismatch:
            raise DesyncError(f"slot {message.slot} is a delta report with no key before it")
        else:
            state, first_payload = policy.find_state(history, header)
            payloads = payloads[first_payload:]
        try:
            for payload in payloads:
                reconstruction, state = self.codec.decode(payload, state)
        except PayloadError:
            if header.key or not policy.ignores_state_mismatch:
                raise
            self.state.in_sync = False
            return None
        in_sync = self._matches_ue(message, reconstruction, state)
        if not in_sync and not policy.ignores_state_mismatch:
            raise DesyncError(f"the UE and the gNB disagree after slot {message.slot}")
        self.state.in_sync = in_sync
        return reconstruction, state

    def _matches_ue(self, message: pb.Slot, reconstruction: Complex, state: Any) -> bool:
        if message.HasField("digest") and message.digest != self.codec.digest(state):
            return False
        if not message.HasField("probe"):
            return True
        tolerance = _MAX_DRIFT * math.sqrt(np.vdot(reconstruction, reconstruction).real)
        return abs(message.probe - compute_probe(reconstruction)) <= tolerance

    def _get_step_in_use(self, slot: int) -> DecoderStep | None:
        """Return the step of the newest report that can have arrived, and drop older ones."""
        steps = self.state.steps
        newest_slot = slot - self.config.delay
        while len(steps) > 1 and steps[1].slot <= newest_slot:
            steps.popleft()
        return steps[0] if steps and steps[0].slot <= newest_slot else None

    def _predict_csi(self, step: DecoderStep | None, slot: int) -> Complex:
        if step is None:
            return np.zeros(self.codec.shape, complex)
        age = slot - step.slot
        if self.config.is_predicted:
            age = age - self.config.delay if self.codec.interval_count > 1 else 0
        csi = step.reconstruction
        if age:
            csi = self.codec.predict(csi, step.state, age / self.config.report_period)
        if csi.shape != self.codec.shape or not math.isfinite(np.vdot(csi, csi).real):
            raise PayloadError(
                f"{self.codec.spec} gave no finite matrix of its shape for slot {slot}"
            )
        return csi


def _read_reported_metrics(message: pb.Slot) -> dict[str, float]:
    metrics = dict(message.other_metrics)
    if message.HasField("nmse"):
        metrics["nmse"] = message.nmse
    if message.HasField("sgcs"):
        metrics["sgcs"] = message.sgcs
    if message.sgcs > 1.001 or not all(0 <= v < _MAX_REPORTED_VALUE for v in metrics.values()):
        raise ProtocolError("nmse must be a finite ratio, and sgcs between 0 and 1")
    return metrics
