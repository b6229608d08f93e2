"""The header of a text table, with the rows above and below it that describe its columns."""

import re
from collections.abc import Collection, Iterable
from itertools import accumulate

import numpy as np

from ...imputation.errors import InputError
from .delimited import DelimitedTable, Row, is_value, unescape_formula
from .features import is_class_code
from .number_parsing import is_censored, is_numeric
from .preview import Preview
from .roles import LABEL_NAME
from .vocabulary import FEATURE_KEY_NAME, is_sample_property, parse_name

_MAX_HEADER_ROWS = 12
_NAME_PREFIX = re.compile(r"#!\{(?:[CN]:)?([^}]*)\}")  # as in Perseus's "#!{C:Group}a"
_INDEX_NAME = re.compile(rf"{FEATURE_KEY_NAME.pattern}|id|name")


def find_header(table: DelimitedTable) -> Row:
    """Return the row of column names, which may lie below rows that label only the samples."""
    header = table.header
    is_indented = not any(header.cells[:2])
    names = [cell for cell in header.cells if cell]
    if not is_indented and 4 * len(set(names)) > 3 * len(names):
        return header
    for row in table.read_first_rows(header.line, _MAX_HEADER_ROWS):
        if is_indented and not any(row.cells[:2]):
            continue
        if any(map(is_numeric, row.cells)) or row.non_empty_count < header.non_empty_count:
            break
        if is_indented or len({*row.cells} - {""}) == row.non_empty_count:
            return row
    return header


def get_column_names(header: Row, rows: list[Row]) -> list[str]:
    """Return a name for each cell of a data row."""
    names = [unescape_formula(cell) for cell in header.cells[: header.width]]
    max_width = max(row.width for row in rows)
    is_short = max_width == len(names) + 1 and all(len(x.cells) >= max_width for x in rows)
    # A spreadsheet pads a short header, which then looks like one with unnamed labels last.
    has_labels_last = all(is_value(x.cells[0]) and not is_value(x.cells[-1]) for x in rows)
    is_short = is_short and not (has_labels_last and len(header.cells) == max_width)
    if is_short and names[0] and sum(x.width == max_width for x in rows) * 2 > len(rows):
        names.insert(0, "")  # R omits the name of the row-name column.
    elif (
        all(len(row.cells) == len(header.cells) + 1 for row in rows)
        and header.cells[-1]
        and not LABEL_NAME.search(names[0])
    ):
        raise InputError(
            f"line {header.line} has one cell fewer than the rows, which all end empty; "
            "add `id` to the start of the header"
        )
    # Trailing delimiters produce empty columns.
    return names + [""] * (len(rows[0].cells) - len(names))


def check_header(header: Row, preview: Preview) -> None:
    """Reject a header that is a row of values. Integers above fractions are sample ids."""
    index_name, *value_names = [name for name in preview.column_names if name] or [""]
    if not value_names or not preview.column_names[0] or not all(map(is_value, value_names)):
        return
    observed = preview.values[:, 1:][np.isfinite(preview.values[:, 1:])]
    are_ids = all(map(str.isdigit, value_names)) and len(set(value_names)) == len(value_names)
    is_fractional = 2 * np.count_nonzero(observed != np.round(observed)) > len(observed)
    if not (LABEL_NAME.search(index_name) or (are_ids and is_fractional)):
        raise InputError(f"line {header.line} holds values; the table needs a header of names")


def count_label_rows(
    preview: Preview, rows: list[Row], missing: Collection[str], has_rows_above: bool
) -> int:
    """Count the first ``rows`` of the preview that hold a class, a batch or a unit, not data."""
    values = preview.values
    columns = np.flatnonzero(~np.isnan(values[1:]).all(axis=0) & ~preview.is_text)
    columns = columns[columns > 0][:: len(columns) // 200 + 1]
    is_integer = (np.nan_to_num(values[:, columns], posinf=0, neginf=0) % 1 == 0).all(axis=1)
    has_values = ~np.isnan(values[:, columns]).all(axis=1)
    count = 0
    for row in rows[: min(_MAX_HEADER_ROWS, len(rows) - 1) * (len(columns) > 0)]:
        cells = [row.cells[n] for n in columns if n < len(row.cells)]
        texts = [x for x in cells if not (is_value(x) or is_censored(x) or x in missing)]
        is_named = is_sample_property(next(filter(None, row.cells)))
        if has_rows_above and row.non_empty_count == 1:  # pandas writes a row for the index name.
            is_named = bool(_INDEX_NAME.fullmatch(row.cells[0]))
        is_text = len(texts) > max(1, len(cells) / 3) and not has_values[count]
        is_coded = len(values) > 8 and not (is_integer & has_values)[count + 3 :].any()
        if not (is_named or is_text or (is_coded and is_class_code(values[count, columns]))):
            break
        count += 1
    return count


def find_rows_above(table: DelimitedTable, header: Row) -> list[Row]:
    """Return the rows above the header that label its columns, unlike a title."""
    rows = [row for row in table.head if row.line < header.line and row.cells[0][:1] != "!"]
    rows = [row for row in rows if not any(row.cells[:2]) or row.line >= table.header.line]
    return [row for row in rows if row.width <= len(header.cells)][-_MAX_HEADER_ROWS:]


def get_qualifiers(rows: list[Row], width: int) -> dict[int, str]:
    """Return the measure that ``rows`` name for each column. Empty cells are forward-filled."""
    qualifiers: dict[int, str] = {}
    for row in rows:
        names = [parse_name(cell) for cell in set(row.cells) if not is_sample_property(cell)]
        measures = {name.text for name in names if name.is_descriptive and name.is_specific}
        cells: Iterable[str] = accumulate(row.get_cells(range(1, width)), lambda x, y: y or x)
        qualifiers |= {column: cell for column, cell in enumerate(cells, 1) if cell in measures}
    return qualifiers


def split_label_row(row: Row, first_value_column: int) -> tuple[str, Row]:
    """Return a label row's name, and the row without a name that is a prefix of its first cell.

    Otherwise the name is the first cell, or else the last before the values.
    """
    if prefix := _NAME_PREFIX.match(row.cells[0]):
        return prefix[1], row._replace(cells=[row.cells[0][prefix.end() :], *row.cells[1:]])
    names = [cell for cell in row.cells[:first_value_column] if cell]
    return unescape_formula(row.cells[0] or names[-1]) if names else "", row
