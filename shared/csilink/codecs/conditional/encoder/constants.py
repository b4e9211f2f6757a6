"""The encoder's tuning constants. None of them is part of the bitstream.

A Lagrange multiplier is in squared quantizer steps per bit.
"""

# Margins on the target distortion.
RELATIVE_ROUNDING_MARGIN = 1e-5  # of the target distortion, for rounding to float32
AMPLITUDE_ROUNDING_MARGIN = 2e-6  # the same, of the matrix's norm

# Matching atoms: the part of its energy that an atom between bins shows in their difference.
HALF_BIN_GAIN = 0.56
DIAGONAL_HALF_BIN_GAIN = 0.32

# The search at one step size.
MIN_MULTIPLIER = 0.02  # below this, only a finer step helps
MIN_INITIAL_MULTIPLIER = 0.6
INITIAL_MULTIPLIER_PER_DISTORTION = 0.015
FAST_MULTIPLIER_DECAY = 0.65  # per sweep, while the target and the budget are both distant
SLOW_MULTIPLIER_DECAY = 0.83
DISTANT_DISTORTION_RATIO = 1.4
DISTANT_BUDGET_FRACTION = 0.6
MAX_BUDGET_REJECTIONS = 3  # profitable moves that exceed the budget before the search ends
MIN_MOVE_GAIN = 0.25  # squared steps; a smaller residual rounds to zero
MIN_REMAINING_GAIN_FRACTION = 0.7  # of a birth's estimated gain, after the births before it
MAX_POSITION_ATTEMPTS = 3
GRID_POSITION_BITS = 3.0  # estimated cost of a birth's bin: on the grid,
KEY_POSITION_BITS = 5.5  # and off the grid, without tracks to locate it
EXPECTED_BIRTHS_PER_TRACK = 0.05
AMPLITUDE_BASE_BITS = 1.5
AMPLITUDE_BITS_PER_OCTAVE = 1.5  # of 1 + a birth's power
EXPECTED_CORRECTION_FRACTION = 0.6  # of a track's residual, for choosing the first scale offset
MAX_SCALE_OFFSET = 40
SCALE_OFFSET_SEARCH_MARGIN_BITS = 4
MAX_ZERO_CORRECTION_BUDGET_FRACTION = 1 / 3
OVERSHOOT_MULTIPLIER_RATIO = 0.5
PRUNING_SWEEP_COUNT = 4
PRUNING_MULTIPLIER_GROWTH = 1.2
POLISH_ROUND_COUNT = 2

# Noise, in units of its variance.
FITTED_NOISE_PER_BIT = 0.42
MIN_GAIN_PER_BIT = 0.38
MIN_BIRTH_GAIN_PER_BIT = 0.62
MAX_NOISE_FRACTION = 0.99  # of the estimate's energy

# Errors that are weighted unevenly, by antenna gains or null subcarriers.
MAX_WEIGHT_ATTEMPTS = 6
MIN_WEIGHTED_DISTORTION_RATIO = 0.93  # a report that is more accurate is searched again
WEIGHT_MARGIN = 0.003  # of the target distortion
WEIGHT_MARGIN_GROWTH = 3  # per attempt

# Interpolating null subcarriers.
MAX_INTERPOLATION_ORDER = 16
INTERPOLATION_ROUND_COUNT = 2
NULL_WINDOW_WEIGHT = 0.01  # amplitude of a window that holds an interpolated value
INTERPOLATION_LOADING = 1e-6  # relative to the diagonal

# The search over step sizes.
OPTIMAL_MULTIPLIER = 0.14  # at which a uniform quantizer works best
KEY_MULTIPLIER_TOLERANCE = 1.8  # a larger ratio to the optimum calls for another step size
DELTA_MULTIPLIER_TOLERANCE = 2.5  # to the power of the number of attempts
STEP_DAMPING = 0.7  # the multiplier falls faster than with the square of the step
PATH_STEP_OFFSET = 3  # step indices by which paths are coded more coarsely than bins
MAX_SINGLE_STEP_RATIO = 8  # below this ratio, a delta report changes its step index by 1
MIN_STALLED_STEP_CHANGE = 2
MIN_RELATIVE_STEP = 2.0**-19  # of the matrix's norm, which keeps amplitudes in range
MAX_STEP_ATTEMPTS = 8
MAX_CONVERGING_STEP_ATTEMPTS = 3
STEP_POWER_PER_WATER_LEVEL = 4

