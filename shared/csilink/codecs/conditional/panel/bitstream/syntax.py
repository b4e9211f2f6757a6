"""The body of a report: moves, corrections and births.

Each function both writes and reads: a writer takes its values from `Symbols`, and a reader fills
them in. Both get the amplitudes and positions that the symbols stand for.
"""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.arithmetic import code_flag, code_uniform
from csilink.codecs.conditional.panel.bitstream import contexts
from csilink.codecs.conditional.panel.bitstream.bases import (
    adapt_basis_to_anchor,
    add_component,
    compute_energy,
)
from csilink.codecs.conditional.panel.bitstream.contexts import (
    FEATURE_COUNT,
    evaluate_head,
    set_stage,
    to_probability,
)
from csilink.codecs.conditional.panel.bitstream.positions import (
    MAX_PRECISION,
    MIN_MOVABLE_ENERGY,
    SOURCE,
    Lattice,
    code_cell,
    code_move,
    get_move_unit,
    locate_birth,
    set_source,
)
from csilink.codecs.conditional.panel.bitstream.predictor import Forecast
from csilink.codecs.conditional.panel.bitstream.rings import (
    code_phase,
    code_ring,
    dequantize_symbol,
    scale_variance,
    to_frequency,
    to_variance,
)
from csilink.codecs.conditional.panel.bitstream.tracks import MAX_TRACK_COUNT
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import Record, jit_helper
from csilink.codecs.jit import jit_exact

MAX_BIRTH_COUNT = MAX_TRACK_COUNT
MAX_STEP_CHANGE = 24
ORIGIN_ENERGY = 1.0  # gives the origin its weight among the sources

BIRTH = np.dtype(
    [
        ("cell", np.int64, (AXIS_COUNT,)),
        ("precision", np.int64),
        ("offset", np.int64, (AXIS_COUNT,)),  # within the cell, below 2 ** precision
    ]
)
# A symbol that a head gave the probability of. The first entry's `value` counts the others.
TRACE_ENTRY = np.dtype([("head", "i4"), ("value", "i4"), ("features", "f4", (FEATURE_COUNT,))])
NO_TRACE = np.zeros(0, TRACE_ENTRY)


class Stream(NamedTuple):
    """An arithmetic coder, with the context networks and their inputs.

    Attributes:
        coder: The registers from `create_coder`.
        data: The payload's bytes.
        weights: The heads of `contexts.py`.
        features: Their inputs, which change as the report is coded.
        trace: Records symbols for training, unless it is `NO_TRACE`.
    """

    coder: Array
    data: Array
    weights: Array
    features: Array
    trace: Array


class Prior(NamedTuple):
    """What both ends know before a report's body, in the previous step's units.

    Attributes:
        positions: (track, axis).
        bases: (track, component, block size).
        forecast: The predictor's outputs.
        sources: Of `SOURCE`: the origin, and then the tracks.
        birth_basis: (component, block size).
        birth_fractions: (component,) of a birth's energy that is expected.
        lattice: The cells for births.
        is_key: Whether the first birth is the anchor, which lies at the origin.
        has_free_phase: Whether each block of the anchor has phase 0 in its first component.
    """

    positions: Array
    bases: Complex
    forecast: Forecast
    sources: Array
    birth_basis: Complex
    birth_fractions: Array
    lattice: Lattice
    is_key: bool
    has_free_phase: bool


class Symbols(NamedTuple):
    """The integers of a body.

    Attributes:
        moves: (track, axis), in each track's unit.
        births: (birth,) of `BIRTH`. A reader allocates `MAX_BIRTH_COUNT`.
        rings: (track and then birth, component).
        phases: Like `rings`.
    """

    moves: Array
    births: Array
    rings: Array
    phases: Array


class Update(NamedTuple):
    """A decoded body, in the new step's units.

    Attributes:
        positions: (track and then birth, axis).
        amplitudes: (track and then birth, stream).
        corrections: (track, stream).
    """

    positions: Array
    amplitudes: Complex
    corrections: Complex


