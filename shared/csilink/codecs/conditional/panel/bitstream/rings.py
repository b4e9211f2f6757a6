"""The polar quantizer of complex values, and the distribution of its symbols.

A symbol is a ring m and a phase index p < 6m, and stands for m * exp(2j * pi * p / 6m) steps. The
ring follows a Student's t law with one parameter, the variance, and the phase is uniform.
"""

import math

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.arithmetic import (
    TOTAL_FREQUENCY,
    code_flag,
    code_uniform,
)
from csilink.codecs.conditional.bitstream.integers import (
    CATEGORY_COUNT,
    CATEGORY_EDGES,
    get_category,
)
from csilink.codecs.conditional.panel.jit import jit_helper, jit_inline_helper

PHASES_PER_RING = 6
MAX_RING = int(CATEGORY_EDGES[-1]) - 1
RING_OFFSET = 0.3  # ring m holds the magnitudes from m - RING_OFFSET on
MAX_LOG_VARIANCE = 44.0
MIN_LOG_VARIANCE = -6.0
_MIN_VARIANCE = 1 / 64


@jit_inline_helper
def approximate_exp2(exponent: float) -> float:
    """Return 2 ** exponent within 0.4%, identically on every machine."""
    whole = math.floor(exponent)
    fraction = exponent - whole
    return math.ldexp(1 + fraction * (0.65625 + 0.34375 * fraction), whole)


@jit_inline_helper
def to_variance(log_variance: float) -> float:
    """Convert a network's output to a ring distribution's variance, in squared steps."""
    return approximate_exp2(min(max(log_variance, MIN_LOG_VARIANCE), MAX_LOG_VARIANCE))


@jit_helper
def dequantize_symbol(ring: int, phase: int) -> complex:
    """Return a symbol's value in steps, from Taylor series for an eighth of the angle."""
    if ring == 0:
        return 0j
    angle = (phase / (PHASES_PER_RING * ring) - 0.5) * (math.pi / 4)
    square = angle * angle
    cosine = 1.0
    sine = 1.0
    for order in range(10, 0, -2):
        cosine = 1 - cosine * square / (order * (order - 1))
        sine = 1 - sine * square / (order * (order + 1))
    sine *= angle
    for _ in range(3):
        cosine, sine = cosine * cosine - sine * sine, 2 * cosine * sine
    return complex(-ring * cosine, -ring * sine)


@jit_inline_helper
def compute_survival(ring: int, variance: float) -> float:
    """Return the probability of a ring of at least `ring`."""
    radius = max(ring - RING_OFFSET, 0.0)
    root = variance / (variance + radius * radius)
    return root * root * root


@jit_inline_helper
def to_frequency(probability: float) -> int:
    """Convert a flag's probability to a frequency that leaves both values codable."""
    return min(max(int(probability * TOTAL_FREQUENCY), 1), TOTAL_FREQUENCY - 1)


@jit_helper
def code_ring(coder: Array, data: Array, variance: float, ring: int) -> int:
    """Code a ring: its category in unary, and then its index within the category."""
    category = 0
    survival = 1.0
    while category + 1 < CATEGORY_COUNT:
        edge = CATEGORY_EDGES[category + 1]
        next_survival = compute_survival(edge, variance)
        if not code_flag(coder, data, to_frequency(next_survival / survival), ring >= edge):
            break
        survival = next_survival
        category += 1
    first = int(CATEGORY_EDGES[category])
    return first + code_uniform(coder, data, CATEGORY_EDGES[category + 1] - first, ring - first)


@jit_helper
def code_phase(coder: Array, data: Array, ring: int, phase: int) -> int:
    """Code the phase index of a symbol on `ring`."""
    return code_uniform(coder, data, max(PHASES_PER_RING * ring, 1), phase)


@jit_helper
def estimate_symbol_bits(ring: int, variance: float) -> float:
    """Return the length of a ring and its phase. Only the encoder's choices depend on it."""
    category = get_category(ring)
    first = CATEGORY_EDGES[category]
    end = CATEGORY_EDGES[category + 1]
    probability = compute_survival(first, variance) - compute_survival(end, variance)
    symbol_count = (end - first) * max(PHASES_PER_RING * ring, 1)
    return math.log2(symbol_count / max(probability, 1e-300))


@jit_inline_helper
def scale_variance(variance: float, gain: float) -> float:
    """Convert a variance to a step that is `gain` times smaller."""
    return max(variance * gain * gain, _MIN_VARIANCE)
