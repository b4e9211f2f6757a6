import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import csilink

FIELDS = st.integers(0, 70).flatmap(lambda n: st.tuples(st.integers(0, 2**n - 1), st.just(n)))


@given(st.lists(FIELDS))
def test_fields_survive_a_round_trip(fields):
    writer = csilink.BitWriter()
    for value, width in fields:
        writer.write(value, width)
    report = writer.report(key=True)
    reader = csilink.BitReader(report.payload)
    assert [(reader.read(width), width) for _, width in fields] == fields
    assert reader.position == report.bits


@pytest.mark.parametrize("value", [7, 4, -1])
def test_value_outside_its_field_raises_and_writes_nothing(value):
    writer = csilink.BitWriter()
    writer.write(0, 3)
    with pytest.raises(ValueError, match="2 bits"):
        writer.write(value, 2)
    with pytest.raises(ValueError, match="2 bits"):
        writer.write_array(np.array([0, value]), 2)
    assert writer.report(key=True) == csilink.Report(b"\0", 3, True)
