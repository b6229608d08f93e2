"""The positions of a matrix's cells, so that one algorithm serves square and sparse arrays."""

from typing import NamedTuple

import numpy as np


class Cell(NamedTuple):
    row: int
    column: int
    position: tuple[int, int]  # in the array


class SquareCells:
    """Every cell, in arrays of taxa x taxa."""

    def transpose(self, array: np.ndarray) -> np.ndarray:
        return array.T

    def get_diagonal(self, values: np.ndarray) -> np.ndarray:
        return values.diagonal()

    def fill_diagonal(self, array: np.ndarray, values: np.ndarray | float) -> None:
        np.fill_diagonal(array, values)

    def find_first(self, mask: np.ndarray) -> Cell:
        """Return the first selected cell in row-major order."""
        row, column = divmod(int(mask.argmax()), len(mask))
        return Cell(row, column, (row, column))

    def take_block(
        self, array: np.ndarray, rows: np.ndarray, columns: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the dense block of distinct ``rows`` by ``columns``, by default all of them."""
        return array[rows] if columns is None else array[np.ix_(rows, columns)]

    def count_taxa(self, array: np.ndarray) -> int:
        return len(array)


class PairCells:
    """The cells of the listed pairs, in arrays of 2 x pairs, with the methods of ``SquareCells``.

    Row 0 holds the cell ``(first, second)`` and row 1 its transpose. The pairs are sorted, and
    ``first >= second``. A cell that is not listed is NaN, or False in a mask.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, taxon_count: int) -> None:
        self.first, self.second, self.taxon_count = first, second, taxon_count
        self.diagonal_pairs = np.flatnonzero(first == second)

    def transpose(self, array: np.ndarray) -> np.ndarray:
        return array[::-1]

    def get_diagonal(self, values: np.ndarray) -> np.ndarray:
        diagonal = np.full(self.taxon_count, np.nan)
        diagonal[self.first[self.diagonal_pairs]] = values[0, self.diagonal_pairs]
        return diagonal

    def fill_diagonal(self, array: np.ndarray, values: np.ndarray | float) -> None:
        taxa = self.first[self.diagonal_pairs]
        array[:, self.diagonal_pairs] = np.broadcast_to(values, self.taxon_count)[taxa]

    def find_first(self, mask: np.ndarray) -> Cell:
        sides, pairs = np.nonzero(mask)
        rows = np.where(sides, self.second[pairs], self.first[pairs])
        columns = np.where(sides, self.first[pairs], self.second[pairs])
        k = (rows.astype(np.int64) * self.taxon_count + columns).argmin()
        return Cell(int(rows[k]), int(columns[k]), (int(sides[k]), int(pairs[k])))

    def take_block(
        self, array: np.ndarray, rows: np.ndarray, columns: np.ndarray | None = None
    ) -> np.ndarray:
        columns = np.arange(self.taxon_count) if columns is None else columns
        block = np.full((len(rows), len(columns)), array.dtype != bool and np.nan, array.dtype)
        row_of_taxon, column_of_taxon = np.full((2, self.taxon_count), -1, np.int32)
        row_of_taxon[rows], column_of_taxon[columns] = np.arange(len(rows)), np.arange(len(columns))
        for side, (i, j) in enumerate([(self.first, self.second), (self.second, self.first)]):
            pairs = np.flatnonzero((row_of_taxon >= 0).take(i))
            pairs = pairs[column_of_taxon[j[pairs]] >= 0]
            block[row_of_taxon[i[pairs]], column_of_taxon[j[pairs]]] = array[side, pairs]
        return block

    def count_taxa(self, array: np.ndarray) -> int:
        return self.taxon_count


MatrixCells = SquareCells | PairCells
SQUARE = SquareCells()


def index_entries(
    rows: np.ndarray, columns: np.ndarray, taxon_count: int
) -> tuple[PairCells, tuple[np.ndarray, np.ndarray]]:
    """Return the cells of entries in any order and direction, and each entry's array position."""
    keys = np.maximum(rows, columns).astype(np.int64)
    keys *= taxon_count
    keys += np.minimum(rows, columns)
    if taxon_count**2 <= 4 * len(keys):  # A lookup table is then smaller and faster than a sort.
        is_listed = np.zeros(taxon_count**2, bool)
        is_listed[keys] = True
        pairs = (np.cumsum(is_listed, dtype=np.int32) - 1)[keys]
        keys = np.flatnonzero(is_listed)
    else:
        keys, pairs = np.unique(keys, return_inverse=True)
    first, second = (keys // taxon_count).astype(np.int32), (keys % taxon_count).astype(np.int32)
    return PairCells(first, second, taxon_count), ((rows < columns).view(np.int8), pairs)


def count_pairs(mask: np.ndarray, cells: MatrixCells) -> int:
    """Count the unordered pairs of distinct taxa that ``mask`` selects in either direction."""
    mask = mask | cells.transpose(mask)
    cells.fill_diagonal(mask, values=False)
    return int(np.count_nonzero(mask)) // 2
