"""Scalar arithmetic that gives the same bits on every machine: IEEE +, -, x, / and sqrt only."""

import math

import numpy as np

from csilink.codecs.jit import jit_inline

STEPS_PER_OCTAVE = 3
_MIN_PHASOR_POWER = 1e-12


@jit_inline
def get_step_size(step_index: int) -> float:
    """Return 2 ** (step_index / 3), without a library's power function."""
    mantissas = (1.0, 1.2599210498948732, 1.5874010519681996)
    exponent = int(step_index // STEPS_PER_OCTAVE)
    return math.ldexp(mantissas[step_index % STEPS_PER_OCTAVE], exponent)


@jit_inline
def approximate_log2(x: float) -> float:
    """Return log2(x), interpolated linearly between powers of two from the float32 bit pattern."""
    return int(np.float32(x).view(np.int32)) / 2**23 - 127


@jit_inline
def squared_magnitude(z: complex) -> float:
    """Return |z| ** 2."""
    return z.real * z.real + z.imag * z.imag


@jit_inline
def scale_complex(z: complex, factor: float) -> complex:
    """Return `z` times the real `factor`."""
    return complex(z.real * factor, z.imag * factor)


@jit_inline
def multiply_complex(a: complex, b: complex) -> complex:
    """Return a * b. Bit-exact code must not use that operator on two complex numbers.

    numba compiles it once per process, with the `fastmath` of whichever function needs it first.
    """
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@jit_inline
def normalize_phasor(z: complex) -> complex:
    """Return z / |z|, or 1 if `z` is too small to have a phase."""
    power = squared_magnitude(z)
    return scale_complex(z, 1 / math.sqrt(power)) if power > _MIN_PHASOR_POWER else 1 + 0j
