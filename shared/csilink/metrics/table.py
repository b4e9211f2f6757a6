"""The table of metrics. Storage, REST, Prometheus, CSV files and plots all follow it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial

from csilink.arrays import Array
from csilink.csi.quantity import MAX_RANK
from csilink.link.gnb_session import Reception
from csilink.metrics.accuracy import to_db
from csilink.metrics.batch import CsiBatch

type Values = Mapping[str, float | None]  # one slot's linear values, by column


class Aggregation(Enum):
    """How a metric's linear values are combined over slots."""

    MEAN = "mean"
    MAX = "max"
    SUM = "sum"


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One metric. It has either `from_csi` or `from_slot`.

    Attributes:
        name: Its key in JSON, CSV files and data frames.
        column: The name of its linear value, in `SlotMetrics.values` and in the database.
        title: Its name in tables and plots.
        unit: That of the published value. With "dB", the linear value is a power ratio, which is
            converted after aggregation.
        from_csi: Computes the values of many slots from their CSI, with NaN where there is none.
        from_slot: Computes one slot's value, given the values of the metrics above it.
        is_per_slot: Whether each slot's value is stored and listed, and not only aggregated.
        is_integer: Whether a slot's value is a whole number.
        max_value: The upper bound of the linear value, if it has one. The lower bound is 0.
    """

    name: str
    column: str
    title: str
    unit: str = ""
    aggregation: Aggregation = Aggregation.MEAN
    from_csi: Callable[[CsiBatch], Array] | None = None
    from_slot: Callable[[Reception, Values], float | None] | None = None
    is_per_slot: bool = True
    is_integer: bool = False
    max_value: float | None = None

    @property
    def label(self) -> str:
        """The title with the unit, for a table heading or an axis."""
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def to_unit(self, value: float | None) -> float | None:
        """Convert a linear value to the published unit."""
        return to_db(value) if self.unit == "dB" else value


LAYER_METRICS = tuple(
    Metric(
        name=f"sgcs_layer_{layer + 1}",
        column=f"sgcs_layer_{layer + 1}",
        title=f"SGCS of layer {layer + 1}",
        from_csi=partial(CsiBatch.get_layer_sgcs, layer=layer),
        max_value=1,
    )
    for layer in range(MAX_RANK)
)

METRICS = (
    Metric(
        name="payload_bits",
        column="bits",
        title="Payload",
        unit="bits per slot",
        from_slot=lambda reception, _: reception.bits,
        is_integer=True,
    ),
    Metric(
        name="uci_bits",
        column="uci_bits",
        title="UCI",
        unit="bits per slot",
        from_slot=lambda reception, _: reception.uci_bits,
        is_integer=True,
    ),
    Metric(
        name="most_bits",
        column="max_bits",
        title="Largest report",
        unit="bits",
        aggregation=Aggregation.MAX,
        from_slot=lambda reception, _: reception.bits,
        is_per_slot=False,
        is_integer=True,
    ),
    Metric(name="nmse_db", column="nmse", title="NMSE", unit="dB", from_csi=CsiBatch.compute_nmse),
    Metric(
        name="nmse_db_delivered",
        column="delivered",
        title="NMSE when delivered",
        unit="dB",
        from_slot=lambda reception, values: values["nmse"] if reception.is_delivered else None,
        is_per_slot=False,
    ),
    Metric(name="sgcs", column="sgcs", title="SGCS", from_csi=CsiBatch.compute_sgcs, max_value=1),
    *LAYER_METRICS,
    Metric(
        name="rank",
        column="rank",
        title="Rank",
        from_csi=CsiBatch.count_layers,
        is_integer=True,
        max_value=MAX_RANK,
    ),
    Metric(
        name="loss",
        column="lost",
        title="Fraction of reports lost",
        from_slot=lambda reception, _: (
            None if reception.kind == "idle" else int(reception.kind == "lost")
        ),
        is_per_slot=False,
        is_integer=True,
        max_value=1,
    ),
    Metric(
        name="out_of_sync",
        column="out_of_sync",
        title="Out of sync",
        unit="slots",
        aggregation=Aggregation.SUM,
        from_slot=lambda reception, _: int(not reception.in_sync),
        is_per_slot=False,
        is_integer=True,
    ),
    Metric(
        name="protobuf_bytes",
        column="wire_bytes",
        title="Protobuf message",
        unit="bytes per slot",
        from_slot=lambda reception, _: reception.wire_bytes,
        is_integer=True,
    ),
)
METRICS_BY_NAME = {metric.name: metric for metric in METRICS}
PER_SLOT_METRICS = tuple(metric for metric in METRICS if metric.is_per_slot)
