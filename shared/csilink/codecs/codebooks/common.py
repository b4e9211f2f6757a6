"""What all codebooks share: the panels, R and the rank indicator."""

import math
import zlib
from abc import abstractmethod

import numpy as np
from pydantic import Field

from csilink.arrays import LAYER_SUBBAND_PORT, SUBBAND_PORT, Array, Complex
from csilink.codecs.base import EncoderContext, Report
from csilink.codecs.bitstream import BitReader, BitWriter, ceil_log2
from csilink.codecs.codebooks.beams import BeamGrid
from csilink.codecs.codebooks.stateless import State, StatelessCodec
from csilink.codecs.family import Request
from csilink.csi.panel import Panel, PanelText
from csilink.csi.precoding import normalize_rows
from csilink.errors import ShapeError, SpecError
from csilink.spec import Options

CODEBOOK_AXES = (SUBBAND_PORT, LAYER_SUBBAND_PORT)
MAX_RELEASE_15_PORT_COUNT = 32

_PANELS = (
    *("1x1", "2x1", "2x2", "4x1", "3x2", "6x1", "4x2", "8x1"),
    *("4x3", "6x2", "12x1", "4x4", "8x2", "16x1"),
    *("8x3", "6x4", "16x2", "8x4", "16x4", "8x8"),  # Release 19
)
_OVERSAMPLING = 4
_MAX_SUBBAND_COUNT = 19
_MIN_NORM = 1e-12  # below which a decoded precoder is a sum that cancels, and stays near zero


class CodebookOptions(Options):
    """The panel's N1 and N2, and R."""

    panel: PanelText = Field(default="8x2", description="N1xN2")
    precoders_per_subband: int | None = Field(
        default=None, ge=1, le=2, description="R; 1 for up to 19 precoders, and otherwise 2"
    )


class Codebook(StatelessCodec):
    """A codec for precoders, whose every reconstructed precoder has unit norm.

    Attributes:
        ranks: The ranks that a report may have.
        precoder_count: N3.
        precoders_per_subband: R.
        part1_bits: Size of part 1, which is 0 if all reports have the same size.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request.shape, request.axes)
        if request.options.panel not in _PANELS:
            raise SpecError(
                f"TS 38.214 Tables 5.2.2.2.1-2 and 5.2.2.2.1a-1 have no "
                f"panel={request.options.panel}; they allow {', '.join(_PANELS)}"
            )
        self.panel = Panel.parse(request.options.panel)
        self.panel.check_port_count(self.shape[-1])
        self.grid = BeamGrid(self.panel, *(_OVERSAMPLING if n > 1 else 1 for n in self.panel))
        self.precoder_count = self.shape[-2]
        self.precoders_per_subband = _resolve_precoders_per_subband(
            request.options.precoders_per_subband, self.precoder_count
        )
        max_rank = math.prod(self.shape[:-2])
        self.ranks = range(1 if request.auto_rank else max_rank, max_rank + 1)
        self.part1_bits = ceil_log2(len(self.ranks))

    @abstractmethod
    def write_report(self, vectors: Complex, writer: BitWriter, max_bits: int | None) -> None:
        """Search for the highest mean SGCS, and write the fields that follow the rank indicator.

        Args:
            vectors: Unit precoders, as (layer, interval, subband, polarisation, position).
            writer: Holds the rank indicator.
            max_bits: Limit on the whole report, which a codebook of fixed size ignores.
        """

    @abstractmethod
    def read_report(self, reader: BitReader, rank: int) -> Complex:
        """Return a report's precoders, with the axes of `write_report` and at any scale."""

    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        vectors = normalize_rows(self.stack_intervals(h, context))
        vectors = vectors.reshape(len(vectors), self.ranks[-1], self.precoder_count, 2, -1)
        rank = max((r for r in self.ranks[1:] if vectors[:, r - 1].any()), default=self.ranks[0])
        writer = BitWriter()
        writer.write(self.ranks.index(rank), ceil_log2(len(self.ranks)))
        self.write_report(vectors.swapaxes(0, 1)[:rank], writer, context.max_bits)
        return writer.report(key=True, part1_bits=self.part1_bits)

    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        reader = BitReader(payload)
        rank = self.ranks[reader.read_below(len(self.ranks), "RI")]
        layers = self.read_report(reader, rank).reshape(rank, -1, *self.shape[-2:]).swapaxes(0, 1)
        norms = np.sqrt(np.vecdot(layers, layers).real)
        precoders = np.zeros((self.interval_count, self.ranks[-1], *self.shape[-2:]), complex)
        precoders[:, :rank] = layers * (1 / np.maximum(norms, _MIN_NORM))[..., None]
        precoders = precoders.reshape(-1, *self.shape)
        fields = BitReader(payload).read(reader.position)
        checksum = zlib.crc32(fields.to_bytes(reader.position // 8 + 1))
        return precoders[0].copy(), State(precoders, checksum)


def _resolve_precoders_per_subband(requested: int | None, precoder_count: int) -> int:
    """Return R, and raise `ShapeError` if it leaves too many subbands."""
    precoders_per_subband = requested or (1 if precoder_count <= _MAX_SUBBAND_COUNT else 2)
    if precoder_count > precoders_per_subband * _MAX_SUBBAND_COUNT:
        raise ShapeError(
            f"TS 38.214 5.2.1.4 allows a report at most {_MAX_SUBBAND_COUNT} subbands, so "
            f"{precoders_per_subband * _MAX_SUBBAND_COUNT} precoders with "
            f"precoders_per_subband={precoders_per_subband}, but there are {precoder_count}"
        )
    return precoders_per_subband
