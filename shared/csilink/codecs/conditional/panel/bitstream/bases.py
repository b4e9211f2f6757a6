"""Stream bases: approximate eigenvectors of a covariance over the streams.

The streams form blocks of equal size that are never mixed: a layer's polarisations for precoders,
and all streams for a joint channel. A block-diagonal matrix is stored as (stream, block size).
Row i of a basis is its vector i, restricted to the block that contains stream i.
"""

import math

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.exact import (
    multiply_complex,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.conditional.panel.jit import jit_helper, jit_inline_helper

_RIDGE = 0.002  # of a block's trace; keeps the Gram-Schmidt process well conditioned


def create_initial_basis(stream_count: int, block_size: int, polarization_count: int) -> Complex:
    """Return the sum and difference of the two slants: vertical and horizontal polarisation."""
    pair = np.array([[1, 1], [1, -1]]) * math.sqrt(0.5) if polarization_count == 2 else np.eye(1)
    block = np.kron(np.eye(block_size // polarization_count), pair)
    return np.tile(block, (stream_count // block_size, 1)).astype(complex)


@jit_inline_helper
def compute_energy(vector: Complex) -> float:
    """Return the squared norm."""
    energy = 0.0
    for index in range(len(vector)):
        energy += squared_magnitude(vector[index])
    return energy


@jit_inline_helper
def compute_inner_product(first: Complex, second: Complex) -> complex:
    """Return the sum of conj(first) * second."""
    total = 0j
    for index in range(len(first)):
        total += multiply_complex(first[index].conjugate(), second[index])
    return total


@jit_inline_helper
def project_vector(basis: Complex, component: int, vector: Complex) -> complex:
    """Return the coordinate of a stream `vector` along basis vector `component`."""
    block_size = basis.shape[1]
    start = component - component % block_size
    total = 0j
    for index in range(block_size):
        total += multiply_complex(basis[component, index].conjugate(), vector[start + index])
    return total


@jit_inline_helper
def add_component(vector: Complex, basis: Complex, component: int, value: complex) -> None:
    """Add `value` times basis vector `component` to a stream `vector`."""
    block_size = basis.shape[1]
    start = component - component % block_size
    for index in range(block_size):
        vector[start + index] += multiply_complex(basis[component, index], value)


@jit_helper
def add_outer_product(covariance: Complex, vector: Complex, weight: float) -> None:
    """Add the diagonal blocks of weight * vector * vector^H."""
    block_size = covariance.shape[1]
    for row in range(len(vector)):
        start = row - row % block_size
        factor = scale_complex(vector[row], weight)
        for index in range(block_size):
            covariance[row, index] += multiply_complex(factor, vector[start + index].conjugate())


@jit_helper
def refine_basis(basis: Complex, covariance: Complex, iteration_count: int) -> Array:
    """Run orthogonal iterations on `basis` in place, with each block's strongest vector first.

    Returns:
        The norm of the covariance times each vector, which approaches its eigenvalue.
    """
    stream_count, block_size = basis.shape
    products = np.empty((block_size, block_size), np.complex128)
    energies = np.empty(block_size)
    eigenvalues = np.empty(stream_count)
    for start in range(0, stream_count, block_size):
        trace = 1e-9
        for row in range(block_size):
            trace += covariance[start + row, row].real
        for _ in range(iteration_count):
            for component in range(block_size):
                for row in range(block_size):
                    total = scale_complex(basis[start + component, row], _RIDGE * trace)
                    for index in range(block_size):
                        entry = covariance[start + row, index]
                        total += multiply_complex(entry, basis[start + component, index])
                    products[component, row] = total
                energies[component] = compute_energy(products[component])
            for component in range(start, start + block_size):
                strongest = 0
                for other in range(block_size):
                    if energies[other] > energies[strongest]:
                        strongest = other
                eigenvalues[component] = math.sqrt(energies[strongest])
                energies[strongest] = -1.0
                scale = 1 / math.sqrt(compute_energy(products[strongest]))
                for row in range(block_size):
                    basis[component, row] = scale_complex(products[strongest, row], scale)
                for other in range(block_size):
                    if energies[other] >= 0:
                        overlap = compute_inner_product(basis[component], products[other])
                        for row in range(block_size):
                            products[other, row] -= multiply_complex(overlap, basis[component, row])
                        energies[other] = compute_energy(products[other])
    return eigenvalues


@jit_helper
def adapt_basis_to_anchor(basis: Complex, fractions: Array, amplitude: Complex) -> None:
    """Turn the birth basis of a key report towards its first birth's `amplitude`, in place.

    `fractions` receives the part of the energy that is expected along each vector.
    """
    stream_count, block_size = basis.shape
    covariance = np.zeros((stream_count, block_size), np.complex128)
    for row in range(stream_count):
        covariance[row, row % block_size] = 0.25 / stream_count
    add_outer_product(covariance, amplitude, 0.75 / (compute_energy(amplitude) + 0.01))
    eigenvalues = refine_basis(basis, covariance, 3)
    for row in range(stream_count):
        fractions[row] = eigenvalues[row]
