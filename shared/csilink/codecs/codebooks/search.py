"""The UE's search for the eType II report with the highest mean SGCS over layers and subbands.

The specification leaves the search open. This one starts from several beam offsets and phase
alignments, and halves the candidates in stages: coarse iterations, fine iterations, quantization.
"""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.codebooks.beams import BeamGrid
from csilink.codecs.codebooks.layer_search import (
    ANY_TAP,
    Bases,
    Limits,
    compute_coefficients,
    prune_coefficients,
    refine_targets,
)
from csilink.codecs.codebooks.pmi import Layout, Pmi
from csilink.codecs.codebooks.quantization import ABSENT, QuantizedLayer, quantize_layer

__all__ = ["Bases", "search_pmi"]


class _Stage(NamedTuple):
    iteration_count: int
    is_coarse: bool
    kept_offset_count: int
    kept_start_count: int  # for each offset and layer


_INITIAL_OFFSET_COUNT = 5
_STAGES = (_Stage(4, True, 3, 3), _Stage(6, False, 2, 1))
_FINAL_ITERATION_COUNT = 6  # for each interval
_TAP_FRACTIONS = np.arange(4) / 4  # by which a start is delayed
# Factors on the strongest coefficient, each of which rounds the others differently.
_DITHERS = np.outer([0.85, 1, 1.15], np.exp([-0.13j, 0, 0.13j])).ravel()


class _Candidates(NamedTuple):
    """The surviving beam offsets, which are the first axis of each array.

    Attributes:
        i_1_1: (offset,).
        beams: (offset, L).
        projections: (offset, layer, interval, subband, 2 L).
        targets: (offset, layer, start, interval, subband, 2 L).
    """

    i_1_1: Array
    beams: Array
    projections: Complex
    targets: Complex


