"""The layout of a model's probability tables."""

from typing import NamedTuple

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.integers import CATEGORY_COUNT
from csilink.codecs.jit import jit_inline

SCALE_COUNT = 80  # scale index s stands for 2 ** ((s - UNIT_SCALE_INDEX) / 3) steps
UNIT_SCALE_INDEX = 15
SCALE_OFFSET_UNIT = 2  # scale indices per unit of a report's scale offset

# The first row of each group. A mode is 2 for a key report, plus 1 on the grid.
MODE_COUNT = 4
RADIAL = 0  # by (tangential symbol is not 0, scale index)
TANGENTIAL = RADIAL + 2 * SCALE_COUNT  # by scale index
BIRTH_REAL = TANGENTIAL + SCALE_COUNT  # by (mode, 1 + mean category of the births nearby, or 0)
BIRTH_IMAG = BIRTH_REAL + MODE_COUNT * (CATEGORY_COUNT + 1)  # by (mode, category of the real part)
KEY_BIRTH_COUNT = BIRTH_IMAG + MODE_COUNT * CATEGORY_COUNT  # by whether on the grid
# The next three groups are by `get_header_context`.
HEADER_CONTEXT_COUNT = 16
BIRTH_COUNT = KEY_BIRTH_COUNT + 2  # by (on the grid, context)
STEP_CHANGE = BIRTH_COUNT + 2 * HEADER_CONTEXT_COUNT
SCALE_OFFSET = STEP_CHANGE + HEADER_CONTEXT_COUNT
OFFSET_KIND = SCALE_OFFSET + HEADER_CONTEXT_COUNT  # by the previous kind of offset update
OFFSET_GAIN = OFFSET_KIND + 3
OFFSET_TAPS = OFFSET_GAIN + 1
ROW_COUNT = OFFSET_TAPS + 1

# A birth's log-odds are the sum of one score for each context, by (mode, context, its value).
CONTEXT_COUNT = 10
CONTEXT_VALUE_COUNT = 48
SCORES_PER_OCTAVE = 16
MAX_SCORE = 256


class Tables(NamedTuple):
    """A model's integer probabilities."""

    cumulative: Array  # (row, category + 1)
    birth_scores: Array  # (mode, context, value)
    birth_frequencies: Array  # of a set birth flag, by MAX_SCORE + the sum of the scores


@jit_inline
def get_tangential_row(scale_index: int, scale_shift: int) -> int:
    """Return the table row of a tangential symbol. `scale_shift` applies to the whole report."""
    return TANGENTIAL + min(max(int(scale_index) + scale_shift, 0), SCALE_COUNT - 1)


@jit_inline
def get_radial_row(scale_index: int, scale_shift: int, tangential: int) -> int:
    """Return the table row of a radial symbol, which follows the track's `tangential` symbol."""
    first = RADIAL + SCALE_COUNT if tangential else RADIAL
    return first + min(max(int(scale_index) + scale_shift, 0), SCALE_COUNT - 1)


@jit_inline
def count_fraction_bits(real: int, imag: int) -> int:
    """Return the bits of a birth's position within its bin, per axis: more for a stronger path."""
    power = int(real) ** 2 + int(imag) ** 2
    bit_count = 1
    for threshold in (2, 10, 50, 200, 800, 3200):
        if power > threshold:
            bit_count += 1
    return bit_count
