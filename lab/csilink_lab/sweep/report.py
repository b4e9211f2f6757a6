"""A sweep's tables and plots."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from csilink.comparison.curves import join_names
from csilink.comparison.intervals import get_bounds
from csilink.comparison.plots import (
    CdfSubplots,
    Distribution,
    MeanSubplots,
    PlotPoint,
    list_curve_points,
    plot_cdfs,
    plot_means,
)
from csilink.comparison.report import (
    ACCURACY_NAMES,
    Comparison,
    describe_settings,
    write_comparisons,
)
from csilink.comparison.tables import write_csv
from csilink.errors import SpecError, format_parameter
from csilink.metrics.table import METRICS_BY_NAME, Metric
from csilink_lab.sweep.config import RATE_AXES, Sweep
from csilink_lab.sweep.layout import SCHEME_OPTIONS, Layout
from csilink_lab.sweep.summary import PointSummary, list_rows

_MAX_COLUMNS = 3
_MAX_SUBPLOTS = 12  # in one file
_AXIS_LABELS = {
    "bits_per_second": "Payload (bits per second of simulated time)",
    "interval_ms": "Feedback interval (ms)",
    "loss": "Probability that a report is lost",
    "burst": "Mean burst of lost reports",
    "ack_loss": "Probability that an acknowledgement is lost",
    "snr": "SNR of the UE's estimate (dB)",
    "rank": "Rank",
    "delay": "Delay (slots)",
    "ack_delay": "Delay of acknowledgements (slots)",
    "period": "Period of key reports (slots)",
    "report_period": "Report period (slots)",
    "measurement_period": "Measurement period (slots)",
}
_logger = logging.getLogger("csilink.sweep")


def check_reference(sweep: Sweep) -> None:
    """Refuse, before any work, a `reference` that can name no curve."""
    reference = sweep.comparison.reference
    names = dict.fromkeys(
        name
        for codec in sweep.codecs
        for name in filter(None, (codec.curve_name, codec.spec.partition(":")[0].strip()))
    )
    if reference is not None and not reference.startswith(tuple(names)):
        parameter = format_parameter("reference", reference)
        raise SpecError(f"{parameter} names none of the codecs or curves {', '.join(names)}")


def render_report(sweep: Sweep, summaries: Sequence[PointSummary]) -> dict[str, bytes]:
    """Return the content of each output file, by name."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        paths = [directory / "results.csv"]
        write_csv(paths[0], list_rows(summaries))
        if comparisons := _list_comparisons(sweep, summaries):
            paths += write_comparisons(comparisons, directory)
        paths += _write_mean_plots(sweep, summaries, directory)
        paths += _write_cdf_plots(sweep, summaries, directory)
        return {path.name: path.read_bytes() for path in paths}


def _list_comparisons(sweep: Sweep, summaries: Sequence[PointSummary]) -> list[Comparison]:
    """Compare the curves of each subplot. Bits per slot are comparable only at equal intervals."""
    layout = Layout(sweep, line_options=set(SCHEME_OPTIONS) - {"interval_ms"})
    options = sweep.comparison
    comparisons = []
    for title, members in layout.group_subplots(summaries).items():
        curves, _ = layout.find_curves(members)
        if len(curves) > 1 or options.at_bits or options.at_accuracy:
            comparisons.append(
                Comparison(curves, options, join_names(title, _describe_fixed(sweep)))
            )
    return comparisons


def _describe_fixed(sweep: Sweep) -> str:
    """Return the pipeline options that have one value in the whole sweep."""
    return describe_settings({n: v[0] for n, v in sweep.options.items() if len(v) == 1})


def _write_mean_plots(
    sweep: Sweep, summaries: Sequence[PointSummary], directory: Path
) -> list[Path]:
    is_rate = sweep.x in RATE_AXES
    default_names = ["nmse_db", "sgcs", *([] if is_rate else [sweep.comparison.rate])]
    paths = []
    for name in default_names if sweep.keys.y is None else sweep.keys.y:
        metric = METRICS_BY_NAME[name]
        arrange = _arrange_by_rate if is_rate else _arrange_by_setting
        draw = partial(
            plot_means,
            x_label=_AXIS_LABELS.get(sweep.x) or METRICS_BY_NAME[sweep.x].label,
            y_label=metric.label,
            is_logarithmic=is_rate,
        )
        written = _write_pages(draw, arrange(sweep, summaries, metric), directory / name, sweep)
        has_values = any(summary.metrics[name].drop_count for summary in summaries)
        if not written and (has_values or sweep.keys.y):
            _logger.warning("no plot of %s: no point has values of it and of %s", name, sweep.x)
        paths += written
    return paths


