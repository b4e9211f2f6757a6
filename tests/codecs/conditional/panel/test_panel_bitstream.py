"""The panel bitstream: exactness, arbitrary payloads, lost reports and models."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import panel_golden
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from panel_channels import (
    JOINT_AXES,
    LAYER_AXES,
    compute_slot_nmse_db,
    generate_paths,
    run_sequence,
    to_precoders,
)

import csilink
from csilink.codecs.bundle import find_bundle
from csilink.codecs.conditional.panel.bitstream.bases import create_initial_basis, refine_basis
from csilink.codecs.conditional.panel.bitstream.rings import dequantize_symbol
from csilink.codecs.conditional.panel.geometry import list_layouts
from csilink.codecs.conformance import check_codec
from csilink.errors import ModelError, PayloadError
from harness import make_environment

RELEASED_MODEL = Path(__file__).parents[3] / "data/stored/conditional-precoders-1.safetensors"
RELEASED_BITS = 211  # that release 1 needs for the sequence of the test below


@pytest.mark.parametrize(
    "variables", [{}, {"NUMBA_DISABLE_JIT": 1}, {"NUMBA_CPU_NAME": "generic"}], ids=str
)
def test_golden_bitstreams_decode_to_the_same_states(variables):
    result = subprocess.run(
        [sys.executable, panel_golden.__file__],
        env=make_environment(**variables),
        capture_output=True,
        text=True,
        check=True,
    )
    expected = [case["hash"] for case in json.loads(panel_golden.PATH.read_text())]
    assert json.loads(result.stdout) == expected


@pytest.mark.parametrize(
    ("spec", "shape", "axes"),
    [
        ("conditional:budget=90,panel=2x2", (3, 5, 8), LAYER_AXES),
        ("conditional:budget=48,refresh=1", (13, 32), LAYER_AXES[1:]),
        ("conditional:nmse=-8", (2, 6, 4), JOINT_AXES),
        ("conditional:budget=150,refresh=1", (2, 6, 4), ("rx", "delay", "angle")),
    ],
)
def test_codec_conforms(spec, shape, axes):
    check_codec(spec, shape, axes)


@settings(max_examples=60)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=6), st.integers(0, 2), st.booleans())
def test_arbitrary_payloads_give_finite_values_or_payload_error(payloads, case_index, auto_rank):
    case = json.loads(panel_golden.PATH.read_text())[case_index]
    auto_rank &= case["axes"][0] == "layer"
    codec = csilink.load_codec(case["spec"], case["shape"], case["axes"], auto_rank=auto_rank)
    state = codec.initial_state()
    if not auto_rank:
        state = codec.decode(bytes.fromhex(case["payloads"][0]), state)[1]
    for payload in payloads:
        try:
            reconstruction, state = codec.decode(payload, state)
        except PayloadError:
            reconstruction, state = codec.skip(state)
        assert np.isfinite(reconstruction).all()
        assert 0 <= codec.digest(state) < 2**32


@pytest.mark.parametrize("doppler", [0, 0.25])
def test_prediction_through_a_long_loss_is_no_worse_than_zeros(doppler):
    h = generate_paths(3, 70, doppler=doppler, rx_count=2)
    codec = csilink.load_codec("conditional:nmse=-12", h.shape[1:], JOINT_AXES)
    state = codec.initial_state()
    for slot in h[:10]:
        state = codec.decode(codec.encode(slot, state).payload, state)[1]
    predictions = []
    for _ in h[10:]:
        prediction, state = codec.skip(state)
        predictions.append(prediction)
    nmse_db = compute_slot_nmse_db(h[10:], np.array(predictions))
    assert nmse_db[0] < -7
    assert nmse_db.max() < 0.1


@given(st.integers(1, 10**6), st.integers(0, 10**9))
def test_symbols_lie_on_their_ring_at_their_phase(ring, phase):
    phase %= 6 * ring
    expected = ring * np.exp(2j * np.pi * phase / (6 * ring))
    assert abs(dequantize_symbol(ring, phase) - expected) < 1e-10 * ring


@pytest.mark.parametrize("rank", [0, 1, 4])
def test_refined_basis_is_orthonormal_and_leads_with_the_eigenvector(rank):
    factor = generate_paths(rank, 1)[0, :rank, 0, :4].T * 0.3 ** np.arange(rank)
    covariance = factor @ factor.conj().T
    basis = create_initial_basis(4, 4, 2)
    refine_basis(basis, covariance, 20)
    assert np.allclose(basis @ basis.conj().T, np.eye(4))
    leading_energy = np.vdot(basis[0], covariance @ basis[0]).real
    assert leading_energy == pytest.approx(np.linalg.eigvalsh(covariance)[-1], rel=1e-4)


@pytest.mark.parametrize("port_count", [1, 2, 7, 12, 32])
def test_every_layout_is_invertible(port_count):
    tensor = np.arange(2 * 5 * port_count).reshape(2, 5, port_count).astype(complex)
    for layout in list_layouts(port_count):
        assert np.array_equal(layout.from_panel(layout.to_panel(tensor)), tensor)


def test_released_precoder_model_loads_and_needs_fewer_bits():
    vectors = to_precoders(generate_paths(4, 20), 1)[:, 0]
    spec = f"conditional:sgcs=0.9,model={RELEASED_MODEL}"
    bits, _ = run_sequence(csilink.load_codec(spec, (13, 32), LAYER_AXES[1:]), vectors)
    assert bits.sum() <= RELEASED_BITS


def test_panel_model_is_refused_for_single_matrices():
    with pytest.raises(ModelError, match="for precoders or joint channels"):
        csilink.load_codec("conditional:model=precoders")


def test_model_with_huge_weights_is_refused():
    bundle = find_bundle("conditional", "precoders")
    tensors = {**bundle.tensors, "layer0": bundle.tensors["layer0"] * 1e6}
    with pytest.raises(ModelError, match="out of range"):
        csilink.load_codec(
            "conditional", (13, 32), LAYER_AXES[1:], bundle=replace(bundle, tensors=tensors)
        )
