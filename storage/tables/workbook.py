"""A workbook's sheet as tab-separated text."""

import csv
import io
from itertools import zip_longest
from typing import TYPE_CHECKING

from ...imputation.errors import InputError, format_names
from ..filesystem.streams import wrap_parse_errors
from .vocabulary import is_sample_property, parse_name

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_PREVIEW_ROW_COUNT = 50


def convert_workbook(data: bytes, sheet_name: str | None) -> str:
    """Return the sheet named ``sheet_name``, or else the only one with a table of values."""
    from python_calamine import CalamineWorkbook

    with wrap_parse_errors("a workbook"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names
        if sheet_name is not None:
            names = [name for name in names if name.casefold() == sheet_name.casefold()]
            if not names:
                available = format_names(book.sheet_names)
                raise InputError(f"sheet {sheet_name!r} not found among {available}")
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        sheets = {name: sheet for name, sheet in sheets.items() if sheet.width}
        # If any sheet is wider, those with one or two columns are documentation.
        sheets = {name: sheet for name, sheet in sheets.items() if sheet.width > 2} or sheets
        if len(sheets) > 1:
            sheets = {name: sheet for name, sheet in sheets.items() if _has_values(sheet)} or sheets
        if len(sheets) > 1:
            raise InputError(
                f"the sheets {format_names(sheets)} all hold tables; save one on its own, "
                "or for a layer set `sheet`"
            )
        rows = [row for sheet in sheets.values() for row in sheet.to_python(skip_empty_area=False)]
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def _has_values(sheet: "CalamineSheet") -> bool:
    """Test for a numeric column that is neither a sample's property nor a feature's statistic."""
    for cells in zip_longest(*sheet.to_python(nrows=_PREVIEW_ROW_COUNT), fillvalue=""):
        is_number = [type(cell) in (int, float) for cell in cells]
        if 2 * sum(is_number) < sum(cell != "" for cell in cells) or not any(is_number):
            continue
        name = parse_name(str(cells[max(0, is_number.index(True) - 1)]))
        if not (is_sample_property(name.text) or (name.is_descriptive and name.is_statistic)):
            return True
    return False
