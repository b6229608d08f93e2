"""The sparse form of a distance matrix, its validation, and its conversion to the dense form.

It is a Dataset with the coordinate ``taxon`` and these variables on the dimension ``pair``:

- ``pair_taxon`` > ``pair_taxon_b``: int32 indices, sorted and unique as pairs;
- ``pair_distance``: NaN for a listed pair without a value;
- ``pair_reason``: its ``MissingReason``.

The attribute ``unlisted_reason`` is the reason of every other pair. A search of queries against
references also has ``is_query`` and ``is_reference`` on ``taxon``: an unlisted pair that is not
a query with a reference was not compared.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeGuard, Union

import numpy as np
import pandas as pd
import xarray as xr

from . import registry
from .adapters import is_instance
from .chunks import iter_chunks
from .errors import InputError
from .matrix_cells import PairCells, index_entries
from .schema import (
    PAIR,
    MissingReason,
    TableLike,
    as_distances,
    as_labels,
    check_taxon_count,
    check_unique,
    get_flag_attributes,
    validate_distances,
)

if TYPE_CHECKING:
    from scipy.sparse import sparray

PAIR_VARIABLES = ("pair_taxon", "pair_taxon_b", "pair_distance", "pair_reason")
SEARCH_VARIABLES = ("is_query", "is_reference")
PairsLike = Union[TableLike, "sparray"]


def is_pair_dataset(value: object) -> TypeGuard[xr.Dataset]:
    return isinstance(value, xr.Dataset) and "pair_distance" in value


def is_sparse_input(table: object) -> bool:
    """Test for a pair Dataset, a SciPy sparse matrix, or a DataFrame of two names and a value."""
    if isinstance(table, pd.DataFrame):
        if table.shape[1] != 3 or len(table) != 3:
            return table.shape[1] == 3
        has_names = pd.api.types.is_string_dtype(table.iloc[:, 0])
        return has_names or set(map(str, table.index)) != set(map(str, table.columns))
    is_scipy = any(is_instance(table, "scipy.sparse", name) for name in ("sparray", "spmatrix"))
    return is_scipy or is_pair_dataset(table)


def as_pairs(table: PairsLike) -> xr.Dataset:
    """Validate distances, and return them in the sparse form.

    ``table`` is a pair Dataset, a DataFrame of two taxon columns and a distance column, a SciPy
    sparse matrix, whose stored entries are the observed ones, or any input of ``as_distances``.
    The rules for values are those of ``as_distances``.
    """
    if not is_sparse_input(table):
        return compress_matrix(as_distances(table))
    if is_pair_dataset(table):
        return _validate_dataset(table)
    if isinstance(table, pd.DataFrame):
        return _merge_entries(*_unpack_frame(table), table.attrs)
    return _merge_entries(*_unpack_scipy_matrix(table), {})


def build_pairs(
    taxa: Iterable[object],
    first: np.ndarray,
    second: np.ndarray,
    distance: np.ndarray,
    reason: np.ndarray,
    attrs: Mapping[Any, object],
) -> xr.Dataset:
    """Label valid arrays. Of ``attrs``, keep ``units``, ``cutoff`` and ``unlisted_reason``."""
    dtypes = np.int32, np.int32, np.float64, np.int8
    arrays = zip(PAIR_VARIABLES, (first, second, distance, reason), dtypes, strict=True)
    selected: dict[str, Any] = {x: attrs[x] for x in ("units", "cutoff") if attrs.get(x)}
    selected["unlisted_reason"] = np.asarray(
        attrs.get("unlisted_reason", MissingReason.MISSING), int
    ).item()
    variables = {name: ("pair", np.asarray(array, dtype)) for name, array, dtype in arrays}
    pairs = xr.Dataset(variables, {"taxon": as_labels(taxa)}, selected)
    pairs["pair_reason"].attrs = get_flag_attributes(MissingReason)
    return pairs


def get_unlisted_reasons(pairs: xr.Dataset, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the reason that each pair has if it is not listed. The index arrays broadcast."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    reason = np.full(shape, pairs.attrs["unlisted_reason"], np.int8)
    if "is_query" in pairs:
        query, reference = (pairs[name].values for name in SEARCH_VARIABLES)
        is_compared = (query[first] & reference[second]) | (reference[first] & query[second])
        reason[~is_compared] = MissingReason.NOT_COMPARED
    return reason


def expand_pairs(pairs: xr.Dataset) -> xr.DataArray:
    """Return a result of ``as_pairs`` in the form of ``as_distances``, with its attributes."""
    check_taxon_count(count := pairs.sizes["taxon"])
    first, second, distance, listed_reason = (pairs[name].values for name in PAIR_VARIABLES)
    indices = np.arange(count)
    values = np.full((count, count), np.nan)
    reason = get_unlisted_reasons(pairs, indices[:, None], indices)
    lower, upper = first * np.int64(count) + second, second * np.int64(count) + first
    for matrix, listed in ((values, distance), (reason, listed_reason)):
        matrix.ravel()[lower] = matrix.ravel()[upper] = listed
        np.fill_diagonal(matrix, 0)
    coords: dict[str, object] = dict.fromkeys(PAIR, as_labels(pairs["taxon"].values))
    coords["reason"] = PAIR, reason, get_flag_attributes(MissingReason)
    attrs = {name: value for name, value in pairs.attrs.items() if name != "unlisted_reason"}
    return xr.DataArray(values, coords, PAIR, "distance", attrs)


def compress_matrix(matrix: xr.DataArray) -> xr.Dataset:
    """Invert ``expand_pairs``. The pairs with the most frequent missing reason are not listed."""
    values, reason, indices = matrix.values, matrix["reason"].values, np.arange(len(matrix))
    counts = np.zeros(len(MissingReason), int)
    for rows in iter_chunks(values.shape):
        counts[1:] += [np.count_nonzero(reason[rows] == x) for x in range(1, len(counts))]
    unlisted = 1 + int(counts[1:].argmax())
    pair_count, end = (values.size - len(values) - counts[unlisted]) // 2, 0
    sources = indices[:, None].astype(np.int32), indices.astype(np.int32), values, reason
    arrays = [np.empty(pair_count, source.dtype) for source in sources]
    for rows in iter_chunks(values.shape):
        tile = rows, slice(rows.stop)
        is_listed = (reason[tile] != unlisted) & (indices[: rows.stop] < indices[rows, None])
        start, end = end, end + int(is_listed.sum())
        for array, source in zip(arrays, sources, strict=True):
            array[start:end] = np.broadcast_to(source, values.shape)[tile][is_listed]
    first, second, distance, listed_reason = arrays
    attrs = matrix.attrs | {"unlisted_reason": unlisted}
    return build_pairs(matrix["taxon"].values, first, second, distance, listed_reason, attrs)


def collect_entries(
    taxa: pd.Index,
    rows: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    describe_entry: Callable[[int], str],
) -> tuple[PairCells, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the entries' cells, their array of values, and each entry's position in it.

    Of repeated entries the last is used, and the others must be within 1% of it.
    """
    check_sharded_taxon_count(len(taxa))
    cells, positions = index_entries(rows, columns, len(taxa))
    values = np.full((2, len(cells.first)), np.nan)
    values[positions] = entries
    values[1, cells.diagonal_pairs] = values[0, cells.diagonal_pairs]
    stored = values[positions]
    changed = np.flatnonzero(stored != entries)
    if len(
        conflicts := changed[~np.isclose(stored[changed], entries[changed], 0.01, equal_nan=True)]
    ):
        k = int(conflicts[0])
        pair = f"{taxa[rows[k]]!r} to {taxa[columns[k]]!r}"
        raise InputError(f"{describe_entry(k)}: {pair} has a different value on a later line")
    return cells, values, positions


