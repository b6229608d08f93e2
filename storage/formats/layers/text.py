"""Reading a layer from delimited text or a workbook, in any layout."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ....imputation.chunks import prefetch_map
from ....imputation.errors import InputError
from ...tables import header
from ...tables.delimited import DelimitedTable, Row, is_missing, unescape_formula
from ...tables.number_parsing import is_numeric
from ...tables.preview import Preview
from ...tables.roles import ColumnRoles, assign_roles
from ...tables.vocabulary import is_class_name
from .layouts import Layout, detect_layout
from .long import TextSource, read_long_table
from .raw_layer import RawLayer, mask_sentinels
from .settings import LayerSettings, apply_settings
from .table_body import BodyParser, TableBody

_SUMMARY_ROW = re.compile(r"(?i)(grand )?totals?:?|sum|mean|average|lod|[lu]?loq|missing.*freq.*")
_PREVIEW_CELL_COUNT, _MAX_PREVIEW_ROW_COUNT = 4000, 160


class ColumnTypeError(InputError):
    """``columns`` were empty in the first chunks, and hold text in a later one."""

    def __init__(self, message: str, columns: Collection[int] = ()) -> None:
        super().__init__(message)
        self.columns = set(columns)


class TextStructure(NamedTuple):
    """What the first chunk of a wide table determines for all of them."""

    layout: Layout
    delimiter: str
    roles: ColumnRoles
    parser: BodyParser  # of the later chunks
    sentinels: list[str]
    label_rows: list[Row]

    def build_chunk(self, body: TableBody) -> RawLayer:
        layout, names, roles = self.layout, self.parser.names, self.roles
        labels = _unescape_cells(body.text.pop(roles.label))
        annotations = [(names[n], _unescape_cells(body.text[n])) for n in sorted(body.text)]
        excluded = layout.constraints.convention.find_excluded_rows(labels, annotations)
        chunk = RawLayer(
            layout.format,
            names[roles.label],
            labels,
            [roles.values[n] for n in body.numeric],
            mask_sentinels(body.values, self.sentinels, excluded),
            roles.orientation,
            annotations,
            column_names=[names[n] for n in body.numeric],
            annotation_positions=np.searchsorted(body.numeric, sorted(body.text)).tolist(),
            limits=body.limits,
            excluded=excluded,
            source_text=body.source_text,
        )
        chunk.drop_blank_rows()
        return chunk

    def check_terminator(self, last: DelimitedTable) -> None:
        if not last.has_substring(terminator := self.layout.terminator):
            raise InputError(f"the file is truncated: expected {terminator} as its last line")

    def finish_layer(self, layer: RawLayer) -> RawLayer:
        """Add the header's annotations to the concatenated chunks, and check the last row."""
        layer.drop_blank_annotations()
        numeric = self.parser.numeric
        for row in [*self.label_rows, *self.layout.annotation_rows]:
            name, row = header.split_label_row(row, numeric[0])
            layer.column_annotations.append((name, _unescape_cells(row.get_cells(numeric))))
        layer.label_row_count = len(self.label_rows)
        _check_rows(layer.rows, self.layout)
        return layer


class TextHead(NamedTuple):
    structure: TextStructure
    table: DelimitedTable  # the first chunk
    body: TableBody
    later_tables: Iterator[DelimitedTable]


def read_text_layer(
    tables: Iterator[DelimitedTable], settings: LayerSettings, text_columns: Collection[int]
) -> RawLayer:
    """``text_columns`` are annotations."""
    if isinstance(head := read_text_head(tables, settings, text_columns), RawLayer):
        return head
    structure = head.structure
    bodies = _iter_bodies(head.body, _iter_later_tables(head), structure.parser)
    return structure.finish_layer(RawLayer.from_chunks(map(structure.build_chunk, bodies)))


