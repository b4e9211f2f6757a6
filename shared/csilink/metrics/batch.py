"""The CSI of many slots, from which accuracy metrics are computed at once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Axes, Complex, Shape
from csilink.csi.quantity import is_precoder
from csilink.metrics.accuracy import compute_nmse, compute_sgcs, divide_sums


class ScoringKey(NamedTuple):
    """What slots must have in common to be scored together."""

    shape: Shape
    axes: Axes
    null_subcarriers: tuple[int, ...] = ()
    auto_rank: bool = False


class CsiBatch:
    """Each method returns one value per slot, with NaN where the metric is undefined.

    Attributes:
        ground_truth: (slot, rx or layer, row, column), complex128, without null subcarriers.
        reconstruction: The same for the gNB's CSI.
    """

    def __init__(
        self, key: ScoringKey, ground_truth: Sequence[Complex], reconstruction: Sequence[Complex]
    ) -> None:
        self.key = key
        self.ground_truth = self._stack_matrices(ground_truth)
        self.reconstruction = self._stack_matrices(reconstruction)
        self._is_precoder = is_precoder(key.axes)
        self._undefined = np.full(len(ground_truth), np.nan)

    def _stack_matrices(self, matrices: Sequence[Complex]) -> Complex:
        stacked = np.array(matrices, complex).reshape(len(matrices), -1, *self.key.shape[-2:])
        if self.key.null_subcarriers:
            return np.delete(stacked, self.key.null_subcarriers, axis=-2)
        return stacked

    @cached_property
    def _is_layer_reported(self) -> Array:
        """(slot, layer). With a variable rank, the layers beyond it are not scored."""
        if not self.key.auto_rank:
            return np.ones(self.reconstruction.shape[:2], bool)
        is_reported = np.asarray(self.reconstruction.any(axis=(-2, -1)))
        is_reported[:, 0] = True
        return is_reported

    @cached_property
    def _sgcs_by_layer(self) -> Array:
        sgcs = compute_sgcs(self.ground_truth, self.reconstruction)
        return np.where(self._is_layer_reported, sgcs, np.nan)

    def compute_nmse(self) -> Array:
        """Compute the NMSE over all of a slot. Precoders have none, since their phase is free."""
        if self._is_precoder:
            return self._undefined
        return compute_nmse(_merge_rows(self.ground_truth), _merge_rows(self.reconstruction))

    def compute_sgcs(self) -> Array:
        """Compute the mean SGCS over layers and subbands, or over antennas and subcarriers."""
        if self._is_precoder:
            by_layer = self._sgcs_by_layer
            return divide_sums(np.nan_to_num(by_layer), ~np.isnan(by_layer))
        arrays = [self.ground_truth, self.reconstruction]
        if "delay" in self.key.axes:
            arrays = [np.fft.fft(array, axis=-2) for array in arrays]
        return compute_sgcs(*map(_merge_rows, arrays))

    def get_layer_sgcs(self, layer: int) -> Array:
        """Return the SGCS of one precoder layer, counted from 0."""
        if not self._is_precoder or layer >= self.ground_truth.shape[1]:
            return self._undefined
        return self._sgcs_by_layer[:, layer]

    def count_layers(self) -> Array:
        """Return the rank of the gNB's precoders."""
        if not self._is_precoder:
            return self._undefined
        return np.asarray(self._is_layer_reported.sum(axis=1), float)


def _merge_rows(array: Complex) -> Complex:
    return array.reshape(len(array), -1, array.shape[-1])
