"""Choosing the symbols for fixed atoms: coordinate descent on distortion + multiplier * bits.

The multiplier falls from sweep to sweep, so the most useful symbols are chosen first. Amplitudes
are in steps and distortions in squared steps. Atoms are the tracks and then the candidate births.
"""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import scale_complex, squared_magnitude
from csilink.codecs.conditional.panel.bitstream import contexts
from csilink.codecs.conditional.panel.bitstream.bases import (
    adapt_basis_to_anchor,
    add_component,
    compute_energy,
    project_vector,
)
from csilink.codecs.conditional.panel.bitstream.contexts import estimate_flag_bits, evaluate_head
from csilink.codecs.conditional.panel.bitstream.positions import (
    MAX_PRECISION,
    SOURCE,
    estimate_cell_bits,
    set_source,
)
from csilink.codecs.conditional.panel.bitstream.rings import (
    MAX_RING,
    PHASES_PER_RING,
    dequantize_symbol,
    estimate_symbol_bits,
    scale_variance,
    to_variance,
)
from csilink.codecs.conditional.panel.bitstream.syntax import Prior
from csilink.codecs.conditional.panel.encoder import multipliers
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import Record, jit_helper, jit_inline_helper
from csilink.codecs.jit import jit_exact

_MIN_BIRTH_BITS = 6.0  # a candidate whose energy cannot pay for them is not examined
_MIN_SYMBOL_BITS = 3.0
_BIRTH_SCALE_FACTOR = 0.75
_MIN_SCALED_ENERGY = 0.4
_ANCHOR_MULTIPLIER = 1e30  # admits no birth but the anchor
TOTALS = np.dtype(
    [
        ("distortion", np.float64),
        ("bits", np.float64),
        ("max_distortion", np.float64),
        ("max_bits", np.float64),
        ("end_bits", np.float64),  # of the flag after the last birth
        ("is_capped", np.bool_),  # whether max_bits has refused a change
    ]
)


class Problem(NamedTuple):
    """The atoms of one round, at one step.

    Attributes:
        gram: (atom, atom).
        positions: (atom, axis).
        births: (candidate,) of `BIRTH`.
        anchor: (stream,) unquantized amplitude of a key report's first birth.
        gain: The previous step over this one.
        weights: The heads of `contexts.py`.
        features: Their inputs after the header.
    """

    gram: Array
    positions: Array
    births: Array
    anchor: Complex
    gain: float
    weights: Array
    features: Array


class Solution(NamedTuple):
    """The variables of the descent, which all change in place.

    Attributes:
        amplitudes: (atom, stream), at first the predictions.
        correlations: (atom, stream) of the residual.
        rings: (atom, component).
        phases: Like `rings`.
        birth_bits: (candidate,), or 0 for one that is not born.
        birth_basis: (component, block size), after a key report's anchor.
        birth_fractions: (component,), likewise.
        totals: (1,) of `TOTALS`.
    """

    amplitudes: Complex
    correlations: Complex
    rings: Array
    phases: Array
    birth_bits: Array
    birth_basis: Complex
    birth_fractions: Array
    totals: Array


@jit_helper
def quantize_value(
    value: complex, variance: float, multiplier: float
) -> tuple[int, int, float, float]:
    """Return the best symbol's ring and phase, its squared error and its bits."""
    energy = squared_magnitude(value)
    zero_bits = estimate_symbol_bits(0, variance)
    best = (0, 0, energy, zero_bits)
    best_cost = energy + multiplier * zero_bits
    if energy > 0.25:
        magnitude = math.sqrt(energy)
        turns = math.atan2(value.imag, value.real) / (2 * math.pi)
        nearest = min(int(magnitude + 0.5), MAX_RING)
        for ring in range(max(nearest - 1, 1), nearest + 1):
            phase_count = PHASES_PER_RING * ring
            phase = math.floor(turns * phase_count + 0.5)
            chord = 2 * math.sin(math.pi * (turns - phase / phase_count))
            error = (magnitude - ring) ** 2 + magnitude * ring * chord * chord
            bits = estimate_symbol_bits(ring, variance)
            if error + multiplier * bits < best_cost:
                best_cost = error + multiplier * bits
                best = (ring, phase % phase_count, error, bits)
    return best


@jit_inline_helper
def _accept_change(totals: Record, distortion: float, bits: float) -> bool:
    """Add the changes to `totals`, unless one of them would break a limit."""
    if bits > 0 and totals["bits"] + bits > totals["max_bits"]:
        totals["is_capped"] = True
        return False
    is_met = totals["distortion"] <= totals["max_distortion"]
    if is_met and (bits > 0 or totals["distortion"] + distortion > totals["max_distortion"]):
        return False
    totals["distortion"] += distortion
    totals["bits"] += bits
    return True


@jit_helper
def _change_amplitude(
    amplitudes: Complex, correlations: Complex, gram: Array, atom: int, change: Complex
) -> None:
    for stream in range(len(change)):
        amplitudes[atom, stream] += change[stream]
    for other in range(len(gram)):
        overlap = gram[atom, other]
        for stream in range(len(change)):
            value = change[stream]
            correlations[other, stream] -= complex(overlap * value.real, overlap * value.imag)


