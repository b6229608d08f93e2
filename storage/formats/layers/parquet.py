"""Parquet, wide or long, with the labels in its index or in a column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....imputation import chunks
from ....imputation.errors import InputError
from ....imputation.schema import as_labels, check_layer_size, check_unique
from ...tables.conventions import find_convention
from ...tables.preview import Preview
from ...tables.roles import Constraints, assign_roles
from ...tables.vocabulary import is_sample_property, parse_name
from .long import read_long_table
from .raw_layer import RawLayer, mask_sentinels, stack_values
from .settings import LayerSettings, apply_settings
from .source_text import MAX_EXACT_INTEGER, SourceText

_PREVIEW_ROW_COUNT, _CHUNK_ROW_COUNT = 160, 2**17
_BUFFER_BYTES = 2**16  # Without a buffer, the preview would load a whole row group.


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1") and (head[4:5] == b"\x15" or head.endswith(b"PAR1"))


class ParquetColumns(NamedTuple):
    """The value columns of a wide table, which are read in groups."""

    numeric: list[int]
    row_count: int
    missing: list[str]
    excluded: np.ndarray | None

    def list_groups(self) -> list[slice]:
        return list(chunks.iter_chunks((len(self.numeric), self.row_count)))

    def read_group(self, table: "ParquetTable", group: slice) -> tuple[np.ndarray, SourceText]:
        """The values are columns x rows."""
        columns = table.read_columns(self.numeric[group])
        values, source_texts = _stack_numbers(columns), []
        for index in np.flatnonzero((np.abs(values) >= MAX_EXACT_INTEGER).any(axis=1)):
            rows = np.flatnonzero(np.abs(values[index]) >= MAX_EXACT_INTEGER)
            texts = np.array(_format_cells(columns[index].take(rows)), object)
            source_texts.append(SourceText(rows, np.full(len(rows), group.start + index), texts))
        values = mask_sentinels(values.T, self.missing, self.excluded).T
        return values, SourceText.from_chunks(source_texts)


def read_parquet(source: IO[bytes], settings: LayerSettings) -> RawLayer:
    if isinstance(head := read_parquet_head(table := ParquetTable(source), settings), RawLayer):
        return head
    (columns, template), source_texts = head, []

    def read_values(group: slice) -> np.ndarray:
        values, source_text = columns.read_group(table, group)
        source_texts.append(source_text)
        return values

    values = stack_values(map(read_values, columns.list_groups()))
    return replace(template, values=values.T, source_text=SourceText.from_chunks(source_texts))


def read_parquet_head(
    table: "ParquetTable", settings: LayerSettings
) -> tuple[ParquetColumns, RawLayer] | RawLayer:
    """Return a wide table's value columns and its layer without them, or a long table's layer."""
    preview, names = table.read_preview(), table.names
    convention = find_convention(names, None)
    constraints = Constraints(convention, label=table.find_label(preview))
    constraints = apply_settings(constraints, settings, preview)
    missing = settings.get_sentinels(convention.missing)
    if layer := read_long_table(table, preview, constraints, settings, "parquet", missing):
        return layer
    check_layer_size(*sorted((table.row_count, len(names)), reverse=True))
    roles = assign_roles(preview, constraints)
    numeric = list(roles.values)
    text_columns = [n for n in range(len(names)) if n != roles.label and n not in roles.values]
    text_columns = [n for n in text_columns if n or not table.has_row_numbers]
    labels, *text_cells = map(_format_cells, table.read_columns([roles.label, *text_columns]))
    annotations = [(names[n], cells) for n, cells in zip(text_columns, text_cells, strict=True)]
    excluded = convention.find_excluded_rows(labels, annotations)
    return ParquetColumns(numeric, table.row_count, missing, excluded), RawLayer(
        "parquet",
        names[roles.label],
        labels,
        list(roles.values.values()),
        np.empty((0, 0)),
        roles.orientation,
        annotations,
        column_names=[names[n] for n in numeric],
        annotation_positions=np.searchsorted(numeric, text_columns).tolist(),
        excluded=excluded,
    )


class ParquetTable:
    """The pandas index columns, which may be only a range, followed by the data columns.

    With ``is_head_only``, a long table ends after its first chunk.
    """

    has_decimal_commas = False

    def __init__(self, source: IO[bytes], is_head_only: bool = False) -> None:
        import pyarrow.parquet

        self._file, self._is_head_only = (
            pyarrow.parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False),
            is_head_only,
        )
        schema, self.row_count = self._file.schema_arrow, self._file.metadata.num_rows
        if not self.row_count:
            raise InputError("the table has no rows")
        check_unique("column names", as_labels(schema.names))
        index = (schema.pandas_metadata or {}).get("index_columns") or [{"start": 0, "step": 1}]
        self._range = index[0] if isinstance(index[0], dict) else {}
        self._fields: list[str | None] = [None] if self._range else index
        self._fields = self._fields + [name for name in schema.names if name not in index]
        labels = [self._range.get("name") if x is None else x for x in self._fields]
        names = ["" if x is None else str(x) for x in labels]
        self.names = ["" if x.startswith("__index_level_") else x for x in names]
        self.has_row_numbers = bool(self._range) and not self.names[0]
        self.is_partial = self.row_count > _CHUNK_ROW_COUNT
        # Opening each column costs more than decoding it, so a small file is read only once.
        self._columns: list[pa.Array] = []
        if self.row_count * len(schema) <= 2 * chunks.CHUNK_CELLS:
            self._columns = self._select_columns(self._file.read(), range(len(labels)))

    def read_preview(self) -> Preview:
        batches = self._iter_batches(range(len(self.names)), _PREVIEW_ROW_COUNT)
        columns = [x.slice(0, _PREVIEW_ROW_COUNT) for x in self._columns] or next(batches)
        is_text = np.array([not _is_numeric(column.type) for column in columns])
        values = np.full((len(columns[0]), len(columns)), np.nan)
        if not is_text.all():
            values[:, ~is_text] = _stack_numbers([columns[n] for n in np.flatnonzero(~is_text)]).T
        return Preview(
            self.names, values, is_text, lambda n: _format_cells(columns[n]), self.row_count
        )

    def find_label(self, preview: Preview) -> int:
        """Return the index, unless it is unnamed integers and the first column has labels."""
        if self.names[0] or preview.is_text[0] or len(self.names) < 2:
            return 0
        name, values = parse_name(self.names[1]), preview.values[:, 1]
        is_id = bool(name.words) and not name.is_numbered and not name.rank
        is_id = (is_id or is_sample_property(name.text)) and (values == np.round(values)).all()
        return int(preview.is_text[1] or is_id)

    def read_columns(self, columns: Sequence[int]) -> list[pa.Array]:
        if self._columns:
            return [self._columns[n] for n in columns]
        return self._select_columns(self._file.read(self._get_fields(columns)), columns)

    @cached_property
    def first_chunk(self) -> list[pa.Array]:
        columns = next(self._iter_batches(range(len(self.names)), _CHUNK_ROW_COUNT))
        return list(map(_cast_to_text, columns))

    def iter_later_chunks(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        skipped_count = len(self.first_chunk[0])
        for batch in () if self._is_head_only else self._iter_batches(columns, _CHUNK_ROW_COUNT):
            if skipped_count < len(batch[0]):
                yield [_cast_to_text(column[skipped_count:]) for column in batch]
            skipped_count = max(0, skipped_count - len(batch[0]))

    def _iter_batches(self, columns: Sequence[int], size: int) -> Iterator[list[pa.Array]]:
        start = 0
        for batch in self._file.iter_batches(size, columns=self._get_fields(columns)):
            yield self._select_columns(batch, columns, start)
            start += len(batch)

    def _get_fields(self, columns: Sequence[int]) -> list[str]:
        return [field for n in columns if (field := self._fields[n]) is not None]

    def _select_columns(
        self, table: pa.Table | pa.RecordBatch, columns: Sequence[int], start: int = 0
    ) -> list[pa.Array]:
        arrays = dict(zip(table.schema.names, table.columns, strict=True))
        if self._range and 0 in columns:
            rows = np.arange(start, start + table.num_rows)
            arrays[None] = pa.array(rows * self._range["step"] + self._range["start"])
        return [arrays[self._fields[n]] for n in columns]


def _is_numeric(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def _stack_numbers(columns: Sequence[pa.Array]) -> np.ndarray:
    """Return columns x rows, with NaN for nulls."""
    floats = (x if x.type == pa.float64() else x.cast(pa.float64(), safe=False) for x in columns)
    return np.array([column.to_numpy(zero_copy_only=False) for column in floats])


def _format_cells(column: pa.Array) -> list[str]:
    return ["" if x is None or x != x else str(x) for x in column.to_pylist()]


def _cast_to_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array(_format_cells(column), pa.large_string())
    if pa.types.is_floating(column.type):  # The shortest text of a float32 is another float64.
        column = column.cast(pa.float64())
    return pc.fill_null(column.cast(pa.large_string()), "")
