"""Which UEs are connected or expected to reconnect, and what the cell has carried recently."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from threading import Lock
from typing import Literal, NamedTuple

from csilink.metrics.slots import MetricAccumulator
from csilink_gnb.errors import StreamError
from csilink_gnb.store.changes import SLOT_COLUMNS, SlotBatch
from csilink_gnb.store.schema import Snapshot

type RunState = Literal["connected", "reconnecting", "ended"]

RECONNECT_TIMEOUT_SECONDS = 60
_RATE_WINDOW_SECONDS = 3
_KIND_INDEX = SLOT_COLUMNS.index("kind")
_BITS_INDEX = SLOT_COLUMNS.index("bits")


class RunKey(NamedTuple):
    """Identifies a run even before the database has numbered it."""

    ue_id: str
    run_id: str


class Rates(NamedTuple):
    """Per wall-clock second, over the last few. `loss` is the fraction of reports lost."""

    reports_per_second: float
    bits_per_second: float
    loss: float | None


@dataclass
class Counters:
    """What this process has stored. Of a warm-up slot, `metrics` counts only the bits."""

    metrics: MetricAccumulator = field(default_factory=MetricAccumulator)
    kinds: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Connection:
    """An admitted stream. `run` is 0 until the database has numbered it."""

    key: RunKey
    memory_bytes: int
    abort_stream: Callable[[StreamError], None]
    run: int = 0
    snapshot: Snapshot | None = None
    is_closed: asyncio.Event = field(default_factory=asyncio.Event)


class _Commit(NamedTuple):
    time: float
    report_count: int
    lost_count: int
    bits: int


class _Disconnection(NamedTuple):
    run: int
    deadline: float


class Cell:
    """The event loop modifies it, and any thread may call its `get_` methods."""

    def __init__(self, max_ue_count: int, max_memory_bytes: int) -> None:
        self.connections: dict[str, Connection] = {}
        self._max_ue_count = max_ue_count
        self._max_memory_bytes = max_memory_bytes
        self._memory_bytes = 0
        self._disconnections: dict[RunKey, _Disconnection] = {}
        self._counters = Counters()
        self._recent_commits: deque[_Commit] = deque()
        self._statistics_lock = Lock()

    async def admit_connection(self, connection: Connection) -> None:
        """Add a stream. It replaces an older one of the same run, which the UE has abandoned."""
        ue_id = connection.key.ue_id
        while old := self.connections.get(ue_id):
            if old.key != connection.key:
                raise StreamError(
                    "ALREADY_EXISTS", f"a UE with the id {ue_id} is connected already"
                )
            old.abort_stream(
                StreamError("UNAVAILABLE", "a newer stream of this run replaces this one")
            )
            await old.is_closed.wait()
        if len(self.connections) >= self._max_ue_count:
            message = f"the gNB has its limit of {self._max_ue_count} UEs (--max-ues)"
            raise StreamError("RESOURCE_EXHAUSTED", message)
        if self._memory_bytes + connection.memory_bytes > self._max_memory_bytes:
            raise StreamError(
                "RESOURCE_EXHAUSTED",
                f"this UE's states need up to {connection.memory_bytes / 2**20:.1f} MB, but "
                f"{self._memory_bytes / 2**20:.1f} of the gNB's {self._max_memory_bytes >> 20} MB "
                "are reserved (--max-memory)",
            )
        self.connections[ue_id] = connection
        self._memory_bytes += connection.memory_bytes

    def remove_connection(self, connection: Connection, has_ended: bool) -> None:
        """Remove an admitted stream. Unless its run has ended, the UE is expected to reconnect."""
        if connection.run and has_ended:
            self._disconnections.pop(connection.key, None)
        elif connection.run:
            self.expect_reconnect(connection.key, connection.run)
        del self.connections[connection.key.ue_id]
        self._memory_bytes -= connection.memory_bytes
        connection.is_closed.set()

    def expect_reconnect(self, key: RunKey, run: int) -> None:
        """Treat a run as active until `RECONNECT_TIMEOUT_SECONDS` from now."""
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        self._disconnections[key] = _Disconnection(run, deadline)

    def pop_expired_runs(self) -> list[int]:
        """Forget and return the runs whose UEs have not reconnected in time."""
        keys = [key for key in self._disconnections if self.get_run_state(key) == "ended"]
        return [self._disconnections.pop(key).run for key in keys]

    def get_run_state(self, key: RunKey) -> RunState:
        """Return whether a run can still receive slots."""
        connection = self.connections.get(key.ue_id)
        if connection and connection.key == key:
            return "connected"
        disconnection = self._disconnections.get(key)
        if disconnection and time.monotonic() < disconnection.deadline:
            return "reconnecting"
        return "ended"

    def count_reconnecting_runs(self) -> int:
        """Return the number of runs that are waiting for their UEs."""
        return sum(self.get_run_state(key) == "reconnecting" for key in list(self._disconnections))

    def count_stored_slots(self, batches: Sequence[SlotBatch]) -> None:
        """Add the slots of one transaction to the counters and rates."""
        rows = [row for batch in batches for row in batch.rows]
        kinds = Counter([row[_KIND_INDEX] for row in rows])
        bits = sum([row[_BITS_INDEX] for row in rows])
        now = time.monotonic()
        with self._statistics_lock:
            metrics = self._counters.metrics
            total_bits = metrics.totals.get("bits", 0) + bits
            metrics.add_accumulators(batch.metrics for batch in batches)
            if rows:
                metrics.totals["bits"] = total_bits
            self._counters.kinds.update(kinds)
            commits = self._recent_commits
            commits.append(_Commit(now, len(rows) - kinds["idle"], kinds["lost"], bits))
            while commits[0].time < now - _RATE_WINDOW_SECONDS:
                commits.popleft()

    def get_counters(self) -> Counters:
        """Return a copy of the counters."""
        with self._statistics_lock:
            return deepcopy(self._counters)

    def get_rates(self) -> Rates:
        """Return the current rates."""
        start = time.monotonic() - _RATE_WINDOW_SECONDS
        with self._statistics_lock:
            commits = [commit for commit in self._recent_commits if commit.time >= start]
        report_count = sum(commit.report_count for commit in commits)
        lost_count = sum(commit.lost_count for commit in commits)
        return Rates(
            reports_per_second=report_count / _RATE_WINDOW_SECONDS,
            bits_per_second=sum(commit.bits for commit in commits) / _RATE_WINDOW_SECONDS,
            loss=lost_count / report_count if report_count else None,
        )
