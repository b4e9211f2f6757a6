"""Normalisation and MarkovNet's closed loop, for coding and for training.

Every function takes (..., row, column) arrays of the library `xp`, which is numpy or torch.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Any

# The residual's phase advances by the golden angle in each slot, and the decoder undoes that.
# Without it, the decoder's small bias would accumulate over a long run.
PHASE_CYCLES_PER_SLOT = 0.381966
MAX_GAMMA = 0.999  # below 1, so that a mismatch between the UE and the gNB decays
_MIN_ROW_ENERGY = 1e-30


@dataclass(frozen=True)
class ClosedLoop:
    """The arithmetic between a slot's matrix and an autoencoder.

    The network codes (H(t) - prediction) / scale, and the reconstruction is the prediction plus
    scale times its output. A `prediction` of None stands for a report that codes H(t) itself.

    Attributes:
        gamma: The prediction is gamma times the previous reconstruction.
        fixed_scale: The scale of every matrix. If None, it is measured and sent in each report.
        scales_by_peak: Whether the measured scale is the largest magnitude of an entry. Otherwise
            it is the Frobenius norm, which is the paper's spherical normalisation.
        is_precoder: Whether each row is a unit vector of arbitrary phase.
    """

    gamma: float = 1.0
    fixed_scale: float | None = None
    scales_by_peak: bool = False
    is_precoder: bool = False

    def predict_next(self, reconstruction: Any) -> Any:
        """Return the prediction for the slot after `reconstruction`."""
        return self.gamma * reconstruction

    def compute_residual(self, xp: Any, h: Any, prediction: Any) -> Any:
        """Return what the network has to code, before normalisation."""
        if self.is_precoder:
            h = _align_phases(xp, _normalize_rows(xp, h), prediction)
        return h if prediction is None else h - prediction

    def measure_scale(self, xp: Any, residual: Any) -> Any:
        """Return the scale of each matrix as (..., 1, 1), whether or not `fixed_scale` is set."""
        entries = residual.reshape(*residual.shape[:-2], 1, 1, -1)
        if self.scales_by_peak:
            return xp.amax(abs(entries), -1)
        return xp.sqrt(xp.linalg.vecdot(entries, entries).real)

    def normalize_residual(self, xp: Any, residual: Any, scale: Any, age: Any) -> Any:
        """Return the network's input. `age` is 0 without a prediction, and shaped like `scale`."""
        return residual * (_compute_phasor(xp, age) / scale)

    def reconstruct_matrix(
        self, xp: Any, decoded: Any, scale: Any, age: Any, prediction: Any
    ) -> Any:
        """Return the reconstruction from the network's output `decoded`."""
        reconstruction = decoded * (scale / _compute_phasor(xp, age))
        if prediction is not None:
            reconstruction = reconstruction + prediction
        return _normalize_rows(xp, reconstruction) if self.is_precoder else reconstruction


def _compute_phasor(xp: Any, age: Any) -> Any:
    exp = cmath.exp if isinstance(age, int) else xp.exp  # faster for the single slot of a codec
    return exp(2j * math.pi * (PHASE_CYCLES_PER_SLOT * age % 1))


def _normalize_rows(xp: Any, vectors: Any) -> Any:
    energies = xp.linalg.vecdot(vectors, vectors).real[..., None]
    return vectors * (energies + _MIN_ROW_ENERGY) ** -0.5


def _align_phases(xp: Any, precoders: Any, reference: Any) -> Any:
    """Rotate each row so that its inner product with `reference` is real and positive.

    Without a reference, it is the rows' covariance with port 0, which does not depend on their
    phases. So the network's input does not depend on the eigensolver's conventions.
    """
    if reference is None:
        reference = (precoders * precoders[..., :1].conj()).sum(-2)[..., None, :]
    return precoders * xp.exp(1j * xp.angle(xp.linalg.vecdot(precoders, reference)))[..., None]
