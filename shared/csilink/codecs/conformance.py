"""A check that a codec follows the rules on which evaluation and loss recovery rely."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from csilink.arrays import SUBBAND_PORT, Axes, Complex, Shape
from csilink.codecs.base import Codec, Report
from csilink.codecs.registry import find_family, load_codec, needs_precoders
from csilink.csi.quantity import is_precoder
from csilink.errors import CsilinkError, PayloadError
from csilink.spec import parse_spec

_SLOT_COUNT = 6
_INVALID_PAYLOAD_COUNT = 30
_TOLERANCE = 1e-5  # relative, between two reconstructions
_LEADING_AXIS_SIZE = 2  # receive antennas or layers, in a default shape


class ConformanceError(CsilinkError):
    """A codec breaks a rule of the interface."""


@dataclass(frozen=True)
class _Step:
    """One report, with the state that it was coded against and that state's pickle."""

    h: Complex
    state: Any
    pickled_state: bytes
    report: Report
    reconstruction: Complex
    digest: int


def check_codec(
    spec: str | Codec[Any], shape: Shape | None = None, axes: Sequence[str] | None = None
) -> None:
    """Raise `ConformanceError`, naming the rule, unless a codec behaves as `Codec` describes.

    Args:
        spec: A codec spec, or a codec object, which then serves as both the UE and the gNB.
        shape: For a spec; by default 32 x 32, or 13 x 32 for precoders.
        axes: For a spec; by default the first that its family codes.
    """
    if isinstance(spec, str):
        axes = tuple(axes or _get_default_axes(spec))
        ue, gnb = (load_codec(spec, shape or _get_default_shape(axes), axes) for _ in range(2))
        label = spec
    else:
        ue = gnb = spec
        label = getattr(spec, "spec", type(spec).__name__)
    rng = np.random.default_rng(0)
    try:
        steps = _encode_sequence(ue, _generate_channel(rng, ue.shape))
        other_steps = _encode_sequence(ue, _generate_channel(rng, ue.shape))
        _check_replay(ue, steps, other_steps)
        _check_receiver(gnb, steps, other_steps[-1].state, rng)
        _check_invalid_payloads(gnb, steps, rng)
    except ConformanceError as error:
        raise ConformanceError(f"{label} does not conform: {error}") from None


def _get_default_axes(spec: str) -> Axes:
    return SUBBAND_PORT if needs_precoders(spec) else find_family(parse_spec(spec)[0]).axes[0]


def _get_default_shape(axes: Axes) -> Shape:
    matrix_shape = (13, 32) if is_precoder(axes) else (32, 32)
    return (_LEADING_AXIS_SIZE,) * (len(axes) - 2) + matrix_shape


def _require_rule(condition: object, rule: str) -> None:
    if not condition:
        raise ConformanceError(rule)


def _is_close(actual: Complex, expected: Complex) -> bool:
    return bool(np.linalg.norm(actual - expected) <= _TOLERANCE * np.linalg.norm(expected))


def _generate_channel(rng: np.random.Generator, shape: Shape) -> list[Complex]:
    """Generate a sparse sequence whose entries rotate slowly."""
    first = rng.standard_normal(shape) ** 5 * np.exp(2j * np.pi * rng.random(shape))
    radians_per_slot = rng.normal(0, 0.15, shape)
    return [
        np.asarray(first * np.exp(1j * radians_per_slot * slot), complex)
        for slot in range(_SLOT_COUNT)
    ]


def _encode_sequence(codec: Codec[Any], channel: list[Complex]) -> list[_Step]:
    steps = []
    state = codec.initial_state()
    for h in channel:
        argument = h.copy()
        pickled_state = pickle.dumps(state)
        report = codec.encode(argument, state)
        _require_rule(np.array_equal(argument, h), "encode must not modify the channel")
        _check_report(codec, report)
        reconstruction, next_state = codec.decode(report.payload, state)
        is_valid = reconstruction.shape == h.shape and np.isfinite(reconstruction).all()
        _require_rule(is_valid, "decode must give a finite array of the codec's shape")
        digest = codec.digest(next_state)
        _require_rule(0 <= digest < 2**32, "a digest must fit 32 bits")
        steps.append(_Step(h, state, pickled_state, report, reconstruction.copy(), digest))
        state = next_state
    _require_rule(steps[0].report.key, "a report from the initial state must be a key report")
    if len({step.report.bits for step in steps if step.report.part1_bits == 0}) > 1:
        raise ConformanceError("reports with part1_bits=0 must all have the same size")
    return steps


