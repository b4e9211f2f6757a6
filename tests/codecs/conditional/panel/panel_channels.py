"""Synthetic panel channels for the tests, which need no Sionna."""

import numpy as np

from csilink.csi.precoding import assign_subbands, compute_precoders, group_by_subband

JOINT_AXES = ("rx", "subcarrier", "antenna")
LAYER_AXES = ("layer", "subband", "port")


def draw_noise(rng, *shape):
    """Return complex Gaussian values of unit variance."""
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def generate_paths(seed, slot_count, *, doppler=0.02, panel=(8, 2), rx_count=4, row_count=52):
    """Return (slot, rx, subcarrier, port) of ten dual-polarised paths, at unit power.

    `doppler` is the largest shift, in cycles per slot.
    """
    rng = np.random.default_rng(seed)
    path_count = 10
    gains = draw_noise(rng, path_count, rx_count, 2) * 0.75 ** np.arange(path_count)[:, None, None]

    def draw_phasors(size, low, high):
        return np.exp(-2j * np.pi * np.outer(rng.uniform(low, high, path_count), range(size)))

    h = np.einsum(
        "krp,kt,kf,kx,ky->trfpxy",
        gains,
        draw_phasors(slot_count, -doppler, doppler),
        draw_phasors(row_count, 0, 6 / 52),
        draw_phasors(panel[0], -0.2, 0.2),
        draw_phasors(panel[1], 0.2, 0.3),
        optimize=True,
    ).reshape(slot_count, rx_count, row_count, -1)
    return h / np.sqrt(np.mean(abs(h) ** 2))


def to_precoders(h, rank, subband_size=4):
    """Return (slot, layer, subband, port) for channels (slot, rx, subcarrier, port)."""
    subbands = assign_subbands(h.shape[2], subband_size)
    return compute_precoders(group_by_subband(h, subbands), rank).vectors


def run_sequence(codec, sequence, context=None):
    """Return each slot's bits and reconstruction. The decoder gets noise after the counted bits."""
    rng = np.random.default_rng(0)
    state = codec.initial_state()
    bits = []
    reconstructions = []
    for h in sequence:
        report = codec.encode_with_context(h, state, context) if context else codec.encode(h, state)
        counted = np.unpackbits(np.frombuffer(report.payload, np.uint8))[: report.bits]
        received = np.packbits([*counted, *rng.integers(0, 2, 64)]).tobytes()
        reconstruction, state = codec.decode(received, state)
        bits.append(report.bits)
        reconstructions.append(reconstruction)
    return np.array(bits), np.array(reconstructions)


def compute_slot_sgcs(vectors, reconstructions):
    """Return each slot's mean SGCS over its nonzero vectors, which have unit norm."""
    overlaps = abs(np.vecdot(vectors, reconstructions)).reshape(len(vectors), -1) ** 2
    return overlaps.sum(1) / np.maximum(vectors.any(-1).reshape(len(vectors), -1).sum(1), 1)


def compute_slot_nmse_db(h, reconstructions):
    """Return each slot's NMSE over the whole tensor."""
    errors = (abs(h - reconstructions) ** 2).sum((1, 2, 3))
    return 10 * np.log10(errors / (abs(h) ** 2).sum((1, 2, 3)) + 1e-30)
