"""Read the sample design table."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ...imputation.errors import InputError
from ...imputation.sample_matching import get_design_role
from ..filesystem.streams import Location, open_input
from ..tables.delimited import DelimitedTable, Row, unescape_formula
from ..tables.number_parsing import parse_numbers

_MISSING_LABELS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")


def read_design(location: Location) -> pd.DataFrame:
    r"""Read a row for each sample: its id, then ``condition``, ``batch`` and any covariates.

    Parameters
    ----------
    location
        A path or an fsspec URL.

    Returns
    -------
    pandas.DataFrame
        Indexed by id. Numeric covariates are floats, and other columns strings. NA is NaN.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("design.csv", b"id,batch,age\ns1,1,40\ns2,2,NA")
    >>> read_design("memory://design.csv").to_dict("list")
    {'batch': ['1', '2'], 'age': [40.0, nan]}
    """
    with open_input(location) as data:
        table = DelimitedTable(data, is_text=True)
        header = _find_header(table)
        if not (rows := [row for row in table.iter_rows(header.line) if not row.is_comment]):
            raise InputError(f"no sample follows the header on line {header.line}")
        names = _get_column_names(header, rows)
        for row in rows:
            if row.width > len(names):
                raise InputError(f"line {row.line} has {row.width} cells; expected {len(names)}")
        cells = pd.DataFrame([map(unescape_formula, row.cells) for row in rows], dtype=object)
        cells = cells.reindex(columns=range(len(names))).fillna("")
        # Unnamed empty columns are margins, as in a workbook.
        id_index, *indices = (i for i, name in enumerate(names) if name or cells[i].any())
        if get_design_role(names[id_index]):
            raise InputError(f"the first column is {names[id_index]!r}; expected the sample ids")
        comma_hint = table.delimiter == ";"
        columns = {i: _parse_column(cells[i], names[i], rows, comma_hint) for i in indices}
    design = pd.DataFrame(columns, cells.index).set_axis([names[i] for i in indices], axis=1)
    return design.set_axis(pd.Index(cells[id_index], name="sample"))


def _find_header(table: DelimitedTable) -> Row:
    """Prefer a row that names a role, since a lone "batch" is otherwise taken for a title."""
    candidates = (row for row in reversed(table.head) if row.line <= table.header.line)
    return next((row for row in candidates if any(map(get_design_role, row.cells))), table.header)


def _get_column_names(header: Row, rows: list[Row]) -> list[str]:
    names = [unescape_formula(cell) for cell in header.cells[: header.width]]
    # R's write.table omits the header cell of the row names.
    lacks_index_name = all(len(row.cells) == len(header.cells) + 1 for row in rows)
    return ["", *names] if lacks_index_name and any(row.cells[-1] for row in rows) else names


def _parse_column(cells: pd.Series, name: str, rows: list[Row], comma_hint: bool) -> pd.Series:
    """Return floats for a numeric covariate, and otherwise strings."""
    strings = pa.array(cells.tolist(), pa.large_string())
    if get_design_role(name) or parse_numbers(strings, None).non_numeric.any():
        return cells.mask(cells.str.lower().isin(_MISSING_LABELS))
    values, _, limits = parse_numbers(
        strings, lambda index: f"line {rows[index].line}, column {name!r}", comma_hint=comma_hint
    )
    for limit in limits.values():  # A censored value such as ">89" is read as its limit.
        values = np.where(np.isfinite(limit), limit, values)
    return pd.Series(values)
