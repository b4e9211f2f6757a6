"""Importing a user's file that registers codecs."""

import hashlib
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from csilink.errors import CsilinkError, SpecError
from csilink.training.extras import require_torch

type PluginPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_plugins(paths: PluginPaths) -> None:
    """Run each Python file as a module, unless the same content has run already.

    A file can import the modules beside it. Any failure raises `SpecError` with the line number.
    """
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        _load_plugin(Path(path).expanduser().resolve())


def _load_plugin(path: Path) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SpecError(f"cannot read the plugin {path}: {error.strerror}") from None
    if getattr(sys.modules.get(_get_module_name(path)), "__plugin_source__", None) != source:
        run_plugin(path, source)


def _get_module_name(path: Path) -> str:
    return f"csilink_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"


def run_plugin(path: Path, source: bytes) -> ModuleType:
    """Run `source` as the module of the absolute `path`, which need not exist on this machine."""
    name = _get_module_name(path)
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Not through importlib, whose bytecode cache misses an edit of equal size and time.
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            require_torch()
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f" at line {line_numbers[-1]}" if line_numbers else ""
        cause = error if isinstance(error, CsilinkError) else f"{type(error).__name__}: {error}"
        raise SpecError(f"the plugin {path} failed{location}: {cause}") from error
    vars(module)["__plugin_source__"] = source
    return module
