import numpy as np
import pytest

from csilink.link.gnb_session import Reception
from csilink.metrics.batch import ScoringKey
from csilink.metrics.slots import MetricAccumulator, compute_metrics

LAYER_AXES = ("layer", "subband", "port")


def make_reception(ground_truth, reconstruction, **changes):
    fields = {
        "slot": 0,
        "kind": "key",
        "bits": 10,
        "uci_bits": 21,
        "wire_bytes": 5,
        "in_sync": True,
        "reconstruction": np.array(reconstruction, complex),
        "ground_truth": np.array(ground_truth, complex),
        "has_csi": True,
        "is_delivered": True,
        "is_warmup": False,
        "reported_metrics": {},
    }
    return Reception(**fields | changes)


def summarize_receptions(receptions, key):
    return MetricAccumulator().add_slots(compute_metrics(receptions, key)).get_summary()


def test_ratios_are_averaged_before_they_become_db():
    key = ScoringKey((1, 2), ("subcarrier", "antenna"))
    summary = summarize_receptions(
        [
            make_reception([[1, 0]], [[0.9, 0]]),
            make_reception([[1, 0]], [[0, 0]], kind="lost", is_delivered=False, bits=30),
            make_reception([[1, 0]], [[0, 0]], kind="idle", has_csi=False, bits=0),
            make_reception([[1, 0]], [[0, 0]], is_warmup=True, bits=999),
        ],
        key,
    )
    assert summary["nmse_db"] == pytest.approx(10 * np.log10(1.01 / 2))
    assert summary["nmse_db_delivered"] == pytest.approx(-20)
    assert (summary["slots"], summary["loss"], summary["most_bits"]) == (3, 0.5, 30)


def test_joint_channel_has_one_nmse_without_null_subcarriers():
    key = ScoringKey((2, 2, 1), ("rx", "subcarrier", "antenna"), null_subcarriers=(1,))
    reception = make_reception([[[3], [0]], [[1], [0]]], [[[3], [7]], [[0], [7]]])
    assert summarize_receptions([reception], key)["nmse_db"] == pytest.approx(-10)


@pytest.mark.parametrize(("auto_rank", "expected"), [(False, [0.5, 0]), (True, [0.5])])
def test_sgcs_is_the_mean_over_the_reported_layers(auto_rank, expected):
    key = ScoringKey((2, 1, 2), LAYER_AXES, auto_rank=auto_rank)
    reception = make_reception([[[1, 0]], [[0, 1]]], [[[1j, 1]], [[0, 0]]])
    summary = summarize_receptions([reception], key)
    assert summary["sgcs_by_layer"] == pytest.approx(expected)
    assert summary["sgcs"] == pytest.approx(np.mean(expected))
    assert (summary["rank"], summary["nmse_db"]) == (len(expected), None)
