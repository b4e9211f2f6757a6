"""The database's tables. Their metric columns follow `csilink.metrics.table`.

Columns are added as that table grows, so their order differs between files: select them by name.
"""

from collections.abc import Iterator
from sqlite3 import Connection, Row
from typing import NamedTuple

from csilink.arrays import Complex
from csilink.metrics.slots import MetricAccumulator
from csilink.metrics.table import METRICS, PER_SLOT_METRICS, Metric

VERSION = 2
APPLICATION_ID = 0x4353494C  # "CSIL"
BLOCK_SLOTS = 64  # that one row of `blocks` summarises, so that long runs plot quickly
SNAPSHOT_DTYPE = "<c16"
CSI_DTYPE = "<c8"
RUN_TABLES = ("checkpoints", "snapshots", "blocks", "csi", "slots")  # keyed by run

_KIND_COLUMNS = {"keys": "key", "lost": "lost", "resent": "resent"}


class Snapshot(NamedTuple):
    """The matrices of one slot."""

    slot: int
    reconstruction: Complex
    ground_truth: Complex | None


class _BlockColumn(NamedTuple):
    """A column of `blocks`, with its SQL for a single slot, and the function that merges it."""

    name: str
    single_value: str
    aggregate: str


def _list_block_columns() -> Iterator[_BlockColumn]:
    yield _BlockColumn("slot", "slot", "min")
    yield _BlockColumn("slots", "1", "sum")
    for column in (metric.column for metric in PER_SLOT_METRICS):
        for aggregate in ("min", "max", "sum"):
            yield _BlockColumn(f"{column}_{aggregate}", f'"{column}"', aggregate)
        yield _BlockColumn(f"{column}_count", f'"{column}" IS NOT NULL', "sum")
    for name, kind in _KIND_COLUMNS.items():
        yield _BlockColumn(name, f"kind = '{kind}'", "sum")


_BLOCK_COLUMNS = list(_list_block_columns())
BLOCK_COLUMN_NAMES = ", ".join(column.name for column in _BLOCK_COLUMNS)
# The SELECT list that merges rows of `blocks`, or of `singles`, which has a block for each slot.
MERGE_COLUMNS = ", ".join(f"{c.aggregate}({c.name}) AS {c.name}" for c in _BLOCK_COLUMNS)
_CREATE_SINGLES = (
    "CREATE VIEW singles AS SELECT run, "
    f"{', '.join(f'{c.single_value} AS {c.name}' for c in _BLOCK_COLUMNS)} FROM slots"
)

_TABLES = """
CREATE TABLE IF NOT EXISTS runs (
    run INTEGER PRIMARY KEY AUTOINCREMENT,
    ue TEXT NOT NULL,
    run_id TEXT NOT NULL,
    codec TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    shape TEXT NOT NULL,
    axes TEXT NOT NULL,
    note TEXT NOT NULL,
    scored_by TEXT NOT NULL,
    started REAL NOT NULL,
    updated REAL NOT NULL,
    next_slot INTEGER NOT NULL DEFAULT 0,
    quantity TEXT NOT NULL,
    settings TEXT NOT NULL,
    session_start INTEGER NOT NULL DEFAULT 0,
    restarts INTEGER NOT NULL DEFAULT 0,
    is_open INTEGER NOT NULL DEFAULT 0,
    stored_slots INTEGER NOT NULL DEFAULT 0,
    slots INTEGER NOT NULL DEFAULT 0,
    UNIQUE (ue, run_id)
);
CREATE INDEX IF NOT EXISTS runs_of_ue ON runs (ue, run);
CREATE TABLE IF NOT EXISTS slots (
    run INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    kind TEXT NOT NULL,
    in_sync INTEGER NOT NULL,
    PRIMARY KEY (run, slot)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS blocks (run, slot, PRIMARY KEY (run, slot)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS snapshots (
    run INTEGER PRIMARY KEY, slot INTEGER NOT NULL, reconstruction BLOB NOT NULL, ground_truth BLOB
);
CREATE TABLE IF NOT EXISTS csi (
    run INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    reconstruction BLOB NOT NULL,
    ground_truth BLOB,
    PRIMARY KEY (run, slot)
);
CREATE TABLE IF NOT EXISTS checkpoints (
    run INTEGER PRIMARY KEY, next_slot INTEGER NOT NULL, state BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS deleted_runs (run INTEGER PRIMARY KEY)
"""


def _get_sql_type(metric: Metric) -> str:
    return "INTEGER" if metric.is_integer else "REAL"


def _list_metric_columns() -> dict[str, dict[str, str]]:
    """Return the definition of each column that the metric table implies, by table and name."""
    run_columns = {}
    for metric in METRICS:
        run_columns[f"{metric.column}_total"] = f"{_get_sql_type(metric)} NOT NULL DEFAULT 0"
        run_columns[f"{metric.column}_count"] = "INTEGER NOT NULL DEFAULT 0"
    return {
        "runs": run_columns,
        "slots": {metric.column: _get_sql_type(metric) for metric in PER_SLOT_METRICS},
        "blocks": {
            column.name: "DEFAULT 0" if column.name.endswith("_count") else ""
            for column in _BLOCK_COLUMNS
        },
    }


def list_missing_columns(db: Connection) -> list[str]:
    """Return a statement that adds each metric column which the database lacks."""
    statements = []
    for table, definitions in _list_metric_columns().items():
        existing = {name for [name] in db.execute("SELECT name FROM pragma_table_info(?)", [table])}
        statements += [
            f'ALTER TABLE {table} ADD COLUMN "{name}" {definition}'
            for name, definition in definitions.items()
            if name not in existing
        ]
    return statements


def create_tables(db: Connection) -> None:
    """Create the tables and columns that are missing, within the caller's transaction."""
    for statement in _TABLES.split(";"):
        db.execute(statement)
    db.execute("DROP VIEW IF EXISTS singles")
    for statement in list_missing_columns(db):
        db.execute(statement)
    db.execute(_CREATE_SINGLES)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {VERSION}")


def read_accumulator(run: Row) -> MetricAccumulator:
    """Return the aggregated metrics of a row of `runs`."""
    accumulator = MetricAccumulator(run["slots"])
    for column in (metric.column for metric in METRICS):
        if count := run[f"{column}_count"]:
            accumulator.counts[column] = count
            accumulator.totals[column] = run[f"{column}_total"]
    return accumulator
