"""The gRPC settings that the UE and the gNB share, as plain values."""

import re

from csilink.errors import SpecError
from csilink.link.protocol import MAX_MESSAGE_BYTES

AUTHORIZATION_HEADER = "authorization"
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # An unresponsive peer is detected within the sum of the next two times.
    ("grpc.keepalive_time_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 8000),
    ("grpc.keepalive_timeout_ms", 8000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
_MAX_PORT = 65_535


def split_address(parameter: str, address: str) -> tuple[str, int]:
    """Return the host, without the brackets of IPv6, and the port. Errors name `parameter`."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > _MAX_PORT:
        raise SpecError(f"{parameter} must be HOST:PORT, such as 127.0.0.1:50051, not {address!r}")
    return host.strip("[]"), int(port)


def format_bearer_token(token: str) -> str:
    """Return the value of the authorization header."""
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]+", token):
        raise SpecError("a token may contain only ASCII letters, digits and . _ ~ + / = -")
    return f"Bearer {token}"
