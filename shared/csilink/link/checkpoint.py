"""Serializing a session's state without pickle.

A checkpoint is the length of a JSON document, that document, and the raw bytes of all arrays.
The document is a list of nodes, each of which refers to earlier ones by index, so that a shared
value is stored once. Reading one imports no module and calls no constructor: it only fills in
the fields of dataclasses and NamedTuples that are already loaded.
"""

import json
import struct
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from csilink.errors import CsilinkError

_HEADER = struct.Struct("<4sI")  # the magic number, and the length of the JSON document
_MAGIC = b"CSK1"
_JSON_TYPES = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, type] = {
    collection.__name__: collection for collection in (tuple, list, set, frozenset)
}


class CheckpointError(CsilinkError):
    """A state cannot be serialized, or stored bytes do not describe a loadable state."""


def serialize_state(state: object) -> bytes:
    """Serialize arrays, numbers, strings, bytes, None, containers, NamedTuples and dataclasses."""
    serializer = _Serializer()
    try:
        serializer.add_value(state)
        document = json.dumps(serializer.nodes, separators=(",", ":")).encode()
    except (RecursionError, ValueError, AttributeError) as error:
        raise CheckpointError(f"the state cannot be serialized: {error}") from None
    return b"".join([_HEADER.pack(_MAGIC, len(document)), document, *serializer.buffers])


def deserialize_state(data: bytes) -> Any:
    """Return the state that `serialize_state` was given, or raise `CheckpointError`."""
    try:
        magic, length = _HEADER.unpack_from(data)
        if magic != _MAGIC:
            raise ValueError(f"the format {magic!r} is unknown")
        buffer = memoryview(data)[_HEADER.size + length :]
        values: list[Any] = []
        for node in json.loads(data[_HEADER.size : _HEADER.size + length]):
            values.append(_read_node(node, values, buffer) if isinstance(node, list) else node)
        return values[-1]
    except Exception as error:
        raise CheckpointError(f"the checkpoint cannot be loaded: {error!r}") from None


class _Serializer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.buffers: list[bytes] = []
        self._byte_count = 0
        self._visited: dict[int, tuple[int, object]] = {}  # holding each value keeps its id unique

    def add_value(self, value: object) -> int:
        """Append the nodes of `value`, and return the index of its own."""
        if id(value) not in self._visited:
            self.nodes.append(value if type(value) in _JSON_TYPES else self._make_node(value))
            self._visited[id(value)] = len(self.nodes) - 1, value
        return self._visited[id(value)][0]

    def _add_values(self, values: Iterable[object]) -> list[int]:
        return [self.add_value(value) for value in values]

    def _add_buffer(self, data: bytes) -> list[int]:
        start = self._byte_count
        self.buffers.append(data)
        self._byte_count += len(data)
        return [start, self._byte_count]

    def _make_node(self, value: Any) -> list[Any]:
        cls = type(value)
        if cls is np.ndarray:
            order: Any = "F" if value.flags.fnc else "C"
            span = self._add_buffer(value.tobytes(order))
            dtype = _describe_dtype(value.dtype)
            return ["array", span, dtype, value.shape, order, value.flags.writeable]
        if isinstance(value, np.generic):
            return ["scalar", self.add_value(np.array(value))]
        if cls is bytes:
            return ["bytes", self._add_buffer(value)]
        if cls is complex:
            return ["complex", value.real, value.imag]
        if cls is dict:
            return ["dict", self._add_values(value), self._add_values(value.values())]
        if cls is deque:
            return ["deque", self._add_values(value), value.maxlen]
        if cls in _COLLECTIONS.values():
            return [cls.__name__, self._add_values(value)]
        if _find_record_class(cls.__module__, cls.__qualname__) is not cls:
            raise ValueError(f"it contains a {cls.__module__}.{cls.__qualname__}")
        members = {name: self.add_value(getattr(value, name)) for name in _list_fields(cls)}
        attributes = {
            name: self.add_value(attribute)
            for name, attribute in getattr(value, "__dict__", {}).items()
            if name not in members
        }
        return ["record", cls.__module__, cls.__qualname__, members, attributes]


def _read_node(node: list[Any], values: list[Any], buffer: memoryview) -> Any:
    match node:
        case ["array", [start, end], description, shape, order, is_writeable]:
            data = bytearray(buffer[start:end])
            array = np.ndarray(shape, _read_dtype(description), data, order=order)
            array.flags.writeable = is_writeable
            return array
        case ["scalar", index]:
            return values[index][()]
        case ["bytes", [start, end]]:
            return bytes(buffer[start:end])
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["dict", keys, items]:
            return {values[key]: values[item] for key, item in zip(keys, items, strict=True)}
        case ["deque", items, max_length]:
            return deque((values[item] for item in items), max_length)
        case ["record", module_name, class_name, members, attributes]:
            cls = _find_record_class(module_name, class_name)
            if cls is None or _list_fields(cls) != list(members):
                raise ValueError(f"{module_name}.{class_name} is no loaded record of these fields")
            if issubclass(cls, tuple):
                record: Any = tuple.__new__(cls, [values[index] for index in members.values()])
            else:
                record = object.__new__(cls)
                for name, index in members.items():
                    object.__setattr__(record, name, values[index])
            for name, index in attributes.items():
                vars(record)[name] = values[index]
            return record
        case [name, items]:
            return _COLLECTIONS[name](values[item] for item in items)
    raise ValueError(f"the node type {node[0]!r} is unknown")


def _find_record_class(module_name: str, class_name: str) -> type | None:
    """Look up a dataclass or NamedTuple. It uses `vars`, since `getattr` could import lazily."""
    found: Any = sys.modules.get(module_name)
    for name in class_name.split("."):
        found = vars(found).get(name) if hasattr(found, "__dict__") else None
    if not isinstance(found, type):
        return None
    is_named_tuple = issubclass(found, tuple) and hasattr(found, "_fields")
    return found if is_named_tuple or is_dataclass(found) else None


def _list_fields(cls: Any) -> list[str]:
    return list(cls._fields) if issubclass(cls, tuple) else [field.name for field in fields(cls)]


def _describe_dtype(dtype: np.dtype[Any]) -> Any:
    """Describe a dtype with its alignment flag, which numba's types depend on and .npy omits."""
    if dtype.hasobject:
        raise ValueError("it contains an array of objects")
    if dtype.subdtype:
        return [_describe_dtype(dtype.subdtype[0]), dtype.shape]
    if dtype.fields is None:
        return dtype.str
    return {
        "names": list(dtype.fields),
        "formats": [_describe_dtype(field[0]) for field in dtype.fields.values()],
        "offsets": [field[1] for field in dtype.fields.values()],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _read_dtype(description: Any) -> np.dtype[Any]:
    if isinstance(description, list):
        description = _read_dtype(description[0]), tuple(description[1])
    elif isinstance(description, dict):
        description = description | {"formats": list(map(_read_dtype, description["formats"]))}
    dtype: np.dtype[Any] = np.dtype(description)
    if dtype.hasobject:
        raise ValueError("it contains an array of objects")
    return dtype
