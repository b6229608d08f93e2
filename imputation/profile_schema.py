"""The labelled array of allele profiles, and the conventions for allele calls and columns."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from .adapters import make_type_error
from .errors import InputError, format_names
from .schema import as_labels, check_taxon_count, check_unique

PROFILE_DIMS = ("taxon", "locus")
MAX_LOCI, MAX_CALLS = 65_000, 200_000_000
ProfilesLike: TypeAlias = xr.DataArray | pd.DataFrame | np.ndarray

CHEWBBACA_CODE = re.compile(r"INF-\S+|P?LNF|PLOT[35]?|LOTSC|NIPH(EM)?|A[LS]M|PAMA")
_NUMBER = re.compile(r"(?:INF-)?\*?\+?([0-9]+)(?:[.,]0{1,2})?")
_HASH = re.compile(r"(?:INF-)?\*?([0-9a-fA-F]{16,})")
_MISSING_CALL = re.compile(
    rf"(?i){CHEWBBACA_CODE.pattern}|[-\u2212][0-9]+([.,]0+)?"
    r"|[-\u2013\u2014?.NXI]?|--|#?N/?A|<NA>|nan|null|none|missing|new|\? ?\(.*\)"
    # A novel or partial match has no identity, and several alleles have no single one.
    r"|~[0-9]+|[0-9]+\?|[0-9]+( ?; ?[0-9]+)+"
)
_METADATA_NAME = re.compile(
    r"(cg|wg|r|core|mlst)?st(id)?|sequencetype|(cg|wg|r)?mlst(st|v\d.*)?|cc|ct|e?bg|lincode.*"
    r"|(clonal|st)?complex(type)?|(hiercc)?hc\d+.*|hiercc.*|(sub)?lineage|(sub)?clade|cluster.*"
    r"|id|index|file(name)?|name|(sample|isolate|strain|genome|assembly|tax)(id|name)?|uberstrain"
    r"|(collection|isolation)?(date|year|month|week|day)|age(yr|mth)?|sex|country|region|source"
    r"|host|species|scheme|sero(var|type|group)|outbreak|group|batch|run|patient(id)?|barcode"
    r"|latitude|longitude|coverage|depth|[nl]50|contigs|length|(perc|percent|pct|num).*|missing.*"
    r"|unnamed\d+"
)
_GENE_SYMBOL = re.compile(r"[A-Za-z][a-z]{2}[A-Z]?'?")
_MIN_SYSTEMATIC_LOCI, _MIN_SYSTEMATIC_FRACTION = 30, 0.9
_INVALID, _FIRST_HASH = -1, -2  # Hashes count down from the latter, until they are numbered.


def as_profiles(table: ProfilesLike) -> xr.DataArray:
    """Return uint32 allele numbers on ``PROFILE_DIMS``, with 0 for a missing call.

    Columns that are not loci are dropped, and the attribute ``notes`` names them. Hashes that do
    not fit in 32 bits get numbers that the table does not use.
    """
    if isinstance(table, xr.DataArray) and set(table.dims) == set(PROFILE_DIMS):
        table = table.transpose(*PROFILE_DIMS)
        if table.dtype == np.uint32 and "notes" in table.attrs:  # validated, but maybe since sliced
            _check_labels(table.indexes["taxon"], table.indexes["locus"])
            return table
        table = table.to_pandas()
    if isinstance(table, np.ndarray) and table.ndim == 2:
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame):
        raise make_type_error(
            table, "a DataFrame of isolates by loci, or a result of read_profiles"
        )
    taxa, names = as_labels(table.index.tolist()), as_labels(table.columns.tolist())
    check_profile_size(*table.shape)
    numbers = _parse_calls(table)
    is_locus = ~find_metadata_columns(names.tolist())
    is_text = is_locus & (2 * (numbers == _INVALID).sum(axis=1) > (numbers != 0).sum(axis=1))
    for column in np.flatnonzero(is_text):  # Numbers may be alleles that a spreadsheet reformatted.
        is_text[column] = (
            pd.to_numeric(table.iloc[:, column].astype(str), "coerce").isna().mean() > 0.5
        )
    # Between two loci, such a column is more probably a locus with a call that is not understood.
    loci = np.flatnonzero(is_locus & ~is_text)
    is_locus[: min(loci, default=0)] = is_locus[max(loci, default=-1) + 1 :] = False
    _check_labels(taxa, names[is_locus])
    if len(invalid := np.argwhere((numbers == _INVALID) & is_locus[:, None])):
        column, row = invalid[0]
        raise InputError(
            f"isolate {taxa[row]!r}, column {names[column]!r}: {str(table.iat[row, column])!r} is "
            "neither an allele number nor a code for a missing call; if the column is not a locus, "
            "start its name with #"
        )
    ignored = f"Ignored the columns that are not loci: {format_names(names[~is_locus], 20)}."
    coords = {"taxon": taxa, "locus": names[is_locus]}
    attrs = {"notes": [] if is_locus.all() else [ignored]}
    return xr.DataArray(_assign_hash_numbers(numbers[is_locus]), coords, PROFILE_DIMS, attrs=attrs)


def check_profile_size(taxon_count: int, locus_count: int) -> None:
    check_taxon_count(taxon_count)
    size = f"{taxon_count:,} isolates by {locus_count:,} loci"
    if not taxon_count or not locus_count:
        raise InputError(f"the profile table is empty: {size}")
    if locus_count > MAX_LOCI or taxon_count * locus_count > MAX_CALLS:
        raise InputError(f"{size} exceed the limit of {MAX_LOCI:,} loci and {MAX_CALLS:,} calls")


def is_allele_call(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _HASH, _MISSING_CALL))


def normalise_column_name(name: str) -> str:
    """Drop case, punctuation and a suffix in parentheses, as in ``ST (MLST)``."""
    return re.sub(r"\(.*|[\W_]", "", name).lower()


def find_metadata_columns(names: Sequence[str]) -> np.ndarray:
    """Mark the columns whose names show that they are not loci."""
    normalised = list(map(normalise_column_name, names))
    is_metadata = np.array(
        [
            name.startswith("#") or not key or bool(_METADATA_NAME.fullmatch(key))
            for name, key in zip(names, normalised, strict=True)
        ],
        bool,
    )
    # Locus tags have digits. Before the first or after the last, only a gene symbol is a locus.
    tags = np.flatnonzero(np.array([bool(re.search(r"\d", x)) for x in normalised]) & ~is_metadata)
    if len(tags) >= max(_MIN_SYSTEMATIC_LOCI, _MIN_SYSTEMATIC_FRACTION * (~is_metadata).sum()):
        for column in (*range(tags[0]), *range(tags[-1] + 1, len(names))):
            is_metadata[column] |= not _GENE_SYMBOL.fullmatch(names[column])
    return is_metadata


def _check_labels(taxa: pd.Index, loci: pd.Index) -> None:
    check_profile_size(len(taxa), len(loci))
    check_unique("isolates", taxa)
    check_unique("loci", loci)


def _parse_calls(table: pd.DataFrame) -> np.ndarray:
    """Return columns by rows: an allele number, 0, ``_INVALID``, or a hash's negative code."""
    if all(isinstance(x, np.dtype) and x.kind in "iu" for x in set(table.dtypes)):
        integers = table.to_numpy().T
        if integers.max() < 2**32:
            return np.maximum(integers, 0).astype(np.int64, copy=False)
    numbers, hashes = np.empty(table.shape[::-1], np.int64), dict[str, int]()
    parsed = dict[object, int]()

    def parse_call(cell: object) -> int:
        text = str(cell).strip()
        if (match := _NUMBER.fullmatch(text)) and len(match[1]) < 11 and int(match[1]) < 2**32:
            return int(match[1])
        if match := match or _HASH.fullmatch(text):
            return hashes.setdefault(match[1].lower(), _FIRST_HASH - len(hashes))
        return 0 if _MISSING_CALL.fullmatch(text) and not text.startswith("INF-") else _INVALID

    for row, (_, column) in zip(numbers, table.items(), strict=True):
        indices, distinct = column.factorize()
        cells = distinct.to_numpy(object).tolist()
        parsed.update((cell, parse_call(cell)) for cell in cells if cell not in parsed)
        row[:] = np.array([*map(parsed.__getitem__, cells), 0])[indices]  # NaN has the index -1.
    return numbers


def _assign_hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Transpose ``numbers``, after giving each locus's hashes its lowest unused numbers."""
    for row in (row for row in numbers if row.min() < 0):
        indices, distinct = pd.factorize(row[row < 0])
        row[row < 0] = np.setdiff1d(np.arange(1, len(row) + 1), row)[: len(distinct)][indices]
    return np.ascontiguousarray(numbers.astype(np.uint32).T)
