"""The argument of a family's training hook."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from csilink.arrays import Complex
from csilink.codecs.bundle import Bundle
from csilink.csi.quantity import Quantity
from csilink.errors import ChannelError, SpecError
from csilink.spec import Options
from csilink.training.sequences import SequenceSet, load_sequences
from csilink.training.splits import SEED_LIMIT, Splits, count_sequences

# A hook may store a JSON object under this provenance key: options that its model needs.
REQUIRED_OPTIONS_KEY = "required_options"
_VALIDATION_SEQUENCE_COUNT = 100
_RECIPE_SETTINGS = ("steps", "key_steps", "batch", "schedule", "learning_rate")

type SegmentTransform = Callable[[Complex], Complex]


class TrainingSettings(Options):
    """The options of `csilink train`. None leaves the choice to the hook.

    Attributes:
        steps: Optimizer steps for each network.
        key_steps: Optimizer steps for the network of key reports, if it has its own.
        batch: Matrices in a step.
        schedule: The recipe of the paper's codecs.
        learning_rate: Peak learning rate.
        count: Number of training sequences.
        slots: Number of slots to read of each sequence.
        seed: Seed of the initial weights, the batches and generated channels.
        device: Name of a torch device.
    """

    steps: int | None = Field(default=None, ge=0)
    key_steps: int | None = Field(default=None, ge=0)
    batch: int | None = Field(default=None, ge=1, le=4096)
    schedule: Literal["quick", "paper"] | None = None
    learning_rate: float | None = Field(default=None, ge=0)
    count: int | None = Field(default=None, ge=1)
    slots: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=SEED_LIMIT)
    device: str = "cpu"


@dataclass(frozen=True)
class CheckpointConfig:
    """Where a run keeps its checkpoints, and how it recognises them.

    Attributes:
        directory: Holds one file for each stage.
        run_key: Hash of the settings, the channels' content and the start model.
        description: The run in words, for the error that refuses another run's checkpoint.
    """

    directory: Path
    run_key: str
    description: str


@dataclass(frozen=True)
class TrainingRequest:
    """What `Family.train` is called with. It returns the trained `Bundle`.

    Attributes:
        family: The name under which the family is registered, for `Bundle.family`.
        variants: The options of each codec that the model must serve, one for each `--ratio`.
        settings: Step counts, the seed and the device.
        splits: The report quantity: sources with the shape and axes that the codec will code.
        channel_splits: The same drops as H, with every receive antenna.
        is_default_channel: Whether the user named no source, so that the hook may make its own.
        start: The model of `--from`.
        checkpoints: None if the run cannot be resumed.
    """

    family: str
    variants: tuple[Any, ...]
    settings: TrainingSettings
    splits: Splits
    channel_splits: Splits
    is_default_channel: bool = False
    start: Bundle | None = None
    checkpoints: CheckpointConfig | None = None

    @property
    def options(self) -> Any:
        """The first variant: an instance of the family's `options`."""
        return self.variants[0]

    @property
    def quantity(self) -> Quantity:
        """What the sources of `splits` hold."""
        return Quantity.from_axes(self.splits.train.axes)

    def check_settings(self, *supported: str) -> None:
        """Raise `SpecError` if a setting of the recipe was given that is not in `supported`."""
        for name in _RECIPE_SETTINGS:
            if name not in supported and getattr(self.settings, name) not in (None, "quick"):
                raise SpecError(f"`{name}` has no effect on the training of {self.family}")

    def load_training_set(
        self, default_count: int, max_length: int, transform: SegmentTransform | None = None
    ) -> SequenceSet:
        """Read the training split. `default_count` applies to a generator; see `load_sequences`."""
        source = self.splits.train
        sequence_count = count_sequences(source, self.settings.count, default_count)
        slot_count = source.resolve_slot_count(self.settings.slots, max_length)
        sequences = load_sequences(
            source, sequence_count, slot_count, max_length, self.settings.seed, transform
        )
        if not len(sequences.h):
            raise ChannelError(f"the training split of {source.name} holds only zeros")
        return sequences

    def load_validation_set(
        self, max_length: int, transform: SegmentTransform | None = None
    ) -> SequenceSet:
        """Read one segment of each of at most 100 validation sequences. There may be none."""
        source = self.splits.validation
        limit = min(self.settings.count or _VALIDATION_SEQUENCE_COUNT, _VALIDATION_SEQUENCE_COUNT)
        sequence_count = count_sequences(source, limit, limit)
        slot_count = min(source.resolve_slot_count(self.settings.slots, max_length), max_length)
        return load_sequences(
            source, sequence_count, slot_count, max_length, self.settings.seed, transform
        )