def read_text_head(
    tables: Iterator[DelimitedTable], settings: LayerSettings, text_columns: Collection[int]
) -> TextHead | RawLayer:
    """Infer the structure from the first of ``tables``. A long table is read to its end."""
    table = next(tables)
    layout = detect_layout(table, settings)
    sentinels = settings.get_sentinels(layout.missing)
    text_sentinels = [sentinel for sentinel in sentinels if not is_numeric(sentinel)]
    preview, label_rows = _read_preview(table, layout, text_sentinels)
    after = max(row.line for row in [layout.header, *layout.annotation_rows, *label_rows])
    names = preview.column_names
    constraints = replace(
        layout.constraints,
        annotations={*text_columns, *layout.ignored_columns},
        qualifiers=header.get_qualifiers(label_rows, len(names)),
        has_class_row=any(is_class_name(next(filter(None, row.cells))) for row in label_rows),
    )
    constraints = apply_settings(constraints, settings, preview)
    source = TextSource(table, tables, after, len(names))
    if layer := read_long_table(source, preview, constraints, settings, layout.format, sentinels):
        return layer
    roles = assign_roles(preview, constraints)
    assigned = {roles.label, *roles.values, *layout.ignored_columns}
    annotations = [column for column in range(len(names)) if column not in assigned]
    is_strict = bool(constraints.values or constraints.convention.measures)
    for column in () if is_strict else annotations:
        is_unnamed = column > roles.label and not (names[column] or preview.is_text[column])
        if is_unnamed and not np.isnan(preview.values[:, column]).all():
            raise InputError(
                f"line {layout.header.line}: column {column + 1} has no name; save the table "
                "with one header row that names every column"
            )
    text = [roles.label, *annotations]
    parser = BodyParser(names, list(roles.values), text, is_strict, text_sentinels)
    body = parser.parse_body(table, after)
    if not body.numeric:
        raise InputError(f"no column below line {layout.header.line} holds numbers")
    parser = replace(parser, numeric=body.numeric, text=list(body.text), is_strict=True)
    structure = TextStructure(layout, table.delimiter, roles, parser, sentinels, label_rows)
    return TextHead(structure, table, body, source.later_tables)


def _read_preview(
    table: DelimitedTable, layout: Layout, missing: list[str]
) -> tuple[Preview, list[Row]]:
    """Return the preview of the data rows, and the label rows above and below the header."""
    after = max(row.line for row in [layout.header, *layout.annotation_rows])
    rows = [row for row in table.read_first_rows(after) if not row.is_comment]
    rows = [row for row in rows if row.cells[0] or not all(map(is_missing, row.cells))]
    if not rows:
        raise InputError(f"no row follows the header on line {layout.header.line}")
    names = header.get_column_names(layout.header, rows)
    extra_count = min(_PREVIEW_CELL_COUNT // len(names), _MAX_PREVIEW_ROW_COUNT) - len(rows)
    cells = [row.cells for row in rows + table.sample_rows(rows[-1], max(0, extra_count))]
    row_count = table.count_lines() - after
    preview = Preview.from_rows(names, cells, missing, row_count)
    if layout.constraints.values:
        return preview, []
    rows_above = header.find_rows_above(table, layout.header)
    if count := header.count_label_rows(preview, rows, missing, bool(rows_above)):
        preview = Preview.from_rows(names, cells[count:], missing, row_count - count)
    header.check_header(layout.header, preview)
    return preview, rows_above + rows[:count]


def _check_rows(labels: Sequence[str], layout: Layout) -> None:
    if labels and _SUMMARY_ROW.fullmatch(labels[-1]):
        raise InputError(f"the last row, {labels[-1]!r}, is a summary row; remove it")
    if labels and is_class_name(labels[-1]):
        raise InputError(f"the last row, {labels[-1]!r}, labels samples; move it below the header")
    if layout.row_count not in (None, len(labels)):
        raise InputError(f"the header declares {layout.row_count} rows; got {len(labels)}")


def _iter_later_tables(head: TextHead) -> Iterator[DelimitedTable]:
    last = head.table
    for table in head.later_tables:
        yield (last := table)
    head.structure.check_terminator(last)


def _iter_bodies(
    first: TableBody, tables: Iterator[DelimitedTable], parser: BodyParser
) -> Iterator[TableBody]:
    def parse_chunk(table: DelimitedTable) -> TableBody:
        try:
            return parser.parse_body(table, table.line_offset)
        except InputError as error:
            numeric = replace(parser, is_strict=False).parse_body(table, table.line_offset).numeric
            raise ColumnTypeError(str(error), {*parser.numeric} - {*numeric}) from None

    empty = set(parser.numeric)
    try:
        for body in chain([first], prefetch_map(parse_chunk, tables)):
            if empty:
                empty &= set(np.compress(np.isnan(body.values).all(axis=0), body.numeric).tolist())
            yield body
    except ColumnTypeError as error:
        error.columns &= empty
        raise error if error.columns else InputError(str(error)) from None


def _unescape_cells(cells: list[str]) -> list[str]:
    has_escapes = "\n'" in "\n".join(["", *cells])  # much faster than testing each cell
    return list(map(unescape_formula, cells)) if has_escapes else cells
