"""An example codec: send the largest entries of the change since the last reconstruction."""

import zlib

import numpy as np
from pydantic import Field

import csilink
from csilink.arrays import Array, Complex


class Options(csilink.Options):
    """The spec's options, as in `largest:entries=32`."""

    entries: int = Field(default=16, ge=1, le=1024, description="sent in each report")


class Largest(csilink.Codec[Complex]):
    """The state is the last reconstruction. It is replaced, never changed in place."""

    def __init__(self, request: csilink.Request) -> None:
        super().__init__(request.shape, request.axes)
        self.size = int(np.prod(self.shape))
        self.entries = min(request.options.entries, self.size)

    def initial_state(self) -> Complex:
        return np.zeros(self.shape, complex)

    def encode(self, h: Array, state: Complex) -> csilink.Report:
        change, key = (self.checked(h) - state).ravel(), not state.any()
        places = np.argsort(-abs(change), kind="stable")[: self.entries]
        writer = csilink.BitWriter()
        writer.write(key, 1)
        writer.write_array(places, self.size.bit_length())
        writer.write_array(change[places].astype(np.complex64).view(np.uint32), 32)
        return writer.report(key)

    def decode(self, payload: bytes, state: Complex) -> tuple[Complex, Complex]:
        reader = csilink.BitReader(payload)
        rebuilt = self.initial_state() if reader.read(1) else state.copy()
        places = reader.read_array(self.entries, self.size.bit_length())
        values = reader.read_array(2 * self.entries, 32).view(np.complex64)
        if places.max() >= self.size or not np.isfinite(values).all():
            raise csilink.PayloadError("an entry is outside the matrix or not finite")
        rebuilt.flat[places] += values
        return rebuilt.copy(), rebuilt

    def skip(self, state: Complex) -> tuple[Complex, Complex]:
        return state.copy(), state

    def digest(self, state: Complex) -> int:
        return zlib.crc32(state.tobytes())


FAMILY = csilink.Family("the largest changes, as floats", Largest, Options)
