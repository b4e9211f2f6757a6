"""The entropy estimator, the counts of parameters and FLOPs, and `csilink reproduce`."""

import csv
import json
from dataclasses import astuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from csilink_lab.reproduction import published
from csilink_lab.reproduction.complexity import ARCHITECTURES, compute_complexity
from csilink_lab.reproduction.entropy import estimate_entropy
from harness import run_command
from published_network import build_published_network


def compute_gaussian_entropy(sd):
    """Of a Gaussian that is much wider than the quantizer's step of 1."""
    return np.log2(sd * np.sqrt(2 * np.pi * np.e))


def generate_gauss_markov(shape, slots, rho):
    x = np.random.default_rng(0).standard_normal((slots, *shape))
    for slot in range(1, slots):
        x[slot] = rho * x[slot - 1] + np.sqrt(1 - rho**2) * x[slot]
    return x


@pytest.mark.parametrize(("samples", "tolerance"), [(100, 0.12), (10_000, 0.03)])
@pytest.mark.parametrize(("sd", "rho"), [(20, 0), (30, 0.9), (1500, 0.99), (500, -0.999)])
def test_the_estimator_on_a_gauss_markov_process(samples, tolerance, sd, rho):
    before, now = np.rint(sd * generate_gauss_markov((20, samples), 2, rho))
    alone = np.mean([estimate_entropy(x) for x in now])
    given = np.mean([estimate_entropy(x, past) for x, past in zip(now, before, strict=True)])
    assert alone == pytest.approx(compute_gaussian_entropy(sd), abs=tolerance)
    assert given == pytest.approx(compute_gaussian_entropy(sd * np.sqrt(1 - rho**2)), abs=tolerance)


def test_the_estimator_where_little_or_nothing_is_unknown():
    rng = np.random.default_rng(0)
    x, coin = np.rint(900 * rng.standard_normal(5000)), rng.integers(2, size=5000)
    assert (
        estimate_entropy(x, x)
        == estimate_entropy(np.full(5000, 77.0))
        == pytest.approx(0, abs=1e-3)
    )
    assert estimate_entropy(x + coin, x) == pytest.approx(1, abs=0.01)


def test_entropy_of_a_file_counts_intervals_in_its_own_slots(tmp_path):
    x = generate_gauss_markov((2000, 2, 3, 2), 9, 0.99).swapaxes(0, 1).astype(np.float32)
    axes, path = "sequence,slot,delay,angle", tmp_path / "h.npz"
    np.savez(path, h=x[..., 0] + 1j * x[..., 1], axes=axes, interval_ms=20.0)
    result = json.loads(run_command("entropy", "--channel", path, "--json").stdout)
    assert [row["interval_ms"] for row in result["entropy"]] == [40, 80, 160, None]
    sd = (
        (2**13 - 1)
        / abs(x[:, [0, 2, 4, 8]]).max()
        * np.sqrt(1 - 0.99 ** np.array([4, 8, 16, np.inf]))
    )
    assert [row["bits"] for row in result["entropy"]] == pytest.approx(
        compute_gaussian_entropy(sd), abs=0.05
    )


@pytest.mark.parametrize("ratio", [4, 8, 16, 32, 64])
def test_counts_agree_with_the_published_ones(ratio):
    alone, deployed = compute_complexity("markovnet", ratio)
    assert alone.parameters == published.PARAMETERS["markovnet"][ratio]
    assert alone.mflops == pytest.approx(published.MFLOPS["markovnet"][ratio], rel=0.01)
    assert np.divide(astuple(deployed), astuple(alone)) == pytest.approx([1.5, 1.5], abs=0.01)
    lstm = compute_complexity("csinet-lstm", ratio)[0]
    assert published.PARAMETERS["csinet-lstm"][ratio] - lstm.parameters == pytest.approx(
        1.5e6, abs=1e5
    )


@pytest.mark.parametrize("family", ["markovnet", "markovnet-cnn", "csinet"])
def test_counts_agree_with_torch_on_the_published_layers(family):
    network = nn.Sequential(*build_published_network(ARCHITECTURES[family], (32, 32), 8))
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 2, 32, 32))
    parameter_count = sum(weight.numel() for weight in network.parameters())
    cost = compute_complexity(family, 8)[0]
    assert astuple(cost) == (parameter_count, counter.get_total_flops())


def test_reproduce_trains_what_is_asked_and_marks_the_rest(tmp_path):
    options = ("--count", 2, "--only", "outdoor-ratio4-depth1", "--steps", 1)
    assert (
        "csilink train --codec csinet-lstm"
        in run_command("reproduce", *options, cwd=tmp_path).stdout
    )
    out = tmp_path / "reproduction"
    assert len(list(out.glob("*.png"))) == (out / "report.md").read_text().count(".png)") == 9
    depths, ratios = (
        list(csv.DictReader((out / f"{name}.csv").read_text().splitlines()))
        for name in ("depth", "ratio")
    )
    assert [row["note"] for row in depths] == [
        *["not trained"] * 3,
        "undertrained",
        *["not trained"] * 2,
    ]
    assert float(depths[3]["nmse_db"]) < -5
    curves = list(csv.DictReader((out / "training.csv").read_text().splitlines()))
    [point] = [row for row in curves if row["codec"] == "csinet-lstm:depth=1"]
    assert int(point["matrices"]) == 320
    assert float(point["validation_db"]) < -5
    shipped = [row for row in ratios if row["codec"] != "csinet-lstm"]
    assert len(shipped) == 20
    assert all(float(row["nmse_db"]) < 0 < int(row["matrices"]) for row in shipped)
