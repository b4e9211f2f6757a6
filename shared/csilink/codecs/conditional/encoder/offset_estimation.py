"""Estimating a packet's offsets in gain, phase and timing against the prediction."""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.offsets import (
    OFFSET_UPDATE,
    compute_phase_ramp,
    compute_spectrum,
    get_offset_resolution,
)
from csilink.codecs.conditional.encoder import constants

_MIN_RELATIVE_CURVATURE = 1e-9


def _find_delays(cross_spectrum: Complex) -> Array:
    """Return the delay in taps of each column's correlation peak, by parabolic interpolation."""
    row_count, column_count = cross_spectrum.shape
    size = constants.DELAY_OVERSAMPLING * row_count
    correlation = abs(np.fft.fft(cross_spectrum, size, axis=0))
    peak = correlation.argmax(axis=0)
    columns = np.arange(column_count)
    before, top, after = (correlation[(peak + offset) % size, columns] for offset in (-1, 0, 1))
    curvature = 2 * top - before - after
    is_curved = curvature > _MIN_RELATIVE_CURVATURE * top
    peak = peak + np.divide(after - before, 2 * curvature, np.zeros(column_count), where=is_curved)
    return np.asarray(((peak / size + 0.5) % 1 - 0.5) * row_count)


def estimate_offset_updates(
    x: Complex, predicted: Complex, tracks: Array, per_antenna: bool, min_gain_error: float
) -> tuple[Array, float]:
    """Return the updates that best map `predicted` to `x`, and the squared error that remains.

    A gain is sent only if it removes a squared error of `min_gain_error`.
    """
    cross = compute_spectrum(x, per_antenna) * compute_spectrum(predicted, per_antenna).conj()
    if not per_antenna:
        cross = cross.sum(axis=1, keepdims=True)
    row_count, update_count = cross.shape
    per_turn, per_tap = get_offset_resolution(tracks, update_count)
    updates = np.zeros(update_count, OFFSET_UPDATE)
    updates["delay"] = np.round(_find_delays(cross) * per_tap)
    overlap = (cross * compute_phase_ramp(row_count, updates["delay"] / per_tap).conj()).sum(axis=0)
    updates["phase"] = np.round(np.angle(overlap) / (2 * np.pi) * per_turn) % per_turn
    correlation = abs(overlap).sum()
    predicted_energy = np.vdot(predicted, predicted).real
    gain = correlation / predicted_energy if predicted_energy else 1.0
    is_in_range = 1 / constants.MAX_GAIN_RATIO < gain < constants.MAX_GAIN_RATIO
    if is_in_range and (gain - 1) ** 2 * predicted_energy > min_gain_error:
        updates[0]["gain"] = round((gain - 1) * per_turn / (2 * np.pi))
    else:
        gain = 1.0
    return updates, float(np.vdot(x, x).real + gain**2 * predicted_energy - 2 * gain * correlation)
