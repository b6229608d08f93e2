"""The numba options of every kernel."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import extending
from numba.core.compiler import Compiler

from .caching import KernelCache


class _LoggingCompiler(Compiler):
    """numba creates it only on a cache miss."""

    def define_pipelines(self) -> Any:
        _log_compilation()
        return super().define_pipelines()


@cache
def _log_compilation() -> None:
    logging.getLogger("gapmend").warning(
        "Compiling numerical code for your processor. It takes some seconds, and later runs skip "
        "it. `gapmend compile` compiles every method in advance."
    )


# Sums may be reordered, so that they vectorise. The other fast-math flags stay off,
# because they assume that there is no NaN, and NaN marks a missing value.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_OPTIONS["no_cfunc_wrapper"] = True  # No kernel is passed as a function pointer.


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on its first call, and cache it on disk. It releases the GIL."""
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=_LoggingCompiler, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)  # as cache=True does, with more fallbacks
    return dispatcher


inlined = numba.njit(inline="always", **_OPTIONS)  # for part of a kernel's inner loop
# For a function of SIMD vectors, which Python cannot call. LLVM inlines it, which compiles faster.
_VECTORISED_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
vectorised = numba.njit(forceinline=True, **_VECTORISED_OPTIONS)
# Callers omit the first parameter, the typing context, which the annotations of numba do not show.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
