"""`generate` keeps all that its source has, and the native formats stay readable."""

import numpy as np
import pytest
from channel_files import FREQUENCY_AXES, GUARD_BINS, RESPONSE, read_sequences, run_in_process
from numpy.testing import assert_array_equal

from csilink import ChannelError, CsilinkError, open_source
from csilink.channels.precoders import as_precoders
from harness import ROOT, compute_nmse, generate_channels

SIZE = ("--count", 3, "--slots", 4)


def test_an_explicit_seed_gives_the_channels_of_eval(tmp_path, capsys):
    path = tmp_path / "h.npz"
    arguments = ("generate", "--channel", "outdoor:interval=20", "--out", path, *SIZE)
    run_in_process(capsys, *arguments, "--seed", 0)
    with np.load(path) as file:
        assert (str(file["axes"]), file["interval_ms"]) == ("sequence,slot,delay,angle", 20)
        assert_array_equal(file["h"], generate_channels("outdoor:interval=20", 3, 4))
    with pytest.raises(CsilinkError, match="force"):
        run_in_process(capsys, *arguments)


def test_the_default_channels_are_not_those_of_eval_or_train(tmp_path, capsys):
    output = run_in_process(capsys, "generate", "--out", tmp_path / "h.npz", *SIZE)
    assert "no other command" in output
    saved = read_sequences(tmp_path / "h.npz")
    for seed in (0, 2**32):
        assert compute_nmse(saved[:, None], generate_channels("outdoor", 5, 4, seed)).min() > 0.1


def test_conversion_keeps_antennas_null_subcarriers_interval_and_subbands(tmp_path, capsys):
    h = RESPONSE.astype(np.complex64).reshape(2, 2, 10, 64, 32)
    h[..., GUARD_BINS, :] = 7
    np.save(path := tmp_path / "h.npy", h)
    options = {"axes": "sequence,rx,slot,subcarrier,antenna", "null_subcarriers": "0-3,32,61-63"}
    options |= {"slot_interval": 2.5, "subband_size": 8}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    run_in_process(capsys, "generate", "--channel", path, *flags, "--out", tmp_path / "h.npz")
    original = open_source(path, **options)
    converted = open_source(tmp_path / "h.npz")
    assert (converted.drops, converted.rx_antenna_count) == (2, 2)
    assert (converted.interval_ms, converted.subband_size) == (2.5, 8)
    assert converted.null_subcarriers == GUARD_BINS
    assert_array_equal(read_sequences(converted), read_sequences(original))

    run_in_process(
        capsys, "generate", "--channel", path, *flags, "--rank", 2, "--out", tmp_path / "w.npz"
    )
    assert open_source(tmp_path / "w.npz").axes == ("layer", "subband", "port")
    precoders = read_sequences(as_precoders(original, 2))
    assert precoders.shape == (2, 10, 2, 8, 32)
    assert_array_equal(read_sequences(tmp_path / "w.npz"), precoders)


def test_stored_channel_format_2():
    path = ROOT / "tests" / "data" / "stored" / "channels-2.npz"
    source = open_source(path)
    assert (source.drops, source.rx_antenna_count, source.slots) == (2, 2, 3)
    assert (source.shape, source.null_subcarriers) == ((8, 4), (0, 4))
    assert (source.interval_ms, source.subband_size) == (2.5, 2)
    with np.load(path) as file:
        assert_array_equal(list(source.sequence(3)), np.nan_to_num(file["h"][1, :, 1]))


def test_a_newer_native_format_is_refused(tmp_path):
    np.savez(tmp_path / "h.npz", h=RESPONSE, axes=FREQUENCY_AXES, format=3)
    with pytest.raises(ChannelError, match="format 3; upgrade"):
        open_source(tmp_path / "h.npz")
