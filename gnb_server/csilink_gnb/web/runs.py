"""Routes for UEs and their runs."""

from functools import lru_cache
from sqlite3 import Row
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from csilink_gnb.cell import RunState
from csilink_gnb.runtime import Runtime
from csilink_gnb.store.schema import read_accumulator
from csilink_gnb.web.parameters import MAX_INTEGER, Gnb, PageLimit, Run, UeId, find_run
from csilink_gnb.web.schemas import Problem, RunPage, RunSummary, UePage

router = APIRouter(prefix="/api/v1/ues", tags=["UEs and runs"])


@lru_cache(maxsize=2048)  # a page lists all UEs in each update, and ended runs do not change
def _build_summary(run: Row, state: RunState) -> BaseModel:
    columns: Any = dict(zip(run.keys(), run, strict=True))  # a Row's lookup by name is linear
    columns |= read_accumulator(columns).get_summary()
    columns |= {"id": columns["ue"], "connected": state == "connected", "state": state}
    return RunSummary.model_validate(columns)


def _summarize_run(gnb: Runtime, run: Row) -> BaseModel:
    return _build_summary(run, gnb.get_run_state(run))


@router.get("", response_model=UePage)
def list_ues(
    gnb: Gnb,
    limit: PageLimit = 1000,
    cursor: Annotated[str | None, Query(pattern=r"^after\.[A-Za-z0-9._-]{1,64}$")] = None,
) -> dict[str, Any]:
    """Every UE that has a stored run, connected or not."""
    rows = gnb.reader.read_latest_runs((cursor or "").removeprefix("after."), limit + 1)
    return {
        "ues": [_summarize_run(gnb, row) for row in rows[:limit]],
        "next": f"after.{rows[limit - 1]['ue']}" if len(rows) > limit else None,
    }


@router.get("/{id}", response_model=RunSummary)
def get_ue(gnb: Gnb, run: Run) -> BaseModel:
    """The summary of a UE's run."""
    return _summarize_run(gnb, run)


@router.get("/{id}/runs", response_model=RunPage)
def list_runs(
    gnb: Gnb,
    ue: UeId,
    limit: PageLimit = 1000,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,16}$")] = None,
) -> dict[str, Any]:
    """A UE's runs. Each start of the UE's process begins one."""
    find_run(gnb, ue)
    rows = gnb.reader.read_runs(ue, int(cursor or MAX_INTEGER), limit + 1)
    return {
        "runs": [_summarize_run(gnb, row) for row in rows[:limit]],
        "next": str(rows[limit]["run"]) if len(rows) > limit else None,
    }


@router.delete(
    "/{id}/runs/{run}",
    status_code=204,
    responses={409: {"model": Problem, "description": "The run is connected or reconnecting."}},
)
async def delete_run(gnb: Gnb, ue: UeId, run: Annotated[int, Path(ge=1, le=MAX_INTEGER)]) -> None:
    """Delete a run that has ended, with all its slots."""
    await run_in_threadpool(find_run, gnb, ue, run)
    await gnb.delete_run(run)
