"""What all recovery policies share. Reports are numbered by `index`, from 0."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from csilink.codecs.base import Codec, Report
from csilink.link.config import SessionConfig


@dataclass(frozen=True, slots=True)
class Ack:
    """When report `index` was due, the newest report that the gNB had decoded was this one."""

    index: int
    last_decoded_index: int | None


@dataclass(frozen=True, slots=True)
class Header:
    """The fields of a transmission that recovery depends on.

    Attributes:
        index: That of the current report.
        key: Whether the first payload is a key report.
        reference: The policy's reference field, or 0 if none is sent.
        payload_count: The current report and any retransmitted before it.
    """

    index: int
    key: bool
    reference: int = 0
    payload_count: int = 1

    @property
    def first_index(self) -> int:
        """The index of the first payload."""
        return self.index + 1 - self.payload_count


@dataclass
class UeHistory:
    """The UE's memory of its reports.

    Attributes:
        state: The codec state if every report had arrived.
        states: The state after each report that may still be referenced, by index.
        reports: The reports that may still be retransmitted, by index.
        last_ack: The newest acknowledgement that has arrived.
        last_repair_index: The newest report that does not depend on its predecessor's arrival.
    """

    state: Any
    states: dict[int, Any] = field(default_factory=dict)
    reports: dict[int, Report] = field(default_factory=dict)
    last_ack: Ack = Ack(-1, None)
    last_repair_index: int = -1

    @property
    def has_unrepaired_loss(self) -> bool:
        """Whether the gNB is known to lack a report, and no repair has been sent since."""
        ack = self.last_ack
        return ack.last_decoded_index != ack.index and ack.index >= max(self.last_repair_index, 0)


@dataclass
class GnbHistory:
    """The gNB's memory of decoded reports.

    Attributes:
        state: The state after the newest decoded report, advanced to the present by `skip`.
        states: The state after each decoded report that may still be referenced, by index.
        last_decoded_index: The newest decoded report.
    """

    state: Any
    states: dict[int, Any] = field(default_factory=dict)
    last_decoded_index: int | None = None


class RecoveryPolicy:
    """Both halves of a policy. By default, each report builds on the previous one.

    A policy holds no state of its own, and keeps what it needs in the history of each end.

    Attributes:
        name: The value of `--recovery`.
        wire_value: The value of `Hello.recovery`.
        uses_acks: Whether acknowledgements affect the UE.
        ignores_state_mismatch: Whether the gNB decodes against a wrong state, and counts that.
    """

    name: ClassVar[str]
    wire_value: ClassVar[int]
    uses_acks: ClassVar[bool] = True
    ignores_state_mismatch: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            POLICIES[cls.name] = cls

    def __init__(self, codec: Codec[Any], config: SessionConfig) -> None:
        self.codec = codec
        self.config = config

    def count_reference_bits(self, reference: int, key: bool) -> int:
        """Return the size of the reference field, which counts as payload."""
        return 0

    # The UE's half.

    def select_state(self, history: UeHistory, index: int) -> tuple[Any, int]:
        """Return the state to encode report `index` against, and the reference that names it."""
        return history.state, 0

    def record_report(self, history: UeHistory, index: int, report: Report) -> list[Report]:
        """Note a report, whose state is `history.state`. Return all reports to transmit."""
        return [report]

    # The gNB's half.

    @property
    def max_payload_count(self) -> int:
        """The number of reports that one transmission can hold."""
        return 1

    @property
    def gnb_state_count(self) -> int:
        """The number of reports whose states the gNB keeps in `GnbHistory.states`."""
        return 0

    def is_decodable(self, header: Header, last_decoded_index: int | None) -> bool:
        """Return whether the gNB decodes a transmission that arrives."""
        if header.key:
            return True
        return last_decoded_index is not None and header.first_index <= last_decoded_index + 1

    def find_state(self, history: GnbHistory, header: Header) -> tuple[Any, int]:
        """Return the state for a decodable delta report, and how many payloads to pass over."""
        return history.state, 0


POLICIES: dict[str, type[RecoveryPolicy]] = {}  # by name; defining a policy adds it


def advance_state[State](codec: Codec[State], state: State, step_count: int) -> State:
    """Return the state after `step_count` report periods without a report."""
    for _ in range(step_count):
        state = codec.skip(state)[1]
    return state


def discard_before(entries: dict[int, Any], index: int) -> None:
    """Remove the entries before `index` from a dictionary whose keys ascend."""
    while entries and (oldest := next(iter(entries))) < index:
        del entries[oldest]


def count_gamma_bits(value: int) -> int:
    """Return the length of the Elias gamma code of `value` + 1."""
    return 2 * (value + 1).bit_length() - 1
