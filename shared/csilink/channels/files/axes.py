"""The `axes` option: naming a stored array's axes, and unfolding flattened ones."""

import math
import re
from typing import NamedTuple

from csilink.arrays import DELAY_ANGLE, SUBBAND_PORT, SUBCARRIER_ANTENNA, Axes, Shape
from csilink.channels.files.variables import Variable, resize_unit_axes, unfold_axes
from csilink.errors import ChannelError

ROW_AXES = ("subcarrier", "delay", "path", "subband")
PANEL_AXES = ("polarization", "column", "row")  # in the order of the ports of TS 38.214
COLUMN_AXES = ("antenna", "angle", "port", *PANEL_AXES)
AXIS_NAMES = ("sequence", "slot", "rx", "reim", "layer", *ROW_AXES, *COLUMN_AXES)
AMPLITUDE_WARNING = (
    "a real array with no reim axis may hold only amplitudes, and feedback needs the phase"
)
_SINGLE_AXES = ("slot", "reim", "layer", "path", *PANEL_AXES)
_SPELLINGS = {"polarisation": "polarization"}


class AxisPart(NamedTuple):
    """A stored axis, or one factor of a flattened one. A size of None is inferred."""

    name: str
    size: int | None = None


def find_axes(axes: Axes, names: Axes) -> list[int]:
    """Return the indices in `axes` of these names, in the order of `names`."""
    return [index for name in names for index, axis in enumerate(axes) if axis == name]


class NamedArray(NamedTuple):
    """A variable with one name for each axis, after unfolding."""

    variable: Variable
    axes: Axes

    def find_axes(self, *names: str) -> list[int]:
        """Return the indices of the axes that have these names, in the order of `names`."""
        return find_axes(self.axes, names)

    def get_sizes(self, *names: str) -> Shape:
        """Return the lengths of the axes that have these names."""
        return tuple(self.variable.shape[index] for index in self.find_axes(*names))

    def count_entries(self, *names: str) -> int:
        """Return the product of those lengths, which is 1 if there is no such axis."""
        return math.prod(self.get_sizes(*names))


def parse_axes(text: str) -> list[list[AxisPart]]:
    """Parse text such as `sequence,reim=2:angle=32:delay=32` into the parts of each axis."""
    return [[_parse_part(part) for part in axis.split(":")] for axis in text.split(",")]


def _parse_part(text: str) -> AxisPart:
    name, has_size, size = (item.strip().lower() for item in text.partition("="))
    name = _SPELLINGS.get(name, name)
    if name not in AXIS_NAMES:
        raise ChannelError(f"there is no axis {name!r}; choose from {', '.join(AXIS_NAMES)}")
    if has_size and not re.fullmatch(r"[1-9][0-9]{0,17}", size):
        raise ChannelError(f"the size of the axis {name} must be a positive integer, not {size!r}")
    return AxisPart(name, int(size) if has_size else None)


def format_axes(axes: list[list[AxisPart]]) -> str:
    """The inverse of `parse_axes`."""
    return ",".join(
        ":".join(f"{part.name}={part.size}" if part.size else part.name for part in parts)
        for parts in axes
    )


def replace_axis_names(text: str, replacements: dict[str, str]) -> str:
    """Return the axes `text` with names replaced all at once, so that two can be exchanged."""
    return format_axes(
        [
            [part._replace(name=replacements.get(part.name, part.name)) for part in parts]
            for parts in parse_axes(text)
        ]
    )


def name_axes(description: str, variable: Variable, text: str) -> NamedArray:
    """Apply the axes `text` to a variable, which errors call `description`.

    The text may leave out all axes of length 1. For MATLAB, it may name more axes than are stored.
    """
    axes = parse_axes(text)
    shape = variable.shape
    if 0 in shape:
        raise ChannelError(f"{description} is empty: its shape is {shape}")
    if len(axes) > len(shape) and variable.is_matlab:
        shape += (1,) * (len(axes) - len(shape))
    elif len(axes) != len(shape):
        shape = tuple(size for size in shape if size != 1)
    if len(axes) != len(shape):
        advice = "; unfold a flattened axis as in reim=2:angle=32:delay=32"
        raise ChannelError(
            f"{description} has the shape {variable.shape}, but {len(axes)} axes are named"
            + (advice if len(axes) > len(variable.shape) else "")
        )
    sizes = [_infer_sizes(description, *axis) for axis in zip(axes, shape, strict=True)]
    unfolded = unfold_axes(resize_unit_axes(variable, shape), sizes)
    array = NamedArray(unfolded, tuple(part.name for parts in axes for part in parts))
    _check_axes(description, array)
    return array


def _infer_sizes(description: str, parts: list[AxisPart], length: int) -> Shape:
    parts = [
        AxisPart("reim", 2) if part == ("reim", None) and parts[1:] else part for part in parts
    ]
    if sum(part.size is None for part in parts) > 1:
        raise ChannelError(f"give the size of all parts but one of the axis {format_axes([parts])}")
    known_size = math.prod(part.size or 1 for part in parts)
    sizes = tuple(part.size or length // known_size for part in parts)
    if math.prod(sizes) != length:
        raise ChannelError(
            f"an axis of {description} has length {length}, which does not unfold into "
            f"{format_axes([parts])}"
        )
    return sizes


def _check_axes(description: str, array: NamedArray) -> None:
    names = set(array.axes)
    for name in _SINGLE_AXES:
        if array.axes.count(name) > 1:
            raise ChannelError(f"only one axis of {description} can be {name}")
    row_names = names.intersection(ROW_AXES)
    column_names = {"antenna" if n in PANEL_AXES else n for n in names.intersection(COLUMN_AXES)}
    has_two_columns = len(column_names) > 1 or (names & {*PANEL_AXES} and "antenna" in names)
    if not (row_names or column_names) or len(row_names) > 1 or has_two_columns:
        raise ChannelError(
            f"the axes of {description} must have one of {', '.join(ROW_AXES)}, and one of "
            f"antenna, angle, port or a panel's {', '.join(PANEL_AXES)}"
        )
    precoder_names = names & {"subband", "port", "layer"}
    channel_names = names & {"subcarrier", "delay", "path", "antenna", "angle"}
    if precoder_names and channel_names:
        raise ChannelError(
            f"the axes of {description} mix {min(precoder_names)}, which is for precoders, with "
            f"{min(channel_names)}, which is for channels"
        )
    if "layer" in names and array.count_entries("rx") > 1:
        raise ChannelError(f"{description} cannot have both a layer axis and an rx axis")
    if "reim" not in names and not array.variable.is_complex:
        raise ChannelError(f"{description} is real; {AMPLITUDE_WARNING}")
    if "reim" in names and (array.variable.is_complex or array.get_sizes("reim") != (2,)):
        raise ChannelError(
            f"reim must be an axis of length 2 in a real array, but {description} is "
            f"{array.variable}"
        )


def get_domain(axes: Axes) -> Axes:
    """Return the axes of the matrices that an array with these axes is converted to."""
    names = set(axes)
    if names & {"subband", "port", "layer"}:
        return SUBBAND_PORT
    if names.intersection((*ROW_AXES, *COLUMN_AXES)) <= set(DELAY_ANGLE):
        return DELAY_ANGLE
    return SUBCARRIER_ANTENNA
