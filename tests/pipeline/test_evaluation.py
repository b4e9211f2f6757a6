"""`csilink.evaluate`."""

import numpy as np
import pandas
import pytest

import csilink
from csilink import parallel
from csilink.channels.source import Source
from harness import compute_nmse, generate_channels, run_closed_loop, to_mean_db

AXES = "sequence,slot,delay,angle"
H = generate_channels("outdoor", 4, 10)


@pytest.mark.parametrize("spec", ["conditional", "markovnet", "csinet"])
def test_results_equal_those_of_the_bare_codec(spec):
    bits, reconstruction = run_closed_loop(spec, H)
    results = csilink.evaluate([spec, csilink.load_codec(spec)], H, axes=AXES)
    assert results.slots.payload_bits.tolist() == bits.ravel().tolist() * 2
    assert results.summary.payload_bits.tolist() == pytest.approx([bits.mean()] * 2)
    expected_nmse = to_mean_db(compute_nmse(H, reconstruction))
    assert results.summary.nmse_db.tolist() == pytest.approx([expected_nmse] * 2, abs=1e-6)
    assert results.summary.most_bits[0] == bits.max()


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_SECONDS", 0)
    options = {"count": 30, "loss": 0.2, "snr": 20, "delay": 1}
    serial, forked = (csilink.evaluate("conditional", workers=n, **options) for n in (1, 3))
    assert serial.get_summary_rows() == forked.get_summary_rows()
    pandas.testing.assert_frame_equal(serial.slots, forked.slots)


def test_error_in_a_worker_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_SECONDS", 0)
    h = np.tile(H, (8, 1, 1, 1)).astype(complex)
    h[-1] *= 1e35
    with pytest.raises(csilink.ChannelError, match="rescale"):
        csilink.evaluate("conditional", h, axes=AXES, workers=2)


def test_warmup_slots_are_coded_but_not_summarised():
    whole, warmed = (csilink.evaluate("conditional", H, axes=AXES, warmup=n) for n in (0, 3))
    assert warmed.slots.payload_bits.tolist() == whole.slots.payload_bits.tolist()
    later = whole.slots[whole.slots.slot >= 3]
    assert warmed.summary.slots[0] == len(later) == warmed.slots.in_summary.sum()
    assert warmed.summary.payload_bits[0] == pytest.approx(later.payload_bits.mean())


def test_all_zero_sequences_are_counted_and_left_out():
    [expected] = csilink.evaluate("conditional", H, axes=AXES).get_summary_rows()
    padded = np.concatenate([H, np.zeros_like(H[:3])])
    [row] = csilink.evaluate("conditional", padded, axes=AXES).get_summary_rows()
    assert (row["sequences"], row["zero_sequences"]) == (4, 3)
    assert (row["payload_bits"], row["slots"]) == (expected["payload_bits"], 40)


def test_results_state_their_settings():
    results = csilink.evaluate({"mine": "markovnet"}, count=1, loss=0.25, delay="80ms")
    [row] = results.get_summary_rows()
    expected = {"channel": "outdoor", "loss": 0.25, "delay": 2, "recovery": "nack", "seed": 0}
    assert expected.items() <= row["settings"].items()
    assert row["codec"] == "mine"
    assert list(results.summary) == list(row)


def test_source_subclass_of_the_release_runs_unchanged():
    class TwoAntennaSource(Source):
        name = layout = "mine"
        shape = (32, 32)
        axes = ("delay", "angle")
        drops = 2
        receivers = 2
        slots = 10

        def blocks(self, drop, seed, slots):
            yield H[2 * drop : 2 * drop + 2, :slots].swapaxes(0, 1)

    slots = csilink.evaluate("conditional", TwoAntennaSource()).slots
    assert slots.payload_bits.tolist() == run_closed_loop("conditional", H)[0].ravel().tolist()


def test_codec_object_of_another_shape_is_refused():
    with pytest.raises(csilink.ShapeError, match="16 x 32"):
        csilink.evaluate(csilink.load_codec("conditional", (16, 32)), count=1)
