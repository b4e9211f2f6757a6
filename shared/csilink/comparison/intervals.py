"""Confidence intervals over drops, by the delete-one jackknife and Student's t distribution.

A drop's receive antennas and slots are correlated, so the drop is the unit of resampling. All
codecs leave out the same drop in the same replicate, so a statistic of several codecs is paired.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from csilink.arrays import Array
from csilink.metrics.accuracy import FLOOR_DB
from csilink.metrics.table import LAYER_METRICS, METRICS, Aggregation, Metric
from csilink.results import SequenceResult

CONFIDENCE_LEVEL = 0.95
MEAN_METRICS = tuple(metric for metric in METRICS if metric.aggregation is Aggregation.MEAN)


class Estimate(NamedTuple):
    """A value and its confidence interval. None marks what is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def to_columns(self, name: str) -> dict[str, float | None]:
        """Return the columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def invert_logarithm(self) -> Estimate:
        """Convert the estimate of a natural logarithm. An interval that overflows is undefined."""
        try:
            return Estimate(*(None if item is None else math.exp(item) for item in self))
        except OverflowError:
            return Estimate(self.value).invert_logarithm()


@dataclass(frozen=True)
class Replicates:
    """A statistic and its jackknife replicates.

    Attributes:
        values: Shape (1 + drop,). The statistic of all drops, and then without each drop in turn.
            NaN marks an undefined one.
        drop_count: Number of drops that contribute to it.
    """

    values: Array
    drop_count: int

    @property
    def value(self) -> float:
        """The statistic of all drops, or NaN."""
        return float(self.values[0])

    def compute_difference(self, other: Replicates) -> Replicates:
        """Return the paired difference."""
        return Replicates(self.values - other.values, min(self.drop_count, other.drop_count))

    def take_logarithm(self) -> Replicates:
        """Return the natural logarithm, with NaN for a value that is not positive."""
        return Replicates(np.log(np.where(self.values > 0, self.values, np.nan)), self.drop_count)

    def estimate_interval(self, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
        """Return the statistic and its interval within `bounds`. One drop gives no interval."""
        if not math.isfinite(self.value):
            return Estimate()
        deviations = self.values[1:] - self.value
        if self.drop_count < 2 or not np.isfinite(deviations).all():
            return Estimate(self.value)
        variance = (self.drop_count - 1) / self.drop_count * np.square(deviations).sum()
        quantile = stdtrit(self.drop_count - 1, (1 + CONFIDENCE_LEVEL) / 2)
        margin = float(quantile * math.sqrt(variance))
        low = min(max(self.value - margin, bounds[0]), self.value)
        high = max(min(self.value + margin, bounds[1]), self.value)
        return Estimate(self.value, low, high)


def get_bounds(metric: Metric) -> tuple[float, float]:
    """Return the range of `metric`, in its published unit."""
    upper_bound = metric.to_unit(metric.max_value)
    return metric.to_unit(0.0) or 0.0, math.inf if upper_bound is None else upper_bound


def resample_metrics(sequences: Sequence[SequenceResult], drops: Array) -> dict[str, Replicates]:
    """Return, by name, the replicates of one codec's `MEAN_METRICS` in their published units.

    Args:
        sequences: The codec's results. All-zero sequences are left out.
        drops: The sorted drop indices of all codecs that are compared.
    """
    scored = [sequence for sequence in sequences if not sequence.is_all_zero]
    indices = np.searchsorted(drops, [sequence.drop for sequence in scored])
    replicates = {}
    for metric in MEAN_METRICS:
        column = metric.column
        totals = np.bincount(indices, [s.metrics.totals.get(column, 0) for s in scored], len(drops))
        counts = np.bincount(indices, [s.metrics.counts.get(column, 0) for s in scored], len(drops))
        remaining_totals = totals.sum() - np.append(0, totals)
        remaining_counts = counts.sum() - np.append(0, counts)
        means = remaining_totals / np.where(remaining_counts > 0, remaining_counts, np.nan)
        if metric.unit == "dB":
            means = _convert_to_db(means)
        replicates[metric.name] = Replicates(means, int(np.count_nonzero(counts)))
    layers = [replicates[m.name].values for m in LAYER_METRICS if replicates[m.name].drop_count]
    if layers:  # as in `MetricAccumulator.get_summary`
        layer_mean = np.ma.masked_invalid(layers).mean(0).filled(np.nan)
        replicates["sgcs"] = Replicates(layer_mean, replicates["sgcs"].drop_count)
    return replicates


def _convert_to_db(means: Array) -> Array:
    """Convert replicates along the tangent at the estimate, which is the delta method.

    The logarithm itself would diverge in a replicate that leaves out a dominant drop.
    """
    means = np.maximum(means, 10 ** (FLOOR_DB / 10))
    return np.asarray(10 * np.log10(means[0]) + 10 / math.log(10) * (means / means[0] - 1))
