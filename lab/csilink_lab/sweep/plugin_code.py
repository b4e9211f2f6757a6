"""Finding the code of plugins, to hash it and to send it to workers."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_OWN_PACKAGES = ("csilink", "csilink_lab", "csilink_gnb", "csilink_ue")
_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


class ModuleSource(NamedTuple):
    """A Python module's path and content."""

    path: Path
    content: bytes


class PluginCode(NamedTuple):
    """The modules of plugins, by name, and the other files that belong to them."""

    modules: dict[str, ModuleSource]
    data_paths: set[Path]


def is_readable(path: str | Path) -> bool:
    """Return whether `path` names a regular file that this process can read."""
    return os.path.isfile(path) and os.access(path, os.R_OK)


def find_module_name(path: Path) -> str:
    """Return the name of the module as which `load_plugins` has run `path`."""
    file_name = str(path.expanduser().resolve())
    return next(
        name
        for name, module in list(sys.modules.items())
        if name.startswith("csilink_plugin_") and module.__file__ == file_name
    )


def collect_plugin_code(module_names: Iterable[str]) -> PluginCode:
    """Collect the whole packages of `module_names`, and all that they import but libraries.

    The data files are those inside the packages, and those that a string literal names.
    """
    code = PluginCode({}, set())
    roots = {name.partition(".")[0] for name in module_names}
    visited = {*_OWN_PACKAGES, *sys.stdlib_module_names}
    pending = sorted(roots)
    while pending:
        package = pending.pop()
        if package in visited:
            continue
        visited.add(package)
        for location in _find_locations(package):
            if package in roots or not _is_library(location):
                for name, path in _list_files(package, location):
                    pending += _add_file(code, name, path)
    return code


def _find_locations(package: str) -> list[Path]:
    """Return the directories of a top-level package or the file of a module, without import."""
    if module := sys.modules.get(package):
        locations = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    elif spec := find_spec(package):
        locations = spec.submodule_search_locations or [spec.origin]
    else:
        return []
    return [Path(location) for location in locations if location and os.path.exists(location)]


def _is_library(path: Path) -> bool:
    is_installed = not _LIBRARY_DIRECTORY_NAMES.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def _list_files(package: str, location: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file at `location`, with the module name that it has if it is Python source."""
    if location.is_file():
        yield package, location
    for path in sorted(location.rglob("*")):
        parts = path.relative_to(location).with_suffix("").parts
        if is_readable(path) and not any(part.startswith((".", "__pycache__")) for part in parts):
            yield ".".join([package, *parts]).removesuffix(".__init__"), path


def _add_file(code: PluginCode, name: str, path: Path) -> list[str]:
    """Add a file to `code`, and return the top-level packages that it imports."""
    if path.suffix != ".py" and not name.startswith("csilink_plugin_"):
        code.data_paths.add(path)
        return []
    # What `load_plugins` has run takes precedence over a later edit of the file.
    content = getattr(sys.modules.get(name), "__plugin_source__", None) or path.read_bytes()
    code.modules[name] = ModuleSource(path, content)
    imports = []
    with suppress(SyntaxError):  # such a module cannot have been imported
        for node in ast.walk(ast.parse(content)):
            match node:
                case ast.Import(names=aliases):
                    imports += [alias.name for alias in aliases]
                case ast.ImportFrom(module=str(module), level=0):
                    imports.append(module)
                case ast.Constant(value=str(text)):
                    code.data_paths.update(filter(is_readable, [path.parent / text, Path(text)]))
    return [module.partition(".")[0] for module in imports]


class SourceImporter(MetaPathFinder, Loader):
    """Imports modules from their content, whatever the files at their paths hold."""

    def __init__(self, modules: Mapping[str, ModuleSource]) -> None:
        self._modules = modules

    def install_modules(self) -> None:
        """Replace any earlier importer, and discard the imported copies of its modules and ours."""
        names = set(self._modules)
        for finder in [item for item in sys.meta_path if isinstance(item, SourceImporter)]:
            names |= finder._modules.keys()
            sys.meta_path.remove(finder)
        for name in names:
            sys.modules.pop(name, None)
        sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        source = self._modules.get(fullname)
        if source is None:
            is_namespace = any(name.startswith(f"{fullname}.") for name in self._modules)
            return ModuleSpec(fullname, None, is_package=True) if is_namespace else None
        spec = ModuleSpec(fullname, self, origin=str(source.path))
        spec.has_location = True
        if source.path.name == "__init__.py":
            spec.submodule_search_locations = [str(source.path.parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self._modules[module.__name__]
        exec(compile(source.content, source.path, "exec"), vars(module))