def validate_pairs(
    taxa: pd.Index,
    cells: PairCells,
    values: np.ndarray,
    reason: np.ndarray,
    attrs: Mapping[Any, object],
) -> xr.Dataset:
    """Apply the rules of ``as_distances`` to arrays on ``cells``, and return the pair Dataset."""
    values, reason = validate_distances(values, reason.clip(MissingReason.MISSING), taxa, cells)
    arrays, is_pair = (cells.first, cells.second, values[0], reason[0]), cells.first != cells.second
    first, second, distance, reason = (array[is_pair] for array in arrays)
    return build_pairs(taxa, first, second, distance, reason, attrs)


def check_sharded_taxon_count(count: int) -> None:
    if count > registry.MAX_SHARDED_TAXA:
        raise InputError(f"{count:,} taxa are past the limit of {registry.MAX_SHARDED_TAXA:,}")


def _merge_entries(
    taxa: pd.Index,
    rows: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    attrs: Mapping[Any, object],
    entry_reasons: np.ndarray | int = 0,
) -> xr.Dataset:
    cells, values, positions = collect_entries(taxa, rows, columns, entries, "entry {}".format)
    reason = np.zeros(values.shape, np.int8)
    reason[positions] = entry_reasons
    return validate_pairs(taxa, cells, values, reason, attrs)


