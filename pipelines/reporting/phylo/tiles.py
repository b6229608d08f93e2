"""Matrices that are computed a tile at a time, by the tasks that write them."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from ....imputation import registry
from ....imputation.chunks import Array, map_row_chunks
from ....imputation.phylo.alignments.sharded import restore_tiles
from ....imputation.phylo.alignments.tiles import SequenceTiles
from ....imputation.phylo.queries import DistanceReader
from ....imputation.schema import PAIR, MissingReason, get_flag_attributes
from ....storage.formats.writers import PartitionedFile, plan_matrix_parts
from ....storage.stores.arrays import get_chunk_shape
from ....storage.stores.layout import get_tile_size

TileFunction = Callable[[slice, slice], Mapping[str, np.ndarray]]  # takes rows and columns


def add_dense_variables(result: xr.Dataset) -> xr.Dataset:
    """Replace the listed pairs of a sharded result by the matrices of an unsharded one."""
    read_tile: TileFunction = DistanceReader(result).read_tile
    if "states" in result:
        read_tile = partial(_read_alignment_tile, read_tile, restore_tiles(result))
    dtypes = {name: x.dtype for name, x in read_tile(slice(0, 1), slice(0, 1)).items()}
    taxa = result["taxon"].values
    variables = {
        name: xr.Variable(PAIR, array, {"symmetric": True})
        for name, array in _create_symmetric_arrays(read_tile, len(taxa), dtypes).items()
    }
    variables["reason"].attrs |= get_flag_attributes(MissingReason)
    return (
        result.drop_dims("pair").assign(variables).assign_coords(taxon_b=taxa).set_coords("reason")
    )


def _create_symmetric_arrays(
    function: TileFunction, size: int, dtypes: Mapping[str, DTypeLike]
) -> Mapping[str, Array]:
    """Return Dask arrays that share one call of ``function`` for each row of upper tiles."""
    import dask.array  # A small job builds no graph, and is spared this import.

    ranges, name = split_rows(slice(0, size), get_tile_size()), uuid.uuid4().hex
    chunks, arrays = (tuple(x.stop - x.start for x in ranges),) * 2, {}
    bands = {(name, i): (partial(function, x, slice(x.start, size)),) for i, x in enumerate(ranges)}
    for key, dtype in dtypes.items():
        graph: dict = dict(bands)
        for i, j in np.ndindex(len(ranges), len(ranges)):
            graph[name + key, i, j] = (
                partial(_extract_tile, key, ranges[abs(i - j)], i > j),
                (name, min(i, j)),
            )
        arrays[key] = dask.array.Array(graph, name + key, chunks, meta=np.empty((0, 0), dtype))
    return arrays


def _extract_tile(
    key: str, columns: slice, is_lower: bool, band: Mapping[str, np.ndarray]
) -> np.ndarray:
    return band[key][:, columns].T if is_lower else band[key][:, columns]


def _read_alignment_tile(
    read_tile: TileFunction, sequences: SequenceTiles, rows: slice, columns: slice
) -> dict[str, np.ndarray]:
    tile = read_tile(rows, columns)
    pairwise = np.where(tile["imputed"], np.nan, tile["distance"])
    return {
        **tile,
        "pairwise": pairwise,
        "sites": sequences.count_sites(np.r_[rows], np.r_[columns]),
    }


def format_computed_matrix(
    format_matrix: Callable[[xr.DataArray], PartitionedFile], result: xr.Dataset
) -> PartitionedFile:
    """Format the matrix of a result that does not store it, a few rows at a time."""
    shape = (result.sizes["taxon"],) * 2

    def format_part(rows: slice) -> Iterator[bytes]:
        reader = DistanceReader(result)
        distance = create_row_chunked_array(
            lambda x: reader.read_tile(x, slice(None))["distance"], shape, float
        )
        file = format_matrix(xr.DataArray(distance, {"taxon": result["taxon"]}, PAIR))
        for batch in split_rows(rows, get_chunk_shape(shape)[0]):
            yield from file.format_part(batch)

    return PartitionedFile(format_part, plan_parts(shape[0]))


def plan_parts(taxon_count: int) -> list[slice]:
    """Return the row ranges in which tasks write a file with a row for each taxon."""
    shape = taxon_count, taxon_count
    return plan_matrix_parts(xr.DataArray(np.broadcast_to(0, shape), dims=PAIR))


def split_rows(rows: slice, step: int) -> list[slice]:
    return [slice(x, min(x + step, rows.stop)) for x in range(rows.start, rows.stop, step)]


def create_row_chunked_array(
    function: Callable[[slice], np.ndarray], shape: tuple[int, int], dtype: DTypeLike
) -> Array:
    """Return a Dask array that calls ``function`` on each chunk's rows; if small, NumPy's."""
    if prod(shape) <= registry.MAX_WHOLE_TAXA**2:
        return function(slice(0, shape[0]))
    import dask.array

    template = dask.array.empty(shape, dtype=bool, chunks=get_chunk_shape(shape))
    return map_row_chunks(partial(_compute_rows, function), template, dtype)


def _compute_rows(
    function: Callable[[slice], np.ndarray], _: np.ndarray, rows: slice
) -> np.ndarray:
    return function(rows)
