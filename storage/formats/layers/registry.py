"""The formats that are read from a binary file object: Parquet, h5ad and those of plugins."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import pandas as pd

from ....imputation.errors import InputError, check_choice
from ....imputation.plugins import load_plugins
from ....imputation.schema import as_layer
from ...extension import FileFormat
from ...filesystem.streams import wrap_io_errors, wrap_parse_errors
from ...tables.orientation import FIXED_BY_FORMAT
from .h5ad import is_hdf5, read_h5ad
from .layouts import TEXT_FORMAT_NAMES
from .parquet import is_parquet, read_parquet
from .raw_layer import RawLayer, stack_values
from .settings import LayerSettings

FileOpener = Callable[[], IO[bytes]]
_Reader = Callable[[IO[bytes], LayerSettings], RawLayer]


def find_binary_format(head: bytes, settings: LayerSettings) -> str | None:
    """Return None if the file that starts with ``head`` is text."""
    plugins = load_plugins("layer_formats", FileFormat)
    if settings.format in plugins:
        return settings.format
    sniffers: dict[str, Callable[[bytes], bool]] = {"parquet": is_parquet, "h5ad": is_hdf5}
    sniffers |= {} if settings.format else {name: x.sniff for name, x in plugins.items()}
    for name, sniff in sniffers.items():
        with wrap_parse_errors(name):
            if sniff(head):
                return name
    check_choice("format", settings.format or "table", (*TEXT_FORMAT_NAMES, *plugins))
    return None


def read_binary_layer(
    head: bytes,
    chunks: Iterator[bytes],
    settings: LayerSettings,
    with_extras: bool,
    open_seekable: FileOpener | None = None,
) -> RawLayer | None:
    """Return None, with ``chunks`` unconsumed, if the file is text."""
    if not (name := find_binary_format(head, settings)):
        return None
    readers: dict[str, _Reader] = {
        "parquet": read_parquet,
        "h5ad": partial(read_h5ad, with_extras=with_extras),
    }
    if plugin := load_plugins("layer_formats", FileFormat).get(name):
        readers[name] = partial(_read_plugin_format, name, plugin)
    with (
        open_seekable() if open_seekable else _copy_to_temporary_file(chunks) as file,
        wrap_parse_errors(name),
        warnings.catch_warnings(action="ignore"),
    ):
        return readers[name](file, settings)


@contextmanager
def _copy_to_temporary_file(chunks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        with wrap_io_errors(f"the temporary directory {tempfile.gettempdir()}"):
            file.writelines(chunks)
            file.seek(0)
        yield file


def _read_plugin_format(
    name: str, plugin: FileFormat[pd.DataFrame], file: IO[bytes], settings: LayerSettings
) -> RawLayer:
    if not isinstance(frame := plugin.read(file), pd.DataFrame):
        raise InputError(f"format {name!r} must return a DataFrame; got {type(frame).__name__}")
    layer, index_name = as_layer(frame), str(frame.index.name or "feature")
    values = stack_values([layer.values], settings.get_sentinels())
    rows, columns = layer.features.tolist(), layer.samples.tolist()
    return RawLayer(name, index_name, rows, columns, values, FIXED_BY_FORMAT)
