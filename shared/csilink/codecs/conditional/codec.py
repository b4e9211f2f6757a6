"""The `conditional` codec for one antenna's channel matrix, behind the common interface."""

import math
import zlib
from dataclasses import replace

import numpy as np

from csilink.arrays import SUBCARRIER_ANTENNA, Array, Axes, Complex, Shape
from csilink.codecs.base import Codec, EncoderContext, Report
from csilink.codecs.bundle import Bundle
from csilink.codecs.conditional.bitstream import decoder
from csilink.codecs.conditional.bitstream.decoder import State
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.bitstream.header import KEY
from csilink.codecs.conditional.bitstream.model import read_model
from csilink.codecs.conditional.bitstream.offsets import OFFSET
from csilink.codecs.conditional.bitstream.tracks import TRACK
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.candidates import Candidate
from csilink.codecs.conditional.encoder.observation import Observation
from csilink.codecs.conditional.encoder.selection import find_report
from csilink.codecs.conditional.options import MIN_NMSE_DB, ConditionalOptions
from csilink.errors import SpecError

_NO_CONTEXT = EncoderContext()
_STATE_OVERHEAD_BYTES = 1024  # the Python objects
_GAIN_BYTES_PER_ANTENNA = 80  # two Python integers and their references


class ChannelCodec(Codec[State]):
    """Codes (delay, angle) or (subcarrier, antenna). A frequency response keeps all its delays."""

    def __init__(
        self, options: ConditionalOptions, bundle: Bundle, shape: Shape, axes: Axes
    ) -> None:
        super().__init__(shape, axes)
        self.budget_bits = options.budget
        self.model = read_model(bundle)
        response = self.model.array_response
        responses = None
        if response is not None and len(response) == shape[1]:
            responses = response, np.linalg.inv(response)
        self.domain = Domain(shape, axes == SUBCARRIER_ANTENNA, responses)
        nmse = 10 ** ((options.nmse or MIN_NMSE_DB) / 10)
        margin = constants.RELATIVE_ROUNDING_MARGIN
        margin += constants.AMPLITUDE_ROUNDING_MARGIN / math.sqrt(nmse)
        self._target_nmse = nmse * (1 - margin)

    def initial_state(self) -> State:
        return decoder.INITIAL_STATE

    def encode(self, h: Array, state: State) -> Report:
        return self.encode_with_context(h, state, _NO_CONTEXT)

    def encode_with_context(self, h: Array, state: State, context: EncoderContext) -> Report:
        candidate = self.find_report(h, state, context)
        return Report(candidate.payload, candidate.bits, candidate.header.kind == KEY)

    def find_report(self, h: Array, state: State, context: EncoderContext) -> Candidate:
        """Return the report with its fields and its residual, which training needs."""
        observation = self.observe_channel(h, context)
        max_bits = math.inf if context.max_bits is None else context.max_bits
        if self.budget_bits is None:
            candidate = find_report(observation, self.domain, self.model, state)
            if candidate.bits <= max_bits:
                return candidate
        observation = replace(observation, max_bits=min(max_bits, self.budget_bits or math.inf))
        return find_report(observation, self.domain, self.model, state)

    def observe_channel(self, h: Array, context: EncoderContext) -> Observation:
        """Validate `h` and `context`, and return them with the target, but no limit on bits."""
        h = self.checked(h)
        noise_variance = float(np.mean(context.noise_variance))
        if not 0 <= noise_variance < math.inf:
            raise SpecError(f"`noise_variance` must be finite and at least 0, not {noise_variance}")
        null_rows = tuple(sorted(set(context.null_subcarriers))) if self.domain.is_frequency else ()
        if null_rows and not 0 <= null_rows[0] <= null_rows[-1] < len(h):
            raise SpecError(f"`null_subcarriers` must lie from 0 to {len(h) - 1}")
        if null_rows:
            h = h.copy()
            h[list(null_rows)] = 0
        return Observation(h, self._target_nmse, math.inf, noise_variance, null_rows)

    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        return decoder.decode(self.domain, self.model, payload, state)

    def skip(self, state: State) -> tuple[Complex, State]:
        return decoder.skip(self.domain, self.model, state)

    def digest(self, state: State) -> int:
        return zlib.crc32(bytes(state))

    def estimate_state_bytes(self) -> int:
        """Return the size of the largest state that any reports can build: a track in each bin."""
        antenna_bytes = self.shape[1] * (OFFSET.itemsize + _GAIN_BYTES_PER_ANTENNA)
        return _STATE_OVERHEAD_BYTES + antenna_bytes + math.prod(self.shape) * TRACK.itemsize
