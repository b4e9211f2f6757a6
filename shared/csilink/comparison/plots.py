"""Plots of means with confidence intervals, and of cumulative distributions."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from csilink.arrays import Array
from csilink.comparison.curves import Curve
from csilink.comparison.intervals import Estimate
from csilink.comparison.style import COLORS, create_figure, cycle_line_styles, set_log_ticks
from csilink.metrics.table import Metric

_LEGEND_CHARACTERS_PER_COLUMN = 66  # that fit below one column of subplots
_LEGEND_HANDLE_CHARACTERS = 8
_LEGEND_ROW_INCHES = 0.18
_TITLE_CHARACTERS = 52
_MAX_TINT = 0.6  # fraction of white in the lightest line of a curve's CDFs
_DASH_PATTERNS = ("-", "--", "-.", ":")
_UNCERTAIN_LABEL = "no interval (one drop)"

type Legend = dict[str, Line2D]


class PlotPoint(NamedTuple):
    """A marker. The line passes through it if `is_joined`."""

    x: float
    y: Estimate
    is_joined: bool = True


class Distribution(NamedTuple):
    """One setting's per-slot values, as quantiles at equal steps of probability from 0 to 1."""

    label: str
    quantiles: Array


# Both are indexed by a subplot's title, and then by a curve's name.
type MeanSubplots = Mapping[str, Mapping[str, Sequence[PlotPoint]]]
type CdfSubplots = Mapping[str, Mapping[str, Sequence[Distribution]]]


def list_curve_points(
    curve: Curve, rate: Metric, metric: Metric, rate_scale: float = 1
) -> list[PlotPoint]:
    """Return a curve's markers of `metric` against `rate`. The line joins its Pareto front."""
    front = curve.find_pareto_front(rate, metric)
    markers = [
        PlotPoint(
            point.metrics[rate.name].value * rate_scale,
            point.estimate_metric(metric.name),
            point in front,
        )
        for point in curve.points
    ]
    return [marker for marker in markers if marker.x > 0 and marker.y.value is not None]


def plot_means(
    subplots: MeanSubplots,
    x_label: str,
    y_label: str,
    paths: Sequence[Path] = (),
    *,
    is_logarithmic: bool = True,
    column_count: int = 1,
) -> Figure:
    """Draw lines with error bars, and save the figure to each of `paths`.

    A point without an interval is hollow, with a dotted bar over the whole height of its subplot.
    """
    styles = _assign_styles(subplots)
    with _create_subplots(list(subplots), column_count, paths) as (figure, all_axes, legend):
        legend |= {name: Line2D([], [], **style) for name, style in styles.items()}
        for axes, lines in zip(all_axes, subplots.values(), strict=True):
            for name, points in lines.items():
                _draw_line(axes, sorted(points, key=lambda point: point.x), styles[name], legend)
            axes.set(xlabel=x_label, ylabel=y_label)
            x_values = [point.x for points in lines.values() for point in points]
            if is_logarithmic and x_values:
                set_log_ticks(axes)
            elif all(float(x).is_integer() for x in x_values):
                axes.xaxis.get_major_locator().set_params(integer=True)
    return figure


def plot_cdfs(
    subplots: CdfSubplots, x_label: str, paths: Sequence[Path] = (), *, column_count: int = 1
) -> Figure:
    """Draw cumulative distributions, in one colour for each curve, and save them to `paths`."""
    styles = _assign_styles(subplots)
    with _create_subplots(list(subplots), column_count, paths) as (figure, all_axes, legend):
        for axes, curves in zip(all_axes, subplots.values(), strict=True):
            for name, distributions in curves.items():
                color = np.array(to_rgb(styles[name]["color"]))
                tints = np.linspace(0, _MAX_TINT, len(distributions))[::-1]
                first_dash = list(styles).index(name) // len(COLORS)  # where colours repeat
                for index, (label, quantiles) in enumerate(distributions):
                    style: dict[str, Any] = {
                        "color": color + tints[index] * (1 - color),
                        "linestyle": _DASH_PATTERNS[(first_dash + index) % len(_DASH_PATTERNS)],
                        "linewidth": 1.2,
                    }
                    handle = legend.setdefault(label, Line2D([], [], **style))
                    style |= {"color": handle.get_color(), "linestyle": handle.get_linestyle()}
                    axes.plot(quantiles, np.linspace(0, 1, len(quantiles)), **style)
            axes.set(xlabel=x_label, ylabel="CDF over slots", ylim=(0, 1))
    return figure


def _assign_styles(subplots: Mapping[str, Mapping[str, object]]) -> dict[str, dict[str, Any]]:
    names = dict.fromkeys(name for lines in subplots.values() for name in lines)
    return dict(zip(names, cycle_line_styles(), strict=False))


def _draw_line(
    axes: Any, points: Sequence[PlotPoint], style: Mapping[str, Any], legend: Legend
) -> None:
    joined = [point for point in points if point.is_joined]
    axes.plot([p.x for p in joined], [p.y.value for p in joined], **{**style, "marker": None})
    for x, y, _ in points:
        if y.low is None:
            dotted: dict[str, Any] = {"linestyle": ":", "linewidth": 0.8}
            axes.axvline(x, color=style["color"], **dotted)
            axes.plot(x, y.value, markerfacecolor="white", **style)
            legend[_UNCERTAIN_LABEL] = Line2D(
                [], [], color="gray", marker="o", markersize=4, markerfacecolor="white", **dotted
            )
        else:
            axes.plot([x, x], [y.low, y.high], color=style["color"], linewidth=0.6)
            axes.plot(x, y.value, **style)


@contextmanager
def _create_subplots(
    titles: Sequence[str], column_count: int, paths: Sequence[Path]
) -> Iterator[tuple[Figure, list[Any], Legend]]:
    """Yield a figure, the axes for each title, and a legend to fill, which is drawn below them."""
    column_count = min(column_count, len(titles))
    row_count = -(-len(titles) // column_count)
    with create_figure(row_count, column_count, *paths) as (figure, grid):
        all_axes = list(grid.flat)
        for axes in all_axes[len(titles) :]:
            axes.remove()
        for axes, title in zip(all_axes, titles, strict=False):
            axes.set_title(textwrap.fill(title, _TITLE_CHARACTERS))
        legend: Legend = {}
        yield figure, all_axes[: len(titles)], legend
        if legend:
            entry_width = max(map(len, legend)) + _LEGEND_HANDLE_CHARACTERS
            max_columns = max(_LEGEND_CHARACTERS_PER_COLUMN * column_count // entry_width, 1)
            legend_row_count = -(-len(legend) // max_columns)
            figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * legend_row_count)
            figure.legend(
                list(legend.values()),
                list(legend),
                loc="outside lower center",
                ncols=-(-len(legend) // legend_row_count),
            )
