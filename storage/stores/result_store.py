"""The result store, which holds all of a run's results and opens in plain xarray."""

import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
import zarr
from xarray.conventions import encode_dataset_coordinates

from ...imputation.chunks import Array, is_chunked
from ...imputation.errors import InputError, SetupError, prefix_errors
from ...imputation.execution import THREADS, Runner
from ..filesystem.discovery import LATEST, read_record
from ..filesystem.manifest import STORE, STORE_ROOT
from ..filesystem.operations import delete_file, is_local, is_object_store, list_files, map_paths
from ..filesystem.streams import (
    Location,
    redact_url,
    resolve_filesystem,
    wrap_io_errors,
    wrap_parse_errors,
)
from . import arrays, encoding
from .arrays import create_zarr_backend
from .layout import get_stored_chunk_shape, plan_ranges

FORMAT_VERSION = 1
_MIN_THREADED_CELLS = 2**12  # the mean over files, above which compression outweighs Python


class _Region(NamedTuple):
    paths: tuple[str, ...]  # of arrays in the store that have the same rows
    rows: slice
    is_symmetric: bool  # The rows are computed from the diagonal on, and also written as columns.


def write_store(
    url: str, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any], runner: Runner = THREADS
) -> None:
    """Write a store to ``url``, which must hold no files.

    The metadata and NumPy variables are written here. Dask variables are written by the runner's
    tasks, each to its own chunk-aligned range of rows. A task computes that range of all of a
    group's variables at once, so a computation that they share runs once.
    """
    files: dict[str, bytes | np.ndarray] = {}
    sources: dict[str, Array] = {}  # the variables with several chunks, by path
    for name, group in groups.items():
        variables, group_attrs = encode_dataset_coordinates(group)
        files[f"{name}/{STORE_ROOT}"] = encoding.encode_group(group_attrs)
        for key, variable in variables.items():
            variable, path = encoding.normalise_dtype(variable), f"{name}/{key}"
            chunk_shape = get_stored_chunk_shape(group, key) if _is_large(variable) else None
            files[f"{path}/{STORE_ROOT}"] = encoding.encode_array(variable, chunk_shape)
            if chunk_shape:
                sources[path] = variable.data
            elif variable.size:
                files[f"{path}/{encoding.get_first_chunk_key(variable.ndim)}"] = variable.values
    files[STORE_ROOT] = encoding.encode_group({"gapmend_format": FORMAT_VERSION, **attrs})
    with wrap_io_errors(url):
        _write_files(url, files)
        for path in [path for path, array in sources.items() if not is_chunked(array)]:
            _open_for_writing(url, path)[...] = sources.pop(path)
    if sources:
        regions = [x for name, group in groups.items() for x in _plan_regions(name, group)]
        # An earlier run's checkpoints would refer to another staged store.
        runner.map_transient("store", partial(_write_region, url, sources), regions)
        _delete_partial_chunks(url)


def open_store(location: Location) -> xr.DataTree:
    """Open a run's ``store.zarr`` lazily. A store with a newer format version is refused.

    Parameters
    ----------
    location
        A path or an fsspec URL.

    Returns
    -------
    xarray.DataTree
        The groups and attributes that docs/store.md lists.

    Examples
    --------
    >>> write_store("memory://example.zarr", {"trees": xr.Dataset({"newick": "(a,b);"})}, {})
    >>> open_store("memory://example.zarr")["trees/newick"].values.item()
    '(a,b);'
    """
    with prefix_errors(redact_url(location)):
        with wrap_parse_errors("a Zarr store"), warnings.catch_warnings(action="ignore"):
            backend: Any = create_zarr_backend(location, read_only=True)
            tree = xr.open_datatree(backend, engine="zarr", consolidated=False)
        version = tree.attrs.get("gapmend_format")
        if not isinstance(version, int):
            raise InputError("this store was not written by gapmend")
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store has format {version}, and this gapmend reads up to {FORMAT_VERSION}; "
                "upgrade gapmend"
            )
    return tree


def find_store(location: Location) -> str:
    """``location`` is a store, an output directory, or a directory of them with a latest one."""
    location = os.fspath(location).rstrip("/")
    if key := read_record(f"{location}/{LATEST}").get("key"):
        location = f"{location}/{key}"
    for store in (f"{location}/{STORE}", location):
        if read_record(f"{store}/{STORE_ROOT}"):
            return store
    if key:
        raise SetupError(f"{LATEST} names {key}, which has no {STORE}; delete it to start anew")
    raise InputError(f"no {STORE} here; expected the output directory of an earlier run")


