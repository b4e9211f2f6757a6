"""The layers that map (batch, re/im, entry) to a (batch, value) codeword and back."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.autoencoders.architecture import (
    FOLD_DELAY_OFFSET,
    KEY_RATIO,
    LATENT_KERNEL_SIZE,
    compute_code_shape,
    compute_fold,
    compute_tap_columns,
    count_latent_kernels,
)

_MIN_ROW_NORM = 1e-12


@dataclass(frozen=True)
class Initialization:
    """The initial weights of a latent layer.

    Attributes:
        delay_weights: (delay,). Without `components`, each code value starts as the sum of a few
            distant entries with these weights. Their phases differ, so that the decoder can
            separate them.
        components: The principal components of the delay axis, as rows, strongest first.
    """

    delay_weights: Array
    components: Complex | None = None


class DenseLatent(nn.Module):
    """A complex matrix as (re/im, value, entry). The decoder uses its conjugate transpose."""

    def __init__(self, shape: Shape, ratio: int, initialization: Initialization) -> None:
        super().__init__()
        value_count = math.prod(compute_code_shape(shape, ratio))
        if initialization.components is not None:
            components = initialization.components[: math.ceil(value_count / shape[1])]
            matrix = np.kron(components, np.eye(shape[1]))[:value_count]
        else:
            fold = compute_fold(shape, ratio)
            delay, angle = np.indices(shape)
            if ratio == KEY_RATIO:
                cycles = (fold.block_column * (angle + delay) + fold.block_row * angle) / 2
            else:
                cycles = torch.rand(shape).numpy()
            weights = initialization.delay_weights[delay] * np.exp(2j * np.pi * cycles)
            matrix = np.zeros((value_count, weights.size), complex)
            matrix[fold.code_index.ravel(), np.arange(weights.size)] = weights.ravel()
        self.matrix = _create_unit_row_parameter(np.stack([matrix.real, matrix.imag]), (0, 2))

    def get_stored_tensors(self) -> dict[str, Tensor]:
        """Return the weights under their names in a bundle."""
        return {"linear": self.matrix.detach()}

    def compress_entries(self, x: Tensor) -> Tensor:
        """Return the codewords."""
        real, imaginary = self.matrix.to(x.dtype).unbind()
        return (x @ real.T + _multiply_by_j(x @ imaginary.T)).flatten(1)

    def expand_codewords(self, codewords: Tensor) -> Tensor:
        """Return the entries."""
        return multiply_by_conjugate(codewords, self.matrix)


class ConvolutionalLatent(nn.Module):
    """MarkovNet-CNN's circular convolutions along angle, whose channels are (re/im, delay)."""

    padded_columns: Tensor

    def __init__(self, shape: Shape, ratio: int, initialization: Initialization) -> None:
        super().__init__()
        kernel_count = count_latent_kernels(shape, ratio)
        row_count = math.ceil(kernel_count / 2)
        if initialization.components is not None:
            matrix = initialization.components[:row_count]
        else:
            block, row = np.divmod((np.arange(shape[0]) - FOLD_DELAY_OFFSET) % shape[0], row_count)
            cycles = block * row / ratio if ratio == KEY_RATIO else torch.rand(shape[0]).numpy()
            weights = initialization.delay_weights * np.exp(2j * np.pi * cycles)
            matrix = np.eye(row_count)[:, row] * weights
        real_form = np.stack([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
        center_tap = real_form.transpose(2, 0, 1, 3).reshape(2 * row_count, -1)[:kernel_count]
        kernels = np.zeros((kernel_count, 2 * shape[0], LATENT_KERNEL_SIZE))
        kernels[..., LATENT_KERNEL_SIZE // 2] = center_tap
        self.analysis = _create_unit_row_parameter(kernels, (1, 2))
        self.synthesis = nn.Parameter(self.analysis.detach().clone().transpose(0, 1).contiguous())
        columns = torch.from_numpy(compute_tap_columns(shape[1]))
        padded_columns = torch.cat([columns[:, 0], columns[-1, 1:]])
        self.register_buffer("padded_columns", padded_columns, persistent=False)

    def get_stored_tensors(self) -> dict[str, Tensor]:
        """Return the weights under their names in a bundle."""
        return {"analysis": self.analysis.detach(), "synthesis": self.synthesis.detach()}

    def compress_entries(self, x: Tensor) -> Tensor:
        """Return the codewords."""
        return self._convolve_circularly(x, self.analysis).flatten(1)

    def expand_codewords(self, codewords: Tensor) -> Tensor:
        """Return the entries."""
        return self._convolve_circularly(codewords, self.synthesis).view(len(codewords), 2, -1)

    def _convolve_circularly(self, x: Tensor, kernels: Tensor) -> Tensor:
        padded = x.reshape(len(x), kernels.shape[1], -1).index_select(2, self.padded_columns)
        return torch.conv1d(padded, kernels.to(x.dtype))


def multiply_by_conjugate(codewords: Tensor, matrix: Tensor) -> Tensor:
    """Return (batch, value) `codewords` times the conjugate of a (re/im, value, entry) matrix."""
    real, imaginary = matrix.to(codewords.dtype).unbind()
    parts = codewords.reshape(len(codewords), 2, -1)
    return parts @ real - _multiply_by_j(parts @ imaginary)


def _multiply_by_j(x: Tensor) -> Tensor:
    return torch.stack([-x[:, 1], x[:, 0]], dim=1)


def _create_unit_row_parameter(weights: Array, axes: tuple[int, int]) -> nn.Parameter:
    norms = np.linalg.norm(weights, axis=axes, keepdims=True).clip(_MIN_ROW_NORM)
    return nn.Parameter(torch.tensor(weights / norms).float())
