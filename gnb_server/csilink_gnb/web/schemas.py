"""The REST API's response bodies. Their metric fields are generated from the metric table."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, Json, create_model

from csilink.csi.quantity import Quantity
from csilink.link.gnb_session import Kind
from csilink.metrics.table import LAYER_METRICS, METRICS, PER_SLOT_METRICS, Aggregation, Metric

NextCursor = Annotated[
    str | None, Field(description="The next page's cursor, or null on the last page.")
]


class Problem(BaseModel):
    """The body of every error."""

    detail: str = Field(examples=["there is no UE 'ue-9'"])


class Health(BaseModel):
    """The gNB is serving, and unless it is read-only, it can decode and store reports."""

    status: Literal["ok"] = "ok"


class CellSummary(BaseModel):
    """The whole cell. Rates are over the last three seconds of wall-clock time."""

    connected: int = Field(description="UEs with an open stream.", examples=[4])
    ues: int = Field(description="UEs with stored runs.", examples=[4])
    runs: int = Field(examples=[6])
    slots: int = Field(description="Stored slots.", examples=[12000])
    reports_per_second: float = Field(description="Per wall-clock second.", examples=[100])
    bits_per_second: float = Field(description="Payload per wall-clock second.", examples=[52000])
    loss: float | None = Field(description="Fraction of recent reports lost.", examples=[0.1])
    grpc: str | None = Field(
        description="The address for UEs. Null if read-only.", examples=["127.0.0.1:50051"]
    )
    problem: str | None = Field(description="Why the gNB cannot accept reports, if it cannot.")
    rate_clock: Literal["wall"] = Field(description="The rates do not follow simulated time.")
    reconnecting: int = Field(description="Runs that wait for their UE to reconnect.")
    latest_run: int | None = Field(description="The highest run number.", examples=[6])
    read_only: bool
    stores_csi: bool = Field(description="Whether every slot's matrices are being stored.")
    workers: int = Field(description="Decoding processes.")


class MetricDescription(BaseModel):
    """One entry of the metric table."""

    name: str = Field(description="Its field in the other routes.", examples=["nmse_db"])
    title: str = Field(examples=["NMSE"])
    unit: str = Field(examples=["dB"])
    aggregation: Aggregation = Field(description="Over slots. Means in dB are of power ratios.")
    is_per_slot: bool = Field(description="Whether slots, series and percentiles have it.")
    is_integer: bool = Field(description="Whether a slot's value is a whole number.")
    max_value: float | None = Field(description="The upper bound, if any. The lower one is 0.")
    layer: int | None = Field(description="Its index in a summary's `sgcs_by_layer`, if any.")


class MetricList(BaseModel):
    """Every metric that this gNB computes."""

    metrics: list[MetricDescription]


def _declare_metric_fields(metrics: Iterable[Metric], is_aggregate: bool) -> dict[str, Any]:
    """Return a nullable field for each metric: its value in one slot, or its aggregate."""
    fields = {}
    for metric in metrics:
        is_mean = is_aggregate and metric.aggregation is Aggregation.MEAN
        number_type = int if metric.is_integer and not is_mean else float
        description = f"{metric.label}{', mean' if is_mean else ''}. Null where undefined."
        fields[metric.name] = (number_type | None, Field(description=description))
    return fields


def _order_fields(fields: dict[str, Any], first_names: Iterable[str]) -> dict[str, Any]:
    """Move the fields of version 0.1 to the front, where programs and CSV readers expect them."""
    return {name: fields[name] for name in first_names} | fields


class _RunProperties(BaseModel):
    id: str = Field(examples=["ue-0"])
    run: int = Field(examples=[3])
    codec: str = Field(examples=["conditional:nmse=-17"])
    fingerprint: str = Field(description="Of the model.", examples=["5c1f0e7a9b3d2468"])
    shape: Json[list[int]] = Field(examples=[[32, 32]])
    axes: Json[list[str]] = Field(examples=[["delay", "angle"]])
    note: str = Field(description="Text from the UE.", examples=["outdoor seed=0 loss=0.1"])
    scored_by: Literal["gnb", "ue"] = Field(description="`ue` if the UE sends no ground truth.")
    connected: bool
    started: datetime
    updated: datetime
    next_slot: int = Field(examples=[3000])
    slots: int = Field(description="Slots in the means: those after the warm-up.", examples=[3000])


RunSummary = create_model(
    "RunSummary",
    __doc__="One run of a UE. Means include key, lost and resent reports, and idle slots.",
    __base__=_RunProperties,
    **_order_fields(
        _declare_metric_fields((m for m in METRICS if m not in LAYER_METRICS), is_aggregate=True),
        "payload_bits protobuf_bytes nmse_db nmse_db_delivered sgcs loss out_of_sync".split(),  # noqa: SIM905
    ),
    sgcs_by_layer=(list[float], Field(description="`sgcs` is their mean.")),
    quantity=Quantity,
    settings=(Json[dict[str, Any]], Field(description="Of the link. Empty for version 0.1 runs.")),
    state=Literal["connected", "reconnecting", "ended"],
    restarts=(int, Field(description="Reconnects that went on from a key report.")),
    stored_slots=(int, Field(description="With the warm-up.")),
)
UePage = create_model(
    "UePage",
    __doc__="Each UE's latest run, ordered by id.",
    ues=list[RunSummary],  # type: ignore[valid-type]
    next=NextCursor,
)
RunPage = create_model(
    "RunPage",
    __doc__="A UE's runs, the newest first.",
    runs=list[RunSummary],  # type: ignore[valid-type]
    next=NextCursor,
)

Slot = create_model(
    "Slot",
    __doc__="One slot, scored with the CSI that the gNB had in that slot.",
    **_order_fields(
        {"slot": int, "kind": Kind, "in_sync": bool}
        | _declare_metric_fields(PER_SLOT_METRICS, is_aggregate=False),
        "slot kind payload_bits nmse_db sgcs protobuf_bytes in_sync".split(),  # noqa: SIM905
    ),
)
SlotPage = create_model(
    "SlotPage",
    __doc__="Slots in ascending order.",
    slots=list[Slot],  # type: ignore[valid-type]
    next=NextCursor,
)


class Envelope(BaseModel):
    """A metric's minimum, mean and maximum in each bucket."""

    least: list[float | None]
    mean: list[float | None]
    most: list[float | None]


