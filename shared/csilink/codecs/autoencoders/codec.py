"""What all autoencoder codecs share: the report, the closed loop's state and the delay window.

A report holds a key flag, the magnitude, a key report's first delay, and the codeword. The flag is
left out where every report is a key report, and the magnitude where the scale is fixed.
"""

import math
import zlib
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.delay_truncation import DelayTruncation
from csilink.codecs.autoencoders.quantizer import (
    MAGNITUDE_BITS,
    Quantizer,
    dequantize_magnitude,
    quantize_magnitude,
)
from csilink.codecs.base import Codec, Report
from csilink.codecs.bitstream import BitReader, BitWriter
from csilink.errors import PayloadError

_STATE_OVERHEAD_BYTES = 512  # of the Python objects around a state's arrays


class State(NamedTuple):
    """One UE's state.

    Attributes:
        reconstruction: The last one, within the delay window, or None before any key report.
        memory: What a recurrent decoder carries from slot to slot.
        age: Slots since the key report.
        first_delay: Start of the delay window.
        checksum: Of the reports since the key report. Float states differ between CPUs.
    """

    reconstruction: Complex | None = None
    memory: tuple[Array, ...] = ()
    age: int = 0
    first_delay: int = 0
    checksum: int = 0


_INITIAL_STATE = State()


class ReportHeader(NamedTuple):
    """A report up to its codeword. `network_input` is None if the residual is zero."""

    writer: BitWriter
    is_key: bool
    age: int
    network_input: Complex | None


class ParsedReport(NamedTuple):
    """A report before its decoder has run. `state` is advanced, and holds the prediction."""

    state: State
    scale: float = 0.0
    codeword: Array | None = None


