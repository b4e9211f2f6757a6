"""The size of a report as NR's uplink control information (TS 38.212 6.3.1.2)."""

from csilink.codecs.bitstream import ceil_log2

_MAX_PART_BITS = 1706
_MAX_BLOCK_BITS = 1012  # a longer part is segmented, and each code block has its own CRC
_MAX_BITS_WITHOUT_CRC = 11
_MAX_BITS_WITH_SHORT_CRC = 19
_SHORT_CRC_BITS = 6
_LONG_CRC_BITS = 11


def add_crc_bits(part_bits: int) -> int:
    """Return the size of a CSI part with its CRCs.

    NR has no part of more than 1,706 bits. A longer one counts as several of that size.
    """
    full_part_count, remainder = divmod(part_bits, _MAX_PART_BITS)
    crc_bits = full_part_count * 2 * _LONG_CRC_BITS
    if remainder > _MAX_BLOCK_BITS:
        crc_bits += 2 * _LONG_CRC_BITS + remainder % 2  # two blocks of equal size
    elif remainder > _MAX_BITS_WITH_SHORT_CRC:
        crc_bits += _LONG_CRC_BITS
    elif remainder > _MAX_BITS_WITHOUT_CRC:
        crc_bits += _SHORT_CRC_BITS
    return part_bits + crc_bits


def count_uci_bits(bits: int, part1_bits: int | None = None) -> int:
    """Return the size of a report with its framing.

    Args:
        bits: The report's size.
        part1_bits: How many of them form part 1, which gives the size of part 2. With 0, the size
            is known in advance. With None, part 1 is an added length field of 11 bits, or more
            for a report that NR could not carry.
    """
    if part1_bits is None:
        length_field_bits = ceil_log2(max(bits, _MAX_PART_BITS) + 1)
        return add_crc_bits(length_field_bits) + add_crc_bits(bits)
    return add_crc_bits(part1_bits) + add_crc_bits(bits - part1_bits)
