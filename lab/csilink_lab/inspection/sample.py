"""Scale, sparsity and correlation in time, from a source's first sequences."""

from typing import Any

import numpy as np

from csilink.arrays import DELAY_ANGLE, Array
from csilink.channels.diagnostics import read_sample
from csilink.channels.source import Source
from csilink.csi.quantity import is_precoder
from csilink.csi.transforms import to_angular_delay
from csilink.errors import ChannelError
from csilink.metrics.accuracy import to_db

_MAX_SEQUENCE_COUNT = 100
_MAX_SLOT_COUNT = 40
_MAX_COEFFICIENT_COUNT = 4 << 20
_MAX_LAG = 10
_KEPT_ENTRY_COUNTS = (16, 64, 256)


class Sample:
    """The first sequences that are not all zero.

    Attributes:
        source: Where they come from.
        norms: Each slot's Frobenius norm, as (sequence, slot).
        h: The slots at unit norm, as (sequence, slot, row, column) in the source's domain.
        angular_delay: The same as (sequence, slot, delay, angle).
        lags: The lags at which correlation can be measured. Precoders' free phases hide it.
    """

    def __init__(self, source: Source, seed: int) -> None:
        h = read_sample(source, seed, _MAX_SEQUENCE_COUNT, _MAX_SLOT_COUNT, _MAX_COEFFICIENT_COUNT)
        if not len(h):
            raise ChannelError(f"every sequence of {source.name} begins with only zeros")
        self.source = source
        self.norms = np.linalg.norm(h, axis=(2, 3))
        self.h = h / np.where(self.norms > 0, self.norms, 1)[..., None, None]
        self.angular_delay = self.h if source.axes == DELAY_ANGLE else to_angular_delay(self.h)
        max_lag = 0 if is_precoder(source.axes) else min(h.shape[1] - 1, _MAX_LAG)
        self.lags = range(1, max_lag + 1)

    def compute_truncation_nmse_db(self) -> Array:
        """Return the NMSE of keeping only the largest 0, 1, 2 ... angular-delay entries."""
        matrices = self.angular_delay[self.norms > 0]
        power = np.sort(abs(matrices.reshape(len(matrices), -1)) ** 2)
        dropped_power = power.cumsum(axis=1).mean(axis=0)[::-1]
        return np.asarray(10 * np.log10(dropped_power + 1e-20))

    def compute_correlation(self, lag: int) -> Array:
        """Return <H(t - lag), H(t)> for each pair of unit-norm slots."""
        return np.asarray(np.einsum("stij,stij->st", self.h[:, :-lag].conj(), self.h[:, lag:]))

    def compute_correlation_magnitudes(self) -> dict[int, float]:
        """Return the mean magnitude of the correlation at each lag."""
        return {lag: float(abs(self.compute_correlation(lag)).mean()) for lag in self.lags}

    def compute_statistics(self) -> dict[str, Any]:
        """Return the source's layout and the sample's statistics, with the keys of `--json`."""
        source = self.source
        nmse_db = self.compute_truncation_nmse_db()
        gamma = float(self.compute_correlation(1).real.mean()) if self.lags else None
        return {
            "layout": source.layout,
            "sequences": None if source.drops is None else source.resolve_sequence_count(None, 1),
            "slots": source.slots,
            "shape": source.shape,
            "axes": source.axes,
            "rx_antennas": source.rx_antenna_count,
            "interval_ms": source.interval_ms,
            "subband_size": source.subband_size,
            "unused_rows": source.null_subcarriers,
            "sampled": self.norms.shape,
            "norm": np.percentile(self.norms, [0, 50, 100]).tolist(),
            "nmse_db_keeping": {
                count: float(nmse_db[count]) for count in _KEPT_ENTRY_COUNTS if count < len(nmse_db)
            },
            "gamma": gamma,
            "nmse_db_of_prediction": None if gamma is None else to_db(1 - gamma**2),
            "correlation": self.compute_correlation_magnitudes(),
        }