class NetworkCodec(Codec[State]):
    """A codec around an encoder and a decoder network. Subclasses call `_configure_reports`.

    Attributes:
        is_differential: Whether the reports after a key report code the prediction's residual.
        pads_zero_reports: Whether a report of a zero residual has the size of any other.
            Otherwise it ends after its magnitude.
    """

    is_differential = False
    pads_zero_reports = False

    def _configure_reports(
        self, closed_loop: ClosedLoop, delay_truncation: DelayTruncation, refresh: int
    ) -> None:
        """`refresh` is the number of slots between key reports, or 0 for only the first."""
        self.shape = delay_truncation.source_shape
        self.axes = delay_truncation.axes
        self.is_stateless = refresh == 1
        self.closed_loop = closed_loop
        self.delay_truncation = delay_truncation
        self._refresh = refresh
        self._flag_bits = 0 if self.is_stateless else 1
        self._magnitude_bits = 0 if closed_loop.fixed_scale else MAGNITUDE_BITS
        if self.pads_zero_reports:  # only the first delay makes a key report's size differ
            self._part1_bits = self._flag_bits if delay_truncation.first_delay_bits else 0
        else:
            self._part1_bits = self._flag_bits + self._magnitude_bits

    @abstractmethod
    def _get_quantizer(self, age: int) -> Quantizer:
        """Return the quantizer of the slot that is `age` slots after a key report."""

    @abstractmethod
    def _run_encoder(self, network_input: Complex, age: int) -> Array:
        """Return the float32 codeword of a normalised matrix."""

    @abstractmethod
    def _run_decoder(self, codeword: Array, state: State) -> tuple[Complex, tuple[Array, ...]]:
        """Return the normalised matrix and the next memory. `state` is already advanced."""

    def initial_state(self) -> State:
        return _INITIAL_STATE

    def encode(self, h: Array, state: State) -> Report:
        header = self._write_header(h, state)
        if header.network_input is None:
            return self._finish_report(header, None)
        return self._finish_report(header, self._run_encoder(header.network_input, header.age))

    def decode(self, payload: bytes, state: State) -> tuple[Complex, State]:
        report = self._parse_report(payload, state)
        if report.codeword is None:
            return self._build_result(report.state)
        return self._apply_report(report, *self._run_decoder(report.codeword, report.state))

    def skip(self, state: State) -> tuple[Complex, State]:
        return self._build_result(self._advance_state(state))

    def digest(self, state: State) -> int:
        return (state.checksum + state.age) % 2**32

    def estimate_state_bytes(self) -> int:
        entry_count = math.prod(self.delay_truncation.shape)
        return _STATE_OVERHEAD_BYTES + entry_count * np.dtype(complex).itemsize

    def truncation(self, h: Array) -> float:
        if not self.delay_truncation.first_delay_bits or not h.any():
            return 0.0
        h = self.checked(h)
        kept = self.delay_truncation.truncate_sequence(h)
        return max(1 - float(np.linalg.norm(kept) / np.linalg.norm(h)) ** 2, 0)

    def _write_header(self, h: Array, state: State) -> ReportHeader:
        truncation = self.delay_truncation
        loop = self.closed_loop
        delays = truncation.to_delay_domain(self.checked(h))
        first_delay = truncation.find_first_delay(delays, state.first_delay)
        is_key = (
            state.reconstruction is None
            or 0 < self._refresh <= state.age + 1
            or first_delay != state.first_delay
            or not (delays.flat[0] or delays.any())
        )
        state = _INITIAL_STATE if is_key else self._advance_state(state)
        prediction, phase_age = self._get_prediction(state)
        kept = truncation.select_delays(delays, first_delay)
        residual = loop.compute_residual(np, kept, prediction)

        writer = BitWriter()
        if self._flag_bits:
            writer.write(is_key, self._flag_bits)
        scale = loop.fixed_scale
        if scale is None:
            scale = loop.measure_scale(np, residual).item()
            magnitude = quantize_magnitude(scale)
            writer.write(magnitude, MAGNITUDE_BITS)
            if not magnitude:
                return ReportHeader(writer, is_key, state.age, None)
        if is_key and truncation.first_delay_bits:
            writer.write(first_delay, truncation.first_delay_bits)
        network_input = loop.normalize_residual(np, residual, scale, phase_age)
        return ReportHeader(writer, is_key, state.age, network_input)

    def _finish_report(self, header: ReportHeader, codeword: Array | None) -> Report:
        quantizer = self._get_quantizer(header.age)
        if codeword is not None:
            quantizer.write_codeword(header.writer, codeword)
        elif self.pads_zero_reports:
            first_delay_bits = self.delay_truncation.first_delay_bits if header.is_key else 0
            header.writer.write(0, first_delay_bits + quantizer.bit_count)
        return header.writer.report(header.is_key, self._part1_bits)

    def _parse_report(self, payload: bytes, state: State) -> ParsedReport:
        reader = BitReader(payload)
        is_key = self.is_stateless or reader.read(self._flag_bits)
        magnitude = reader.read(MAGNITUDE_BITS) if self._magnitude_bits else 1
        if not is_key and state.reconstruction is None:
            raise PayloadError("the payload is a delta report, but no key report came before it")
        state = _INITIAL_STATE if is_key else self._advance_state(state)
        if not magnitude:
            return ParsedReport(state)
        first_delay = state.first_delay
        if is_key and self.delay_truncation.first_delay_bits:
            first_delay = reader.read_below(self.shape[0], "the first delay")
        codeword, fields = self._get_quantizer(state.age).read_codeword(reader)
        checksum = zlib.crc32(
            fields.astype("<u4", copy=False).data,
            state.checksum ^ magnitude ^ first_delay << MAGNITUDE_BITS,
        )
        return ParsedReport(
            State(state.reconstruction, state.memory, state.age, first_delay, checksum),
            self.closed_loop.fixed_scale or dequantize_magnitude(magnitude),
            codeword,
        )

    def _apply_report(
        self, report: ParsedReport, decoded: Complex, memory: tuple[Array, ...] = ()
    ) -> tuple[Complex, State]:
        state = report.state
        prediction, phase_age = self._get_prediction(state)
        reconstruction = self.closed_loop.reconstruct_matrix(
            np, decoded, report.scale, phase_age, prediction
        )
        return self._build_result(
            State(reconstruction, memory, state.age, state.first_delay, state.checksum)
        )

    def _get_prediction(self, state: State) -> tuple[Complex | None, int]:
        """Return the prediction and the age for the closed loop, from an advanced `state`."""
        return (state.reconstruction, state.age) if self.is_differential else (None, 0)

    def _advance_state(self, state: State) -> State:
        if state.reconstruction is None:
            return state
        prediction = self.closed_loop.predict_next(state.reconstruction)
        return State(prediction, state.memory, state.age + 1, state.first_delay, state.checksum)

    def _build_result(self, state: State) -> tuple[Complex, State]:
        if state.reconstruction is None:
            return np.zeros(self.shape, complex), state
        h = self.delay_truncation.to_source_domain(state.reconstruction, state.first_delay)
        return h, state
