"""Assigning streams to workers, batching their messages, and replacing workers that exit."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from csilink_gnb.decoding import messages
from csilink_gnb.decoding.messages import DecodeJob, DecodeResult, WorkerConfig
from csilink_gnb.decoding.process import WorkerProcess
from csilink_gnb.errors import StreamError

log = logging.getLogger("csilink.gnb")

_BATCH_DELAY_SECONDS = 0.2  # a batch shares one wake-up, one commit and warm CPU caches
_MAX_BATCHES_IN_FLIGHT = 2
_MAX_STREAM_BYTES = 1 << 20  # queued or being decoded
_MAX_WORKER_BYTES = 16 << 20
_RESTART_DELAY_SECONDS = 1  # after a worker has failed to start
_ISOLATED_NICENESS = 5
_stream_ids = count()


@dataclass(eq=False)
class RemoteSession:
    """One stream's session in a worker, with the messages that are waiting for it.

    Attributes:
        on_result: Gets each job's result, in order.
        on_error: Gets the error that ends the session.
        needs_reconstructions: Says whether a subscriber expects them.
    """

    worker: Worker
    process: WorkerProcess
    on_result: Callable[[DecodeResult], None]
    on_error: Callable[[StreamError], None]
    needs_reconstructions: Callable[[], bool]
    stream_id: int = field(default_factory=_stream_ids.__next__)
    _messages: list[bytes] = field(default_factory=list)
    _queued_bytes: int = 0
    _pending_bytes: int = 0
    _pending_job_count: int = 0
    _needs_checkpoint: bool = False
    _has_progressed: asyncio.Event = field(default_factory=asyncio.Event)

    async def call_worker(self, request: messages.LoadCodec | messages.OpenSession) -> Any:
        """Send a request, and return its reply. A failed one ends the session."""
        future: asyncio.Future[Any] = asyncio.Future()

        def handle_reply(reply: object) -> None:
            if isinstance(reply, StreamError):
                self.on_error(reply)
                future.cancel()
            elif not future.cancelled():
                future.set_result(reply)

        self.process.send_request(request, handle_reply)
        return await future

    async def add_message(self, data: bytes, byte_count: int, is_urgent: bool) -> None:
        """Queue an Uplink whose slots take `byte_count` in memory. Wait if too much is pending."""
        worker = self.worker
        self._messages.append(data)
        self._queued_bytes += byte_count
        self._pending_bytes += byte_count
        worker.pending_bytes += byte_count
        is_worker_full = worker.pending_bytes > _MAX_WORKER_BYTES
        is_half_full = self._queued_bytes > _MAX_STREAM_BYTES // 2
        worker.schedule_session(self, is_urgent or is_half_full or is_worker_full)
        while self._pending_bytes > (0 if is_worker_full else _MAX_STREAM_BYTES):
            await self._wait_for_progress()

    async def flush_messages(self, needs_checkpoint: bool = False) -> None:
        """Wait until `on_result` has had the results of all queued messages."""
        if needs_checkpoint or self._messages:
            self._needs_checkpoint = needs_checkpoint
            self.worker.schedule_session(self, is_urgent=True)
        while self._pending_job_count or self._messages or self._needs_checkpoint:
            await self._wait_for_progress()

    async def _wait_for_progress(self) -> None:
        self._has_progressed.clear()
        await self._has_progressed.wait()

    def take_job(self) -> tuple[DecodeJob, int]:
        """Move the queued messages into a job. Return it with the byte count for `finish_job`."""
        job = DecodeJob(
            self.stream_id, self._messages, self._needs_checkpoint, self.needs_reconstructions()
        )
        byte_count = self._queued_bytes
        self._messages = []
        self._queued_bytes = 0
        self._needs_checkpoint = False
        self._pending_job_count += 1
        return job, byte_count

    def finish_job(self, result: DecodeResult | StreamError | None, byte_count: int) -> None:
        """Deliver the reply to the oldest pending job."""
        self._pending_bytes -= byte_count
        self.worker.pending_bytes -= byte_count
        self._pending_job_count -= 1
        self._has_progressed.set()
        if isinstance(result, StreamError):
            self.on_error(result)
        elif result:
            self.on_result(result)
            if result.error:
                self.on_error(result.error)

    async def close(self) -> None:
        """Deliver the remaining results, and free the session."""
        await self.flush_messages()
        self.worker.sessions.discard(self)
        self.process.send_request(messages.CloseSession(self.stream_id), lambda _reply: None)


class Worker:
    """A worker process that is restarted whenever it exits.

    Attributes:
        error: Why the process cannot start, if it cannot.
        waiting_count: The number of streams that are waiting for it to start.
    """

    def __init__(self, config: WorkerConfig, niceness: int = 0) -> None:
        self._start_process = partial(WorkerProcess, config, niceness)
        self.process = self._start_process()
        self.sessions: set[RemoteSession] = set()
        self.waiting_count = 0
        self.pending_bytes = 0
        self.error: StreamError | None = None
        self._scheduled: dict[RemoteSession, None] = {}  # an ordered set
        self._timer: asyncio.TimerHandle | None = None
        self._is_due = False
        self._batch_count = 0
        self.task = asyncio.create_task(self._supervise_process())

    @property
    def stream_count(self) -> int:
        """The number of streams that are assigned to this worker."""
        return len(self.sessions) + self.waiting_count

    async def _supervise_process(self) -> None:
        while True:
            self.process.startup.add_done_callback(self._record_startup)
            exit_error = await self.process.read_replies()
            for session in list(self.sessions):
                # No `WorkerExitError`, since a session without a request cannot be the cause.
                session.on_error(StreamError(exit_error.status, exit_error.message))
            log.warning("%s; starting another", self.process.startup.result() or exit_error)
            if self.process.startup.result():
                await asyncio.sleep(_RESTART_DELAY_SECONDS)
            self.process = self._start_process()

    def _record_startup(self, startup: asyncio.Future[StreamError | None]) -> None:
        self.error = startup.result()

    async def wait_until_ready(self) -> WorkerProcess:
        """Return the running process, or raise a `StreamError` after which a UE retries."""
        process = self.process
        self.waiting_count += 1
        try:
            error = await asyncio.shield(process.startup)
        finally:
            self.waiting_count -= 1
        if not process.is_ready:
            raise StreamError("UNAVAILABLE", f"a worker of the gNB cannot start: {error}")
        return process

    def schedule_session(self, session: RemoteSession, is_urgent: bool) -> None:
        """Include a session in the next batch, which goes out now if `is_urgent`."""
        self._scheduled[session] = None
        if is_urgent:
            self._send_batch()
        elif not self._timer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_BATCH_DELAY_SECONDS, self._send_batch)

    def _send_batch(self) -> None:
        self._is_due = self._batch_count >= _MAX_BATCHES_IN_FLIGHT
        if self._is_due:
            return
        if self._timer:
            self._timer.cancel()
            self._timer = None
        sessions = list(self._scheduled)
        self._scheduled.clear()
        if sessions:
            jobs, byte_counts = zip(*(session.take_job() for session in sessions), strict=True)
            self._batch_count += 1
            # A session of an earlier process has failed already, and gets no result.
            process = self.process if self.process.is_ready else sessions[0].process
            process.send_request(list(jobs), partial(self._finish_batch, sessions, byte_counts))

    def _finish_batch(
        self,
        sessions: Sequence[RemoteSession],
        byte_counts: Sequence[int],
        reply: list[DecodeResult | None] | StreamError,
    ) -> None:
        self._batch_count -= 1
        for index, session in enumerate(sessions):
            result = reply if isinstance(reply, StreamError) else reply[index]
            session.finish_job(result, byte_counts[index])
        if self._is_due:
            self._send_batch()


class WorkerPool:
    """`worker_count` regular workers, and up to as many isolated ones, which start on demand.

    Isolated workers run at a lower priority, and take the streams that would delay others.
    """

    def __init__(self, config: WorkerConfig, worker_count: int) -> None:
        self._config = config
        self.regular_workers = [Worker(config) for _ in range(worker_count)]
        self._isolated_workers: list[Worker] = []

    @property
    def workers(self) -> list[Worker]:
        """All workers that have been started."""
        return self.regular_workers + self._isolated_workers

    def select_worker(self, is_isolated: bool) -> Worker:
        """Return the worker with the fewest streams, preferring one that is running."""
        workers = self._isolated_workers if is_isolated else self.regular_workers
        if len(workers) < len(self.regular_workers) and all(w.stream_count for w in workers):
            workers.append(Worker(self._config, _ISOLATED_NICENESS))
        return min(workers, key=lambda worker: (bool(worker.error), worker.stream_count))

    async def close(self) -> None:
        """Kill all workers."""
        for worker in self.workers:
            worker.task.cancel()
        await asyncio.gather(*(worker.task for worker in self.workers), return_exceptions=True)
        for worker in self.workers:
            worker.process.kill_process()
