"""The interface of a built-in distance format, and the parsing that the formats share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ....imputation.matrix_cells import SQUARE, MatrixCells
from ...tables.delimited import DelimitedTable
from ...tables.number_parsing import parse_strict_numbers

Measure = Literal["distance", "similarity", "score"]  # A score is a similarity of unknown scale.


class RawMatrix(NamedTuple):
    """A file's values, before a ``ProgramConvention`` is applied."""

    taxa: Sequence[str]
    values: np.ndarray  # on ``cells``; NaN where the file has no number
    description: str  # of the layout, for the attribute ``format``
    program: str | None = None  # if the layout identifies it
    cells: MatrixCells = SQUARE  # A pair table's has only the pairs with a row.
    searched: np.ndarray | None = None  # masks of the queries and references, if not all are both
    measure: Measure | None = None  # if the file states it
    notes: Sequence[str] = ()
    value_name: str = ""  # the file's name for the values, which may state their units

    def get_diagonal(self) -> np.ndarray:
        return self.cells.get_diagonal(self.values)


class MatrixReader(Protocol):
    def can_read(self, table: DelimitedTable) -> bool: ...

    def read_matrix(self, table: DelimitedTable) -> RawMatrix: ...


class TriangleLayout(NamedTuple):
    triangle: str  # lower, upper or both
    has_diagonal: bool

    def get_columns(self, row: int, taxon_count: int) -> range:
        if self.triangle == "lower":
            return range(row + self.has_diagonal)
        return range(row + 1 - self.has_diagonal if self.triangle == "upper" else 0, taxon_count)

    def get_row_lengths(self, taxon_count: int) -> list[int]:
        return [len(self.get_columns(row, taxon_count)) for row in range(taxon_count)]

    def fill_matrix(self, chunks: Iterable[np.ndarray], taxon_count: int) -> np.ndarray:
        """Return the square array of row-major numbers. Each chunk must contain complete rows."""
        values, row = np.empty((taxon_count, taxon_count)), 0
        if self.triangle != "both":
            values.fill(np.nan)
        for numbers in chunks:
            if len(numbers) == values.size:
                return numbers.reshape(values.shape)
            while len(numbers):
                span = self.get_columns(row, taxon_count)
                values[row, span.start : span.stop] = numbers[: len(span)]
                numbers, row = numbers[len(span) :], row + 1
        return values

    def __str__(self) -> str:
        return "square" if self.triangle == "both" else f"{self.triangle} triangle"


LAYOUTS = [TriangleLayout("both", has_diagonal=True)]
LAYOUTS += [TriangleLayout(x, diagonal) for x in ("lower", "upper") for diagonal in (False, True)]


def replace_text(
    table: DelimitedTable, later_tables: Iterable[DelimitedTable], replace: Callable[[str], str]
) -> tuple[DelimitedTable, Iterator[DelimitedTable]]:
    """Apply ``replace``, which must keep the line breaks, to each chunk of a file."""
    tables = accumulate(
        later_tables,
        lambda previous, chunk: DelimitedTable(replace(chunk.text).encode(), previous),
        initial=DelimitedTable(replace(table.text).encode()),
    )
    return next(tables), tables


def parse_values(
    chunks: Iterable[pa.Array],
    layout: TriangleLayout,
    taxa: Sequence[str],
    line_numbers: Sequence[int] = (),
    missing: Collection[str] = (),
) -> np.ndarray:
    """Parse row-major cells into a square array. Each chunk must contain complete rows."""
    columns = [layout.get_columns(row, len(taxa)) for row in range(len(taxa))]
    starts = np.cumsum([0, *map(len, columns)])

    def describe_cell(offset: int, index: int) -> str:
        row = int(np.searchsorted(starts, offset + index, side="right")) - 1
        prefix = f"line {line_numbers[row]}, " if line_numbers else ""
        return f"{prefix}{taxa[row]!r} to {taxa[columns[row][offset + index - starts[row]]]!r}"

    def parse_chunks() -> Iterator[np.ndarray]:
        offset = 0
        for cells in chunks:
            yield parse_strict_numbers(cells, partial(describe_cell, offset), missing)
            offset += len(cells)

    return layout.fill_matrix(parse_chunks(), len(taxa))
