"""Training samples, from running the codec in closed loop.

Each kind of sample is a tuple of arrays or tensors with a common first axis. `weight` undoes the
subsampling, and keeps episodes with many bits from dominating.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.panel.bitstream.decoder import apply_report, skip_report
from csilink.codecs.conditional.panel.bitstream.positions import MIN_MOVABLE_ENERGY
from csilink.codecs.conditional.panel.bitstream.predictor import EMBEDDING_SIZE, compute_inputs
from csilink.codecs.conditional.panel.bitstream.report import (
    Kind,
    ParsedReport,
    code_report,
    create_prior,
    open_stream,
)
from csilink.codecs.conditional.panel.bitstream.syntax import TRACE_ENTRY
from csilink.codecs.conditional.panel.codec import PanelCodec
from csilink.codecs.conditional.panel.encoder.candidates import Candidate
from csilink.codecs.conditional.panel.encoder.selection import ReportSelector
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT, Atoms
from csilink.link.ue_session import EncoderInput

_MAX_TRACE_LENGTH = 4096
_MAX_COMPONENTS_PER_SLOT = 100
_MAX_SOURCE_COUNT = 32  # the heaviest, for each birth
_MAX_BIRTHS_PER_SLOT = 12
_REFIT_RIDGE = 0.25  # towards the coded amplitudes, in the least-squares fit of the true ones
_SHRINKAGE_RIDGE = 0.004  # towards zero, which keeps nearly equal atoms from cancelling
_REFERENCE_BITS = 64  # an episode's weight is the root of this over its mean bits


class TrackSamples[T](NamedTuple):
    """One component of one track. Values are in the steps of the state before the report.

    Attributes:
        innovation: The true amplitude less the predictor's base.
        power_gain: The squared ratio of that step to the report's.
        ring: The coded ring, or -1 in an empty report.
        has_moved: The move flag, or -1 where it is not coded or this is not the first component.
    """

    track_features: T
    component_features: T
    terms: T
    innovation: T
    power_gain: T
    ring: T
    has_moved: T
    weight: T


class ContextSamples[T](NamedTuple):
    """One symbol whose probability came from a head of `contexts.py`."""

    head: T
    features: T
    value: T
    weight: T


class BirthSamples[T](NamedTuple):
    """One birth, with `distances` (source, axis) in cells from the sources of its prior."""

    distances: T
    source_weights: T
    cell_counts: T
    is_delta: T
    weight: T


class Rollout(NamedTuple):
    """The samples of one episode. A list is empty or holds their concatenation."""

    tracks: list[TrackSamples[Array]]
    contexts: list[ContextSamples[Array]]
    births: list[BirthSamples[Array]]


def concatenate_samples(parts: Sequence[Any]) -> list[Any]:
    """Return a list of the concatenation of `parts`, or an empty one."""
    return [type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))] if parts else []


def _estimate_amplitudes(
    selector: ReportSelector, report: ParsedReport, chosen: Candidate
) -> Array:
    """Return the unquantized amplitudes of the report's atoms, in the steps of the state."""
    form, state = selector.form, selector.state
    step = get_step_size(state.step_index)
    positions = state.tracks.records["position"]
    amplitudes = state.forecast.amplitudes
    layers = state.layers
    if report.update:
        positions = report.update.positions
        amplitudes = report.update.amplitudes * (get_step_size(report.header.step_index) / step)
        layers = report.header.update_layers(layers)
    target = selector.get_objective(layers).compute_target(chosen.reconstruction)
    atoms = Atoms.from_positions(positions, form.get_sizes(state.frame))
    errors = (
        atoms.correlate_panel(form.to_panel(target - chosen.reconstruction, state.frame)) / step
    )
    matrix = atoms.compute_gram() + _REFIT_RIDGE * np.eye(len(positions))
    shrinkage = _SHRINKAGE_RIDGE * amplitudes / np.sqrt(1 + abs(amplitudes) ** 2)
    return np.asarray(amplitudes + np.linalg.solve(matrix, errors - shrinkage))


