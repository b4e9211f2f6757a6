"""Reading stored values as blocks of complex matrices, before any correction."""

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Axes, Complex, Shape
from csilink.channels.files.axes import COLUMN_AXES, ROW_AXES, NamedArray, find_axes
from csilink.channels.files.containers import ContainerOpener, translate_read_errors
from csilink.channels.files.file_sets import arrange_files, list_channel_files
from csilink.channels.files.layouts import ChannelArray, find_channel_array
from csilink.channels.files.options import FileOptions
from csilink.channels.files.variables import (
    Index,
    Variable,
    combine_parts,
    expand_fields,
    read_ahead,
)
from csilink.errors import ChannelError

ARRAY_NAME = "array"
_AXIS_GROUPS = (("reim",), ("sequence", "slot"), ("rx", "layer"), ROW_AXES, COLUMN_AXES)
_READ_AHEAD_VALUES_PER_FILE = 1 << 17
_READ_AHEAD_VALUES_IN_ALL = 1 << 22


@lru_cache
def _plan_arrangement(axes: Axes, stored_shape: Shape) -> tuple[list[int], list[int]]:
    """Return the transposition and the shape that make one axis of each of `_AXIS_GROUPS`."""
    groups = [find_axes(axes, names) for names in _AXIS_GROUPS]
    shape = [math.prod(stored_shape[axis] for axis in group) for group in groups]
    return [axis for group in groups for axis in group], shape


class StoredBlock(NamedTuple):
    """Consecutive slots of one drop.

    Attributes:
        file: The file that they are in.
        channel: That file's channel array.
        slices: Where in the array they are.
        values: The values in stored order.
        path_delays: For a list of paths, their delays, with the shape of `values`.
    """

    file: str
    channel: ChannelArray
    slices: Index
    values: Array
    path_delays: Array | None

    def arrange_axes(self, values: Array) -> Array:
        """Reshape an array like `values` to (part, slot, rx or layer, row, column).

        The first axis has the real and imaginary parts, or length 1.
        """
        order, shape = _plan_arrangement(self.channel.array.axes, values.shape)
        return values.transpose(order).reshape(shape)

    def to_matrices(self) -> Complex:
        """Return the values as complex (slot, rx or layer, row, column)."""
        parts = self.arrange_axes(self.values)
        return combine_parts(*parts) if len(parts) == 2 else parts[0]


class Reader:
    """Reads an array, a file or a set of files. Its pickle has paths, not their contents.

    Attributes:
        paths: The files, by sequence and then by time. An array has one empty group.
        drop_count: Number of drops in all files.
        slot_count: Number of slots in each drop.
    """

    def __init__(self, origin: str | Array, options: FileOptions) -> None:
        self._options = options
        self._array = None if isinstance(origin, str) else origin
        self._directory = Path.cwd()
        self._opener = ContainerOpener()
        self._channels: dict[Path | None, ChannelArray] = {}
        paths = list_channel_files(origin) if isinstance(origin, str) else []
        self.paths: list[list[Path]] = [paths[:1]]
        self._read_ahead_count = min(
            _READ_AHEAD_VALUES_PER_FILE, _READ_AHEAD_VALUES_IN_ALL // max(len(paths), 1)
        )
        first = self.first_channel.array
        self._drops_per_file = first.count_entries("sequence")
        self._slots_per_file = first.count_entries("slot")
        for path in paths[1:]:
            other = self._open_channel(path).array
            if (other.variable.shape, other.axes) != (first.variable.shape, first.axes):
                raise ChannelError(
                    f"{path} holds {other.variable}, but {paths[0]} holds {first.variable}"
                )
        if len(paths) > 1:
            self.paths = arrange_files(paths, options.file_axis, self._slots_per_file)
        elif options.file_axis:
            raise ChannelError("`file_axis` has no effect on a single file or array")
        self.drop_count = len(self.paths) * self._drops_per_file
        self.slot_count = max(len(self.paths[0]), 1) * self._slots_per_file

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_opener": None, "_channels": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _opener=ContainerOpener())

    @property
    def first_channel(self) -> ChannelArray:
        """The first file's channel array. Those of the others have its shape and axes."""
        return self._open_channel(next(iter(self.paths[0]), None))

    def list_contents(self) -> list[Path] | Array:
        """Return the absolute paths of all files, or the array."""
        if self._array is not None:
            return self._array
        return [self._directory / path for group in self.paths for path in group]

    def _open_channel(self, path: Path | None) -> ChannelArray:
        if path not in self._channels:
            if path is None:
                assert self._array is not None
                variables = expand_fields(ARRAY_NAME, Variable.from_array(self._array))
                channel = find_channel_array("memory", variables, self._options)
            else:
                variables = self._opener.open_container(self._directory / path)
                with translate_read_errors(path):
                    channel = find_channel_array(str(path), variables, self._options)
                channel = channel._replace(
                    array=_batch_drops(channel.array, self._read_ahead_count)
                )
            self._channels[path] = channel
        return self._channels[path]

    def read_blocks(self, drop: int, slot_count: int, block_size: int) -> Iterator[StoredBlock]:
        """Yield a drop's first `slot_count` slots, at most `block_size` at a time."""
        group, local_drop = divmod(drop, self._drops_per_file)
        slots_per_file = self._slots_per_file
        paths: list[Path | None] = [*self.paths[group]] or [None]
        for file_start, path in zip(range(0, slot_count, slots_per_file), paths, strict=False):
            channel = self._open_channel(path)
            end = min(slot_count - file_start, slots_per_file)
            for start in range(0, end, block_size):
                slots = slice(start, min(start + block_size, end))
                index = _create_index(channel.array, local_drop, slots)
                yield _read_block(str(path or "memory"), channel, index)


def _batch_drops(array: NamedArray, value_count: int) -> NamedArray:
    """Make an array read as many consecutive drops at a time as fit into `value_count`."""
    shape = array.variable.shape
    batch_size = value_count * array.count_entries("sequence") // math.prod(shape)
    axes = [axis for axis in array.find_axes("sequence") if shape[axis] > 1]
    if batch_size < 2 or not axes:
        return array
    return array._replace(variable=read_ahead(array.variable, axes[-1], batch_size))


def _create_index(array: NamedArray, drop: int, slots: slice) -> Index:
    index = [slots if name == "slot" else slice(0, None) for name in array.axes]
    for axis in reversed(range(len(index))):
        if array.axes[axis] == "sequence":
            drop, position = divmod(drop, array.variable.shape[axis])
            index[axis] = slice(position, position + 1)
    return tuple(index)


def _read_block(file: str, channel: ChannelArray, index: Index) -> StoredBlock:
    with translate_read_errors(file):
        values = channel.array.variable.read(index)
        if channel.path_delays is None:
            return StoredBlock(file, channel, index, values, None)
        sizes = zip(index, channel.path_delays.shape, strict=True)
        delays = channel.path_delays.read(tuple(s if n > 1 else slice(0, 1) for s, n in sizes))
        return StoredBlock(file, channel, index, values, np.broadcast_to(delays, values.shape))
