"""The loop in which every network trains: schedule, progress bar, learning curve and resume."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LinearLR, LRScheduler, SequentialLR

from csilink.errors import ModelError, SpecError
from csilink.nn.checkpoints import CurvePoint, StageProgress, restore_checkpoint, save_checkpoint
from csilink.training.progress import create_progress_bar
from csilink.training.request import CheckpointConfig, TrainingRequest

_WARMUP_FRACTION = 0.03  # of a stage's steps
_DECAY_START_FRACTION = 0.3
_CURVE_POINT_COUNT = 20
_MIN_CURVE_INTERVAL = 50  # steps
_LOG_INTERVAL = 20  # steps; reading the loss makes the host wait for a GPU
_SEED_STRIDE = 1_000_003  # between the per-step seeds of two runs


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise `SpecError` if this machine lacks it."""
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise SpecError(f"device {name!r} is not available ({cause}); use `device='cpu'`") from None


def select_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware has it, which is three times as fast as float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def create_scheduler(optimizer: Optimizer, step_count: int, first_step: int) -> LRScheduler:
    """Return a linear warm-up, a plateau and a linear decay to zero, advanced to `first_step`."""
    warmup_steps = math.ceil(_WARMUP_FRACTION * step_count)
    decay_start = math.ceil(_DECAY_START_FRACTION * step_count)
    warmup = LinearLR(optimizer, 1 / warmup_steps, 1.0, warmup_steps)
    decay = LinearLR(optimizer, 1.0, 0.0, max(step_count - decay_start, 1))
    scheduler = SequentialLR(optimizer, [warmup, decay], [decay_start])
    with warnings.catch_warnings(action="ignore"):  # about steps without the optimizer's
        for _ in range(first_step):
            scheduler.step()
    return scheduler


@dataclass(frozen=True)
class TrainingLoop:
    """Runs the stages of one training run.

    Attributes:
        device: Where the caller has put its modules.
        seed: Seeds torch's generators anew for each step.
        checkpoints: None if the run cannot be resumed.
    """

    device: torch.device
    seed: int = 0
    checkpoints: CheckpointConfig | None = None

    @classmethod
    def from_request(cls, request: TrainingRequest) -> TrainingLoop:
        """Return the loop for a training hook's request."""
        settings = request.settings
        return cls(resolve_device(settings.device), settings.seed, request.checkpoints)

    def fit(
        self,
        stage: str,
        module: nn.Module,
        optimizers: Sequence[Optimizer],
        compute_loss: Callable[[int], Tensor],
        step_count: int,
        *,
        checkpoint_interval: int = 500,
        constant_lr: bool = False,
        compute_validation_loss: Callable[[], float] | None = None,
    ) -> StageProgress:
        """Minimise `compute_loss(step)`, continuing from the checkpoint of `stage`.

        On a CPU, a resumed run ends with exactly the weights of an uninterrupted one.

        Args:
            stage: Names the checkpoint and the progress bar.
            module: Its `state_dict` must hold everything that changes during training.
            optimizers: Their learning rates are the peaks of the schedule.
            compute_loss: Returns the scalar loss of a step.
            step_count: Number of optimizer steps.
            checkpoint_interval: Steps between checkpoints.
            constant_lr: Whether to leave the learning rates as they are.
            compute_validation_loss: Called at each point of the learning curve, without
                gradients and with `module` in evaluation mode.
        """
        progress = StageProgress()
        if self.checkpoints:
            progress = restore_checkpoint(self.checkpoints, stage, module, optimizers)
        schedulers = [
            create_scheduler(optimizer, step_count, progress.step_count)
            for optimizer in optimizers
            if step_count and not constant_lr
        ]
        curve_interval = max(math.ceil(step_count / _CURVE_POINT_COUNT), _MIN_CURVE_INTERVAL)
        start_time = time.monotonic() - progress.seconds
        losses: list[Tensor] = []  # since the last point of the curve
        # torch.manual_seed takes a millisecond, to queue the seed for each absent accelerator.
        is_cpu = self.device.type == "cpu"
        seed_generators = torch.default_generator.manual_seed if is_cpu else torch.manual_seed
        module.train()
        with create_progress_bar() as bar:
            task = bar.add_task(stage, total=step_count, completed=progress.step_count)
            for step in range(progress.step_count, step_count):
                seed_generators(self.seed * _SEED_STRIDE + step)
                losses.append(_run_step(module, optimizers, schedulers, compute_loss(step)))
                progress.step_count = completed = step + 1
                is_last = completed == step_count
                is_curve_point = is_last or completed % curve_interval == 0
                is_checkpoint = is_last or completed % checkpoint_interval == 0
                bar.advance(task)
                if not (is_curve_point or is_checkpoint or completed % _LOG_INTERVAL == 0):
                    continue
                mean_loss = torch.stack(losses).mean().item()
                if not math.isfinite(mean_loss):
                    raise ModelError(
                        f"training {stage} diverged: its loss is {mean_loss} by step {completed}; "
                        "try another `seed`, or a lower learning rate"
                    )
                bar.update(task, description=f"{stage}: loss {mean_loss:.2f}")
                if is_curve_point:
                    validation_loss = _run_validation(module, compute_validation_loss)
                    progress.curve.append(
                        CurvePoint(completed, round(mean_loss, 3), validation_loss)
                    )
                    losses.clear()
                progress.seconds = time.monotonic() - start_time
                if is_checkpoint and self.checkpoints:
                    save_checkpoint(self.checkpoints, stage, module, optimizers, progress)
        return progress


def _run_step(
    module: nn.Module,
    optimizers: Sequence[Optimizer],
    schedulers: Sequence[LRScheduler],
    loss: Tensor,
) -> Tensor:
    """Update the weights along the gradient of `loss`, and return a copy of its value."""
    module.zero_grad()
    torch.autograd.backward(loss)
    for optimizer in optimizers:
        optimizer.step()
    for scheduler in schedulers:
        scheduler.step()
    return loss.detach().clone()


def _run_validation(module: nn.Module, compute_loss: Callable[[], float] | None) -> float | None:
    if compute_loss is None:
        return None
    module.eval()
    with torch.no_grad():
        loss = compute_loss()
    module.train()
    return round(loss, 3)
