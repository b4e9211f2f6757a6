"""Resolving a source, options and codecs into one run's pipeline."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from csilink.arrays import LAYER_SUBBAND_PORT, SUBBAND_PORT, describe_shape
from csilink.channels.precoders import ReportSource, get_channel_format
from csilink.channels.source import Source
from csilink.codecs.base import Codec
from csilink.codecs.layered import LayerwiseCodec
from csilink.codecs.registry import load_codec, needs_precoders
from csilink.csi.format import ChannelFormat, ReportFormat
from csilink.csi.quantity import Quantity, is_precoder
from csilink.errors import ShapeError, SpecError, format_parameter
from csilink.link.protocol import make_hello
from csilink.link.ue_session import Observation
from csilink.pipeline.config import PipelineConfig
from csilink.pipeline.observer import Observer
from csilink.v1 import feedback_pb2 as pb

type CodecLike = str | Codec[Any]  # a spec, or a codec object


def resolve_report_format(
    channel: ChannelFormat, config: PipelineConfig, codecs: Sequence[CodecLike] = ()
) -> ReportFormat:
    """Choose the run's one report quantity. A codec that needs precoders converts all to them."""
    object_axes = [codec.axes for codec in codecs if not isinstance(codec, str)]
    quantities = set(map(Quantity.from_axes, object_axes))
    if is_precoder(channel.axes):
        changed = config.get_changed_options()
        for name in ("snr", "predictor", "joint_rx"):
            if name in changed:
                raise SpecError(f"`{name}` applies to channels, but the source holds precoders")
        return ReportFormat(channel, Quantity.PRECODER, config.rank)
    requests_precoders = config.precoders or config.rank != 1
    if config.joint_rx and requests_precoders:
        raise SpecError("`joint_rx` is for channels; precoders use all receive antennas anyway")
    if config.joint_rx and channel.rx_antenna_count == 1:
        raise SpecError("`joint_rx` has no effect on a source with one receive antenna")
    if config.joint_rx or Quantity.JOINT_CHANNEL in quantities:
        return ReportFormat(channel, Quantity.JOINT_CHANNEL)
    specs = [codec for codec in codecs if isinstance(codec, str)]
    if requests_precoders or Quantity.PRECODER in quantities or any(map(needs_precoders, specs)):
        return ReportFormat(channel, Quantity.PRECODER, config.rank)
    return ReportFormat(channel, Quantity.CHANNEL)


def load_report_codec(
    codec: CodecLike, report_format: ReportFormat, config: PipelineConfig
) -> Codec[Any]:
    """Load a spec for a report format, or validate a codec object against it."""
    auto_rank = report_format.rank == "auto"
    if isinstance(codec, str):
        codec = load_codec(codec, report_format.shape, report_format.axes, auto_rank=auto_rank)
    elif not hasattr(codec, "spec"):
        codec.spec = type(codec).__name__
    if (tuple(codec.axes), report_format.axes) == (SUBBAND_PORT, LAYER_SUBBAND_PORT):
        codec = LayerwiseCodec(codec, report_format.layer_count, auto_rank)
    if (tuple(codec.shape), tuple(codec.axes)) != (report_format.shape, report_format.axes):
        raise ShapeError(
            f"{codec.spec} codes {describe_shape(codec.shape)} ({', '.join(codec.axes)}), but the "
            f"run has {describe_shape(report_format.shape)} ({', '.join(report_format.axes)})"
        )
    if codec.auto_rank != auto_rank:
        raise SpecError(f"{codec.spec} must be loaded with auto_rank={auto_rank} for this `rank`")
    if config.report_period % codec.interval_count:
        raise SpecError(
            f"{codec.spec} describes {codec.interval_count} intervals of whole slots, so "
            f"{format_parameter('report_period', config.report_period)} must be a multiple of "
            f"{codec.interval_count}"
        )
    return codec


def make_run_hello(
    codec: Codec[Any], report_format: ReportFormat, config: PipelineConfig
) -> pb.Hello:
    """Return the handshake of a run, without its ids."""
    hello = make_hello(codec, config.session, report_format.null_subcarriers)
    hello.warmup = config.warmup
    return hello


@dataclass(frozen=True)
class Pipeline:
    """A source with the options and the report format of one run."""

    source: Source
    config: PipelineConfig
    report_format: ReportFormat

    @classmethod
    def resolve_quantity(
        cls, source: Source, config: PipelineConfig, codecs: Sequence[CodecLike] = ()
    ) -> Self:
        """Make the pipeline whose report quantity suits `config` and all `codecs`."""
        report_format = resolve_report_format(get_channel_format(source), config, codecs)
        return cls(source, config, report_format)

    @cached_property
    def report_source(self) -> Source:
        """The noise-free report quantity as a source, which counts the run's sequences."""
        return ReportSource(self.source, self.report_format)

    def load_codec(self, codec: CodecLike) -> Codec[Any]:
        """Load a spec for this run, or validate a codec object."""
        return load_report_codec(codec, self.report_format, self.config)

    def observe_drop(
        self, drop: int, seed: int, slot_count: int | None, interval_counts: Collection[int]
    ) -> Iterator[dict[int, list[Observation]]]:
        """Yield the result of `Observer.observe_slot` for a drop's first `slot_count` slots."""
        observer = Observer(self.report_format, self.config, interval_counts, seed, drop)
        for block in self.source.blocks(drop, seed, slot_count):
            yield from map(observer.observe_slot, block)

    def observe_sequence(
        self, sequence: int, seed: int, slot_count: int | None, interval_count: int = 1
    ) -> Iterator[Observation]:
        """Yield one sequence's observations, for a codec with this `interval_count`."""
        drop, offset = divmod(sequence, self.report_format.sequences_per_drop)
        for observations in self.observe_drop(drop, seed, slot_count, [interval_count]):
            yield observations[interval_count][offset]
