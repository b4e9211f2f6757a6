"""What the gNB's main process and its workers exchange over a private socket pair.

Each request gets one reply, in order. A UE's bytes travel inside them, and are never unpickled.
"""

import pickle
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from csilink_gnb.errors import StreamError
from csilink_gnb.store.changes import Checkpoint, OpenedRun, SlotBatch
from csilink_gnb.store.schema import Snapshot

FRAME_HEADER = struct.Struct("<Q")  # the length of the message that follows


def pack_frame(message: Any) -> tuple[bytes, bytes]:
    """Return the header and the body that carry a request or a reply."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return FRAME_HEADER.pack(len(body)), body


class WorkerConfig(NamedTuple):
    """A worker's command line, as JSON."""

    model_paths: Sequence[str]
    plugin_paths: Sequence[str]
    stores_csi: bool


class LoadCodec(NamedTuple):
    """Validates a serialized Hello, and loads its codec. The reply is a `CodecInfo`."""

    hello: bytes


class CodecInfo(NamedTuple):
    """A codec's full spec, and the memory that a session with it can take."""

    spec: str
    memory_bytes: int


class OpenSession(NamedTuple):
    """Starts decoding a stream. The reply says whether the run's checkpoint was restored."""

    stream_id: int
    hello: bytes
    run: OpenedRun


class CloseSession(NamedTuple):
    """Frees a stream's session."""

    stream_id: int


class DecodeJob(NamedTuple):
    """Serialized Uplink messages of one stream.

    A list of jobs gets a list with each one's `DecodeResult`, or None if its session has failed.
    """

    stream_id: int
    messages: list[bytes]
    needs_checkpoint: bool
    needs_reconstructions: bool


class DecodeResult(NamedTuple):
    """What became of a job. With an `error`, the session is closed and earlier slots are kept.

    Attributes:
        next_slot: The slot that the session expects next.
        batch: The slots that were not stored before, if any.
        snapshot: The matrices of the last of them.
        reconstructions: Those of all of them as `CSI_DTYPE`, if they were requested.
        checkpoint: The session after the job, if it was requested and can be serialized.
        is_slow: Whether the stream takes so long per slot that it would delay others.
    """

    next_slot: int
    batch: SlotBatch | None
    snapshot: Snapshot | None
    reconstructions: list[bytes]
    checkpoint: Checkpoint | None
    is_slow: bool
    error: StreamError | None


type Request = LoadCodec | OpenSession | CloseSession | list[DecodeJob]
