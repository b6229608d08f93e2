"""A subsample of a table's rows, from which its structure is inferred."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from .number_parsing import parse_numbers
from .vocabulary import ColumnName, parse_name


@dataclass
class Preview:
    column_names: Sequence[str]
    values: np.ndarray  # rows x columns, with NaN for text and missing values
    is_text: np.ndarray  # by column
    get_cells: Callable[[int], list[str]]  # a column as text
    row_count: int  # of the table, or of its first chunk

    @classmethod
    def from_rows(
        cls, names: Sequence[str], rows: list[list[str]], missing: Collection[str], row_count: int
    ) -> "Preview":
        width = len(names)
        cells: list[str] = []
        for row in rows:
            cells += row[:width] + [""] * (width - len(row))
        parsed = parse_numbers(pa.array(cells, pa.large_string()), None, missing)
        parsed = parsed.reshape(len(rows), width)
        # A mostly missing column with a little text is undecided: later rows may be numeric.
        is_text = parsed.get_text_column_mask() & (2 * parsed.non_numeric.sum(axis=0) > len(rows))
        return cls(names, parsed.values, is_text, lambda column: cells[column::width], row_count)

    def get_names(self, columns: Iterable[int]) -> dict[int, str]:
        return {column: self.column_names[column] for column in columns}

    @cached_property
    def parsed_names(self) -> list[ColumnName]:
        return list(map(parse_name, self.column_names))
