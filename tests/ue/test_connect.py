"""`csilink_ue.connect`, against a real gNB."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

import csilink
from csilink_ue import GnbUnavailableError, RefusedError, connect
from harness import ROOT, compute_nmse, generate_channels, make_environment

CHANNELS = generate_channels("outdoor", 4, 24)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("delay,angle", {"loss": 0.2, "delay": 2, "warmup": 4}),
        ("delay,angle", {"snr": 20, "report_period": 3, "predictor": "ar"}),
        ("rx,delay,angle", {"joint_rx": True, "loss": 0.2}),
        ("rx,delay,angle", {"rank": 2, "loss": 0.2}),
        ("rx,delay,angle", {"rank": "auto", "codec": "type1"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("truth", [True, False])
def test_results_equal_offline_evaluation(gnb, axes, options, truth):
    h = CHANNELS.swapaxes(0, 1) if "rx" in axes else CHANNELS[0]
    options = dict(options)
    codec = options.pop("codec", "conditional")
    with connect(
        gnb.grpc, ue_id="car", codec=codec, shape=h.shape[1:], axes=axes, truth=truth, **options
    ) as ue:
        results = [ue.send(matrix) for matrix in h]
    expected = csilink.evaluate(codec, h, axes=f"slot,{axes}", workers=1, **options)
    assert [result.payload_bits for result in results] == list(expected.slots["payload_bits"])
    assert [result.kind for result in results] == list(expected.slots["kind"])
    [expected_summary] = expected.get_summary_rows()
    summary = gnb.get_summary("car")
    assert summary["quantity"] == expected_summary["quantity"]
    for name in ("slots", "payload_bits", "uci_bits", "nmse_db", "sgcs_by_layer", "rank", "loss"):
        assert summary[name] == pytest.approx(expected_summary[name]), name


def test_h_hat_is_the_csi_of_the_gnb(gnb):
    buffer = np.empty((32, 32), np.complex64)
    reconstructions = []
    with connect(gnb.grpc, ue_id="reuse", codec="markovnet", loss=0.3) as ue:
        for h in CHANNELS[0]:
            buffer[:] = h
            result = ue.send(buffer)
            reconstructions.append(result.h_hat.copy())
            result.h_hat[:] = 0
    expected = 10 * np.log10(compute_nmse(CHANNELS[0], np.array(reconstructions)))
    assert [slot["nmse_db"] for slot in gnb.get_slots("reuse")] == pytest.approx(expected)


def test_precoders_are_the_default_input_of_a_precoder_codec(gnb):
    precoders = np.random.default_rng(0).standard_normal((2, 13, 64)).view(complex)
    for h in (precoders, precoders[0]):
        with connect(gnb.grpc, ue_id="pmi", codec="type1", shape=h.shape) as ue:
            assert ue.send(h).h_hat.shape == h.shape
        assert gnb.get_summary("pmi")["rank"] == h.ndim - 1


def test_max_bits_limits_each_report(gnb):
    limits = np.random.default_rng(0).integers(40, 100, 24)
    with connect(gnb.grpc, ue_id="limited", codec="conditional:nmse=-30", delay=1) as ue:
        bits = [
            ue.send(h, max_bits=n).payload_bits for h, n in zip(CHANNELS[0], limits, strict=True)
        ]
    assert np.all(bits <= limits)
    assert np.mean(bits) > 0.8 * np.mean(limits)
    assert [slot["payload_bits"] for slot in gnb.get_slots("limited")] == bits


def test_noise_variance_saves_the_bits_of_the_noise(gnb):
    variance = np.mean(abs(CHANNELS[0]) ** 2) / 10
    noise = np.random.default_rng(0).standard_normal((3, 32, 64)).view(complex)
    noisy = CHANNELS[0, :3] + np.sqrt(variance / 2) * noise
    bits = {}
    for stated in (None, variance):
        with connect(gnb.grpc, ue_id="noisy") as ue:
            bits[stated] = sum(ue.send(h, noise_variance=stated).payload_bits for h in noisy)
    assert bits[variance] < bits[None] / 2


def test_failed_send_consumes_no_slot(gnb):
    h = CHANNELS[0, 0]
    with connect(gnb.grpc, ue_id="errors", codec="markovnet") as ue:
        for matrix, options, cause in (
            (h[1:], {}, "31 x 32"),
            (h * np.nan, {}, "not finite"),
            (h.astype(str), {}, "numbers"),
            (h, {"max_bits": 64}, "the limit is 64 bits"),
            (h, {"max_bits": 1.5}, "max_bits"),
            (h, {"noise_variance": -1}, "noise_variance"),
        ):
            with pytest.raises(csilink.CsilinkError, match=cause):
                ue.send(matrix, **options)
        assert [ue.send(h).slot for _ in range(2)] == [0, 1]
    assert [slot["kind"] for slot in gnb.get_slots("errors")] == ["key", "delta"]
    with pytest.raises(csilink.CsilinkError, match="closed"):
        ue.send(h)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ue_id": "a b"}, "UE id"),
        ({"shape": (32,)}, "shape"),
        ({"axes": "time,space"}, "axes"),
        ({"los": 0.1}, "no option 'los'"),
        ({"period": 5}, "no effect"),
        ({"null_subcarriers": [32]}, "null_subcarriers"),
    ],
    ids=str,
)
def test_invalid_arguments_are_named(gnb, options, cause):
    with pytest.raises(csilink.CsilinkError, match=cause):
        connect(gnb.grpc, **{"ue_id": "invalid"} | options)


def test_connect_raises_for_a_duplicate_id_or_an_absent_gnb(gnb):
    with connect(gnb.grpc, ue_id="twin"), pytest.raises(RefusedError, match="ALREADY_EXISTS"):
        connect(gnb.grpc, ue_id="twin")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(GnbUnavailableError, match=r"has waited 0\.3 s"):
            connect(f"127.0.0.1:{unused.getsockname()[1]}", ue_id="alone", timeout=0.3)


def test_exception_in_the_block_keeps_the_slots_before_it(gnb):
    def run_simulation():
        with connect(gnb.grpc, ue_id="raising") as ue:
            ue.send(CHANNELS[0, 0])
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_simulation()
    summary = gnb.get_summary("raising")
    assert (summary["slots"], summary["state"]) == (1, "ended")


def test_unclosed_ue_is_flushed_at_exit(gnb):
    script = (
        "import numpy, csilink_ue\n"
        f"ue = csilink_ue.connect({json.dumps(gnb.grpc)}, ue_id='open', codec='type1')\n"
        "ue.send(numpy.ones((32, 32)))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert gnb.get_summary("open")["slots"] == 1


def test_shared_budget_example_beats_an_equal_split(gnb):
    command = [sys.executable, ROOT / "examples/shared_budget.py", gnb.grpc, "--slots", "20"]
    subprocess.run(command, check=True, env=make_environment())
    ues = gnb.get_json("ues")["ues"]
    mean_nmse = {}
    for policy in ("equal", "shared"):
        runs = [ue for ue in ues if ue["id"].startswith(f"{policy}-")]
        bits = [[slot["payload_bits"] for slot in gnb.get_slots(run["id"])] for run in runs]
        assert np.shape(bits) == (20, 20)
        assert np.sum(bits, axis=0).max() <= 1600
        mean_nmse[policy] = np.mean([10 ** (run["nmse_db"] / 10) for run in runs])
    assert 10 * np.log10(mean_nmse["shared"] / mean_nmse["equal"]) < -1
