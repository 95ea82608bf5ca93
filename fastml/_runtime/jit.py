"""The decorators that compile kernels, and all of their compile options."""

import os
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba import extending
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastml._runtime.cache import KernelCache
from fastml._runtime.interrupts import defer_interrupt
from fastml._runtime.sources import compute_source_digest

# Casts for use in kernels. Numba checks a signed index for wrap-around, and makes a variable that is signed
# in one branch and unsigned in another a float.
as_signed = cast(Callable[[object], int], np.int64)
as_unsigned = cast(Callable[[object], int], np.uint64)

_OPTIONS = {
    "error_model": "numpy",  # Division by zero gives inf or NaN, so division can be vectorised.
    "_nrt": False,  # Kernels never allocate, so slices need no atomic reference counts.
    "no_cfunc_wrapper": True,
    "fastmath": False,  # Otherwise a user's compiled caller could enable it, which deletes the checks for NaN.
}

if numba.config.DISABLE_JIT:
    raise ImportError("fastml's kernels use vector instructions and cannot run with NUMBA_DISABLE_JIT set")

if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compile would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A Numba dispatcher that uses fastml's disk cache."""

    def __init__(self, function: FunctionType, options: Mapping[str, object]) -> None:
        super().__init__(function, targetoptions={"nopython": True, "nogil": True, "boundscheck": None, **options})
        self._cache = KernelCache(function)

    def _compile_for_args(self, *args: object, **kwargs: object) -> object:
        # LLVM calls back into Python, where a KeyboardInterrupt is printed and lost, and leaves the compile broken.
        with defer_interrupt():
            return super()._compile_for_args(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickle by name. Numba pickles by value, and the copy on a Dask worker would have no cache."""
        return str(self.py_func.__qualname__)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial loop that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, Kernel(cast(FunctionType, function), _OPTIONS))


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, for code under `fastml.compiled`, which has no Python wrapper to allocate its arrays."""
    return cast(Function, Kernel(cast(FunctionType, function), _OPTIONS | {"_nrt": True}))


def always_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a short function into each caller's Numba IR, so that it compiles with that caller's options."""
    return cast(Function, numba.njit(nogil=True, inline="always")(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper of kernels. LLVM inlines it into each caller, and it is cached with that caller."""
    compute_source_digest(function.__module__)  # Read the file now, while it matches the code.
    return cast(Function, extending.register_jitable(forceinline=True, **_OPTIONS)(function))


def implements[Function: Callable[..., Any]](
    generic: Callable[..., object], *classes: type
) -> Callable[[Function], Function]:
    """Make a function the body of `generic` wherever the first argument is one of the NamedTuple `classes`.

    The choice is made when a kernel is compiled, so it costs nothing in the loop. The body belongs in the module of
    `generic` or of the NamedTuple, because the cache key covers only those.
    """

    def register_body(body: Function) -> Function:
        if any(body.__module__ not in (generic.__module__, cls.__module__) for cls in classes):
            raise TypeError(f"{body.__name__} must be in the module of {generic.__name__} or of its argument's class")
        compute_source_digest(body.__module__)  # As in `inline`.

        def choose_body(first_type: numba.types.Type, *_: numba.types.Type) -> Function | None:
            return body if getattr(first_type, "instance_class", None) in classes else None

        extending.overload(generic, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(choose_body)
        return body

    return register_body


def intrinsic(define: Callable[..., object]) -> Callable[..., Any]:
    """Numba's `intrinsic`: `define` takes types, and returns a signature and an emitter of LLVM IR."""
    return cast(Callable[..., Any], extending.intrinsic(define))


def literal_intrinsic(define: Callable[..., object]) -> Callable[..., Any]:
    """As `intrinsic`, for an intrinsic that needs the value of a constant argument."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(define))
