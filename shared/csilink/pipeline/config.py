"""The options of a run, which `eval`, `ue`, `efficiency`, sweeps and `csilink.evaluate` share."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from csilink.channels.prediction import PREDICTORS
from csilink.csi.quantity import MAX_RANK
from csilink.errors import SpecError, format_parameter
from csilink.link.config import MAX_REPORT_PERIOD, LinkConfig, SessionConfig
from csilink.link.recovery import POLICIES

TIME_OPTIONS = ("delay", "ack_delay", "period", "report_period", "measurement_period")
_TIME_PATTERN = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s)\s*")
_MS_PER_UNIT = {"ms": 1, "s": 1000}


class PipelineConfig(LinkConfig):
    """The link's options, and those of the stages before it.

    Attributes:
        snr: SNR of the UE's channel estimate in dB, or None for an exact one.
        measurement_period: Slots between the UE's estimates.
        predictor: How the UE predicts H for the slots in which its report is used.
        precoders: Whether to report precoders instead of channels.
        joint_rx: Whether to report all receive antennas as one tensor.
        rank: Number of precoder layers. Any other value than 1 implies `precoders`.
        downlink_snr: SNR in dB before beamforming, for which `rank="auto"` selects the rank.
        warmup: Slots at the start of each sequence that are left out of the summary.
    """

    snr: float | None = Field(default=None, ge=-50, le=200)
    measurement_period: int = Field(default=1, ge=1, le=MAX_REPORT_PERIOD)
    predictor: str = "none"
    precoders: bool = False
    joint_rx: bool = False
    rank: int | Literal["auto"] = 1
    downlink_snr: float = Field(default=10, ge=-50, le=100)
    warmup: int = Field(default=0, ge=0, lt=2**52)

    @field_validator("recovery")
    @classmethod
    def _validate_recovery(cls, name: str) -> str:
        if name not in POLICIES:
            raise ValueError(f"it must be one of {', '.join(POLICIES)}")
        return name

    @field_validator("predictor")
    @classmethod
    def _validate_predictor(cls, name: str) -> str:
        if name != "none" and name not in PREDICTORS:
            raise ValueError(f"it must be one of {', '.join(['none', *PREDICTORS])}")
        return name

    @field_validator("rank", mode="before")
    @classmethod
    def _validate_rank(cls, rank: object) -> object:
        if str(rank) not in ("auto", *map(str, range(1, MAX_RANK + 1))):
            raise ValueError(f"it must be 1 to {MAX_RANK}, or auto")
        return rank

    @classmethod
    def from_options(cls, options: Mapping[str, Any], interval_ms: float | None = None) -> Self:
        """Validate options. Times such as "4ms" become slots of `interval_ms` each."""
        values = dict(options)
        for name in values.keys() & TIME_OPTIONS:
            values[name] = _convert_time(name, values[name], interval_ms)
        return cls.read(None, values)

    @property
    def session(self) -> SessionConfig:
        """What the UE and the gNB agree on."""
        return SessionConfig(
            recovery=self.recovery,
            delay=self.delay,
            ack_delay=self.ack_delay,
            has_lossy_acks=self.ack_loss > 0,
            report_period=self.report_period,
            is_predicted=self.predictor != "none",
            key_period=self.period,
        )

    def get_changed_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)

    def find_ineffective_options(self) -> dict[str, str]:
        """Return an error message for each changed option that the others leave without effect."""
        uses_acks = POLICIES[self.recovery].uses_acks
        ack_rule = f"with {format_parameter('recovery', self.recovery)}, which ignores them"
        has_horizon = self.delay > 0 or self.report_period > 1 or self.measurement_period > 1
        rules = {
            "period": (self.recovery == "periodic", "without `recovery='periodic'`"),
            "burst": (self.loss > 0, "without `loss`"),
            "ack_delay": (uses_acks, f"on acknowledgements {ack_rule}"),
            "ack_loss": (uses_acks, f"on acknowledgements {ack_rule}"),
            "downlink_snr": (self.rank == "auto", "without `rank='auto'`"),
            "predictor": (
                has_horizon or self.snr is not None,
                "without `delay`, `report_period`, `measurement_period` or `snr`",
            ),
        }
        changed = self.get_changed_options()
        return {
            name: f"{format_parameter(name, changed[name])} has no effect {condition}"
            for name, (is_effective, condition) in rules.items()
            if name in changed and not is_effective
        }

    def reject_ineffective_options(self) -> None:
        """Raise `SpecError` if an option has no effect."""
        if messages := self.find_ineffective_options():
            raise SpecError("; ".join(messages.values()))


def _convert_time(name: str, value: object, interval_ms: float | None) -> object:
    """Convert a time with a unit to slots. Any other value is left to the field's validation."""
    if not isinstance(value, str) or not (match := _TIME_PATTERN.fullmatch(value)):
        return value
    parameter = format_parameter(name, value)
    if not interval_ms:
        raise SpecError(
            f"{parameter} needs the time between slots, which the source does not state; "
            "add `slot_interval`, or give a number of slots"
        )
    slot_count = float(match[1]) * _MS_PER_UNIT[match[2]] / interval_ms
    if not math.isfinite(slot_count) or not math.isclose(slot_count, round(slot_count)):
        raise SpecError(
            f"{parameter} is {slot_count:g} slots of {interval_ms:g} ms, but a time must be a "
            "whole number of slots"
        )
    return round(slot_count)
