"""Tracks, and how a report updates them. Amplitudes are in units of the quantizer's step."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import (
    multiply_complex,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.conditional.panel.bitstream.bases import (
    add_outer_product,
    compute_energy,
    compute_inner_product,
    project_vector,
    refine_basis,
)
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import Record, jit_helper
from csilink.codecs.jit import jit_exact

MAX_TRACK_COUNT = 256
LAG_COUNT = 4  # of the autocorrelation, and of the least-squares predictor

# The stream vectors of a track's history. The sums and means turn with its Doppler rotation.
AMPLITUDE_LAG_COUNT = 6  # rows 0 to 5 are the latest amplitudes, newest first
CORRECTION = 6  # and the one before it
CORRECTION_SUM = 8  # one for each of _SUM_DECAYS
AMPLITUDE_MEAN = 10  # one for each of _MEAN_DECAYS
HISTORY_LENGTH = 12
_SUM_DECAYS = (0.75, 0.95)
_MEAN_DECAYS = (0.75, 0.92)

_LAG_DECAY = 0.85
_NORMAL_MATRIX_DECAY = 0.94
_COVARIANCE_DECAY = 0.94
_CORRECTION_WEIGHT = 4.0  # of a correction in a track's covariance, relative to an amplitude
_PRIOR_ENERGY = 3.0  # of the covariance of all tracks in that of one, in squared steps
_DROP_ENERGY = 0.12  # squared steps

TRACK = np.dtype(
    [
        ("position", np.float64, (AXIS_COUNT,)),
        ("age", np.int64),
        ("slots_since_correction", np.int64),
        ("slots_since_move", np.int64),
        ("energy", np.float64),  # leaky mean
        ("energy_at_move", np.float64),  # when the position was last coded
        ("rotation", np.complex128),  # Doppler phasor per slot
        ("rotation_error", np.complex128),  # leaky sum of prediction^H correction
        ("lag_products", np.complex128, (LAG_COUNT,)),  # leaky sums of x(t - lag)^H x(t)
        ("lag_energies", np.float64, (LAG_COUNT,)),  # their normalisers
        ("normal_matrix", np.complex128, (LAG_COUNT, LAG_COUNT + 1)),  # last column: right side
    ]
)
COMPONENT = np.dtype(
    [
        ("amplitude_energy", np.float64),  # leaky means along one basis vector
        ("recent_correction_energy", np.float64),
        ("correction_energy", np.float64),
        ("slots_since_correction", np.int64),
    ]
)


class Tracks(NamedTuple):
    """The tracks of one state, oldest first.

    Attributes:
        records: (track,) of `TRACK`.
        history: (track, HISTORY_LENGTH, stream).
        covariances: (track, stream, block size), leaky sums over amplitudes and corrections.
        bases: (track, stream, block size), in which the next corrections are coded.
        components: (track, stream) of `COMPONENT`.
    """

    records: Array
    history: Complex
    covariances: Complex
    bases: Complex
    components: Array


def create_tracks(track_count: int, stream_count: int, block_size: int) -> Tracks:
    """Return tracks that are all zero."""
    return Tracks(
        np.zeros(track_count, TRACK),
        np.zeros((track_count, HISTORY_LENGTH, stream_count), complex),
        np.zeros((track_count, stream_count, block_size), complex),
        np.zeros((track_count, stream_count, block_size), complex),
        np.zeros((track_count, stream_count), COMPONENT),
    )


@jit_helper
def _scale_matrix(matrix: Complex, factor: float) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            matrix[row, column] = scale_complex(matrix[row, column], factor)


@jit_helper
def _rescale_track(tracks: Tracks, index: int, gain: float) -> None:
    """Convert a track to a step that is `gain` times smaller."""
    record = tracks.records[index]
    power_gain = gain * gain
    _scale_matrix(tracks.history[index], gain)
    _scale_matrix(tracks.covariances[index], power_gain)
    for component in tracks.components[index]:
        component["amplitude_energy"] *= power_gain
        component["recent_correction_energy"] *= power_gain
        component["correction_energy"] *= power_gain
    record["energy"] *= power_gain
    record["energy_at_move"] *= power_gain
    record["rotation_error"] = scale_complex(record["rotation_error"], power_gain)
    matrix = record["normal_matrix"]
    for lag in range(LAG_COUNT):
        record["lag_products"][lag] = scale_complex(record["lag_products"][lag], power_gain)
        record["lag_energies"][lag] *= power_gain
        for column in range(LAG_COUNT + 1):
            matrix[lag, column] = scale_complex(matrix[lag, column], power_gain)


@jit_helper
def _push_history(
    history: Complex, rotation: complex, amplitude: Complex, correction: Complex
) -> None:
    for stream in range(len(amplitude)):
        for lag in range(AMPLITUDE_LAG_COUNT - 1, 0, -1):
            history[lag, stream] = history[lag - 1, stream]
        history[0, stream] = amplitude[stream]
        history[CORRECTION + 1, stream] = history[CORRECTION, stream]
        history[CORRECTION, stream] = correction[stream]
        for index in range(2):
            total = multiply_complex(rotation, history[CORRECTION_SUM + index, stream])
            total = scale_complex(total, _SUM_DECAYS[index]) + correction[stream]
            history[CORRECTION_SUM + index, stream] = total
            mean = multiply_complex(rotation, history[AMPLITUDE_MEAN + index, stream])
            mean = amplitude[stream] + scale_complex(mean - amplitude[stream], _MEAN_DECAYS[index])
            history[AMPLITUDE_MEAN + index, stream] = mean


@jit_helper
def _update_correlations(record: Record, history: Complex) -> None:
    energy = compute_energy(history[0])
    for lag in range(min(record["age"], LAG_COUNT)):
        product = compute_inner_product(history[lag + 1], history[0])
        decayed = scale_complex(record["lag_products"][lag], _LAG_DECAY)
        record["lag_products"][lag] = decayed + product
        mean_energy = (energy + compute_energy(history[lag + 1])) / 2
        record["lag_energies"][lag] = _LAG_DECAY * record["lag_energies"][lag] + mean_energy
    if record["age"] >= LAG_COUNT:
        matrix = record["normal_matrix"]
        for row in range(LAG_COUNT):
            for column in range(LAG_COUNT + 1):
                other = history[(column + 1) % (LAG_COUNT + 1)]
                decayed = scale_complex(matrix[row, column], _NORMAL_MATRIX_DECAY)
                matrix[row, column] = decayed + compute_inner_product(history[row + 1], other)


@jit_exact
def advance_tracks(
    tracks: Tracks, gain: float, amplitudes: Complex, corrections: Complex, positions: Array
) -> None:
    """Append one slot to the history of `tracks`, in place.

    Args:
        tracks: Copies of the previous state's tracks, followed by an all-zero one for each birth.
        gain: The previous step over the new one.
        amplitudes: (track, stream), reconstructed.
        corrections: (previous track, stream), the amplitudes less their predictions.
        positions: (track, axis), after the moves.
    """
    for index in range(len(amplitudes)):
        record = tracks.records[index]
        history = tracks.history[index]
        covariance = tracks.covariances[index]
        amplitude = amplitudes[index]
        energy = compute_energy(amplitude)
        if index < len(corrections):
            if gain != 1:
                _rescale_track(tracks, index, gain)
            correction = corrections[index]
            correction_energy = compute_energy(correction)
            record["age"] += 1
            record["slots_since_move"] += 1
            record["slots_since_correction"] += 1
            record["energy"] += 0.25 * (energy - record["energy"])
            error = compute_inner_product(amplitude, correction) - correction_energy
            record["rotation_error"] = scale_complex(record["rotation_error"], _LAG_DECAY) + error
            _push_history(history, record["rotation"], amplitude, correction)
            _update_correlations(record, history)
            _scale_matrix(covariance, _COVARIANCE_DECAY)
            add_outer_product(covariance, amplitude, 1 - _COVARIANCE_DECAY)
            if correction_energy > 0:
                record["slots_since_correction"] = 0
                add_outer_product(
                    covariance, correction, _CORRECTION_WEIGHT * (1 - _COVARIANCE_DECAY)
                )
        else:
            record["energy"] = energy
            record["energy_at_move"] = energy
            for stream in range(len(amplitude)):
                history[0, stream] = amplitude[stream]
                history[AMPLITUDE_MEAN, stream] = amplitude[stream]
                history[AMPLITUDE_MEAN + 1, stream] = amplitude[stream]
            add_outer_product(covariance, amplitude, 0.25)
        for axis in range(AXIS_COUNT):
            if record["position"][axis] != positions[index, axis]:
                record["position"][axis] = positions[index, axis]
                record["slots_since_move"] = 0
                record["energy_at_move"] = energy


@jit_exact
def update_bases(tracks: Tracks, birth_basis: Complex) -> Array:
    """Refine each track's basis, and `birth_basis`, in place.

    Returns:
        The fraction of a birth's energy that is expected along each vector of `birth_basis`.
    """
    stream_count, block_size = birth_basis.shape
    prior = np.zeros((stream_count, block_size), np.complex128)
    for stream in range(stream_count):
        prior[stream, stream % block_size] = 0.25 / stream_count
    for index in range(len(tracks.records)):
        weight = 1 / (tracks.records[index]["energy"] + 2)
        for stream in range(stream_count):
            for column in range(block_size):
                value = tracks.covariances[index, stream, column]
                prior[stream, column] += scale_complex(value, weight)
    trace = 0.0
    for stream in range(stream_count):
        trace += prior[stream, stream % block_size].real
    fractions = refine_basis(birth_basis, prior, 2)
    for stream in range(stream_count):
        fractions[stream] /= trace

    covariance = np.empty((stream_count, block_size), np.complex128)
    for index in range(len(tracks.records)):
        record = tracks.records[index]
        basis = tracks.bases[index]
        is_new = record["age"] == 0
        if is_new or record["slots_since_correction"] % 4 == 0:
            for stream in range(stream_count):
                for column in range(block_size):
                    value = scale_complex(prior[stream, column], _PRIOR_ENERGY / trace)
                    covariance[stream, column] = tracks.covariances[index, stream, column] + value
                    if is_new:
                        basis[stream, column] = birth_basis[stream, column]
            refine_basis(basis, covariance, 3 if is_new else 1)
        rate = 1 / min(record["age"] + 1, 12)
        for stream in range(stream_count):
            component = tracks.components[index, stream]
            energy = squared_magnitude(project_vector(basis, stream, tracks.history[index, 0]))
            component["amplitude_energy"] += rate * (energy - component["amplitude_energy"])
            correction = project_vector(basis, stream, tracks.history[index, CORRECTION])
            energy = squared_magnitude(correction)
            component["correction_energy"] += rate * (energy - component["correction_energy"])
            recent = component["recent_correction_energy"]
            component["recent_correction_energy"] = recent + 0.3 * (energy - recent)
            component["slots_since_correction"] += 1
            if is_new or energy > 0.25:
                component["slots_since_correction"] = 0
    return fractions


def select_surviving_tracks(tracks: Tracks) -> Tracks:
    """Drop the tracks that have faded, and the weakest beyond `MAX_TRACK_COUNT`."""
    energies = tracks.records["energy"]
    indices = np.flatnonzero(energies >= _DROP_ENERGY)
    if len(indices) > MAX_TRACK_COUNT:
        indices = np.sort(np.argsort(-energies, kind="stable")[:MAX_TRACK_COUNT])
    if len(indices) == len(energies):
        return tracks
    return Tracks(*(field[indices] for field in tracks))
