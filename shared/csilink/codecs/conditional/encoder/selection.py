"""Choosing a report: empty, delta or key, and with or without an offset update."""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.atoms import synthesize_matrix
from csilink.codecs.conditional.bitstream.decoder import State
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.bitstream.exact import get_step_size
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.bitstream.offsets import NO_OFFSET_UPDATES, apply_offsets
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.array_estimation import encode_key
from csilink.codecs.conditional.encoder.candidates import Candidate, CandidateEncoder, select_best
from csilink.codecs.conditional.encoder.observation import Observation, compute_squared_norm
from csilink.codecs.conditional.encoder.offset_estimation import estimate_offset_updates


def _list_offset_updates(encoder: CandidateEncoder, predicted: Complex) -> list[Array]:
    """Return no update, and those that explain much of the prediction error.

    Until a radio has needed one, only a gross error counts: a steady rotation of the phase is
    Doppler shift, which the tracks predict at no cost.
    """
    observation, domain, state = encoder.observation, encoder.domain, encoder.state
    target = observation.target_distortion
    error = encoder.initial_distortion - observation.noise_energy
    min_error = constants.MIN_FIRST_OFFSET_NMSE * observation.signal_energy
    if not len(state.tracks) or error < (target if len(state.offsets) else min_error):
        return [NO_OFFSET_UPDATES]
    x = apply_offsets(observation.align_estimate(domain), state.offsets, inverse=True)
    predicted = domain.from_coefficients(predicted)
    weight = float(state.offsets[0]["gain"]) ** 2 if len(state.offsets) else 1.0
    noise_energy = observation.noise_energy / weight
    target /= weight
    options = [(NO_OFFSET_UPDATES, compute_squared_norm(x - predicted) - noise_energy)]
    for per_antenna in (False, True)[: min(x.shape[1], 2)]:
        updates, error = estimate_offset_updates(
            x, predicted, state.tracks, per_antenna, constants.MIN_GAIN_ERROR_RATIO * target
        )
        error -= noise_energy
        max_ratio = constants.FIRST_OFFSET_ERROR_RATIO
        if len(state.offsets) >= len(updates):
            max_ratio = constants.REPEATED_OFFSET_ERROR_RATIO
        if error < max_ratio * options[-1][1]:
            options.append((updates, error))
        if error < constants.SUFFICIENT_OFFSET_ERROR_RATIO * target:
            break
    max_error = constants.MAX_OFFSET_ERROR_RATIO * max(options[-1][1], target)
    return [updates for updates, error in options if error <= max_error]


def _search_deltas(encoder: CandidateEncoder) -> list[Candidate]:
    """Return reports that build on the tracks, unless the channel has left their scale."""
    observation = encoder.observation
    header = encoder.state.header
    max_energy = (
        constants.MAX_ENERGY_IN_STEPS * encoder.weight * get_step_size(header.step_index) ** 2
    )
    min_energy = encoder.initial_distortion / constants.MAX_PREDICTION_NMSE
    if not min_energy <= observation.energy <= max_energy:
        return []
    return encoder.search_step_size(header.step_index, header.on_grid, observation.max_bits)


def _is_renewal_due(state: State) -> bool:
    """Return whether to test if a key report would give a much smaller state."""
    age = state.header.age + 1
    is_power_of_two = age & (age - 1) == 0
    return age % constants.RENEWAL_INTERVAL == 0 or (bool(state.header.on_grid) and is_power_of_two)


def _is_expensive(state: State, delta: Candidate) -> bool:
    """Return whether `delta` is as long as a key report for the established tracks might be."""
    tracks = state.tracks
    is_established = tracks["age"] >= min(state.header.age, 2)
    strong_count = int(np.count_nonzero(is_established & (abs(tracks["prediction"]) > 1)))
    return delta.bits >= constants.MIN_KEY_BITS_PER_TRACK * (
        strong_count + constants.KEY_HEADER_TRACKS
    )


