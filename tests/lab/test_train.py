"""The `train` command, in real processes."""

import signal

import numpy as np
import pytest

from csilink.codecs.bundle import read_bundle
from harness import generate_channels, get_error_line, run_command, run_eval, wait_until


def test_an_interrupted_run_resumes(processes):
    directory = processes.directory
    command = ["train", "--channel", "outdoor:delays=4,antennas=4", "--count", 20, "--steps", 20]
    command += ["--key-steps", 5, "--seed", 3]
    first = processes.start(*command, "--out", "m.safetensors")
    wait_until((directory / "m.safetensors.checkpoint/key.checkpoint").exists, 200)
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    assert not (directory / "m.safetensors").exists()
    run_command(*command, "--out", "m.safetensors", cwd=directory)
    recorded = read_bundle(directory / "m.safetensors").provenance["commands"]
    assert recorded == " ".join(map(str, ["csilink train --codec markovnet", *command[1:]]))
    assert not list(directory.glob("*.checkpoint"))


def test_an_unwritable_output_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    line = get_error_line("train", "--channel", "absent", "--out", tmp_path / "file/m.safetensors")
    assert "cannot write" in line


def test_a_64_antenna_model_from_a_users_file_runs_over_the_link(processes):
    directory = processes.directory
    h = generate_channels("outdoor:antennas=64", 20, 4)
    np.save(directory / "h.npy", np.fft.fft2(h, (48, 64)))
    source = ("--channel", directory / "h.npy", "--axes", "sequence,slot,subcarrier,antenna")
    model = directory / "m.safetensors"
    options = ("--codec", "markovnet:ratio=8", "--from", "outdoor", "--out", model)
    options += ("--key-steps", 15, "--steps", 2)
    assert "on 2 held-out sequences" in run_command("train", *source, *options).stdout

    codec = ("--codec", f"markovnet:ratio=8,model={model}")
    [offline] = run_eval(*source, *codec, "--count", 1)
    assert offline["nmse_db"] < -3
    gnb = processes.start_gnb("--model", model)
    gnb.run_ue("a", *source, *codec)
    assert gnb.get_summary("a")["nmse_db"] == pytest.approx(offline["nmse_db"])
