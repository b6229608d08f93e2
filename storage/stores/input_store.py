"""The input store: parsed rows are appended to a Zarr array, and read back as a Dask array."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from ...imputation import chunks
from ...imputation.chunks import Array, is_chunked, iter_chunks, read_rows
from ...imputation.context import set_variable
from ..buffers import allocate_array
from ..filesystem.streams import wrap_io_errors
from .arrays import as_dask_array, create_array, create_unique_array, get_chunk_shape, reopen_array

_shared_directory: ContextVar[str] = ContextVar("shared_directory")
_is_in_memory = ContextVar("is_in_memory", default=False)


class ArrayWriter:
    """Builds a float matrix row by row. A small one stays in memory, as a NumPy array."""

    def __init__(self, row_chunks: Iterable[Array] = ()) -> None:
        self.row_count = self.column_count = 0
        self._buffer: list[Any] = []
        self._stored: zarr.Array | None = None
        for rows in row_chunks:
            self.append(rows)

    def append(self, rows: Array) -> None:
        self.row_count, self.column_count = shape = self.row_count + len(rows), rows.shape[1]
        self._buffer.append(rows)
        if self._stored is None and not is_small(shape) and not _is_in_memory.get():
            self._stored = _create_temporary_array((0, shape[1]), get_chunk_shape(shape))
        # Only whole chunks are written, since the file keeps every version of a chunk.
        if self._stored is not None:
            self._flush(self._stored, self.row_count - self.row_count % self._stored.chunks[0])

    def append_missing(self, shape: tuple[int, int]) -> None:
        for rows in iter_chunks(shape):
            self.append(np.full((rows.stop - rows.start, shape[1]), np.nan))

    def finish(self) -> Array:
        if self._stored is None and len(self._buffer) == 1:
            return self._buffer[0]
        if self._stored is None:
            values = allocate_array(self.row_count * self.column_count)
            return np.concatenate(
                self._buffer, out=values.reshape(self.row_count, self.column_count)
            )
        self._flush(self._stored, self.row_count)
        is_private = isinstance(self._stored.store, MemoryStore)
        return as_dask_array(self._stored if is_private else reopen_array(self._stored))

    def _flush(self, stored: zarr.Array, stop: int) -> None:
        if count := stop - stored.shape[0]:
            rows = np.concatenate(self._buffer, dtype=float)
            stored.append(rows[:count])
            self._buffer = [rows[count:].copy()]


class ArrayConcatenator(ArrayWriter):
    """Joins Dask arrays without reading them."""

    def append(self, rows: Array) -> None:
        self.row_count, self.column_count = self.row_count + len(rows), rows.shape[1]
        if len(rows):
            self._buffer.append(rows)

    def append_missing(self, shape: tuple[int, int]) -> None:
        import dask.array

        self.append(dask.array.full(shape, np.nan, chunks=get_chunk_shape(shape)))

    def finish(self) -> Array:
        return np.concatenate(self._buffer) if self._buffer else np.empty((0, self.column_count))


def is_small(shape: tuple[int, ...]) -> bool:
    """Test whether an array of this shape is kept in memory."""
    return prod(shape) <= 2 * chunks.CHUNK_CELLS


def use_shared_directory(url: str) -> AbstractContextManager[object]:
    """Put the large arrays that are built in this context under ``url``, where workers see them."""
    return set_variable(_shared_directory, url)


def keep_in_memory() -> AbstractContextManager[object]:
    """Build NumPy arrays of any size in this context, for a caller that would load them anyway."""
    return set_variable(_is_in_memory, True)


def rechunk_by_rows(array: Any) -> Array:
    """Copy a transposed Dask array into chunks of whole rows, by way of tiles on disk.

    Dask's own rechunking would read the whole array for each output chunk.
    """
    if not is_chunked(array) or array.numblocks[1] == 1:
        return array
    rows, columns = (list(iter_chunks(array.shape, axis)) for axis in (0, 1))
    tiles = _create_temporary_array(array.shape, (rows[0].stop, columns[0].stop))
    for span in columns:
        tiles[:, span] = read_rows(array[:, span])
    return ArrayWriter(read_rows(tiles, span) for span in rows).finish()


def _create_temporary_array(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> zarr.Array:
    if url := _shared_directory.get(None):
        return create_unique_array(url, shape, chunk_shape)
    return create_array(MemoryStore(_TemporaryFileMapping()), shape, chunk_shape, float)


class _TemporaryFileMapping(MutableMapping[str, Buffer]):
    """Zarr keys in one unlinked file, which unlike a directory vanishes with a killed process."""

    def __init__(self) -> None:
        self._label = f"the temporary directory {tempfile.gettempdir()}"
        with wrap_io_errors(self._label):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ranges: dict[str, tuple[int, int]] = {}  # offset and size
        self._lock = threading.Lock()

    def __setitem__(self, key: str, value: Buffer) -> None:
        data = value.as_numpy_array().data
        with self._lock, wrap_io_errors(self._label):
            self._ranges[key] = self._file.seek(0, 2), len(data)
            while data:
                data = data[self._file.write(data) :]

    def __getitem__(self, key: str) -> Buffer:
        offset, size = self._ranges[key]
        with self._lock:
            self._file.seek(offset)
            return cpu.Buffer.from_bytes(self._file.read(size))

    def __delitem__(self, key: str) -> None:
        del self._ranges[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)
