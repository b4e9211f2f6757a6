"""The native channel file: an uncompressed .npz with the channels and all that describes them."""

import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from csilink.channels.files.containers import Variables
from csilink.channels.source import Source
from csilink.errors import ChannelError
from csilink.output import write_atomically

FORMAT_VERSION = 2
_DTYPE = "<c8"


class NativeMetadata(NamedTuple):
    """What a native file holds beside `h`. Format 1 has no subband size and no origin.

    Attributes:
        version: The format's version.
        axes: The axes of `h`.
        interval_ms: Time between slots, if known.
        subband_size: Rows per precoder subband, if the source had one.
        origin: The name and layout of the source that the file was made from.
    """

    version: int
    axes: str
    interval_ms: float | None
    subband_size: int | None
    origin: str


def read_native_metadata(file: str, variables: Variables) -> NativeMetadata | None:
    """Return the metadata of a native file, or None if `variables` are not those of one."""

    def read_scalar(name: str) -> Any:
        return variables[name].read_all().item() if name in variables else None

    if "h" not in variables or "axes" not in variables or variables["axes"].dtype.kind not in "US":
        return None
    version = read_scalar("format") or 1
    if version > FORMAT_VERSION:
        raise ChannelError(f"{file} has channel format {version}; upgrade csilink")
    interval_ms = float(read_scalar("interval_ms") or 0)
    return NativeMetadata(
        version=version,
        axes=",".join(variables["axes"].read_all().astype(str).ravel()),
        interval_ms=interval_ms if 0 < interval_ms < math.inf else None,
        subband_size=max(int(read_scalar("subband_size") or 0), 0) or None,
        origin=str(read_scalar("origin") or ""),
    )


def write_channels(
    path: Path, source: Source, drops: Iterable[int], drop_count: int, slot_count: int, seed: int
) -> None:
    """Write a native file, one block at a time.

    Args:
        path: The file, which appears only once it is complete.
        source: The channels. All its receive antennas are kept.
        drops: The indices of the drops to write.
        drop_count: Their number.
        slot_count: Slots in each drop.
        seed: For generated channels.
    """
    rx_shape = (source.rx_antenna_count,) if source.rx_antenna_count > 1 else ()
    rx_axes = ("rx",) if rx_shape else ()
    shape = (drop_count, slot_count, *rx_shape, *source.shape)
    header = {"descr": _DTYPE, "fortran_order": False, "shape": shape}
    origin = f"{source.name} with seed {seed}" if source.drops is None else Path(source.name).name
    metadata = {
        "axes": ",".join(("sequence", "slot", *rx_axes, *source.axes)),
        "interval_ms": source.interval_ms or np.nan,
        "subband_size": source.subband_size or 0,
        "origin": f"{origin} ({source.layout})",
        "format": FORMAT_VERSION,
    }
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("h.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for drop in drops:
                for block in source.blocks(drop, seed, slot_count):
                    stored = block.astype(_DTYPE)
                    stored[..., list(source.null_subcarriers), :] = np.nan
                    member.write(stored.tobytes())
        for name, value in metadata.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(value))
