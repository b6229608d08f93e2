"""The result store's chunk shapes, and the row ranges in which tasks write and read it."""

from collections.abc import Hashable
from math import isqrt

import xarray as xr

from ...imputation import chunks
from . import arrays
from .arrays import get_chunk_shape

_SQUARE_DIMS = "taxon", "taxon_b"
_TABLE_VARIABLES = "value", "draws"  # of a layer; they are exported in the input's orientation


def get_tile_size() -> int:
    """Return the side of a square matrix's chunks. A row of tiles has to fit in a task."""
    return isqrt(arrays.STORED_CHUNK_CELLS // 4)


def get_stored_chunk_shape(group: xr.Dataset, name: Hashable) -> tuple[int, ...]:
    """Return tiles for a variable that is read along both axes, and otherwise whole rows."""
    variable, tile_size = group.variables[name], get_tile_size()
    if variable.ndim == 1:
        return get_chunk_shape((variable.size, 1))[:1]
    *outer, row_count, column_count = get_chunk_shape(variable.shape)
    if variable.dims == _SQUARE_DIMS:
        row_count = column_count = tile_size
    elif name in _TABLE_VARIABLES and group.attrs.get("orientation") == "samples-in-rows":
        # A range of samples and a range of features must each fit in a task.
        row_count *= max(_get_chunks_per_task(row_count, column_count), 2 * tile_size // row_count)
        column_count = max(1, tile_size // 16)
    sizes = zip((*outer, row_count, column_count), variable.shape, strict=True)
    return tuple(max(1, min(pair)) for pair in sizes)


def plan_ranges(group: xr.Dataset, name: Hashable, dim: Hashable) -> list[slice]:
    """Divide a variable along ``dim``, at chunk boundaries, into one or more ranges for tasks.

    >>> import numpy as np
    >>> group = xr.Dataset({"distance": (("taxon", "taxon_b"), np.empty((3000, 3000)))})
    >>> [(x.start, x.stop) for x in plan_ranges(group, "distance", "taxon")]
    [(0, 1024), (1024, 2048), (2048, 3000)]
    """
    variable = group.variables[name]
    size, step = variable.sizes[dim], get_stored_chunk_shape(group, name)[variable.dims.index(dim)]
    step *= _get_chunks_per_task(step, variable.size // max(1, size))
    return [slice(x, min(x + step, size)) for x in range(0, max(1, size), step)]


def _get_chunks_per_task(row_count: int, column_count: int) -> int:
    return max(1, chunks.CHUNK_CELLS // max(1, row_count * column_count))
