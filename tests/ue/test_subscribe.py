"""`csilink_ue.subscribe` and `gnb --store-csi`, against a real gNB."""

import io
import threading
from itertools import islice

import numpy as np
import pytest

from csilink_ue import Gap, GnbUnavailableError, RefusedError, connect, subscribe
from harness import Processes, generate_channels

CHANNELS = generate_channels("outdoor", 1, 12)[0]
TOKEN = "secret"


@pytest.fixture(scope="module")
def gnb(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("gnb")) as processes:
        gnb = processes.start_gnb("--store-csi", "--token", TOKEN)
        gnb.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield gnb


def test_subscriber_and_store_have_each_slot_of_the_selected_ue(gnb):
    with subscribe(gnb.grpc, ["car"], token=TOKEN) as subscription:
        for ue_id in ("other", "car"):
            with connect(gnb.grpc, ue_id=ue_id, loss=0.2, delay=1, token=TOKEN) as ue:
                sent = [ue.send(h) for h in CHANNELS]
        received = list(islice(subscription, len(CHANNELS)))
    for result, event, row in zip(sent, received, gnb.get_slots("car"), strict=True):
        assert event.ue_id == "car"
        assert {"slot": event.slot, "kind": event.kind, "in_sync": True, **event.metrics} == row
        np.testing.assert_array_equal(event.h_hat, result.h_hat.astype(np.complex64))
        response = gnb.http.get("/api/v1/ues/car/reconstruction.npy", params={"slot": event.slot})
        np.testing.assert_allclose(np.load(io.BytesIO(response.content)), event.h_hat, rtol=1e-6)


def test_slow_subscriber_gets_gaps_and_blocks_no_ue(gnb):
    slot_count = 160
    h = np.zeros((256, 128))
    h[0, 0] = 1
    with (
        subscribe(gnb.grpc, "wide", token=TOKEN) as slow,
        subscribe(gnb.grpc, metrics_only=True, token=TOKEN) as metrics_only,
    ):
        with connect(gnb.grpc, ue_id="wide", shape=h.shape, report_period=80, token=TOKEN) as ue:
            for _ in range(slot_count):
                ue.send(h)
        events = list(islice(metrics_only, slot_count))
        assert [(e.slot, e.h_hat) for e in events] == [(slot, None) for slot in range(slot_count)]
        accounted_slots = []
        gap_count = 0
        while len(accounted_slots) < slot_count:
            event = next(slow)
            gap_count += isinstance(event, Gap)
            accounted_slots += event.slots if isinstance(event, Gap) else [event.slot]
    assert accounted_slots == list(range(slot_count))
    assert gap_count > 0


def test_subscription_needs_the_token_and_valid_ids(gnb):
    with pytest.raises(RefusedError, match="UNAUTHENTICATED"):
        subscribe(gnb.grpc, token="wrong")
    with pytest.raises(RefusedError, match="UE id"):
        subscribe(gnb.grpc, ["a b"], token=TOKEN)


def test_iteration_ends_on_close_and_raises_when_the_gnb_stops(gnb):
    closed = subscribe(gnb.grpc, "nobody", token=TOKEN)
    threading.Timer(0.1, closed.close).start()
    assert list(closed) == []
    with subscribe(gnb.grpc, "nobody", token=TOKEN) as subscription:
        assert gnb.stop() == 0
        with pytest.raises(GnbUnavailableError, match="stopping"):
            next(subscription)
    with pytest.raises(GnbUnavailableError, match="in time"):
        subscribe(gnb.grpc, timeout=0.3)
