"""Bounding the time that a UE or a gNB takes to stop after Ctrl-C."""

import os
import signal
import threading

_INTERRUPT_DEADLINE_SECONDS = 1.7
_INTERRUPTED_STATUS = 128 + signal.SIGINT


def schedule_forced_exit() -> None:
    """Exit soon, unless the orderly shutdown ends first. No confirmed slot depends on that."""
    timer = threading.Timer(_INTERRUPT_DEADLINE_SECONDS, os._exit, [_INTERRUPTED_STATUS])
    timer.daemon = True
    timer.start()
