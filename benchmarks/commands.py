"""Wall-clock seconds of whole commands, with compiled code cached, for N and for 10 N."""

import tempfile
import time
from pathlib import Path

import httpx

from csilink_lab.console import print_table
from harness import Processes, run_command, wait_until

CODECS = ("conditional", "markovnet", "markovnet-cnn", "csinet", "csinet-pro", "type1", "etype2")
COMMANDS = {
    "--help": None,
    "codecs": None,
    "generate --count {N} --out {N}.npz": 100,
    "inspect {N}.npz": 100,
    "eval --channel {N}.npz": 100,
    "entropy --channel {N}.npz": 100,
    "sweep {N}.toml": 100,
    "efficiency --count {N}": 8,
    "train --count 100 --steps {N} --out {N}.safetensors": 10,
    **{f"ue --gnb {{GNB}} --interval 0 --codec {codec} --slots {{N}}": 500 for codec in CODECS},
}


def time_command(command: str, directory: str) -> float:
    start = time.perf_counter()
    run_command(*command.split(), cwd=directory)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Processes(directory) as processes:
        gnb = processes.start_gnb()
        rows = []
        for size in (100, 1000):
            sweep = f'codecs = ["conditional", "markovnet"]\nchannels = ["{size}.npz"]\n'
            Path(directory, f"{size}.toml").write_text(sweep)
        for command, size in COMMANDS.items():
            sizes = (size, 10 * size) if size else (None,)
            times = [time_command(command.format(N=n, GNB=gnb.grpc), directory) for n in sizes]
            rows.append((command.format(N="N", GNB="GNB"), size, *times))
        start = time.perf_counter()
        demo = processes.start("demo", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
        url = demo.stdout.readline().split()[1]
        wait_until(lambda: httpx.get(f"{url}/api/v1/cell", trust_env=False).json()["slots"])
        rows.append(("demo, until its first slot", None, time.perf_counter() - start))
        demo.terminate()
        demo.wait()
    print_table(("csilink ...", "N", "seconds", "for 10 N"), rows)