def _arrange_by_rate(
    sweep: Sweep, summaries: Sequence[PointSummary], metric: Metric
) -> MeanSubplots:
    layout = Layout(sweep)
    is_per_second = sweep.x == "bits_per_second"
    rate = METRICS_BY_NAME["payload_bits" if is_per_second else sweep.x]
    subplots: dict[str, dict[str, list[PlotPoint]]] = defaultdict(dict)
    for title, members in layout.group_subplots(summaries).items():
        curves, by_point = layout.find_curves(members)
        for curve in curves:
            scale = by_point[curve.points[0]].slots_per_second if is_per_second else 1
            if points := list_curve_points(curve, rate, metric, scale or 0):
                if metric.name not in ACCURACY_NAMES:
                    points = [point._replace(is_joined=True) for point in points]
                subplots[title][curve.name] = points
    return subplots


def _arrange_by_setting(
    sweep: Sweep, summaries: Sequence[PointSummary], metric: Metric
) -> MeanSubplots:
    """Give each codec a line, or a subplot if it has lines for several schemes."""
    layout = Layout(sweep, sweep.x)
    subplots: dict[str, dict[str, list[PlotPoint]]] = defaultdict(lambda: defaultdict(list))
    for title, members in layout.group_subplots(summaries).items():
        for summary in members:
            x = summary.get_setting(sweep.x)
            y = summary.metrics[metric.name].estimate_interval(get_bounds(metric))
            if x is None or y.value is None:
                continue
            spec = summary.point.codec.spec
            variant = layout.format_variant(summary)
            if layout.line_axes:
                subplots[join_names(spec, title)][variant].append(PlotPoint(x, y))
            else:
                subplots[title][join_names(spec, variant)].append(PlotPoint(x, y))
    return subplots


def _write_cdf_plots(
    sweep: Sweep, summaries: Sequence[PointSummary], directory: Path
) -> list[Path]:
    has_nmse = any("nmse_db" in summary.quantiles for summary in summaries)
    default_names = ["nmse_db" if has_nmse else "sgcs"]
    paths = []
    for name in default_names if sweep.keys.cdf is None else sweep.keys.cdf:
        draw = partial(plot_cdfs, x_label=METRICS_BY_NAME[name].label)
        subplots = _arrange_cdfs(sweep, summaries, name)
        if not subplots:
            _logger.warning("no CDF of %s: no slot has a value of it", name)
        paths += _write_pages(draw, subplots, directory / f"{name}_cdf", sweep)
    return paths


def _arrange_cdfs(sweep: Sweep, summaries: Sequence[PointSummary], name: str) -> CdfSubplots:
    layout = Layout(sweep)
    subplots: dict[str, dict[str, list[Distribution]]] = defaultdict(lambda: defaultdict(list))
    for title, members in layout.group_subplots(summaries).items():
        curves, by_point = layout.find_curves(members)
        for curve in curves:
            for point in curve.points:
                if name in (quantiles := by_point[point].quantiles):
                    distribution = Distribution(point.full_label, quantiles[name])
                    subplots[title][curve.name].append(distribution)
    return subplots


def _write_pages(
    draw: Callable[..., object], subplots: Mapping[str, Any], stem: Path, sweep: Sweep
) -> list[Path]:
    """Draw `subplots` into STEM.png and STEM.pdf, and any further ones into STEM-2 and so on."""
    all_paths = []
    for index, page in enumerate(batched(subplots.items(), _MAX_SUBPLOTS, strict=False)):
        name = f"{stem.name}-{index + 1}" if index else stem.name
        paths = [stem.with_name(f"{name}.{suffix}") for suffix in ("png", "pdf")]
        draw(dict(page), paths=paths, column_count=_choose_column_count(len(page), sweep))
        all_paths += paths
    return all_paths


def _choose_column_count(subplot_count: int, sweep: Sweep) -> int:
    """Give each channel a row of subplots where that fits, and else avoid a ragged last row."""
    per_channel, remainder = divmod(subplot_count, len(sweep.channels))
    if not remainder and 1 < per_channel <= _MAX_COLUMNS:
        return per_channel
    return 2 if subplot_count % 2 == 0 and subplot_count % _MAX_COLUMNS else _MAX_COLUMNS
