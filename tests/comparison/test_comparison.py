import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import csilink
from csilink.comparison.tables import escape_latex, format_latex_table, format_markdown_table
from csilink.csi.quantity import Quantity
from csilink.metrics.slots import MetricAccumulator
from csilink.results import Results, SequenceResult


def make_results(codecs, sequences_per_drop=1, specs=(), **settings):
    """Make results from each label's values by column, with one slot for each sequence."""
    all_sequences = []
    for columns in codecs.values():
        arrays = np.broadcast_arrays(*(np.atleast_1d(values) for values in columns.values()))
        sequences = []
        for index, values in enumerate(zip(*arrays, strict=True)):
            totals = dict(zip(columns, map(float, values), strict=True))
            metrics = MetricAccumulator(1, totals, dict.fromkeys(columns, 1))
            sequences.append(SequenceResult(index, index // sequences_per_drop, metrics, False))
        all_sequences.append(sequences)
    return Results(list(codecs), all_sequences, Quantity.CHANNEL, settings, specs)


def make_point(bits, nmse_db, drop_factors=(1, 1, 1)):
    return {"bits": bits, "nmse": 10 ** (nmse_db / 10) * np.array(drop_factors)}


def get_row(frame, codec):
    [row] = frame[frame.codec == codec].to_dict("records")
    return row


def get_curves(comparison):
    return {curve.name: [point.label for point in curve.points] for curve in comparison.curves}


def test_interpolation_is_linear_in_log_bits_and_paired():
    factors = (0.2, 1, 1.8)  # common to all codecs, so the gain has no uncertainty
    codecs = {
        "mine": make_point(200, -12, factors),
        "base:size=1": make_point(100, -10, factors),
        "base:size=4": make_point(400, -20, factors),
    }
    comparison = make_results(codecs).compare()
    row = get_row(comparison.equal_bits, "base")
    assert (row["payload_bits"], row["nmse_db"]) == pytest.approx((200, -15))
    assert row["nmse_db_high"] - row["nmse_db_low"] > 10
    assert (row["gain_low"], row["gain"], row["gain_high"]) == pytest.approx((3, 3, 3))
    row = get_row(comparison.equal_accuracy, "base")
    assert row["payload_bits"] == pytest.approx(100 * 4**0.2)
    assert row["bit_ratio"] == pytest.approx(4**0.2 / 2)


def test_target_outside_curve_is_not_extrapolated():
    codecs = {"mine": make_point(50, -30), "b:n=1": make_point(100, -10)}
    comparison = make_results(codecs | {"b:n=4": make_point(400, -20)}).compare()
    row = get_row(comparison.equal_bits, "b")
    assert math.isnan(row["nmse_db"])
    assert row["note"] == "measured only at 100.0 to 400.0 bits"
    assert math.isnan(get_row(comparison.equal_accuracy, "b")["bit_ratio"])
    assert "measured only at -20.00 to -10.00 dB" in comparison.to_markdown()


def test_explicit_targets_use_pareto_front_and_include_its_ends():
    codecs = {
        "a:n=1": make_point(100, -10),
        "a:n=2": make_point(210, -5),  # dominated
        "a:n=3": make_point(400, -20),
        "b": make_point(100, -11),
    }
    comparison = make_results(codecs).compare(at_bits=[100, 200, 400], at_accuracy=-15)
    frame = comparison.equal_bits
    assert list(frame[frame.codec == "a"].nmse_db) == pytest.approx([-10, -15, -20])
    assert list(frame[frame.codec == "b"].gain) == pytest.approx([1, np.nan, np.nan], nan_ok=True)
    assert get_row(comparison.equal_accuracy, "a")["payload_bits"] == pytest.approx(200)


def test_curves_follow_whichever_option_sets_the_rate():
    rates = {
        "net:width=8,depth=1": 80,
        "net:width=8,depth=2": 90,
        "net:width=32,depth=1": 320,
        "net:width=32,depth=2": 330,
        "x:target=-5": 10,
        "x": 20,
        "x:limit=64": 64,
        "x:limit=96": 96,
        "y:seed=1": 50,
        "y:seed=2": 50,
        "Ours: large": 70,
        "Ours, small": 30,
    }
    specs = ["x:target=-17" if label == "x" else label for label in rates]
    results = make_results({k: make_point(v, -v / 10) for k, v in rates.items()}, specs=specs)
    assert get_curves(results.compare(curves={"Ours": ["Ours: large", "Ours, small"]})) == {
        "net:depth=1": ["net:width=8,depth=1", "net:width=32,depth=1"],
        "net:depth=2": ["net:width=8,depth=2", "net:width=32,depth=2"],
        "x by target": ["x:target=-5", "x"],
        "x by limit": ["x:limit=64", "x:limit=96"],
        "y:seed=1": ["y:seed=1"],
        "y:seed=2": ["y:seed=2"],
        "Ours": ["Ours: large", "Ours, small"],
    }


def test_results_with_different_settings_are_separate_curves():
    runs = [make_results({"a": make_point(9, -9)}, loss=0.1, report_period=n) for n in (1, 4)]
    comparison = csilink.compare_codecs(runs)
    assert list(get_curves(comparison)) == ["a, report_period 1 slot", "a, report_period 4 slots"]
    assert comparison.title == "10% loss"


def test_interval_is_students_over_drops_not_antennas():
    by_drop = np.array([0.5, 0.55, 0.62, 0.58, 0.47])
    results = make_results({"a": {"bits": 9, "sgcs": by_drop.repeat(4)}}, sequences_per_drop=4)
    row = get_row(results.compare().points, "a")
    expected = stats.t.interval(0.95, 4, by_drop.mean(), stats.sem(by_drop))
    assert (row["sgcs_low"], row["sgcs_high"]) == pytest.approx(expected)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=5))
