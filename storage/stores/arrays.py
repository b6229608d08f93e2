"""Zarr backends and chunk shapes, as all three stores use them."""

import uuid
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore

from ...imputation.chunks import StoredArray, is_chunked
from ..filesystem.local import revalidate_path
from ..filesystem.operations import is_local
from ..filesystem.streams import Location, resolve_filesystem, wrap_io_errors
from .encoding import describe_array

if TYPE_CHECKING:
    import dask.array

STORED_CHUNK_CELLS = 2**20
_SHARED, _PRIVATE = "shared-", "private-"  # prefixes of the names of Dask arrays


class _SingleWriterStore(LocalStore):
    """Zarr's exclusive write needs hard links, which exFAT and many network shares lack.

    A failed lookup is revalidated: Zarr would read another host's new chunk as fill values.
    """

    async def _open(self, *args: Any, **kwargs: Any) -> None:
        revalidate_path(self.root)
        await super()._open(*args, **kwargs)

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Buffer | None:
        if (value := await super().get(key, *args, **kwargs)) is not None:
            return value
        revalidate_path(self.root / key)
        return await super().get(key, *args, **kwargs)

    async def exists(self, key: str) -> bool:
        revalidate_path(self.root / key)
        return await super().exists(key)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        revalidate_path(self.root / prefix)
        return super().list_dir(prefix)

    async def set(self, key: str, value: Buffer) -> None:
        try:
            await super().set(key, value)
        except (FileNotFoundError, FileExistsError):  # Another host created the directory.
            revalidate_path(self.root / key)
            await super().set(key, value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):
            await self.set(key, value)


class StrictStore(WrapperStore):
    """Raises for a deleted chunk, which Zarr would silently read as zeros."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Buffer:
        with wrap_io_errors("the scratch directory"):
            if (value := await self._store.get(key, *args, **kwargs)) is None:
                raise FileNotFoundError(f"{key} of a checkpoint was deleted")
        return value


def create_zarr_backend(location: Location, read_only: bool = False) -> Store:
    """Return the Zarr store for a path or URL. It supports one writer for each key."""
    filesystem, path = resolve_filesystem(location)
    if is_local(filesystem):
        return _SingleWriterStore(path, read_only=read_only)
    # A cached listing would still show the files that this process has since moved or deleted.
    return FsspecStore.from_url(str(location), {"use_listings_cache": False}, read_only=read_only)


def create_array(
    store: Store, shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: DTypeLike
) -> zarr.Array:
    """Create a scratch array. It is uncompressed, since full-precision floats hardly shrink."""
    # ``zarr.create_array`` would first make three requests, to check that the path has no array.
    array = attach_array(store, describe_array(shape, chunk_shape, np.dtype(dtype)))
    return array.update_attributes({})  # writes the metadata


def attach_array(store: Store, metadata: Any) -> zarr.Array:
    """Return the scratch array at the root of ``store``, without any request."""
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store), {"write_empty_chunks": True}))


def create_unique_array(
    directory: str, shape: tuple[int, ...], chunk_shape: tuple[int, ...]
) -> zarr.Array:
    """Create a scratch array of floats, at a path that no other attempt of a task has."""
    with wrap_io_errors(directory):
        backend = create_zarr_backend(f"{directory}/{uuid.uuid4().hex}")
        return create_array(backend, shape, chunk_shape, float)


def reopen_array(array: zarr.Array) -> zarr.Array:
    """Return a scratch array for reading, without a request for its metadata."""
    return attach_array(StrictStore(array.store), array.metadata)


def get_chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return chunks of whole rows, with length 1 on any axis before the rows."""
    *outer, row_count, column_count = shape
    chunk_rows = min(row_count, STORED_CHUNK_CELLS // max(1, column_count))
    return *[1] * len(outer), max(1, chunk_rows), max(1, column_count)


def as_dask_array(array: StoredArray, chunk_shape: tuple[int, ...] = ()) -> "dask.array.Array":
    import dask.array  # A small job builds no graph, and is spared this import.

    if isinstance(array, dask.array.Array):
        return array
    meta = np.empty((0,) * array.ndim, array.dtype)
    is_private = isinstance(array, np.ndarray) or isinstance(array.store, MemoryStore)
    name = (_PRIVATE if is_private else _SHARED) + uuid.uuid4().hex
    return dask.array.from_array(
        array, chunk_shape or get_chunk_shape(array.shape), name, meta=meta
    )


def is_shared(array: Any) -> bool:
    """Test for a Dask array whose sources are all in the output directory, which workers see."""
    names = list(array.dask.layers) if is_chunked(array) else []
    return any(x.startswith(_SHARED) for x in names) and not any(_PRIVATE in x for x in names)
