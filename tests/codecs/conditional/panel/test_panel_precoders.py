"""`conditional` on precoders: its promises, ranks, limits and its lead over the codebooks."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from panel_channels import (
    LAYER_AXES,
    compute_slot_sgcs,
    draw_noise,
    generate_paths,
    run_sequence,
    to_precoders,
)

import csilink
from csilink.codecs.base import EncoderContext
from csilink.csi.precoding import normalize_rows
from csilink.errors import SpecError


def run_precoders(spec, vectors, context=None, **keywords):
    codec = csilink.load_codec(spec, vectors.shape[1:], LAYER_AXES, **keywords)
    return run_sequence(codec, vectors, context)


@st.composite
def draw_sequences(draw):
    """Small, odd shapes, with slots that drift, vanish in part or whole, swap or start afresh."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    panel = draw(st.sampled_from([(1, 1), (2, 1), (1, 3), (3, 2)]))
    port_count = 2 * panel[0] * panel[1]
    shape = (draw(st.integers(1, min(3, port_count))), draw(st.sampled_from([1, 2, 5])), port_count)
    vectors = draw_noise(rng, *shape)
    slots = []
    for event in draw(st.lists(st.integers(0, 4), min_size=1, max_size=4)):
        vectors = vectors[::-1] if event == 1 else vectors + 0.1 * draw_noise(rng, *shape)
        vectors = draw_noise(rng, *shape) if event == 2 else vectors
        is_present = rng.random((*shape[:2], 1)) < {3: 0.5, 4: 0}.get(event, 1)
        slots.append(normalize_rows(vectors) * is_present)
    return f"{panel[0]}x{panel[1]}", np.array(slots)


@settings(max_examples=25, phases=[Phase.generate])
@given(draw_sequences(), st.sampled_from([0.1, 0.5, 0.92, 0.9999]))
def test_sgcs_target_is_met_in_every_slot(sequence, target):
    panel, vectors = sequence
    _, reconstructions = run_precoders(f"conditional:sgcs={target},panel={panel}", vectors)
    assert (compute_slot_sgcs(vectors, reconstructions) >= target)[vectors.any((1, 2, 3))].all()


@settings(max_examples=25, phases=[Phase.generate])
@given(draw_sequences(), st.sampled_from([48, 49, 100, 3000]), st.integers(0, 1))
def test_no_report_exceeds_the_budget(sequence, budget, refresh):
    panel, vectors = sequence
    spec = f"conditional:budget={budget},panel={panel},refresh={refresh}"
    assert run_precoders(spec, vectors)[0].max() <= budget


@pytest.mark.parametrize("refresh", [0, 1])
def test_every_context_limit_is_honoured(refresh):
    vectors = to_precoders(generate_paths(0, 2), 2)
    codec = csilink.load_codec(f"conditional:refresh={refresh}", vectors.shape[1:], LAYER_AXES)
    initial = codec.initial_state()
    for state in (initial, codec.decode(codec.encode(vectors[0], initial).payload, initial)[1]):
        for max_bits in (0, 1, 5, 9, 14, 20, 28, 40):
            report = codec.encode_with_context(vectors[1], state, EncoderContext(max_bits=max_bits))
            assert report.bits <= max_bits
            assert np.isfinite(codec.decode(report.payload, state)[0]).all()


@pytest.mark.parametrize(("rank", "budget"), [(1, 32), (2, 32), (4, 40)])
def test_smallest_budget_makes_progress(rank, budget):
    vectors = to_precoders(generate_paths(1, 12), rank)
    bits, reconstructions = run_precoders(f"conditional:budget={budget}", vectors)
    assert bits.max() <= budget
    assert compute_slot_sgcs(vectors, reconstructions)[-1] > 0.7 / rank


def test_budget_below_one_path_is_refused():
    with pytest.raises(SpecError, match="one path of 4 layers; use at least 40"):
        csilink.load_codec("conditional:budget=32", (4, 13, 32), LAYER_AXES)


