"""The prediction network's inputs, and the terms whose weights it outputs.

The inputs are invariant to a track's phase, and are taken in a frame that rotates with the local
Doppler shift.
"""

import math

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.bitstream.atoms import (
    OVERSAMPLING,
    Grid,
    compute_overlap,
    get_bin_index,
    split_position,
    widen_complex,
)
from csilink.codecs.conditional.bitstream.exact import (
    approximate_log2,
    multiply_complex,
    normalize_phasor,
    scale_complex,
    squared_magnitude,
)
from csilink.codecs.conditional.bitstream.header import Header
from csilink.codecs.conditional.bitstream.tracks import Record
from csilink.codecs.jit import jit_exact, jit_inline
from csilink.codecs.jit.simd import round_up_to_lanes

# The short-term features and terms come first, as models of bitstream version 1 have only those.
SHORT_TERM_COUNT = 8
SHORT_FEATURE_COUNT = 58
_LONG_TERM_COUNT = 7
TERM_COUNT = SHORT_TERM_COUNT + _LONG_TERM_COUNT
FEATURE_COUNT = SHORT_FEATURE_COUNT + 3 * _LONG_TERM_COUNT + 1
_NEIGHBOR_ROWS = 2
_NEIGHBOR_COLUMNS = 3
_SUMS = np.dtype(
    [
        ("lag1", "c16"),
        ("lag2", "c16"),
        ("lag3", "c16"),
        ("power", "f8"),
        ("innovation_power", "f8"),
        ("weight", "f8"),
        ("correction_power", "f8"),
        ("leaked_x0", "c16"),  # what the neighbours' atoms contribute at this track's position
        ("leaked_x1", "c16"),
        ("leaked_correction", "c16"),
    ]
)


@jit_inline
def _compress_power(power: float) -> float:
    return approximate_log2(power + 0.0625) / 4


@jit_inline
def _expand_small(z: complex) -> complex:
    """Take about the square root of |z|, because slow channels have only small values."""
    return scale_complex(z, 1 / math.sqrt(math.sqrt(squared_magnitude(z)) + 0.01))


@jit_inline
def _correlate_pair(a: complex, b: complex) -> complex:
    factor = 2 / (squared_magnitude(a) + squared_magnitude(b) + 0.25)
    return scale_complex(multiply_complex(a, b.conjugate()), factor)


@jit_inline
def _add_track(sums: Record, track: Record, weight: float) -> None:
    sums["lag1"] += scale_complex(track["lag1"], weight)
    sums["lag2"] += scale_complex(track["lag2"], weight)
    sums["lag3"] += scale_complex(track["lag3"], weight)
    sums["power"] += track["power"] * weight
    sums["innovation_power"] += track["innovation_power"] * weight
    sums["weight"] += weight
    sums["correction_power"] += squared_magnitude(track["correction"]) * weight


@jit_inline
def _add_leakage(sums: Record, track: Record, overlap: complex) -> None:
    sums["leaked_x0"] += multiply_complex(overlap, track["x0"])
    sums["leaked_x1"] += multiply_complex(overlap, track["x1"] if track["age"] else track["x0"])
    sums["leaked_correction"] += multiply_complex(overlap, track["correction"])