def _check_report(codec: Codec[Any], report: Report) -> None:
    _require_rule(
        len(report.payload) == (report.bits + 7) // 8,
        f"bits are not counted: a payload of {len(report.payload)} bytes has bits={report.bits}",
    )
    _require_rule(report.key or not codec.is_stateless, "is_stateless allows only key reports")
    _require_rule(report.bits <= (codec.budget_bits or report.bits), "a report exceeds budget_bits")
    _require_rule(0 <= (report.part1_bits or 0) <= report.bits, "part1_bits must be 0 to bits")


def _check_replay(codec: Codec[Any], steps: list[_Step], other_steps: list[_Step]) -> None:
    """Return to old states, interleaved with another UE's slots, as loss recovery does."""
    rule = "state is kept outside the state value: {} differs when it is repeated"
    for step, other in zip(reversed(steps), other_steps, strict=True):
        prediction = codec.skip(step.state)[0].copy()
        _require_rule(prediction.shape == step.h.shape, "skip must give the codec's shape")
        codec.decode(codec.encode(other.h, other.state).payload, other.state)
        reconstruction, next_state = codec.decode(step.report.payload, step.state)
        is_unchanged = pickle.dumps(step.state) == step.pickled_state
        _require_rule(is_unchanged, "a state must never be changed in place")
        repeats = {
            "a reconstruction": _is_close(reconstruction, step.reconstruction),
            "a digest": codec.digest(next_state) == step.digest,
            "a report": codec.encode(step.h, step.state) == step.report,
            "a prediction": _is_close(codec.skip(step.state)[0], prediction),
        }
        for result, is_repeated in repeats.items():
            _require_rule(is_repeated, rule.format(result))


def _check_receiver(
    codec: Codec[Any], steps: list[_Step], unrelated_state: Any, rng: np.random.Generator
) -> None:
    """Decode the counted bits, followed by inverted padding and then by random bytes."""
    rule = "bits are not counted: a decoder that gets only the counted bits"
    state = codec.initial_state()
    for step in steps:
        bits = np.unpackbits(np.frombuffer(step.report.payload, np.uint8))
        bits[step.report.bits :] ^= 1
        payload = np.packbits(bits).tobytes() + rng.bytes(8)
        try:
            reconstruction, state = codec.decode(payload, state)
        except Exception as error:
            raise ConformanceError(f"{rule}, and noise after them, raises {error!r}") from None
        _require_rule(
            _matches_step(codec, step, reconstruction, state), f"{rule} gives another result"
        )
        if step.report.key:
            is_independent = _matches_step(codec, step, *codec.decode(payload, unrelated_state))
            _require_rule(is_independent, "a key report must decode identically from any state")


def _matches_step(codec: Codec[Any], step: _Step, reconstruction: Complex, state: Any) -> bool:
    return _is_close(reconstruction, step.reconstruction) and codec.digest(state) == step.digest


def _check_invalid_payloads(
    codec: Codec[Any], steps: list[_Step], rng: np.random.Generator
) -> None:
    """Decode random and truncated payloads in turn."""
    for trial in range(_INVALID_PAYLOAD_COUNT):
        step = steps[trial % len(steps)]
        length = len(step.report.payload)
        payload = (
            rng.bytes(length) if trial % 2 else step.report.payload[: rng.integers(length + 1)]
        )
        try:
            reconstruction = codec.decode(payload, step.state)[0]
        except PayloadError:
            continue
        except Exception as error:
            raise ConformanceError(
                f"invalid bytes must raise PayloadError, not {error!r}"
            ) from None
        is_finite = np.isfinite(reconstruction).all()
        _require_rule(is_finite, "invalid bytes must never give NaN or infinity")
