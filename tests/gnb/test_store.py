"""The database: migrations, the single writer, copies, deletion and a file that disappears."""

import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from csilink_gnb import cell
from csilink_gnb.store import database, schema
from csilink_ue import GnbUnavailableError, connect
from harness import ROOT, generate_channels, get_error_line, run_command, wait_until

STORED = ROOT / "tests/data/stored"
CHANNELS = generate_channels("outdoor", 1, 100)[0]
FREE_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")


def read_rows(path, sql):
    with closing(database.connect(path)) as db:
        return [dict(row) for row in db.execute(sql)]


def run_ue(gnb, ue_id, slot_count):
    with connect(gnb.grpc, ue_id=ue_id, codec="csinet") as ue:
        for slot in range(slot_count):
            ue.send(CHANNELS[slot % len(CHANNELS)])


def test_version_1_migrates_completely(tmp_path):
    old_path = shutil.copy(STORED / "metrics-1.sqlite", tmp_path / "old.db")
    path = shutil.copy(old_path, tmp_path / "migrated.db")
    database.prepare_database(path)
    for table, identity in (("slots", "*"), ("runs", "run, ue, codec, shape, note, started")):
        old_rows = read_rows(old_path, f"SELECT {identity} FROM {table}")
        new_rows = read_rows(path, f"SELECT {', '.join(old_rows[0])} FROM {table}")
        assert new_rows == old_rows
    assert read_rows(path, "SELECT reconstruction AS h, ground_truth AS g FROM snapshots") == (
        read_rows(old_path, "SELECT rebuilt AS h, truth AS g FROM snapshots")
    )
    database.prepare_database(tmp_path / "new.db")
    for table in ("runs", "singles", "deleted_runs", *schema.RUN_TABLES):
        sql = f"SELECT name FROM pragma_table_info('{table}') ORDER BY name"
        assert read_rows(path, sql) == read_rows(tmp_path / "new.db", sql)
    assert read_rows(path, "PRAGMA auto_vacuum") == [{"auto_vacuum": 2}]


@pytest.mark.parametrize("name", ["metrics-1.sqlite", "metrics-2.sqlite"])
def test_stored_summaries_match_the_stored_slots(tmp_path, name):
    path = shutil.copy(STORED / name, tmp_path / name)
    content = path.read_bytes()
    with database.open_read_only(path) as readable_path:
        [run] = read_rows(readable_path, "SELECT * FROM runs WHERE run = 1")
        slots = read_rows(readable_path, "SELECT * FROM slots WHERE run = 1")
        [block] = read_rows(
            readable_path, f"SELECT {schema.MERGE_COLUMNS} FROM blocks WHERE run = 1"
        )
        first_block = f"SELECT {schema.MERGE_COLUMNS} FROM singles WHERE run = 1 AND slot < 64"
        [expected] = read_rows(readable_path, first_block)
        assert block == {
            name: None if value is None else pytest.approx(value, rel=1e-12)
            for name, value in expected.items()
        }
    assert path.read_bytes() == content
    summary = schema.read_accumulator(run).get_summary()
    bits = [slot["bits"] for slot in slots]
    assert (run["quantity"], run["stored_slots"], summary["slots"]) == ("channel", 70, 70)
    assert (summary["most_bits"], summary["payload_bits"]) == (max(bits), np.mean(bits))
    assert summary["loss"] == np.mean([slot["kind"] == "lost" for slot in slots]) > 0
    assert summary["nmse_db"] == pytest.approx(10 * np.log10(np.mean([s["nmse"] for s in slots])))


NEW_METRIC_SCRIPT = """
import sys
from pathlib import Path
from csilink.metrics import table

metric = table.Metric(name="twice", column="twice", title="", from_slot=lambda r, _: 2 * r.bits)
table.METRICS += (metric,)
table.PER_SLOT_METRICS += (metric,)

import csilink
from csilink.link.config import SessionConfig
from csilink.link.gnb_session import GnbSession
from csilink.link.protocol import make_hello
from csilink.metrics.slots import compute_metrics, get_scoring_key
from csilink.v1.feedback_pb2 import Slot
from csilink_gnb.store import changes, database

codec = csilink.load_codec("type1", (13, 32), ("subband", "port"))
hello = make_hello(codec, SessionConfig())
hello.own_figures = True
session = GnbSession(codec, hello)
receptions = [session.receive(Slot(slot=slot, bits=5, lost=True)) for slot in range(64)]
slots = compute_metrics(receptions, get_scoring_key(session))
database.prepare_database(Path(sys.argv[1]))
with database.connect(Path(sys.argv[1]), read_only=False) as db:
    run = changes.open_run(db, hello, codec.spec).run
    changes.add_slots(db, [changes.SlotBatch.from_metrics(run, slots)])
"""


def test_new_metric_needs_only_its_table_entry(tmp_path):
    path = shutil.copy(STORED / "metrics-2.sqlite", tmp_path / "metrics.db")
    subprocess.run([sys.executable, "-c", NEW_METRIC_SCRIPT, path], check=True)
    assert read_rows(path, "SELECT DISTINCT twice FROM slots") == [{"twice": None}, {"twice": 10}]
    assert read_rows(path, "SELECT max(twice_total) AS total FROM runs") == [{"total": 640}]
    assert read_rows(path, "SELECT max(twice_sum) AS total FROM blocks") == [{"total": 640}]


