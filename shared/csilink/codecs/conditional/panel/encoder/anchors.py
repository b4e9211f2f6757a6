"""Starting a key report: the layout, and the strongest path, which becomes the origin."""

import math
from typing import NamedTuple

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.conditional.panel.bitstream.state import Format, Frame
from csilink.codecs.conditional.panel.encoder import constants
from csilink.codecs.conditional.panel.encoder.matching import compute_spectrum
from csilink.codecs.conditional.panel.encoder.objectives import compute_total_energy
from csilink.codecs.conditional.panel.geometry import Atoms

_PEAK_ROW_COUNT = 6  # delay cells that are searched for the strongest path


class Anchor(NamedTuple):
    """Where a key report's search starts.

    Attributes:
        frame: The layout, with the origin at the strongest path.
        magnitude: Of that path's amplitude.
        guess: (rx or layer, frequency, port); sets a precoder's free phases in the first round.
    """

    frame: Frame
    magnitude: float
    guess: Complex


def _find_strongest_path(panel: Complex, cell_counts: Array) -> tuple[Array, Complex, float]:
    """Return the cell, the panel tensor and the magnitude of the strongest atom on a lattice."""
    delay_cells, spectrum = compute_spectrum(panel, cell_counts, _PEAK_ROW_COUNT)
    energies = np.vecdot(spectrum, spectrum).real
    row, *beam = np.unravel_index(energies.argmax(), energies.shape)
    cell = np.array([delay_cells[row], *beam])
    sizes = panel.shape[:-1]
    atoms = Atoms.from_positions((cell * sizes / cell_counts)[None], sizes)
    amplitude = atoms.correlate_panel(panel)
    return cell, atoms.synthesize_panel(amplitude), math.sqrt(compute_total_energy(amplitude))


def find_channel_anchor(form: Format, layout_index: int, channel: Complex) -> Anchor:
    """Return the anchor of a joint channel in one layout."""
    norm = math.sqrt(compute_total_energy(channel))
    frame = Frame(layout_index)
    panel = form.to_panel(channel / norm, frame)
    cell, _, magnitude = _find_strongest_path(panel, np.array(form.get_origin_counts(frame)))
    return Anchor(Frame(layout_index, tuple(cell.tolist())), magnitude * norm, 0 * channel)


def find_precoder_anchor(form: Format, vectors: Complex) -> Anchor:
    """Return the beam that holds the most energy over all subbands, whatever their phases."""
    frame = Frame()
    layer_count, subband_count, _ = vectors.shape
    panel = form.to_panel(vectors, frame)
    sizes = (1, *panel.shape[1:-1])
    counts = np.array([1, *form.get_origin_counts(frame)[1:]])
    by_beam = np.moveaxis(panel, 0, 2).reshape(*sizes, -1)  # subbands count as streams
    cell, path, _ = _find_strongest_path(by_beam, counts)
    atoms = Atoms.from_positions((cell * sizes / counts)[None], sizes)
    amplitudes = atoms.correlate_panel(path).reshape(subband_count, layer_count, -1).swapaxes(0, 1)
    _, singular_values, polarizations = np.linalg.svd(amplitudes, full_matrices=False)
    wideband = atoms.synthesize_panel(polarizations[:, 0].reshape(1, -1))
    guess = form.from_panel(wideband.repeat(subband_count, axis=0), frame)
    magnitude = float(np.linalg.norm(singular_values[:, 0])) / math.sqrt(subband_count)
    return Anchor(Frame(0, tuple(cell.tolist())), magnitude, guess)


def rank_layouts(form: Format, channel: Complex) -> list[int]:
    """Return the layouts' indices, first the one whose atoms fit `channel` best.

    A layout without polarisations has half the streams in an atom, so it gets more atoms.
    """
    normalized = channel / math.sqrt(compute_total_energy(channel))
    residual_energies = []
    for index, layout in enumerate(form.layouts):
        cell_counts = form.get_lattice(Frame(index), is_key=True).cell_counts
        residual = layout.to_panel(normalized).copy()
        for _ in range(constants.LAYOUT_ATOM_COUNTS[layout.polarization_count - 1]):
            residual -= _find_strongest_path(residual, cell_counts)[1]
        residual_energies.append(compute_total_energy(residual))
    return np.argsort(np.round(residual_energies, 6), kind="stable").tolist()  # type: ignore[no-any-return]
