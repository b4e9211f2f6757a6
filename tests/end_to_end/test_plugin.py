"""A user's own codec, from the example's entry point to the live link."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import csilink
from csilink.arrays import LAYER_SUBBAND_PORT, SUBBAND_PORT
from csilink.codecs import registry
from csilink.codecs.plugins import load_plugins
from harness import ROOT, generate_channels, get_error_line, run_closed_loop, run_command, run_eval

sys.path.insert(0, str(ROOT / "examples/plugin"))
from csilink_largest import Largest, Options


def test_installed_codec_runs_offline_and_live(processes):
    site = processes.directory / "site"
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plugin"], check=True
    )
    assert "entries" in run_command("codecs", PYTHONPATH=site).stdout
    assert "conforms" in run_command("codecs", "--check", "largest", PYTHONPATH=site).stdout
    arguments = ("--codec", "largest:entries=40", "--slots", 50, "--loss", 0.2, "--ack-delay", 1)
    [offline] = run_eval("--count", 1, *arguments, PYTHONPATH=site)
    gnb = processes.start_gnb(PYTHONPATH=site)
    gnb.run_ue("a", *arguments, PYTHONPATH=site)
    assert gnb.get_summary("a")["nmse_db"] == pytest.approx(offline["nmse_db"])
    assert offline["nmse_db"] < -5


class KeepsState(Largest):
    previous = 0

    def decode(self, payload, state):
        self.previous = super().decode(payload, state + 0.01 * self.previous)[0]
        return self.previous, self.previous


class ChangesState(Largest):
    def decode(self, payload, state):
        state[:] = super().decode(payload, state)[0]
        return state.copy(), state


class Undercounts(Largest):
    def encode(self, h, state):
        report = super().encode(h, state)
        return csilink.Report(report.payload, report.bits - 8, report.key)


class HidesBits(Largest):
    """Sends a sign in the padding of its last byte."""

    def encode(self, h, state):
        report = super().encode(h, state)
        payload = report.payload[:-1] + bytes([report.payload[-1] | 1])
        return csilink.Report(payload, report.bits, report.key)

    def decode(self, payload, state):
        h, state = super().decode(payload, state)
        return h * (-1) ** (1 + payload[(1 + 75 * self.entries) // 8] % 2), state


class UsesLength(Largest):
    def decode(self, payload, state):
        h, state = super().decode(payload, state)
        return h * len(payload), state


class LeaksTheChannel(Largest):
    def encode(self, h, state):
        LeaksTheChannel.leaked_channel = np.array(h)
        return super().encode(h, state)

    def decode(self, payload, state):
        return self.leaked_channel, super().decode(payload, state)[1]


@pytest.mark.parametrize(
    ("codec_class", "rule"),
    [
        (KeepsState, "outside the state value"),
        (LeaksTheChannel, "outside the state value"),
        (ChangesState, "in place"),
        (Undercounts, "not counted"),
        (HidesBits, "not counted"),
        (UsesLength, "not counted"),
    ],
)
def test_conformance_check_names_the_broken_rule(codec_class, rule):
    csilink.register_codec("broken", csilink.Family("", codec_class, Options))
    for codec in ("broken", csilink.load_codec("broken")):
        with pytest.raises(csilink.ConformanceError, match=rule):
            csilink.check_codec(codec)


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered_families", {})


@pytest.fixture
def plugin_path(tmp_path):
    """The example plugin exactly as it was released, and a file that registers it."""
    shutil.copy(ROOT / "tests/data/stored/plugin_release_1.py", tmp_path)
    path = tmp_path / "my plugin.py"
    path.write_text(
        "import csilink\nfrom plugin_release_1 import FAMILY\n"
        "csilink.register_codec('released', FAMILY)\n"
    )
    return path


def test_released_plugin_runs_from_a_file(plugin_path):
    assert (
        "conforms" in run_command("codecs", "--check", "released", "--plugin", plugin_path).stdout
    )
    [row] = run_eval("--plugin", plugin_path, "--codec", "released", "--count", 1, "--delay", 1)
    assert row["most_bits"] == 1 + 16 * (11 + 64) + 1
    assert "--plugin" in get_error_line("eval", "--codec", "released")


def test_failing_plugin_names_its_line(tmp_path):
    (path := tmp_path / "p.py").write_text("import csilink\ncsilink.register_codec('type1', 1)\n")
    with pytest.raises(csilink.SpecError, match="line 2: type1 is a built-in codec"):
        csilink.evaluate("conditional", plugin=path)


def test_option_named_panel_does_not_select_precoders():
    class PanelOptions(Options):
        panel: str = "a"

    csilink.register_codec("paneled", csilink.Family("", Largest, PanelOptions))
    assert csilink.evaluate("paneled:panel=b", count=1).quantity == "channel"


def test_rank_1_plugin_codes_each_layer_with_its_own_state(plugin_path):
    load_plugins(plugin_path)
    h = generate_channels("outdoor", 3, 5)[:, :, :13]
    layer_bits, layers = run_closed_loop("released", h, SUBBAND_PORT)
    bits, precoders = run_closed_loop("released", h.swapaxes(0, 1)[None], LAYER_SUBBAND_PORT)
    np.testing.assert_array_equal(precoders[0].swapaxes(0, 1), layers)
    assert (bits[0] == layer_bits.sum(axis=0) + 2 * 15).all()  # two length fields
    assert csilink.check_codec("released", axes=LAYER_SUBBAND_PORT) is None


def test_rank_1_plugin_carries_a_variable_rank(plugin_path):
    load_plugins(plugin_path)
    codec = csilink.load_codec("released", (4, 13, 32), LAYER_SUBBAND_PORT, auto_rank=True)
    state = codec.initial_state()
    for rank in (2, 4, 1, 3):
        h = generate_channels("outdoor", 1, 4)[0, :, :13]
        h[rank:] = 0
        precoders, state = codec.decode(codec.encode(h, state).payload, state)
        assert precoders.any(axis=(1, 2)).tolist() == [layer < rank for layer in range(4)]
