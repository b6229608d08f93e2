"""Pivoting a long table, which has a row for each feature and sample."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....imputation.errors import InputError
from ....imputation.schema import check_layer_size
from ...tables.delimited import DelimitedTable, is_missing, unescape_formula
from ...tables.keys import LongRoles, combine_codes, find_long_roles, is_determined_by
from ...tables.number_parsing import ParsedNumbers, check_numeric, is_numeric, parse_numbers
from ...tables.orientation import FIXED_BY_FORMAT, infer_orientation
from ...tables.preview import Preview
from ...tables.roles import Constraints, remove_directories
from .raw_layer import Annotations, RawLayer, mask_sentinels
from .settings import LayerSettings, match_columns
from .source_text import SourceText

_MAX_LISTED_CONFLICTS = 5


class LongSource(Protocol):
    """A table's columns as text, a chunk of rows at a time."""

    has_decimal_commas: bool
    is_partial: bool  # whether more chunks follow the first

    @property
    def first_chunk(self) -> list[pa.Array]:
        """Every column of the first chunk."""

    def iter_later_chunks(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]: ...


class TextSource:
    def __init__(
        self, table: DelimitedTable, later_tables: Iterator[DelimitedTable], after: int, width: int
    ) -> None:
        self._table, self._after, self._width = table, after, width
        self.has_decimal_commas = table.delimiter == ";"
        second = next(later_tables, None)
        self.is_partial = second is not None
        self.later_tables = later_tables if second is None else chain(iter([second]), later_tables)

    @cached_property
    def first_chunk(self) -> list[pa.Array]:
        return self._read_columns(self._table, self._after, range(self._width))

    def iter_later_chunks(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        return (self._read_columns(x, x.line_offset, columns) for x in self.later_tables)

    def _read_columns(
        self, table: DelimitedTable, after: int, columns: Sequence[int]
    ) -> list[pa.Array]:
        return [x.combine_chunks() for x in table.read_text_columns(after, columns, self._width)[0]]


class _EncodedColumn(NamedTuple):
    codes: np.ndarray  # for each row, an index into ``levels``
    levels: pa.Array

    def select_rows(self, rows: np.ndarray) -> "_EncodedColumn":
        codes, level_indices = pd.factorize(self.codes[rows])
        return _EncodedColumn(codes, self.levels.take(level_indices))

    def get_cells(self, rows: np.ndarray) -> list[str]:
        return list(map(unescape_formula, self.levels.take(self.codes[rows]).to_pylist()))


_Columns = dict[int, _EncodedColumn]


def read_long_table(
    source: LongSource,
    preview: Preview,
    constraints: Constraints,
    settings: LayerSettings,
    format_name: str,
    missing: Sequence[str],
) -> RawLayer | None:
    """Return the pivoted table, or None if the table is wide."""
    names = preview.column_names
    keys = match_columns("keys", settings.keys, names)
    if len(keys) == 1:
        raise InputError(f"keys must name a feature and a sample column; got {settings.keys!r}")

    def get_codes(column: int) -> np.ndarray:
        return _encode_column([source.first_chunk[column]]).codes

    roles = find_long_roles(preview, constraints, keys, get_codes, source.is_partial)
    if roles is None:
        return None
    if roles.value in (*roles.features, roles.sample):
        raise InputError(f"{names[roles.value]!r} cannot be both a key and the column of values")
    columns = _remove_unkeyed_rows(_read_columns(source, roles), roles, names)
    value_column, value_name = columns.pop(roles.value), names[roles.value]
    features, samples = _get_key_codes(columns, roles)
    feature_rows, sample_rows = (np.unique(x, return_index=True)[1] for x in (features, samples))
    key_cells = [columns[n].get_cells(feature_rows) for n in roles.features]
    feature_names = list(map("_".join, zip(*key_cells, strict=True)))
    sample_names = remove_directories(columns[roles.sample].get_cells(sample_rows))
    shape = len(feature_names), len(sample_names)
    check_layer_size(*sorted(shape, reverse=True))

    def describe_key(row: int) -> str:
        return f"{feature_names[features[row]]!r} in {sample_names[samples[row]]!r}"

    def describe_level(code: int) -> str:
        return f"{value_name} of {describe_key(int((value_column.codes == code).argmax()))}"

    sentinels = [x for x in missing if not is_numeric(x)]
    levels = value_column.levels
    parsed = parse_numbers(levels, describe_level, sentinels, comma_hint=source.has_decimal_commas)
    hint = "; correct it, or set `missing` to it"
    check_numeric(levels, parsed.non_numeric, describe_level, hint)
    mask_sentinels(parsed.values, missing)
    flat_indices = features * shape[1] + samples
    codes, conflicts = _pivot_codes(flat_indices, value_column.codes, parsed, shape)
    key_names = [names[n] for n in (*roles.features, roles.sample)]
    if len(conflicts):
        examples = ", ".join(map(describe_key, conflicts[:_MAX_LISTED_CONFLICTS]))
        raise InputError(
            f"{len(conflicts):,} keys of {' and '.join(key_names)} are repeated with different "
            f"values of {value_name}: {examples}; remove the repeats, or set `keys` to "
            "the columns that identify a feature and then the sample"
        )

    def extract_annotations(key: np.ndarray, rows: np.ndarray) -> Annotations:
        selected = [n for n, x in columns.items() if names[n] and is_determined_by(x.codes, key)]
        return [(names[n], columns.pop(n).get_cells(rows)) for n in selected]

    for key in (*roles.features, roles.sample):
        del columns[key]
    values = np.append(parsed.values, np.nan)[codes]
    orientation = FIXED_BY_FORMAT
    if not roles.is_oriented:
        orientation = infer_orientation(
            "", feature_names, sample_names, values[:200], row_count=shape[0]
        )
    return RawLayer(
        f"long {format_name} ({value_name} by {' and '.join(key_names)})",
        "_".join(key_names[:-1]),
        feature_names,
        sample_names,
        values,
        orientation,
        extract_annotations(features, feature_rows),
        extract_annotations(samples, sample_rows),
        limits={name: np.append(x, np.nan)[codes] for name, x in parsed.limits.items()},
        source_text=_pivot_source_text(levels, parsed, codes),
    )


def _encode_column(chunks: Sequence[pa.Array]) -> _EncodedColumn:
    encoded = pa.chunked_array([pc.dictionary_encode(x) for x in chunks]).combine_chunks()
    return _EncodedColumn(encoded.indices.to_numpy(), encoded.dictionary)


def _get_key_codes(columns: _Columns, roles: LongRoles) -> tuple[np.ndarray, np.ndarray]:
    return combine_codes(*(columns[n].codes for n in roles.features)), columns[roles.sample].codes


def _read_columns(source: LongSource, roles: LongRoles) -> _Columns:
    """Read the keys, the values, and the columns that may describe a feature or a sample."""
    first = {n: _encode_column([cells]) for n, cells in enumerate(source.first_chunk)}
    if not len(first[0].codes):
        raise InputError("the table has no rows")
    keys = _get_key_codes(first, roles)
    indices = [n for n in first if any(is_determined_by(first[n].codes, key) for key in keys)]
    indices = sorted({*indices, *roles.features, roles.value})
    chunks = [[source.first_chunk[n].dictionary_encode() for n in indices]]
    chunks += ([x.dictionary_encode() for x in y] for y in source.iter_later_chunks(indices))
    return dict(zip(indices, map(_encode_column, zip(*chunks, strict=True)), strict=True))


def _remove_unkeyed_rows(columns: _Columns, roles: LongRoles, names: Sequence[str]) -> _Columns:
    """Remove rows that lack a feature or a sample, such as a footer. They must have no value."""
    for key in (roles.features[0], roles.sample):
        is_unkeyed = columns[key].codes == pc.index(columns[key].levels, "").as_py()
        if not is_unkeyed.any():
            continue
        cells = columns[roles.value].get_cells(np.flatnonzero(is_unkeyed))
        if is_unkeyed.all() or not all(map(is_missing, cells)):
            raise InputError(
                f"{names[key]!r} is empty in {len(cells):,} rows, which hold values of "
                f"{names[roles.value]!r}; add the keys, or remove those rows"
            )
        rows = np.flatnonzero(~is_unkeyed)
        columns = {n: column.select_rows(rows) for n, column in columns.items()}
    return columns


def _pivot_codes(
    flat_indices: np.ndarray, codes: np.ndarray, parsed: ParsedNumbers, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's value code, -1 if absent, and a row for each key with several values."""
    rows = np.flatnonzero((~np.isnan(parsed.values) | parsed.get_censored_mask())[codes])
    cells, row_codes = flat_indices[rows], codes[rows]
    pivoted = np.full(shape[0] * shape[1], -1, np.int32)
    pivoted[cells] = row_codes
    stored = pivoted[cells]
    differs = (stored != row_codes) & (parsed.values[stored] != parsed.values[row_codes])
    conflicts = rows[differs][np.unique(cells[differs], return_index=True)[1]]
    return pivoted.reshape(shape), conflicts


def _pivot_source_text(levels: pa.Array, parsed: ParsedNumbers, codes: np.ndarray) -> SourceText:
    by_level = SourceText.from_cells(levels, parsed.reshape(len(levels), 1), np.ones(1, bool))
    rows, columns = np.nonzero(np.isin(codes, by_level.rows))
    texts = by_level.texts[np.searchsorted(by_level.rows, codes[rows, columns])]
    return SourceText(rows, columns, texts)
