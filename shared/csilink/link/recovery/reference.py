"""Policies that recover by coding against an older state, which the gNB has acknowledged."""

from typing import Any

from csilink.codecs.base import Report
from csilink.errors import DesyncError
from csilink.link.recovery.base import (
    GnbHistory,
    Header,
    RecoveryPolicy,
    UeHistory,
    advance_state,
    count_gamma_bits,
    discard_before,
)
from csilink.v1 import feedback_pb2 as pb


class _AcknowledgedStatePolicy(RecoveryPolicy):
    """Keeps the UE's states from the newest acknowledged one on."""

    def record_report(self, history: UeHistory, index: int, report: Report) -> list[Report]:
        history.states[index] = history.state
        oldest_index = index + 1 - self.config.history_depth
        discard_before(history.states, max(oldest_index, history.last_ack.last_decoded_index or 0))
        return [report]

    def _get_acknowledged_state(self, history: UeHistory, index: int) -> tuple[Any, int] | None:
        """Return the acknowledged state, advanced up to report `index`, and by how many steps."""
        decoded_index = history.last_ack.last_decoded_index
        if decoded_index is None or decoded_index not in history.states:
            return None
        step_count = index - decoded_index - 1
        return advance_state(self.codec, history.states[decoded_index], step_count), step_count


class Nack(_AcknowledgedStatePolicy):
    """Each report builds on the previous one, until the gNB reports a loss.

    The UE then sends a repair, which builds on the gNB's newest state. The gNB cannot decode the
    reports between the loss and the repair, so it needs no older states. The reference is one
    bit, set in a repair. A key report has none, and neither has a link with immediate
    acknowledgements, on which the report after a loss is always a repair.
    """

    name = "nack"
    wire_value = pb.RECOVERY_NACK

    def count_reference_bits(self, reference: int, key: bool) -> int:
        return 0 if key or self.config.has_immediate_acks else 1

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        if not history.has_unrepaired_loss:
            return history.state, 0
        history.last_repair_index = index
        if acknowledged := self._get_acknowledged_state(history, index):
            return acknowledged[0], 1
        return self.codec.initial_state(), 0

    def is_decodable(self, header: Header, last_decoded_index: int | None) -> bool:
        is_repair = header.reference > 0 or self.config.has_immediate_acks
        if is_repair and last_decoded_index is not None:
            return True
        return super().is_decodable(header, last_decoded_index)


class Rewind(_AcknowledgedStatePolicy):
    """Every report builds on the newest acknowledged state, so any that arrives is decodable.

    With the reference r, report n builds on report n - 1 - round trip - r.
    """

    name = "rewind"
    wire_value = pb.RECOVERY_REWIND

    @property
    def _signals_reference(self) -> bool:
        return not self.config.has_immediate_acks and not self.codec.is_stateless

    def count_reference_bits(self, reference: int, key: bool) -> int:
        return count_gamma_bits(reference) if self._signals_reference else 0

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        if not self._signals_reference and not history.has_unrepaired_loss:
            return history.state, 0
        if acknowledged := self._get_acknowledged_state(history, index):
            state, step_count = acknowledged
            return state, step_count - self.config.round_trip_reports
        return self.codec.initial_state(), 0

    @property
    def gnb_state_count(self) -> int:
        return self.config.history_depth if self._signals_reference else 0

    def is_decodable(self, header: Header, last_decoded_index: int | None) -> bool:
        return True

    def find_state(self, history: GnbHistory, header: Header) -> tuple[Any, int]:
        if not self._signals_reference:
            return history.state, 0
        step_count = self.config.round_trip_reports + header.reference
        referenced_index = header.index - step_count - 1
        if referenced_index not in history.states:
            raise DesyncError(f"report {header.index} refers to a state that the gNB lacks")
        return advance_state(self.codec, history.states[referenced_index], step_count), 0
