"""From a SOURCE, as the commands take it, to a `Source`."""

import glob
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Array
from csilink.channels.cost2100.scenarios import SCENARIOS
from csilink.channels.cost2100.source import Cost2100Source
from csilink.channels.files.options import FileOptions
from csilink.channels.files.source import FileSource
from csilink.channels.source import Source
from csilink.channels.tr38901 import MODELS, Tr38901Source
from csilink.errors import ChannelError


def _get_scenario_name(text: str) -> str:
    return text.partition(":")[0].strip()


def is_scenario(text: str) -> bool:
    """Return whether a SOURCE names a scenario, as opposed to files."""
    return _get_scenario_name(text) in (*SCENARIOS, *MODELS)


def _reject_file_options(options: FileOptions, reason: str) -> None:
    for name in options.model_dump(exclude_none=True):
        raise ChannelError(f"`{name}` describes a file, but {reason}")


def _convert_to_array(source: object) -> Array:
    try:
        array = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ChannelError(f"the source cannot be converted to an array: {error}") from None
    if array.dtype.hasobject or not array.shape:
        raise ChannelError(
            "a source is a scenario, a path, a Source or an array of numbers, not "
            f"{type(source).__name__}"
        )
    return array


def open_source(
    source: str | os.PathLike[str] | Source | ArrayLike,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    **options: Any,
) -> Source:
    """Open a source of channels.

    Args:
        source: A scenario such as `outdoor:speed=3`; a file, a directory or a pattern of files;
            an array, which needs `axes`; or a `Source`, which is returned as it is.
        variable: The file's array to read.
        axes: That array's axes, such as `sequence,slot,subcarrier,antenna`.
        **options: The other fields of `csilink.channels.files.options.FileOptions`: `direction`,
            `null_subcarriers`, `offset`, `bandwidth`, `subcarriers`, `path_delays`,
            `subcarrier_step`, `subcarrier_order`, `subband_size`, `slot_interval` and `file_axis`.

    Raises:
        ChannelError: The data is unreadable or ambiguous. The message names the options to add.
        SpecError: A setting or an option is invalid.
    """
    file_options = FileOptions.read("the source", {"variable": variable, "axes": axes, **options})
    if isinstance(source, Source):
        _reject_file_options(file_options, f"{source.name} is an open source")
        return source
    if isinstance(source, str) and is_scenario(source):
        name = _get_scenario_name(source)
        _reject_file_options(
            file_options, f"{name} is a scenario, which takes settings as {name}:key=value"
        )
        return Cost2100Source(source) if name in SCENARIOS else Tr38901Source(source)
    if not isinstance(source, str | os.PathLike):
        return FileSource(_convert_to_array(source), file_options)
    path = os.path.expanduser(source)
    if not os.path.exists(path) and not glob.glob(path):
        scenarios = ", ".join([*SCENARIOS, *MODELS])
        raise ChannelError(f"{path!r} is neither a file nor a scenario ({scenarios})")
    return FileSource(path, file_options)
