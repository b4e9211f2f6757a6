"""A worker's sessions: from serialized messages to scored slots and checkpoints."""

import logging
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from csilink.link.checkpoint import CheckpointError, deserialize_state, serialize_state
from csilink.link.gnb_session import GnbSession, GnbSessionState, Reception
from csilink.metrics.batch import ScoringKey
from csilink.metrics.slots import SlotMetrics, compute_metrics, get_scoring_key
from csilink.v1 import feedback_pb2 as pb
from csilink_gnb.decoding import messages
from csilink_gnb.decoding.catalog import Catalog
from csilink_gnb.decoding.messages import DecodeJob, DecodeResult
from csilink_gnb.errors import StreamError, to_stream_error
from csilink_gnb.store.changes import Checkpoint, CsiRow, SlotBatch
from csilink_gnb.store.schema import CSI_DTYPE, Snapshot

log = logging.getLogger("csilink.gnb")

_SLOW_SLOT_CPU_SECONDS = 0.01
_SLOW_SLOT_WALL_SECONDS = 0.1  # higher, since a busy machine stretches every slot
_MIN_SLOW_SLOT_COUNT = 4  # in a row; a single slow slot may only have loaded compiled code
_MAX_UNSCORED_COEFFICIENTS = 1 << 18
_RECONSTRUCTION_BYTES = 16  # per coefficient
_SNAPSHOT_BYTES = 24  # per coefficient


@dataclass
class _Stream:
    """A session, and its run. Slots before `first_new_slot` are replays, and are stored already."""

    session: GnbSession
    scoring_key: ScoringKey
    run: int
    first_new_slot: int
    slow_slot_count: int = 0
    is_serializable: bool = True

    def receive_slot(self, message: pb.Slot) -> Reception | None:
        """Pass a slot to the session, and count the consecutive slow ones."""
        cpu_deadline = time.process_time() + _SLOW_SLOT_CPU_SECONDS
        wall_deadline = time.monotonic() + _SLOW_SLOT_WALL_SECONDS
        reception = self.session.receive(message)
        is_slow = time.process_time() > cpu_deadline or time.monotonic() > wall_deadline
        self.slow_slot_count = self.slow_slot_count + 1 if is_slow else 0
        return reception


@dataclass
class _JobOutput:
    stream: _Stream
    slots: list[SlotMetrics] = field(default_factory=list)
    reconstructions: list[bytes] = field(default_factory=list)
    csi_rows: list[CsiRow] = field(default_factory=list)
    snapshot: Snapshot | None = None
    checkpoint: Checkpoint | None = None
    error: StreamError | None = None

    def to_result(self) -> DecodeResult:
        stream = self.stream
        batch = (
            SlotBatch.from_metrics(stream.run, self.slots, self.csi_rows) if self.slots else None
        )
        return DecodeResult(
            next_slot=stream.session.state.next_slot,
            batch=batch,
            snapshot=self.snapshot,
            reconstructions=self.reconstructions,
            checkpoint=self.checkpoint,
            is_slow=stream.slow_slot_count >= _MIN_SLOW_SLOT_COUNT,
            error=self.error,
        )


