"""Candidate reports of one kind for one matrix: finding a step size, and fitting a budget."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.atoms import Grid, create_padded_matrix
from csilink.codecs.conditional.bitstream.decoder import (
    INITIAL_STATE,
    State,
    create_zero_corrections,
)
from csilink.codecs.conditional.bitstream.description import Gains
from csilink.codecs.conditional.bitstream.domain import Domain, to_angles, to_antennas
from csilink.codecs.conditional.bitstream.exact import STEPS_PER_OCTAVE, get_step_size
from csilink.codecs.conditional.bitstream.header import (
    ANTENNA_OFFSET_UPDATE,
    DELTA,
    EMPTY,
    KEY,
    Header,
    get_header_context,
)
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.bitstream.offsets import (
    NO_OFFSET_UPDATES,
    accumulate_offsets,
    apply_offsets,
)
from csilink.codecs.conditional.bitstream.syntax import ZERO_KEY_HEADER
from csilink.codecs.conditional.bitstream.tracks import NO_BIRTHS
from csilink.codecs.conditional.bitstream.writer import Fields, write_report
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.births import estimate_position_bits
from csilink.codecs.conditional.encoder.interpolation import interpolate_antennas
from csilink.codecs.conditional.encoder.observation import Observation, compute_squared_norm
from csilink.codecs.conditional.encoder.search import search_symbols
from csilink.codecs.conditional.encoder.search_state import SEARCH_STATE


@dataclass(frozen=True)
class Candidate:
    """A report that could be sent.

    Attributes:
        residual: The coefficients that it leaves, in steps.
        distortion: Its squared error against the estimate.
        distortion_ratio: Its expected squared error against the true channel, over the target.
        multiplier: The Lagrange multiplier at which its search ended.
    """

    fields: Fields
    residual: Complex
    distortion: float
    distortion_ratio: float
    multiplier: float
    payload: bytes
    bits: int

    @property
    def header(self) -> Header:
        """The report's header."""
        return self.fields.header


def pad_matrix(grid: Grid, x: Complex) -> Array:
    """Return the complex128 matrix `x` as a padded matrix."""
    padded = create_padded_matrix(grid)
    padded[:, : 2 * grid.column_count] = x.view(float)
    return padded


def find_step_index(step_power: float) -> int:
    """Return the index of the step size whose square is nearest to `step_power`."""
    return round(STEPS_PER_OCTAVE / 2 * math.log2(step_power))


