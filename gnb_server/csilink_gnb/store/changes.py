"""Every statement that adds to or updates the database. The caller holds the transaction."""

import json
import time
from collections.abc import Collection, Sequence
from itertools import batched, chain
from operator import itemgetter
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

from csilink.csi.quantity import Quantity
from csilink.errors import ProtocolError
from csilink.metrics.slots import MetricAccumulator, SlotMetrics
from csilink.metrics.table import METRICS, PER_SLOT_METRICS, Aggregation
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.store.schema import (
    BLOCK_COLUMN_NAMES,
    BLOCK_SLOTS,
    MERGE_COLUMNS,
    SNAPSHOT_DTYPE,
    Snapshot,
)

_METRIC_COLUMNS = [metric.column for metric in PER_SLOT_METRICS]
SLOT_COLUMNS = ("run", "slot", "kind", "in_sync", *_METRIC_COLUMNS)
_get_metric_values = itemgetter(*_METRIC_COLUMNS)
_ROWS_PER_INSERT = 32  # one statement for many rows, since each releases and reacquires the GIL
_INSERT_SLOTS = f"INSERT INTO slots ({', '.join(f'"{name}"' for name in SLOT_COLUMNS)}) VALUES "
_ROW_PLACEHOLDERS = f"({', '.join('?' * len(SLOT_COLUMNS))})"
_UPDATE_TOTALS = ", ".join(
    f"{metric.column}_total = max({metric.column}_total, ?)"
    if metric.aggregation is Aggregation.MAX
    else f"{metric.column}_total = {metric.column}_total + ?"
    for metric in METRICS
)
_UPDATE_COUNTS = ", ".join(f"{m.column}_count = {m.column}_count + ?" for m in METRICS)
# A restart counts once a slot has been stored after it, since only then has it changed a result.
_UPDATE_RUN = (
    f"UPDATE runs SET {_UPDATE_TOTALS}, {_UPDATE_COUNTS}, slots = slots + ?, "
    "restarts = restarts + (next_slot = session_start AND next_slot > 0), "
    "stored_slots = stored_slots + ?, next_slot = ?, updated = ? WHERE run = ?"
)
_INSERT_BLOCKS = (
    f"INSERT INTO blocks (run, {BLOCK_COLUMN_NAMES}) SELECT run, {MERGE_COLUMNS} FROM singles "
    f"WHERE run = ? AND slot >= ? AND slot < ? GROUP BY slot / {BLOCK_SLOTS}"
)


class Checkpoint(NamedTuple):
    """A serialized `GnbSessionState`, or None for the initial state, that expects `next_slot`."""

    next_slot: int
    state: bytes | None


class OpenedRun(NamedTuple):
    """A run's number, its first slot that is not stored, and where it can be resumed exactly."""

    run: int
    next_slot: int
    checkpoint: Checkpoint | None


class CsiRow(NamedTuple):
    """A row of the table `csi`."""

    run: int
    slot: int
    reconstruction: bytes
    ground_truth: bytes | None


class SlotBatch(NamedTuple):
    """One or more consecutive slots of a run. Each of `rows` has the `SLOT_COLUMNS`."""

    run: int
    next_slot: int
    rows: list[tuple[Any, ...]]
    metrics: MetricAccumulator
    csi_rows: Sequence[CsiRow]

    @classmethod
    def from_metrics(
        cls, run: int, slots: Sequence[SlotMetrics], csi_rows: Sequence[CsiRow] = ()
    ) -> Self:
        """Convert scored slots to rows."""
        rows = [(run, s.slot, s.kind, s.in_sync, *_get_metric_values(s.values)) for s in slots]
        return cls(run, slots[-1].slot + 1, rows, MetricAccumulator().add_slots(slots), csi_rows)


