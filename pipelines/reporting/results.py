"""The result of a job's analysis, and its encoding in the store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite, isnan
from typing import Any, TypedDict
from urllib.parse import quote

import pandas as pd
import xarray as xr

from ...storage.formats import writers

Summary = dict[str, Any]  # a JSON object in summary.json; docs/outputs.md lists the keys
TABLE_COLUMNS = "table_columns"  # the attribute of a group that is a table; Zarr keeps no order
_MAX_REPORT_ROWS = 300


class ReportTable(TypedDict):
    caption: str
    columns: list[str]
    rows: list[list[object]]  # at most ``_MAX_REPORT_ROWS``
    row_count: int


class ReportText(TypedDict):
    """The store's root attribute ``report``."""

    inputs: list[str]
    findings: list[str]
    warnings: list[str]
    leading_warnings: list[str]
    tables: list[ReportTable]
    leading_tables: list[str]
    methods_text: str


@dataclass(frozen=True)
class JobResult:
    """Each analysis returns one, and ``+`` concatenates them."""

    summary: Summary = field(default_factory=dict)
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of the report, by caption
    groups: Mapping[str, xr.Dataset] = field(default_factory=dict)  # of the store
    methods_text: str = ""
    leading_warnings: Sequence[str] = ()  # the ``warnings`` that the report puts before findings
    leading_tables: Sequence[str] = ()  # the captions of the ``tables`` that precede the figures

    def __add__(self, other: "JobResult") -> "JobResult":
        return JobResult(
            self.summary | other.summary,
            [*self.findings, *other.findings],
            [*self.warnings, *other.warnings],
            {**self.tables, **other.tables},
            {**self.groups, **other.groups},
            self.methods_text + other.methods_text,
            [*self.leading_warnings, *other.leading_warnings],
            [*self.leading_tables, *other.leading_tables],
        )

    def to_report(self, inputs: list[str]) -> ReportText:
        return ReportText(
            inputs=inputs,
            findings=list(self.findings),
            warnings=list(self.warnings),
            leading_warnings=list(self.leading_warnings),
            tables=[_encode_table(name, x) for name, x in self.tables.items() if not x.empty],
            leading_tables=list(self.leading_tables),
            methods_text=self.methods_text,
        )


def to_group(table: pd.DataFrame, dimension: str) -> xr.Dataset:
    """The group NAME can be exported as ``NAME.tsv``."""
    variables = {_to_key(name): (dimension, column.to_numpy()) for name, column in table.items()}
    return xr.Dataset(variables, attrs={TABLE_COLUMNS: list(table)})


def to_table(group: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    return pd.DataFrame({name: group[_to_key(name)].values for name in group.attrs[TABLE_COLUMNS]})


def format_table(group: xr.Dataset | xr.DataTree) -> Iterator[bytes]:
    yield from writers.format_delimited(to_table(group))


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """
    >>> format_count(1, "gene"), format_count(1200, "taxon", "taxa")
    ('1 gene', '1,200 taxa')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _to_key(column: str) -> str:
    """A column that is named after a user's label may have characters that a path cannot."""
    return column if column.isascii() and re.fullmatch(r"[\w -]+", column) else quote(column, "")


def _encode_table(caption: str, table: pd.DataFrame) -> ReportTable:
    def encode_cell(cell: object) -> object:  # JSON has no NaN or infinity.
        if isinstance(cell, float) and not isfinite(cell):
            return None if isnan(cell) else str(cell)
        return cell

    records = table.head(_MAX_REPORT_ROWS).to_dict("split")["data"]
    rows = [list(map(encode_cell, record)) for record in records]
    return ReportTable(caption=caption, columns=list(table), rows=rows, row_count=len(table))
