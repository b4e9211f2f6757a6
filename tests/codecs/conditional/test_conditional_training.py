"""Training the model for channels: its torch form, and a site's array response."""

import numpy as np
import torch

import csilink
from csilink.codecs.bundle import find_bundle, read_bundle
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.features import compute_features
from csilink.nn.conditional.network import TrainableModel
from csilink.nn.conditional.site import estimate_site_response
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings
from harness import generate_channels, run_closed_loop


def test_the_torch_predictor_agrees_with_the_compiled_one():
    model = TrainableModel(find_bundle("conditional", "channels"))
    codec = csilink.load_codec("conditional")
    state = codec.initial_state()
    for h in generate_channels("outdoor:speed=3", 1, 8)[0]:
        state = codec.decode(codec.encode(h, state).payload, state)[1]
        tracks = state.tracks
        features, terms = compute_features(codec.domain.grid, tracks, state.header)
        with torch.no_grad():
            outputs = model(torch.tensor(features.T[: len(tracks)]), torch.tensor(terms))
        predictions, octaves = (output.numpy() for output in outputs)
        np.testing.assert_allclose(predictions, tracks["prediction"], atol=1e-3)
        scale_indices = (3 * octaves + tables.UNIT_SCALE_INDEX).clip(0, tables.SCALE_COUNT - 1)
        compiled = np.column_stack([tracks["radial_scale_index"], tracks["tangential_scale_index"]])
        np.testing.assert_allclose(scale_indices, compiled, atol=0.501)


def test_training_on_a_site_stores_its_array_response(tmp_path):
    array = "outdoor:gain_error=1,phase_error=1000,coupling=0.15,array_seed=1"
    site, out = tmp_path / "site.npz", tmp_path / "site.safetensors"
    np.savez(site, h=generate_channels(array, 50, 2), axes="sequence,slot,delay,angle")
    train_model("conditional", out, TrainingSettings(steps=10), site)
    assert read_bundle(out).tensors["array_response"].shape == (32, 32, 2)
    bits = run_closed_loop(f"conditional:model={out}", generate_channels(array, 16, 10, seed=5))[0]
    clean_bits = run_closed_loop("conditional", generate_channels("outdoor", 16, 10, seed=5))[0]
    assert bits.mean() < 1.1 * clean_bits.mean()


def test_an_ideal_array_gets_no_response():
    bundle = find_bundle("conditional", "channels")
    sequences = generate_channels("outdoor:antennas=16,delays=16", 32, 1)
    assert estimate_site_response(bundle, sequences, ("delay", "angle"), -17) is None
