"""The encoder's tuning constants, apart from the multipliers. None affects decoding."""

MOVE_WEIGHT = 1.2  # of a move's bits, against the nominal multiplier
TERMINATION_BITS = 1.0  # that ending the arithmetic code may add
MAX_ROUND_COUNT = 40
KEY_ROUND_COUNT = 4  # after the constraint binds
DELTA_ROUND_COUNT = 2
KEY_STEP_CHANGES = range(-2, 5)  # of the step index between rounds
DELTA_STEP_CHANGES = range(-1, 5)
FIRST_ROUND_STEP_CHANGES = range(5)  # of a delta report, which has no births yet
MIN_STEP_ENERGY = 1e-11  # squared step, over the signal's energy
ANCHOR_STEPS = 2.0  # the anchor's magnitude in the first round

MIN_PROPOSAL_COUNT = 6  # births that a round examines
MAX_PROPOSAL_COUNT = 64
MIN_PRECISION_LIMIT = 44  # bits; in a shorter delta report, a birth only fits at precision 0

KEY_TRIAL_DISTORTION = 0.9  # relative distortion of a prediction above which a key is tried
MAX_ENERGY_CHANGE = 1e4  # between a prediction and the channel, past which no delta is tried
MIN_DENSE_BITS = 64  # of a budget that the atoms leave unused
KEY_ADVANTAGE = 0.8  # a key replaces a delta below this fraction of its bits or distortion
LAYOUT_TRIAL_COUNT = 3  # layouts whose key reports are compared
LAYOUT_ATOM_COUNTS = (9, 6)  # by whose fit they are preselected, without and with polarisations

MAGNITUDE_EXPONENT = 0.7  # how far a precoder's target follows the reconstruction's magnitude
OVERLAP_RETENTION = 0.5  # of a layer's part along the earlier layers, in its target
TRUST_FRACTION = 0.3  # of its distortion, down to which a linearised objective is accurate
SWAP_BITS = 24.0  # that a swap of layers must be worth
MAX_OBLIQUE_OVERLAP = 1e-3  # squared, between layers that count as orthogonal
NOISE_STEP_ENERGY = 4.0  # the smallest squared step, in noise variances
NOISE_DEGREES_PER_BIRTH = 4.0  # the noise variances that a birth's position fits
DENSE_NOISE_STEP_ENERGY = 8.0  # the same for the dense residual

JOINT_ADVANTAGE = 0.85  # a joint key report needs at most this fraction of the separate ones' bits
MAX_LIMIT_FRACTION = 0.8  # of a limit; longer separate reports may have missed the target
MIN_JUMP_AGE = 2  # slots since the key report, before which a Doppler shift looks like a jump
JUMP_DISTORTION = 0.7  # relative distortion of a prediction that suggests a jump
ALIGNED_DISTORTION = 0.2  # and the most that is left once each antenna is aligned