def _is_renewal_profitable(delta: Candidate, key: Candidate, saving: float, horizon: int) -> bool:
    """Return whether `key` repays its length by `saving` that part of the next deltas' bits."""
    is_as_accurate = key.distortion_ratio <= max(delta.distortion_ratio, 1)
    return saving > 0 and is_as_accurate and key.bits < delta.bits * (1 + horizon * saving)


def _choose_key_or_delta(
    observation: Observation, domain: Domain, model: Model, state: State, delta: Candidate
) -> Candidate:
    """Compare `delta` with a key report, which may drop stale tracks or describe the array anew."""
    key = encode_key(observation, domain, model, state.description)
    if key.bits > observation.max_bits:
        return delta
    if (state.header.age + 1) % constants.RENEWAL_INTERVAL == 0:
        new_key = encode_key(observation, domain, model)
        saving = 1 - constants.NEW_DESCRIPTION_PENALTY * new_key.bits / key.bits
        if _is_renewal_profitable(delta, new_key, saving, constants.RENEWAL_INTERVAL):
            return new_key
    track_count = len(delta.fields.corrections) + len(delta.fields.births)
    saving = 1 - constants.BLOATED_TRACK_RATIO * len(key.fields.births) / max(track_count, 1)
    if _is_renewal_profitable(delta, key, saving, constants.RENEWAL_HORIZON):
        return key
    return select_best(observation, [delta, key])


def _encode_key_after_noise(
    observation: Observation, domain: Domain, model: Model, state: State
) -> Candidate | None:
    """Return a key report if the last delta's births outnumber all that this slot needs.

    They then fitted noise, and would cost bits in every later report.
    """
    birth_count = state.header.birth_count
    if state.header.age == 0 or birth_count <= len(state.tracks) - birth_count:
        return None
    key = encode_key(observation, domain, model, state.description)
    is_acceptable = key.distortion_ratio <= 1 and key.bits <= observation.max_bits
    is_much_smaller = constants.BLOATED_TRACK_RATIO / 2 * len(key.fields.births) < birth_count
    is_long = birth_count * constants.MIN_KEY_BITS_PER_TRACK > key.bits
    return key if is_acceptable and is_much_smaller and is_long else None


def find_report(observation: Observation, domain: Domain, model: Model, state: State) -> Candidate:
    """Return the best report that the search finds. `domain` has the default description."""
    null_runs = state.description.null_runs
    is_described = not any(observation.h[first : first + count].any() for first, count in null_runs)
    own_observation = observation.exclude_null_runs(null_runs if is_described else ())
    own_domain = domain.with_description(state.description)
    step_size = get_step_size(state.header.step_index)
    predicted = synthesize_matrix(
        own_domain.grid, state.tracks, state.tracks["prediction"], step_size
    )
    encoder = CandidateEncoder(own_observation, own_domain, model, state, predicted)
    empty = encoder.encode_empty()
    if state.is_initial or not observation.energy or not is_described:
        key = encode_key(observation, domain, model)
        return key if key.bits <= observation.max_bits else empty
    if key_after_noise := _encode_key_after_noise(observation, domain, model, state):
        return key_after_noise
    if empty.distortion_ratio <= 1:
        return empty
    candidates = [empty]
    min_error = np.inf
    for updates in _list_offset_updates(encoder, predicted):
        if len(updates):
            encoder = CandidateEncoder(
                own_observation, own_domain, model, state, predicted, updates
            )
        candidates += _search_deltas(encoder)
        min_error = min(min_error, encoder.initial_distortion - observation.noise_energy)
    delta = select_best(observation, candidates)
    is_poor = min_error > constants.POOR_PREDICTION_NMSE * observation.signal_energy
    must_meet_target = observation.max_bits == np.inf and not observation.noise_variance
    is_missed = must_meet_target and delta.distortion_ratio > 1
    if is_poor or is_missed or _is_renewal_due(state) or _is_expensive(state, delta):
        return _choose_key_or_delta(observation, domain, model, state, delta)
    return delta
