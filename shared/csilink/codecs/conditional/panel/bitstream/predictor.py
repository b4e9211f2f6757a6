"""Predicting each track's next amplitude, and the variance of its correction.

A prediction is the last amplitude, turned by the track's Doppler rotation, plus a weighted sum of
terms from its history. A track network summarises the history over all streams. A component
network then gives the weights and the variance for each vector of the track's basis. No input
changes if a track's phase is turned. Training reads `compute_inputs` too.
"""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import (
    multiply_complex,
    normalize_phasor,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.conditional.bitstream.network import apply_layer
from csilink.codecs.conditional.panel.bitstream.bases import (
    add_component,
    compute_energy,
    compute_inner_product,
    project_vector,
)
from csilink.codecs.conditional.panel.bitstream.contexts import LEAKY_SLOPE, compress_energy
from csilink.codecs.conditional.panel.bitstream.rings import to_variance
from csilink.codecs.conditional.panel.bitstream.tracks import (
    AMPLITUDE_LAG_COUNT,
    AMPLITUDE_MEAN,
    CORRECTION,
    CORRECTION_SUM,
    LAG_COUNT,
    Tracks,
)
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.codecs.conditional.panel.jit import Record, jit_helper, jit_inline_helper
from csilink.codecs.jit import jit_exact
from csilink.codecs.jit.simd import round_up_to_lanes

TERM_COUNT = 14  # after the base, which has the fixed weight 1
TRACK_FEATURE_COUNT = 80
EMBEDDING_SIZE = 32
COMPONENT_FEATURE_COUNT = 22
VARIANCE_OUTPUT = 2 * TERM_COUNT  # after the real and imaginary parts of the weights
MOVE_OUTPUT = VARIANCE_OUTPUT + 1  # of a track's first component
TRACK_LAYERS = ((TRACK_FEATURE_COUNT, 64), (64, EMBEDDING_SIZE))
COMPONENT_LAYERS = ((EMBEDDING_SIZE + COMPONENT_FEATURE_COUNT, 48), (48, 48), (48, 32))
_MAX_GROWTH = 2.0  # of a prediction's energy over the track's recent energy

# Term 0 is the base, and terms 1 to 5 are the older amplitudes less the base.
_CORRECTION_TERM = 6
_SUM_TERM = 8
_MEAN_TERM = 10
_HOLD_TERM = 12
_REGRESSION_TERM = 13
_GAIN_TERM = 14
_DESCRIBED_TERMS = (0, 1, 3, 6, 7, 8, 9, 10, 11, 13)  # whose energy is a component feature
_COMPARED_TERMS = (1, 8, 11)  # whose phase is one too

SUMMARY = np.dtype(
    [
        ("age", np.int64),  # slots since the key report
        ("slots_since_report", np.int64),
        ("step_change", np.int64),
        ("birth_rate", np.float64),  # leaky means per report
        ("empty_rate", np.float64),
    ]
)
_NEIGHBORHOOD = np.dtype(
    [
        ("weight", np.float64),
        ("energy", np.float64),
        ("correction_energy", np.float64),
        ("recent_correction_energy", np.float64),
        ("lag_energy", np.float64),
        ("lag_product", np.complex128),
    ]
)


class Forecast(NamedTuple):
    """What a state expects of the next report.

    Attributes:
        amplitudes: (track, stream), in steps.
        variances: (track, component) of the corrections, in squared steps.
        move_log_odds: (track,) that the position changes.
    """

    amplitudes: Complex
    variances: Array
    move_log_odds: Array


class PredictorInputs(NamedTuple):
    """The networks' inputs. Sample axes are padded to whole vectors.

    Attributes:
        track_features: (feature, track).
        component_features: (EMBEDDING_SIZE zeros and then feature, track x component).
        terms: (track, base and term, component), in each track's basis.
    """

    track_features: Array
    component_features: Array
    terms: Complex


@jit_inline_helper
def _add_neighbor(total: Record, part: Record, weight: float) -> None:
    total["weight"] += weight
    total["energy"] += weight * part["energy"]
    total["correction_energy"] += weight * part["correction_energy"]
    total["recent_correction_energy"] += weight * part["recent_correction_energy"]
    total["lag_energy"] += weight * part["lag_energy"]
    total["lag_product"] += scale_complex(part["lag_product"], weight)


@jit_helper
def _sum_neighborhoods(tracks: Tracks, sizes: Array) -> Array:
    """Return each track's sums over the others, weighted by proximity, and then the total."""
    track_count = len(tracks.records)
    parts = np.zeros(track_count, _NEIGHBORHOOD)
    sums = np.zeros(track_count + 1, _NEIGHBORHOOD)
    for index in range(track_count):
        record = tracks.records[index]
        part = parts[index]
        part["energy"] = record["energy"]
        part["lag_energy"] = record["lag_energies"][0]
        part["lag_product"] = record["lag_products"][0]
        part["recent_correction_energy"] = compute_energy(tracks.history[index, CORRECTION])
        for component in tracks.components[index]:
            part["correction_energy"] += component["correction_energy"]
        _add_neighbor(sums[track_count], part, 1.0)
        for other in range(index):
            divisor = 1.0
            for axis in range(AXIS_COUNT):
                distance = abs(record["position"][axis] - tracks.records[other]["position"][axis])
                distance = min(distance, abs(sizes[axis] - distance))
                divisor *= 1 + (6.0 if axis == 0 else 2.0) * distance * distance
            _add_neighbor(sums[index], parts[other], 1 / divisor)
            _add_neighbor(sums[other], part, 1 / divisor)
    return sums


@jit_helper
def _solve_normal_equations(normal_matrix: Complex, rotation: complex) -> Complex:
    """Return the autoregression's weights less the base's, with a ridge towards the base."""
    matrix = normal_matrix.copy()
    ridge = 1 + 1e-5 * matrix[0, 0].real
    for row in range(LAG_COUNT):
        matrix[row, LAG_COUNT] -= multiply_complex(matrix[row, 0], rotation)
        matrix[row, row] += ridge
    for pivot in range(LAG_COUNT):
        scale = 1 / max(matrix[pivot, pivot].real, ridge / 2)
        for column in range(pivot, LAG_COUNT + 1):
            matrix[pivot, column] = scale_complex(matrix[pivot, column], scale)
        for row in range(LAG_COUNT):
            if row != pivot:
                factor = matrix[row, pivot]
                for column in range(pivot, LAG_COUNT + 1):
                    matrix[row, column] -= multiply_complex(factor, matrix[pivot, column])
    return matrix[:, LAG_COUNT].copy()


@jit_helper
def _compute_terms(record: Record, history: Complex, basis: Complex, terms: Complex) -> None:
    """Fill `terms` (term, component)."""
    rotation = record["rotation"]
    weights = _solve_normal_equations(record["normal_matrix"], rotation)
    for component in range(len(basis)):
        amplitude = project_vector(basis, component, history[0])
        base = multiply_complex(rotation, amplitude)
        terms[0, component] = base
        terms[_HOLD_TERM, component] = amplitude - base
        regression = multiply_complex(weights[0], amplitude)
        phasor = rotation
        for lag in range(1, AMPLITUDE_LAG_COUNT):
            terms[lag, component] = 0
            if lag <= record["age"]:
                older = project_vector(basis, component, history[lag])
                phasor = multiply_complex(phasor, rotation)
                terms[lag, component] = multiply_complex(phasor, older) - base
                if lag < LAG_COUNT:
                    regression += multiply_complex(weights[lag], older)
        terms[_REGRESSION_TERM, component] = regression
        phasor = rotation
        for index in range(2):
            correction = project_vector(basis, component, history[CORRECTION + index])
            terms[_CORRECTION_TERM + index, component] = multiply_complex(phasor, correction)
            phasor = multiply_complex(phasor, rotation)
            total = project_vector(basis, component, history[CORRECTION_SUM + index])
            terms[_SUM_TERM + index, component] = multiply_complex(
                rotation, scale_complex(total, 0.5)
            )
            mean = project_vector(basis, component, history[AMPLITUDE_MEAN + index])
            terms[_MEAN_TERM + index, component] = multiply_complex(rotation, mean) - base
    # The gain term is the base, scaled down for a strong track that hardly changes.
    change = compute_energy(terms[1]) + compute_energy(terms[_SUM_TERM]) + 1
    scale = math.sqrt(change / (change + compute_energy(terms[0])))
    for component in range(len(basis)):
        terms[_GAIN_TERM, component] = scale_complex(terms[0, component], scale)


@jit_inline_helper
def _set_pair(features: Array, index: int, value: complex) -> int:
    """Store a complex feature, with small values magnified. Returns the next index."""
    scale = 1 / math.sqrt(math.sqrt(squared_magnitude(value)) + 0.02)
    features[index] = value.real * scale
    features[index + 1] = value.imag * scale
    return index + 2


@jit_helper
def _describe_track(
    record: Record, terms: Complex, near: Record, total: Record, summary: Record, features: Array
) -> None:
    back = record["rotation"].conjugate()
    base_energy = compute_energy(terms[0])
    index = 0
    for term in range(1, _GAIN_TERM):
        energy = compute_energy(terms[term])
        features[index] = compress_energy(energy)
        scale = 1 / math.sqrt((base_energy + 0.5) * (energy + 0.5))
        overlap = scale_complex(compute_inner_product(terms[0], terms[term]), scale)
        features[index + 1] = overlap.real
        features[index + 2] = overlap.imag
        index += 3
    phasor = back
    for lag in range(LAG_COUNT):
        energy = record["lag_energies"][lag]
        deviation = multiply_complex(record["lag_products"][lag], phasor) - energy
        index = _set_pair(features, index, scale_complex(deviation, 1 / (energy + 0.5)))
        phasor = multiply_complex(phasor, back)
    for sums in (near, total):
        deviation = multiply_complex(sums["lag_product"], back) - sums["lag_energy"]
        index = _set_pair(features, index, scale_complex(deviation, 1 / (sums["lag_energy"] + 0.5)))
    index = _set_pair(features, index, back - 1)
    error = scale_complex(record["rotation_error"], 1 / (record["energy"] + 1))
    index = _set_pair(features, index, error)
    for term in (2, _REGRESSION_TERM):
        scale = 1 / math.sqrt(
            (compute_energy(terms[1]) + 0.5) * (compute_energy(terms[term]) + 0.5)
        )
        overlap = compute_inner_product(terms[1], terms[term])
        index = _set_pair(features, index, scale_complex(overlap, scale))
    coherence = math.sqrt(squared_magnitude(total["lag_product"])) / (total["lag_energy"] + 1e-9)
    energies = (
        base_energy,
        record["energy"],
        record["energy_at_move"],
        near["weight"],
        near["energy"],
        near["correction_energy"],
        near["recent_correction_energy"],
        total["weight"] / 16,
        total["energy"] / total["weight"],
        4 * total["correction_energy"] / total["weight"],
        4 * total["recent_correction_energy"] / total["weight"],
        64 * max(1 - coherence, 0.0),
        float(min(record["age"], 40)),
        float(min(record["slots_since_correction"], 40)),
        float(min(record["slots_since_move"], 40)),
        float(min(summary["age"], 40)),
        float(summary["slots_since_report"]),
        summary["birth_rate"],
        float(terms.shape[1]),
    )
    for energy in energies:
        features[index] = compress_energy(energy)
        index += 1
    features[index] = summary["empty_rate"]
    features[index + 1] = min(max(summary["step_change"], -8), 8) / 4


@jit_helper
def _describe_component(component: Record, terms: Complex, features: Array) -> int:
    """Fill the features that depend on one component's `terms`. Returns the next index."""
    index = 0
    for term in _DESCRIBED_TERMS:
        features[index] = compress_energy(squared_magnitude(terms[term]))
        index += 1
    for term in _COMPARED_TERMS:
        product = (squared_magnitude(terms[0]) + 0.25) * (squared_magnitude(terms[term]) + 0.25)
        overlap = multiply_complex(terms[0].conjugate(), terms[term])
        overlap = scale_complex(overlap, 1 / math.sqrt(product))
        features[index] = overlap.real
        features[index + 1] = overlap.imag
        index += 2
    features[index] = compress_energy(component["amplitude_energy"])
    features[index + 1] = compress_energy(4 * component["recent_correction_energy"])
    features[index + 2] = compress_energy(4 * component["correction_energy"])
    features[index + 3] = compress_energy(float(min(component["slots_since_correction"], 40)))
    return index + 4


@jit_exact
def compute_inputs(tracks: Tracks, sizes: Array, summary: Array) -> PredictorInputs:
    """Update each track's rotation in place, and describe it. `summary` is (1,) of `SUMMARY`."""
    track_count, stream_count, block_size = tracks.bases.shape
    track_features = np.zeros((TRACK_FEATURE_COUNT, round_up_to_lanes(track_count)), np.float32)
    sample_count = round_up_to_lanes(track_count * stream_count)
    component_features = np.zeros((COMPONENT_LAYERS[0][0], sample_count), np.float32)
    terms = np.empty((track_count, 1 + TERM_COUNT, stream_count), np.complex128)
    sums = _sum_neighborhoods(tracks, sizes)
    total: Record = sums[track_count]
    for index in range(track_count):
        record = tracks.records[index]
        near = sums[index]
        prior = scale_complex(near["lag_product"], 1 / (near["lag_energy"] + 4))
        prior += scale_complex(total["lag_product"], 0.25 / (total["lag_energy"] + 4))
        record["rotation"] = normalize_phasor(record["lag_products"][0] + prior)
        _compute_terms(record, tracks.history[index], tracks.bases[index], terms[index])
        _describe_track(record, terms[index], near, total, summary[0], track_features[:, index])
        for stream in range(stream_count):
            features = component_features[EMBEDDING_SIZE:, index * stream_count + stream]
            component = tracks.components[index, stream]
            offset = _describe_component(component, terms[index, :, stream], features)
            features[offset] = compress_energy(float(stream % block_size))
            features[offset + 1] = stream // block_size / 2
    return PredictorInputs(track_features, component_features, terms)


@jit_exact
def compute_forecast(tracks: Tracks, inputs: PredictorInputs, weights: Array) -> Forecast:
    """Run both networks. `weights` holds each layer's (1 + input, output), the biases first."""
    track_count, stream_count, _ = tracks.bases.shape
    values = inputs.track_features
    for input_count, output_count in TRACK_LAYERS:
        values = apply_layer(values, weights, output_count, LEAKY_SLOPE)
        weights = weights[(1 + input_count) * output_count :]
    outputs = inputs.component_features
    for feature in range(EMBEDDING_SIZE):
        for index in range(track_count):
            for stream in range(stream_count):
                outputs[feature, index * stream_count + stream] = values[feature, index]
    for layer, (input_count, output_count) in enumerate(COMPONENT_LAYERS):
        slope = LEAKY_SLOPE if layer + 1 < len(COMPONENT_LAYERS) else 1.0
        outputs = apply_layer(outputs, weights, output_count, slope)
        weights = weights[(1 + input_count) * output_count :]

    amplitudes = np.zeros((track_count, stream_count), np.complex128)
    variances = np.empty((track_count, stream_count))
    move_log_odds = np.empty(track_count)
    for index in range(track_count):
        amplitude = amplitudes[index]
        for stream in range(stream_count):
            output = outputs[:, index * stream_count + stream]
            value = inputs.terms[index, 0, stream]
            for term in range(TERM_COUNT):
                weight = complex(np.float64(output[2 * term]), np.float64(output[2 * term + 1]))
                value += multiply_complex(weight, inputs.terms[index, 1 + term, stream])
            add_component(amplitude, tracks.bases[index], stream, value)
            variances[index, stream] = to_variance(np.float64(output[VARIANCE_OUTPUT]))
        move_log_odds[index] = outputs[MOVE_OUTPUT, index * stream_count]
        recent = max(tracks.records[index]["energy"], compute_energy(tracks.history[index, 0]))
        excess = compute_energy(amplitude) / (_MAX_GROWTH * recent + 1e-9)
        if excess > 1:
            for stream in range(stream_count):
                amplitude[stream] = scale_complex(amplitude[stream], 1 / math.sqrt(excess))
    return Forecast(amplitudes, variances, move_log_odds)
