"""Aggregating a point's results, and its row of results.csv."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from csilink.arrays import Array
from csilink.channels.files.options import FileOptions, format_index_ranges
from csilink.comparison.intervals import Replicates, get_bounds, resample_metrics
from csilink.evaluation import Evaluation
from csilink.metrics.table import METRICS, PER_SLOT_METRICS
from csilink.pipeline.config import PipelineConfig
from csilink.results import summarize_sequences
from csilink_lab.sweep.grid import Point
from csilink_lab.sweep.tasks import PartialResult

_QUANTILE_COUNT = 401
# These metrics precede `bits_per_second`, so that a program may read its columns by position.
_LEADING_METRICS = ("payload_bits", "nmse_db", "nmse_db_delivered", "sgcs")


@dataclass(frozen=True)
class PointSummary:
    """What the report needs of one point.

    Attributes:
        values: The result of `summarize_sequences`.
        metrics: The result of `resample_metrics`.
        quantiles: By name, the distribution over slots of each per-slot metric that has values.
    """

    point: Point
    evaluation: Evaluation
    values: Mapping[str, Any]
    metrics: Mapping[str, Replicates]
    quantiles: Mapping[str, Array]

    @property
    def slots_per_second(self) -> float | None:
        """The number of slots in a second of simulated time, if the source states its interval."""
        interval_ms = self.point.channel.source.interval_ms
        return 1000 / interval_ms if interval_ms else None

    def get_setting(self, name: str) -> Any:
        """Return `interval_ms`, or a pipeline option with times in slots."""
        point = self.point
        return getattr(point.channel.source if name == "interval_ms" else point.config, name)


def summarize_point(
    point: Point, evaluation: Evaluation, results: Iterable[PartialResult]
) -> PointSummary:
    """Aggregate the results of all of a point's tasks."""
    sequences = []
    slot_blocks = []
    for result in results:
        sequences += result.parse_sequences()
        slot_blocks.append(result.parse_slots())
    slots = np.concatenate(slot_blocks)
    probabilities = np.linspace(0, 1, _QUANTILE_COUNT)
    quantiles = {}
    for metric in PER_SLOT_METRICS:
        values = slots[metric.name][~np.isnan(slots[metric.name])]
        if len(values):
            linear = np.quantile(values, probabilities, method="inverted_cdf")
            quantiles[metric.name] = np.array(list(map(metric.to_unit, linear.tolist())))
    metrics = resample_metrics(sequences, np.unique([sequence.drop for sequence in sequences]))
    return PointSummary(point, evaluation, summarize_sequences(sequences), metrics, quantiles)


def list_rows(summaries: Sequence[PointSummary]) -> list[dict[str, Any]]:
    """Return the rows of results.csv: each distinct point, with every metric and setting."""
    distinct = {summary.point.identity: summary for summary in summaries}
    return list(map(_make_row, distinct.values()))


def _make_row(summary: PointSummary) -> dict[str, Any]:
    point = summary.point
    evaluation = summary.evaluation
    values = summary.values
    row = {
        "codec": point.codec.spec,
        "channel": point.channel.entry.source,
        **{name: summary.get_setting(name) for name in ("interval_ms", "loss", "recovery")},
        "sequences": values["sequences"],
        "slots": values["slots"],
    }
    metric_columns = {}
    for metric in METRICS:
        is_option = metric.name in PipelineConfig.model_fields
        column = f"measured_{metric.name}" if is_option else metric.name
        if replicates := summary.metrics.get(metric.name):
            estimate = replicates.estimate_interval(get_bounds(metric))
            metric_columns[metric.name] = estimate.to_columns(column)
        else:
            metric_columns[metric.name] = {column: values[metric.name]}
    for name in _LEADING_METRICS:
        row |= metric_columns.pop(name)
    has_rate = summary.slots_per_second and row["payload_bits"] is not None
    row["bits_per_second"] = row["payload_bits"] * summary.slots_per_second if has_rate else None
    row["clock"] = "simulated"
    row["quantity"] = evaluation.pipeline.report_format.quantity.value
    for columns in metric_columns.values():
        row |= columns
    file_options = point.channel.entry.model_dump(include=set(FileOptions.model_fields))
    if file_options["null_subcarriers"] is not None:
        file_options["null_subcarriers"] = format_index_ranges(file_options["null_subcarriers"])
    return row | {
        "truncation_db": values["truncation_db"],
        "zero_sequences": values["zero_sequences"],
        "drops": summary.metrics["payload_bits"].drop_count,
        "count": len(evaluation.sequences),
        "slots_per_sequence": evaluation.slot_count,
        "seed": evaluation.seed,
        **point.config.model_dump(),
        **file_options,
        "layout": point.channel.source.layout,
        "resolved_spec": evaluation.codecs[0].spec,
        "fingerprint": evaluation.codecs[0].fingerprint,
    }
