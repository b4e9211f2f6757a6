"""`csilink ue`: any number of UEs in one process, each fed from a sequence of a source."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from csilink.errors import CsilinkError
from csilink.link.protocol import validate_id
from csilink.link.shutdown import schedule_forced_exit
from csilink.link.ue_session import Observation
from csilink.pipeline.builder import Pipeline
from csilink_ue.link import RunConfig, UeLink

log = logging.getLogger("csilink.ue")

_TERMINATE_TIMEOUT_SECONDS = 5  # for the last confirmation, after SIGTERM
_INTERRUPT_TIMEOUT_SECONDS = 1  # the same after Ctrl-C
_POLL_SECONDS = 0.1
_TIME_SLICE_SECONDS = 0.005  # of encoding for one UE, after which it is the next one's turn
_MAX_LAG_SECONDS = 1  # that a UE catches up on after a stall


@dataclass(eq=False)
class _PacedUe:
    link: UeLink
    observations: Iterator[Observation]
    due_time: float | None = None
    has_slots: bool = True
    is_open: bool = True
    error: Exception | None = None


class _Scheduler:
    """Encodes each UE's slots when they are due, in one thread."""

    def __init__(self, config: RunConfig, slot_interval_s: float) -> None:
        self.ues: list[_PacedUe] = []
        self.progress = threading.Event()
        self.stop_signal: int | None = None
        self._config = config
        self._slot_interval_s = slot_interval_s

    def run(self) -> None:
        """Return once all streams have ended, or once `stop_signal` is set."""
        active = self.ues
        while active and not self.stop_signal:
            self.progress.clear()
            wake_time = min(self._advance_ue(ue) for ue in active)
            for ue in active:
                if ue.link.is_finished:
                    self._finish_ue(ue)
            active = [ue for ue in active if ue.is_open]
            if active and (delay := wake_time - time.monotonic()) > 0:
                self.progress.wait(min(delay, _POLL_SECONDS))

    def _advance_ue(self, ue: _PacedUe) -> float:
        """Send a UE's due slots for one time slice. Return the time at which it has more."""
        now = time.monotonic()
        end_time = now + _TIME_SLICE_SECONDS
        first_slot = ue.link.encoder.next_slot
        wake_time = math.inf
        while ue.has_slots and ue.link.can_send and not self.stop_signal:
            ue.due_time = max(ue.due_time or now, now - _MAX_LAG_SECONDS)
            if now < ue.due_time or now > end_time:
                wake_time = ue.due_time
                break
            self._encode_slot(ue)
            ue.due_time += self._slot_interval_s
            now = time.monotonic()
        if ue.link.encoder.next_slot > first_slot:
            ue.link.request_send()
        return wake_time

    def _encode_slot(self, ue: _PacedUe) -> None:
        try:
            if observation := next(ue.observations, None):
                ue.link.encode_observation(observation)
                return
        except CsilinkError as error:  # such as a bad slot in a file; those before it are kept
            ue.error = error
        except Exception as error:
            ue.error = CsilinkError(
                f"{self._config.codec.spec} failed in {ue.link.ue_id}: {error!r}"
            )
        ue.has_slots = False
        ue.link.request_close()

    def _finish_ue(self, ue: _PacedUe) -> None:
        ue.is_open = False
        try:
            ue.link.raise_stream_error()
        except Exception as error:
            ue.error = ue.error or error
        if ue.error and len(self.ues) > 1:  # the others continue, possibly without end
            log.error("%s has stopped: %s", ue.link.ue_id, ue.error)

    def close_links(self, timeout: float) -> None:
        """End all runs, and wait up to `timeout` seconds for their last confirmations."""
        deadline = time.monotonic() + timeout
        open_ues = [ue for ue in self.ues if ue.is_open]
        for ue in open_ues:
            ue.link.request_close()
        for ue in open_ues:
            while not ue.link.is_finished and time.monotonic() < deadline:
                self.progress.wait(_POLL_SECONDS)
                self.progress.clear()
            ue.link.cancel()
            self._finish_ue(ue)


def run_ues(
    config: RunConfig,
    pipeline: Pipeline,
    ue_ids: Sequence[str],
    slot_count: int | None,
    slot_interval_ms: float,
) -> None:
    """Stream sequence i as `ue_ids[i]`, until all slots are stored or SIGTERM arrives.

    `slot_interval_ms` is wall-clock time.
    Raises `CsilinkError` if a UE has failed or has unconfirmed slots. After Ctrl-C it
    raises `KeyboardInterrupt`.
    """
    scheduler = _Scheduler(config, slot_interval_ms / 1000)

    def handle_signal(number: int, _frame: object) -> None:
        """Only set a flag, since an exception that is raised inside numba's code can crash it."""
        scheduler.stop_signal = number
        if number == signal.SIGINT:
            schedule_forced_exit()

    signal.signal(signal.SIGTERM, handle_signal)
    signal.signal(signal.SIGINT, handle_signal)
    for ue_id in ue_ids:
        validate_id("UE id", ue_id)
    log.info(
        "%d UE(s) with %s, for the gNB at %s",
        len(ue_ids),
        config.codec.spec,
        config.endpoint.address,
    )
    for sequence, ue_id in enumerate(ue_ids):
        if scheduler.stop_signal:
            break
        observations = pipeline.observe_sequence(
            sequence, config.seed, slot_count, config.codec.interval_count
        )
        link = UeLink(config, ue_id, sequence, scheduler.progress)
        scheduler.ues.append(_PacedUe(link, observations))
    scheduler.run()
    is_interrupted = scheduler.stop_signal == signal.SIGINT
    scheduler.close_links(
        _INTERRUPT_TIMEOUT_SECONDS if is_interrupted else _TERMINATE_TIMEOUT_SECONDS
    )
    if scheduler.stop_signal == signal.SIGINT:
        log.info("%s", _describe_progress(scheduler.ues))
        raise KeyboardInterrupt
    errors = [ue.error for ue in scheduler.ues if ue.error]
    if errors:
        others = f" ({len(errors) - 1} more UEs failed)" if len(errors) > 1 else ""
        cause = errors[0] if isinstance(errors[0], CsilinkError) else repr(errors[0])
        raise CsilinkError(f"{cause}{others}")
    if any(ue.link.encoder.unconfirmed_count for ue in scheduler.ues):
        raise CsilinkError(_describe_progress(scheduler.ues))
    log.info("%s", _describe_progress(scheduler.ues))


def _describe_progress(ues: Sequence[_PacedUe]) -> str:
    stored_count = sum(ue.link.encoder.committed_slot for ue in ues)
    unconfirmed_count = sum(ue.link.encoder.unconfirmed_count for ue in ues)
    suffix = f"; {unconfirmed_count} more are unconfirmed" if unconfirmed_count else ""
    return f"{stored_count} slots stored{suffix}"
