"""`conditional` on real radios: noise, array errors, conventions, null subcarriers and offsets."""

import numpy as np
import pytest

import csilink
from csilink.channels.array_errors import apply_array_response, draw_array_response
from csilink.codecs.base import EncoderContext
from harness import compute_nmse, generate_channels, run_closed_loop, to_mean_db

DELAY_AXES = ("delay", "angle")
FREQUENCY_AXES = ("subcarrier", "antenna")
NULL_SUBCARRIERS = (0, 1, 2, 3, 32, 61, 62, 63)


def count_bits(h, axes=DELAY_AXES, target=-17):
    """Return the mean bits per slot, after checking that every slot meets the target."""
    bits, reconstruction = run_closed_loop(f"conditional:nmse={target}", h, axes)
    assert to_mean_db(compute_nmse(h, reconstruction).max()) <= target
    return bits.mean()


def draw_path_channels(steer, sequence_count=6, seed=0):
    """Return (sequence, slot, 64, antenna) of eight paths, whose directions `steer` draws."""
    rng = np.random.default_rng(seed)
    shape = (sequence_count, 8)
    gains = rng.standard_normal((*shape, 2)).view(complex)[..., 0]
    cycles = np.arange(10)[:, None] * rng.uniform(-0.05, 0.05, shape)[:, None]
    delays = np.exp(-2j * np.pi * np.arange(64)[:, None, None] / 64 * rng.uniform(2, 22, shape))
    over_time = gains[:, None] * np.exp(2j * np.pi * cycles)
    return np.einsum("stp,fsp,spa->stfa", over_time, delays, steer(rng, shape))


def steer_line(rng, shape, antenna_count=32):
    return np.exp(1j * np.pi * rng.uniform(-1, 1, (*shape, 1)) * np.arange(antenna_count))


@pytest.fixture(scope="module")
def outdoor():
    h = generate_channels("outdoor", 12, 10, seed=4).astype(complex)
    return h, count_bits(h)


@pytest.fixture(scope="module")
def sparse():
    h = draw_path_channels(steer_line)
    return h, count_bits(h, FREQUENCY_AXES)


def test_with_known_noise_the_target_is_aimed_at_the_true_channel():
    def evaluate(**options):
        results = csilink.evaluate(
            "conditional:nmse=-17", "outdoor", count=16, workers=1, **options
        )
        return results.get_summary_rows()[0]

    clean_bits = evaluate()["payload_bits"]
    for snr, max_ratio, max_nmse_db in ((20, 1.1, -16.8), (10, 1.5, -16.5), (0, 2.5, -9.5)):
        row = evaluate(snr=snr)
        assert row["payload_bits"] < max_ratio * clean_bits
        assert row["nmse_db"] < max_nmse_db


def test_pure_noise_is_not_sent():
    codec = csilink.load_codec("conditional")
    state = codec.initial_state()
    bits = []
    for h in np.random.default_rng(0).standard_normal((10, 32, 32, 2)).view(complex)[..., 0]:
        report = codec.encode_with_context(h, state, EncoderContext(noise_variance=2))
        state = codec.decode(report.payload, state)[1]
        bits.append(report.bits)
    assert np.mean(bits) < 150


@pytest.mark.parametrize("errors", [(1, 10, 0), (0, 1000, 0), (1, 10, 0.1)], ids=str)
def test_unknown_gains_and_coupling_cost_at_most_half_more(outdoor, errors):
    h, clean_bits = outdoor
    response = draw_array_response(np.random.default_rng(0), 32, *errors)
    assert count_bits(apply_array_response(h, response, DELAY_AXES)) < 1.5 * clean_bits


def test_dead_antennas_cost_at_most_a_quarter_more(outdoor):
    h, clean_bits = outdoor
    response = np.diag(~np.isin(np.arange(32), [5, 20]))
    assert count_bits(apply_array_response(h, response, DELAY_AXES)) < 1.25 * clean_bits


@pytest.mark.parametrize(
    "convert",
    [np.conj, lambda h: h[..., -np.arange(32)], lambda h: h * (-1) ** np.arange(32)[:, None]],
    ids=["conjugated", "mirrored", "centred band"],
)
def test_other_dft_conventions_cost_at_most_five_percent(outdoor, convert):
    h, clean_bits = outdoor
    assert count_bits(convert(h)) < 1.05 * clean_bits


