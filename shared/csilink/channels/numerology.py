"""NR's channel bandwidths, in resource blocks, and its CSI subband sizes."""

SUBCARRIERS_PER_RESOURCE_BLOCK = 12

# Resource blocks by subcarrier spacing in kHz and bandwidth in MHz: Table 5.3.2-1 of TS 38.101-1,
# and of TS 38.101-2 for 120 kHz.
_RESOURCE_BLOCK_COUNTS = {
    15: {5: 25, 10: 52, 15: 79, 20: 106, 25: 133, 30: 160, 35: 188, 40: 216, 45: 242, 50: 270},
    30: {5: 11, 10: 24, 15: 38, 20: 51, 25: 65, 30: 78, 35: 92, 40: 106, 45: 119, 50: 133}
    | {60: 162, 70: 189, 80: 217, 90: 245, 100: 273},
    60: {10: 11, 15: 18, 20: 24, 25: 31, 30: 38, 35: 44, 40: 51, 45: 58, 50: 65}
    | {60: 79, 70: 93, 80: 107, 90: 121, 100: 135},
    120: {50: 32, 100: 66},
}
SUBCARRIER_SPACINGS = tuple(_RESOURCE_BLOCK_COUNTS)
# TS 38.214 Table 5.2.1.4-2.
_SUBBAND_SIZES = {range(24, 73): (4, 8), range(73, 145): (8, 16), range(145, 276): (16, 32)}


def select_subcarrier_spacing(bandwidth: float) -> int:
    """Return the smallest spacing in kHz that NR allows for `bandwidth` in MHz."""
    return 15 if bandwidth <= max(_RESOURCE_BLOCK_COUNTS[15]) else 30


def get_resource_block_count(bandwidth: float, subcarrier_spacing: int) -> int:
    """Return the resource blocks of `bandwidth` in MHz at `subcarrier_spacing` in kHz."""
    counts = _RESOURCE_BLOCK_COUNTS[subcarrier_spacing]
    if bandwidth not in counts:
        raise ValueError(
            f"bandwidth={bandwidth:g} is not an NR channel bandwidth at {subcarrier_spacing} kHz; "
            f"TS 38.101 Table 5.3.2-1 has {', '.join(map(str, counts))} MHz"
        )
    return counts[int(bandwidth)]


def resolve_subband_size(resource_block_count: int, requested: int | None) -> int:
    """Return resource blocks per subband: `requested`, or else the smaller size that NR allows.

    A band that is too narrow for subbands is one subband.
    """
    for counts, sizes in _SUBBAND_SIZES.items():
        if resource_block_count in counts:
            if requested is not None and requested not in sizes:
                raise ValueError(
                    f"subband_size={requested} is not allowed: TS 38.214 Table 5.2.1.4-2 gives "
                    f"{resource_block_count} resource blocks subbands of {sizes[0]} or {sizes[1]}"
                )
            return requested or sizes[0]
    if requested is not None:
        raise ValueError(
            f"{resource_block_count} resource blocks have no subbands: TS 38.214 Table 5.2.1.4-2 "
            "starts at 24, and narrower bands are reported wideband"
        )
    return resource_block_count
