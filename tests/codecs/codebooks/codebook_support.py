"""What the codebooks' tests share."""

import numpy as np

import csilink
from csilink.arrays import LAYER_SUBBAND_PORT
from csilink.csi.precoding import normalize_rows


def load_codebook(spec, shape, auto_rank=False):
    return csilink.load_codec(spec, shape, LAYER_SUBBAND_PORT[-len(shape) :], auto_rank=auto_rank)


def pack_fields(fields):
    """Return the payload for a string of binary digits and spaces."""
    return np.packbits([int(bit) for bit in fields.replace(" ", "")]).tobytes()


def decode_fields(codec, fields):
    return codec.decode(pack_fields(fields), codec.initial_state())[0]


def encode_fields(codec, precoders):
    """Return the report for `precoders` as a string of binary digits."""
    report = codec.encode(precoders, codec.initial_state())
    return "".join(map(str, np.unpackbits(np.frombuffer(report.payload, np.uint8))[: report.bits]))


def reconstruct_csi(codec, precoders):
    return decode_fields(codec, encode_fields(codec, precoders))


def build_beam(n1, n2, horizontal, vertical):
    """Return b(l, m) of TS 38.214 5.2.2.2.1, with O1 = O2 = 4."""
    cycles = [
        horizontal * a / (4 * n1) + vertical * c / (4 * n2) for a in range(n1) for c in range(n2)
    ]
    return np.exp(2j * np.pi * np.array(cycles))


def draw_precoders(shape, seed=0):
    parts = np.random.default_rng(seed).standard_normal((*shape, 2))
    return normalize_rows(parts.view(complex)[..., 0])


def randomize_phases(precoders):
    cycles = np.random.default_rng(0).random((*precoders.shape[:-1], 1))
    return precoders * np.exp(2j * np.pi * cycles)


def compute_mean_sgcs(first, second):
    return np.mean(abs(np.vecdot(normalize_rows(first), normalize_rows(second))) ** 2)
