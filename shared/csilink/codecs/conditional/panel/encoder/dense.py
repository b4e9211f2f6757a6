"""The dense residual, which completes a report where atoms cannot reach the target."""

import bisect
import math
from dataclasses import replace

import numpy as np

from csilink.codecs.conditional.bitstream.exact import STEPS_PER_OCTAVE, get_step_size
from csilink.codecs.conditional.panel.bitstream.report import DENSE_STEP_CHANGES, DenseSymbols
from csilink.codecs.conditional.panel.bitstream.rings import MAX_RING, PHASES_PER_RING
from csilink.codecs.conditional.panel.bitstream.state import Format, PanelState
from csilink.codecs.conditional.panel.encoder import constants
from csilink.codecs.conditional.panel.encoder.candidates import Candidate, write_report
from csilink.codecs.conditional.panel.encoder.objectives import Objective

_ROUNDING_OFFSETS = (0.42, 0.34, 0.26, 0.18)  # widen the dead zone between two step indices


def add_dense_residual(
    form: Format, state: PanelState, base: Candidate, objective: Objective, max_bits: float
) -> list[Candidate]:
    """Return `base` with the residuals that a bisection for the target and `max_bits` tried."""
    frame = base.header.frame
    target = objective.compute_target(base.reconstruction)
    residual = form.to_panel(target - base.reconstruction, frame)
    coefficients = np.fft.ifftn(residual, axes=(0, 1, 2), norm="ortho").reshape(len(residual), -1)
    magnitudes = abs(coefficients)
    turns = np.angle(coefficients) / (2 * np.pi)
    fitted_noise = base.distortion - objective.compute_distortion(base.reconstruction)
    min_step = max(
        math.sqrt(constants.DENSE_NOISE_STEP_ENERGY * objective.noise_variance),
        magnitudes.max() / MAX_RING,
        1e-300,
    )
    min_change = STEPS_PER_OCTAVE * math.log2(min_step) - base.header.step_index
    settings = [
        (change, offset)
        for change in reversed(DENSE_STEP_CHANGES)
        for offset in reversed(_ROUNDING_OFFSETS)
        if change > min_change
    ]
    candidates = []

    def is_fine_enough(setting: tuple[int, float]) -> bool:
        change, offset = setting
        step = get_step_size(base.header.step_index + change)
        rings = (magnitudes / step + offset).astype(np.int64)
        phase_counts = np.maximum(PHASES_PER_RING * rings, 1)
        phases = np.rint(turns * phase_counts).astype(np.int64) % phase_counts
        values = (step * rings * np.exp(2j * np.pi * phases / phase_counts)).reshape(residual.shape)
        correction = form.from_panel(np.fft.fftn(values, axes=(0, 1, 2), norm="ortho"), frame)
        reconstruction = base.reconstruction + correction
        distortion = objective.compute_distortion(reconstruction) + fitted_noise
        distortion += 2 * objective.noise_variance * np.count_nonzero(rings)
        dense = DenseSymbols(change, rings, phases)
        payload, bits = write_report(form, state, base.header, base.symbols, dense)
        candidates.append(
            replace(
                base,
                dense=dense,
                payload=payload,
                bits=bits,
                reconstruction=reconstruction,
                distortion=distortion,
            )
        )
        return bool(distortion <= objective.max_distortion or bits > max_bits)

    bisect.bisect_left(settings, True, key=is_fine_enough)
    return candidates
