"""Read a table of allele profiles, with a row for each isolate and a column for each locus."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from ...imputation.errors import InputError
from ...imputation.profile_schema import (
    CHEWBBACA_CODE,
    as_profiles,
    check_profile_size,
    find_metadata_columns,
    is_allele_call,
    normalise_column_name,
)
from ...imputation.sample_matching import normalise_name
from ..filesystem.streams import Location, open_input
from ..tables.delimited import DelimitedTable, Row, unescape_formula

FORMAT = "profiles"
_PREVIEW_BYTES, _PREVIEW_ROW_COUNT = 2**21, 20
_MIN_LOCI, _MIN_UNMARKED_LOCI = 5, 50  # for detection, with and without a program's column names
_NAME_COLUMN = re.compile(r"file(name)?|name|(sample|isolate|strain|genome)(id|name)?|id")
_MIN_HASH_LENGTH = 12  # mean, over distinct calls
_PROGRAM_NAME_COLUMNS = "FILE", "#FILE", "#Name"
_TYPE_COLUMN = re.compile(r"(cg|wg|r)?st(id)?|complextype|hc\d+")
_MLST_CALL = re.compile(r"([^\s()]+)\(([-~?,0-9]+)\)")


def read_profiles(location: Location) -> xr.DataArray:
    r"""Read allele profiles, as chewBBACA, EnteroBase, GrapeTree, BIGSdb or mlst write them.

    Parameters
    ----------
    location
        The path or fsspec URL of delimited text or a workbook.

    Returns
    -------
    xarray.DataArray
        Allele numbers on ``(taxon, locus)``, with 0 for a missing call. The attribute ``notes``
        says which columns were read as loci, and which were ignored.

    Examples
    --------
    >>> import fsspec
    >>> text = b"FILE\tlocus1\tlocus2\na\t1\tINF-7\nb\tLNF\t7\n"
    >>> fsspec.filesystem("memory").pipe("alleles.tsv", text)
    >>> read_profiles("memory://alleles.tsv").values.tolist()
    [[1, 7], [0, 7]]
    """
    with open_input(location) as data:
        return parse_profiles(data)


def detect_profiles(data: bytes) -> bool:
    """Test the first rows for allele profiles. Raise if they could also be distances."""
    is_plain_text = not data.startswith((b"PK", b"\xd0\xcf")) and b"\0" not in data[:1024]
    end = max(data.rfind(x, 0, _PREVIEW_BYTES) for x in (b"\n", b"\r")) + 1
    try:
        is_cut = is_plain_text and end and len(data) > _PREVIEW_BYTES
        table = DelimitedTable(data[:end] if is_cut else data)
        header, rows = _read_head(table)
    except InputError:
        return False
    names, name_column = header.cells, _find_name_column(header.cells)
    if _is_mlst_output(rows):
        return True
    is_locus = ~find_metadata_columns(names)
    is_locus[name_column] = False
    columns = zip(*(row.get_cells(np.flatnonzero(is_locus)) for row in rows), strict=True)
    calls = [set(cells) for cells in columns if 2 * sum(map(is_allele_call, cells)) > len(cells)]
    if 2 * len(calls) <= is_locus.sum() or _has_distance_layout(names, rows, name_column):
        return False
    cells = set().union(*calls)
    if len(calls) > 2 and any(map(CHEWBBACA_CODE.fullmatch, cells)):
        return True
    if len(calls) < _MIN_LOCI or _is_headerless(names):
        return False
    if names[name_column] in _PROGRAM_NAME_COLUMNS or any(map(_is_type_column, names)):
        return True
    if len(calls) < _MIN_UNMARKED_LOCI and not is_allele_call(rows[0].get_cells([1])[0]):
        return False  # a pair table with several counts
    if sum(map(len, cells)) > _MIN_HASH_LENGTH * len(cells):
        return True
    raise InputError(
        f"the rows and columns have different names, as {rows[0].cells[name_column]!r} and "
        f"{names[-1]!r}, so this is not a square distance matrix; if the columns are loci with "
        f"allele numbers, give --format {FORMAT}"
    )


def parse_profiles(data: bytes) -> xr.DataArray:
    table = DelimitedTable(data)
    header, rows = _read_head(table)
    names, name_column = header.cells, _find_name_column(header.cells)
    check_profile_size(1, len(names))
    if _is_headerless(names) and names[0] not in _PROGRAM_NAME_COLUMNS:
        raise InputError(
            f"line {header.line} has allele calls; expected a header that names the loci "
            "(if their names are numbers, name the first column FILE)"
        )
    columns = _read_columns(table, header)
    taxa = [unescape_formula(name.strip()) for name in columns[name_column].to_pylist()]
    if "" in taxa:
        raise InputError(f"row {taxa.index('') + 1} has no name in column {names[name_column]!r}")
    if taxa[-1].lower() in ("total", "sum"):
        raise InputError(f"the last row is named {taxa[-1]!r}; expected only isolates")
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), copy=False)
    if _is_mlst_output(rows):
        frame = _unwrap_mlst_calls(frame, names)
    elif names[1:3] == ["SCHEME", "ST"]:  # mlst --legacy
        frame = _mask_multiple_alleles(frame)
    frame = frame.set_axis(taxa).set_axis(names, axis=1)
    profiles = as_profiles(frame.iloc[:, np.arange(len(names)) != name_column])
    first, last = profiles["locus"].values[[0, -1]]
    note = (
        f"The isolates are named in column {name_column + 1}; loci run from {first!r} to {last!r}."
    )
    notes = [note, *profiles.attrs["notes"]]
    return profiles.assign_attrs(format=f"allele profiles ({table.format_name})", notes=notes)


def _read_head(table: DelimitedTable) -> tuple[Row, list[Row]]:
    """Return the header, with a name for each column, and the first rows below it."""
    rows = [row for row in table.head if not row.is_comment]
    if _is_mlst_output(rows[:1]):
        loci = [cell.partition("(")[0] for cell in rows[0].cells[3 : rows[0].width]]
        return Row(rows[0].line - 1, ["FILE", "SCHEME", "ST", *loci]), rows
    header = table.header
    rows = table.read_first_rows(header.line, _PREVIEW_ROW_COUNT)
    if not (rows := [row for row in rows if not row.is_comment]):
        raise InputError(f"line {header.line} is the only row; expected a row for each isolate")
    names = header.cells
    if all(len(row.cells) == len(names) + 1 for row in rows) and any(x.cells[-1] for x in rows):
        names = ["", *names]  # R omits the header cell of the row names.
    return Row(header.line, names), rows


def _is_headerless(names: list[str]) -> bool:
    return 2 * sum(map(is_allele_call, filter(None, names[1:]))) > len(names)


def _is_type_column(name: str) -> bool:
    return bool(_TYPE_COLUMN.fullmatch(normalise_column_name(name)))


def _find_name_column(names: list[str]) -> int:
    """Return a program's name column, or the first, unless that is a statistic or unnamed."""
    if marked := [index for index, name in enumerate(names) if name in _PROGRAM_NAME_COLUMNS]:
        return marked[0]
    keys = [normalise_column_name(name) for name in names[:10]]
    is_statistic = not keys[0] or keys[0].startswith(("perc", "missing"))
    candidates = (index for index, key in enumerate(keys) if _NAME_COLUMN.fullmatch(key))
    return next(candidates, 0) if is_statistic else 0


