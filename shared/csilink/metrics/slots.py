"""Computing each slot's metrics, and aggregating them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, NamedTuple, Self

from csilink.link.gnb_session import GnbSession, Kind, Reception
from csilink.metrics.batch import CsiBatch, ScoringKey
from csilink.metrics.table import LAYER_METRICS, METRICS, PER_SLOT_METRICS, Aggregation, Metric
from csilink.v1 import feedback_pb2 as pb

_BATCH_COEFFICIENTS = 1 << 14  # scored at once; more would not fit the CPU's cache
_CSI_FUNCTIONS = {metric.column: metric.from_csi for metric in METRICS if metric.from_csi}
_SLOT_FUNCTIONS = {metric.column: metric.from_slot for metric in METRICS if metric.from_slot}
_MAX_COLUMNS = {metric.column for metric in METRICS if metric.aggregation is Aggregation.MAX}


class SlotMetrics(NamedTuple):
    """What is kept of a slot. `values` has each metric's linear value or None, by column."""

    slot: int
    kind: Kind
    in_sync: bool
    is_warmup: bool
    values: dict[str, float | None]

    def to_row(self) -> dict[str, Any]:
        """Return the per-slot metrics under their public names, in their published units."""
        metrics = {m.name: m.to_unit(self.values[m.column]) for m in PER_SLOT_METRICS}
        return {"slot": self.slot, "kind": self.kind, **metrics, "in_sync": self.in_sync}


def get_scoring_key(session: GnbSession) -> ScoringKey:
    """Return the key under which a session's receptions are scored."""
    codec = session.codec
    return ScoringKey(codec.shape, codec.axes, session.null_subcarriers, codec.auto_rank)


def compute_metrics(receptions: Sequence[Reception], key: ScoringKey) -> list[SlotMetrics]:
    """Score slots against their ground truth, or else take the accuracy that the UE reported."""
    slots = []
    scored = []
    for reception in receptions:
        reported = reception.reported_metrics if reception.has_csi else {}
        values = {column: reported.get(column) for column in _CSI_FUNCTIONS}
        slots.append(
            SlotMetrics(
                reception.slot, reception.kind, reception.in_sync, reception.is_warmup, values
            )
        )
        if reception.has_csi and reception.ground_truth is not None:
            scored.append((values, reception.ground_truth, reception.reconstruction))
    batch_size = max(_BATCH_COEFFICIENTS // math.prod(key.shape), 1)
    for batch in batched(scored, batch_size, strict=False):
        batch_values, ground_truth, reconstruction = zip(*batch, strict=True)
        csi = CsiBatch(key, ground_truth, reconstruction)
        for column, compute in _CSI_FUNCTIONS.items():
            for values, value in zip(batch_values, compute(csi).tolist(), strict=True):
                if not math.isnan(value):
                    values[column] = value
    for reception, slot in zip(receptions, slots, strict=True):
        for column, derive in _SLOT_FUNCTIONS.items():
            slot.values[column] = derive(reception, slot.values)
    return slots


def replace_ground_truth(message: pb.Slot, slot: SlotMetrics) -> None:
    """Put the UE's own accuracy metrics into `message`, instead of the ground truth."""
    values = {c: value for c in _CSI_FUNCTIONS if (value := slot.values[c]) is not None}
    nmse = values.pop("nmse", None)
    sgcs = values.pop("sgcs", None)
    message.ClearField("truth")
    message.MergeFrom(pb.Slot(nmse=nmse, sgcs=sgcs, other_metrics=values))


@dataclass(slots=True)
class MetricAccumulator:
    """Aggregates the slots after the warm-up.

    Attributes:
        totals: By column, the sum of the linear values, or their maximum for `Aggregation.MAX`.
        counts: By column, the number of slots that have a value.
    """

    slot_count: int = 0
    totals: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add_slots(self, slots: Iterable[SlotMetrics]) -> Self:
        """Count these slots in, and return self."""
        for slot in slots:
            if not slot.is_warmup:
                self.slot_count += 1
                for column, value in slot.values.items():
                    if value is not None:
                        self._add_value(column, value, 1)
        return self

    def add_accumulators(self, accumulators: Iterable[MetricAccumulator]) -> Self:
        """Count the slots of other accumulators in, and return self."""
        for other in accumulators:
            self.slot_count += other.slot_count
            for column, total in other.totals.items():
                self._add_value(column, total, other.counts[column])
        return self

    def _add_value(self, column: str, value: float, count: int) -> None:
        total = self.totals.get(column, 0)
        self.totals[column] = max(total, value) if column in _MAX_COLUMNS else total + value
        self.counts[column] = self.counts.get(column, 0) + count

    def get_value(self, metric: Metric) -> float | None:
        """Return a metric's aggregate in its published unit, or None if no slot has a value."""
        count = self.counts.get(metric.column)
        if metric.aggregation is Aggregation.SUM:
            return metric.to_unit(self.totals.get(metric.column, 0))
        if not count:
            return None
        total = self.totals[metric.column]
        return metric.to_unit(total / count if metric.aggregation is Aggregation.MEAN else total)

    def get_summary(self) -> dict[str, Any]:
        """Return every metric under its public name, with the layers' SGCS as one list."""
        summary: dict[str, Any] = {"slots": self.slot_count}
        summary |= {metric.name: self.get_value(metric) for metric in METRICS}
        layers = [summary.pop(metric.name) for metric in LAYER_METRICS]
        layers = [sgcs for sgcs in layers if sgcs is not None]
        if layers:  # with a variable rank, every layer weighs the same, however rare it is
            summary["sgcs"] = sum(layers) / len(layers)
        elif summary["sgcs"] is not None:
            layers = [summary["sgcs"]]
        return summary | {"sgcs_by_layer": layers}
