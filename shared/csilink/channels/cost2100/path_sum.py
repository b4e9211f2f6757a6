"""Summing paths straight into the angular-delay domain, in single precision.

A path at the fractional position x = n + f of an N-point DFT leaks into bin b as the Dirichlet
kernel

    sum_k exp(2j pi k (b - x) / N) / N = gain(x) * spread(b, x) * exp(-j pi b / N),

    gain(x) = -sin(pi f) / N * exp(j pi (x / N - f)),    spread(b, x) = 1 / sin(pi (b - x) / N).

Only the real `spread` depends on both the path and the bin, so the sum over paths is one real
matrix product for each slot.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.cost2100.clusters import Clusters
from csilink.channels.cost2100.scenarios import SPEED_OF_LIGHT, Scenario
from csilink.codecs.jit import jit_fastmath, jit_inline
from csilink.codecs.jit.simd import (
    LANE_COUNT,
    add_fused,
    broadcast_lanes,
    load_lanes,
    round_up_to_lanes,
    store_lanes,
)

_MIN_FRACTION = np.float32(1e-6)  # exactly on a bin, the closed form is 0 / 0
_ANGLES_PER_PASS = 4  # sums that `_multiply_matrices` keeps in registers
_HALF = np.float32(0.5)
# Taylor coefficients of sin(pi x) / x in x^2, highest first. They err by 6e-8 at |x| = 1/2.
_SINE_COEFFICIENTS = tuple(
    np.float32((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1))
    for k in reversed(range(6))
)


class _Dft(NamedTuple):
    """Tables for the first bins of an N-point DFT."""

    sines: Array  # sin(pi k / N), for k from -N on
    cosines: Array
    bin_phasors: Complex  # exp(-j pi b / N)
    size: int  # N


class _Leakage(NamedTuple):
    """The factors of each path's Dirichlet kernel."""

    amplitudes: Array  # (path,): the real factor of gain(x)
    turns: Array  # (path,): the phase of gain(x), in turns
    spreads: Array  # (path, bin)


@cache
def _create_dft(bin_count: int, size: int) -> _Dft:
    angles = np.pi / size * np.arange(-size, bin_count)
    sines = np.sin(angles)
    sines[::size] = 0
    bin_phasors = np.exp(-1j * angles[size:]).astype(np.complex64)
    return _Dft(sines.astype(np.float32), np.cos(angles).astype(np.float32), bin_phasors, size)


@jit_inline
def _compute_sin_pi(x: np.float32) -> np.float32:
    """Return sin(pi x) for |x| <= 1/2. Unlike the C library's, it vectorises."""
    c0, c1, c2, c3, c4, c5 = _SINE_COEFFICIENTS
    square = x * x
    return x * (c5 + square * (c4 + square * (c3 + square * (c2 + square * (c1 + square * c0)))))


@jit_inline
def _compute_cos_pi(x: np.float32) -> np.float32:
    """Return cos(pi x) for |x| <= 1."""
    return _compute_sin_pi(_HALF - abs(x))


@jit_inline
def _allocate_leakage(path_count: int, bin_count: int) -> _Leakage:
    spreads = np.zeros((path_count, bin_count), np.float32)
    return _Leakage(np.empty(path_count, np.float32), np.empty(path_count), spreads)


