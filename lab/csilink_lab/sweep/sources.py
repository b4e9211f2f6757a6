"""Opening a sweep's channels, at each of its feedback intervals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from csilink.arrays import Complex
from csilink.channels.catalog import is_scenario, open_source
from csilink.channels.source import Source
from csilink.errors import CsilinkError, SpecError
from csilink.spec import format_spec, parse_spec
from csilink_lab.sweep.config import ChannelEntry, Sweep


@dataclass(frozen=True, eq=False)
class Channel:
    """An opened item of `channels`, at one interval.

    Attributes:
        content_hash: The result of `Source.compute_content_hash`, computed once for each file.
    """

    entry: ChannelEntry
    source: Source
    content_hash: str | None


class _SourceView(Source):
    """A source with the attributes of another one."""

    def __init__(self, source: Source) -> None:
        vars(self).update({name: getattr(source, name) for name in Source.__annotations__})
        self._source = source


class StridedSource(_SourceView):
    """Every `stride`th slot of a file."""

    def __init__(self, source: Source, stride: int, interval_ms: float) -> None:
        super().__init__(source)
        self.slots = math.ceil(source.resolve_slot_count(None, 0) / stride)
        self.interval_ms = interval_ms
        self._stride = stride

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        first_slot = 0
        for block in self._source.blocks(drop, seed, slots and (slots - 1) * self._stride + 1):
            if len(selected := block[-first_slot % self._stride :: self._stride]):
                yield selected
            first_slot += len(block)


class CachingSource(_SourceView):
    """A source that reads or generates each drop once, and keeps it in memory."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._drops: dict[tuple[int, int, int | None], list[Complex]] = {}

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        key = (drop, seed, slots)
        if key not in self._drops:
            self._drops[key] = list(self._source.blocks(*key))
        return iter(self._drops[key])


def open_channels(sweep: Sweep) -> list[Channel]:
    """Open every item of `channels` at each of `intervals`."""
    channels = []
    for entry in sweep.channels:
        if is_scenario(entry.source):
            channels += [_open_scenario(entry, ms) for ms in sweep.keys.intervals or [0]]
            continue
        try:
            source = open_source(sweep.resolve_path(entry.source), **entry.file_options)
        except CsilinkError as error:
            if "`" not in str(error):
                raise
            raise type(error)(
                f'{error} (in the table {{ source = "{entry.source}", ... }} of channels)'
            ) from None
        channel = Channel(entry, source, source.compute_content_hash())
        channels += [_apply_interval(channel, ms) for ms in sweep.keys.intervals or []] or [channel]
    return channels


def _open_scenario(entry: ChannelEntry, interval_ms: float) -> Channel:
    """Open a scenario. With an `interval_ms` of 0, it keeps its own interval."""
    name, options = parse_spec(entry.source)
    text = format_spec(name, options | {"interval": interval_ms}) if interval_ms else entry.source
    source = open_source(text, **entry.file_options)
    return Channel(entry, source, source.compute_content_hash())


def _apply_interval(channel: Channel, interval_ms: float) -> Channel:
    source = channel.source
    name = channel.entry.source
    if not source.interval_ms:
        raise SpecError(
            f"intervals needs the time between the slots of {name}, which the file does not "
            "state; add `slot_interval` to its table in channels"
        )
    stride = interval_ms / source.interval_ms
    if round(stride) < 1 or not math.isclose(stride, round(stride)):
        raise SpecError(
            f"{interval_ms:g} ms is no multiple of {name}'s interval of {source.interval_ms:g} ms"
        )
    content_hash = channel.content_hash and f"{channel.content_hash} every {interval_ms} ms"
    return Channel(channel.entry, StridedSource(source, round(stride), interval_ms), content_hash)
