"""Enhanced Type II: L beams on M delay taps, with quantized coefficients.

Release 16's codebook (TS 38.214 5.2.2.2.5) describes one time. Release 18's codebook for predicted
PMI (5.2.2.2.10) describes N4 intervals, with two Doppler bins.
"""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from csilink.arrays import Complex
from csilink.codecs.bitstream import BitReader, BitWriter, ceil_log2
from csilink.codecs.codebooks.common import CODEBOOK_AXES, Codebook, CodebookOptions
from csilink.codecs.codebooks.pmi import Layout, read_pmi, write_pmi
from csilink.codecs.family import Family, Request
from csilink.errors import SpecError
from csilink.spec import require_one_of

_MIN_PORT_COUNTS = {2: 4, 4: 8, 6: 32}  # by L


class _Combination(NamedTuple):
    beam_count: int  # L
    tap_fraction: float  # p at ranks 1 and 2
    high_rank_tap_fraction: float | None  # p at ranks 3 and 4, where they are allowed
    nonzero_fraction: float  # beta


class ETypeIIOptions(CodebookOptions):
    """The row of the table of parameter combinations."""

    combination: int = Field(default=4, ge=1, le=8, description="1 to 8")


class DopplerOptions(CodebookOptions):
    """The row of the table of parameter combinations, and N4."""

    combination: int = Field(default=5, ge=1, le=9, description="1 to 9")
    intervals: Annotated[int, AfterValidator(require_one_of(1, 2, 4, 8))] = Field(
        default=4, description="N4: 1, 2, 4 or 8"
    )


class ETypeII(Codebook):
    """Release 16's codebook."""

    _CLAUSE = "5.2.2.2.5"
    _COMBINATIONS: ClassVar[tuple[_Combination, ...]] = (
        _Combination(2, 1 / 4, 1 / 8, 1 / 4),
        _Combination(2, 1 / 4, 1 / 8, 1 / 2),
        _Combination(4, 1 / 4, 1 / 8, 1 / 4),
        _Combination(4, 1 / 4, 1 / 8, 1 / 2),
        _Combination(4, 1 / 4, 1 / 4, 3 / 4),
        _Combination(4, 1 / 2, 1 / 4, 1 / 2),
        _Combination(6, 1 / 4, None, 1 / 2),
        _Combination(6, 1 / 4, None, 3 / 4),
    )

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        number = request.options.combination
        self._layouts = {rank: self._build_layout(number, rank) for rank in reversed(self.ranks)}
        self.part1_bits += self._layouts[self.ranks[0]].nonzero_count_bits
        self._delay_basis, self._doppler_basis = (
            np.fft.ifft(np.eye(size), norm="ortho")
            for size in (self.precoder_count, self.interval_count)
        )

    def write_report(self, vectors: Complex, writer: BitWriter, max_bits: int | None) -> None:
        # A gNB only decodes, and so need not load numba.
        from csilink.codecs.codebooks.search import Bases, search_pmi

        layout = self._layouts[len(vectors)]
        max_count = layout.max_nonzero_count
        if max_bits is not None:
            max_part2_bits = max_bits - self.part1_bits
            while max_count > layout.rank and layout.count_part2_bits(max_count) > max_part2_bits:
                max_count -= 1
        bases = Bases(self._delay_basis, self._doppler_basis)
        write_pmi(search_pmi(vectors, self.grid, layout, bases, max_count), layout, writer)

    def read_report(self, reader: BitReader, rank: int) -> Complex:
        layout = self._layouts[rank]
        pmi = read_pmi(layout, reader)
        weights = self._delay_basis[pmi.taps].mT @ pmi.compute_coefficients()
        if layout.doppler_bin_count > 1:
            static, shifted = np.split(weights[:, None], 2, axis=-1)
            phasors = self._doppler_basis[pmi.doppler_offsets] / self._doppler_basis[0]
            weights = static + shifted * phasors[..., None, None]
        beams = self.grid.get_orthogonal_beams(pmi.i_1_1, pmi.beams)
        precoders = weights.reshape(-1, layout.beam_count) @ beams
        return np.asarray(precoders.reshape(rank, self.interval_count, self.precoder_count, 2, -1))

    def _build_layout(self, number: int, rank: int) -> Layout:
        """Return the dimensions of combination `number`, or raise the rule that it breaks."""
        combination = self._COMBINATIONS[number - 1]
        rule = f"TS 38.214 {self._CLAUSE} allows combination={number} only"
        min_port_count = _MIN_PORT_COUNTS[combination.beam_count]
        if self.panel.ports < min_port_count:
            raise SpecError(
                f"{rule} with at least {min_port_count} ports, and there are {self.panel.ports}"
            )
        tap_fraction = combination.tap_fraction if rank <= 2 else combination.high_rank_tap_fraction
        if tap_fraction is None:
            raise SpecError(f"{rule} at ranks 1 and 2, but the rank can be {rank}")
        if combination.high_rank_tap_fraction is None and self.precoders_per_subband > 1:
            raise SpecError(f"{rule} with one precoder per subband (R = 1), so at most 19")
        subband_count = self.precoder_count / self.precoders_per_subband
        column_count = 2 * combination.beam_count * min(self.interval_count, 2)
        rank_1_tap_count = math.ceil(combination.tap_fraction * subband_count)
        k0 = math.ceil(combination.nonzero_fraction * column_count * rank_1_tap_count)
        if rank > 2 * k0:
            raise SpecError(
                f"{rule} 2 K0 = {2 * k0} nonzero coefficients for {self.precoder_count} "
                f"precoders, but rank {rank} needs one in each layer"
            )
        return Layout(
            rank=rank,
            offset_count=self.grid.o1 * self.grid.o2,
            position_count=self.panel.ports // 2,
            beam_count=combination.beam_count,
            precoder_count=self.precoder_count,
            tap_count=math.ceil(tap_fraction * subband_count),
            interval_count=self.interval_count,
            max_layer_nonzero_count=k0,
            nonzero_count_bits=ceil_log2(k0 if self.ranks[-1] == 1 else 2 * k0),
        )


class ETypeIIDoppler(ETypeII):
    """Release 18's codebook for predicted PMI. Its N4 intervals divide the report period."""

    _CLAUSE = "5.2.2.2.10"
    _COMBINATIONS = (
        _Combination(2, 1 / 8, 1 / 16, 1 / 4),
        _Combination(2, 1 / 4, 1 / 8, 1 / 2),
        _Combination(4, 1 / 4, 1 / 8, 1 / 4),
        _Combination(4, 1 / 4, 1 / 4, 1 / 4),
        _Combination(4, 1 / 4, 1 / 4, 1 / 2),
        _Combination(4, 1 / 4, 1 / 4, 3 / 4),
        _Combination(4, 1 / 2, 1 / 4, 1 / 2),
        _Combination(6, 1 / 4, None, 1 / 2),
        _Combination(6, 1 / 4, None, 3 / 4),
    )

    def __init__(self, request: Request) -> None:
        self.interval_count = request.options.intervals
        super().__init__(request)


FAMILY = Family("3GPP Release 16 eType II codebook", ETypeII, ETypeIIOptions, CODEBOOK_AXES)
DOPPLER_FAMILY = Family(
    "3GPP Release 18 eType II codebook for predicted PMI",
    ETypeIIDoppler,
    DopplerOptions,
    CODEBOOK_AXES,
)
