"""One UE's stream to the gNB, which is reopened until all its slots are stored."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import grpc

from csilink.link.protocol import MAX_MESSAGE_BYTES, MAX_SLOTS_PER_MESSAGE
from csilink.v1 import feedback_pb2 as pb
from csilink.v1.feedback_pb2_grpc import FeedbackStub
from csilink_ue.encoder import BufferedEncoder
from csilink_ue.transport import Endpoint, RefusedError

log = logging.getLogger("csilink.ue")

_TRANSIENT_CODES = ("UNAVAILABLE", "CANCELLED")  # retried without limit
_FAILURE_CODES = ("DATA_LOSS", "INTERNAL", "UNKNOWN")  # retried up to _MAX_FAILURE_COUNT times
_MAX_FAILURE_COUNT = 3
_FAILURE_RESET_SLOTS = 100  # after this much progress, earlier failures no longer count
_RETRY_SECONDS = 0.25
_MAX_BATCH_BYTES = MAX_MESSAGE_BYTES // 8
_NO_SESSION = 2**64 - 1  # a session_start that no run has, so that the gNB requests a restart
_WRITE_ERRORS = (grpc.aio.AioRpcError, asyncio.InvalidStateError)


class _Status(NamedTuple):
    """How a stream ended. `was_announced` says whether it came from the gNB, as a Failure."""

    code: str
    details: str
    was_announced: bool = False


class StreamClient:
    """Sends an encoder's buffered slots. Its methods run in the background loop.

    Attributes:
        has_connected: Whether the gNB has ever sent a Welcome.
        last_error: Why the gNB was last unreachable.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        hello: pb.Hello,
        encoder: BufferedEncoder,
        confirm_interval: int,
        on_progress: Callable[[], None],
    ) -> None:
        self.has_connected = False
        self.last_error = "it has not answered"
        self._endpoint = endpoint
        self._hello = hello
        self._encoder = encoder
        self._confirm_interval = confirm_interval
        self._on_progress = on_progress
        self._has_work = asyncio.Event()
        self._is_connected = False
        self._is_closing = False
        self._needs_restart = False  # after a failure, which a replay would only repeat
        self._flush_slot = 0  # a Committed is requested for all slots before this one

    def request_send(self) -> None:
        """Send the slots that the encoder has buffered."""
        self._has_work.set()

    def request_flush(self) -> None:
        """Request a Committed for all slots that are encoded so far."""
        self._flush_slot = self._encoder.next_slot
        self._has_work.set()

    def request_close(self) -> None:
        """Make `run` return once all slots are stored."""
        self._is_closing = True
        self._has_work.set()

    async def run(self) -> None:
        """Stream until closed, or raise `RefusedError`."""
        name = self._hello.ue_id
        failure_count = 0
        last_failure_slot = 0
        is_outage_logged = False
        async with self._endpoint.open_async_channel() as channel:
            while True:
                status = await self._run_stream(FeedbackStub(channel))
                was_connected = self._is_connected
                self._is_connected = False
                if status.code == "OK":
                    return
                # Without a Failure, INTERNAL means that a write raced the loss of the connection.
                is_failure = status.code in _FAILURE_CODES and (
                    status.was_announced or status.code == "DATA_LOSS"
                )
                if is_failure:
                    progress = self._encoder.committed_slot - last_failure_slot
                    last_failure_slot += progress
                    failure_count = failure_count + 1 if progress < _FAILURE_RESET_SLOTS else 1
                is_retryable = status.code in _TRANSIENT_CODES + _FAILURE_CODES
                if not is_retryable or failure_count > _MAX_FAILURE_COUNT:
                    raise RefusedError(f"the gNB refused {name} ({status.code}): {status.details}")
                if self._is_closing and not self._encoder.unconfirmed_count:
                    return
                self.last_error = status.details
                self._needs_restart |= is_failure
                if not is_failure and (was_connected or not is_outage_logged):
                    log.warning("%s is waiting for the gNB: %s", name, status.details)
                    is_outage_logged = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_stream(self, stub: FeedbackStub) -> _Status:
        call = stub.Link(metadata=self._endpoint.metadata)
        try:
            with suppress(*_WRITE_ERRORS):
                if failure := await self._exchange_messages(call):
                    return _Status(failure.code, failure.message, was_announced=True)
            return _Status((await call.code()).name, await call.details())
        finally:
            call.cancel()

    async def _exchange_messages(self, call: Any) -> pb.Failure | None:
        encoder = self._encoder
        self._hello.first_slot = encoder.committed_slot
        self._hello.session_start = _NO_SESSION if self._needs_restart else encoder.session_start
        await call.write(pb.Uplink(hello=self._hello))
        sender = None
        try:
            while (reply := await call.read()) is not grpc.aio.EOF:
                if reply.HasField("failure"):
                    return pb.Failure(code=reply.failure.code, message=reply.failure.message)
                if sender:
                    encoder.commit_slots(reply.committed.next_slot)
                else:
                    encoder.commit_slots(reply.welcome.next_slot)
                    if not reply.welcome.resumed:
                        encoder.restart_session()
                    self._needs_restart = False
                    self._is_connected = True
                    self.has_connected = True
                    sender = asyncio.create_task(self._send_slots(call))
                self._on_progress()
        finally:
            if sender:
                sender.cancel()
        return None

    async def _send_slots(self, call: Any) -> None:
        next_slot = self._encoder.committed_slot
        confirmed_slot = next_slot  # up to which a Committed has been requested
        max_count = min(MAX_SLOTS_PER_MESSAGE, self._confirm_interval)
        with suppress(*_WRITE_ERRORS):
            while True:
                self._has_work.clear()
                messages = self._encoder.read_messages(next_slot, max_count, _MAX_BATCH_BYTES)
                next_slot += len(messages)
                needs_confirm = (
                    next_slot - confirmed_slot >= self._confirm_interval
                    or confirmed_slot < self._flush_slot <= next_slot
                )
                if messages or needs_confirm:
                    uplink = pb.Uplink(slots=pb.Slots(confirm=needs_confirm))
                    uplink.slots.MergeFromString(b"".join(messages))
                    confirmed_slot = next_slot if needs_confirm else confirmed_slot
                    await call.write(uplink)
                elif self._is_closing:
                    await call.done_writing()
                    return
                else:
                    await self._has_work.wait()
