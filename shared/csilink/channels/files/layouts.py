"""Deciding which array of a file is the channel, and what its axes mean."""

import string
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from csilink.channels.files.advice import create_options_error
from csilink.channels.files.axes import (
    AMPLITUDE_WARNING,
    AXIS_NAMES,
    COLUMN_AXES,
    NamedArray,
    format_axes,
    name_axes,
    parse_axes,
    replace_axis_names,
)
from csilink.channels.files.containers import Variables
from csilink.channels.files.known_layouts import Layout, find_known_layout
from csilink.channels.files.native import NativeMetadata, read_native_metadata
from csilink.channels.files.options import FileOptions
from csilink.channels.files.selection import (
    describe_variables,
    find_split_variables,
    select_variable,
)
from csilink.channels.files.variables import Variable, resize_unit_axes
from csilink.errors import ChannelError, format_parameter

_PATH_DELAY_NAMES = ("tau", "delay", "delays", "pathdelays", "path_delays", "toa")
_UPLINK_NAMES = {"rx": "antenna", "antenna": "rx"}
_GIVEN_TITLE = "as given"


class ChannelArray(NamedTuple):
    """The channel of one file.

    Attributes:
        layout: How it was found. Its axes are the stored ones, whatever the direction.
        array: The stored values.
        path_delays: For a list of paths, the delays in seconds. They broadcast against `array`.
        native: The other contents of a native file.
    """

    layout: Layout
    array: NamedArray
    path_delays: Variable | None
    native: NativeMetadata | None


def find_channel_array(file: str, variables: Variables, options: FileOptions) -> ChannelArray:
    """Find the channel by `options`, or else by a known layout. Errors say what to add."""
    arrays = {name: variable for name, variable in variables.items() if variable.is_numeric}
    if not arrays:
        if any(variable.dtype.hasobject for variable in variables.values()):
            raise ChannelError(
                f"{file} holds pickled Python objects, which are never loaded; save a dictionary "
                "as numpy.savez(path, **dictionary), and a list as one array of numbers"
            )
        raise ChannelError(f"{file} holds no array of numbers")
    native = read_native_metadata(file, variables) if options.variable in (None, "h") else None
    if native:
        layout = Layout("native", options.axes or native.axes, "h")
    else:
        layout = _choose_layout(file, arrays, options)
    variable = select_variable(file, arrays, layout.variable)
    description = f"{layout.variable} in {file}"
    _check_split_variable(file, arrays, layout)
    array = name_axes(description, variable, layout.axes)
    array = _apply_direction(description, array, layout, options)
    if "path" not in array.axes:
        return ChannelArray(layout, array, None, native)
    delay_name = (
        options.path_delays or layout.path_delays or _find_delay_name(arrays, layout.variable)
    )
    if not delay_name:
        raise ChannelError(
            f"name the array with the paths' delays by `path_delays`; {file} holds "
            f"{describe_variables(arrays)}"
        )
    delays = select_variable(file, arrays, delay_name)
    delays = _align_delays(f"{delay_name} in {file}", delays, array)
    return ChannelArray(replace(layout, path_delays=delay_name), array, delays, native)


def _choose_layout(file: str, arrays: Variables, options: FileOptions) -> Layout:
    known = {name: layout for name in arrays if (layout := find_known_layout(name, arrays))}
    name = options.variable
    if name is not None:
        select_variable(file, arrays, name)  # so that a missing array is reported first
        if name not in arrays and name.replace(".", "/") in arrays:
            name = name.replace(".", "/")
    elif len(known) > 1:
        choices = " or ".join(format_parameter("variable", name) for name in known)
        raise ChannelError(
            f"{file} holds several channels ({describe_variables(arrays)}); add {choices}"
        )
    else:
        name = next(iter(known), None) or _find_only_candidate(file, arrays, options.axes)
    if name in known:
        return _override_axes(file, known[name], options.axes) if options.axes else known[name]
    if not options.axes:
        raise _create_axes_error(file, arrays, name)
    return Layout(_GIVEN_TITLE, options.axes, name)


def _list_candidates(arrays: Variables) -> list[str]:
    """Return the variables that may be channels: matrices if there are any, and split ones."""
    matrices = {n: v for n, v in arrays.items() if sum(size > 1 for size in v.shape) > 1} or arrays
    pairs = find_split_variables(matrices)
    parts = {name for pair in pairs for name in pair.split(",")}
    return pairs + [name for name in matrices if name not in parts]


def _find_only_candidate(file: str, arrays: Variables, axes: str | None) -> str:
    """Return the only variable that can be the channel, given the `axes` if there are any."""

    def has_axes(name: str) -> bool:
        try:
            name_axes(name, select_variable(file, arrays, name), axes or "")
        except ChannelError:
            return False
        return True

    candidates = _list_candidates(arrays)
    if axes:
        parse_axes(axes)  # so that a misspelt name is reported as such
        candidates = list(filter(has_axes, candidates)) or candidates
    else:
        complex_names = [n for n in candidates if select_variable(file, arrays, n).is_complex]
        candidates = complex_names if len(complex_names) == 1 else candidates
    if len(candidates) == 1:
        return candidates[0]
    contents = describe_variables(arrays)
    if not axes:
        raise ChannelError(
            f"{file} is in no known layout; it holds {contents}; add `variable='NAME'` "
            f"`axes='A,B,...'`, naming each axis in order from: {', '.join(AXIS_NAMES)}"
        )
    if not has_axes(candidates[0]):
        raise ChannelError(f"no array of {file} has the axes {axes}; it holds {contents}")
    choices = " or ".join(format_parameter("variable", name) for name in candidates[:4])
    raise ChannelError(f"several arrays of {file} have these axes ({contents}); add {choices}")


