"""The errors that end a gRPC stream, and their status codes."""

import traceback
from pathlib import Path
from typing import Literal

from csilink.errors import CsilinkError, DesyncError, ModelError

type StatusName = Literal[
    "ALREADY_EXISTS",
    "DATA_LOSS",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
    "UNAVAILABLE",
]
_MAX_MESSAGE_LENGTH = 1000


class StreamError(CsilinkError):
    """Ends one stream with a gRPC status."""

    def __init__(self, status: StatusName, message: str) -> None:
        self.status = status
        self.message = " ".join(message[:_MAX_MESSAGE_LENGTH].splitlines())
        super().__init__(status, self.message)

    def __str__(self) -> str:
        return self.message


def describe_exception(error: BaseException) -> str:
    """Describe an unexpected exception in one line, with the location that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def to_stream_error(error: BaseException) -> StreamError:
    """Choose the status with which `error` ends a stream."""
    if isinstance(error, StreamError):
        return error
    if isinstance(error, ModelError):
        return StreamError("FAILED_PRECONDITION", str(error))
    if isinstance(error, DesyncError):
        advice = "check that both have the same version of the codec and the same weights"
        return StreamError("DATA_LOSS", f"{error}; {advice}")
    if isinstance(error, CsilinkError):
        return StreamError("INVALID_ARGUMENT", str(error))
    return StreamError("INTERNAL", f"the gNB failed: {describe_exception(error)}")