@pytest.mark.parametrize(
    "convert",
    [np.conj, lambda h: h[:, :, ::-1], lambda h: np.fft.ifftshift(h, axes=2)],
    ids=["conjugated", "descending", "FFT order"],
)
def test_any_subcarrier_order_costs_at_most_a_tenth_more(sparse, convert):
    h, control_bits = sparse
    assert count_bits(convert(h), FREQUENCY_AXES) < 1.1 * control_bits


@pytest.mark.parametrize("shift", [0, 32], ids=["ascending", "FFT order"])
def test_all_zero_subcarriers_are_found_and_reconstructed_as_zeros(sparse, shift):
    h, control_bits = sparse
    h = h.copy()
    h[:, :, NULL_SUBCARRIERS] = 0
    assert count_bits(np.roll(h, shift, axis=2), FREQUENCY_AXES) < 1.25 * control_bits


def test_null_subcarriers_of_the_context_are_free(sparse):
    h, control_bits = sparse
    codec = csilink.load_codec("conditional", h.shape[2:], FREQUENCY_AXES)
    context = EncoderContext(null_subcarriers=NULL_SUBCARRIERS)
    scored = np.setdiff1d(np.arange(64), NULL_SUBCARRIERS)
    bits = []
    for sequence in h:
        state = codec.initial_state()
        for slot in sequence:
            report = codec.encode_with_context(slot, state, context)
            reconstruction, state = codec.decode(report.payload, state)
            assert to_mean_db(compute_nmse(slot[scored], reconstruction[scored])) <= -17
            bits.append(report.bits)
    assert np.mean(bits) < 1.05 * control_bits


def test_a_planar_array_is_not_coded_as_one_line(sparse):
    def steer_panel(rng, shape):
        horizontal = steer_line(rng, shape, 16)
        polarizations = rng.standard_normal((*shape, 2, 2)).view(complex)
        return (polarizations * horizontal[..., None, :]).reshape(*shape, 32)

    assert count_bits(draw_path_channels(steer_panel), FREQUENCY_AXES) < 2.1 * sparse[1]


def test_antennas_with_no_common_geometry_cost_as_much_as_independent_bins():
    rng = np.random.default_rng(0)
    shape = (4, 1, 1, 64, 3)
    gains = rng.standard_normal((*shape, 2)).view(complex)[..., 0]
    gains *= 10 ** (rng.normal(0, 12, (*shape[:-1], 1)) / 20)
    cycles = np.arange(30)[:, None, None, None] * rng.uniform(-0.1, 0.1, shape)
    h = (gains * np.exp(2j * np.pi * cycles)).sum(-1)
    assert count_bits(h, FREQUENCY_AXES) < 1.1 * count_bits(h, DELAY_AXES)


def test_offsets_in_phase_and_timing_cost_little():
    h = generate_channels("outdoor", 40, 10)
    turns, taps = np.random.default_rng(0).random((2, 40, 10, 1, 1))
    factors = np.exp(2j * np.pi * (turns + (taps - 0.5) * np.arange(32)[:, None] / 32))
    shifted = np.fft.ifft(np.fft.fft(h, axis=2) * factors, axis=2)
    assert count_bits(shifted) < 1.25 * count_bits(h)


def test_an_offset_in_gain_costs_a_few_bits(outdoor):
    rng = np.random.default_rng(0)
    h = outdoor[0] * np.exp(2j * np.pi * rng.random((12, 10, 1, 1)))
    assert count_bits(h * 2 ** rng.uniform(-0.5, 0.5, (12, 10, 1, 1))) < count_bits(h) + 10


def test_offsets_of_each_antenna_are_sent_where_they_save_bits():
    rng = np.random.default_rng(0)
    turns, taps = rng.random((2, 1, 10, 1, 4))
    h = rng.standard_normal((64, 4, 2)).view(complex)[..., 0]
    h = h * np.exp(2j * np.pi * (turns + 3 * taps * np.arange(64)[:, None] / 64))
    bits = run_closed_loop("conditional:nmse=-20", h, FREQUENCY_AXES)[0][0]
    assert bits[1:].mean() < bits[0] / 5
