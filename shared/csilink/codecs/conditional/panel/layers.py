"""From the tracked layers to precoders. No state depends on it, so it need not be bit-exact."""

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.panel.bitstream.state import Layers
from csilink.csi.precoding import normalize_rows

_MIN_RELATIVE_NORM = 1e-6  # below it, what orthogonalisation leaves is rounding error


def order_layers(tracked: Complex, layers: Layers) -> Complex:
    """Permute (tracked layer, subband, port) to the order of the precoder's layers."""
    if len(tracked) == 1:
        return tracked
    return np.asarray(tracked[layers.order, np.arange(tracked.shape[1])])


def orthogonalize_layers(ordered: Complex, layers: Layers) -> Complex:
    """Remove from each layer its projection on those before it, and zero those past the rank."""
    if len(ordered) == 1:
        return ordered
    vectors = ordered.copy()
    vectors[layers.rank :] = 0
    if layers.is_orthogonal:
        min_energies = np.vecdot(vectors, vectors).real * _MIN_RELATIVE_NORM**2
        for layer in range(layers.rank):
            vector = vectors[layer]
            energy = np.vecdot(vector, vector).real
            is_present = energy > min_energies[layer]
            vector[~is_present] = 0
            overlaps = np.vecdot(vector, vectors[layer + 1 :]) / np.where(is_present, energy, 1)
            vectors[layer + 1 :] -= overlaps[..., None] * vector
    return vectors


def form_precoders(tracked: Complex, layers: Layers) -> Complex:
    """Return (layer, subband, port) of unit-norm or zero vectors."""
    return normalize_rows(orthogonalize_layers(order_layers(tracked, layers), layers))
