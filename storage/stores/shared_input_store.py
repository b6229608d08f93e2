"""The input store of a job with workers: tasks write it, in the output directory."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import zarr

from ...imputation.chunks import Array, read_rows
from ...imputation.execution import Runner
from ..filesystem.operations import delete_tree
from ..filesystem.streams import resolve_filesystem, wrap_io_errors
from . import arrays
from .arrays import as_dask_array, create_unique_array, is_shared, reopen_array
from .input_store import is_small, rechunk_by_rows

ASSEMBLE_ROUND = "assemble"
_PART_TILE_COUNT, _TASK_CHUNK_COUNT = 16, 8


@dataclass(frozen=True)
class SharedInputStore:
    url: str
    runner: Runner

    @property
    def parts_url(self) -> str:
        """The directory of what is needed only until a layer is assembled."""
        return f"{self.url}/parts"

    def assemble_array(self, array: Array) -> Array:
        """Return ``array`` in regular chunks of whole rows, or in memory if it is small."""
        if not is_shared(array):
            return rechunk_by_rows(array)
        if is_small(array.shape):
            return read_rows(array)
        chunk_shape = arrays.get_chunk_shape(array.shape)
        stored = create_unique_array(self.url, array.shape, chunk_shape)
        step = _TASK_CHUNK_COUNT * chunk_shape[0]
        ranges = [slice(start, start + step) for start in range(0, len(array), step)]
        self.runner.map_transient(ASSEMBLE_ROUND, partial(_copy_rows, array, stored), ranges)
        return as_dask_array(reopen_array(stored))

    def delete_parts(self) -> None:
        self.runner.map_transient("delete parts", _delete_directory, [self.parts_url])


def write_part(directory: str, array: Array) -> Array:
    """Store a task's rows in tiles of whole columns, so that a transposed copy reads few others."""
    if not array.size:
        return np.empty(array.shape)
    tile_shape = len(array), -(-array.shape[1] // _PART_TILE_COUNT)
    stored = create_unique_array(directory, array.shape, tile_shape)
    _copy_rows(array, stored, slice(None))
    return as_dask_array(reopen_array(stored), tile_shape)


def _copy_rows(array: Array, stored: zarr.Array, rows: slice) -> None:
    """A repeated attempt writes identical bytes, and Zarr writes each chunk atomically."""
    values = read_rows(array, rows)
    with wrap_io_errors("the scratch directory"):
        stored.with_config({"write_empty_chunks": True})[rows] = values


def _delete_directory(url: str) -> None:
    with wrap_io_errors(url):
        delete_tree(*resolve_filesystem(url))
