"""The baseline: a straightforward gNB.

grpc.aio, eager PyTorch on one thread, and one MarkovNet decode per report. It scores each slot and
inserts it into SQLite, and commits only when a UE asks.
"""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterator
from typing import NamedTuple

import grpc
import numpy as np
import torch

from csilink import BitReader
from csilink.codecs.autoencoders import quantizer
from csilink.codecs.autoencoders.architecture import OUTPUT_RANGE
from csilink.codecs.autoencoders.closed_loop import PHASE_CYCLES_PER_SLOT
from csilink.codecs.bundle import find_bundle
from csilink.v1 import feedback_pb2 as pb
from csilink.v1 import feedback_pb2_grpc
from published_network import load_published_network

REAL_VALUE_COUNT = 2 * 32 * 32
REFRESH_SLOTS = 10
TIMEOUT_SECONDS = 600


class Network(NamedTuple):
    """The decoder of one report, with the format of its codeword."""

    decoder: torch.nn.Module
    levels: np.ndarray
    codeword_size: int
    bits: int


def load_network(age: int) -> Network:
    """Load the default MarkovNet's network for `age` slots after a key report."""
    name, ratio, bits = ("delta16", 16, 6) if age else ("key", 4, 8)
    bundle = find_bundle("markovnet", "outdoor")
    peak = float(bundle.tensors[f"{name}.peak"][0])
    levels = quantizer.compute_levels(quantizer.QuantizerKind.MU_LAW, bits, peak)[0]
    decoder = load_published_network(bundle, name, ratio, age)[1]
    return Network(decoder, levels, REAL_VALUE_COUNT // ratio, bits)


class BaselineService(feedback_pb2_grpc.FeedbackServicer):
    def __init__(self, database_path: str) -> None:
        self.gamma = find_bundle("markovnet", "outdoor").settings["gamma"]
        self.networks = [load_network(age) for age in range(REFRESH_SLOTS)]
        self.db = sqlite3.connect(database_path)
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("CREATE TABLE slots (ue, slot, bits, nmse, PRIMARY KEY (ue, slot))")

    async def Link(
        self, requests: AsyncIterator[pb.Uplink], _context: object
    ) -> AsyncIterator[pb.Downlink]:
        ue_id = (await anext(requests)).hello.ue_id
        reconstruction = 0
        age = 0
        yield pb.Downlink(welcome=pb.Welcome())
        async for message in requests:
            for slot in message.slots.slots:
                reader = BitReader(slot.payloads[0])
                is_key = reader.read(1)
                prediction = 0 if is_key else self.gamma * reconstruction
                age = 0 if is_key else age + 1
                norm = quantizer.dequantize_magnitude(reader.read(quantizer.MAGNITUDE_BITS))
                network = self.networks[age]
                code = network.levels.take(reader.read_array(network.codeword_size, network.bits))
                with torch.inference_mode():
                    real, imaginary = network.decoder(torch.from_numpy(code)[None])[0].numpy()
                scale = OUTPUT_RANGE * norm * np.exp(-2j * np.pi * PHASE_CYCLES_PER_SLOT * age)
                reconstruction = prediction + (real + 1j * imaginary) * scale
                h = np.frombuffer(slot.truth, "<c8").reshape(reconstruction.shape)
                nmse = float(np.linalg.norm(h - reconstruction) / np.linalg.norm(h)) ** 2
                self.db.execute(
                    "INSERT INTO slots VALUES (?, ?, ?, ?)", (ue_id, slot.slot, slot.bits, nmse)
                )
            if message.slots.confirm:
                self.db.commit()
                yield pb.Downlink(committed=pb.Committed(next_slot=slot.slot + 1))


async def run_server(database_path: str) -> None:
    torch.set_num_threads(1)
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    feedback_pb2_grpc.add_FeedbackServicer_to_server(BaselineService(database_path), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination(timeout=TIMEOUT_SECONDS)


if __name__ == "__main__":
    asyncio.run(run_server(sys.argv[1]))
