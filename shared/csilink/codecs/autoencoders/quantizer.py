"""How scales and codewords become the fields of a report."""

import math
from enum import StrEnum

import numpy as np

from csilink.arrays import Array
from csilink.codecs.bitstream import BitReader, BitWriter
from csilink.codecs.jit import jit_exact
from csilink.errors import ModelError, PayloadError

MU = 255
FLOAT_BITS = 32
MAGNITUDE_BITS = 16
_MAGNITUDE_STEPS_PER_OCTAVE = 256
_UNIT_MAGNITUDE = 1 << MAGNITUDE_BITS - 1
_FLOAT_LIMIT = 1000  # of a float codeword, in peaks; beyond it the decoder might overflow


class QuantizerKind(StrEnum):
    """The spacing of a scalar quantizer's levels."""

    MU_LAW = "mu-law"  # 2 ** bits - 1 levels, uniform in sign(x) ln(1 + mu |x|) / ln(1 + mu)
    UNIFORM = "uniform"  # 2 ** bits levels, at the centres of equal cells


def quantize_magnitude(scale: float) -> int:
    """Return the index of `scale` on a log scale from 2 ** -128 to 2 ** 128, or 0 for zero."""
    if not scale:
        return 0
    index = round(_MAGNITUDE_STEPS_PER_OCTAVE * math.log2(scale)) + _UNIT_MAGNITUDE
    return min(max(index, 0), 2 * _UNIT_MAGNITUDE - 1)


def dequantize_magnitude(index: int) -> float:
    """Return the scale of a nonzero `index`."""
    return float(2 ** ((index - _UNIT_MAGNITUDE) / _MAGNITUDE_STEPS_PER_OCTAVE))


def compute_levels(kind: QuantizerKind, bits: int, peak: float) -> tuple[Array, Array]:
    """Return the float32 levels within ±`peak`, and the decision thresholds between them."""
    if kind is QuantizerKind.UNIFORM:
        points = np.linspace(-1, 1, 2 * 2**bits + 1)[1:-1]
    else:
        companded = np.linspace(-1, 1, 2 * (2**bits - 1) - 1)
        points = np.sign(companded) * np.expm1(abs(companded) * np.log1p(MU)) / MU
    return np.asarray(peak * points[::2], np.float32), np.asarray(peak * points[1::2], np.float32)


class Quantizer:
    """Writes and reads codewords, at `bits` for each value. With 32 they are IEEE floats.

    Args:
        center: float32 (value,). It is subtracted before quantization.
        peak: Largest deviation from `center` that is not clipped.
    """

    def __init__(self, kind: QuantizerKind, bits: int, center: Array, peak: float) -> None:
        self.bits = bits
        self.bit_count = bits * len(center)
        self._center = center
        self._float_limit = np.float32(_FLOAT_LIMIT * peak + abs(center).max())
        if bits != FLOAT_BITS:
            self._levels, thresholds = compute_levels(kind, bits, peak)
            self._thresholds = np.full(2**bits - 1, np.inf, np.float32)
            self._thresholds[: len(thresholds)] = thresholds

    def write_codeword(self, writer: BitWriter, codeword: Array) -> None:
        """Append the float32 vector `codeword`. A value that is not finite raises `ModelError`."""
        if self.bits == FLOAT_BITS:
            is_finite = bool(np.isfinite(codeword).all())
            packed = codeword.clip(-self._float_limit, self._float_limit).astype(">f4")
        else:
            packed = np.empty((self.bit_count + 7) // 8, np.uint8)
            is_finite = _pack_codeword(codeword, self._center, self._thresholds, self.bits, packed)
        if not is_finite:
            raise ModelError("the encoder's output is not finite: it holds a NaN or an infinity")
        writer.write(int.from_bytes(packed.tobytes()) >> -self.bit_count % 8, self.bit_count)

    def read_codeword(self, reader: BitReader) -> tuple[Array, Array]:
        """Return the float32 codeword and its uint32 fields, or raise `PayloadError`."""
        value = reader.read(self.bit_count) << -self.bit_count % 8
        packed = np.frombuffer(value.to_bytes((self.bit_count + 7) // 8), np.uint8)
        if self.bits == FLOAT_BITS:
            codeword = packed.view(">f4").astype(np.float32)
            if not (abs(codeword) <= self._float_limit).all():
                raise PayloadError(
                    "the payload holds a codeword value that is not finite or too large"
                )
            return codeword, codeword.view(np.uint32)
        codeword = np.empty_like(self._center)
        fields = np.empty(len(codeword), np.uint32)
        if not _unpack_codeword(packed, self._center, self._levels, self.bits, codeword, fields):
            raise PayloadError("the payload holds the unused quantizer level of all ones")
        return codeword, fields


@jit_exact
def _pack_codeword(
    codeword: Array, center: Array, thresholds: Array, bits: int, packed: Array
) -> bool:
    """Quantize into the bytes `packed`, and return whether all values are finite."""
    is_finite = True
    pending = 0
    pending_bits = 0
    byte_index = 0
    for index in range(len(center)):
        value = codeword[index] - center[index]
        is_finite &= math.isfinite(value)
        field = 0
        for bit in range(bits - 1, -1, -1):  # a binary search
            field |= int(value > thresholds[np.uint64(field + (1 << bit) - 1)]) << bit
        pending = pending << bits | field
        pending_bits += bits
        while pending_bits >= 8:
            pending_bits -= 8
            packed[byte_index] = pending >> pending_bits & 0xFF
            byte_index += 1
    if pending_bits:
        packed[byte_index] = pending << 8 - pending_bits & 0xFF
    return is_finite


@jit_exact
def _unpack_codeword(
    packed: Array, center: Array, levels: Array, bits: int, codeword: Array, fields: Array
) -> bool:
    """Fill `codeword` and `fields`, and return whether every field names a level."""
    pending = 0
    pending_bits = 0
    byte_index = 0
    for index in range(len(center)):
        while pending_bits < bits:
            pending = pending << 8 | int(packed[byte_index])
            pending_bits += 8
            byte_index += 1
        pending_bits -= bits
        field = pending >> pending_bits & (1 << bits) - 1
        if field >= len(levels):
            return False
        fields[index] = field
        codeword[index] = levels[field] + center[index]
    return True
