import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from csilink.metrics.table import METRICS, PER_SLOT_METRICS
from harness import compute_nmse, generate_channels, make_environment, to_mean_db, wait_until

SLOTS = 3000
RELEASED_SLOT_FIELDS = "slot,kind,payload_bits,nmse_db,sgcs,protobuf_bytes,in_sync"
RELEASED_SUMMARY_FIELDS = (
    "id,run,codec,fingerprint,shape,axes,note,scored_by,connected,started,updated,next_slot,slots,"
    "payload_bits,protobuf_bytes,nmse_db,nmse_db_delivered,sgcs,loss,out_of_sync"
)


@pytest.fixture(scope="module", autouse=True)
def slots(gnb):
    gnb.run_ue("a", "--slots", 5)
    gnb.run_ue("a", "--slots", SLOTS, "--loss", 0.1)
    gnb.run_ue("b", "--slots", 2, "--count", 5)
    return gnb.get_slots("a")


def test_summary_averages_linear_ratios(gnb, slots):
    summary = gnb.get_json("ues/a")
    assert summary["payload_bits"] == pytest.approx(np.mean([s["payload_bits"] for s in slots]))
    assert summary["nmse_db"] == pytest.approx(
        to_mean_db([10 ** (s["nmse_db"] / 10) for s in slots])
    )
    assert summary["loss"] == np.mean([s["kind"] == "lost" for s in slots])
    assert summary["uci_bits"] == pytest.approx(np.mean([s["uci_bits"] for s in slots]))
    assert summary["most_bits"] == max(s["payload_bits"] for s in slots)
    assert (summary["slots"], summary["connected"], summary["state"]) == (SLOTS, False, "ended")
    assert (summary["quantity"], summary["settings"]["recovery"]) == ("channel", "nack")


def test_released_fields_come_first_and_all_metrics_follow(gnb, slots):
    summary = gnb.get_json("ues/a")
    assert ",".join(summary).startswith(f"{RELEASED_SUMMARY_FIELDS},")
    assert ",".join(slots[0]).startswith(f"{RELEASED_SLOT_FIELDS},")
    descriptions = gnb.get_json("metrics")["metrics"]
    assert [metric["name"] for metric in descriptions] == [metric.name for metric in METRICS]
    assert {metric["name"] for metric in descriptions if metric["layer"] is None} < set(summary)
    for body in (slots[0], gnb.get_json("ues/a/series"), gnb.get_json("ues/a/percentiles")):
        assert {metric.name for metric in PER_SLOT_METRICS} < set(body)
    assert list(gnb.get_json("ues/a/percentiles", metric="sgcs")) == ["slots", "percent", "sgcs"]


def test_pagination_and_slot_ranges(gnb, slots):
    assert gnb.get_slots("a", start=10, end=100, limit=7) == slots[10:100]
    first = gnb.get_json("ues", limit=4)
    second = gnb.get_json("ues", limit=2, cursor=first["next"])
    assert [ue["id"] for ue in first["ues"] + second["ues"]] == ["a", *(f"b-{i}" for i in range(5))]
    newest = gnb.get_json("ues/a/runs", limit=1)
    assert gnb.get_json("ues/a/runs", cursor=newest["next"])["runs"][0]["slots"] == 5


def test_cursor_stays_with_its_run(gnb):
    gnb.run_ue("c", "--slots", 6)
    expected = gnb.get_slots("c")[3:]
    page = gnb.get_json("ues/c/slots", limit=3)
    gnb.run_ue("c", "--slots", 9, "--seed", 1)
    assert gnb.get_json("ues/c/slots", cursor=page["next"]) == {"slots": expected, "next": None}


@pytest.mark.parametrize(
    ("start", "end", "points"),
    [(0, 9999, 20), (70, 2901, 7), (5, 99, 30), (9, 12, 600), (65, 110, 1)],
)
def test_series_keeps_each_buckets_extremes(gnb, slots, start, end, points):
    series = gnb.get_json("ues/a/series", start=start, end=end, points=points)
    assert len(series["slot"]) <= points + 1
    edges = [*series["slot"], end]
    assert edges[0] == start
    for i in range(len(series["slot"])):
        bucket = slots[edges[i] : edges[i + 1]]
        assert series["lost"][i] == sum(slot["kind"] == "lost" for slot in bucket)
        assert series["uci_bits"]["mean"][i] == np.mean([slot["uci_bits"] for slot in bucket])
        assert series["rank"]["mean"][i] is None
        for name in ("payload_bits", "uci_bits", "nmse_db", "sgcs"):
            values = [slot[name] for slot in bucket]
            assert (series[name]["least"][i], series[name]["most"][i]) == (min(values), max(values))


