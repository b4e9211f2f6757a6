"""What the paper's codecs share: their options, and loading their networks from a bundle."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from csilink.arrays import DELAY_ANGLE, SUBCARRIER_ANTENNA, Array, Complex, describe_shape
from csilink.codecs.autoencoders.architecture import KEY_BITS, KEY_RATIO, RATIOS, Architecture
from csilink.codecs.autoencoders.codec import NetworkCodec, State
from csilink.codecs.autoencoders.compiled_network import (
    CompiledNetwork,
    compile_network,
    to_complex,
)
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS, Quantizer, QuantizerKind
from csilink.codecs.family import Family, Request
from csilink.errors import ModelError, ShapeError
from csilink.spec import Options, format_spec, require_one_of

CHANNEL_DOMAINS = (DELAY_ANGLE, SUBCARRIER_ANTENNA)

Ratio = Annotated[
    int, AfterValidator(require_one_of(*RATIOS)), Field(description="4, 8, 16, 32 or 64")
]


class PaperOptions(Options):
    """The compression ratio, and the bits per codeword value."""

    ratio: Ratio = 4
    bits: Annotated[int, AfterValidator(require_one_of(*range(2, 9), FLOAT_BITS))] = Field(
        default=6, description="per codeword value: 2 to 8, or 32 for floats"
    )


class SlotCoder(NamedTuple):
    """The network of a slot, and the quantizer of its codeword."""

    network: CompiledNetwork
    quantizer: Quantizer


class PaperCodec(NetworkCodec):
    """Subclasses set `_key_coder`, and `_later_coders`, which the slots after it use in turn."""

    _key_coder: SlotCoder
    _later_coders: list[SlotCoder]

    def __init__(self, request: Request, architecture: Architecture) -> None:
        super().__init__(request.shape, request.axes)
        self._request = request
        self._architecture = architecture
        try:
            rows, columns = map(int, request.bundle.settings["shape"])
        except KeyError, TypeError, ValueError:
            raise self._build_model_error("its shape") from None
        self.delay_truncation = DelayTruncation.from_format(self.shape, self.axes, rows)
        if self.delay_truncation.shape != (rows, columns):
            raise ShapeError(
                f"this {request.bundle.family} model takes {rows} x {columns}, not the shape "
                f"{describe_shape(self.shape)}; {self._format_training_hint()}"
            )

    def _get_coder(self, age: int) -> SlotCoder:
        return self._later_coders[(age - 1) % len(self._later_coders)] if age else self._key_coder

    def _get_quantizer(self, age: int) -> Quantizer:
        return self._get_coder(age).quantizer

    def _run_encoder(self, network_input: Complex, age: int) -> Array:
        return self._get_coder(age).network.encode(network_input, age)

    def _run_decoder(self, codeword: Array, state: State) -> tuple[Complex, tuple[Array, ...]]:
        return to_complex(self._get_coder(state.age).network.decode(codeword, state.age)), ()

    def _has_network(self, name: str) -> bool:
        return f"{name}.peak" in self._request.bundle.tensors

    def _load_coder(self, name: str, ratio: int, bits: int) -> SlotCoder:
        if not self._has_network(name):
            raise self._build_model_error("a network for these options")
        network = compile_network(self._request.bundle, self._architecture, name, ratio)
        center = np.zeros(network.codeword_size, np.float32)
        return SlotCoder(network, Quantizer(QuantizerKind.MU_LAW, bits, center, network.peak))

    def _load_key_coder(self) -> SlotCoder:
        return self._load_coder("key", KEY_RATIO, max(self._request.options.bits, KEY_BITS))

    def _get_setting(self, name: str) -> float:
        try:
            return float(self._request.bundle.settings[name])
        except KeyError, TypeError, ValueError:
            raise self._build_model_error(f"its {name}") from None

    def _build_model_error(self, missing: str) -> ModelError:
        family = self._request.bundle.family
        return ModelError(f"this {family} model lacks {missing}; {self._format_training_hint()}")

    def _format_training_hint(self) -> str:
        options = self._request.options.model_dump(exclude={"bits", "refresh"})
        spec = format_spec(self._request.bundle.family, options)
        command = f"csilink train --codec {spec} --channel SOURCE --out FILE"
        return f"make one with `{command}`, and add model=FILE"


def define_family(
    summary: str,
    build: Callable[[Request], PaperCodec],
    options: type[Options],
    train: str,
    start_family: str | None = None,
) -> Family:
    """Return a family that codes channels, by default with its outdoor model."""
    models = dict.fromkeys(CHANNEL_DOMAINS, "outdoor")
    return Family(
        summary, build, options, CHANNEL_DOMAINS, models, train=train, start_family=start_family
    )
