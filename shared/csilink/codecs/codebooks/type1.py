"""Type I single panel: wideband beams, and a co-phase of the polarisations for each subband.

Each layer's precoder is [g; s phi g], for a beam g, a sign s and the co-phase phi = j^n. The
searches are exhaustive.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from csilink.arrays import Array, Complex
from csilink.codecs.bitstream import BitReader, BitWriter, ceil_log2
from csilink.codecs.codebooks.beams import BeamGrid
from csilink.codecs.codebooks.common import (
    CODEBOOK_AXES,
    MAX_RELEASE_15_PORT_COUNT,
    Codebook,
    CodebookOptions,
)
from csilink.codecs.family import Family, Request
from csilink.csi.panel import Panel
from csilink.errors import SpecError

type _Offsets = tuple[tuple[int, int], ...]  # (k1 / O1, k2 / O2) by i13

_CO_PHASES = np.array([1, 1j, -1, -1j])
_MIN_SPLIT_PORT_COUNT = 16  # from which ranks 3 and 4 use half-panel beams, until Release 19
_HIGH_RANK_OFFSETS: dict[str, _Offsets] = {  # TS 38.214 Table 5.2.2.2.1-4
    "2x1": ((1, 0),),
    "4x1": ((1, 0), (2, 0), (3, 0)),
    "6x1": ((1, 0), (2, 0), (3, 0), (4, 0)),
    "2x2": ((1, 0), (0, 1), (1, 1)),
    "3x2": ((1, 0), (0, 1), (1, 1), (2, 0)),
}


class TypeIOptions(CodebookOptions):
    """The codebook mode."""

    mode: Literal["1", "2", "a", "b"] | None = Field(
        default=None, description="1 (default) or 2 up to 32 ports; a (default) or b above"
    )


class _Gains(NamedTuple):
    """Terms of |g^H v1 + conj(phi) g^H v2|^2 / 2 = power + Re(conj(phi) cross).

    v1 and v2 are a precoder's polarisations. Both arrays are (precoder, ..., beam index).
    """

    power: Array
    cross: Complex


class _WidebandBeams(ABC):
    """The beams g of all layers at one rank, as a function of i13 and the index of (l, m).

    Attributes:
        grid: Gives the ranges of l and m.
        i_1_3_count: Number of values of i13.
    """

    grid: BeamGrid
    i_1_3_count: int

    @abstractmethod
    def sum_layer_gains(self, vectors: Complex) -> Iterator[_Gains]:
        """Yield each i13's gains, for `vectors` of (layer, precoder, polarisation, position)."""

    @abstractmethod
    def build_beams(self, layer: int, i_1_3: int, indices: Array) -> Complex:
        """Return one layer's g as (..., position), for an array of beam indices."""


class _OffsetBeams(_WidebandBeams):
    """Even layers use b(l, m), and odd layers b(l + k1, m + k2)."""

    def __init__(self, grid: BeamGrid, offsets: _Offsets) -> None:
        self.grid = grid
        self.i_1_3_count = len(offsets)
        self._shifted_indices = np.array(
            [_shift_beam_indices(grid, k1 * grid.o1, k2 * grid.o2).ravel() for k1, k2 in offsets]
        )

    def sum_layer_gains(self, vectors: Complex) -> Iterator[_Gains]:
        by_layer = [_compute_gains(self.grid.project_vectors(layer)) for layer in vectors]
        even = reduce(_add_gains, by_layer[::2])
        if len(by_layer) == 1:
            yield even
            return
        odd = reduce(_add_gains, by_layer[1::2])
        for indices in self._shifted_indices:
            shifted = _Gains(*(np.asarray(term.take(indices, axis=1)) for term in odd))
            yield _add_gains(even, shifted)

    def build_beams(self, layer: int, i_1_3: int, indices: Array) -> Complex:
        if layer % 2:
            indices = self._shifted_indices[i_1_3, indices]
        return np.asarray(self.grid.beams[indices])


