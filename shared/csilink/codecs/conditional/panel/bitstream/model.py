"""A panel model's weights, checked and laid out for the compiled loops."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from csilink.arrays import Array
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.panel.bitstream.contexts import WEIGHT_SHAPE
from csilink.codecs.conditional.panel.bitstream.positions import KERNEL_COUNT
from csilink.codecs.conditional.panel.bitstream.predictor import COMPONENT_LAYERS, TRACK_LAYERS
from csilink.codecs.conditional.panel.geometry import AXIS_COUNT
from csilink.errors import ModelError

MODEL_SETTINGS = {"architecture": "panel"}
LAYERS = (*TRACK_LAYERS, *COMPONENT_LAYERS)
KERNEL_SHAPE = (2, KERNEL_COUNT, AXIS_COUNT + 1)
MAX_WEIGHT = 100  # keeps the networks' sums finite
MIN_KERNEL_PARAMETER = 1e-3


@dataclass(frozen=True)
class PanelModel:
    """The learned part of the bitstream.

    Attributes:
        predictor_weights: The layers of `predictor.py`, flat.
        context_weights: The heads of `contexts.py`.
        kernel_parameters: For key and then delta reports; see `create_lattice`.
    """

    predictor_weights: Array
    context_weights: Array
    kernel_parameters: Array


def is_panel_bundle(bundle: Bundle) -> bool:
    """Return whether a `conditional` bundle is for precoders or joint channels."""
    return dict(bundle.settings) == MODEL_SETTINGS


@lru_cache(maxsize=8)
def read_panel_model(bundle: Bundle) -> PanelModel:
    """Check a bundle so far that no payload can make the decoder's values overflow."""
    layers = [
        bundle.get_tensor(f"layer{index}", (1 + input_count, output_count)).ravel()
        for index, (input_count, output_count) in enumerate(LAYERS)
    ]
    contexts = bundle.get_tensor("contexts", WEIGHT_SHAPE)
    kernels = bundle.get_tensor("kernels", KERNEL_SHAPE).astype(float)
    largest = max(abs(tensor).max() for tensor in (*layers, contexts, kernels))
    if largest > MAX_WEIGHT or kernels.min() < MIN_KERNEL_PARAMETER:
        raise ModelError("the conditional model's weights or kernel parameters are out of range")
    return PanelModel(np.concatenate(layers), contexts, kernels)
