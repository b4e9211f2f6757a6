"""The networks' layers for one matrix at a time.

The convolutions have too few channels for general libraries to fill the vector units, so the
vectors here run along the angle axis. Along the delay axis they use Winograd's minimal filtering:
a tile of 4 rows takes 10 products instead of 28 for a 7-tap kernel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array
from csilink.codecs.autoencoders.architecture import LEAKY_RELU_SLOPE
from csilink.codecs.jit import jit_exact, jit_inline
from csilink.codecs.jit.simd import (
    LANE_COUNT,
    add_fused,
    apply_leaky_relu,
    broadcast_lanes,
    load_lanes,
    round_up_to_lanes,
    store_lanes,
)

_TILE_ROWS = 4
_GROUP_SIZE = 4  # output channels that are accumulated together
_INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4)  # and infinity
_COLUMN_PADDING = 16  # zeros before each row, which are also the zeros after the row above
_CACHE_LINE_FLOATS = 16

type Taps = tuple[int, ...]  # one item for each kernel column: its length is a compiled constant


class PackedBlock(NamedTuple):
    """The arguments of `run_block` after its planes.

    Attributes:
        weights: For each layer the biases, and then (point, output group, input, column tap, 4).
        channel_counts: Of the block's input, and of each layer's output.
        input_transform: (point, row of a tile with its margins).
        output_transform: (row of a tile, point).
    """

    weights: Array
    channel_counts: Array
    input_transform: Array
    output_transform: Array
    taps: Taps


def pack_block(layers: Sequence[tuple[Array, Array]]) -> PackedBlock:
    """Transform each layer's (output, input, row, column) kernel and (output,) bias."""
    kernel_size = layers[0][0].shape[-1]
    point_count = _TILE_ROWS + kernel_size - 1

    def build_vandermonde(degree_count: int) -> Array:
        finite = np.vander(_INTERPOLATION_POINTS[: point_count - 1], degree_count, increasing=True)
        return np.vstack([finite, np.eye(degree_count)[-1]])

    weights = []
    for kernel, bias in layers:
        transformed = np.einsum("pr,oirc->poic", build_vandermonde(kernel_size), kernel)
        padded = np.pad(transformed, ((0, 0), (0, -len(kernel) % _GROUP_SIZE), (0, 0), (0, 0)))
        grouped = padded.reshape(point_count, -1, _GROUP_SIZE, *padded.shape[2:])
        weights += [bias, np.moveaxis(grouped, 2, -1).ravel()]
    return PackedBlock(
        np.concatenate(weights).astype(np.float32),
        np.array([layers[0][0].shape[1], *(len(bias) for _, bias in layers)]),
        np.ascontiguousarray(np.linalg.inv(build_vandermonde(point_count)).T, np.float32),
        np.ascontiguousarray(build_vandermonde(_TILE_ROWS).T, np.float32),
        (0,) * kernel_size,
    )


