"""Predicting each track's next amplitude, and the size of its error, with one small network.

The prediction is a start value plus a weighted sum of terms from the track's history. The network
outputs the weights.
"""

import math

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import (
    STEPS_PER_OCTAVE,
    multiply_complex,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.conditional.bitstream.features import FEATURE_COUNT, TERM_COUNT
from csilink.codecs.conditional.bitstream.network import apply_layer
from csilink.codecs.conditional.bitstream.tables import SCALE_COUNT, UNIT_SCALE_INDEX
from csilink.codecs.jit import jit_exact, jit_inline

HIDDEN_SIZE = 80
OUTPUT_COUNT = 2 * TERM_COUNT + 2  # complex weights, then the radial and tangential log scales
LAYER_SIZES = (
    (FEATURE_COUNT, HIDDEN_SIZE),
    (HIDDEN_SIZE, HIDDEN_SIZE),
    (HIDDEN_SIZE, OUTPUT_COUNT),
)
LEAKY_SLOPE = 0.0625


@jit_inline
def _quantize_scale(octaves: float) -> int:
    scale_index = STEPS_PER_OCTAVE * float(octaves) + UNIT_SCALE_INDEX + 0.5
    return int(min(max(scale_index, 0), SCALE_COUNT - 1))


@jit_exact
def predict_tracks(tracks: Array, features: Array, terms: Complex, weights: Array) -> None:
    """Set the tracks' predictions and scale indices, from the results of `compute_features`."""
    outputs = features
    for index, (input_count, output_count) in enumerate(LAYER_SIZES):
        slope = LEAKY_SLOPE if index + 1 < len(LAYER_SIZES) else 1.0
        outputs = apply_layer(outputs, weights, output_count, slope)
        weights = weights[(1 + input_count) * output_count :]
    for k, track in enumerate(tracks):
        prediction = terms[k, 0]
        for i in range(TERM_COUNT):
            weight = complex(np.float64(outputs[2 * i, k]), np.float64(outputs[2 * i + 1, k]))
            prediction += multiply_complex(weight, terms[k, 1 + i])
        power = squared_magnitude(prediction)
        if power > track["max_prediction_power"]:
            prediction = scale_complex(prediction, math.sqrt(track["max_prediction_power"] / power))
        track["prediction"] = prediction
        track["radial_scale_index"] = _quantize_scale(np.float64(outputs[2 * TERM_COUNT, k]))
        track["tangential_scale_index"] = _quantize_scale(
            np.float64(outputs[2 * TERM_COUNT + 1, k])
        )
