"""Real gNB and UE processes."""

import signal

import httpx
import numpy as np
import psutil
import pytest

import csilink
from harness import (
    compute_nmse,
    generate_channels,
    get_error_line,
    run_closed_loop,
    run_command,
    to_mean_db,
    wait_until,
)

FREE_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
EXIT_STATUS = {signal.SIGTERM: 0, signal.SIGINT: 130}


@pytest.mark.parametrize("spec", ["markovnet:ratio=16,bits=6", "conditional"])
def test_stored_slots_equal_the_closed_loop_of_the_codec(gnb, tmp_path, spec):
    h = generate_channels("outdoor", 3, 12)
    name = spec[:4]
    np.savez(path := tmp_path / "h.npz", h=h, axes="sequence,slot,delay,angle", interval_ms=40.0)
    gnb.run_ue(name, "--channel", path, "--count", 3, "--codec", spec)
    bits, reconstruction = run_closed_loop(spec, h)
    for index in range(3):
        slots = gnb.get_slots(f"{name}-{index}")
        assert [slot["payload_bits"] for slot in slots] == bits[index].tolist()
        expected = 10 * np.log10(compute_nmse(h[index], reconstruction[index]))
        assert [slot["nmse_db"] for slot in slots] == pytest.approx(expected, abs=1e-3)
        assert [slot["kind"] for slot in slots[:2]] == ["key", "delta"]


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"burst": 3, "delay": "80ms", "ack_delay": 1, "ack_loss": 0.2, "snr": 25}, "--truth"),
        ({"recovery": "retransmit", "ack_delay": 2, "warmup": 10}, "--no-truth"),
        ({"recovery": "rewind", "delay": 1, "report_period": 2, "predictor": "ar"}, "--truth"),
        ({"recovery": "none"}, "--no-truth"),
    ],
    ids=str,
)
def test_live_summary_equals_offline_summary(gnb, options, truth):
    options = options | {"loss": 0.2, "slots": 60, "seed": 5}
    [offline] = csilink.evaluate("conditional", count=1, workers=1, **options).get_summary_rows()
    gnb.run_ue("live", truth, *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()))
    live = gnb.get_summary("live")
    assert live["scored_by"] == ("gnb" if truth == "--truth" else "ue")
    accuracy = ("nmse_db", "nmse_db_delivered", "sgcs", "out_of_sync")
    for name in ("slots", "payload_bits", "uci_bits", "most_bits", "loss", *accuracy):
        assert live[name] == pytest.approx(offline[name]), name
    for name in options.keys() - {"slots"}:
        assert live["settings"][name] == offline["settings"][name]


def test_markovnet_does_not_drift_over_10000_slots_without_a_key_report(gnb):
    gnb.run_ue("long", "--codec", "markovnet:ratio=4,refresh=0", "--slots", 10_000)
    slots = gnb.get_slots("long", limit=10_000)
    assert [slot["kind"] for slot in slots] == ["key"] + ["delta"] * 9999
    assert all(slot["in_sync"] for slot in slots)
    h = generate_channels("outdoor", 1, 10_000)[:, -200:]
    baseline_db = to_mean_db(compute_nmse(h, run_closed_loop("markovnet:ratio=4", h)[1]))
    assert to_mean_db([10 ** (slot["nmse_db"] / 10) for slot in slots[-200:]]) < baseline_db


def test_invalid_slot_ends_the_ue_and_keeps_the_slots_before_it(gnb, tmp_path):
    h = generate_channels("outdoor", 1, 5)[0].astype(complex)
    h[1] = 0
    h[3] *= 1e35
    np.save(path := tmp_path / "h.npy", h)
    source = ("--channel", path, "--axes", "slot,delay,angle")
    assert "rescale" in get_error_line("ue", "--gnb", gnb.grpc, "--id", "huge", *source)
    assert [slot["nmse_db"] is None for slot in gnb.get_slots("huge")] == [False, True, False]


@pytest.mark.parametrize("number", EXIT_STATUS)
def test_signal_stops_an_unpaced_cell(gnb, number):
    name = f"flood{number}"
    flood = gnb.start_ue(name, "--interval", 0, "--codec", "csinet", "--count", 4)
    wait_until(lambda: gnb.get_summary(f"{name}-3")["slots"])
    flood.send_signal(number)
    assert flood.wait(30) == EXIT_STATUS[number]
    stored_count = sum(gnb.get_summary(f"{name}-{index}")["slots"] for index in range(4))
    if number == signal.SIGTERM:  # Ctrl-C does not wait long for the last confirmation
        assert flood.log().endswith(f" {stored_count} slots stored\n")
    assert "Traceback" not in flood.log()


def test_ue_waits_for_its_gnb_and_never_hides_unconfirmed_slots(processes):
    gnb = processes.start_gnb()
    abandoned = gnb.start_ue("a")
    wait_until(lambda: gnb.get_summary("a")["slots"] > 5)
    slots = gnb.get_slots("a")
    assert gnb.stop(signal.SIGTERM) == 0
    assert "Traceback" not in gnb.process.log()

    early = gnb.start_ue("a", "--slots", 5)
    abandoned.terminate()
    assert abandoned.wait(30) == 2
    assert abandoned.log().endswith(" more are unconfirmed\n")
    wait_until(lambda: "waiting for the gNB" in early.log())
    gnb.start()
    assert early.wait(60) == 0
    new_run, old_run = gnb.get_json("ues/a/runs")["runs"]
    assert new_run["slots"] == 5
    assert gnb.get_slots("a", run=old_run["run"], end=len(slots)) == slots
    assert gnb.stop(signal.SIGINT) == 130
    assert "Traceback" not in gnb.process.log()


def test_port_in_use_is_named(gnb, tmp_path):
    arguments = ("gnb", "--db", tmp_path / "other.db", *FREE_PORTS)
    assert "--grpc" in get_error_line(*arguments, "--grpc", gnb.grpc)
    assert "--http" in get_error_line(*arguments, "--http", gnb.url.removeprefix("http://"))


def test_ctrl_c_stops_the_demo_and_all_its_processes(processes):
    demo = processes.start("demo", *FREE_PORTS)
    url = f"{demo.stdout.readline().split()[1]}/api/v1/cell"
    wait_until(lambda: httpx.get(url, trust_env=False).json()["connected"] == 4)
    descendants = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 130
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in descendants))
    assert len(demo.stdout.readlines()) == 5
    assert "Traceback" not in demo.log()


def test_demo_needs_no_torch_and_ignores_ue_variables(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('torch is not installed')")
    variables = {"CSILINK_COUNT": 1, "CSILINK_LOSS": 1, "PYTHONPATH": tmp_path}
    output = run_command("demo", "--slots", 10, *FREE_PORTS, cwd=tmp_path, **variables).stdout
    rows = [line.split() for line in output.splitlines()[2:]]
    assert [row[2] for row in rows] == ["10"] * 4
    assert max(float(row[4]) for row in rows) < -5
