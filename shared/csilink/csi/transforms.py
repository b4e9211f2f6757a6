"""The unitary 2-D DFT between frequency responses and angular-delay matrices."""

import numpy as np

from csilink.arrays import Complex


def to_angular_delay(response: Complex, rows: int | None = None) -> Complex:
    """(..., subcarrier, antenna) to (..., delay, angle), keeping the first `rows` delays."""
    delays = np.fft.ifft(response, axis=-2, norm="ortho")[..., :rows, :]
    return np.fft.ifft(delays, axis=-1, norm="ortho")


def to_frequency(h: Complex, subcarriers: int | None = None) -> Complex:
    """The inverse of `to_angular_delay`, with zeros for the delays that were cut off."""
    return np.fft.fft(np.fft.fft(h, axis=-1, norm="ortho"), n=subcarriers, axis=-2, norm="ortho")
