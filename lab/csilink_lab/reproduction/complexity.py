"""Parameters and FLOPs of the layers as published: with batch norm, biases and untied weights."""

import math
from dataclasses import dataclass

from csilink.codecs.autoencoders.architecture import (
    CSINET,
    CSINET_PRO,
    CSINET_PRO_CNN,
    KEY_RATIO,
    LATENT_KERNEL_SIZE,
    SEQUENCE_LENGTH,
    Architecture,
    Block,
    count_latent_kernels,
)
from csilink.codecs.autoencoders.lstm import GATE_COUNT

LSTM = "csinet-lstm"
MARKOVNETS = ("markovnet", "markovnet-cnn")
ARCHITECTURES = {
    "markovnet": CSINET_PRO,
    "markovnet-cnn": CSINET_PRO_CNN,
    "csinet": CSINET,
    "csinet-pro": CSINET_PRO,
    LSTM: CSINET,
}
_SHAPE = (32, 32)
_VALUE_COUNT = 2 * math.prod(_SHAPE)
_BATCH_NORM_PARAMETERS = 2  # for each channel


@dataclass(frozen=True)
class Cost:
    """FLOPs are those of one later slot, at two for each multiply-add of a weight."""

    parameters: int = 0
    flops: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.parameters + other.parameters, self.flops + other.flops)

    @property
    def mflops(self) -> float:
        """`flops` in millions."""
        return self.flops / 1e6


def compute_complexity(family: str, ratio: int, depth: int = 3) -> tuple[Cost, Cost]:
    """Return the cost of encoder and decoder, and the same with the UE's duplicate decoder.

    As in the paper, parameters are one slot's, but CsiNet-LSTM's are those of all ten.
    """
    if family == LSTM:
        slot = sum(_count_autoencoder(CSINET, ratio, _VALUE_COUNT // KEY_RATIO), Cost())
        key = sum(_count_autoencoder(CSINET, KEY_RATIO), Cost())
        lstm = sum([_count_layer(_VALUE_COUNT, GATE_COUNT * _VALUE_COUNT)] * 2 * depth, Cost())
        parameters = key.parameters + (SEQUENCE_LENGTH - 1) * slot.parameters
        total = Cost(parameters, slot.flops) + lstm
        return total, total
    encoder, decoder = _count_autoencoder(ARCHITECTURES[family], ratio)
    total = encoder + decoder
    return total, total + decoder if family in MARKOVNETS else total


def _count_autoencoder(
    architecture: Architecture, ratio: int, side_count: int = 0
) -> tuple[Cost, Cost]:
    """Count the encoder, and the decoder, which takes `side_count` more codeword values."""
    if architecture.is_dense:
        compress = _count_layer(_VALUE_COUNT, _VALUE_COUNT // ratio)
        expand = _count_layer(_VALUE_COUNT // ratio + side_count, _VALUE_COUNT)
    else:
        channel_count = 2 * _SHAPE[0]
        kernel_count = count_latent_kernels(_SHAPE, ratio)
        compress = _count_layer(channel_count * LATENT_KERNEL_SIZE, kernel_count, _SHAPE[1])
        expand = _count_layer(kernel_count * LATENT_KERNEL_SIZE, channel_count, _SHAPE[1])
    absent_last_batch_norm = Cost(-2 * _BATCH_NORM_PARAMETERS)
    return (
        _count_blocks(architecture.encoder) + compress,
        expand + _count_blocks(architecture.decoder) + absent_last_batch_norm,
    )


def _count_blocks(blocks: tuple[Block, ...]) -> Cost:
    costs = (
        _count_layer(input_count * block.kernel_size**2, output_count, math.prod(_SHAPE))
        + Cost(_BATCH_NORM_PARAMETERS * output_count)
        for block in blocks
        for input_count, output_count in block.layers
    )
    return sum(costs, Cost())


def _count_layer(fan_in: int, output_count: int, position_count: int = 1) -> Cost:
    return Cost((fan_in + 1) * output_count, 2 * fan_in * output_count * position_count)
