"""Choosing a slot's report from the empty, delta and key candidates."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.panel.bitstream.decoder import synthesize_forecast
from csilink.codecs.conditional.panel.bitstream.report import (
    MAX_SWAP_COUNT,
    PRECODER_KEY_STEP_INDICES,
    Header,
    Kind,
)
from csilink.codecs.conditional.panel.bitstream.state import Format, Frame, Layers, PanelState
from csilink.codecs.conditional.panel.encoder import constants, multipliers
from csilink.codecs.conditional.panel.encoder.anchors import (
    Anchor,
    find_channel_anchor,
    find_precoder_anchor,
    rank_layouts,
)
from csilink.codecs.conditional.panel.encoder.candidates import Candidate, write_report
from csilink.codecs.conditional.panel.encoder.dense import add_dense_residual
from csilink.codecs.conditional.panel.encoder.objectives import (
    Objective,
    PrecoderObjective,
    compute_total_energy,
)
from csilink.codecs.conditional.panel.encoder.search import ReportSearch, round_step_index
from csilink.csi.precoding import normalize_rows


def find_swaps(
    vectors: Complex, predicted: Complex, layers: Layers, min_gain: float
) -> tuple[tuple[int, int], ...]:
    """Return swaps of adjacent layers that each raise the summed SGCS by `min_gain`."""
    layer_count, subband_count, _ = vectors.shape
    subbands = np.arange(subband_count)
    ordered = normalize_rows(predicted)[layers.order, subbands]
    overlaps = abs(np.vecdot(vectors[:, None], ordered)) ** 2  # (layer, predicted layer, subband)
    upper = np.arange(layer_count - 1)
    lower = upper + 1
    swaps: list[tuple[int, int]] = []
    while len(swaps) < MAX_SWAP_COUNT:
        gains = overlaps[upper, lower] + overlaps[lower, upper]
        gains -= overlaps[upper, upper] + overlaps[lower, lower]
        gains = np.column_stack([gains, gains.sum(axis=1)])
        layer, subband = divmod(int(gains.argmax()), subband_count + 1)
        if gains[layer, subband] <= min_gain:
            break
        columns = slice(None) if subband == subband_count else subband
        overlaps[:, [layer, layer + 1], columns] = overlaps[:, [layer + 1, layer], columns]
        swaps.append((layer, subband))
    return tuple(swaps)


@dataclass(frozen=True)
class ReportSelector:
    """Selects the report after `state`.

    Attributes:
        form: The bitstream's settings.
        state: Both ends' state.
        objective: The distortion, and the target.
        max_bits: The report's limit, which may be infinite.
        rank: The number of layers to send.
        is_orthogonal: Whether the layers are orthogonal.
    """

    form: Format
    state: PanelState
    objective: Objective
    max_bits: float
    rank: int
    is_orthogonal: bool

    def select_report(self, requires_key: bool) -> Candidate:
        """Return the best report. Only where no key report fits does it ignore `requires_key`."""
        if not self.objective.energy:
            zeros = np.zeros(self.form.shape, complex)
            best = self._create_empty_report(Kind.EMPTY_KEY, zeros)
        elif requires_key or not len(self.state.tracks.records):
            best = self._search_key()
            if best.header.kind is Kind.FRAME and self.state.has_frame and not requires_key:
                best = self._search_first_births(best)
        else:
            best = self._search_delta()
        if best.bits <= self.max_bits:
            return best
        kind = Kind.EMPTY_KEY if self.form.is_stateless else Kind.EMPTY
        empty = self._create_empty_report(kind, synthesize_forecast(self.form, self.state))
        bits = int(min(empty.bits, self.max_bits))  # all zeros, as a decoder reads past the end
        return replace(empty, payload=bytes((bits + 7) // 8), bits=bits)

    def _select_best(self, candidates: Iterable[Candidate]) -> Candidate:
        max_distortion = self.objective.max_distortion
        return min(candidates, key=lambda c: c.get_rank_key(max_distortion, self.max_bits))

    def get_objective(self, layers: Layers) -> Objective:
        """Return the objective for a decoder that has `layers`."""
        objective = copy.copy(self.objective)
        if isinstance(objective, PrecoderObjective):
            objective.layers = layers
        return objective

    def _create_empty_report(self, kind: Kind, reconstruction: Complex) -> Candidate:
        header = Header(kind)
        payload, bits = write_report(self.form, self.state, header)
        distortion = 0.0
        if self.objective.energy:
            distortion = self.get_objective(self.state.layers).compute_distortion(reconstruction)
        return Candidate(header, None, None, payload, bits, reconstruction, distortion)

    def _search_report(self, header: Header, layers: Layers, initial: Complex) -> Candidate:
        objective = self.get_objective(header.update_layers(layers))
        search = ReportSearch(self.form, self.state, header, objective, self.max_bits)
        best = self._select_best(search.run(initial))
        has_remaining_bits = self.max_bits - best.bits > constants.MIN_DENSE_BITS
        noise_energy = objective.noise_variance * best.reconstruction.size
        if best.distortion > max(objective.max_distortion, noise_energy) and has_remaining_bits:
            completed = add_dense_residual(self.form, self.state, best, objective, self.max_bits)
            return self._select_best([best, *completed])
        return best

    def _search_anchored_key(self, anchor: Anchor) -> Candidate:
        step_index = round_step_index(max(anchor.magnitude / constants.ANCHOR_STEPS, 1e-300))
        header = Header(Kind.KEY, anchor.frame, step_index, self.rank, self.is_orthogonal)
        return self._search_report(header, self.form.create_state(Frame()).layers, anchor.guess)

    def _search_key(self) -> Candidate:
        zeros = np.zeros(self.form.shape, complex)
        if isinstance(self.objective, PrecoderObjective):
            anchors = [find_precoder_anchor(self.form, self.objective.vectors)]
        else:
            channel = self.objective.compute_target(zeros)
            indices = [self.state.frame.layout_index]
            if not len(self.state.tracks.records):
                indices = rank_layouts(self.form, channel)[: constants.LAYOUT_TRIAL_COUNT]
            anchors = [find_channel_anchor(self.form, index, channel) for index in indices]
        keys = [self._search_anchored_key(anchor) for anchor in anchors]
        best = self._select_best(keys)
        empty = self._create_empty_report(Kind.EMPTY_KEY, zeros)
        if best.bits <= self.max_bits or self.form.is_stateless:
            return self._select_best([best, empty])
        step_index = round_step_index(anchors[0].magnitude / constants.ANCHOR_STEPS)
        if self.form.is_precoder:
            step_index = min(max(step_index, PRECODER_KEY_STEP_INDICES[0]), 0)
        header = Header(Kind.FRAME, anchors[0].frame, step_index)
        payload, bits = write_report(self.form, self.state, header)
        if bits > self.max_bits:
            return empty
        return replace(empty, header=header, payload=payload, bits=bits)

    def _search_first_births(self, frame: Candidate) -> Candidate:
        """Return a delta report after a frame report, or the new `frame` if no birth fits."""
        state = self.state
        header = Header(Kind.DELTA, state.frame, state.step_index, self.rank, self.is_orthogonal)
        return self._select_best(
            [frame, self._search_report(header, state.layers, frame.reconstruction)]
        )

    def _search_delta(self) -> Candidate:
        state = self.state
        objective = self.objective
        predicted = synthesize_forecast(self.form, state)
        empty = self._create_empty_report(Kind.EMPTY, predicted)
        keeps_rank = self.rank == state.layers.rank
        if keeps_rank and empty.distortion <= objective.max_distortion:
            return empty
        swaps: tuple[tuple[int, int], ...] = ()
        if isinstance(objective, PrecoderObjective) and len(predicted) > 1:
            bit_gain = multipliers.NOMINAL_MULTIPLIER * get_step_size(state.step_index) ** 2
            min_gain = constants.SWAP_BITS * bit_gain * predicted.shape[1]
            swaps = find_swaps(objective.vectors, predicted, state.layers, min_gain)
        header = Header(
            Kind.DELTA, state.frame, state.step_index, self.rank, self.is_orthogonal, swaps
        )
        energy_ratio = compute_total_energy(predicted) / objective.energy
        if not 1 / constants.MAX_ENERGY_CHANGE < energy_ratio < constants.MAX_ENERGY_CHANGE:
            return self._search_key()
        best = self._search_report(header, state.layers, predicted)
        if keeps_rank:
            best = self._select_best([best, empty])
        is_poor = empty.distortion > constants.KEY_TRIAL_DISTORTION * objective.energy
        if not (is_poor or best.dense or best.bits > self.max_bits):
            return best
        key = self._search_key()
        key_status, key_cost, _ = key.get_rank_key(objective.max_distortion, self.max_bits)
        status, cost, _ = best.get_rank_key(objective.max_distortion, self.max_bits)
        return key if (key_status, key_cost) < (status, constants.KEY_ADVANTAGE * cost) else best
