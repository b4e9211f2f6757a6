"""The TR 38.901 sources: NR's bands, every UE antenna, and Sionna's global state."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from channel_files import run_in_process
from numpy.testing import assert_allclose, assert_array_equal

import csilink
from csilink import SpecError, open_source
from csilink.channels import tr38901
from csilink.channels.precoders import as_precoders
from harness import compute_nmse

pytest.importorskip("sionna")


def read_drop(text, drop=0, seed=0, slot_count=2):
    return np.concatenate(list(open_source(text).blocks(drop, seed, slot_count)))


@pytest.mark.parametrize(
    ("settings", "row_count", "precoder_count", "port_count"),
    [
        ("", 52, 13, 32),
        ("subband_size=8", 52, 7, 32),
        ("precoders_per_subband=2", 52, 26, 32),
        ("bandwidth=20,panel=8x3", 106, 14, 48),
        ("bandwidth=20,subcarrier_spacing=30", 51, 13, 32),
        ("bandwidth=5,subcarrier_spacing=30", 11, 1, 32),
        ("bandwidth=100,panel=16x4", 273, 18, 128),
        ("bandwidth=100,precoders_per_subband=2", 273, 35, 32),
    ],
)
def test_bands_have_the_sizes_of_nr(settings, row_count, precoder_count, port_count):
    source = open_source(f"uma:{settings}")
    assert source.shape == (row_count, port_count)
    assert as_precoders(source).shape == (precoder_count, port_count)


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ("bandwidth=12", "TS 38.101 Table 5.3.2-1 has 5, 10, 15"),
        ("bandwidth=100,subcarrier_spacing=15", "not an NR channel bandwidth at 15 kHz"),
        ("subcarrier_spacing=20", "one of 15, 30, 60, 120"),
        ("subband_size=16", "Table 5.2.1.4-2 gives 52 resource blocks subbands of 4 or 8"),
        ("bandwidth=5,subcarrier_spacing=30,subband_size=4", "starts at 24"),
        ("bandwidth=5,subcarrier_spacing=30,precoders_per_subband=2", "needs subbands"),
        ("version=17", "'16.1' or '19.2'"),
    ],
)
def test_forbidden_settings_name_the_rule(settings, rule):
    with pytest.raises(SpecError, match=rule):
        open_source(f"uma:{settings}")


def test_without_sionna_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(tr38901, "find_spec", lambda name: None)
    with pytest.raises(csilink.ChannelError, match=r"pip install '\.\[sionna\]'"):
        open_source("uma")


def test_rows_are_resource_blocks_of_the_given_spacing():
    narrow = read_drop("cdl-c:bandwidth=20,subcarrier_spacing=15")  # 106 rows, with DC at 53
    wide = read_drop("cdl-c:bandwidth=20,subcarrier_spacing=30")  # 51 rows, with DC at 25
    assert_allclose(wide, narrow[:, :, 3:104:2], atol=1e-4)


def test_version_reaches_sionna_the_layout_and_the_content_hash():
    old, new = open_source("uma:version=16.1"), open_source("uma")
    assert "V16.1" in old.layout
    assert "V19.2" in new.layout
    assert old.compute_content_hash() != new.compute_content_hash()
    assert new.compute_content_hash() == open_source("uma:subband_size=4").compute_content_hash()
    assert compute_nmse(read_drop("uma"), read_drop("uma:version=16.1")).min() > 0.01


def test_a_drop_is_four_sequences_from_one_run_of_sionna():
    source = open_source("umi")
    tr38901._generate_paths.cache_clear()
    sequences = np.array([list(source.sequence(index, 0, 2)) for index in range(4, 8)])
    assert tr38901._generate_paths.cache_info().misses == 1
    assert_array_equal(sequences.swapaxes(0, 1), read_drop("umi", drop=1))
    assert np.linalg.matrix_rank(sequences.reshape(4, -1)) == 4


def test_array_errors_scale_each_port():
    gains = read_drop("cdl-a:gain_error=3") / read_drop("cdl-a")
    assert_allclose(gains, np.broadcast_to(gains[0, 0, 0], gains.shape), rtol=1e-4)
    assert np.std(20 * np.log10(abs(gains[0, 0, 0]))) == pytest.approx(3, rel=0.4)


def test_threads_draw_the_same_channels_as_one_thread():
    expected = [read_drop("uma", drop) for drop in range(6)]
    tr38901._generate_paths.cache_clear()
    with ThreadPoolExecutor(6) as pool:
        assert_array_equal(list(pool.map(lambda drop: read_drop("uma", drop), range(6))), expected)


def test_the_callers_sionna_and_torch_state_is_neither_used_nor_changed(monkeypatch):
    import torch
    from sionna.phy import config

    def draw_numbers():
        return torch.rand(1), torch.rand(1, generator=config.torch_rng()), config.np_rng.random()

    expected_drop = read_drop("uma", seed=9)
    tr38901._generate_paths.cache_clear()
    monkeypatch.setattr(config, "precision", "double")
    monkeypatch.setattr(config, "seed", 3)
    expected_numbers = [draw_numbers(), draw_numbers()]
    config.seed = 3
    assert draw_numbers() == expected_numbers[0]
    with torch.device("meta"):  # as a GPU would be, it is not where the channels may be drawn
        assert_array_equal(read_drop("uma", seed=9), expected_drop)
    assert draw_numbers() == expected_numbers[1]
    assert (config.seed, config.precision) == (3, "double")


def test_the_first_import_of_sionna_leaves_the_torch_seed():
    program = (
        "import csilink, torch\n"
        "state = torch.manual_seed(1).get_state()\n"
        "next(csilink.open_source('cdl-a').sequence(0, 0, 1))\n"
        "assert torch.equal(torch.get_rng_state(), state)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_codebook_scores_the_same_on_a_generated_file_as_on_its_source(tmp_path, capsys):
    source = "uma:version=16.1,subband_size=8"
    size = ("--count", 2, "--slots", 2, "--seed", 0)
    run_in_process(capsys, "generate", "--channel", source, *size, "--out", tmp_path / "h.npz")
    on_source = csilink.evaluate("etype2", source, count=2, slots=2, workers=1)
    on_file = csilink.evaluate("etype2", tmp_path / "h.npz", workers=1)
    assert_array_equal(on_file.slots["sgcs"], on_source.slots["sgcs"])
    assert "V16.1" in open_source(tmp_path / "h.npz").layout
