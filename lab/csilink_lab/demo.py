"""The demo: a gNB and several UEs on one channel, each in a process of its own."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from csilink.errors import CsilinkError
from csilink_gnb.store.database import connect
from csilink_gnb.store.schema import read_accumulator
from csilink_lab.console import print_table

type Process = subprocess.Popen[str]

_UE_ARGUMENTS = {
    "conditional": ["--codec", "conditional:nmse=-17"],
    "conditional-lossy": ["--codec", "conditional:nmse=-17", "--loss", "0.1"],
    "markovnet-16": ["--codec", "markovnet:ratio=16,bits=6"],
    "markovnet-4": ["--codec", "markovnet:ratio=4,bits=6"],
}
# The other CSILINK_ variables would change what the demo's UEs are and how they are named.
_INHERITED_OPTIONS = (
    *("TOKEN", "NO_AUTH", "ALLOW_HOST"),
    *("WORKERS", "STORE_CSI", "KEEP_DAYS", "MAX_MEMORY"),
)
_STOP_SECONDS = 10.0  # for the UEs, and then for the gNB, before they are killed
_INTERRUPT_SECONDS = 0.8  # the same after Ctrl-C
_POLL_SECONDS = 0.02


def _start_command(processes: list[Process], *arguments: str, stdout: int | None = None) -> None:
    """Start a command, and add it to `processes`. It blocks Ctrl-C, so that they stop in order."""
    inherited = [f"CSILINK_{name}" for name in _INHERITED_OPTIONS]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CSILINK_") or name in inherited
    }
    command = [sys.executable, "-P", "-m", "csilink_lab", *arguments]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # the child inherits it
    try:
        processes.append(subprocess.Popen(command, stdout=stdout, text=True, env=environment))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stop_processes(processes: Sequence[Process], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for process in processes:
        process.terminate()
    for process in processes:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(max(deadline - time.monotonic(), 0))
        process.kill()
        process.wait()


def run_demo(slot_count: int | None, grpc: str, http: str, database_path: Path) -> None:
    """Run until each UE has sent `slot_count` slots, or until interrupted. Print a summary."""
    start_time = time.time()
    gnbs: list[Process] = []
    ues: list[Process] = []
    stop_seconds = _STOP_SECONDS
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        gnb_arguments = ("gnb", "--grpc", grpc, "--http", http, "--db", str(database_path))
        _start_command(gnbs, *gnb_arguments, stdout=subprocess.PIPE)
        [gnb] = gnbs
        assert gnb.stdout
        addresses = re.search(r"gRPC on (\S+), dashboard at (\S+)", gnb.stdout.readline())
        if not addresses:
            sys.exit(gnb.wait())  # it has printed the cause
        print(f"Dashboard: {addresses[2]}  (Ctrl-C stops the demo)", flush=True)
        limit = ["--slots", str(slot_count)] if slot_count else []
        for name, arguments in _UE_ARGUMENTS.items():
            _start_command(ues, "ue", "--gnb", addresses[1], "--id", name, *limit, *arguments)
        while None in (statuses := [ue.poll() for ue in ues]) and gnb.poll() is None:
            time.sleep(_POLL_SECONDS)
        if any(statuses) or gnb.poll() is not None:
            raise CsilinkError("a process of the demo failed; its message is above")
    except KeyboardInterrupt:
        stop_seconds = _INTERRUPT_SECONDS
        raise
    finally:
        _stop_processes(ues, stop_seconds)
        _stop_processes(gnbs, stop_seconds)
        if ues:
            _print_summary(database_path, start_time)


def _print_summary(database_path: Path, start_time: float) -> None:
    rows = []
    with closing(connect(database_path)) as db:
        for run in db.execute("SELECT * FROM runs WHERE started >= ? ORDER BY ue", [start_time]):
            summary = read_accumulator(run).get_summary()
            values = [summary[name] for name in ("slots", "payload_bits", "nmse_db", "loss")]
            rows.append([run["ue"], run["codec"], *values])
    print_table(("UE", "codec", "slots", "bits per slot", "NMSE (dB)", "lost"), rows)
