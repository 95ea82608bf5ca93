"""Replace errors by NaN in callers that are compiled with ``parallel=True``.

Numba discards an exception that is raised in a `prange`, and skips the remaining iterations of that thread.
"""

from collections.abc import Callable

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.targetconfig import ConfigStack
from numba.core.typing import Context, Signature

from fastml._runtime.jit import always_inline, intrinsic


@intrinsic
def _is_in_parallel_code(_typing_context: Context) -> tuple[Signature, Callable[..., ir.Constant]]:
    """Whether a function with ``parallel=True`` is being compiled.

    Only `always_inline` functions may call it, since they are compiled for each caller and never cached.
    """

    def emit_constant(context: BaseContext, *_: object) -> ir.Constant:
        is_parallel = any(flags.auto_parallel.enabled for flags in ConfigStack()._stk._stack)
        return context.get_constant(types.boolean, is_parallel)

    return types.boolean(), emit_constant


@numba.njit  # type: ignore[untyped-decorator]
def _call_or_return_nan(function: Callable[..., float], arguments: tuple[object, ...]) -> float:
    try:
        return function(*arguments)
    except Exception:
        return np.nan


@always_inline
def call_kernel(function: Callable[..., float], arguments: tuple[object, ...]) -> float:
    """``function(*arguments)``. In parallel code, it returns NaN instead of raising."""
    return float(_call_or_return_nan(function, arguments) if _is_in_parallel_code() else function(*arguments))
