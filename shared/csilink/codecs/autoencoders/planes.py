"""Conversion between a complex matrix and a network's two float32 planes, in one pass.

Entry i of each plane is entry `indices[i]` of the flat matrix, or entry i if `indices` is None. A
plane holds `offset + gain * x` for a real or imaginary part x. All arrays are contiguous.
"""

import math

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.jit import jit_exact


@jit_exact
def gather_planes(
    h: Complex, indices: Array | None, gain: float, offset: float, limit: float, planes: Array
) -> None:
    """Fill `planes` from `h`, whose real and imaginary parts are clipped to ±`limit`."""
    entries = h.reshape(-1)
    real, imaginary = planes.reshape(2, -1)
    for index in range(len(entries)):
        entry = entries[index] if indices is None else entries[np.uint64(indices[index])]
        real[index] = offset + gain * min(max(entry.real, -limit), limit)
        imaginary[index] = offset + gain * min(max(entry.imag, -limit), limit)


@jit_exact
def scatter_planes(
    planes: Array, indices: Array | None, gain: float, offset: float, h: Complex
) -> bool:
    """Fill `h` from `planes`, and return whether all values are finite."""
    entries = h.reshape(-1)
    real, imaginary = planes.reshape(2, -1)
    inverse_gain = 1 / gain
    is_finite = True
    for index in range(len(entries)):
        is_finite &= math.isfinite(real[index]) & math.isfinite(imaginary[index])
        entry = complex(
            (real[index] - offset) * inverse_gain, (imaginary[index] - offset) * inverse_gain
        )
        if indices is None:
            entries[index] = entry
        else:
            entries[np.uint64(indices[index])] = entry
    return is_finite
