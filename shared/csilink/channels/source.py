"""The interface of every source of channels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from csilink.arrays import Axes, Complex, Shape
from csilink.errors import ChannelError


class Source(ABC):
    """Sequences of matrices. A drop is one UE's trajectory, with a sequence per receive antenna.

    Attributes:
        name: The source as the user named it.
        layout: How the data was read or generated, in words. Results show it.
        shape: Shape of one sequence's matrix.
        axes: Names of its axes. Stored precoders of several layers have three.
        interval_ms: Time between slots, if known.
        drops: Number of drops, or None if any number can be generated.
        receivers: Number of receive antennas, and so of sequences per drop.
        slots: Number of slots per sequence, or None if any number can be generated.
        unused: Indices of the null subcarriers, which hold zeros and are not scored.
        subband_size: Rows per precoder subband, or None for 13 subbands.
    """

    name: str
    layout: str
    shape: Shape
    axes: Axes
    interval_ms: float | None = None
    drops: int | None = None
    receivers: int = 1
    slots: int | None = None
    unused: tuple[int, ...] = ()
    subband_size: int | None = None

    @property
    def rx_antenna_count(self) -> int:
        """The standard term for `receivers`, which is the name that subclasses set."""
        return self.receivers

    @property
    def null_subcarriers(self) -> tuple[int, ...]:
        """The standard term for `unused`, which is the name that subclasses set."""
        return self.unused

    @abstractmethod
    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        """Yield a drop's first `slots`, or all, in blocks of shape (slot, rx, *shape)."""

    def sequence(self, index: int, seed: int = 0, slots: int | None = None) -> Iterator[Complex]:
        """Yield one sequence's first `slots` matrices, or all."""
        drop, rx_index = divmod(index, self.rx_antenna_count)
        for block in self.blocks(drop, seed, slots):
            yield from block[:, rx_index]

    def compute_content_hash(self) -> str | None:
        """Hash all that the channels depend on besides csilink's code and the seed.

        None means that this cannot be known, so that no result may be cached.
        """
        return None

    def resolve_sequence_count(self, requested: int | None, default: int) -> int:
        """Return `requested`, or else all sequences of a file, or else `default`."""
        if self.drops is None:
            return requested or default
        available = self.drops * self.rx_antenna_count
        if requested and requested > available:
            raise ChannelError(
                f"{self.name} holds {available} sequences, not {requested}; lower `count`"
            )
        return requested or available

    def resolve_slot_count(self, requested: int | None, default: int) -> int:
        """Return at most `requested`, or else all slots of a file, or else `default`."""
        if self.slots is None:
            return requested or default
        return min(requested or self.slots, self.slots)