def test_percentiles(gnb, slots):
    response = gnb.get_json("ues/a/percentiles", percent=[0, 50, 100], end=101)
    for name in ("payload_bits", "nmse_db"):
        assert response[name] == sorted(slot[name] for slot in slots[:101])[::50]
    assert gnb.get_json("ues/a/percentiles", start=10**6, percent=50)["nmse_db"] == [None]


def test_csv_equals_pages(gnb, slots):
    rows = csv.DictReader(io.StringIO(gnb.http.get("/api/v1/ues/a/slots.csv").text))
    assert rows.fieldnames == list(slots[0])
    assert list(rows) == [
        {name: "" if value is None else str(value) for name, value in slot.items()}
        for slot in slots
    ]


@pytest.mark.parametrize(
    ("query", "suffix"),
    [("", ""), ("end=10", "-slots0-9"), ("start=5", "-slots5-2999"), ("start=4000", "-empty")],
)
def test_csv_file_name_gives_the_range(gnb, query, suffix):
    header = gnb.http.get(f"/api/v1/ues/a/slots.csv?{query}").headers["content-disposition"]
    assert header == f'attachment; filename="a-run2{suffix}.csv"'


def test_idle_slots_warmup_and_slots_before_the_first_report(gnb):
    gnb.run_ue("e", "--slots", 8, "--delay", 1, "--report-period", 2, "--warmup", 4)
    slots = gnb.get_slots("e")
    assert [slot["kind"] for slot in slots[:4]] == ["key", "idle", "delta", "idle"]
    assert [slot["nmse_db"] is None for slot in slots] == [True] + 7 * [False]
    series = gnb.get_json("ues/e/series")
    assert series["nmse_db"]["mean"] == [slot["nmse_db"] for slot in slots]
    summary = gnb.get_json("ues/e")
    assert (summary["slots"], summary["stored_slots"]) == (4, 8)
    assert summary["payload_bits"] == np.mean([slot["payload_bits"] for slot in slots[4:]])


def test_latest_reconstruction(gnb):
    response = wait_until(
        lambda: (r := gnb.http.get("/api/v1/ues/b-0/reconstruction.npy")).is_success and r
    )
    assert response.headers["x-slot"] == "1"
    error = compute_nmse(
        generate_channels("outdoor", 1, 2)[0, 1], np.load(io.BytesIO(response.content))
    )
    assert to_mean_db(error) == pytest.approx(gnb.get_slots("b-0")[1]["nmse_db"])
    maps = gnb.get_json("ues/b-0/heatmaps")
    assert np.max(maps["truth"]) == 0 > np.max(maps["error"]) + 10
    assert gnb.get_json("ues/b-0/heatmaps", slot=1) == maps


def test_stored_tensors_of_any_slot(processes):
    h = generate_channels("outdoor", 2, 4).swapaxes(0, 1)
    np.save(processes.directory / "h.npy", h)
    channel = ("--channel", "h.npy", "--axes", "slot,rx,delay,angle", "--slots", 4)
    gnb = processes.start_gnb("--store-csi")
    gnb.run_ue("joint", *channel, "--codec", "ideal", "--joint-rx")
    gnb.run_ue("layers", *channel, "--codec", "etype2", "--rank", 2)

    def load_reconstruction(ue, **query):
        response = gnb.http.get(f"/api/v1/ues/{ue}/reconstruction.npy", params=query)
        assert response.headers["x-slot"] == str(query.get("slot", 3))
        return np.load(io.BytesIO(response.content))

    np.testing.assert_allclose(load_reconstruction("joint"), h[3], rtol=1e-6)
    np.testing.assert_allclose(load_reconstruction("joint", slot=0, index=1), h[0, 1], rtol=1e-6)
    maps = gnb.get_json("ues/joint/heatmaps", slot=2, index=1)
    expected_db = 10 * np.log10(abs(h[2, 1]) ** 2 / abs(h[2]).max() ** 2 + 1e-8)
    np.testing.assert_allclose(maps["truth"], expected_db, atol=0.051)
    assert (maps["axes"], maps["index"]) == (["delay", "angle"], 1)

    summary = gnb.get_json("ues/layers")
    slots = gnb.get_slots("layers")
    assert list(load_reconstruction("layers", slot=1).shape) == summary["shape"]
    assert (summary["quantity"], summary["rank"], slots[0]["rank"]) == ("precoder", 2, 2)
    for layer, sgcs in enumerate(summary["sgcs_by_layer"]):
        by_slot = [slot[f"sgcs_layer_{layer + 1}"] for slot in slots]
        assert sgcs == pytest.approx(np.mean(by_slot))
        # Between unit vectors of equal phase, the squared error is 2 - 2 sqrt(SGCS).
        maps = gnb.get_json("ues/layers/heatmaps", slot=1, index=layer)
        error, truth = ((10 ** (np.array(maps[n]) / 10)).sum(axis=1) for n in ("error", "truth"))
        assert np.mean((1 - error / truth / 2) ** 2) == pytest.approx(by_slot[1], abs=0.01)


