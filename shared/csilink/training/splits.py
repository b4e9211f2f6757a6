"""Dividing a source into training, validation and test splits that share no drop."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from csilink.arrays import Complex
from csilink.channels.source import Source

SEED_LIMIT = 2**32  # every command's seed is below it
_TEST_FRACTION = 0.1  # of a file's drops, for each of the validation and test splits
_MAX_TEST_DROPS = 200


class SplitSource(Source):
    """A range of a file's drops, or the drops that a generator makes from other seeds.

    Args:
        parent: The whole source.
        split: The split's name, which `layout` shows.
        drop_range: The drops of `parent` that belong to the split, or None for a generator.
        seed_offset: Added to the seed with which `parent` is read.
    """

    def __init__(
        self, parent: Source, split: str, drop_range: range | None, seed_offset: int = 0
    ) -> None:
        for attribute in inspect.get_annotations(Source):
            setattr(self, attribute, getattr(parent, attribute))
        self.layout = f"{split} split of: {parent.layout}"
        self.drops = None if drop_range is None else len(drop_range)
        self._parent = parent
        self._first_drop = drop_range.start if drop_range else 0
        self._seed_offset = seed_offset

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        if self.drops is not None and not 0 <= drop < self.drops:
            raise IndexError(f"drop {drop} is outside a split of {self.drops} drops")
        return self._parent.blocks(self._first_drop + drop, seed + self._seed_offset, slots)

    def resolve_slot_count(self, requested: int | None, default: int) -> int:
        return self._parent.resolve_slot_count(requested, default)

    def compute_content_hash(self) -> str | None:
        parent_hash = self._parent.compute_content_hash()
        return parent_hash and f"{parent_hash}/{self._first_drop}/{self.drops}/{self._seed_offset}"


class Splits(NamedTuple):
    """Three sources. A file with few drops leaves `validation`, and then `test`, with none."""

    train: Source
    validation: Source
    test: Source


def split_source(source: Source) -> Splits:
    """Split `source` by drop, so that a UE's slots and receive antennas stay together.

    The splits depend on no count or seed, so two calls can never overlap. A file's last tenth of
    drops, and at most 200, is the test split, and as many before them are the validation split. A
    generator's test split is what evaluation draws, and the others use seeds that it cannot.
    """
    if source.drops is None:
        return Splits(
            SplitSource(source, "train", None, SEED_LIMIT),
            SplitSource(source, "validation", None, 2 * SEED_LIMIT),
            SplitSource(source, "test", None),
        )
    test_count = min(max(round(source.drops * _TEST_FRACTION), 1), _MAX_TEST_DROPS)
    test_start = max(source.drops - test_count, 1)
    validation_start = max(test_start - test_count, 1)
    return Splits(
        SplitSource(source, "train", range(validation_start)),
        SplitSource(source, "validation", range(validation_start, test_start)),
        SplitSource(source, "test", range(test_start, source.drops)),
    )


def count_sequences(split: Source, requested: int | None, default: int) -> int:
    """Return `requested`, or else all of a file's split, or else `default`, but no more than exist.

    A count that the whole file allows can exceed its split, so that is not an error.
    """
    if split.drops is None:
        return requested or default
    available = split.drops * split.rx_antenna_count
    return min(requested or available, available)
