"""Serving the web application within the gNB's event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from csilink_gnb.access import Access
from csilink_gnb.runtime import Runtime
from csilink_gnb.web.app import create_app

_STOP_TIMEOUT_SECONDS = 0.4


class HttpServer(uvicorn.Server):
    """A uvicorn server whose `task` runs for the duration of `serve_socket`."""

    task: asyncio.Task[None]

    def __init__(self, runtime: Runtime, access: Access) -> None:
        config = uvicorn.Config(
            create_app(runtime, access),
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            timeout_graceful_shutdown=_STOP_TIMEOUT_SECONDS,  # type: ignore[arg-type]
            ssl_certfile=access.tls_cert,
            ssl_keyfile=access.tls_key,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the event loop. uvicorn would re-raise them before the shutdown ends."""
        yield

    @asynccontextmanager
    async def serve_socket(self, listener: socket.socket) -> AsyncIterator[None]:
        """Serve requests on a listening socket until the block ends."""
        self.task = asyncio.create_task(self.serve([listener]))
        try:
            yield
        finally:
            self.should_exit = True
            await self.task
