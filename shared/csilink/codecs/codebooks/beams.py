"""The oversampled DFT beams b(l, m) of TS 38.214 5.2.2.2.1, scaled to unit norm."""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.csi.panel import Panel


class BeamGrid:
    """The beams of one polarisation of `panel`, with oversampling factors `o1` and `o2`.

    Attributes:
        shape: (N1 O1, N2 O2), the ranges of l and m.
        beams: (beam index, position). The beam index is l N2 O2 + m.
        indices_by_offset: (q1 O2 + q2, N1 n2 + n1), the indices of each offset's orthogonal beams.
    """

    def __init__(self, panel: Panel, o1: int, o2: int) -> None:
        self.panel = panel
        self.o1 = o1
        self.o2 = o2
        self.shape = (panel.n1 * o1, panel.n2 * o2)
        horizontal, vertical = (
            np.exp(2j * np.pi * np.outer(range(count), range(size)) / count) / np.sqrt(size)
            for count, size in zip(self.shape, panel, strict=True)
        )
        self.beams: Complex = np.kron(horizontal, vertical)
        self._horizontal_analysis = horizontal.conj().astype(np.complex64)
        self._vertical_analysis = vertical.conj().T.astype(np.complex64, order="C")
        q1, q2 = divmod(np.arange(o1 * o2)[:, None], o2)
        n2, n1 = divmod(np.arange(panel.n1 * panel.n2), panel.n1)
        self.indices_by_offset: Array = (o1 * n1 + q1) * self.shape[1] + o2 * n2 + q2

    def get_orthogonal_beams(self, i_1_1: int, beam_numbers: Array) -> Complex:
        """Return the beams with these numbers at the offset `i_1_1`, as (beam, position)."""
        return np.asarray(self.beams[self.indices_by_offset[i_1_1][beam_numbers]])

    def project_vectors(self, vectors: Complex) -> Complex:
        """Return b(l, m)^H v as complex64 (..., beam index), for `vectors` of (..., position)."""
        by_position = vectors.reshape(-1, *self.panel).astype(np.complex64, copy=False)
        by_column = self._horizontal_analysis @ by_position
        projections = by_column.reshape(-1, self.panel.n2) @ self._vertical_analysis
        return np.asarray(projections.reshape(*vectors.shape[:-1], -1))
