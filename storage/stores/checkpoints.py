"""Zarr arrays in a run's scratch directory: the inputs that tasks share, and their results."""

import json
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import compress
from math import prod

import numpy as np
import zarr

from ...imputation.chunks import Array, read_rows
from ..filesystem.manifest import DONE, STORE_ROOT
from ..filesystem.operations import is_object_store, map_paths
from ..filesystem.streams import resolve_filesystem, wrap_io_errors
from . import encoding
from .arrays import (
    StrictStore,
    attach_array,
    create_array,
    create_zarr_backend,
    get_chunk_shape,
    reopen_array,
)

_INDEX = "arrays.json"
_SINGLE = "array"
_PARTIAL_READ_BYTES, _WHOLE_READ_BYTES = 2**20, 2**24  # chunk sizes, by how an array is read


@dataclass(frozen=True)
class CheckpointStore:
    """Each attempt writes to a unique path under its key, and then a completion marker.

    A worker that was presumed lost therefore cannot corrupt what its successor has written.
    """

    url: str

    def write_arrays(self, key: str, arrays: Array | Mapping[str, Array]) -> dict[str, zarr.Array]:
        """Return the arrays as ``open_arrays`` would, without its requests."""
        named = arrays if isinstance(arrays, Mapping) else {_SINGLE: arrays}
        chunk_bytes = _PARTIAL_READ_BYTES if named is arrays else _WHOLE_READ_BYTES
        filesystem, path = resolve_filesystem(url := f"{self.url}/{key}/{uuid.uuid4().hex}")
        with wrap_io_errors(self.url):
            stored = {k: _write_array(f"{url}/{k}", x, chunk_bytes) for k, x in named.items()}
            filesystem.pipe_file(f"{path}/{_INDEX}", json.dumps(list(named)).encode())
            filesystem.pipe_file(path + DONE, b"")
        return stored

    def has_key(self, key: str) -> bool:
        return bool(self._list_attempts(key))

    def find_keys(self, keys: Collection[str]) -> set[str]:
        """Return the ``keys`` that exist. A new round takes one request, whatever its size."""
        parents = {key.rpartition("/")[0] for key in keys}
        listed = {f"{x}/{name}" for x in parents for name in self._list_names(x)}
        started = [key for key in keys if key in listed]
        return set(compress(started, map_paths(self.has_key, started)))

    def open_arrays(self, key: str) -> dict[str, zarr.Array]:
        filesystem, path = resolve_filesystem(url := self._get_url(key))
        with wrap_io_errors(self.url):
            names = json.loads(filesystem.cat_file(f"{path}/{_INDEX}"))
        return {name: _open_array(f"{url}/{name}") for name in names}

    def open_array(self, key: str) -> zarr.Array:
        return _open_array(f"{self._get_url(key)}/{_SINGLE}")

    def read_array(self, key: str) -> np.ndarray:
        return read_rows(self.open_array(key))

    def _get_url(self, key: str) -> str:
        if not (attempts := self._list_attempts(key)):
            raise FileNotFoundError(f"checkpoint {key} is missing from the scratch directory")
        return f"{self.url}/{key}/{min(attempts)}"

    def _list_attempts(self, key: str) -> list[str]:
        """List the attempts that have a completion marker."""
        return [name.removesuffix(DONE) for name in self._list_names(key) if name.endswith(DONE)]

    def _list_names(self, key: str) -> list[str]:
        filesystem, directory = resolve_filesystem(f"{self.url}/{key}")
        with wrap_io_errors(self.url):
            filesystem.invalidate_cache()
            try:
                paths = filesystem.ls(directory, detail=False)
            except FileNotFoundError:
                return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]


def _open_array(url: str) -> zarr.Array:
    return zarr.Array.open(StrictStore(create_zarr_backend(url, read_only=True)))


def _write_array(url: str, array: Array, chunk_bytes: int) -> zarr.Array:
    row_count, *row_shape = array.shape
    chunk_count = max(1, -(-prod(array.shape) * array.dtype.itemsize // chunk_bytes))
    if isinstance(array, np.ndarray) and chunk_count == 1 and array.size:
        return _write_single_chunk(url, array)
    chunk_shape = tuple(max(1, size) for size in (-(-row_count // chunk_count), *row_shape))
    if not isinstance(array, np.ndarray):  # a layer, which is read back as a Dask array
        chunk_shape = get_chunk_shape(array.shape)
    stored = create_array(create_zarr_backend(url), array.shape, chunk_shape, array.dtype)
    step = chunk_shape[0] * (_WHOLE_READ_BYTES // chunk_bytes)
    for start in range(0, row_count, step):
        stored[start : start + step] = read_rows(array, slice(start, start + step))
    return reopen_array(stored)


def _write_single_chunk(url: str, array: np.ndarray) -> zarr.Array:
    """Zarr's event loop would take several times as long as the writes of a small array."""
    metadata = encoding.describe_array(array.shape, array.shape, array.dtype)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    filesystem, path = resolve_filesystem(url)
    chunk_path = f"{path}/{encoding.get_first_chunk_key(array.ndim)}"
    if not is_object_store(filesystem):
        filesystem.makedirs(chunk_path.rpartition("/")[0], exist_ok=True)
    filesystem.pipe_file(f"{path}/{STORE_ROOT}", encoding.encode_metadata(metadata))
    filesystem.pipe_file(chunk_path, data)
    return attach_array(StrictStore(create_zarr_backend(url)), metadata)
