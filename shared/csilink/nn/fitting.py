"""Checking, training and calibrating a user's encoder and decoder."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from csilink.arrays import Array, Shape
from csilink.codecs.autoencoders.architecture import SEQUENCE_LENGTH
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS, QuantizerKind
from csilink.csi.quantity import Quantity
from csilink.errors import ChannelError, ModelError, ShapeError
from csilink.nn.calibration import Calibration, calibrate_quantizers
from csilink.nn.checkpoints import CurvePoint
from csilink.nn.loop import TrainingLoop
from csilink.nn.sampler import SequenceSampler
from csilink.nn.settings import AutoencoderSettings, InputLayout
from csilink.nn.tasks import (
    IndependentSlotsTask,
    SequenceTask,
    SlotCoder,
    Task,
    add_quantization_noise,
    estimate_gamma,
)
from csilink.training.request import TrainingRequest

DEFAULT_STEPS = 2000
_DEFAULT_BATCH = 32
_DEFAULT_LEARNING_RATE = 1e-3
_MATRICES_PER_GENERATED_SEQUENCE = 20  # so a generator's matrices are each seen about twice
_MIN_SEQUENCE_COUNT = 200
_MAX_SEQUENCE_COUNT = 20_000
_CALIBRATION_BATCH = 100
_PROBE_BATCH = 3  # unlike the 2 planes, so that a module that mixes up those axes fails


class FitResult(NamedTuple):
    """What training determines besides the weights."""

    truncation: DelayTruncation
    gamma: float
    calibration: Calibration
    curve: list[CurvePoint]


def check_modules(encoder: nn.Module, decoder: nn.Module, layout: InputLayout) -> Shape:
    """Run both modules in evaluation mode, and return the shape of one codeword."""
    shape = (_PROBE_BATCH, 2, *layout.plane_shape)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    planes = layout.offset + layout.gain * noise / math.sqrt(noise[0].numel())
    codewords = _run_checked(encoder, "encoder", planes)
    if codewords.ndim < 2 or len(codewords) != _PROBE_BATCH or not codewords.numel():
        raise ShapeError(
            f"the encoder must return (batch, ...) codewords, but for an input of shape {shape} "
            f"it returns {tuple(codewords.shape)}"
        )
    decoded = _run_checked(decoder, "decoder", codewords)
    if decoded.shape != shape:
        raise ShapeError(
            f"the decoder must return the shape of the encoder's input, {shape}, but it returns "
            f"{tuple(decoded.shape)}"
        )
    return tuple(codewords.shape[1:])


def _run_checked(module: nn.Module, role: str, x: Tensor) -> Tensor:
    try:
        with torch.no_grad():
            y = module.eval()(x)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ShapeError(
            f"the {role} fails on a float32 input of shape {tuple(x.shape)}: {cause}"
        ) from error
    if not isinstance(y, Tensor) or y.dtype != torch.float32:
        found = y.dtype if isinstance(y, Tensor) else type(y).__name__
        raise ModelError(f"the {role} must return one float32 tensor, not {found}")
    if not y.isfinite().all():
        raise ModelError(f"the {role}'s output is not finite: it holds a NaN or an infinity")
    return y


class WrappedAutoencoder(nn.Module):
    """A user's modules as the network of a `SlotCoder`.

    Attributes:
        recorded_codewords: If it is a list, each call appends its codewords.
    """

    indices: Tensor

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, layout: InputLayout, kind: QuantizerKind
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.layout = layout
        self.quantizer_kind = kind
        self.recorded_codewords: list[Tensor] | None = None
        self.register_buffer("indices", torch.from_numpy(layout.indices), persistent=False)

    def forward(self, h: Tensor, age: Tensor, bits: int) -> Tensor:
        layout = self.layout
        indices = self.indices[age % len(self.indices)][:, None].expand(-1, 2, -1)
        parts = torch.view_as_real(h).flatten(1, 2).mT.gather(2, indices)
        planes = layout.offset + layout.gain * parts.clamp(-layout.limit, layout.limit)
        codewords = self.encoder(planes.reshape(-1, 2, *layout.plane_shape).contiguous())
        if self.recorded_codewords is not None:
            self.recorded_codewords.append(codewords.cpu())
        center = codewords.detach().mean(0)
        noisy = center + add_quantization_noise(codewords - center, self.quantizer_kind, bits)
        decoded = (self.decoder(noisy).flatten(2) - layout.offset) / layout.gain
        real, imaginary = torch.zeros_like(decoded).scatter(2, indices, decoded).unbind(1)
        return torch.complex(real, imaginary).view(h.shape)


def fit_modules(
    encoder: nn.Module, decoder: nn.Module, settings: AutoencoderSettings, request: TrainingRequest
) -> FitResult:
    """Train the modules in place with Adam, and leave them on the CPU in evaluation mode."""
    request.check_settings("steps", "batch", "learning_rate")
    if request.quantity is Quantity.JOINT_CHANNEL:
        raise ShapeError("an autoencoder codes one matrix at a time, so it cannot take `joint_rx`")
    loop = TrainingLoop.from_request(request)
    source = request.splits.train
    truncation = DelayTruncation.from_format(source.shape[-2:], source.axes[-2:], settings.delays)
    layout = settings.create_layout(truncation)
    check_modules(encoder.cpu(), decoder.cpu(), layout)
    network = WrappedAutoencoder(encoder, decoder, layout, settings.quantizer)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    training = request.settings
    step_count = DEFAULT_STEPS if training.steps is None else training.steps
    if step_count and not weights:
        raise ModelError("the modules have no trainable parameter; `steps=0` only calibrates them")

    batch = training.batch or _DEFAULT_BATCH
    default_count = step_count * batch // _MATRICES_PER_GENERATED_SEQUENCE
    default_count = min(max(default_count, _MIN_SEQUENCE_COUNT), _MAX_SEQUENCE_COUNT)
    truncate = truncation.truncate_sequence
    sequences = request.load_training_set(default_count, SEQUENCE_LENGTH, truncate)
    sequences = sequences.split_into_matrices()
    closed_loop = settings.create_closed_loop(truncation)
    if settings.differential:
        if sequences.h.shape[1] < 2:
            raise ChannelError(f"differential=true needs sequences, but {source.name} has one slot")
        closed_loop = replace(
            closed_loop, gamma=estimate_gamma(sequences.h, closed_loop.is_precoder)
        )
    channel_scale = None if closed_loop.is_precoder else settings.scale
    if channel_scale:  # the sampler divides by it in double precision
        closed_loop = replace(closed_loop, fixed_scale=1.0)
    create_sampler = partial(SequenceSampler, device=loop.device, fixed_scale=channel_scale)
    coder = SlotCoder(network, closed_loop, settings.bits)

    try:
        with torch.random.fork_rng([loop.device] if loop.device.type == "cuda" else []):
            torch.manual_seed(loop.seed)
            sampler = create_sampler(sequences)
            task: Task = IndependentSlotsTask(sampler, batch, coder)
            if settings.differential:
                task = SequenceTask(sampler, batch, coder, coder)
            task.to(loop.device)
            curve = []
            if step_count:
                validation_set = request.load_validation_set(SEQUENCE_LENGTH, truncate)
                validate = None
                if len(validation_set.h):
                    validation_sampler = create_sampler(validation_set.split_into_matrices())
                    validate = partial(task.compute_validation_loss, validation_sampler)
                learning_rate = training.learning_rate
                optimizer = torch.optim.Adam(
                    weights, _DEFAULT_LEARNING_RATE if learning_rate is None else learning_rate
                )
                curve = loop.fit(
                    request.family,
                    task,
                    [optimizer],
                    lambda _step: task(),
                    step_count,
                    compute_validation_loss=validate,
                ).curve
            coder.bits = FLOAT_BITS
            codewords = _record_codewords(task, network, loop.seed)
    finally:
        network.cpu().eval().zero_grad()
    return FitResult(truncation, closed_loop.gamma, calibrate_quantizers(codewords), curve)


@torch.no_grad()
def _record_codewords(task: Task, network: WrappedAutoencoder, seed: int) -> Array:
    """Return the codewords of every slot of random training sequences."""
    torch.manual_seed(seed)
    sampler = task.sampler
    task.eval()
    recorded: list[Tensor] = []
    network.recorded_codewords = recorded
    sequence_count = math.ceil(sampler.statistic_sample_count / sampler.slot_count)
    for sample_ids in torch.split(sampler.draw_sample_ids(sequence_count), _CALIBRATION_BATCH):
        task.compute_sequence_errors(sampler, sample_ids)
    codewords = torch.cat(recorded)
    if not codewords.isfinite().all():
        raise ModelError("the encoder's output is not finite on the training channels")
    return codewords.numpy()
