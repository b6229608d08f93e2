"""The rows of a pair table, read in chunks with each taxon name stored once."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....imputation.errors import InputError, format_names
from ....imputation.pair_schema import check_sharded_taxon_count, collect_entries
from ....imputation.schema import as_labels
from ...tables.delimited import DelimitedTable, unescape_formula
from ...tables.number_parsing import parse_strict_numbers
from .base import RawMatrix

_PENDING_PER_NAME = 4  # Each encoding hashes the dictionary again, so it waits for more cells.
_FLOAT_ID = re.compile(r"(?i)[0-9]+\.0|[0-9]\.[0-9]+e\+[01][0-9]")


class NameColumn:
    """An incrementally dictionary-encoded column."""

    def __init__(self) -> None:
        self.dictionary = pa.array([], pa.large_string())
        self._codes: list[np.ndarray] = []
        self._pending: list[pa.Array] = []

    def append_cells(self, cells: pa.ChunkedArray) -> None:
        self._pending += cells.chunks
        if sum(map(len, self._pending)) >= _PENDING_PER_NAME * len(self.dictionary):
            self.encode_pending()

    def encode_pending(self) -> None:
        # The known names come first, so they keep their codes.
        cells = pa.chunked_array([self.dictionary, *self._pending]).dictionary_encode()
        if len(cells):
            codes = np.concatenate([chunk.indices.to_numpy() for chunk in cells.chunks])
            self._codes.append(codes[len(self.dictionary) :].copy())
            self.dictionary, self._pending = cells.chunks[-1].dictionary, []

    def get_codes(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int32), *self._codes])

    def pop_codes(self) -> np.ndarray:
        codes, self._codes = self.get_codes(), []
        return codes

    def can_determine_column(self, other: "NameColumn") -> bool:
        """Test whether the rows with one name in this column all have one name in ``other``."""
        codes, other_codes = self.get_codes(), other.get_codes()
        lookup = np.empty(len(self.dictionary), np.int32)
        lookup[codes] = other_codes
        return np.array_equal(lookup[codes], other_codes)


@dataclass
class PairColumns:
    """The columns that may contain taxa, and those that may contain values, by index."""

    names: dict[int, NameColumn]
    cells: dict[int, list[pa.Array]]  # an array for each chunk
    chunk_starts: list[int] = field(default_factory=lambda: [0])  # the index of its first row
    line_getters: list[Callable[[int], int]] = field(default_factory=list)

    def describe_row(self, row: int, offset: int = 0) -> str:
        chunk = bisect_right(self.chunk_starts, row := row + offset) - 1
        return f"line {self.line_getters[chunk](row - self.chunk_starts[chunk])}"


def read_pair_columns(
    tables: Iterable[DelimitedTable],
    header_line: int,
    name_columns: Collection[int],
    value_columns: Collection[int],
) -> PairColumns:
    result = PairColumns({x: NameColumn() for x in name_columns}, {x: [] for x in value_columns})
    columns, first_line = sorted({*name_columns, *value_columns}), None
    for table in tables:
        if first_line:  # Each line of the previous chunk is a row, so its text can be released.
            result.line_getters[-1] = partial(add, first_line)
        after = max(header_line, table.line_offset)
        arrays, get_line = table.read_text_columns(after, columns)
        for column, array in zip(columns, arrays, strict=True):
            if column in name_columns:
                result.names[column].append_cells(array)
            if column in value_columns:
                result.cells[column].append(array.combine_chunks())
        result.chunk_starts.append(result.chunk_starts[-1] + len(arrays[0]))
        result.line_getters.append(get_line)
        is_regular = len(arrays[0]) == table.line_offset + table.count_lines() - after
        first_line = after + 1 if is_regular else None
    for name_column in result.names.values():
        name_column.encode_pending()
    return result


def build_matrix(table: PairColumns, indices: list[int]) -> RawMatrix:
    """Consume the two taxon columns and the value column at ``indices``."""
    is_blank = np.concatenate([np.asarray(pc.equal(x, "")) for x in table.cells[indices[2]]])
    entries = _parse_values(table, indices[2])
    if np.isnan(entries).all():
        raise InputError("no row has a value; expected two taxa and a distance on each row")
    names, codes = _merge_names([table.names[index] for index in indices[:2]])
    table.names.clear()
    pa.default_memory_pool().release_unused()
    describe_row: Callable[[int], str] = table.describe_row
    if "" in names:
        is_named = (names != "")[codes]
        # Skip the rows that have text only in other columns.
        selected = np.flatnonzero(~is_blank | is_named.any(axis=1))
        if len(invalid := selected[~is_named[selected].all(axis=1)]):
            raise InputError(
                f"{describe_row(invalid[0])}: a taxon name is empty; expected two taxa and a "
                "distance on each row"
            )
        codes, entries = codes[selected], entries[selected]
        describe_row = lambda row: table.describe_row(selected[row])  # noqa: E731
    order = pd.unique(codes.ravel())  # of appearance
    _check_names(names[order])
    order = _infer_taxon_order(codes[:, 0], codes[:, 1], order)
    index_of_code = np.zeros(len(names), np.int32)
    index_of_code[order] = np.arange(len(order))
    rows, columns, taxa = index_of_code[codes[:, 0]], index_of_code[codes[:, 1]], names[order]
    del codes
    cells, values, _ = collect_entries(as_labels(taxa), rows, columns, entries, describe_row)
    searched = _infer_searched_taxa(rows, columns, len(taxa))
    return RawMatrix(list(taxa), values, "pair table", cells=cells, searched=searched)


def _parse_values(table: PairColumns, column: int) -> np.ndarray:
    chunks = table.cells.pop(column)
    # Decimal and thousands commas can be distinguished only over all cells.
    if any(b"," in bytes(chunk.buffers()[2] or b"") for chunk in chunks):
        return parse_strict_numbers(pa.chunked_array(chunks), table.describe_row)
    values = np.empty(table.chunk_starts[-1])
    for start, cells in zip(table.chunk_starts, chunks, strict=False):
        describe_row = partial(table.describe_row, offset=start)
        values[start : start + len(cells)] = parse_strict_numbers(cells, describe_row)
    return values


def _merge_names(columns: list[NameColumn]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct names of both columns, and rows x 2 indices into them."""
    encoded = pa.concat_arrays([column.dictionary for column in columns]).dictionary_encode()
    spellings = [unescape_formula(x).removeprefix("./") for x in encoded.dictionary.to_pylist()]
    merged, names = pd.factorize(np.array(spellings, object))
    lookups = np.split(merged.astype(np.int32)[encoded.indices], [len(columns[0].dictionary)])
    codes = [lookup[column.pop_codes()] for lookup, column in zip(lookups, columns, strict=True)]
    return names, np.stack(codes, axis=1)


