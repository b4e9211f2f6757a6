"""Errors of the gNB's antenna array: unknown gains and phases, and mutual coupling."""

from typing import Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from csilink.arrays import Array, Axes, Complex
from csilink.csi.panel import Panel
from csilink.spec import Options

HORIZONTAL_SPACING = 0.5  # wavelengths between a panel's columns, or a line array's antennas
VERTICAL_PORT_SPACING = 3.2  # wavelengths between a panel's rows: four elements, 0.8 apart
MAX_COUPLING = 0.5


class ArrayErrorOptions(Options):
    """The settings that every built-in source has.

    Attributes:
        gain_error: Standard deviation of each antenna's gain, in dB.
        phase_error: Standard deviation of each antenna's phase, in degrees. From about 180 on,
            phases are uniform, as in an uncalibrated array.
        coupling: Amplitude with which an antenna couples into one half a wavelength away.
        array_seed: Fixes one array for all drops and seeds. Without it, each drop has its own.
    """

    gain_error: float = Field(default=0, ge=0, le=20)
    phase_error: float = Field(default=0, ge=0, le=100_000)
    coupling: float = 0
    array_seed: int | None = Field(default=None, ge=0, lt=2**32)

    @field_validator("coupling")
    @classmethod
    def check_coupling(cls, value: float) -> float:
        """Name the unit, since data sheets give coupling in dB."""
        if not 0 <= value <= MAX_COUPLING:
            raise ValueError(f"it is an amplitude from 0 to {MAX_COUPLING}; 0.1 is -20 dB")
        return value

    @model_validator(mode="after")
    def check_array_seed(self) -> Self:
        """Refuse a seed that has no effect."""
        if self.array_seed is not None and not self.has_array_errors:
            raise ValueError("array_seed has no effect without gain_error, phase_error or coupling")
        return self

    @property
    def has_array_errors(self) -> bool:
        """Whether the array differs from the ideal one."""
        return bool(self.gain_error or self.phase_error or self.coupling)


def _compute_port_distances(array: int | Panel) -> Array:
    """Return (port, port) distances in wavelengths, infinite between polarisations."""
    if isinstance(array, int):
        positions = HORIZONTAL_SPACING * np.arange(array)
        return np.asarray(abs(positions[:, None] - positions))
    polarization, column, row = np.indices((2, array.n1, array.n2)).reshape(3, -1)
    positions = HORIZONTAL_SPACING * column + 1j * VERTICAL_PORT_SPACING * row
    is_copolar = polarization[:, None] == polarization
    return np.where(is_copolar, abs(positions[:, None] - positions), np.inf)


def draw_array_response(
    rng: np.random.Generator,
    array: int | Panel,
    gain_error: float = 0,
    phase_error: float = 0,
    coupling: float = 0,
) -> Complex:
    """Draw the (antenna, antenna) matrix R with which an imperfect array turns H into H @ R.

    R = C diag(g). The gains g are log-normal with normal phases. C is symmetric with a unit
    diagonal, and its other entries fall as 1 / distance and turn with it, from a random phase.

    Args:
        rng: The source of the draws.
        array: The number of antennas of a half-wavelength line array, or a dual-polarised panel.
        gain_error: As in `ArrayErrorOptions`.
        phase_error: As in `ArrayErrorOptions`.
        coupling: As in `ArrayErrorOptions`.
    """
    distances = _compute_port_distances(array)
    gain_normals, phase_normals = rng.standard_normal((2, len(distances)))
    amplitudes = 10 ** (gain_error * gain_normals / 20)
    gains = amplitudes * np.exp(1j * np.radians(phase_error) * phase_normals)
    is_coupled = (distances > 0) & np.isfinite(distances)
    coupled = distances[is_coupled]
    matrix = np.eye(len(distances), dtype=complex)
    phasors = np.exp(2j * np.pi * (rng.random() - coupled))
    matrix[is_coupled] = coupling * HORIZONTAL_SPACING / coupled * phasors
    return np.asarray(matrix * gains)


def apply_array_response(h: Complex, response: Complex, axes: Axes) -> Complex:
    """Pass `h` through an array. The last of its `axes` is antenna, port or angle."""
    if axes[-1] == "angle":
        response = np.fft.ifft(np.fft.fft(response, axis=0), axis=1)
    return np.asarray(h @ response.astype(h.dtype))