@jit_helper
def _sweep_tracks(prior: Prior, problem: Problem, solution: Solution, multiplier: float) -> None:
    totals = solution.totals[0]
    rings = solution.rings
    phases = solution.phases
    correlations = solution.correlations
    change = np.empty(rings.shape[1], np.complex128)
    for track in range(len(prior.positions)):
        basis = prior.bases[track]
        correlation = correlations[track]
        is_changed = False
        for component in range(len(change)):
            error = project_vector(basis, component, correlation)
            old_ring = rings[track, component]
            if old_ring == 0 and squared_magnitude(error) < (0.5 + multiplier) ** 2:
                continue
            old_value = dequantize_symbol(old_ring, phases[track, component])
            variance = scale_variance(prior.forecast.variances[track, component], problem.gain)
            ring, phase, distortion, bits = quantize_value(old_value + error, variance, multiplier)
            if ring == old_ring and phase == phases[track, component]:
                continue
            bits -= estimate_symbol_bits(old_ring, variance)
            if _accept_change(totals, distortion - squared_magnitude(error), bits):
                if not is_changed:
                    change.fill(0)
                is_changed = True
                rings[track, component] = ring
                phases[track, component] = phase
                add_component(change, basis, component, dequantize_symbol(ring, phase) - old_value)
        if is_changed:
            _change_amplitude(solution.amplitudes, correlations, problem.gram, track, change)


@jit_helper
def _estimate_position_bits(prior: Prior, problem: Problem, sources: Array, birth: Record) -> float:
    """Return the bits of a birth's flag, cell and precision. The anchor has no `sources`."""
    features = problem.features
    bits = 0.0
    if len(sources):
        log_odds = evaluate_head(problem.weights, contexts.BIRTH_HEAD, features)
        bits += estimate_flag_bits(log_odds, True)
        bits += estimate_cell_bits(prior.lattice, sources, birth["cell"])
    contexts.set_cell_features(features, prior.lattice, birth["cell"])
    for stage in range(birth["precision"] + 1):
        contexts.set_stage(features, stage)
        if stage < MAX_PRECISION:
            log_odds = evaluate_head(problem.weights, contexts.PRECISION_HEAD, features)
            bits += estimate_flag_bits(log_odds, birth["precision"] > stage)
    for axis in range(AXIS_COUNT):
        bits += birth["precision"] if prior.lattice.sizes[axis] > 1 else 0
    return bits


@jit_helper
def _quantize_birth(
    problem: Problem,
    solution: Solution,
    component_energies: Array,
    desired: Complex,
    multiplier: float,
    has_free_phase: bool,
    symbols: Array,
) -> tuple[float, float]:
    """Fill `symbols` (ring and phase, component). Returns their squared error and their bits."""
    basis = solution.birth_basis
    block_size = basis.shape[1]
    rate_weight = min(multiplier, multipliers.NOMINAL_MULTIPLIER)
    total_error = 0.0
    total_bits = 0.0
    for component in range(len(basis)):
        earlier_rings = symbols[0, :component]
        contexts.set_component_features(
            problem.features,
            solution.birth_fractions,
            block_size,
            earlier_rings,
            component_energies,
        )
        log_variance = evaluate_head(problem.weights, contexts.RING_HEAD, problem.features)
        value = project_vector(basis, component, desired)
        ring, phase, error, bits = quantize_value(value, to_variance(log_variance), rate_weight)
        if has_free_phase and component % block_size == 0 and ring:
            phase = 0
            bits -= math.log2(PHASES_PER_RING * ring)
        symbols[0, component] = ring
        symbols[1, component] = phase
        total_error += error
        total_bits += bits
    return total_error, total_bits


