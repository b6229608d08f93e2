"""The counts of observed, missing and imputed pairs, in a dense or a sparse matrix."""

from typing import cast

import numpy as np
import xarray as xr

from ....imputation.pair_schema import PAIR_VARIABLES, SEARCH_VARIABLES, get_unlisted_reasons
from ....imputation.schema import MissingReason
from ..results import Summary


def count_missing_pairs(matrix: xr.DataArray | xr.Dataset) -> Summary:
    """``matrix`` is an input or a result."""
    taxon_count = matrix.sizes["taxon"]
    if "reason" in matrix.coords:
        totals = _count_reasons(matrix["reason"].values) // 2
    elif "missing_pairs" in matrix:  # An alignment's listed pairs are only a sample.
        totals = matrix["missing_pairs"].values
    else:
        totals = _count_sparse_reasons(cast(xr.Dataset, matrix))
    counts = {str(x): int(totals[x]) for x in MissingReason if x and totals[x]}
    pair_count = taxon_count * (taxon_count - 1) // 2
    return {"pairs": pair_count, "gaps": sum(counts.values()), "gaps_by_reason": counts}


def count_observed_pairs(result: xr.Dataset) -> np.ndarray:
    """Return each taxon's count of observed pairs."""
    taxon_count = result.sizes["taxon"]
    if "observed_count" in result:
        return result["observed_count"].values
    if "reason" in result.coords:
        return taxon_count - 1 - np.count_nonzero(result["reason"].values, axis=1)
    is_observed = result["pair_reason"].values == MissingReason.OBSERVED
    first, second = (
        np.bincount(result[name].values[is_observed], minlength=taxon_count)
        for name in PAIR_VARIABLES[:2]
    )
    return first + second


def count_imputed_pairs(result: xr.Dataset) -> np.ndarray:
    """Return each taxon's count of imputed pairs."""
    if "imputed" in result:
        return np.count_nonzero(result["imputed"].values, axis=1)
    labels = result["group"].values * (not result.attrs["join_groups"])
    return np.bincount(labels)[labels] - 1 - count_observed_pairs(result)


def _count_reasons(reasons: np.ndarray) -> np.ndarray:
    """``np.bincount`` would copy the codes to 64 bits."""
    return np.array([np.count_nonzero(reasons == x.value) for x in MissingReason])


def _count_sparse_reasons(pairs: xr.Dataset) -> np.ndarray:
    """Count every pair as unlisted, and then correct for those that are listed."""
    taxon_count, totals = pairs.sizes["taxon"], np.zeros(len(MissingReason), int)
    roles = sum(2**k * pairs[x].values for k, x in enumerate(SEARCH_VARIABLES) if x in pairs)
    _, taxa, sizes = np.unique(roles + np.zeros(taxon_count), return_index=True, return_counts=True)
    reasons = get_unlisted_reasons(pairs, taxa[:, None], taxa)
    np.add.at(totals, reasons, np.outer(sizes, sizes) - np.diag(sizes))
    first, second, _, listed = (pairs[name].values for name in PAIR_VARIABLES)
    replaced = _count_reasons(get_unlisted_reasons(pairs, first, second))
    return totals // 2 - replaced + _count_reasons(listed)