def reopen_groups(url: str, groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Return the ``groups`` that were written to ``url``, with Dask variables read from there."""
    return {name: _open_chunked(url, name, x, list_chunked(x)) for name, x in groups.items()}


def reopen_store(url: str, chunked_names: Mapping[str, Collection[str]]) -> xr.DataTree:
    """Open a store lazily, with Dask arrays for the variables in each group's ``chunked_names``."""
    store = open_store(url)
    for name, keys in chunked_names.items():
        store[name] = _open_chunked(url, name, store.children[name].to_dataset(), keys)
    return store


def list_chunked(group: xr.Dataset) -> list[str]:
    return [str(key) for key, variable in group.variables.items() if is_chunked(variable.data)]


def has_large_variables(group: xr.Dataset) -> bool:
    """Test whether reading the group's cells is worth the overhead of tasks."""
    return any(map(_is_large, group.variables.values()))


def _is_large(variable: xr.Variable) -> bool:
    return variable.size > arrays.STORED_CHUNK_CELLS or is_chunked(variable.data)


def _write_files(url: str, files: Mapping[str, bytes | np.ndarray]) -> None:
    """Write ``files``, by their paths in the store. An array is the values of one chunk."""
    filesystem, root = resolve_filesystem(url)

    def write_file(name: str) -> None:
        data = files[name]
        data = data if isinstance(data, bytes) else encoding.encode_chunk(data)
        filesystem.pipe_file(f"{root}/{name}", data)

    if not is_object_store(filesystem):
        for directory in dict.fromkeys(f"{root}/{name}".rpartition("/")[0] for name in files):
            filesystem.makedirs(directory, exist_ok=True)
    cell_count = sum(x.size for x in files.values() if isinstance(x, np.ndarray))
    uses_threads = not is_local(filesystem) or cell_count > _MIN_THREADED_CELLS * len(files)
    list(map_paths(write_file, files) if uses_threads else map(write_file, files))


def _open_for_writing(url: str, path: str) -> zarr.Array:
    """Zarr must not delete an empty chunk: fsspec would expand the URL as a pattern."""
    stored = zarr.open_array(create_zarr_backend(url), path=path, mode="r+", zarr_format=3)
    return stored.with_config({"write_empty_chunks": True})


def _open_chunked(url: str, name: str, group: xr.Dataset, keys: Collection[str]) -> xr.Dataset:
    def open_variable(key: str) -> xr.Variable:
        import dask.array

        backend = create_zarr_backend(url, read_only=True)
        stored = zarr.open_array(backend, path=f"{name}/{key}", mode="r", zarr_format=3)
        meta = np.empty((0,) * stored.ndim, stored.dtype)
        array = dask.array.from_array(stored, stored.chunks, name=False, meta=meta)
        variable = group.variables[key]  # Some xarray versions store booleans as int8.
        return variable.copy(deep=False, data=array.astype(variable.dtype))

    return group.assign({key: open_variable(key) for key in keys}) if keys else group


def _delete_partial_chunks(url: str) -> None:
    """A worker that was killed while writing to a disk leaves a temporary file."""
    filesystem, path = resolve_filesystem(url)
    with wrap_io_errors(url):
        for name in list_files(filesystem, path) if is_local(filesystem) else ():
            if name.endswith(".partial"):
                delete_file(filesystem, f"{path}/{name}")


def _plan_regions(name: str, group: xr.Dataset) -> list[_Region]:
    """Variables with the same last two dimensions share their regions."""
    keys_by_dims = defaultdict(list)
    for key in list_chunked(group):
        keys_by_dims[group.variables[key].dims[-2:]].append(key)
    regions = []
    for (row_dim, _), keys in keys_by_dims.items():
        paths = tuple(f"{name}/{key}" for key in keys)
        # Each variable's chunk height divides the greatest one.
        tallest = max(keys, key=lambda key: get_stored_chunk_shape(group, key)[-2])
        is_symmetric = all(group.variables[key].attrs.get("symmetric") for key in keys)
        regions += [_Region(paths, x, is_symmetric) for x in plan_ranges(group, tallest, row_dim)]
    return regions


def _write_region(url: str, sources: Mapping[str, Any], region: _Region) -> None:
    """A repeated attempt writes identical bytes, and Zarr writes each chunk atomically."""
    import dask

    rows = region.rows
    index: Any = ..., rows, slice(rows.start if region.is_symmetric else 0, None)
    selections = [sources[path][index] for path in region.paths]
    values = dask.compute(*selections, scheduler="synchronous")
    with wrap_io_errors(url):
        for path, array in zip(region.paths, values, strict=True):
            stored = _open_for_writing(url, path)
            stored[index] = array
            if region.is_symmetric and len(array) < array.shape[1]:
                stored[rows.stop :, rows] = array[:, len(array) :].T
