"""The gRPC channel to a gNB, and the background thread that drives its streams."""

import asyncio
import os
import ssl
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import grpc

from csilink.errors import CsilinkError, SpecError
from csilink.link import transport

CLIENT_OPTIONS = (
    *transport.CHANNEL_OPTIONS,
    ("grpc.enable_http_proxy", 0),  # http_proxy would capture even loopback
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


class RefusedError(CsilinkError):
    """The gNB has refused a stream, and would refuse it again."""


class GnbUnavailableError(CsilinkError, TimeoutError):
    """The gNB has not answered in time."""


@dataclass(frozen=True)
class Endpoint:
    """A gNB's gRPC address, with the call metadata and TLS credentials that it needs."""

    address: str
    metadata: tuple[tuple[str, str], ...]
    credentials: grpc.ChannelCredentials | None

    @classmethod
    def from_options(
        cls, address: str, token: str | None, tls_ca: str | os.PathLike[str] | None
    ) -> Endpoint:
        """Validate the options. Without a `token`, it is read from CSILINK_TOKEN."""
        transport.split_address("`gnb`", address)
        metadata = []
        if token := token or os.environ.get("CSILINK_TOKEN"):
            metadata.append((transport.AUTHORIZATION_HEADER, transport.format_bearer_token(token)))
        if tls_ca is None:
            return cls(address, tuple(metadata), None)
        try:
            ssl.create_default_context(cafile=tls_ca)
        except OSError as error:
            raise SpecError(f"`tls_ca` {tls_ca} is no PEM certificate: {error}") from None
        return cls(
            address, tuple(metadata), grpc.ssl_channel_credentials(Path(tls_ca).read_bytes())
        )

    def open_channel(self) -> grpc.Channel:
        """Open a channel for blocking calls."""
        if self.credentials:
            return grpc.secure_channel(self.address, self.credentials, CLIENT_OPTIONS)
        return grpc.insecure_channel(self.address, CLIENT_OPTIONS)

    def open_async_channel(self) -> grpc.aio.Channel:
        """Open a channel in the running event loop. Channels to one gNB share a connection."""
        if self.credentials:
            return grpc.aio.secure_channel(self.address, self.credentials, CLIENT_OPTIONS)
        return grpc.aio.insecure_channel(self.address, CLIENT_OPTIONS)


@cache
def get_event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that runs all of this process's UE streams, in a daemon thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="csilink-ue", daemon=True).start()
    return loop


def start_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine in the background loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, get_event_loop())


os.register_at_fork(after_in_child=get_event_loop.cache_clear)  # its thread does not survive
