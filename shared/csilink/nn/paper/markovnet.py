"""The training hooks of MarkovNet: the key network first, then each ratio's delta network."""

import copy
import json
import math

import torch
from torch import Tensor

from csilink.codecs.autoencoders.architecture import (
    CSINET_PRO,
    CSINET_PRO_CNN,
    KEY_BITS,
    KEY_RATIO,
    RATIOS,
    SEQUENCE_LENGTH,
    Architecture,
    format_delta_name,
)
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.bundle import Bundle
from csilink.nn.paper.networks import Autoencoder
from csilink.nn.paper.trainer import PaperTrainer
from csilink.nn.sampler import SequenceSampler
from csilink.nn.tasks import (
    DELTA_SLOT_COUNT,
    ClosedLoopTask,
    SequenceTask,
    SlotCoder,
    compute_mean_db,
    estimate_gamma,
)
from csilink.training.request import REQUIRED_OPTIONS_KEY, TrainingRequest

_DEFAULT_STEPS = 1500
_DELTA_BITS = 6
_WARMUP_STEPS_PER_STEP = 7
_WARMUP_POOL_STEPS = 24  # the pool holds the sequences of this many steps
_LR_SCALE_AFTER_WARMUP = 0.6
_RESIDUAL_BATCH = 50


def train_markovnet(request: TrainingRequest, architecture: Architecture = CSINET_PRO) -> Bundle:
    """A key network that is trained here continues to learn with the delta network of ratio 4.

    A source without a time axis trains only the key network, which serves `refresh=1`.
    """
    request.check_settings("steps", "key_steps", "batch", "schedule")
    trainer = PaperTrainer(request, architecture, _DEFAULT_STEPS)
    schedule = trainer.schedule
    if schedule.key_steps or "gamma" not in trainer.settings:
        trainer.settings["gamma"] = estimate_gamma(trainer.training_set.h)
    key, key_task = trainer.fit_single_slot_network("key", KEY_RATIO, schedule.key_steps)
    key_coder = SlotCoder(key, ClosedLoop(trainer.settings["gamma"]), KEY_BITS)
    has_time_axis = trainer.sampler.slot_count > 1
    for options in request.variants:
        if options.refresh == 1 or not has_time_axis:
            continue
        ratio = options.ratio
        trains_key = schedule.key_steps > 0 and ratio == KEY_RATIO and not schedule.follows_paper
        key.requires_grad_(trains_key)
        template = _load_nearest_delta_network(trainer, ratio) or key
        residuals = _draw_residuals(trainer.sampler, key_coder)
        delta = trainer.create_network(format_delta_name(ratio), ratio, template, residuals)
        if schedule.follows_paper:
            _train_network_per_slot(trainer, key_coder, delta, ratio)
        else:
            _train_shared_network(trainer, key_coder, delta, ratio)
    if schedule.key_steps or not trainer.has_network("key"):
        trainer.store_networks(key_task, {"key": key})
    required_options = {} if has_time_axis else {"refresh": 1}
    return trainer.build_bundle(**{REQUIRED_OPTIONS_KEY: json.dumps(required_options)})


def train_markovnet_cnn(request: TrainingRequest) -> Bundle:
    """As `train_markovnet`, with convolutional latent layers."""
    return train_markovnet(request, CSINET_PRO_CNN)


class WarmupTask(ClosedLoopTask):
    """One more slot of many sequences. The matrices are unrelated, so a new network learns quickly.

    Each row of the pool is a queue with one sequence of each age. A new one replaces the oldest.
    """

    pool_ids: Tensor
    pool_reconstructions: Tensor

    def __init__(
        self, sampler: SequenceSampler, batch: int, key_coder: SlotCoder, delta_coder: SlotCoder
    ) -> None:
        queue_count = math.ceil(batch / DELTA_SLOT_COUNT)
        matrix_count = queue_count * DELTA_SLOT_COUNT
        super().__init__(sampler, matrix_count, key_coder, [delta_coder] * DELTA_SLOT_COUNT)
        self.queue_count = queue_count
        pool_shape = (_WARMUP_POOL_STEPS * queue_count, DELTA_SLOT_COUNT - 1)
        sample_ids = sampler.draw_sample_ids(math.prod(pool_shape))
        ages = torch.arange(1, DELTA_SLOT_COUNT, device=sampler.device).repeat(pool_shape[0])
        exact = torch.view_as_real(sampler.get_matrices(sample_ids, ages))  # until coded ones come
        self.register_buffer("pool_ids", torch.unflatten(sample_ids, 0, pool_shape))
        self.register_buffer("pool_reconstructions", torch.unflatten(exact, 0, pool_shape))

    def forward(self) -> Tensor:
        sampler = self.sampler
        queues = sampler.draw_distinct_integers(len(self.pool_ids), self.queue_count)
        new_ids = sampler.draw_sample_ids(self.queue_count)
        key = self.key_coder(sampler.get_matrices(new_ids, 0))
        sample_ids = torch.cat([new_ids[:, None], self.pool_ids[queues]], 1)
        queued = torch.view_as_complex(self.pool_reconstructions[queues])
        previous = torch.cat([key.reconstruction[:, None], queued], 1).flatten(0, 1)
        age = torch.arange(1, SEQUENCE_LENGTH, device=sampler.device).repeat(self.queue_count)
        h = sampler.get_matrices(sample_ids.flatten(), age)
        reconstruction, errors = self.delta_coders[0](h, previous, age)
        by_queue = torch.unflatten(reconstruction.detach(), 0, sample_ids.shape)
        self.pool_ids[queues] = sample_ids[:, :-1]
        self.pool_reconstructions[queues] = torch.view_as_real(by_queue[:, :-1])
        return compute_mean_db(errors)


