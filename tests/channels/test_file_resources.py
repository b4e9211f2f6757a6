"""Files cost the memory, descriptors and reads that the job needs, and no more."""

import os
import pickle
import resource
import tracemalloc

import numpy as np
import pytest
from channel_files import (
    FREQUENCY_AXES,
    RESPONSE,
    SINGLE_ARRAY_WRITERS,
    draw_noise,
    read_sequences,
)
from numpy.testing import assert_array_equal

from csilink import ChannelError, open_source


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def count_descriptors():
    return len(os.listdir("/dev/fd"))


def test_a_native_file_is_read_lazily(tmp_path):
    h = np.tile(RESPONSE.astype(np.complex64), (100, 1, 1, 1))
    np.savez(path := tmp_path / "h.npz", h=h, axes="sequence,slot,delay,angle")
    assert measure_peak_bytes(lambda: list(open_source(path).sequence(399))) < h.nbytes / 20


@pytest.mark.parametrize("container", SINGLE_ARRAY_WRITERS)
def test_a_pickled_source_is_small_and_does_not_reload_its_file(tmp_path, container, monkeypatch):
    h = np.tile(draw_noise(1, 20, 64, 64), (12, 1, 1, 1))
    h[:, :, 5] = 0
    SINGLE_ARRAY_WRITERS[container](tmp_path / container, x=h)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(open_source(container, axes=FREQUENCY_AXES))
    assert len(pickled) < 5000
    monkeypatch.chdir(tmp_path.parent)
    assert measure_peak_bytes(lambda: list(pickle.loads(pickled).sequence(11))) < h.nbytes / 4
    assert pickle.loads(pickled).null_subcarriers == (5,)
    assert_array_equal(read_sequences(pickle.loads(pickled)), h)


def test_a_replaced_file_of_the_same_size_and_time_is_read_and_hashed_anew(tmp_path):
    path = tmp_path / "v5.mat"
    hashes = set()
    for h in (RESPONSE, -RESPONSE):
        SINGLE_ARRAY_WRITERS[path.name](path, x=h)
        os.utime(path, (0, 0))
        assert_array_equal(read_sequences(path, axes=FREQUENCY_AXES), h)
        for origin in (path, h):
            for options in ({}, {"slot_interval": 2}):
                hashes.add(
                    open_source(origin, None, FREQUENCY_AXES, **options).compute_content_hash()
                )
    assert len(hashes) == 8


def test_a_file_that_is_replaced_during_a_run_is_refused(tmp_path):
    np.savez(path := tmp_path / "h.npz", h=RESPONSE.repeat(4, 0), axes=FREQUENCY_AXES)
    source = open_source(path)
    np.savez(path, axes=FREQUENCY_AXES, h=RESPONSE[:3])
    with pytest.raises(ChannelError, match="changed while it was being read"):
        read_sequences(source)


@pytest.mark.parametrize("container", ["file.npy", "file.npz", "file.h5"])
def test_descriptors_do_not_grow_with_the_number_of_files(tmp_path, container):
    h = draw_noise(2, 60, 4, 2)
    counts = []
    for slot_count in (10, 60):
        (directory := tmp_path / str(slot_count)).mkdir()
        for slot in range(slot_count):
            SINGLE_ARRAY_WRITERS[container](directory / f"{slot}{container}", x=h[:, slot])
        baseline = count_descriptors()
        source = open_source(directory, axes="sequence,delay,angle")
        assert_array_equal(read_sequences(source), h[:, :slot_count])
        counts.append(count_descriptors() - baseline)
        del source
    assert counts[1] <= counts[0] <= 10


def test_exhausted_descriptors_are_not_blamed_on_the_file(tmp_path):
    np.save(path := tmp_path / "h.npy", RESPONSE)
    open_source(path, axes=FREQUENCY_AXES)  # so that all modules are imported
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(ChannelError) as error:
            open_source(path, axes=FREQUENCY_AXES)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert str(error.value) == f"cannot read {path}: Too many open files"
