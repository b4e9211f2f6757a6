"""The models of the experiments: finding them, training those not shipped, and evaluating them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.autoencoders.architecture import (
    KEY_RATIO,
    SEQUENCE_LENGTH,
    format_delta_name,
    format_single_slot_name,
)
from csilink.codecs.bundle import Bundle, find_bundle
from csilink.codecs.registry import load_codec
from csilink.evaluation import evaluate
from csilink.spec import format_spec
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from csilink_lab.cli.train import format_train_command
from csilink_lab.reproduction.complexity import LSTM

SCENARIOS = ("indoor", "outdoor")
MAX_DEPTH = 3
_LSTM_STEPS_BY_DEPTH = {1: 1100, 2: 650, 3: 450}  # twenty minutes on an AVX-512 core
_CSINET_STEPS = 4000  # for a ratio at which none is shipped
_SEQUENCES_PER_STEP = 32
_MAX_SEQUENCE_COUNT = 10_000


@dataclass(frozen=True)
class Model:
    """One trained system. Only CsiNet-LSTM has a `depth`, and only the CsiNets have `spherical`."""

    scenario: str
    family: str
    ratio: int
    depth: int | None = None
    spherical: bool | None = None

    @property
    def name(self) -> str:
        """The stem of its file, if it is not shipped."""
        return f"{self.family}-{self.scenario}-ratio{self.ratio}-depth{self.depth}"

    def format_spec(self, **overrides: object) -> str:
        """Return its codec's spec, without the model."""
        options = {"ratio": self.ratio, "depth": self.depth, "spherical": self.spherical}
        given = {name: value for name, value in options.items() if value is not None}
        return format_spec(self.family, given | overrides)

    def find_bundle(self, directory: Path) -> Bundle | None:
        """Return its weights, or None if it is neither shipped nor in `directory`."""
        if self.family != LSTM:
            return find_bundle(self.family, self.scenario)
        path = directory / f"{self.name}.safetensors"
        return find_bundle(LSTM, str(path)) if path.exists() else None

    def list_stages(self) -> list[str]:
        """Return the names of the training stages that can have made it, in order."""
        if self.spherical is not None:
            return [format_single_slot_name(self.ratio, self.spherical)]
        if self.family == LSTM:
            return [*map(format_single_slot_name, sorted({KEY_RATIO, self.ratio})), "lstm"]
        return ["key", f"warm{self.ratio}", format_delta_name(self.ratio)]

    def train_if_missing(self, directory: Path, steps: int | None, device: str) -> None:
        """Train a CsiNet-LSTM into `directory`, resuming from its checkpoint."""
        out = directory / f"{self.name}.safetensors"
        if out.exists():
            return
        steps = steps or _LSTM_STEPS_BY_DEPTH[self.depth or MAX_DEPTH]
        settings = TrainingSettings(
            count=min(_MAX_SEQUENCE_COUNT, _SEQUENCES_PER_STEP * steps),
            key_steps=0 if self.ratio == KEY_RATIO else _CSINET_STEPS,
            steps=steps,
            device=device,
        )
        spec = self.format_spec()
        command_line = format_train_command(
            {"codec": spec, "channel": self.scenario, "from": self.scenario}
            | settings.model_dump(exclude_defaults=True)
        )
        print(command_line, flush=True)
        train_model(
            spec, out, settings, self.scenario, start=self.scenario, command_line=command_line
        )


class ModelMetrics(NamedTuple):
    """A model's mean NMSE ratio by slot and bits per slot, and the extent of its training."""

    nmse_by_slot: Array
    payload_bits: float
    training_matrices: int
    training_minutes: float


class ModelEvaluator:
    """Evaluates each model once, on the same `count` generated sequences of its scenario."""

    def __init__(self, model_directory: Path, count: int, seed: int) -> None:
        self.model_directory = model_directory
        self.count = count
        self.seed = seed
        self._metrics: dict[tuple[Model, int], ModelMetrics | None] = {}

    def get_metrics(self, model: Model, bits: int) -> ModelMetrics | None:
        """Return the metrics at `bits` per codeword value, or None if `model` is not trained."""
        if (model, bits) not in self._metrics:
            bundle = model.find_bundle(self.model_directory)
            self._metrics[model, bits] = (
                self._evaluate_model(model, bundle, bits) if bundle else None
            )
        return self._metrics[model, bits]

    def _evaluate_model(self, model: Model, bundle: Bundle, bits: int) -> ModelMetrics:
        codec = load_codec(model.format_spec(bits=bits), bundle=bundle)
        slots = evaluate(
            codec, model.scenario, count=self.count, slots=SEQUENCE_LENGTH, seed=self.seed
        ).slots
        nmse_by_slot = (10 ** (slots["nmse_db"] / 10)).groupby(slots["slot"]).mean().to_numpy()
        budget = json.loads(bundle.provenance.get("budget", "{}"))
        matrices, minutes = np.sum([budget.get(stage, (0, 0)) for stage in model.list_stages()], 0)
        payload_bits = float(slots["payload_bits"].mean())
        return ModelMetrics(nmse_by_slot, payload_bits, int(matrices), float(minutes))
