"""From a payload to the next state."""

import struct
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.atoms import Grid, synthesize_matrix
from csilink.codecs.conditional.bitstream.description import (
    DEFAULT_DESCRIPTION,
    Description,
    code_description,
)
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.bitstream.fading import fade_predictions
from csilink.codecs.conditional.bitstream.features import compute_features
from csilink.codecs.conditional.bitstream.header import EMPTY, KEY, Header, get_next_age
from csilink.codecs.conditional.bitstream.integers import NO_TRACE
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.bitstream.offsets import (
    NO_OFFSET_UPDATES,
    NO_OFFSETS,
    accumulate_offsets,
    apply_offsets,
)
from csilink.codecs.conditional.bitstream.predictor import predict_tracks
from csilink.codecs.conditional.bitstream.syntax import (
    INVALID,
    ZERO_KEY_HEADER,
    code_body,
    code_preamble,
)
from csilink.codecs.conditional.bitstream.tracks import (
    CORRECTION,
    MAX_AGE,
    NO_BIRTHS,
    TRACK,
    drop_faded_tracks,
    update_tracks,
)
from csilink.codecs.jit import jit_exact
from csilink.errors import PayloadError

_HEADER_FORMAT = struct.Struct(f"<{len(Header._fields)}q")


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """The last header, the key report's description, the offsets, and the predicted tracks."""

    header: Header
    description: Description
    offsets: Array
    tracks: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and bytes(self) == bytes(other)

    def __hash__(self) -> int:
        return hash(bytes(self))

    def __bytes__(self) -> bytes:
        description = b"" if self.description == DEFAULT_DESCRIPTION else bytes(self.description)
        header = _HEADER_FORMAT.pack(*self.header)
        return b"".join((header, description, self.offsets.tobytes(), self.tracks.tobytes()))

    @property
    def is_initial(self) -> bool:
        """Whether this equals INITIAL_STATE."""
        return not len(self.tracks) and self == INITIAL_STATE


INITIAL_STATE = State(Header(), DEFAULT_DESCRIPTION, NO_OFFSETS, np.zeros(0, TRACK))


def create_zero_corrections(state: State) -> Array:
    """Return a correction of zero for each track."""
    return np.zeros(len(state.tracks), CORRECTION)


def decode(domain: Domain, model: Model, payload: bytes, state: State) -> tuple[Complex, State]:
    """Return the matrix that a report describes, in the user's domain, and the next state."""
    data = np.frombuffer(bytearray(payload), np.uint8)
    coder, header, has_description = code_preamble(
        data, False, state.header.kind, INITIAL_STATE.header, False
    )
    if header.kind == KEY:
        state = INITIAL_STATE
    description = state.description
    if has_description:
        table = model.tables.cumulative
        description = code_description(coder, data, table, domain.shape, description)
    domain = domain.with_description(description)
    corrections = create_zero_corrections(state)
    bits, header, updates, births = code_body(
        coder,
        data,
        domain.grid,
        model.tables,
        state.header,
        state.tracks,
        header,
        NO_OFFSET_UPDATES,
        corrections,
        NO_BIRTHS,
        NO_TRACE,
    )
    if bits == INVALID:
        raise PayloadError("the payload is no conditional report that can follow this state")
    if bits > 8 * len(payload):
        raise PayloadError(f"the payload ends after {8 * len(payload)} bits, inside the report")
    if header == ZERO_KEY_HEADER or (header.kind == EMPTY and state.is_initial):
        return np.zeros(domain.shape, complex), INITIAL_STATE
    offsets = accumulate_offsets(state.offsets, updates, state.tracks)
    return _advance_state(domain, model, state, header, offsets, corrections, births)


def skip(domain: Domain, model: Model, state: State) -> tuple[Complex, State]:
    """Return the predicted matrix, and the state after a slot without a report."""
    if state.is_initial:
        return np.zeros(domain.shape, complex), INITIAL_STATE
    header = state.header._replace(
        age=get_next_age(state.header),
        slots_since_report=min(state.header.slots_since_report + 1, MAX_AGE),
    )
    domain = domain.with_description(state.description)
    corrections = create_zero_corrections(state)
    h, state = _advance_state(domain, model, state, header, state.offsets, corrections, NO_BIRTHS)
    fade_predictions(state.tracks, header.slots_since_report)
    return h, state


def _advance_state(
    domain: Domain,
    model: Model,
    state: State,
    header: Header,
    offsets: Array,
    corrections: Array,
    births: Array,
) -> tuple[Complex, State]:
    step_change = header.step_index - state.header.step_index
    coefficients, tracks = _advance_tracks(
        domain.grid, model.weights, step_change, state.tracks, header, corrections, births
    )
    h = domain.from_aligned(apply_offsets(domain.from_coefficients(coefficients), offsets))
    return h, State(header, domain.description, offsets, tracks)


@jit_exact
def _advance_tracks(
    grid: Grid,
    weights: Array,
    step_change: int,
    tracks: Array,
    header: Header,
    corrections: Array,
    births: Array,
) -> tuple[Complex, Array]:
    tracks = update_tracks(grid, tracks, get_step_size(-step_change), corrections, births)
    x = synthesize_matrix(grid, tracks, tracks["x0"], get_step_size(header.step_index))
    tracks = drop_faded_tracks(tracks)
    features, terms = compute_features(grid, tracks, header)
    predict_tracks(tracks, features, terms, weights)
    return x, tracks