# Fitting a budget.
DELTA_HEADER_BITS = 6
OFFSET_UPDATE_BITS = 14
BUDGET_BITS_PER_BIN = 6
MAX_BUDGET_ATTEMPTS = 8
MAX_BUDGET_FILL_ATTEMPTS = 4
BUDGET_SLACK_BITS = 2
BUDGET_SLACK_FRACTION = 0.01

# Choosing between kinds of report.
POOR_PREDICTION_NMSE = 0.4  # such a prediction may be worse than none
MAX_PREDICTION_NMSE = 30  # beyond these two, the channel has left the state's scale
MAX_ENERGY_IN_STEPS = 1e12
MIN_KEY_BITS_PER_TRACK = 10  # a more expensive delta report is compared with a key report
KEY_HEADER_TRACKS = 2  # a key report's header, in the same unit
KEY_PENALTY = 1.1  # a key report has to win clearly, as it discards the tracks' history
RENEWAL_INTERVAL = 64  # slots between trials of a key report with a new array description
RENEWAL_HORIZON = 8  # reports over which a smaller state must repay its key report
NEW_DESCRIPTION_PENALTY = 1.2
BLOATED_TRACK_RATIO = 4  # a state with this many times a key report's tracks is worth replacing
DENSE_BIN_FRACTION = 0.5  # a matrix that needs more of its bins is not coded as paths,
DENSE_TOP_FRACTION = 1 / 8  # unless this part of its bins
MAX_DENSE_TOP_ENERGY = 0.75  # holds this part of its energy
PATH_BITS_RATIO = 4  # the search for paths stops at this multiple of the bins' water-filling rate
PATH_BITS_MARGIN = 100

# Offsets in gain, phase and timing.
MIN_TRUNCATED_ROW_COUNT = 8
MISTIMED_EDGE_POWER_RATIO = 3  # a mistimed matrix leaves this much more error at the band's edge
MIN_FIRST_OFFSET_NMSE = 0.2
REPEATED_OFFSET_ERROR_RATIO = 0.9  # error that an update may leave, if the radio needed one before
FIRST_OFFSET_ERROR_RATIO = 0.25
SUFFICIENT_OFFSET_ERROR_RATIO = 2  # of the target distortion
MAX_OFFSET_ERROR_RATIO = 3  # an option that leaves this much more than the best is not searched
DELAY_OVERSAMPLING = 8
MIN_GAIN_ERROR_RATIO = 0.1  # of the target distortion
MAX_GAIN_RATIO = 8

# Finding the array description.
ANALYSIS_ROW_COUNT = 12
MIN_ANALYSIS_LENGTH = 8  # antennas or subcarriers
MAX_ANALYSIS_ORDER = 6
MIN_ANALYSIS_NMSE = 1e-4
MIN_ROLL_SAVING_BITS = 10
MIN_NEGATIVE_DELAY_RATIO = 3  # of power, at which a response is taken to be conjugated
BIN_FLOOR_RATIO = 4  # a bin's power over the mean distortion, at which it costs one bit
MAX_PANEL_TRIALS = 3
MAX_PANEL_RATE_RATIO = 0.95  # estimated bits over the line array's, up to which it is searched
MAX_SPLIT_RATE_RATIO = 0.85  # the same for two lines of half the length, by linear prediction
MAX_UNSTRUCTURED_RATE_RATIO = 1.1
UNSTRUCTURED_PREFERENCE = 0.93  # where beams do not help, antennas also change independently
BUDGET_BITS_PER_DB = 30  # estimates the accuracy that a budget reaches,
DESCRIPTION_ACCURACY_DB = (15, 40)  # within this range
MIN_BIRTH_BITS = 20
DESCRIPTION_HORIZON = 1  # length of the reports after a key report, relative to it

# Blind calibration.
GAIN_ROUND_COUNT = 6
GAIN_DAMPING = 0.01
MAX_GAIN_NEPERS = 2
MAX_DEAD_ANTENNA_POWER = 0.003  # relative to the median
MIN_GAIN_SAVING_BITS_PER_ANTENNA = 1.7  # after one round
OVERFIT_BITS_PER_ANTENNA = 1.5  # what gains save even on an ideal array, in the slot they fit
GAIN_STEP_POWER_PER_NMSE = 0.7
MIN_LEVEL_VARIANCE_PER_NMSE = 0.35
NOISE_WEIGHT_FOR_GAINS = 0.05  # NMSE that the gains may add, per unit of noise-to-signal ratio
