"""NMSE and SGCS of a reconstruction."""

import math

import numpy as np

from csilink.arrays import Array, Complex

FLOOR_DB = -200.0  # keeps a perfect slot finite in JSON


def to_db(ratio: float | None) -> float | None:
    """Convert a power ratio to dB. A missing ratio, None or NaN, gives None."""
    if ratio is None or math.isnan(ratio):
        return None
    return max(10 * math.log10(ratio), FLOOR_DB) if ratio > 0 else FLOOR_DB


def divide_sums(numerators: Array, denominators: Array) -> Array:
    """Divide the sums along the last axis, with NaN where the denominators sum to 0."""
    total = denominators.sum(-1)
    return np.asarray(numerators.sum(-1) / np.where(total > 0, total, np.nan))


def _compute_row_energy(x: Complex) -> Array:
    parts = np.ascontiguousarray(x).view(float)
    return np.asarray(np.einsum("...i,...i", parts, parts))


def compute_nmse(h: Complex, reconstruction: Complex) -> Array:
    """Compute |H - reconstruction|^2 / |H|^2 over the last two axes of complex128 arrays.

    The result is NaN where H is all zero.
    """
    return divide_sums(_compute_row_energy(h - reconstruction), _compute_row_energy(h))


def compute_sgcs(h: Complex, reconstruction: Complex) -> Array:
    """Compute the mean of |v^H w|^2 / (|v|^2 |w|^2) over the rows v and w of complex128 arrays.

    The arrays are (..., row, port). All-zero rows of `h` do not count.
    """
    overlap = np.vecdot(h, reconstruction)
    energy = _compute_row_energy(h)
    norms = energy * _compute_row_energy(reconstruction)
    similarity = (overlap.real**2 + overlap.imag**2) / np.where(norms > 0, norms, np.inf)
    return divide_sums(similarity, energy > 0)
