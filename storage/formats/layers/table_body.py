"""Parsing of the rows below a table's header into numeric and text columns."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....imputation.errors import InputError
from ...tables.delimited import DelimitedTable
from ...tables.number_parsing import (
    Cells,
    DescribeCell,
    check_numeric,
    find_decimal_separator,
    parse_numbers,
)
from .source_text import MAX_EXACT_INTEGER, SourceText

_MAX_ARROW_COLUMN_COUNT = 40_000  # pyarrow has a time and memory overhead for each column.


class TableBody(NamedTuple):
    numeric: list[int]
    values: np.ndarray  # rows x numeric columns
    limits: dict[str, np.ndarray]  # as in ParsedNumbers
    text: dict[int, list[str]]
    source_text: SourceText


@dataclass(frozen=True)
class BodyParser:
    names: Sequence[str]
    numeric: list[int]  # the columns expected to hold values
    text: list[int]
    is_strict: bool  # If False, a column in ``numeric`` that holds text becomes an annotation.
    missing: Collection[str] = ()

    def parse_body(self, table: DelimitedTable, after: int) -> TableBody:
        """Try pyarrow first. The row parser accepts irregular rows, and can locate an error."""
        if len(self.names) <= _MAX_ARROW_COLUMN_COUNT:
            with suppress(pa.ArrowInvalid):
                body = self.parse_floats(table, after)
                extremes = (f.reduce(body.values, axis=None, initial=0) for f in (np.fmin, np.fmax))
                if max(map(abs, extremes)) < MAX_EXACT_INTEGER:  # Larger values need their text.
                    return body
            with suppress(pa.ArrowInvalid, InputError):
                return self.parse_strings(table, after)
        return self.parse_rows(table, after)

    def parse_floats(self, table: DelimitedTable, after: int) -> TableBody:
        rows = [x.cells for x in table.read_first_rows(after, 3) if len(x.cells) > self.numeric[-1]]
        decimal = find_decimal_separator([row[n] for row in rows for n in self.numeric])
        columns = len(self.names), self.numeric, self.text
        values, strings = table.read_numbers(after, *columns, self.missing, decimal)
        text = dict(zip(self.text, map(_strip_cells, strings), strict=True))
        return TableBody(self.numeric, values, {}, text, SourceText())

    def parse_strings(self, table: DelimitedTable, after: int) -> TableBody:
        """Split with pyarrow, but convert with ``parse_numbers``, which accepts "<LOD"."""
        types = dict.fromkeys([*self.numeric, *self.text], pa.large_string())
        cells = table.read_columns(after, len(self.names), types, self.missing)
        text = {column: _strip_cells(cells[str(column)]) for column in self.text}
        chunks = [chunk for column in self.numeric for chunk in cells[str(column)].chunks]
        by_column = pa.chunked_array(chunks, pa.large_string()).combine_chunks()
        order = np.arange(len(by_column)).reshape(len(self.numeric), -1).T.ravel()
        return self._convert_cells(by_column.take(order), text, table, str)

    def parse_rows(self, table: DelimitedTable, after: int) -> TableBody:
        text: dict[int, list[str]] = {column: [] for column in self.text}
        lines, chunks = [], []
        for row in table.iter_data_rows(after, self.numeric[-1] + 1, len(self.names)):
            lines.append(row.line)
            chunks.append(pa.array([row.cells[n] for n in self.numeric], pa.large_string()))
            for column, cell in zip(text.values(), row.get_cells(text), strict=True):
                column.append(cell)

        def describe_cell(index: int) -> str:
            row, column = divmod(index, len(self.numeric))
            return f"line {lines[row]}, column {self.names[self.numeric[column]]!r}"

        cells = pa.chunked_array(chunks, pa.large_string()).combine_chunks()
        return self._convert_cells(cells, text, table, describe_cell)

    def _convert_cells(
        self,
        cells: pa.Array,
        text: dict[int, list[str]],
        table: DelimitedTable,
        describe_cell: DescribeCell,
    ) -> TableBody:
        """Convert ``cells``, which hold the numeric columns in row-major order."""
        width, comma_hint = len(self.numeric), table.delimiter == ";"
        parsed = parse_numbers(cells, describe_cell, self.missing, comma_hint=comma_hint)
        parsed = parsed.reshape(len(cells) // width, width)
        is_text = parsed.get_text_column_mask() & (not self.is_strict)
        hint = "; correct it, set `missing` to it, or list the column in `annotations`"
        check_numeric(cells, parsed.non_numeric & ~is_text, describe_cell, hint)
        for index in np.flatnonzero(is_text).tolist():
            column = cells.take(np.arange(index, len(cells), width))
            text[self.numeric[index]] = _strip_cells(column)
        selection = ~is_text if is_text.any() else slice(None)  # A slice avoids a copy.
        limits = {name: limit[:, selection] for name, limit in parsed.limits.items()}
        numeric = np.compress(~is_text, self.numeric).tolist()
        source_text = SourceText.from_cells(cells, parsed, ~is_text)
        return TableBody(numeric, parsed.values[:, selection], limits, text, source_text)


def _strip_cells(cells: Cells) -> list[str]:
    # ``to_pylist`` creates a pyarrow scalar for each cell.
    return pc.utf8_trim_whitespace(cells).to_numpy(zero_copy_only=False).tolist()
