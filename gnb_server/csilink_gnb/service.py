"""The gRPC service. An error ends its own call with a status that names it, and no other."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from csilink.errors import CsilinkError
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.errors import StreamError, to_stream_error
from csilink_gnb.handshake import Context, authenticate_call
from csilink_gnb.link_stream import LinkResources, LinkStream

log = logging.getLogger("csilink.gnb")

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["Feedback"].full_name
_FAILURE_TIMEOUT_SECONDS = 1  # for a UE to cancel its call after a Failure
_STOPPING_MESSAGE = "the gNB is stopping"


class FeedbackService:
    """Implements `Feedback`. Requests and replies are bytes, which the handlers convert."""

    def __init__(self, resources: LinkResources) -> None:
        self._resources = resources
        self._streams: dict[asyncio.Task[StreamError | None], LinkStream] = {}
        self._is_stopping = False

    def make_handler(self) -> grpc.GenericRpcHandler:
        """Return the service for `server.add_generic_rpc_handlers`."""
        methods: dict[str, Any] = {
            "Link": grpc.stream_stream_rpc_method_handler(self._serve_link),
            "Subscribe": grpc.unary_stream_rpc_method_handler(self._serve_subscription),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def stop(self, timeout: float) -> None:
        """End all calls. The workers get `timeout` seconds for the slots that have arrived."""
        self._is_stopping = True
        for stream in self._streams.values():
            stream.abort_stream(StreamError("UNAVAILABLE", _STOPPING_MESSAGE))
        if self._streams:
            await asyncio.wait(self._streams, timeout=timeout)
        await self._resources.pool.close()
        self._resources.publisher.close()

    async def _serve_link(self, _requests: object, context: Context) -> None:
        if self._is_stopping:
            await context.abort(grpc.StatusCode.UNAVAILABLE, _STOPPING_MESSAGE)
        stream = LinkStream(self._resources, context)
        task = asyncio.create_task(stream.wait_until_closed())
        self._streams[task] = stream
        task.add_done_callback(self._streams.pop)
        try:
            error = await asyncio.shield(task)
        except asyncio.CancelledError:
            stream.abort_stream(StreamError("UNAVAILABLE", "the UE has disconnected"))
            raise
        if error is None:
            return
        if error.status != "UNAVAILABLE":
            name = stream.hello.ue_id or "a UE"
            log.warning("ended the stream of %s: %s", name, ascii(error.message)[1:-1])
            if stream.hello.HasField("session_start"):
                await _send_failure(context, error)
        await _abort_call(context, error)

    async def _serve_subscription(self, request: bytes, context: Context) -> None:
        try:
            authenticate_call(context, self._resources.access)
            subscription = pb.Subscription.FromString(request)
            with self._resources.publisher.add_subscriber(subscription) as subscriber:
                await context.send_initial_metadata((("subscribed", "true"),))
                while not self._is_stopping and (event := await subscriber.take_event()):
                    await context.write(event.SerializeToString())
            error = StreamError("UNAVAILABLE", _STOPPING_MESSAGE)
        except DecodeError:
            error = StreamError("INVALID_ARGUMENT", "the message is not a csilink.v1.Subscription")
        except CsilinkError as cause:
            error = to_stream_error(cause)
        await _abort_call(context, error)


async def _send_failure(context: Context, error: StreamError) -> None:
    """Announce the status, and give the UE time to read it before its writes begin to fail."""
    failure = pb.Failure(code=error.status, message=error.message)
    with suppress(Exception):  # the UE has disconnected, or does not read
        async with asyncio.timeout(_FAILURE_TIMEOUT_SECONDS):
            await context.write(pb.Downlink(failure=failure).SerializeToString())
            await asyncio.sleep(_FAILURE_TIMEOUT_SECONDS)


async def _abort_call(context: Context, error: StreamError) -> None:
    await context.abort(grpc.StatusCode[error.status], error.message)
