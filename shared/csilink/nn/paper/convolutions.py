"""The square convolutions of an encoder or decoder."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.codecs.autoencoders.architecture import LEAKY_RELU_SLOPE, Block

_WIDE_LAYER_CHANNEL_PAIRS = 64  # above it, folding 2 columns is faster with AVX-512 than 4
_INITIAL_WEIGHT_SCALE = 1 / 3  # relative to torch's default


class FoldedConvolution(nn.Module):
    """A zero-padded 2-D convolution over (batch, row, column, channel), in the input's dtype.

    It treats neighbouring columns as channels. That is exact, and fills the vector units. `weight`
    is (output, input * row * column), because Muon takes only matrices.
    """

    weight_indices: Tensor

    def __init__(
        self, input_count: int, output_count: int, kernel_size: int, column_count: int
    ) -> None:
        super().__init__()
        is_wide = input_count * output_count > _WIDE_LAYER_CHANNEL_PAIRS
        self.fold_factor = fold_factor = math.gcd(2 if is_wide else 4, column_count)
        self.kernel_size = kernel_size
        fan_in = input_count * kernel_size**2
        bound = _INITIAL_WEIGHT_SCALE / math.sqrt(fan_in)
        self.weight = nn.Parameter(torch.empty(output_count, fan_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(output_count))

        radius = math.ceil(kernel_size // 2 / fold_factor)  # in groups of columns
        output_phase, output, row, group, input_phase, channel = np.indices(
            (fold_factor, output_count, kernel_size, 2 * radius + 1, fold_factor, input_count)
        )
        column = (group - radius) * fold_factor + input_phase - output_phase + kernel_size // 2
        indices = output * fan_in + (channel * kernel_size + row) * kernel_size + column + 1
        indices = np.where((column >= 0) & (column < kernel_size), indices, 0)  # 0 is a padded zero
        indices = indices.reshape(fold_factor * output_count, kernel_size, 2 * radius + 1, -1)
        self.register_buffer("weight_indices", torch.from_numpy(indices), persistent=False)

    def get_kernel(self) -> Tensor:
        """Return a detached view of the weight as (output, input, row, column)."""
        return self.weight.detach().view(len(self.weight), -1, self.kernel_size, self.kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        weights = functional.pad(self.weight.flatten(), (1, 0))
        kernel = weights.index_select(0, self.weight_indices.flatten()).view_as(self.weight_indices)
        folded = functional.conv2d(
            x.reshape(*x.shape[:2], -1, kernel.shape[3]).permute(0, 3, 1, 2),
            kernel.to(x.dtype).permute(0, 3, 1, 2),
            self.bias.repeat(self.fold_factor).to(x.dtype),
            padding=(self.kernel_size // 2, kernel.shape[2] // 2),
        )
        return folded.permute(0, 2, 3, 1).reshape(*x.shape[:3], -1)


class ConvolutionBlocks(nn.Module):
    """Blocks of convolutions over (batch, row, column, re/im), initialised as the identity."""

    def __init__(self, blocks: tuple[Block, ...], column_count: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.layers = nn.ModuleList(
            layer for block in blocks for layer in _create_identity_layers(block, column_count)
        )

    def list_layers(self) -> list[FoldedConvolution]:
        """Return the convolutions in the order in which they run."""
        return [layer for layer in self.layers if isinstance(layer, FoldedConvolution)]

    def forward(self, x: Tensor) -> Tensor:
        layers = iter(self.layers)
        for block in self.blocks:
            y = next(layers)(x)
            for _ in block.layers[1:]:
                y = next(layers)(functional.leaky_relu(y, LEAKY_RELU_SLOPE))
            x = x + y if block.is_residual else y
        return x


def _create_identity_layers(block: Block, column_count: int) -> list[FoldedConvolution]:
    layers = [
        FoldedConvolution(*channel_counts, block.kernel_size, column_count)
        for channel_counts in block.layers
    ]
    if block.is_residual:
        layers[-1].get_kernel().zero_()
        return layers
    # Four channels carry +re, +im, -re and -im, as leaky(x) - leaky(-x) = (1 + slope) x.
    split = torch.cat([torch.eye(2), -torch.eye(2)])
    join = split.T / (1 + LEAKY_RELU_SLOPE)
    center = block.kernel_size // 2
    for layer in layers:
        center_tap = torch.eye(2) if layer is layers[0] else join
        if layer is not layers[-1]:
            center_tap = split @ center_tap
        output_count, input_count = center_tap.shape
        layer.get_kernel()[:output_count] = 0
        layer.get_kernel()[:output_count, :input_count, center, center] = center_tap
    return layers
