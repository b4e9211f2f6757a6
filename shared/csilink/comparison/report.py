"""Comparing codecs at equal bits and at equal accuracy, as tables and a plot."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, PositiveFloat

from csilink.comparison.curves import CodecPoint, Curve, group_curves, join_names
from csilink.comparison.intervals import CONFIDENCE_LEVEL, Estimate, resample_metrics
from csilink.comparison.matching import Match, Matcher
from csilink.comparison.tables import (
    Rows,
    escape_markdown,
    format_latex_table,
    format_markdown_table,
    write_csv,
    write_text,
)
from csilink.errors import SpecError, format_parameter
from csilink.metrics.table import METRICS_BY_NAME, Metric
from csilink.pipeline.config import TIME_OPTIONS, PipelineConfig
from csilink.results import Results
from csilink.spec import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

ACCURACY_NAMES = (
    "nmse_db",
    "nmse_db_delivered",
    *(name for name in METRICS_BY_NAME if name.startswith("sgcs")),
)
METHOD_NOTE = (
    f"Brackets are {CONFIDENCE_LEVEL:.0%} confidence intervals over drops, paired between codecs; "
    "[?] means too few drops for one. Curves are interpolated, and never extrapolated."
)
_RATE_DECIMALS = 1
_RATIO_DECIMALS = 3


def _wrap_number(value: object) -> object:
    return [value] if isinstance(value, int | float) else value


class ComparisonOptions(Options):
    """What is compared.

    Attributes:
        reference: The curve, or the one setting, that the others are compared with. By default it
            is the first codec's curve.
        rate: The metric that counts bits.
        accuracy: The accuracy metric. By default it is `nmse_db`, or `sgcs` for precoders.
        at_bits: Rates at which all curves are read. By default they are the reference's.
        at_accuracy: Accuracies at which all curves are read. By default they are the reference's.
    """

    reference: str | None = None
    rate: Literal["payload_bits", "uci_bits"] = "payload_bits"
    accuracy: Literal[ACCURACY_NAMES] | None = None  # type: ignore[valid-type]
    at_bits: Annotated[tuple[PositiveFloat, ...], BeforeValidator(_wrap_number)] = ()
    at_accuracy: Annotated[tuple[float, ...], BeforeValidator(_wrap_number)] = ()


class Table(NamedTuple):
    """A table for display."""

    caption: str
    rows: Rows


@dataclass(frozen=True, repr=False)
class Comparison:
    """Curves that were measured under the same conditions, which `title` states."""

    curves: Sequence[Curve]
    options: ComparisonOptions
    title: str = ""

    def __post_init__(self) -> None:
        self._find_reference()

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    @property
    def rate(self) -> Metric:
        """The metric that counts bits."""
        return METRICS_BY_NAME[self.options.rate]

    @cached_property
    def accuracy(self) -> Metric:
        """The accuracy metric."""
        has_nmse = any(p.metrics["nmse_db"].drop_count for c in self.curves for p in c.points)
        return METRICS_BY_NAME[self.options.accuracy or ("nmse_db" if has_nmse else "sgcs")]

    @property
    def points(self) -> DataFrame:
        """A row for each measured setting, with its curve, rate and accuracy."""
        return _make_data_frame(
            [
                {
                    "codec": point.full_label,
                    "curve": curve.name,
                    **point.estimate_metric(self.rate.name).to_columns(self.rate.name),
                    **point.estimate_metric(self.accuracy.name).to_columns(self.accuracy.name),
                }
                for curve in self.curves
                for point in curve.points
            ]
        )

    @property
    def equal_bits(self) -> DataFrame:
        """Each curve's accuracy at equal bits. A positive `gain` is better than the reference."""
        return _make_data_frame(self.list_rows(is_equal_bits=True))

    @property
    def equal_accuracy(self) -> DataFrame:
        """Each curve's bits at equal accuracy. `bit_ratio` divides them by the reference's."""
        return _make_data_frame(self.list_rows(is_equal_bits=False))

    def list_rows(self, is_equal_bits: bool) -> list[dict[str, Any]]:
        """Return the rows of `equal_bits` or of `equal_accuracy`."""
        target, compared = self._order_metrics(is_equal_bits)
        return [
            {
                "reference": match.reference,
                target.name: match.target,
                "codec": match.codec,
                **match.estimate.to_columns(compared.name),
                **match.relative.to_columns("gain" if is_equal_bits else "bit_ratio"),
                "note": self._format_note(match, target),
            }
            for match in self._find_matches(is_equal_bits)
        ]

    def list_tables(self) -> list[Table]:
        """Return the tables at equal bits and at equal accuracy."""
        tables = [self._make_table(is_equal_bits=True), self._make_table(is_equal_bits=False)]
        return [table for table in tables if table.rows]

    def to_markdown(self) -> str:
        """Format both tables as Markdown."""
        return format_markdown_tables(self.list_tables())

    def to_latex(self) -> str:
        """Format both tables as LaTeX."""
        return format_latex_tables(self.list_tables())

    def plot(self, *paths: str | os.PathLike[str]) -> Figure:
        """Plot accuracy against bits, and save it to each of `paths`: .png, .pdf or .svg."""
        from csilink.comparison.plots import list_curve_points, plot_means

        lines = {c.name: list_curve_points(c, self.rate, self.accuracy) for c in self.curves}
        return plot_means(
            {self.title: lines}, self.rate.label, self.accuracy.label, list(map(Path, paths))
        )

    def save(self, output_directory: str | os.PathLike[str]) -> list[Path]:
        """Write the plot, and the tables as Markdown, LaTeX and CSV. Return the files' paths."""
        directory = Path(output_directory)
        plot_paths = [directory / "comparison.png", directory / "comparison.pdf"]
        self.plot(*plot_paths)
        return [*plot_paths, *write_comparisons([self], directory)]

    def _order_metrics(self, is_equal_bits: bool) -> tuple[Metric, Metric]:
        return (self.rate, self.accuracy) if is_equal_bits else (self.accuracy, self.rate)

    def _find_reference(self) -> tuple[Curve, Sequence[CodecPoint]]:
        """Return the reference's curve, and those of its points that are targets."""
        name = self.options.reference
        for curve in self.curves:
            if name in (None, curve.name):
                return curve, curve.points
        for curve in self.curves:
            if points := [p for p in curve.points if name in (p.label, p.full_label)]:
                return curve, points
            if curve.name == join_names(str(name), curve.points[0].variant):
                return curve, curve.points
        names = ", ".join(repr(curve.name) for curve in self.curves)
        parameter = format_parameter("reference", name)
        raise SpecError(f"{parameter} is neither a codec nor one of the curves {names}")

    def _find_matches(self, is_equal_bits: bool) -> list[Match]:
        reference, points = self._find_reference()
        other_curves = [curve for curve in self.curves if curve is not reference]
        matcher = Matcher(self.rate, self.accuracy, is_equal_bits)
        if targets := self.options.at_bits if is_equal_bits else self.options.at_accuracy:
            return matcher.match_values(targets, reference, other_curves)
        return matcher.match_points(points, other_curves)

    def _count_decimals(self, metric: Metric) -> int:
        if metric is self.rate:
            return _RATE_DECIMALS
        return 2 if metric.unit == "dB" else 3

    def _format_note(self, match: Match, target: Metric) -> str:
        if match.span is None:
            return ""
        ends = dict.fromkeys(f"{end:.{self._count_decimals(target)}f}" for end in match.span)
        unit = "bits" if target is self.rate else target.unit
        return f"measured only at {' to '.join(ends)} {unit}".strip()

    def _make_table(self, is_equal_bits: bool) -> Table:
        target, compared = self._order_metrics(is_equal_bits)
        decimals = self._count_decimals(compared)
        if is_equal_bits:
            relative_heading = f"Gain ({compared.unit})" if compared.unit else "Gain"
        else:
            relative_heading = "Ratio of bits"
        rows = []
        for match in self._find_matches(is_equal_bits):
            relative = _format_estimate(
                match.relative, decimals if is_equal_bits else _RATIO_DECIMALS
            )
            rows.append(
                {
                    target.label: f"{match.target:.{self._count_decimals(target)}f}",
                    "Codec": match.codec,
                    compared.label: self._format_note(match, target)
                    or _format_estimate(match.estimate, decimals),
                    relative_heading: "reference" if match.codec == match.reference else relative,
                }
            )
        subject = f"{compared.title} at equal {'bits' if is_equal_bits else target.title}"
        return Table(f"{subject}: {self.title}" if self.title else subject, rows)


