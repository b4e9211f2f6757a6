"""Filling null subcarriers and dead antennas with values that continue the channel's paths."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solveh_banded

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.encoder import constants


def _fit_error_filter(h: Complex, is_null: Array, order: int) -> Complex:
    """Return the linear prediction error filter that all columns share, from both directions."""
    windows = sliding_window_view(h, order + 1, axis=0)  # (start row, column, offset)
    has_null = sliding_window_view(is_null, order + 1).any(axis=1)
    weights = np.where(has_null, constants.NULL_WINDOW_WEIGHT, 1.0)
    samples = (windows * weights[:, None, None]).reshape(-1, order + 1)
    covariance = samples.conj().T @ samples
    covariance += covariance[::-1, ::-1].conj()
    loading = constants.INTERPOLATION_LOADING * covariance.trace().real / (order + 1)
    taps = np.linalg.solve(covariance + loading * np.eye(order + 1), np.eye(order + 1)[0])
    return np.asarray(taps / taps[0])


def _solve_null_rows(h: Complex, is_null: Array, taps: Complex) -> Complex:
    """Return the null rows' values that minimise the forward and backward prediction errors."""
    row_count, order = len(h), len(taps) - 1
    filters = np.stack([taps, taps[::-1].conj()])
    products = filters.conj().T @ filters
    # normal[d, n] is entry (n, n + d) of the normal equations, summed over the windows.
    normal = np.zeros((order + 1, row_count), complex)
    for offset in range(order + 1):
        normal[: order + 1 - offset, offset : offset + row_count - order] += products[
            offset, offset:, None
        ]
    nulls = np.flatnonzero(is_null)
    known = np.pad(np.where(is_null[:, None], 0, h), ((order, order), (0, 0)))
    distances = np.arange(1, order + 1)[:, None]
    earlier = np.pad(normal, ((0, 0), (order, 0)))[distances, nulls + order - distances].conj()
    right_side = np.einsum("dn,dnc->nc", normal[1:, nulls], known[nulls + order + distances])
    right_side += np.einsum("dn,dnc->nc", earlier, known[nulls + order - distances])
    bands = np.zeros((min(order + 1, len(nulls)), len(nulls)), complex)
    for band in range(len(bands)):
        columns = nulls[: len(nulls) - band]
        gaps = nulls[band:] - columns
        values = normal[np.minimum(gaps, order), columns].conj()
        bands[band, : len(columns)] = np.where(gaps <= order, values, 0)
    bands[0] += constants.INTERPOLATION_LOADING * products.trace().real
    return np.asarray(solveh_banded(bands, -right_side, lower=True))


def interpolate_rows(h: Complex, is_null: Array, max_order: int) -> Complex:
    """Return (row, column) `h` with the rows where `is_null` filled by autoregression.

    The filter and the missing values are fitted in turn (Janssen, Veldhuis and Vries, 1986).
    """
    h = np.where(is_null[:, None], 0, h)
    order = min(max_order, int(np.count_nonzero(~is_null)) // 3)
    scale = np.linalg.norm(h)
    if not order or not scale:
        return h
    for _ in range(constants.INTERPOLATION_ROUND_COUNT):
        h[is_null] = _solve_null_rows(h, is_null, _fit_error_filter(h / scale, is_null, order))
    return h


def interpolate_antennas(antennas: Complex, is_dead: Array) -> Complex:
    """Return (delay, antenna) with the dead antennas filled in each of its strongest rows."""
    filled = np.where(is_dead, 0, antennas)
    for row in np.argsort(-np.vecdot(filled, filled).real)[: constants.ANALYSIS_ROW_COUNT]:
        column = filled[row, :, None]
        filled[row] = interpolate_rows(column, is_dead, constants.MAX_ANALYSIS_ORDER)[:, 0]
    return filled