def search_pmi(
    vectors: Complex, grid: BeamGrid, layout: Layout, bases: Bases, max_nonzero_count: int
) -> Pmi:
    """Return the best report found for `vectors`, with K at most `max_nonzero_count`.

    `vectors` holds unit precoders, as (layer, interval, subband, polarisation, position).
    """
    candidates = _select_beams(vectors, grid, layout)
    max_layer_count = min(max_nonzero_count, layout.max_layer_nonzero_count)
    equal_count = min(max_nonzero_count // layout.rank, max_layer_count)
    limits = Limits(layout.tap_count, equal_count, 0, layout.precoder_count, ANY_TAP)
    for stage in _STAGES:
        candidates, scores = _run_stage(candidates, stage, bases, limits)

    best_score = -1.0
    for index, (projections, targets) in enumerate(
        zip(candidates.projections, candidates.targets, strict=True)
    ):
        window_start, peak_taps = _select_window(targets[:, 0], layout, bases)
        layer_limits = [
            Limits(layout.tap_count, max_layer_count, window_start, layout.window_length, peak_tap)
            for peak_tap in peak_taps
        ]
        layer_limits = _allocate_coefficients(
            targets[:, 0], scores[index], bases, layer_limits, max_nonzero_count
        )
        layers = [
            _finish_layer(projections[layer], targets[layer], bases, layer_limits[layer])
            for layer in range(layout.rank)
        ]
        score = sum(layer.score for layer in layers)
        if score > best_score:
            best_score = score
            best = (int(candidates.i_1_1[index]), candidates.beams[index], window_start, layers)
    return _assemble_pmi(layout, *best)


def _select_beams(vectors: Complex, grid: BeamGrid, layout: Layout) -> _Candidates:
    """Return the offsets whose L strongest beams capture the most power, with their starts."""
    all_projections = grid.project_vectors(vectors)
    rows = all_projections.reshape(-1, all_projections.shape[-1])
    powers = np.vecdot(rows.T, rows.T).real[grid.indices_by_offset]
    captured = np.sort(powers)[:, -layout.beam_count :].sum(axis=1)
    offsets = (-captured).argsort()[:_INITIAL_OFFSET_COUNT]
    beams = np.sort(powers[offsets].argsort()[:, -layout.beam_count :])
    indices = grid.indices_by_offset[offsets[:, None], beams]
    projections = all_projections[..., indices].transpose(4, 0, 1, 2, 3, 5)
    projections = np.ascontiguousarray(projections.reshape(*projections.shape[:4], -1), complex)
    return _Candidates(offsets, beams, projections, _create_starts(projections))


def _create_starts(projections: Complex) -> Complex:
    """Align the rows' phases in several ways, and insert a start axis before the intervals.

    The rows are aligned to their principal component, or each to the previous subband.
    """
    *batch_shape, interval_count, subband_count, column_count = projections.shape
    rows = projections.reshape(*batch_shape, -1, column_count)
    covariance = rows.mT @ rows.conj()
    principal = covariance @ covariance @ covariance.sum(axis=-1, keepdims=True)  # power iteration
    phases = np.zeros((*batch_shape, 2, interval_count, subband_count))
    phases[:, :, 0] = np.angle(rows @ principal.conj()).reshape(*batch_shape, interval_count, -1)
    steps = np.vecdot(projections[..., :1, :-1, :], projections[..., :1, 1:, :])
    phases[:, :, 1, :, 1:] = np.angle(steps).cumsum(axis=-1)
    if interval_count > 1:
        steps = np.vecdot(projections[..., :-1, :, :], projections[..., 1:, :, :])
        phases[:, :, 1, 1:] += np.angle(steps).cumsum(axis=-2)
    ramps = np.exp(
        _TAP_FRACTIONS[:, None] * np.arange(subband_count) * (-2j * np.pi / subband_count)
    )
    phasors = np.exp(-1j * phases)[:, :, :, None] * ramps[:, None]
    phasors = phasors.reshape(*batch_shape, -1, interval_count, subband_count, 1)
    return np.ascontiguousarray(projections[:, :, None] * phasors)


def _run_stage(
    candidates: _Candidates, stage: _Stage, bases: Bases, limits: Limits
) -> tuple[_Candidates, Array]:
    """Refine all targets, and return the best candidates, with their (offset, layer) scores."""
    projections, targets = candidates.projections, candidates.targets
    scores = refine_targets(
        projections.reshape(-1, *projections.shape[2:]),
        targets.reshape(-1, *targets.shape[2:]),
        bases,
        limits,
        stage.iteration_count,
        stage.is_coarse,
    ).reshape(targets.shape[:3])
    layer_scores = scores.max(axis=2)
    kept = np.argsort(-layer_scores.sum(axis=1))[: stage.kept_offset_count]
    starts = np.argsort(-scores[kept], axis=2)[..., : stage.kept_start_count]
    layers = np.arange(targets.shape[1])[:, None]
    targets = np.ascontiguousarray(targets[kept[:, None, None], layers, starts])
    survivors = _Candidates(
        candidates.i_1_1[kept], candidates.beams[kept], projections[kept], targets
    )
    return survivors, layer_scores[kept]


def _select_window(targets: Complex, layout: Layout, bases: Bases) -> tuple[int, list[int]]:
    """Return the window start and each layer's peak tap that capture the most energy.

    The layers share one window, relative to their own strongest coefficients. Reporting another
    coefficient as the strongest moves a layer within the window, but clips the stronger ones.
    """
    if not layout.has_window:
        return 0, [ANY_TAP] * layout.rank
    taps = np.arange(layout.precoder_count)
    starts = np.arange(1 - layout.window_length, 1)
    windows = (taps[:, None] + np.arange(layout.window_length)) % len(taps)
    captured = np.empty((layout.rank, len(starts), len(taps)))  # by start and peak tap
    for layer, target in enumerate(targets):
        magnitudes = abs(compute_coefficients(target, bases))
        magnitudes /= np.linalg.norm(magnitudes) or 1
        energies = (magnitudes**2).sum(axis=(0, 2))
        by_first_tap = np.sort(energies[windows])[:, -layout.tap_count :].sum(axis=1)
        excess = magnitudes.reshape(-1, 1) - magnitudes.max(axis=(0, 2))
        clipping_losses = (np.maximum(excess, 0) ** 2).sum(axis=0)
        captured[layer] = by_first_tap[(starts[:, None] + taps) % len(taps)] - clipping_losses
    best = captured.max(axis=2).sum(axis=0).argmax()
    return int(starts[best]), captured[:, best].argmax(axis=1).tolist()


def _allocate_coefficients(
    targets: Complex, scores: Array, bases: Bases, layer_limits: list[Limits], total_count: int
) -> list[Limits]:
    """Lower the layers' equal limits to `total_count` in all, by the SGCS of each coefficient."""
    rank = len(layer_limits)
    max_count = layer_limits[0].max_nonzero_count
    if rank * max_count <= total_count:
        return layer_limits
    gains = np.empty((rank, max_count - 1))  # without the strongest, which is always sent
    for layer, target in enumerate(targets):
        coefficients = compute_coefficients(target, bases)
        prune_coefficients(coefficients, layer_limits[layer])
        powers = -np.sort(-np.append(abs(coefficients) ** 2, np.zeros(max_count)))
        gains[layer] = powers[1:max_count] * scores[layer] / (powers.sum() or 1)
    is_selected = np.zeros(gains.shape, bool)
    is_selected.flat[np.argsort(-gains, axis=None)[: total_count - rank]] = True
    return [
        limits._replace(max_nonzero_count=1 + int(count))
        for limits, count in zip(layer_limits, is_selected.sum(axis=1), strict=True)
    ]


def _finish_layer(
    projections: Complex, targets: Complex, bases: Bases, limits: Limits
) -> QuantizedLayer:
    """Refine one layer's (start, ...) `targets` under its final limits, and quantize the best."""
    iteration_count = _FINAL_ITERATION_COUNT * len(projections)
    scores = refine_targets(projections[None], targets[None], bases, limits, iteration_count, False)
    return quantize_layer(projections, targets[scores.argmax()], bases, limits, _DITHERS)


def _assemble_pmi(
    layout: Layout, i_1_1: int, beams: Array, window_start: int, layers: list[QuantizedLayer]
) -> Pmi:
    """Rotate each layer's strongest coefficient to tap 0 and Doppler bin 0.

    That changes only the phase of each precoder.
    """
    taps = np.empty((layout.rank, layout.tap_count), int)
    doppler_offsets = np.empty(layout.rank, int)
    amplitudes, phases = np.empty((2, *taps.shape, layout.column_count), int)
    for index, layer in enumerate(layers):
        support = layer.support
        taps[index] = np.sort((support.taps - support.peak_tap) % layout.precoder_count)
        doppler_offsets[index] = (
            support.second_bin - support.peak_bin
        ) % layout.interval_count or 1
        bins = [support.peak_bin, support.second_bin][: layout.doppler_bin_count]
        rows = (bins, (taps[index, :, None] + support.peak_tap) % layout.precoder_count)
        amplitudes[index] = layer.amplitudes[rows].reshape(layout.tap_count, -1)
        phases[index] = layer.phases[rows].reshape(layout.tap_count, -1)
    return Pmi(
        i_1_1=i_1_1,
        beams=beams,
        window_start=window_start,
        taps=taps,
        doppler_offsets=doppler_offsets.tolist(),
        strongest_columns=[layer.support.peak_column for layer in layers],
        reference_amplitudes=[layer.reference_amplitude for layer in layers],
        bitmap=amplitudes != ABSENT,
        amplitudes=amplitudes,
        phases=phases,
    )
