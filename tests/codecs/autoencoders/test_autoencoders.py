"""The paper's codecs, with the shipped models."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import csilink
from csilink.codecs.autoencoders.compiled_network import CompiledNetwork
from csilink.codecs.autoencoders.quantizer import Quantizer, QuantizerKind
from csilink.codecs.bundle import find_bundle
from csilink.csi.transforms import to_frequency
from csilink_lab.reproduction.complexity import ARCHITECTURES
from harness import compute_nmse, generate_channels, run_closed_loop, to_mean_db
from published_network import load_published_network

H = generate_channels("outdoor", 60, 10, seed=9)


def measure_nmse_db(spec, h=H):
    return to_mean_db(compute_nmse(h, run_closed_loop(spec, h)[1]))


@pytest.mark.parametrize(
    ("family", "name", "ratio", "age"),
    [
        ("markovnet", "key", 4, 0),
        ("markovnet", "delta4", 4, 3),
        ("markovnet", "delta16", 16, 5),
        ("markovnet-cnn", "delta4", 4, 2),
        ("markovnet-cnn", "delta64", 64, 7),
        ("csinet", "spherical4", 4, 0),
        ("csinet-pro", "plain4", 4, 0),
    ],
)
def test_kernels_compute_the_published_layers(family, name, ratio, age):
    bundle = find_bundle(family, "outdoor")
    h = H[0, 0] / np.linalg.norm(H[0, 0])
    encoder, decoder = load_published_network(bundle, name, ratio, age)
    network = CompiledNetwork(bundle, ARCHITECTURES[family], name, ratio)
    with torch.no_grad():
        code = encoder(torch.tensor(np.stack([h.real, h.imag]))[None])
        planes = decoder(code)[0].numpy()
    codeword = network.encode(h, age)
    assert len(codeword) == 2048 // ratio
    np.testing.assert_allclose(codeword, code.flatten(), atol=2e-3)
    planes = 2 * planes - 1 if family == "csinet" else planes
    assert compute_nmse(planes, network.decode(codeword, age)).max() < 1e-6


@pytest.mark.parametrize("family", ["markovnet", "markovnet-cnn"])
@pytest.mark.parametrize("scenario", ["outdoor", "indoor"])
def test_each_halving_of_the_codeword_costs_accuracy(family, scenario):
    h = generate_channels(scenario, 15, 10)
    nmse_db = [
        measure_nmse_db(f"{family}:ratio={r},model={scenario}", h) for r in (4, 8, 16, 32, 64)
    ]
    assert nmse_db == sorted(nmse_db)
    assert nmse_db[-1] < {"outdoor": -5, "indoor": -25}[scenario]


def test_the_closed_loop_beats_coding_each_slot_alone():
    specs = ("markovnet:ratio=4", "markovnet-cnn:ratio=4", "csinet-pro", "csinet")
    dense, convolutional, pro, basic = map(measure_nmse_db, specs)
    assert dense < convolutional < pro - 2 < basic - 2


@pytest.mark.parametrize("family", ["csinet", "csinet-pro"])
def test_without_spherical_normalisation_no_magnitude_is_sent_and_scale_matters(family):
    fixed_scale = f"{family}:spherical=false"
    assert (run_closed_loop(family, H[:1])[0] == 16 + 512 * 6).all()
    assert (run_closed_loop(fixed_scale, H[:1])[0] == 512 * 6).all()
    assert measure_nmse_db(fixed_scale, H[:10]) < -3 < measure_nmse_db(fixed_scale, H[:10] * 1e20)


@pytest.mark.parametrize(
    ("spec", "command"),
    [
        ("csinet:ratio=16", "csilink train --codec csinet:ratio=16,spherical=true "),
        ("csinet-lstm", "csilink train --codec csinet-lstm"),
    ],
)
def test_a_model_that_is_not_shipped_names_its_command(spec, command):
    with pytest.raises(csilink.ModelError, match=command):
        csilink.load_codec(spec)


@pytest.mark.parametrize(("ratio", "values", "max_db"), [(4, 512, -16.5), (16, 128, -10.45)])
def test_bits_and_accuracy_on_fresh_draws(ratio, values, max_db):
    bits, reconstruction = run_closed_loop(f"markovnet:ratio={ratio},bits=6", H)
    assert (bits == [17 + 512 * 8] + [17 + values * 6] * 9).all()
    assert to_mean_db(compute_nmse(H, reconstruction)) < max_db


def test_later_slots_beat_the_first_and_more_bits_help():
    errors = {
        n: compute_nmse(H[:10], run_closed_loop(f"markovnet:ratio=4,bits={n}", H[:10])[1])
        for n in (2, 4, 6, 32)
    }
    assert (errors[6].mean(0)[1:] < errors[6].mean(0)[0]).all()
    assert (
        to_mean_db(errors[2])
        > to_mean_db(errors[4])
        > to_mean_db(errors[6])
        == pytest.approx(to_mean_db(errors[32]), abs=0.15)
    )


@pytest.mark.parametrize(("refresh", "keys"), [(0, [0]), (1, range(10)), (4, [0, 4, 8])])
def test_refresh_sets_the_key_report_period(refresh, keys):
    bits = run_closed_loop(f"markovnet:refresh={refresh}", H[:1])[0][0]
    assert np.flatnonzero(bits > 4000).tolist() == list(keys)


@pytest.mark.parametrize("family", ["markovnet", "markovnet-cnn"])
@pytest.mark.parametrize("ratio", [4, 16])
def test_error_does_not_accumulate_without_key_reports(family, ratio):
    """The same slots are coded late in a long run, and in a run that began shortly before it."""
    h = generate_channels("outdoor", 2, 800)
    spec = f"{family}:ratio={ratio},refresh=0"
    late, early = (run_closed_loop(spec, h[:, start:])[1][:, -100:] for start in (0, 650))
    assert (
        to_mean_db(compute_nmse(h[:, -100:], late))
        < to_mean_db(compute_nmse(h[:, -100:], early)) + 0.5
    )


@pytest.mark.parametrize("shift", [0, 500, -7])
def test_a_frequency_response_keeps_its_best_window_of_delays(shift):
    ramp = np.exp(-2j * np.pi * shift * np.arange(1024) / 1024)[:, None]
    response = to_frequency(H[:5], 1024) * ramp
    bits, reconstruction = run_closed_loop("markovnet:ratio=4", response, ("subcarrier", "antenna"))
    baseline = run_closed_loop("markovnet:ratio=4", H[:5])
    assert (bits[:, 0] == baseline[0][:, 0] + 10).all()
    assert to_mean_db(compute_nmse(response, reconstruction)) == pytest.approx(
        to_mean_db(compute_nmse(H[:5], baseline[1])), abs=0.3
    )


def test_state_size_estimate_is_close_to_the_real_size():
    codec = csilink.load_codec("markovnet", (1024, 32), ("subcarrier", "antenna"))
    state = codec.initial_state()
    state = codec.decode(codec.encode(to_frequency(H[0, 0], 1024), state).payload, state)[1]
    size = len(pickle.dumps(state))
    assert size <= codec.estimate_state_bytes() < 1.1 * size


@pytest.mark.parametrize(
    ("spec", "is_stateless", "part1_bits"),
    [
        ("markovnet", False, 17),
        ("markovnet:refresh=1", True, 16),
        ("csinet", True, 16),
        ("csinet:spherical=false", True, 0),
    ],
)
def test_part_1_is_the_fields_that_determine_the_size(spec, is_stateless, part1_bits):
    codec = csilink.load_codec(spec)
    assert codec.is_stateless == is_stateless
    assert codec.encode(H[0, 0], codec.initial_state()).part1_bits == part1_bits


def run_quantizer(kind, bits, values, peak=2.0, offset_bits=3):
    """Return the dequantized values, after writing them behind `offset_bits` other bits."""
    quantizer = Quantizer(kind, bits, np.zeros(len(values), np.float32), peak)
    writer = csilink.BitWriter()
    writer.write(0, offset_bits)
    quantizer.write_codeword(writer, np.array(values, np.float32))
    report = writer.report(key=True)
    assert report.bits == offset_bits + bits * len(values)
    readers = [csilink.BitReader(report.payload) for _ in range(2)]
    for reader in readers:
        reader.read(offset_bits)
    codeword, fields = quantizer.read_codeword(readers[0])
    np.testing.assert_array_equal(fields, readers[1].read_array(len(values), bits))
    return codeword


VALUES = st.lists(st.floats(-3, 3, width=32), min_size=1)


@given(VALUES, st.integers(2, 16))
def test_mu_law_is_uniform_after_companding(values, bits):
    def apply_companding(x):
        return np.sign(x) * np.log1p(255 * np.minimum(np.abs(x) / 2, 1)) / np.log(256)

    error = abs(
        apply_companding(run_quantizer(QuantizerKind.MU_LAW, bits, values))
        - apply_companding(values)
    )
    assert error.max() <= 1 / (2**bits - 2) + 1e-6


@given(VALUES, st.integers(1, 16))
def test_uniform_quantizer_error_is_at_most_half_a_cell(values, bits):
    error = abs(run_quantizer(QuantizerKind.UNIFORM, bits, values) - np.clip(values, -2, 2))
    assert error.max() <= 2 / 2**bits + 1e-6


@given(VALUES)
def test_float_codewords_are_exact(values):
    assert run_quantizer(QuantizerKind.MU_LAW, 32, values).tolist() == values
