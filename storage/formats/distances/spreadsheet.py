"""A square or triangular matrix in CSV, TSV or xlsx, with labels or a companion file of names."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ....imputation.errors import InputError, format_names
from ....imputation.sample_matching import normalise_name
from ....imputation.schema import as_labels, check_taxon_count, check_unique
from ...filesystem.streams import (
    Location,
    decode_text,
    open_input,
    redact_url,
    resolve_filesystem,
    wrap_parse_errors,
)
from ...tables.delimited import DelimitedTable, Row, is_value, unescape_formula
from ...tables.number_parsing import is_numeric, parse_strict_numbers
from .base import LAYOUTS, RawMatrix, parse_values

_NAME_SUFFIXES = (".id", ".ids", ".labels.txt", ".labels", ".names")
_UNLABELLED_MESSAGE = (
    "the matrix has no names; put the taxa in its first row or column, or one on each line of a "
    "file with the same name and the suffix .id"
)
_MIN_COLUMNAR_TAXA = 200


class _LabelledNumbers(NamedTuple):
    row_names: list[str]
    column_names: list[str]
    numbers: np.ndarray
    index_name: str  # the header's first cell


def can_read(table: DelimitedTable) -> bool:
    return True


def read_matrix(table: DelimitedTable) -> RawMatrix:
    if all(row.width == i and is_value(row.cells[0]) for i, row in enumerate(table.head, 1)):
        raise InputError(_UNLABELLED_MESSAGE)
    header = _find_triangle_start(table) or table.header
    check_taxon_count(header.non_empty_count - 1)
    row_names, column_names, numbers, index_name = _read_regular_square(
        table, header
    ) or _read_rows(table, header)
    program = "mash" if index_name.lower() == "#query" else None
    matrix = _build_matrix(row_names, column_names, numbers, f"{table.format_name} matrix", program)
    return matrix._replace(value_name="" if index_name in matrix.taxa else index_name)


def _read_regular_square(table: DelimitedTable, header: Row) -> _LabelledNumbers | None:
    """Parse a large square of plain numbers, with the same names on both axes."""
    names = list(map(unescape_formula, header.cells[1:]))
    if len(names) < _MIN_COLUMNAR_TAXA or not all(names) or is_numeric(header.cells[0]):
        return None
    columns = list(range(1, len(header.cells)))
    try:
        numbers, (labels,) = table.read_numbers(header.line, len(header.cells), columns, [0])
    except pa.ArrowInvalid:
        return None
    row_names = [unescape_formula(name.strip()) for name in labels.to_pylist()]
    if sorted(row_names) != sorted(names):
        return None
    return _LabelledNumbers(row_names, names, numbers, header.cells[0])


def _read_rows(table: DelimitedTable, header: Row) -> _LabelledNumbers:
    rows = [header, *(row for row in table.iter_rows(header.line) if not row.is_comment)]
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    if all(re.fullmatch(r"\d+:", row.cells[margin]) for row in rows):
        margin += 1  # Clustal numbers the rows of its percent identity matrix.
    header, *rows = (Row(row.line, row.cells[margin:]) for row in rows)
    header_names = set(map(normalise_name, header.cells))
    while rows and rows[-1].width == 1 and not is_value(last := rows[-1].cells[0]):
        if normalise_name(last) in header_names or all(map(is_value, header.cells[1:])):
            break
        rows.pop()  # a footnote
    row_names, column_names, rows = _split_labels(header, rows)
    width = len(column_names)

    def describe_cell(index: int) -> str:
        i, j = divmod(index, width)
        return f"line {rows[i].line}, {row_names[i]!r} to {column_names[j]!r}"

    for row in rows:
        if any(row.cells[width:]):
            raise InputError(f"line {row.line} has more distances than the header's {width} taxa")
    cells = pa.chunked_array([(x.cells + [""] * width)[:width] for x in rows], pa.large_string())
    # BioEdit writes ID on the diagonal of its identities.
    numbers = parse_strict_numbers(cells, describe_cell, ["ID"]).reshape(len(rows), width)
    return _LabelledNumbers(row_names, column_names, numbers, header.cells[0])


def convert_frame(frame: pd.DataFrame, description: str) -> RawMatrix:
    """Convert a plugin's result."""
    with wrap_parse_errors(f"plugin format {description!r}"):
        numbers = np.array(frame.to_numpy(float, na_value=np.nan), order="C")
    if frame.empty:
        raise InputError(f"the matrix is empty: {len(frame)} rows, {frame.shape[1]} columns")
    rows, columns = ([*map(str, labels)] for labels in frame.axes)
    return _build_matrix(rows, columns, numbers, description, program=None)


def find_companion(table: DelimitedTable, location: Location) -> str | None:
    """Return the location of the names file, if there is one and ``table`` has no labels."""
    if not all(is_value(cell) for row in table.iter_head() for cell in row.cells[:2]):
        return None
    path = str(location)
    path, separator, query = path.partition("?") if "://" in path else (path, "", "")
    path = re.sub(r"\.(gz|bz2|xz|zip|zst)$", "", path)
    stems = dict.fromkeys([path, re.sub(r"\.\w+$", "", path)])
    for candidate in (x + suffix + separator + query for x in stems for suffix in _NAME_SUFFIXES):
        with wrap_parse_errors("a file"):
            filesystem, candidate_path = resolve_filesystem(candidate)
            if filesystem.isfile(candidate_path):
                return candidate
    return None


