"""Training in rounds: run the closed loop, then fit the model to what happened."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from csilink.codecs.bundle import Bundle
from csilink.nn.conditional.network import TrainableModel, compute_category_probability
from csilink.nn.conditional.rollout import (
    UNSET_FLAG_DECIMATION,
    Episode,
    Experience,
    concatenate_experience,
    run_episode,
)
from csilink.nn.loop import TrainingLoop
from csilink.parallel import map_tasks

type EpisodeSampler = Callable[[Generator], Episode]

_BATCH_SIZE = 2048
_STEPS_PER_ROUND = 200
_MIN_EPISODES_PER_ROUND = 16
_STEPS_PER_EPISODE = 2
_FREE_SQUARED_ERROR = 0.5  # prediction errors well below this, in squared steps, cost no bits
_OCTAVE_RANGE = (-8, 24)
_MIN_PROBABILITY = 1e-9
_MATRIX_LEARNING_RATE = 4e-3
_VECTOR_LEARNING_RATE = 1.5e-3
_SCORE_LEARNING_RATE = 5e-3


def _compute_loss(model: TrainableModel, data: dict[str, Tensor]) -> Tensor:
    """Return roughly the bits per track that the prediction, its scales and the births cost."""
    flags = data["birth_flags"]
    flags = flags[torch.randint(len(flags), (_BATCH_SIZE,))].long() if len(flags) else flags.long()
    logits = model.compute_birth_logits(flags[:, 0], flags[:, 2:]) + math.log(UNSET_FLAG_DECIMATION)
    labels = flags[:, 1].float()
    loss = functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
    if len(data["features"]):
        batch = torch.randint(len(data["features"]), (_BATCH_SIZE,))
        predictions, octaves = model(data["features"][batch], data["terms"][batch])
        errors = torch.view_as_real(predictions - data["amplitudes"][batch]).square().sum(1)
        loss = loss + torch.log2(1 + errors / _FREE_SQUARED_ERROR).sum()
        categories = data["categories"][batch]
        octaves = (octaves + data["scale_shifts"][batch, None]).clamp(*_OCTAVE_RANGE)
        probabilities = compute_category_probability(categories.clamp(0), octaves)
        symbol_bits = -torch.log2(probabilities + _MIN_PROBABILITY)
        loss = loss + torch.where(categories >= 0, symbol_bits, 0).mean(1).sum()
    return loss / _BATCH_SIZE


def _create_optimizers(model: TrainableModel, lr_scale: float) -> list[torch.optim.Optimizer]:
    matrices = [layer.weight for layer in model.layers[:-1]]
    groups: list[dict[str, Any]] = [
        {"params": [model.layers[-1].weight, *(layer.bias for layer in model.layers)]},
        {"params": [model.birth_scores], "lr": _SCORE_LEARNING_RATE * lr_scale},
    ]
    matrix_lr = _MATRIX_LEARNING_RATE * lr_scale
    return [
        torch.optim.Muon(matrices, lr=matrix_lr, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(groups, lr=_VECTOR_LEARNING_RATE * lr_scale),
    ]


def train_closed_loop(
    loop: TrainingLoop,
    draw_episode: EpisodeSampler,
    step_count: int,
    start: Bundle | None,
    lr_scale: float = 1.0,
) -> Bundle:
    """Train on episodes that all cores code. Their number does not affect the result."""
    torch.manual_seed(loop.seed)
    model = TrainableModel(start).to(loop.device)
    episode_count = max(
        min(step_count, _STEPS_PER_ROUND) // _STEPS_PER_EPISODE, _MIN_EPISODES_PER_ROUND
    )
    data: dict[str, Tensor] = {}

    def run_round(step: int) -> None:
        bundle = model.export_bundle()

        def run_task(index: int) -> Experience:
            rng = np.random.default_rng([loop.seed, step, index])
            return run_episode(bundle, draw_episode(rng), rng)

        experience = concatenate_experience(list(map_tasks(run_task, range(episode_count))))
        for name, array in vars(experience).items():
            data[name] = torch.from_numpy(array).to(loop.device)
        model.count_symbols(data["symbols"])

    def compute_loss(step: int) -> Tensor:
        if step % _STEPS_PER_ROUND == 0:
            run_round(step)
        return _compute_loss(model, data)

    optimizers = _create_optimizers(model, lr_scale)
    loop.fit(
        "conditional",
        model,
        optimizers,
        compute_loss,
        step_count,
        checkpoint_interval=_STEPS_PER_ROUND,
    )
    return model.export_bundle()
