"""A vector of float32 lanes for numba, which cannot keep accumulators in registers by itself.

Each operation is written twice: in numpy, which defines it and runs when the JIT is off, and as
the LLVM instructions that numba compiles. Arrays are contiguous float32, indexed as if flat.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from csilink.arrays import Array
from csilink.codecs.jit import jit_inline

type Real = float | np.float32

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# Two registers, so that a kernel's four sums stay in registers. Lanes never mix, so their number
# does not change a result.
LANE_COUNT = 32 if "+avx512f" in _FEATURES else 16
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


def broadcast_lanes(value: Real) -> Array:
    """`value` in every lane."""
    return np.full(LANE_COUNT, value, np.float32)


def load_lanes(array: Array, offset: int) -> Array:
    """The lanes from `offset` on."""
    return array.ravel()[offset : offset + LANE_COUNT].copy()


def store_lanes(array: Array, offset: int, lanes: Array) -> None:
    """Write the lanes from `offset` on."""
    array.ravel()[offset : offset + LANE_COUNT] = lanes


def add_product(total: Array, factor: Real, lanes: Array) -> Array:
    """total + factor * lanes, rounded after each step, so the same on every CPU."""
    return np.asarray(total + np.float32(factor) * lanes)


def add_fused(total: Array, factor: Real, lanes: Array) -> Array:
    """As `add_product`, but faster where the CPU fuses the steps, which changes the last bit."""
    return add_product(total, factor, lanes)


def apply_leaky_relu(lanes: Array, slope: float) -> Array:
    """The lanes, with the negative ones multiplied by `slope`."""
    return np.where(lanes < 0, np.float32(slope) * lanes, lanes)


@jit_inline
def round_up_to_lanes(size: int) -> int:
    """`size`, rounded up to whole vectors."""
    return (size + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _VECTOR)


def _register_lowering(function: Callable[..., Any], emit: Callable[..., Any], result: Any) -> None:
    """Compile calls of `function` to `emit(builder, *operands)`.

    Floats arrive spread over the lanes, and arrays as pointers.
    """

    def convert_operand(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.Array):
            return context.make_array(value_type)(context, builder, value).data
        if isinstance(value_type, types.Float):
            single = context.cast(builder, value, value_type, types.float32)
            first = builder.insert_element(_VECTOR(None), single, ir.IntType(32)(0))
            return builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
            )
        return value

    def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        emitted = emit(builder, *(convert_operand(context, builder, *pair) for pair in pairs))
        return context.get_dummy_value() if result is types.none else emitted

    arity = function.__code__.co_argcount
    typers = (lambda _a: result, lambda _a, _b: result, lambda _a, _b, _c: result)
    type_callable(function)(lambda _context: typers[arity - 1])
    lower_builtin(function, *[types.Any] * arity)(emit_call)


def _emit_address(builder: Any, array: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), _VECTOR.as_pointer())


def _emit_fused(builder: Any, total: Any, factor: Any, lanes: Any) -> Any:
    value_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fused = cgutils.get_or_insert_function(
        builder.module, value_type, f"llvm.fmuladd.v{LANE_COUNT}f32"
    )
    return builder.call(fused, [factor, lanes, total])


def _emit_leaky(builder: Any, lanes: Any, slope: Any) -> Any:
    negative = builder.fcmp_ordered("<", lanes, _VECTOR(None))
    return builder.select(negative, builder.fmul(slope, lanes), lanes)


_LANES = _LanesType()
_register_lowering(broadcast_lanes, lambda _builder, value: value, _LANES)
_register_lowering(
    load_lanes, lambda b, array, offset: b.load(_emit_address(b, array, offset), align=4), _LANES
)
_register_lowering(
    store_lanes,
    lambda b, array, offset, v: b.store(v, _emit_address(b, array, offset), align=4),
    types.none,
)
_register_lowering(
    add_product, lambda b, total, factor, v: b.fadd(total, b.fmul(factor, v)), _LANES
)
_register_lowering(add_fused, _emit_fused, _LANES)
_register_lowering(apply_leaky_relu, _emit_leaky, _LANES)
