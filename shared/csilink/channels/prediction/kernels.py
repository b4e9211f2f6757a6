"""The compiled loops of the autoregressive predictor.

A bin is one (delay, angle) pair. It is the last axis of every array, so that the loops vectorise.
"""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.jit import jit_fastmath

_BLOCK_SIZE = 64  # bins whose normal equations are solved together, within the cache
_RELATIVE_RIDGE = 5e-6  # of the bin's power; exceeds the rounding error of complex64


@jit_fastmath
def apply_taps(history: Complex, latest: int, taps: Complex, output: Complex) -> None:
    """Filter each bin with its own taps.

    Args:
        history: (position, rx, bin), a ring buffer.
        latest: Position of the value that `taps[0]` multiplies. Later taps take older values.
        taps: (age, bin).
        output: (rx, bin), overwritten.
    """
    for rx in range(len(output)):
        total = output[rx]
        total[:] = 0
        for age in range(len(taps)):
            values = history[(latest - age) % len(history), rx]
            weights = taps[age]
            for index in range(len(total)):
                total[index] += weights[index] * values[index]


@jit_fastmath
def accumulate_lag_products(
    history: Complex,
    latest: int,
    angle_count: int,
    neighbor_weights: Array,
    forgetting_factor: float,
    sums: Complex,
) -> None:
    """Set `sums[latest]` to the decayed previous entry plus x[t] * conj(x[t - lag]).

    The products are averaged over the receive antennas and the adjacent bins.

    Args:
        history: (position, rx, bin), a ring buffer.
        latest: Position of x[t] in both ring buffers.
        angle_count: Bins per delay.
        neighbor_weights: Weights of an adjacent delay and of an adjacent angle.
        forgetting_factor: Weight of the previous entry.
        sums: (position, lag, bin), a ring buffer.
    """
    lag_count, rx_count, bin_count = history.shape
    own_weight = np.float32(1 / (rx_count * (1 + 2 * neighbor_weights.sum())))
    delay_weight = np.float32(own_weight * neighbor_weights[0])
    angle_weight = np.float32(own_weight * neighbor_weights[1])
    decay = np.float32(forgetting_factor)
    padded = np.empty(bin_count + 2 * angle_count, np.complex64)  # by one delay at each end
    products = padded[angle_count : angle_count + bin_count]
    previous_delay = padded.view(np.float32)
    previous_angle, own, next_angle, next_delay = (
        previous_delay[2 * angle_count - 2 :],
        previous_delay[2 * angle_count :],
        previous_delay[2 * angle_count + 2 :],
        previous_delay[4 * angle_count :],
    )
    for lag in range(lag_count):
        products[:] = 0
        for rx in range(rx_count):
            current = history[latest, rx]
            earlier = history[(latest - lag) % lag_count, rx]
            for index in range(bin_count):
                products[index] += current[index] * earlier[index].conjugate()
        for index in range(angle_count):
            padded[index] = padded[bin_count + index]
            padded[angle_count + bin_count + index] = padded[angle_count + index]
        previous_sum = sums[(latest - 1) % lag_count, lag].view(np.float32)
        new_sum = sums[latest, lag].view(np.float32)
        for index in range(2 * bin_count):
            new_sum[index] = (
                decay * previous_sum[index]
                + own_weight * own[index]
                + angle_weight * (previous_angle[index] + next_angle[index])
                + delay_weight * (previous_delay[index] + next_delay[index])
            )


@jit_fastmath
def fit_models(
    bins: Array,
    sums: Complex,
    latest: int,
    initial_sums: Complex,
    initial_weight: float,
    ridges: Array,
    coefficients: Complex,
    powers: Array,
    residuals: Array,
) -> None:
    """Fit x[t] = sum of coefficients[k] * x[t - 1 - k], by least squares forward and backward.

    Args:
        bins: Indices of the bins to fit.
        sums: From `accumulate_lag_products`.
        latest: Its latest position.
        initial_sums: Its first entries, by time. Their equations lack earlier samples, and are
            subtracted.
        initial_weight: The weight that entry `order - 1` still has in `sums[latest]`.
        ridges: (order,), added to the diagonal of the normal equations.
        coefficients: (order, bin), overwritten at `bins`.
        powers: For each of `bins`, overwritten with the weighted sum of |x|^2.
        residuals: Likewise, with the weighted sum of the squared errors.
    """
    order = len(coefficients)
    real, imag = np.zeros((2, order + 1, order + 1, _BLOCK_SIZE))
    for start in range(0, len(bins), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(bins))
        _load_covariances(sums, latest, initial_sums, initial_weight, bins[start:stop], real, imag)
        block_powers = powers[start:stop]
        for lane in range(stop - start):
            block_powers[lane] = real[0, 0, lane]
        for row in range(order + 1):
            ridge = ridges[order - 1 - row] if row < order else 0.0
            for lane in range(stop - start):
                real[row, row, lane] += ridge + _RELATIVE_RIDGE * block_powers[lane]
        _factorize_covariances(real, imag)
        _substitute_backward(real, imag)
        for lane in range(stop - start):
            reciprocal = real[order, order, lane]
            residuals[start + lane] = reciprocal**-2 if reciprocal else 0.0
        for lag in range(order):
            for lane in range(stop - start):
                column = order - 1 - lag
                value = complex(real[order, column, lane], imag[order, column, lane])
                coefficients[lag, bins[start + lane]] = value