def _check_names(taxa: np.ndarray) -> None:
    check_sharded_taxon_count(len(taxa))
    if (is_duplicate := pd.Index(list(map(_normalise_id, taxa))).duplicated(keep=False)).any():
        variants = format_names(taxa[is_duplicate])
        raise InputError(f"{variants} may be one taxon; use one spelling, or distinct names")


def _normalise_id(name: str) -> str:
    """Undo changes of case, and the float formatting of a numeric id by a spreadsheet or pandas."""
    if _FLOAT_ID.fullmatch(name):
        return f"{float(name):.0f}"
    return unicodedata.normalize("NFKC", name).casefold()


def _infer_taxon_order(rows: np.ndarray, columns: np.ndarray, default: np.ndarray) -> np.ndarray:
    """Return the row order of the matrix that was melted, or else ``default``."""
    for outer, inner in ((rows, columns), (columns, rows)):
        runs = outer[np.r_[True, outer[1:] != outer[:-1]]]
        is_grouped = 0 <= len(default) - len(runs) <= 1 and len(pd.unique(runs)) == len(runs)
        if is_grouped and np.isin(inner, runs, kind="table").any():
            # A triangle has no row for its first taxon (lower), or for its last (upper).
            absent = default[~np.isin(default, runs, kind="table")]
            return np.concatenate([absent, runs] if inner[0] in absent else [runs, absent])
    return default


def _infer_searched_taxa(rows: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray | None:
    """Return the masks of the queries and the references, or None if all pairs were compared."""
    searched, has_self_row = np.zeros((2, count), bool), np.zeros(count, bool)
    is_pair = rows != columns
    searched[0, rows[is_pair]] = searched[1, columns[is_pair]] = has_self_row[rows[~is_pair]] = True
    is_shared = searched[0] & searched[1]
    searched |= has_self_row
    # A search compares each taxon that is in both lists with itself, and each pair of them in both
    # directions. A triangle (skani -E) has each pair once, and may have any of the self rows.
    if searched.all() or 2 * has_self_row[is_shared].sum() < is_shared.sum():
        return None
    selected = is_pair & is_shared[rows] & is_shared[columns]
    first, second = rows[selected].astype(np.int64), columns[selected].astype(np.int64)
    is_reciprocal = np.isin(first * count + second, second * count + first)
    return searched if is_reciprocal.any() or not selected.any() else None
