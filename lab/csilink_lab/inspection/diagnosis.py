"""How a file is best read: what it leaves open, and what its values suggest."""

import shlex
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import DELAY_ANGLE, SUBCARRIER_ANTENNA
from csilink.channels import diagnostics
from csilink.channels.catalog import open_source
from csilink.channels.files.advice import MissingOptionsError
from csilink.channels.files.axes import AxisPart, format_axes, parse_axes, replace_axis_names
from csilink.channels.files.options import format_index_ranges
from csilink.channels.files.source import FileSource
from csilink.channels.source import Source
from csilink_lab.cli.messages import format_flag
from csilink_lab.inspection.sample import Sample

_MAX_CHECKED_DROP_COUNT = 2000


class OpenedSource(NamedTuple):
    """A source, with all the options that opened it and the reasons for those that were added."""

    source: Source
    options: dict[str, Any]
    assumptions: list[str]


def open_with_advice(channel: str, options: dict[str, Any]) -> OpenedSource:
    """Open a source, adding the likeliest options wherever it is refused for lack of them."""
    assumptions: list[str] = []
    while True:
        try:
            return OpenedSource(open_source(channel, **options), options, assumptions)
        except MissingOptionsError as error:
            if options.items() >= error.options.items():
                raise
            options = {**options, **error.options}
            assumptions.append(f"{_format_flags(dict(error.options))}, since {error.finding}")


def _format_flags(options: dict[str, Any]) -> str:
    return " ".join(format_flag(name, value) for name, value in options.items())


def _count_zero_sequences(source: FileSource) -> tuple[int, int]:
    """Return how many of the first sequences are all zero, and how many were checked."""
    drop_count = min(source.drops or 0, _MAX_CHECKED_DROP_COUNT)
    zero_count = 0
    for drop in range(drop_count):
        is_zero = np.ones(source.rx_antenna_count, bool)
        for slot_count in (1, None):  # the first slot settles it for nearly every sequence
            blocks = source.blocks(drop, 0, slot_count)
            while is_zero.any() and (block := next(blocks, None)) is not None:
                is_zero &= ~block.reshape(*block.shape[:2], -1).any(axis=(0, 2))
        zero_count += int(is_zero.sum())
    return zero_count, drop_count * source.rx_antenna_count


def _unfold_ports(axes: str, order: diagnostics.PortOrder) -> str | None:
    """Return `axes` with the port axis unfolded in `order`, if there is exactly one such axis."""
    stored = parse_axes(axes)
    ports = [part for parts in stored for part in parts if part.name in ("antenna", "port")]
    if len(ports) != 1:
        return None
    unfolded = [AxisPart(name, order.get_size(name)) for name in order.parts]
    return format_axes(
        [[p for part in parts for p in (unfolded if part in ports else [part])] for parts in stored]
    )


def diagnose_source(channel: str, opened: OpenedSource, sample: Sample) -> dict[str, Any]:
    """Return the findings about a file, and the command that reads it, with the keys of `--json`.

    The command has the likelier delay axis and link direction. The port order and weak subcarriers
    are only advice, since the values are a valid channel either way.
    """
    source = opened.source
    options = dict(opened.options)
    findings: dict[str, Any] = {
        "assumptions": opened.assumptions,
        "offset": None,
        "zero_sequences": None,
        "checked_sequences": None,
        "weak_subcarriers": [],
        "noise_floor_db": diagnostics.estimate_noise_floor_db(source),
        "has_swapped_delay_axis": None,
        "direction": None,
        "panel": None,
        "port_order": None,
        "axes_for_port_order": None,
    }
    if isinstance(source, FileSource):
        findings["offset"] = source.offset
        findings["zero_sequences"], findings["checked_sequences"] = _count_zero_sequences(source)
        if source.axes == DELAY_ANGLE:
            if (delay_axis := diagnostics.find_delay_axis(sample.h)) is not None:
                findings["has_swapped_delay_axis"] = delay_axis == 1
            if delay_axis == 1:
                swap = {"delay": "angle", "angle": "delay"}
                options["axes"] = replace_axis_names(source.stored_axes, swap)
        elif order := diagnostics.find_port_order(sample.h):
            findings["panel"] = str(order.panel)
            findings["port_order"] = str(order)
            if not order.is_standard and source.options.direction != "uplink":
                findings["axes_for_port_order"] = _unfold_ports(source.stored_axes, order)
        if source.axes == SUBCARRIER_ANTENNA:
            weak_rows = source.stored_rows[diagnostics.find_weak_rows(sample.h)]
            findings["weak_subcarriers"] = sorted(weak_rows.tolist())
            findings["direction"] = source.options.direction or "downlink"
            is_reversed = source.rx_antenna_count > source.shape[-1]
            if is_reversed and "angle" not in source.stored_axes and "direction" not in options:
                findings["direction"] = options["direction"] = "uplink"
    command = f"csilink eval --channel {shlex.quote(channel)} {_format_flags(options)}"
    return findings | {"command": command.strip()}


def describe_diagnosis(findings: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the findings as (label, text) lines."""
    lines = [("assumed", assumption) for assumption in findings["assumptions"]]
    if findings["offset"] is None:
        return lines
    lines.append(("offset", f"{findings['offset']:g} stands for zero"))
    if findings["zero_sequences"]:
        counts = "{zero_sequences} of {checked_sequences} sequences checked".format_map(findings)
        lines.append(("all zero", f"{counts}; results leave them out"))
    if findings["weak_subcarriers"]:
        flag = format_flag("null_subcarriers", format_index_ranges(findings["weak_subcarriers"]))
        lines.append(("weak rows", f"20 dB below the others; if they are guard bins, add {flag}"))
    noise_db = findings["noise_floor_db"]
    noise = "none found" if noise_db is None else f"{noise_db:.1f} dB; a lower NMSE codes noise"
    lines.append(("noise floor", noise))
    if (is_swapped := findings["has_swapped_delay_axis"]) is not None:
        advice = "the axis read as angle is likelier delay; the command below exchanges them"
        lines.append(("delay axis", advice if is_swapped else "likely as read"))
    if findings["direction"]:
        lines.append(("direction", findings["direction"]))
    if findings["panel"]:
        text = f"likely a dual-polarised panel={findings['panel']}, as {findings['port_order']}"
        if findings["axes_for_port_order"]:
            text += f"; codebooks need {format_flag('axes', findings['axes_for_port_order'])}"
        lines.append(("port order", text))
    return lines