class Decoder:
    """Handles the requests of `messages`. An error in one stream affects no other."""

    def __init__(self, config: messages.WorkerConfig) -> None:
        self._catalog = Catalog([Path(path) for path in config.model_paths])
        self._stores_csi = config.stores_csi
        self._streams: dict[int, _Stream] = {}
        self._unscored: dict[ScoringKey, list[tuple[_JobOutput, Reception]]] = defaultdict(list)
        self._unscored_coefficient_count = 0

    def handle_request(self, request: messages.Request) -> object:
        """Return the reply, which is a `StreamError` if the request failed."""
        if isinstance(request, list):
            outputs = [self._run_job(job) for job in request]
            self._score_receptions()
            return [output and output.to_result() for output in outputs]
        if isinstance(request, messages.CloseSession):
            self._streams.pop(request.stream_id, None)
            return None
        try:
            hello = pb.Hello.FromString(request.hello)
            session = GnbSession(self._catalog.get_codec(hello), hello)
            if isinstance(request, messages.OpenSession):
                return self._open_session(request, session)
            return messages.CodecInfo(str(session.codec.spec), _estimate_memory_bytes(session))
        except Exception as error:
            return to_stream_error(error)

    def _open_session(self, request: messages.OpenSession, session: GnbSession) -> bool:
        run, next_slot, checkpoint = request.run
        self._streams[request.stream_id] = _Stream(
            session, get_scoring_key(session), run, next_slot
        )
        session.state.next_slot = next_slot
        if checkpoint is None:
            return False
        if checkpoint.state is None:
            session.state.next_slot = checkpoint.next_slot
            return True
        try:
            state = deserialize_state(checkpoint.state)
            if not isinstance(state, GnbSessionState) or state.next_slot != checkpoint.next_slot:
                raise CheckpointError("the checkpoint holds no session for its slot")
        except CheckpointError as error:
            log.warning("run %d restarts from a key report: %s", run, error)
            return False
        session.state = state
        return True

    def _run_job(self, job: DecodeJob) -> _JobOutput | None:
        stream = self._streams.get(job.stream_id)
        if stream is None:  # an earlier job failed
            return None
        output = _JobOutput(stream)
        try:
            for data in job.messages:
                for message in pb.Uplink.FromString(data).slots.slots:
                    reception = stream.receive_slot(message)
                    if reception and reception.slot >= stream.first_new_slot:
                        self._add_reception(job, output, reception)
            if job.needs_checkpoint:
                output.checkpoint = _make_checkpoint(stream)
        except Exception as error:
            output.error = to_stream_error(error)
            del self._streams[job.stream_id]
        return output

    def _add_reception(self, job: DecodeJob, output: _JobOutput, reception: Reception) -> None:
        stream = output.stream
        reconstruction = np.asarray(reception.reconstruction)
        ground_truth = reception.ground_truth
        output.snapshot = Snapshot(reception.slot, reconstruction, ground_truth)
        if job.needs_reconstructions or self._stores_csi:
            data = reconstruction.astype(CSI_DTYPE).tobytes()
            output.reconstructions.append(data)
            if self._stores_csi:
                truth_data = None if ground_truth is None else ground_truth.tobytes()
                output.csi_rows.append(CsiRow(stream.run, reception.slot, data, truth_data))
        self._unscored[stream.scoring_key].append((output, reception))
        self._unscored_coefficient_count += reconstruction.size
        if self._unscored_coefficient_count > _MAX_UNSCORED_COEFFICIENTS:
            self._score_receptions()

    def _score_receptions(self) -> None:
        """Score the receptions of all streams together, which is faster than one by one."""
        for key, pairs in self._unscored.items():
            outputs, receptions = zip(*pairs, strict=True)
            for output, slot in zip(outputs, compute_metrics(receptions, key), strict=True):
                output.slots.append(slot)
        self._unscored.clear()
        self._unscored_coefficient_count = 0


def _estimate_memory_bytes(session: GnbSession) -> int:
    coefficient_count = math.prod(session.codec.shape)
    matrix_bytes = _SNAPSHOT_BYTES + _RECONSTRUCTION_BYTES * session.max_step_count
    state_bytes = session.max_state_count * int(session.codec.estimate_state_bytes())
    return state_bytes + matrix_bytes * coefficient_count


def _make_checkpoint(stream: _Stream) -> Checkpoint | None:
    state = stream.session.state
    try:
        return Checkpoint(state.next_slot, serialize_state(state))
    except CheckpointError as error:
        if stream.is_serializable:
            log.warning("run %d cannot be resumed exactly: %s", stream.run, error)
        stream.is_serializable = False
        return None
