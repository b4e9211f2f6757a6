"""Opening, upgrading and copying a database file."""

import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from csilink.errors import CsilinkError
from csilink_gnb.store import schema
from csilink_gnb.store.migrations import MIGRATIONS

log = logging.getLogger("csilink.gnb")

_BUSY_TIMEOUT_SECONDS = 1
_INCREMENTAL_VACUUM = 2  # the value of PRAGMA auto_vacuum


class StoreError(CsilinkError):
    """The database cannot be used."""


@contextmanager
def convert_errors(action: str, advice: str = "") -> Iterator[None]:
    """Raise errors of SQLite and of the file system as `StoreError`: "cannot `action`: ..."."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"cannot {action}: {error}{advice}") from None


def connect(path: Path, *, read_only: bool = True) -> sqlite3.Connection:
    """Open a connection, which may move between threads but not be used concurrently."""
    uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    db = sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False, uri=True)
    db.row_factory = sqlite3.Row
    return db


def _read_version(db: sqlite3.Connection, path: Path) -> int:
    """Return the schema version, or 0 for an empty file. Refuse any other program's database."""
    if not db.execute("SELECT 1 FROM sqlite_schema").fetchone():
        return 0
    [[version]] = db.execute("PRAGMA user_version")
    [[application_id]] = db.execute("PRAGMA application_id")
    if application_id != schema.APPLICATION_ID:
        raise StoreError(f"{path} is another program's database; choose another `db`")
    if version > schema.VERSION:
        raise StoreError(
            f"{path} has schema version {version}, from a newer csilink, and this one "
            f"reads up to {schema.VERSION}; upgrade, or choose another `db`"
        )
    return int(version)


def _is_current(db: sqlite3.Connection, path: Path) -> bool:
    return _read_version(db, path) == schema.VERSION and not schema.list_missing_columns(db)


def prepare_database(path: Path) -> None:
    """Create or upgrade the database in one transaction. Any other file is left unchanged."""
    with (
        convert_errors(f"use {path} as the database", "; choose another `db`"),
        closing(connect(path, read_only=False)) as db,
    ):
        db.execute("PRAGMA busy_timeout = 10000")
        version = _read_version(db, path)
        [[auto_vacuum]] = db.execute("PRAGMA auto_vacuum")
        if not version:
            db.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL_VACUUM}")
        if not _is_current(db, path):
            if 0 < version < schema.VERSION:
                log.info("upgrading %s from schema version %d", path, version)
            with db:
                db.execute("BEGIN IMMEDIATE")
                for old_version in range(version or schema.VERSION, schema.VERSION):
                    MIGRATIONS[old_version](db)
                schema.create_tables(db)
        if version and auto_vacuum != _INCREMENTAL_VACUUM:
            with suppress(sqlite3.OperationalError):  # no space for it; the next start retries
                db.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL_VACUUM}; VACUUM")
        db.execute("PRAGMA journal_mode = WAL")


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise StoreError(f"there is no database {path}; check `db`")


@contextmanager
def open_read_only(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if the file would have to be modified to be read."""
    _require_file(path)
    with tempfile.TemporaryDirectory(prefix="csilink-") as directory:
        readable_path = Path(directory, path.name)
        with convert_errors(f"read {path}"):
            try:
                with closing(connect(path)) as db:
                    if _is_current(db, path):
                        readable_path = path
                    else:
                        write_backup(db, readable_path)
            except sqlite3.OperationalError:  # a write-ahead log needs a writable directory
                for suffix in ("", "-wal"):
                    with suppress(FileNotFoundError):
                        shutil.copyfile(f"{path}{suffix}", f"{readable_path}{suffix}")
        if readable_path != path:
            prepare_database(readable_path)
        yield readable_path


def write_backup(db: sqlite3.Connection, output_path: Path) -> None:
    """Write a consistent copy as one file, which replaces `output_path` once it is complete."""
    with (
        convert_errors(f"write {output_path}"),
        tempfile.TemporaryDirectory(prefix=".csilink-", dir=output_path.parent) as directory,
    ):
        temporary_path = Path(directory, "backup")
        with closing(sqlite3.connect(temporary_path)) as copy:
            db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        for suffix in ("-wal", "-shm"):  # they belong to the file that is being replaced
            Path(f"{output_path}{suffix}").unlink(missing_ok=True)
        temporary_path.replace(output_path)


def copy_database(path: Path, output_path: Path) -> None:
    """Copy a database with its write-ahead log, whether its gNB is running or was killed."""
    _require_file(path)
    with convert_errors(f"read {path}"), closing(connect(path)) as db:
        _read_version(db, path)
        write_backup(db, output_path)
