"""A file's values are checked against its layout, and a refusal's advice reads it correctly."""

import numpy as np
import pytest
from channel_files import (
    FREQUENCY_AXES,
    GUARD_BINS,
    MATLAB_WRITERS,
    PATH_DELAYS,
    PATH_GAINS,
    RESPONSE,
    TAPS,
    compute_response,
    draw_noise,
    get_advice,
    make_structs,
    read_sequences,
    stack_parts,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import csilink
from csilink import ChannelError, open_source
from harness import compute_nmse, generate_channels, run_eval

SAMPLING = {"bandwidth": 20, "subcarriers": 64}
CSINET_ROWS = stack_parts(TAPS.mT, 1).reshape(len(TAPS), -1)


def fill_guard_bins(value):
    h = RESPONSE.copy()
    h[:, :, GUARD_BINS] = value
    return h


@pytest.mark.parametrize("value", [0, np.nan])
def test_zero_and_nan_subcarriers_are_null_without_an_option(value):
    source = open_source(fill_guard_bins(value), axes=FREQUENCY_AXES)
    assert source.null_subcarriers == GUARD_BINS
    assert_array_equal(read_sequences(source), fill_guard_bins(0))


def test_a_subcarrier_that_is_zero_only_at_first_is_not_null():
    h = fill_guard_bins(0)
    h[-1, -1, 32, -1] = 1
    assert open_source(h, axes=FREQUENCY_AXES).null_subcarriers == (0, 1, 2, 3, 61, 62, 63)


def test_constant_subcarriers_are_refused_with_their_indices():
    h = fill_guard_bins(30 * np.exp(1j * np.arange(8))[:, None])
    advice = get_advice(h, "constant", axes=FREQUENCY_AXES)
    assert advice == {"null_subcarriers": "0-3,32,61-63"}
    source = open_source(h, axes=FREQUENCY_AXES, **advice)
    assert source.null_subcarriers == GUARD_BINS
    assert_array_equal(read_sequences(source), fill_guard_bins(0))
    assert_array_equal(read_sequences(h, axes=FREQUENCY_AXES, null_subcarriers="none"), h)


def test_a_static_channel_has_no_constant_subcarriers():
    h = RESPONSE[:1, :1].repeat(10, axis=1)
    assert_array_equal(read_sequences(h, axes=FREQUENCY_AXES), h)


def test_null_subcarriers_are_not_scored_offline_or_live(tmp_path, gnb):
    np.save(path := tmp_path / "h.npy", fill_guard_bins(30)[0])
    arguments = ["--channel", path, "--axes", "slot,subcarrier,antenna"]
    arguments += ["--null-subcarriers", "0-3,32,61-63", "--codec", "conditional:nmse=-10"]
    [offline] = run_eval(*arguments)
    gnb.run_ue("guards", *arguments)
    assert gnb.get_summary("guards")["nmse_db"] == pytest.approx(offline["nmse_db"])
    assert offline["nmse_db"] < -10
    assert offline["sgcs"] > 0.85


def test_blocked_users_are_counted_and_do_not_dilute_the_bits():
    padded = np.concatenate([np.zeros((70, 3, 64, 32)), RESPONSE[:, :3]])
    control, blocked = (
        csilink.evaluate("conditional", h, axes=FREQUENCY_AXES, workers=1).summary.iloc[0]
        for h in (RESPONSE[:, :3], padded)
    )
    assert blocked["zero_sequences"] == 70
    assert blocked["payload_bits"] == control["payload_bits"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_any_other_nan_is_an_error_with_its_index(value):
    stored = stack_parts(draw_noise(4, 6, 3), 1)
    stored[2, 1, 5, 0] = value
    with pytest.raises(ChannelError, match=r"index \(2, 1, 5, 0\)"):
        read_sequences(stored, axes="slot,reim,subcarrier,antenna")


def test_a_number_in_a_nan_subcarrier_is_an_error_with_its_index():
    h = fill_guard_bins(np.nan)
    h[2, 7, 32, 5] = 1
    with pytest.raises(ChannelError, match=r"subcarrier 32 is NaN .* index \(2, 7, 32, 5\)"):
        read_sequences(h, axes=FREQUENCY_AXES)


@pytest.mark.parametrize("h", [RESPONSE, fill_guard_bins(0), RESPONSE[:, :, 1:]])
def test_subcarriers_stored_from_dc_on_are_reordered(h):
    stored = np.fft.ifftshift(h, axes=2)
    source = open_source(stored, axes=FREQUENCY_AXES)
    assert_array_equal(read_sequences(source), h)
    assert source.null_subcarriers == open_source(h, axes=FREQUENCY_AXES).null_subcarriers
    assert "DC first" in source.layout
    assert_array_equal(
        read_sequences(stored, axes=FREQUENCY_AXES, subcarrier_order="ascending"), stored
    )


@pytest.mark.parametrize("scenario", ["outdoor", "indoor", "outdoor:antennas=2,delays=16"])
def test_ordinary_channels_are_read_as_they_are(scenario):
    """No check may take a property of one draw for an offset, a guard bin or an order."""
    for taps in generate_channels(scenario, 25, 8):
        for h, axes in ((taps, "slot,delay,angle"), (np.fft.fft2(taps), "slot,subcarrier,antenna")):
            assert_array_equal(read_sequences(h, axes=axes)[0], h)
            assert_array_equal(read_sequences(h[:1], axes=axes)[0], h[:1])


def test_a_sionna_uplink_is_refused_until_its_direction_is_given(tmp_path):
    np.savez(path := tmp_path / "h.npz", h_freq=RESPONSE.transpose(3, 0, 1, 2)[None, None, :, None])
    advice = get_advice(path, "32 receive and 4 transmit antennas")
    assert advice == {"direction": "uplink"}
    assert_array_equal(read_sequences(path, **advice), RESPONSE)
    downlink = open_source(path, direction="downlink")
    assert (downlink.rx_antenna_count, downlink.shape) == (32, (64, 4))
    assert "OFDM symbols" in downlink.layout


@pytest.mark.parametrize("has_delays_per_antenna", [False, True])
def test_sionna_paths_are_sampled_with_their_delays(tmp_path, has_delays_per_antenna):
    a = PATH_GAINS.transpose(0, 3, 2, 1)[:, None, None, None]
    tau = PATH_DELAYS[:, None, None]
    expected = RESPONSE
    if has_delays_per_antenna:
        antenna_delays = np.arange(32) * 1e-9
        tau = tau[:, :, None, :, None] + antenna_delays[:, None]
        frequencies = (np.arange(64) - 32) * 20e6 / 64
        expected = RESPONSE * np.exp(-2j * np.pi * np.outer(frequencies, antenna_delays))
    np.savez(path := tmp_path / "paths.npz", a=a, tau=tau)
    assert get_advice(path, "list of paths").keys() == SAMPLING.keys()
    assert_allclose(read_sequences(path, **SAMPLING), expected, atol=1e-9)
    with pytest.raises(ChannelError, match="delays are in tau"):
        open_source(path, "a", "sequence,antenna,delay,slot")


@pytest.mark.parametrize("container", MATLAB_WRITERS)
def test_quadriga_channels_are_sampled_with_their_delays(tmp_path, container):
    coeff = PATH_GAINS.transpose(0, 3, 2, 1)[:, None]  # (rx, tx, path, snapshot) for each UE
    delay = PATH_DELAYS[..., None].repeat(10, axis=2)
    MATLAB_WRITERS[container](
        path := tmp_path / container, c=make_structs(coeff=coeff, delay=delay)
    )
    assert_allclose(read_sequences(path, **SAMPLING), RESPONSE, atol=1e-9)
    MATLAB_WRITERS[container](path, coeff=coeff[0, ..., 0], delay=delay[0, :, :1])
    assert_allclose(read_sequences(path, **SAMPLING), RESPONSE[:1, :1], atol=1e-9)


def test_any_list_of_paths_is_read_by_naming_its_delays(tmp_path):
    gains = np.concatenate([PATH_GAINS, np.full((4, 10, 1, 32), np.nan)], axis=2)
    seconds = np.concatenate([PATH_DELAYS, np.full((4, 1), np.nan)], axis=1)
    np.savez(path := tmp_path / "paths.npz", g=gains, seconds=seconds, nanoseconds=1e9 * seconds)
    options = {"axes": "sequence,slot,path,antenna", **SAMPLING}
    assert_allclose(read_sequences(path, path_delays="seconds", **options), RESPONSE, atol=1e-9)
    with pytest.raises(ChannelError, match="`path_delays`"):
        open_source(path, **options)
    with pytest.raises(ChannelError, match="must be in seconds"):
        open_source(path, path_delays="nanoseconds", **options)


def test_a_full_band_is_refused_with_the_step_that_thins_it():
    h = compute_response(3276, 98.28e6)[:1, :2]
    advice = get_advice(h, "3276 x 32", axes=FREQUENCY_AXES)
    assert advice == {"subcarrier_step": "12"}
    assert_array_equal(read_sequences(h, axes=FREQUENCY_AXES, **advice), h[:, :, ::12])
    assert open_source(h, axes=FREQUENCY_AXES, subcarrier_step=1).shape == (3276, 32)


def test_null_subcarriers_are_given_as_stored_and_reported_as_read():
    source = open_source(RESPONSE, axes=FREQUENCY_AXES, null_subcarriers=[3, 8], subcarrier_step=4)
    assert source.null_subcarriers == (2,)


@pytest.mark.parametrize("offset", [0, 0.5])
def test_csinet_files_are_read_with_or_without_their_offset(tmp_path, offset):
    savemat(tmp_path / "h.mat", {"HT": CSINET_ROWS + offset})
    assert_allclose(read_sequences(tmp_path / "h.mat"), TAPS, atol=1e-12)


def test_min_max_scaling_is_refused_with_its_offset(tmp_path):
    scale = np.ptp(CSINET_ROWS)
    savemat(path := tmp_path / "h.mat", {"HT": (CSINET_ROWS - CSINET_ROWS.min()) / scale})
    advice = get_advice(path, "not on 0.5")
    assert compute_nmse(TAPS / scale, read_sequences(path, **advice)).max() < 1e-3


@pytest.mark.parametrize(
    ("stored", "axes"),
    [
        (CSINET_ROWS + 0.5, "sequence,reim=2:angle=32:delay=32"),
        (TAPS + 0.5 + 0.5j, "sequence,slot,delay,angle"),
    ],
)
def test_an_offset_under_another_name_is_refused_with_its_value(stored, axes):
    advice = get_advice(stored, "not on 0,", axes=axes)
    assert advice == {"offset": "0.5"}
    assert_allclose(read_sequences(stored, axes=axes, **advice), TAPS, atol=1e-12)


def test_eigenvectors_along_the_other_axis_contradict_the_contest_layout(tmp_path):
    w = draw_noise(3, 8, 32)
    w /= np.linalg.norm(w, axis=-1, keepdims=True)
    savemat(path := tmp_path / "w.mat", {"W": w})
    assert_array_equal(read_sequences(path, **get_advice(path, "last axis")), w[:, None])
