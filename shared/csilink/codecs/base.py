"""The codec interface."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Array, Axes, Complex, Shape, describe_shape
from csilink.errors import ChannelError, ShapeError

MAX_COEFFICIENTS = 65_536
_MIN_NORM = 1e-30
_MAX_NORM = 1e30
_DEFAULT_STATE_BYTES_PER_COEFFICIENT = 64  # four complex128 matrices


@dataclass(frozen=True, slots=True)
class Report:
    """One slot's feedback: the first `bits` bits of `payload`, most significant first.

    Attributes:
        key: Whether the report decodes identically from any state.
        part1_bits: How the gNB knows the report's size, which `uci_bits` depends on. With n, the
            first n bits are NR's part 1, and determine the size of the remainder. With 0, the
            size is known in advance. With None, a length field has to be added.
    """

    payload: bytes
    bits: int
    key: bool
    part1_bits: int | None = None


@dataclass(frozen=True, slots=True)
class EncoderContext:
    """What the UE knows about one report, in addition to the matrix. No decoder sees it.

    Attributes:
        noise_variance: Variance of the white error in each complex coefficient of `h`. For
            precoders it is an array of shape (..., subband, 1), and 0 means no noise.
        max_bits: Limit on this report's `bits`, in addition to the codec's own options.
        null_subcarriers: Indices of the rows that hold zeros and are not scored.
        later_intervals: If the codec's `interval_count` exceeds 1, the CSI of the intervals after
            the first, each with the shape of `h`. If it is empty, `h` describes all intervals.
    """

    noise_variance: float | Array = 0.0
    max_bits: int | None = None
    null_subcarriers: tuple[int, ...] = ()
    later_intervals: tuple[Complex, ...] = ()


class Codec[State](ABC):
    """Weights and settings, shared by any number of UEs.

    All that belongs to one UE is a state: an immutable value that is passed in and returned. A
    codec advances by one step, `decode` or `skip`, in each report period.

    Attributes:
        shape: Shape of the matrix or tensor that is coded.
        axes: Names of its axes.
        spec: The codec spec with its defaults filled in. `load_codec` sets it.
        fingerprint: Hash of the model, or "" without one. `load_codec` sets it.
        auto_rank: Whether each report carries its rank, which is at most `shape[0]`. The layers
            beyond the rank are all zero, in `h` and in the reconstruction.
        is_stateless: Whether every report is a key report, so that none needs a reference field.
        budget_bits: Size that no report exceeds. The link fits its own fields into it, and
            counts `uci_bits` as if every report were padded to it.
        interval_count: Number of equal intervals of the report period that a report describes.
    """

    spec: str
    fingerprint = ""
    auto_rank = False
    is_stateless = False
    budget_bits: int | None = None
    interval_count = 1

    def __init__(self, shape: Shape, axes: Axes) -> None:
        self.shape = shape
        self.axes = axes

    @abstractmethod
    def initial_state(self) -> State:
        """Return the state before any report. A report coded from it is a key report."""

    @abstractmethod
    def encode(self, h: Array, state: State) -> Report:
        """Code the complex array `h`, which has this codec's shape, at the UE."""

    @abstractmethod
    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        """Return the reconstruction and the next state. Invalid bytes raise `PayloadError`."""

    @abstractmethod
    def skip(self, state: State) -> tuple[Complex, State]:
        """Return the prediction and the next state, for a report that did not arrive."""

    @abstractmethod
    def digest(self, state: State) -> int:
        """Return a 32-bit checksum, equal on all machines after the same reports."""

    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        """Code `h` as the link does. By default, `context` is ignored."""
        return self.encode(h, state)

    def encode_batch(self, matrices: Complex) -> list[Report] | None:
        """Code (batch, *shape) as key reports at once, or return None if that is not faster."""
        return None

    def decode_batch(self, payloads: list[bytes]) -> list[tuple[Complex, State]]:
        """Decode the reports of `encode_batch`, with the results of `decode`."""
        return [self.decode(payload, self.initial_state()) for payload in payloads]

    def predict(self, reconstruction: Complex, state: State, horizon: float) -> Complex:
        """Return the gNB's CSI for `horizon` report periods after the last step.

        `reconstruction` and `state` are the results of that step. By default, the prediction
        advances by `skip` for each whole period, and is held for the fraction.
        """
        for _ in range(int(horizon)):
            reconstruction, state = self.skip(state)
        return reconstruction

    def estimate_state_bytes(self) -> int:
        """Return the memory that a gNB reserves for each state that it keeps."""
        return _DEFAULT_STATE_BYTES_PER_COEFFICIENT * math.prod(self.shape)

    def truncation(self, h: Array) -> float:
        """Return the fraction of the energy of `h` that this codec discards before coding."""
        return 0.0

    def checked(self, h: Array) -> Complex:
        """Validate the shape and the norm of `h`, and return it as contiguous complex128."""
        h = np.asarray(h)
        if h.shape != self.shape:
            raise ShapeError(
                f"the channel is {describe_shape(h.shape) or 'a scalar'}, "
                f"but the codec was loaded for {describe_shape(self.shape)}"
            )
        if h.dtype.kind not in "iufc":
            raise ChannelError(f"the channel must hold numbers, not {h.dtype}")
        h = np.ascontiguousarray(h, complex)
        if not _MIN_NORM**2 <= np.vdot(h, h).real <= _MAX_NORM**2 and h.any():
            check_finite(h, "the channel")
            raise ChannelError(
                f"the channel's norm is outside {_MIN_NORM:g} to {_MAX_NORM:g}; rescale it"
            )
        return h


def check_finite(h: Array, name: str) -> None:
    """Raise `ChannelError`, with the index, if `h` holds a NaN or an infinity."""
    if not np.isfinite(h).all():
        index = tuple(np.argwhere(~np.isfinite(h))[0].tolist())
        raise ChannelError(f"{name} is not finite at index {index}: {h[index]}")
