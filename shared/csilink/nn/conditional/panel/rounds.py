"""Training in rounds: run the codec with the current model, and fit the model to what it coded.

The predictor's inputs depend on the encoder's choices, and those on the model. Alternating the two
is data set aggregation (Ross, Gordon and Bagnell, 2011).
"""

import itertools
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csilink.arrays import Array
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.panel.bitstream.model import MODEL_SETTINGS, read_panel_model
from csilink.csi.quantity import Quantity
from csilink.nn.conditional.panel.episodes import Drop, draw_episodes
from csilink.nn.conditional.panel.networks import PanelNetworks
from csilink.nn.conditional.panel.samples import Rollout, concatenate_samples, run_episode
from csilink.nn.loop import TrainingLoop

_RETAINED_ROUND_COUNT = 3  # whose samples are trained on
_CONTEXT_BATCH_FRACTION = 0.25  # of the batch of track components
_BIRTH_BATCH_FRACTION = 0.03
_KERNEL_LEARNING_RATE_FACTOR = 5
_FINAL_LEARNING_RATE_FRACTION = 0.3  # of the first round's peak
_MAX_GRADIENT_NORM = 1.0

_task: Callable[[int], Any] | None = None  # inherited by forked workers


@dataclass(frozen=True)
class Schedule:
    """The size of a training run.

    Attributes:
        round_count: Alternations of coding and fitting.
        episode_count: Episodes that are coded in each round.
        step_count: Optimizer steps in each round.
        batch_size: Track components in a step.
        learning_rate: The first round's peak.
    """

    round_count: int
    episode_count: int
    step_count: int
    batch_size: int
    learning_rate: float


def _run_task(index: int) -> Any:
    assert _task
    return _task(index)


def map_in_workers[T](task: Callable[[int], T], count: int) -> list[T]:
    """Return `task(index)` for each index. The first runs here, to compile for the workers."""
    global _task
    results = [task(0)]
    worker_count = min(os.process_cpu_count() or 1, count - 1)
    if worker_count < 2 or "fork" not in multiprocessing.get_all_start_methods():
        return results + [task(index) for index in range(1, count)]
    _task = task
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(worker_count, context, torch.set_num_threads, (1,)) as pool:
        return results + list(pool.map(_run_task, range(1, count)))


def _collect_rollouts(
    drops: Sequence[Drop],
    quantity: Quantity,
    tensors: dict[str, Array],
    seed: list[int],
    count: int,
) -> list[Rollout]:
    model = read_panel_model(Bundle("conditional", MODEL_SETTINGS, tensors, {}))

    def run_drop(index: int) -> list[Rollout]:
        rng = np.random.default_rng([*seed, index])
        episodes = draw_episodes(rng, drops[int(rng.integers(len(drops)))], quantity, model)
        return [run_episode(rng, *episode) for episode in episodes]

    return list(itertools.chain.from_iterable(map_in_workers(run_drop, count)))


def _move_to_device(parts: Iterable[list[Any]], device: torch.device) -> list[Any]:
    """Return a list of all samples of one kind as tensors, or an empty one."""
    merged = concatenate_samples(list(itertools.chain.from_iterable(parts)))
    return [
        type(samples)(*(torch.from_numpy(field).to(device) for field in samples))
        for samples in merged
        if len(samples.weight)
    ]


def _draw_batch(samples: Any, size: float) -> Any:
    indices = torch.randint(len(samples.weight), (max(int(size), 1),), device=samples.weight.device)
    return type(samples)(*(field[indices] for field in samples))


def _fit_round(
    networks: PanelNetworks,
    rollouts: list[Rollout],
    loop: TrainingLoop,
    schedule: Schedule,
    round_index: int,
) -> None:
    tracks, contexts, births = (
        _move_to_device(parts, loop.device) for parts in zip(*rollouts, strict=True)
    )
    max_cell_count = max((int(samples.cell_counts.max()) for samples in births), default=0)
    progress = round_index / max(schedule.round_count - 1, 1)
    learning_rate = schedule.learning_rate * _FINAL_LEARNING_RATE_FRACTION**progress
    groups: list[dict[str, Any]] = [
        {"params": [*networks.layers.parameters(), networks.heads]},
        {"params": [networks.log_kernels], "lr": learning_rate * _KERNEL_LEARNING_RATE_FACTOR},
    ]
    optimizer = torch.optim.Adam(groups, learning_rate, betas=(0.9, 0.99), fused=True)

    def clip_gradients(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(networks.parameters(), _MAX_GRADIENT_NORM)

    def compute_loss(_step: int) -> Tensor:
        size = schedule.batch_size
        loss = 0 * networks.heads.sum()
        for samples in tracks:
            loss = loss + networks.compute_track_loss(_draw_batch(samples, size))
        for samples in contexts:
            batch = _draw_batch(samples, size * _CONTEXT_BATCH_FRACTION)
            loss = loss + networks.compute_context_loss(batch)
        for samples in births:
            batch = _draw_batch(samples, size * _BIRTH_BATCH_FRACTION)
            loss = loss + networks.compute_birth_loss(batch, max_cell_count) / 10
        return loss

    optimizer.register_step_pre_hook(clip_gradients)
    step_count = schedule.step_count
    stage = f"round {round_index + 1}"
    loop.fit(stage, networks, [optimizer], compute_loss, step_count, checkpoint_interval=step_count)


def train_networks(
    networks: PanelNetworks,
    drops: Sequence[Drop],
    quantity: Quantity,
    loop: TrainingLoop,
    schedule: Schedule,
) -> None:
    """Train `networks` in place, on episodes from `drops`."""
    retained: deque[list[Rollout]] = deque(maxlen=_RETAINED_ROUND_COUNT)
    networks.to(loop.device)
    for round_index in range(schedule.round_count):
        seed = [loop.seed, round_index]
        tensors = networks.export_tensors()
        retained.append(_collect_rollouts(drops, quantity, tensors, seed, schedule.episode_count))
        rollouts = list(itertools.chain.from_iterable(retained))
        _fit_round(networks, rollouts, loop, schedule, round_index)
