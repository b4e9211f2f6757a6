"""A `conditional` model's weights and tables, validated and laid out for the compiled loops."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.arithmetic import TOTAL_FREQUENCY
from csilink.codecs.conditional.bitstream.integers import CATEGORY_COUNT, CATEGORY_EDGES
from csilink.codecs.conditional.bitstream.predictor import LAYER_SIZES
from csilink.codecs.conditional.bitstream.tables import Tables
from csilink.errors import ModelError

RESPONSE_TENSOR = "array_response"
MAX_RESPONSE_GAIN = 32  # limits its singular values, and their reciprocals
_MAX_WEIGHT = 100  # keeps the network's sums finite


@dataclass(frozen=True)
class Model:
    """What coding needs of a bundle.

    Attributes:
        weights: The network's layers, flattened as `apply_layer` reads them.
        tables: The probability tables.
        array_response: The (antenna, antenna) matrix of the site that it was trained on, if any.
        symbol_bits: Length of a signed integer by (table row, category), for the encoder.
    """

    weights: Array
    tables: Tables
    array_response: Complex | None
    symbol_bits: Array


@lru_cache(maxsize=8)
def read_model(bundle: Bundle) -> Model:
    """Validate a bundle, so that the decoder is safe with it on any payload."""
    layers = [
        bundle.get_tensor(f"layer{index}", (1 + input_count, output_count)).ravel()
        for index, (input_count, output_count) in enumerate(LAYER_SIZES)
    ]
    weights = np.concatenate(layers)
    frequencies = bundle.get_tensor("frequencies", (tables.ROW_COUNT, CATEGORY_COUNT)).astype(int)
    score_shape = (tables.MODE_COUNT, tables.CONTEXT_COUNT, tables.CONTEXT_VALUE_COUNT)
    birth_scores = bundle.get_tensor("scores", score_shape).astype(int)
    birth_frequencies = bundle.get_tensor("ones", (2 * tables.MAX_SCORE,)).astype(int)
    if not (
        (frequencies > 0).all()
        and (frequencies.sum(axis=1) == TOTAL_FREQUENCY).all()
        and ((birth_frequencies > 0) & (birth_frequencies < TOTAL_FREQUENCY)).all()
        and abs(weights).max() < _MAX_WEIGHT
    ):
        raise ModelError("the conditional model's tables or weights are out of range")
    cumulative = np.pad(frequencies.cumsum(axis=1), ((0, 0), (1, 0)))
    uniform_bits = np.log2(np.diff(CATEGORY_EDGES)) + np.sign(CATEGORY_EDGES[:-1])
    symbol_bits = np.log2(TOTAL_FREQUENCY / frequencies) + uniform_bits
    model_tables = Tables(cumulative, birth_scores, birth_frequencies)
    return Model(weights, model_tables, _read_array_response(bundle), symbol_bits)


def _read_array_response(bundle: Bundle) -> Complex | None:
    """Read the optional tensor (antenna, antenna, real or imaginary part)."""
    if RESPONSE_TENSOR not in bundle.tensors:
        return None
    size = math.isqrt(bundle.tensors[RESPONSE_TENSOR].size // 2)
    response = (
        bundle.get_tensor(RESPONSE_TENSOR, (size, size, 2)).astype(float).view(complex)[..., 0]
    )
    gains = np.linalg.svdvals(response)
    if not size or gains[0] > MAX_RESPONSE_GAIN or gains[-1] < 1 / MAX_RESPONSE_GAIN:
        raise ModelError("the conditional model's array response is out of range")
    return response
