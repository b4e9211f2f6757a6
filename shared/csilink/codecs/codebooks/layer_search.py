"""The compiled search for one layer's eType II coefficients, with the beams already chosen.

A row is one (interval, subband), and a column is one (polarisation, beam). `projections`, `fit` and
`target` are (interval, subband, column). `coefficients` is their 2-D DFT, (Doppler bin, tap,
column). The score is the sum over the rows of the SGCS of `fit`. It ignores each row's phase and
scale, and the search uses that freedom: it alternates between approximating `target` with few
coefficients, and moving `target` up the gradient of the score.
"""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.jit import jit_fastmath

ANY_TAP = -1
TINY = 1e-30  # keeps divisors positive

_DISCOUNT_RATIO = 8  # of the mean kept power to that at which a coefficient counts half


class Bases(NamedTuple):
    """The unitary, symmetric inverse DFT matrices of sizes N3 and N4."""

    delay: Complex
    doppler: Complex


class Limits(NamedTuple):
    """What one layer may use.

    Attributes:
        window_start: Relative to the tap of the coefficient that is reported as the strongest.
        peak_tap: The tap on which that coefficient must lie, or `ANY_TAP`.
    """

    tap_count: int
    max_nonzero_count: int
    window_start: int
    window_length: int
    peak_tap: int


class Support(NamedTuple):
    """The strongest coefficient's indices, the second Doppler bin, and the unordered taps."""

    peak_bin: int
    peak_tap: int
    peak_column: int
    second_bin: int
    taps: Array


@jit_fastmath
def compute_power(value: complex) -> float:
    """Return |value|^2."""
    return value.real**2 + value.imag**2


@jit_fastmath
def compute_coefficients(target: Complex, bases: Bases) -> Complex:
    """Return the DFT of `target` over the intervals and subbands."""
    interval_count, subband_count, column_count = target.shape
    by_tap = np.zeros_like(target)
    for interval in range(interval_count):
        for tap in range(subband_count):
            for column in range(column_count):
                total = 0j
                for subband in range(subband_count):
                    weight = bases.delay[tap, subband].conjugate()
                    total += weight * target[interval, subband, column]
                by_tap[interval, tap, column] = total
    if interval_count == 1:
        return by_tap
    coefficients = np.zeros_like(target)
    for doppler_bin in range(interval_count):
        for interval in range(interval_count):
            weight = bases.doppler[doppler_bin, interval].conjugate()
            for tap in range(subband_count):
                for column in range(column_count):
                    coefficients[doppler_bin, tap, column] += weight * by_tap[interval, tap, column]
    return coefficients


@jit_fastmath
def synthesize_fit(coefficients: Complex, bases: Bases) -> Complex:
    """Invert `compute_coefficients`, at a cost that follows the number of nonzero ones."""
    interval_count, subband_count, column_count = coefficients.shape
    fit = np.zeros_like(coefficients)
    for doppler_bin in range(interval_count):
        for tap in range(subband_count):
            for column in range(column_count):
                value = coefficients[doppler_bin, tap, column]
                if value != 0:
                    for interval in range(interval_count):
                        weight = value * bases.doppler[doppler_bin, interval]
                        for subband in range(subband_count):
                            fit[interval, subband, column] += weight * bases.delay[tap, subband]
    return fit


