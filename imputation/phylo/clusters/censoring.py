"""The lower bounds of right-censored pairs, which cannot link taxa at a threshold up to them."""

import numpy as np
import xarray as xr

from ...pair_schema import PAIR_VARIABLES, SEARCH_VARIABLES
from ...schema import MissingReason
from ..alignments.sharded import restore_tiles

_TOLERANCE = 1e-6  # relative, for a bound that was rounded to float32


def compute_bounds(result: xr.Dataset) -> np.ndarray:
    """Return the strict lower bounds: none, the largest observed distance, and the cutoff."""
    if "max_observed" in result:
        limit = result["max_observed"].values.max()
    else:
        is_observed = ~result["imputed"].values
        limit = np.fmax.reduce(result["distance"].values, None, where=is_observed, initial=0)
    return np.array([-np.inf, limit, max(limit, result.attrs.get("cutoff", 0))], float)


def assign_bounds(reason: np.ndarray, lower: np.ndarray | None, bounds: np.ndarray) -> np.ndarray:
    """Return each pair's index into ``bounds``. ``lower`` is None for a method without intervals.

    A ``lower`` below the largest observed distance means that observed pairs contradict ``reason``.
    It is NaN between joined groups.
    """
    indices = (reason == MissingReason.TOO_FAR) * np.int8(2)
    if lower is not None:
        limit = bounds[1] * (1 - _TOLERANCE)
        indices[lower < limit] = 0
        indices[(reason == MissingReason.TOO_FAR_OR_NO_OVERLAP) & (lower >= limit)] = 1
    return indices


def is_within_bound(threshold: float, bound: np.ndarray) -> np.ndarray:
    """Test for ``threshold <= bound``, allowing for rounding."""
    return threshold <= bound * (1 + _TOLERANCE)


def find_censored_taxa(result: xr.Dataset, is_sharded: bool) -> np.ndarray:
    """Return the mask of the taxa whose pairs are all too far."""
    taxon_count = result.sizes["taxon"]
    counts = np.zeros(taxon_count, int)
    unplaced = np.flatnonzero(result["unplaced"].values if "unplaced" in result else [])
    if not len(unplaced):
        return np.zeros(taxon_count, bool)
    if is_sharded and "states" in result:
        read_tile = restore_tiles(result)
        for taxon in unplaced:
            others = np.delete(np.arange(taxon_count), taxon)
            counts[taxon] = (read_tile(np.array([taxon]), others)[1] == MissingReason.TOO_FAR).sum()
    elif is_sharded:
        counts = _count_censored_pairs(result)
    elif "reason" in result.variables:
        counts[unplaced] = (result["reason"].values[unplaced] == MissingReason.TOO_FAR).sum(axis=1)
    return counts == taxon_count - 1


def _count_censored_pairs(pairs: xr.Dataset) -> np.ndarray:
    """Count each taxon's listed and unlisted pairs that are too far, in O(taxa + pairs) time."""
    first, second, _, reason = (pairs[name].values for name in PAIR_VARIABLES)
    taxon_count, is_too_far = pairs.sizes["taxon"], reason == MissingReason.TOO_FAR

    def count_listed_pairs(mask: np.ndarray) -> np.ndarray:
        return np.bincount(np.r_[first[mask], second[mask]], minlength=taxon_count)

    if pairs.attrs["unlisted_reason"] != MissingReason.TOO_FAR:
        return count_listed_pairs(is_too_far)
    compared_counts = np.full(taxon_count, taxon_count - 1)
    if "is_query" in pairs:
        for mask in (pairs[name].values for name in SEARCH_VARIABLES):
            compared_counts[~mask] -= np.count_nonzero(~mask) - 1
    return compared_counts - count_listed_pairs(~is_too_far)
