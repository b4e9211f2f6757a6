"""Model files of each stored format still code as they did when they were written."""

import numpy as np
import pytest
from torch import nn

import csilink
from csilink.nn import AutoencoderCodec
from harness import ROOT

STORED = ROOT / "tests/data/stored"


def code_four_slots(codec):
    """Return the digest, and the last entry of the last reconstruction."""
    state = codec.initial_state()
    for slot in range(4):
        h = np.exp(1j * np.arange(8).reshape(4, 2) * (1 + 0.1 * slot))
        reconstruction, state = codec.decode(codec.encode(h, state).payload, state)
    return codec.digest(state), reconstruction[3, 1]


def test_a_released_csinet_lstm_model():
    spec = f"csinet-lstm:ratio=8,depth=2,model={STORED / 'csinet-lstm-1.safetensors'}"
    codec = csilink.load_codec(spec, (4, 2))
    assert codec.fingerprint == "5ded610a2fe11486"
    assert code_four_slots(codec) == (3053893378, pytest.approx(-0.132534 + 0.011787j, abs=1e-5))


def test_an_autoencoder_codec_model():
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(16, 8))
    decoder = nn.Sequential(nn.Linear(8, 16), nn.Unflatten(1, (2, 2, 4)))
    codec = AutoencoderCodec.load(STORED / "autoencoder-2.safetensors", encoder, decoder)
    assert codec.spec == "autoencoder:bits=4,convention=csinet,differential=true"
    assert code_four_slots(codec) == (3149469458, pytest.approx(0.438990 + 1.197715j, abs=1e-5))
