"""Kills, frozen peers, and databases that fail."""

import random
import resource
import signal
import sqlite3
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

import csilink
from csilink_ue import connect
from harness import generate_channels, wait_until

LINK_OPTIONS = {"loss": 0.1, "delay": 2, "ack_delay": 1}
LINK_ARGUMENTS = ("--loss", 0.1, "--delay", 2, "--ack-delay", 1)


def assert_run_equals_evaluation(gnb, ue_id, codec, **options):
    """Compare every stored slot with an uninterrupted offline run. Return their number."""
    slots = gnb.get_slots(ue_id, limit=10_000)
    expected = csilink.evaluate(codec, count=1, slots=len(slots), workers=1, **options).slots
    for name in ("slot", "kind", "payload_bits"):
        assert [slot[name] for slot in slots] == list(expected[name])
    nmse_db = np.array([slot["nmse_db"] for slot in slots], float)
    np.testing.assert_allclose(nmse_db, expected["nmse_db"], rtol=0, atol=1e-9)
    assert gnb.get_summary(ue_id)["restarts"] == 0
    return len(slots)


def wait_for_new_slots(gnb, ue_ids, min_count=1):
    for ue_id, slot_count in {u: gnb.get_summary(u)["slots"] + min_count for u in ue_ids}.items():
        wait_until(lambda u=ue_id, n=slot_count: gnb.get_summary(u)["slots"] >= n, timeout_s=180)


def test_results_equal_evaluation_after_20_kills(processes):
    gnb = processes.start_gnb()
    rng = random.Random(0)
    codecs = ("conditional", "markovnet")
    ues = [gnb.start_ue(c, "--codec", c, "--interval", 15, *LINK_ARGUMENTS) for c in codecs]
    for kill_index in range(20):
        wait_for_new_slots(gnb, codecs)
        time.sleep(rng.uniform(0, 0.3))
        if kill_index % 3:
            [worker] = psutil.Process(gnb.process.pid).children()
            worker.kill()
            wait_until(lambda: gnb.get_json("cell")["connected"] == 0)
        else:
            gnb.stop(signal.SIGKILL)
            gnb.start()
    wait_for_new_slots(gnb, codecs, min_count=600)  # so that the last outage leaves no backlog
    for codec, ue in zip(codecs, ues, strict=True):
        ue.terminate()
        assert ue.wait(30) == 0, ue.log()
        slot_count = assert_run_equals_evaluation(gnb, codec, codec, **LINK_OPTIONS)
        assert slot_count > 1024  # more than a UE's replay buffer, so checkpoints were needed
        assert ue.log().endswith(f" {slot_count} slots stored\n")
    assert gnb.get_json("cell")["runs"] == len(codecs)


def test_frozen_peers_are_disconnected_and_resume_exactly(gnb, processes):
    frozen_gnb = processes.start_gnb()
    frozen_ue = gnb.start_ue("frozen")
    waiting_ue = frozen_gnb.start_ue("waiting")
    runs = ((gnb, "frozen", frozen_ue), (frozen_gnb, "waiting", waiting_ue))
    for server, ue_id, _ in runs:
        wait_for_new_slots(server, [ue_id])
    for process in (frozen_ue, frozen_gnb.process):
        process.send_signal(signal.SIGSTOP)
    wait_until(lambda: gnb.get_summary("frozen")["state"] == "reconnecting")
    wait_until(lambda: "waiting for the gNB" in waiting_ue.log())
    for process in (frozen_ue, frozen_gnb.process):
        process.send_signal(signal.SIGCONT)
    for server, ue_id, ue in runs:
        wait_for_new_slots(server, [ue_id])
        ue.terminate()
        assert ue.wait(30) == 0
        assert_run_equals_evaluation(server, ue_id, "conditional")


def assert_failure_loses_no_slot(gnb, start_failure, end_failure, cause):
    with connect(gnb.grpc, ue_id=cause, codec="csinet") as ue:
        start_failure()
        try:
            for h in generate_channels("outdoor", 1, 200)[0]:
                ue.send(h)
            wait_until(lambda: gnb.http.get("/healthz").status_code == 503)
            assert cause in gnb.http.get("/healthz").json()["detail"]
        finally:
            end_failure()
    assert [slot["slot"] for slot in gnb.get_slots(cause)] == list(range(200))
    assert gnb.http.get("/healthz").status_code == 200
    assert cause in gnb.process.log()


def test_locked_database_loses_no_slot(gnb):
    with closing(sqlite3.connect(gnb.db, timeout=30)) as db:
        assert_failure_loses_no_slot(
            gnb, lambda: db.execute("BEGIN IMMEDIATE"), db.rollback, "locked"
        )


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_loses_no_slot(gnb):
    def limit_file_size(size):
        resource.prlimit(gnb.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    assert_failure_loses_no_slot(
        gnb, lambda: limit_file_size(4096), lambda: limit_file_size(resource.RLIM_INFINITY), "disk"
    )
