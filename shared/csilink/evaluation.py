"""Offline evaluation. It drives the live link's own sessions, so it gives the same results."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby
from typing import Any, NamedTuple, cast

from pydantic import Field

from csilink.arrays import Array
from csilink.channels.catalog import open_source
from csilink.channels.files.options import FileOptions
from csilink.channels.source import Source
from csilink.codecs.base import Codec
from csilink.codecs.batching import BatchedCodec
from csilink.codecs.built_in import BUILT_IN_FAMILIES
from csilink.codecs.plugins import PluginPaths, load_plugins
from csilink.errors import SpecError, format_parameter
from csilink.link.feedback_channel import LossOutcome, draw_loss_outcomes
from csilink.link.gnb_session import GnbSession, Reception
from csilink.link.ue_session import Observation, Transmitter
from csilink.metrics.batch import ScoringKey
from csilink.metrics.slots import compute_metrics
from csilink.parallel import map_tasks
from csilink.pipeline.builder import CodecLike, Pipeline, make_run_hello
from csilink.pipeline.config import PipelineConfig
from csilink.results import Results, SequenceResult
from csilink.spec import Options, parse_spec

type Codecs = CodecLike | Sequence[CodecLike] | Mapping[str, CodecLike]
type ChannelLike = str | os.PathLike[str] | Source | Array

DEFAULT_SEQUENCE_COUNT = 100
DEFAULT_SLOT_COUNT = 10
_MAX_BATCH_SLOTS = 64  # coded and scored together
_MAX_BATCH_COEFFICIENTS = 1 << 20
_TASK_SLOTS = 64  # in one task of a worker, unless a single drop has more


class SampleOptions(Options):
    """Which channels a run takes: the first `slots` of `count` sequences, drawn with `seed`."""

    count: int | None = Field(default=None, ge=1, le=1_000_000)
    slots: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


class SlotInput(NamedTuple):
    """One slot of a sequence, with its observation for each codec `interval_count`."""

    sequence: int
    observations: dict[int, Observation]
    outcome: LossOutcome


@dataclass
class _CodecLinks:
    """One codec's links: a UE and a gNB for each sequence of the current drop."""

    codec: Codec[Any]
    pipeline: Pipeline
    links: dict[int, tuple[Transmitter, GnbSession]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if BatchedCodec.supports_codec(self.codec):
            self.codec = cast(Codec[Any], BatchedCodec(self.codec))

    def transmit_batch(self, inputs: Sequence[SlotInput]) -> list[Reception]:
        pipeline = self.pipeline
        codec = self.codec
        observations = [item.observations[codec.interval_count] for item in inputs]
        if isinstance(codec, BatchedCodec):
            codec.prepare_batch([o.encoder_input.csi for o in observations if o.encoder_input])
        receptions = []
        for item, observation in zip(inputs, observations, strict=True):
            offset = item.sequence % pipeline.report_format.sequences_per_drop
            if observation.slot == 0:
                hello = make_run_hello(codec, pipeline.report_format, pipeline.config)
                ue = Transmitter(codec, pipeline.config.session)
                self.links[offset] = ue, GnbSession(codec, hello)
            ue, gnb = self.links[offset]
            reception = gnb.receive(ue.send(observation, item.outcome))
            assert reception
            receptions.append(reception)
        return receptions


@dataclass(frozen=True)
class Evaluation:
    """Codecs on a pipeline. All see the same channels, noise and losses.

    Attributes:
        labels: Each codec's name in the results.
        options: The file options that the source was opened with, for the results' settings.
    """

    pipeline: Pipeline
    codecs: Sequence[Codec[Any]]
    labels: Sequence[str]
    sequences: range
    slot_count: int
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        config = self.pipeline.config
        if config.warmup >= self.slot_count:
            raise SpecError(
                f"{format_parameter('warmup', config.warmup)} leaves none of the "
                f"{self.slot_count} slots of a sequence to score; lower it, or raise `slots`"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """All that the results depend on, besides the codecs."""
        source = self.pipeline.source
        return {
            "channel": source.name,
            "layout": source.layout,
            **self.options,
            "interval_ms": source.interval_ms,
            "count": len(self.sequences),
            "slots": self.slot_count,
            "seed": self.seed,
            **self.pipeline.config.model_dump(),
        }

    @property
    def is_fork_safe(self) -> bool:
        """False for a user's source, which may hold an open file, and for a torch model."""
        if not type(self.pipeline.source).__module__.startswith("csilink."):
            return False
        names = {parse_spec(codec.spec)[0] for codec in self.codecs}
        return "torch" not in sys.modules or names <= BUILT_IN_FAMILIES.keys()

    def transmit_batches(
        self, sequences: range
    ) -> Iterator[tuple[Sequence[SlotInput], list[list[Reception]]]]:
        """Run the links of `sequences`. Yield batches of slots, with each codec's receptions.

        The sequences of one drop are interleaved, slot by slot.
        """
        size = math.prod(self.pipeline.report_format.shape)
        batch_size = min(_MAX_BATCH_SLOTS, _MAX_BATCH_COEFFICIENTS // size)
        links = [_CodecLinks(codec, self.pipeline) for codec in self.codecs]
        for inputs in batched(self._generate_inputs(sequences), batch_size, strict=False):
            yield inputs, [link.transmit_batch(inputs) for link in links]

    def _generate_inputs(self, sequences: range) -> Iterator[SlotInput]:
        pipeline = self.pipeline
        per_drop = pipeline.report_format.sequences_per_drop
        interval_counts = {codec.interval_count for codec in self.codecs}
        for drop, members in groupby(sequences, lambda sequence: sequence // per_drop):
            losses = {s: draw_loss_outcomes(pipeline.config, self.seed, s) for s in members}
            for by_count in pipeline.observe_drop(
                drop, self.seed, self.slot_count, interval_counts
            ):
                for sequence, outcomes in losses.items():
                    observations = {n: by_count[n][sequence % per_drop] for n in interval_counts}
                    yield SlotInput(sequence, observations, next(outcomes))

    def score_sequences(
        self, sequences: range, keep_slots: bool = False
    ) -> list[list[SequenceResult]]:
        """Return, for each codec, the result of each of `sequences`, in this process."""
        report_format = self.pipeline.report_format
        key = ScoringKey(
            report_format.shape,
            report_format.axes,
            report_format.null_subcarriers,
            report_format.rank == "auto",
        )
        per_drop = report_format.sequences_per_drop
        results = [[SequenceResult(s, s // per_drop) for s in sequences] for _ in self.codecs]
        for inputs, by_codec in self.transmit_batches(sequences):
            for codec, receptions, codec_results in zip(
                self.codecs, by_codec, results, strict=True
            ):
                slots = compute_metrics(receptions, key)
                for item, reception, slot in zip(inputs, receptions, slots, strict=True):
                    result = codec_results[item.sequence - sequences.start]
                    result.add_slot(codec, reception, slot, keep_slots)
        return results

    def split_sequences(self, slots_per_task: int = _TASK_SLOTS) -> list[range]:
        """Split the sequences into tasks of whole drops, whatever the number of workers."""
        per_drop = self.pipeline.report_format.sequences_per_drop
        step = per_drop * max(slots_per_task // (per_drop * self.slot_count), 1)
        return [
            self.sequences[start : start + step] for start in range(0, len(self.sequences), step)
        ]

    def run(
        self,
        keep_slots: bool = True,
        workers: int | None = None,
        on_progress: Callable[[int], object] = lambda _sequence_count: None,
    ) -> Results:
        """Evaluate all sequences. `on_progress` gets the number that each task has completed."""
        if workers is not None and workers < 1:
            raise SpecError(f"{format_parameter('workers', workers)} must be at least 1")
        by_codec: list[list[SequenceResult]] = [[] for _ in self.codecs]
        for task_results in map_tasks(
            lambda sequences: self.score_sequences(sequences, keep_slots),
            self.split_sequences(),
            workers or (None if self.is_fork_safe else 1),
        ):
            for codec_results, results in zip(by_codec, task_results, strict=True):
                codec_results += results
            on_progress(len(task_results[0]))
        quantity = self.pipeline.report_format.quantity
        specs = [codec.spec for codec in self.codecs]
        return Results(self.labels, by_codec, quantity, self.settings, specs)


def prepare_evaluation(
    codecs: Codecs,
    channel: ChannelLike = "outdoor",
    *,
    plugin: PluginPaths = (),
    allow_ineffective_options: bool = False,
    **options: Any,
) -> Evaluation:
    """Open the source, validate the options and load the codecs. See `evaluate`."""
    load_plugins(plugin)
    if isinstance(codecs, str | Codec):
        codecs = [codecs]
    unloaded = list(codecs.values() if isinstance(codecs, Mapping) else codecs)
    if not unloaded or not all(isinstance(codec, str | Codec) for codec in unloaded):
        raise SpecError("codecs must be one or more specs or csilink.Codec objects")
    models = (FileOptions, SampleOptions, PipelineConfig)
    known = [name for model in models for name in model.model_fields]
    if unknown := options.keys() - known:
        raise SpecError(f"there is no option {min(unknown)!r}; choose from {', '.join(known)}")
    file_options, sample_options, pipeline_options = (
        {name: value for name, value in options.items() if name in model.model_fields}
        for model in models
    )
    sample = SampleOptions.read(None, sample_options)
    source = open_source(channel, **file_options)
    config = PipelineConfig.from_options(pipeline_options, source.interval_ms)
    if not allow_ineffective_options:
        config.reject_ineffective_options()
    pipeline = Pipeline.resolve_quantity(source, config, unloaded)
    loaded = [pipeline.load_codec(codec) for codec in unloaded]
    labels = [codec if isinstance(codec, str) else codec.spec for codec in unloaded]
    report_source = pipeline.report_source
    return Evaluation(
        pipeline=pipeline,
        codecs=loaded,
        labels=list(codecs) if isinstance(codecs, Mapping) else labels,
        sequences=range(report_source.resolve_sequence_count(sample.count, DEFAULT_SEQUENCE_COUNT)),
        slot_count=report_source.resolve_slot_count(sample.slots, DEFAULT_SLOT_COUNT),
        seed=sample.seed,
        options=file_options,
    )


def evaluate(
    codecs: Codecs, channel: ChannelLike = "outdoor", *, workers: int | None = None, **options: Any
) -> Results:
    """Measure codecs offline, as `csilink eval` does.

    Args:
        codecs: Specs or codec objects, as a list or as a mapping from their labels.
        channel: A scenario, a path, a `Source`, or an array whose `axes=` are given.
        workers: Number of processes, by default one for each core. Results do not depend on it.
        **options: Those of `csilink eval`, such as `count=20`, `loss=0.1` or `delay="5ms"`.
    """
    return prepare_evaluation(codecs, channel, **options).run(workers=workers)
