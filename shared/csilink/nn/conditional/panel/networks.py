"""The panel model in PyTorch, with its losses in bits."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.arrays import Array
from csilink.codecs.conditional.panel.bitstream import contexts, predictor, rings
from csilink.codecs.conditional.panel.bitstream.model import (
    LAYERS,
    MAX_WEIGHT,
    MIN_KERNEL_PARAMETER,
)
from csilink.codecs.conditional.panel.bitstream.positions import KERNEL_FLOOR
from csilink.codecs.conditional.panel.bitstream.state import OVERSAMPLING
from csilink.nn.conditional.panel.samples import BirthSamples, ContextSamples, TrackSamples

_ERROR_FLOOR = 0.4  # squared steps; above it, an error costs bits instead of distortion
_ERROR_WEIGHT = 2.0
_INITIAL_HEAD_OUTPUTS = (2.0, 0.0, -2.0, 4.0, -1.0)
_INITIAL_MOVE_LOG_ODDS = -4.0
# Widths in bins (delay, horizontal, vertical), and weights.
_INITIAL_KERNELS = (
    (1.5, 0.2, 0.2, 1.0),
    (0.5, 1.0, 0.4, 1.0),
    (3.0, 1.0, 0.3, 1.0),
    (10.0, 0.5, 0.3, 0.5),
    (2.0, 3.0, 1.0, 0.5),
    (20.0, 6.0, 2.0, 0.2),
)


def compute_ring_bits(ring: Tensor, log_variance: Tensor) -> Tensor:
    """Return the length of each `ring` by the law of `rings.compute_survival`."""
    clipped = log_variance.clamp(rings.MIN_LOG_VARIANCE, rings.MAX_LOG_VARIANCE)
    variance = torch.exp2(clipped)
    inner = (ring - rings.RING_OFFSET).clamp(min=0).square()
    outer = (ring + 1 - rings.RING_OFFSET).square()
    log_survival = -3 * torch.log1p(inner / variance)
    log_ratio = -3 * torch.log1p((outer - inner) / (variance + inner))
    bits = -(log_survival + torch.log(-torch.expm1(log_ratio))) / math.log(2)
    return bits + 0.01 * (log_variance - clipped).square()


def compute_flag_bits(value: Tensor, log_odds: Tensor) -> Tensor:
    """Return the length of each flag `value`, 0 or 1, for base-2 `log_odds`."""
    return functional.softplus((1 - 2 * value) * log_odds * math.log(2)) / math.log(2)


class PanelNetworks(nn.Module):
    """The predictor, the context heads and the birth prior."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Linear(*sizes) for sizes in LAYERS]
        self.layers = nn.ModuleList(layers)
        heads = torch.zeros(contexts.WEIGHT_SHAPE)
        heads[:, : contexts.FEATURE_COUNT].normal_(std=0.3)
        heads[:, -1, 0] = torch.tensor(_INITIAL_HEAD_OUTPUTS)
        self.heads = nn.Parameter(heads)
        self.log_kernels = nn.Parameter(torch.tensor([_INITIAL_KERNELS] * 2).log())
        with torch.no_grad():
            for layer in layers:
                nn.init.kaiming_normal_(layer.weight)
            layers[-1].weight.zero_()
            layers[-1].bias.zero_()
            layers[-1].bias[predictor.MOVE_OUTPUT] = _INITIAL_MOVE_LOG_ODDS

    def export_tensors(self) -> dict[str, Array]:
        """Return a bundle's tensors."""
        tensors = {
            f"layer{index}": torch.cat([layer.get_parameter("bias")[None], weight.T])
            for index, layer in enumerate(self.layers)
            for weight in [layer.get_parameter("weight")]
        }
        tensors["contexts"] = self.heads
        tensors["kernels"] = self.log_kernels.exp().clamp(min=2 * MIN_KERNEL_PARAMETER)
        return {
            name: np.ascontiguousarray(tensor.detach().clamp(-MAX_WEIGHT, MAX_WEIGHT).cpu().numpy())
            for name, tensor in tensors.items()
        }

    @torch.no_grad()
    def import_tensors(self, tensors: dict[str, Array]) -> None:
        """Invert `export_tensors`."""
        for index, layer in enumerate(self.layers):
            matrix = torch.tensor(tensors[f"layer{index}"])
            layer.get_parameter("bias").copy_(matrix[0])
            layer.get_parameter("weight").copy_(matrix[1:].T)
        self.heads.copy_(torch.tensor(tensors["contexts"]))
        self.log_kernels.copy_(torch.tensor(tensors["kernels"]).log())

    def predict_outputs(self, track_features: Tensor, component_features: Tensor) -> Tensor:
        """Return (sample, output), as `predictor.compute_forecast` computes it."""
        values = track_features
        for index, layer in enumerate(self.layers):
            if index == len(predictor.TRACK_LAYERS):
                values = torch.cat([values, component_features], dim=1)
            values = layer(values)
            if index + 1 < len(self.layers):
                values = functional.leaky_relu(values, contexts.LEAKY_SLOPE)
        return values

    def compute_track_loss(self, samples: TrackSamples[Tensor]) -> Tensor:
        """Return the mean cost of a component's prediction error, ring and move flag."""
        outputs = self.predict_outputs(samples.track_features, samples.component_features)
        weights = outputs[:, : predictor.VARIANCE_OUTPUT].reshape(-1, predictor.TERM_COUNT, 2)
        error = (torch.view_as_complex(weights) * samples.terms).sum(1) - samples.innovation
        error_energy = torch.view_as_real(error).square().sum(1) * samples.power_gain
        bits = _ERROR_WEIGHT * torch.log2(1 + error_energy / _ERROR_FLOOR)
        log_variance = outputs[:, predictor.VARIANCE_OUTPUT] + samples.power_gain.log2()
        bits += (samples.ring >= 0) * compute_ring_bits(samples.ring.clamp(min=0), log_variance)
        move_bits = compute_flag_bits(samples.has_moved, outputs[:, predictor.MOVE_OUTPUT])
        bits += (samples.has_moved >= 0) * move_bits
        return (bits * samples.weight).sum() / samples.weight.sum()

    def compute_context_loss(self, samples: ContextSamples[Tensor]) -> Tensor:
        """Return the mean length of a symbol that a head gives the probability of."""
        input_weights = self.heads[:, : contexts.FEATURE_COUNT]
        biases, output_weights, output_biases = self.heads[:, contexts.FEATURE_COUNT :].unbind(1)
        hidden = functional.leaky_relu(
            samples.features @ input_weights + biases[:, None], contexts.LEAKY_SLOPE
        )
        outputs = (hidden * output_weights[:, None]).sum(2) + output_biases[:, :1]
        output = outputs.gather(0, samples.head[None])[0]
        bits = torch.where(
            samples.head == contexts.RING_HEAD,
            compute_ring_bits(samples.value, output),
            compute_flag_bits(samples.value.clamp(max=1), output),
        )
        return (bits * samples.weight).sum() / samples.weight.sum()

    def compute_birth_loss(self, samples: BirthSamples[Tensor], max_cell_count: int) -> Tensor:
        """Return the mean length of a birth's cell, as `positions.code_cell` codes it."""
        parameters = self.log_kernels.exp()
        oversampling = torch.as_tensor(OVERSAMPLING, device=parameters.device)
        cell_widths = parameters[..., :-1] * oversampling  # (kind, kernel, axis)

        def evaluate_kernels(ratios: Tensor) -> Tensor:
            return (1 + ratios.square()).square().reciprocal() + KERNEL_FLOOR

        # The sum over an axis of n cells is that of the offsets to n // 2 and to (n - 1) // 2.
        offsets = torch.arange(max_cell_count // 2 + 1, device=parameters.device)
        sums = evaluate_kernels(offsets / cell_widths[..., None]).cumsum(-1).permute(0, 2, 3, 1)
        kinds = samples.is_delta[:, None]
        axes = torch.arange(len(OVERSAMPLING), device=parameters.device)
        counts = samples.cell_counts
        norms = sums[kinds, axes, counts // 2] + sums[kinds, axes, (counts - 1) // 2]
        norms = (norms - 1 - KERNEL_FLOOR).prod(1)  # (birth, kernel)
        ratios = samples.distances[:, :, None] / cell_widths[samples.is_delta][:, None]
        values = evaluate_kernels(ratios)
        kernels = values[..., 0] * values[..., 1] * values[..., 2] / norms[:, None]
        weights = samples.source_weights[..., None] * parameters[samples.is_delta][:, None, :, -1]
        bits = torch.log2(weights.sum((1, 2)) / (weights * kernels).sum((1, 2)))
        return (bits * samples.weight).sum() / samples.weight.sum()
