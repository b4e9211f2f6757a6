"""Converting a model of bitstream version 1 to version 2."""

from dataclasses import replace

import numpy as np

from csilink.arrays import Array
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.features import SHORT_FEATURE_COUNT, SHORT_TERM_COUNT
from csilink.codecs.conditional.bitstream.integers import CATEGORY_COUNT
from csilink.codecs.conditional.bitstream.predictor import LAYER_SIZES

BITSTREAM_VERSION = 2
_OLD_HIDDEN_SIZE = 64
_OLD_LAYER_SIZES = (
    (SHORT_FEATURE_COUNT, _OLD_HIDDEN_SIZE),
    (_OLD_HIDDEN_SIZE, _OLD_HIDDEN_SIZE),
    (_OLD_HIDDEN_SIZE, 20),
)
# Version 1's table rows. Those before _OLD_BIRTH_COUNT have not moved.
_OLD_BIRTH_COUNT = tables.KEY_BIRTH_COUNT  # by mode
_OLD_STEP_CHANGE = _OLD_BIRTH_COUNT + tables.MODE_COUNT
_OLD_SCALE_OFFSET = _OLD_STEP_CHANGE + 1  # by whether the previous report was the key report
_OLD_OFFSET_KIND = _OLD_SCALE_OFFSET + 2
_OLD_ROW_COUNT = _OLD_OFFSET_KIND + 5


def _map_table_rows() -> Array:
    """Return the row of version 1 that stands in for each row of version 2."""
    contexts = np.arange(tables.HEADER_CONTEXT_COUNT)
    return np.concatenate(
        [
            np.arange(_OLD_BIRTH_COUNT),
            _OLD_BIRTH_COUNT + np.array([2, 3]),
            _OLD_BIRTH_COUNT + np.repeat([0, 1], len(contexts)),
            np.full(len(contexts), _OLD_STEP_CHANGE),
            _OLD_SCALE_OFFSET + (contexts % 4 == 3),
            np.arange(_OLD_OFFSET_KIND, _OLD_ROW_COUNT),
        ]
    )


def migrate_channel_bundle(bundle: Bundle) -> Bundle:
    """Return a model that predicts as `bundle` did: the new inputs and units have zero weights."""
    layers = [np.zeros((1 + inputs, outputs), np.float32) for inputs, outputs in LAYER_SIZES]
    for index, (input_count, output_count) in enumerate(_OLD_LAYER_SIZES):
        old = bundle.get_tensor(f"layer{index}", (1 + input_count, output_count))
        if index + 1 < len(layers):
            layers[index][: len(old), :output_count] = old
        else:
            weight_count = 2 * SHORT_TERM_COUNT
            layers[index][: len(old), :weight_count] = old[:, :weight_count]
            layers[index][: len(old), -2:] = old[:, weight_count : weight_count + 2]
    frequencies = bundle.get_tensor("frequencies", (_OLD_ROW_COUNT, CATEGORY_COUNT))
    tensors = {
        **bundle.tensors,
        **{f"layer{index}": layer for index, layer in enumerate(layers)},
        "frequencies": frequencies[_map_table_rows()].astype(np.int32),
    }
    return replace(bundle, tensors=tensors, bitstream_version=BITSTREAM_VERSION)
