"""The database's one writer. It commits batches in a thread, and drops nothing on failure."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from csilink.errors import CsilinkError
from csilink_gnb.store import changes, deletion
from csilink_gnb.store.changes import SlotBatch
from csilink_gnb.store.database import StoreError, connect, convert_errors, write_backup
from csilink_gnb.store.lock import WriterLock

type Change[T] = Callable[[sqlite3.Connection], T]
log = logging.getLogger("csilink.gnb")

_COMMIT_DELAY_SECONDS = 0.03  # for the other workers' slots, unless a caller is waiting
_MAINTENANCE_SECONDS = 1
_RETRY_SECONDS = 0.25
_BUSY_TIMEOUT_MS = 250  # short, so that a locked database does not delay a shutdown
_MAX_QUEUED_BYTES = 16 << 20
_ROW_BYTES = 512  # the memory that one queued slot takes, without its matrices
_MAX_LOG_BYTES = 4 << 20


@dataclass
class _Transaction:
    batches: list[SlotBatch] = field(default_factory=list)
    changes: list[tuple[Change[Any], asyncio.Future[Any]]] = field(default_factory=list)
    byte_count: int = 0


class Writer:
    """Commits transactions in order. One that fails is retried, while `error` gives the cause."""

    def __init__(
        self, path: Path, lock: WriterLock, on_stored: Callable[[list[SlotBatch]], None]
    ) -> None:
        self.error: str | None = None
        self._path = path.resolve()
        self._file_status = self._path.stat()
        self._file_error: str | None = None
        self._file_lock = lock
        self._on_stored = on_stored
        self._db = connect(path, read_only=False)
        self._db.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
        self._db.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
        self._db.execute("PRAGMA secure_delete = FAST")
        self._db_lock = asyncio.Lock()
        self._transaction = _Transaction()
        self._is_due = asyncio.Event()
        self._has_capacity = asyncio.Event()
        self._has_capacity.set()
        self._commit_timer: asyncio.TimerHandle | None = None
        self._maintenance_time = 0.0
        self._deleted_runs: set[int] = set()
        self._is_closing = False

    def add_slots(self, batch: SlotBatch) -> None:
        """Queue slots for the next transaction."""
        transaction = self._transaction
        transaction.batches.append(batch)
        transaction.byte_count += _ROW_BYTES * len(batch.rows)
        transaction.byte_count += sum(2 * len(row.reconstruction) for row in batch.csi_rows)
        if transaction.byte_count >= _MAX_QUEUED_BYTES:
            self._has_capacity.clear()
            self._is_due.set()
        elif not self._commit_timer:
            loop = asyncio.get_running_loop()
            self._commit_timer = loop.call_later(_COMMIT_DELAY_SECONDS, self._is_due.set)

    async def wait_for_capacity(self) -> None:
        """Wait while too many slots are queued."""
        await self._has_capacity.wait()

    def submit_change[T](self, change: Change[T]) -> asyncio.Future[T]:
        """Run `change` after all slots queued so far. The future completes once it is on disk."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._transaction.changes.append((change, future))
        self._is_due.set()
        return future

    async def delete_runs(self, select_runs: Change[list[int]]) -> None:
        """Delete the runs that `select_runs` returns, even while a transaction keeps failing."""
        async with self._db_lock:
            await asyncio.to_thread(self._delete_runs, select_runs)

    def close(self) -> None:
        """Make `run` return after one more attempt to commit what is queued."""
        self._is_closing = True
        self._is_due.set()

    async def run(self) -> None:
        """Write until closed."""
        with suppress(StoreError):
            await self.delete_runs(lambda _db: [])  # completes a deletion that a crash interrupted
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAINTENANCE_SECONDS):
                    await self._is_due.wait()
            is_last = self._is_closing
            if not await self._commit_transaction(self._take_transaction()):
                break
        async with self._db_lock:
            self._db.close()

    def _take_transaction(self) -> _Transaction:
        transaction = self._transaction
        self._transaction = _Transaction()
        self._is_due.clear()
        self._has_capacity.set()
        if self._commit_timer:
            self._commit_timer.cancel()
            self._commit_timer = None
        return transaction

    async def _commit_transaction(self, transaction: _Transaction) -> bool:
        """Retry until it is committed, and return True, or until the writer is closed."""
        while True:
            try:
                async with self._db_lock:
                    results = await asyncio.to_thread(self._write_transaction, transaction)
                break
            except StoreError as error:
                if self.error != str(error):
                    log.error("%s; no slot is confirmed until that is resolved", error)
                self.error = str(error)
            if self._is_closing:
                return False
            await asyncio.sleep(_RETRY_SECONDS)
        if self.error:
            log.warning("the database is writable again")
        self.error = None
        self._on_stored(transaction.batches)
        for (_, future), result in zip(transaction.changes, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, CsilinkError):
                future.set_exception(result)
            else:
                future.set_result(result)
        return True

    def _write_transaction(self, transaction: _Transaction) -> list[Any]:
        """Return each change's result, or the `CsilinkError` that it raised."""
        if self._file_error:
            raise StoreError(self._file_error)
        results: list[Any] = []
        batches = [batch for batch in transaction.batches if batch.run not in self._deleted_runs]
        with convert_errors("write the database"):
            if time.monotonic() >= self._maintenance_time:
                # SQLite's automatic checkpoint ignores a full disk until the log has no space.
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._file_lock.fill_reserve()
                self._maintenance_time = time.monotonic() + _MAINTENANCE_SECONDS
            with self._db:
                if batches:
                    changes.add_slots(self._db, batches)
                for change, _ in transaction.changes:
                    try:
                        results.append(change(self._db))
                    except CsilinkError as error:
                        results.append(error)
        self._verify_file()
        return results

    def _verify_file(self) -> None:
        """Stop writing if the file was deleted or replaced, and save what it held."""
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), self._file_status):
                return
        rescue_path = self._path
        if os.path.lexists(rescue_path):
            rescue_path = Path(f"{self._path}.{time.strftime('%Y%m%d-%H%M%S')}.recovered")
        self._file_error = f"the database file {self._path} was deleted or replaced"
        try:
            with convert_errors(f"create {rescue_path.parent}"):
                rescue_path.parent.mkdir(parents=True, exist_ok=True)
            write_backup(self._db, rescue_path)
            self._file_error += f"; its content is saved as {rescue_path}; restart the gNB on it"
        except StoreError as error:
            self._file_error += f", and its content is lost: {error}"
        raise StoreError(self._file_error)

    def _delete_runs(self, select_runs: Change[list[int]]) -> None:
        if self._file_error:
            raise StoreError(self._file_error)
        with convert_errors("delete from the database"):
            if runs := select_runs(self._db):
                self._file_lock.release_reserve()
                deletion.mark_deleted(self._db, runs)
                self._deleted_runs.update(runs)
            deletion.purge_deleted(self._db)
