"""Routes for the gNB as a whole: health, the cell's summary, live events and backups."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from csilink.metrics.table import LAYER_METRICS, METRICS
from csilink_gnb.web.parameters import Gnb
from csilink_gnb.web.schemas import CellSummary, Health, MetricDescription, MetricList

router = APIRouter(tags=["Cell"])

_EVENT_INTERVAL_S = 1
_SQLITE_MEDIA_TYPE = "application/vnd.sqlite3"


@router.get("/healthz")
async def get_health(gnb: Gnb) -> Health:
    """200 while the gNB can decode and store reports, and otherwise 503 with the cause."""
    if error := gnb.error:
        raise HTTPException(503, error)
    return Health()


@router.get("/api/v1/cell")
def get_cell(gnb: Gnb) -> CellSummary:
    """Totals, and current rates per second of wall-clock time."""
    return CellSummary(
        connected=gnb.connected_count,
        reconnecting=gnb.reconnecting_count,
        rate_clock="wall",
        grpc=gnb.grpc_address,
        problem=gnb.error,
        read_only=gnb.is_read_only,
        stores_csi=gnb.stores_csi,
        workers=gnb.worker_count,
        **gnb.get_rates()._asdict(),
        **gnb.reader.read_counts(),
    )


@router.get("/api/v1/events", response_class=EventSourceResponse)
async def stream_events(gnb: Gnb) -> AsyncIterator[ServerSentEvent]:
    """The body of /api/v1/cell each second, as server-sent events."""
    while not gnb.stopping.is_set():
        cell = await run_in_threadpool(get_cell, gnb)
        yield ServerSentEvent(data=cell, retry=1000 * _EVENT_INTERVAL_S)
        with suppress(TimeoutError):
            await asyncio.wait_for(gnb.stopping.wait(), _EVENT_INTERVAL_S)


@router.get("/api/v1/metrics")
async def list_metrics() -> MetricList:
    """The name, title and unit of each metric in the other routes."""
    descriptions = [
        MetricDescription(
            name=metric.name,
            title=metric.title,
            unit=metric.unit,
            aggregation=metric.aggregation,
            is_per_slot=metric.is_per_slot,
            is_integer=metric.is_integer,
            max_value=metric.max_value,
            layer=LAYER_METRICS.index(metric) if metric in LAYER_METRICS else None,
        )
        for metric in METRICS
    ]
    return MetricList(metrics=descriptions)


def _create_temporary_directory() -> Iterator[Path]:
    """Yield a directory that is removed once the response has been sent or abandoned."""
    with TemporaryDirectory(prefix="csilink-backup-") as directory:
        yield Path(directory)


@router.get(
    "/api/v1/backup",
    response_class=FileResponse,
    responses={200: {"content": {_SQLITE_MEDIA_TYPE: {}}}},
)
async def download_backup(
    gnb: Gnb, directory: Annotated[Path, Depends(_create_temporary_directory)]
) -> FileResponse:
    """A consistent copy of the database in one file, which is safe to take while UEs report."""
    path = directory / "csilink-backup.db"
    await gnb.write_backup(path)
    return FileResponse(path, media_type=_SQLITE_MEDIA_TYPE, filename=path.name)