def compare_codecs(
    results: Results | Sequence[Results],
    *,
    curves: Mapping[str, Sequence[str]] | None = None,
    **options: Any,
) -> Comparison:
    """Compare codecs at equal bits and at equal accuracy.

    Args:
        results: One or more results of `csilink.evaluate`, of the same report quantity. Settings
            that differ between them become part of the curves' names.
        curves: The labels on each named curve. Other settings form a curve if their specs or
            labels differ in one numeric option, which changes their rate.
        **options: The fields of `ComparisonOptions`.
    """
    comparison_options = ComparisonOptions.read(None, options)
    all_results = [results] if isinstance(results, Results) else list(results)
    quantities = sorted({item.quantity.value for item in all_results})
    if len(quantities) != 1:
        raise SpecError(f"the results must have one report quantity, not {quantities}")
    curve_names = {label: name for name, labels in (curves or {}).items() for label in labels}
    if unknown := curve_names.keys() - {label for item in all_results for label in item.labels}:
        raise SpecError(f"`curves` names {min(unknown)!r}, which is not a codec of the results")
    names = dict.fromkeys(name for item in all_results for name in item.settings)
    common = {
        name: all_results[0].settings.get(name)
        for name in names
        if len({repr(item.settings.get(name)) for item in all_results}) == 1
    }
    drops = np.unique([s.drop for item in all_results for s in item.sequences[0]])
    points = []
    for item in all_results:
        variant = describe_settings({n: v for n, v in item.settings.items() if n not in common})
        specs = item.specs or [""] * len(item.labels)
        for label, spec, sequences in zip(item.labels, specs, item.sequences, strict=True):
            metrics = resample_metrics(sequences, drops)
            points.append(CodecPoint(label, spec, metrics, variant, curve_names.get(label)))
    defaults = PipelineConfig().model_dump()
    conditions = {
        name: value
        for name, value in common.items()
        if name == "channel" or value != defaults.get(name, value)
    }
    comparison = Comparison(group_curves(points), comparison_options, describe_settings(conditions))
    accuracy = comparison.accuracy
    if not any(curve.find_pareto_front(comparison.rate, accuracy) for curve in comparison.curves):
        raise SpecError(f"no codec has a value of {format_parameter('accuracy', accuracy.name)}")
    return comparison


