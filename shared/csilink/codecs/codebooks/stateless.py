"""Codecs whose reports stand alone, and describe one or more intervals of the report period."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.errors import ShapeError


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """What the gNB uses until the next report arrives.

    Attributes:
        csi: (interval, *shape). After a lost report, only the last interval remains.
        checksum: Of the last report.
    """

    csi: Complex
    checksum: int = 0


class StatelessCodec(Codec[State]):
    """Every report is a key report, and the gNB holds its last interval until the next one."""

    is_stateless = True

    def initial_state(self) -> State:
        return State(np.zeros((1, *self.shape), complex))

    def encode(self, h: Array, state: State) -> Report:
        return self.encode_with_context(h, state, EncoderContext())

    @abstractmethod
    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        """Code `h` and `context.later_intervals`."""

    def stack_intervals(self, h: Array, context: EncoderContext) -> Complex:
        """Validate the encoder's input, and return it as (interval, *shape)."""
        if self.interval_count == 1 or not context.later_intervals:
            return np.array([self.checked(h)] * self.interval_count)
        if len(context.later_intervals) != self.interval_count - 1:
            raise ShapeError(
                f"`later_intervals` must hold {self.interval_count - 1} arrays, not "
                f"{len(context.later_intervals)}"
            )
        return np.array([self.checked(interval) for interval in (h, *context.later_intervals)])

    def skip(self, state: State) -> tuple[Complex, State]:
        return state.csi[-1].copy(), State(state.csi[-1:], state.checksum)

    def predict(self, reconstruction: Complex, state: State, horizon: float) -> Complex:
        """Return the interval in which `horizon` falls, or beyond the report its last interval."""
        interval = int(round(horizon * self.interval_count, 6))
        return np.array(state.csi[min(interval, len(state.csi) - 1)])

    def digest(self, state: State) -> int:
        return state.checksum

    def estimate_state_bytes(self) -> int:
        return self.interval_count * self.initial_state().csi.nbytes