def test_layers_are_orthonormal():
    _, reconstructions = run_precoders(
        "conditional:budget=400", to_precoders(generate_paths(1, 3), 4)
    )
    by_subband = reconstructions[-1].swapaxes(0, 1)
    assert np.allclose(by_subband @ by_subband.conj().mT, np.eye(4))


def test_auto_rank_follows_the_input():
    vectors = to_precoders(generate_paths(2, 6), 4)
    ranks = [2, 2, 4, 1, 1, 3]
    for slot, rank in zip(vectors, ranks, strict=True):
        slot[rank:] = 0
    _, reconstructions = run_precoders("conditional:sgcs=0.8", vectors, auto_rank=True)
    assert reconstructions.any((2, 3)).sum(1).tolist() == ranks
    assert compute_slot_sgcs(vectors, reconstructions).min() >= 0.8


@pytest.mark.parametrize("subbands", [slice(None), slice(4, 5)])
def test_swapped_layers_cost_few_bits(subbands):
    vectors = to_precoders(generate_paths(3, 6, doppler=0), 2)
    vectors[4:, :, subbands] = vectors[4:, ::-1, subbands]
    bits, _ = run_precoders("conditional:sgcs=0.95", vectors)
    assert bits[4] < 0.25 * bits[0]


def test_subband_phases_cost_nothing():
    vectors = to_precoders(generate_paths(4, 8), 1)
    phasors = np.exp(2j * np.pi * np.random.default_rng(0).random((*vectors.shape[:-1], 1)))
    bits, rotated_bits = (run_precoders("conditional", v)[0] for v in (vectors, vectors * phasors))
    assert rotated_bits.sum() == pytest.approx(bits.sum(), rel=0.1)


@pytest.mark.parametrize(("refresh", "expected"), [(1, [True] * 5), (3, [True, False, False] * 2)])
def test_refresh_sets_the_key_reports(refresh, expected):
    codec = csilink.load_codec(f"conditional:budget=64,refresh={refresh}", (1, 13, 32), LAYER_AXES)
    state = codec.initial_state()
    are_keys = []
    for vectors in to_precoders(generate_paths(5, len(expected)), 1):
        report = codec.encode(vectors, state)
        state = codec.decode(report.payload, state)[1]
        are_keys.append(report.key)
    assert are_keys == expected
    assert codec.is_stateless == (refresh == 1)


def test_refresh_is_refused_for_single_matrices():
    with pytest.raises(SpecError, match="refresh is for precoders and joint channels"):
        csilink.load_codec("conditional:refresh=1")


@pytest.mark.parametrize(
    ("budget", "baseline"),
    [(32, "type1"), (48, "etype2:combination=1"), (85, "etype2:combination=3")],
)
def test_single_reports_match_longer_codebook_reports(budget, baseline):
    vectors = np.concatenate([to_precoders(generate_paths(seed, 1), 1) for seed in range(12)])
    measured, expected = (
        compute_slot_sgcs(vectors, run_precoders(spec, vectors)[1]).mean()
        for spec in (f"conditional:budget={budget},refresh=1", baseline)
    )
    assert measured >= expected


def test_history_beats_single_reports_on_a_large_panel():
    vectors = to_precoders(generate_paths(6, 8, panel=(16, 4)), 2, subband_size=2)
    with_history, without = (
        compute_slot_sgcs(vectors, run_precoders(spec, vectors)[1])[-3:].mean()
        for spec in (f"conditional:budget=100,panel=16x4,refresh={refresh}" for refresh in (0, 1))
    )
    assert with_history > max(without + 0.1, 0.8)


def test_sgcs_target_aims_at_the_true_precoder():
    h = np.array([generate_paths(seed, 12) for seed in (7, 8, 9)])
    axes = "sequence,slot,rx,subcarrier,antenna"
    clean, noisy = (
        csilink.evaluate(["conditional:sgcs=0.9"], h, axes=axes, snr=snr, workers=1).summary
        for snr in (None, 0)
    )
    assert noisy["sgcs"][0] > 0.89
    assert noisy["payload_bits"][0] < 2 * clean["payload_bits"][0]
