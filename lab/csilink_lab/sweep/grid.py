"""Expanding a sweep into its points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from csilink.codecs.registry import needs_precoders
from csilink.errors import SpecError
from csilink.pipeline.config import PipelineConfig
from csilink.spec import format_spec, parse_spec
from csilink_lab.sweep.config import CodecEntry, OptionLists, Sweep
from csilink_lab.sweep.sources import Channel, open_channels

MAX_POINT_COUNT = 10_000


@dataclass(frozen=True, eq=False)
class Point:
    """One codec on one channel, with one value of every option.

    Attributes:
        spec: The codec's spec, with an absolute path for its model.
        shared_values: The sweep's options at this point of its grid, as the file states them.
        own_values: The options that the codec sets for itself, which take precedence.
    """

    codec: CodecEntry
    spec: str
    channel: Channel
    config: PipelineConfig
    shared_values: Mapping[str, Any]
    own_values: Mapping[str, Any]

    @property
    def identity(self) -> tuple[str, Channel, PipelineConfig]:
        """Equal for points with the same result, as when a codec overrides one of the axes."""
        return self.codec.spec, self.channel, self.config


def expand_grid(sweep: Sweep) -> list[Point]:
    """Return channels x intervals x options x codecs, and refuse an option without effect."""
    _check_point_count(sweep)
    implied_values = {"precoders": True} if _implies_precoders(sweep) else {}
    specs = {codec.spec: _resolve_model_path(codec.spec, sweep) for codec in sweep.codecs}
    points = []
    for channel, shared, codec in product(
        open_channels(sweep), _list_combinations(sweep.options), sweep.codecs
    ):
        for own in _list_combinations(codec.options):
            values = shared | own | implied_values
            config = PipelineConfig.from_options(values, channel.source.interval_ms)
            if channel.source.rx_antenna_count == 1 and config.joint_rx:
                config = config.model_copy(update={"joint_rx": False})
            points.append(Point(codec, specs[codec.spec], channel, config, shared, own))
    _reject_ineffective_options(sweep, points)
    if sweep.x == "rank" and any(point.config.rank == "auto" for point in points):
        raise SpecError('x = "rank" needs numbers, but rank includes "auto"')
    return points


def _count_combinations(options: OptionLists) -> int:
    return math.prod(map(len, options.values()))


def _list_combinations(options: OptionLists) -> list[dict[str, Any]]:
    """Return all combinations, with the axes in the order of `PipelineConfig`'s fields."""
    names = [name for name in PipelineConfig.model_fields if name in options]
    combinations = product(*(options[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in combinations]


def _check_point_count(sweep: Sweep) -> None:
    source_count = len(sweep.channels) * len(sweep.keys.intervals or [None])
    codec_count = sum(_count_combinations(codec.options) for codec in sweep.codecs)
    point_count = source_count * _count_combinations(sweep.options) * codec_count
    if point_count > MAX_POINT_COUNT:
        raise SpecError(f"the sweep has {point_count:,} points; the limit is {MAX_POINT_COUNT:,}")


def _implies_precoders(sweep: Sweep) -> bool:
    """Return whether a codec or a rank needs precoders, which converts all points to them."""
    all_options = [sweep.options, *(codec.options for codec in sweep.codecs)]
    ranks = [rank for options in all_options for rank in options.get("rank", [])]
    has_higher_rank = any(str(rank) != "1" for rank in ranks)
    return has_higher_rank or any(needs_precoders(codec.spec) for codec in sweep.codecs)


def _resolve_model_path(spec: str, sweep: Sweep) -> str:
    name, options = parse_spec(spec)
    if options.get("model", "").endswith(".safetensors"):
        options["model"] = str(sweep.resolve_path(options["model"]))
    return format_spec(name, options)


def _reject_ineffective_options(sweep: Sweep, points: Sequence[Point]) -> None:
    for name in sweep.options:
        users = [point for point in points if name not in point.own_values]
        if not users:
            raise SpecError(f"{name} has no effect, because every codec sets its own")
        _require_effect(name, users)
    for codec in sweep.codecs:
        for name in codec.options:
            _require_effect(name, [point for point in points if point.codec is codec])


def _require_effect(name: str, points: Sequence[Point]) -> None:
    """Raise `SpecError` if the option `name` is changed from its default, but affects no point."""
    first_error = None
    for error in _list_errors(name, points):
        if error is None:
            return
        first_error = first_error or error
    if first_error:
        raise SpecError(first_error)


def _list_errors(name: str, points: Sequence[Point]) -> Iterator[str | None]:
    """For each point that changes the option `name`, yield why it has no effect there, or None."""
    for point in points:
        value = point.own_values.get(name, point.shared_values.get(name))
        if name == "joint_rx" and value is True and not point.config.joint_rx:
            yield "`joint_rx` has no effect on sources with one receive antenna"
        elif name in point.config.get_changed_options():
            yield point.config.find_ineffective_options().get(name)
