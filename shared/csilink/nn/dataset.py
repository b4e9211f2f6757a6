"""Any source of channels as a PyTorch data set."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.errors import ChannelError, SpecError, format_parameter
from csilink.evaluation import (
    DEFAULT_SEQUENCE_COUNT,
    DEFAULT_SLOT_COUNT,
    ChannelLike,
    SampleOptions,
)
from csilink.nn.settings import AutoencoderSettings
from csilink.training.data import open_training_data
from csilink.training.job import DEFAULT_CHANNEL
from csilink.training.sequences import load_sequences
from csilink.training.splits import Splits, count_sequences

_DEFAULT_TRAINING_SEQUENCE_COUNT = 1000
_INPUT_SETTINGS = ("convention", "scale", "delays")


class ChannelDataset(Dataset[Tensor]):
    """One split of a source, in memory, as `AutoencoderCodec` gives it to an encoder.

    An item is float32 (2, rows, columns): one slot of one receive antenna or precoder layer. The
    splits share no UE, whatever their `count` and `seed`.

    Args:
        channel: A scenario, a path, a `Source`, or an array whose `axes=` are given.
        split: "train", "validation" or "test".
        sequences: Whether an item is a whole sequence, as (slot, 2, rows, columns).
        count: Maximum number of sequences. By default, all of a file's split, or else 1,000
            generated ones for training and 100 for the other splits.
        slots: Maximum number of slots in each. By default, all of a file's, or else 10.
        seed: Seed of a generator.
        **options: `convention`, `scale` and `delays` as for `AutoencoderCodec`, `precoders`,
            `rank`, and the options that describe a file.

    Attributes:
        source: The split as a `Source`, for `csilink.evaluate`.
    """

    def __init__(
        self,
        channel: ChannelLike = DEFAULT_CHANNEL,
        split: Literal["train", "validation", "test"] = "train",
        *,
        sequences: bool = False,
        count: int | None = None,
        slots: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        if split not in Splits._fields:
            choices = ", ".join(Splits._fields)
            raise SpecError(f"{format_parameter('split', split)} must be one of {choices}")
        sample = SampleOptions.read(None, {"count": count, "slots": slots, "seed": seed})
        input_values = {name: options.pop(name) for name in options.keys() & _INPUT_SETTINGS}
        settings = AutoencoderSettings.read(None, input_values)
        data = open_training_data(channel, options, sample.count)
        self.source = getattr(data.channel_splits, split)
        source = getattr(data.splits, split)
        truncation = DelayTruncation.from_format(
            source.shape[-2:], source.axes[-2:], settings.delays
        )
        is_training = split == "train"
        default_count = _DEFAULT_TRAINING_SEQUENCE_COUNT if is_training else DEFAULT_SEQUENCE_COUNT
        sequence_count = count_sequences(source, sample.count, default_count)
        slot_count = source.resolve_slot_count(sample.slots, DEFAULT_SLOT_COUNT)
        self._sequences = load_sequences(
            source,
            sequence_count,
            slot_count,
            slot_count,
            sample.seed,
            truncation.truncate_sequence,
        ).split_into_matrices()
        if not len(self._sequences.h):
            raise ChannelError(
                f"the {split} split of {source.name} is empty or all zero; the three splits need "
                "at least three UEs"
            )
        self._closed_loop = settings.create_closed_loop(truncation)
        self._layout = settings.create_layout(truncation)
        self._yields_sequences = sequences

    def __len__(self) -> int:
        sequence_count, slot_count = self._sequences.h.shape[:2]
        return int(sequence_count if self._yields_sequences else sequence_count * slot_count)

    def __getitem__(self, index: int) -> Tensor:
        slot_count = self._sequences.h.shape[1]
        if self._yields_sequences:
            return torch.stack([self._get_planes(index, slot) for slot in range(slot_count)])
        return self._get_planes(*divmod(index, slot_count))

    def _get_planes(self, sequence: int, slot: int) -> Tensor:
        loop = self._closed_loop
        h = self._sequences.h[sequence, slot].astype(complex) * self._sequences.levels[sequence]
        h = loop.compute_residual(np, h, None)
        scale = loop.fixed_scale or loop.measure_scale(np, h).item() or 1.0
        planes = np.empty((2, *self._layout.plane_shape), np.float32)
        self._layout.write_planes(loop.normalize_residual(np, h, scale, 0), 0, planes)
        return torch.from_numpy(planes)
