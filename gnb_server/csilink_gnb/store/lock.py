"""The lock file that allows one writer per database."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

from csilink_gnb.store.database import StoreError, convert_errors

_RESERVE_BYTES = 8 << 20  # twice the usual maximum of the write-ahead log
_MIN_FREE_BYTES = 4 * _RESERVE_BYTES  # below this, the reserve would take space that slots need


class WriterLock:
    """An exclusive lock on FILE-lock, which the kernel releases if the process is killed.

    The file also reserves disk space, because SQLite needs some even to delete rows.
    """

    def __init__(self, database_path: Path) -> None:
        self._path = Path(f"{database_path.resolve()}-lock")
        with convert_errors(f"use {database_path} as the database", "; choose another `db`"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            while not self._try_acquire(database_path):
                pass
        self.release_reserve()

    def _try_acquire(self, database_path: Path) -> bool:
        """Return False if the previous owner removed the file in the meantime."""
        self._file = self._path.open("ab", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise StoreError(
                f"{database_path} is in use by another gNB; choose another `db`, "
                "or browse it with csilink gnb `read_only`"
            ) from None
        if not self._is_linked():
            self._file.close()
        return not self._file.closed

    def _is_linked(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink > 0

    def fill_reserve(self) -> None:
        """Occupy the reserved disk space, unless the disk is nearly full."""
        with suppress(OSError):
            missing_bytes = _RESERVE_BYTES - os.fstat(self._file.fileno()).st_size
            if missing_bytes > 0 and shutil.disk_usage(self._path).free > _MIN_FREE_BYTES:
                self._file.write(bytes(missing_bytes))

    def release_reserve(self) -> None:
        """Return the reserved disk space to the file system."""
        self._file.truncate(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_linked():
            self._path.unlink(missing_ok=True)
        self._file.close()
