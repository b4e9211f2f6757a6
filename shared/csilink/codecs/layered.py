"""Several precoder layers through a codec that knows only one."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from csilink.arrays import LAYER_SUBBAND_PORT, Array, Complex
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.codecs.bitstream import BitReader, BitWriter, ceil_log2
from csilink.errors import PayloadError

type State = tuple[Any, ...]  # each layer's state

_LENGTH_ORDER = 6  # of the exponential-Golomb code: 7 bits for a length below 64, 9 below 192
_MAX_LENGTH_WIDTH = 32


class LayerwiseCodec(Codec[State]):
    """Codes (layer, subband, port) with a rank-1 codec, which has a state for each layer.

    A report is the rank less 1 if `auto_rank`, and then each layer's report. Unless those have a
    fixed size, all but the last are preceded by their length. Layers beyond the rank return to
    the initial state.
    """

    def __init__(self, layer_codec: Codec[Any], layer_count: int, auto_rank: bool) -> None:
        super().__init__((layer_count, *layer_codec.shape), LAYER_SUBBAND_PORT)
        self.spec = layer_codec.spec
        self.fingerprint = layer_codec.fingerprint
        self.is_stateless = layer_codec.is_stateless
        self.interval_count = layer_codec.interval_count
        self.auto_rank = auto_rank
        self._codec = layer_codec
        self._rank_bits = ceil_log2(layer_count) if auto_rank else 0
        self._fixed_bits = None
        if layer_codec.is_stateless:
            sample = np.full(layer_codec.shape, layer_codec.shape[-1] ** -0.5, complex)
            report = layer_codec.encode(sample, layer_codec.initial_state())
            self._fixed_bits = report.bits if report.part1_bits == 0 else None

    def initial_state(self) -> State:
        return (self._codec.initial_state(),) * self.shape[0]

    def encode(self, h: Array, state: State) -> Report:
        return self.encode_with_context(h, state, EncoderContext())

    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        h = self.checked(h)
        rank = len(h)
        while self.auto_rank and rank > 1 and not h[rank - 1].any():
            rank -= 1
        writer = BitWriter()
        writer.write(rank - 1 if self.auto_rank else 0, self._rank_bits)
        is_key = True
        for layer in range(rank):
            has_length = self._fixed_bits is None and layer < rank - 1
            layer_context = self._select_layer(context, layer)
            if context.max_bits is not None:
                max_bits = max(context.max_bits - writer.position, 0) // (rank - layer)
                length_bits = _count_length_bits(max_bits) if has_length else 0
                layer_context = replace(layer_context, max_bits=max(max_bits - length_bits, 0))
            report = self._codec.encode_with_context(h[layer], state[layer], layer_context)
            if has_length:
                writer.write(report.bits + (1 << _LENGTH_ORDER), _count_length_bits(report.bits))
            writer.write(BitReader(report.payload).read(report.bits), report.bits)
            if self._fixed_bits is not None:
                writer.write(0, self._fixed_bits - report.bits)
            is_key &= report.key
        return writer.report(is_key, None if self._fixed_bits is None else self._rank_bits)

    def _select_layer(self, context: EncoderContext, layer: int) -> EncoderContext:
        variance = context.noise_variance
        return replace(
            context,
            noise_variance=variance[layer] if isinstance(variance, np.ndarray) else variance,
            later_intervals=tuple(interval[layer] for interval in context.later_intervals),
        )

    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        reader = BitReader(payload)
        rank = self.shape[0]
        if self.auto_rank:
            rank = 1 + reader.read_below(self.shape[0], "the rank less 1")
        precoders = np.zeros(self.shape, complex)
        states = list(self.initial_state())
        for layer in range(rank):
            if self._fixed_bits is not None:
                length = self._fixed_bits
            elif layer < rank - 1:
                length = _read_length(reader)
            else:
                length = 8 * len(payload) - reader.position
            writer = BitWriter()
            writer.write(reader.read(length), length)
            layer_payload = writer.report(key=False).payload
            precoders[layer], states[layer] = self._codec.decode(layer_payload, state[layer])
        return precoders, tuple(states)

    def skip(self, state: State) -> tuple[Complex, State]:
        precoders, states = zip(*map(self._codec.skip, state), strict=True)
        return np.array(precoders), states

    def predict(self, reconstruction: Complex, state: State, horizon: float) -> Complex:
        layers = zip(reconstruction, state, strict=True)
        return np.array([self._codec.predict(*layer, horizon) for layer in layers])

    def digest(self, state: State) -> int:
        return zlib.crc32(b"".join(self._codec.digest(layer).to_bytes(4) for layer in state))

    def estimate_state_bytes(self) -> int:
        return self.shape[0] * self._codec.estimate_state_bytes()


def _count_length_bits(length: int) -> int:
    return 2 * (length + (1 << _LENGTH_ORDER)).bit_length() - 1 - _LENGTH_ORDER


def _read_length(reader: BitReader) -> int:
    for width in range(_LENGTH_ORDER, _MAX_LENGTH_WIDTH):
        if reader.read(1):
            return (1 << width) + reader.read(width) - (1 << _LENGTH_ORDER)
    raise PayloadError(f"a layer's length field exceeds {_MAX_LENGTH_WIDTH} bits")
