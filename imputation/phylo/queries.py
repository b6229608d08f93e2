"""Reading any pairs of a result, whether it stores them or computes them from its tree."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..adapters import make_type_error
from ..errors import InputError, format_names
from ..resources import check_memory
from ..schema import PAIR, MissingReason, as_labels, get_flag_attributes
from .alignments.sharded import build_pair_estimator
from .trees.sharded_trees import is_sharded

Indices = slice | np.ndarray
_VARIABLES = ("distance", "lower", "upper", "spread", "imputed", "reason")
_BYTES_PER_PAIR = 26


class DistanceReader:
    """Reads pairs by index, from a result in memory or in a store. It is picklable."""

    def __init__(self, result: xr.Dataset) -> None:
        self._indices, self._estimator = np.arange(result.sizes["taxon"]), None
        self._variables = {x: result.variables[x] for x in _VARIABLES if x in result.variables}
        if not self._variables:
            self._estimator = build_pair_estimator(result)

    def read_tile(
        self, rows: Indices, columns: Indices, names: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """Return the variables in ``names``, or all, on ``rows`` x ``columns``."""
        if self._estimator is None:
            return self._index_variables((rows, columns), names or self._variables)
        tile = self._estimator.compute_tile(self._indices[rows], self._indices[columns])
        return {name: getattr(tile, name) for name in names or tile._fields}

    def read_pairs(self, first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
        if self._estimator is not None:
            return self._estimator.compute_pairs(first, second)._asdict()
        key = xr.Variable("pair", first), xr.Variable("pair", second)
        return self._index_variables(key, self._variables)

    def _index_variables(self, key: tuple, names: Iterable[str]) -> dict[str, np.ndarray]:
        # In the calling thread: the caller may itself be a task on a Dask worker.
        return {x: self._variables[x][key].compute(scheduler="synchronous").values for x in names}


def get_distances(
    result: xr.Dataset | xr.DataTree,
    taxa: str | Iterable[str],
    taxa_b: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """Return a tile of the completed matrix, with its intervals.

    Parameters
    ----------
    result
        From any of the ``impute_*`` functions of distances, or a store from ``open_store``.
    taxa, taxa_b
        The names of the rows and of the columns. By default the columns are ``taxa``.

    Returns
    -------
    xarray.Dataset
        On ``(taxon, taxon_b)``: ``distance``, ``imputed``, ``reason``, and the 95% interval from
        ``lower`` to ``upper``. Methods other than ``auto`` have ``spread`` instead of the interval.

    Examples
    --------
    >>> from gapmend.imputation import impute_distances
    >>> result = impute_distances([[0, 2, np.nan], [2, 0, 6], [np.nan, 6, 0]], "lasso")
    >>> get_distances(result, "0", ["1", "2"])["distance"].values
    array([[2., 6.]])
    """
    result = as_result(result)
    rows = find_taxa(result, taxa)
    columns = rows if taxa_b is None else find_taxa(result, taxa_b)
    subject = f"a tile of {len(rows):,} by {len(columns):,} taxa"
    check_memory(_BYTES_PER_PAIR * len(rows) * len(columns), subject, "select fewer taxa")
    tile, names = DistanceReader(result).read_tile(rows, columns), result["taxon"].values
    reason = PAIR, tile.pop("reason"), get_flag_attributes(MissingReason)
    coords = {"taxon": names[rows], "taxon_b": names[columns], "reason": reason}
    attrs = {x: result.attrs[x] for x in ("units", "cutoff") if x in result.attrs}
    return xr.Dataset({name: (PAIR, values) for name, values in tile.items()}, coords, attrs)


def get_pair_distances(
    result: xr.Dataset | xr.DataTree, pairs: Iterable[Sequence[str]] | pd.DataFrame
) -> pd.DataFrame:
    """Return the listed pairs of the completed matrix, with their intervals.

    Parameters
    ----------
    result
        As for ``get_distances``.
    pairs
        Pairs of names, or a DataFrame with the names in its first two columns.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, in order: ``taxon``, ``taxon_b`` and the variables of
        ``get_distances``, with ``reason`` as text.

    Examples
    --------
    >>> from gapmend.imputation import impute_distances
    >>> result = impute_distances([[0, 2, np.nan], [2, 0, 6], [np.nan, 6, 0]], "lasso")
    >>> get_pair_distances(result, [("0", "2")]).loc[0, ["distance", "reason"]].tolist()
    [np.float64(6.0), 'missing']
    """
    result = as_result(result)
    names = np.array(pairs.iloc[:, :2] if isinstance(pairs, pd.DataFrame) else [*pairs], object)
    if len(names) and names.shape[1:] != (2,):
        raise InputError(f"each of pairs must be two taxon names; got shape {names.shape}")
    first, second = find_taxa(result, names.ravel()).reshape(-1, 2).T
    values = DistanceReader(result).read_pairs(first, second)
    table = build_pair_table(result.indexes["taxon"], first, second, values)
    return table.astype(dict.fromkeys([*PAIR, "reason"], str))


def build_pair_table(
    taxa: pd.Index, first: np.ndarray, second: np.ndarray, values: dict[str, np.ndarray]
) -> pd.DataFrame:
    """The columns of text are categorical, which is several times faster to format."""
    names = [pd.Categorical.from_codes(indices, taxa) for indices in (first, second)]
    reason = pd.Categorical.from_codes(values["reason"], pd.Index(map(str, MissingReason)))
    return pd.DataFrame(
        dict(zip(PAIR, names, strict=True)) | values | {"reason": reason}, copy=False
    )


def as_result(result: object) -> xr.Dataset:
    """Return a result of distances, or that in a store or in its group ``distances``."""
    if isinstance(result, xr.DataTree):
        result = result.children.get("distances", result).to_dataset()
        if "group" not in result:
            raise InputError("the store has no distances; expected the store of a phylo job")
    if not isinstance(result, xr.Dataset) or not ("distance" in result or is_sharded(result)):
        raise make_type_error(result, "the Dataset of impute_distances or impute_pairs, or a store")
    return result


def find_taxa(result: xr.Dataset, names: str | Iterable[str]) -> np.ndarray:
    labels, taxa = as_labels([names] if isinstance(names, str) else names), result.indexes["taxon"]
    if (is_unknown := (indices := taxa.get_indexer(labels)) < 0).any():
        unknown = format_names(labels[is_unknown].unique())
        raise InputError(f"the result has no taxon {unknown}; it has {format_names(taxa)}")
    return indices
