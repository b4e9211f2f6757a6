"""What the encoder minimises, as a sequence of squared errors.

Tensors are (rx or tracked layer, frequency, port). The search fits `compute_target(x)` of its
latest reconstruction x, and so moves through whatever the objective leaves free.
"""

from abc import ABC, abstractmethod

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.panel.bitstream.state import Layers
from csilink.codecs.conditional.panel.encoder import constants
from csilink.codecs.conditional.panel.layers import order_layers, orthogonalize_layers
from csilink.csi.precoding import normalize_rows

_ROUNDING_MARGIN = 1e-6  # of the target distortion
_MIN_SIGNAL_FRACTION = 0.01  # of a noisy estimate's energy
_NEGLIGIBLE_OVERLAP = 1e-9
_MIN_RELIABILITY = 0.05


def compute_total_energy(tensor: Complex) -> float:
    """Return the squared Frobenius norm."""
    return float(np.vdot(tensor, tensor).real)


class Objective(ABC):
    """A distortion, in the units of a squared error.

    Attributes:
        energy: The distortion of an all-zero reconstruction.
        max_distortion: The distortion that meets the codec's target.
        noise_variance: Per coefficient of the target.
        is_quadratic: Whether the target is independent of the reconstruction.
    """

    energy: float
    max_distortion: float
    noise_variance: float
    is_quadratic: bool

    @abstractmethod
    def compute_target(self, reconstruction: Complex) -> Complex:
        """Return the tensor whose squared distance models the distortion near `reconstruction`."""

    @abstractmethod
    def compute_distortion(self, reconstruction: Complex) -> float:
        """Return the expected distortion, if `reconstruction` is independent of the noise."""


class ChannelObjective(Objective):
    """The squared error against the true channel, outside the null subcarriers."""

    def __init__(
        self, channel: Complex, nmse: float, noise_variance: float, null_rows: tuple[int, ...]
    ) -> None:
        self._channel = channel
        self._is_scored = np.ones((channel.shape[1], 1), bool)
        self._is_scored[list(null_rows)] = False
        energy = compute_total_energy(channel * self._is_scored)
        self._noise_energy = min(
            noise_variance * channel.size * float(self._is_scored.mean()),
            (1 - _MIN_SIGNAL_FRACTION) * energy,
        )
        self.energy = energy - self._noise_energy
        self.max_distortion = nmse * (1 - _ROUNDING_MARGIN) * self.energy
        self.noise_variance = noise_variance
        self.is_quadratic = not null_rows

    def compute_target(self, reconstruction: Complex) -> Complex:
        if self.is_quadratic:
            return self._channel
        return np.where(self._is_scored, self._channel, reconstruction)

    def compute_distortion(self, reconstruction: Complex) -> float:
        error = self.compute_target(reconstruction) - reconstruction
        return compute_total_energy(error) - self._noise_energy


class PrecoderObjective(Objective):
    """The sum of 1 - SGCS over layers and subbands, divided by the subband count.

    A subband's phase and magnitude are free, and so is any part of a layer that lies along an
    earlier one if the decoder orthogonalises them. All-zero vectors are not scored.
    """

    is_quadratic = False

    def __init__(self, vectors: Complex, sgcs: float, noise_variances: Array, layers: Layers):
        """`vectors` is (layer, subband, port) of unit norm, and `noise_variances` lacks ports."""
        self.vectors = vectors
        self.layers = layers
        self._is_scored = vectors.any(axis=-1)
        self._noise_variances = noise_variances
        self._subband_count = vectors.shape[1]
        self._reliabilities = np.maximum(
            1 - (vectors.shape[2] + 1) * noise_variances, _MIN_RELIABILITY
        )
        self.energy = self._is_scored.sum() / self._subband_count
        self.max_distortion = (1 - sgcs) * (1 - _ROUNDING_MARGIN) * self.energy
        reliability = self._reliabilities[self._is_scored].sum()
        noise_sum = noise_variances[self._is_scored].sum()
        self.noise_variance = noise_sum / max(reliability, 1e-9) / self._subband_count

    def compute_target(self, reconstruction: Complex) -> Complex:
        ordered = order_layers(reconstruction, self.layers)
        orthogonal = orthogonalize_layers(ordered, self.layers)
        overlaps = np.vecdot(self.vectors, orthogonal)
        for layer in np.flatnonzero(~overlaps.any(axis=1) & self._is_scored.any(axis=1)):
            # With no reconstruction to follow, take the phases against the wideband precoder.
            left_vectors = np.linalg.svd(self.vectors[layer], full_matrices=False).U
            overlaps[layer] = _NEGLIGIBLE_OVERLAP * left_vectors[:, 0].conj()
        magnitudes = abs(overlaps) + 0.1 * abs(overlaps).mean() + 1e-12
        magnitudes = magnitudes**constants.MAGNITUDE_EXPONENT * self._is_scored
        mean_energies = (magnitudes**2).sum(axis=1) / np.maximum(self._is_scored.mean(axis=1), 1e-9)
        magnitudes /= np.sqrt(mean_energies + 1e-30)[:, None]
        gains = magnitudes * np.exp(1j * np.angle(overlaps))
        scored = (
            constants.OVERLAP_RETENTION * (ordered - orthogonal) + gains[..., None] * self.vectors
        )
        target = np.empty_like(reconstruction)
        target[self.layers.order, np.arange(self._subband_count)] = np.where(
            self._is_scored[..., None], scored, ordered
        )
        return target

    def compute_distortion(self, reconstruction: Complex) -> float:
        ordered = order_layers(reconstruction, self.layers)
        precoders = normalize_rows(orthogonalize_layers(ordered, self.layers))
        measured = abs(np.vecdot(self.vectors, precoders)) ** 2
        expected = (measured - self._noise_variances)[self._is_scored].sum()
        reliability = self._reliabilities[self._is_scored].mean()
        return float(self.energy - expected / reliability / self._subband_count)
