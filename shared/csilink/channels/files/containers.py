"""The variables of a file, by name. They are read lazily where the format allows it.

Nested names are joined by `/`. Nothing is ever unpickled.
"""

import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from csilink.arrays import Array, Shape
from csilink.channels.files.text import read_csv
from csilink.channels.files.variables import Index, Variable, expand_fields, stack_variables
from csilink.errors import ChannelError

type Variables = dict[str, Variable]

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".csv")
_TORCH_SUFFIXES = (".pt", ".pth")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".p")
_HDF5_CHUNK_CACHE_BYTES = 128 << 20
_MAX_OPEN_FILE_COUNT = 10
_MAX_OPEN_DATASET_COUNT = 4  # per file: real and imaginary parts, and delays
_MIN_SHARED_FILE_BYTES = 1 << 20
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and extra field


@contextmanager
def translate_read_errors(path: Path | str) -> Iterator[None]:
    """Turn the many ways in which the libraries refuse a file into one line."""
    try:
        yield
    except ChannelError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise ChannelError(f"cannot read {path}: {error.strerror}") from error
        if isinstance(error, MemoryError):
            raise ChannelError(f"cannot read {path}: it does not fit in memory") from error
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise ChannelError(
            f"cannot read {path} as a {Path(path).suffix} file, so it may be cut off or wrongly "
            f"named: {cause}"
        ) from error


def _get_file_signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(2)
def _load_shared(load: Callable[..., Any], signature: tuple[int, ...], *arguments: Any) -> Any:
    return load(*arguments)


def _load_whole(load: Callable[..., Any], path: Path, *arguments: Any) -> Any:
    """Call `load` for a format that has no random access.

    A process keeps its latest large results, so that a worker's tasks do not each load them.
    """
    status = path.stat()
    if status.st_size < _MIN_SHARED_FILE_BYTES:
        return load(path, *arguments)
    signature = (*_get_file_signature(path), status.st_ctime_ns)  # a copy may keep its mtime
    return _load_shared(load, signature, path, *arguments)


class _NpyHeader(NamedTuple):
    shape: Shape
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    byte_count: int


def _read_npy_header(file: IO[bytes]) -> _NpyHeader:
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    return _NpyHeader(shape, "F" if is_fortran else "C", dtype, file.tell())


def _map_npy(path: Path, header: _NpyHeader, start: int, byte_count: int) -> Variable:
    """Return the .npy data that takes `byte_count` bytes of a file from `start` on."""

    def read_piece(index: Index) -> Array:
        if _get_file_signature(path) != signature:
            raise ChannelError(f"{path} changed while it was being read")
        # Mapped for each read, so that neither a descriptor nor the pages stay in use.
        offset = start + header.byte_count
        mapped = np.memmap(path, header.dtype, "r", offset, header.shape, header.order)
        return np.array(mapped[index])

    signature = _get_file_signature(path)
    expected_count = header.byte_count + math.prod(header.shape) * header.dtype.itemsize
    if byte_count < expected_count and not header.dtype.hasobject:
        raise ValueError(f"it has {byte_count} of {expected_count} bytes")
    if header.dtype.hasobject:
        return Variable(header.shape, np.dtype(object), _refuse_objects)
    return Variable(header.shape, header.dtype, read_piece)


def _refuse_objects(index: Index) -> Array:
    raise ChannelError("pickled objects are never loaded")


def _open_npy(path: Path) -> Variables:
    with path.open("rb") as file:
        header = _read_npy_header(file)
    return expand_fields(path.stem, _map_npy(path, header, 0, path.stat().st_size))


def _load_npz_member(path: Path, name: str) -> Array:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[name])


def _defer_npz_member(path: Path, header: _NpyHeader, name: str) -> Variable:
    """Return a compressed member, which is loaded whole at its first read."""
    load_member = cache(partial(_load_whole, _load_npz_member, path, name))
    return Variable(header.shape, header.dtype, lambda index: load_member()[index])


def _open_npz(path: Path) -> Variables:
    variables: Variables = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith("/data.pkl"):
                raise _create_torch_error(path)
            if not entry.filename.endswith(".npy"):
                continue
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as member:
                header = _read_npy_header(member)
            if entry.compress_type == zipfile.ZIP_STORED or header.dtype.hasobject:
                file.seek(entry.header_offset)
                lengths = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
                variable = _map_npy(path, header, file.tell() + sum(lengths), entry.file_size)
            else:
                variable = _defer_npz_member(path, header, name)
            variables |= expand_fields(name, variable)
    return variables


