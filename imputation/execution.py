"""The runner protocol, which is the only parallel construct that methods use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Protocol, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 (loads the BLAS that numba calls, so that it is limited too)
from threadpoolctl import ThreadpoolController

from .chunks import Array
from .context import set_variable
from .resources import get_available_memory, get_cpu_count

Key = TypeVar("Key")
Result = TypeVar("Result")
TaskResult = TypeVar("TaskResult", bound=Mapping[str, object])  # a TypedDict of arrays
RowTask = Callable[[np.ndarray], np.ndarray]
RoundListener = Callable[[Iterable[tuple[str, float]]], None]
_LARGE_TASK_BYTES = 3 * 2**29  # peak memory of a task of ``map_large``
_progress_callback: ContextVar[Callable[[float], None]] = ContextVar("progress_callback")
_round_listener: ContextVar[RoundListener] = ContextVar("round_listener")
_get_thread_pools = cache(ThreadpoolController)


class Runner(Protocol):
    """``name`` labels the progress bar and the checkpoints.

    A task function must be picklable, must not change its arguments or use the runner, and must
    give the same result wherever and however often it runs.
    """

    def map(
        self, name: str, function: Callable[[Key], np.ndarray], keys: Sequence[Key]
    ) -> list[np.ndarray]:
        """Return ``function(key)`` for each key, in order."""

    def map_large(
        self, name: str, function: Callable[[Key], TaskResult], keys: Sequence[Key]
    ) -> list[TaskResult]:
        """Like ``map``, for tasks that return several large arrays, which may stay in Zarr."""

    def map_transient(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        """Like ``map`` without checkpoints, for small picklable results. Tasks start in order."""

    def broadcast_array(self, name: str, array: Array) -> Array:
        """Return ``array`` in a form from which any task can read rows."""


@dataclass(frozen=True)
class LocalRunner:
    """Runs tasks on threads, in memory. Kernels and BLAS release the GIL."""

    thread_count: int

    def map(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        if min(self.thread_count, len(keys)) <= 1:
            return [function(key) for key in keys]
        with ThreadPoolExecutor(self.thread_count) as pool:
            return list(pool.map(function, keys))

    def map_large(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        return LocalRunner(get_max_threads(self.thread_count)).map(name, function, keys)

    def map_transient(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        return self.map_large(name, function, keys)

    def broadcast_array(self, name: str, array: Array) -> Array:
        return array


SERIAL, THREADS = LocalRunner(1), LocalRunner(get_cpu_count())


def get_max_threads(thread_count: int) -> int:
    """Limit ``thread_count`` to the number of large tasks that fit in the available memory."""
    return max(1, min(thread_count, get_available_memory() // _LARGE_TASK_BYTES))


def use_progress_callback(callback: Callable[[float], None]) -> AbstractContextManager[object]:
    return set_variable(_progress_callback, callback)


def report_progress(fraction: float) -> None:
    """Report the completed fraction of the running task. This raises if the run was cancelled."""
    _progress_callback.get(lambda fraction: None)(fraction)


def use_round_listener(listener: RoundListener) -> AbstractContextManager[object]:
    return set_variable(_round_listener, listener)


def declare_rounds(costs: Iterable[tuple[str, float]]) -> None:
    """Give the names and relative costs of the stage's remaining runner calls, in order.

    They serve only to estimate the remaining time. A name may repeat, and a call may be omitted.
    """
    _round_listener.get(lambda costs: None)(costs)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Use one BLAS thread, so that results do not depend on the core count."""
    return _get_thread_pools().limit(limits=1, user_api="blas")
