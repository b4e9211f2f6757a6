"""Both ends' state machines under loss, delay, duplicates, reordering and restarts."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import csilink
from csilink.errors import DesyncError, ProtocolError
from csilink.link.config import LinkConfig, SessionConfig
from csilink.link.feedback_channel import LossOutcome, draw_loss_outcomes
from csilink.link.gnb_session import GnbSession
from csilink.link.protocol import make_hello
from csilink.link.recovery import POLICIES
from csilink.link.ue_session import EncoderInput, Observation, Transmitter
from harness import generate_channels

H = generate_channels("outdoor:speed=2", 1, 64)[0]
load_codec = cache(csilink.load_codec)


def make_observation(slot, report_period=1, **context):
    h = H[slot % len(H)]
    encoder_input = EncoderInput(h, csilink.EncoderContext(**context))
    return Observation(slot, h, None if slot % report_period else encoder_input)


def make_link(spec, next_slot=0, **config):
    codec = load_codec(spec)
    config = SessionConfig(**config)
    return Transmitter(codec, config), GnbSession(codec, make_hello(codec, config), next_slot)


def run_link(spec, slot_count, lost_slots=(), **config):
    ue, gnb = make_link(spec, **config)
    period = config.get("report_period", 1)
    return [
        gnb.receive(ue.send(make_observation(slot, period), LossOutcome(slot in lost_slots)))
        for slot in range(slot_count)
    ]


class LinkMachine(RuleBasedStateMachine):
    @initialize(
        spec=st.sampled_from(["conditional:nmse=-8", "markovnet:refresh=0", "markovnet:refresh=5"]),
        recovery=st.sampled_from(list(POLICIES)),
        delay=st.sampled_from([0, 0, 1, 3]),
        ack_delay=st.sampled_from([0, 0, 2]),
        has_lossy_acks=st.booleans(),
        report_period=st.sampled_from([1, 1, 2]),
    )
    def connect(self, spec, **config):
        self.spec = spec
        self.config = config
        self.outcomes = []
        self.restart_at(0)

    def restart_at(self, slot):
        self.ue, self.gnb = make_link(self.spec, slot, **self.config)
        self.next_slot = slot
        self.in_flight = []
        self.arrived = []

    def send(self, is_report_lost, is_ack_lost):
        if self.next_slot == len(self.outcomes):
            is_ack_lost &= self.config["has_lossy_acks"]
            self.outcomes.append(LossOutcome(is_report_lost, is_ack_lost))
        observation = make_observation(self.next_slot, self.config["report_period"])
        message = self.ue.send(observation, self.outcomes[self.next_slot])
        self.in_flight.append((message, self.ue.session.reconstruction))
        self.next_slot += 1

    @rule(outcomes=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=6))
    def send_slots(self, outcomes):
        for outcome in outcomes:
            self.send(*outcome)

    @rule(loses_reports=st.booleans())
    def cause_outage(self, loses_reports):
        """It is longer than the history, and loses either reports or acknowledgements."""
        for _ in range(40 * self.config["report_period"]):
            self.send(loses_reports, not loses_reports)

    @rule()
    def recover_sync(self):
        """Without further losses, the ends resynchronise under the policies that use acks."""
        while self.next_slot < len(self.outcomes):
            self.send(False, False)
        round_trip = self.config["delay"] + self.config["ack_delay"]
        for _ in range(2 * (round_trip + self.config["report_period"])):
            self.send(False, False)
        self.deliver_messages()
        assert self.gnb.state.steps[-1].is_decoded or not self.gnb.policy.uses_acks

    @precondition(lambda self: self.in_flight)
    @rule()
    def deliver_messages(self):
        while self.in_flight:
            message, ue_reconstruction = self.in_flight.pop(0)
            reception = self.gnb.receive(message)
            self.arrived.append(message)
            state = self.gnb.state
            assert reception.in_sync or self.gnb.policy.ignores_state_mismatch
            if reception.kind not in ("lost", "idle") and reception.in_sync:
                np.testing.assert_array_equal(state.steps[-1].reconstruction, ue_reconstruction)
            assert len(state.history.states) + len(state.steps) <= self.gnb.max_state_count
        history = self.ue.session.history
        assert max(len(history.states), len(history.reports)) <= 40

    @precondition(lambda self: self.arrived)
    @rule(data=st.data())
    def duplicate_message(self, data):
        assert self.gnb.receive(data.draw(st.sampled_from(self.arrived))) is None

    @precondition(lambda self: len(self.in_flight) > 1)
    @rule()
    def reorder_messages(self):
        with pytest.raises(ProtocolError, match="was due"):
            self.gnb.receive(self.in_flight[-1][0])

    @rule(unstored_count=st.integers(0, 5))
    def restart_link(self, unstored_count):
        self.restart_at(max(self.gnb.state.next_slot - unstored_count, 0))


TestLink = LinkMachine.TestCase
TestLink.settings = settings(max_examples=50, stateful_step_count=15)


def get_kinds(receptions):
    return " ".join(reception.kind for reception in receptions)


def test_nack_repairs_one_round_trip_after_a_loss():
    receptions = run_link("markovnet:refresh=0", 8, {2}, ack_delay=2)
    assert get_kinds(receptions) == "key delta lost lost lost delta delta delta"


def test_periodic_resynchronises_at_its_next_key_report():
    receptions = run_link("markovnet:refresh=0", 9, {1}, recovery="periodic", key_period=4)
    assert get_kinds(receptions) == "key lost delta delta key delta delta delta key"
    assert [reception.in_sync for reception in receptions[2:]] == [False] * 2 + [True] * 5
    lossless = run_link("markovnet:refresh=0", 9, recovery="periodic", key_period=4)
    np.testing.assert_array_equal(receptions[6].reconstruction, lossless[6].reconstruction)


@pytest.mark.parametrize("recovery", ["nack", "rewind", "retransmit"])
def test_reference_field_counts_only_when_it_is_sent(recovery):
    for spec, expected_bits in (("markovnet:refresh=0", 1), ("csinet", 0)):
        immediate, late = (run_link(spec, 9, recovery=recovery, ack_delay=n) for n in (0, 1))
        assert late[-1].bits == immediate[-1].bits + expected_bits


@pytest.mark.parametrize("recovery", ["nack", "rewind"])
def test_budget_includes_the_reference_field(recovery):
    receptions = run_link("conditional:budget=64", 30, {5, 6, 20}, recovery=recovery, delay=3)
    assert max(reception.bits for reception in receptions) <= 64
    assert {reception.uci_bits for reception in receptions} == {64 + 11}


def test_report_over_max_bits_is_refused_and_leaves_the_session_usable():
    ue, gnb = make_link("markovnet")
    with pytest.raises(csilink.SpecError, match="limit is 64 bits"):
        ue.send(make_observation(0, max_bits=64), LossOutcome())
    assert gnb.receive(ue.send(make_observation(0), LossOutcome())).kind == "key"


def test_delayed_slot_is_scored_against_the_prediction():
    first, second = run_link("markovnet", 2, delay=1)
    [key] = run_link("markovnet", 1)
    codec = load_codec("markovnet")
    state = codec.decode(codec.encode(H[0], codec.initial_state()).payload, codec.initial_state())[
        1
    ]
    assert (first.has_csi, second.has_csi) == (False, True)
    np.testing.assert_allclose(second.reconstruction, codec.skip(state)[0])
    [_, predicted] = run_link("markovnet", 2, delay=1, is_predicted=True)
    np.testing.assert_array_equal(predicted.reconstruction, key.reconstruction)


def test_slots_between_reports_hold_the_report_in_use():
    receptions = run_link("csinet", 8, {3}, report_period=3, delay=1)
    assert get_kinds(receptions) == "key idle idle lost idle idle key idle"
    assert [reception.bits > 0 for reception in receptions[:3]] == [True, False, False]
    assert [r.is_delivered for r in receptions] == [False, *[True] * 3, *[False] * 3, True]
    np.testing.assert_array_equal(receptions[1].reconstruction, receptions[6].reconstruction)
    assert not np.allclose(receptions[6].reconstruction, receptions[7].reconstruction)


@pytest.mark.parametrize("field", ["digest", "probe"])
def test_state_mismatch_is_detected(field):
    ue, gnb = make_link("markovnet")
    message = ue.send(make_observation(0), LossOutcome())
    setattr(message, field, getattr(message, field) + 1)
    with pytest.raises(DesyncError):
        gnb.receive(message)


def test_loss_statistics_match_the_configuration():
    config = LinkConfig(loss=0.2, burst=5, ack_loss=0.3)
    lost, ack_lost = np.array(list(islice(draw_loss_outcomes(config, 0, 0), 20_000)), int).T
    assert lost.mean() == pytest.approx(0.2, abs=0.02)
    assert lost.sum() / (np.diff(lost) == 1).sum() == pytest.approx(5, rel=0.1)
    assert ack_lost.mean() == pytest.approx(0.3, abs=0.02)
