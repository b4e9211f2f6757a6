"""The text that `csilink inspect` prints."""

from typing import Any

import numpy as np

from csilink.arrays import Array, describe_shape
from csilink.channels.files.options import format_index_ranges
from csilink_lab.console import describe_size
from csilink_lab.inspection.diagnosis import describe_diagnosis
from csilink_lab.inspection.sample import Sample

_SHADES = " .:-=+*#%@"
_MAX_PICTURE_SHAPE = (16, 64)  # lines and characters
_PICTURE_RANGE_DB = 35


def _draw_characters(power: Array) -> list[str]:
    """Draw a (delay, angle) matrix of powers, each character showing the largest that it covers."""
    for axis, max_size in enumerate(_MAX_PICTURE_SHAPE):
        size = min(max_size, 2 * power.shape[axis])
        edges = np.linspace(0, power.shape[axis], size, endpoint=False)
        power = np.maximum.reduceat(power, edges.astype(int), axis)
    levels = 1 + 10 * np.log10(power / (power.max() or 1) + 1e-20) / _PICTURE_RANGE_DB
    shade_indices = (levels.clip(0) * (len(_SHADES) - 1)).astype(int)
    return [f"|{''.join(_SHADES[index] for index in row)}|" for row in shade_indices]


def _describe_statistics(report: dict[str, Any]) -> list[tuple[str, str]]:
    size = describe_size(report["sequences"], report["slots"])
    if report["interval_ms"]:
        size += f", {report['interval_ms']:g} ms apart"
    if report["rx_antennas"] > 1:
        size += f"; a UE's {report['rx_antennas']} receive antennas are a sequence each"
    sparsity = ", ".join(
        f"the largest {count} entries give {nmse_db:.1f} dB"
        for count, nmse_db in report["nmse_db_keeping"].items()
    )
    lines = [
        ("layout", report["layout"]),
        ("size", size),
        ("shape", f"{describe_shape(report['shape'])} ({', '.join(report['axes'])})"),
        ("null rows", format_index_ranges(report["unused_rows"]) if report["unused_rows"] else ""),
        ("sampled", describe_size(*report["sampled"])),
        ("scale", "norms from {0:.3g} to {2:.3g}, median {1:.3g}".format(*report["norm"])),
        ("sparsity", sparsity),
    ]
    if report["gamma"] is not None:
        magnitudes = " ".join(f"{value:.3f}" for value in report["correlation"].values())
        prediction = "{gamma:.4f} * H(t-1) gives {nmse_db_of_prediction:.1f} dB".format_map(report)
        lines.append(("correlation", f"{magnitudes} (magnitudes, from a lag of one slot on)"))
        lines.append(("prediction", prediction))
    return lines


def format_report(report: dict[str, Any], sample: Sample) -> str:
    """Format statistics and findings, the first slot as characters, and last the command."""
    lines = _describe_statistics(report) + describe_diagnosis(report)
    return "\n".join(
        [
            *(f"{label:<12} {text}" for label, text in lines if text),
            "",
            f"The first slot's top {_PICTURE_RANGE_DB} dB, with delay downward and angle across:",
            *_draw_characters(abs(sample.angular_delay[0, 0]) ** 2),
            "",
            "This command reads it:",
            report["command"],
        ]
    )