@jit_fastmath
def _load_covariances(
    sums: Complex,
    latest: int,
    initial_sums: Complex,
    initial_weight: float,
    bins: Array,
    real: Array,
    imag: Array,
) -> None:
    """Fill the lower triangles, (row, column, bin), for these bins. Row 0 is the oldest sample."""
    order = len(real) - 1
    for row in range(order + 1):
        for column in range(row + 1):
            lag = row - column
            # The forward equations end at the age `order - row`, and the backward at `column`.
            forward = sums[(latest - order + row) % len(sums), lag]
            backward = sums[(latest - column) % len(sums), lag]
            forward_excess = initial_sums[max(row - 1, 0), lag]
            backward_excess = initial_sums[max(order - 1 - column, 0), lag]
            forward_weight = initial_weight if row else 0.0
            backward_weight = initial_weight if column < order else 0.0
            for lane in range(len(bins)):
                index = np.uint64(bins[lane])
                value = complex(forward[index]) + backward[index]
                value -= forward_weight * forward_excess[index]
                value -= backward_weight * backward_excess[index]
                real[row, column, lane] = value.real / 2
                imag[row, column, lane] = value.imag / 2
            real[row, column, len(bins) :] = 0
            imag[row, column, len(bins) :] = 0


@jit_fastmath
def _factorize_covariances(real: Array, imag: Array) -> None:
    """Overwrite the lower triangles with their Cholesky factors, with reciprocal diagonals.

    A pivot that is not positive gets the reciprocal 0, which removes its regressor.
    """
    sum_real = np.empty(_BLOCK_SIZE)
    sum_imag = np.empty(_BLOCK_SIZE)
    for row in range(len(real)):
        for column in range(row + 1):
            for lane in range(_BLOCK_SIZE):
                sum_real[lane] = real[row, column, lane]
                sum_imag[lane] = imag[row, column, lane]
            for k in range(column):
                for lane in range(_BLOCK_SIZE):
                    sum_real[lane] -= real[row, k, lane] * real[column, k, lane]
                    sum_real[lane] -= imag[row, k, lane] * imag[column, k, lane]
                    sum_imag[lane] -= imag[row, k, lane] * real[column, k, lane]
                    sum_imag[lane] += real[row, k, lane] * imag[column, k, lane]
            if column < row:
                for lane in range(_BLOCK_SIZE):
                    sum_real[lane] *= real[column, column, lane]
                    sum_imag[lane] *= real[column, column, lane]
            else:
                for lane in range(_BLOCK_SIZE):
                    pivot = sum_real[lane]
                    sum_real[lane] = 1 / np.sqrt(pivot) if pivot > 0 else 0.0
            for lane in range(_BLOCK_SIZE):
                real[row, column, lane] = sum_real[lane]
                imag[row, column, lane] = sum_imag[lane]


@jit_fastmath
def _substitute_backward(real: Array, imag: Array) -> None:
    """Overwrite the factors' last row with the regression of the last sample on the others."""
    last = len(real) - 1
    sum_real = np.empty(_BLOCK_SIZE)
    sum_imag = np.empty(_BLOCK_SIZE)
    for column in range(last - 1, -1, -1):
        for lane in range(_BLOCK_SIZE):
            sum_real[lane] = real[last, column, lane]
            sum_imag[lane] = imag[last, column, lane]
        for k in range(column + 1, last):
            for lane in range(_BLOCK_SIZE):
                sum_real[lane] -= real[last, k, lane] * real[k, column, lane]
                sum_real[lane] += imag[last, k, lane] * imag[k, column, lane]
                sum_imag[lane] -= real[last, k, lane] * imag[k, column, lane]
                sum_imag[lane] -= imag[last, k, lane] * real[k, column, lane]
        for lane in range(_BLOCK_SIZE):
            sum_real[lane] *= real[column, column, lane]
            sum_imag[lane] *= real[column, column, lane]
        for lane in range(_BLOCK_SIZE):
            real[last, column, lane] = sum_real[lane]
            imag[last, column, lane] = sum_imag[lane]
