"""Tracks: the paths that the UE and the gNB follow, and how a report updates them.

Amplitudes are in units of the quantizer's step. Tracks are kept in the raster order of their bins.
"""

from typing import Any

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.atoms import Grid, get_bin_index, widen_complex
from csilink.codecs.conditional.bitstream.exact import (
    multiply_complex,
    normalize_phasor,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.jit import jit_exact, jit_inline

TRACK = np.dtype(
    [
        ("x0", "c16"),  # the latest amplitude, then the three before it
        ("x1", "c16"),
        ("x2", "c16"),
        ("x3", "c16"),
        ("correction", "c16"),  # what the latest report added to the prediction
        ("lag1", "c16"),  # decaying sums of x0 conj(x1), x0 conj(x2) and x0 conj(x3)
        ("lag2", "c16"),
        ("lag3", "c16"),
        ("prediction", "c16"),
        ("power", "f8"),  # decaying sum of the power that goes with lag1
        ("innovation_power", "f8"),  # decaying sum of the corrections' power
        ("max_prediction_power", "f8"),  # keeps predictions from diverging
        # The long memory, in single precision to keep states small.
        ("slow_lag1", "c8"),  # slowly decaying sums of x0 conj(x1) and x0 conj(x4)
        ("slow_lag4", "c8"),
        ("recent_corrections", "c8"),  # decaying sums of the corrections, rotated to the present
        ("past_corrections", "c8"),
        ("slow_power1", "f4"),  # the powers that go with slow_lag1 and slow_lag4
        ("slow_power4", "f4"),
        ("row", "i4"),
        ("column", "i4"),
        ("age", "i2"),
        ("slots_since_correction", "i2"),
        ("radial_scale_index", "i2"),  # expected size of the next correction along the prediction
        ("tangential_scale_index", "i2"),  # and at right angles to it
    ]
)
CORRECTION = np.dtype([("radial", "i8"), ("tangential", "i8")])
BIRTH = np.dtype([("row", "i8"), ("column", "i8"), ("real", "i8"), ("imag", "i8")])
NO_BIRTHS = np.zeros(0, BIRTH)
Record = Any  # one element of a structured array
MAX_AMPLITUDE = 2.0**24  # of the real and of the imaginary part
MAX_AGE = 255
_DECAY = 0.85
_SLOW_DECAY = 0.96
_RECENT_CORRECTION_DECAY = 0.7
_PAST_CORRECTION_DECAY = 0.9
_FLUSH_POWER = 1e-12  # smaller sums become 0, so that no float32 is subnormal
_MIN_POWER = 0.2  # a track whose power stays below this is dropped


@jit_inline
def _clip_amplitude(z: complex) -> complex:
    real = min(max(z.real, -MAX_AMPLITUDE), MAX_AMPLITUDE)
    imag = min(max(z.imag, -MAX_AMPLITUDE), MAX_AMPLITUDE)
    return complex(real, imag)


@jit_inline
def _update_sum(total: complex, factor: complex, increment: complex) -> complex:
    """Return the complex64 `total` times `factor`, plus `increment`."""
    result = multiply_complex(widen_complex(total), factor) + increment
    return result if squared_magnitude(result) > _FLUSH_POWER else 0j


@jit_inline
def _update_long_memory(track: Record, x4: complex, step_ratio: float) -> None:
    """Update the single-precision fields, after the others except `age`. `x4` precedes x3."""
    x0, x1 = track["x0"], track["x1"]
    power1 = np.float64(track["slow_power1"])
    power4 = np.float64(track["slow_power4"])
    decay = _SLOW_DECAY * min(step_ratio * step_ratio, MAX_AMPLITUDE**2 / (power1 + power4 + 1))
    product = multiply_complex(x0, x1.conjugate())
    track["slow_lag1"] = _update_sum(track["slow_lag1"], complex(decay, 0), product)
    track["slow_power1"] = power1 * decay + (squared_magnitude(x0) + squared_magnitude(x1)) / 2
    if track["age"] >= 3:
        product = multiply_complex(x0, x4.conjugate())
        track["slow_lag4"] = _update_sum(track["slow_lag4"], complex(decay, 0), product)
        track["slow_power4"] = power4 * decay + (squared_magnitude(x0) + squared_magnitude(x4)) / 2
    rotation = scale_complex(normalize_phasor(track["lag1"]), min(step_ratio, MAX_AMPLITUDE))
    correction = track["correction"]
    factor = scale_complex(rotation, _RECENT_CORRECTION_DECAY)
    total = _update_sum(track["recent_corrections"], factor, correction)
    track["recent_corrections"] = _clip_amplitude(total)
    factor = scale_complex(rotation, _PAST_CORRECTION_DECAY)
    total = _update_sum(track["past_corrections"], factor, correction)
    track["past_corrections"] = _clip_amplitude(total)


@jit_inline
def _advance_track(track: Record, symbols: Record, step_ratio: float) -> None:
    """Advance a track by one slot. `step_ratio` is the old step size over the new one."""
    frame = normalize_phasor(track["prediction"])
    correction = multiply_complex(frame, complex(symbols["radial"], symbols["tangential"]))
    x0 = _clip_amplitude(scale_complex(track["prediction"], step_ratio) + correction)
    x1 = _clip_amplitude(scale_complex(track["x0"], step_ratio))
    x2 = _clip_amplitude(scale_complex(track["x1"], step_ratio))
    x3 = _clip_amplitude(scale_complex(track["x2"], step_ratio))
    x4 = _clip_amplitude(scale_complex(track["x3"], step_ratio))
    max_power_ratio = MAX_AMPLITUDE**2 / (track["power"] + track["innovation_power"] + 1)
    decay = _DECAY * min(step_ratio * step_ratio, max_power_ratio)
    track["x0"], track["x1"], track["x2"], track["x3"] = x0, x1, x2, x3
    track["correction"] = correction
    track["lag1"] = scale_complex(track["lag1"], decay) + multiply_complex(x0, x1.conjugate())
    track["lag2"] = scale_complex(track["lag2"], decay) + multiply_complex(x0, x2.conjugate())
    track["lag3"] = scale_complex(track["lag3"], decay) + multiply_complex(x0, x3.conjugate())
    track["power"] = track["power"] * decay + (squared_magnitude(x0) + squared_magnitude(x1)) / 2
    track["innovation_power"] = track["innovation_power"] * decay + squared_magnitude(correction)
    _update_long_memory(track, x4, step_ratio)
    track["age"] = min(track["age"] + 1, MAX_AGE)
    if squared_magnitude(correction) > 0:
        track["slots_since_correction"] = 0
        track["max_prediction_power"] = 4 * max(squared_magnitude(x0), squared_magnitude(x1)) + 4
    else:
        track["slots_since_correction"] = min(track["slots_since_correction"] + 1, MAX_AGE)
        rescaled = track["max_prediction_power"] * step_ratio * step_ratio
        track["max_prediction_power"] = min(rescaled, MAX_AMPLITUDE**2)


@jit_exact
def update_tracks(
    grid: Grid, tracks: Array, step_ratio: float, corrections: Array, births: Array
) -> Array:
    """Return the tracks after a report's corrections and births, without new predictions."""
    merged = np.zeros(len(tracks) + len(births), TRACK)
    track_index = birth_index = 0
    for track in merged:
        if birth_index == len(births) or (
            track_index < len(tracks)
            and get_bin_index(grid, tracks[track_index]["row"], tracks[track_index]["column"])
            <= get_bin_index(grid, births[birth_index]["row"], births[birth_index]["column"])
        ):
            merged[track_index + birth_index] = tracks[track_index]
            _advance_track(track, corrections[track_index], step_ratio)
            track_index += 1
        else:
            birth = births[birth_index]
            track["row"], track["column"] = birth["row"], birth["column"]
            track["x0"] = complex(birth["real"], birth["imag"])
            track["max_prediction_power"] = 4 * squared_magnitude(track["x0"]) + 4
            birth_index += 1
    return merged


@jit_exact
def drop_faded_tracks(tracks: Array) -> Array:
    """Remove, in place, the tracks whose last three amplitudes are all weak."""
    count = 0
    for track in tracks:
        recent_power = max(
            squared_magnitude(track["x0"]),
            squared_magnitude(track["x1"]),
            squared_magnitude(track["x2"]),
        )
        if recent_power >= _MIN_POWER:
            tracks[count] = track
            count += 1
    return tracks[:count]
