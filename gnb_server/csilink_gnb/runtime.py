"""The running gNB, as the web layer sees it. The synchronous methods are safe in any thread."""

import asyncio
import logging
import sqlite3
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from csilink.errors import CsilinkError
from csilink_gnb.cell import RECONNECT_TIMEOUT_SECONDS, Cell, Counters, Rates, RunKey, RunState
from csilink_gnb.decoding.pool import WorkerPool
from csilink_gnb.store import changes
from csilink_gnb.store.database import StoreError, copy_database
from csilink_gnb.store.queries import Reader
from csilink_gnb.store.schema import Snapshot
from csilink_gnb.store.writer import Writer

log = logging.getLogger("csilink.gnb")

_SECONDS_PER_DAY = 86_400
_EXPIRY_INTERVAL_SECONDS = 10
_RECENT_UPDATE_SECONDS = 5


class RunActiveError(CsilinkError):
    """A run cannot be deleted, because its UE is connected or is expected to reconnect."""


class ReadOnlyError(CsilinkError):
    """The gNB was started with --read-only."""


@dataclass
class Runtime:
    """The parts of one gNB. With --read-only it has no writer, workers or gRPC address."""

    database_path: Path
    reader: Reader
    cell: Cell
    writer: Writer | None = None
    pool: WorkerPool | None = None
    grpc_address: str | None = None
    stores_csi: bool = False
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_read_only(self) -> bool:
        """Whether the gNB only browses its database."""
        return self.writer is None

    @property
    def worker_count(self) -> int:
        """The value of --workers."""
        return len(self.pool.regular_workers) if self.pool else 0

    @property
    def connected_count(self) -> int:
        """The number of open streams."""
        return len(self.cell.connections)

    @property
    def reconnecting_count(self) -> int:
        """The number of runs that are waiting for their UEs."""
        return self.cell.count_reconnecting_runs()

    @property
    def error(self) -> str | None:
        """Why the gNB cannot decode and store reports, if it cannot."""
        if self.writer and self.writer.error:
            return self.writer.error
        if self.pool and all(worker.error for worker in self.pool.regular_workers):
            return f"no worker can start: {self.pool.regular_workers[0].error}"
        return None

    def get_run_state(self, run: sqlite3.Row) -> RunState:
        """Return the state of a row of `runs`. Without the writer, it is inferred from the row."""
        if not self.is_read_only:
            return self.cell.get_run_state(RunKey(run["ue"], run["run_id"]))
        age = time.time() - run["updated"]
        if not run["is_open"] or age > RECONNECT_TIMEOUT_SECONDS:
            return "ended"
        return "connected" if age < _RECENT_UPDATE_SECONDS else "reconnecting"

    def get_latest_snapshot(self, run: int) -> Snapshot | None:
        """Return the latest matrices of a connected run."""
        connections = list(self.cell.connections.values())
        return next((c.snapshot for c in connections if c.run == run), None)

    def get_rates(self) -> Rates:
        """Return the cell's rates per wall-clock second."""
        return self.cell.get_rates()

    def get_counters(self) -> Counters:
        """Return what this process has stored."""
        return self.cell.get_counters()

    def get_worker_pids(self) -> list[int]:
        """Return the process ids of the running workers."""
        workers = self.pool.workers if self.pool else []
        return [worker.process.pid for worker in workers if worker.process.is_ready]

    async def delete_run(self, run: int) -> None:
        """Delete a run that has ended, and return its space to the file system."""

        def select_run(db: sqlite3.Connection) -> list[int]:
            row = db.execute("SELECT * FROM runs WHERE run = ?", [run]).fetchone()
            state = self.get_run_state(row) if row else "ended"
            if state == "connected":
                raise RunActiveError(f"run {run} is still connected; stop the UE first")
            if state == "reconnecting":
                raise RunActiveError(
                    f"run {run} is waiting for its UE to reconnect; it ends after "
                    f"{RECONNECT_TIMEOUT_SECONDS} s without a connection"
                )
            return [run] if row else []

        if self.writer is None:
            raise ReadOnlyError("this gNB was started with --read-only")
        await asyncio.shield(self.writer.delete_runs(select_run))

    async def write_backup(self, path: Path) -> None:
        """Write a consistent copy of the database as one file."""
        await asyncio.to_thread(copy_database, self.database_path, path)

    async def expire_runs(self, retention_days: float | None) -> None:
        """Keep closing the runs whose UEs are gone, and deleting those past their retention."""
        assert self.writer
        while True:
            if runs := self.cell.pop_expired_runs():
                self.writer.submit_change(partial(changes.close_runs, runs=runs))
            if retention_days is not None:
                select_runs = partial(self._select_old_runs, retention_days * _SECONDS_PER_DAY)
                try:
                    await asyncio.shield(self.writer.delete_runs(select_runs))
                except StoreError as error:
                    log.warning("--keep-days: %s", error)
            await asyncio.sleep(_EXPIRY_INTERVAL_SECONDS)

    def _select_old_runs(self, min_age_seconds: float, db: sqlite3.Connection) -> list[int]:
        rows = db.execute("SELECT * FROM runs WHERE updated < ?", [time.time() - min_age_seconds])
        return [row["run"] for row in rows if self.get_run_state(row) == "ended"]