def describe_settings(settings: Mapping[str, Any]) -> str:
    """Format settings for a title or a legend."""
    return join_names(*(_describe_setting(name, value) for name, value in settings.items()))


def _describe_setting(name: str, value: Any) -> str:
    match name, value:
        case "layout", _:
            return ""
        case "channel" | "recovery", _:
            return str(value)
        case "loss", int() | float():
            return f"{value * 100:g}% loss"
        case "snr", int() | float() | None:
            return "no noise" if value is None else f"SNR {value:g} dB"
        case "interval_ms", _:
            return "" if value is None else f"every {value:g} ms"
        case _, int() if name in TIME_OPTIONS:
            return f"{name} {value} slot{'' if value == 1 else 's'}"
        case _, True:
            return name
        case _, False | None:
            return f"no {name}"
        case _, float():
            return f"{name} {value:g}"
    return f"{name} {value}"


def format_markdown_tables(tables: Sequence[Table]) -> str:
    """Format tables under their captions, followed by the method."""
    sections = [
        f"### {escape_markdown(caption)}\n\n{format_markdown_table(rows)}"
        for caption, rows in tables
    ]
    return "\n".join([*sections, f"{METHOD_NOTE}\n"])


def format_latex_tables(tables: Sequence[Table]) -> str:
    """Format tables with the method in each caption."""
    return "\n".join(format_latex_table(rows, f"{text}. {METHOD_NOTE}") for text, rows in tables)


def write_comparisons(comparisons: Sequence[Comparison], output_directory: Path) -> list[Path]:
    """Write the tables of all `comparisons` as Markdown, LaTeX and CSV. Return the paths."""
    tables = [table for comparison in comparisons for table in comparison.list_tables()]
    paths = [output_directory / "comparison.md", output_directory / "comparison.tex"]
    write_text(paths[0], format_markdown_tables(tables))
    write_text(paths[1], format_latex_tables(tables))
    for name, is_equal_bits in (("equal_bits.csv", True), ("equal_accuracy.csv", False)):
        rows = [
            {"conditions": comparison.title, **row}
            for comparison in comparisons
            for row in comparison.list_rows(is_equal_bits)
        ]
        if rows:
            columns = dict.fromkeys(column for row in rows for column in row)
            paths.append(output_directory / name)
            write_csv(paths[-1], [columns | row for row in rows])
    return paths


def _format_estimate(estimate: Estimate, decimals: int) -> str:
    if estimate.value is None:
        return "-"
    value, low, high = (None if item is None else f"{item:z.{decimals}f}" for item in estimate)
    return f"{value} [?]" if low is None else f"{value} [{low}, {high}]"


def _make_data_frame(rows: Rows) -> DataFrame:
    import pandas

    return pandas.DataFrame(
        [{name: np.nan if value is None else value for name, value in row.items()} for row in rows]
    )
