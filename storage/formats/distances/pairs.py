"""Pair tables: two taxon names and a value on each row, among any other columns."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, combinations
from typing import NamedTuple

from ....imputation.errors import InputError, format_names
from ....imputation.sample_matching import normalise_name
from ...tables.delimited import DelimitedTable, Row, is_value
from ...tables.number_parsing import is_numeric
from .base import Measure, RawMatrix, replace_text
from .conventions import normalise_value_name
from .pair_rows import PairColumns, build_matrix, read_pair_columns

_MAX_COLUMNS = 64
# Programs that write no header, by the cells after the two names.
_ROW_PATTERNS = {
    "mash": r"[^\t]+\t[^\t]+\t\d+/\d+",
    "fastani": r"(100|6[5-9]|[7-9]\d)([.,]\d*)?\t\d[\d., ]*\t\d[\d., ]*",
}
# The measure that a normalised column name states, in order of precedence.
_VALUE_NAMES: dict[str, Measure | None] = {
    r"^dist(ance)?$": "distance",
    r"^(ani|aai|identity|[pf]ident|dst)$": "similarity",  # PLINK's DST is identity by state.
    r"^value$": None,
    r"dist(ance)?s?\b|dissimilarity|divergence|\b(snps|snvs|diff(erence)?s)\b": "distance",
    r"\b(ortho|fast)?(ani[bmu]?|aai)\b|ident|\b(percent |p)id\b": "similarity",
    r"similarity|correlation|kinship|score": "score",
}
_DISPERSION = re.compile(r"\b(sd|std|se|stderr|var|variance|ci|low(er)?|high|upper|percentile)\b")
_DIAGONAL_VALUE = re.compile(r"(0|1|100)([.,]0*)?(e[+-]0+)?|(0[.,]|99[.,])99\d*")
_COUNTER = re.compile(r"\d+/\d+|\d+:")  # Mash's shared hashes, or a row number


class _Preview(NamedTuple):
    """The first rows of a table, and the column types that they indicate."""

    header_line: int  # the line before the first pair
    names: list[str]  # of the columns; empty without a header
    rows: list[Row]
    text_columns: list[int]
    numeric_columns: list[int]

    def describe_column(self, column: int) -> str:
        return "".join(self.names[column : column + 1]) or str(column + 1)

    def get_cells(self, column: int) -> list[str]:
        return ["".join(row.cells[column : column + 1]) for row in self.rows]


def can_read(table: DelimitedTable) -> bool:
    if table.header.width > _MAX_COLUMNS:
        return False
    preview = _build_preview(_split_raxml_names(table, ())[0])
    first, second = preview.get_cells(0), preview.get_cells(1)
    names = set(map(normalise_name, filter(None, preview.names)))
    has_taxa_in_header = bool(names & set(map(normalise_name, first)))  # as a matrix has
    row_count, width = len(preview.rows), max((row.width for row in preview.rows), default=0)
    if width < 3 or (len(preview.text_columns) < 2 and has_taxa_in_header):
        return False
    if _match_value_names(preview) or _detect_program(preview):
        return True
    if len(preview.text_columns) > 1:
        is_long = width == 3 or row_count > width or len(set(first)) < row_count
        return is_long or bool(names and not has_taxa_in_header)
    # With numeric ids only the shape decides: no matrix has so many rows for its width.
    return row_count > width + 1 and len({*first, *second}) < 2 * row_count and all(second)


def read_matrix(
    table: DelimitedTable, columns: Sequence[str] = (), later_tables: Iterable[DelimitedTable] = ()
) -> RawMatrix:
    """Read the first chunk of a file, which decides the layout, and then the later ones.

    ``columns`` overrides the selection of the value column, or of all three.
    """
    table, later_tables = _split_raxml_names(table, later_tables)
    preview = _build_preview(table)
    indices = _resolve_columns(preview, columns) if columns else []
    program = None if indices else _detect_program(preview)
    if program and not preview.names:
        indices = [0, 1, 2]
    # The taxon columns are selected from all rows, so every candidate's columns are read.
    candidates = [indices[:2]] if len(indices) == 3 else _list_taxon_columns(preview)
    value_columns = set(indices[-1:])
    for candidate in [] if indices else candidates:
        with suppress(InputError):
            value_columns.add(_select_value_column(preview, candidate))
    tables, name_columns = chain([table], later_tables), set(chain(*candidates))
    rows = read_pair_columns(tables, preview.header_line, name_columns, value_columns)
    if len(indices) < 3:
        taxon_columns = _select_taxon_columns(preview, candidates, rows)
        indices = [*taxon_columns, *(indices or [_select_value_column(preview, taxon_columns)])]
    *taxon_names, value_name = map(preview.describe_column, indices)
    if len(set(indices)) < 3:
        raise InputError(f"column {value_name!r} contains taxon names; expected values")
    column_names = format_names(taxon_names)
    note = f"The taxa are from columns {column_names}, and the values from {value_name!r}."
    has_extra_columns = any(row.width > 3 for row in preview.rows)
    normalised = normalise_value_name(value_name)
    return build_matrix(rows, indices)._replace(
        program=program,
        measure=next((x for key, x in _VALUE_NAMES.items() if re.search(key, normalised)), None),
        value_name=value_name,
        notes=[note] * (has_extra_columns and not (program and indices == [0, 1, 2])),
    )


def _split_raxml_names(
    table: DelimitedTable, later_tables: Iterable[DelimitedTable]
) -> tuple[DelimitedTable, Iterable[DelimitedTable]]:
    """RAxML separates the two names by a space, and the distance from them by a tab."""
    if all(row.width == 2 and len(row.cells[0].split()) == 2 for row in table.head):
        return replace_text(table, later_tables, lambda text: text.replace(table.delimiter, " "))
    return table, later_tables


def _build_preview(table: DelimitedTable) -> _Preview:
    header, tail = table.header, table.header.cells[2:]
    has_numbers = any(is_numeric(cell) or re.fullmatch(r"[\d.,]+\W\d+", cell) for cell in tail)
    has_header = not has_numbers and not all(map(is_value, tail))
    header_line = header.line - (not has_header)
    rows = [row for row in table.read_first_rows(header_line) if not row.is_comment]
    width = max((row.width for row in rows), default=0)
    names = header.cells[: header.width] * has_header
    if names[:1] == ["#"] and len(names) > width:
        names = names[1:]
    elif has_header and all(row.width == header.width + 1 for row in rows):
        names = ["", *names]  # R omits the header cell of the row names.
    preview = _Preview(header_line, names, rows, [], [])
    for column in range(min(max(width, len(names)), _MAX_COLUMNS)):
        cells = preview.get_cells(column)
        if 2 * sum(map(is_value, cells)) > len(cells):
            preview.numeric_columns.append(column)
        elif not all(map(_COUNTER.fullmatch, cells)):
            preview.text_columns.append(column)
    return preview


def _detect_program(preview: _Preview) -> str | None:
    if preview.names:
        names = Row(preview.header_line, preview.names).normalised_cells
        return "skani" if {"reffile", "queryfile", "ani"} <= set(names) else None
    rows = (row for row in preview.rows if row.width > 2 and is_numeric(row.cells[2]))
    tails = ["\t".join(row.cells[2 : row.width]) for row in rows]
    for program, pattern in _ROW_PATTERNS.items():
        is_specific = program == "mash" or preview.text_columns[:2] == [0, 1] or len(tails) > 6
        if is_specific and tails and all(re.fullmatch(pattern, tail) for tail in tails):
            return program
    return None


def _match_value_names(preview: _Preview, start: int = 2) -> list[int]:
    """Return the columns that match the first pattern of ``_VALUE_NAMES`` with any match."""
    names = list(map(normalise_value_name, preview.names))
    columns = [
        x for x in range(start, len(names)) if x in preview.numeric_columns or len(names) == 3
    ]
    columns = [x for x in columns if not _DISPERSION.search(names[x])]
    for pattern in _VALUE_NAMES:
        if matches := [x for x in columns if re.search(pattern, names[x])]:
            return [x for x in matches if re.search(r"\b(mean|average)\b", names[x])] or matches
    return []


def _resolve_columns(preview: _Preview, columns: Sequence[str]) -> list[int]:
    """Convert column names or 1-based numbers to indices."""
    if len(columns) not in (1, 3) or len(set(columns)) < len(columns):
        raise InputError(f"columns must be VALUE or TAXON,TAXON,VALUE; got {format_names(columns)}")
    width = max([len(preview.names), *(row.width for row in preview.rows)])
    indices = {str(column + 1): column for column in range(width)}
    indices |= {name.casefold(): column for column, name in enumerate(preview.names)}
    if unknown := [name for name in columns if name.casefold() not in indices]:
        choices = format_names(map(preview.describe_column, range(width)), 20)
        raise InputError(f"unknown column {unknown[0]!r}; choose from {choices}")
    return [indices[name.casefold()] for name in columns]


def _list_taxon_columns(preview: _Preview) -> list[list[int]]:
    cells = preview.get_cells(0)
    is_index = len(set(cells)) == len(cells) and all(map(str.isdigit, cells))
    has_unnamed_index = preview.names[:1] == [""] and len(preview.names) > 3
    start = int(has_unnamed_index or (is_index and _match_value_names(preview) == [3]))
    candidates = list(combinations(preview.text_columns[:8], 2))
    if not candidates or preview.text_columns[0] > start + 1:  # The ids may be numeric.
        candidates.append((start, start + 1))
    return list(map(list, candidates))


def _select_taxon_columns(
    preview: _Preview, candidates: list[list[int]], rows: PairColumns
) -> list[int]:
    """Return the two columns with the most names in common. Ties prefer file names, then text.

    If each of two file columns has a name column, the files are used wherever they identify taxa.
    """
    if len(candidates) == 1:
        return candidates[0]
    taxa = {
        index: {name.removeprefix("./") for name in column.dictionary.to_pylist()}
        for index, column in rows.names.items()
    }
    if len(name_columns := _match_file_columns(preview, rows)) == 2:
        first, second = (taxa[column] for column in name_columns)
        # A file with several sequence names, as from skani's -i, does not identify a taxon.
        uses_names = [
            not rows.names[file].can_determine_column(rows.names[name]) or len(first | second) == 1
            for file, name in name_columns.items()
        ]
        if first & second:  # A taxon must have the same identifier in both columns.
            uses_names = [any(uses_names)] * 2
        return [pair[x] for pair, x in zip(name_columns.items(), uses_names, strict=True)]

    def rank_candidate(pair: list[int]) -> tuple[int, int]:
        file_count = sum("file" in preview.describe_column(column).lower() for column in pair)
        return len(taxa[pair[0]] & taxa[pair[1]] - {""}), file_count

    return max(candidates, key=rank_candidate)


def _match_file_columns(preview: _Preview, rows: PairColumns) -> dict[int, int]:
    """Map each file column to its column of sequence names, as ``Ref_file`` to ``Ref_name``."""
    columns = {preview.describe_column(x).lower(): x for x in sorted(rows.names)}
    return {
        column: columns[header.replace("file", "name")]
        for header, column in columns.items()
        if "file" in header and header.replace("file", "name") in columns
    }


def _select_value_column(preview: _Preview, taxon_columns: list[int]) -> int:
    """Select by name, else the only numeric column, else the first if there is no header."""
    candidates = [x for x in _match_value_names(preview) if x not in taxon_columns]
    if not candidates:
        first, second = sorted(taxon_columns)
        if not (candidates := [x for x in preview.numeric_columns if first < x != second]):
            leading = [x for x in _match_value_names(preview, start=0) if x < first]
            # Otherwise, parsing the next column reports its first non-numeric cell.
            return leading[0] if len(leading) == 1 else second + 1
        if len(preview.rows) > 2:
            varying = [x for x in candidates if len(set(preview.get_cells(x))) > 1]
            candidates = varying or candidates[:1]
        valid = [x for x in candidates if _has_valid_diagonal(preview, [*taxon_columns, x])]
        candidates = valid or candidates
        # An integer column before a fractional one may be a length, not a distance.
        is_count = [all(map(str.isdigit, preview.get_cells(x))) for x in candidates]
        if not preview.names and (all(is_count) or not is_count[0]):
            return candidates[0]
    if len(candidates) > 1:
        names = list(map(preview.describe_column, candidates))
        raise InputError(
            f"the value column is ambiguous among {format_names(names, 12)}; "
            f"select one, as in --columns {names[0]!r}"
        )
    return candidates[0]


def _has_valid_diagonal(preview: _Preview, columns: list[int]) -> bool:
    """Test whether every self-comparison has the value 0, 1 or 100."""
    rows = zip(*map(preview.get_cells, columns), strict=True)
    return all(_DIAGONAL_VALUE.fullmatch(cell) for first, second, cell in rows if first == second)
