"""The results of an offline evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from csilink.codecs.base import Codec
from csilink.csi.quantity import Quantity
from csilink.link.gnb_session import Reception
from csilink.metrics.accuracy import to_db
from csilink.metrics.slots import MetricAccumulator, SlotMetrics
from csilink.metrics.table import METRICS

if TYPE_CHECKING:
    from pandas import DataFrame

    from csilink.comparison.report import Comparison


@dataclass
class SequenceResult:
    """One codec on one sequence.

    Attributes:
        drop: Sequences of the same drop are correlated, and those of different drops are not.
        is_all_zero: Whether every slot is zero, which leaves the sequence out of all means.
        truncation_sum: Sum over the scored slots of `Codec.truncation`.
        slots: Every slot, if the evaluation keeps them.
    """

    sequence: int
    drop: int
    metrics: MetricAccumulator = field(default_factory=MetricAccumulator)
    is_all_zero: bool = True
    truncation_sum: float = 0
    slots: list[SlotMetrics] = field(default_factory=list)

    def add_slot(
        self, codec: Codec[Any], reception: Reception, slot: SlotMetrics, keep_slot: bool
    ) -> None:
        """Count the next slot in."""
        ground_truth = reception.ground_truth
        assert ground_truth is not None
        self.metrics.add_slots([slot])
        self.is_all_zero = self.is_all_zero and not ground_truth.any()
        if slot.values["nmse"] is not None and not slot.is_warmup:
            self.truncation_sum += codec.truncation(ground_truth)
        if keep_slot:
            self.slots.append(slot)


def summarize_sequences(results: Sequence[SequenceResult]) -> dict[str, Any]:
    """Aggregate one codec's sequences, without the all-zero ones."""
    scored = [result for result in results if not result.is_all_zero]
    metrics = MetricAccumulator().add_accumulators(result.metrics for result in scored)
    truncation_sum = sum(result.truncation_sum for result in scored)
    return metrics.get_summary() | {
        "truncation_db": to_db(truncation_sum / metrics.counts["nmse"]) if truncation_sum else None,
        "sequences": len(scored),
        "zero_sequences": len(results) - len(scored),
    }


@dataclass(frozen=True, repr=False)
class Results:
    """What `csilink.evaluate` returns.

    Attributes:
        labels: Each codec's name.
        sequences: For each codec, the result of each sequence.
        quantity: What all codecs reported.
        settings: The source and every option that the evaluation ran with.
        specs: Each codec's spec with its defaults filled in, or nothing if those are not known.
    """

    labels: Sequence[str]
    sequences: Sequence[Sequence[SequenceResult]]
    quantity: Quantity
    settings: Mapping[str, Any]
    specs: Sequence[str] = ()

    def __repr__(self) -> str:
        columns = ["codec", "quantity", "payload_bits", "uci_bits", "most_bits", "nmse_db", "sgcs"]
        return self.summary[columns].to_string()

    def compare(self, **options: Any) -> Comparison:
        """Compare the codecs at equal bits and at equal accuracy; see `csilink.compare_codecs`."""
        from csilink.comparison.report import compare_codecs

        return compare_codecs(self, **options)

    def get_summary_rows(self) -> list[dict[str, Any]]:
        """Return a row for each codec, as `csilink eval --json` prints it."""
        return [
            {
                "codec": label,
                "quantity": self.quantity.value,
                **summarize_sequences(results),
                "settings": dict(self.settings),
            }
            for label, results in zip(self.labels, self.sequences, strict=True)
        ]

    def iterate_slot_rows(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each codec and slot, the warm-up included."""
        for label, results in zip(self.labels, self.sequences, strict=True):
            for result in results:
                for slot in result.slots:
                    yield {
                        "codec": label,
                        "sequence": result.sequence,
                        **slot.to_row(),
                        "quantity": self.quantity.value,
                        "in_summary": not slot.is_warmup and not result.is_all_zero,
                    }

    @cached_property
    def summary(self) -> DataFrame:
        """A row for each codec, with the keys of `csilink eval --json`."""
        return _make_data_frame(self.get_summary_rows())

    @cached_property
    def slots(self) -> DataFrame:
        """A row for each codec and slot, with the columns of `csilink eval --per-slot`."""
        return _make_data_frame(list(self.iterate_slot_rows()))


def _make_data_frame(rows: list[dict[str, Any]]) -> DataFrame:
    """Make a frame in which a metric that has no value in any row is NaN, and not an object."""
    import pandas

    frame = pandas.DataFrame(rows)
    names = [*(metric.name for metric in METRICS), "truncation_db"]
    return frame.astype({n: float for n in names if n in frame and frame[n].dtype == object})
