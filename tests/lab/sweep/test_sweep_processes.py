"""Sweeps in real processes: interrupts, and Dask clusters."""

import re
import signal
import sys

import psutil
import pytest
from sweep_helpers import NO_PLOTS, format_plugin, list_cached_results, read_rows, run_sweep_text

from csilink.codecs import registry
from csilink_lab.sweep import run
from csilink_lab.sweep.cluster import map_on_cluster
from harness import Processes, run_command, wait_until

SLOW_SWEEP = NO_PLOTS + 'codecs = "scaled"\nchannels = "outdoor"\ncount = 6\nslots = 40\n'
# Each process blocks at the report that its environment names. The cluster's own worker waits for
# that, so that it cannot complete all tasks first.
BLOCKING_ENCODER = """
        self.report_count += 1
        if self.report_count > float(os.environ.get("BLOCK_AFTER", "inf")):
            (DIRECTORY / f"blocked-{os.getpid()}").touch()
            time.sleep(60)
        while "IS_CLUSTER_WORKER" in os.environ and not list(DIRECTORY.glob("blocked-*")):
            time.sleep(0.1)
        time.sleep(0.003)
"""
BLOCKING_PLUGIN = format_plugin(
    0.9, "DIRECTORY = Path(__file__).parent", "self.report_count = 0", BLOCKING_ENCODER
)


def start_dask(processes, part, *arguments, **variables):
    command = [sys.executable, "-m", "dask", part, "--host", "127.0.0.1", "--no-dashboard"]
    return processes.start(
        *arguments, "--dashboard-address", "127.0.0.1:0", command=command, **variables
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address of a scheduler, whose one worker has the default nanny and threads."""
    with Processes(tmp_path_factory.mktemp("dask")) as processes:
        scheduler = start_dask(processes, "scheduler", "--port", 0)
        address = wait_until(lambda: re.search(r"Scheduler at: +(\S+)", scheduler.log()))[1]
        worker = start_dask(processes, "worker", address, IS_CLUSTER_WORKER=1)
        wait_until(lambda: "Registered to" in worker.log())
        yield address


def test_interrupt_ends_long_tasks_and_sweep_resumes(tmp_path, processes):
    (tmp_path / "p.py").write_text(BLOCKING_PLUGIN)
    (tmp_path / "s.toml").write_text(SLOW_SWEEP)
    arguments = ("sweep", "s.toml", "--plugin", "p.py", "--out", "out", "--workers", 2)
    sweep = processes.start(*arguments, BLOCK_AFTER=50)  # in the second task
    wait_until(lambda: len(list(tmp_path.glob("blocked-*"))) == 2)
    children = psutil.Process(sweep.pid).children()
    sweep.send_signal(signal.SIGINT)
    assert sweep.wait(20) == 130  # a task would take far longer
    assert "Traceback" not in sweep.log()
    assert not any(child.is_running() for child in children)

    cached = list_cached_results(tmp_path / "out")
    assert cached
    run_command(*arguments, cwd=tmp_path)
    assert cached < list_cached_results(tmp_path / "out")
    assert len(list_cached_results(tmp_path / "out")) == 6
    assert read_rows(tmp_path / "out")[0]["slots"] == "240"


def test_threaded_dask_worker_equals_local_run_on_sionna(tmp_path, cluster):
    text = NO_PLOTS + 'codecs = "type1"\nchannels = "uma"\ncount = 4\nslots = 33\n'
    local_rows = run_sweep_text(tmp_path, text)
    options = {"workers": None, "scheduler": cluster, "force": True}
    assert run_sweep_text(tmp_path, text, **options) == local_rows
    assert len(list_cached_results(tmp_path / "out")) == 4  # one task for each drop


def test_dask_worker_is_sent_each_version_of_a_plugin(tmp_path, cluster, monkeypatch):
    monkeypatch.setattr(registry, "_registered_families", {})
    monkeypatch.setattr(sys, "path", list(sys.path))

    def delete_plugin_and_map(*arguments):
        for path in tmp_path.glob("*.py"):
            path.unlink()
        return map_on_cluster(*arguments)

    monkeypatch.setattr(run, "map_on_cluster", delete_plugin_and_map)
    text = NO_PLOTS + 'codecs = "scaled:entries=1024"\nchannels = "outdoor"\ncount = 1\n'
    for gain, expected_nmse_db in ((0.9, -20), (0.99, -40)):
        (tmp_path / "p.py").write_text(format_plugin("sent_gain.VALUE", "import sent_gain"))
        (tmp_path / "sent_gain.py").write_text(f"VALUE = {gain}")
        options = {"workers": None, "scheduler": cluster, "plugins": [tmp_path / "p.py"]}
        [row] = run_sweep_text(tmp_path, text, **options)
        assert float(row["nmse_db"]) == pytest.approx(expected_nmse_db)


def test_sweep_completes_after_a_dask_worker_dies(tmp_path, processes, cluster):
    (tmp_path / "p.py").write_text(BLOCKING_PLUGIN)
    (tmp_path / "s.toml").write_text(SLOW_SWEEP + 'plugins = "p.py"')
    worker = start_dask(processes, "worker", cluster, "--no-nanny", BLOCK_AFTER=0)
    wait_until(lambda: "Registered to" in worker.log())
    sweep = processes.start("sweep", "s.toml", "--scheduler", cluster)
    wait_until((tmp_path / f"blocked-{worker.pid}").exists)
    worker.kill()
    assert sweep.wait(120) == 0, sweep.log()
    assert read_rows(tmp_path / "s-results")[0]["slots"] == "240"