@jit_exact
def _sum_neighbor_statistics(grid: Grid, tracks: Array, on_grid: int) -> Array:
    """Return for each track a sum over the others, weighted by distance; then one over all."""
    sums = np.zeros(len(tracks) + 1, _SUMS)
    first_track = np.zeros(grid.row_count * grid.column_count + 1, np.int32)  # by bin
    for track in tracks:
        _add_track(sums[-1], track, 1.0)
        first_track[get_bin_index(grid, track["row"], track["column"]) + 1] += 1
    for bin_index in range(1, len(first_track)):
        first_track[bin_index] += first_track[bin_index - 1]
    for k, track in enumerate(tracks):
        row = split_position(track["row"])[0]
        column = split_position(track["column"])[0]
        left = max(column - _NEIGHBOR_COLUMNS, 0)
        right = min(column + _NEIGHBOR_COLUMNS + 1, grid.column_count)
        for other_row in range(row, min(row + _NEIGHBOR_ROWS + 1, grid.row_count)):
            start = max(first_track[other_row * grid.column_count + left], k + 1)
            for other in range(start, first_track[other_row * grid.column_count + right]):
                row_distance = int(tracks[other]["row"] - track["row"])
                column_distance = int(tracks[other]["column"] - track["column"])
                rows = row_distance / OVERSAMPLING
                columns = column_distance / OVERSAMPLING
                weight = 1 / ((1 + 3 * rows * rows) * (1 + 0.25 * columns * columns))
                _add_track(sums[k], tracks[other], weight)
                _add_track(sums[other], track, weight)
                if not on_grid and grid.stride == 1:
                    overlap = compute_overlap(grid, row_distance, column_distance)
                    _add_leakage(sums[k], tracks[other], overlap)
                    _add_leakage(sums[other], track, overlap.conjugate())
    return sums


@jit_inline
def _compute_decorrelation(
    sums: Record, derotations: tuple[complex, ...]
) -> tuple[complex, complex, complex]:
    """Return the normalized correlations at lags 1 to 3, less 1, in the rotating frame."""
    power = sums["power"]
    factor = 1 / (power + 0.25)
    return (
        scale_complex(multiply_complex(sums["lag1"], derotations[0]) - power, factor),
        scale_complex(multiply_complex(sums["lag2"], derotations[1]) - power, factor),
        scale_complex(multiply_complex(sums["lag3"], derotations[2]) - power, factor),
    )


@jit_inline
def _compute_long_terms(track: Record, near: Record, rotation: complex) -> tuple[complex, ...]:
    """Return the terms from the long memory and from overlapping atoms, before `rotation`."""
    derotation = rotation.conjugate()
    derotation2 = multiply_complex(derotation, derotation)
    derotation4 = multiply_complex(derotation2, derotation2)
    power1 = np.float64(track["slow_power1"])
    power4 = np.float64(track["slow_power4"])
    excess1 = multiply_complex(widen_complex(track["slow_lag1"]), derotation) - power1
    excess4 = multiply_complex(widen_complex(track["slow_lag4"]), derotation4) - power4
    return (
        multiply_complex(track["x0"], scale_complex(excess1, 1 / (power1 + 0.5))),
        multiply_complex(track["x0"], scale_complex(excess4, 0.25 / (power4 + 0.5))),
        widen_complex(track["recent_corrections"]) - track["correction"],
        widen_complex(track["past_corrections"]) - widen_complex(track["recent_corrections"]),
        scale_complex(near["leaked_x0"], 1 / math.sqrt(track["power"] + near["power"] + 4)),
        near["leaked_x0"] - multiply_complex(near["leaked_x1"], rotation),
        near["leaked_correction"],
    )


