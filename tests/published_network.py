"""An independent reference: the paper's layers as published, with batch norm and untied weights.

Tests load csilink's weights into it, to show that csilink's networks compute the same function.
Benchmarks use it as the eager PyTorch baseline.
"""

import math

import torch
from torch import nn

from csilink.codecs.autoencoders.architecture import (
    CSINET,
    INPUT_GAIN,
    LATENT_KERNEL_SIZE,
    LEAKY_RELU_SLOPE,
    OUTPUT_RANGE,
    compute_code_shape,
    compute_slot_permutations,
    count_latent_kernels,
)
from csilink_lab.reproduction.complexity import ARCHITECTURES

ENCODER_OFFSET = 4 * INPUT_GAIN  # keeps the encoder's last LeakyReLU on its linear side


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def build_convolutions(blocks):
    modules = []
    for block in blocks:
        layers = []
        for inputs, outputs in block.layers:
            convolution = nn.Conv2d(
                inputs, outputs, block.kernel_size, padding=block.kernel_size // 2
            )
            layers += [convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(LEAKY_RELU_SLOPE)]
        modules += [Residual(*layers[:-1])] if block.is_residual else layers
    return modules


def build_published_network(architecture, shape, ratio):
    """Return an encoder and a decoder over (batch, re/im, delay, angle).

    The decoder's output is the matrix over OUTPUT_RANGE, which CsiNet maps to 0..1.
    """
    if architecture.is_dense:
        codeword_size = 2 * math.prod(compute_code_shape(shape, ratio))
        value_count = 2 * math.prod(shape)
        analysis = [nn.Flatten(), nn.Linear(value_count, codeword_size)]
        synthesis = [nn.Linear(codeword_size, value_count), nn.Unflatten(1, (2, *shape))]
    else:
        channel_counts = (2 * shape[0], count_latent_kernels(shape, ratio))
        compress, expand = (
            nn.Conv1d(*counts, LATENT_KERNEL_SIZE, padding="same", padding_mode="circular")
            for counts in (channel_counts, channel_counts[::-1])
        )
        analysis = [nn.Flatten(1, 2), compress]
        synthesis = [expand, nn.Unflatten(1, (2, shape[0]))]
    activation = nn.Sigmoid() if architecture == CSINET else nn.Tanh()
    encoder = nn.Sequential(*build_convolutions(architecture.encoder), *analysis)
    decoder = nn.Sequential(*synthesis, *build_convolutions(architecture.decoder)[:-2], activation)
    return encoder.eval(), decoder.eval()


@torch.no_grad()
def load_published_network(bundle, name, ratio, age=0):
    """Return the encoder and decoder of one slot, with the weights of the network `name`."""
    architecture = ARCHITECTURES[bundle.family].apply_settings(bundle.settings)
    shape = bundle.settings["shape"]
    encoder, decoder = build_published_network(architecture, shape, ratio)
    weights = {
        key.partition(".")[2]: torch.tensor(value).float()
        for key, value in bundle.tensors.items()
        if key.partition(".")[0] == name
    }
    output_gain = (2 if architecture == CSINET else 1) / (INPUT_GAIN * OUTPUT_RANGE)
    load_convolutions(encoder, "encoder", weights, input_gain=INPUT_GAIN, offset=ENCODER_OFFSET)
    load_convolutions(decoder, "decoder", weights, output_gain=output_gain)

    permutations = compute_slot_permutations(architecture, shape, ratio)
    indices, signs = (torch.from_numpy(table[age % len(table)]) for table in permutations)
    if architecture.is_dense:
        stored = weights["linear"]
        real, imaginary = torch.zeros_like(stored).index_copy(2, indices, stored * signs)
        analysis = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
        synthesis = analysis.T
    else:
        rows = indices[:: shape[1]] // shape[1]
        channels = torch.cat([rows, rows + shape[0]]).argsort()
        analysis = weights["analysis"][:, channels]
        synthesis = weights["synthesis"][channels]
    bias = -ENCODER_OFFSET * analysis.flatten(1).sum(1)
    encoder[-1].load_state_dict({"weight": analysis, "bias": bias})
    decoder[0].load_state_dict({"weight": synthesis, "bias": torch.zeros(len(synthesis))})
    return encoder, decoder


def load_convolutions(module, prefix, weights, input_gain=1, output_gain=1, offset=0):
    """Set the convolutions, and make each batch norm the identity."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    for index, layer in enumerate(layers):
        weight = weights[f"{prefix}.{index}.weight"]
        bias = weights[f"{prefix}.{index}.bias"]
        if layer is layers[0]:
            weight = weight * input_gain
        if layer is layers[-1]:
            weight = weight * output_gain
            bias = bias * output_gain + offset
        layer.load_state_dict({"weight": weight, "bias": bias})
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_var.fill_(1 - layer.eps)
