"""The statements with which the REST API reads the database."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from sqlite3 import Connection, Cursor, Row
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from csilink.arrays import Array
from csilink.metrics.table import Metric
from csilink_gnb.store.database import connect
from csilink_gnb.store.schema import BLOCK_SLOTS, CSI_DTYPE, SNAPSHOT_DTYPE, Snapshot

type Columns = dict[str, Sequence[Any]]  # a query's result, by column name

KIND_COUNT_COLUMNS = ("keys", "lost", "resent")
_IN_SPAN = "run = ? AND slot >= ? AND slot < ?"
_FETCH_ROWS = 4096


@dataclass(frozen=True)
class Span:
    """The slots of a run from `start` up to, and not including, `end`."""

    run: int
    start: int
    end: int


class Reader:
    """A pool of read-only connections. It is thread-safe, and never blocks the writer."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle_connections: SimpleQueue[Connection] = SimpleQueue()

    def close(self) -> None:
        """Close the connections, so that the writer can checkpoint and remove the WAL file."""
        while not self._idle_connections.empty():
            self._idle_connections.get().close()

    @contextmanager
    def _execute_query(self, sql: str, *parameters: object) -> Iterator[Cursor]:
        try:
            connection = self._idle_connections.get_nowait()
        except Empty:
            connection = connect(self._path)
        try:
            yield connection.execute(sql, parameters)
        finally:
            self._idle_connections.put(connection)

    def _fetch_rows(self, sql: str, *parameters: object) -> list[Row]:
        with self._execute_query(sql, *parameters) as cursor:
            return cursor.fetchall()

    def _fetch_columns(self, sql: str, *parameters: object) -> Columns:
        with self._execute_query(sql, *parameters) as cursor:
            cursor.row_factory = None
            names = [description[0] for description in cursor.description]
            columns = list(zip(*cursor.fetchall(), strict=True)) or [()] * len(names)
        return dict(zip(names, columns, strict=True))

    def read_counts(self) -> Row:
        """Return the numbers of stored `ues`, `runs` and `slots`, and `latest_run`."""
        return self._fetch_rows(
            "SELECT count(DISTINCT ue) AS ues, count(*) AS runs, total(stored_slots) AS slots, "
            "max(run) AS latest_run FROM runs"
        )[0]

    def read_latest_runs(self, after_ue: str, limit: int) -> list[Row]:
        """Return the latest run of each UE whose id follows `after_ue`, ordered by id."""
        latest = "SELECT max(run) FROM runs WHERE ue > ? GROUP BY ue ORDER BY ue LIMIT ?"
        sql = f"SELECT * FROM runs WHERE run IN ({latest}) ORDER BY ue"
        return self._fetch_rows(sql, after_ue, limit)

    def read_runs(self, ue: str, max_run: int, limit: int) -> list[Row]:
        """Return a UE's runs in descending order, from number `max_run` down."""
        sql = "SELECT * FROM runs WHERE ue = ? AND run <= ? ORDER BY run DESC LIMIT ?"
        return self._fetch_rows(sql, ue, max_run, limit)

    def read_slots(self, span: Span, limit: int) -> Columns:
        """Return the first `limit` slots of `span`."""
        sql = f"SELECT * FROM slots WHERE {_IN_SPAN} ORDER BY slot LIMIT ?"
        return self._fetch_columns(sql, span.run, span.start, span.end, limit)

    def read_arrays(self, span: Span, names: Sequence[str]) -> dict[str, Array]:
        """Return the numeric columns `names` of the slots in `span`, with NaN for NULL."""
        sql = f"SELECT {', '.join(f'[{name}]' for name in names)} FROM slots WHERE {_IN_SPAN}"
        chunks = [np.zeros((0, len(names)))]
        with self._execute_query(sql, span.run, span.start, span.end) as cursor:
            cursor.row_factory = None
            while rows := cursor.fetchmany(_FETCH_ROWS):
                chunks.append(np.array(rows, float))
        return dict(zip(names, np.concatenate(chunks).T, strict=True))

    def read_buckets(
        self, span: Span, bucket_count: int, metrics: Sequence[Metric]
    ) -> tuple[int, Columns]:
        """Aggregate `span` into about `bucket_count` buckets, aligned to multiples of their width.

        Returns:
            The width in slots, and the columns `slot`, `KIND_COUNT_COLUMNS` and, for each metric,
            `{column}_min`, `{column}_mean` and `{column}_max`.
        """
        width = max(math.ceil((span.end - span.start) / bucket_count), 1)
        parts = [("singles", span.start, span.end)]
        if width > BLOCK_SLOTS // 2:  # read the precomputed blocks, and single slots at the edges
            width = _round_up_to_block(width)
            blocks_start = min(_round_up_to_block(span.start), span.end)
            blocks_end = max(span.end - span.end % BLOCK_SLOTS, blocks_start)
            parts = [
                ("singles", span.start, blocks_start),
                ("blocks", blocks_start, blocks_end),
                ("singles", blocks_end, span.end),
            ]
        inputs = ["slot", *KIND_COUNT_COLUMNS]
        outputs = ["min(slot) AS slot", *(f"sum({name}) AS {name}" for name in KIND_COUNT_COLUMNS)]
        for name in (metric.column for metric in metrics):
            inputs += [f"{name}_min", f"{name}_max", f"{name}_sum", f"{name}_count"]
            outputs += [
                f"min({name}_min) AS {name}_min",
                f"total({name}_sum) / sum({name}_count) AS {name}_mean",
                f"max({name}_max) AS {name}_max",
            ]
        rows = " UNION ALL ".join(
            f"SELECT {', '.join(inputs)} FROM {table} WHERE {_IN_SPAN}" for table, _, _ in parts
        )
        bounds = [value for _, start, end in parts for value in (span.run, start, end)]
        sql = f"SELECT {', '.join(outputs)} FROM ({rows}) GROUP BY slot / ?"
        return width, self._fetch_columns(sql, *bounds, width)

    def read_csi(self, run: Row, slot: int) -> Snapshot | None:
        """Return the matrices of `slot`, if the gNB stored them with `--store-csi`."""
        rows = self._fetch_rows("SELECT * FROM csi WHERE run = ? AND slot = ?", run["run"], slot)
        return _decode_snapshot(rows[0], run, CSI_DTYPE) if rows else None

    def read_latest_snapshot(self, run: Row) -> Snapshot | None:
        """Return the latest stored matrices of `run`."""
        if snapshot := self.read_csi(run, run["next_slot"] - 1):
            return snapshot
        rows = self._fetch_rows("SELECT * FROM snapshots WHERE run = ?", run["run"])
        return _decode_snapshot(rows[0], run, SNAPSHOT_DTYPE) if rows else None


def _round_up_to_block(slot_count: int) -> int:
    return slot_count + -slot_count % BLOCK_SLOTS


def _decode_snapshot(row: Row, run: Row, dtype: DTypeLike) -> Snapshot:
    shape = json.loads(run["shape"])
    reconstruction = np.frombuffer(row["reconstruction"], dtype).reshape(shape)
    if row["ground_truth"] is None:
        return Snapshot(row["slot"], reconstruction, None)
    return Snapshot(
        row["slot"], reconstruction, np.frombuffer(row["ground_truth"], dtype).reshape(shape)
    )
