"""Choosing a quantizer's centre and range from a sample of codewords."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.autoencoders.quantizer import Quantizer, QuantizerKind, compute_levels

MAX_CALIBRATED_BITS = 8  # finer quantizers clip nothing of the sample
PEAK_TABLE_SHAPE = (len(QuantizerKind), MAX_CALIBRATED_BITS + 1)
_MIN_PEAK = 1e-6
_HISTOGRAM_BIN_COUNT = 1024
_HISTOGRAM_OCTAVES = 16
_CANDIDATE_FRACTIONS = 2 ** -np.linspace(0, 7, 29)  # of the largest deviation
_TABLE_ROWS = {QuantizerKind.MU_LAW: 0, QuantizerKind.UNIFORM: 1}


class Calibration(NamedTuple):
    """What the quantizers need to know about an encoder's output.

    Attributes:
        center: float32, with the shape of one codeword. The mean of each value.
        peaks: float32 (quantizer kind, bits - 1). The range with the least squared error. The last
            column is the largest deviation from `center`.
    """

    center: Array
    peaks: Array

    def create_quantizer(self, kind: QuantizerKind, bits: int) -> Quantizer:
        """Return the quantizer for flattened codewords."""
        peak = self.peaks[_TABLE_ROWS[kind], min(bits - 1, MAX_CALIBRATED_BITS)]
        return Quantizer(kind, bits, self.center.ravel(), float(peak))


def calibrate_quantizers(codewords: Array) -> Calibration:
    """Calibrate every kind and width of quantizer on finite (sample, ...) `codewords`."""
    center = codewords.mean(0, dtype=float).astype(np.float32)
    deviations = abs(codewords - center)
    largest = max(float(deviations.max()), _MIN_PEAK)
    edges = 2 ** np.linspace(-_HISTOGRAM_OCTAVES, 0, _HISTOGRAM_BIN_COUNT + 1)
    counts = np.histogram((deviations / largest).clip(edges[0], 1), edges)[0]
    values = np.sqrt(edges[:-1] * edges[1:]) / _CANDIDATE_FRACTIONS[:, None]

    peaks = np.full(PEAK_TABLE_SHAPE, largest, np.float32)
    for kind, row in _TABLE_ROWS.items():
        for bits in range(2 if kind is QuantizerKind.MU_LAW else 1, MAX_CALIBRATED_BITS + 1):
            levels, thresholds = compute_levels(kind, bits, 1.0)
            errors = (levels[thresholds.searchsorted(values)] - values) ** 2 @ counts
            peaks[row, bits - 1] *= _CANDIDATE_FRACTIONS[
                (errors * _CANDIDATE_FRACTIONS**2).argmin()
            ]
    return Calibration(center, peaks)
