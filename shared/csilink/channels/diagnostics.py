"""What a sample of a source says about its noise, its axes and its port order."""

import math
from itertools import permutations
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channels.files.axes import PANEL_AXES
from csilink.channels.generated import GeneratedSource
from csilink.channels.source import Source
from csilink.csi.panel import Panel
from csilink.csi.quantity import is_precoder

_NOISE_SAMPLE_SIZE = (64, 16, 1 << 18)  # sequences, slots and coefficients
_MAX_COVARIANCE_SIZE = 64
_MIN_SNAPSHOTS_PER_DIMENSION = 8
_MAX_NOISE_FRACTION = 0.7
_MIN_NOISE_FRACTION = 1e-9  # below it lies the rounding of single precision
_MIN_SIGNAL_TO_FLOOR = 4
_MAX_FLOOR_SPREAD = 1.25
_WEAK_ROW_POWER_RATIO = 0.01
_MIN_ORDER_GAIN = 1.08
_MIN_PANEL_GAIN = 1.25
_BEAM_OVERSAMPLING = 4
_MAX_ORDER_MATRIX_COUNT = 48


def read_sample(
    source: Source, seed: int, sequence_count: int, slot_count: int, coefficient_count: int
) -> Complex:
    """Return the first sequences that are not all zero, as (sequence, slot, row, column).

    The three counts are upper limits, but one sequence is always read. Each layer of stored
    precoders is a sequence.
    """
    slot_count = source.resolve_slot_count(slot_count, slot_count)
    matrix_shape = source.shape[-2:]
    sequence_size = slot_count * math.prod(matrix_shape)
    sequence_count = min(sequence_count, max(coefficient_count // sequence_size, 1))
    sequences: list[Complex] = []
    for drop in range(source.drops or sequence_count):
        h = np.concatenate(list(source.blocks(drop, seed, slot_count)))
        h = h.reshape(len(h), -1, *matrix_shape).swapaxes(0, 1)
        sequences.extend(sequence for sequence in h if sequence.any())
        if len(sequences) >= sequence_count:
            break
    return np.array(sequences[:sequence_count], complex).reshape(-1, slot_count, *matrix_shape)


def estimate_noise_floor_db(source: Source) -> float | None:
    """Return the power of the white noise in stored channels, in dB relative to their power.

    A lower NMSE against the file means coding its noise. Channels are band-limited in Doppler and
    in delay, so the smallest eigenvalues of their covariance over slots, and over rows, are the
    noise's. The result is None unless those eigenvalues are equal, as white noise makes them.
    """
    if isinstance(source, GeneratedSource) or is_precoder(source.axes):
        return None
    h = np.delete(read_sample(source, 0, *_NOISE_SAMPLE_SIZE), source.null_subcarriers, axis=2)
    if not h.size:
        return None
    h /= np.sqrt((abs(h) ** 2).mean(axis=(1, 2, 3), keepdims=True))
    floors = [floor for axis in (1, 2) if (floor := _find_eigenvalue_floor(h, axis))]
    if not floors:
        return None
    lowest_power = min(floor.power for floor in floors)
    for floor in sorted(floors):
        is_in_range = _MIN_NOISE_FRACTION < floor.power < min(2 * lowest_power, _MAX_NOISE_FRACTION)
        if floor.is_white and is_in_range:
            return 10 * math.log10(floor.power)
    return None


class _Floor(NamedTuple):
    power: float  # an upper bound on the noise's
    is_white: bool


def _find_eigenvalue_floor(h: Complex, axis: int) -> _Floor | None:
    """Return the level of the smallest eigenvalues of the covariance of `h` along an axis."""
    vectors = np.moveaxis(h, axis, -1)
    size = min(vectors.shape[-1], _MAX_COVARIANCE_SIZE)
    vectors = vectors[..., : vectors.shape[-1] // size * size].reshape(-1, size)
    floor_count = max(size // 4, 3)
    if size <= floor_count or len(vectors) < _MIN_SNAPSHOTS_PER_DIMENSION * size:
        return None
    eigenvalues = np.linalg.eigvalsh(vectors.conj().T @ vectors / len(vectors))
    # The Marchenko-Pastur law: sampling spreads equal eigenvalues by this factor, at most.
    edge = math.sqrt(size / len(vectors))
    spread = ((1 + edge) / (1 - edge)) ** 2
    smallest = max(eigenvalues[0], 0)
    is_flat = eigenvalues[floor_count - 1] <= smallest * _MAX_FLOOR_SPREAD * math.sqrt(spread)
    power = eigenvalues[eigenvalues <= smallest * spread].mean() if is_flat else smallest
    return _Floor(float(power), bool(is_flat and eigenvalues[-1] > _MIN_SIGNAL_TO_FLOOR * power))


def find_weak_rows(h: Complex) -> list[int]:
    """Return the rows of (..., subcarrier, antenna) that are 20 dB below the median, but not zero.

    They are likely to be guard bins that hold only noise.
    """
    matrices = h.reshape(-1, *h.shape[-2:])
    power = abs(matrices) ** 2
    profile = (power / power.sum(axis=(1, 2), keepdims=True).clip(1e-300)).mean(axis=(0, 2))
    is_weak = (profile > 0) & (profile < _WEAK_ROW_POWER_RATIO * np.median(profile))
    return np.flatnonzero(is_weak).tolist() if matrices[:, 0].size >= 16 else []


def _compute_delay_score(power: Array) -> float:
    """Return how much the first axis after the matrices' in (matrix, bin) behaves as delay.

    Angle is circular, and has no preferred side. Delay starts at its first bin and decays.
    """
    level = np.log(power + 1e-9 * power.max())
    steps = abs(level - np.roll(level, 1, axis=1)).mean(axis=0)
    wrap_step = steps[0] / max(np.median(steps[1:]), 1e-9)
    profile = level.mean(axis=0)
    half = len(profile) // 2
    decay = profile[:half].mean() - profile[-half:].mean()
    return float(np.log(max(wrap_step, 1)) + max(decay, 0))


def find_delay_axis(h: Complex) -> int | None:
    """Return which axis of the angular-delay matrices (..., 0, 1) is likelier delay, if one is."""
    if min(h.shape[-2:]) < 8:
        return None
    power = abs(h.reshape(-1, *h.shape[-2:])) ** 2
    power = power[power.any(axis=(1, 2))]
    if not len(power):
        return None
    power /= power.sum(axis=(1, 2), keepdims=True)
    scores = [_compute_delay_score(power.sum(axis)) for axis in (2, 1)]
    is_clear = max(scores) > 1.5 * min(scores) + 0.2
    return int(np.argmax(scores)) if is_clear else None


class PortOrder(NamedTuple):
    """A dual-polarised panel, and the order of its parts in a file, slowest first."""

    panel: Panel
    parts: tuple[str, ...]

    @property
    def is_standard(self) -> bool:
        """Whether it is the order that the codebooks expect."""
        return self.parts == tuple(part for part in PANEL_AXES if part in self.parts)

    def get_size(self, part: str) -> int:
        """Return the number of polarisations, columns or rows."""
        return (2, *self.panel)[PANEL_AXES.index(part)]

    def __str__(self) -> str:
        return ":".join(f"{part}={self.get_size(part)}" for part in self.parts)


def _split_polarizations(matrices: Complex, order: PortOrder) -> Complex:
    """Rearrange (matrix, subcarrier, port) as (matrix, subcarrier and polarisation, position)."""
    parts = matrices.reshape(*matrices.shape[:2], *map(order.get_size, order.parts))
    axes = [2 + order.parts.index(part) for part in PANEL_AXES if part in order.parts]
    return parts.transpose(0, 1, *axes).reshape(len(matrices), -1, order.panel.ports // 2)


def _compute_beam_fraction(copolar: Complex, panel: Panel) -> float:
    """Return the mean fraction of power in the best 2-D DFT beam of (matrix, vector, position)."""
    covariances = copolar.conj().mT @ copolar
    column_beams, row_beams = (
        np.fft.fft(np.eye(size), size * _BEAM_OVERSAMPLING, axis=1) for size in panel
    )
    beams = np.kron(column_beams, row_beams) / math.sqrt(copolar.shape[-1])
    beam_power = (beams.conj() * (covariances @ beams)).sum(axis=1).real
    return float((beam_power.max(axis=1) / np.linalg.trace(covariances).real).mean())


def find_port_order(h: Complex) -> PortOrder | None:
    """Return the panel and order under which (..., subcarrier, port) fits single beams best.

    The standard order, and then fewer rows, win unless another fit is clearly better. None means
    that the ports cannot be a panel's, fit a line array about as well, or show no beams at all.
    """
    port_count = h.shape[-1]
    matrices = h.reshape(-1, *h.shape[-2:])
    matrices = matrices[matrices.any(axis=(1, 2))]
    if port_count % 2 or not 8 <= port_count <= 128 or not len(matrices):
        return None
    matrices = matrices[:: math.ceil(len(matrices) / _MAX_ORDER_MATRIX_COUNT)]
    position_count = port_count // 2
    orders = [
        PortOrder(Panel(position_count // row_count, row_count), parts)
        for row_count in range(1, math.isqrt(position_count) + 1)
        if position_count % row_count == 0
        for parts in permutations(PANEL_AXES if row_count > 1 else PANEL_AXES[:2])
    ]
    fractions = {
        order: _compute_beam_fraction(_split_polarizations(matrices, order), order.panel)
        for order in orders
    }
    best_fraction = max(fractions.values())
    line_array_fraction = _compute_beam_fraction(matrices, Panel(port_count, 1))
    if best_fraction < _MIN_PANEL_GAIN * max(line_array_fraction, min(fractions.values())):
        return None
    close = [order for order in orders if fractions[order] * _MIN_ORDER_GAIN >= best_fraction]
    return min(close, key=lambda order: (not order.is_standard, order.panel.n2, -fractions[order]))
