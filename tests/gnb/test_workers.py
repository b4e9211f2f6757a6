"""Worker processes: plugins that fail, isolation, and the limits on UEs and memory."""

import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest

from csilink.codecs import registry
from csilink.codecs.plugins import load_plugins
from csilink_ue import RefusedError, connect
from harness import Processes, get_error_line, wait_until

PLUGIN = Path(__file__).with_name("faulty_codecs.py")
SHAPE = (4, 4)
CHANNELS = np.random.default_rng(0).standard_normal((30, *SHAPE))


@pytest.fixture(scope="module")
def gnb(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        Processes(tmp_path_factory.mktemp("gnb")) as processes,
    ):
        patch.setattr(registry, "_registered_families", {})
        load_plugins(PLUGIN)
        limits = ("--max-ues", 20, "--max-memory", 256)
        yield processes.start_gnb("--plugin", PLUGIN, "--workers", 2, *limits, IS_GNB=1)


def list_workers(gnb):
    return psutil.Process(gnb.process.pid).children()


def run_ue(gnb, codec, ue_id=None):
    with connect(gnb.grpc, ue_id=ue_id or codec, codec=codec, shape=SHAPE) as ue:
        for h in CHANNELS:
            ue.send(h)


def test_ues_are_spread_over_the_workers(gnb):
    with ExitStack() as stack:
        ues = [
            stack.enter_context(connect(gnb.grpc, ue_id=f"ue-{i}", codec="Difference", shape=SHAPE))
            for i in range(4)
        ]
        stopped_worker, _ = list_workers(gnb)
        stopped_worker.suspend()
        stack.callback(stopped_worker.resume)
        for ue in ues:
            ue.send(CHANNELS[0])
        wait_until(lambda: gnb.get_json("cell")["slots"] == 2)
    assert gnb.get_json("cell")["slots"] == 4


def test_blocked_large_ue_delays_neither_rest_nor_other_ues(gnb):
    marker = gnb.processes.directory / "decoding"
    with connect(gnb.grpc, ue_id="large", codec="Blocking", shape=(256, 256)) as ue:
        ue.send(np.ones((256, 256)))
        wait_until(marker.exists)
        for index in range(3):
            run_ue(gnb, "Difference", f"neighbor-{index}")
        assert gnb.get_summary("neighbor-2")["slots"] == len(CHANNELS)
        assert gnb.get_summary("large")["slots"] == 0
        marker.unlink()
    assert gnb.get_summary("large")["slots"] == 1


def test_slow_ue_moves_to_an_isolated_worker_without_a_restart(gnb):
    own_niceness = psutil.Process().nice()
    regular_workers = [worker for worker in list_workers(gnb) if worker.nice() == own_niceness]
    with connect(gnb.grpc, ue_id="slow", codec="Slow", shape=SHAPE) as ue, ExitStack() as stack:
        for index, h in enumerate(CHANNELS[:10]):
            ue.send(h)
            ue.flush()
            if index == 7:
                for worker in regular_workers[:2]:
                    worker.suspend()
                    stack.callback(worker.resume)
    assert [slot["kind"] for slot in gnb.get_slots("slow")] == ["key"] + ["delta"] * 9


def test_state_that_cannot_be_saved_counts_restarts(gnb):
    with connect(gnb.grpc, ue_id="opaque", codec="Opaque", shape=SHAPE) as ue:
        for h in CHANNELS[:3]:
            ue.send(h)
        ue.flush()
        for worker in list_workers(gnb):
            worker.kill()
        for h in CHANNELS[3:6]:
            ue.send(h)
    slots = gnb.get_slots("opaque")
    assert [slot["kind"] for slot in slots] == ["key", "delta", "delta"] * 2
    assert max(slot["nmse_db"] for slot in slots) < -100
    assert gnb.get_summary("opaque")["restarts"] == 1
    assert "cannot be resumed exactly" in gnb.process.log()


@pytest.mark.parametrize(
    ("codec", "cause"),
    [
        ("OtherFingerprint", "'weight-0.5' at the gNB, but 'weight-1' at the UE"),
        ("OtherWeights", "DATA_LOSS.*the same weights"),
        ("MissingWeights", "failed to load at the gNB: FileNotFoundError: weights.pt"),
        ("Raising", r"ZeroDivisionError: in the decoder \(faulty_codecs.py, line"),
        ("Huge", "--max-memory"),
    ],
)
def test_codec_failure_is_one_final_error(gnb, codec, cause):
    with pytest.raises(RefusedError, match=cause):
        run_ue(gnb, codec)
    assert "Traceback" not in gnb.process.log()


def test_ue_command_prints_one_line_for_mismatched_weights(gnb):
    arguments = ("--plugin", PLUGIN, "--codec", "OtherWeights", "--interval", 0)
    assert "the same weights" in get_error_line("ue", "--gnb", gnb.grpc, *arguments)


def test_max_memory_uses_the_state_size_of_the_codec(gnb):
    options = {"codec": "markovnet", "shape": (1024, 32), "axes": "subcarrier,antenna", "delay": 1}
    with ExitStack() as stack:
        for index in range(20):
            stack.enter_context(connect(gnb.grpc, ue_id=f"wide-{index}", **options))
        with pytest.raises(RefusedError, match="--max-ues"):
            connect(gnb.grpc, ue_id="excess", codec="Difference", shape=SHAPE)


def test_codec_that_crashes_its_worker_is_refused_in_the_end(gnb):
    with connect(gnb.grpc, ue_id="bystander", codec="Difference", shape=SHAPE) as bystander:
        bystander.send(CHANNELS[0])
        with pytest.raises(RefusedError, match="crashed the gNB's worker"):
            run_ue(gnb, "Crashing")
        bystander.send(CHANNELS[1])
    assert [slot["kind"] for slot in gnb.get_slots("bystander")] == ["key", "delta"]


def test_workers_exit_with_a_killed_gnb(gnb):
    workers = list_workers(gnb)
    gnb.stop(signal.SIGKILL)

    def has_exited(worker):
        return not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE

    wait_until(lambda: all(map(has_exited, workers)))
