"""Joining codec settings into rate-accuracy curves, and interpolating along them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from csilink.comparison.intervals import Estimate, Replicates, get_bounds
from csilink.errors import SpecError
from csilink.metrics.table import METRICS_BY_NAME, Metric
from csilink.spec import format_spec, parse_spec

_MIN_RATE_RATIO = 1.01  # between the ends of a curve; below it, the option does not set the rate
_TOLERANCE = 1e-9  # within which an interpolation target equals a measured value


@dataclass(frozen=True, eq=False)
class CodecPoint:
    """One measured setting of a codec.

    Attributes:
        label: Its name in the results.
        spec: Its spec with the defaults filled in, or "" if that is not known.
        metrics: The result of `resample_metrics`.
        variant: The pipeline options that distinguish it from other points, as text.
        curve_name: The curve that the user put it on, if any.
    """

    label: str
    spec: str
    metrics: Mapping[str, Replicates]
    variant: str = ""
    curve_name: str | None = None

    @property
    def full_label(self) -> str:
        """The label with the variant."""
        return join_names(self.label, self.variant)

    def estimate_metric(self, name: str) -> Estimate:
        """Return the mean of the metric `name`, with an interval within the metric's range."""
        return self.metrics[name].estimate_interval(get_bounds(METRICS_BY_NAME[name]))


@dataclass(frozen=True)
class Curve:
    """The settings of one codec that differ only in their rate."""

    name: str
    points: Sequence[CodecPoint]

    def find_pareto_front(self, rate: Metric, accuracy: Metric) -> list[CodecPoint]:
        """Return, by rising rate, the points that are more accurate than all with fewer bits."""

        def get_rate_and_distortion(point: CodecPoint) -> tuple[float, float]:
            distortion = -get_direction(accuracy) * point.metrics[accuracy.name].value
            return point.metrics[rate.name].value, distortion

        values = {point: get_rate_and_distortion(point) for point in self.points}
        measured = [p for p in self.points if values[p][0] > 0 and math.isfinite(values[p][1])]
        front: list[CodecPoint] = []
        for point in sorted(measured, key=values.__getitem__):
            if not front or values[point][1] < values[front[-1]][1]:
                front.append(point)
        return front


def get_direction(accuracy: Metric) -> int:
    """Return 1 for a similarity, which has an upper bound, and -1 for an error."""
    return -1 if accuracy.max_value is None else 1


def join_names(*names: str) -> str:
    """Join the non-empty `names` with commas."""
    return ", ".join(filter(None, names))


def interpolate_replicates(
    x: Sequence[Replicates], y: Sequence[Replicates], target: Replicates
) -> Replicates | None:
    """Interpolate `y` linearly at `target`, or return None if the monotonic `x` does not span it.

    Every replicate uses the segment that contains the estimate.
    """
    offsets = np.array([item.value - target.value for item in x])
    crossings = np.flatnonzero(offsets[:-1] * offsets[1:] < 0)
    matches = np.flatnonzero(abs(offsets) <= _TOLERANCE)
    if len(matches):
        index = int(matches[0])
        is_same_statistic = np.allclose(x[index].values, target.values, 0, _TOLERANCE, True)
        if is_same_statistic or len(x) == 1:
            return y[index]
        start = min(index, len(x) - 2)
    elif len(crossings):
        start = int(crossings[0])
    else:
        return None
    with np.errstate(all="ignore"):
        weights = (target.values - x[start].values) / (x[start + 1].values - x[start].values)
        values = y[start].values + weights * (y[start + 1].values - y[start].values)
    return Replicates(values, min(y[start].drop_count, y[start + 1].drop_count))


def group_curves(points: Sequence[CodecPoint]) -> list[Curve]:
    """Join the points that differ in one numeric option, which changes their rate.

    If several options qualify, the one that joins the most points is taken, and then the one with
    the widest range of rates. The curves are in the order of their first points.
    """
    groups: dict[str, list[CodecPoint]] = defaultdict(list)
    candidates: dict[tuple[object, ...], list[CodecPoint]] = defaultdict(list)
    for point in points:
        if point.curve_name is not None:
            groups[join_names(point.curve_name, point.variant)].append(point)
            continue
        family, options = _resolve_options(point)
        for option in filter(lambda name: _is_number(options[name]), options):
            fixed = frozenset(item for item in options.items() if item[0] != option)
            candidates[option, family, point.variant, fixed].append(point)
    ungrouped = {point for point in points if point.curve_name is None}
    found = []
    while remaining := [
        (str(key[0]), members)
        for key, candidate in candidates.items()
        if _compute_rate_ratio(members := [p for p in candidate if p in ungrouped])
        >= _MIN_RATE_RATIO
    ]:
        option, members = max(remaining, key=lambda c: (len(c[1]), _compute_rate_ratio(c[1])))
        ungrouped.difference_update(members)
        found.append((_format_curve_name(members, option), option, members))
    single_points = [point for point in points if point in ungrouped]
    names = [join_names(name, members[0].variant) for name, _, members in found]
    names += [*groups, *(point.full_label for point in single_points)]
    for name, option, members in found:
        variant = members[0].variant
        is_ambiguous = names.count(join_names(name, variant)) > 1
        groups[join_names(f"{name} by {option}" if is_ambiguous else name, variant)] += members
    for point in single_points:
        groups[point.full_label].append(point)
    curves = [Curve(name, members) for name, members in groups.items()]
    return sorted(curves, key=lambda curve: points.index(curve.points[0]))


def _parse_label(label: str) -> tuple[str, dict[str, str]]:
    """Split a label as a spec. Any other text is a name without options."""
    try:
        return parse_spec(label)
    except SpecError:
        return label, {}


def _resolve_options(point: CodecPoint) -> tuple[str, dict[str, str]]:
    """Return the label's family and options, with the defaults if the label is the codec's spec."""
    family, options = _parse_label(point.label)
    spec_family, spec_options = _parse_label(point.spec)
    return family, options | spec_options if family == spec_family else options


def _format_curve_name(members: Sequence[CodecPoint], option: str) -> str:
    """Return the family with the options that all labels state, except `option`."""
    parsed = [_parse_label(point.label) for point in members]
    family, options = parsed[0]
    stated = set(options).intersection(*(item[1] for item in parsed)) - {option}
    return format_spec(family, {name: options[name] for name in options if name in stated})


def _compute_rate_ratio(points: Sequence[CodecPoint]) -> float:
    rates = [rate for point in points if (rate := point.metrics["payload_bits"].value) > 0]
    return max(rates) / min(rates) if rates else 0


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