@jit_fastmath
def _find_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest `values`, in descending order of value."""
    indices = np.empty(count, np.int64)
    for index in range(len(values)):
        position = min(index, count)
        while position and values[indices[position - 1]] < values[index]:
            if position < count:
                indices[position] = indices[position - 1]
            position -= 1
        if position < count:
            indices[position] = index
    return indices


@jit_fastmath
def prune_coefficients(coefficients: Complex, limits: Limits) -> Support:
    """Zero all but the strongest coefficients that one layer can carry."""
    bin_count, total_tap_count, column_count = coefficients.shape
    flat = coefficients.reshape(-1)
    powers = np.empty(len(flat))
    peak = 0
    peak_power = -1.0
    for index in range(len(flat)):
        powers[index] = compute_power(flat[index])
        if powers[index] > peak_power:
            tap = index // column_count % total_tap_count
            if limits.peak_tap in (ANY_TAP, tap):
                peak = index
                peak_power = powers[index]
    peak_row, peak_column = divmod(peak, column_count)
    peak_bin, peak_tap = divmod(peak_row, total_tap_count)
    # Only coefficients that survive should count for a tap, so the weak ones are discounted.
    threshold = powers.sum() / (_DISCOUNT_RATIO * limits.max_nonzero_count) + TINY
    energies = np.zeros((bin_count, total_tap_count))
    for row in range(bin_count * total_tap_count):
        energy = 0.0
        for index in range(row * column_count, (row + 1) * column_count):
            energy += powers[index] ** 2 / (powers[index] + threshold)
        energies[row // total_tap_count, row % total_tap_count] = energy
    second_bin = peak_bin
    max_energy = -1.0
    for doppler_bin in range(bin_count):
        if doppler_bin != peak_bin and energies[doppler_bin].sum() > max_energy:
            max_energy = energies[doppler_bin].sum()
            second_bin = doppler_bin
    tap_energies = np.full(total_tap_count, -1.0)
    for offset in range(limits.window_start, limits.window_start + limits.window_length):
        tap = (peak_tap + offset) % total_tap_count
        tap_energies[tap] = energies[peak_bin, tap] + energies[second_bin, tap]
    tap_energies[peak_tap] = 1 / TINY
    taps = _find_largest(tap_energies, limits.tap_count)

    candidates = np.empty(min(bin_count, 2) * limits.tap_count * column_count, np.int64)
    count = 0
    for tap in taps:
        for doppler_bin in range(bin_count):
            if doppler_bin in (peak_bin, second_bin):
                for column in range(column_count):
                    candidates[count] = (
                        doppler_bin * total_tap_count + tap
                    ) * column_count + column
                    count += 1
    powers[peak] = 1 / TINY
    kept = candidates[_find_largest(powers[candidates], min(limits.max_nonzero_count, count))]
    values = flat[kept]
    flat[:] = 0
    for position in range(len(kept)):
        flat[kept[position]] = values[position]
    return Support(peak_bin, peak_tap, peak_column, second_bin, taps)


@jit_fastmath
def correlate_rows(projections: Complex, fit: Complex) -> tuple[Complex, Array, float]:
    """Return y^H w and |w|^2, as (interval, subband), and the score."""
    interval_count, subband_count, column_count = fit.shape
    overlaps = np.empty((interval_count, subband_count), np.complex128)
    powers = np.empty((interval_count, subband_count))
    score = 0.0
    for interval in range(interval_count):
        for subband in range(subband_count):
            overlap = 0j
            power = TINY
            for column in range(column_count):
                value = fit[interval, subband, column]
                overlap += projections[interval, subband, column].conjugate() * value
                power += compute_power(value)
            overlaps[interval, subband] = overlap
            powers[interval, subband] = power
            score += compute_power(overlap) / power
    return overlaps, powers, score


@jit_fastmath
def _update_target(projections: Complex, fit: Complex, target: Complex, is_coarse: bool) -> float:
    """Overwrite `target` with an improvement on `fit`, and return the score of `fit`.

    A coarse update rotates each projection to the phase of the fit, which moves far in one step.
    A fine update is a Newton step on the score, damped in the rows where the fit is weak.
    """
    interval_count, subband_count, column_count = fit.shape
    overlaps, powers, score = correlate_rows(projections, fit)
    mean_curvature = score / powers.sum() + TINY
    for interval in range(interval_count):
        for subband in range(subband_count):
            overlap = overlaps[interval, subband]
            power = powers[interval, subband]
            if is_coarse:
                weight = overlap * np.sqrt(np.sqrt(power) / (compute_power(overlap) + TINY))
                fit_weight = 0.0
            else:
                curvature = compute_power(overlap) / power**2
                step = 1 / max(curvature, mean_curvature)
                weight = overlap * (step / power)
                fit_weight = 1 - step * curvature
            for column in range(column_count):
                target[interval, subband, column] = (
                    weight * projections[interval, subband, column]
                    + fit_weight * fit[interval, subband, column]
                )
    return score


@jit_fastmath
def refine_targets(
    projections: Complex,
    targets: Complex,
    bases: Bases,
    limits: Limits,
    iteration_count: int,
    is_coarse: bool,
) -> Array:
    """Improve `targets` in place without quantization, and return their scores.

    `projections` has a leading batch axis, and `targets` the leading axes (batch, start).
    """
    scores = np.empty(targets.shape[:2])
    for batch in range(len(targets)):
        for start in range(targets.shape[1]):
            target = targets[batch, start]
            for _ in range(iteration_count):
                coefficients = compute_coefficients(target, bases)
                prune_coefficients(coefficients, limits)
                fit = synthesize_fit(coefficients, bases)
                scores[batch, start] = _update_target(projections[batch], fit, target, is_coarse)
    return scores
