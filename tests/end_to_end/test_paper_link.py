"""Each of the paper's codecs conforms, recovers from loss, and runs over a live link."""

import numpy as np
import pytest

import csilink
from csilink.channels.catalog import open_source
from harness import Processes, run_command

SMALL = "outdoor:delays=8,antennas=4"


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    model = tmp_path_factory.mktemp("lstm") / "m.safetensors"
    options = ("--channel", SMALL, "--count", 30, "--key-steps", 50, "--steps", 4)
    run_command(
        "train", "--codec", "csinet-lstm:ratio=8", *options, "--from", "outdoor", "--out", model
    )
    return model


@pytest.fixture(scope="module")
def gnb(lstm):
    with Processes(lstm.parent) as processes:
        yield processes.start_gnb("--model", lstm)


@pytest.fixture(
    params=[
        "markovnet",
        "markovnet-cnn",
        "csinet",
        "csinet-pro",
        "csinet-pro:spherical=false",
        "csinet-lstm",
    ]
)
def case(request, lstm):
    """A spec, and a source that its model takes."""
    if request.param == "csinet-lstm":
        return f"csinet-lstm:ratio=8,model={lstm}", open_source(SMALL)
    return request.param, open_source("outdoor")


def evaluate_offline(spec, source, **link):
    return csilink.evaluate(spec, source, count=1, slots=60, **link).get_summary_rows()[0]


def test_conformance(case):
    spec, source = case
    assert csilink.check_codec(spec, source.shape) is None


@pytest.mark.parametrize("recovery", ["nack", "rewind", "retransmit", "reset"])
def test_ends_stay_in_sync_under_loss(case, recovery):
    lossy = evaluate_offline(*case, loss=0.2, ack_delay=1, ack_loss=0.1, recovery=recovery)
    assert lossy["loss"] > 0.1
    assert lossy["out_of_sync"] == 0
    # With a late acknowledgement, rewind builds on every second slot, and so refines half as often.
    max_loss_db = 4 if recovery == "rewind" else 2.5
    assert lossy["nmse_db_delivered"] < evaluate_offline(*case)["nmse_db"] + max_loss_db


def test_lossy_live_link_equals_offline_evaluation(case, gnb):
    spec, source = case
    gnb.run_ue("a", "--codec", spec, "--channel", source.name, "--slots", 60, "--loss", 0.2)
    live, expected = gnb.get_summary("a"), evaluate_offline(spec, source, loss=0.2)
    names = ("slots", "payload_bits", "nmse_db", "out_of_sync")
    np.testing.assert_allclose([live[n] for n in names], [expected[n] for n in names], rtol=1e-5)
