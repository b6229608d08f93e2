"""The text formats of a layer. Each detector returns its layout, or None for another format."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....imputation.errors import InputError, format_names
from ....imputation.schema import check_layer_size
from ...tables import conventions
from ...tables.delimited import DelimitedTable, Row, is_value
from ...tables.header import find_header
from ...tables.orientation import FIXED_BY_FORMAT
from ...tables.roles import Constraints
from .settings import LayerSettings, match_columns

_FIREHOSE_MEASURE = re.compile(r"(?i)per_million|normalized|rpkm|scaled_estimate|beta_value")


class Layout(NamedTuple):
    """The table structure that a format specifies. The remaining structure is inferred."""

    format: str
    header: Row
    constraints: Constraints = Constraints(orientation=FIXED_BY_FORMAT)
    annotation_rows: Sequence[Row] = ()  # between the header and the data
    ignored_columns: Sequence[int] = ()  # omitted from the output too
    missing: str | None = None  # the sentinel for a missing value
    terminator: str = ""  # the text below the last row, unless the file is truncated
    row_count: int | None = None  # as declared in the file


def detect_layout(table: DelimitedTable, settings: LayerSettings) -> Layout:
    name = "table" if settings.format in conventions.FORMAT_NAMES else settings.format
    for detect in [_DETECTORS[name]] if name else _DETECTORS.values():
        if layout := detect(table, settings):
            return layout
    raise InputError(f"the header does not match format {settings.format!r}")


def _detect_gct(table: DelimitedTable, settings: LayerSettings) -> Layout | None:
    """The Broad Institute's GCT, versions 1.2 and 1.3."""
    if not re.fullmatch(r"#1\.[23]", table.head[0].cells[0]) or len(table.head) < 3:
        return None
    _, sizes, header = table.head[:3]
    counts = " ".join(sizes.cells).split()
    if len(counts) not in (2, 4) or not all(re.fullmatch("[0-9]{1,15}", n) for n in counts):
        raise InputError(f"line {sizes.line}: expected the two or four counts of a GCT file")
    row_count, column_count, annotation_width, annotation_height = [*map(int, counts), 1, 0][:4]
    check_layer_size(row_count, column_count)
    if header.width != (width := 1 + annotation_width + column_count):
        raise InputError(
            f"line {header.line} has {header.width} columns; line {sizes.line} declares {width}"
        )
    values = {column: header.cells[column] for column in range(1 + annotation_width, width)}
    constraints = Constraints(orientation=FIXED_BY_FORMAT, label=0, values=values)
    rows = table.read_first_rows(header.line, annotation_height)
    return Layout("GCT", header, constraints, rows, missing="-666", row_count=row_count)


def _detect_geo(table: DelimitedTable, settings: LayerSettings) -> Layout | None:
    """A series matrix from the Gene Expression Omnibus."""
    if not table.head[0].cells[0].lower().startswith(("!series_", "!sample_")):
        return None
    header = next((row for row in table.iter_rows() if not row.cells[0].startswith("!")), None)
    if header is None or all(row.is_comment for row in table.read_first_rows(header.line, 2)):
        raise InputError("the series matrix has no values; GEO keeps them in supplementary files")
    terminator = "!series_matrix_table_end" * table.has_substring("!series_matrix_table_begin")
    return Layout("GEO series matrix", header, terminator=terminator)


def _detect_firehose(table: DelimitedTable, settings: LayerSettings) -> Layout | None:
    """The Broad Institute's TCGA tables, whose second header row names each column's measure."""
    header = table.header
    rows = table.read_first_rows(header.line, 1)
    if conventions.normalise_column_name(header.cells[0]) != "hybridization.ref" or not rows:
        return None
    measures = rows[0].cells[: header.width]
    if all(map(is_value, measures[1:])):
        return Layout("Firehose", header)
    columns = match_columns("columns", settings.columns, measures)
    if not columns:
        names = list(dict.fromkeys(measures[1:]))
        preferred = [name for name in names if len(names) == 1 or _FIREHOSE_MEASURE.search(name)]
        if not preferred:
            available = format_names(names)
            raise InputError(f"each sample has the columns {available}; set `columns` to one")
        selected = min(preferred, key=lambda name: "median_length" in name)
        columns = [column for column, measure in enumerate(measures) if measure == selected]
    values = {column: header.cells[column] for column in columns}
    ignored = [column for column in range(1, header.width) if column not in values]
    constraints = Constraints(orientation=FIXED_BY_FORMAT, values=values)
    return Layout(f"Firehose, {measures[columns[0]]}", header, constraints, rows, ignored)


def _detect_table(table: DelimitedTable, settings: LayerSettings) -> Layout:
    """Any other table, with the conventions of the program that wrote it, if recognised."""
    header = find_header(table)
    convention = conventions.find_convention(header.cells, settings.format)
    if convention is conventions.NO_CONVENTION:
        return Layout(table.format_name, header, Constraints())
    constraints = Constraints(convention, FIXED_BY_FORMAT)
    return Layout(convention.title, header, constraints, missing=convention.missing)


# In order of priority.
_DETECTORS: dict[str, Callable[[DelimitedTable, LayerSettings], Layout | None]] = {
    "gct": _detect_gct,
    "geo": _detect_geo,
    "firehose": _detect_firehose,
    "table": _detect_table,
}
TEXT_FORMAT_NAMES = (*_DETECTORS, *conventions.FORMAT_NAMES)
