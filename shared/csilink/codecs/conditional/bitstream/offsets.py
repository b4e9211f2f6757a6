"""Offsets in gain, phase and timing, which real radios add to each packet's channel estimate.

A state holds the sum of the offset updates since the key report: none, one for all antennas, or
one for each. The tracks describe the channel without them.
"""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import squared_magnitude
from csilink.codecs.jit import jit_exact

# In levels of `get_offset_resolution`. Only the first update's gain is transmitted.
OFFSET_UPDATE = np.dtype([("gain", "i8"), ("phase", "i8"), ("delay", "i8")])
OFFSET = np.dtype([("gain", "f8"), ("turns", "f8"), ("taps", "f8")])
NO_OFFSET_UPDATES = np.zeros(0, OFFSET_UPDATE)
NO_OFFSETS = np.zeros(0, OFFSET)
KEY_LEVELS_PER_TAP = 32
_IDENTITY = np.array([(1, 0, 0)], OFFSET)
_MAX_GAIN = 16
_MIN_LEVELS_PER_TAP = 8
_MAX_LEVELS_PER_TAP = 1 << 14


@jit_exact
def get_offset_resolution(tracks: Array, update_count: int) -> tuple[int, int]:
    """Return the levels of an update's phase per turn, and of its delay per tap.

    They make either's rounding error about that of one amplitude. A key report needs no phase.
    """
    if not len(tracks):
        return 1, KEY_LEVELS_PER_TAP
    power = 0.0
    for track in tracks:
        power += squared_magnitude(track["prediction"])
    per_tap = int(0.8 * np.sqrt(power / update_count))
    per_tap = min(max(per_tap, _MIN_LEVELS_PER_TAP), _MAX_LEVELS_PER_TAP)
    return per_tap * 7 // 2, per_tap


def accumulate_offsets(offsets: Array, updates: Array, tracks: Array) -> Array:
    """Return the offsets after a report's `updates`. The result is bit-exact."""
    if not len(updates):
        return offsets
    per_turn, per_tap = get_offset_resolution(tracks, len(updates))
    previous = offsets if len(offsets) else _IDENTITY
    result = np.empty(max(len(previous), len(updates)), OFFSET)
    gain = previous[0]["gain"] * (1 + updates[0]["gain"] * 2 * np.pi / per_turn)
    result["gain"] = min(max(gain, 1 / _MAX_GAIN), _MAX_GAIN)
    result["turns"] = (previous["turns"] + updates["phase"] / per_turn) % 1
    result["taps"] = previous["taps"] + updates["delay"] / per_tap
    return result


def compute_phase_ramp(row_count: int, taps: Array) -> Complex:
    """Return delays as (subcarrier, delay) phasors, centred so that the mean phase is zero."""
    frequencies = (np.arange(row_count) - row_count // 2) / row_count
    return np.asarray(np.exp(2j * np.pi * np.outer(frequencies, taps)))


def compute_spectrum(x: Complex, per_antenna: bool) -> Complex:
    """Transform (delay, angle) to (subcarrier, angle), or to (subcarrier, antenna)."""
    return np.fft.fft2(x, norm="ortho") if per_antenna else np.fft.fft(x, axis=0, norm="ortho")


def apply_offsets(x: Complex, offsets: Array, inverse: bool = False) -> Complex:
    """Return the angular-delay matrix `x` with `offsets` applied, or removed if `inverse`."""
    if not len(offsets):
        return x
    per_antenna = len(offsets) > 1
    factor = offsets["gain"] * np.exp(2j * np.pi * offsets["turns"])
    factor = factor * compute_phase_ramp(len(x), offsets["taps"])
    spectrum = compute_spectrum(x, per_antenna) * (1 / factor if inverse else factor)
    axes = (0, 1) if per_antenna else (0,)
    return np.ascontiguousarray(np.fft.ifftn(spectrum, axes=axes, norm="ortho"))