class CandidateEncoder:
    """Codes one observation against one state. From INITIAL_STATE, the candidates are key reports.

    Attributes:
        residual: The coefficients less the prediction.
        weight: The latest ratio of distortion to the squared error of the coefficients.
    """

    def __init__(
        self,
        observation: Observation,
        domain: Domain,
        model: Model,
        state: State = INITIAL_STATE,
        predicted: Complex | None = None,
        offset_updates: Array = NO_OFFSET_UPDATES,
    ) -> None:
        """`predicted` holds the coefficients that the state's tracks predict."""
        self.observation = observation
        self.domain = domain
        self.model = model
        self.state = state
        self.is_key = predicted is None
        self._offset_updates = offset_updates
        self._offsets = accumulate_offsets(state.offsets, offset_updates, state.tracks)
        self._is_uniform = domain.is_unitary and not observation.null_rows
        reference = None
        if predicted is not None and observation.null_rows:
            reference = self._apply_response(predicted)
        aligned = apply_offsets(
            observation.align_estimate(domain, reference), self._offsets, inverse=True
        )
        coefficients = domain.to_coefficients(aligned)
        self.residual = coefficients if predicted is None else coefficients - predicted
        self._uncoded: Complex | float = 0.0  # what `residual` leaves out
        if gains := domain.description.gains:
            exact_residual = self.residual
            self.residual = self._fill_dead_antennas(gains)
            self._uncoded = exact_residual - self.residual
        self.weight = float(self._offsets[0]["gain"]) ** 2 if len(self._offsets) else 1.0
        self.initial_distortion = self._measure_distortion(self.residual)
        if not self._is_uniform and self.initial_distortion and self.residual.any():
            self.weight = self.initial_distortion / compute_squared_norm(self.residual)

    def encode_empty(self) -> Candidate:
        """Return the shortest report, which keeps the prediction. It has no offset update."""
        header = ZERO_KEY_HEADER if self.is_key else self.state.header._replace(kind=EMPTY)
        fields = self._make_fields(header, create_zero_corrections(self.state), NO_BIRTHS)
        return self._make_candidate(fields, self.residual / get_step_size(header.step_index), 0)

    def search_step_size(self, step_index: int, on_grid: int, max_bits: float) -> list[Candidate]:
        """Return candidates from `step_index` on, until one ends at a multiplier that suits it."""
        candidates: dict[int, Candidate] = {}
        energy = self.observation.energy / self.weight
        min_step_index = find_step_index(energy * constants.MIN_RELATIVE_STEP**2)
        while len(candidates) < constants.MAX_STEP_ATTEMPTS:
            step_index = max(step_index, min_step_index)
            if step_index in candidates:
                break
            candidate = self.search_report(step_index, on_grid, max_bits)
            candidates[step_index] = candidate
            if candidate.multiplier <= constants.MIN_MULTIPLIER and candidate.distortion_ratio > 1:
                change = find_step_index(1 / candidate.distortion_ratio)
                step_index += min(change, -constants.MIN_STALLED_STEP_CHANGE)
                continue
            ratio = candidate.multiplier / constants.OPTIMAL_MULTIPLIER
            tolerance = constants.KEY_MULTIPLIER_TOLERANCE
            if not self.is_key:
                tolerance = constants.DELTA_MULTIPLIER_TOLERANCE ** len(candidates)
            is_last_attempt = len(candidates) >= constants.MAX_CONVERGING_STEP_ATTEMPTS
            if 1 / tolerance < ratio < tolerance or is_last_attempt:
                break
            change = max(abs(find_step_index(ratio**constants.STEP_DAMPING)), 1)
            if len(self.state.tracks) and ratio < constants.MAX_SINGLE_STEP_RATIO:
                change = 1
            step_index += change if ratio > 1 else -change
        result = list(candidates.values())
        if self.observation.max_bits < math.inf:
            result += self._fit_bit_budget(result[-1], max_bits)
        return result

    def search_report(self, step_index: int, on_grid: int, max_bits: float) -> Candidate:
        """Search at one step size. If errors are weighted unevenly, repeat with a better weight."""
        for attempt in range(constants.MAX_WEIGHT_ATTEMPTS):
            candidate, is_met = self._search_symbols(step_index, on_grid, max_bits)
            if not is_met or not candidate.distortion or not candidate.residual.any():
                break
            min_ratio = (
                0 if attempt or self._is_uniform else constants.MIN_WEIGHTED_DISTORTION_RATIO
            )
            if min_ratio <= candidate.distortion_ratio <= 1:
                break
            error = compute_squared_norm(candidate.residual) * get_step_size(step_index) ** 2
            margin = constants.WEIGHT_MARGIN * constants.WEIGHT_MARGIN_GROWTH**attempt
            margin *= self.observation.target_distortion
            self.weight = (candidate.distortion + margin) / error
        return candidate

    def _fit_bit_budget(self, candidate: Candidate, max_bits: float) -> list[Candidate]:
        """Repeat the search for `candidate`, which used estimated lengths, nearer to `max_bits`."""
        candidates = [candidate]
        header = candidate.header
        search_bits = max_bits
        slack_bits = constants.BUDGET_SLACK_BITS + constants.BUDGET_SLACK_FRACTION * max_bits
        for attempt in range(constants.MAX_BUDGET_ATTEMPTS):
            remaining_bits = max_bits - candidates[-1].bits
            if any(candidate.bits <= max_bits for candidate in candidates) and (
                attempt >= constants.MAX_BUDGET_FILL_ATTEMPTS
                or 0 <= remaining_bits < slack_bits
                or candidates[-1].distortion_ratio <= 1
            ):
                break
            search_bits += remaining_bits * (1 if remaining_bits > 0 else 1 + attempt / 2)
            candidates.append(self.search_report(header.step_index, header.on_grid, search_bits))
        return candidates[1:]

    @cached_property
    def header_bits(self) -> float:
        """The estimated length of all that the search does not count."""
        bits = constants.OFFSET_UPDATE_BITS * len(self._offset_updates)
        if not self.is_key:
            return bits + constants.DELTA_HEADER_BITS
        fields = Fields(Header(KEY), self.domain.description)
        return bits + write_report(self.domain, self.model, INITIAL_STATE, fields)[1]

    @cached_property
    def _path_position_bits(self) -> Array:
        tracks = self.state.tracks
        if not len(tracks):
            return np.full(self.residual.size, constants.KEY_POSITION_BITS, np.float32)
        birth_count = 1 + constants.EXPECTED_BIRTHS_PER_TRACK * len(tracks)
        return estimate_position_bits(self.domain.grid, self.model.tables, tracks, birth_count)

    def _fill_dead_antennas(self, gains: Gains) -> Complex:
        """Return the residual with cheap values at the lowest gain, where errors hardly count."""
        is_dead = np.array(gains.amplitudes) == -gains.phase_level_count // 2
        if not is_dead.any():
            return self.residual
        antennas = np.where(is_dead, 0, to_antennas(self.residual))
        return to_angles(interpolate_antennas(antennas, is_dead) if self.is_key else antennas)

    def _apply_response(self, coefficients: Complex) -> Complex:
        return apply_offsets(self.domain.from_coefficients(coefficients), self._offsets)

    def _measure_distortion(self, error: Complex) -> float:
        if not self._is_uniform:
            return self.observation.measure_distortion(
                self.domain, self._apply_response(error + self._uncoded)
            )
        gain = float(self._offsets[0]["gain"]) if len(self._offsets) else 1.0
        return gain**2 * compute_squared_norm(error)

    def _search_symbols(
        self, step_index: int, on_grid: int, max_bits: float
    ) -> tuple[Candidate, bool]:
        """Return a candidate, and whether the search reached its target by its own estimate."""
        observation = self.observation
        grid = self.domain.grid
        previous = self.state.header
        tracks = self.state.tracks
        step_size = get_step_size(step_index)
        unit = self.weight * step_size**2  # distortion of one squared step
        target = observation.target_distortion + observation.noise_energy
        search = np.zeros(1, SEARCH_STATE)[0]
        search["target_distortion"] = target / unit
        search["max_bits"] = max_bits - self.header_bits
        search["noise_per_bit"] = observation.noise_per_bit / unit
        search["min_multiplier"] = observation.min_gain_per_bit / unit
        search["min_birth_multiplier"] = (
            constants.MIN_BIRTH_GAIN_PER_BIT * observation.noise_variance / unit
        )
        search["step_change"] = step_index - previous.step_index
        search["scale_offset_row"] = tables.SCALE_OFFSET + get_header_context(previous, len(tracks))
        search["polish_count"] = 0 if on_grid else constants.POLISH_ROUND_COUNT
        search["on_grid"] = on_grid
        padded = pad_matrix(grid, self.residual / step_size)
        if on_grid:
            position_bits = np.full(self.residual.size, constants.GRID_POSITION_BITS, np.float32)
        else:
            position_bits = self._path_position_bits
        padded, corrections, births = search_symbols(
            grid, self.model.symbol_bits, position_bits, padded, tracks, search
        )
        header = Header(
            KEY if self.is_key else DELTA,
            step_index,
            on_grid,
            int(search["scale_offset"]),
            min(len(self._offset_updates), ANTENNA_OFFSET_UPDATE),
        )
        residual = padded[:, : 2 * grid.column_count].astype(float).view(complex)
        fitted_noise = search["noise_per_bit"] * search["bits"]
        candidate = self._make_candidate(
            self._make_fields(header, corrections, births),
            residual,
            float(search["multiplier"]),
            float(fitted_noise * unit),
        )
        return candidate, bool(search["distortion"] + fitted_noise <= search["target_distortion"])

    def _make_fields(self, header: Header, corrections: Array, births: Array) -> Fields:
        return Fields(header, self.domain.description, self._offset_updates, corrections, births)

    def _make_candidate(
        self, fields: Fields, residual: Complex, multiplier: float, fitted_noise: float = 0
    ) -> Candidate:
        observation = self.observation
        distortion = self._measure_distortion(residual * get_step_size(fields.header.step_index))
        true_distortion = distortion - observation.noise_energy + fitted_noise
        ratio = true_distortion / observation.target_distortion
        payload, bits = write_report(self.domain, self.model, self.state, fields)
        return Candidate(fields, residual, distortion, ratio, multiplier, payload, bits)


def select_best(observation: Observation, candidates: list[Candidate]) -> Candidate:
    """Return the candidate within `max_bits` with the least excess error, then the fewest bits.

    With noise, an excess is accepted where removing it would take too many bits.
    """
    ratio_per_bit = observation.min_gain_per_bit / observation.target_distortion

    def get_sort_key(candidate: Candidate) -> tuple[float, float, float]:
        penalty = constants.KEY_PENALTY if candidate.header.kind == KEY else 1
        cost = max(candidate.distortion_ratio - 1, 0) + ratio_per_bit * candidate.bits
        excess_bits = max(candidate.bits - observation.max_bits, 0)
        return excess_bits, cost * penalty, candidate.bits * penalty

    return min(candidates, key=get_sort_key)