def _merge_cells(name: str, cells: list[Variables], shape: Shape) -> Variables:
    """Stack MATLAB cells, or the elements of a struct array, under their container's axes.

    Each of `cells` has its variables by what follows `name`. Those that differ in shape stay
    apart, as `name/1`, `name/2` and so on.
    """
    leading_shape = tuple(size for size in shape if size != 1) or (1,)
    merged: Variables = {}
    for suffix in dict.fromkeys(suffix for cell in cells for suffix in cell):
        items = {i: cell[suffix] for i, cell in enumerate(cells, 1) if suffix in cell}
        shapes = {item.shape if item.is_numeric else None for item in items.values()}
        if len(items) == len(cells) and len(shapes) == 1 and None not in shapes:
            merged[name + suffix] = stack_variables(list(items.values()), leading_shape)
        else:
            merged |= {f"{name}/{number}{suffix}": item for number, item in items.items()}
    return merged


def _list_mat_variables(name: str, value: object) -> Variables:
    if not isinstance(value, np.ndarray):
        return {}
    if not value.dtype.hasobject:
        return {name: Variable.from_array(value, is_matlab=True)}
    if not value.dtype.names:
        cells = [_list_mat_variables("", cell) for cell in value.flat]
        return _merge_cells(name, cells, value.shape)
    variables: Variables = {}
    for field in value.dtype.names:
        contents = value[field].flat[0] if value.size == 1 else value[field]
        variables |= _list_mat_variables(f"{name}/{field}", contents)
    return variables


def _load_mat(path: Path) -> Variables:
    from scipy.io import loadmat

    variables: Variables = {}
    for name, value in loadmat(path).items():
        if not name.startswith("__"):
            variables |= _list_mat_variables(name, value)
    return variables


def _open_hdf5_file(path: Path) -> Callable[[Any], Any]:
    """Return a function that opens the file's objects by name or reference."""
    import h5py

    file = h5py.File(path, "r", rdcc_nbytes=_HDF5_CHUNK_CACHE_BYTES, locking=False)
    return lru_cache(_MAX_OPEN_DATASET_COUNT)(file.__getitem__)  # a dataset owns its chunk cache


def _create_torch_error(path: Path) -> ChannelError:
    return ChannelError(
        f"{path} comes from torch.save, and pickles are never loaded; if you trust it, convert it "
        f"in Python: numpy.save({str(path.with_suffix('.npy'))!r}, "
        f"torch.load({str(path)!r}).numpy(force=True))"
    )


class ContainerOpener:
    """Opens the files of one source, and holds at most ten descriptors for them all."""

    def __init__(self) -> None:
        self._open_hdf5_file = lru_cache(_MAX_OPEN_FILE_COUNT)(_open_hdf5_file)

    def open_container(self, path: Path) -> Variables:
        """Return a file's variables."""
        suffix = path.suffix.lower()
        if suffix in _TORCH_SUFFIXES:
            raise _create_torch_error(path)
        if suffix in _PICKLE_SUFFIXES:
            raise ChannelError(
                f"{path} is a pickle, and those are never loaded; save the array with numpy.save"
            )
        if suffix not in SUFFIXES:
            raise ChannelError(f"{path} is not named as a channel file: {', '.join(SUFFIXES)}")
        with translate_read_errors(path):
            if not path.stat().st_size:
                raise ChannelError(f"{path} is empty")
            if suffix == ".npy":
                return _open_npy(path)
            if suffix == ".npz":
                return _open_npz(path)
            if suffix == ".csv":
                return {path.stem: Variable.from_array(_load_whole(read_csv, path))}
            import h5py

            if suffix == ".mat" and not h5py.is_hdf5(path):
                return dict(_load_whole(_load_mat, path))
            return self._list_hdf5_variables(path, "", "/", is_matlab=suffix == ".mat")

    def _list_hdf5_variables(self, path: Path, name: str, key: Any, is_matlab: bool) -> Variables:
        """Return the variables at or below the object that `key`, a name or reference, opens."""
        import h5py

        node = self._open_hdf5_file(path)(key)
        if isinstance(node, h5py.Group):
            return self._list_hdf5_group(path, name, node, is_matlab)
        if not isinstance(node, h5py.Dataset) or node.shape is None or "MATLAB_empty" in node.attrs:
            return {}
        is_matlab = is_matlab or "MATLAB_class" in node.attrs
        if is_matlab and h5py.check_ref_dtype(node.dtype):
            references = node[()].T
            cells = [self._list_hdf5_variables(path, "", cell, True) for cell in references.flat]
            return _merge_cells(name, cells, references.shape)
        open_file = self._open_hdf5_file

        def read_piece(index: Index) -> Array:
            dataset = open_file(path)(key)
            return np.asarray(dataset[index[::-1]].T if is_matlab else dataset[index])

        shape = node.shape[::-1] if is_matlab else node.shape
        return expand_fields(name, Variable(shape, node.dtype, read_piece, is_matlab))

    def _list_hdf5_group(self, path: Path, name: str, group: Any, is_matlab: bool) -> Variables:
        import h5py

        members: list[str] = []
        group.visit(members.append)
        is_root = group == group.file
        variables: Variables = {}
        for member in members:
            if not member.startswith("#") and isinstance(node := group[member], h5py.Dataset):
                member_name = member if is_root else f"{name}/{member}"
                variables |= self._list_hdf5_variables(path, member_name, node.ref, is_matlab)
        return variables
