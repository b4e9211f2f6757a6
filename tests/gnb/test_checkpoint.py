"""Serializing session states without pickle."""

import json
import struct
import sys
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import csilink
from csilink.link.checkpoint import CheckpointError, deserialize_state, serialize_state
from csilink.link.feedback_channel import draw_loss_outcomes
from csilink.link.gnb_session import GnbSession
from csilink.link.ue_session import Transmitter
from csilink.pipeline.builder import Pipeline, make_run_hello
from csilink.pipeline.config import PipelineConfig


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclass(frozen=True, slots=True)
class Box:
    content: Any


@dataclass
class Counted:
    value: int
    construction_count = 0

    def __post_init__(self):
        Counted.construction_count += 1
        self.derived = 2 * self.value


def describe_value(value):
    """Return a form that is equal only for values of identical types and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [describe_value(item) for item in value.items()]
    if isinstance(value, Box):
        return Box, describe_value(value.content)
    if isinstance(value, tuple | list | deque):
        return type(value), list(map(describe_value, value))
    return type(value), repr(value)


DTYPES = npst.floating_dtypes() | npst.complex_number_dtypes() | npst.integer_dtypes()
ARRAYS = npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers()),
    *(st.text(), st.binary(), ARRAYS, ARRAYS.map(np.transpose), st.floats().map(np.float64)),
)
STATES = st.recursive(
    LEAVES,
    lambda items: st.one_of(
        *(st.lists(items).map(container) for container in (list, tuple, deque)),
        st.dictionaries(st.integers(), items),
        st.builds(Pair, items, items),
        st.builds(Box, items),
    ),
    max_leaves=8,
)


@given(STATES)
def test_round_trip_preserves_types_and_bits(state):
    assert describe_value(deserialize_state(serialize_state(state))) == describe_value(state)


def test_round_trip_preserves_what_numba_types_depend_on():
    dtype = np.dtype([("flag", "?"), ("taps", "c8", (2, 3)), ("pair", [("a", "i2")])], align=True)
    records = np.ones(3, dtype)
    constant = np.asfortranarray(np.eye(2, 3))
    constant.flags.writeable = False
    loaded = deserialize_state(serialize_state((records, records[1], constant)))
    assert loaded[0].dtype.isalignedstruct
    assert loaded[0].tobytes() == records.tobytes()
    assert loaded[0].flags.writeable
    assert loaded[1] == records[1]
    assert loaded[2].flags.f_contiguous
    assert not loaded[2].flags.writeable


def test_shared_array_is_stored_once():
    array = np.zeros(10_000)
    data = serialize_state([array] * 30)
    assert len(data) < 1.01 * array.nbytes
    assert len(set(map(id, deserialize_state(data)))) == 1


def test_loading_calls_no_constructor():
    data = serialize_state(Counted(4))
    construction_count = Counted.construction_count
    assert vars(deserialize_state(data)) == {"value": 4, "derived": 8}
    assert Counted.construction_count == construction_count


def test_unsupported_states_are_refused():
    @dataclass
    class Local:
        value: int

    cycle = []
    cycle.append(cycle)
    for state in (object(), print, Local(1), np.array([None]), np.ma.zeros(2), cycle):
        with pytest.raises(CheckpointError, match="cannot be serialized"):
            serialize_state(Box(state))


@pytest.mark.parametrize(
    "node",
    [
        ["record", "this", "Anything", {}, {}],  # a module that is not loaded
        ["record", "pathlib", "Path", {}, {}],  # a class that is no record
        ["record", "os", "getcwd", {}, {}],
        ["record", __name__, "Box", {"renamed": 0}, {}],
        ["array", [0, 8], "|O", [1], "C", True],
        ["array", [0, 8], "<f8", [2**40], "C", True],
        ["exec", [0]],
    ],
    ids=str,
)
def test_stored_names_load_only_known_records(node):
    document = json.dumps([1, node]).encode()
    with pytest.raises(CheckpointError):
        deserialize_state(struct.pack("<4sI", b"CSK1", len(document)) + document + bytes(8))
    assert "this" not in sys.modules


@settings(max_examples=50)
@given(st.data())
def test_truncated_checkpoint_is_refused(data):
    checkpoint = serialize_state(Pair(Box(3), np.arange(5)))
    with pytest.raises(CheckpointError):
        deserialize_state(checkpoint[: data.draw(st.integers(0, len(checkpoint) - 1))])


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("conditional", {"recovery": "nack", "report_period": 2}),
        ("conditional", {"recovery": "rewind"}),
        ("conditional", {"precoders": True}),
        ("markovnet", {"recovery": "retransmit"}),
        ("csinet", {"recovery": "reset"}),
        ("type1", {}),
    ],
    ids=str,
)
def test_restored_session_continues_identically(spec, options):
    config = PipelineConfig(loss=0.2, delay=2, **options)
    pipeline = Pipeline.resolve_quantity(csilink.open_source("outdoor"), config, [spec])
    codec = pipeline.load_codec(spec)
    hello = make_run_hello(codec, pipeline.report_format, config)
    ue = Transmitter(codec, config.session)
    uninterrupted = GnbSession(codec, hello)
    checkpoint = serialize_state(uninterrupted.state)
    outcomes = draw_loss_outcomes(config, 0, 0)
    for observation in pipeline.observe_sequence(0, 0, 30):
        message = ue.send(observation, next(outcomes))
        restored = GnbSession(codec, hello)
        restored.state = deserialize_state(checkpoint)
        actual = restored.receive(message)
        expected = uninterrupted.receive(message)
        assert actual.kind == expected.kind
        np.testing.assert_array_equal(actual.reconstruction, expected.reconstruction)
        checkpoint = serialize_state(restored.state)
