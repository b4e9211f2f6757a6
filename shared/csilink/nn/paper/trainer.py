"""Creates the paper's networks, fits them, and collects their weights into a bundle."""

import gc
import json
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Muon, Optimizer

from csilink.arrays import Array, Complex
from csilink.codecs.autoencoders.architecture import KEY_RATIO, SEQUENCE_LENGTH, Architecture
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.bundle import Bundle
from csilink.errors import SpecError
from csilink.nn.loop import TrainingLoop, select_fastest_dtype
from csilink.nn.paper.convolutions import FoldedConvolution
from csilink.nn.paper.latent import ConvolutionalLatent, DenseLatent, Initialization
from csilink.nn.paper.networks import MIN_PEAK, Autoencoder, CsiNetLstm
from csilink.nn.sampler import SequenceSampler
from csilink.nn.tasks import IndependentSlotsTask, SlotCoder, Task
from csilink.training.request import TrainingRequest

DEFAULT_SINGLE_SLOT_STEPS = 10_000
_DEFAULT_SEQUENCE_COUNT = 20_000
_DEFAULT_BATCH = 32
_PAPER_BATCH = 200
_PAPER_LR = 1e-3
_KERNEL_LR = 2.5e-3  # Muon's; the others are Adam's, and large matrices need low ones
_KERNEL_WEIGHT_DECAY = 0.02
_BIAS_LR = 5e-4
_DENSE_LATENT_LR = 1.2e-4
_CONVOLUTIONAL_LATENT_LR = 1e-3
_LSTM_WEIGHT_LR = 1e-3  # at 8 x 8 or less; it falls with the size to the power 1.5
LSTM_REFERENCE_UNIT_COUNT = 128
_LSTM_BIAS_LR = 3e-3
_PRETRAINED_LR_SCALE = 0.2
_MAX_LOW_RANK_ERROR = 0.03  # principal components are the better start if they miss less energy
_KEY_PROFILE_EXPONENT = 0.06  # a fold's weights are the delay power profile to this power
_DELTA_PROFILE_EXPONENT = 0.02
_CPU_CHECKPOINT_INTERVAL = 100
_GPU_CHECKPOINT_INTERVAL = 5000


@dataclass(frozen=True)
class TrainingSchedule:
    """The steps of the key network and of each other one, and the matrices in a step."""

    key_steps: int
    steps: int
    batch: int
    follows_paper: bool

    @classmethod
    def from_request(cls, request: TrainingRequest, default_steps: int) -> TrainingSchedule:
        """Fill in the defaults. `key_steps` follows `steps` if only that is given."""
        settings = request.settings
        if settings.key_steps == 0 and not request.start:
            raise SpecError("`key_steps=0` keeps the key network of a model; name one with --from")
        key_steps = settings.key_steps
        if key_steps is None:
            key_steps = DEFAULT_SINGLE_SLOT_STEPS if settings.steps is None else settings.steps
        steps = default_steps if settings.steps is None else settings.steps
        follows_paper = settings.schedule == "paper"
        batch = settings.batch or (_PAPER_BATCH if follows_paper else _DEFAULT_BATCH)
        return cls(key_steps, steps, batch, follows_paper)