def create_symbols(track_count: int, birth_count: int, stream_count: int) -> Symbols:
    """Return symbols that are all zero."""
    rings = np.zeros((track_count + birth_count, stream_count), np.int64)
    moves = np.zeros((track_count, AXIS_COUNT), np.int64)
    return Symbols(moves, np.zeros(birth_count, BIRTH), rings, rings.copy())


@jit_helper
def _record_symbol(trace: Array, head: int, value: int, features: Array) -> None:
    if len(trace) and trace[0]["value"] + 1 < len(trace):
        trace[0]["value"] += 1
        entry = trace[trace[0]["value"]]
        entry["head"] = head
        entry["value"] = value
        for index in range(FEATURE_COUNT):
            entry["features"][index] = features[index]


@jit_exact
def code_decision(stream: Stream, head: int, min_probability: float, value: bool) -> bool:
    """Code a flag by a head. False has at least `min_probability`."""
    probability = to_probability(evaluate_head(stream.weights, head, stream.features))
    frequency = to_frequency(min(probability, 1 - min_probability))
    value = code_flag(stream.coder, stream.data, frequency, value)
    _record_symbol(stream.trace, head, int(value), stream.features)
    return value


def code_step_change(stream: Stream, change: int) -> int:
    """Code a change of the step index: whether it is nonzero, its sign, and its size in unary."""

    def code_stage(stage: int, value: bool) -> bool:
        set_stage(stream.features, stage)
        return code_decision(stream, contexts.STEP_HEAD, 0.0, value)

    coded = 0
    if code_stage(0, change != 0):
        sign = -1 if code_stage(1, change < 0) else 1
        for size in range(1, MAX_STEP_CHANGE + 1):
            coded = sign * size
            stream.features[contexts.STEP_CHANGE] = coded / 4
            if size == MAX_STEP_CHANGE or not code_stage(2, abs(change) > size):
                break
    return coded


@jit_exact
def _code_tracks(
    stream: Stream, prior: Prior, gain: float, symbols: Symbols, update: Update
) -> None:
    coder = stream.coder
    data = stream.data
    forecast = prior.forecast
    for index in range(len(prior.positions)):
        energy = compute_energy(forecast.amplitudes[index])
        move = symbols.moves[index]
        has_moved = False
        if energy >= MIN_MOVABLE_ENERGY:
            frequency = to_frequency(to_probability(forecast.move_log_odds[index]))
            has_moved = move[0] != 0 or move[1] != 0 or move[2] != 0
            has_moved = code_flag(coder, data, frequency, has_moved)
        for axis in range(AXIS_COUNT):
            if has_moved and prior.lattice.sizes[axis] > 1:
                move[axis] = code_move(coder, data, move[axis])
            distance = move[axis] * get_move_unit(energy)
            update.positions[index, axis] = prior.positions[index, axis] + distance
        correction = update.corrections[index]
        for component in range(len(correction)):
            variance = scale_variance(forecast.variances[index, component], gain)
            ring = code_ring(coder, data, variance, symbols.rings[index, component])
            if ring:
                phase = code_phase(coder, data, ring, symbols.phases[index, component])
                value = dequantize_symbol(ring, phase)
                add_component(correction, prior.bases[index], component, value)
        for component in range(len(correction)):
            prediction = forecast.amplitudes[index, component]
            prediction = complex(prediction.real * gain, prediction.imag * gain)
            update.amplitudes[index, component] = prediction + correction[component]


@jit_helper
def _code_precision(stream: Stream, lattice: Lattice, birth: Record) -> None:
    precision = 0
    set_stage(stream.features, precision)
    while precision < MAX_PRECISION and code_decision(
        stream, contexts.PRECISION_HEAD, 0.0, birth["precision"] > precision
    ):
        precision += 1
        set_stage(stream.features, precision)
    birth["precision"] = precision
    for axis in range(AXIS_COUNT):
        offset = (1 << precision) // 2
        if lattice.sizes[axis] > 1:
            offset = code_uniform(stream.coder, stream.data, 1 << precision, birth["offset"][axis])
        birth["offset"][axis] = offset


