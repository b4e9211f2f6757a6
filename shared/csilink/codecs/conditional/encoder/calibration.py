"""Blind estimates of an array's edge and gains, from one matrix.

A few paths make a sequence over antennas, or over subcarriers, linearly predictable. So the better
hypothesis is the one under which autoregressive models of the strongest sequences need fewer bits.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream import tables
from csilink.codecs.conditional.bitstream.description import (
    GAIN_SCALE_INDICES,
    PHASE_LEVEL_COUNTS,
    UNIFORM_GAIN_CODE,
    Gains,
)
from csilink.codecs.conditional.bitstream.integers import CATEGORY_EDGES
from csilink.codecs.conditional.bitstream.model import Model
from csilink.codecs.conditional.encoder import constants


def select_strongest_rows(x: Complex) -> Complex:
    """Return the rows of `x` on which blind estimates are based."""
    return x[np.argsort(-np.vecdot(x, x).real)[: constants.ANALYSIS_ROW_COUNT]]


def _fit_error_filters(sequences: Complex, floor: float) -> tuple[Complex, Array]:
    """Return each sequence's prediction error filter, and its error's variance above `floor`."""
    order = min(constants.MAX_ANALYSIS_ORDER, sequences.shape[-1] // 4)
    windows = np.ascontiguousarray(sliding_window_view(sequences, order + 1, axis=-1))
    covariance = windows.conj().mT @ windows / (2 * windows.shape[-2])
    covariance += covariance[..., ::-1, ::-1].conj()
    identity = np.eye(order + 1)
    taps = np.linalg.solve(covariance + floor * identity, identity[0])
    return np.asarray(taps / taps[..., :1], complex), 1 / taps[..., 0].real


def estimate_rate(sequences: Complex, floor: float) -> Array:
    """Estimate the bits for (..., sequence, sample), given a distortion of `floor` per sample."""
    variances = _fit_error_filters(sequences, floor)[1]
    return np.asarray(sequences.shape[-1] * np.log2(variances / floor).sum(axis=-1))


def refine_gains(antennas: Complex, gains: Complex, floor: float, round_count: int) -> Complex:
    """Improve the `gains` of (row, antenna) by fitting the filters and the gains in turn.

    Each round is a fixed-point step towards the maximum likelihood. The gains' mean level is 0 dB.
    """
    count = len(gains)
    for _ in range(round_count):
        taps, variances = _fit_error_filters(antennas / gains, floor)
        length = taps.shape[1]
        starts = np.arange(count - length + 1)[:, None]
        indices = starts + np.arange(length)
        windows = antennas[:, indices] / np.sqrt(variances)[:, None, None]
        terms = np.concatenate([windows * taps[:, None], windows * taps[:, None, ::-1].conj()])
        terms = terms.swapaxes(0, 1)  # (window, row and direction, tap)
        normal = np.zeros((count, count), complex)
        np.add.at(normal, (indices[:, :, None], indices[:, None, :]), terms.conj().mT @ terms)
        coverage = np.bincount(indices.ravel())
        inverse = 1 / gains
        balance = np.vdot(inverse, normal @ inverse).real * coverage / coverage.sum()
        damping = constants.GAIN_DAMPING * balance.mean() * abs(gains) ** 2
        inverse = np.linalg.solve(
            normal + np.diag(damping), balance * gains.conj() + damping * inverse
        )
        magnitudes = np.maximum(abs(inverse), np.finfo(float).tiny)
        levels = np.log(magnitudes) - np.log(magnitudes).mean()
        levels = levels.clip(-constants.MAX_GAIN_NEPERS, constants.MAX_GAIN_NEPERS)
        gains = np.exp(-levels - 1j * np.angle(inverse))
    return gains


def guess_phases(antennas: Complex) -> Complex:
    """Return the phases of the dominant singular vector, as a start for an uncalibrated array."""
    return np.asarray(np.exp(1j * np.angle(np.linalg.svd(antennas, full_matrices=False).Vh[0])))


def _choose_code(model: Model, levels: Array, level_count: int) -> int:
    categories = np.searchsorted(CATEGORY_EDGES, abs(levels), side="right") - 1
    rows = tables.TANGENTIAL + np.array(GAIN_SCALE_INDICES)
    lengths = model.symbol_bits[rows][:, categories].sum(axis=1)
    is_uniform = len(levels) * math.log2(level_count) < lengths.min()
    return UNIFORM_GAIN_CODE if is_uniform else int(lengths.argmin())


def quantize_gains(model: Model, gains: Complex, is_dead: Array, nmse: float) -> Gains:
    """Quantize `gains` finely enough for reports with a linear NMSE of `nmse`.

    A phase ramp only shifts all angles, so it is removed. Levels within the estimate's own error
    are sent as 0 dB, and a dead antenna gets the lowest level.
    """
    ideal_count = 2 * np.pi / math.sqrt(constants.GAIN_STEP_POWER_PER_NMSE * nmse)
    level_count = min(PHASE_LEVEL_COUNTS, key=lambda count: abs(math.log(count / ideal_count)))
    spectrum = np.fft.fft(gains, constants.DELAY_OVERSAMPLING * len(gains))
    peak = int(abs(spectrum).argmax())
    ramp = np.exp(2j * np.pi * peak * np.arange(len(gains)) / len(spectrum)) * spectrum[peak]
    scale = level_count / (2 * np.pi)
    half = level_count // 2
    phases = (
        np.round(np.angle(gains * ramp.conj()) * scale).astype(int) + half
    ) % level_count - half
    levels = np.log(abs(gains))
    if np.mean(levels**2) < constants.MIN_LEVEL_VARIANCE_PER_NMSE * nmse:
        levels[:] = 0
    amplitudes = np.round(levels * scale).astype(int).clip(1 - half, half - 1)
    amplitudes[is_dead] = -half
    return Gains(
        level_count,
        _choose_code(model, amplitudes, level_count),
        _choose_code(model, phases, level_count),
        tuple(amplitudes.tolist()),
        tuple(phases.tolist()),
    )
