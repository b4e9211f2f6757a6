"""A dense network layer whose float32 result is the same on every CPU."""

import numpy as np

from csilink.arrays import Array
from csilink.codecs.jit import jit_exact
from csilink.codecs.jit.simd import (
    LANE_COUNT,
    add_product,
    apply_leaky_relu,
    broadcast_lanes,
    load_lanes,
    store_lanes,
)


@jit_exact
def apply_layer(x: Array, weights: Array, output_count: int, slope: float) -> Array:
    """Return float32 (output, sample). Each sum starts at the bias and adds the inputs in order.

    Args:
        x: float32 (input, sample), with the samples padded to a multiple of LANE_COUNT.
        weights: Flat float32 array that starts with this layer's (1 + input, output), biases first.
        output_count: A multiple of four.
        slope: Slope of the leaky ReLU for negative sums; 1 makes the layer linear.
    """
    input_count, width = x.shape
    y = np.empty((output_count, width), np.float32)
    for lane in range(0, width, LANE_COUNT):
        for output in range(0, output_count, 4):
            sum0 = broadcast_lanes(weights[output])
            sum1 = broadcast_lanes(weights[output + 1])
            sum2 = broadcast_lanes(weights[output + 2])
            sum3 = broadcast_lanes(weights[output + 3])
            for i in range(input_count):
                values = load_lanes(x, i * width + lane)
                offset = np.uint64((i + 1) * output_count + output)
                sum0 = add_product(sum0, weights[offset], values)
                sum1 = add_product(sum1, weights[offset + np.uint64(1)], values)
                sum2 = add_product(sum2, weights[offset + np.uint64(2)], values)
                sum3 = add_product(sum3, weights[offset + np.uint64(3)], values)
            store_lanes(y, output * width + lane, apply_leaky_relu(sum0, slope))
            store_lanes(y, (output + 1) * width + lane, apply_leaky_relu(sum1, slope))
            store_lanes(y, (output + 2) * width + lane, apply_leaky_relu(sum2, slope))
            store_lanes(y, (output + 3) * width + lane, apply_leaky_relu(sum3, slope))
    return y