@jit_exact
def _code_births(stream: Stream, prior: Prior, symbols: Symbols, update: Update) -> int:
    coder = stream.coder
    data = stream.data
    features = stream.features
    track_count = len(prior.positions)
    stream_count, block_size = prior.birth_basis.shape
    basis = prior.birth_basis.copy()
    fractions = prior.birth_fractions.copy()
    sources = np.zeros(len(prior.sources) + len(symbols.births), SOURCE)
    for index in range(len(prior.sources)):
        sources[index] = prior.sources[index]
    component_energies = np.zeros(stream_count)
    energy = 0.0
    precision = 0
    for count in range(MAX_BIRTH_COUNT):
        contexts.set_report_features(features, count, component_energies, energy, precision)
        is_anchor = prior.is_key and count == 0
        has_birth = count < len(symbols.births)
        if not is_anchor and not code_decision(stream, contexts.BIRTH_HEAD, 0.0, has_birth):
            return count
        birth = symbols.births[count]
        source_count = len(prior.sources) + count
        if not is_anchor:
            code_cell(coder, data, prior.lattice, sources[:source_count], birth["cell"])
        contexts.set_cell_features(features, prior.lattice, birth["cell"])
        _code_precision(stream, prior.lattice, birth)
        precision = birth["precision"]
        index = track_count + count
        rings = symbols.rings[index]
        energy = 0.0
        for component in range(stream_count):
            contexts.set_component_features(
                features, fractions, block_size, rings[:component], component_energies
            )
            variance = to_variance(evaluate_head(stream.weights, contexts.RING_HEAD, features))
            ring = code_ring(coder, data, variance, rings[component])
            _record_symbol(stream.trace, contexts.RING_HEAD, ring, features)
            rings[component] = ring
            phase = 0
            if not (is_anchor and prior.has_free_phase and component % block_size == 0):
                phase = code_phase(coder, data, ring, symbols.phases[index, component])
            value = dequantize_symbol(ring, phase)
            add_component(update.amplitudes[index], basis, component, value)
            energy += float(ring) * float(ring)
            component_energies[component] += float(ring) * float(ring)
        locate_birth(prior.lattice, birth, update.positions[index])
        set_source(prior.lattice, sources[source_count], update.positions[index], energy)
        if is_anchor:
            adapt_basis_to_anchor(basis, fractions, update.amplitudes[index])
    return MAX_BIRTH_COUNT


def code_body(stream: Stream, prior: Prior, gain: float, symbols: Symbols) -> Update:
    """Code the moves, corrections and births. `gain` is the previous step over the new one."""
    track_count = len(prior.positions)
    update = Update(
        np.zeros((len(symbols.rings), AXIS_COUNT)),
        np.zeros(symbols.rings.shape, complex),
        np.zeros(prior.forecast.amplitudes.shape, complex),
    )
    _code_tracks(stream, prior, gain, symbols, update)
    count = track_count + _code_births(stream, prior, symbols, update)
    return Update(update.positions[:count], update.amplitudes[:count], update.corrections)


@jit_exact
def list_sources(lattice: Lattice, records: Array) -> Array:
    """Return the origin and the tracks `records` as sources of the birth prior."""
    sources = np.zeros(1 + len(records), SOURCE)
    set_source(lattice, sources[0], np.zeros(AXIS_COUNT), ORIGIN_ENERGY)
    for index, record in enumerate(records):
        set_source(lattice, sources[1 + index], record["position"], record["energy"])
    return sources


@jit_exact
def code_dense_values(coder: Array, data: Array, rings: Array, phases: Array) -> Complex:
    """Code a dense residual (delay, beam and stream) in raster order, and return it in steps.

    A ring's variance follows the rings before it in its row and in its column.
    """
    values = np.zeros(rings.shape, np.complex128)
    column_means = np.ones(rings.shape[1])
    row_mean = 1.0
    for row in range(rings.shape[0]):
        for column in range(rings.shape[1]):
            variance = 2.1 * row_mean + 0.7 * min(column_means[column], 16 * row_mean) + 0.03
            ring = code_ring(coder, data, variance, rings[row, column])
            phase = code_phase(coder, data, ring, phases[row, column])
            values[row, column] = dequantize_symbol(ring, phase)
            energy = float(ring) * float(ring)
            row_mean += (energy - row_mean) / 12
            column_means[column] += (energy - column_means[column]) / 3
    return values
