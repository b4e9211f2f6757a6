"""The promises of `conditional` on channels: targets, limits, and bits without cliffs."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csilink
from csilink.codecs.base import EncoderContext
from csilink.csi.transforms import to_frequency
from harness import compute_nmse, generate_channels, run_closed_loop, to_mean_db

FREQUENCY_AXES = ("subcarrier", "antenna")


def draw_noise(rng, *shape):
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0]


@st.composite
def draw_sequences(draw):
    """Odd shapes and scales, with slots that drift, vanish, fade, shift or are unrelated."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([1, 2, 7, 13, 32, 65, 130])), draw(st.sampled_from([1, 2, 5, 32]))
    shape = shape[:: draw(st.sampled_from([1, -1]))]
    exponent = draw(st.sampled_from([0, 30, 90]))
    h = draw_noise(rng, *shape) * rng.random(shape) ** exponent + 1e-9
    slots = []
    for event in draw(st.lists(st.integers(0, 7), min_size=1, max_size=5)):
        ramp = np.exp(1j * rng.normal() * np.arange(shape[0]))[:, None]
        h = [
            h * np.exp(0.1j * rng.standard_normal(shape)),
            h,
            h,
            h,
            h * 10.0 ** rng.integers(-3, 4),
            np.fft.ifft(np.fft.fft(h, axis=0) * ramp, axis=0),
            h * np.exp(2j * np.pi * rng.random(shape[1])),
            draw_noise(rng, *shape) * rng.random(shape) ** exponent + 1e-9,
        ][event]
        slot = h.copy()
        if event == 2:
            slot[:] = 0
        elif event == 3:
            slot[::5] = 0
        slots.append(slot)
    return np.array([slots]) * draw(st.sampled_from([1, 1e-3, 1e9]))


def run_slots(codec, matrices, context=None):
    """Return the reports for one sequence, and the last state."""
    state = codec.initial_state()
    reports = []
    for h in matrices:
        reports.append(codec.encode_with_context(h, state, context or EncoderContext()))
        state = codec.decode(reports[-1].payload, state)[1]
    return reports, state


@settings(max_examples=70)
@given(draw_sequences(), st.sampled_from([-1, -5, -17, -35, -60]), st.booleans())
def test_the_target_is_met_in_every_slot(h, target, is_frequency):
    axes = FREQUENCY_AXES if is_frequency else ("delay", "angle")
    reconstruction = run_closed_loop(f"conditional:nmse={target}", h, axes)[1]
    error, power = ((abs(x) ** 2).sum((2, 3)) for x in (h - reconstruction, h))
    assert (error <= 10 ** (target / 10) * power).all()


@settings(max_examples=30)
@given(draw_sequences(), st.sampled_from([32, 33, 64, 500, 5000]))
def test_no_report_exceeds_the_budget(h, budget):
    assert run_closed_loop(f"conditional:budget={budget}", h)[0].max() <= budget


@settings(max_examples=40)
@given(
    draw_sequences(),
    st.sampled_from(["nmse=-12", "budget=48"]),
    st.sampled_from([3, 7, 20, 31, 47, 200]),
    st.sampled_from([0, 0.1, 1000]),
)
def test_no_report_exceeds_the_limit_of_its_context(h, target, max_bits, noise_ratio):
    codec = csilink.load_codec(f"conditional:{target}", h.shape[2:], FREQUENCY_AXES)
    context = EncoderContext(noise_ratio * np.mean(abs(h) ** 2), max_bits)
    reports = run_slots(codec, h[0], context)[0]
    assert max(report.bits for report in reports) <= min(max_bits, codec.budget_bits or max_bits)
    assert reports[0].key or max_bits < 7


def test_a_limit_below_the_first_report_spreads_it_over_the_next_slots():
    codec = csilink.load_codec("conditional:nmse=-15")
    h = generate_channels("outdoor:speed=0", 1, 30)[0]
    reports, state = run_slots(codec, h, EncoderContext(max_bits=64))
    assert reports[0].bits > 48
    assert reports[-1].bits < 16
    assert to_mean_db(compute_nmse(h[-1], codec.skip(state)[0])) < -14


def test_more_budget_gives_more_accuracy():
    h = generate_channels("outdoor", 2, 10)
    results = [
        to_mean_db(compute_nmse(h, run_closed_loop(f"conditional:budget={n}", h)[1]))
        for n in (64, 256, 1024)
    ]
    assert results[0] - 4 > results[1] > results[2] + 4


