"""Publishing each new slot to subscribers, without ever waiting for one."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from csilink.link.protocol import validate_id
from csilink.metrics.table import PER_SLOT_METRICS
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.errors import StreamError
from csilink_gnb.store.changes import SLOT_COLUMNS, SlotBatch

_MAX_SUBSCRIBER_COUNT = 32
_MAX_QUEUED_BYTES = 8 << 20  # per subscriber
_EVENT_OVERHEAD_BYTES = 512  # the memory of a queued slot, without its reconstruction


class _QueuedSlot(NamedTuple):
    """A slot of a batch. It is serialized only if it is sent."""

    hello: pb.Hello
    row: tuple[Any, ...]
    reconstruction: bytes

    def to_event(self) -> pb.Event:
        values = dict(zip(SLOT_COLUMNS, self.row, strict=True))
        result = pb.SlotResult(
            ue_id=self.hello.ue_id,
            shape=self.hello.shape,
            reconstruction=self.reconstruction,
            **{name: values[name] for name in ("run", "slot", "kind", "in_sync")},
        )
        for metric in PER_SLOT_METRICS:
            if (value := metric.to_unit(values[metric.column])) is not None:
                result.metrics[metric.name] = value
        return pb.Event(slot=result)


class Subscriber:
    """A bounded queue that drops its oldest slots, and reports them as gaps before later ones."""

    def __init__(self, subscription: pb.Subscription) -> None:
        for ue_id in subscription.ue_ids:
            validate_id("UE id", ue_id)
        self._ue_ids = frozenset(subscription.ue_ids)
        self.needs_reconstructions = not subscription.metrics_only
        self._slots: deque[_QueuedSlot] = deque()
        self._byte_count = 0
        self._gaps: dict[int, pb.Gap] = {}  # by run
        self._has_events = asyncio.Event()
        self._is_closed = False

    def includes_ue(self, ue_id: str) -> bool:
        """Return whether the subscription covers a UE."""
        return not self._ue_ids or ue_id in self._ue_ids

    def add_slot(self, slot: _QueuedSlot) -> None:
        """Queue a slot, and drop the oldest ones if the queue is full."""
        self._slots.append(slot)
        self._byte_count += _EVENT_OVERHEAD_BYTES + len(slot.reconstruction)
        while self._byte_count > _MAX_QUEUED_BYTES:
            dropped = self._pop_slot()
            run, slot_number, *_ = dropped.row
            if run not in self._gaps:
                self._gaps[run] = pb.Gap(ue_id=dropped.hello.ue_id, run=run, first_slot=slot_number)
            self._gaps[run].slot_count += 1
        self._has_events.set()

    def _pop_slot(self) -> _QueuedSlot:
        slot = self._slots.popleft()
        self._byte_count -= _EVENT_OVERHEAD_BYTES + len(slot.reconstruction)
        return slot

    async def take_event(self) -> pb.Event | None:
        """Wait for the next event. Return None once the subscriber is closed and has none."""
        while not self._slots:
            if self._is_closed:
                return None
            self._has_events.clear()
            await self._has_events.wait()
        if self._gaps:
            return pb.Event(gap=self._gaps.pop(next(iter(self._gaps))))
        return self._pop_slot().to_event()

    def close(self) -> None:
        """End the subscription after its queued events."""
        self._is_closed = True
        self._has_events.set()


class Publisher:
    """All subscribers of one gNB."""

    def __init__(self) -> None:
        self._subscribers: list[Subscriber] = []

    @contextmanager
    def add_subscriber(self, subscription: pb.Subscription) -> Iterator[Subscriber]:
        """Keep a subscriber for the duration of the block."""
        if len(self._subscribers) >= _MAX_SUBSCRIBER_COUNT:
            message = f"the gNB has its limit of {_MAX_SUBSCRIBER_COUNT} subscribers"
            raise StreamError("RESOURCE_EXHAUSTED", message)
        subscriber = Subscriber(subscription)
        self._subscribers.append(subscriber)
        try:
            yield subscriber
        finally:
            self._subscribers.remove(subscriber)

    def find_subscribers(self, ue_id: str) -> list[Subscriber]:
        """Return the subscribers of a UE."""
        return [subscriber for subscriber in self._subscribers if subscriber.includes_ue(ue_id)]

    def publish_slots(
        self, hello: pb.Hello, batch: SlotBatch, reconstructions: Sequence[bytes]
    ) -> None:
        """Queue a batch for the subscribers of its UE."""
        for subscriber in self.find_subscribers(hello.ue_id):
            if subscriber.needs_reconstructions and not reconstructions:
                continue  # these slots went to their worker before the subscription began
            for index, row in enumerate(batch.rows):
                data = reconstructions[index] if subscriber.needs_reconstructions else b""
                subscriber.add_slot(_QueuedSlot(hello, row, data))

    def close(self) -> None:
        """End all subscriptions."""
        for subscriber in self._subscribers:
            subscriber.close()
