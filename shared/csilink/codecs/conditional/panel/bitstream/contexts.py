"""The small networks that give probabilities within a report, and their inputs.

One feature vector is kept up to date while a report is coded. Each head reads all of it.
"""

import math

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.exact import approximate_log2
from csilink.codecs.conditional.panel.bitstream.positions import Lattice
from csilink.codecs.conditional.panel.bitstream.rings import approximate_exp2, compute_survival
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import jit_helper, jit_inline_helper
from csilink.codecs.jit import jit_exact

# The heads. The first gives a ring's log variance, and the others the log odds of a flag.
RING_HEAD, BIRTH_HEAD, PRECISION_HEAD, CONTENT_HEAD, STEP_HEAD = range(5)
HEAD_COUNT = 5
HIDDEN_COUNT = 32
LEAKY_SLOPE = 0.0625
MAX_LOG_ODDS = 10.0

# Features 0 to 9 describe the state, and are 0 in a key report.
# Features of the report so far.
STREAM_COUNT = 10
STEP_CHANGE = 11
BIRTH_COUNT = 12
IS_FIRST_BIRTH = 13
BIRTH_ENERGY_SUM = 14
LAST_BIRTH_ENERGY = 15
LAST_PRECISION = 16
# Features of the current birth. STAGE is its precision, or the index of a flag in a unary code.
STAGE = 17
IS_FIRST_STAGE = 18
ORIGIN_DISTANCE = 19  # one for each axis
# Features of the current component.
_FRACTION = 22
_REMAINING_FRACTION = 23
_ENERGY = 24
_BLOCK_ENERGY = 25
_IS_ALL_ZERO = 26
_IS_FIRST_IN_BLOCK = 27
_REMAINING_COUNT = 28
_EARLIER_ENERGY = 29
FEATURE_COUNT = 30

WEIGHT_SHAPE = (HEAD_COUNT, FEATURE_COUNT + 3, HIDDEN_COUNT)  # then biases, output weights, bias


@jit_inline_helper
def compress_energy(energy: float) -> float:
    """Map a non-negative energy or count to a network input of about -1 to 3."""
    return approximate_log2(energy + 0.0625) / 4


@jit_helper
def evaluate_head(weights: Array, head: int, features: Array) -> float:
    """Run one head in float32, with each sum taken from the bias through the inputs in order."""
    hidden = weights[head, FEATURE_COUNT].copy()
    for index in range(FEATURE_COUNT):
        feature = features[index]
        if feature != 0:
            for unit in range(HIDDEN_COUNT):
                hidden[unit] += feature * weights[head, index, unit]
    output = weights[head, FEATURE_COUNT + 2, 0]
    for unit in range(HIDDEN_COUNT):
        activation = max(hidden[unit], hidden[unit] * np.float32(LEAKY_SLOPE))
        output += activation * weights[head, FEATURE_COUNT + 1, unit]
    return np.float64(output)


@jit_inline_helper
def to_probability(log_odds: float) -> float:
    """Convert base-2 log odds to the probability that a flag is set."""
    return 1 / (1 + approximate_exp2(-min(max(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)))


@jit_inline_helper
def estimate_flag_bits(log_odds: float, value: bool) -> float:
    """Return the length of a flag. Only the encoder's choices depend on it."""
    probability = to_probability(log_odds)
    return -math.log2(probability if value else 1 - probability)


@jit_inline_helper
def set_stage(features: Array, stage: int) -> None:
    """Set the precision, or the index of the next flag."""
    features[STAGE] = stage / 2
    features[IS_FIRST_STAGE] = 1.0 if stage == 0 else 0.0


@jit_helper
def set_report_features(
    features: Array, birth_count: int, component_energies: Array, energy: float, precision: int
) -> None:
    """Describe the births so far: their energy by component, and the last one's values."""
    total = 0.0
    for component_energy in component_energies:
        total += component_energy
    features[STREAM_COUNT] = compress_energy(float(len(component_energies)))
    features[BIRTH_COUNT] = 2 * compress_energy(birth_count + 1.0)
    features[IS_FIRST_BIRTH] = 1.0 if birth_count == 0 else 0.0
    features[BIRTH_ENERGY_SUM] = compress_energy(total + 1)
    features[LAST_BIRTH_ENERGY] = compress_energy(energy + 1)
    features[LAST_PRECISION] = precision / 2
    for index in range(STAGE, FEATURE_COUNT):
        features[index] = 0.0


@jit_helper
def set_cell_features(features: Array, lattice: Lattice, cell: Array) -> None:
    """Describe the current birth's cell, and clear the features of the last one's components."""
    for axis in range(AXIS_COUNT):
        distance = min(cell[axis], lattice.cell_counts[axis] - cell[axis])
        features[ORIGIN_DISTANCE + axis] = 2 * compress_energy(distance + 0.9375)
    for index in range(_FRACTION, FEATURE_COUNT):
        features[index] = 0.0


@jit_helper
def set_component_features(
    features: Array, fractions: Array, block_size: int, rings: Array, earlier_energies: Array
) -> None:
    """Describe the component after `rings`, those of the current birth that are already coded."""
    component = len(rings)
    stream_count = len(fractions)
    energy = 0.0
    block_energy = 0.0
    for index in range(component):
        ring_energy = float(rings[index]) * float(rings[index])
        energy += ring_energy
        if index >= component - component % block_size:
            block_energy += ring_energy
    remaining_fraction = 0.0
    for index in range(component + 1, stream_count):
        remaining_fraction += fractions[index]
    features[_FRACTION] = 2 * compress_energy(fractions[component] * stream_count)
    features[_REMAINING_FRACTION] = remaining_fraction
    features[_ENERGY] = compress_energy(energy + 1)
    features[_BLOCK_ENERGY] = compress_energy(block_energy + 1)
    features[_IS_ALL_ZERO] = 1.0 if energy == 0 else 0.0
    features[_IS_FIRST_IN_BLOCK] = 1.0 if component % block_size == 0 else 0.0
    features[_REMAINING_COUNT] = 1 / (stream_count - component)
    features[_EARLIER_ENERGY] = compress_energy(earlier_energies[component] + 1)


@jit_exact
def set_state_features(features: Array, summary: Array, records: Array, variances: Array) -> None:
    """Describe the state before a delta report: its `summary`, tracks and forecast."""
    energy = 0.0
    for record in records:
        energy += record["energy"]
    expected_count = 0.0
    for variance in variances.ravel():
        expected_count += compute_survival(1, variance)
    fields = summary[0]
    features[0] = 1.0
    features[1] = compress_energy(len(records) / 4)
    features[2] = compress_energy(energy / 16)
    features[3] = compress_energy(expected_count)
    features[4] = compress_energy(fields["birth_rate"])
    features[5] = fields["empty_rate"]
    features[6] = 1 / (1 + fields["age"])
    features[7] = min(max(fields["step_change"], -8), 8) / 4
    features[8] = compress_energy(fields["slots_since_report"] + 0.9375)
    features[9] = compress_energy(energy / (len(records) + 1))
