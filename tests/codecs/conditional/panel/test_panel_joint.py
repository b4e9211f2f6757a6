"""`conditional` on joint channels: its promises, layouts, noise and the separate fallback."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from panel_channels import (
    JOINT_AXES,
    compute_slot_nmse_db,
    draw_noise,
    generate_paths,
    run_sequence,
)

import csilink
from csilink.codecs.base import EncoderContext
from csilink.csi.transforms import to_angular_delay

SPEC = "conditional:nmse=-15"


def run_jointly(spec, h, context=None, axes=JOINT_AXES):
    return run_sequence(csilink.load_codec(spec, h.shape[1:], axes), h, context)


def count_separate_bits(h):
    codec = csilink.load_codec(SPEC, h.shape[2:], JOINT_AXES[1:])
    return sum(run_sequence(codec, antenna)[0].sum() for antenna in h.swapaxes(0, 1))


@pytest.fixture(scope="module")
def channel():
    return generate_paths(0, 10)


@pytest.fixture(scope="module")
def reference_bits(channel):
    return run_jointly(SPEC, channel)[0].sum()


@st.composite
def draw_sequences(draw):
    """Small, odd shapes and scales, with slots that drift, vanish, fade or start afresh."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = [draw(st.sampled_from(sizes)) for sizes in ([1, 2, 3, 9], [1, 2, 7], [1, 3, 8])]
    h = draw_noise(rng, *shape)
    slots = []
    for event in draw(st.lists(st.integers(0, 3), min_size=1, max_size=4)):
        h = draw_noise(rng, *shape) if event == 1 else h * np.exp(0.1j * rng.normal(size=shape))
        h = h * 10.0 ** rng.integers(-3, 4) if event == 2 else h
        slots.append(0 * h if event == 3 else h)
    return np.array(slots) * draw(st.sampled_from([1, 1e-9, 1e9]))


@settings(max_examples=12, phases=[Phase.generate])
@given(draw_sequences(), st.sampled_from([-1, -12, -35, -60]), st.booleans())
def test_nmse_target_is_met_in_every_slot(h, target, is_frequency):
    axes = JOINT_AXES if is_frequency else ("rx", "delay", "angle")
    _, reconstructions = run_jointly(f"conditional:nmse={target}", h, axes=axes)
    errors, energies = ((abs(x) ** 2).sum((1, 2, 3)) for x in (h - reconstructions, h))
    assert (errors <= 10 ** (target / 10) * energies).all()


@settings(max_examples=12, phases=[Phase.generate])
@given(draw_sequences(), st.sampled_from([56, 100, 1000]))
def test_no_report_exceeds_the_budget(h, budget):
    budget += 360 if h.shape[1] > 8 else 0
    assert run_jointly(f"conditional:budget={budget}", h)[0].max() <= budget


@pytest.mark.parametrize("max_bits", [0, 3, 12, 30])
def test_context_limit_is_honoured(channel, max_bits):
    codec = csilink.load_codec(SPEC, channel.shape[1:], JOINT_AXES)
    report = codec.encode_with_context(
        channel[0], codec.initial_state(), EncoderContext(max_bits=max_bits)
    )
    assert report.bits <= max_bits
    assert np.isfinite(codec.decode(report.payload, codec.initial_state())[0]).all()


def test_budget_below_a_key_report_makes_progress(channel):
    bits, reconstructions = run_jointly("conditional:budget=56", channel)
    assert bits.max() <= 56
    assert compute_slot_nmse_db(channel, reconstructions)[-1] < -4


def test_joint_coding_needs_half_the_bits_of_separate_antennas(channel, reference_bits):
    assert reference_bits < 0.5 * count_separate_bits(channel)


@pytest.mark.parametrize(
    "rearrange",
    [
        np.conj,
        lambda h: np.fft.ifftshift(h * np.exp(0.5j * np.arange(52))[:, None], axes=2),
        lambda h: h.reshape(*h.shape[:3], 2, 16).swapaxes(3, 4).reshape(h.shape),
        lambda h: h.reshape(*h.shape[:3], 2, 8, 2).swapaxes(4, 5).reshape(h.shape),
    ],
    ids=["conjugate", "fft order", "interleaved polarisations", "row by row"],
)
def test_encoder_finds_the_layout(channel, reference_bits, rearrange):
    assert run_jointly(SPEC, rearrange(channel))[0].sum() < 1.2 * reference_bits


def test_delay_angle_axes_cost_the_same(channel, reference_bits):
    h = to_angular_delay(channel)
    bits, reconstructions = run_jointly(SPEC, h, axes=("rx", "delay", "angle"))
    assert bits.sum() == pytest.approx(reference_bits, rel=0.1)
    assert compute_slot_nmse_db(h, reconstructions).max() <= -15


def test_null_subcarriers_are_free(channel, reference_bits):
    null_rows = (0, 1, 2, 26, 50, 51)
    is_scored = ~np.isin(np.arange(52), null_rows)[:, None]
    context = EncoderContext(null_subcarriers=null_rows)
    bits, reconstructions = run_jointly(SPEC, channel * is_scored, context)
    assert bits.sum() < 1.2 * reference_bits
    assert compute_slot_nmse_db(channel * is_scored, reconstructions * is_scored).max() <= -15


@pytest.mark.parametrize(("snr_db", "max_nmse_db", "max_ratio"), [(10, -14.6, 1.3), (0, -13, 2.5)])
def test_target_aims_at_the_true_channel(channel, reference_bits, snr_db, max_nmse_db, max_ratio):
    variance = 10 ** (-snr_db / 10)
    noisy = channel + np.sqrt(variance) * draw_noise(np.random.default_rng(1), *channel.shape)
    bits, reconstructions = run_jointly(SPEC, noisy, EncoderContext(noise_variance=variance))
    assert compute_slot_nmse_db(channel, reconstructions).mean() < max_nmse_db
    assert bits.sum() < max_ratio * reference_bits


def test_antennas_without_geometry_cost_no_more_than_separate_ones():
    rng = np.random.default_rng(2)
    shape = (2, 1, 32)
    gains = draw_noise(rng, *shape) * 10 ** rng.normal(0, 0.6, shape)
    h = gains * np.exp(1j * np.arange(25)[:, None, None, None] * rng.uniform(-0.6, 0.6, shape))
    assert run_jointly(SPEC, h)[0].sum() < 1.25 * count_separate_bits(h)


def test_phase_and_timing_jumps_cost_little_more_than_in_separate_antennas():
    rng = np.random.default_rng(3)
    h = generate_paths(1, 30, doppler=0, panel=(2, 1), rx_count=2)
    phases = rng.uniform(0, 7, (30, 1, 1)) + rng.uniform(-0.3, 0.3, (30, 1, 1)) * np.arange(52)
    h *= np.exp(1j * phases)[..., None]
    assert run_jointly(SPEC, h)[0].sum() < 1.5 * count_separate_bits(h)
