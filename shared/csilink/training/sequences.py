"""Reading a split into memory, for random access during training."""

import math
from collections.abc import Callable
from itertools import batched
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.source import Source
from csilink.errors import ChannelError
from csilink.training.progress import create_progress_bar

_MAX_BYTES = 8 << 30


class SequenceSet(NamedTuple):
    """Sequences of equal length. None is all zero.

    Attributes:
        h: complex64 (sequence, slot, *shape). Each sequence has a mean energy per slot of 1.
        levels: float64 (sequence,). The factor that restores each one's original scale.
    """

    h: Complex
    levels: Array

    def split_into_matrices(self) -> SequenceSet:
        """Return the set with each layer or receive antenna as a sequence of 2-D matrices."""
        if self.h.ndim == 4:
            return self
        h = self.h.swapaxes(1, 2).reshape(-1, self.h.shape[1], *self.h.shape[3:])
        return SequenceSet(h, self.levels.repeat(self.h.shape[2]))


def load_sequences(
    source: Source,
    sequence_count: int,
    slot_count: int,
    max_length: int,
    seed: int,
    transform: Callable[[Complex], Complex] | None = None,
) -> SequenceSet:
    """Read the first sequences of `source`, and cut them into segments of equal length.

    Args:
        source: Usually a split.
        sequence_count: Number of sequences to read. Each drop has one for each receive antenna.
        slot_count: Number of slots to read of each.
        max_length: Maximum number of slots in a segment. An incomplete last one is dropped.
        seed: Seed of a generator.
        transform: Applied to each (slot, *source.shape) segment, such as a delay truncation.
    """
    transform = transform or np.asarray
    length = min(slot_count, max_length)
    matrix_shape = transform(np.zeros((1, *source.shape), np.complex64)).shape[1:]
    shape = (sequence_count * (slot_count // length), length, *matrix_shape)
    if math.prod(shape) * np.dtype(np.complex64).itemsize > _MAX_BYTES:
        raise ChannelError(
            f"training holds its channels in at most {_MAX_BYTES >> 30} GB; lower `count`"
        )
    h = np.empty(shape, np.complex64)
    levels: list[float] = []
    drop_count = math.ceil(sequence_count / source.rx_antenna_count)
    with create_progress_bar(transient=True) as bar:
        for drop in bar.track(range(drop_count), description="channels"):
            remaining_count = sequence_count - drop * source.rx_antenna_count
            slots = (slot for block in source.blocks(drop, seed, slot_count) for slot in block)
            for segment in batched(slots, length, strict=False):
                if len(segment) < length:
                    break
                for sequence in np.stack(segment, axis=1)[:remaining_count]:
                    kept = transform(sequence)
                    level = float(np.linalg.norm(kept.astype(complex))) / math.sqrt(length)
                    if level:
                        h[len(levels)] = kept / level
                        levels.append(level)
    return SequenceSet(h[: len(levels)], np.array(levels))
