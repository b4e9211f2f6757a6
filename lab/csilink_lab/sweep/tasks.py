"""A sweep's unit of work, which gives the same result in any process."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.channels.precoders import get_channel_format
from csilink.codecs.base import Codec
from csilink.evaluation import Evaluation, prepare_evaluation
from csilink.metrics.slots import MetricAccumulator
from csilink.metrics.table import PER_SLOT_METRICS
from csilink.pipeline.builder import resolve_report_format
from csilink.pipeline.config import PipelineConfig
from csilink.results import SequenceResult
from csilink_lab.sweep.grid import Point
from csilink_lab.sweep.sources import CachingSource

_MAX_TASK_SLOTS = 2048  # over all points of a task, unless one point has more
_MIN_SHARING_POINTS = 32  # in a task of a generated source, whose drops are slow to generate
_MAX_CACHED_COEFFICIENTS = 1 << 24
_SLOT_DTYPE = np.dtype([(metric.name, "<f4") for metric in PER_SLOT_METRICS])


class Task(NamedTuple):
    """Some sequences of several points, which share their source."""

    point_indices: tuple[int, ...]
    sequences: range


class PartialResult(NamedTuple):
    """One point's result on a task's sequences, as the journal stores it.

    Attributes:
        sequences: JSON of each `SequenceResult`, without its slots.
        slots: A record of the linear `PER_SLOT_METRICS` for each scored slot, with NaN for none.
    """

    sequences: str
    slots: bytes

    @classmethod
    def serialize_results(cls, results: Sequence[SequenceResult]) -> PartialResult:
        """Serialize results that have kept their slots."""
        records = [
            tuple(slot.values[metric.column] for metric in PER_SLOT_METRICS)
            for result in results
            for slot in result.slots
            if not slot.is_warmup and not result.is_all_zero
        ]
        sequences = [asdict(replace(result, slots=[])) for result in results]
        return cls(json.dumps(sequences), np.array(records, _SLOT_DTYPE).tobytes())

    def parse_sequences(self) -> list[SequenceResult]:
        """Return each sequence's result."""
        return [
            SequenceResult(**fields | {"metrics": MetricAccumulator(**fields["metrics"])})
            for fields in json.loads(self.sequences)
        ]

    def parse_slots(self) -> Array:
        """Return the slots as a record array, with a field for each metric's name."""
        return np.frombuffer(self.slots, _SLOT_DTYPE)


def prepare_points(points: Sequence[Point], sample_options: dict[str, Any]) -> list[Evaluation]:
    """Return each point's evaluation. Points with equal specs and formats share one codec."""
    codecs: dict[object, Codec[Any]] = {}
    evaluations = []
    for point in points:
        source = point.channel.source
        report_format = resolve_report_format(get_channel_format(source), point.config)
        key = (point.spec, report_format.shape, report_format.axes, report_format.rank)
        evaluation = prepare_evaluation(
            codecs.get(key, point.spec),
            source,
            allow_ineffective_options=True,
            **sample_options,
            **point.config.get_changed_options(),
        )
        codecs[key] = evaluation.codecs[0]
        evaluations.append(evaluation)
    return evaluations


def plan_tasks(
    evaluations: Sequence[Evaluation], claim_result: Callable[[int, range], bool]
) -> list[Task]:
    """Group the work that remains into tasks.

    Args:
        evaluations: That of each point.
        claim_result: Returns whether these sequences of the point with this index must be computed.
    """
    groups: dict[tuple[int, int, range], list[int]] = defaultdict(list)
    for index, evaluation in enumerate(evaluations):
        pipeline = evaluation.pipeline
        for sequences in evaluation.split_sequences():
            if claim_result(index, sequences):
                per_drop = pipeline.report_format.sequences_per_drop
                groups[id(pipeline.source), per_drop, sequences].append(index)
    tasks = []
    for (_, _, sequences), indices in groups.items():
        evaluation = evaluations[indices[0]]
        min_point_count = _MIN_SHARING_POINTS if evaluation.pipeline.source.drops is None else 1
        point_count = _MAX_TASK_SLOTS // (len(sequences) * evaluation.slot_count)
        batches = batched(indices, max(point_count, min_point_count), strict=False)
        tasks += [Task(batch, sequences) for batch in batches]
    return tasks


def run_task(evaluations: Sequence[Evaluation], task: Task) -> list[PartialResult]:
    """Return the result of each of the task's points. Each drop is generated once for all."""
    first = evaluations[task.point_indices[0]]
    source = first.pipeline.source
    drop_count = math.ceil(len(task.sequences) / first.pipeline.report_format.sequences_per_drop)
    matrix_count = drop_count * source.rx_antenna_count * first.slot_count
    if matrix_count * math.prod(source.shape) <= _MAX_CACHED_COEFFICIENTS:
        source = CachingSource(source)
    by_config: dict[PipelineConfig, list[int]] = defaultdict(list)
    for index in task.point_indices:
        by_config[evaluations[index].pipeline.config].append(index)
    results: dict[int, PartialResult] = {}
    for indices in by_config.values():
        evaluation = replace(
            evaluations[indices[0]],
            pipeline=replace(evaluations[indices[0]].pipeline, source=source),
            codecs=[evaluations[index].codecs[0] for index in indices],
            labels=[evaluations[index].labels[0] for index in indices],
        )
        by_codec = evaluation.score_sequences(task.sequences, keep_slots=True)
        results |= dict(zip(indices, map(PartialResult.serialize_results, by_codec), strict=True))
    return [results[index] for index in task.point_indices]
