"""`inspect` finds out how to read a file, and its last line does so."""

import json

import numpy as np
import pytest
from channel_files import (
    FREQUENCY_AXES,
    GUARD_BINS,
    RESPONSE,
    TAPS,
    read_sequences,
    read_with_command,
    run_in_process,
    stack_parts,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from csilink import CsilinkError, open_source
from csilink.channels.diagnostics import estimate_noise_floor_db, find_port_order
from harness import generate_channels, run_command


def draw_complex_normal(rng, *shape):
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def generate_panel_channels(column_count, row_count):
    """Four paths with their own polarisations, as (sequence, subcarrier, polarisation, N1, N2)."""
    rng = np.random.default_rng(0)
    phasors = [
        np.exp(2j * np.pi * rng.random((20, 4, 1)) * np.arange(size))
        for size in (24, column_count, row_count)
    ]
    return np.einsum("spf,spc,spr,spq->sfqcr", *phasors, draw_complex_normal(rng, 20, 4, 2))


def inspect_file(capsys, path, *arguments):
    return json.loads(run_in_process(capsys, "inspect", path, "--json", *arguments))


def test_inspect_gives_layout_statistics_and_a_picture(tmp_path, capsys):
    picture = tmp_path / "p.png"
    text = run_command("inspect", "outdoor", "--picture", picture).stdout
    assert all(part in text for part in ("32 x 32 (delay, angle)", "largest 64", "0.98", "@"))
    assert text.splitlines()[-1] == "csilink eval --channel outdoor"
    assert picture.read_bytes().startswith(b"\x89PNG")

    picture.write_text("a user's file")
    np.savez(path := tmp_path / "h.npz", h=TAPS, axes="sequence,slot,delay,angle")
    with pytest.raises(CsilinkError, match="force"):
        run_in_process(capsys, "inspect", path, "--picture", picture)
    assert picture.read_text() == "a user's file"
    run_in_process(capsys, "inspect", path, "--picture", picture, "--force")
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_last_line_reads_an_uplink_with_constant_bins_and_blocked_users(tmp_path, capsys):
    expected = np.concatenate([RESPONSE, np.zeros_like(RESPONSE)])
    h = expected.copy()
    h[:4, :, GUARD_BINS] = 30
    expected[:, :, GUARD_BINS] = 0
    h_freq = h.reshape(2, 1, 1, 4, 10, 64, 32).transpose(0, 1, 6, 2, 3, 4, 5)
    np.savez(path := tmp_path / "my file.npz", h_freq=h_freq)
    text = run_in_process(capsys, "inspect", path)
    for finding in ("--direction uplink", "0-3,32,61-63", "4 of 8 sequences", "OFDM symbols"):
        assert finding in text
    assert_array_equal(read_with_command(text.splitlines()[-1]), expected)


def test_inspect_finds_the_direction_of_named_axes(tmp_path, capsys):
    np.save(path := tmp_path / "h.npy", RESPONSE)
    report = inspect_file(capsys, path, "--axes", "antenna,slot,subcarrier,rx")
    assert report["direction"] == "uplink"
    assert_array_equal(read_with_command(report["command"]), RESPONSE)


@pytest.mark.parametrize("scenario", ["outdoor", "indoor"])
@pytest.mark.parametrize("is_angle_first", [False, True])
def test_inspect_finds_the_offset_and_the_delay_axis(tmp_path, capsys, scenario, is_angle_first):
    h = generate_channels(scenario, 40, 1).astype(complex)
    h /= 2 * abs(h).max(axis=(2, 3), keepdims=True)
    stored = stack_parts(h.mT[:, 0] if is_angle_first else h[:, 0], 1) + 0.5
    savemat(path := tmp_path / "H_user_t1_32all.mat", {"Hur_down_t1": stored})
    report = inspect_file(capsys, path)
    assert (report["offset"], report["has_swapped_delay_axis"]) == (0.5, is_angle_first)
    assert_allclose(read_with_command(report["command"]), h, atol=1e-12)


def test_inspect_names_guard_bins_that_hold_only_noise(tmp_path, capsys):
    h = RESPONSE.copy()
    h[:, :, GUARD_BINS] = 0
    h += 0.03 * draw_complex_normal(np.random.default_rng(0), *h.shape)
    np.save(path := tmp_path / "h.npy", h)
    text = run_in_process(capsys, "inspect", path, "--axes", FREQUENCY_AXES)
    assert "add --null-subcarriers 0-3,32,61-63" in text


@pytest.mark.parametrize("order", [(2, 3, 4), (3, 4, 2), (2, 4, 3), (4, 3, 2)])
def test_inspect_gives_the_axes_that_restore_the_port_order(tmp_path, capsys, order):
    h = generate_panel_channels(8, 2)
    np.save(path := tmp_path / "h.npy", h.transpose(0, 1, *order).reshape(20, 24, 32))
    axes = "sequence,subcarrier,antenna"
    report = inspect_file(capsys, path, "--axes", axes)
    assert report["panel"] == "8x2"
    restored = read_sequences(path, axes=report["axes_for_port_order"] or axes)
    assert_array_equal(restored, h.reshape(20, 1, 24, 32))


def test_a_line_array_and_noise_have_no_port_order():
    assert find_port_order(RESPONSE) is None
    assert find_port_order(draw_complex_normal(np.random.default_rng(0), 20, 24, 32)) is None


@pytest.mark.parametrize("snr_db", [0, 10, 30])
@pytest.mark.parametrize("domain", ["delay", "single slots", "uncalibrated"])
def test_noise_floor_is_found_within_half_a_decibel(snr_db, domain):
    axes = "sequence,slot,delay,angle"
    if domain == "single slots":
        h = RESPONSE.reshape(40, 1, 64, 32)
        axes = FREQUENCY_AXES
    else:
        h = generate_channels("outdoor" if domain == "delay" else "outdoor:phase_error=999", 12, 10)
    h = h / np.sqrt((abs(h) ** 2).mean(axis=(1, 2, 3), keepdims=True))
    noisy = h + 10 ** (-snr_db / 20) * draw_complex_normal(np.random.default_rng(0), *h.shape)
    expected_db = -10 * np.log10(1 + 10 ** (snr_db / 10))
    assert estimate_noise_floor_db(open_source(noisy, axes=axes)) == pytest.approx(
        expected_db, abs=0.5
    )
    assert estimate_noise_floor_db(open_source(h, axes=axes)) is None


def test_independent_fading_is_not_taken_for_noise():
    h = draw_complex_normal(np.random.default_rng(0), 8, 16, 32, 32)
    assert estimate_noise_floor_db(open_source(h, axes=FREQUENCY_AXES)) is None
