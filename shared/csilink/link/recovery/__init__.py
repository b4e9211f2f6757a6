"""Recovery policies: how the UE and the gNB resynchronise after a lost report."""

from csilink.link.recovery.base import POLICIES, RecoveryPolicy
from csilink.link.recovery.key_reports import NoRecovery, Periodic, Reset
from csilink.link.recovery.reference import Nack, Rewind
from csilink.link.recovery.retransmit import Retransmit

__all__ = [
    "POLICIES",
    "Nack",
    "NoRecovery",
    "Periodic",
    "RecoveryPolicy",
    "Reset",
    "Retransmit",
    "Rewind",
]
