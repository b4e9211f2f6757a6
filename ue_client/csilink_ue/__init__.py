"""Clients of a gNB: `connect` sends one UE's reports, and `subscribe` receives the results."""

from csilink_ue.api import connect
from csilink_ue.subscriber import Gap, SlotResult, Subscription, subscribe
from csilink_ue.transport import GnbUnavailableError, RefusedError
from csilink_ue.ue import SendResult, Ue

__all__ = [
    "Gap",
    "GnbUnavailableError",
    "RefusedError",
    "SendResult",
    "SlotResult",
    "Subscription",
    "Ue",
    "connect",
    "subscribe",
]
