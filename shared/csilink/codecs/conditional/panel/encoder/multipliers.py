"""The Lagrange multipliers: the distortion, in squared steps, that one bit has to remove.

Compiled code reads these, so they are apart from `constants.py`, whose changes recompile nothing.
"""

NOMINAL_MULTIPLIER = 0.125  # at which the step fits the rate best
MAX_MULTIPLIER = 0.6  # where annealing starts
MIN_MULTIPLIER = 0.06  # where it stops, unless it only fills a budget
MIN_FILL_MULTIPLIER = 0.02
ANNEALING_FACTOR = 0.82  # between sweeps
TRIM_FACTORS = (1.0, 1.3, 2.0, 4.0)  # of the last multiplier, once the target is met
