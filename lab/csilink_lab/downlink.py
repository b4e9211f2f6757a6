"""The downlink's sum rate with given precoders: zero-forcing at the gNB, and MMSE at each UE."""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.csi.precoding import normalize_rows

_RANK_TOLERANCE = 1e-6  # singular values below this fraction of the largest are not inverted


def compute_sum_rate(channels: Complex, precoders: Complex, snr: float) -> float:
    """Return the sum of log2(1 + SINR) over users, layers and slots, per subcarrier.

    Users share the power equally, and so do one user's layers. A single user is served with its
    precoders as they are, and several by zero-forcing over all their layers.

    Args:
        channels: (user, slot, subband, subcarrier, rx, port). All-zero subcarriers do not count.
        precoders: (user, slot, layer, subband, port). An all-zero layer is not transmitted.
        snr: Total transmit power over the noise variance, linear.
    """
    user_count, slot_count, layer_count, subband_count, port_count = precoders.shape
    by_subband = normalize_rows(precoders).transpose(1, 3, 0, 2, 4)
    is_active = by_subband.any(axis=-1, keepdims=True)
    ranks = np.maximum(is_active.sum(axis=-2, keepdims=True), 1)
    amplitudes = np.where(is_active, np.sqrt(snr / (user_count * ranks)), 0)
    beams = by_subband.reshape(slot_count, subband_count, -1, port_count)
    if user_count > 1:
        beams = normalize_rows(np.linalg.pinv(beams.conj(), _RANK_TOLERANCE).mT)
    beams = beams * amplitudes.reshape(*beams.shape[:-1], 1)
    total = 0.0
    for user, h in enumerate(channels):
        gains = h @ beams.mT[:, :, None]
        streams = range(user * layer_count, (user + 1) * layer_count)
        rates = sum(np.log2(1 + _compute_sinr(gains, stream)) for stream in streams)
        subcarrier_counts = np.maximum(h.any(axis=(-2, -1)).sum(axis=(1, 2)), 1)
        total += float((np.sum(rates, axis=(1, 2)) / subcarrier_counts).sum())
    return total


def _compute_sinr(gains: Complex, stream: int) -> Array:
    """Return one stream's SINR after MMSE combining, for (..., rx, stream) and unit noise."""
    signal = gains[..., stream, None]
    interference = np.delete(gains, stream, axis=-1)
    covariance = np.eye(gains.shape[-2]) + interference @ interference.conj().mT
    return np.asarray((signal.conj().mT @ np.linalg.solve(covariance, signal)).real[..., 0, 0])
