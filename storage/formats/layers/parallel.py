"""Reading a large layer on workers, with the results and the errors of the serial reader."""

from collections.abc import Callable
from functools import partial
from operator import call

import numpy as np
import xarray as xr
from fsspec.utils import infer_compression

from ....imputation.chunks import iter_row_chunks
from ....imputation.errors import InputError, SetupError, prefix_errors
from ....imputation.execution import Result
from ....imputation.schema import CELL
from ...filesystem import streams
from ...filesystem.shared_files import SharedFile, UnreachableFileError
from ...filesystem.streams import Location, redact_url
from ...stores.input_store import ArrayWriter, is_small, use_shared_directory
from ...stores.shared_input_store import ASSEMBLE_ROUND, SharedInputStore
from .orientation import orient_layer
from .parts import plan_parts
from .serial import read_dataset
from .settings import LayerSettings

_MIN_CHUNK_COUNT, _COMPRESSION_RATIO = 4, 2.5


def is_large_file(location: Location, size: int) -> bool:
    """Test whether parsing takes longer than the tasks' overhead."""
    is_parquet = redact_url(location).lower().endswith((".parquet", ".pq"))
    ratio = _COMPRESSION_RATIO if is_parquet or _is_compressed(location) else 1
    return size * ratio >= _MIN_CHUNK_COUNT * streams.CHUNK_BYTES


def list_rounds(location: Location, size: int) -> list[tuple[str, float]]:
    """Return the rounds of ``read_on_workers`` with their costs, in bytes parsed."""
    first = [("decompress", size)] if _is_compressed(location) else []
    size = int(size * _COMPRESSION_RATIO) if first else size
    return [*first, ("plan", 2 * streams.CHUNK_BYTES), ("parse", size), (ASSEMBLE_ROUND, size / 4)]


def read_on_workers(
    location: Location, settings: LayerSettings, store: SharedInputStore
) -> xr.Dataset:
    """Like ``open_layer``, but a large layer is a Dask array over ``store``."""
    try:
        layer = _read_shared_file(SharedFile.from_location(location), location, settings, store)
    except UnreachableFileError:
        copy = SharedFile.from_copy(location, store.parts_url, decompress=False)
        layer = _read_shared_file(copy, location, settings, store)
    store.delete_parts()
    return layer


def _read_shared_file(
    file: SharedFile, location: Location, settings: LayerSettings, store: SharedInputStore
) -> xr.Dataset:
    try:
        if _is_compressed(file.url):
            file = _run_task(store, "decompress", _decompress_file, file, store.parts_url)
        plan = _run_task(store, "plan", plan_parts, file, settings, store.parts_url)
        parts = store.runner.map_transient("parse", plan.read_part, plan.keys)
        if all(parts):
            return orient_layer(plan.combine_parts(parts), settings.orientation, store)
    except SetupError:
        if file.modification_time is not None:  # as when a worker may list it, but not read it
            raise UnreachableFileError("a worker cannot read the file") from None
    except InputError:
        pass  # The serial reader accepts the file, or names the first invalid line.
    return _run_task(store, "stream", _stream_file, file, redact_url(location), settings, store.url)


def _run_task(
    store: SharedInputStore, name: str, function: Callable[..., Result], *arguments: object
) -> Result:
    return store.runner.map_transient(name, call, [partial(function, *arguments)])[0]


def _is_compressed(location: Location) -> bool:
    return infer_compression(redact_url(location)) is not None


def _decompress_file(file: SharedFile, directory: str) -> SharedFile:
    return SharedFile.from_copy(file.get_url(), directory, decompress=True)


def _stream_file(
    file: SharedFile, name: str, settings: LayerSettings, directory: str
) -> xr.Dataset:
    """Run the serial reader, with its large arrays in ``directory``. Errors refer to ``name``."""
    url, open_seekable = file.get_url(), None if _is_compressed(file.url) else file.open_seekable
    with prefix_errors(name), use_shared_directory(directory):
        try:
            layer = read_dataset(url, settings, True, open_seekable)
        except InputError as error:
            raise type(error)(str(error).removeprefix(f"{redact_url(url)}: ")) from None
        for variable in (x for x in layer.variables.values() if x.dims == CELL):
            if isinstance(variable.data, np.ndarray) and not is_small(variable.shape):  # pivoted
                variable.data = ArrayWriter(x for _, x in iter_row_chunks(variable.data)).finish()
    return layer