class PaperTrainer:
    """Networks that the start model has continue from it, and those not trained here are kept.

    Attributes:
        settings: The settings of the resulting bundle.
        training_set: The training sequences, truncated to the networks' delays.
        sampler: Draws from them.
    """

    def __init__(
        self, request: TrainingRequest, architecture: Architecture, default_steps: int
    ) -> None:
        source = request.splits.train
        self.schedule = TrainingSchedule.from_request(request, default_steps)
        self.loop = TrainingLoop.from_request(request)
        self._family = request.family
        truncate = DelayTruncation.from_format(source.shape, source.axes).truncate_sequence
        self.training_set = request.load_training_set(
            _DEFAULT_SEQUENCE_COUNT, SEQUENCE_LENGTH, truncate
        )
        self._validation_set = request.load_validation_set(SEQUENCE_LENGTH, truncate)
        self.sampler = SequenceSampler(self.training_set, self.loop.device, mirrors_angles=True)

        start = request.start
        self._start_tensors = start.tensors if start else {}
        self.settings: dict[str, Any] = {"shape": list(self.sampler.shape)}
        self._tensors: dict[str, Array] = {}
        self._budget: dict[str, tuple[int, float]] = {}
        self._curves: dict[str, object] = {}
        if (
            start
            and start.family == self._family
            and start.settings["shape"] == self.settings["shape"]
        ):
            self.settings = dict(start.settings)
            self._tensors = dict(start.tensors)
            self._budget = json.loads(start.provenance.get("budget", "{}"))
            self._curves = json.loads(start.provenance.get("curves", "{}"))

        torch.manual_seed(self.loop.seed)
        self._sample = self.sampler.draw_matrices(self.sampler.statistic_sample_count)
        energies = _compute_principal_components(self._sample)[0]
        low_rank_error = energies[len(energies) // KEY_RATIO :].sum() / energies.sum()
        self._is_low_rank = low_rank_error < _MAX_LOW_RANK_ERROR
        if not architecture.is_dense:  # a shift would move components off the delays that they fit
            self.settings.setdefault("roll", 0 if self._is_low_rank else 1)
        self._architecture = architecture.apply_settings(self.settings)

    def create_network(
        self,
        name: str,
        ratio: int,
        template: Autoencoder | None = None,
        residuals: Tensor | None = None,
    ) -> Autoencoder:
        """Return the network `name`, with its stored weights as far as there are any.

        Other convolutions come from `template`, and the latent layer is initialised for matrices
        such as `residuals`, or else for the channels.
        """
        torch.manual_seed(self.loop.seed)
        profile = self._sample.abs().square().mean((0, 2)).cpu().numpy() + 1e-12
        exponent = _KEY_PROFILE_EXPONENT if residuals is None else _DELTA_PROFILE_EXPONENT
        components = None
        if self._is_low_rank:
            sample = self._sample if residuals is None else residuals
            components = _compute_principal_components(sample)[1]
        initialization = Initialization(profile**exponent, components)
        network = Autoencoder(self._architecture, self.sampler.shape, ratio, initialization)
        network.compute_dtype = select_fastest_dtype(self.loop.device)
        if template:
            network.encoder.convolutions.load_state_dict(template.encoder.convolutions.state_dict())
            network.decoder.convolutions.load_state_dict(template.decoder.convolutions.state_dict())
        network.load_stored_tensors({**self._start_tensors, **self._tensors}, name)
        return network.to(self.loop.device)

    def fit_single_slot_network(
        self, name: str, ratio: int, step_count: int, fixed_scale: float | None = None
    ) -> tuple[Autoencoder, Task]:
        """Train the network `name` on independent slots, and return it with its task."""
        network = self.create_network(name, ratio)
        sampler = self.sampler
        closed_loop = ClosedLoop()
        if fixed_scale:
            sampler = SequenceSampler(self.training_set, self.loop.device, True, fixed_scale)
            closed_loop = ClosedLoop(fixed_scale=1.0)
        task = IndependentSlotsTask(sampler, self.schedule.batch, SlotCoder(network, closed_loop))
        self.fit_task(name, task, step_count, fixed_scale=fixed_scale)
        return network, task

    def fit_task(
        self,
        stage: str,
        task: Task,
        step_count: int,
        lr_scale: float = 1.0,
        pretrained: nn.Module | None = None,
        fixed_scale: float | None = None,
    ) -> None:
        """Train those weights of `task` that require gradients, at `lr_scale` times their rates.

        A `pretrained` part sees few matrices in each step, so it learns at a lower rate.
        `fixed_scale` is that of the task's sampler.
        """
        device = self.loop.device
        task.to(device)
        if not step_count:
            return
        pretrained_weights = set(pretrained.parameters() if pretrained else ())
        optimizers = self._create_optimizers(task, lr_scale, pretrained_weights)
        compute_validation_loss = None
        if len(self._validation_set.h):
            sampler = SequenceSampler(self._validation_set, device, fixed_scale=fixed_scale)
            compute_validation_loss = partial(task.compute_validation_loss, sampler)
        is_cuda = device.type == "cuda"
        if is_cuda:
            _record_cuda_graph(task)
        progress = self.loop.fit(
            stage,
            task,
            optimizers,
            lambda _step: task(),
            step_count,
            checkpoint_interval=_GPU_CHECKPOINT_INTERVAL if is_cuda else _CPU_CHECKPOINT_INTERVAL,
            constant_lr=self.schedule.follows_paper,
            compute_validation_loss=compute_validation_loss,
        )
        matrix_count, minutes = self._budget.get(stage, (0, 0))
        self._budget[stage] = (
            matrix_count + step_count * task.matrix_count,
            round(minutes + progress.seconds / 60, 2),
        )
        self._curves[stage] = [
            (matrix_count + step * task.matrix_count, *losses) for step, *losses in progress.curve
        ]

    def store_networks(self, task: Task, networks: Mapping[str, Autoencoder]) -> None:
        """Store `networks`, each with the largest codeword value that `task` gives it."""
        torch.manual_seed(self.loop.seed)
        for network in networks.values():
            network.peak.fill_(MIN_PEAK)
        with torch.no_grad():
            for _ in range(math.ceil(self.sampler.statistic_sample_count / task.matrix_count)):
                task()
        for name, network in networks.items():
            self.store_tensors(name, network.get_stored_tensors())

    def store_tensors(self, prefix: str, tensors: Mapping[str, Tensor]) -> None:
        """Store `tensors` as float16, under `prefix` and a dot."""
        for name, weight in tensors.items():
            self._tensors[f"{prefix}.{name}"] = weight.detach().half().cpu().numpy()

    def has_network(self, name: str) -> bool:
        """Return whether the network `name` is stored."""
        return f"{name}.peak" in self._tensors

    def remove_networks(self, names: Container[str]) -> None:
        """Remove the stored networks `names`."""
        self._tensors = {
            name: tensor
            for name, tensor in self._tensors.items()
            if name.partition(".")[0] not in names
        }

    def build_bundle(self, **provenance: str) -> Bundle:
        """Return the stored networks.

        For each stage, the provenance has (matrices, minutes) under "budget", and rows of
        (matrices, training loss, validation loss) under "curves".
        """
        provenance |= {"budget": json.dumps(self._budget), "curves": json.dumps(self._curves)}
        return Bundle(self._family, self.settings, self._tensors, provenance)

    def _create_optimizers(
        self, task: Task, lr_scale: float, pretrained_weights: Container[Tensor]
    ) -> list[Optimizer]:
        if self.schedule.follows_paper:
            weights = [weight for weight in task.parameters() if weight.requires_grad]
            return [Adam(weights, lr=_PAPER_LR, fused=True)]
        kernels = {layer.weight for layer in task.modules() if isinstance(layer, FoldedConvolution)}
        muon_groups: dict[float, list[Tensor]] = defaultdict(list)
        adam_groups: dict[float, list[Tensor]] = defaultdict(list)
        for weight, lr in _list_learning_rates(task):
            if weight.requires_grad:
                lr *= lr_scale * (_PRETRAINED_LR_SCALE if weight in pretrained_weights else 1)
                (muon_groups if weight in kernels else adam_groups)[lr].append(weight)
        return [
            Muon(
                [{"params": weights, "lr": lr} for lr, weights in muon_groups.items()],
                weight_decay=_KERNEL_WEIGHT_DECAY,
                adjust_lr_fn="match_rms_adamw",
            ),
            Adam(
                [{"params": weights, "lr": lr} for lr, weights in adam_groups.items()], fused=True
            ),
        ]


def _list_learning_rates(task: Task) -> Iterator[tuple[Tensor, float]]:
    for module in task.modules():
        match module:
            case FoldedConvolution():
                yield module.weight, _KERNEL_LR
                yield module.bias, _BIAS_LR
            case DenseLatent():
                yield module.matrix, _DENSE_LATENT_LR
            case ConvolutionalLatent():
                yield from ((weight, _CONVOLUTIONAL_LATENT_LR) for weight in module.parameters())
            case CsiNetLstm():
                yield module.side_matrices, _DENSE_LATENT_LR
            case nn.LSTM():
                relative_size = max(module.hidden_size / LSTM_REFERENCE_UNIT_COUNT, 1)
                weight_lr = _LSTM_WEIGHT_LR / relative_size**1.5
                for weight in module.parameters():
                    yield weight, weight_lr if weight.ndim == 2 else _LSTM_BIAS_LR


def _record_cuda_graph(task: Task) -> None:
    """Make calls of `task` replay its kernels, which are too small to launch one by one."""
    gc.collect()  # freeing the previous stage's graph during the capture would invalidate it
    torch.backends.cudnn.benchmark = True
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
    torch.cuda.make_graphed_callables(task, (), allow_unused_input=True)


def _compute_principal_components(h: Tensor) -> tuple[Array, Complex]:
    """Return the energies of the delay axis's components, strongest first, and them as rows."""
    columns = h.transpose(0, 1).flatten(1).cpu().numpy().astype(complex)
    energies, vectors = np.linalg.eigh(columns @ columns.conj().T)
    return energies[::-1], vectors[:, ::-1].conj().T
