"""A source's noise-free report quantity, such as its precoders, as a source of its own."""

from collections.abc import Iterator

from csilink.arrays import Complex
from csilink.channels.source import Source
from csilink.csi.format import ChannelFormat, ReportFormat
from csilink.csi.quantity import Quantity


def get_channel_format(source: Source) -> ChannelFormat:
    """Return the dimensions of what `source` yields."""
    return ChannelFormat(
        shape=tuple(source.shape),
        axes=tuple(source.axes),
        rx_antenna_count=source.rx_antenna_count,
        null_subcarriers=tuple(source.null_subcarriers),
        subband_size=source.subband_size,
    )


class ReportSource(Source):
    """Its sequences are arrays of `report_format.shape`, made from those of `channels`."""

    def __init__(self, channels: Source, report_format: ReportFormat) -> None:
        self.channels = channels
        self.report_format = report_format
        self.name = channels.name
        self.layout = channels.layout
        if report_format.derives_precoders:
            self.layout = f"dominant eigenvectors of: {channels.layout}"
        self.shape = report_format.shape
        self.axes = report_format.axes
        self.interval_ms = channels.interval_ms
        self.drops = channels.drops
        self.receivers = report_format.sequences_per_drop
        self.slots = channels.slots
        self.unused = report_format.null_subcarriers

    def resolve_slot_count(self, requested: int | None, default: int) -> int:
        return self.channels.resolve_slot_count(requested, default)

    def compute_content_hash(self) -> str | None:
        content_hash = self.channels.compute_content_hash()
        return content_hash and f"{content_hash} {self.report_format}"

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        return map(self.report_format.convert_channels, self.channels.blocks(drop, seed, slots))


def as_precoders(source: Source, rank: int = 1) -> Source:
    """Return the precoders of `source`, with one sequence for each drop."""
    return ReportSource(source, ReportFormat(get_channel_format(source), Quantity.PRECODER, rank))


def as_joint_channels(source: Source) -> Source:
    """Return the (rx, row, column) channels of `source`, with one sequence for each drop."""
    return ReportSource(source, ReportFormat(get_channel_format(source), Quantity.JOINT_CHANNEL))
