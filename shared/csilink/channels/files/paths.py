"""The frequency response of a list of paths."""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.errors import ChannelError

_MAX_DELAY_S = 0.3  # a geostationary round trip; larger values are in another unit


def compute_frequency_response(gains: Complex, delays: Array, frequencies: Array) -> Complex:
    """Return H(f), the sum over paths of gain * exp(-2j pi f delay).

    Args:
        gains: (slot, rx, path, antenna). A path that is absent has zero gain.
        delays: Of the same shape, in seconds.
        frequencies: (subcarrier,), in Hz from the carrier.

    Returns:
        An array of shape (slot, rx, subcarrier, antenna).
    """
    if not (abs(delays[gains != 0]) <= _MAX_DELAY_S).all():
        raise ChannelError(
            f"a path has a delay of {abs(delays[gains != 0]).max():g}; delays must be in seconds"
        )
    delays = np.nan_to_num(delays.astype(float), posinf=0, neginf=0)
    for axis in (0, 1, 3):  # the exponentials are the cost, and most files repeat their delays
        first = delays.take([0], axis)
        if (delays == first).all():
            delays = first
    gains_by_group = np.split(gains, delays.shape[-1], axis=-1)
    responses = [
        np.exp(-2j * np.pi * frequencies[:, None] * delays[:, :, None, :, group]) @ group_gains
        for group, group_gains in enumerate(gains_by_group)
    ]
    return np.concatenate(responses, axis=-1)