@jit_fastmath
def _fill_leakage(
    positions: Array, dft: _Dft, leakage: _Leakage, first_path: int | np.intp
) -> None:
    """Write the kernels of paths at `positions` into `leakage`, from `first_path` on."""
    count = len(positions)
    amplitudes = leakage.amplitudes[first_path:]
    turns = leakage.turns[first_path:]
    spreads = leakage.spreads[first_path:]
    table_offsets = np.empty(count, np.int32)
    fraction_sines = np.empty(count, np.float32)
    fraction_cosines = np.empty(count, np.float32)
    inverse_size = np.float32(1 / dft.size)
    for path in range(count):
        nearest = np.rint(positions[path])
        fraction = np.float32(positions[path] - nearest)
        fraction = fraction if abs(fraction) > _MIN_FRACTION else _MIN_FRACTION
        nearest -= dft.size * np.floor((nearest + 0.5) / dft.size)
        amplitudes[path] = -_compute_sin_pi(fraction) * inverse_size
        turns[path] = ((nearest + fraction) / dft.size - fraction) / 2
        table_offsets[path] = np.int32(dft.size - nearest)
        fraction_sines[path] = _compute_sin_pi(fraction * inverse_size)
        fraction_cosines[path] = _compute_cos_pi(fraction * inverse_size)
    sines = dft.sines
    cosines = dft.cosines
    for path in range(count):
        offset = np.uintp(table_offsets[path])
        fraction_sine = fraction_sines[path]
        fraction_cosine = fraction_cosines[path]
        for bin_index in range(len(dft.bin_phasors)):
            index = offset + np.uintp(bin_index)  # unsigned, so that no sign check is compiled
            sine = sines[index] * fraction_cosine - cosines[index] * fraction_sine
            spreads[path, bin_index] = np.float32(1) / sine


@jit_fastmath
def _fill_weights(
    gains: Complex, turns: Array, delays: _Leakage, angles: _Leakage, weights: Array
) -> None:
    """Write each path's complex delay profile as (path, real parts then imaginary parts)."""
    path_count, width = delays.spreads.shape
    real_gains = np.empty(path_count, np.float32)
    imaginary_gains = np.empty(path_count, np.float32)
    for path in range(path_count):
        total_turns = turns[path] + delays.turns[path] + angles.turns[path]
        half_angle = np.float32(total_turns - np.rint(total_turns))  # in units of pi
        half_sine = _compute_sin_pi(half_angle)
        half_cosine = _compute_cos_pi(half_angle)
        amplitude = delays.amplitudes[path] * angles.amplitudes[path]
        cosine = amplitude * (half_cosine * half_cosine - half_sine * half_sine)
        sine = amplitude * (half_sine + half_sine) * half_cosine
        real_gains[path] = gains[path].real * cosine - gains[path].imag * sine
        imaginary_gains[path] = gains[path].real * sine + gains[path].imag * cosine
    spreads = delays.spreads
    zeros = broadcast_lanes(np.float32(0))
    for path in range(path_count):
        for delay in range(0, width, LANE_COUNT):
            lanes = load_lanes(spreads, path * width + delay)
            offset = 2 * path * width + delay
            store_lanes(weights, offset, add_fused(zeros, real_gains[path], lanes))
            store_lanes(weights, offset + width, add_fused(zeros, imaginary_gains[path], lanes))


@jit_fastmath
def _multiply_matrices(spreads: Array, weights: Array, product: Array) -> None:
    """Write spreads.T @ weights. A BLAS would spend more on its threads than on these sizes."""
    width = weights.shape[1]
    for column in range(0, width, LANE_COUNT):
        for first_angle in range(0, spreads.shape[1], _ANGLES_PER_PASS):
            sum0 = sum1 = sum2 = sum3 = broadcast_lanes(np.float32(0))
            angle = np.uintp(first_angle)
            for path in range(len(weights)):
                lanes = load_lanes(weights, path * width + column)
                sum0 = add_fused(sum0, spreads[path, angle], lanes)
                sum1 = add_fused(sum1, spreads[path, angle + np.uintp(1)], lanes)
                sum2 = add_fused(sum2, spreads[path, angle + np.uintp(2)], lanes)
                sum3 = add_fused(sum3, spreads[path, angle + np.uintp(3)], lanes)
            offset = first_angle * width + column
            store_lanes(product, offset, sum0)
            store_lanes(product, offset + width, sum1)
            store_lanes(product, offset + 2 * width, sum2)
            store_lanes(product, offset + 3 * width, sum3)


