"""The web application: routes, one shape of error, and pages that need no other host."""

import sqlite3
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.params import Query
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from csilink_gnb.access import Access
from csilink_gnb.runtime import ReadOnlyError, RunActiveError, Runtime
from csilink_gnb.store.database import StoreError
from csilink_gnb.web import cell, matrices, prometheus, runs, slots
from csilink_gnb.web.guard import Guard
from csilink_gnb.web.schemas import Problem

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_VENDOR_FILES = {  # the installed package and its subdirectory, by file name
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("swagger_ui", "static"),
    "swagger-ui.css": ("swagger_ui", "static"),
}
_ERROR_DESCRIPTIONS = {
    401: "The token is missing or wrong.",
    403: "The Host or Origin is refused, or the gNB is read-only.",
    404: "There is no such UE, run or slot.",
    422: "A parameter is invalid or unknown.",
    503: "The database is unavailable.",
}
_STATUS_CODES: dict[type[Exception], int] = {
    ReadOnlyError: 403,
    RunActiveError: 409,
    StoreError: 503,
}

_pages = APIRouter(include_in_schema=False)


@_pages.get("/")
async def get_dashboard_page() -> FileResponse:
    """Serve the dashboard."""
    return FileResponse(_STATIC_DIRECTORY / "index.html")


@_pages.get("/docs")
async def get_docs_page() -> FileResponse:
    """Serve Swagger UI. FastAPI's own page has an inline script, which our CSP forbids."""
    return FileResponse(_STATIC_DIRECTORY / "docs.html")


@_pages.get("/vendor/{name}")
async def get_vendor_file(name: str) -> FileResponse:
    """Serve a script or style sheet from the package that ships it."""
    if name not in _VENDOR_FILES:
        raise HTTPException(404, f"there is no file {name!r}")
    package_name, subdirectory = _VENDOR_FILES[name]
    package = find_spec(package_name)
    if package is None:
        raise HTTPException(404, f"{name} needs the package {package_name}, which is not installed")
    return FileResponse(Path(str(package.origin)).parent / subdirectory / name)


def create_app(runtime: Runtime, access: Access) -> FastAPI:
    """Create the REST API and the dashboard of one gNB."""
    error_responses: dict[int | str, dict[str, Any]] = {
        code: {"model": Problem, "description": text} for code, text in _ERROR_DESCRIPTIONS.items()
    }
    app = FastAPI(
        title="csilink gNB",
        version=version("csilink"),
        docs=None,
        redirect_slashes=False,
        responses=error_responses,
        exception_handlers={
            RequestValidationError: _handle_validation_error,
            sqlite3.Error: _handle_database_error,
            **dict.fromkeys(_STATUS_CODES, _handle_runtime_error),
        },
    )
    app.state.runtime = runtime
    app.add_middleware(Guard, access=access)
    dependencies = [Depends(_reject_unknown_parameters)]
    if access.token:  # Guard checks it; this declares it in OpenAPI, for /docs' Authorize button
        dependencies.append(Depends(HTTPBearer(auto_error=False, description="The gNB's token.")))
    for module in (cell, prometheus, runs, slots, matrices):
        app.include_router(module.router, dependencies=dependencies)
    app.include_router(_pages)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    return app


async def _reject_unknown_parameters(request: Request) -> None:
    """Raise HTTP 422 for a query parameter that the route would otherwise ignore."""
    if not request.query_params:
        return
    fields = get_flat_params(request.scope["route"].dependant)
    known_names = [field.alias for field in fields if isinstance(field.field_info, Query)]
    for name in request.query_params:
        if name not in known_names:
            accepted = ", ".join(sorted(set(known_names))) or "none"
            raise HTTPException(
                422, f"unknown query parameter {name!r}; this route takes {accepted}"
            )


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    causes = []
    for item in error.errors():
        name = item["loc"][1]
        message = "it must be the `next` of a page" if name == "cursor" else item["msg"]
        causes.append(f"{name}: {message}")
    return JSONResponse({"detail": "; ".join(causes)}, 422)


async def _handle_database_error(_: Request, error: sqlite3.Error) -> JSONResponse:
    return JSONResponse({"detail": f"cannot read the database: {error}"}, 503)


async def _handle_runtime_error(_: Request, error: Exception) -> JSONResponse:
    status_code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status_code)
