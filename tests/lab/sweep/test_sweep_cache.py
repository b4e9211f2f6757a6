"""A sweep reuses a result only if nothing that it depends on has changed."""

import dataclasses
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from sweep_helpers import NO_PLOTS, format_plugin, run_sweep_text

import csilink
from csilink.channels.generated import GeneratedSource
from csilink.codecs import registry
from csilink.codecs.bundle import find_bundle
from csilink_lab.sweep import cache_keys, run
from harness import generate_channels

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SAMPLE = NO_PLOTS + 'channels = "outdoor"\ncount = 2\nslots = 2\n'
BUILT_IN = SAMPLE + 'codecs = "markovnet"\n'
PLUGIN = SAMPLE + 'codecs = ["scaled:entries=1024", "markovnet"]\n'


def run_and_record(directory, text, **options):
    """Return the first row's NMSE, and the specs that were computed."""
    computed = set()
    run_task = run.run_task

    def record_task(evaluations, task):
        computed.update(evaluations[i].codecs[0].spec.split(":")[0] for i in task.point_indices)
        return run_task(evaluations, task)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(run, "run_task", record_task)
        return float(run_sweep_text(directory, text, **options)[0]["nmse_db"]), computed


def run_isolated(directory, text):
    """As `run_and_record`, in a child process, which imports plugins and reads models anew."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, prepare_child, (directory,)) as pool:
        return pool.submit(run_and_record, directory, text).result()


def prepare_child(directory):
    sys.dont_write_bytecode = True
    sys.path.append(str(directory / "site"))
    registry._find_entry_points.cache_clear()


def replace_keeping_time(path, write_file):
    status = path.stat()
    write_file()
    assert path.stat().st_size == status.st_size
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_only_new_points_are_computed_unless_forced(tmp_path):
    nmse_db, _ = run_and_record(tmp_path, BUILT_IN)
    text = SAMPLE + 'codecs = ["markovnet", "csinet"]'
    assert run_and_record(tmp_path, text) == (nmse_db, {"csinet"})
    assert run_and_record(tmp_path, text) == (nmse_db, set())
    assert run_and_record(tmp_path, text, force=True) == (nmse_db, {"markovnet", "csinet"})


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (cache_keys, "list_library_versions", {"numpy": "0"}),
        (cache_keys, "hash_own_code", "edited"),
    ],
)
def test_changed_environment_is_computed_again(tmp_path, monkeypatch, owner, name, value):
    run_and_record(tmp_path, BUILT_IN)
    monkeypatch.setattr(owner, name, lambda: value)
    assert run_and_record(tmp_path, BUILT_IN)[1] == {"markovnet"}


def test_source_without_content_hash_is_never_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(GeneratedSource, "compute_content_hash", lambda _: None)
    assert [run_and_record(tmp_path, BUILT_IN)[1] for _ in range(2)] == [{"markovnet"}] * 2


def test_channel_file_of_equal_size_and_time_is_read_again(tmp_path):
    path = tmp_path / "h.npy"
    np.save(path, generate_channels("outdoor", 2, 2))
    text = BUILT_IN.replace('"outdoor"', '{ source = "h.npy", axes = "sequence,slot,delay,angle" }')
    first_nmse_db, _ = run_isolated(tmp_path, text)
    replace_keeping_time(path, lambda: np.save(path, generate_channels("outdoor", 2, 2, seed=1)))
    assert run_isolated(tmp_path, text)[0] != first_nmse_db


def test_replaced_model_is_computed_again(tmp_path):
    text = SAMPLE + 'codecs = "markovnet-cnn:model=m.safetensors"'
    results = []
    for name in ("outdoor", "indoor"):
        find_bundle("markovnet-cnn", name).save(tmp_path / "m.safetensors")
        results.append(run_isolated(tmp_path, text)[0])
    assert results[0] != results[1]


# Each keeps the decoder's gain in another place. The computed names hide the files from a scan.
GAIN_LOCATIONS = {
    "own code": {"gain": "GAIN"},
    "imported module": {"header": "import gains", "gain": "gains.VALUE"},
    "module variable": {"header": "W = np.load(WEIGHTS + '.npy')", "gain": "W"},
    "attribute": {"constructor": "self.w = np.load(WEIGHTS + '.npy')", "gain": "self.w"},
    "read by native code in each call": {
        "header": "from safetensors.numpy import load_file",
        "gain": "load_file(WEIGHTS + '.safetensors')['w']",
    },
}


@pytest.mark.parametrize("is_installed", [False, True], ids=["file", "installed"])
@pytest.mark.parametrize("location", GAIN_LOCATIONS)
def test_changed_plugin_code_or_weights_are_computed_again(tmp_path, location, is_installed):
    site = tmp_path / "site"
    metadata = site / "scaled-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: scaled\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[csilink.codecs]\nscaled = scaled:FAMILY\n")
    if not is_installed:
        shutil.rmtree(metadata)
    text = PLUGIN if is_installed else PLUGIN + 'plugins = "site/scaled.py"'

    def write_plugin(gain):
        source = format_plugin(**GAIN_LOCATIONS[location], is_installed=is_installed)
        source = source.replace("GAIN", str(gain)).replace("WEIGHTS", repr(str(tmp_path / "w")))
        (site / "scaled.py").write_text(source)
        (site / "gains.py").write_text(f"VALUE = {gain}")
        np.save(tmp_path / "w.npy", gain)
        save_file({"w": np.array([gain])}, tmp_path / "w.safetensors")

    write_plugin(0.9)
    assert run_isolated(tmp_path, text) == (pytest.approx(-20), {"scaled", "markovnet"})
    assert run_isolated(tmp_path, text) == (pytest.approx(-20), set())
    write_plugin(0.99)
    assert run_isolated(tmp_path, text) == (pytest.approx(-40), {"scaled"})


def test_plugin_that_cannot_be_hashed_is_never_cached(tmp_path):
    source = format_plugin(0.9, "import threading", "self.lock = threading.Lock()")
    (tmp_path / "p.py").write_text(source)
    run_isolated(tmp_path, PLUGIN + 'plugins = "p.py"')
    assert run_isolated(tmp_path, PLUGIN + 'plugins = "p.py"') == (pytest.approx(-20), {"scaled"})


@pytest.mark.parametrize(
    ("client_values", "cause"),
    [({"code_hash": "edited"}, "other csilink code"), ({"fingerprints": ["0"]}, "other weights")],
)
def test_worker_refuses_a_job_for_other_code_or_weights(tmp_path, client_values, cause):
    (tmp_path / "s.toml").write_text(BUILT_IN)
    job = dataclasses.replace(run._SweepRun(tmp_path / "s.toml", ()).job, **client_values)
    with pytest.raises(csilink.CsilinkError, match=cause):
        job.load_evaluations()
