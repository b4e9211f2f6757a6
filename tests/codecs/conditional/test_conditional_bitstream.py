"""The decoder: exactness on every machine, invalid payloads, and released models."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import golden
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csilink
from csilink.codecs.bundle import find_bundle
from csilink.codecs.conditional.bitstream import arithmetic, description, syntax
from csilink.codecs.conditional.bitstream.header import KEY, Header
from harness import ROOT, generate_channels, make_environment, run_closed_loop

RELEASED_MODEL = ROOT / "tests/data/stored/conditional-channels-1.safetensors"


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=300), max_size=8), st.sampled_from([(32, 32), (3, 1), (2, 300)]))
def test_any_bytes_decode_finitely_or_raise(payloads, shape):
    codec = csilink.load_codec("conditional", shape)
    first = codec.encode(np.arange(np.prod(shape)).reshape(shape), codec.initial_state())
    state = codec.decode(first.payload, codec.initial_state())[1]
    for payload in payloads:
        try:
            h, state = codec.decode(payload, state)
        except csilink.PayloadError:
            h, state = codec.skip(state)
        assert np.isfinite(h).all()


def test_every_truncated_payload_is_refused():
    codec = csilink.load_codec("conditional")
    payload = codec.encode(generate_channels("outdoor", 1, 1)[0, 0], codec.initial_state()).payload
    for length in range(len(payload)):
        with pytest.raises(csilink.PayloadError):
            codec.decode(payload[:length], codec.initial_state())


@given(
    st.lists(st.tuples(st.integers(1, 2**24), st.floats(0, 1)), max_size=20), st.binary(min_size=8)
)
def test_the_coder_delimits_itself_within_two_bits_of_the_entropy(fields, tail):
    fields = [(count, round(fraction * (count - 1))) for count, fraction in fields]
    data = np.zeros(100, np.uint8)
    writer = arithmetic.create_coder(data, True)
    for count, value in fields:
        arithmetic.code_uniform(writer, data, count, value)
    bits = arithmetic.finish_coder(writer, data)
    assert bits <= sum(np.log2(count) for count, _ in fields) + 2.01
    received = np.packbits(
        [*np.unpackbits(data)[:bits], *np.unpackbits(np.frombuffer(tail, np.uint8))]
    )
    reader = arithmetic.create_coder(received, False)
    assert [(n, arithmetic.code_uniform(reader, received, n, 0)) for n, _ in fields] == fields
    assert arithmetic.finish_coder(reader, received) == bits


def run_golden_script(**variables):
    command = [sys.executable, golden.__file__]
    return subprocess.run(
        command, env=make_environment(**variables), capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    "variables", [{}, {"NUMBA_DISABLE_JIT": 1}, {"NUMBA_CPU_NAME": "generic"}], ids=str
)
def test_golden_bitstreams_decode_alike_everywhere(variables):
    expected = [case["hash"] for case in json.loads(golden.PATH.read_text())]
    assert json.loads(run_golden_script(**variables)) == expected


@pytest.mark.skipif(os.environ.get("NUMBA_DISABLE_JIT") == "1", reason="nothing is compiled")
def test_a_second_start_compiles_nothing():
    run_golden_script()
    log = run_golden_script(NUMBA_DEBUG_CACHE=1)
    assert "data loaded" in log
    assert "data saved" not in log


@st.composite
def draw_description(draw):
    antenna_count = draw(st.sampled_from([1, 8, 12, 32]))
    level_count = draw(st.sampled_from(description.PHASE_LEVEL_COUNTS))
    level = st.integers(-level_count // 2, level_count // 2 - 1)
    levels = st.tuples(*[level] * antenna_count)
    code = st.integers(0, description.UNIFORM_GAIN_CODE)
    roll = st.integers(0, description.ROLL_COUNT - 1)
    edges = sorted(draw(st.sets(st.integers(0, 40), max_size=8)))
    return antenna_count, description.Description(
        draw(st.booleans()),
        draw(roll),
        draw(roll),
        draw(st.sampled_from(description.list_geometries(antenna_count))),
        draw(
            st.none()
            | st.builds(description.Gains, st.just(level_count), code, code, levels, levels)
        ),
        tuple((first, end - first) for first, end in zip(edges[::2], edges[1::2], strict=False)),
    )


@settings(max_examples=60)
@given(draw_description())
def test_an_array_description_is_read_as_written_and_its_transforms_invert(case):
    antenna_count, written = case
    shape = (40, antenna_count)
    codec = csilink.load_codec("conditional", shape, ("subcarrier", "antenna"))
    data = np.zeros(2000, np.uint8)
    for is_writing, argument in ((True, written), (False, description.DEFAULT_DESCRIPTION)):
        coder = arithmetic.create_coder(data, is_writing)
        table = codec.model.tables.cumulative
        assert description.code_description(coder, data, table, shape, argument) == written
        arithmetic.finish_coder(coder, data)
    domain = codec.domain.with_description(written._replace(null_runs=()))
    h = np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0]
    coefficients = domain.to_coefficients(domain.to_aligned(h))
    np.testing.assert_allclose(
        domain.from_aligned(domain.from_coefficients(coefficients)), h, atol=1e-9
    )


@settings(max_examples=150)
@given(st.binary(min_size=40, max_size=200), st.sampled_from([(13, 32), (2, 8)]))
def test_any_array_description_decodes_finitely_or_raises(tail, shape):
    codec = csilink.load_codec("conditional", shape, ("subcarrier", "antenna"))
    data = np.zeros(8, np.uint8)
    coder = syntax.code_preamble(data, True, KEY, Header(KEY), True)[0]
    bit_count = arithmetic.finish_coder(coder, data)
    preamble = np.unpackbits(data)[:bit_count]
    payload = np.packbits([*preamble, *np.unpackbits(np.frombuffer(tail, np.uint8))]).tobytes()
    with contextlib.suppress(csilink.PayloadError):
        h, state = codec.decode(payload, codec.initial_state())
        assert np.isfinite(h).all()
        assert np.isfinite(codec.skip(state)[0]).all()


@pytest.mark.parametrize(
    ("source", "target", "released_bits"),
    [("outdoor", -17, 92.2), ("indoor", -30, 46.6)],
)
def test_a_released_model_needs_at_most_five_percent_more_bits(source, target, released_bits):
    h = generate_channels(source, 40, 10, seed=3)
    bits = run_closed_loop(f"conditional:nmse={target},model={RELEASED_MODEL}", h)[0]
    assert bits.mean() < 1.05 * released_bits


@pytest.mark.parametrize("scale", [0, 1000])
def test_an_ill_conditioned_array_response_is_refused(tmp_path, scale):
    bundle = find_bundle("conditional", "channels")
    response = np.zeros((32, 32, 2), np.float32)
    response[..., 0] = np.diag([scale, *[1] * 31])
    path = tmp_path / "site.safetensors"
    replace(bundle, tensors={**bundle.tensors, "array_response": response}).save(path)
    with pytest.raises(csilink.ModelError, match="array response is out of range"):
        csilink.load_codec(f"conditional:model={path}")
