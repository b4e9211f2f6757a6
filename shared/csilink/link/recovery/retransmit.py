"""The policy that recovers by sending the missing reports again."""

from typing import Any

from csilink.codecs.base import Report
from csilink.link.recovery.base import (
    GnbHistory,
    Header,
    RecoveryPolicy,
    UeHistory,
    count_gamma_bits,
    discard_before,
)
from csilink.v1 import feedback_pb2 as pb


class Retransmit(RecoveryPolicy):
    """After a reported loss, all reports from the missing one on go out with the current one.

    The reference is the number of retransmitted reports.
    """

    name = "retransmit"
    wire_value = pb.RECOVERY_RETRANSMIT

    def count_reference_bits(self, reference: int, key: bool) -> int:
        if self.config.has_immediate_acks or self.codec.is_stateless:
            return 0
        return count_gamma_bits(reference)

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        if not history.has_unrepaired_loss:
            return history.state, 0
        backlog = _find_backlog(history)
        return (history.state if backlog else self.codec.initial_state()), len(backlog)

    def record_report(self, history: UeHistory, index: int, report: Report) -> list[Report]:
        if report.key:
            history.reports.clear()
        backlog = _find_backlog(history) if history.has_unrepaired_loss else []
        if backlog:
            history.last_repair_index = index
        history.reports[index] = report
        discard_before(history.reports, index + 2 - self.config.history_depth)
        return [*backlog, report]

    @property
    def max_payload_count(self) -> int:
        return self.config.history_depth

    @property
    def gnb_state_count(self) -> int:
        return 1

    def find_state(self, history: GnbHistory, header: Header) -> tuple[Any, int]:
        decoded_index = history.last_decoded_index
        assert decoded_index is not None
        return history.states[decoded_index], decoded_index + 1 - header.first_index


def _find_backlog(history: UeHistory) -> list[Report]:
    """Return the reports that bring the gNB up to date, or none if they are no longer kept."""
    decoded_index = history.last_ack.last_decoded_index
    first_index = 0 if decoded_index is None else decoded_index + 1
    missing = [report for index, report in history.reports.items() if index >= first_index]
    continues_gnb_state = decoded_index is not None and first_index in history.reports
    return missing if missing and (missing[0].key or continues_gnb_state) else []