def open_run(db: Connection, hello: pb.Hello, codec_spec: str, settings: str = "{}") -> OpenedRun:
    """Create the run of a handshake, or reopen it. `settings` is a JSON object."""
    identity = {
        "codec": codec_spec,
        "fingerprint": hello.fingerprint,
        "shape": json.dumps(list(hello.shape)),
        "axes": json.dumps(list(hello.axes)),
    }
    select = "SELECT * FROM runs WHERE ue = ? AND run_id = ?"
    run = db.execute(select, (hello.ue_id, hello.run_id)).fetchone()
    if run is None:
        now = time.time()
        values = identity | {
            "ue": hello.ue_id,
            "run_id": hello.run_id,
            "note": hello.note,
            "scored_by": "ue" if hello.own_figures else "gnb",
            "quantity": Quantity.from_axes(tuple(hello.axes)).value,
            "settings": settings,
            "started": now,
            "updated": now,
            "next_slot": hello.first_slot,
            "session_start": hello.first_slot,
        }
        [run] = db.execute(
            f"INSERT INTO runs ({', '.join(values)}) VALUES (:{', :'.join(values)}) RETURNING *",
            values,
        )
    if any(run[name] != value for name, value in identity.items()):
        raise ProtocolError(f"run {hello.run_id} began with another codec, model or shape")
    if run["next_slot"] < hello.first_slot:
        raise ProtocolError(
            f"run {hello.run_id} needs slot {run['next_slot']}, which the UE no longer has"
        )
    db.execute("UPDATE runs SET is_open = 1 WHERE run = ?", [run["run"]])
    is_same_session = (
        hello.HasField("session_start")
        and hello.session_start == run["session_start"]
        and settings == run["settings"]
    )
    select = "SELECT next_slot, state FROM checkpoints WHERE run = ?"
    stored = db.execute(select, [run["run"]]).fetchone()
    checkpoint = Checkpoint(*stored) if stored else Checkpoint(run["session_start"], None)
    can_resume = is_same_session and checkpoint.next_slot >= hello.first_slot
    return OpenedRun(run["run"], run["next_slot"], checkpoint if can_resume else None)


def restart_session(db: Connection, run: int) -> None:
    """Record that the run continues from the codec's initial state."""
    db.execute("UPDATE runs SET session_start = next_slot WHERE run = ?", [run])
    delete_checkpoint(db, run)


def close_runs(db: Connection, runs: Collection[int]) -> None:
    """Record that no UE is expected to reconnect to these runs."""
    db.executemany("UPDATE runs SET is_open = 0 WHERE run = ?", [[run] for run in runs])


def add_slots(db: Connection, batches: Sequence[SlotBatch]) -> None:
    """Append slots, and update their runs' totals and block summaries."""
    now = time.time()
    run_updates = []
    block_ranges = []
    for batch in batches:
        metrics = batch.metrics
        totals = [metrics.totals.get(metric.column, 0) for metric in METRICS]
        counts = [metrics.counts.get(metric.column, 0) for metric in METRICS]
        progress = (metrics.slot_count, len(batch.rows), batch.next_slot, now, batch.run)
        run_updates.append((*totals, *counts, *progress))
        first_block = (batch.next_slot - len(batch.rows)) // BLOCK_SLOTS
        end_block = batch.next_slot // BLOCK_SLOTS
        if first_block < end_block:
            block_ranges.append((batch.run, first_block * BLOCK_SLOTS, end_block * BLOCK_SLOTS))
    all_rows = chain.from_iterable(batch.rows for batch in batches)
    for rows in batched(all_rows, _ROWS_PER_INSERT, strict=False):
        placeholders = ", ".join([_ROW_PLACEHOLDERS] * len(rows))
        db.execute(_INSERT_SLOTS + placeholders, list(chain.from_iterable(rows)))
    db.executemany(_UPDATE_RUN, run_updates)
    db.executemany(_INSERT_BLOCKS, block_ranges)
    db.executemany(
        "INSERT INTO csi (run, slot, reconstruction, ground_truth) VALUES (?, ?, ?, ?)",
        chain.from_iterable(batch.csi_rows for batch in batches),
    )


def save_snapshot(db: Connection, run: int, snapshot: Snapshot) -> None:
    """Replace a run's latest matrices, unless the run has been deleted."""
    matrices = [
        None if matrix is None else matrix.astype(SNAPSHOT_DTYPE).tobytes()
        for matrix in (snapshot.reconstruction, snapshot.ground_truth)
    ]
    db.execute(
        "REPLACE INTO snapshots (run, slot, reconstruction, ground_truth) "
        "SELECT run, ?, ?, ? FROM runs WHERE run = ?",
        (snapshot.slot, *matrices, run),
    )


def save_checkpoint(db: Connection, run: int, checkpoint: Checkpoint) -> None:
    """Replace a run's checkpoint, unless the run has been deleted."""
    db.execute(
        "REPLACE INTO checkpoints (run, next_slot, state) SELECT run, ?, ? FROM runs WHERE run = ?",
        (checkpoint.next_slot, checkpoint.state, run),
    )


def delete_checkpoint(db: Connection, run: int) -> None:
    """Remove a run's checkpoint, if it has one."""
    db.execute("DELETE FROM checkpoints WHERE run = ?", [run])
