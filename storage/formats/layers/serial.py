"""Reading a layer as one stream, in any format."""

from itertools import chain
from pathlib import Path

import xarray as xr

from ...filesystem.streams import Location, open_input_chunks
from ...tables.delimited import iter_tables
from .orientation import orient_layer
from .registry import FileOpener, read_binary_layer
from .settings import LayerSettings
from .text import ColumnTypeError, read_text_layer


def read_dataset(
    location: Location,
    settings: LayerSettings,
    with_extras: bool,
    open_seekable: FileOpener | None = None,
) -> xr.Dataset:
    """Without ``open_seekable``, a format that needs random access uses a temporary copy."""
    text_columns: set[int] = set()
    while True:
        with open_input_chunks(location) as chunks:
            chunks = chain([head := next(chunks)], chunks)
            try:
                raw = read_binary_layer(head, chunks, settings, with_extras, open_seekable)
                tables = iter_tables(chunks, settings.sheet)
                raw = raw or read_text_layer(tables, settings, text_columns)
                return orient_layer(raw, settings.orientation)
            except ColumnTypeError as error:
                if Path(location).is_fifo():  # A pipe cannot be read again.
                    raise
                text_columns |= error.columns