def test_only_ended_runs_can_be_deleted(gnb):
    ue = gnb.start_ue("d")
    path = f"/api/v1/ues/d/runs/{wait_until(lambda: gnb.get_summary('d').get('run'))}"
    assert gnb.http.delete(path).status_code == 409
    ue.terminate()
    wait_until(lambda: gnb.http.delete(path).status_code == 204)
    assert gnb.http.get("/api/v1/ues/d").status_code == 404


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("ues/nobody/slots", 404, "nobody"),
        ("ues/a?run=999", 404, "run 999"),
        ("ues/a/slots?cursor=x", 422, "cursor"),
        ("ues/a/slots?limit=0", 422, "limit"),
        ("ues/a/series?start=9&end=2", 422, "backwards"),
        ("ues/a/reconstruction.npy?slot=0", 404, "--store-csi"),
        ("ues/a/heatmaps?slot=5000", 404, "no slot 5000"),
        ("ues/a/heatmaps?index=1", 422, "index must be below 1"),
        ("ues/a/series?metric=loss", 422, "'nmse_db'"),
        ("ues/a/slots?begin=3", 422, "'begin'; this route takes cursor, end, limit, run, start"),
        ("ues/a?id=b", 422, "unknown query parameter 'id'"),
        ("cell?run=1", 422, "this route takes none"),
        ("nothing", 404, "Not Found"),
    ],
)
def test_errors_have_one_shape(gnb, path, status, cause):
    response = gnb.http.get(f"/api/v1/{path}")
    assert (response.status_code, list(response.json())) == (status, ["detail"])
    assert cause in response.json()["detail"]


def test_events_contain_the_cell_summary(gnb):
    with gnb.http.stream("GET", "/api/v1/events") as events:
        line = next(line for line in events.iter_lines() if line.startswith("data:"))
    cell = json.loads(line.removeprefix("data:"))
    assert cell["slots"] >= SLOTS
    assert (cell["rate_clock"], cell["read_only"]) == ("wall", False)


def test_backup_is_one_complete_file(gnb, tmp_path):
    (tmp_path / "copy.db").write_bytes(gnb.http.get("/api/v1/backup").raise_for_status().content)
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert copy.execute("SELECT count(*) FROM slots WHERE run = 2").fetchone() == (SLOTS,)


def test_gnb_logs_no_warning(gnb):
    assert "Warning" not in gnb.process.log()


def test_prometheus_exports_every_metric(gnb):
    families = {f.name: f for f in text_string_to_metric_families(gnb.http.get("/metrics").text)}
    by_kind = {s.labels["kind"]: s.value for s in families["csilink_slots"].samples}
    assert list(by_kind) == ["key", "delta", "lost", "resent", "idle"]
    assert sum(by_kind.values()) >= SLOTS
    expected_types = {
        "csilink_payload_bits": "counter",
        "csilink_out_of_sync_slots": "counter",
        "csilink_nmse_ratio": "summary",
        "csilink_sgcs": "summary",
        "csilink_uci_bits": "counter",
        "csilink_most_bits": "gauge",
        "csilink_sgcs_layer_2": "summary",
    }
    assert {name: families[name].type for name in expected_types} == expected_types
    runs = [
        r for ue in gnb.get_json("ues")["ues"] for r in gnb.get_json(f"ues/{ue['id']}/runs")["runs"]
    ]
    assert families["csilink_most_bits"].samples[0].value >= max(r["most_bits"] for r in runs)


def test_schemathesis_finds_no_violation(gnb, tmp_path):
    """The event stream never ends, and OpenAPI cannot say that `end` must not precede `start`."""
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.id" = "b-4"\n'
        "[checks.positive_data_acceptance]\nexpected-statuses = ['2xx', 404, 409, 422]\n"
    )
    options = ["--max-examples=25", "--seed=0", "--exclude-path=/api/v1/events"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{gnb.url}/openapi.json"]
    result = subprocess.run(
        [*command, *options],
        cwd=tmp_path,
        env=make_environment(no_proxy="127.0.0.1"),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
