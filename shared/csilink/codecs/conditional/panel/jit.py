"""Decorators for functions that compiled code calls, and Python does not need at full speed.

Without a Python wrapper or a cache file of their own, they compile in much less time. Called from
Python, they run as plain Python.
"""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import register_jitable

type Record = Any  # one element of a structured array


def _register_function[F: Callable[..., Any]](function: F, **options: bool) -> F:
    return cast(
        F, register_jitable(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    )


def jit_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile with strict IEEE arithmetic in the order written, as `jit_exact` does."""
    return _register_function(function, fastmath=False)


def jit_inline_helper[F: Callable[..., Any]](function: F) -> F:
    """As `jit_helper`, for small helpers of inner loops."""
    return _register_function(function, fastmath=False, forceinline=True)
