"""One UE's run at a gNB, driven from an ordinary thread. `connect` and `csilink ue` share it."""

import json
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from csilink.codecs.base import Codec
from csilink.csi.format import ReportFormat
from csilink.errors import CsilinkError
from csilink.link.feedback_channel import draw_loss_outcomes
from csilink.link.gnb_session import Reception
from csilink.link.protocol import validate_id
from csilink.link.ue_session import Observation
from csilink.pipeline.builder import make_run_hello
from csilink.pipeline.config import PipelineConfig
from csilink.v1 import feedback_pb2 as pb
from csilink_ue.client import StreamClient
from csilink_ue.encoder import BufferedEncoder
from csilink_ue.transport import Endpoint, GnbUnavailableError, get_event_loop, start_coroutine

_BUFFER_BYTES = 256 << 20  # for the unconfirmed slots of all UEs of a run
_BUFFER_BYTES_PER_COEFFICIENT = 16  # the observation and the message
_MIN_BUFFER_SLOTS = 16
_MAX_BUFFER_SLOTS = 1024
_MAX_NOTE_LENGTH = 256


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What the UEs that are started together share.

    Attributes:
        seed: Selects the losses, together with each UE's sequence number.
        settings: Stored with each run, in addition to the pipeline's options and the seed.
        ue_count: The number of UEs among which the memory for replay buffers is divided.
    """

    endpoint: Endpoint
    codec: Codec[Any]
    report_format: ReportFormat
    pipeline_config: PipelineConfig
    seed: int
    sends_ground_truth: bool
    note: str
    settings: Mapping[str, Any]
    ue_count: int = 1

    @property
    def buffer_slot_count(self) -> int:
        """The number of unconfirmed slots that each UE can keep."""
        slot_bytes = _BUFFER_BYTES_PER_COEFFICIENT * math.prod(self.codec.shape)
        slot_count = _BUFFER_BYTES // (self.ue_count * slot_bytes)
        return min(max(slot_count, _MIN_BUFFER_SLOTS), _MAX_BUFFER_SLOTS)

    def make_hello(self, ue_id: str, sequence: int) -> pb.Hello:
        """Return the handshake of a new run."""
        validate_id("UE id", ue_id)
        options = self.pipeline_config.get_changed_options()
        hello = make_run_hello(self.codec, self.report_format, self.pipeline_config)
        hello.ue_id = ue_id
        hello.run_id = uuid.uuid4().hex
        hello.own_figures = not self.sends_ground_truth
        words = [self.note, f"seed={self.seed}", *(f"{k}={v}" for k, v in options.items())]
        hello.note = " ".join(words).strip()[:_MAX_NOTE_LENGTH]
        settings = {**self.settings, "seed": self.seed, "sequence": sequence}
        hello.settings = json.dumps(settings | self.pipeline_config.model_dump())
        return hello


class UeLink:
    """Encodes slots in the caller's thread, while the background loop sends them.

    Args:
        progress: Set whenever the gNB confirms slots or the stream ends. Links can share one.
    """

    def __init__(
        self,
        config: RunConfig,
        ue_id: str,
        sequence: int,
        progress: threading.Event,
        needs_reception: bool = False,
    ) -> None:
        hello = config.make_hello(ue_id, sequence)
        session_config = config.pipeline_config.session
        self.ue_id = ue_id
        self.encoder = BufferedEncoder(config.codec, session_config, hello, needs_reception)
        self._address = config.endpoint.address
        self._capacity = config.buffer_slot_count
        self._progress = progress
        self._outcomes = draw_loss_outcomes(config.pipeline_config, config.seed, sequence)
        self._next_outcome = next(self._outcomes)
        self._loop = get_event_loop()
        self._client = StreamClient(
            config.endpoint, hello, self.encoder, self._capacity // 2, progress.set
        )
        self._future: Future[None] = start_coroutine(self._client.run())
        self._future.add_done_callback(lambda _future: progress.set())

    @property
    def is_finished(self) -> bool:
        """Whether the stream has ended, after `request_close` or with an error."""
        return self._future.done()

    @property
    def can_send(self) -> bool:
        """Whether the gNB has admitted the UE, and the replay buffer has space."""
        return self._client.has_connected and self.encoder.unconfirmed_count < self._capacity

    def encode_observation(self, observation: Observation) -> Reception | None:
        """Encode and buffer the next slot. After an error, its number stays unused."""
        reception = self.encoder.encode_slot(observation, self._next_outcome)
        self._next_outcome = next(self._outcomes)
        return reception

    def request_send(self) -> None:
        """Send the buffered slots in the background, in as few messages as possible."""
        self._loop.call_soon_threadsafe(self._client.request_send)

    def request_flush(self) -> None:
        """Ask the gNB to confirm all slots so far."""
        self._loop.call_soon_threadsafe(self._client.request_flush)

    def request_close(self) -> None:
        """End the run once the gNB has confirmed all slots."""
        self._loop.call_soon_threadsafe(self._client.request_close)

    def cancel(self) -> None:
        """Abandon the stream."""
        self._future.cancel()

    def raise_stream_error(self) -> None:
        """Raise the error that has ended the stream, if any."""
        if self._future.done() and not self._future.cancelled():
            self._future.result()

    def wait_until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        """Wait for `condition`, or raise the stream's error. It needs `progress` to itself."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            self._progress.clear()
            is_finished = self.is_finished
            self.raise_stream_error()
            if condition():
                return
            if is_finished:
                raise CsilinkError(f"the run of {self.ue_id} is closed")
            if not self._progress.wait(deadline and max(deadline - time.monotonic(), 0)):
                raise GnbUnavailableError(
                    f"{self.ue_id} has waited {timeout:g} s for the gNB at {self._address}, with "
                    f"{self.encoder.unconfirmed_count} unconfirmed slots: {self._client.last_error}"
                )