def read_with_companion(table: DelimitedTable, companion: str) -> RawMatrix:
    taxa, file_name = _read_companion_names(companion), redact_url(companion).rpartition("/")[2]
    check_taxon_count(len(taxa))
    rows = [row for row in table.iter_rows() if not row.is_comment]
    widths = [row.width for row in rows]
    for layout in LAYOUTS:
        if widths == list(filter(None, layout.get_row_lengths(len(taxa)))):
            cells = pa.chunked_array([row.cells[: row.width] for row in rows], pa.large_string())
            _mask_zero_triangle(values := parse_values([cells], layout, taxa))
            notes = [f"The taxon names are from {file_name}."]
            # PLINK names the measure in the extension, as in cohort.mdist.id.
            suffix = file_name.removesuffix(".id").rpartition(".")[2]
            return RawMatrix(
                taxa, values, f"{table.format_name} {layout}", notes=notes, value_name=suffix
            )
    raise InputError(
        f"{file_name} has {len(taxa):,} names, but the {len(rows):,} rows of this file are "
        "neither a square nor a triangle of that size"
    )


def _read_companion_names(location: str) -> list[str]:
    """Return each line, or PLINK's individual ids, with their family ids if they are not unique."""
    with open_input(location) as data:
        lines = [line.strip() for line in decode_text(data).splitlines() if line.strip()]
    lines = [line for line in lines if not re.match(r"#?(FID\s+)?IID\b", line)]
    rows = [line.split("\t" if "\t" in line else None) for line in lines]
    if not redact_url(location).endswith(".id") or any(len(row) < 2 for row in rows):
        return lines
    individuals = [row[1] for row in rows]
    return individuals if len(set(individuals)) == len(rows) else ["_".join(x[:2]) for x in rows]


def _find_triangle_start(table: DelimitedTable) -> Row | None:
    """Return the first row of a headerless lower triangle, whose top rows resemble titles."""
    rows = [row for row in table.head if not row.is_comment]
    if len(rows) > 2 and all(is_value(cell) for row in rows for cell in row.cells[1:]):
        has_diagonal = all(not row.cells[row.width - 1].strip("0.,-") for row in rows[1:])
        if rows[0].width <= 2 and rows[0].cells[0] and not is_value(rows[0].cells[0]):
            return rows[has_diagonal and rows[0].width == 1]  # Such a first row is a title.
    return None


def _split_labels(header: Row, rows: list[Row]) -> tuple[list[str], list[str], list[Row]]:
    """Return the row names, column names and unlabelled rows. Either set of names is enough."""
    if not rows:
        raise InputError(f"line {header.line} is the only row; expected a distance matrix")
    names = [unescape_formula(cell) for cell in header.cells[: header.width]]
    row_names = [unescape_formula(row.cells[0]) for row in rows]
    if len(rows) + 1 == len(names) and all(map(is_value, names)) and is_numeric(names[0]):
        raise InputError(_UNLABELLED_MESSAGE)
    normalised = set(map(normalise_name, names))
    if not any(name and normalise_name(name) in normalised for name in row_names):
        if len(rows) == len(names) and all(map(is_value, row_names)):  # no row names
            return names, names, rows
        if names[0] and len(names) in (1, 2, len(rows) + 2) and all(map(is_value, names[1:])):
            row_names = [names[0], *row_names]  # no header
            return row_names, row_names, [Row(row.line, row.cells[1:]) for row in [header, *rows]]
    # R omits the header cell of the row names.
    has_index_name = not names[0] or len(names) > len(rows)
    has_index_name |= max(row.width for row in rows) <= len(names)
    if len(names) == len(rows) and set(map(normalise_name, row_names)) == normalised:
        has_index_name = False
    return row_names, names[has_index_name:], [Row(row.line, row.cells[1:]) for row in rows]


def _build_matrix(
    rows: list[str], columns: list[str], numbers: np.ndarray, description: str, program: str | None
) -> RawMatrix:
    """Match the columns to the rows by name, undoing R's ``make.names``."""
    row_set, is_rectangular = set(rows), program == "mash"
    originals = {normalise_name(name): name for name in row_set - set(columns)}
    columns = [x if x in row_set else originals.get(normalise_name(x), x) for x in columns]
    for names in (rows, columns):
        check_unique("taxa", as_labels(names))
    # A triangle without its diagonal may lack the first row and last column, or the reverse.
    taxa, unmatched = list(dict.fromkeys(rows + columns)), row_set.symmetric_difference(columns)
    if unmatched and rows[:-1] == columns[1:] and (len(rows) > 1 or is_rectangular):
        taxa = [columns[0], *rows]
    elif unmatched and not is_rectangular and not (len(rows) > 1 and rows[1:] == columns[:-1]):
        raise InputError(
            f"taxa in only the rows or only the columns: {format_names(sorted(unmatched))}; "
            "expected a square distance matrix"
        )
    elif "" in rows:
        raise InputError(f"row {rows.index('') + 1} of the matrix has no name")
    check_taxon_count(len(taxa))
    indices = {taxon: index for index, taxon in enumerate(taxa)}
    listed = np.ix_([indices[name] for name in rows], [indices[name] for name in columns])
    values, searched = numbers, np.zeros((2, len(taxa)), bool)
    searched[0, listed[0]] = searched[1, listed[1]] = True
    if not rows == columns == taxa:
        values = np.full((len(taxa),) * 2, np.nan)
        values[listed] = numbers
    _mask_zero_triangle(values)
    return RawMatrix(taxa, values, description, program, searched=searched)


def _mask_zero_triangle(values: np.ndarray) -> None:
    """Set an all-zero triangle to NaN in place, since it is padding."""
    for triangle in (values, values.T) if len(values) > 2 else ():
        rows = range(len(values))
        is_zero = not any(triangle[row, row + 1 :].any() for row in rows)
        if is_zero and any((triangle[row, :row] > 0).any() for row in rows):
            triangle[~np.tri(len(values), dtype=bool)] = np.nan
