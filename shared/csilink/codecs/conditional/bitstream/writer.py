"""From a report's fields to its payload."""

from dataclasses import dataclass, field

import numpy as np

from csilink.arrays import Array
from csilink.codecs.conditional.bitstream.decoder import State
from csilink.codecs.conditional.bitstream.description import (
    DEFAULT_DESCRIPTION,
    Description,
    code_description,
)
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.bitstream.header import Header
from csilink.codecs.conditional.bitstream.integers import NO_TRACE
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.bitstream.offsets import NO_OFFSET_UPDATES
from csilink.codecs.conditional.bitstream.syntax import code_body, code_preamble
from csilink.codecs.conditional.bitstream.tracks import CORRECTION, NO_BIRTHS

_MAX_BYTES_PER_BIN = 3
_MAX_BYTES_PER_RECORD = 20
_HEADER_RECORD_COUNT = 4


@dataclass(frozen=True)
class Fields:
    """All that a report transmits. Only a key report transmits `description`."""

    header: Header
    description: Description
    offset_updates: Array = field(default_factory=lambda: NO_OFFSET_UPDATES)
    corrections: Array = field(default_factory=lambda: np.zeros(0, CORRECTION))
    births: Array = field(default_factory=lambda: NO_BIRTHS)


def write_report(
    domain: Domain, model: Model, state: State, fields: Fields, trace: Array = NO_TRACE
) -> tuple[bytes, int]:
    """Return the payload for `fields` and its length in bits.

    `domain` has the description of `fields`. For a key report, `state` is the initial one.
    """
    description = fields.description
    records = (fields.offset_updates, fields.corrections, fields.births)
    record_count = _HEADER_RECORD_COUNT + sum(map(len, records)) + len(description.null_runs)
    if description.gains:
        record_count += len(description.gains.phases)
    bin_count = domain.shape[0] * domain.shape[1]
    data = np.zeros(_MAX_BYTES_PER_BIN * bin_count + _MAX_BYTES_PER_RECORD * record_count, np.uint8)
    coder, header, has_description = code_preamble(
        data, True, state.header.kind, fields.header, description != DEFAULT_DESCRIPTION
    )
    if has_description:
        code_description(coder, data, model.tables.cumulative, domain.shape, description)
    bits = code_body(
        coder, data, domain.grid, model.tables, state.header, state.tracks, header, *records, trace
    )[0]
    return data[: (bits + 7) // 8].tobytes(), bits
