import pytest

from csilink.link.framing import count_uci_bits


@pytest.mark.parametrize(
    ("bits", "crc_bits"),
    [(0, 0), (11, 0), (12, 6), (19, 6), (20, 11), (1012, 11), (1013, 23), (1706, 22), (1726, 33)],
)
def test_crc_size_follows_ts_38_212(bits, crc_bits):
    assert count_uci_bits(bits, 0) == bits + crc_bits


def test_each_part_has_its_own_crc():
    assert count_uci_bits(5 + 279, 5) == 5 + 279 + 11
    assert count_uci_bits(12 + 279, 12) == 12 + 6 + 279 + 11


def test_variable_size_needs_a_length_field():
    assert count_uci_bits(2) == 11 + 2
    assert count_uci_bits(40) == 11 + 40 + 11
