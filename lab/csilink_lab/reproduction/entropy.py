"""The entropy of a channel's elements after a 14-bit quantizer, alone and given an earlier slot."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.special import digamma

from csilink.arrays import Array, Complex
from csilink.channels.source import Source
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.csi.quantity import is_precoder
from csilink.errors import ChannelError
from csilink.metrics.accuracy import to_db
from csilink_lab.console import create_progress_bar

QUANTIZER_BITS = 14
INTERVALS_MS = (40, 80, 160)
_DEFAULT_SAMPLE_COUNT = 10_000
_MIN_SAMPLE_COUNT = 50
_MAX_VALUE_COUNT = 1 << 27  # in memory at once
# The numbers of classes and of bins per octave grow with the square root of the sample count.
_ROOT_SAMPLES_PER_CLASS = 6
_MAX_CLASS_COUNT = 16
_ROOT_SAMPLES_PER_BIN = 12
_MAX_BINS_PER_OCTAVE = 4


def estimate_entropy(
    x: Array, given: Array | None = None, independent_count: int | None = None
) -> float:
    """Return H(x) or H(x | given) in bits, from integer samples, `independent_count` independent.

    A histogram of 2^14 by 2^14 cells would need billions of samples. Subtracting the best linear
    prediction leaves the conditional entropy unchanged. The residual goes into bins that widen
    with magnitude, within each of which it counts as uniform, and `given` goes into a few classes.
    Grassberger's correction (2003) removes most of the remaining bias.
    """
    root_count = math.sqrt(independent_count or len(x))
    classes = np.zeros(len(x), int)
    if given is not None:
        centered = given - given.mean()
        x = x - np.rint(given * (centered @ x / (centered @ centered or 1)))
        class_count = min(math.ceil(root_count / _ROOT_SAMPLES_PER_CLASS), _MAX_CLASS_COUNT)
        quantiles = np.linspace(0, 1, class_count, endpoint=False)[1:]
        classes = np.searchsorted(np.quantile(given, quantiles), given)
    bins_per_octave = min(math.ceil(root_count / _ROOT_SAMPLES_PER_BIN), _MAX_BINS_PER_OCTAVE)
    edges = _compute_bin_edges(bins_per_octave)
    bins = np.searchsorted(edges, (x - np.rint(np.median(x))).clip(edges[1], edges[-2])) - 1
    joint_entropy = _estimate_histogram_entropy(np.bincount(classes * len(edges) + bins))
    class_entropy = _estimate_histogram_entropy(np.bincount(classes))
    return max(joint_entropy - class_entropy + float(np.log2(np.diff(edges))[bins].mean()), 0)


@cache
def _compute_bin_edges(bins_per_octave: int) -> Array:
    """Return edges between integers: one apart near zero, and then logarithmically spaced."""
    upper = np.unique(np.floor(2 ** np.arange(-1, QUANTIZER_BITS + 3, 1 / bins_per_octave))) + 0.5
    return np.concatenate([-upper[::-1], upper])


def _estimate_histogram_entropy(counts: Array) -> float:
    """Return Grassberger's estimate in bits."""
    n = counts[counts > 0]
    g = digamma(n) + (-1.0) ** n / 2 * (digamma((n + 1) / 2) - digamma(n / 2))
    return float((math.log(n.sum()) - n @ g / n.sum()) / math.log(2))


def estimate_channel_entropy(source: Source, count: int | None, seed: int) -> dict[str, Any]:
    """Return the mean bits per real element of the angular-delay matrix, for `entropy --json`.

    They are given for each interval, and without history. The quantizer spans the largest value
    of all. A source that states no interval is taken as 40 ms per slot.
    """
    if is_precoder(source.axes):
        raise ChannelError(f"entropy is for channels, but {source.name} holds precoders")
    slot_ms = source.interval_ms or INTERVALS_MS[0]
    lags = sorted({max(round(interval / slot_ms), 1) for interval in INTERVALS_MS})
    lags = [lag for lag in lags if lag < (source.slots or math.inf)]
    requested_count = source.resolve_sequence_count(count, _DEFAULT_SAMPLE_COUNT)
    x, sequence_count = _load_samples(source, requested_count, seed, [0, *lags])
    step = 2 * float(max(x.max(), -x.min())) / (2**QUANTIZER_BITS - 2) or 1
    total_bits = np.zeros(len(lags) + 1)
    error_energies = np.zeros(len(x))
    energies = np.zeros(len(x))
    with create_progress_bar(transient=True) as bar:
        for element in bar.track(range(x.shape[1]), description="elements"):
            exact = x[:, element].T.astype(float) / step
            first, *later_slots = np.rint(exact)
            error_energies += (exact[0] - first) ** 2
            energies += exact[0] ** 2
            conditional = [estimate_entropy(later, first, sequence_count) for later in later_slots]
            total_bits += [*conditional, estimate_entropy(first, None, sequence_count)]
    intervals = [*(lag * slot_ms for lag in lags), None]
    nmse = error_energies[energies > 0] / energies[energies > 0]
    return {
        "samples": len(x),
        "sequences": sequence_count,
        "quantizer_nmse_db": to_db(float(nmse.mean())) if len(nmse) else None,
        "entropy": [
            {"interval_ms": interval, "bits": bits / x.shape[1]}
            for interval, bits in zip(intervals, total_bits.tolist(), strict=True)
        ],
    }


def _load_samples(source: Source, count: int, seed: int, lags: list[int]) -> tuple[Array, int]:
    """Return (sample, real element, lag), and the number of sequences that it comes from."""
    truncation = DelayTruncation.from_format(source.shape, source.axes)
    element_count = 2 * math.prod(truncation.shape)
    max_samples = _MAX_VALUE_COUNT // (element_count * len(lags))
    count = min(count, max_samples)
    available = source.resolve_slot_count(None, lags[-1] + 1) - lags[-1]
    per_sequence = min(available, max_samples // count, _DEFAULT_SAMPLE_COUNT)
    if count * per_sequence < _MIN_SAMPLE_COUNT:
        raise ChannelError(
            f"entropy needs {_MIN_SAMPLE_COUNT} samples, and {source.name} gives "
            f"{count * per_sequence}; use more sequences or slots"
        )
    x = np.empty((count, per_sequence, element_count, len(lags)), np.float32)
    with create_progress_bar(transient=True) as bar:
        for index in bar.track(range(count), description="channels"):
            h = _truncate_slots(source.sequence(index, seed, per_sequence + lags[-1]), truncation)
            values = h.view(np.float32).reshape(len(h), -1)
            for lag_index, lag in enumerate(lags):
                x[index, ..., lag_index] = values[lag : lag + per_sequence]
    return x.reshape(-1, element_count, len(lags)), count


def _truncate_slots(slots: Iterator[Complex], truncation: DelayTruncation) -> Complex:
    """Return all slots within the window of delays that suits the first."""
    delays = map(truncation.to_delay_domain, slots)
    first = next(delays)
    first_delay = truncation.find_first_delay(first)
    later = (truncation.select_delays(h, first_delay) for h in delays)
    return np.array([truncation.select_delays(first, first_delay), *later], np.complex64)