def test_foreign_files_are_left_unchanged(tmp_path):
    newer = shutil.copy(STORED / "metrics-2.sqlite", tmp_path / "newer.db")
    other = tmp_path / "other.db"
    text = tmp_path / "notes.txt"
    text.write_text("not a database, though long enough to be mistaken for one" * 9)
    for path, sql in ((newer, "PRAGMA user_version = 99"), (other, "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(sql)
    causes = {newer: "newer csilink", other: "another program", text: "not a database"}
    for path, cause in causes.items():
        content = path.read_bytes()
        with pytest.raises(database.StoreError, match=cause):
            database.prepare_database(path)
        with pytest.raises(database.StoreError, match=cause), database.open_read_only(path):
            pass
        assert path.read_bytes() == content
    assert set(tmp_path.iterdir()) == set(causes)


def test_second_gnb_may_only_read(gnb, processes):
    (link := processes.directory / "link.db").symlink_to(gnb.db)
    assert "another gNB" in get_error_line("gnb", "--db", link, *FREE_PORTS)
    assert "no database" in get_error_line("gnb", "--db", f"{link}x", "--read-only", *FREE_PORTS)
    reader = processes.start_gnb("--db", gnb.db, "--read-only")
    run_ue(gnb, "shared", 3)
    assert reader.get_slots("shared") == gnb.get_slots("shared")
    run = reader.get_summary("shared")["run"]
    assert reader.http.delete(f"/api/v1/ues/shared/runs/{run}").status_code == 403


def test_killed_gnb_can_be_copied_and_protects_its_open_runs(processes):
    gnb = processes.start_gnb("--keep-days", 2)
    for ue_id in ("old", "recent"):
        run_ue(gnb, ue_id, 3)
    ue = gnb.start_ue("open", "--codec", "csinet")
    wait_until(lambda: gnb.get_summary("open")["slots"])
    ue.send_signal(signal.SIGSTOP)
    stored_count = gnb.get_json("cell")["slots"]
    gnb.stop(signal.SIGKILL)

    copy = processes.directory / "copy.db"
    run_command("backup", "--db", gnb.db, "--out", copy)
    assert list(processes.directory.glob("copy.db*")) == [copy]
    assert len(read_rows(copy, "SELECT * FROM slots")) >= stored_count
    assert "--force" in get_error_line("backup", "--db", gnb.db, "--out", copy)

    with closing(sqlite3.connect(gnb.db)) as db, db:
        db.execute("UPDATE runs SET updated = updated - 3 * 86400 WHERE ue != 'recent'")
    gnb.start()
    wait_until(lambda: gnb.get_json("cell")["runs"] == 2)
    assert len(gnb.get_slots("recent")) == 3
    summary = gnb.get_summary("open")
    assert summary["state"] == "reconnecting"
    assert gnb.http.delete(f"/api/v1/ues/open/runs/{summary['run']}").status_code == 409


def test_run_ends_after_the_reconnect_timeout(monkeypatch):
    state = cell.Cell(max_ue_count=1, max_memory_bytes=1)
    state.expect_reconnect(cell.RunKey("waiting", "run"), 1)
    monkeypatch.setattr(cell, "RECONNECT_TIMEOUT_SECONDS", 0)
    state.expect_reconnect(cell.RunKey("gone", "run"), 2)
    assert state.pop_expired_runs() == [2]
    assert state.get_run_state(cell.RunKey("waiting", "run")) == "reconnecting"
    assert state.get_run_state(cell.RunKey("gone", "run")) == "ended"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_delete_frees_space_on_a_full_disk(processes):
    gnb = processes.start_gnb("--store-csi")
    run_ue(gnb, "large", 600)
    wait_until(lambda: gnb.db.stat().st_size > 600 * 2 * CHANNELS[0].nbytes)
    full_size = gnb.db.stat().st_size
    resource.prlimit(gnb.process.pid, resource.RLIMIT_FSIZE, (full_size, resource.RLIM_INFINITY))
    with connect(gnb.grpc, ue_id="blocked", codec="csinet") as ue:
        for h in CHANNELS:
            ue.send(h)
        wait_until(lambda: gnb.http.get("/healthz").status_code == 503)
        assert gnb.http.delete("/api/v1/ues/large/runs/1").status_code == 204
    assert len(gnb.get_slots("blocked")) == len(CHANNELS)
    assert gnb.http.get("/healthz").status_code == 200
    assert gnb.stop() == 0
    assert gnb.db.stat().st_size < full_size / 4
    assert list(processes.directory.glob(f"{gnb.db.name}*")) == [gnb.db]
    assert read_rows(gnb.db, "SELECT DISTINCT run FROM csi") == [{"run": 2}]


def test_deleted_database_file_is_reported_and_restored(processes):
    gnb = processes.start_gnb()
    run_ue(gnb, "earlier", 3)
    with connect(gnb.grpc, ue_id="live", codec="csinet", timeout=None) as ue:
        timed_ue = connect(gnb.grpc, ue_id="unconfirmed", codec="csinet", timeout=2)
        ue.send(CHANNELS[0])
        ue.flush()
        for path in processes.directory.glob(f"{gnb.db.name}*"):
            path.unlink()
        ue.send(CHANNELS[1])
        timed_ue.send(CHANNELS[0])
        with pytest.raises(GnbUnavailableError, match="1 unconfirmed slots"):
            timed_ue.close()
        health = gnb.http.get("/healthz")
        assert health.status_code == 503
        assert "was deleted" in health.json()["detail"]
        assert gnb.stop() == 2
        gnb.start()
    assert [len(gnb.get_slots(ue_id)) for ue_id in ("earlier", "live")] == [3, 2]
