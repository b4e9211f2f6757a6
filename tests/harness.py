"""Real csilink processes on loopback, for tests and benchmarks."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np

import csilink
from csilink.channels.catalog import open_source

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "csilink_lab"]


def make_environment(**keywords):
    own = {name: value for name, value in os.environ.items() if not name.startswith("CSILINK_")}
    return own | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in keywords.items()}


def run_command(*arguments, status=0, cwd=None, **variables):
    """Run a command to its end, and check its exit status."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=make_environment(**variables),
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    return result


def get_error_line(*arguments, **keywords):
    """The one line with which a command turns down a mistake."""
    lines = run_command(*arguments, status=2, **keywords).stderr.splitlines()
    [line] = [line for line in lines if not re.match(r"\d\d:\d\d:\d\d ", line)]
    assert line.startswith("csilink: ")
    return line


def run_eval(*arguments, **keywords):
    return json.loads(run_command("eval", "--json", *arguments, **keywords).stdout)


def wait_until(condition, timeout_s=60):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def generate_channels(source, count, slots, seed=0):
    opened = open_source(source)
    return np.array([list(opened.sequence(index, seed, slots)) for index in range(count)])


def run_closed_loop(spec, sequences, axes=("delay", "angle")):
    """Bits and reconstructions, from a second codec that sees the counted bits and then noise."""
    ue, gnb = (csilink.load_codec(spec, sequences.shape[2:], axes) for _ in range(2))
    rng = np.random.default_rng(0)
    bits, reconstruction = np.zeros(sequences.shape[:2], int), np.zeros(sequences.shape, complex)
    for i, sequence in enumerate(sequences):
        state = gnb.initial_state()
        for t, h in enumerate(sequence):
            report = ue.encode(h, state)
            counted = np.unpackbits(np.frombuffer(report.payload, np.uint8))[: report.bits]
            received = np.packbits([*counted, *rng.integers(0, 2, 64)]).tobytes()
            reconstruction[i, t], state = gnb.decode(received, state)
            bits[i, t] = report.bits
    return bits, reconstruction


def compute_nmse(h, reconstruction):
    h = h.astype(complex)
    return (abs(h - reconstruction) ** 2).sum((-2, -1)) / (abs(h) ** 2).sum((-2, -1))


def to_mean_db(ratios):
    return 10 * np.log10(np.mean(ratios))


class Processes:
    """Starts processes, and at the end kills those of them that still run."""

    def __init__(self, directory):
        self.directory, self.started = Path(directory), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdout.close()

    def start(self, *arguments, command=COMMAND, **variables):
        log = self.directory / f"process-{len(self.started)}.log"
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [*command, *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                cwd=self.directory,
                env=make_environment(**variables),
            )
        process.log = log.read_text
        self.started.append(process)
        return process

    def start_gnb(self, *arguments, **variables):
        return Gnb(self, arguments, variables)


class Gnb:
    """A gNB on free ports, which it keeps over restarts."""

    def __init__(self, processes, arguments, variables):
        self.processes, self.arguments, self.variables = processes, arguments, variables
        self.db = processes.directory / f"gnb-{len(processes.started)}.db"
        self.grpc, self.url = "127.0.0.1:0", "http://127.0.0.1:0"
        self.start()

    def start(self):
        addresses = ["--grpc", self.grpc, "--http", self.url.partition("//")[2], "--db", self.db]
        self.process = self.processes.start("gnb", *addresses, *self.arguments, **self.variables)
        ready_line = self.process.stdout.readline()
        ready = re.search(r"(?:gRPC on (\S+)|read-only), dashboard at (\S+)", ready_line)
        assert ready, self.process.log()
        self.grpc = ready[1] or self.grpc
        self.url = ready[2]
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def stop(self, number=signal.SIGTERM):
        self.http.close()
        self.process.send_signal(number)
        return self.process.wait(30)

    def get_json(self, path, **query):
        return self.http.get(f"/api/v1/{path}", params=query).raise_for_status().json()

    def get_summary(self, ue):
        """The UE's summary, or zeros if it is not there yet."""
        return {"slots": 0, "connected": False} | self.http.get(f"/api/v1/ues/{ue}").json()

    def get_slots(self, ue, **query):
        page = self.get_json(f"ues/{ue}/slots", **query)
        slots = page["slots"]
        while page["next"]:
            page = self.get_json(f"ues/{ue}/slots", **query, cursor=page["next"])
            slots += page["slots"]
        return slots

    def start_ue(self, name, *arguments, **variables):
        return self.processes.start("ue", "--gnb", self.grpc, "--id", name, *arguments, **variables)

    def run_ue(self, name, *arguments, **variables):
        process = self.start_ue(name, "--interval", 0, *arguments, **variables)
        assert process.wait(300) == 0, process.log()
