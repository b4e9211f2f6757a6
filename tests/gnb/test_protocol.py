"""The gNB, driven by a client that has only the .proto file and a codec."""

import queue
import subprocess
import sys
import uuid

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import csilink
from harness import ROOT, generate_channels, wait_until

CHANNELS = generate_channels("outdoor", 1, 6)[0]


@pytest.fixture(scope="module")
def message_types(tmp_path_factory):
    path = tmp_path_factory.mktemp("proto") / "set"
    options = [f"--proto_path={ROOT / 'proto'}", f"--descriptor_set_out={path}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", *options, "csilink/v1/feedback.proto"]
    subprocess.run(protoc, check=True)
    return message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
    )


@pytest.fixture
def channel(gnb):
    with grpc.insecure_channel(gnb.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture
def make_client(channel, message_types):
    return lambda spec="markovnet": Client(channel, message_types, spec)


class Client:
    """Follows the steps of docs/protocol.md. By default it uses only the first release's fields."""

    def __init__(self, channel, message_types, spec):
        self.codec = csilink.load_codec(spec)
        self.state = self.codec.initial_state()
        self.ue_id = uuid.uuid4().hex
        self.uplink_type = message_types["csilink.v1.Uplink"]
        self.requests = queue.Queue()
        parse = message_types["csilink.v1.Downlink"].FromString
        link = channel.stream_stream("/csilink.v1.Feedback/Link", response_deserializer=parse)
        self.replies = link(iter(self.requests.get, None), timeout=120)

    def send_uplink(self, **body):
        self.requests.put(self.uplink_type(**body).SerializeToString())

    def send_hello(self, **overrides):
        ids = {"version": 1, "ue_id": self.ue_id, "run_id": "run"}
        codec = {"codec": self.codec.spec, "fingerprint": self.codec.fingerprint}
        dimensions = {"shape": [32, 32], "axes": ["delay", "angle"]}
        self.send_uplink(hello=ids | codec | dimensions | overrides)
        return next(self.replies).welcome

    def encode_slot(self, slot, is_lost=False):
        report = self.codec.encode(CHANNELS[slot], self.state)
        message = {"slot": slot, "bits": report.bits, "truth": CHANNELS[slot].tobytes()}
        if is_lost:
            _, self.state = self.codec.skip(self.state)
            return message | {"lost": True}
        _, self.state = self.codec.decode(report.payload, self.state)
        digest = self.codec.digest(self.state)
        return message | {"payloads": [report.payload], "key": report.key, "digest": digest}

    def confirm_slots(self, *messages):
        self.send_uplink(slots={"slots": messages, "confirm": True})
        return next(self.replies).committed.next_slot

    def send_report(self, slot):
        return self.confirm_slots(self.encode_slot(slot))


def get_error_status(action):
    with pytest.raises(grpc.RpcError) as caught:
        action()
    return f"{caught.value.code().name}: {caught.value.details()}"


def test_reconnect_without_session_start_continues_with_a_key_report(gnb, make_client):
    first = make_client("conditional")
    second = make_client("conditional")
    assert first.send_hello().next_slot == 0
    assert [first.send_report(slot) for slot in range(3)] == [1, 2, 3]
    welcome = second.send_hello(ue_id=first.ue_id)  # while the old stream is still open
    assert (welcome.next_slot, welcome.resumed) == (3, False)
    assert [second.send_report(slot) for slot in range(3, 6)] == [4, 5, 6]
    assert get_error_status(lambda: next(first.replies)).startswith("UNAVAILABLE")
    second.requests.put(None)
    assert [reply.committed.next_slot for reply in second.replies] == [6]
    slots = gnb.get_slots(first.ue_id)
    assert [slot["kind"] for slot in slots] == ["key", "delta", "delta"] * 2
    assert max(slot["nmse_db"] for slot in slots) <= -17
    summary = gnb.get_summary(first.ue_id)
    assert (summary["restarts"], summary["state"]) == (1, "ended")


@pytest.mark.parametrize("confirmed_count", [0, 2])
def test_reconnect_with_session_start_replays_from_the_checkpoint(
    gnb, make_client, confirmed_count
):
    first = make_client("conditional")
    messages = [first.encode_slot(slot) for slot in range(6)]
    first.send_hello(session_start=0)
    if confirmed_count:
        first.confirm_slots(*messages[:confirmed_count])
    first.send_uplink(slots={"slots": messages[confirmed_count:4]})
    wait_until(lambda: gnb.get_summary(first.ue_id)["slots"] == 4)
    first.replies.cancel()
    wait_until(lambda: gnb.get_summary(first.ue_id)["state"] == "reconnecting")

    second = make_client("conditional")
    welcome = second.send_hello(ue_id=first.ue_id, session_start=0, first_slot=confirmed_count)
    assert welcome.resumed
    assert confirmed_count <= welcome.next_slot <= 4
    assert second.confirm_slots(*messages[welcome.next_slot :]) == 6
    assert [slot["kind"] for slot in gnb.get_slots(first.ue_id)] == ["key"] + ["delta"] * 5
    assert gnb.get_summary(first.ue_id)["restarts"] == 0


def test_lost_first_budget_report_is_no_data_loss(gnb, make_client):
    client = make_client("conditional:budget=128")
    client.send_hello()
    assert client.confirm_slots(*(client.encode_slot(slot, slot == 0) for slot in range(4))) == 4
    slots = gnb.get_slots(client.ue_id)
    assert [slot["kind"] == "lost" for slot in slots] == [True, False, False, False]
    assert slots[-1]["nmse_db"] < -3


@pytest.mark.parametrize(
    ("overrides", "status", "cause"),
    [
        ({"version": 2}, "FAILED_PRECONDITION", "version"),
        ({"fingerprint": "beef"}, "FAILED_PRECONDITION", "fingerprint"),
        ({"fingerprint": ""}, "FAILED_PRECONDITION", "fingerprint"),
        ({"codec": "markovnet:model=outdoor"}, "INVALID_ARGUMENT", "by fingerprint"),
        ({"codec": "absent"}, "INVALID_ARGUMENT", "no codec"),
        ({"codec": "markovnet:bits=99"}, "INVALID_ARGUMENT", "bits"),
        ({"shape": [16, 32]}, "INVALID_ARGUMENT", "shape"),
        ({"shape": [2, 32, 32]}, "INVALID_ARGUMENT", "shape"),
        ({"shape": [2**31, 2**31]}, "INVALID_ARGUMENT", "65,536"),
        ({"shape": [], "axes": []}, "INVALID_ARGUMENT", "delay x angle"),
        ({"axes": ["x", "y"]}, "INVALID_ARGUMENT", "delay x angle"),
        ({"auto_rank": True}, "INVALID_ARGUMENT", "auto_rank"),
        ({"report_delay": 999}, "INVALID_ARGUMENT", "delay"),
        ({"report_period": 999}, "INVALID_ARGUMENT", "report_period"),
        ({"recovery": 9}, "INVALID_ARGUMENT", "policy"),
        ({"unused_rows": [32]}, "INVALID_ARGUMENT", "unused_rows"),
        ({"warmup": 2**63}, "INVALID_ARGUMENT", "warmup"),
        ({"run_id": ""}, "INVALID_ARGUMENT", "run id"),
        *(
            ({"settings": text}, "INVALID_ARGUMENT", "settings")
            for text in ("[]", '{"a": {}}', '{"a": NaN}', '{"a": "\\ud800"}')
        ),
        *(
            ({"ue_id": name}, "INVALID_ARGUMENT", "UE id")
            for name in ("<b>", "a';--", "a/b", "=1+1", "-1", "..", "a\n", "x" * 65)
        ),
    ],
    ids=str,
)
def test_invalid_handshake_is_refused_with_its_cause(make_client, overrides, status, cause):
    actual = get_error_status(lambda: make_client().send_hello(**overrides))
    assert actual.startswith(status)
    assert cause in actual


@pytest.mark.parametrize(
    ("overrides", "status", "cause"),
    [
        ({"payloads": [b"\x7f"], "bits": 8}, "INVALID_ARGUMENT", "ends after 8 bits"),
        ({"payloads": [b"\x7f" + b"\xff" * 98], "bits": 785}, "INVALID_ARGUMENT", "payload"),
        ({"bits": 5}, "INVALID_ARGUMENT", "5 count"),
        ({"lost": True}, "INVALID_ARGUMENT", "no payload"),
        ({"slot": 3}, "INVALID_ARGUMENT", "was due"),
        ({"truth": b"x"}, "INVALID_ARGUMENT", "8192 bytes"),
        ({"truth": (CHANNELS[0] * np.nan).tobytes()}, "INVALID_ARGUMENT", "not finite"),
        ({"digest": 1}, "DATA_LOSS", "disagree"),
        ({"truth": bytes(9 << 20)}, "RESOURCE_EXHAUSTED", f"vs. {8 << 20}"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_report_affects_no_stored_slot_and_no_other_ue(
    gnb, make_client, overrides, status, cause
):
    valid = make_client()
    invalid = make_client()
    for client in (valid, invalid):
        client.send_hello()
        client.send_report(0)
    actual = get_error_status(lambda: invalid.confirm_slots(invalid.encode_slot(1) | overrides))
    assert actual.startswith(status)
    assert cause in actual
    assert valid.send_report(1) == 2
    wait_until(lambda: not gnb.get_summary(invalid.ue_id)["connected"])
    assert gnb.get_summary(invalid.ue_id)["slots"] == 1


def test_invalid_report_ends_the_stream_without_a_confirm(gnb, make_client):
    client = make_client()
    client.send_hello(session_start=0)
    client.send_uplink(slots={"slots": [client.encode_slot(0), client.encode_slot(2)]})
    failure = next(client.replies).failure
    assert get_error_status(lambda: next(client.replies)) == f"{failure.code}: {failure.message}"
    assert "slot 1 was due" in failure.message
    assert gnb.get_summary(client.ue_id)["slots"] == 1


def test_stream_must_begin_with_a_handshake(make_client):
    assert "handshake" in get_error_status(lambda: make_client().send_report(0))
    client = make_client()
    client.requests.put(b"\xff\xff\xff")
    assert "not a csilink.v1.Uplink" in get_error_status(lambda: next(client.replies))


def test_note_and_settings_are_stored_as_text(gnb, make_client):
    client = make_client()
    client.send_hello(note="<img src=x>'; --", report_delay=2, settings='{"a\'": 1, "delay": 9}')
    summary = gnb.get_summary(client.ue_id)
    assert summary["note"] == "<img src=x>'; --"
    expected = {"a'": 1, "delay": 2, "recovery": "rewind"}
    assert expected.items() <= summary["settings"].items()


def test_health_and_reflection(channel):
    for service in ("", "csilink.v1.Feedback"):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert reply.status == reply.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "csilink.v1.Feedback" in database.get_services()
    [service] = database.FindFileContainingSymbol("csilink.v1.Feedback").service
    assert [method.name for method in service.method] == ["Link", "Subscribe"]
