"""Row-wise access to arrays that may exceed memory.

A large layer is a Dask array over a Zarr store. Methods read it through these functions, which
treat NumPy, Zarr and Dask arrays alike and import neither library.
"""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar, Union

import numpy as np
from numpy.typing import DTypeLike

from .resources import get_available_memory, get_cpu_count

if TYPE_CHECKING:
    import dask.array
    import zarr

Array = Union[np.ndarray, "dask.array.Array"]
StoredArray = Union[Array, "zarr.Array"]  # Use it only through ``read_rows``.
RowFunction = Callable[[np.ndarray, slice], np.ndarray]  # takes a chunk and its row range
Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_CELLS = 2**22
_MAX_PREFETCH_COUNT, _PREFETCH_BYTES = 3, 2**28  # the peak memory of one item


def is_chunked(array: object) -> bool:
    return hasattr(array, "__dask_graph__")


def iter_chunks(shape: Sequence[int], axis: int = 0) -> Iterator[slice]:
    """Split ``axis`` into ranges that select at most ``CHUNK_CELLS`` cells, or one index."""
    step = max(1, CHUNK_CELLS * shape[axis] // max(1, prod(shape)))
    return (slice(x, min(x + step, shape[axis])) for x in range(0, shape[axis], step))


def read_rows(array: StoredArray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    """Load a range of rows, or the rows at sorted indices."""
    if isinstance(rows, slice) or isinstance(array, np.ndarray):
        selection: Any = array[rows]
        # In the calling thread: the caller may itself be a task on a Dask worker.
        return selection.compute(scheduler="synchronous") if is_chunked(array) else selection
    if not len(rows):
        return np.empty((0, *array.shape[1:]), array.dtype)
    step = next(iter_chunks(array.shape)).stop
    groups = np.split(rows, np.flatnonzero(np.diff((rows - rows[0]) // step)) + 1)
    return np.concatenate([read_rows(array, slice(x[0], x[-1] + 1))[x - x[0]] for x in groups])


def as_indexer(indices: np.ndarray) -> slice | np.ndarray:
    """Return a slice for consecutive indices, since it selects without a copy."""
    if len(indices) and indices[0] >= 0 and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def iter_row_chunks(array: Array) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each chunk's row range and values."""
    return ((rows, read_rows(array, rows)) for rows in iter_chunks(array.shape))


def map_row_chunks(function: RowFunction, array: Any, dtype: DTypeLike) -> Any:
    """Apply a shape-preserving ``function`` to a 2-D array: lazily, if it is a Dask array."""
    if is_chunked(array):
        # A random name spares Dask from hashing the arrays that ``function`` holds.
        options = {"name": uuid.uuid4().hex, "meta": np.empty((0, 0), dtype), "dtype": dtype}
        return array.rechunk({1: -1}).map_blocks(partial(_apply_to_block, function), **options)
    result = np.empty(array.shape, dtype)
    for rows, chunk in iter_row_chunks(array):
        result[rows] = function(chunk, rows)
    return result


def pad_columns(array: Any, width: int) -> Any:
    """Append columns of NaN up to ``width``."""
    count = width - array.shape[1]
    return np.pad(array, ((0, 0), (0, count)), constant_values=np.nan) if count else array


def prefetch_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like ``map`` on threads, with as many items at once as the CPUs and the memory allow."""
    limits = _MAX_PREFETCH_COUNT, get_cpu_count() + 1, get_available_memory() // _PREFETCH_BYTES
    with ThreadPoolExecutor(count := max(1, min(limits))) as pool:
        futures: deque[Future[Result]] = deque()
        for item in items:
            if len(futures) == count:
                yield futures.popleft().result()
            futures.append(pool.submit(function, item))
        yield from (future.result() for future in futures)


def _apply_to_block(function: RowFunction, chunk: np.ndarray, block_info: Any) -> np.ndarray:
    return function(chunk, slice(*block_info[0]["array-location"][0]))
