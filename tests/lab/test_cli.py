import signal
import subprocess
import sys

import numpy as np
import pandas
import psutil
import pytest

from csilink.csi.transforms import to_frequency
from harness import generate_channels, get_error_line, run_command, run_eval, wait_until


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "csilink_lab", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "demo" in result.stdout
    assert not imported & {"torch", "numpy", "numba", "grpc"}


def test_options_read_the_environment_and_show_in_the_result():
    variables = {"CSILINK_CODEC": "markovnet", "CSILINK_COUNT": 2, "CSILINK_LOSS": 0.5}
    [row] = run_eval("--slots", 4, CSILINK_SLOTS=3, **variables)
    assert (row["codec"], row["slots"], row["settings"]["loss"]) == ("markovnet", 8, 0.5)
    assert "--loss 0.5" in run_command("eval", **variables).stdout


def test_eval_table_shows_the_quantity_and_the_truncation(tmp_path):
    h = to_frequency(generate_channels("outdoor:delays=64", 1, 2))
    np.save(path := tmp_path / "h.npy", h)
    source = ("--channel", path, "--axes", "sequence,slot,subcarrier,antenna")
    text = run_command("eval", "--codec", "markovnet", "conditional", *source).stdout
    heading, markovnet, conditional, *_ = text.splitlines()
    assert heading.rstrip().endswith("cut off (dB)")
    assert markovnet.split()[1] == "channel"
    assert float(markovnet.split()[-1]) < -10
    assert conditional.split()[-1] == "-"


def test_eval_says_when_the_target_is_below_the_noise_floor(tmp_path):
    h = generate_channels("outdoor:speed=0.2", 3, 30)
    noise = np.random.default_rng(0).standard_normal((*h.shape, 2)).view(complex)[..., 0]
    rms = np.sqrt(np.mean(abs(h) ** 2, axis=(1, 2, 3), keepdims=True))
    np.save(path := tmp_path / "h.npy", h + noise * rms * np.sqrt(0.1 / 2))
    arguments = ("eval", "--channel", path, "--axes", "sequence,slot,delay,angle", "--slots", 2)
    assert "noise floor of -10." in run_command(*arguments).stderr
    assert run_command(*arguments, "--codec", "conditional:nmse=-8").stderr == ""


def test_per_slot_file_holds_the_rows_of_the_summary(tmp_path):
    arguments = ("--count", 2, "--warmup", 4, "--per-slot", path := tmp_path / "slots.csv")
    [row] = run_eval(*arguments)
    slots = pandas.read_csv(path)
    assert len(slots) == 20
    assert slots[slots.in_summary].payload_bits.mean() == pytest.approx(row["payload_bits"])
    assert "--force" in get_error_line("eval", *arguments)


@pytest.mark.parametrize("command", ["eval --count 1000000", "efficiency --count 100000"])
def test_interrupt_ends_a_command_and_its_workers(processes, command):
    process = processes.start(*command.split())
    parent = psutil.Process(process.pid)
    wait_until(lambda: parent.children() or parent.cpu_times().user > 4)
    workers = parent.children()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert process.log() == ""
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("evil", "No such command"),
        ("eval --slots 0", "--slots"),
        ("eval --loss 10", "--loss 10"),
        ("eval --loss 0.9 --burst 2", "bursts"),
        ("eval --period 5", "--period 5 has no effect without --recovery periodic"),
        ("eval --delay 4ms", "whole number of slots"),
        ("eval --rank 2", "--rank 2 exceeds"),
        ("eval --plugin absent.py", "cannot read the plugin"),
        ("eval --recovery hope", "rewind"),
        ("eval --channel absent.npz", "neither a file nor a scenario"),
        ("eval --channel outdoor:speed=fast", "speed=fast"),
        ("eval --channel uma --slots 99999", "2000 slots"),
        ("eval --codec markovnet --channel outdoor:antennas=64", "csilink train"),
        ("ue --id a/b", "UE id"),
        ("ue --gnb nowhere", "HOST:PORT"),
        ("gnb --model absent.safetensors", "cannot read the model"),
        ("train --out m.safetensors --device abacus", "--device cpu"),
        ("train --out m.safetensors --codec type1", "is not trained"),
        ("train --out m.safetensors --codec csinet-lstm --ratio 4 --ratio 8", "one ratio"),
        ("train --out m.safetensors --codec conditional --batch 8", "--batch has no effect"),
        ("entropy --count 3", "50 samples"),
        ("reproduce --only nothing", "matches no model"),
        ("generate --out h.csv", ".npz"),
    ],
)
def test_cli_invalid_option_prints_one_line(arguments, cause, tmp_path):
    assert cause in get_error_line(*arguments.split(), cwd=tmp_path)
    assert not list(tmp_path.iterdir())
