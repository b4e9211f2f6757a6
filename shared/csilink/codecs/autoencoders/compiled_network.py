"""The accelerator for `csilink.nn.paper`'s autoencoder: its weights in numba kernels.

It codes one matrix at a time, several times as fast as the module, and does not import torch.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.autoencoders import kernels
from csilink.codecs.autoencoders.architecture import (
    INPUT_GAIN,
    LATENT_KERNEL_SIZE,
    OUTPUT_RANGE,
    Architecture,
    Block,
    compute_code_shape,
    compute_slot_permutations,
    compute_tap_columns,
    count_latent_kernels,
)
from csilink.codecs.autoencoders.planes import gather_planes, scatter_planes
from csilink.codecs.bundle import Bundle
from csilink.errors import ModelError

type Layer = Callable[[Array], Array]


class _SlotPermutation(NamedTuple):
    """A signed permutation of flat (re/im, row, column) planes."""

    indices: Array
    inverse_indices: Array
    signs: Array


class CompiledNetwork:
    """The encoder and decoder that a bundle stores under `name`.

    Attributes:
        codeword_size: Real values in a codeword.
        peak: Largest magnitude of a codeword value on the training channels.
    """

    def __init__(self, bundle: Bundle, architecture: Architecture, name: str, ratio: int) -> None:
        architecture = architecture.apply_settings(bundle.settings)
        self._shape = shape = tuple(bundle.settings["shape"])
        self.peak = float(bundle.get_tensor(f"{name}.peak", (1,))[0])
        if self.peak <= 0:
            raise ModelError(f"the {bundle.family} model's {name}.peak must be positive")
        entry_count = math.prod(shape)
        if architecture.is_dense:
            value_count = math.prod(compute_code_shape(shape, ratio))
            self.codeword_size = 2 * value_count
            real, imaginary = bundle.get_tensor(f"{name}.linear", (2, value_count, entry_count))
            self._compress = compile_dense_layer(real.T, imaginary.T)
            self._expand = compile_dense_layer(real, -imaginary)
        else:
            kernel_count = count_latent_kernels(shape, ratio)
            self.codeword_size = kernel_count * shape[1]
            analysis_shape = (kernel_count, 2 * shape[0], LATENT_KERNEL_SIZE)
            synthesis_shape = (2 * shape[0], kernel_count, LATENT_KERNEL_SIZE)
            analysis = bundle.get_tensor(f"{name}.analysis", analysis_shape)
            synthesis = bundle.get_tensor(f"{name}.synthesis", synthesis_shape)
            self._compress = _compile_angle_convolution(analysis, shape)
            self._expand = _compile_angle_convolution(synthesis, shape)
        self._encoder = _compile_blocks(bundle, f"{name}.encoder", architecture.encoder)
        self._decoder = _compile_blocks(bundle, f"{name}.decoder", architecture.decoder)
        indices, signs = compute_slot_permutations(architecture, shape, ratio)
        indices = np.hstack([indices, indices + entry_count])
        self._permutations = list(
            map(_SlotPermutation, indices, indices.argsort(), np.tile(signs, 2), strict=True)
        )

    def encode(self, h: Complex, age: int = 0) -> Array:
        """Return the codeword of the normalised matrix `h`, `age` slots after a key report."""
        permutation = self._permutations[age % len(self._permutations)]
        planes = np.empty((2, *self._shape), np.float32)
        gather_planes(h, None, INPUT_GAIN, 0.0, OUTPUT_RANGE, planes)
        return self._compress(self._encoder(planes).take(permutation.indices) * permutation.signs)

    def decode(self, codeword: Array, age: int = 0, side: Array | None = None) -> Array:
        """Return the (re/im, row, column) planes of the matrix, divided by `OUTPUT_RANGE`.

        `side` is added to the output of the latent layer.
        """
        permutation = self._permutations[age % len(self._permutations)]
        x = (self._expand(codeword) * permutation.signs).take(permutation.inverse_indices)
        x = self._decoder((x if side is None else x + side).reshape(2, *self._shape))
        return np.asarray(np.tanh(x * np.float32(1 / (INPUT_GAIN * OUTPUT_RANGE))))


compile_network = lru_cache(maxsize=64)(CompiledNetwork)


def to_complex(planes: Array) -> Complex:
    """Return the normalised matrix for the result of `CompiledNetwork.decode`."""
    h = np.empty(planes.shape[1:], complex)
    scatter_planes(planes, None, 1 / OUTPUT_RANGE, 0.0, h)
    return h


def compile_dense_layer(real: Array, imaginary: Array) -> Layer:
    """Return the multiplication by a complex (input, output) matrix."""
    matrix = kernels.pack_matrix(real, imaginary)
    output_count = real.shape[1]
    return lambda x: kernels.multiply_matrix(matrix, x, output_count)


def _compile_angle_convolution(weights: Array, shape: Shape) -> Layer:
    matrix = weights.reshape(len(weights), -1)
    channel_offsets = np.arange(weights.shape[1])[:, None, None] * shape[1]
    indices = (channel_offsets + compute_tap_columns(shape[1])).reshape(-1, shape[1])
    return lambda x: (matrix @ x.take(indices)).ravel()


def _compile_blocks(bundle: Bundle, prefix: str, blocks: tuple[Block, ...]) -> Layer:
    compiled_blocks = []
    layer_indices = count()
    for block in blocks:
        layers = []
        for input_count, output_count in block.layers:
            name = f"{prefix}.{next(layer_indices)}"
            kernel_shape = (output_count, input_count, block.kernel_size, block.kernel_size)
            kernel = bundle.get_tensor(f"{name}.weight", kernel_shape)
            layers.append((kernel, bundle.get_tensor(f"{name}.bias", (output_count,))))
        compiled_blocks.append((kernels.pack_block(layers), block.is_residual))

    def run_blocks(x: Array) -> Array:
        for arguments, is_residual in compiled_blocks:
            y = kernels.run_block(x, *arguments)
            x = x + y if is_residual else y
        return x

    return run_blocks
