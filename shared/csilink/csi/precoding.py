"""Precoders from channels: each subband's strongest right singular vectors."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex

DEFAULT_SUBBAND_COUNT = 13


class Precoders(NamedTuple):
    """Layers in order of decreasing gain, within each subband.

    Attributes:
        vectors: (..., layer, subband, port). Each has unit norm, or is zero where H has no such
            layer.
        eigenvalues: (..., layer, subband). Those of H^H H, summed over the subband's subcarriers.
    """

    vectors: Complex
    eigenvalues: Array


def normalize_rows(vectors: Complex) -> Complex:
    """Scale `vectors` to unit norm along the last axis. Zero vectors stay zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(np.divide(vectors, norms, np.zeros(vectors.shape, complex), where=norms > 0))


def assign_subbands(subcarrier_count: int, subband_size: int | None) -> list[Array]:
    """Return each subband's subcarrier indices.

    With a `subband_size`, only the last subband can be shorter. Without one, there are 13
    subbands of nearly equal size.
    """
    indices = np.arange(subcarrier_count)
    if subband_size:
        return np.split(indices, range(subband_size, subcarrier_count, subband_size))
    return np.array_split(indices, min(DEFAULT_SUBBAND_COUNT, subcarrier_count))


def group_by_subband(response: Complex, subbands: list[Array]) -> Complex:
    """Rearrange (..., rx, subcarrier, port) as (..., subband, subcarrier, rx, port).

    `subbands` comes from `assign_subbands`. Short subbands are padded with zeros.
    """
    by_subcarrier = response.swapaxes(-3, -2)
    shape = (*response.shape[:-3], len(subbands), len(subbands[0]), *by_subcarrier.shape[-2:])
    grouped = np.zeros(shape, complex)
    for index, subcarriers in enumerate(subbands):
        grouped[..., index, : len(subcarriers), :, :] = by_subcarrier[..., subcarriers, :, :]
    return grouped


def compute_precoders(grouped: Complex, rank: int) -> Precoders:
    """Return the `rank` orthonormal v that maximise |H v| in each subband.

    `grouped` is (..., subband, subcarrier, rx, port), from `group_by_subband`.
    """
    h = grouped.reshape(*grouped.shape[:-3], -1, grouped.shape[-1])
    hermitian = h.conj().mT
    strongest = slice(-1, -rank - 1, -1)
    if h.shape[-2] < h.shape[-1]:  # the smaller Gram matrix has the same nonzero eigenvalues
        eigenvalues, left = np.linalg.eigh(h @ hermitian)
        right = hermitian @ left[..., strongest]
    else:
        eigenvalues, right = np.linalg.eigh(hermitian @ h)
        right = right[..., strongest]
    eigenvalues = eigenvalues[..., strongest]
    is_present = eigenvalues > 1e-12 * eigenvalues[..., :1]
    vectors = normalize_rows(np.where(is_present[..., None], right.mT, 0))
    return Precoders(vectors.swapaxes(-3, -2), np.where(is_present, eigenvalues, 0).mT)


def estimate_precoder_noise(
    precoders: Precoders, noise_variance: float, row_count: int | Array
) -> Array:
    """Return the error variance per port of precoders that were computed from a noisy H.

    It is (1 - SGCS) / ports, with the expected SGCS against the noise-free precoder taken from the
    spiked model of Benaych-Georges and Nadakuditi (2012).

    Args:
        precoders: Computed from the noisy H.
        noise_variance: Per complex coefficient of H.
        row_count: Subcarriers times receive antennas, in all subbands or in each.

    Returns:
        An array of shape (..., layer, subband, 1).
    """
    port_count = precoders.vectors.shape[-1]
    excess = np.maximum(precoders.eigenvalues / noise_variance - row_count - port_count, 0)
    size = row_count * port_count
    snr = np.maximum((excess + np.sqrt(np.maximum(excess**2 - 4 * size, 0))) / 2, np.sqrt(size))
    sgcs = (1 - size / np.maximum(snr**2, 1)) / (1 + port_count / np.maximum(snr, 1))
    return np.asarray((1 - sgcs)[..., None] / port_count)


def select_rank(eigenvalues: Array, snr: float, coefficient_power: float) -> int:
    """Return the rank with the highest capacity, if the layers share the power equally.

    Args:
        eigenvalues: (layer, subband), per subcarrier.
        snr: Linear downlink SNR before beamforming.
        coefficient_power: Mean |H|^2, to which `snr` refers.
    """
    gains = snr * eigenvalues / (coefficient_power or 1)
    capacities = [np.log2(1 + gains[:rank] / rank).sum() for rank in range(1, len(gains) + 1)]
    return 1 + int(np.argmax(capacities))