def test_interval_stays_within_metric_range(values):
    comparison = make_results({"a": {"bits": 9, "sgcs": values}}).compare()
    estimate = comparison.curves[0].points[0].estimate_metric("sgcs")
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_interval_of_interpolated_gain_has_nominal_coverage():
    rng = np.random.default_rng(0)
    trial_count = 300
    covered_count = 0
    for _ in range(trial_count):
        difficulty = rng.normal(0, 0.03, 12)
        codecs = {
            label: {
                "bits": bits * (1 + rng.normal(0, 0.1, 12)),
                "sgcs": sgcs + difficulty + rng.normal(0, 0.01, 12),
            }
            for label, bits, sgcs in (("a", 200, 0.65), ("b:n=1", 100, 0.6), ("b:n=4", 400, 0.8))
        }
        row = make_results(codecs).compare().list_rows(is_equal_bits=True)[1]
        covered_count += row["gain_low"] <= 0.05 <= row["gain_high"]
    assert 0.92 <= covered_count / trial_count <= 0.98


def test_single_drop_looks_uncertain():
    results = make_results({"a": {"bits": 9, "sgcs": [0.5, 0.6]}}, sequences_per_drop=2)
    comparison = results.compare()
    assert "0.550 [?]" in comparison.to_markdown()
    figure = comparison.plot()
    assert "no interval (one drop)" in [text.get_text() for text in figure.legends[0].texts]
    assert ":" in [line.get_linestyle() for line in figure.axes[0].lines]


def test_tables_escape_text():
    rows = [{"a_b": "[x](y) | <b>\n*z* _i_"}]
    assert format_markdown_table(rows).splitlines()[::2] == [
        "| a_b |",
        r"| [x\](y) \| \<b\> \*z\* \_i\_ |",
    ]
    assert escape_latex(r"\input{a_b} & 5% -3") == r"\textbackslash{}input\{a\_b\} \& 5\% $-$3"
    assert r"{[}x](y)" in format_latex_table(rows, "caption")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": "b"}, "nor one of the curves 'a'"),
        ({"rate": "bits"}, "uci_bits"),
        ({"accuracy": "sgcs"}, "no codec has"),
        ({"at_bits": [0]}, "at_bits"),
        ({"curves": {"c": ["b"]}}, "not a codec"),
    ],
)
def test_invalid_option_names_its_cause(options, cause):
    with pytest.raises(csilink.SpecError, match=cause):
        make_results({"a": make_point(9, -9)}).compare(**options)


def test_evaluation_is_compared_and_saved(tmp_path):
    codecs = ["markovnet:ratio=32", "conditional:nmse=-5", "conditional"]
    results = csilink.evaluate(codecs, "outdoor", count=4, slots=5, loss=0.1, workers=1)
    comparison = results.compare(rate="uci_bits")
    for name in ("uci_bits", "nmse_db"):
        assert list(comparison.points[name]) == pytest.approx(list(results.summary[name]))
    assert get_row(comparison.equal_accuracy, "conditional")["bit_ratio_high"] < 0.5
    assert sorted(comparison.save(tmp_path)) == sorted(tmp_path.iterdir())
    assert (tmp_path / "comparison.pdf").read_bytes().startswith(b"%PDF")
    assert r"outdoor, 10\% loss" in (tmp_path / "comparison.tex").read_text()