class _SplitBeams(_WidebandBeams):
    """g is [h; theta h] on even layers and [h; -theta h] on odd ones, for a half-panel beam h."""

    _THETAS = np.exp(1j * np.pi * np.arange(4) / 4)

    def __init__(self, grid: BeamGrid) -> None:
        self.grid = BeamGrid(Panel(grid.panel.n1 // 2, grid.panel.n2), grid.o1, grid.o2)
        self.i_1_3_count = len(self._THETAS)

    def sum_layer_gains(self, vectors: Complex) -> Iterator[_Gains]:
        # (layer, precoder, polarisation and half, beam index)
        projections = self.grid.project_vectors(vectors.reshape(*vectors.shape[:2], 4, -1))
        projections[1::2, :, 1::2] *= -1
        conjugates = projections.conj()

        def correlate_blocks(first: int, second: int) -> Complex:
            return np.asarray((conjugates[:, :, first] * projections[:, :, second]).sum(axis=0))

        power = (conjugates * projections).real.sum(axis=(0, 2)) / 2
        between_halves = correlate_blocks(0, 1) + correlate_blocks(2, 3)
        between_polarisations = correlate_blocks(0, 2) + correlate_blocks(1, 3)
        first_to_second_half = correlate_blocks(0, 3)
        second_to_first_half = correlate_blocks(1, 2)
        for theta in self._THETAS.tolist():
            cross = theta.conjugate() * first_to_second_half + theta * second_to_first_half
            yield _Gains(
                power + (theta.conjugate() * between_halves).real, between_polarisations + cross
            )

    def build_beams(self, layer: int, i_1_3: int, indices: Array) -> Complex:
        half = self.grid.beams[indices]
        return np.concatenate([half, (-1) ** layer * self._THETAS[i_1_3] * half], axis=-1)


class _TypeIBase(Codebook):
    """What all modes share. With R = 2, the two precoders of a subband share one i2."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._first_rows = np.arange(0, self.precoder_count, self.precoders_per_subband)
        count = len(self._first_rows)
        # Part 2 carries the even subbands first (TS 38.212 Table 6.3.2.1.2-5).
        self._subband_order = np.r_[0:count:2, 1:count:2]
        subband_by_row = np.arange(self.precoder_count) // self.precoders_per_subband
        self._field_index_by_row = np.argsort(self._subband_order)[subband_by_row]

    def _sum_by_subband(self, gains: _Gains) -> _Gains:
        if self.precoders_per_subband == 1:
            return gains
        return _Gains(*(np.add.reduceat(term, self._first_rows) for term in gains))


class TypeI(_TypeIBase):
    """Modes 1 and 2 of TS 38.214 5.2.2.2.1, and mode A of 5.2.2.2.1a."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._beams = {rank: _select_wideband_beams(self.grid, rank) for rank in self.ranks}
        self._beam_groups = {
            rank: _tabulate_beam_groups(beams.grid, request.options.mode == "2" and rank <= 2)
            for rank, beams in self._beams.items()
        }

    def write_report(self, vectors: Complex, writer: BitWriter, max_bits: int | None) -> None:
        rank = len(vectors)
        beams = self._beams[rank]
        groups = self._beam_groups[rank]
        co_phases = _get_co_phases(rank)
        vectors = vectors[:, 0].copy()
        for layer in range(rank):
            vectors[layer, :, 1] *= _get_sign(rank, layer)
        best_total = -np.inf
        for i_1_3, layer_gains in enumerate(beams.sum_layer_gains(vectors)):
            power, cross = self._sum_by_subband(layer_gains)
            gains = power + _maximize_over_co_phases(cross, len(co_phases))
            if groups.shape[2] > 1:
                gains = reduce(np.maximum, (gains[:, member.T] for member in groups.T))
            totals = gains.sum(axis=0)
            if totals.max() > best_total:
                best_total = totals.max()
                i_1_1, i_1_2 = divmod(int(totals.argmax()), groups.shape[1])
                i_1 = (i_1_1, i_1_2, i_1_3)
                members = groups[i_1_1, i_1_2, :, None]
                i_2_gains = power[:, members] + (cross[:, members] * co_phases.conj()).real
        for value, count in zip(i_1, (*groups.shape[:2], beams.i_1_3_count), strict=True):
            writer.write(value, ceil_log2(count))
        i_2_gains = i_2_gains.reshape(len(i_2_gains), -1)[self._subband_order]
        writer.write_array(i_2_gains.argmax(axis=1), ceil_log2(i_2_gains.shape[1]))

    def read_report(self, reader: BitReader, rank: int) -> Complex:
        beams = self._beams[rank]
        groups = self._beam_groups[rank]
        co_phases = _get_co_phases(rank)
        i_1_1 = reader.read_below(groups.shape[0], "i11")
        members = groups[i_1_1, reader.read_below(groups.shape[1], "i12")]
        i_1_3 = reader.read_below(beams.i_1_3_count, "i13")
        i_2 = reader.read_array(len(self._first_rows), ceil_log2(len(members) * len(co_phases)))
        choices = np.empty((rank, len(members), len(co_phases), 2, self.panel.ports // 2), complex)
        for layer in range(rank):
            beam = beams.build_beams(layer, i_1_3, members)[:, None]
            choices[layer, :, :, 0] = beam
            choices[layer, :, :, 1] = _get_sign(rank, layer) * co_phases[:, None] * beam
        return choices.reshape(rank, -1, *choices.shape[3:])[:, i_2[self._field_index_by_row]]


class TypeIModeB(_TypeIBase):
    """Mode B of TS 38.214 5.2.2.2.1a: each layer has its own beam and co-phases.

    The beams come from one orthogonal set. Layers that share a beam are not kept orthogonal.
    """

    def write_report(self, vectors: Complex, writer: BitWriter, max_bits: int | None) -> None:
        projections = self.grid.project_vectors(vectors[:, 0].transpose(1, 2, 0, 3))
        power, cross = self._sum_by_subband(_compute_gains(projections))  # by layer and beam
        gains = (power + _maximize_over_co_phases(cross, len(_CO_PHASES))).sum(axis=0)
        gains = gains[:, self.grid.indices_by_offset]  # (layer, offset, beam number)
        i_1_1 = int(gains.max(axis=2).sum(axis=0).argmax())
        beam_numbers = gains[:, i_1_1].argmax(axis=1)
        cross = cross[:, range(len(vectors)), self.grid.indices_by_offset[i_1_1, beam_numbers]]
        i_2 = (cross[self._subband_order, :, None] * _CO_PHASES.conj()).real.argmax(axis=-1)
        beam_count = gains.shape[2]
        writer.write(i_1_1, ceil_log2(gains.shape[1]))
        writer.write_array(beam_count - 1 - beam_numbers, ceil_log2(beam_count))
        writer.write_array(i_2.ravel(), ceil_log2(len(_CO_PHASES)))

    def read_report(self, reader: BitReader, rank: int) -> Complex:
        beam_count = self.panel.ports // 2
        i_1_1 = reader.read_below(self.grid.o1 * self.grid.o2, "i11")
        i_1_2 = np.array([reader.read_below(beam_count, "i12") for _ in range(rank)])
        beams = self.grid.get_orthogonal_beams(i_1_1, beam_count - 1 - i_1_2)
        i_2 = reader.read_array(len(self._first_rows) * rank, ceil_log2(len(_CO_PHASES)))
        factors = np.ones((rank, self.precoder_count, 2, 1), complex)
        factors[:, :, 1, 0] = _CO_PHASES[i_2.reshape(-1, rank)[self._field_index_by_row].T]
        return np.asarray(factors * beams[:, None, None])


def _compute_gains(projections: Complex) -> _Gains:
    """Return the terms for `projections`, which is g^H v as (precoder, polarisation, ...)."""
    powers = abs(projections) ** 2
    return _Gains((powers[:, 0] + powers[:, 1]) / 2, projections[:, 0].conj() * projections[:, 1])


def _add_gains(first: _Gains, second: _Gains) -> _Gains:
    return _Gains(first.power + second.power, first.cross + second.cross)


def _shift_beam_indices(grid: BeamGrid, k1: int, k2: int) -> Array:
    """Return the beam index of (l + k1, m + k2), as (l, m)."""
    return np.roll(np.arange(len(grid.beams)).reshape(grid.shape), (-k1, -k2), axis=(0, 1))


def _maximize_over_co_phases(cross: Complex, count: int) -> Array:
    """Return the largest Re(conj(phi) cross) over the first `count` co-phases, 2 or 4."""
    if count == len(_CO_PHASES):
        return np.asarray(np.maximum(abs(cross.real), abs(cross.imag)))
    return np.asarray(np.maximum(cross.real, cross.imag))


def _tabulate_beam_groups(grid: BeamGrid, has_subband_beams: bool) -> Array:
    """Return the beam indices among which i2 selects, as (i11, i12, member)."""
    if not has_subband_beams:
        return _shift_beam_indices(grid, 0, 0)[..., None]
    shifts = [(0, 0), (1, 0), *([(2, 0), (3, 0)] if grid.panel.n2 == 1 else [(0, 1), (1, 1)])]
    members = [_shift_beam_indices(grid, *shift)[::2, ::2] for shift in shifts]
    return np.stack(members, axis=-1)


def _get_co_phases(rank: int) -> Complex:
    return _CO_PHASES if rank == 1 else _CO_PHASES[:2]


def _get_sign(rank: int, layer: int) -> int:
    """Return the sign s of a layer's second polarisation."""
    return 1 if layer < (rank + 1) // 2 else -1


def _select_wideband_beams(grid: BeamGrid, rank: int) -> _WidebandBeams:
    """Apply TS 38.214 Tables 5.2.2.2.1-3 and -4, or 5.2.2.2.1a above 32 ports."""
    panel = grid.panel
    is_release_19 = panel.ports > MAX_RELEASE_15_PORT_COUNT
    offsets: _Offsets
    if rank == 1:
        offsets = ((0, 0),)
    elif rank == 2 and panel.n2 == 1:
        offsets = ((0, 0), (1, 0), (2, 0), (3, 0))[: panel.n1]
    elif rank == 2:
        is_square = panel.n1 == panel.n2 and not is_release_19
        offsets = ((0, 0), (1, 0), (0, 1), (1, 1) if is_square else (2, 0))
    elif is_release_19:
        offsets = ((1, 0), (0, 1), (1, 1), (2, 0))
    elif panel.ports < _MIN_SPLIT_PORT_COUNT:
        offsets = _HIGH_RANK_OFFSETS[str(panel)]
    else:
        return _SplitBeams(grid)
    return _OffsetBeams(grid, offsets)


def _build_codec(request: Request) -> Codebook:
    port_count = Panel.parse(request.options.panel).ports
    if port_count > MAX_RELEASE_15_PORT_COUNT:
        clause = "5.2.2.2.1a"
        modes = ["a", "b"]
    else:
        clause = "5.2.2.2.1"
        modes = ["1", "2"] if port_count > 2 else ["1"]
    if request.options.mode not in (None, *modes):
        raise SpecError(
            f"TS 38.214 {clause} allows mode={' or '.join(modes)} with {port_count} ports, not "
            f"mode={request.options.mode}"
        )
    return TypeIModeB(request) if request.options.mode == "b" else TypeI(request)


FAMILY = Family("3GPP Type I single-panel codebook", _build_codec, TypeIOptions, CODEBOOK_AXES)
