"""Policies that recover only through key reports."""

from typing import Any

from csilink.link.recovery.base import Header, RecoveryPolicy, UeHistory
from csilink.v1 import feedback_pb2 as pb


class Reset(RecoveryPolicy):
    """A reported loss triggers a key report. The gNB discards the reports before it."""

    name = "reset"
    wire_value = pb.RECOVERY_RESET

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        return (self.codec.initial_state() if history.has_unrepaired_loss else history.state), 0


class NoRecovery(RecoveryPolicy):
    """Losses are ignored, and the gNB decodes against a wrong state. It shows the damage."""

    name = "none"
    wire_value = pb.RECOVERY_NONE
    uses_acks = False
    ignores_state_mismatch = True

    def is_decodable(self, header: Header, last_decoded_index: int | None) -> bool:
        return True


class Periodic(NoRecovery):
    """As `none`, but the first report in every `key_period` slots is a key report."""

    name = "periodic"
    wire_value = pb.RECOVERY_PERIODIC

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        slot = index * self.config.report_period
        is_key_due = slot % self.config.key_period < self.config.report_period
        return (self.codec.initial_state() if is_key_due else history.state), 0