class LastSlotTask(ClosedLoopTask):
    """The paper's schedule: the loss is that of the last slot, whose network alone learns."""

    def forward(self) -> Tensor:
        sample_ids = self.sampler.draw_sample_ids(self.matrix_count)
        return compute_mean_db(self.compute_sequence_errors(self.sampler, sample_ids)[-1])


def _load_nearest_delta_network(trainer: PaperTrainer, ratio: int) -> Autoencoder | None:
    """Return the stored delta network nearest in ratio. That of ratio 4 permutes differently."""
    if ratio == KEY_RATIO:
        return None
    stored_ratios = [
        other
        for other in RATIOS
        if other != KEY_RATIO and trainer.has_network(format_delta_name(other))
    ]
    nearest = min(stored_ratios, key=lambda other: abs(other - ratio), default=None)
    return trainer.create_network(format_delta_name(nearest), nearest) if nearest else None


@torch.no_grad()
def _draw_residuals(sampler: SequenceSampler, key_coder: SlotCoder) -> Tensor:
    """Return later slots minus the reconstructions of their key reports."""
    residuals = []
    all_ids = sampler.draw_sample_ids(sampler.statistic_sample_count)
    for sample_ids in torch.split(all_ids, _RESIDUAL_BATCH):
        key = key_coder(sampler.get_matrices(sample_ids, 0))
        slots = 1 + sampler.draw_integers(DELTA_SLOT_COUNT, len(sample_ids))
        residuals.append(sampler.get_matrices(sample_ids, slots) - key.reconstruction)
    return torch.cat(residuals)


def _train_shared_network(
    trainer: PaperTrainer, key_coder: SlotCoder, delta: Autoencoder, ratio: int
) -> None:
    """Above ratio 4, the key network's convolutions are a poor start, so a new network warms up."""
    name = format_delta_name(ratio)
    schedule = trainer.schedule
    delta_coder = SlotCoder(delta, key_coder.closed_loop, _DELTA_BITS)
    if ratio != KEY_RATIO and not trainer.has_network(name):
        warmup_task = WarmupTask(trainer.sampler, schedule.batch, key_coder, delta_coder)
        trainer.fit_task(f"warm{ratio}", warmup_task, _WARMUP_STEPS_PER_STEP * schedule.steps)
    task = SequenceTask(trainer.sampler, schedule.batch, key_coder, delta_coder)
    lr_scale = 1.0 if ratio == KEY_RATIO else _LR_SCALE_AFTER_WARMUP
    trainer.fit_task(name, task, schedule.steps, lr_scale, pretrained=key_coder)
    trainer.store_networks(task, {name: delta})
    trainer.remove_networks([format_delta_name(ratio, age) for age in range(2, SEQUENCE_LENGTH)])


def _train_network_per_slot(
    trainer: PaperTrainer, key_coder: SlotCoder, delta: Autoencoder, ratio: int
) -> None:
    delta_coder = SlotCoder(delta, key_coder.closed_loop, _DELTA_BITS)
    frozen_coders: list[SlotCoder] = []
    for age in range(1, SEQUENCE_LENGTH):
        name = format_delta_name(ratio, age)
        coders = [*frozen_coders, delta_coder]
        task = LastSlotTask(trainer.sampler, trainer.schedule.batch, key_coder, coders)
        trainer.fit_task(name, task, trainer.schedule.steps)
        trainer.store_networks(task, {name: delta})
        frozen_coders.append(copy.deepcopy(delta_coder).requires_grad_(False))
