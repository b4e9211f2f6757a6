"""CsiNet, CsiNet Pro and CsiNet-LSTM. `CompiledNetwork` runs their weights without torch.

They have no batch norm, and start close to a linear codec, so that they train in minutes.
"""

import copy
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from csilink.arrays import Array, Shape
from csilink.codecs.autoencoders.architecture import (
    INPUT_GAIN,
    OUTPUT_RANGE,
    Architecture,
    compute_slot_permutations,
)
from csilink.codecs.autoencoders.lstm import GATE_COUNT
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS, QuantizerKind
from csilink.nn.paper.convolutions import ConvolutionBlocks
from csilink.nn.paper.latent import (
    ConvolutionalLatent,
    DenseLatent,
    Initialization,
    multiply_by_conjugate,
)
from csilink.nn.tasks import DELTA_SLOT_COUNT, add_quantization_noise

MIN_PEAK = 1e-3
_FORGET_GATE = 1
_CELL_GATE = 2
_INITIAL_MEMORY = 0.4  # fraction of its cell that the first LSTM layer keeps
_INITIAL_FORGET_BIAS = -4.0  # of the other layers
_INITIAL_CELL_GAIN = 4  # undoes the input and output gates, which start half open

type LatentLayer = DenseLatent | ConvolutionalLatent


class SlotPermutation(nn.Module):
    """The signed permutation of (batch, re/im, entry) that each matrix's age selects."""

    indices: Tensor
    signs: Tensor

    def __init__(self, architecture: Architecture, shape: Shape, ratio: int) -> None:
        super().__init__()
        indices, signs = compute_slot_permutations(architecture, shape, ratio)
        self.register_buffer("indices", torch.from_numpy(indices)[:, None], persistent=False)
        self.register_buffer("signs", torch.from_numpy(signs)[:, None], persistent=False)

    def forward(self, x: Tensor, age: Tensor | None, inverse: bool = False) -> Tensor:
        if age is None:
            return x
        indices = self.indices[age % len(self.indices)].expand(-1, 2, -1)
        signs = self.signs[age % len(self.signs)].to(x.dtype)
        if inverse:
            return torch.zeros_like(x).scatter(2, indices, x * signs)
        return x.gather(2, indices) * signs


class Encoder(nn.Module):
    """Maps (batch, re/im, delay, angle) of about unit norm to (batch, value) codewords."""

    def __init__(
        self, convolutions: ConvolutionBlocks, permutation: SlotPermutation, latent: LatentLayer
    ) -> None:
        super().__init__()
        self.convolutions = convolutions
        self.permutation = permutation
        self.latent = latent

    def forward(self, planes: Tensor, age: Tensor | None = None) -> Tensor:
        """`age` is each matrix's number of slots since its key report. None stands for 0."""
        x = self.convolutions(INPUT_GAIN * planes.permute(0, 2, 3, 1))
        return self.latent.compress_entries(self.permutation(x.flatten(1, 2).mT, age))


class Decoder(nn.Module):
    """Maps (batch, value) codewords to float32 (batch, re/im, delay, angle)."""

    def __init__(
        self,
        convolutions: ConvolutionBlocks,
        permutation: SlotPermutation,
        latent: LatentLayer,
        shape: Shape,
    ) -> None:
        super().__init__()
        self.convolutions = convolutions
        self.permutation = permutation
        self.latent = latent
        self.shape = shape

    def forward(
        self, codewords: Tensor, age: Tensor | None = None, side: Tensor | None = None
    ) -> Tensor:
        """`side`, as (batch, re/im, entry), is added to the output of the latent layer."""
        x = self.permutation(self.latent.expand_codewords(codewords), age, inverse=True)
        x = (x if side is None else x + side).mT.reshape(-1, *self.shape, 2)
        x = self.convolutions(x).float() / (INPUT_GAIN * OUTPUT_RANGE)
        return (OUTPUT_RANGE * torch.tanh(x)).permute(0, 3, 1, 2)


