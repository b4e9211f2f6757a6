"""examples/autoencoder.py as a script, as a notebook, and as a plugin over the live link."""

import ast
import csv
import json
import runpy
import subprocess
import sys

import pytest
import torch

import csilink
from csilink.codecs.plugins import load_plugins
from csilink.nn import AutoencoderCodec
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from harness import ROOT, Processes, get_error_line, run_command

EXAMPLE = ROOT / "examples/autoencoder.py"


def test_the_script_and_the_notebook_write_the_same_tables(tmp_path, monkeypatch):
    source = EXAMPLE.read_text()
    main_block = ast.parse(source).body[-1]
    assert main_block.end_lineno - main_block.lineno + 3 <= 10  # with two imports, one registration
    fit = AutoencoderCodec.fit
    monkeypatch.setattr(
        AutoencoderCodec,
        "fit",
        lambda self, channel, **options: fit(self, channel, **options | {"steps": 10, "count": 20}),
    )
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert all((tmp_path / f"paper/comparison.{kind}").stat().st_size for kind in ("png", "tex"))
    table = (tmp_path / "paper/comparison.md").read_text()
    equal_bits = csv.DictReader((tmp_path / "paper/equal_bits.csv").read_text().splitlines())
    assert [row["codec"].partition(":")[0] for row in equal_bits if row["nmse_db"]] == [
        "mine",
        "markovnet",
        "conditional",
    ]

    (tmp_path / "paper/comparison.md").unlink()
    cells = json.loads(EXAMPLE.with_suffix(".ipynb").read_text())["cells"]
    torch.manual_seed(0)
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert (tmp_path / "paper/comparison.md").read_text() == table


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Model files by name. The gNB has all but "other"."""
    directory = tmp_path_factory.mktemp("models")
    paths = {name: directory / f"{name}.safetensors" for name in ("plain", "differential", "other")}
    options = ("--codec", "mine:differential=true", "--steps", 10, "--count", 20)
    run_command("train", "--plugin", EXAMPLE, *options, "--out", paths["differential"])
    load_plugins(EXAMPLE)
    for seed, name in enumerate(("plain", "other")):
        train_model("mine", paths[name], TrainingSettings(steps=10, count=20, seed=seed))
    return paths


@pytest.fixture(scope="module")
def gnb(models):
    with Processes(models["plain"].parent) as processes:
        options = ("--model", models["plain"], "--model", models["differential"])
        yield processes.start_gnb("--plugin", EXAMPLE, *options)


@pytest.mark.parametrize("name", ["plain", "differential"])
def test_the_model_conforms_and_runs_over_a_lossy_live_link(name, models, gnb):
    spec = f"mine:model={models[name]}"
    csilink.check_codec(spec)
    gnb.run_ue(name, "--plugin", EXAMPLE, "--codec", spec, "--slots", 40, "--loss", 0.2)
    live = gnb.get_summary(name)
    [expected] = csilink.evaluate(spec, count=1, slots=40, loss=0.2).get_summary_rows()
    assert (live["slots"], live["out_of_sync"]) == (40, 0)
    assert live["payload_bits"] == expected["payload_bits"]
    assert live["nmse_db"] == pytest.approx(expected["nmse_db"], abs=1e-3)
    kinds = {slot["kind"] for slot in gnb.get_slots(name)}
    assert ("delta" in kinds) == (name == "differential")


def test_weights_that_differ_from_the_gnbs_get_one_line(models, gnb):
    options = ("--plugin", EXAMPLE, "--codec", f"mine:model={models['other']}")
    assert "--model" in get_error_line("ue", "--gnb", gnb.grpc, *options)


def test_without_torch_codecs_run_and_training_names_the_extra(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import csilink
from csilink_lab.cli.main import main
print(csilink.evaluate("markovnet", count=1).summary.payload_bits[0])
sys.argv = ["csilink", "train", "--out", "m.safetensors"]
main()
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, float(result.stdout)) == (2, pytest.approx(1117.8))
    [line] = result.stderr.splitlines()
    assert line.endswith("pip install '.[train]'")
