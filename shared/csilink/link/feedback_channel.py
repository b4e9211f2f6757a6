"""The feedback channel: loss and delay, of reports and of acknowledgements.

It is seeded and counts in reports, so that results never depend on wall-clock timing.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from csilink.link.config import LinkConfig
from csilink.link.recovery.base import Ack, Header, RecoveryPolicy
from csilink.v1 import feedback_pb2 as pb

_RANDOM_STREAM = 1  # separates these draws from the channel's and the noise's


class LossOutcome(NamedTuple):
    """What the feedback channel does to one slot's report and to its acknowledgement."""

    is_report_lost: bool = False
    is_ack_lost: bool = False


def draw_loss_outcomes(config: LinkConfig, seed: int, sequence: int) -> Iterator[LossOutcome]:
    """Yield the outcome for each slot of a sequence, without end.

    Bursts follow the Gilbert-Elliott model, in which the bad state loses every report and the
    good state none.
    """
    rng = np.random.default_rng((seed, sequence, _RANDOM_STREAM))
    probability = config.loss
    while True:
        report_draw, ack_draw = rng.random(2).tolist()
        outcome = LossOutcome(report_draw < probability, ack_draw < config.ack_loss)
        if config.burst and outcome.is_report_lost:
            probability = 1 - 1 / config.burst
        elif config.burst:
            probability = config.loss / (1 - config.loss) / config.burst
        for _ in range(config.report_period):
            yield outcome


class FeedbackChannel:
    """Both directions between one UE and the gNB.

    It derives the gNB's acknowledgements from the policy's `is_decodable`, so it needs no reply
    from a real gNB. The delay of reports takes effect where the gNB's CSI is read.
    """

    def __init__(self, policy: RecoveryPolicy) -> None:
        self._policy = policy
        self._acks_in_flight: deque[Ack | None] = deque([None] * policy.config.round_trip_reports)
        self._last_decoded_index: int | None = None

    def transmit(self, message: pb.Slot, outcome: LossOutcome) -> Ack | None:
        """Carry a report to the gNB. If it is lost, `message` is cleared of all but its size.

        Returns the acknowledgement that reaches the UE before its next report, if any.
        """
        index = message.slot // self._policy.config.report_period
        header = Header(index, message.key, message.reference, len(message.payloads))
        if outcome.is_report_lost:
            for name in ("payloads", "key", "reference", "digest", "probe"):
                message.ClearField(name)
            message.lost = True
        elif self._policy.is_decodable(header, self._last_decoded_index):
            self._last_decoded_index = index
        ack = None if outcome.is_ack_lost else Ack(index, self._last_decoded_index)
        self._acks_in_flight.append(ack)
        return self._acks_in_flight.popleft()
