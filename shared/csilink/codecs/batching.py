"""Coding many slots of a stateless codec at once, for sessions that ask for one at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.base import Codec, EncoderContext, Report


class BatchedCodec:
    """A proxy that answers from the results of `encode_batch` and `decode_batch`."""

    def __init__(self, codec: Codec[Any]) -> None:
        self._codec = codec
        self._matrices: Sequence[Complex] = ()  # keeps the ids in `_reports` valid
        self._reports: dict[int, Report] = {}
        self._decoded: dict[bytes, tuple[Complex, Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)

    @staticmethod
    def supports_codec(codec: Codec[Any]) -> bool:
        """Return whether `codec` is stateless and has its own `encode_batch`."""
        return codec.is_stateless and type(codec).encode_batch is not Codec.encode_batch

    def prepare_batch(self, matrices: Sequence[Complex]) -> None:
        """Code the matrices that the next calls of `encode_with_context` will be given."""
        reports = (self._codec.encode_batch(np.array(matrices)) if matrices else None) or []
        payloads = [report.payload for report in reports]
        decoded = self._codec.decode_batch(payloads) if payloads else []
        self._matrices = matrices
        self._reports = dict(zip(map(id, matrices), reports, strict=False))
        self._decoded = dict(zip(payloads, decoded, strict=True))

    def encode_with_context(self, h: Array, state: Any, context: EncoderContext) -> Report:
        """See `Codec.encode_with_context`."""
        return self._reports.get(id(h)) or self._codec.encode_with_context(h, state, context)

    def decode(self, payload: bytes, state: Any) -> tuple[Complex, Any]:
        """See `Codec.decode`."""
        return self._decoded.get(payload) or self._codec.decode(payload, state)