@pytest.mark.parametrize(
    ("source", "slot_count", "target", "measured_bits"),
    [
        ("outdoor", 10, -17, 88.5),
        ("outdoor", 100, -17, 43.2),
        ("indoor", 10, -30, 39.8),
    ],
)
def test_bits_stay_within_five_percent_of_the_measured(source, slot_count, target, measured_bits):
    """The search may choose differently on another CPU, which moves these means by 1 to 2%."""
    h = generate_channels(source, 400 // slot_count, slot_count, seed=9)
    assert run_closed_loop(f"conditional:nmse={target}", h)[0].mean() < 1.05 * measured_bits


def test_bits_rise_smoothly_with_the_target():
    h = generate_channels("indoor", 8, 10)
    bits = [run_closed_loop(f"conditional:nmse={n}", h)[0].mean() for n in range(-30, -42, -2)]
    assert all(finer < 1.35 * coarser for coarser, finer in pairwise(bits))


@pytest.mark.parametrize(("noisy_slot", "snr_db"), [(0, 10), (5, 10), (5, 15), (5, 0)])
def test_one_noisy_slot_has_no_lasting_cost(noisy_slot, snr_db):
    h = generate_channels("outdoor", 4, 30).astype(complex)
    clean_bits = run_closed_loop("conditional", h)[0]
    levels = np.linalg.norm(h[:, noisy_slot], axis=(1, 2), keepdims=True) / np.sqrt(2 * 32 * 32)
    noise = draw_noise(np.random.default_rng(0), 4, 32, 32)
    h[:, noisy_slot] += noise * levels * 10 ** (-snr_db / 20)
    bits = run_closed_loop("conditional", h)[0]
    assert bits[:, 12:].mean() < 1.3 * clean_bits[:, 12:].mean()


def test_history_never_costs_much_more_than_coding_each_slot_alone():
    h = generate_channels("outdoor", 30, 1)
    h[::3] *= 1e-3
    key_bits = run_closed_loop("conditional", h)[0].mean()
    assert run_closed_loop("conditional", h[None, :, 0])[0].mean() < 1.1 * key_bits
    fading = generate_channels("outdoor", 4, 20) * np.geomspace(1, 1e-3, 20)[:, None, None]
    assert run_closed_loop("conditional", fading)[0].mean() < 0.7 * key_bits


@pytest.mark.parametrize("shape", [(1024, 32), (256, 256), (1, 65536), (65536, 1)])
def test_the_largest_shapes_meet_the_target(shape):
    responses = to_frequency(generate_channels("outdoor", 1, 2), 2048).reshape(1, 2, -1)
    h = responses[..., : np.prod(shape)].reshape(1, 2, *shape)
    reconstruction = run_closed_loop("conditional", h, FREQUENCY_AXES)[1]
    assert to_mean_db(compute_nmse(h, reconstruction).max()) <= -17


def test_the_state_estimate_bounds_the_state_of_white_noise():
    codec = csilink.load_codec("conditional:nmse=-40")
    state = run_slots(codec, draw_noise(np.random.default_rng(0), 3, 32, 32).cumsum(0))[1]
    size = len(pickle.dumps(state))
    assert 0.9 * codec.estimate_state_bytes() < size < codec.estimate_state_bytes() < 256_000


def test_skipping_keeps_the_initial_state():
    codec = csilink.load_codec("conditional")
    h, state = codec.skip(codec.initial_state())
    assert not h.any()
    assert state == codec.initial_state()


@pytest.mark.parametrize(("source", "target"), [("outdoor", -17), ("indoor", -30)])
@pytest.mark.parametrize("report_count", [1, 2, 20])
def test_a_static_channel_is_never_predicted_worse_than_zeros(source, target, report_count):
    codec = csilink.load_codec(f"conditional:nmse={target}")
    for h in generate_channels(source, 3, 1)[:, 0]:
        state = run_slots(codec, [h] * report_count)[1]
        for _ in range(300):
            predicted, state = codec.skip(state)
            assert compute_nmse(h, predicted) <= 1 + 1e-9


def test_the_prediction_of_a_moving_channel_fades_in_a_long_burst():
    codec = csilink.load_codec("conditional")
    h = generate_channels("outdoor:speed=5", 1, 10)[0]
    state = run_slots(codec, h)[1]
    for _ in range(40):
        predicted, state = codec.skip(state)
        assert np.linalg.norm(predicted) < 1.5 * np.linalg.norm(h[-1])
    assert not predicted.any()


@pytest.mark.parametrize(
    ("context", "name"),
    [
        (EncoderContext(noise_variance=-1), "noise_variance"),
        (EncoderContext(noise_variance=np.nan), "noise_variance"),
        (EncoderContext(null_subcarriers=(8,)), "null_subcarriers"),
    ],
)
def test_an_invalid_context_is_refused(context, name):
    codec = csilink.load_codec("conditional", (8, 4), FREQUENCY_AXES)
    with pytest.raises(csilink.SpecError, match=name):
        codec.encode_with_context(np.ones((8, 4)), codec.initial_state(), context)
