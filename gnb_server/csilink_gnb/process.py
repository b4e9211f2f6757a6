"""The gNB's main process: gRPC, the writer and HTTP in one event loop, and its workers."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from csilink.codecs.bundle import read_bundle
from csilink.errors import CsilinkError, SpecError
from csilink.link import transport
from csilink.link.shutdown import schedule_forced_exit
from csilink_gnb.access import Access
from csilink_gnb.cell import Cell, RunKey
from csilink_gnb.decoding.messages import WorkerConfig
from csilink_gnb.decoding.pool import WorkerPool
from csilink_gnb.link_stream import LinkResources
from csilink_gnb.runtime import Runtime
from csilink_gnb.service import SERVICE_NAME, FeedbackService
from csilink_gnb.store import database
from csilink_gnb.store.lock import WriterLock
from csilink_gnb.store.queries import Reader
from csilink_gnb.store.writer import Writer

log = logging.getLogger("csilink.gnb")

_SERVER_OPTIONS = (
    *transport.CHANNEL_OPTIONS,
    ("grpc.so_reuseport", 0),  # or two gNBs would silently share a port
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.bdp_probe", 0),  # limits what a flooding stream can have buffered
    ("grpc.server.max_pending_requests", 20_000),  # whole cells reconnect at once
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
)
_STOP_TIMEOUT_SECONDS = 0.4  # for each stage of a shutdown; UEs resend what it discards


@dataclass(frozen=True, kw_only=True)
class GnbConfig:
    """The options of `csilink gnb`. Addresses are HOST:PORT."""

    grpc_address: str
    http_address: str
    database_path: Path
    access: Access
    model_paths: Sequence[Path]
    plugin_paths: Sequence[Path]
    worker_count: int
    max_ue_count: int
    max_memory_bytes: int
    retention_days: float | None
    stores_csi: bool
    is_read_only: bool


def run_gnb(config: GnbConfig) -> None:
    """Serve until SIGTERM, or until Ctrl-C, which raises `KeyboardInterrupt` after the shutdown.

    Once ready, it prints its addresses on one line.
    """
    grpc_host, _ = transport.split_address("--grpc", config.grpc_address)
    http_host, http_port = transport.split_address("--http", config.http_address)
    hosts = {"--http": http_host} | ({} if config.is_read_only else {"--grpc": grpc_host})
    config.access.validate_settings(hosts)
    for path in config.model_paths:
        read_bundle(path)  # refuses an invalid model before the database is created
    if asyncio.run(_Gnb(config).run_until_signal(http_host, http_port)) == signal.SIGINT:
        raise KeyboardInterrupt


class _Gnb:
    """Starts the parts in order, and stops them in the reverse order."""

    def __init__(self, config: GnbConfig) -> None:
        self._config = config
        self._exit_stack = AsyncExitStack()
        self._cell = Cell(config.max_ue_count, config.max_memory_bytes)
        self._signal_number: int | None = None
        self._stopping = asyncio.Event()
        self._tasks: list[asyncio.Future[Any]] = []  # the gNB stops as soon as one of them ends

    async def run_until_signal(self, http_host: str, http_port: int) -> int | None:
        """Run until a signal arrives, and return its number."""
        config = self._config
        loop = asyncio.get_running_loop()
        async with self._exit_stack as stack:
            runtime = self._open_read_only() if config.is_read_only else await self._start_link()
            stack.enter_context(closing(runtime.reader))
            listener = stack.enter_context(self._listen_http(http_host, http_port))
            # Imported only now, so that this import overlaps with the start of the workers.
            from csilink_gnb.http_server import HttpServer

            http_server = HttpServer(runtime, config.access)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self._handle_signal, number)
            self._start_task(self._stopping.wait())
            if runtime.pool:
                await self._wait_for_workers(runtime.pool)
            if not self._stopping.is_set():
                await stack.enter_async_context(http_server.serve_socket(listener))
                self._tasks.append(http_server.task)
                gc.freeze()  # so that collections skip the libraries' objects
                self._print_addresses(runtime, listener.getsockname()[1])
                done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
                self._stopping.set()
                for task in done:
                    task.result()
        if runtime.writer and runtime.writer.error and self._signal_number != signal.SIGINT:
            raise database.StoreError(
                f"{runtime.writer.error}; UEs resend their unconfirmed slots to the next gNB"
            )
        return self._signal_number

    def _handle_signal(self, number: int) -> None:
        self._signal_number = self._signal_number or number
        if number == signal.SIGINT:
            schedule_forced_exit()
        self._stopping.set()

    def _start_task(self, coroutine: Any) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.append(task)
        self._exit_stack.callback(task.cancel)

    def _listen_http(self, host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            address = self._config.http_address
            raise SpecError(
                f"cannot listen on {address} ({error.strerror}); change `http`"
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def _open_read_only(self) -> Runtime:
        path = self._exit_stack.enter_context(database.open_read_only(self._config.database_path))
        return Runtime(path, Reader(path), self._cell, stopping=self._stopping)

    async def _start_link(self) -> Runtime:
        """Lock the database, and start the writer, the workers and the gRPC server."""
        config = self._config
        stack = self._exit_stack
        path = config.database_path
        lock = stack.enter_context(WriterLock(path))
        server = grpc.aio.server(options=_SERVER_OPTIONS)
        grpc_port = _bind_grpc(server, config.grpc_address, config.access)
        database.prepare_database(path)
        with closing(database.connect(path)) as db:
            for run, *key in db.execute("SELECT run, ue, run_id FROM runs WHERE is_open"):
                self._cell.expect_reconnect(RunKey(*key), run)
        writer = Writer(path, lock, self._cell.count_stored_slots)
        writer_task = asyncio.create_task(writer.run())
        self._tasks.append(writer_task)
        stack.push_async_callback(asyncio.wait, [writer_task])
        stack.callback(writer.close)

        worker_config = WorkerConfig(
            model_paths=[str(model_path) for model_path in config.model_paths],
            plugin_paths=[str(plugin_path) for plugin_path in config.plugin_paths],
            stores_csi=config.stores_csi,
        )
        pool = WorkerPool(worker_config, config.worker_count)
        service = FeedbackService(LinkResources(config.access, self._cell, pool, writer))
        stack.push_async_callback(server.stop, _STOP_TIMEOUT_SECONDS)
        stack.push_async_callback(service.stop, _STOP_TIMEOUT_SECONDS)
        server.add_generic_rpc_handlers([service.make_handler()])
        health_service = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
        service_names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(service_names, server)
        await health_service.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        stack.push_async_callback(health_service.enter_graceful_shutdown)
        await server.start()

        runtime = Runtime(
            database_path=path,
            reader=Reader(path),
            cell=self._cell,
            writer=writer,
            pool=pool,
            grpc_address=f"{config.grpc_address.rpartition(':')[0]}:{grpc_port}",
            stores_csi=config.stores_csi,
            stopping=self._stopping,
        )
        self._start_task(runtime.expire_runs(config.retention_days))
        return runtime

    async def _wait_for_workers(self, pool: WorkerPool) -> None:
        log.info("loading the codecs; the first start after an install compiles them")
        for startup in [worker.process.startup for worker in pool.workers]:
            await asyncio.wait([startup, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
            if startup.done() and startup.result() and not self._stopping.is_set():
                raise CsilinkError(str(startup.result()))

    def _print_addresses(self, runtime: Runtime, http_port: int) -> None:
        scheme = "https" if self._config.access.tls_cert else "http"
        url = f"{scheme}://{self._config.http_address.rpartition(':')[0]}:{http_port}"
        link = f"gRPC on {runtime.grpc_address}" if runtime.grpc_address else "read-only"
        print(f"gNB ready: {link}, dashboard at {url}", flush=True)


def _bind_grpc(server: grpc.aio.Server, address: str, access: Access) -> int:
    try:
        if access.tls_cert and access.tls_key:
            key_pair = access.tls_key.read_bytes(), access.tls_cert.read_bytes()
            return server.add_secure_port(address, grpc.ssl_server_credentials([key_pair]))
        return server.add_insecure_port(address)
    except RuntimeError:
        raise SpecError(f"cannot listen on {address}, which may be in use; change `grpc`") from None
