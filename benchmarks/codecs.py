"""Each codec's time per report on one thread, beside CsiNet Pro's decoder in general libraries."""

import io
import pickle
import warnings

import numpy as np
import onnxruntime
import torch

import csilink
from benchmarks.timing import measure_microseconds
from csilink.arrays import DELAY_ANGLE, SUBBAND_PORT, SUBCARRIER_ANTENNA, Axes
from csilink.channels.catalog import open_source
from csilink.channels.precoders import as_precoders
from csilink.codecs.bundle import find_bundle
from csilink.csi.transforms import to_frequency
from csilink_lab.console import print_table
from harness import generate_channels
from published_network import load_published_network


def measure_baselines() -> list[tuple]:
    torch.set_num_threads(1)
    decoder = load_published_network(find_bundle("markovnet", "outdoor"), "delta16", 16)[1]
    code = torch.randn(1, 128)
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(decoder, (code,), exported, input_names=["code"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    with torch.inference_mode():
        eager = measure_microseconds(decoder, [(code,)] * 300)
    onnx = measure_microseconds(session.run, [(None, {"code": code.numpy()})] * 300)
    return [
        (f"CsiNet Pro's ratio-16 decoder, {name}", "32 x 32", None, None, time_us, None)
        for name, time_us in (("eager PyTorch", eager), ("ONNX Runtime", onnx))
    ]


def measure_codec(spec: str, h: np.ndarray, axes: Axes = DELAY_ANGLE, note: str = "") -> tuple:
    codec = csilink.load_codec(spec, h.shape[2:], axes)
    encodes = []
    decodes = []
    bits = []
    for sequence in h:
        state = codec.initial_state()
        for slot in sequence:
            report = codec.encode(slot, state)
            encodes.append((slot, state))
            decodes.append((report.payload, state))
            bits.append(report.bits)
            state = codec.decode(report.payload, state)[1]
    size = max(len(pickle.dumps(state)) for _, state in decodes) / 1000
    times = measure_microseconds(codec.encode, encodes), measure_microseconds(codec.decode, decodes)
    return spec + note, "{} x {}".format(*codec.shape), np.mean(bits), *times, size


def main() -> None:
    outdoor = generate_channels("outdoor", 40, 10)
    uma = as_precoders(open_source("uma"))
    precoders = np.array([list(uma.sequence(index, 0, 10)) for index in range(10)])
    rows = measure_baselines()
    rows += [measure_codec(f"markovnet:ratio={ratio}", outdoor) for ratio in (16, 4)]
    rows += [measure_codec(spec, outdoor) for spec in ("markovnet-cnn", "csinet", "csinet-pro")]
    rows.append(measure_codec("markovnet", to_frequency(outdoor[:4], 1024), SUBCARRIER_ANTENNA))
    rows += [
        measure_codec(f"conditional:{target}", outdoor) for target in ("nmse=-17", "budget=256")
    ]
    rows.append(measure_codec("conditional", to_frequency(outdoor[:4], 1024), SUBCARRIER_ANTENNA))
    for size in (64, 256):
        rows.append(
            measure_codec(
                "conditional", generate_channels(f"outdoor:delays={size},antennas={size}", 4, 10)
            )
        )
    for size in (32, 256):
        noise = (
            np.random.default_rng(0).standard_normal((1, 4, size, size, 2)).view(complex)[..., 0]
        )
        rows.append(measure_codec("conditional", noise.cumsum(1), note=", white noise"))
    for spec in ("type1", "etype2:combination=4", "etype2:combination=8", "conditional:sgcs=0.918"):
        rows.append(measure_codec(spec, precoders, SUBBAND_PORT))
    print_table(("codec", "shape", "bits", "encode (µs)", "decode (µs)", "state (kB)"), rows)
