"""Ending a command promptly on Ctrl-C or SIGTERM."""

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

INTERRUPTED_STATUS = 130
_RETRY_SECONDS = 0.003


def install_interrupt_handler() -> threading.Event:
    """Make both signals raise `KeyboardInterrupt`. Returns an event that is set when one came."""
    interrupted = threading.Event()
    default_hook = sys.unraisablehook

    def retry_interrupt() -> None:
        signal.signal(signal.SIGALRM, raise_interrupt)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)

    def raise_interrupt(_number: int, frame: FrameType | None) -> None:
        interrupted.set()
        if _is_converting_compiled_result(frame):
            retry_interrupt()
        else:
            raise KeyboardInterrupt

    def repeat_lost_interrupt(unraisable: Any) -> None:
        """Python discards an exception in a finaliser or in a callback of numba's compiler."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            retry_interrupt()
        else:
            default_hook(unraisable)

    signal.signal(signal.SIGINT, raise_interrupt)
    signal.signal(signal.SIGTERM, raise_interrupt)
    sys.unraisablehook = repeat_lost_interrupt
    return interrupted


def _is_converting_compiled_result(frame: FrameType | None) -> bool:
    """Return whether numba may be building a result, where an exception can crash the process.

    Compiled code calls back into Python to look up a type, and to construct a named tuple.
    """
    if frame is None:
        return False
    if frame.f_globals.get("__name__", "").startswith("namedtuple_"):
        return True
    return any(f.f_code.co_name == "_numba_unpickle" for f, _ in traceback.walk_stack(frame))
