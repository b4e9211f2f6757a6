"""Training the panel models."""

import numpy as np
import pytest
import torch
from panel_channels import JOINT_AXES, generate_paths, to_precoders

import csilink
from csilink.codecs.bundle import find_bundle, read_bundle
from csilink.codecs.conditional.panel.bitstream.predictor import (
    EMBEDDING_SIZE,
    VARIANCE_OUTPUT,
    compute_inputs,
)
from csilink.link.ue_session import EncoderInput
from csilink.nn.conditional.panel.networks import PanelNetworks
from csilink.nn.conditional.panel.samples import TrackSamples, run_episode
from csilink.training.job import train_model
from csilink.training.request import TrainingSettings


def test_pytorch_networks_match_the_compiled_ones():
    h = generate_paths(0, 3, doppler=0.1)
    codec = csilink.load_codec("conditional:nmse=-10", h.shape[1:], JOINT_AXES)
    state = codec.initial_state()
    for slot in h:
        state = codec.decode(codec.encode(slot, state).payload, state)[1]
    networks = PanelNetworks()
    networks.import_tensors(dict(find_bundle("conditional", "joint").tensors))
    sizes = np.array(codec.joint.form.get_sizes(state.frame))
    inputs = compute_inputs(state.tracks, sizes, state.summary)
    track_count, stream_count = state.forecast.variances.shape
    outputs = networks.predict_outputs(
        torch.tensor(inputs.track_features.T[:track_count].repeat(stream_count, axis=0)),
        torch.tensor(inputs.component_features[EMBEDDING_SIZE:].T[: track_count * stream_count]),
    )
    variances = 2 ** outputs[:, VARIANCE_OUTPUT].clamp(min=-6).detach().numpy()
    assert np.allclose(variances, state.forecast.variances.ravel(), rtol=0.005)


@pytest.mark.parametrize("is_joint", [False, True])
def test_training_lowers_the_cost_of_held_out_reports(tmp_path, monkeypatch, is_joint):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1 + is_joint)  # with and without workers
    h = np.array([generate_paths(s, 6, doppler=0.1, rx_count=2, row_count=16) for s in range(10)])
    axes = JOINT_AXES
    spec = "conditional:nmse=-12"
    if not is_joint:
        h = np.array([to_precoders(drop, 1)[:, 0] for drop in h])
        axes = ("subband", "port")
        spec = "conditional:sgcs=0.97"
    source = csilink.open_source(h, axes=",".join(("sequence", "slot", *axes)))
    path = tmp_path / "model.safetensors"
    train_model(spec, path, TrainingSettings(steps=100, batch=256), source, joint_rx=is_joint)

    codec = csilink.load_codec(f"{spec},model={path}", h.shape[2:], axes)
    inputs = [EncoderInput(slot) for slot in h[-1]]  # of the test split
    rollout = run_episode(np.random.default_rng(0), codec.joint if is_joint else codec, inputs)
    samples = TrackSamples(*map(torch.from_numpy, rollout.tracks[0]))
    networks = PanelNetworks()
    untrained_bits = networks.compute_track_loss(samples)
    networks.import_tensors(dict(read_bundle(path).tensors))
    assert networks.compute_track_loss(samples) < untrained_bits
