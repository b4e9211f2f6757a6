"""The UE's end of the link: from observations to messages."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from csilink.arrays import Complex
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.errors import SpecError
from csilink.link.config import SessionConfig
from csilink.link.feedback_channel import FeedbackChannel, LossOutcome
from csilink.link.framing import count_uci_bits
from csilink.link.protocol import GROUND_TRUTH_DTYPE, compute_probe
from csilink.link.recovery import POLICIES
from csilink.link.recovery.base import Ack, UeHistory
from csilink.v1 import feedback_pb2 as pb


class EncoderInput(NamedTuple):
    """The CSI to report, in the codec's shape, and what the UE knows about it."""

    csi: Complex
    context: EncoderContext = EncoderContext()


@dataclass(frozen=True, slots=True)
class Observation:
    """One slot of one sequence.

    Attributes:
        ground_truth: The report quantity of the noise-free channel in this slot.
        encoder_input: What to report, or None in a slot between reports.
    """

    slot: int
    ground_truth: Complex
    encoder_input: EncoderInput | None


class UeSession:
    """Encodes reports in order, starting with a key report, and runs the duplicate decoder.

    Attributes:
        reconstruction: The duplicate decoder's output for the latest report.
    """

    def __init__(self, codec: Codec[Any], config: SessionConfig) -> None:
        self.codec = codec
        self.policy = POLICIES[config.recovery](codec, config)
        self.history = UeHistory(codec.initial_state())
        self.reconstruction: Complex | None = None

    def receive_ack(self, ack: Ack) -> None:
        """Take an acknowledgement from the feedback channel."""
        self.history.last_ack = ack

    def encode_report(self, slot: int, encoder_input: EncoderInput) -> pb.Slot:
        """Return the message of a report slot. After an error, the session is unchanged."""
        codec = self.codec
        policy = self.policy
        history = self.history
        index = slot // policy.config.report_period
        last_repair_index = history.last_repair_index
        try:
            state, reference = policy.select_state(history, index)
            report = self._encode_within_limit(encoder_input, state, reference)
            self.reconstruction, history.state = codec.decode(report.payload, state)
        except BaseException:
            history.last_repair_index = last_repair_index
            raise
        reports = policy.record_report(history, index, report)
        if report.key:
            history.last_repair_index = index
            reference = 0
        reference_bits = policy.count_reference_bits(reference, reports[0].key)
        return pb.Slot(
            slot=slot,
            bits=sum(report.bits for report in reports) + reference_bits,
            uci_bits=self._count_uci_bits(reports, reference_bits),
            payloads=[report.payload for report in reports],
            key=reports[0].key,
            reference=reference if reference_bits else 0,
            digest=codec.digest(history.state),
            probe=compute_probe(self.reconstruction),
        )

    def _encode_within_limit(
        self, encoder_input: EncoderInput, state: Any, reference: int
    ) -> Report:
        """Encode so that the report and its reference field fit the budget and `max_bits`."""
        csi, context = encoder_input
        limits = [bits for bits in (self.codec.budget_bits, context.max_bits) if bits is not None]
        if not limits:
            return self.codec.encode_with_context(csi, state, context)
        limit = min(limits)
        is_key = self.codec.is_stateless
        reference_bits = self.policy.count_reference_bits(reference, is_key)
        context = replace(context, max_bits=max(limit - reference_bits, 0))
        report = self.codec.encode_with_context(csi, state, context)
        reference = 0 if report.key else reference
        bits = report.bits + self.policy.count_reference_bits(reference, report.key)
        if bits > limit:
            raise SpecError(f"{self.codec.spec} needs {bits} bits, but the limit is {limit} bits")
        return report

    def _count_uci_bits(self, reports: list[Report], reference_bits: int) -> int:
        """Each report is framed by itself. The reference field goes with the current one."""
        if self.codec.budget_bits:
            return len(reports) * count_uci_bits(self.codec.budget_bits, 0)
        *retransmitted, current = reports
        part1_bits = current.part1_bits
        if part1_bits:
            part1_bits += reference_bits
        return count_uci_bits(current.bits + reference_bits, part1_bits) + sum(
            count_uci_bits(report.bits, report.part1_bits) for report in retransmitted
        )


class Transmitter:
    """A UE session behind its feedback channel: from observations to what the gNB receives."""

    def __init__(self, codec: Codec[Any], config: SessionConfig) -> None:
        self.session = UeSession(codec, config)
        self._channel = FeedbackChannel(self.session.policy)

    def send(self, observation: Observation, outcome: LossOutcome) -> pb.Slot:
        """Return the message for the next slot, with the ground truth attached."""
        if observation.encoder_input is None:
            message = pb.Slot(slot=observation.slot)
        else:
            message = self.session.encode_report(observation.slot, observation.encoder_input)
            if ack := self._channel.transmit(message, outcome):
                self.session.receive_ack(ack)
        message.truth = observation.ground_truth.astype(GROUND_TRUTH_DTYPE).tobytes()
        return message
