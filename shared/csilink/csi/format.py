"""The dimensions of a UE's CSI, before and after it becomes the report quantity."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from csilink.arrays import (
    DELAY_ANGLE,
    LAYER_SUBBAND_PORT,
    SUBBAND_PORT,
    Array,
    Axes,
    Complex,
    Shape,
)
from csilink.csi.precoding import Precoders, assign_subbands, compute_precoders, group_by_subband
from csilink.csi.quantity import MAX_RANK, Quantity, is_precoder
from csilink.csi.transforms import to_frequency
from csilink.errors import SpecError, format_parameter

type Rank = int | Literal["auto"]


@dataclass(frozen=True)
class ChannelFormat:
    """What a source yields in each slot: an array of shape (rx, *shape).

    The attributes are those of `Source`.
    """

    shape: Shape
    axes: Axes
    rx_antenna_count: int = 1
    null_subcarriers: tuple[int, ...] = ()
    subband_size: int | None = None

    @cached_property
    def subbands(self) -> list[Array]:
        """Each subband's subcarrier indices."""
        return assign_subbands(self.shape[-2], self.subband_size)

    def group_by_subband(self, h: Complex) -> Complex:
        """Rearrange channels (..., rx, *shape) as (..., subband, subcarrier, rx, port)."""
        return group_by_subband(to_frequency(h) if self.axes == DELAY_ANGLE else h, self.subbands)


@dataclass(frozen=True)
class ReportFormat:
    """The report quantity of a run, with the shape and axes that its codecs get.

    Attributes:
        rank: That of precoders. With "auto", `shape[0]` is the highest rank.
    """

    channel: ChannelFormat
    quantity: Quantity
    rank: Rank = 1

    def __post_init__(self) -> None:
        if self.rank != "auto" and self.rank > self._max_rank:
            if self.has_stored_precoders:
                limit = f"the file's {self._max_rank} layer(s)"
            else:
                limit = (
                    f"min(receive antennas, ports) = "
                    f"min({self.channel.rx_antenna_count}, {self.channel.shape[-1]})"
                )
            raise SpecError(f"{format_parameter('rank', self.rank)} exceeds {limit}")

    @property
    def _max_rank(self) -> int:
        channel = self.channel
        if self.has_stored_precoders:
            return min(channel.shape[0], MAX_RANK) if len(channel.shape) == 3 else 1
        return min(channel.rx_antenna_count, channel.shape[-1], MAX_RANK)

    @cached_property
    def has_stored_precoders(self) -> bool:
        """Whether the source holds precoders already."""
        return is_precoder(self.channel.axes)

    @cached_property
    def derives_precoders(self) -> bool:
        """Whether precoders are computed from channels."""
        return self.quantity is Quantity.PRECODER and not self.has_stored_precoders

    @property
    def layer_count(self) -> int:
        """The number of precoder layers in `shape`."""
        return self._max_rank if self.rank == "auto" else self.rank

    @cached_property
    def axes(self) -> Axes:
        """The axes of what a codec codes."""
        if self.quantity is Quantity.PRECODER:
            return SUBBAND_PORT if self.rank == 1 else LAYER_SUBBAND_PORT
        if self.quantity is Quantity.JOINT_CHANNEL:
            return ("rx", *self.channel.axes)
        return self.channel.axes

    @cached_property
    def shape(self) -> Shape:
        """The shape of what a codec codes."""
        channel = self.channel
        if self.quantity is Quantity.JOINT_CHANNEL:
            return (channel.rx_antenna_count, *channel.shape)
        if self.quantity is Quantity.CHANNEL:
            return channel.shape
        subband_count = len(channel.subbands) if self.derives_precoders else channel.shape[-2]
        matrix_shape = (subband_count, channel.shape[-1])
        return matrix_shape if self.rank == 1 else (self.layer_count, *matrix_shape)

    @property
    def null_subcarriers(self) -> tuple[int, ...]:
        """The rows of the report quantity that are not scored."""
        return () if self.derives_precoders else self.channel.null_subcarriers

    @property
    def sequences_per_drop(self) -> int:
        """The number of sequences, each with its own link, that one UE's antennas make."""
        if self.derives_precoders or self.quantity is Quantity.JOINT_CHANNEL:
            return 1
        return self.channel.rx_antenna_count

    def compute_precoders(self, h: Complex) -> Precoders:
        """Compute (..., layer, subband, port) from channels (..., rx, row, column)."""
        return compute_precoders(self.channel.group_by_subband(h), self.layer_count)

    def convert_channels(self, h: Complex) -> Complex:
        """Convert a source's (..., rx, *channel.shape) to (..., sequence, *shape)."""
        leading_shape = h.shape[: -1 - len(self.channel.shape)]
        if self.derives_precoders:
            h = self.compute_precoders(h).vectors.astype(np.complex64)
        elif len(self.channel.shape) == 3:
            h = h[..., : self.layer_count, :, :]
        return h.reshape(*leading_shape, self.sequences_per_drop, *self.shape)
