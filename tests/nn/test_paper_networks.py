"""The paper's modules against the kernels that accelerate them, and their training hooks."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import csilink
from csilink.codecs.autoencoders.architecture import CSINET, CSINET_PRO, CSINET_PRO_CNN
from csilink.codecs.autoencoders.compiled_network import CompiledNetwork, to_complex
from csilink.codecs.bundle import Bundle, find_bundle, read_bundle
from csilink.nn.paper import trainer
from csilink.nn.paper.networks import Autoencoder
from csilink.nn.tasks import estimate_gamma
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from harness import compute_nmse, generate_channels, run_closed_loop

SMALL = "outdoor:delays=4,antennas=4"


def get_provenance(path, key):
    return json.loads(read_bundle(path).provenance[key])


def test_gamma_of_a_gauss_markov_process():
    rng = np.random.default_rng(0)
    h = rng.standard_normal((50, 20, 8, 8, 2)).view(complex)[..., 0]
    for slot in range(1, 20):
        h[:, slot] = 0.8 * h[:, slot - 1] + 0.6 * h[:, slot]
    assert estimate_gamma(h) == pytest.approx(0.8, abs=0.01)
    assert estimate_gamma(np.ones((1, 3, 2, 2))) == 0.999
    rotated = h * np.exp(2j * np.pi * rng.random((50, 20, 8, 1)))
    assert estimate_gamma(rotated, is_precoder=True) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("architecture", [CSINET_PRO, CSINET_PRO_CNN, CSINET])
@pytest.mark.parametrize(("shape", "ratio"), [((32, 32), 4), ((7, 50), 8), ((3, 1), 64)])
def test_kernels_compute_the_module_for_any_shape(architecture, shape, ratio):
    torch.manual_seed(0)
    settings = {"shape": shape, "roll": 1}
    module = Autoencoder(architecture.apply_settings(settings), shape, ratio)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        h = torch.randn(1, *shape, dtype=torch.complex64) / np.sqrt(np.prod(shape))
        expected = module(h, torch.tensor([2]))[0].numpy()
    tensors = {f"n.{name}": value.numpy() for name, value in module.get_stored_tensors().items()}
    network = CompiledNetwork(Bundle("test", settings, tensors, {}), architecture, "n", ratio)
    reconstruction = to_complex(network.decode(network.encode(h[0].numpy(), 2), 2))
    assert compute_nmse(expected, reconstruction) < 1e-9


def test_shipped_weights_load_into_the_plain_modules():
    module = Autoencoder(CSINET_PRO, (32, 32), 4)
    module.load_stored_tensors(find_bundle("csinet-pro", "outdoor").tensors, "spherical4")
    h = generate_channels("outdoor", 1, 1)
    h /= np.linalg.norm(h)
    with torch.no_grad():
        planes = module.decoder(module.encoder(torch.tensor(np.stack([h[0].real, h[0].imag], 1))))
    expected = run_closed_loop("csinet-pro:bits=32", h)[1][0, 0]
    assert compute_nmse(expected, torch.complex(*planes[0]).numpy()) < 1e-8


@pytest.mark.parametrize(
    ("spec", "stage"),
    [
        ("markovnet:ratio=8", "delta8"),
        ("markovnet-cnn:ratio=4", "delta4"),
        ("csinet-lstm:ratio=8,depth=2", "lstm"),
    ],
)
def test_codec_reproduces_the_validation_loss_of_training(spec, stage, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "select_fastest_dtype", lambda _device: torch.float32)
    path = tmp_path / "m.safetensors"
    model = train_model(spec, path, TrainingSettings(count=20, key_steps=20, steps=4), SMALL)
    validation = model.data.channel_splits.validation
    results = csilink.evaluate(f"{spec},model={path}", validation, count=20, workers=1)
    validation_loss = get_provenance(path, "curves")[stage][-1][2]
    assert results.summary["nmse_db"][0] == pytest.approx(validation_loss, abs=0.05)
    if stage == "lstm":
        with pytest.raises(csilink.ModelError, match="it has depth=2"):
            csilink.load_codec(f"csinet-lstm:ratio=8,depth=3,model={path}", (4, 4))


def test_paper_schedule_makes_a_network_for_each_slot(tmp_path):
    path = tmp_path / "m.safetensors"
    spec = "markovnet:ratio=4"
    settings = TrainingSettings(schedule="paper", count=20, key_steps=3, steps=2)
    train_model(spec, path, settings, SMALL)
    bundle = read_bundle(path)
    names = ["delta4", *(f"delta4-{age}" for age in range(2, 10))]
    assert len({bundle.tensors[f"{name}.linear"].tobytes() for name in names}) == 9
    assert get_provenance(path, "budget")["delta4-9"][0] == 2 * 200
    shared_tensors = {name: value for name, value in bundle.tensors.items() if "-" not in name}
    replace(bundle, tensors=shared_tensors).save(shared_path := tmp_path / "shared.safetensors")
    h = generate_channels(SMALL, 1, 10)
    per_slot, shared = (run_closed_loop(f"{spec},model={p}", h)[1][0] for p in (path, shared_path))
    assert (per_slot == shared).all((1, 2)).tolist() == [True] * 2 + [False] * 8


def test_a_source_without_a_time_axis_trains_only_key_reports(tmp_path):
    path = tmp_path / "m.safetensors"
    settings = TrainingSettings(count=20, slots=1, steps=2)
    [spec] = train_model("markovnet", path, settings, SMALL).specs
    assert csilink.load_codec(spec, (4, 4)).is_stateless
    assert get_provenance(path, "budget").keys() == {"key"}


def test_a_fixed_scale_network_is_added_to_the_start_model(tmp_path):
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    settings = TrainingSettings(count=20, steps=2)
    train_model("csinet", first, settings, SMALL, command_line="first")
    train_model(
        "csinet:spherical=false", second, settings, SMALL, start=str(first), command_line="second"
    )
    assert read_bundle(second).provenance["commands"] == "first\nsecond"
    specs = [f"csinet:spherical={value},model={second}" for value in ("true", "false")]
    summary = csilink.evaluate(specs, SMALL, count=5, workers=1).summary
    assert summary["payload_bits"].tolist() == [16 + 48, 48]
