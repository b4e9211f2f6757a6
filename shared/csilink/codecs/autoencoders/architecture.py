"""The sizes and constants of the paper's networks, which the modules and the kernels share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array, Shape

LEAKY_RELU_SLOPE = 0.1
INPUT_GAIN = 16.0  # brings the entries of a unit-norm matrix near 1
OUTPUT_RANGE = 10.0  # the output is OUTPUT_RANGE * tanh(...), which keeps tanh nearly linear
LATENT_KERNEL_SIZE = 7  # of MarkovNet-CNN's latent convolutions
SEQUENCE_LENGTH = 10  # slots in the paper's sequences
KEY_RATIO = 4
KEY_BITS = 8
RATIOS = (4, 8, 16, 32, 64)
FOLD_DELAY_OFFSET = 3  # the first delay of a fold's first block
ANGLE_SHIFT_PER_SLOT = 3  # in bins


@dataclass(frozen=True)
class Block:
    """Square convolutions with a LeakyReLU between them. A residual block adds its input."""

    channel_counts: tuple[int, ...]
    kernel_size: int
    is_residual: bool = False

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The input and output channel counts of each convolution."""
        return list(pairwise(self.channel_counts))


@dataclass(frozen=True)
class Architecture:
    """Blocks on each side of a latent layer.

    Attributes:
        is_dense: Whether the latent layer is a complex matrix, or else a convolution along angle.
        delay_shift: Delay bins by which the input of such a convolution shifts in each slot.
    """

    encoder: tuple[Block, ...]
    decoder: tuple[Block, ...]
    is_dense: bool = True
    delay_shift: int = 0

    def apply_settings(self, settings: Mapping[str, Any]) -> Architecture:
        """Return the architecture of a bundle with these settings."""
        return replace(self, delay_shift=int(settings.get("roll", 0)))


_PRO_BLOCK = Block((2, 16, 8, 4, 2), 7)
_REFINE_BLOCK = Block((2, 8, 16, 2), 3, is_residual=True)
_SINGLE_CONVOLUTION = Block((2, 2), 3)
CSINET = Architecture((_SINGLE_CONVOLUTION,), (_REFINE_BLOCK, _REFINE_BLOCK, _SINGLE_CONVOLUTION))
CSINET_PRO = Architecture((_PRO_BLOCK,), (_PRO_BLOCK,))
CSINET_PRO_CNN = replace(CSINET_PRO, is_dense=False)


def format_single_slot_name(ratio: int, spherical: bool = True) -> str:
    """Return a bundle's name for a network that codes each slot independently."""
    return f"{'spherical' if spherical else 'plain'}{ratio}"


def format_delta_name(ratio: int, age: int = 1) -> str:
    """Return a bundle's name for the network of a later slot. That of age 1 may serve all."""
    return f"delta{ratio}" if age == 1 else f"delta{ratio}-{age}"


def count_latent_kernels(shape: Shape, ratio: int) -> int:
    """Return the output channels of a convolutional latent layer over (re/im, delay) channels."""
    return math.ceil(2 * shape[0] / ratio)


def compute_tap_columns(column_count: int) -> Array:
    """Return the column that each (tap, column) of a circular latent convolution reads."""
    offsets = np.arange(LATENT_KERNEL_SIZE)[:, None] - LATENT_KERNEL_SIZE // 2
    return (offsets + np.arange(column_count)) % column_count


def compute_code_shape(shape: Shape, ratio: int) -> tuple[int, int]:
    """Return the rows and columns of a dense layer's complex code, onto which H is folded."""
    row_blocks = 2 ** (ratio.bit_length() // 2)
    return math.ceil(shape[0] / row_blocks), math.ceil(shape[1] * row_blocks / ratio)


class Fold(NamedTuple):
    """For each (delay, angle): the code value that it is added to, and the indices of its block."""

    code_index: Array
    block_row: Array
    block_column: Array


def compute_fold(shape: Shape, ratio: int) -> Fold:
    """Divide H into blocks of the code's shape, so that each code value sums distant entries."""
    rows, columns = compute_code_shape(shape, ratio)
    delay, angle = np.indices(shape)
    block_row, row = np.divmod((delay - FOLD_DELAY_OFFSET) % shape[0], rows)
    block_column, column = np.divmod((angle + columns // 2 * block_row) % shape[1], columns)
    return Fold(row * columns + column, block_row, block_column)


def compute_cyclic_shifts(shape: Shape, axis: int, shift: int) -> Array:
    """Return (age, entry) flat indices that roll a matrix by `shift * age` along `axis`."""
    entries = np.arange(math.prod(shape)).reshape(shape)
    return np.stack([np.roll(entries, shift * age, axis).ravel() for age in range(shape[axis])])


def compute_slot_permutations(
    architecture: Architecture, shape: Shape, ratio: int
) -> tuple[Array, Array]:
    """Return the indices and signs with which the latent layer reads H, as (age, entry).

    Both are periodic in the age. One network would code the same subspace in every slot, and never
    correct the error outside it. These signed permutations change the subspace without weights.
    """
    if not architecture.is_dense:
        indices = compute_cyclic_shifts(shape, 0, architecture.delay_shift)
    elif ratio != KEY_RATIO:
        indices = compute_cyclic_shifts(shape, 1, ANGLE_SHIFT_PER_SLOT)
    else:
        _, row, column = compute_fold(shape, ratio)
        walsh_signs = (-1.0) ** np.stack([np.zeros_like(row), column, row, row + column])
        indices = np.tile(np.arange(math.prod(shape)), (len(walsh_signs), 1))
        return indices, walsh_signs.reshape(indices.shape).astype(np.float32)
    return indices, np.ones(indices.shape, np.float32)
