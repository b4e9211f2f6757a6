"""`subscribe`: each new slot's metrics and reconstruction, as a gNB decodes them."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import grpc
import numpy as np

from csilink.arrays import Complex
from csilink.link.protocol import GROUND_TRUTH_DTYPE
from csilink.metrics.table import PER_SLOT_METRICS
from csilink.v1 import feedback_pb2 as pb
from csilink.v1.feedback_pb2_grpc import FeedbackStub
from csilink_ue.transport import Endpoint, GnbUnavailableError, RefusedError


@dataclass(frozen=True)
class SlotResult:
    """One slot at the gNB.

    Attributes:
        run: The run's number in the REST API.
        metrics: The REST API's per-slot metrics, such as "payload_bits", "nmse_db" and "sgcs".
            An undefined one is None.
        h_hat: The gNB's CSI as complex64, or None with `metrics_only`.
    """

    ue_id: str
    run: int
    slot: int
    kind: str
    in_sync: bool
    metrics: dict[str, float | None]
    h_hat: Complex | None


@dataclass(frozen=True)
class Gap:
    """Slots of one run that the gNB dropped, because the subscriber read too slowly."""

    ue_id: str
    run: int
    slots: range


class Subscription(Iterator[SlotResult | Gap]):
    """An iterator that ends once it is closed, from any thread.

    It raises `GnbUnavailableError` if the gNB goes away, since slots may then be missed.
    """

    def __init__(self, endpoint: Endpoint, request: pb.Subscription, timeout: float | None) -> None:
        self._address = endpoint.address
        self._is_closed = False
        self._channel = endpoint.open_channel()
        self._call = FeedbackStub(self._channel).Subscribe(
            request, metadata=endpoint.metadata, wait_for_ready=True
        )
        timer = threading.Timer(threading.TIMEOUT_MAX if timeout is None else timeout, self.close)
        timer.daemon = True
        timer.start()
        try:
            if not self._call.initial_metadata():
                next(self, None)  # raises the status of a refused call
                raise GnbUnavailableError(f"the gNB at {self._address} has not answered in time")
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def __next__(self) -> SlotResult | Gap:
        try:
            return _convert_event(next(self._call))
        except grpc.RpcError as error:
            if self._is_closed:
                raise StopIteration from None
            code = error.code()
            if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                message = f"the gNB at {self._address} is unavailable: {error.details()}"
                raise GnbUnavailableError(message) from None
            message = f"the gNB refused the subscription ({code.name}): {error.details()}"
            raise RefusedError(message) from None

    def close(self) -> None:
        """Cancel the subscription."""
        self._is_closed = True
        self._call.cancel()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def subscribe(
    gnb: str = "127.0.0.1:50051",
    ue_ids: str | Sequence[str] = (),
    *,
    metrics_only: bool = False,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    timeout: float | None = 60,
) -> Subscription:
    """Subscribe to the slots that reach a gNB after this call returns.

    Args:
        gnb: The gNB's gRPC address, as HOST:PORT.
        ue_ids: The UEs to follow, which may connect later; by default all.
        metrics_only: Whether to leave out the reconstructions.
        token, tls_ca: As for `connect`.
        timeout: Seconds to wait for the gNB to accept the subscription, or None for no limit.
    """
    ue_ids = [ue_ids] if isinstance(ue_ids, str) else ue_ids
    request = pb.Subscription(ue_ids=ue_ids, metrics_only=metrics_only)
    return Subscription(Endpoint.from_options(gnb, token, tls_ca), request, timeout)


def _convert_event(event: pb.Event) -> SlotResult | Gap:
    if event.HasField("gap"):
        gap = event.gap
        return Gap(gap.ue_id, gap.run, range(gap.first_slot, gap.first_slot + gap.slot_count))
    result = event.slot
    metrics: dict[str, Any] = dict(result.metrics)
    for metric in PER_SLOT_METRICS:
        value = metrics.get(metric.name)
        metrics[metric.name] = int(value) if metric.is_integer and value is not None else value
    h_hat = None
    if data := bytearray(result.reconstruction):
        h_hat = np.frombuffer(data, GROUND_TRUTH_DTYPE).reshape(result.shape)
    return SlotResult(
        result.ue_id, result.run, result.slot, result.kind, result.in_sync, metrics, h_hat
    )
