"""What loss and delay cost under each recovery policy."""

import pytest

import csilink


def summarize_run(spec, count=20, slots=40, **options):
    results = csilink.evaluate(spec, count=count, slots=slots, workers=1, **options)
    return results.get_summary_rows()[0]


@pytest.mark.parametrize("recovery", ["nack", "rewind", "retransmit", "reset"])
@pytest.mark.parametrize("link", [{}, {"burst": 4, "ack_delay": 2, "ack_loss": 0.2}], ids=str)
def test_every_delivered_slot_meets_its_target(recovery, link):
    options = {"count": 5, "slots": 40, "loss": 0.2, "recovery": recovery, "workers": 1}
    slots = csilink.evaluate("conditional", **options, **link).slots
    assert slots[slots.kind != "lost"].nmse_db.max() <= -17
    assert ("resent" in set(slots.kind)) == (recovery == "retransmit")


def test_default_policy_costs_little_under_loss_and_delay():
    bits = summarize_run("conditional")["payload_bits"]
    lossy_bits = summarize_run("conditional", loss=0.1)["payload_bits"]
    assert lossy_bits < 1.2 * bits
    assert lossy_bits < summarize_run("conditional", loss=0.1, recovery="reset")["payload_bits"]
    assert summarize_run("conditional", delay=4)["payload_bits"] <= 1.03 * bits + 1


def test_loss_and_delay_together_cost_at_most_35_percent():
    bits = summarize_run("conditional", 100, 10)["payload_bits"]
    assert summarize_run("conditional", 100, 10, delay=4, loss=0.1)["payload_bits"] <= 1.35 * bits


def test_late_acknowledgements_do_not_repeat_key_reports():
    bits = summarize_run("markovnet", 1, 20)["payload_bits"]
    assert summarize_run("markovnet", 1, 20, ack_delay=9)["payload_bits"] <= bits + 1


def test_ignoring_losses_shows_the_damage_and_counts_it():
    spec = "markovnet:refresh=0,ratio=4"
    recovered, ignored = (summarize_run(spec, 5, loss=0.2, recovery=r) for r in ("nack", "none"))
    assert ignored["nmse_db"] > recovered["nmse_db"] + 3
    assert ignored["out_of_sync"] > 0 == recovered["out_of_sync"]


def test_static_channel_is_not_scored_before_its_first_report():
    options = {"channel": "indoor:speed=0", "delay": 2, "count": 5}
    results = csilink.evaluate("conditional:nmse=-30", **options)
    assert results.summary.nmse_db[0] <= -28
    assert set(results.slots[results.slots.nmse_db.isna()].slot) == {0, 1}


def test_lost_reports_leave_zeros():
    slots = csilink.evaluate("markovnet", count=1, slots=3, loss=1).slots
    assert set(zip(slots.kind, slots.nmse_db, strict=True)) == {("lost", 0)}
