"""Choosing a key report: the array description, paths or bins, and the timing."""

import math

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.conditional.bitstream.atoms import ATOM_ROW_COUNT
from csilink.codecs.conditional.bitstream.domain import Domain
from csilink.codecs.conditional.bitstream.offsets import KEY_LEVELS_PER_TAP, OFFSET_UPDATE
from csilink.codecs.conditional.bitstream.syntax import get_max_track_count
from csilink.codecs.conditional.encoder import constants
from csilink.codecs.conditional.encoder.candidates import (
    Candidate,
    CandidateEncoder,
    find_step_index,
    select_best,
)
from csilink.codecs.conditional.encoder.observation import compute_squared_norm


class BinSpectrum:
    """The powers of a key report's coefficients, with the estimates that follow from them.

    Attributes:
        water_level: The power below which reverse water-filling leaves a bin uncoded.
        min_grid_bits: The rate at that level, which a report on the grid exceeds.
        is_flat: Whether no bins stand out.
        is_dense: Whether it is flat and most bins must be coded, so that paths are futile.
    """

    def __init__(self, encoder: CandidateEncoder) -> None:
        observation = encoder.observation
        powers = np.sort(abs(encoder.residual.ravel()) ** 2)
        distortion = (observation.target_distortion + observation.noise_energy) / encoder.weight
        counts_above = np.arange(len(powers), 0, -1)
        distortions = powers.cumsum() + (counts_above - 1) * powers
        uncoded_count = min(int(np.searchsorted(distortions, distortion)), len(powers) - 1)
        level = (distortion - powers[:uncoded_count].sum()) / counts_above[uncoded_count]
        affordable_count = observation.max_bits / constants.BUDGET_BITS_PER_BIN
        if affordable_count < len(powers):
            level = max(level, powers[-1 - int(affordable_count)])
        self.water_level = float(level)
        coded = powers[powers > level]
        self.min_grid_bits = float(np.log2(coded / level).sum())
        top_count = math.ceil(constants.DENSE_TOP_FRACTION * len(powers))
        top_energy = powers[-top_count:].sum()
        self.is_flat = bool(top_energy < constants.MAX_DENSE_TOP_ENERGY * powers.sum())
        self.is_dense = self.is_flat and len(coded) > constants.DENSE_BIN_FRACTION * len(powers)


def _is_mistimed(domain: Domain, residual: Complex) -> bool:
    """Return whether the error of a truncated delay axis is concentrated at the band's edge."""
    if (
        domain.is_frequency
        or domain.grid.stride > 1
        or not constants.MIN_TRUNCATED_ROW_COUNT <= len(residual) <= ATOM_ROW_COUNT
    ):
        return False
    edge_power = compute_squared_norm(residual.sum(axis=0))
    return edge_power > constants.MISTIMED_EDGE_POWER_RATIO * compute_squared_norm(residual)


def _find_timing(encoder: CandidateEncoder, paths: Candidate, max_bits: float) -> CandidateEncoder:
    """Return an encoder for a matrix whose timing shifted after its delays were truncated.

    The length is about sinusoidal in the shift, with a period of one tap, so three samples locate
    its minimum.
    """

    def shift_timing(taps: float) -> CandidateEncoder:
        updates = np.array([(0, 0, round(taps * KEY_LEVELS_PER_TAP))], OFFSET_UPDATE)
        return CandidateEncoder(
            encoder.observation, encoder.domain, encoder.model, offset_updates=updates
        )

    harmonic = complex(paths.bits)
    for taps in (1 / 3, -1 / 3):
        candidate = shift_timing(taps).search_report(paths.header.step_index, 0, max_bits)
        harmonic += candidate.bits * np.exp(2j * np.pi * taps)
    return shift_timing(float(np.angle(-harmonic)) / (2 * np.pi))


def _search_paths(encoder: CandidateEncoder, step_index: int, max_bits: float) -> Candidate:
    observation = encoder.observation
    paths = select_best(observation, encoder.search_step_size(step_index, 0, max_bits))
    if paths.distortion_ratio > 1 or not _is_mistimed(encoder.domain, paths.residual):
        return paths
    retimed = _find_timing(encoder, paths, max_bits)
    candidates = retimed.search_step_size(paths.header.step_index, 0, max_bits)
    return select_best(observation, [paths, *candidates])


def search_key(encoder: CandidateEncoder) -> Candidate:
    """Return a key report of paths, or one on the grid, which suits any matrix, if it is better."""
    observation = encoder.observation
    spectrum = BinSpectrum(encoder)
    step_index = find_step_index(constants.STEP_POWER_PER_WATER_LEVEL * spectrum.water_level)
    candidates = []
    if get_max_track_count(encoder.domain.grid, 0) and not spectrum.is_dense:
        max_bits = observation.max_bits
        path_step_index = step_index
        if max_bits == math.inf:
            max_bits = (
                constants.PATH_BITS_RATIO * spectrum.min_grid_bits + constants.PATH_BITS_MARGIN
            )
            path_step_index += 0 if observation.noise_variance else constants.PATH_STEP_OFFSET
        paths = _search_paths(encoder, path_step_index, max_bits)
        if paths.distortion_ratio <= 1 and paths.bits < spectrum.min_grid_bits:
            return paths
        candidates.append(paths)
    candidates += encoder.search_step_size(step_index, 1, observation.max_bits)
    return select_best(observation, candidates)