@jit_inline
def _allocate_aligned_zeros(count: int, height: int, width: int) -> Array:
    size = count * height * width
    buffer = np.zeros(size + _CACHE_LINE_FLOATS, np.float32)
    offset = -np.int64(buffer.ctypes.data // buffer.itemsize) % _CACHE_LINE_FLOATS
    return buffer[offset : offset + size].reshape((count, height, width))


@jit_inline
def _transform_tile(x: Array, first_row: int, transform: Array, points: Array, taps: Taps) -> None:
    """Fill `points`, which is (point, channel, padded column), from a tile of `x`."""
    channel_count, height, width = x.shape
    _, point_height, point_width = points.shape
    point_count = _TILE_ROWS + len(taps) - 1
    for channel in range(channel_count):
        for column in range(0, width, LANE_COUNT):
            source = (channel * height + first_row) * width + column
            for point in range(point_count):
                total = broadcast_lanes(0.0)
                for row in range(point_count):
                    total = add_fused(
                        total, transform[point, row], load_lanes(x, source + row * width)
                    )
                target = (point * point_height + channel) * point_width + _COLUMN_PADDING + column
                store_lanes(points, target, total)


@jit_inline
def _convolve_points(
    points: Array, input_count: int, weights: Array, products: Array, taps: Taps
) -> None:
    """Fill `products`, which is (point, output, column), by convolving along the columns."""
    _, point_height, point_width = points.shape
    point_count, output_count, width = products.shape
    origin = _COLUMN_PADDING - len(taps) // 2
    for column in range(0, width, LANE_COUNT):
        weight_index = np.uint64(0)
        for point in range(point_count):
            for output in range(0, output_count, _GROUP_SIZE):
                first = second = third = fourth = broadcast_lanes(0.0)
                for channel in range(input_count):
                    source = (point * point_height + channel) * point_width + origin + column
                    for tap in range(len(taps)):
                        lanes = load_lanes(points, source + tap)
                        first = add_fused(first, weights[weight_index], lanes)
                        second = add_fused(second, weights[weight_index + np.uint64(1)], lanes)
                        third = add_fused(third, weights[weight_index + np.uint64(2)], lanes)
                        fourth = add_fused(fourth, weights[weight_index + np.uint64(3)], lanes)
                        weight_index += np.uint64(_GROUP_SIZE)
                target = (point * output_count + output) * width + column
                store_lanes(products, target, first)
                store_lanes(products, target + width, second)
                store_lanes(products, target + 2 * width, third)
                store_lanes(products, target + 3 * width, fourth)


@jit_inline
def _interpolate_row(
    products: Array,
    coefficients: Array,
    biases: Array,
    slope: float,
    y: Array,
    row: int,
    taps: Taps,
) -> None:
    """Fill one padded `row` of every channel of `y`, through the activation."""
    output_count, height, width = y.shape
    for output in range(output_count):
        for column in range(0, width, LANE_COUNT):
            total = broadcast_lanes(biases[output])
            for point in range(_TILE_ROWS + len(taps) - 1):
                source = (point * products.shape[1] + output) * width + column
                total = add_fused(total, coefficients[point], load_lanes(products, source))
            store_lanes(y, (output * height + row) * width + column, apply_leaky_relu(total, slope))


@jit_exact
def run_block(
    planes: Array,
    weights: Array,
    channel_counts: Array,
    input_transform: Array,
    output_transform: Array,
    taps: Taps,
) -> Array:
    """Run one block's convolutions over (re/im, row, column). Its last layer is linear."""
    _, row_count, column_count = planes.shape
    radius = len(taps) // 2
    point_count = len(input_transform)
    height = row_count + point_count
    width = round_up_to_lanes(column_count)
    # The extra channel's row holds the zeros after the last row.
    points = _allocate_aligned_zeros(point_count, channel_counts.max() + 1, _COLUMN_PADDING + width)
    x = _allocate_aligned_zeros(2, height, width)
    for part, row in np.ndindex(2, row_count):
        for column in range(column_count):
            x[part, row + radius, column] = planes[part, row, column]
    for layer in range(1, len(channel_counts)):
        output_count = channel_counts[layer]
        padded_count = output_count + -output_count % _GROUP_SIZE
        slope = LEAKY_RELU_SLOPE if layer + 1 < len(channel_counts) else 1.0
        products = _allocate_aligned_zeros(point_count, padded_count, width)
        y = _allocate_aligned_zeros(output_count, height, width)
        for first_row in range(0, row_count, _TILE_ROWS):
            _transform_tile(x, first_row, input_transform, points, taps)
            _convolve_points(points, len(x), weights[output_count:], products, taps)
            for row in range(first_row, min(first_row + _TILE_ROWS, row_count)):
                coefficients = output_transform[row - first_row]
                _interpolate_row(products, coefficients, weights, slope, y, row + radius, taps)
        if column_count < width:
            y[:, :, column_count:] = 0
        weights = weights[output_count + point_count * padded_count * len(x) * len(taps) :]
        x = y
    result = np.empty_like(planes)
    for part, row in np.ndindex(2, row_count):
        for column in range(column_count):
            result[part, row, column] = x[part, row + radius, column]
    return result


def pack_matrix(real: Array, imaginary: Array) -> Array:
    """Rearrange a complex (input, output) matrix as (output block, input, re/im, lane)."""
    parts = np.pad(np.stack([real, imaginary]), ((0, 0), (0, 0), (0, -real.shape[1] % LANE_COUNT)))
    return np.ascontiguousarray(parts.reshape(2, len(real), -1, LANE_COUNT).transpose(2, 1, 0, 3))


@jit_exact
def multiply_matrix(matrix: Array, x: Array, output_count: int) -> Array:
    """Multiply by a packed matrix. Vectors hold the real parts, and then the imaginary parts."""
    y = np.empty((2, len(matrix) * LANE_COUNT), np.float32)
    input_count = len(x) // 2
    for block in range(len(matrix)):
        real_real = imag_imag = real_imag = imag_real = broadcast_lanes(0.0)  # weight's, input's
        for index in range(input_count):
            offset = (block * input_count + index) * 2 * LANE_COUNT
            real = load_lanes(matrix, offset)
            imaginary = load_lanes(matrix, offset + LANE_COUNT)
            real_real = add_fused(real_real, x[index], real)
            imag_imag = add_fused(imag_imag, x[input_count + index], imaginary)
            real_imag = add_fused(real_imag, x[input_count + index], real)
            imag_real = add_fused(imag_real, x[index], imaginary)
        store_lanes(y, block * LANE_COUNT, add_fused(real_real, -1.0, imag_imag))
        store_lanes(y, y.shape[1] + block * LANE_COUNT, add_fused(real_imag, 1.0, imag_real))
    return y[:, :output_count].flatten()
