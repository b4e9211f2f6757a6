"""Routes for a run's slots: pages, CSV, series for plotting, and percentiles."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from sqlite3 import Row
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from csilink.metrics.table import PER_SLOT_METRICS, Metric
from csilink_gnb.store.queries import KIND_COUNT_COLUMNS, Columns, Span
from csilink_gnb.web.parameters import (
    MAX_INTEGER,
    Gnb,
    PageLimit,
    Run,
    RunNumber,
    SelectedMetrics,
    SlotRange,
    UeId,
    find_run,
)
from csilink_gnb.web.schemas import Percentiles, Series, Slot, SlotPage

router = APIRouter(prefix="/api/v1/ues/{id}", tags=["Slots"])

_CSV_CHUNK_ROWS = 2000
_DEFAULT_PERCENTS = (5.0, 50.0, 95.0, 99.0, 100.0)
_SLOT_FIELDS = tuple(Slot.model_fields)


def _make_span(run: Row, slots: range) -> Span:
    """Limit `slots` to those that are stored now, so that a growing run gives a finite result."""
    return Span(run["run"], slots.start, min(slots.stop, run["next_slot"]))


def _to_unit(metric: Metric, values: Sequence[float | None]) -> Sequence[float | None]:
    return list(map(metric.to_unit, values)) if metric.unit == "dB" else values


def _convert_slots(columns: Columns) -> Iterator[tuple[Any, ...]]:
    """Convert database columns to rows of `_SLOT_FIELDS`, in the published units."""
    fields = {
        **columns,
        **{metric.name: _to_unit(metric, columns[metric.column]) for metric in PER_SLOT_METRICS},
        "in_sync": list(map(bool, columns["in_sync"])),
    }
    return zip(*(fields[name] for name in _SLOT_FIELDS), strict=True)


def _find_stored_metrics(run: Row, metrics: Sequence[Metric]) -> list[Metric]:
    """Drop the metrics that no slot of `run` has, such as the NMSE of precoders, to save reads."""
    has_warmup = run["stored_slots"] > run["slots"]  # the counts leave those slots out
    return [metric for metric in metrics if has_warmup or run[f"{metric.column}_count"]]


@router.get("/slots", response_model=SlotPage)
def list_slots(
    gnb: Gnb,
    ue: UeId,
    slots: SlotRange,
    run: RunNumber = None,
    limit: PageLimit = 1000,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,16}\.[0-9]{1,16}$")] = None,
) -> dict[str, Any]:
    """A page of slots. A cursor stays with its run, also if the UE restarts meanwhile."""
    start = slots.start
    if cursor:
        cursor_run, cursor_slot = map(int, cursor.split("."))
        if run not in (None, cursor_run):
            raise HTTPException(422, f"the cursor belongs to run {cursor_run}, not to run {run}")
        run = cursor_run
        start = max(start, cursor_slot)
    run = find_run(gnb, ue, run)["run"]
    columns = gnb.reader.read_slots(Span(run, start, slots.stop), limit + 1)
    rows = [dict(zip(_SLOT_FIELDS, row, strict=True)) for row in _convert_slots(columns)]
    return {
        "slots": rows[:limit],
        "next": f"{run}.{rows[limit]['slot']}" if len(rows) > limit else None,
    }


@router.get(
    "/slots.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}}
)
def export_slots(gnb: Gnb, run: Run, slots: SlotRange) -> StreamingResponse:
    """The slots stored so far, as CSV with the fields of /slots."""
    span = _make_span(run, slots)

    def generate_chunks(remaining: Span) -> Iterator[str]:
        yield ",".join(_SLOT_FIELDS) + "\r\n"
        while (columns := gnb.reader.read_slots(remaining, _CSV_CHUNK_ROWS))["slot"]:
            text = io.StringIO()
            csv.writer(text).writerows(_convert_slots(columns))
            yield text.getvalue()
            remaining = replace(remaining, start=columns["slot"][-1] + 1)

    file_name = f"{run['ue']}-run{span.run}"
    if slots != range(MAX_INTEGER):
        file_name += f"-slots{span.start}-{span.end - 1}" if span.end > span.start else "-empty"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}.csv"'}
    return StreamingResponse(generate_chunks(span), headers=headers, media_type="text/csv")


@router.get("/series", response_model=Series, response_model_exclude_unset=True)
def get_series(
    gnb: Gnb,
    run: Run,
    slots: SlotRange,
    metrics: SelectedMetrics,
    points: Annotated[int, Query(ge=1, le=5000)] = 600,
) -> dict[str, Any]:
    """The range in about `points` buckets, each with its mean and its extremes."""
    stored_metrics = _find_stored_metrics(run, metrics)
    width, buckets = gnb.reader.read_buckets(_make_span(run, slots), points, stored_metrics)
    series: dict[str, Any] = {name: buckets[name] for name in ("slot", *KIND_COUNT_COLUMNS)}
    series["width"] = width
    nulls = [None] * len(buckets["slot"])
    for metric in metrics:
        series[metric.name] = {
            field: _to_unit(metric, buckets.get(f"{metric.column}_{statistic}", nulls))
            for field, statistic in (("least", "min"), ("mean", "mean"), ("most", "max"))
        }
    return series


@router.get("/percentiles", response_model=Percentiles, response_model_exclude_unset=True)
def get_percentiles(
    gnb: Gnb,
    run: Run,
    slots: SlotRange,
    metrics: SelectedMetrics,
    percent: Annotated[list[Annotated[float, Field(ge=0, le=100)]], Query(max_length=101)] = [  # noqa: B006
        *_DEFAULT_PERCENTS
    ],
) -> dict[str, Any]:
    """Exact percentiles over the range. Slots in which a metric is undefined are left out."""
    names = [metric.column for metric in _find_stored_metrics(run, metrics)]
    columns = gnb.reader.read_arrays(_make_span(run, slots), ["slot", *names])
    result: dict[str, Any] = {"slots": len(columns["slot"]), "percent": percent}
    for metric in metrics:
        values = columns.get(metric.column, np.zeros(0))
        values = values[~np.isnan(values)]
        if len(values):
            ranked = np.percentile(values, percent, method="inverted_cdf")
            result[metric.name] = _to_unit(metric, ranked.tolist())
        else:
            result[metric.name] = [None] * len(percent)
    return result
