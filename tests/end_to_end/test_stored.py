"""What users stored with a release opens whole in every later one. Never rewrite these samples."""

import shutil

import numpy as np
import pytest

import csilink
from csilink.channels.catalog import open_source
from harness import ROOT, compute_nmse, run_closed_loop, to_mean_db

STORED = ROOT / "tests/data/stored"


def test_channel_file_version_1():
    source = open_source(str(STORED / "channels-1.npz"))
    assert (
        source.resolve_sequence_count(None, 0),
        source.slots,
        source.shape,
        source.interval_ms,
    ) == (
        2,
        3,
        (4, 4),
        40,
    )
    with np.load(STORED / "channels-1.npz") as file:
        np.testing.assert_array_equal(list(source.sequence(1)), file["h"][1])


def test_model_bundle_version_1():
    spec = f"markovnet:ratio=4,model={STORED / 'model-1.safetensors'}"
    assert csilink.load_codec(spec, (4, 4)).fingerprint == "6bb6f56a6823c7b2"
    with np.load(STORED / "channels-1.npz") as file:
        assert to_mean_db(
            compute_nmse(file["h"], run_closed_loop(spec, file["h"])[1])
        ) == pytest.approx(-15.59, abs=0.05)


def test_database_version_1(processes):
    shutil.copy(STORED / "metrics-1.sqlite", processes.directory)
    gnb = processes.start_gnb("--db", "metrics-1.sqlite")
    summary, slots = gnb.get_json("ues/sample"), gnb.get_slots("sample")
    assert (summary["slots"], summary["codec"], len(slots)) == (70, "conditional:nmse=-17", 70)
    assert summary["payload_bits"] == pytest.approx(
        np.mean([slot["payload_bits"] for slot in slots])
    )
    assert (
        sum(gnb.get_json("ues/sample/series", points=1)["lost"]) == round(70 * summary["loss"]) > 0
    )
    assert gnb.get_json("ues/sample/heatmaps")["slot"] == 69
