"""The compiled quantizer of one layer's eType II coefficients, in the terms of `layer_search`."""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.codebooks.layer_search import (
    TINY,
    Bases,
    Limits,
    Support,
    compute_coefficients,
    compute_power,
    correlate_rows,
    prune_coefficients,
    synthesize_fit,
)
from csilink.codecs.codebooks.pmi import (
    AMPLITUDES,
    MAX_AMPLITUDE_INDEX,
    PHASES,
    REFERENCE_AMPLITUDES,
)
from csilink.codecs.jit import jit_fastmath

ABSENT = -1  # the amplitude index of a zero coefficient

_MIN_IMPROVEMENT = 1e-9
_MIN_ROW_POWER = 1e-9  # above the rounding error of a row that cancels
_MAX_DESCENT_PASS_COUNT = 3
_AMPLITUDE_THRESHOLDS = (AMPLITUDES + np.r_[0, AMPLITUDES[:-1]]) / 2  # below each level


class QuantizedLayer(NamedTuple):
    """One layer's indices, before the rotation that moves the strongest coefficient to tap 0.

    `amplitudes` and `phases` are (Doppler bin, tap, column).
    """

    score: float
    support: Support
    reference_amplitude: int
    amplitudes: Array
    phases: Array


@jit_fastmath
def _quantize_amplitude(value: float) -> int:
    """Return the index of the nearest of `AMPLITUDES`, or `ABSENT` if 0 is nearer."""
    index = MAX_AMPLITUDE_INDEX
    while index > ABSENT and value < _AMPLITUDE_THRESHOLDS[index]:
        index -= 1
    return index


@jit_fastmath
def _round_coefficients(
    coefficients: Complex, support: Support, dither: complex, amplitudes: Array, phases: Array
) -> tuple[int, Array]:
    """Round `coefficients` in place, relative to the strongest times `dither`.

    The indices are written to `amplitudes` and `phases`, which are flat.

    Returns:
        The index of the reference amplitude, and the scale of each column.
    """
    column_count = coefficients.shape[2]
    peak_row = support.peak_bin * coefficients.shape[1] + support.peak_tap
    peak = peak_row * column_count + support.peak_column
    flat = coefficients.reshape(-1)
    normalization = 1 / (flat[peak] * dither + TINY)
    strong_polarisation = 2 * support.peak_column // column_count
    magnitudes = np.zeros(len(flat))
    errors = np.zeros(len(REFERENCE_AMPLITUDES))
    for index in range(len(flat)):
        phases[index] = 0
        if flat[index] == 0:
            continue
        value = flat[index] * normalization
        turns = np.arctan2(value.imag, value.real) / (2 * np.pi)
        phases[index] = int(np.rint(turns * len(PHASES))) % len(PHASES)
        magnitudes[index] = (value * PHASES[phases[index]].conjugate()).real
        if 2 * (index % column_count) // column_count != strong_polarisation:
            for reference in range(1, len(errors)):
                scale = REFERENCE_AMPLITUDES[reference]
                amplitude = _quantize_amplitude(magnitudes[index] / scale)
                level = 0.0 if amplitude == ABSENT else scale * AMPLITUDES[amplitude]
                errors[reference] += (magnitudes[index] - level) ** 2
    best_reference = 1 + errors[1:].argmin()
    scales = np.ones(column_count)
    for column in range(column_count):
        if 2 * column // column_count != strong_polarisation:
            scales[column] = REFERENCE_AMPLITUDES[best_reference]
    magnitudes[peak] = 1
    phases[peak] = 0
    for index in range(len(flat)):
        scale = scales[index % column_count]
        amplitudes[index] = _quantize_amplitude(magnitudes[index] / scale)
        flat[index] = _dequantize_coefficient(scale, amplitudes[index], phases[index])
    return int(best_reference), scales


@jit_fastmath
def _dequantize_coefficient(scale: float, amplitude: int, phase: int) -> complex:
    return 0j if amplitude == ABSENT else complex(scale * AMPLITUDES[amplitude] * PHASES[phase])


@jit_fastmath
def _descend_coordinates(
    projections: Complex, fit: Complex, bases: Bases, scales: Array, layer: QuantizedLayer
) -> float:
    """Move each coefficient to its best adjacent amplitude or phase, and return the new score.

    `fit` and the indices of `layer` are updated in place.
    """
    interval_count, subband_count, column_count = fit.shape
    overlaps, powers, score = correlate_rows(projections, fit)
    support = layer.support
    for flat_index in range(fit.size):
        row, column = divmod(flat_index, column_count)
        doppler_bin, tap = divmod(row, subband_count)
        index = (doppler_bin, tap, column)
        is_peak = index == (support.peak_bin, support.peak_tap, support.peak_column)
        if is_peak or layer.amplitudes[index] == ABSENT:
            continue
        for amplitude_step, phase_step in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            amplitude = layer.amplitudes[index] + amplitude_step
            if not ABSENT <= amplitude <= MAX_AMPLITUDE_INDEX:
                continue
            phase = (layer.phases[index] + phase_step) % len(PHASES)
            change = _dequantize_coefficient(scales[column], amplitude, phase)
            change -= _dequantize_coefficient(
                scales[column], layer.amplitudes[index], layer.phases[index]
            )
            for is_accepted in (False, True):  # a trial, and then the update if the trial gained
                new_score = 0.0
                for interval in range(interval_count):
                    weight = change * bases.doppler[doppler_bin, interval]
                    for subband in range(subband_count):
                        delta = weight * bases.delay[tap, subband]
                        old = fit[interval, subband, column]
                        projection = projections[interval, subband, column]
                        overlap = overlaps[interval, subband] + projection.conjugate() * delta
                        power = powers[interval, subband] - compute_power(old)
                        power += compute_power(old + delta)
                        new_score += compute_power(overlap) / max(power, _MIN_ROW_POWER)
                        if is_accepted:
                            fit[interval, subband, column] = old + delta
                            overlaps[interval, subband] = overlap
                            powers[interval, subband] = power
                if is_accepted:
                    score = new_score
                    layer.amplitudes[index] = amplitude
                    layer.phases[index] = phase
                elif new_score < score + _MIN_IMPROVEMENT:
                    break
    return score


@jit_fastmath
def quantize_layer(
    projections: Complex, target: Complex, bases: Bases, limits: Limits, dithers: Complex
) -> QuantizedLayer:
    """Quantize `target` once for each of `dithers`, and return the indices with the best score."""
    unquantized = compute_coefficients(target, bases)
    support = prune_coefficients(unquantized, limits)
    no_indices = np.empty((0, 0, 0), np.int64)
    best = QuantizedLayer(-1.0, support, 0, no_indices, no_indices)
    for dither in dithers:
        coefficients = unquantized.copy()
        amplitudes = np.empty(target.shape, np.int64)
        phases = np.empty(target.shape, np.int64)
        reference, scales = _round_coefficients(
            coefficients, support, dither, amplitudes.reshape(-1), phases.reshape(-1)
        )
        layer = QuantizedLayer(0.0, support, reference, amplitudes, phases)
        fit = synthesize_fit(coefficients, bases)
        score = 0.0
        for _ in range(_MAX_DESCENT_PASS_COUNT):
            previous_score = score
            score = _descend_coordinates(projections, fit, bases, scales, layer)
            if score < previous_score + _MIN_IMPROVEMENT:
                break
        if score > best.score:
            best = QuantizedLayer(score, support, reference, amplitudes, phases)
    return best
