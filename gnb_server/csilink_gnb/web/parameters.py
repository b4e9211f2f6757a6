"""The parameters that several routes share: the gNB, a run, and a range of its slots."""

from enum import StrEnum
from sqlite3 import Row
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Query, Request

from csilink.metrics.table import METRICS_BY_NAME, PER_SLOT_METRICS, Metric
from csilink_gnb.runtime import Runtime

MAX_INTEGER = 2**53 - 1  # the largest that JavaScript represents exactly

MetricName = StrEnum("MetricName", [metric.name for metric in PER_SLOT_METRICS])  # type: ignore[misc]


async def _get_runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


Gnb = Annotated[Runtime, Depends(_get_runtime)]
UeId = Annotated[str, Path(alias="id", description="The UE's id.", examples=["ue-0"])]
RunNumber = Annotated[int | None, Query(ge=1, le=MAX_INTEGER, description="By default the latest.")]
PageLimit = Annotated[int, Query(ge=1, le=10_000, description="Maximum entries in the page.")]


def find_run(gnb: Gnb, ue: UeId, run: RunNumber = None) -> Row:
    """Return the row of run number `run` of `ue`, or of its latest run. Raise HTTP 404 if none."""
    rows = gnb.reader.read_runs(ue, max_run=run or MAX_INTEGER, limit=1)
    if not rows or run not in (None, rows[0]["run"]):
        subject = "UE" if run is None else f"run {run} of the UE"
        raise HTTPException(404, f"there is no {subject} {ue!r}")
    return rows[0]


Run = Annotated[Row, Depends(find_run)]


async def _parse_slot_range(
    start: Annotated[int, Query(ge=0, le=MAX_INTEGER, description="The first slot.")] = 0,
    end: Annotated[
        int, Query(ge=0, le=MAX_INTEGER, description="The slot after the last.")
    ] = MAX_INTEGER,
) -> range:
    if end < start:
        raise HTTPException(422, f"the range is backwards: end ({end}) is before start ({start})")
    return range(start, end)


SlotRange = Annotated[range, Depends(_parse_slot_range)]


async def _parse_metrics(
    metric: Annotated[
        list[MetricName], Query(default_factory=list, description="Repeatable. By default all.")
    ],
) -> list[Metric]:
    return [METRICS_BY_NAME[name] for name in dict.fromkeys(metric)] or list(PER_SLOT_METRICS)


SelectedMetrics = Annotated[list[Metric], Depends(_parse_metrics)]
