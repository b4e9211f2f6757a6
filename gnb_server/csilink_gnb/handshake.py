"""Reading and validating a stream's first message."""

import asyncio
import json
from typing import Annotated, Any

import grpc
from google.protobuf.message import DecodeError
from pydantic import Field, TypeAdapter, ValidationError

from csilink.codecs.base import MAX_COEFFICIENTS
from csilink.errors import ProtocolError
from csilink.link.protocol import VERSION, read_session_config, validate_id
from csilink.link.transport import AUTHORIZATION_HEADER
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.access import Access
from csilink_gnb.errors import StreamError

type Context = grpc.aio.ServicerContext[bytes, bytes]

_HELLO_TIMEOUT_SECONDS = 10
_MAX_FIELD_LENGTH = 256
_MAX_SETTINGS_LENGTH = 4096
_MAX_SLOT = 2**52
_SETTINGS = TypeAdapter(
    dict[str, str | bool | int | Annotated[float, Field(allow_inf_nan=False)] | None]
)


def authenticate_call(context: Context, access: Access) -> None:
    """Raise `StreamError` unless the call's metadata has the gNB's token."""
    metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
    if not access.is_authorized(metadata.get(AUTHORIZATION_HEADER, "")):
        message = "the token is missing or wrong; set CSILINK_TOKEN or --token"
        raise StreamError("UNAUTHENTICATED", message)


def parse_uplink(data: bytes) -> pb.Uplink:
    """Parse a message here instead of in gRPC, so that an invalid one gets a clear error."""
    try:
        return pb.Uplink.FromString(data)
    except DecodeError:
        raise ProtocolError("the message is not a csilink.v1.Uplink") from None


async def read_hello(context: Context, access: Access) -> pb.Hello:
    """Return the validated handshake of an authenticated UE."""
    try:
        async with asyncio.timeout(_HELLO_TIMEOUT_SECONDS):
            data: Any = await context.read()
    except TimeoutError:
        raise ProtocolError(f"no handshake arrived within {_HELLO_TIMEOUT_SECONDS} s") from None
    # Only after the read, since a status that races the UE's first write loses its details.
    authenticate_call(context, access)
    message = pb.Uplink() if data is grpc.aio.EOF else parse_uplink(data)
    if not message.HasField("hello"):
        raise ProtocolError("a stream must begin with the handshake, a Hello, before any report")
    hello = message.hello
    if hello.version != VERSION:
        text = f"the gNB implements protocol version {VERSION}, not {hello.version}"
        raise StreamError("FAILED_PRECONDITION", text)
    validate_id("UE id", hello.ue_id)
    validate_id("run id", hello.run_id)
    for name in ("codec", "fingerprint", "note", "shape", "axes"):
        if len(getattr(hello, name)) > _MAX_FIELD_LENGTH:
            raise ProtocolError(f"the length of {name} may be at most {_MAX_FIELD_LENGTH}")
    if not hello.shape or not hello.axes:
        raise ProtocolError("a handshake must give shape and axes, such as delay x angle")
    if max(hello.first_slot, hello.warmup) >= _MAX_SLOT:
        raise ProtocolError("first_slot and warmup must be below 2**52")
    if len(hello.unused_rows) > MAX_COEFFICIENTS:
        raise ProtocolError("unused_rows must fit the shape")
    return hello


def format_run_settings(hello: pb.Hello) -> str:
    """Return the UE's settings as JSON. Those that the gNB acts on come from their own fields."""
    if len(hello.settings) > _MAX_SETTINGS_LENGTH:
        raise ProtocolError(f"the length of settings may be at most {_MAX_SETTINGS_LENGTH}")
    try:
        settings = _SETTINGS.validate_json(hello.settings or "{}", strict=True)
    except ValidationError:
        raise ProtocolError("settings must be a JSON object of finite scalars") from None
    config = read_session_config(hello)
    settings |= {
        "recovery": config.recovery,
        "delay": config.delay,
        "ack_delay": config.ack_delay,
        "report_period": config.report_period,
        "warmup": hello.warmup,
    }
    return json.dumps(settings)
