"""How a user's autoencoder is wrapped, and the form in which it sees a matrix."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from csilink.arrays import Array, Complex, Shape
from csilink.codecs.autoencoders.architecture import (
    ANGLE_SHIFT_PER_SLOT,
    SEQUENCE_LENGTH,
    compute_cyclic_shifts,
)
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.delay_truncation import DEFAULT_DELAY_COUNT, DelayTruncation
from csilink.codecs.autoencoders.planes import gather_planes, scatter_planes
from csilink.codecs.autoencoders.quantizer import FLOAT_BITS, QuantizerKind
from csilink.csi.quantity import is_precoder
from csilink.spec import Options

MAX_QUANTIZER_BITS = 16


class AutoencoderSettings(Options):
    """The keyword arguments of `AutoencoderCodec`, and the options of its spec."""

    bits: int = Field(default=6, description="per codeword value: 1 to 16, or 32 for floats")
    quantizer: QuantizerKind = Field(default=QuantizerKind.MU_LAW, description="mu-law or uniform")
    convention: Literal["spherical", "csinet"] = Field(
        default="spherical",
        description="spherical: (delay, angle) of unit norm; csinet: (angle, delay) around 0.5",
    )
    differential: bool = Field(default=False, description="code the prediction's residual")
    refresh: int = Field(
        default=SEQUENCE_LENGTH, ge=0, description="slots between key reports, or 0 for never"
    )
    scale: float | None = Field(
        default=None, gt=0, description="divides every matrix, instead of a scale that is sent"
    )
    delays: int = Field(
        default=DEFAULT_DELAY_COUNT, ge=1, description="kept of a frequency response"
    )

    @field_validator("bits")
    @classmethod
    def _validate_bits(cls, bits: int) -> int:
        if bits not in (FLOAT_BITS, *range(1, MAX_QUANTIZER_BITS + 1)):
            raise ValueError(f"it must be 1 to {MAX_QUANTIZER_BITS}, or {FLOAT_BITS} for floats")
        return bits

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.bits == 1 and self.quantizer is QuantizerKind.MU_LAW:
            raise ValueError("mu-law needs at least 2 bits; for 1 bit, set quantizer=uniform")
        if self.differential and self.scale:
            raise ValueError("a fixed scale does not suit the residuals of differential=true")
        if not self.differential and self.refresh != SEQUENCE_LENGTH:
            raise ValueError("refresh has no effect without differential=true")
        return self

    def create_closed_loop(self, truncation: DelayTruncation, gamma: float = 1.0) -> ClosedLoop:
        """Return the normalisation and the prediction for matrices of `truncation`."""
        scales_by_peak = self.convention == "csinet"
        holds_precoders = is_precoder(truncation.axes)
        fixed_scale = self.scale
        if holds_precoders and not self.differential and fixed_scale is None:
            fixed_scale = 1.0 if scales_by_peak else math.sqrt(truncation.row_count)
        return ClosedLoop(gamma, fixed_scale, scales_by_peak, holds_precoders)

    def create_layout(self, truncation: DelayTruncation) -> InputLayout:
        """Return the form in which the modules see normalised matrices of `truncation`."""
        shape = truncation.shape
        if self.differential and not is_precoder(truncation.axes):
            # As in MarkovNet, the shift changes the subspace that is coded in each slot.
            indices = compute_cyclic_shifts(shape, 1, ANGLE_SHIFT_PER_SLOT)
        else:
            indices = np.arange(math.prod(shape))[None]
        if self.convention == "spherical":
            return InputLayout(shape, shape, indices)
        transposed = indices.reshape(-1, *shape).mT.reshape(indices.shape).copy()
        return InputLayout(shape, shape[::-1], transposed, gain=0.5, offset=0.5, limit=1.0)


@dataclass(frozen=True, eq=False)
class InputLayout:
    """A plane holds `offset + gain * x` for each real or imaginary part x, clipped to ±`limit`.

    Attributes:
        matrix_shape: Shape of the normalised complex matrix.
        plane_shape: Shape of each of the modules' two planes.
        indices: (age, entry). The matrix's flat index for each entry of a plane, periodic in age.
    """

    matrix_shape: Shape
    plane_shape: Shape
    indices: Array
    gain: float = 1.0
    offset: float = 0.0
    limit: float = math.inf

    def write_planes(self, h: Complex, age: int, planes: Array) -> None:
        """Fill the float32 (2, *plane_shape) `planes` from a complex128 matrix."""
        indices = self.indices[age % len(self.indices)]
        gather_planes(h, indices, self.gain, self.offset, self.limit, planes)

    def read_planes(self, planes: Array, age: int) -> Complex | None:
        """Return the matrix of contiguous float32 `planes`, or None if they are not finite."""
        h = np.empty(self.matrix_shape, complex)
        indices = self.indices[age % len(self.indices)]
        return h if scatter_planes(planes, indices, self.gain, self.offset, h) else None
