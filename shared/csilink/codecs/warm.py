"""Compiling the hot loops ahead of their first use. Compiled code is cached on disk."""

from contextlib import suppress

import numpy as np

from csilink.arrays import DELAY_ANGLE, SUBBAND_PORT, SUBCARRIER_ANTENNA, Axes
from csilink.channels.prediction import PREDICTORS
from csilink.codecs.registry import load_codec
from csilink.errors import PayloadError

_SHAPES = {DELAY_ANGLE: (32, 32), SUBBAND_PORT: (13, 32)}
_PAYLOAD_BYTES = 256


def _code_reports(spec: str, axes: Axes = DELAY_ANGLE) -> None:
    """Code a key report, a delta report and a lost one."""
    rng = np.random.default_rng(0)
    codec = load_codec(spec, _SHAPES[axes], axes)
    state = codec.initial_state()
    h = rng.standard_normal(codec.shape) ** 7
    for _ in range(2):
        h = h * np.exp(0.5j * rng.standard_normal(codec.shape))
        state = codec.decode(codec.encode(h, state).payload, state)[1]
    codec.skip(state)


def _decode_arbitrary_payloads(spec: str, axes: Axes) -> None:
    """Run a decoder without its encoder. A payload's first byte selects the kind of report."""
    codec = load_codec(spec, _SHAPES[axes], axes)
    state = codec.initial_state()
    for first_byte in range(0, 256, 7):
        with suppress(PayloadError):
            state = codec.decode(bytes([first_byte]) + bytes(_PAYLOAD_BYTES), state)[1]
    codec.skip(state)


def warm_up_decoders() -> None:
    """Load or compile what a gNB needs. The autoencoders' two halves share their kernels."""
    for axes in _SHAPES:
        _decode_arbitrary_payloads("conditional", axes)
    _code_reports("markovnet")
    _code_reports("csinet")


def warm_up() -> None:
    """Load or compile all encoders and decoders, and the UE's predictor."""
    warm_up_decoders()
    for axes in _SHAPES:
        _code_reports("conditional", axes)
    _code_reports("etype2", SUBBAND_PORT)
    predictor = PREDICTORS["ar"](SUBCARRIER_ANTENNA, ())
    predictor.add_estimate(np.ones((1, 4, 4), complex), 0.1)
    predictor.predict([0, 1])
