"""Encoding one UE's slots, and keeping them until the gNB has stored them."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from csilink.codecs.base import Codec
from csilink.link.config import SessionConfig
from csilink.link.feedback_channel import LossOutcome
from csilink.link.gnb_session import GnbSession, Reception
from csilink.link.ue_session import Observation, Transmitter
from csilink.metrics.slots import compute_metrics, get_scoring_key, replace_ground_truth
from csilink.v1 import feedback_pb2 as pb

# UEs can share a codec, which need not be thread-safe, and a restart encodes in another thread.
_codec_lock = threading.Lock()


@dataclass(slots=True)
class _BufferedSlot:
    """A slot's inputs, for a restart, and its serialized `pb.Slots`, for a replay."""

    observation: Observation
    outcome: LossOutcome
    data: bytes


class BufferedEncoder:
    """A `Transmitter` with a replay buffer. One thread appends while another reads and commits.

    Args:
        hello: The run's handshake.
        needs_reception: Whether to decode each slot as the gNB will. It is implied if the UE
            sends no ground truth, since it then scores its slots itself.

    Attributes:
        committed_slot: The oldest buffered slot. All earlier ones are stored.
        next_slot: The slot that `encode_slot` takes next.
        session_start: The slot at which the codec last started from its initial state.
    """

    def __init__(
        self, codec: Codec[Any], config: SessionConfig, hello: pb.Hello, needs_reception: bool
    ) -> None:
        self.committed_slot = 0
        self.next_slot = 0
        self._codec = codec
        self._config = config
        self._sends_ground_truth = not hello.own_figures
        self._mirror_hello = None
        if needs_reception or hello.own_figures:
            self._mirror_hello = pb.Hello.FromString(hello.SerializeToString())
            self._mirror_hello.own_figures = False
        self._slots: deque[_BufferedSlot] = deque()
        self._buffer_lock = threading.Lock()
        self._start_session()

    @property
    def unconfirmed_count(self) -> int:
        """The number of slots that are encoded, and not known to be stored."""
        return len(self._slots)

    def _start_session(self) -> None:
        self.session_start = self.committed_slot
        self._transmitter = Transmitter(self._codec, self._config)
        self._mirror = self._mirror_hello and GnbSession(
            self._codec, self._mirror_hello, self.session_start
        )

    def encode_slot(self, observation: Observation, outcome: LossOutcome) -> Reception | None:
        """Encode and buffer the next slot. Return the gNB's view of it, if that is computed."""
        with _codec_lock:
            data, reception = self._encode_message(observation, outcome)
            with self._buffer_lock:
                self._slots.append(_BufferedSlot(observation, outcome, data))
                self.next_slot += 1
        return reception

    def _encode_message(
        self, observation: Observation, outcome: LossOutcome
    ) -> tuple[bytes, Reception | None]:
        message = self._transmitter.send(observation, outcome)
        reception = self._mirror.receive(message) if self._mirror else None
        if self._mirror and reception and not self._sends_ground_truth:
            [metrics] = compute_metrics([reception], get_scoring_key(self._mirror))
            replace_ground_truth(message, metrics)
        return pb.Slots(slots=[message]).SerializeToString(), reception

    def read_messages(self, first_slot: int, max_count: int, max_bytes: int) -> list[bytes]:
        """Return the buffered slots from `first_slot` on, each as a serialized `pb.Slots`.

        The first of them is returned even if it exceeds `max_bytes`.
        """
        messages: list[bytes] = []
        with self._buffer_lock:
            start = first_slot - self.committed_slot
            for index in range(start, min(start + max_count, len(self._slots))):
                data = self._slots[index].data
                max_bytes -= len(data)
                if messages and max_bytes < 0:
                    break
                messages.append(data)
        return messages

    def commit_slots(self, next_slot: int) -> None:
        """Discard the slots before `next_slot`."""
        with self._buffer_lock:
            while self._slots and self.committed_slot < next_slot:
                self._slots.popleft()
                self.committed_slot += 1

    def restart_session(self) -> None:
        """Encode the buffered slots again, starting from the codec's initial state."""
        with _codec_lock:
            if self.session_start == self.committed_slot:
                return
            self._start_session()
            for slot in self._slots:
                slot.data, _ = self._encode_message(slot.observation, slot.outcome)
