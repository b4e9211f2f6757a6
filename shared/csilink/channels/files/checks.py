"""What a sample of a file's values says about how to read it.

Every `sample` here is finite, and has the shape (matrix, row, column).
"""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.files.advice import create_options_error
from csilink.channels.files.options import format_index_ranges

_MIN_VALUE_COUNT = 16  # fewer values can look like anything by chance
_INDEPENDENT_VALUES_PER_DROP = 16
_NEGLIGIBLE_OFFSET = 0.01  # of the RMS value, which is an error of -40 dB
_MIN_OFFSET_DEVIATIONS = 3
_DOMINANT_POWER_RATIO = 4
_UNIT_NORM_TOLERANCE = 0.01
_MAX_CONTINUOUS_MISMATCH = 0.6
_MIN_JUMP_RATIO = 1.5
_MIN_GUARD_WIDTH = 3


def resolve_offset(description: str, sample: Complex, drop_count: int, expected: float) -> float:
    """Return the stored value of zero: the layout's `expected` one, or else 0.

    A channel's real and imaginary parts are symmetric about zero, so their median is the offset.
    If it is clearly another value, the error gives it. The sample comes from `drop_count` drops.
    """
    parts = np.stack([sample.real.ravel(), sample.imag.ravel()]).astype(float)
    if parts.shape[1] < _MIN_VALUE_COUNT:
        return expected
    median = float(np.median(parts))
    deviation = float(np.median(abs(parts - median)))
    standard_error = deviation / np.sqrt(_INDEPENDENT_VALUES_PER_DROP * drop_count)
    tolerance = max(4 * standard_error, _NEGLIGIBLE_OFFSET * float(parts.std()))
    if abs(median - expected) <= tolerance:
        return expected
    if abs(median) <= tolerance:
        return 0
    is_large = abs(median) > _MIN_OFFSET_DEVIATIONS * deviation
    is_in_both_parts = np.ptp(np.median(parts, axis=1)) <= tolerance
    if not expected and not (is_large and is_in_both_parts):
        return 0
    is_half = abs(median - 0.5) <= tolerance
    offset = 0.5 if is_half else float(f"{median:.7g}")
    raise create_options_error(
        f"the values of {description} are centred on {offset}, not on {expected}, so that is "
        "probably the value that stands for zero",
        {"offset": offset},
        f", or `offset={expected}` if that is wrong",
    )


def check_constant_subcarriers(description: str, sample: Complex) -> None:
    """Refuse subcarriers that hold a nonzero constant while most others vary.

    They are guard bins with filler values, and would dominate the NMSE's denominator.
    """
    matrix_count, _, column_count = sample.shape
    if matrix_count * column_count < _MIN_VALUE_COUNT // 2:
        return
    reference = sample[:1] if matrix_count > 1 else sample[..., :1]
    power = (abs(sample) ** 2).mean(axis=(0, 2))
    is_constant = (sample == reference).all(axis=(0, 2)) & (power > 0)
    rows = np.flatnonzero(is_constant)
    if not 0 < len(rows) < np.count_nonzero(power) / 2:
        return
    if len(rows) > 1 or power[rows[0]] > _DOMINANT_POWER_RATIO * np.median(power):
        ranges = format_index_ranges(rows.tolist())
        raise create_options_error(
            f"subcarriers {ranges} of {description} are constant while the others vary, so they "
            "are probably guard bins",
            {"null_subcarriers": ranges},
            ", or `null_subcarriers='none'` to code and score them",
        )


def _compute_mismatch(sample: Complex, gap: int) -> Array:
    """Return how much each row differs from the one `gap` later, cyclically.

    The phase slope of each matrix is removed. Equal rows give 0, unrelated ones 1, null ones NaN.
    """
    later = np.roll(sample, -gap, axis=1)
    products = (sample.conj() * later).sum(axis=2)
    slopes = np.exp(-1j * np.angle(products.sum(axis=1, keepdims=True)))
    power = (abs(sample) ** 2).sum(axis=(0, 2))
    scale = np.sqrt(power * np.roll(power, -gap))
    return np.asarray(1 - (products * slopes).real.sum(axis=0) / np.where(scale, scale, np.nan))


def is_fft_order(sample: Complex) -> bool:
    """Return whether the subcarriers clearly run from DC up, and then from the lower band edge.

    Such a response is continuous from its last row to its first, and has its guard band or its
    only jump in the middle.
    """
    matrix_count, row_count, column_count = sample.shape
    rows = np.flatnonzero(sample.any(axis=(0, 2)))
    middle = (row_count + 1) // 2
    lower, upper = rows[rows < middle], rows[rows >= middle]
    if matrix_count * column_count < _MIN_VALUE_COUNT or min(len(lower), len(upper)) < 4:
        return False
    wrap_gap = row_count + lower[0] - upper[-1]
    middle_gap = upper[0] - lower[-1]
    if wrap_gap > middle_gap + 1:
        return False  # the guard bands are at the ends
    norms = np.linalg.norm(sample, axis=(1, 2), keepdims=True)
    sample = sample / np.where(norms, norms, 1)
    mismatches = _compute_mismatch(sample, wrap_gap)
    wrap_mismatch = mismatches[upper[-1]]
    middle_mismatch = _compute_mismatch(sample, middle_gap)[lower[-1]]
    others = np.delete(mismatches, [*range(middle - wrap_gap, middle), upper[-1]])
    others = others[np.isfinite(others)] + 1e-6
    if not len(others):
        return False
    typical_mismatch = np.median(others)
    is_continuous = wrap_mismatch < min(2 * typical_mismatch, _MAX_CONTINUOUS_MISMATCH)
    has_central_guard = middle_gap >= wrap_gap + _MIN_GUARD_WIDTH
    has_central_jump = middle_mismatch > _MIN_JUMP_RATIO * max(others.max(), wrap_mismatch)
    return bool(is_continuous and (has_central_guard or has_central_jump))


def has_unit_columns_only(sample: Complex) -> bool:
    """Return whether the columns have unit norm and the rows do not, unlike stored precoders."""
    column_error, row_error = (abs(np.linalg.norm(sample, axis=a) - 1).max() for a in (1, 2))
    return bool(column_error < _UNIT_NORM_TOLERANCE < row_error)
