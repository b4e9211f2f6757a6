"""Compiling hot loops with numba, cached on disk."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba

_IMPORT_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (csilink\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read_module(path: Path) -> tuple[int, list[Path]]:
    """Return the checksum of a source file, and the csilink modules that it imports."""
    source = path.read_bytes()
    candidates = []
    for module, names in _IMPORT.findall(source):
        base = _IMPORT_ROOT / module.decode().replace(".", "/")
        if (file := base.with_suffix(".py")).is_file():
            candidates.append(file)
        else:
            members = [b"__init__", *re.findall(rb"\w+", names)]
            candidates += [base / f"{member.decode()}.py" for member in members]
    return zlib.crc32(source), [path for path in candidates if path.is_file()]


@cache
def _hash_sources(path: Path) -> str:
    """Hash a module with all csilink modules that it imports, directly or not."""
    modules = [path]
    for module in modules:
        modules += sorted(set(_read_module(module)[1]) - set(modules))
    checksums = sorted(_read_module(module)[0] for module in modules)
    return f"{zlib.crc32(str(checksums).encode()):08x}"


@cache
def _remove_stale_cache_files(directory: str, module_name: str, source_hash: str) -> None:
    """Delete what earlier versions of a module left in its cache directory."""
    for path in Path(directory).glob(f"{module_name}.*.nb[ci]"):
        if f"_{source_hash}-" not in path.name:
            with suppress(OSError):
                path.unlink()


def _compile_function[F: Callable[..., Any]](function: F, **options: bool | str) -> F:
    # numba checks only a function's own file for changes, though it compiles its callees in too.
    path = Path(function.__code__.co_filename)
    source_hash = _hash_sources(path)
    function.__qualname__ += f"_{source_hash}"
    try:
        dispatcher = numba.njit(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # neither the package's nor the user's cache directory is writable
        return cast(F, numba.njit(error_model="numpy", **options)(function))
    if not (numba.config.DISABLE_JIT or numba.config.CACHE_LOCATOR_CLASSES):
        _remove_stale_cache_files(dispatcher.stats.cache_path, path.stem, source_hash)
    return cast(F, dispatcher)


def jit_exact[F: Callable[..., Any]](function: F) -> F:
    """Compile with strict IEEE arithmetic in the order written: the same bits on every CPU."""
    return _compile_function(function, fastmath=False)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """As `jit_exact`, for small helpers of inner loops."""
    return _compile_function(function, fastmath=False, forceinline=True)


def jit_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Compile with sums in any order, for code that need not be bit-exact."""
    return _compile_function(function, fastmath=True)
