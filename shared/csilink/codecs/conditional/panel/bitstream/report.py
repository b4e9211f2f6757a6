"""A whole report: its header fields around the body. `code_report` both writes and reads."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.arithmetic import (
    TOTAL_FREQUENCY,
    code_flag,
    code_uniform,
    create_coder,
)
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.panel.bitstream import contexts
from csilink.codecs.conditional.panel.bitstream.state import (
    Format,
    Frame,
    Layers,
    PanelState,
)
from csilink.codecs.conditional.panel.bitstream.syntax import (
    MAX_BIRTH_COUNT,
    NO_TRACE,
    Prior,
    Stream,
    Symbols,
    Update,
    code_body,
    code_decision,
    code_dense_values,
    code_step_change,
    create_symbols,
    list_sources,
)
from csilink.errors import PayloadError

STEP_INDICES = range(-384, 384)
PRECODER_KEY_STEP_INDICES = range(-31, 1)
DENSE_STEP_CHANGES = range(-96, 32)
MAX_SWAP_COUNT = 64

# Probabilities of the flags that have no model.
_KEY_PROBABILITY = 1 / 16
_MIN_EMPTY_PROBABILITY = 1 / 32
_EMPTY_KEY_PROBABILITY = 1 / 64
_FRAME_PROBABILITY = 1 / 16
_RANK_CHANGE_PROBABILITY = 1 / 16
_OBLIQUE_PROBABILITY = 1 / 128
_FIRST_SWAP_PROBABILITY = 1 / 16
_LATER_SWAP_PROBABILITY = 1 / 4
_DENSE_PROBABILITY = 1 / 256


class Kind(Enum):
    """An empty report has no other field. An all-zero payload of any length is one."""

    KEY = "key"
    DELTA = "delta"
    FRAME = "frame"  # a key report without a body, where the anchor does not fit
    EMPTY_KEY = "empty key"  # resets the state, and reconstructs zeros
    EMPTY = "empty"  # accepts the prediction

    @property
    def is_key(self) -> bool:
        """Whether a report of this kind decodes alike from any state."""
        return self not in (Kind.DELTA, Kind.EMPTY)


@dataclass(frozen=True)
class Header:
    """The fields before the body.

    Attributes:
        kind: The kind of report.
        frame: That of the state, unless this is a key report.
        step_index: After the report's change.
        rank: See `Layers`.
        is_orthogonal: See `Layers`.
        swaps: Pairs (layer, subband): that layer trades places with the next. The subband
            count stands for all subbands.
    """

    kind: Kind
    frame: Frame = Frame()  # noqa: RUF009
    step_index: int = 0
    rank: int = 1
    is_orthogonal: bool = True
    swaps: tuple[tuple[int, int], ...] = ()

    def update_layers(self, layers: Layers) -> Layers:
        """Return `layers` after this report."""
        order = layers.order.copy()
        for layer, subband in self.swaps:
            columns = slice(None) if subband == order.shape[1] else subband
            order[[layer, layer + 1], columns] = order[[layer + 1, layer], columns]
        return Layers(self.rank, self.is_orthogonal, order)


class DenseSymbols(NamedTuple):
    """A residual in the 3-D DFT of the panel tensor, which does not enter the state.

    Attributes:
        step_change: Its step index less the header's.
        rings: (delay, beam and stream).
        phases: Like `rings`.
    """

    step_change: int
    rings: Array
    phases: Array


class ParsedReport(NamedTuple):
    """The result of `code_report`.

    Attributes:
        header: Its fields.
        start: The state that the report applies to, which a key report creates.
        update: The body, or None in an empty report.
        dense: The dense residual (delay, beam and stream) in the header's steps, if any.
    """

    header: Header
    start: PanelState
    update: Update | None = None
    dense: Complex | None = None


def open_stream(form: Format, data: Array, is_writing: bool, trace: Array = NO_TRACE) -> Stream:
    """Return a stream that writes to the zeroed bytes `data`, or reads from them."""
    features = np.zeros(contexts.FEATURE_COUNT, np.float32)
    return Stream(create_coder(data, is_writing), data, form.model.context_weights, features, trace)


def create_prior(form: Format, state: PanelState, is_key: bool) -> Prior:
    """Return what both ends know about the body of the report after `state`."""
    lattice = form.get_lattice(state.frame, is_key)
    records = state.tracks.records
    return Prior(
        np.ascontiguousarray(records["position"]),
        state.tracks.bases,
        state.forecast,
        list_sources(lattice, records),
        state.birth_basis,
        state.birth_fractions,
        lattice,
        is_key,
        form.is_precoder,
    )


def _code_flag(stream: Stream, probability: float, value: bool) -> bool:
    return bool(code_flag(stream.coder, stream.data, int(probability * TOTAL_FREQUENCY), value))


def _code_choice(stream: Stream, choices: range, value: int) -> int:
    return choices[code_uniform(stream.coder, stream.data, len(choices), value - choices.start)]


def _code_key_fields(stream: Stream, form: Format, header: Header) -> tuple[Frame, int]:
    layout_index = _code_choice(stream, range(len(form.layouts)), header.frame.layout_index)
    counts = form.get_origin_counts(Frame(layout_index))
    if form.is_precoder:
        counts[0] = 1  # a delay is part of the subbands' free phases
    origin = tuple(
        _code_choice(stream, range(count), value)
        for count, value in zip(counts, header.frame.origin, strict=True)
    )
    step_index = 0
    if not (form.is_precoder and form.is_stateless):  # there the step has no effect
        choices = PRECODER_KEY_STEP_INDICES if form.is_precoder else STEP_INDICES
        step_index = _code_choice(stream, choices, header.step_index)
    return Frame(layout_index, origin), step_index


def _code_layer_fields(stream: Stream, form: Format, header: Header, layers: Layers) -> Header:
    layer_count, subband_count, _ = form.shape
    rank = layers.rank
    if not form.is_precoder or layer_count == 1:
        return replace(header, rank=rank)
    if form.auto_rank and (
        header.kind is Kind.KEY or _code_flag(stream, _RANK_CHANGE_PROBABILITY, header.rank != rank)
    ):
        rank = _code_choice(stream, range(1, layer_count + 1), header.rank)
    is_orthogonal = not _code_flag(stream, _OBLIQUE_PROBABILITY, not header.is_orthogonal)
    swaps: list[tuple[int, int]] = []
    while header.kind is Kind.DELTA and len(swaps) < MAX_SWAP_COUNT:
        probability = _LATER_SWAP_PROBABILITY if swaps else _FIRST_SWAP_PROBABILITY
        if not _code_flag(stream, probability, len(swaps) < len(header.swaps)):
            break
        layer, subband = header.swaps[len(swaps)] if header.swaps else (0, 0)
        layer = _code_choice(stream, range(layer_count - 1), layer)
        swaps.append((layer, _code_choice(stream, range(subband_count + 1), subband)))
    return replace(header, rank=rank, is_orthogonal=is_orthogonal, swaps=tuple(swaps))


def code_header(
    stream: Stream, form: Format, state: PanelState, header: Header
) -> tuple[Header, PanelState]:
    """Code the header. Returns it with the state that it applies to."""
    has_content = header.kind not in (Kind.EMPTY, Kind.EMPTY_KEY)
    if form.is_stateless or _code_flag(stream, _KEY_PROBABILITY, header.kind.is_key):
        if not form.is_precoder and _code_flag(stream, 1 / 2, False):
            raise PayloadError("the report codes the receive antennas separately")
        if not _code_flag(stream, 1 - _EMPTY_KEY_PROBABILITY, has_content):
            return Header(Kind.EMPTY_KEY), form.create_state(Frame())
        frame, step_index = _code_key_fields(stream, form, header)
        state = form.create_state(frame)._replace(has_frame=True, step_index=step_index)
        is_frame = header.kind is Kind.FRAME
        if not form.is_stateless and _code_flag(stream, _FRAME_PROBABILITY, is_frame):
            return Header(Kind.FRAME, frame, step_index), state
        header = replace(header, kind=Kind.KEY, frame=frame, step_index=step_index)
    else:
        variances = state.forecast.variances
        contexts.set_state_features(stream.features, state.summary, state.tracks.records, variances)
        if not code_decision(stream, contexts.CONTENT_HEAD, _MIN_EMPTY_PROBABILITY, has_content):
            return Header(Kind.EMPTY), state
        change = code_step_change(stream, header.step_index - state.step_index)
        step_index = state.step_index + change
        if step_index not in STEP_INDICES:
            raise PayloadError(f"the report's step index {step_index} is out of range")
        header = replace(header, kind=Kind.DELTA, frame=state.frame, step_index=step_index)
    return _code_layer_fields(stream, form, header, state.layers), state


def code_report(
    stream: Stream,
    form: Format,
    state: PanelState,
    header: Header = Header(Kind.EMPTY),
    symbols: Symbols | None = None,
    dense: DenseSymbols | None = None,
) -> ParsedReport:
    """Write the report after `state` from the last three arguments, or read it without them."""
    header, start = code_header(stream, form, state, header)
    if header.kind not in (Kind.KEY, Kind.DELTA):
        return ParsedReport(header, start)
    prior = create_prior(form, start, header.kind is Kind.KEY)
    if symbols is None:
        symbols = create_symbols(len(prior.positions), MAX_BIRTH_COUNT, len(prior.birth_basis))
    update = code_body(stream, prior, get_step_size(start.step_index - header.step_index), symbols)
    if not _code_flag(stream, _DENSE_PROBABILITY, dense is not None):
        return ParsedReport(header, start, update)
    if dense is None:
        zeros = np.zeros((form.shape[1], form.shape[0] * form.shape[2]), np.int64)
        dense = DenseSymbols(0, zeros, zeros)
    step_change = _code_choice(stream, DENSE_STEP_CHANGES, dense.step_change)
    values = code_dense_values(stream.coder, stream.data, dense.rings, dense.phases)
    return ParsedReport(header, start, update, values * get_step_size(step_change))