def _create_axes_error(file: str, arrays: Variables, name: str) -> ChannelError:
    variable = select_variable(file, arrays, name)
    finding = f"{file} is in no known layout; it holds {describe_variables(arrays)}"
    if name.startswith("Hur_down_t") and variable.shape[1:2] == (2,):
        return create_options_error(
            finding,
            {"axes": "sequence,reim,delay,angle"},
            " or `axes='sequence,reim,angle,delay'`, since its authors' notes disagree on which "
            "axis is delay; csilink inspect tells which is likelier",
        )
    placeholders = ",".join(string.ascii_uppercase[: len(variable.shape)])
    parameters = format_parameter("axes", placeholders)
    if len(arrays) > 1:
        parameters = f"{format_parameter('variable', name)} {parameters}"
    remarks = [
        finding,
        f"add {parameters}, naming each axis in order from: {', '.join(AXIS_NAMES)}",
    ]
    if _find_delay_name(arrays, name):
        remarks.append("if it lists paths, name their axis path, not delay")
    if not variable.is_complex:
        remarks.append("unfold a flattened axis as in reim=2:angle=32:delay=32")
        remarks.append(AMPLITUDE_WARNING)
    return ChannelError("; ".join(remarks))


def _override_axes(file: str, layout: Layout, axes: str) -> Layout:
    """Give a known layout other axes. One plain name for each part keeps its unfolding."""
    given = parse_axes(axes)
    names = [part.name for parts in given for part in parts]
    if layout.path_delays and "path" not in names:
        raise ChannelError(
            f"{layout.variable} in {file} is a list of paths whose delays are in "
            f"{layout.path_delays}; leave out `axes`, or name the paths' axis path, and add "
            "`bandwidth` in MHz and `subcarriers`"
        )
    known = parse_axes(layout.axes)
    if len(given) == len(names) == sum(map(len, known)):
        remaining = iter(names)
        axes = format_axes([[p._replace(name=next(remaining)) for p in parts] for parts in known])
    return replace(layout, axes=axes, has_either_direction=False)


def _check_split_variable(file: str, arrays: Variables, layout: Layout) -> None:
    """Refuse one half of a complex array."""
    has_parts = any(part.name == "reim" for parts in parse_axes(layout.axes) for part in parts)
    if has_parts or layout.variable not in arrays or arrays[layout.variable].is_complex:
        return
    for pair in find_split_variables(arrays):
        if layout.variable in pair.split(","):
            finding = f"{layout.variable} in {file} is only one part of a complex array"
            raise create_options_error(finding, {"variable": pair})


def _apply_direction(
    description: str, array: NamedArray, layout: Layout, options: FileOptions
) -> NamedArray:
    """Return the array with `antenna` as the gNB's axis. An uplink is read as its reciprocal."""
    receiver_count = array.count_entries("rx")
    transmitter_count = array.count_entries(*COLUMN_AXES)
    if options.direction is None:
        if layout.has_either_direction and receiver_count > transmitter_count:
            raise create_options_error(
                f"{description} has {receiver_count} receive and {transmitter_count} transmit "
                "antennas, so it is probably an uplink",
                {"direction": "uplink"},
                ", or `direction='downlink'` if the receiver is the UE",
            )
    elif options.direction == "uplink":
        if "rx" not in array.axes or not set(array.axes).isdisjoint(COLUMN_AXES[1:]):
            raise ChannelError(
                "`direction='uplink'` exchanges the axes rx and antenna, but those of "
                f"{description} are {layout.axes}; name the UE's axis rx, and leave it out"
            )
        exchanged = replace_axis_names(",".join(array.axes), _UPLINK_NAMES)
        return NamedArray(array.variable, tuple(exchanged.split(",")))
    return array


def _find_delay_name(arrays: Variables, gain_name: str) -> str | None:
    """Return the name of the array beside `gain_name` that holds delays, by its usual names."""
    parent = gain_name.rpartition("/")[0]
    for name in arrays:
        if name.rpartition("/")[0] == parent and name.split("/")[-1].lower() in _PATH_DELAY_NAMES:
            return name
    return None


def _align_delays(description: str, delays: Variable, gains: NamedArray) -> Variable:
    """Give `delays` the axes of `gains`, matching lengths in order. It may lack any but `path`."""
    shape = gains.variable.shape
    has_all_axes = len(delays.shape) == len(shape) and not delays.is_complex
    if has_all_axes and all(size in (1, n) for size, n in zip(delays.shape, shape, strict=True)):
        return delays
    sizes = tuple(size for size in delays.shape if size != 1)
    axes = [axis for axis, size in enumerate(shape) if size != 1 and gains.axes[axis] != "reim"]
    required = set(gains.find_axes("path")).intersection(axes)
    antenna_axes = set(gains.find_axes("rx", *COLUMN_AXES))
    matches = [
        set(match)
        for match in combinations(axes, len(sizes))
        if tuple(shape[axis] for axis in match) == sizes and required <= set(match)
    ]
    matches = [match for match in matches if not match & antenna_axes] or matches
    if len(matches) != 1 or delays.is_complex:
        raise ChannelError(
            f"{description} is {delays}, which does not give one real delay to each path of "
            f"{shape}; save it with that shape, or with 1 for the axes along which it is constant"
        )
    return resize_unit_axes(delays, tuple(n if i in matches[0] else 1 for i, n in enumerate(shape)))
