"""A training stage's checkpoint: the module, its optimizers and its progress, as safetensors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from csilink.errors import ModelError
from csilink.output import write_atomically
from csilink.training.request import CheckpointConfig


class CurvePoint(NamedTuple):
    """A point of a learning curve. `training_loss` is the mean since the previous point."""

    step: int
    training_loss: float
    validation_loss: float | None


class StageProgress(BaseModel):
    """The steps that a stage has made, their wall-clock time, and its learning curve."""

    step_count: int = 0
    seconds: float = 0.0
    curve: list[CurvePoint] = []


def get_checkpoint_path(config: CheckpointConfig, stage: str) -> Path:
    """Return the file that holds the checkpoint of `stage`."""
    return config.directory / f"{stage}.checkpoint"


def save_checkpoint(
    config: CheckpointConfig,
    stage: str,
    module: nn.Module,
    optimizers: Sequence[Optimizer],
    progress: StageProgress,
) -> None:
    """Replace the checkpoint of `stage`."""
    tensors = {f"module/{name}": value for name, value in module.state_dict().items()}
    for index, optimizer in enumerate(optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{parameter}/{name}": value for name, value in state.items()}
    # safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    metadata = {
        "run_key": config.run_key,
        "description": config.description,
        "progress": progress.model_dump_json(),
    }
    with write_atomically(get_checkpoint_path(config, stage)) as file:
        file.write(save(copies, metadata))


def restore_checkpoint(
    config: CheckpointConfig, stage: str, module: nn.Module, optimizers: Sequence[Optimizer]
) -> StageProgress:
    """Load the checkpoint of `stage`, if there is one, into `module` and `optimizers`."""
    path = get_checkpoint_path(config, stage)
    if not path.exists():
        return StageProgress()
    try:
        with safe_open(path, "torch") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(f"the checkpoint {path} is damaged ({error}); delete it") from None
    if metadata.get("run_key") != config.run_key:
        raise ModelError(
            f"{config.directory} holds an unfinished run with other settings, channels or start "
            f"model ({metadata.get('description', 'from another csilink version')}); repeat "
            "that run to resume it, or delete the directory"
        )
    try:
        module.load_state_dict(select_by_prefix(tensors, "module/"))
    except RuntimeError:
        raise ModelError(f"the checkpoint {path} is of another architecture; delete it") from None
    for index, optimizer in enumerate(optimizers):
        entries = select_by_prefix(tensors, f"{index}/")
        parameters = {name.partition("/")[0] for name in entries}
        state = {int(number): select_by_prefix(entries, f"{number}/") for number in parameters}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return StageProgress.model_validate_json(metadata["progress"])


def select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): value
        for name, value in tensors.items()
        if name.startswith(prefix)
    }