def _sample_tracks(
    rng: np.random.Generator, selector: ReportSelector, report: ParsedReport, chosen: Candidate
) -> TrackSamples[Array]:
    state = selector.state
    track_count, stream_count, block_size = state.tracks.bases.shape
    sizes = selector.form.get_lattice(state.frame, is_key=False).sizes
    inputs = compute_inputs(state.tracks, sizes, state.summary)
    amplitudes = _estimate_amplitudes(selector, report, chosen)[:track_count]
    blocks = amplitudes.reshape(track_count, -1, block_size).repeat(block_size, axis=1)
    innovations = np.vecdot(state.tracks.bases, blocks) - inputs.terms[:, 0]
    rings = np.full((track_count, stream_count), -1.0)
    has_moved = rings.copy()
    power_gain = 1.0
    if chosen.symbols:
        rings = chosen.symbols.rings[:track_count]
        energies = np.vecdot(state.forecast.amplitudes, state.forecast.amplitudes).real
        has_moved[:, 0] = np.where(energies >= MIN_MOVABLE_ENERGY, chosen.symbols.moves.any(1), -1)
        power_gain = get_step_size(state.step_index - report.header.step_index) ** 2
    importance = np.minimum(0.1 + abs(inputs.terms[:, 0]) ** 2 / 2 + (rings > 0), 1)
    probabilities = importance * min(_MAX_COMPONENTS_PER_SLOT / importance.sum(), 1)
    index = track, component = np.nonzero(rng.random(rings.shape) < probabilities)
    return TrackSamples(
        inputs.track_features.T[track],
        inputs.component_features[EMBEDDING_SIZE:].T[track * stream_count + component],
        inputs.terms[track, 1:, component].astype(np.complex64),
        innovations[index].astype(np.complex64),
        np.full(len(track), power_gain, np.float32),
        rings[index].astype(np.float32),
        has_moved[index].astype(np.float32),
        (1 / probabilities[index]).astype(np.float32),
    )


def _sample_births(
    rng: np.random.Generator, selector: ReportSelector, report: ParsedReport, chosen: Candidate
) -> list[BirthSamples[Array]]:
    if not chosen.symbols:
        return []
    is_key = report.header.kind is Kind.KEY
    prior = create_prior(selector.form, report.start, is_key)
    cell_counts = prior.lattice.cell_counts
    births = chosen.symbols.births
    energies = (chosen.symbols.rings[len(prior.positions) :].astype(float) ** 2).sum(axis=1)
    cells = np.concatenate([prior.sources["cell"], births["cell"]])
    weights = np.concatenate([prior.sources["weight"], energies**0.25])
    samples = []
    for index in rng.permutation(np.arange(is_key, len(births)))[:_MAX_BIRTHS_PER_SLOT]:
        sources = np.argsort(-weights[: len(prior.sources) + index])[:_MAX_SOURCE_COUNT]
        offsets = abs(cells[sources] - births["cell"][index])
        distances = np.zeros((1, _MAX_SOURCE_COUNT, AXIS_COUNT), np.float32)
        distances[0, : len(sources)] = np.minimum(offsets, cell_counts - offsets)
        source_weights = np.zeros((1, _MAX_SOURCE_COUNT), np.float32)
        source_weights[0, : len(sources)] = weights[sources]
        kind = np.array([int(not is_key)])
        samples.append(
            BirthSamples(distances, source_weights, cell_counts[None], kind, np.ones(1, np.float32))
        )
    return samples


def run_episode(
    rng: np.random.Generator, codec: PanelCodec, inputs: Iterable[EncoderInput | None]
) -> Rollout:
    """Code `inputs`, where None is a lost report, and collect the samples."""
    form = codec.form
    state = codec.initial_state()
    rollout = Rollout([], [], [])
    trace = np.zeros(_MAX_TRACE_LENGTH, TRACE_ENTRY)
    report_bits = []
    for encoder_input in inputs:
        if encoder_input is None:
            state = skip_report(form, state)[1]
            continue
        selector = codec.prepare_selector(encoder_input.csi, state, encoder_input.context)
        chosen = codec.select_candidate(selector)
        report_bits.append(chosen.bits)
        trace["value"][0] = 0
        data = np.frombuffer(chosen.payload, np.uint8).copy()
        report = code_report(open_stream(form, data, is_writing=False, trace=trace), form, state)
        entries = trace[1 : 1 + trace["value"][0]]
        rollout.contexts.append(
            ContextSamples(
                entries["head"].astype(np.int64),
                entries["features"].copy(),
                entries["value"].astype(np.float32),
                np.ones(len(entries), np.float32),
            )
        )
        rollout.births.extend(_sample_births(rng, selector, report, chosen))
        is_predicted = report.header.kind in (Kind.DELTA, Kind.EMPTY)
        if is_predicted and len(state.tracks.records) and not chosen.dense:
            rollout.tracks.append(_sample_tracks(rng, selector, report, chosen))
        state = apply_report(form, report)[1]
    mean_bits = sum(report_bits) / max(len(report_bits), 1)
    weight = np.float32(math.sqrt(_REFERENCE_BITS / max(mean_bits, _REFERENCE_BITS / 2)))
    merged = [concatenate_samples(parts) for parts in rollout]
    return Rollout(*([s._replace(weight=s.weight * weight) for s in parts] for parts in merged))
