"""`ideal`: unquantized feedback, as the upper bound of any codec."""

import math
import zlib

import numpy as np
from pydantic import Field

from csilink.arrays import (
    DOMAINS,
    LAYER_SUBBAND_PORT,
    RX_DELAY_ANGLE,
    RX_SUBCARRIER_ANTENNA,
    Array,
    Complex,
)
from csilink.codecs.base import EncoderContext, Report
from csilink.codecs.codebooks.stateless import State, StatelessCodec
from csilink.codecs.family import Family, Request
from csilink.errors import PayloadError
from csilink.spec import Options

_WIRE_DTYPE = np.dtype(">c8")


class IdealOptions(Options):
    """The time resolution of a report."""

    intervals: int = Field(default=1, ge=1, le=8, description="of the report period, 1 to 8")


class Ideal(StatelessCodec):
    """Sends each coefficient of each interval as two big-endian 32-bit floats, at a fixed size.

    With `auto_rank`, the layers beyond the rank are sent as zeros.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request.shape, request.axes)
        self.interval_count = request.options.intervals
        self._byte_count = _WIRE_DTYPE.itemsize * self.interval_count * math.prod(self.shape)

    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        payload = self.stack_intervals(h, context).astype(_WIRE_DTYPE).tobytes()
        return Report(payload, 8 * len(payload), key=True, part1_bits=0)

    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        payload = payload[: self._byte_count]
        if len(payload) < self._byte_count:
            raise PayloadError(f"the payload has {len(payload)} of {self._byte_count} bytes")
        values = np.frombuffer(payload, _WIRE_DTYPE).reshape(-1, *self.shape)
        if not np.isfinite(values).all():
            raise PayloadError("the payload holds a NaN or an infinity")
        return values[0].astype(complex), State(values.astype(complex), zlib.crc32(payload))


FAMILY = Family(
    "unquantized 32-bit floats, as the upper bound",
    Ideal,
    IdealOptions,
    axes=(*DOMAINS, RX_DELAY_ANGLE, RX_SUBCARRIER_ANTENNA, LAYER_SUBBAND_PORT),
)
