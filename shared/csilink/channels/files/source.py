"""A file, a set of files or an array as a `Source`."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from csilink.arrays import SUBCARRIER_ANTENNA, Array, Complex, describe_shape
from csilink.channels.files import checks
from csilink.channels.files.advice import create_options_error
from csilink.channels.files.axes import COLUMN_AXES, ROW_AXES, get_domain
from csilink.channels.files.containers import translate_read_errors
from csilink.channels.files.known_layouts import EIGENVECTOR_CONTEST
from csilink.channels.files.options import FileOptions, format_index_ranges
from csilink.channels.files.paths import compute_frequency_response
from csilink.channels.files.reader import ARRAY_NAME, Reader, StoredBlock
from csilink.channels.numerology import SUBCARRIERS_PER_RESOURCE_BLOCK
from csilink.channels.source import Source
from csilink.codecs.base import MAX_COEFFICIENTS
from csilink.errors import ChannelError

_BLOCK_COEFFICIENT_COUNT = 1 << 18
_SAMPLE_COEFFICIENT_COUNT = 1 << 18
_SAMPLE_DROP_COUNT = 64
_SAMPLE_SLOT_COUNT = 8
_EXAMPLE_SAMPLING = {"bandwidth": 20, "subcarriers": 64}
_PATH_OPTIONS = ("bandwidth", "subcarriers", "path_delays")
_FREQUENCY_OPTIONS = ("null_subcarriers", "subcarrier_step", "subband_size")


class FileSource(Source):
    """Stored channels or precoders, converted to the pipeline's axes block by block.

    Opening checks a sample of the values. A pickle keeps the findings, so a worker that receives
    the source reads only the blocks that it uses.

    Attributes:
        options: As given.
        stored_axes: The `axes` that read the file, whether given or recognised.
        stored_rows: The stored index of each row of a matrix.
        offset: The stored value of zero.
        is_fft_order: Whether subcarriers are stored from DC on, and so are reordered.
    """

    def __init__(self, origin: str | Array, options: FileOptions) -> None:
        self.options = options
        self.name = origin if isinstance(origin, str) else ARRAY_NAME
        self._reader = Reader(origin, options)
        layout, array, _, native = self._reader.first_channel
        self._description = (
            f"{layout.variable} in {origin if isinstance(origin, str) else 'memory'}"
        )
        self._axis_names = array.axes
        self.stored_axes = layout.axes
        self.axes = get_domain(array.axes)
        self._check_options()

        self.drops = self._reader.drop_count
        self.slots = self._reader.slot_count
        self.receivers = array.count_entries("rx")
        self.interval_ms = options.slot_interval or (native.interval_ms if native else None)
        self._row_count = options.subcarriers or array.count_entries(*ROW_AXES)
        column_count = array.count_entries(*COLUMN_AXES)
        self._check_matrix_size(column_count)
        stored_row_count = max(self._row_count, array.count_entries(*ROW_AXES))
        slot_size = array.count_entries("rx", "layer") * stored_row_count * column_count
        self._block_size = max(_BLOCK_COEFFICIENT_COUNT // slot_size, 1)

        self.offset = layout.offset if options.offset is None else options.offset
        self.is_fft_order = options.subcarrier_order == "fft"
        self._nan_rows = self._find_nan_rows()
        self._null_rows = self._nan_rows | set(options.null_subcarriers or ())
        if not (native and native.version > 1):  # `generate` has checked its source
            self._check_values()

        rows = np.arange(self._row_count)
        self.stored_rows = np.fft.fftshift(rows) if self.is_fft_order else rows
        self.stored_rows = self.stored_rows[:: options.subcarrier_step]
        self.unused = tuple(np.flatnonzero(np.isin(self.stored_rows, [*self._null_rows])).tolist())
        if len(self.unused) == len(self.stored_rows):
            raise ChannelError(f"every subcarrier that is read from {self._description} is null")
        self.subband_size = options.subband_size
        if native and native.subband_size and not options.subband_size:
            self.subband_size = math.ceil(native.subband_size / (options.subcarrier_step or 1))
        self.shape = (*array.get_sizes("layer"), len(self.stored_rows), column_count)
        if "layer" in array.axes:
            self.axes = ("layer", *self.axes)
        self.layout = self._describe_layout()
        next(self.blocks(0, 0, None))  # so that a bad file is refused before anything starts

    def _check_options(self) -> None:
        """Refuse options that are missing, or that have no effect on these axes."""
        given = self.options.model_dump(exclude_none=True)
        unusable: dict[str, str] = {}
        if "path" not in self._axis_names:
            unusable |= dict.fromkeys(_PATH_OPTIONS, "path")
        if self.axes != SUBCARRIER_ANTENNA:
            unusable |= dict.fromkeys(_FREQUENCY_OPTIONS, "subcarrier")
        if "subcarrier" not in self._axis_names:
            unusable["subcarrier_order"] = "subcarrier"
        for name in sorted(unusable.keys() & given):
            raise ChannelError(
                f"`{name}` needs a {unusable[name]} axis, but the axes of {self._description} are "
                f"{self.stored_axes}"
            )
        missing = {name: value for name, value in _EXAMPLE_SAMPLING.items() if name not in given}
        if "path" in self._axis_names and missing:
            raise create_options_error(
                f"{self._description} is a list of paths, which must be sampled in frequency",
                missing,
                ", with your own values; the bandwidth is in MHz",
            )

    def _check_matrix_size(self, column_count: int) -> None:
        null_rows = self.options.null_subcarriers
        if null_rows and max(null_rows) >= self._row_count:
            raise ChannelError(
                f"`null_subcarriers` has the index {max(null_rows)}, but those of "
                f"{self._description} run from 0 to {self._row_count - 1}"
            )
        max_row_count = MAX_COEFFICIENTS // column_count
        can_thin = self.axes == SUBCARRIER_ANTENNA and not self.options.subcarrier_step
        if can_thin and self._row_count > max_row_count > 0:
            step = math.ceil(self._row_count / max_row_count)
            if self._row_count % SUBCARRIERS_PER_RESOURCE_BLOCK == 0:
                step += -step % SUBCARRIERS_PER_RESOURCE_BLOCK
            raise create_options_error(
                f"{self._description} has matrices of "
                f"{describe_shape((self._row_count, column_count))}, and a codec takes at most "
                f"{MAX_COEFFICIENTS} coefficients",
                {"subcarrier_step": step},
                f" to keep one subcarrier in {step}; a step of 1 keeps all, for precoders",
            )

    def _read_blocks(self, drop: int, slot_count: int | None = None) -> Iterator[StoredBlock]:
        slot_count = self.resolve_slot_count(slot_count, 0)
        return self._reader.read_blocks(drop, slot_count, self._block_size)

    def _find_nan_rows(self) -> set[int]:
        """Return the subcarriers that are NaN in the first slot, unless all are."""
        if "subcarrier" not in self._axis_names:
            return set()
        is_nan = np.isnan(next(self._read_blocks(0, 1)).to_matrices()).all(axis=(0, 1, 3))
        return set() if is_nan.all() else set(np.flatnonzero(is_nan).tolist())

    def _read_sample(self) -> list[Complex]:
        """Return the first slots of the first drops that are not zero, as (matrix, row, column)."""
        sample: list[Complex] = []
        coefficient_count = 0
        for drop in range(self._reader.drop_count):
            blocks = [block.to_matrices() for block in self._read_blocks(drop, _SAMPLE_SLOT_COUNT)]
            matrices = np.nan_to_num(np.concatenate(blocks), posinf=0, neginf=0)
            matrices = matrices.reshape(-1, *matrices.shape[2:])
            matrices = matrices[matrices.any(axis=(1, 2))]
            if len(matrices):
                sample.append(matrices)
                coefficient_count += matrices.size
            if len(sample) == _SAMPLE_DROP_COUNT or coefficient_count >= _SAMPLE_COEFFICIENT_COUNT:
                break
        return sample

    def _check_values(self) -> None:
        """Settle the offset, the null subcarriers and their order, or refuse the file."""
        layout, _, _, native = self._reader.first_channel
        options = self.options
        has_subcarriers = "subcarrier" in self._axis_names
        if "path" in self._axis_names or (native and not has_subcarriers):
            return
        drops = self._read_sample()
        if not drops:
            return
        sample = np.concatenate(drops).astype(complex)
        is_used = np.ones(sample.shape[1], bool)
        if has_subcarriers:
            is_used[[*self._null_rows]] = False
        if options.offset is None and not native:
            values = sample[:, is_used]
            self.offset = checks.resolve_offset(self._description, values, len(drops), self.offset)
        sample = np.where(is_used[:, None], sample - complex(self.offset, self.offset), 0)
        is_contest = layout.title == EIGENVECTOR_CONTEST.title and not options.axes
        if is_contest and checks.has_unit_columns_only(sample):
            raise create_options_error(
                f"the unit vectors of {self._description} lie along its last axis, not its second",
                {"axes": "sequence,subband,port"},
            )
        if not has_subcarriers:
            return
        if options.null_subcarriers is None:
            checks.check_constant_subcarriers(self._description, sample)
        if options.null_subcarriers != () and sample.any():
            self._null_rows |= self._confirm_zero_rows(is_used & ~sample.any(axis=(0, 2)))
        if options.subcarrier_order is None and not native:
            self.is_fft_order = checks.is_fft_order(sample)

    def _confirm_zero_rows(self, is_candidate: Array) -> set[int]:
        """Return those candidates that are zero in every slot, reading on while there are any."""
        rows = np.flatnonzero(is_candidate)
        drops = range(self._reader.drop_count)
        blocks = (block for drop in drops for block in self._read_blocks(drop))
        while len(rows) and (block := next(blocks, None)):
            is_zero = block.to_matrices()[:, :, rows] == complex(self.offset, self.offset)
            rows = rows[is_zero.all(axis=(0, 1, 3))]
        return set(rows.tolist())

    def _describe_layout(self) -> str:
        layout, array, _, native = self._reader.first_channel
        options = self.options
        items = [f"{layout.title}: {layout.variable} ({', '.join(array.axes)})"]
        if len(self._reader.paths) > 1:
            items.append(f"{len(self._reader.paths)} files or groups of files as sequences")
        if len(self._reader.paths[0]) > 1:
            items.append(f"{len(self._reader.paths[0])} files in order of time")
        if self.offset:
            items.append(f"less {self.offset:g}")
        if options.direction == "uplink":
            items.append("an uplink read as its reciprocal downlink")
        if "path" in array.axes:
            items.append(f"with the delays {layout.path_delays}, over {options.bandwidth:g} MHz")
        if self.is_fft_order:
            items.append("reordered from DC first to ascending subcarriers")
        if (options.subcarrier_step or 1) > 1:
            items.append(f"one subcarrier in {options.subcarrier_step}")
        if self.unused:
            items.append(f"null subcarriers {format_index_ranges(self.unused)}")
        if native and native.origin:
            items.append(f"from {native.origin}")
        return "; ".join(filter(None, [", ".join(items), layout.caveat]))

    def compute_content_hash(self) -> str:
        digest = hashlib.sha256((self.layout + self.options.model_dump_json()).encode())
        contents = self._reader.list_contents()
        if isinstance(contents, np.ndarray):
            digest.update(f"{contents.dtype}{contents.shape}".encode())
            digest.update(np.ascontiguousarray(contents).data)
            return digest.hexdigest()
        for path in contents:
            with translate_read_errors(path), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        for block in self._read_blocks(drop, slots):
            matrices = self._convert_block(block)
            yield matrices[:, None] if "layer" in self._axis_names else matrices

    def _convert_block(self, block: StoredBlock) -> Complex:
        """Return a stored block as (slot, rx or layer, row, column) in this source's domain."""
        h = block.to_matrices()
        if self.offset:
            h = h - complex(self.offset, self.offset)
        if block.path_delays is None:
            self._check_finite(block)
        else:
            self._check_finite(block._replace(values=_zero_absent_paths(block)))
            delays = block.arrange_axes(block.path_delays)[0]
            assert self.options.bandwidth is not None
            spacing_hz = self.options.bandwidth * 1e6 / self._row_count
            frequencies = (self.stored_rows - self._row_count // 2) * spacing_hz
            h = compute_frequency_response(np.where(np.isnan(delays), 0, h), delays, frequencies)
        if self.axes != SUBCARRIER_ANTENNA:
            return h
        if "delay" in self._axis_names:
            h = np.fft.fft(h, axis=-2, norm="ortho")
        if block.path_delays is None and (self.is_fft_order or self.options.subcarrier_step):
            h = h[:, :, self.stored_rows]
        if self.unused:
            h = h.copy()
            h[:, :, self.unused] = 0
        return np.fft.fft(h, axis=-1, norm="ortho") if "angle" in self._axis_names else h

    def _check_finite(self, block: StoredBlock) -> None:
        """Refuse a NaN or infinity outside the null subcarriers, or a number in a NaN one."""
        is_finite = np.isfinite(block.values)
        if not self._nan_rows and is_finite.all():
            return
        sizes = zip(self._axis_names, is_finite.shape, strict=True)
        shape = [size if axis == "subcarrier" else 1 for axis, size in sizes]
        rows = np.arange(math.prod(shape)).reshape(shape)
        given_rows = self.options.null_subcarriers or () if "subcarrier" in self._axis_names else ()
        is_nan_row = np.isin(rows, [*self._nan_rows])
        is_number = is_finite.all(tuple(block.channel.array.find_axes("reim")), keepdims=True)
        is_invalid = np.where(is_nan_row, is_number, ~is_finite) & ~np.isin(rows, given_rows)
        if not is_invalid.any():
            return
        position = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        index = tuple(int(i) + piece.start for i, piece in zip(position, block.slices, strict=True))
        row = np.broadcast_to(rows, is_invalid.shape)[position]
        if row in self._nan_rows:
            cause = f"subcarrier {row} is NaN in the first slot but not at index {index}"
        else:
            cause = f"it is not finite at index {index}"
        raise ChannelError(
            f"cannot use {block.channel.layout.variable} in {block.file}: {cause}, counting from "
            "0; only subcarriers that are NaN in every slot, or in `null_subcarriers`, are left out"
        )


def _zero_absent_paths(block: StoredBlock) -> Array:
    """Return the block's gains, with zeros for the padding that a delay of NaN marks."""
    assert block.path_delays is not None
    return np.where(np.isnan(block.path_delays), 0, block.values)
