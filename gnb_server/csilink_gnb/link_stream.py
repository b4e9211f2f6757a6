"""One UE's stream: it moves messages between gRPC, a worker's session and the writer."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from sqlite3 import Connection as Database
from typing import Any

import grpc

from csilink.errors import ProtocolError
from csilink.link.protocol import MAX_SLOTS_PER_MESSAGE
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.access import Access
from csilink_gnb.cell import Cell, Connection, RunKey
from csilink_gnb.decoding.messages import DecodeResult, LoadCodec, OpenSession
from csilink_gnb.decoding.pool import RemoteSession, WorkerPool
from csilink_gnb.decoding.process import WorkerExitError
from csilink_gnb.errors import StreamError, to_stream_error
from csilink_gnb.handshake import Context, format_run_settings, parse_uplink, read_hello
from csilink_gnb.store import changes
from csilink_gnb.store.changes import Checkpoint, OpenedRun
from csilink_gnb.store.writer import Writer
from csilink_gnb.subscriptions import Publisher

_MIN_ISOLATED_COEFFICIENTS = 1 << 14
_MIN_SLOT_BYTES = 4096  # counted against the queue limits, so that they also bound CPU time
_CLOSE_TIMEOUT_SECONDS = 1  # for the last slots to be stored, before the UE counts as gone
# Worker exits during which a run made no progress, after which it is isolated and then refused.
_ISOLATION_CRASH_COUNT = 3
_MAX_CRASH_COUNT = 6
_RETRYABLE_STATUSES = ("UNAVAILABLE", "DATA_LOSS", "INTERNAL")


@dataclass(frozen=True)
class LinkResources:
    """What all streams share."""

    access: Access
    cell: Cell
    pool: WorkerPool
    writer: Writer
    publisher: Publisher = field(default_factory=Publisher)
    crash_counts: Counter[RunKey] = field(default_factory=Counter)


class LinkStream:
    """Serves one call of `Feedback.Link`, from the moment of its construction."""

    def __init__(self, resources: LinkResources, context: Context) -> None:
        self.hello = pb.Hello()
        self._resources = resources
        self._context = context
        self._connection: Connection | None = None
        self._session: RemoteSession | None = None
        self._next_slot = 0  # that the session expects
        self._first_new_slot = 0  # earlier slots are replays, which are stored already
        self._checkpoint: Checkpoint | None = None
        self._is_isolated = False
        self._is_slow = False
        self._error: StreamError | None = None
        self._task = asyncio.create_task(self._serve_stream())

    @property
    def _key(self) -> RunKey:
        return RunKey(self.hello.ue_id, self.hello.run_id)

    def abort_stream(self, error: StreamError) -> None:
        """End the stream with `error`, unless it has an earlier one."""
        self._error = self._error or error
        self._task.cancel()

    async def wait_until_closed(self) -> StreamError | None:
        """Wait for the stream's end, release all that it holds, and return its error."""
        await asyncio.wait([self._task])
        if self._session:
            await self._session.close()
        exception = None if self._task.cancelled() else self._task.exception()
        error = self._error or (to_stream_error(exception) if exception else None)
        if isinstance(error, WorkerExitError):
            self._resources.crash_counts[self._key] += 1
        if self._connection:
            has_ended = not error or error.status not in _RETRYABLE_STATUSES
            await self._close_connection(self._connection, has_ended)
        return error

    async def _serve_stream(self) -> None:
        resources = self._resources
        self.hello = hello = await read_hello(self._context, resources.access)
        settings = format_run_settings(hello)
        crash_count = resources.crash_counts[self._key]
        if crash_count >= _MAX_CRASH_COUNT:
            message = f"{hello.codec} has crashed the gNB's worker process {crash_count} times"
            raise StreamError("FAILED_PRECONDITION", message)
        is_large = math.prod(hello.shape) >= _MIN_ISOLATED_COEFFICIENTS
        self._is_isolated = is_large or crash_count >= _ISOLATION_CRASH_COUNT
        session = self._session = await self._assign_worker()
        codec = await session.call_worker(LoadCodec(hello.SerializeToString()))

        connection = Connection(self._key, codec.memory_bytes, self.abort_stream)
        await resources.cell.admit_connection(connection)
        self._connection = connection
        run = await resources.writer.submit_change(
            partial(changes.open_run, hello=hello, codec_spec=codec.spec, settings=settings)
        )
        connection.run = run.run
        self._first_new_slot = run.next_slot
        if await self._open_session(session, run):
            assert run.checkpoint
            welcome = pb.Welcome(next_slot=run.checkpoint.next_slot, resumed=True)
        else:
            await resources.writer.submit_change(partial(changes.restart_session, run=run.run))
            welcome = pb.Welcome(next_slot=run.next_slot)
        self._next_slot = welcome.next_slot
        await self._write_message(pb.Downlink(welcome=welcome))
        await self._receive_slots(connection)

    async def _assign_worker(self) -> RemoteSession:
        worker = self._resources.pool.select_worker(self._is_isolated)
        process = await worker.wait_until_ready()
        session = RemoteSession(
            worker, process, self._handle_result, self.abort_stream, self._needs_reconstructions
        )
        worker.sessions.add(session)
        return session

    async def _open_session(self, session: RemoteSession, run: OpenedRun) -> bool:
        request = OpenSession(session.stream_id, self.hello.SerializeToString(), run)
        return bool(await session.call_worker(request))

    async def _receive_slots(self, connection: Connection) -> None:
        resources = self._resources
        slot_bytes = max(8 * math.prod(self.hello.shape), _MIN_SLOT_BYTES)
        context: Any = self._context
        while (data := await context.read()) is not grpc.aio.EOF:
            message = parse_uplink(data)
            slots = message.slots
            slot_count = len(slots.slots)
            if not message.HasField("slots") or slot_count > MAX_SLOTS_PER_MESSAGE:
                raise ProtocolError(
                    f"after the handshake, each message holds up to {MAX_SLOTS_PER_MESSAGE} slots"
                )
            if self._is_slow and not self._is_isolated:
                await self._move_to_isolated_worker(connection.run)
            assert self._session
            byte_count = max(len(data), max(slot_count, 1) * slot_bytes)
            has_subscribers = bool(resources.publisher.find_subscribers(connection.key.ue_id))
            await self._session.add_message(data, byte_count, has_subscribers and not slots.confirm)
            if slots.confirm:
                await self._confirm_slots(connection.run, self.hello.HasField("session_start"))
            await resources.writer.wait_for_capacity()
        await self._confirm_slots(connection.run, needs_checkpoint=False)  # no slot follows

    async def _take_checkpoint(self, is_needed: bool) -> Checkpoint | None:
        """Wait for all results, and return the session's checkpoint if one can be made."""
        assert self._session
        self._checkpoint = None
        await self._session.flush_messages(is_needed)
        checkpoint = self._checkpoint
        self._checkpoint = None
        return checkpoint

    async def _confirm_slots(self, run: int, needs_checkpoint: bool) -> None:
        checkpoint = await self._take_checkpoint(needs_checkpoint)

        def save_checkpoint(db: Database) -> None:
            if checkpoint:
                changes.save_checkpoint(db, run, checkpoint)

        await self._resources.writer.submit_change(save_checkpoint)
        await self._write_message(pb.Downlink(committed=pb.Committed(next_slot=self._next_slot)))

    async def _move_to_isolated_worker(self, run: int) -> None:
        """Continue in another process. A session that cannot be serialized stays where it is."""
        self._is_isolated = True
        old_session = self._session
        assert old_session
        if checkpoint := await self._take_checkpoint(is_needed=True):
            await old_session.close()
            self._session = await self._assign_worker()
            opened_run = OpenedRun(run, self._first_new_slot, checkpoint)
            if not await self._open_session(self._session, opened_run):
                raise StreamError("UNAVAILABLE", "the session could not move to another worker")

    async def _write_message(self, message: pb.Downlink) -> None:
        try:
            await self._context.write(message.SerializeToString())
        except Exception:  # gRPC raises one of several private types
            raise StreamError("UNAVAILABLE", "the UE has disconnected") from None

    def _needs_reconstructions(self) -> bool:
        subscribers = self._resources.publisher.find_subscribers(self.hello.ue_id)
        return any(subscriber.needs_reconstructions for subscriber in subscribers)

    def _handle_result(self, result: DecodeResult) -> None:
        resources = self._resources
        self._next_slot = result.next_slot
        self._checkpoint = result.checkpoint
        self._is_slow |= result.is_slow
        if result.batch and self._connection:
            self._connection.snapshot = result.snapshot
            resources.writer.add_slots(result.batch)
            resources.publisher.publish_slots(self.hello, result.batch, result.reconstructions)
            if resources.crash_counts:
                resources.crash_counts.pop(self._key, None)

    async def _close_connection(self, connection: Connection, has_ended: bool) -> None:
        def close_run(db: Database) -> None:
            if connection.snapshot:
                changes.save_snapshot(db, connection.run, connection.snapshot)
            if has_ended:
                changes.close_runs(db, [connection.run])
                changes.delete_checkpoint(db, connection.run)

        stored = self._resources.writer.submit_change(close_run)
        await asyncio.wait([stored], timeout=_CLOSE_TIMEOUT_SECONDS)
        self._resources.cell.remove_connection(connection, has_ended)
