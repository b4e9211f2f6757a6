"""The report quantity: what a CSI report describes."""

from enum import StrEnum

from csilink.arrays import SUBBAND_PORT, Axes

MAX_RANK = 4


class Quantity(StrEnum):
    """What a codec is given in each slot."""

    CHANNEL = "channel"  # one receive antenna's (frequency or delay, tx) matrix
    JOINT_CHANNEL = "joint_channel"  # all receive antennas, as (rx, frequency or delay, tx)
    PRECODER = "precoder"  # unit vectors, as (subband, port) or (layer, subband, port)

    @classmethod
    def from_axes(cls, axes: Axes) -> Quantity:
        """Return the quantity that an array with these axes holds."""
        if axes[-2:] == SUBBAND_PORT:
            return cls.PRECODER
        return cls.JOINT_CHANNEL if axes[0] == "rx" else cls.CHANNEL


def is_precoder(axes: Axes) -> bool:
    """Return whether an array with these axes holds precoders, of any rank."""
    return Quantity.from_axes(axes) is Quantity.PRECODER
