"""Reading each curve at the bits, or at the accuracy, of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from csilink.comparison.curves import CodecPoint, Curve, get_direction, interpolate_replicates
from csilink.comparison.intervals import Estimate, Replicates, get_bounds
from csilink.metrics.table import Metric


class Match(NamedTuple):
    """One curve at one target.

    Attributes:
        reference: The name of the reference's point or curve.
        target: The bits or the accuracy at which the curve is read.
        codec: The curve's name.
        estimate: Its accuracy or its bits there. It is undefined outside the curve.
        relative: Its gain in accuracy over the reference, or its ratio to the reference's bits.
        span: If the curve does not reach the target, its range in the target's unit.
    """

    reference: str
    target: float
    codec: str
    estimate: Estimate
    relative: Estimate
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class Matcher:
    """Interpolates accuracy linearly in the logarithm of the rate, along each Pareto front.

    Attributes:
        is_equal_bits: Whether the targets are rates, as opposed to accuracies.
    """

    rate: Metric
    accuracy: Metric
    is_equal_bits: bool

    def match_points(self, points: Sequence[CodecPoint], curves: Sequence[Curve]) -> list[Match]:
        """Read `curves` at each of the reference's `points`, which comes first in its rows."""
        matches = []
        for point in points:
            x, y = self._get_coordinates(point)
            if np.isfinite([x.value, y.value]).all():
                name = point.full_label
                target = self._convert_target(x)
                matches.append(Match(name, target, name, self._estimate_compared(y), Estimate()))
                matches += [self._match_curve(curve, x, name, y) for curve in curves]
        return matches

    def match_values(
        self, targets: Sequence[float], reference: Curve, curves: Sequence[Curve]
    ) -> list[Match]:
        """Read `reference` and `curves` at each of `targets`."""
        example = reference.points[0].metrics[self.rate.name]
        matches = []
        for target in targets:
            x = Replicates(np.full_like(example.values, target), example.drop_count)
            if self.is_equal_bits:
                x = x.take_logarithm()
            y = self._interpolate_curve(reference, x)
            matches.append(self._match_curve(reference, x, reference.name, None))
            matches += [self._match_curve(curve, x, reference.name, y) for curve in curves]
        return matches

    def _get_coordinates(self, point: CodecPoint) -> tuple[Replicates, Replicates]:
        """Return the quantity that is made equal, and the one that is compared."""
        log_rate = point.metrics[self.rate.name].take_logarithm()
        accuracy = point.metrics[self.accuracy.name]
        return (log_rate, accuracy) if self.is_equal_bits else (accuracy, log_rate)

    def _list_coordinates(self, curve: Curve) -> list[tuple[Replicates, Replicates]]:
        return list(map(self._get_coordinates, curve.find_pareto_front(self.rate, self.accuracy)))

    def _interpolate_curve(self, curve: Curve, target: Replicates) -> Replicates | None:
        coordinates = self._list_coordinates(curve)
        x = [item[0] for item in coordinates]
        y = [item[1] for item in coordinates]
        return interpolate_replicates(x, y, target)

    def _match_curve(
        self, curve: Curve, x: Replicates, reference_name: str, reference_y: Replicates | None
    ) -> Match:
        match = Match(reference_name, self._convert_target(x), curve.name, Estimate(), Estimate())
        y = self._interpolate_curve(curve, x)
        if y is None:
            values = [self._convert_target(item[0]) for item in self._list_coordinates(curve)]
            return match._replace(span=(min(values), max(values)) if values else None)
        match = match._replace(estimate=self._estimate_compared(y))
        if reference_y is None:
            return match
        if not self.is_equal_bits:
            ratio = y.compute_difference(reference_y).estimate_interval().invert_logarithm()
            return match._replace(relative=ratio)
        is_similarity = get_direction(self.accuracy) > 0
        gain = (
            y.compute_difference(reference_y)
            if is_similarity
            else reference_y.compute_difference(y)
        )
        low, high = get_bounds(self.accuracy)
        return match._replace(relative=gain.estimate_interval((low - high, high - low)))

    def _convert_target(self, x: Replicates) -> float:
        return round(float(np.exp(x.value)), 9) if self.is_equal_bits else x.value

    def _estimate_compared(self, y: Replicates) -> Estimate:
        if self.is_equal_bits:
            return y.estimate_interval(get_bounds(self.accuracy))
        return y.estimate_interval().invert_logarithm()
