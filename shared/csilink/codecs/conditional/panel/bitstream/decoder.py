"""From a parsed report, or a missing one, to the next state and the reconstruction."""

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.panel.bitstream.predictor import (
    Forecast,
    compute_forecast,
    compute_inputs,
)
from csilink.codecs.conditional.panel.bitstream.report import (
    Kind,
    ParsedReport,
    code_report,
    open_stream,
)
from csilink.codecs.conditional.panel.bitstream.state import Format, PanelState
from csilink.codecs.conditional.panel.bitstream.syntax import Update
from csilink.codecs.conditional.panel.bitstream.tracks import (
    advance_tracks,
    create_tracks,
    select_surviving_tracks,
    update_bases,
)
from csilink.codecs.conditional.panel.geometry import Atoms
from csilink.errors import PayloadError

_RATE_DECAY = 0.8  # of the summary's leaky means
_MAX_AMPLITUDE = 2.0**30  # steps; keeps every feature finite in float32
_MAX_PREDICTED_SLOTS = 6  # without a report; then a channel fades, and a precoder is held
_FADE = 0.75  # per slot


def _advance_state(form: Format, state: PanelState, update: Update, gain: float) -> PanelState:
    """Apply `update` to the tracks of `state`, whose other fields are already up to date."""
    tracks = create_tracks(len(update.amplitudes), *state.birth_basis.shape)
    for field, previous in zip(tracks, state.tracks, strict=True):
        field[: len(previous)] = previous
    advance_tracks(tracks, gain, update.amplitudes, update.corrections, update.positions)
    if not state.summary["slots_since_report"][0]:
        tracks = select_surviving_tracks(tracks)
    birth_basis = state.birth_basis.copy()
    birth_fractions = update_bases(tracks, birth_basis)
    inputs = compute_inputs(tracks, form.get_lattice(state.frame, False).sizes, state.summary)
    return state._replace(
        tracks=tracks,
        forecast=compute_forecast(tracks, inputs, form.model.predictor_weights),
        birth_basis=birth_basis,
        birth_fractions=birth_fractions,
    )


def _accept_forecast(state: PanelState) -> Update:
    amplitudes = state.forecast.amplitudes
    positions = np.ascontiguousarray(state.tracks.records["position"])
    return Update(positions, amplitudes, np.zeros_like(amplitudes))


def synthesize_tensor(
    form: Format, state: PanelState, update: Update, dense: Complex | None = None
) -> Complex:
    """Return (rx or tracked layer, frequency, port), in the frame and step of `state`."""
    atoms = Atoms.from_positions(update.positions, form.get_sizes(state.frame))
    step = get_step_size(state.step_index)
    panel = atoms.synthesize_panel(update.amplitudes * step)
    if dense is not None:
        panel += np.fft.fftn(dense.reshape(panel.shape) * step, axes=(0, 1, 2), norm="ortho")
    return form.from_panel(panel, state.frame)


def synthesize_forecast(form: Format, state: PanelState) -> Complex:
    """Return the tensor that `state` predicts for the next slot."""
    return synthesize_tensor(form, state, _accept_forecast(state))


def apply_report(form: Format, report: ParsedReport) -> tuple[Complex, PanelState]:
    """Return the tensor of `synthesize_tensor`, and the next state."""
    header, state, update, dense = report
    summary = state.summary.copy()
    fields = summary[0]
    step_change = 0
    if update is None:
        update = _accept_forecast(state)
    else:
        step_change = header.step_index - state.step_index
        layers = header.update_layers(state.layers)
        state = state._replace(step_index=header.step_index, layers=layers)
    gain = get_step_size(-step_change)
    stored_amplitude = np.sqrt(state.tracks.records["energy"].max(initial=0)) * gain
    if max(abs(update.amplitudes.view(float)).max(initial=0), stored_amplitude) > _MAX_AMPLITUDE:
        raise PayloadError(f"the report makes an amplitude exceed {_MAX_AMPLITUDE:g} steps")
    if header.kind in (Kind.DELTA, Kind.EMPTY):
        birth_count = len(update.amplitudes) - len(update.corrections)
        is_empty = header.kind is Kind.EMPTY
        fields["age"] += 1
        fields["slots_since_report"] = 0
        fields["step_change"] = step_change
        fields["birth_rate"] = birth_count + _RATE_DECAY * (fields["birth_rate"] - birth_count)
        fields["empty_rate"] = is_empty + _RATE_DECAY * (fields["empty_rate"] - is_empty)
    state = state._replace(summary=summary)
    return synthesize_tensor(form, state, update, dense), _advance_state(form, state, update, gain)


def decode_payload(form: Format, payload: bytes, state: PanelState) -> tuple[Complex, PanelState]:
    """Parse and apply a report. Any bytes give a finite result or a `PayloadError`."""
    data = np.frombuffer(payload, np.uint8).copy()
    return apply_report(form, code_report(open_stream(form, data, is_writing=False), form, state))


def _fade_forecast(state: PanelState) -> Forecast:
    """Turn each track's forecast by its Doppler rotation and shrink it, in exact arithmetic."""
    amplitudes = state.forecast.amplitudes
    rotations = state.tracks.records["rotation"][:, None]
    faded = np.empty_like(amplitudes)
    faded.real = (amplitudes.real * rotations.real - amplitudes.imag * rotations.imag) * _FADE
    faded.imag = (amplitudes.real * rotations.imag + amplitudes.imag * rotations.real) * _FADE
    return state.forecast._replace(amplitudes=faded)


def skip_report(form: Format, state: PanelState) -> tuple[Complex, PanelState]:
    """Return the predicted tensor and the next state, for a report that did not arrive."""
    update = _accept_forecast(state)
    tensor = synthesize_tensor(form, state, update)
    summary = state.summary.copy()
    summary["age"] += 1
    if summary["slots_since_report"][0] >= _MAX_PREDICTED_SLOTS:
        forecast = state.forecast if form.is_precoder else _fade_forecast(state)
        return tensor, state._replace(summary=summary, forecast=forecast)
    summary["slots_since_report"] += 1
    return tensor, _advance_state(form, state._replace(summary=summary), update, 1.0)