@jit_fastmath
def _fill_paths(
    clusters: Clusters, ue: complex, visibilities: Array, gains: Complex, lengths: Array
) -> float:
    """Write the scattered paths' gains and lengths at one UE position, and return their power."""
    distance = abs(ue)
    cluster_count, paths_per_cluster = clusters.gains.shape
    power = 0.0
    for cluster in range(cluster_count):
        centre_length = clusters.centre_lengths[cluster] + abs(clusters.centres[cluster] - ue)
        decay_db = clusters.power_decays[cluster] * max(centre_length - distance, 0)
        path_loss = max(distance, 1)  # free space
        amplitude = visibilities[cluster] * 10 ** (-decay_db / 20) / path_loss
        first_path = np.uintp(cluster * paths_per_cluster)
        for path in range(paths_per_cluster):
            gain = amplitude * clusters.gains[cluster, path]
            last_leg = clusters.last_scatterers[cluster, path] - ue
            last_length = math.sqrt(last_leg.real**2 + last_leg.imag**2)
            gains[first_path + np.uintp(path)] = gain
            lengths[first_path + np.uintp(path)] = (
                clusters.fixed_lengths[cluster, path] + last_length
            )
            power += gain.real**2 + gain.imag**2
    return power


@jit_fastmath
def _sum_paths(
    clusters: Clusters,
    ue_positions: Complex,
    visibilities: Array,
    los_gains: Array,
    delay_dft: _Dft,
    angle_dft: _Dft,
    taps_per_metre: float,
    turns_per_metre: float,
) -> Complex:
    delay_count = len(delay_dft.bin_phasors)
    angle_count = angle_dft.size
    los_path = clusters.gains.size
    path_count = los_path + 1
    padded_angle_count = angle_count + -angle_count % _ANGLES_PER_PASS
    angles = _allocate_leakage(path_count, padded_angle_count)
    padded_delay_count = round_up_to_lanes(delay_count)
    delays = _allocate_leakage(path_count, padded_delay_count)
    gains = np.empty(path_count, np.complex64)
    lengths = np.empty(path_count)
    carrier_turns = np.empty(path_count)
    positions = np.empty(path_count)
    weights = np.empty((path_count, 2 * padded_delay_count), np.float32)
    product = np.empty((padded_angle_count, weights.shape[1]), np.float32)
    h = np.empty((len(ue_positions), delay_count, angle_count), np.complex64)

    departure_sines = clusters.departure_sines.ravel()
    for path in range(los_path):
        positions[path] = angle_count / 2 * departure_sines[path]
    _fill_leakage(positions[:los_path], angle_dft, angles, np.intp(0))
    for slot, ue in enumerate(ue_positions):
        scattered_power = _fill_paths(clusters, ue, visibilities[slot], gains, lengths)
        gains[los_path] = los_gains[slot] * math.sqrt(scattered_power)
        lengths[los_path] = abs(ue)
        positions[los_path] = angle_count / 2 * math.sin(math.atan2(ue.imag, ue.real))
        _fill_leakage(positions[los_path:], angle_dft, angles, los_path)
        for path in range(path_count):
            positions[path] = lengths[path] * taps_per_metre
            carrier_turns[path] = -lengths[path] * turns_per_metre
        _fill_leakage(positions, delay_dft, delays, np.intp(0))
        _fill_weights(gains, carrier_turns, delays, angles, weights)
        _multiply_matrices(angles.spreads, weights, product)
        for delay in range(delay_count):
            for angle in range(angle_count):
                total = complex(product[angle, delay], product[angle, padded_delay_count + delay])
                phasor = delay_dft.bin_phasors[delay] * angle_dft.bin_phasors[angle]
                h[slot, delay, angle] = total * phasor
    return h


def sum_paths(
    scenario: Scenario,
    clusters: Clusters,
    ue_positions: Complex,
    visibilities: Array,
    los_gains: Array,
) -> Complex:
    """Return the channel at each UE position, as complex64 (slot, delay, angle).

    Args:
        scenario: Gives the carrier, the bandwidth and the matrix's shape.
        clusters: The scattered paths.
        ue_positions: (slot,), in metres.
        visibilities: (slot, cluster). Amplitude factors from 0 to 1.
        los_gains: (slot,). The line of sight's amplitude, relative to all scattered paths'.
    """
    return _sum_paths(
        clusters,
        ue_positions,
        np.ascontiguousarray(visibilities),
        los_gains,
        _create_dft(scenario.delays, scenario.subcarriers),
        _create_dft(scenario.antennas, scenario.antennas),
        scenario.bandwidth / SPEED_OF_LIGHT,
        scenario.carrier / SPEED_OF_LIGHT,
    )
