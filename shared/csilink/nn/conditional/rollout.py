"""Running the codec in closed loop, and recording what its model should have predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.random import Generator

from csilink.arrays import Array, Axes, Complex
from csilink.codecs.base import EncoderContext
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.atoms import Grid
from csilink.codecs.conditional.bitstream.decoder import INITIAL_STATE, State
from csilink.codecs.conditional.bitstream.exact import STEPS_PER_OCTAVE, get_step_size
from csilink.codecs.conditional.bitstream.features import (
    FEATURE_COUNT,
    TERM_COUNT,
    compute_features,
)
from csilink.codecs.conditional.bitstream.header import DELTA, KEY
from csilink.codecs.conditional.bitstream.integers import CATEGORY_EDGES, TRACE_ENTRY
from csilink.codecs.conditional.bitstream.model import RESPONSE_TENSOR
from csilink.codecs.conditional.bitstream.writer import write_report
from csilink.codecs.conditional.codec import ChannelCodec
from csilink.codecs.conditional.encoder.candidates import Candidate, pad_matrix
from csilink.codecs.conditional.encoder.matching import correlate_atom, create_workspace
from csilink.codecs.conditional.options import ConditionalOptions
from csilink.codecs.jit import jit_exact

UNSET_FLAG_DECIMATION = 8  # one in this many is kept, since nearly all birth flags are unset
_MAX_TRACKS_PER_SLOT = 150  # so that dense channels do not dominate
_MAX_SYMBOLS_PER_BIN = 8
_MAX_HEADER_SYMBOLS = 64
_LOSS_RATES = (0, 0, 0, 0, 0.15)
_BURST_PROBABILITY = 0.15  # of an episode
_MAX_BURST_LENGTH = 12


@dataclass(frozen=True)
class Episode:
    """A sequence of matrices, and how to code it.

    Attributes:
        noise_variances: By slot, the variance of the noise in `sequence` that the encoder is told.
        array_response: The value of the model's RESPONSE_TENSOR for this episode.
    """

    sequence: Complex
    axes: Axes
    options: ConditionalOptions
    noise_variances: Array | None = None
    array_response: Array | None = None


@dataclass(frozen=True)
class Experience:
    """Samples by (track and slot), then all coded symbols.

    Attributes:
        features: The network's inputs.
        terms: The start value and the terms of the prediction.
        amplitudes: The amplitude that would have fitted best.
        categories: Of the radial and tangential symbols, or -1 where the report was empty.
        scale_shifts: Octaves by which the report shifted the scales.
        symbols: Rows of (table row, category).
        birth_flags: Rows of (mode, flag, contexts).
    """

    features: Array
    terms: Complex
    amplitudes: Complex
    categories: Array
    scale_shifts: Array
    symbols: Array
    birth_flags: Array


_NO_EXPERIENCE = Experience(
    np.zeros((0, FEATURE_COUNT), np.float32),
    np.zeros((0, 1 + TERM_COUNT), np.complex64),
    np.zeros(0, np.complex64),
    np.zeros((0, 2), np.int64),
    np.zeros(0, np.float32),
    np.zeros((0, 2), np.int16),
    np.zeros((0, 2 + tables.CONTEXT_COUNT), np.int16),
)


def concatenate_experience(parts: Sequence[Experience]) -> Experience:
    """Join the samples of several slots or episodes."""
    columns = (
        np.concatenate(
            [getattr(part, field.name) for part in (_NO_EXPERIENCE, *parts)],
            dtype=getattr(_NO_EXPERIENCE, field.name).dtype,
        )
        for field in fields(Experience)
    )
    return Experience(*columns)


def _draw_losses(rng: Generator, slot_count: int) -> Array:
    """Return which reports are lost, so that the network learns to bridge gaps."""
    is_lost = rng.random(slot_count) < rng.choice(_LOSS_RATES)
    if rng.random() < _BURST_PROBABILITY:
        first = 1 + rng.integers(slot_count)
        is_lost[first : first + 1 + rng.integers(_MAX_BURST_LENGTH)] = True
    return np.asarray(is_lost)


def run_episode(bundle: Bundle, episode: Episode, rng: Generator) -> Experience:
    """Code `episode` with the model `bundle`."""
    if episode.array_response is not None:
        bundle = replace(
            bundle, tensors={**bundle.tensors, RESPONSE_TENSOR: episode.array_response}
        )
    codec = ChannelCodec(episode.options, bundle, episode.sequence.shape[1:], episode.axes)
    state = codec.initial_state()
    parts = []
    for slot, is_lost in enumerate(_draw_losses(rng, len(episode.sequence))):
        if is_lost:
            state = codec.skip(state)[1]
            continue
        variance = 0.0 if episode.noise_variances is None else episode.noise_variances[slot]
        candidate = codec.find_report(episode.sequence[slot], state, EncoderContext(variance))
        reference = INITIAL_STATE if candidate.header.kind == KEY else state
        parts.append(_record_slot(codec, reference, candidate, rng))
        state = codec.decode(candidate.payload, state)[1]
    return concatenate_experience(parts)


def _record_slot(
    codec: ChannelCodec, state: State, candidate: Candidate, rng: Generator
) -> Experience:
    domain = codec.domain.with_description(candidate.fields.description)
    trace = np.zeros(
        _MAX_SYMBOLS_PER_BIN * candidate.residual.size + _MAX_HEADER_SYMBOLS, TRACE_ENTRY
    )
    write_report(domain, codec.model, state, candidate.fields, trace)
    entries = trace[1 : 1 + trace[0]["value"]]
    symbols = entries[entries["row"] >= 0]
    flags = entries[entries["row"] < 0]
    flags = flags[(flags["value"] == 1) | (rng.random(len(flags)) < 1 / UNSET_FLAG_DECIMATION)]

    tracks = state.tracks
    header = candidate.header
    features, terms = compute_features(domain.grid, tracks, state.header)
    corrections = candidate.fields.corrections
    values = np.column_stack([corrections["radial"], corrections["tangential"]])
    sent = values @ [1, 1j] * np.exp(1j * np.angle(tracks["prediction"]))
    remaining = _correlate_tracks(domain.grid, tracks, pad_matrix(domain.grid, candidate.residual))
    step_change = header.step_index - state.header.step_index
    amplitudes = tracks["prediction"] + (sent + remaining) * get_step_size(step_change)
    categories = np.searchsorted(CATEGORY_EDGES, abs(values), side="right") - 1
    if header.kind != DELTA:
        categories[:] = -1
    scale_shift = (tables.SCALE_OFFSET_UNIT * header.scale_offset - step_change) / STEPS_PER_OCTAVE
    chosen = rng.permutation(len(tracks))[:_MAX_TRACKS_PER_SLOT]
    contexts = flags["contexts"][:, : tables.CONTEXT_COUNT]
    return Experience(
        features.T[chosen],
        terms[chosen],
        amplitudes[chosen],
        categories[chosen],
        np.full(len(chosen), scale_shift),
        np.column_stack([symbols["row"], symbols["value"]]),
        np.column_stack([-1 - flags["row"], flags["value"], contexts]),
    )


@jit_exact
def _correlate_tracks(grid: Grid, tracks: Array, residual: Array) -> Complex:
    """Return the amplitude of each track's atom in the padded `residual`."""
    amplitudes = np.empty(len(tracks), np.complex128)
    workspace = create_workspace(grid, residual)
    for k, track in enumerate(tracks):
        amplitudes[k] = correlate_atom(grid, residual, track["row"], track["column"], workspace)[0]
    return amplitudes
