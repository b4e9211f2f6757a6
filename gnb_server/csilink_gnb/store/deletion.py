"""Deleting runs, and returning their space to the file system.

Each step is a small transaction, so that the write-ahead log fits into a nearly full disk.
"""

import sqlite3
from collections.abc import Collection
from contextlib import suppress

from csilink_gnb.store.schema import RUN_TABLES

_ROWS_PER_STEP = 5000
_PAGES_PER_STEP = 128


def mark_deleted(db: sqlite3.Connection, runs: Collection[int]) -> None:
    """Remove runs from view at once. `purge_deleted` removes their rows, also after a crash."""
    _recycle_log(db)
    with db:
        db.executemany("DELETE FROM runs WHERE run = ?", [[run] for run in runs])
        db.executemany("REPLACE INTO deleted_runs (run) VALUES (?)", [[run] for run in runs])


def purge_deleted(db: sqlite3.Connection) -> None:
    """Remove the rows of all deleted runs, and shrink the file."""
    runs = [run for [run] in db.execute("SELECT run FROM deleted_runs")]
    for run in runs:
        for table in RUN_TABLES:
            _delete_rows(db, table, run)
        with db:
            db.execute("DELETE FROM deleted_runs WHERE run = ?", [run])
    if not runs:
        return
    [[free_page_count]] = db.execute("PRAGMA freelist_count")
    for _ in range(0, free_page_count, _PAGES_PER_STEP):
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        _recycle_log(db)
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _delete_rows(db: sqlite3.Connection, table: str, run: int) -> None:
    condition = "run = :run"
    if table in ("slots", "csi"):
        first_slot = f"SELECT min(slot) FROM {table} WHERE run = :run"
        condition += f" AND slot < ({first_slot}) + {_ROWS_PER_STEP}"
    while True:
        with db:
            if not db.execute(f"DELETE FROM {table} WHERE {condition}", {"run": run}).rowcount:
                return
        _recycle_log(db)


def _recycle_log(db: sqlite3.Connection) -> None:
    """Let the next transaction reuse the log's space. It fails while the file cannot grow."""
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")
