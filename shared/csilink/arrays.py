"""Array types and axis names."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Complex = NDArray[np.complexfloating[Any, Any]]
type Shape = tuple[int, ...]
type Axes = tuple[str, ...]

DELAY_ANGLE: Axes = ("delay", "angle")
SUBCARRIER_ANTENNA: Axes = ("subcarrier", "antenna")
SUBBAND_PORT: Axes = ("subband", "port")
DOMAINS = (DELAY_ANGLE, SUBCARRIER_ANTENNA, SUBBAND_PORT)  # the axes of a single matrix

RX_DELAY_ANGLE: Axes = ("rx", *DELAY_ANGLE)
RX_SUBCARRIER_ANTENNA: Axes = ("rx", *SUBCARRIER_ANTENNA)
LAYER_SUBBAND_PORT: Axes = ("layer", *SUBBAND_PORT)


def describe_shape(shape: Shape) -> str:
    """Format a shape as messages print it, such as `32 x 32`."""
    return " x ".join(map(str, shape))
