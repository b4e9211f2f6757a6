"""The journal: a sweep's cached results, and the record of the files that it wrote."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from csilink.errors import CsilinkError
from csilink.output import write_atomically
from csilink_lab.sweep.tasks import PartialResult

_SCHEMA = """
CREATE TABLE IF NOT EXISTS partial_results (key TEXT PRIMARY KEY, sequences TEXT, slots BLOB);
CREATE TABLE IF NOT EXISTS outputs (name TEXT, sha256 TEXT);
CREATE TEMP TABLE uncached_results (key TEXT PRIMARY KEY, sequences TEXT, slots BLOB);
"""
# A journal of version 0.1 has the table `results`, and no record of these plots.
_UNRECORDED_PLOTS = [
    f"{name}.{suffix}" for name in ("nmse_db", "sgcs", "payload_bits") for suffix in ("png", "pdf")
]


class Journal:
    """The database journal.sqlite in a sweep's output directory."""

    def __init__(self, connection: sqlite3.Connection, output_directory: Path) -> None:
        self._connection = connection
        self._directory = output_directory
        connection.executescript(_SCHEMA)

    def has_result(self, key: str) -> bool:
        """Return whether an earlier run has stored `key`."""
        query = "SELECT 1 FROM partial_results WHERE key = ?"
        return self._connection.execute(query, (key,)).fetchone() is not None

    def delete_results(self, keys: Iterable[str]) -> None:
        """Delete the cached results of `keys`."""
        with self._connection:
            statement = "DELETE FROM partial_results WHERE key = ?"
            self._connection.executemany(statement, ((key,) for key in keys))

    def store_results(self, results: Iterable[tuple[str, PartialResult, bool]]) -> None:
        """Store each (key, result, is_cacheable). The uncacheable ones last only for this run."""
        with self._connection:
            for key, result, is_cacheable in results:
                table = "partial_results" if is_cacheable else "uncached_results"
                self._connection.execute(f"REPLACE INTO {table} VALUES (?, ?, ?)", (key, *result))

    def read_result(self, key: str) -> PartialResult:
        """Return a stored result."""
        row = self._connection.execute(
            "SELECT sequences, slots FROM uncached_results WHERE key = :key "
            "UNION ALL SELECT sequences, slots FROM partial_results WHERE key = :key",
            {"key": key},
        ).fetchone()
        if row is None:
            raise CsilinkError(f"another sweep has changed {self._directory}; repeat the command")
        return PartialResult(*row)

    def replace_outputs(self, files: Mapping[str, bytes]) -> list[Path]:
        """Write `files` by name, after deleting those of earlier runs that are still unmodified."""
        connection = self._connection
        recorded = set(connection.execute("SELECT name, sha256 FROM outputs"))
        has_unrecorded_plots = connection.execute(
            "SELECT 1 FROM sqlite_schema WHERE name = 'results'"
        ).fetchone()
        unrecorded = _UNRECORDED_PLOTS if has_unrecorded_plots and not recorded else []
        names = {name for name, _ in recorded}
        for path in list(self._directory.iterdir()):
            is_unmodified = (
                path.name in names
                and path.is_file()
                and (path.name, _compute_sha256(path.read_bytes())) in recorded
            )
            if is_unmodified or path.name in unrecorded:
                path.unlink()
        with connection:
            connection.execute("DELETE FROM outputs")
            records = [(name, _compute_sha256(content)) for name, content in files.items()]
            connection.executemany("INSERT INTO outputs VALUES (?, ?)", records)
        for name, content in files.items():
            with write_atomically(self._directory / name) as file:
                file.write(content)
        return [self._directory / name for name in files]


@contextmanager
def open_journal(output_directory: Path) -> Iterator[Journal]:
    """Open the journal, and create it and `output_directory` if they do not exist."""
    path = output_directory / "journal.sqlite"
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CsilinkError(f"cannot create {output_directory}: {error.strerror}") from None
    try:
        with closing(sqlite3.connect(path)) as connection:
            yield Journal(connection, output_directory)
    except sqlite3.Error as error:
        raise CsilinkError(f"cannot use the sweep's journal {path}: {error}") from None


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
