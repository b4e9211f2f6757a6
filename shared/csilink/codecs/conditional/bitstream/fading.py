"""Ending the extrapolation in a long burst of losses, before it is worse than zeros.

numpy's real +, -, x and / and sqrt are IEEE operations, so this is bit-exact too.
"""

import numpy as np

from csilink.arrays import Array

MAX_EXTRAPOLATED_SLOTS = 10
_DECAY_PER_CHANGE = 0.25  # per lost slot, times the track's relative change per slot
_MIN_OBSERVED_SLOTS = 2
_UNOBSERVED_DECAY = 0.25  # for a track whose rate of change is unknown


def fade_predictions(tracks: Array, slots_since_report: int) -> None:
    """Replace the predictions, in place, by the latest amplitudes times a decay.

    The decay follows each track's past rate of change, so a static channel is held.
    """
    if slots_since_report < MAX_EXTRAPOLATED_SLOTS:
        return
    power = tracks["slow_power1"].astype(float)
    radial = tracks["slow_lag1"].real.astype(float) - power
    tangential = tracks["slow_lag1"].imag.astype(float)
    change = np.sqrt(radial * radial + tangential * tangential) / (power + 1)
    decay = change * (_DECAY_PER_CHANGE * slots_since_report)
    decay[tracks["age"] < slots_since_report + _MIN_OBSERVED_SLOTS] += _UNOBSERVED_DECAY
    factor = 1 - np.minimum(decay, 1)
    tracks["prediction"].real = tracks["x0"].real * factor
    tracks["prediction"].imag = tracks["x0"].imag * factor
