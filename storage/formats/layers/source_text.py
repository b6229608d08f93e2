"""The text of the cells that a float cannot represent, so that it is written back unchanged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ....imputation.chunks import iter_chunks, read_rows
from ...tables.number_parsing import ParsedNumbers
from ...tables.orientation import FEATURES_IN_ROWS

MAX_EXACT_INTEGER = 2**53


class SourceText(NamedTuple):
    """Censored values such as "<0.05", and integers above 2**53, by position in the file."""

    rows: np.ndarray = np.empty(0, int)
    columns: np.ndarray = np.empty(0, int)
    texts: np.ndarray = np.empty(0, object)

    @classmethod
    def from_cells(
        cls, cells: pa.Array, parsed: ParsedNumbers, column_mask: np.ndarray
    ) -> "SourceText":
        """``parsed`` is the matrix of the row-major ``cells``; ``column_mask`` selects columns."""
        mask = parsed.get_censored_mask() | (np.abs(parsed.values) >= MAX_EXACT_INTEGER)
        indices = np.flatnonzero(mask & column_mask)
        rows, columns = np.divmod(indices, len(column_mask))
        encoded = pc.utf8_trim_whitespace(cells.take(indices)).dictionary_encode()
        texts = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()]
        return cls(rows, np.cumsum(column_mask)[columns] - 1, texts)

    @classmethod
    def from_layer(cls, layer: xr.Dataset) -> "SourceText":
        """Return the cells that ``attach_to`` stored, except those that have been imputed."""
        if "source_cell" not in layer:
            return cls()
        rows, columns, codes = layer["source_cell"].values.T
        is_imputed = np.zeros(len(rows), bool)
        if "imputed" in layer:
            is_transposed = layer.attrs["orientation"] != FEATURES_IN_ROWS
            features, samples = (columns, rows) if is_transposed else (rows, columns)
            for chunk in iter_chunks(layer["imputed"].shape):
                inside = (chunk.start <= features) & (features < chunk.stop)
                cells = features[inside] - chunk.start, samples[inside]
                is_imputed[inside] = read_rows(layer["imputed"].data, chunk)[cells]
        texts = layer["source_text"].values[codes[~is_imputed]]
        return cls(rows[~is_imputed], columns[~is_imputed], texts)

    @classmethod
    def from_chunks(cls, chunks: Sequence["SourceText"]) -> "SourceText":
        return cls(*map(np.concatenate, zip(cls(), *chunks, strict=True)))

    def shift_rows(self, offsets: int | np.ndarray) -> "SourceText":
        return self._replace(rows=self.rows + offsets)

    def slice_block(self, rows: slice, columns: slice) -> "SourceText":
        """Return the cells of a block, with positions relative to it."""
        inside = (rows.start <= self.rows) & (self.rows < rows.stop)
        inside &= (columns.start <= self.columns) & (self.columns < columns.stop)
        return SourceText(
            self.rows[inside] - rows.start, self.columns[inside] - columns.start, self.texts[inside]
        )

    def attach_to(self, layer: xr.Dataset) -> xr.Dataset:
        """Return ``layer`` with each distinct text, and each cell's row, column and text index."""
        if not len(self.rows):
            return layer
        codes, texts = pd.factorize(self.texts)
        cells = np.column_stack([self.rows, self.columns, codes])
        source_cell = ("text_cell", "text_field"), cells
        return layer.assign(source_cell=source_cell, source_text=("text_index", texts))
