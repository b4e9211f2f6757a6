"""Writing files so that a failure or an interrupt never leaves half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from csilink.errors import CsilinkError


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` once the block ends without an exception."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise CsilinkError(f"cannot write {path}: {error.strerror or error}") from None


def check_output(path: Path, suffix: str, force: bool, parameter: str = "out") -> None:
    """Refuse, before any work is done, a file that is misnamed, exists or is not writable."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise CsilinkError(f"`{parameter}` must name a {suffix} file, not {path}")
    if path.exists() and not force:
        raise CsilinkError(f"{path} exists; choose another name, or add `force=True` to replace it")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise CsilinkError(f"cannot write {path}: {error.strerror or error}") from None
