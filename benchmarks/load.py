"""Load for a gNB from reports that are encoded beforehand, and the CPU time that it causes."""

import asyncio
import time
import uuid
from contextlib import suppress
from functools import cache
from itertools import batched
from typing import NamedTuple

import grpc
import numpy as np
import psutil

import csilink
from csilink.link.config import SessionConfig
from csilink.link.feedback_channel import LossOutcome
from csilink.link.protocol import make_hello
from csilink.link.ue_session import EncoderInput, Observation, Transmitter
from csilink.v1 import feedback_pb2 as pb


class Recording(NamedTuple):
    hello: pb.Hello
    slots: list[pb.Slot]


def record_channel(spec: str, matrices: np.ndarray) -> Recording:
    """Encode (slot, row, column) for a perfect link, with the ground truth attached."""
    codec = csilink.load_codec(spec, matrices.shape[1:])
    transmitter = Transmitter(codec, SessionConfig())
    observations = (Observation(slot, h, EncoderInput(h)) for slot, h in enumerate(matrices))
    slots = [transmitter.send(observation, LossOutcome()) for observation in observations]
    return Recording(make_hello(codec, SessionConfig()), slots)


@cache
def record_sequence(spec: str, sequence: int, slot_count: int) -> Recording:
    """Encode one sequence of `outdoor`."""
    matrices = csilink.open_source("outdoor").sequence(sequence, 0, slot_count)
    return record_channel(spec, np.array(list(matrices)))


class Traffic(NamedTuple):
    """How each UE sends. By default it asks for a Committed as often as `csilink ue` does."""

    slot_interval_s: float = 0
    slots_per_message: int = 1
    confirm_interval: int = 512


async def replay_recording(
    address: str, recording: Recording, traffic: Traffic, offset_seconds: float = 0
) -> list[float]:
    """Send one run over its own connection. Return the seconds that each Committed took."""
    hello = pb.Hello(ue_id=f"ue-{uuid.uuid4().hex[:8]}", run_id="run", session_start=0)
    hello.MergeFrom(recording.hello)
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    latencies = []
    async with grpc.aio.insecure_channel(address, options) as channel:
        call = channel.stream_stream("/csilink.v1.Feedback/Link", pb.Uplink.SerializeToString)()
        await call.write(pb.Uplink(hello=hello))
        await call.read()
        due_time = time.perf_counter() + offset_seconds
        for slots in batched(recording.slots, traffic.slots_per_message, strict=False):
            if traffic.slot_interval_s:
                await asyncio.sleep(due_time - time.perf_counter())
                due_time += traffic.slot_interval_s
            next_slot = slots[-1].slot + 1
            confirm = next_slot % traffic.confirm_interval == 0 or next_slot == len(recording.slots)
            start = time.perf_counter()
            await call.write(pb.Uplink(slots=pb.Slots(slots=slots, confirm=confirm)))
            if confirm:
                assert pb.Downlink.FromString(await call.read()).committed.next_slot == next_slot
                latencies.append(time.perf_counter() - start)
        await call.done_writing()
        while await call.read() is not grpc.aio.EOF:
            pass
    return latencies


def replay_recordings(address: str, recordings: list[Recording], traffic: Traffic) -> list[float]:
    """Send runs concurrently, with paced ones evenly staggered. Return all their latencies."""

    async def replay_all() -> list[list[float]]:
        step = traffic.slot_interval_s / len(recordings)
        return await asyncio.gather(
            *(replay_recording(address, r, traffic, i * step) for i, r in enumerate(recordings))
        )

    return [latency for latencies in asyncio.run(replay_all()) for latency in latencies]


def list_processes(pid: int) -> list[psutil.Process]:
    """Return a service's main process, followed by its workers."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def read_cpu_seconds(pid: int) -> np.ndarray:
    """Return the user and system time of a service's main process, and that of its workers."""
    main, *workers = (sum(process.cpu_times()[:2]) for process in list_processes(pid))
    return np.array([main, sum(workers)])


def read_memory_mb(pid: int) -> float:
    """Return the sum of the resident memory of a service's processes."""
    total = 0
    for process in list_processes(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6