def _validate_dataset(pairs: xr.Dataset) -> xr.Dataset:
    """The arrays are not copied if they need no change."""
    if absent := [name for name in ("taxon", *PAIR_VARIABLES[:2]) if name not in pairs]:
        raise InputError(f"a pair Dataset needs the variable {absent[0]!r}")
    check_unique("taxa", taxa := as_labels(pairs["taxon"].values))
    check_sharded_taxon_count(len(taxa))
    first, second = (pairs[name].values for name in PAIR_VARIABLES[:2])
    for name, x in zip(PAIR_VARIABLES, (first, second), strict=False):
        if x.dtype.kind not in "iu" or x.min(initial=0) < 0 or x.max(initial=0) >= len(taxa):
            raise InputError(f"{name} must contain integer indices below the {len(taxa):,} taxa")
    distance = np.asarray(pairs["pair_distance"].values, float)
    reason = pairs["pair_reason"].values if "pair_reason" in pairs else np.isnan(distance)
    is_tied = first[1:] == first[:-1]
    if (
        (first > second).all()
        and ((first[1:] > first[:-1]) | (is_tied & (second[1:] > second[:-1]))).all()
        and np.array_equal(reason == 0, (distance >= 0) & (distance < np.inf))
        and np.array_equal(reason != 0, np.isnan(distance))
    ):
        result = build_pairs(taxa, first, second, distance, reason, pairs.attrs)
    else:
        result = _merge_entries(taxa, first, second, distance, pairs.attrs, reason)
    return result.assign({x: ("taxon", pairs[x].values) for x in SEARCH_VARIABLES if x in pairs})


def _unpack_frame(frame: pd.DataFrame) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
    """The taxa are in order of appearance."""
    codes, names = pd.factorize(frame.iloc[:, :2].to_numpy(object).ravel())
    if not len(codes) or codes.min() < 0:
        raise InputError("a taxon name is empty; expected two taxa and a distance on each row")
    check_unique("taxa", taxa := as_labels(names))
    try:
        values = frame.iloc[:, 2].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"the third column must contain numbers or NaN: {error}") from None
    return taxa, codes[::2], codes[1::2], values


def _unpack_scipy_matrix(matrix: Any) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(f"expected a square sparse matrix; got shape {matrix.shape}")
    check_sharded_taxon_count(matrix.shape[0])
    entries = matrix.tocoo()
    return as_labels(range(matrix.shape[0])), entries.row, entries.col, entries.data.astype(float)
