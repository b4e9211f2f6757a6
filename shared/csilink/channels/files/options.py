"""The options that say how to read a channel file."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from csilink.spec import Options

MAX_SUBCARRIER_COUNT = 1 << 16


def parse_index_ranges(value: object) -> object:
    """Turn text such as `0-3,32`, `none`, one integer or any iterable into sorted indices."""
    if isinstance(value, int):
        return (value,)
    if not isinstance(value, str):
        return tuple(value) if isinstance(value, Iterable) else value
    if value.strip().lower() == "none":
        return ()
    indices: set[int] = set()
    for item in value.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_SUBCARRIER_COUNT:
            raise ValueError("write indices from 0 and ascending ranges, as in 0-3,32, or none")
        indices.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(indices))


def format_index_ranges(indices: Iterable[int]) -> str:
    """The inverse of `parse_index_ranges`."""
    ranges = []
    for _, run in groupby(enumerate(sorted(indices)), lambda item: item[1] - item[0]):
        first, *rest = (index for _, index in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges) or "none"


def _join_names(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


_Names = Annotated[str, BeforeValidator(_join_names)]
_Indices = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(parse_index_ranges)]


class FileOptions(Options):
    """The keyword arguments of `open_source`. None leaves a choice to the file.

    Attributes:
        variable: The array to read: `H`, nested as `ue.channel`, split into real and imaginary
            parts as `H_real,H_imag`, or numbered arrays to stack, as `ue_*.H`.
        axes: Its axes in stored order. `reim=2:angle=32:delay=32` unfolds one, slowest part first.
        direction: `uplink` if the gNB is the receiver, which exchanges `rx` and `antenna`.
        null_subcarriers: Guard, DC and pilot bins, by stored index: `0-3,32`, a list, or `none`.
        offset: The stored value of zero, in each of the real and imaginary parts.
        bandwidth: In MHz, over which a list of paths is sampled.
        subcarriers: Number of subcarriers at which a list of paths is sampled.
        path_delays: The array that holds the paths' delays, in seconds.
        subcarrier_step: Keep every n-th subcarrier.
        subcarrier_order: `fft` if DC is stored first, or `ascending` to keep the stored order.
        subband_size: Subcarriers per precoder subband, after `subcarrier_step`.
        slot_interval: Time between slots, in ms.
        file_axis: What the files of a directory or pattern count.
    """

    variable: _Names | None = None
    axes: _Names | None = None
    direction: Literal["downlink", "uplink"] | None = None
    null_subcarriers: _Indices | None = None
    offset: float | None = None
    bandwidth: float | None = Field(default=None, gt=0, le=100_000)
    subcarriers: int | None = Field(default=None, ge=1, le=MAX_SUBCARRIER_COUNT)
    path_delays: str | None = None
    subcarrier_step: int | None = Field(default=None, ge=1)
    subcarrier_order: Literal["ascending", "fft"] | None = None
    subband_size: int | None = Field(default=None, ge=1)
    slot_interval: float | None = Field(default=None, gt=0)
    file_axis: Literal["sequence", "slot"] | None = None
