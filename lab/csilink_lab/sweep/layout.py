"""Assigning a sweep's points to subplots and lines."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from csilink.comparison.curves import CodecPoint, Curve, group_curves, join_names
from csilink.comparison.report import describe_settings
from csilink.pipeline.config import PipelineConfig
from csilink_lab.sweep.config import ChannelEntry, Sweep
from csilink_lab.sweep.summary import PointSummary

# Choices of the feedback scheme, which share a subplot. The other options describe the
# conditions, which get a subplot each.
SCHEME_OPTIONS = (
    "interval_ms",
    "recovery",
    "period",
    "predictor",
    "report_period",
    "measurement_period",
)


class Layout:
    """Names the subplot and the line of each point, by the options that the sweep varies.

    Args:
        sweep: The sweep.
        x: The option on the horizontal axis, if it is one. It appears in no name.
        line_options: The options whose values share a subplot.
    """

    def __init__(
        self, sweep: Sweep, x: str | None = None, line_options: Collection[str] = SCHEME_OPTIONS
    ) -> None:
        self._sweep = sweep
        self._x = x
        axes = {"interval_ms": sweep.keys.intervals or [], **sweep.options}
        order = ["interval_ms", *PipelineConfig.model_fields]
        varied = [name for name in order if len(axes.get(name, [])) > 1 and name != x]
        self.line_axes = [name for name in varied if name in line_options]
        self.subplot_axes = [name for name in varied if name not in line_options]

    def format_title(self, summary: PointSummary) -> str:
        """Return the channel, with the conditions that vary."""
        values = self._get_shared_values(summary)
        conditions = describe_settings({name: values[name] for name in self.subplot_axes})
        return join_names(self._format_channel(summary.point.channel.entry), conditions)

    def format_variant(self, summary: PointSummary) -> str:
        """Return the options that tell a point's line from the same codec's others."""
        values = self._get_shared_values(summary)
        variant = {name: values[name] for name in self.line_axes} | {**summary.point.own_values}
        variant.pop(str(self._x), None)
        return describe_settings(variant)

    def group_subplots(self, summaries: Sequence[PointSummary]) -> dict[str, list[PointSummary]]:
        """Return each subplot's distinct points, by its title."""
        subplots: dict[str, dict[object, PointSummary]] = defaultdict(dict)
        for summary in summaries:
            key = (summary.point.identity, self.format_variant(summary))
            subplots[self.format_title(summary)].setdefault(key, summary)
        return {title: list(members.values()) for title, members in subplots.items()}

    def find_curves(
        self, summaries: Sequence[PointSummary]
    ) -> tuple[list[Curve], dict[CodecPoint, PointSummary]]:
        """Return the curves of one subplot, and the summary of each of their points."""
        points = {
            CodecPoint(
                label=summary.point.codec.spec,
                spec=summary.evaluation.codecs[0].spec,
                metrics=summary.metrics,
                variant=self.format_variant(summary),
                curve_name=summary.point.codec.curve_name,
            ): summary
            for summary in summaries
        }
        return group_curves(list(points)), points

    def _get_shared_values(self, summary: PointSummary) -> dict[str, Any]:
        return {"interval_ms": summary.get_setting("interval_ms"), **summary.point.shared_values}

    def _format_channel(self, entry: ChannelEntry) -> str:
        """Return the source, with the file options that tell it from another entry of that file."""
        twins = [other for other in self._sweep.channels if other.source == entry.source]
        options = {
            name: value
            for name, value in entry.file_options.items()
            if any(other.file_options.get(name) != value for other in twins)
        }
        return join_names(entry.source, describe_settings(options))