class Autoencoder(nn.Module):
    """An `encoder` and a `decoder` that share their latent layer, over complex matrices.

    Attributes:
        compute_dtype: The dtype of the activations.
        peak: Largest magnitude of a codeword value since it was last reset.
    """

    peak: Tensor

    def __init__(
        self,
        architecture: Architecture,
        shape: Shape,
        ratio: int,
        initialization: Initialization | None = None,
    ) -> None:
        super().__init__()
        self.compute_dtype = torch.float32
        encoder_blocks = ConvolutionBlocks(architecture.encoder, shape[1])
        decoder_blocks = ConvolutionBlocks(architecture.decoder, shape[1])
        latent_type = DenseLatent if architecture.is_dense else ConvolutionalLatent
        latent = latent_type(shape, ratio, initialization or Initialization(np.ones(shape[0])))
        permutation = SlotPermutation(architecture, shape, ratio)
        self.encoder = Encoder(encoder_blocks, permutation, latent)
        self.decoder = Decoder(decoder_blocks, permutation, latent, shape)
        self.register_buffer("peak", torch.full((1,), MIN_PEAK))

    def forward(self, h: Tensor, age: Tensor, bits: int = FLOAT_BITS) -> Tensor:
        """Reconstruct complex (batch, delay, angle), with the noise of μ-law at `bits`."""
        codewords = add_quantization_noise(self.encode_matrices(h, age), QuantizerKind.MU_LAW, bits)
        return from_planes(self.decoder(codewords, age))

    def encode_matrices(self, h: Tensor, age: Tensor) -> Tensor:
        """Return the codewords of complex (batch, delay, angle), and update `peak`."""
        planes = torch.view_as_real(h).to(self.compute_dtype).permute(0, 3, 1, 2)
        codewords: Tensor = self.encoder(planes, age)
        self.peak.clamp_(min=codewords.detach().abs().max().float())
        return codewords

    def get_stored_tensors(self) -> dict[str, Tensor]:
        """Return detached views of the weights, under their names and shapes in a bundle."""
        tensors = self.encoder.latent.get_stored_tensors() | {"peak": self.peak}
        halves = {"encoder": self.encoder.convolutions, "decoder": self.decoder.convolutions}
        for half, convolutions in halves.items():
            for index, layer in enumerate(convolutions.list_layers()):
                tensors[f"{half}.{index}.weight"] = layer.get_kernel()
                tensors[f"{half}.{index}.bias"] = layer.bias.detach()
        return tensors

    def load_stored_tensors(self, tensors: Mapping[str, Array], name: str) -> None:
        """Copy those weights of a bundle's network `name` that exist and have the right shape."""
        for part, weight in self.get_stored_tensors().items():
            stored = tensors.get(f"{name}.{part}")
            if stored is not None and stored.shape == weight.shape:
                weight.copy_(torch.tensor(stored))


class CsiNetLstm(nn.Module):
    """A CsiNet for each slot, which also gets the key report's codeword, and LSTM layers after it.

    It starts as a running mean of the outputs of `key_network` and of copies of `later_network`.
    """

    def __init__(self, key_network: Autoencoder, later_network: Autoencoder, depth: int) -> None:
        super().__init__()
        self.key_network = key_network
        self.later_networks = [copy.deepcopy(later_network) for _ in range(DELTA_SLOT_COUNT)]
        self.registered_networks = nn.ModuleList(self.later_networks)
        side_shape = key_network.get_stored_tensors()["linear"].shape
        self.side_matrices = nn.Parameter(torch.zeros(DELTA_SLOT_COUNT, *side_shape))
        unit_count = 2 * math.prod(key_network.decoder.shape)
        self.lstm = nn.LSTM(unit_count, unit_count, depth)
        weights = self.get_stored_lstm_tensors()
        for weight in weights.values():
            weight.zero_()
        first_forget_bias = math.log(_INITIAL_MEMORY / (1 - _INITIAL_MEMORY))
        for layer in range(depth):
            input_weights = weights[f"weight_ih_l{layer}"].view(GATE_COUNT, unit_count, unit_count)
            input_weights[_CELL_GATE].fill_diagonal_(_INITIAL_CELL_GAIN)
            biases = weights[f"bias_ih_l{layer}"].view(GATE_COUNT, unit_count)
            biases[_FORGET_GATE] = _INITIAL_FORGET_BIAS if layer else first_forget_bias
        for network in self.later_networks:
            for weight in network.decoder.convolutions.layers[-1].parameters():
                weight.detach().mul_(1 - _INITIAL_MEMORY)

    def get_stored_lstm_tensors(self) -> dict[str, Tensor]:
        """Return detached views of the LSTM's weights, under their names in a bundle."""
        kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        return {
            f"{kind}_l{layer}": weight.detach()
            for layer, weights in enumerate(self.lstm.all_weights)
            for kind, weight in zip(kinds, weights, strict=True)
        }

    def forward(self, h: Tensor) -> Tensor:
        """Reconstruct complex (slot, batch, delay, angle) matrices of unit norm."""
        age = torch.zeros(h.shape[1], dtype=torch.long, device=h.device)
        key_codewords = self.key_network.encode_matrices(h[0], age)
        planes = [self.key_network.decoder(key_codewords, age)]
        later_slots = zip(self.later_networks, self.side_matrices, strict=True)
        for slot, (network, side_matrix) in enumerate(later_slots, 1):
            codewords = network.encode_matrices(h[slot], age + slot)
            side = multiply_by_conjugate(key_codewords, side_matrix)
            planes.append(network.decoder(codewords, age + slot, side))
        decoded = torch.stack(planes)
        output = self.lstm(decoded.flatten(2) / OUTPUT_RANGE)[0]
        return from_planes(OUTPUT_RANGE * output.view(decoded.shape))


def from_planes(planes: Tensor) -> Tensor:
    """Return the complex matrices of (..., re/im, row, column)."""
    return torch.view_as_complex(planes.movedim(-3, -1).contiguous())