def _declare_optional_fields(field_type: Any) -> dict[str, Any]:
    """Return a field for each per-slot metric, which is absent unless `metric=` selects it."""
    return {m.name: (field_type | None, Field(None, title=m.label)) for m in PER_SLOT_METRICS}


Series = create_model(
    "Series",
    __doc__="A range of slots, aggregated into buckets for plotting.",
    **_order_fields(
        {
            "width": (int, Field(description="Slots per bucket.", examples=[64])),
            "slot": (list[int], Field(description="Each bucket's first slot.")),
            "keys": (list[int], Field(description="Key reports in each bucket.")),
            "lost": list[int],
            "resent": list[int],
        }
        | _declare_optional_fields(Envelope),
        "width slot payload_bits nmse_db sgcs keys lost resent".split(),  # noqa: SIM905
    ),
)
Percentiles = create_model(
    "Percentiles",
    __doc__="For each percent, the smallest value that this fraction of the slots does not exceed.",
    slots=int,
    percent=(list[float], Field(examples=[[5, 50, 95]])),
    **_order_fields(
        _declare_optional_fields(list[float | None]), ["payload_bits", "nmse_db", "sgcs"]
    ),
)


class HeatMaps(BaseModel):
    """Power in dB, relative to the slot's peak. Each value is the maximum of `cell` entries."""

    slot: int
    axes: list[str] = Field(description="Of rows and columns.", examples=[["delay", "angle"]])
    cell: list[int] = Field(examples=[[1, 1]])
    truth: list[list[float]] | None
    reconstruction: list[list[float]]
    error: list[list[float]] | None
    index: int | None = Field(description="The receive antenna or layer, if the run has several.")
