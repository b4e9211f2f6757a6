"""Stored arrays that are read in pieces, and lazy ways to combine and reshape them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from csilink.arrays import Array, Shape

type Index = tuple[slice, ...]

_PART_FIELD_NAMES = (("re", "im"), ("real", "imag"), ("real", "imaginary"), ("r", "i"), ("i", "q"))


@dataclass(frozen=True)
class Variable:
    """An array with its axes in the order that the tool that saved it shows.

    Attributes:
        shape: Its shape.
        dtype: Its element type.
        read: Returns the piece that one slice for each axis selects.
        is_matlab: Whether MATLAB's rule applies, that trailing axes of length 1 are not stored.
        stacked_axis_count: Number of leading axes that count cells or other separate arrays.
    """

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Index], Array]
    is_matlab: bool = False
    stacked_axis_count: int = 0

    def __str__(self) -> str:
        return f"{'complex' if self.is_complex else 'real'} {self.shape}"

    @classmethod
    def from_array(cls, array: Array, is_matlab: bool = False) -> Variable:
        """Wrap an array that is in memory."""
        return cls(array.shape, array.dtype, array.__getitem__, is_matlab)

    @property
    def is_complex(self) -> bool:
        """Whether its elements are complex numbers."""
        return self.dtype.kind == "c"

    @property
    def is_numeric(self) -> bool:
        """Whether it is an array of numbers with at least one axis."""
        return self.dtype.kind in "iufc" and bool(self.shape)

    def read_all(self) -> Array:
        """Return the whole array."""
        return np.asarray(self.read((slice(None),) * len(self.shape)))


def combine_parts(real: Array, imaginary: Array) -> Array:
    """Return real + j imaginary, without spreading a NaN or an infinity to the other part."""
    combined = np.empty(real.shape, complex)
    combined.real = real
    combined.imag = imaginary
    return combined


def join_parts(real: Variable, imaginary: Variable) -> Variable:
    """Return the complex variable of two real ones of the same shape."""

    def read_piece(index: Index) -> Array:
        return combine_parts(real.read(index), imaginary.read(index))

    return replace(real, dtype=np.dtype(complex), read=read_piece)


def expand_fields(name: str, variable: Variable) -> dict[str, Variable]:
    """Return a variable by name. Records become complex numbers, or else a variable per field."""
    fields = {field.lower(): field for field in variable.dtype.names or ()}
    if not fields:
        return {name: variable}
    for real, imaginary in _PART_FIELD_NAMES:
        if fields.keys() == {real, imaginary} and not variable.dtype[0].shape:
            return {name: _join_fields(variable, fields[real], fields[imaginary])}
    expanded: dict[str, Variable] = {}
    for field in fields.values():
        expanded |= expand_fields(f"{name}/{field}", _select_field(variable, field))
    return expanded


def _join_fields(variable: Variable, real: str, imaginary: str) -> Variable:
    def read_piece(index: Index) -> Array:
        records = variable.read(index)
        return combine_parts(records[real], records[imaginary])

    return replace(variable, dtype=np.dtype(complex), read=read_piece)


def _select_field(variable: Variable, field: str) -> Variable:
    def read_piece(index: Index) -> Array:
        values: Array = variable.read(index[:axis_count])[field]
        return values[(slice(None),) * axis_count + index[axis_count:]]

    axis_count = len(variable.shape)
    dtype = variable.dtype[field]
    return replace(variable, shape=variable.shape + dtype.shape, dtype=dtype.base, read=read_piece)


def stack_variables(items: Sequence[Variable], leading_shape: Shape) -> Variable:
    """Stack numeric variables of one shape, listed in C order, under new leading axes."""

    def read_piece(index: Index) -> Array:
        selected = item_indices[index[: len(leading_shape)]]
        item_index = index[len(leading_shape) :]
        pieces = np.array([items[int(i)].read(item_index) for i in selected.flat])
        return pieces.reshape(*selected.shape, *pieces.shape[1:]).astype(dtype, copy=False)

    item_indices = np.arange(len(items)).reshape(leading_shape)
    dtype = np.result_type(*{item.dtype for item in items})
    first = items[0]
    axis_count = first.stacked_axis_count + len(leading_shape)
    return Variable(leading_shape + first.shape, dtype, read_piece, first.is_matlab, axis_count)


def resize_unit_axes(variable: Variable, shape: Shape) -> Variable:
    """View a variable with a `shape` that differs from its own only in axes of length 1."""

    def read_piece(index: Index) -> Array:
        slices = (piece for piece, size in zip(index, shape, strict=True) if size != 1)
        stored = tuple(slice(None) if size == 1 else next(slices) for size in variable.shape)
        sizes = [len(range(size)[piece]) for piece, size in zip(index, shape, strict=True)]
        return variable.read(stored).reshape(sizes)

    return variable if shape == variable.shape else replace(variable, shape=shape, read=read_piece)


def unfold_axes(variable: Variable, parts_by_axis: Sequence[Shape]) -> Variable:
    """View a variable with each axis split into parts of the given sizes, slowest first."""

    def read_piece(index: Index) -> Array:
        ranges = iter(range(size)[piece] for piece, size in zip(index, shape, strict=True))
        ranges_by_axis = [[next(ranges) for _ in parts] for parts in parts_by_axis]
        flat_indices = [
            np.ravel_multi_index(np.ix_(*part_ranges), parts).ravel()
            for part_ranges, parts in zip(ranges_by_axis, parts_by_axis, strict=True)
        ]
        piece = variable.read(tuple(slice(int(i[0]), int(i[-1]) + 1) for i in flat_indices))
        for axis, indices in enumerate(flat_indices):
            if len(indices) != piece.shape[axis]:
                piece = piece.take(indices - indices[0], axis)
        return piece.reshape([len(r) for part_ranges in ranges_by_axis for r in part_ranges])

    shape = tuple(size for parts in parts_by_axis for size in parts)
    assert math.prod(shape) == math.prod(variable.shape)
    return variable if shape == variable.shape else replace(variable, shape=shape, read=read_piece)


def read_ahead(variable: Variable, axis: int, batch_size: int) -> Variable:
    """Serve reads of single positions along `axis` from one read of `batch_size` of them.

    This pays where each read is small, or where `axis` is the fastest in the file, as in MATLAB's.
    """

    def read_piece(index: Index) -> Array:
        position = index[axis].start
        start = position - position % batch_size
        batch = read_batch((*index[:axis], slice(start, start + batch_size), *index[axis + 1 :]))
        return batch.take([position - start], axis)

    read_batch = lru_cache(1)(lambda index: np.ascontiguousarray(variable.read(index)))
    return replace(variable, read=read_piece)
