"""What the built-in sources share: seeding, array errors and the content hash."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from csilink.arrays import Complex
from csilink.channels.array_errors import (
    ArrayErrorOptions,
    apply_array_response,
    draw_array_response,
)
from csilink.channels.source import Source
from csilink.csi.panel import Panel

_CHANNEL_STREAM = 0
_DROP_ARRAY_STREAM = 1
_SITE_ARRAY_STREAM = 2


def create_drop_rng(seed: int, drop: int, stream: int = _CHANNEL_STREAM) -> np.random.Generator:
    """Return the generator of one drop. Different arguments give independent generators.

    Each value has a 32-bit word of its own: numpy would take (2**32, 0) for (0, 1).
    """
    high_word, low_word = divmod(seed, 2**32)
    return np.random.default_rng((low_word, drop, high_word, stream))


class GeneratedSource(Source):
    """A source whose channels depend only on its settings, the seed and the drop.

    Attributes:
        model: The scenario's name, such as `outdoor`.
        options: Its settings, with defaults resolved.
        array: The gNB's antenna count, or its panel.
    """

    model: str
    options: ArrayErrorOptions
    array: int | Panel

    @abstractmethod
    def generate_ideal_blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        """As `blocks`, for an array without errors."""

    def blocks(self, drop: int, seed: int, slots: int | None) -> Iterator[Complex]:
        blocks = self.generate_ideal_blocks(drop, seed, slots)
        options = self.options
        if not options.has_array_errors:
            return blocks
        if options.array_seed is None:
            rng = create_drop_rng(seed, drop, _DROP_ARRAY_STREAM)
        else:
            rng = create_drop_rng(options.array_seed, 0, _SITE_ARRAY_STREAM)
        response = draw_array_response(
            rng, self.array, options.gain_error, options.phase_error, options.coupling
        )
        return (apply_array_response(block, response, self.axes) for block in blocks)

    def list_library_versions(self) -> list[str]:
        """Return the versions of the libraries whose random draws decide the channels."""
        return [np.__version__]

    def compute_content_hash(self) -> str:
        parts = [self.model, self.options.model_dump_json(), *self.list_library_versions()]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()
