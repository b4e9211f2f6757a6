"""Complete reports that the encoder chooses from."""

import math
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.bitstream.arithmetic import finish_coder
from csilink.codecs.conditional.panel.bitstream.report import (
    DenseSymbols,
    Header,
    code_report,
    open_stream,
)
from csilink.codecs.conditional.panel.bitstream.state import Format, PanelState
from csilink.codecs.conditional.panel.bitstream.syntax import Symbols

_MAX_HEADER_BYTES = 256
_MAX_BYTES_PER_ATOM = 64  # for its position or move
_MAX_BYTES_PER_SYMBOL = 16
_MAX_BYTES_PER_CATEGORY = 3  # that a symbol's unary code passes


@dataclass(frozen=True)
class Candidate:
    """A report, with what it achieves.

    Attributes:
        header: Its fields.
        symbols: Its body, or None if it is empty.
        dense: Its dense residual, if any.
        payload: Its bytes.
        bits: Its length.
        reconstruction: (rx or tracked layer, frequency, port).
        distortion: By the objective, with the noise that the symbols fit.
    """

    header: Header
    symbols: Symbols | None
    dense: DenseSymbols | None
    payload: bytes
    bits: int
    reconstruction: Complex
    distortion: float

    def get_rank_key(self, max_distortion: float, max_bits: float) -> tuple[int, float, float]:
        """Order by fitting `max_bits`, then by bits if the target is met, else by distortion."""
        if self.bits > max_bits:
            return (2, self.bits, self.distortion)
        if self.distortion <= max_distortion:
            return (0, self.bits, self.distortion)
        return (1, self.distortion, self.bits)


def write_report(
    form: Format,
    state: PanelState,
    header: Header,
    symbols: Symbols | None = None,
    dense: DenseSymbols | None = None,
) -> tuple[bytes, int]:
    """Return the payload and the length in bits of the report after `state`."""
    capacity = _MAX_HEADER_BYTES + (_MAX_BYTES_PER_ATOM * len(symbols.rings) if symbols else 0)
    for rings in [part.rings for part in (symbols, dense) if part]:
        category_bound = 2 * math.log2(rings.max(initial=0) + 2) + 2
        capacity += rings.size * _MAX_BYTES_PER_SYMBOL
        capacity += int(_MAX_BYTES_PER_CATEGORY * category_bound) * int(np.count_nonzero(rings))
    stream = open_stream(form, np.zeros(capacity, np.uint8), is_writing=True)
    code_report(stream, form, state, header, symbols, dense)
    bits = int(finish_coder(stream.coder, stream.data))
    return stream.data[: (bits + 7) // 8].tobytes(), bits
