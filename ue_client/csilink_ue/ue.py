"""The UE that `connect` returns."""

import atexit
import threading
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Complex, Shape, describe_shape
from csilink.codecs.base import check_finite
from csilink.errors import ChannelError, CsilinkError, ShapeError, SpecError, format_parameter
from csilink.link.gnb_session import Kind
from csilink.link.ue_session import Observation
from csilink.pipeline.observer import Observer
from csilink_ue.link import RunConfig, UeLink

_INTERRUPT_TIMEOUT_SECONDS = 1  # for the last confirmation after Ctrl-C


@dataclass(frozen=True)
class SendResult:
    """One slot, as the gNB will store it.

    Attributes:
        kind: "key", "delta" or "resent"; "lost" if the gNB cannot use the report; "idle" between
            reports.
        payload_bits: All bits sent in this slot, including the recovery policy's.
        uci_bits: The same with NR's framing.
        h_hat: The gNB's CSI in this slot, in the codec's shape. After a loss or with a delay it is
            the gNB's prediction, and it is zero until the first report arrives.
    """

    slot: int
    kind: Kind
    payload_bits: int
    uci_bits: int
    h_hat: Complex


class Ue:
    """One run of one UE. Use it from one thread at a time, and close it, or use `with`."""

    def __init__(
        self, config: RunConfig, ue_id: str, sequence: int, shape: Shape, timeout: float | None
    ) -> None:
        self.ue_id = ue_id
        self.codec = config.codec
        self._shape = shape
        self._timeout = timeout
        self._format = config.report_format
        self._observer = Observer(
            self._format, config.pipeline_config, [self.codec.interval_count], config.seed, sequence
        )
        self._is_closed = False
        self._link = UeLink(config, ue_id, sequence, threading.Event(), needs_reception=True)
        try:
            self._link.wait_until(lambda: self._link.can_send, timeout)
        except BaseException:
            self._link.cancel()
            raise
        atexit.register(self.close)

    def send(
        self, h: ArrayLike, *, max_bits: int | None = None, noise_variance: float | None = None
    ) -> SendResult:
        """Send the next slot. It blocks only while too many slots are unconfirmed.

        After a `CsilinkError` the slot has not been sent, and the next call takes its number.

        Args:
            h: The slot's CSI, with the `shape` of `connect`. It is also the ground truth.
            max_bits: Limit on this report's `payload_bits`. Retransmitted reports are extra.
            noise_variance: Variance of the white error in each coefficient of `h`, which the
                encoder then avoids coding.
        """
        if self._is_closed:
            raise CsilinkError(f"the run of {self.ue_id} is closed")
        if max_bits is not None and not (isinstance(max_bits, int | np.integer) and max_bits >= 0):
            raise SpecError(f"{format_parameter('max_bits', max_bits)} must be an integer >= 0")
        if noise_variance is not None and not 0 <= noise_variance < np.inf:
            raise SpecError(f"`noise_variance={noise_variance}` must be finite and >= 0")
        if noise_variance and self._format.derives_precoders:
            raise SpecError("`noise_variance` needs the precoders themselves as h; or use `snr`")
        channel = self._validate_csi(h)
        self._link.wait_until(lambda: self._link.can_send, self._timeout)
        observer = copy(self._observer)  # so that an error leaves its slot number unchanged
        [observation] = observer.observe_slot(channel)[self.codec.interval_count]
        observation = _add_context(observation, max_bits, noise_variance)
        reception = self._link.encode_observation(observation)
        self._link.request_send()
        self._observer = observer
        assert reception
        h_hat = np.array(reception.reconstruction)
        return SendResult(reception.slot, reception.kind, reception.bits, reception.uci_bits, h_hat)

    def _validate_csi(self, h: ArrayLike) -> Complex:
        """Return a copy as (rx, ...), since the caller may reuse its array."""
        array = np.asarray(h)
        if array.shape != self._shape:
            raise ShapeError(
                f"h is {describe_shape(array.shape) or 'a scalar'}, but the UE was connected "
                f"for {describe_shape(self._shape)}"
            )
        if array.dtype.kind not in "iufc":
            raise ChannelError(f"h must hold numbers, not {array.dtype}")
        with np.errstate(over="ignore"):
            check_finite(array.astype(np.complex64), "h as complex64")
        channel = self._format.channel
        dtype = np.result_type(array.dtype, np.complex64)
        return array.astype(dtype, order="C").reshape(channel.rx_antenna_count, *channel.shape)

    def flush(self) -> None:
        """Wait until the gNB has stored all slots sent so far."""
        self._link.request_flush()
        self._link.wait_until(lambda: not self._link.encoder.unconfirmed_count, self._timeout)

    def close(self) -> None:
        """End the run once all slots are stored. Raise `CsilinkError` if any may be missing."""
        self._close_link(self._timeout)

    def _close_link(self, timeout: float | None) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self._link.request_close()
        try:
            self._link.wait_until(lambda: self._link.is_finished, timeout)
            self._link.raise_stream_error()
        finally:
            self._link.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is None:
            self.close()
            return
        is_interrupt = issubclass(exception_type, KeyboardInterrupt)
        with suppress(CsilinkError):  # the block's own exception matters more
            self._close_link(_INTERRUPT_TIMEOUT_SECONDS if is_interrupt else self._timeout)


def _add_context(
    observation: Observation, max_bits: int | None, noise_variance: float | None
) -> Observation:
    if observation.encoder_input is None or (max_bits is None and not noise_variance):
        return observation
    context = observation.encoder_input.context
    context = replace(
        context,
        max_bits=None if max_bits is None else int(max_bits),
        noise_variance=context.noise_variance + float(noise_variance or 0),
    )
    return replace(observation, encoder_input=observation.encoder_input._replace(context=context))