@jit_exact
def compute_features(grid: Grid, tracks: Array, header: Header) -> tuple[Array, Complex]:
    """Return float32 (feature, padded track), and complex (track, start value and terms)."""
    features = np.zeros((FEATURE_COUNT, round_up_to_lanes(len(tracks))), np.float32)
    terms = np.empty((len(tracks), 1 + TERM_COUNT), np.complex128)
    sums = _sum_neighbor_statistics(grid, tracks, header.on_grid)
    total = sums[-1]
    for k, track in enumerate(tracks):
        near = sums[k]
        rotation = normalize_phasor(
            track["lag1"] + scale_complex(near["lag1"], 0.25) + scale_complex(total["lag1"], 0.001)
        )
        rotation2 = multiply_complex(rotation, rotation)
        rotation3 = multiply_complex(rotation2, rotation)
        derotations = (rotation.conjugate(), rotation2.conjugate(), rotation3.conjugate())
        correction = track["correction"]
        x0 = track["x0"]
        x1 = multiply_complex(track["x1"], rotation) if track["age"] > 0 else x0
        x2 = multiply_complex(track["x2"], rotation2) if track["age"] > 1 else x1
        x3 = multiply_complex(track["x3"], rotation3) if track["age"] > 2 else x2
        d1, d2, d3 = x0 - x1, x1 - x2, x2 - x3
        own1, own2, own3 = _compute_decorrelation(track, derotations)
        near1, near2, near3 = _compute_decorrelation(near, derotations)
        total1 = _compute_decorrelation(total, derotations)[0]
        relative_change = math.sqrt(
            (track["innovation_power"] + squared_magnitude(d1) + 1)
            / (track["power"] + squared_magnitude(x0) + 1)
        )

        terms[k, 0] = multiply_complex(rotation, x0)
        unrotated_terms = (
            scale_complex(x0, relative_change),
            d1,
            d2,
            d3,
            correction,
            multiply_complex(x0, derotations[0] - 1),
            multiply_complex(x0, own1),
            multiply_complex(x0, near1),
        )
        for i, term in enumerate(unrotated_terms):
            terms[k, 1 + i] = multiply_complex(rotation, term)

        recent_power = squared_magnitude(x0) + squared_magnitude(x1)
        frame = scale_complex(x0.conjugate(), 1 / (recent_power + 0.5))
        complex_features = (
            _expand_small(multiply_complex(d1, frame)),
            _expand_small(multiply_complex(d2, frame)),
            _expand_small(multiply_complex(d3, frame)),
            _expand_small(multiply_complex(correction, frame)),
            _correlate_pair(d1, d2),
            _correlate_pair(d2, d3),
            _correlate_pair(d1, correction),
            _expand_small(rotation - 1),
            _expand_small(own1),
            _expand_small(own2),
            _expand_small(own3),
            _expand_small(near1),
            _expand_small(near2),
            _expand_small(near3),
            _expand_small(total1),
            scale_complex(
                multiply_complex(correction, normalize_phasor(x0).conjugate()),
                1 / math.sqrt(squared_magnitude(correction) + 1),
            ),
        )
        for i, feature in enumerate(complex_features):
            features[2 * i, k], features[2 * i + 1, k] = feature.real, feature.imag
        coherence = squared_magnitude(total1 + 1)
        real_features = (
            _compress_power(squared_magnitude(x0)),
            _compress_power(squared_magnitude(x1)),
            _compress_power(squared_magnitude(x2)),
            _compress_power(squared_magnitude(d1)),
            _compress_power(squared_magnitude(d2)),
            _compress_power(squared_magnitude(d3)),
            _compress_power(squared_magnitude(correction)),
            _compress_power(track["power"]),
            _compress_power(track["innovation_power"]),
            _compress_power(near["power"]),
            _compress_power(near["innovation_power"]),
            _compress_power(near["weight"]),
            _compress_power(near["correction_power"]),
            _compress_power(total["power"] / len(tracks)),
            _compress_power(total["innovation_power"] / len(tracks)),
            _compress_power(total["correction_power"] / len(tracks)),
            _compress_power(total["weight"]) - 1,
            _compress_power(256 * (1 - coherence)) if coherence < 1 else -1.0,
            1 / (1 + int(track["age"])),
            1.0 if track["age"] == 0 else 0.0,
            _compress_power(np.float64(track["slots_since_correction"])),
            1.0 if track["slots_since_correction"] == 0 else 0.0,
            1 / (1 + header.age),
            1.0 if header.age == 0 else 0.0,
            1 - 1 / (1 + header.slots_since_report),
            1.0 if header.on_grid else 0.0,
        )
        for i, value in enumerate(real_features):
            features[2 * len(complex_features) + i, k] = value

        for i, term in enumerate(_compute_long_terms(track, near, rotation)):
            terms[k, 1 + SHORT_TERM_COUNT + i] = multiply_complex(rotation, term)
            feature = _expand_small(multiply_complex(term, frame))
            index = SHORT_FEATURE_COUNT + 3 * i
            features[index, k], features[index + 1, k] = feature.real, feature.imag
            features[index + 2, k] = _compress_power(squared_magnitude(term))
        features[-1, k] = _compress_power(np.float64(track["age"])) - 1
    return features, terms
