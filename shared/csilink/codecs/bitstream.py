"""Packing fixed-width fields, most significant bit first."""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.base import Report
from csilink.errors import PayloadError


def ceil_log2(count: int) -> int:
    """Return the width in bits of a field with `count` possible values."""
    return (count - 1).bit_length()


class BitWriter:
    """Collects fields into a report."""

    def __init__(self) -> None:
        self._value = 0
        self.position = 0  # bits written

    def write(self, value: int, width: int) -> None:
        """Append one unsigned field of `width` bits. A value out of range raises `ValueError`."""
        value = int(value)
        width = int(width)
        if value >> width:  # nonzero for a negative value too
            raise ValueError(f"the value {value} does not fit an unsigned field of {width} bits")
        self._value = self._value << width | value
        self.position += width

    def write_array(self, values: Array, width: int) -> None:
        """Append unsigned fields of one `width`, which is at most 32 bits."""
        if values.size and (values.min() < 0 or int(values.max()) >> width):
            raise ValueError(
                f"values from {values.min()} to {values.max()} do not fit unsigned fields of "
                f"{width} bits"
            )
        bits = np.unpackbits(values.astype(">u4").view(np.uint8).reshape(-1, 4), axis=1)
        bit_count = values.size * width
        self.write(int.from_bytes(np.packbits(bits[:, 32 - width :])) >> -bit_count % 8, bit_count)

    def report(self, key: bool, part1_bits: int | None = None) -> Report:
        """Return all fields as a `Report`, padded with zeros to whole bytes."""
        payload = (self._value << -self.position % 8).to_bytes((self.position + 7) // 8)
        return Report(payload, self.position, key, part1_bits)


class BitReader:
    """Takes fields from a payload, and raises `PayloadError` if it ends too soon."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self.position = 0  # bits read

    def _consume_bits(self, width: int) -> tuple[bytes, int]:
        start = self.position
        self.position += width
        if self.position > 8 * len(self._payload):
            raise PayloadError(
                f"the payload ends after {8 * len(self._payload)} bits, inside the report"
            )
        return self._payload[start // 8 : (self.position + 7) // 8], start % 8

    def read(self, width: int) -> int:
        """Read one unsigned field of `width` bits."""
        chunk, _ = self._consume_bits(width)
        return int.from_bytes(chunk) >> -self.position % 8 & (1 << width) - 1

    def read_below(self, count: int, name: str) -> int:
        """Read a field with `count` possible values. An error calls it `name`."""
        value = self.read(ceil_log2(count))
        if value >= count:
            raise PayloadError(f"the payload gives {name} as {value}, but it must be below {count}")
        return value

    def read_array(self, count: int, width: int) -> Array:
        """Read `count` unsigned fields of one `width`, as uint32."""
        chunk, offset = self._consume_bits(count * width)
        bits = np.unpackbits(np.frombuffer(chunk, np.uint8))[offset : offset + count * width]
        fields = np.zeros((count, 32), np.uint8)
        fields[:, 32 - width :] = bits.reshape(count, width)
        return np.packbits(fields).view(">u4").astype(np.uint32)