def _has_distance_layout(names: list[str], rows: list[Row], name_column: int) -> bool:
    """Test for a zero diagonal, a row named like a column, a triangle, pairs or Mash's table."""
    taxa = [normalise_name(row.get_cells([name_column])[0]) for row in rows]
    widths = [len(row.cells) for row in rows]
    diagonals = ([row.get_cells([i + shift])[0] for i, row in enumerate(rows)] for shift in (0, 1))
    return (
        (len(rows) > 2 and any(not "".join(cells).strip("0.,-") for cells in diagonals))
        or not set(filter(None, taxa)).isdisjoint(map(normalise_name, names[1:]))
        or 2 * widths.count(len(names)) < len(rows)
        or (len(set(taxa)) < len(taxa) and len(names) < _MIN_UNMARKED_LOCI)
        or names[0].lower() == "#query"
    )


def _read_columns(table: DelimitedTable, header: Row) -> list[pa.ChunkedArray]:
    width = len(header.cells)
    try:
        columns = table.read_columns(header.line, width, dict.fromkeys(range(width), pa.string()))
        if "" not in columns[0].to_pylist():
            return columns.columns
    except pa.ArrowInvalid:
        pass
    # The slow path skips empty rows and comments, and names the line of an irregular row.
    rows = table.iter_data_rows(header.line, header.width, width)
    columns = zip(*(row.get_cells(range(width)) for row in rows), strict=True)
    return [pa.chunked_array([cells], pa.string()) for cells in columns]


def _is_mlst_output(rows: list[Row]) -> bool:
    """Test for mlst's default layout: a file, a scheme, an ST, then calls such as ``adk(3)``."""
    calls = rows[0].cells[3 : rows[0].width] if rows else []
    return bool(calls) and all(map(_MLST_CALL.fullmatch, calls))


def _unwrap_mlst_calls(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if len(schemes := frame[1].unique()) > 1:
        raise InputError(f"the isolates have different schemes: {schemes[0]!r} and {schemes[1]!r}")
    for column, locus in enumerate(names[3:], 3):
        frame[column] = frame[column].str.removeprefix(f"{locus}(").str.removesuffix(")")
    return _mask_multiple_alleles(frame)


def _mask_multiple_alleles(frame: pd.DataFrame) -> pd.DataFrame:
    """mlst writes ``1,2``. In other tables the comma could be a thousands separator."""
    return frame.astype(object).replace(r"^[~?0-9]+(,[~?0-9]+)+$", "-", regex=True)
