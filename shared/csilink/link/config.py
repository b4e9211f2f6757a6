"""The configuration of the feedback channel, and the part of it that both ends share."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from csilink.spec import Options

MAX_DELAY = 32  # slots, of reports and of acknowledgements each
MAX_REPORT_PERIOD = 320  # slots, as in TS 38.331 CSI-ReportPeriodicityAndOffset
MAX_REFERENCE_AGE = 32  # reports beyond the round trip that can be referenced or retransmitted


class LinkConfig(Options):
    """The feedback channel and the recovery policy. The defaults are a perfect link.

    Attributes:
        loss: Probability that a report is lost.
        burst: Mean number of consecutive lost reports, or None for independent losses.
        delay: Slots from a report's transmission to its use at the gNB.
        ack_delay: Slots that an acknowledgement takes.
        ack_loss: Probability that an acknowledgement is lost.
        recovery: Name of the recovery policy.
        period: Slots between the key reports of the policy `periodic`.
        report_period: Slots between reports.
    """

    loss: float = Field(default=0, ge=0, le=1)
    burst: float | None = Field(default=None, ge=1)
    delay: int = Field(default=0, ge=0, le=MAX_DELAY)
    ack_delay: int = Field(default=0, ge=0, le=MAX_DELAY)
    ack_loss: float = Field(default=0, ge=0, le=1)
    recovery: str = "nack"
    period: int = Field(default=10, ge=1)
    report_period: int = Field(default=1, ge=1, le=MAX_REPORT_PERIOD)

    @model_validator(mode="after")
    def _validate_burst(self) -> Self:
        if self.burst and self.loss > self.burst / (self.burst + 1):
            raise ValueError(
                f"bursts of `burst={self.burst:g}` reports allow a `loss` of at most "
                f"{self.burst / (self.burst + 1):.3g}, not {self.loss:g}"
            )
        return self


@dataclass(frozen=True)
class SessionConfig:
    """What the UE and the gNB agree on in the handshake. Times are in slots.

    Attributes:
        is_predicted: Whether reports describe the slots in which they are used, so that the gNB
            does not extrapolate them.
        key_period: `LinkConfig.period`, which only the UE needs.
    """

    recovery: str = "nack"
    delay: int = 0
    ack_delay: int = 0
    has_lossy_acks: bool = False
    report_period: int = 1
    is_predicted: bool = False
    key_period: int = 10

    @property
    def round_trip_reports(self) -> int:
        """The number of further reports that the UE sends before a report is acknowledged."""
        return (self.delay + self.ack_delay) // self.report_period

    @property
    def has_immediate_acks(self) -> bool:
        """Whether the UE knows the outcome of every earlier report when it encodes one."""
        return not self.round_trip_reports and not self.has_lossy_acks

    @property
    def history_depth(self) -> int:
        """The number of reports that a reference can go back."""
        return self.round_trip_reports + MAX_REFERENCE_AGE