@jit_helper
def _update_birth(
    prior: Prior,
    problem: Problem,
    solution: Solution,
    candidate: int,
    sources: Array,
    component_energies: Array,
    multiplier: float,
) -> None:
    """Requantize, add or remove one candidate. The anchor has no `sources`, and is always added."""
    totals = solution.totals[0]
    atom = len(prior.positions) + candidate
    stream_count = len(component_energies)
    is_anchor = len(sources) == 0
    old_bits = solution.birth_bits[candidate]
    desired = problem.anchor.copy()
    if not is_anchor:
        for stream in range(stream_count):
            desired[stream] = (
                solution.correlations[atom, stream] + solution.amplitudes[atom, stream]
            )
    max_cost = math.inf if is_anchor else compute_energy(desired)
    if old_bits == 0 and max_cost < multiplier * _MIN_BIRTH_BITS:
        return
    bits = _estimate_position_bits(prior, problem, sources, problem.births[candidate])
    if old_bits == 0 and max_cost < multiplier * bits:
        return
    symbols = np.zeros((2, stream_count), np.int64)
    has_free_phase = is_anchor and prior.has_free_phase
    remaining_bits = totals["max_bits"] - totals["bits"] - bits
    while True:  # a new birth that exceeds the limit is scaled down, to smaller and fewer symbols
        error, symbol_bits = _quantize_birth(
            problem, solution, component_energies, desired, multiplier, has_free_phase, symbols
        )
        is_born = error + multiplier * (bits + symbol_bits) < max_cost
        if is_anchor or old_bits > 0 or not is_born or symbol_bits <= remaining_bits:
            break
        totals["is_capped"] = True
        if remaining_bits < _MIN_SYMBOL_BITS:
            return
        for stream in range(stream_count):
            desired[stream] = scale_complex(desired[stream], _BIRTH_SCALE_FACTOR)
        if compute_energy(desired) < _MIN_SCALED_ENERGY:
            return
    bits += symbol_bits
    change = np.zeros(stream_count, np.complex128)
    for component in range(stream_count):
        if is_born:
            value = dequantize_symbol(symbols[0, component], symbols[1, component])
            add_component(change, solution.birth_basis, component, value)
        else:
            symbols[0, component] = 0
            bits = 0.0
    distortion = 0.0
    for stream in range(stream_count):
        change[stream] -= solution.amplitudes[atom, stream]
        correlation = solution.correlations[atom, stream]
        distortion += squared_magnitude(correlation - change[stream])
        distortion -= squared_magnitude(correlation)
    if is_anchor:
        totals["distortion"] += distortion
        totals["bits"] += bits
        adapt_basis_to_anchor(solution.birth_basis, solution.birth_fractions, change)
    else:
        is_useless = old_bits == 0 and distortion + multiplier * bits >= 0
        if is_useless or not _accept_change(totals, distortion, bits - old_bits):
            return
    solution.birth_bits[candidate] = bits
    for component in range(stream_count):
        solution.rings[atom, component] = symbols[0, component]
        solution.phases[atom, component] = symbols[1, component]
    _change_amplitude(solution.amplitudes, solution.correlations, problem.gram, atom, change)


@jit_helper
def _sweep_births(prior: Prior, problem: Problem, solution: Solution, multiplier: float) -> None:
    """Update the candidates in coding order. The anchor is quantized only in the first sweep."""
    sources = np.zeros(len(prior.sources) + len(problem.births), SOURCE)
    for index in range(len(prior.sources)):
        sources[index] = prior.sources[index]
    energies = np.zeros(len(solution.birth_basis))
    count = 0
    energy = 0.0
    precision = 0
    for candidate in range(len(problem.births)):
        contexts.set_report_features(problem.features, count, energies, energy, precision)
        is_anchor = prior.is_key and candidate == 0
        if not is_anchor or solution.birth_bits[candidate] == 0:
            earlier = sources[: 0 if is_anchor else len(prior.sources) + count]
            _update_birth(prior, problem, solution, candidate, earlier, energies, multiplier)
        if solution.birth_bits[candidate] > 0:
            atom = len(prior.positions) + candidate
            energy = 0.0
            for component in range(len(energies)):
                ring = float(solution.rings[atom, component])
                energies[component] += ring * ring
                energy += ring * ring
            source = sources[len(prior.sources) + count]
            set_source(prior.lattice, source, problem.positions[atom], energy)
            precision = problem.births[candidate]["precision"]
            count += 1
    contexts.set_report_features(problem.features, count, energies, energy, precision)
    log_odds = evaluate_head(problem.weights, contexts.BIRTH_HEAD, problem.features)
    totals = solution.totals[0]
    totals["bits"] += estimate_flag_bits(log_odds, False) - totals["end_bits"]
    totals["end_bits"] = estimate_flag_bits(log_odds, False)


@jit_exact
def anneal_symbols(
    prior: Prior, problem: Problem, solution: Solution, min_multiplier: float
) -> float:
    """Choose the symbols in place.

    Returns:
        The multiplier at which the target was met or the budget ran out, or 0 if neither happened
        down to `min_multiplier`.
    """
    totals = solution.totals[0]
    for variance in prior.forecast.variances.ravel():
        totals["bits"] += estimate_symbol_bits(0, scale_variance(variance, problem.gain))
    multiplier = multipliers.MAX_MULTIPLIER
    binding_multiplier = 0.0
    _sweep_births(prior, problem, solution, _ANCHOR_MULTIPLIER)
    while multiplier >= (
        multipliers.MIN_FILL_MULTIPLIER if totals["is_capped"] else min_multiplier
    ):
        _sweep_tracks(prior, problem, solution, multiplier)
        _sweep_births(prior, problem, solution, multiplier)
        if totals["distortion"] <= totals["max_distortion"]:
            for factor in multipliers.TRIM_FACTORS:
                _sweep_tracks(prior, problem, solution, multiplier * factor)
                _sweep_births(prior, problem, solution, multiplier * factor)
            return multiplier
        if totals["is_capped"] and binding_multiplier == 0:
            binding_multiplier = multiplier
        multiplier *= multipliers.ANNEALING_FACTOR ** (2 if totals["is_capped"] else 1)
    return binding_multiplier
