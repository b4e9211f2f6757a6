"""The search for one key or delta report, in rounds.

A round updates the objective's target, refines the positions, proposes births, chooses the
symbols, and then moves the step towards the one at which the multiplier is nominal.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import STEPS_PER_OCTAVE, get_step_size
from csilink.codecs.conditional.panel.bitstream.positions import get_move_unit, locate_birth
from csilink.codecs.conditional.panel.bitstream.report import (
    PRECODER_KEY_STEP_INDICES,
    STEP_INDICES,
    Header,
    Kind,
    code_header,
    create_prior,
    open_stream,
)
from csilink.codecs.conditional.panel.bitstream.state import Format, PanelState
from csilink.codecs.conditional.panel.bitstream.syntax import (
    BIRTH,
    MAX_BIRTH_COUNT,
    MAX_STEP_CHANGE,
    Symbols,
)
from csilink.codecs.conditional.panel.encoder import constants, multipliers
from csilink.codecs.conditional.panel.encoder.candidates import Candidate, write_report
from csilink.codecs.conditional.panel.encoder.matching import (
    propose_births,
    refine_births,
    refine_moves,
)
from csilink.codecs.conditional.panel.encoder.objectives import Objective, compute_total_energy
from csilink.codecs.conditional.panel.encoder.quantization import (
    TOTALS,
    Problem,
    Solution,
    anneal_symbols,
)
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT, Atoms

_HEADER_CAPACITY = 256  # bytes
_NEGLIGIBLE_FRACTION = 1e-9
_LIMIT_TOLERANCE = 0.5  # bits; estimates within it usually still fit


class _Fit(NamedTuple):
    """One round's atoms, against its target. Values are absolute, not in steps.

    Attributes:
        atoms: The tracks, and then the candidate births.
        positions: (atom, axis).
        gram: (atom, atom).
        predictions: (atom, stream); zero for the candidates.
        correlations: (atom, stream) of the target less the predictions.
        distortion: Of the predictions.
        max_distortion: At which the round stops adding symbols.
        anchor: (stream,) of a key report.
    """

    atoms: Atoms
    positions: Array
    gram: Array
    predictions: Complex
    correlations: Complex
    distortion: float
    max_distortion: float
    anchor: Complex


class _Trial(NamedTuple):
    """The symbols for one step index. `multiplier` is the result of `anneal_symbols`."""

    step_index: int
    solution: Solution
    multiplier: float

    def exceeds_limit(self) -> bool:
        """Return whether the estimated length is above the limit."""
        totals = self.solution.totals[0]
        return bool(totals["bits"] > totals["max_bits"] + _LIMIT_TOLERANCE)

    def get_rank_key(self) -> tuple[int, float]:
        """Order as `Candidate.get_rank_key` does, by the estimated totals."""
        totals = self.solution.totals[0]
        if self.exceeds_limit():
            return (2, totals["bits"])
        if totals["distortion"] <= totals["max_distortion"]:
            return (0, totals["bits"])
        return (1, totals["distortion"] * get_step_size(self.step_index) ** 2)


def round_step_index(step: float) -> int:
    """Return the index of the step size that is nearest to `step`."""
    return round(STEPS_PER_OCTAVE * math.log2(step))


class ReportSearch:
    """Finds the best report with a given header, whose step index is only the first to try."""

    def __init__(
        self, form: Format, state: PanelState, header: Header, objective: Objective, max_bits: float
    ) -> None:
        self._form = form
        self._state = state
        self._header = header
        self._objective = objective
        self._max_bits = max_bits
        self._is_key = header.kind is Kind.KEY
        start = form.create_state(header.frame) if self._is_key else state
        self._prior = create_prior(form, start, self._is_key)
        self._sizes = form.get_sizes(header.frame)
        self._track_count = len(self._prior.positions)
        self._step_range = self._find_step_range()
        self._step_index = self._clip_step_index(header.step_index)
        self._predictions = start.forecast.amplitudes * get_step_size(start.step_index)
        energies = np.vecdot(start.forecast.amplitudes, start.forecast.amplitudes).real
        self._move_units = np.array([get_move_unit(energy) for energy in energies])[:, None]
        self._moves = np.zeros((self._track_count, AXIS_COUNT), np.int64)
        self._move_bits = 0.0
        self._births = np.zeros(int(self._is_key), BIRTH)
        self._birth_basis = start.birth_basis
        self._amplitudes = self._append_zeros(self._predictions, len(self._births))
        self._proposal_count = constants.MIN_PROPOSAL_COUNT
        self._fitted_noise = 0.0
        self._reserved_bits = constants.TERMINATION_BITS
        self._reserved_distortion = 0.0
        self._headers: dict[int, tuple[float, Array]] = {}
        self._candidates: list[Candidate] = []

    def _find_step_range(self) -> range:
        """Return the indices that the header can code, and that do not resolve the noise."""
        valid = PRECODER_KEY_STEP_INDICES if self._form.is_precoder else STEP_INDICES
        first = valid[0]
        last = valid[-1]
        if not self._is_key:
            first = max(self._state.step_index - MAX_STEP_CHANGE, STEP_INDICES[0])
            last = min(self._state.step_index + MAX_STEP_CHANGE, STEP_INDICES[-1])
        min_step_energy = max(
            constants.NOISE_STEP_ENERGY * self._objective.noise_variance,
            constants.MIN_STEP_ENERGY * self._objective.energy,
        )
        first = min(max(first, round_step_index(math.sqrt(min_step_energy))), last)
        return range(first, last + 1)

    def _clip_step_index(self, step_index: int) -> int:
        return min(max(step_index, self._step_range[0]), self._step_range[-1])

    @staticmethod
    def _append_zeros(amplitudes: Complex, count: int) -> Complex:
        return np.concatenate([amplitudes, np.zeros((count, amplitudes.shape[1]))])

    def run(self, initial: Complex) -> list[Candidate]:
        """Return each round's report. `initial` is the prediction, or a key report's guess."""
        reconstruction = initial
        round_count = constants.KEY_ROUND_COUNT if self._is_key else constants.DELTA_ROUND_COUNT
        step_changes = constants.KEY_STEP_CHANGES if self._is_key else constants.DELTA_STEP_CHANGES
        min_step_index = self._step_index
        settled_count = 0
        for round_index in range(constants.MAX_ROUND_COUNT):
            fit, is_saturated = self._fit_atoms(reconstruction, round_index)
            trial = self._choose_symbols(fit, self._step_index)
            while trial.exceeds_limit() and (anchor := self._shorten_anchor(fit)) is not None:
                fit = fit._replace(anchor=anchor)
                trial = self._choose_symbols(fit, self._step_index)
            if settled_count + 1 >= round_count:
                trial = self._search_steps(fit, trial)
            birth_count = len(self._births)
            candidate = self._finish_round(fit, trial)
            reconstruction = candidate.reconstruction
            if round_index == 0 and not self._is_key:
                self._adapt_step(trial, constants.FIRST_ROUND_STEP_CHANGES)
                continue
            if len(self._births) >= MAX_BIRTH_COUNT:
                break
            if is_saturated and birth_count - len(self._births) <= self._proposal_count // 4:
                self._proposal_count = min(2 * self._proposal_count, constants.MAX_PROPOSAL_COUNT)
                if trial.multiplier < multipliers.NOMINAL_MULTIPLIER:
                    continue
            min_step_index = min(min_step_index, trial.step_index)
            self._adapt_step(trial, step_changes)
            if trial.multiplier or self._step_index >= min_step_index:
                settled_count += 1
                if settled_count >= round_count and self._is_finished(candidate, trial):
                    break
        return self._candidates

    def _shorten_anchor(self, fit: _Fit) -> Complex | None:
        """Return the anchor without its weakest component, or None if it has only one."""
        basis = self._prior.birth_basis[: self._prior.birth_basis.shape[1]]
        components = fit.anchor.reshape(-1, len(basis)) @ basis.conj().T
        magnitudes = abs(components)
        is_present = magnitudes > _NEGLIGIBLE_FRACTION * magnitudes.max()
        if is_present.sum() <= 1:
            return None
        components.flat[np.where(is_present, magnitudes, np.inf).argmin()] = 0
        return np.asarray((components @ basis).ravel())

    def _is_finished(self, candidate: Candidate, trial: _Trial) -> bool:
        """Return whether some report keeps the promise. If not, leave the next round a margin."""
        max_distortion = self._objective.max_distortion
        status = min(c.get_rank_key(max_distortion, self._max_bits)[0] for c in self._candidates)
        if status == 2:
            self._reserved_bits += max(candidate.bits - self._max_bits, 1)
            return self._reserved_bits > self._max_bits
        if status == 1 and trial.get_rank_key()[0] == 0:
            excess = candidate.distortion - max_distortion
            self._reserved_distortion = 1.5 * self._reserved_distortion + max(excess, 0) / 2
            return False
        return True

    def _adapt_step(self, trial: _Trial, changes: range) -> None:
        """Move the step index from the trial's by one of `changes`."""
        change = changes[0]
        if trial.multiplier:
            ratio = trial.multiplier / multipliers.NOMINAL_MULTIPLIER
            change = min(max(int(STEPS_PER_OCTAVE / 2 * math.log2(ratio)), change), changes[-1])
        self._step_index = self._clip_step_index(trial.step_index + change)

    def _locate_atoms(self) -> Array:
        positions = np.empty((self._track_count + len(self._births), AXIS_COUNT))
        positions[: self._track_count] = self._prior.positions + self._moves * self._move_units
        for birth, position in zip(self._births, positions[self._track_count :], strict=True):
            locate_birth(self._prior.lattice, birth, position)
        return positions

    def _refine_atoms(self, residual: Complex) -> bool:
        """Refine the moves and births, and propose more. Returns whether more may be left."""
        prior = self._prior
        step = get_step_size(self._step_index)
        residual /= step
        amplitudes = self._amplitudes / step
        move_multiplier = constants.MOVE_WEIGHT * multipliers.NOMINAL_MULTIPLIER
        self._move_bits = refine_moves(residual, prior, amplitudes, self._moves, move_multiplier)
        birth_amplitudes = amplitudes[self._track_count :]
        refine_births(residual, prior, self._births, birth_amplitudes)
        max_count = min(self._proposal_count, MAX_BIRTH_COUNT - len(self._births))
        proposals = propose_births(
            residual, self._birth_basis, prior.lattice, prior.sources, max_count
        )
        births = np.concatenate([self._births, proposals])
        birth_amplitudes = self._append_zeros(birth_amplitudes, len(proposals))
        refine_births(residual, prior, births, birth_amplitudes)
        if self._max_bits < constants.MIN_PRECISION_LIMIT and not self._is_key:
            births["precision"] = 0
            births["offset"] = 0
        energies = np.vecdot(birth_amplitudes, birth_amplitudes).real
        if self._is_key:
            energies[0] = np.inf
        order = np.argsort(-energies)
        self._births = births[order]
        self._amplitudes = np.concatenate(
            [amplitudes[: self._track_count], birth_amplitudes[order]]
        )
        self._amplitudes *= step
        return len(proposals) == max_count

    def _fit_atoms(self, reconstruction: Complex, round_index: int) -> tuple[_Fit, bool]:
        """Return the round's atoms, and whether more births may be left than were proposed."""
        frame = self._header.frame
        tensor = self._objective.compute_target(reconstruction)
        target = self._form.to_panel(tensor, frame)
        offset = self._fitted_noise
        is_saturated = False
        is_trusted = self._objective.is_quadratic
        residual = self._form.to_panel(tensor - reconstruction, frame)
        if round_index or not self._is_key:
            current_distortion = self._objective.compute_distortion(reconstruction)
            offset += current_distortion - compute_total_energy(residual)
            min_distortion = constants.TRUST_FRACTION * current_distortion
            is_trusted = (
                self._objective.is_quadratic or self._objective.max_distortion > min_distortion
            )
        if round_index or self._is_key:
            is_saturated = self._refine_atoms(residual if round_index else target.copy())
        anchor = self._amplitudes[0] if self._is_key else np.zeros(target.shape[-1], complex)
        if self._is_key and self._form.is_precoder:
            block_size = self._birth_basis.shape[1]
            first_components = anchor.reshape(-1, block_size) @ self._prior.birth_basis[0].conj()
            phasors = np.exp(-1j * np.angle(first_components)).repeat(block_size)
            target *= phasors
            anchor = anchor * phasors
        positions = self._locate_atoms()
        atoms = Atoms.from_positions(positions, self._sizes)
        gram = atoms.compute_gram()
        predictions = self._append_zeros(self._predictions, len(self._births))
        target_correlations = atoms.correlate_panel(target)
        correlations = target_correlations - (gram @ predictions.view(float)).view(complex)
        explained = np.vdot(predictions, target_correlations + correlations).real
        distortion = compute_total_energy(target) - explained + offset
        max_distortion = self._objective.max_distortion - self._reserved_distortion
        if not is_trusted:
            max_distortion = -math.inf
        fit = _Fit(
            atoms, positions, gram, predictions, correlations, distortion, max_distortion, anchor
        )
        return fit, is_saturated

    def _measure_header(self, step_index: int) -> tuple[float, Array]:
        """Return the header's bits, and the context networks' inputs after it."""
        if step_index not in self._headers:
            stream = open_stream(self._form, np.zeros(_HEADER_CAPACITY, np.uint8), is_writing=True)
            initial_span = stream.coder["span"][0]
            header = replace(self._header, step_index=step_index)
            code_header(stream, self._form, self._state, header)
            bits = stream.coder["shift_count"][0] + math.log2(
                initial_span / stream.coder["span"][0]
            )
            self._headers[step_index] = (bits, stream.features)
        return self._headers[step_index]

    def _choose_symbols(self, fit: _Fit, step_index: int) -> _Trial:
        prior = self._prior
        step = get_step_size(step_index)
        header_bits, features = self._measure_header(step_index)
        totals = np.zeros(1, TOTALS)
        totals["distortion"] = fit.distortion / step**2
        totals["bits"] = header_bits + self._move_bits
        totals["max_distortion"] = fit.max_distortion / step**2
        totals["max_bits"] = self._max_bits - self._reserved_bits
        rings = np.zeros(fit.predictions.shape, np.int64)
        solution = Solution(
            fit.predictions / step,
            fit.correlations / step,
            rings,
            rings.copy(),
            np.zeros(len(self._births)),
            prior.birth_basis.copy(),
            prior.birth_fractions.copy(),
            totals,
        )
        problem = Problem(
            fit.gram,
            fit.positions,
            self._births,
            fit.anchor / step,
            get_step_size(self._state.step_index - step_index),
            self._form.model.context_weights,
            features.copy(),
        )
        min_multiplier = multipliers.MIN_MULTIPLIER
        if step_index == self._step_range[0]:
            min_multiplier = multipliers.NOMINAL_MULTIPLIER
        multiplier = anneal_symbols(prior, problem, solution, min_multiplier)
        return _Trial(step_index, solution, multiplier)

    def _search_steps(self, fit: _Fit, trial: _Trial) -> _Trial:
        """Return the best trial that neighbouring step indices lead to."""
        for direction in (1, -1):
            start = trial
            while (step_index := trial.step_index + direction) in self._step_range:
                neighbor = self._choose_symbols(fit, step_index)
                if neighbor.get_rank_key() >= trial.get_rank_key():
                    break
                trial = neighbor
            if trial is not start:
                break
        return trial

    def _finish_round(self, fit: _Fit, trial: _Trial) -> Candidate:
        """Keep the trial's births, and write its report."""
        solution = trial.solution
        is_born = solution.birth_bits > 0
        is_kept = np.concatenate([np.ones(self._track_count, bool), is_born])
        amplitudes = solution.amplitudes * get_step_size(trial.step_index)
        amplitudes[~is_kept] = 0
        reconstruction = self._form.from_panel(
            fit.atoms.synthesize_panel(amplitudes), self._header.frame
        )
        self._amplitudes = amplitudes[is_kept]
        self._births = self._births[is_born]
        self._birth_basis = solution.birth_basis
        rings = solution.rings[is_kept]
        symbols = Symbols(self._moves.copy(), self._births.copy(), rings, solution.phases[is_kept])
        degree_count = np.count_nonzero(rings) + constants.NOISE_DEGREES_PER_BIRTH * is_born.sum()
        self._fitted_noise = 2 * self._objective.noise_variance * float(degree_count)
        distortion = self._objective.compute_distortion(reconstruction) + self._fitted_noise
        header = replace(self._header, step_index=trial.step_index)
        payload, bits = write_report(self._form, self._state, header, symbols)
        candidate = Candidate(header, symbols, None, payload, bits, reconstruction, distortion)
        self._candidates.append(candidate)
        return candidate
