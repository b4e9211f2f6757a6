"""Printing the summary of an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

from csilink.channels.diagnostics import estimate_noise_floor_db
from csilink.evaluation import Evaluation
from csilink.metrics.table import METRICS_BY_NAME
from csilink.pipeline.config import PipelineConfig
from csilink.spec import parse_spec
from csilink_lab.cli.messages import format_flag
from csilink_lab.console import print_table

# Short headings where the metric's own label would make the table too wide.
_HEADINGS = {
    "payload_bits": "bits per slot",
    "uci_bits": "UCI bits",
    "most_bits": "largest",
    "nmse_db_delivered": "delivered (dB)",
    "sgcs_by_layer": "SGCS by layer",
    "truncation_db": "cut off (dB)",
}
_OMITTED = ("protobuf_bytes", "settings", "sequences", "zero_sequences")
_SOURCE_FACTS = ("layout", "interval_ms")


def format_settings(settings: Mapping[str, Any]) -> str:
    """Format the settings of a run as flags, without the pipeline's defaults."""
    defaults = PipelineConfig().model_dump()
    flags = [
        format_flag(name, value)
        for name, value in settings.items()
        if name not in _SOURCE_FACTS and value != defaults.get(name)
    ]
    return f"settings: {' '.join(flags)}\nsource: {settings['layout']}"


def print_summary(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `Results.get_summary_rows` as a table, followed by the settings."""
    settings = rows[0]["settings"]
    is_relevant = {
        "nmse_db_delivered": settings["loss"] > 0,
        "loss": settings["loss"] > 0,
        "out_of_sync": any(row["out_of_sync"] for row in rows),
        "sgcs_by_layer": settings["rank"] != 1,
        "rank": settings["rank"] == "auto",
    }
    names = [
        name
        for name in rows[0]
        if name not in _OMITTED
        and is_relevant.get(name, True)
        and any(row[name] is not None for row in rows)
    ]
    labels = {name: metric.label for name, metric in METRICS_BY_NAME.items()}
    labels |= _HEADINGS | {"loss": "lost"}
    print_table(
        [labels.get(name, name) for name in names],
        ([_format_value(row[name]) for name in names] for row in rows),
    )
    print(format_settings(settings))
    if zero_count := rows[0]["zero_sequences"]:
        print(f"left out: {zero_count} all-zero sequence(s)")


def describe_noise_floor(evaluation: Evaluation) -> str | None:
    """Return a note if a codec's `nmse` target lies below the noise floor of the source's file."""
    options = [parse_spec(codec.spec)[1] for codec in evaluation.codecs]
    targets = [float(values["nmse"]) for values in options if _is_number(values.get("nmse", ""))]
    floor_db = estimate_noise_floor_db(evaluation.pipeline.source) if targets else None
    if floor_db is None or min(targets) >= floor_db:
        return None
    return (
        f"note: the target nmse={min(targets):g} is below the file's estimated noise floor of "
        f"{floor_db:.1f} dB. It is met against the file, so the bits beyond the floor code noise."
    )


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def _format_value(value: object) -> object:
    return " ".join(f"{item:.4f}" for item in value) if isinstance(value, list) else value
