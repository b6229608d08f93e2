"""What an update of ``auto`` retains of a previous result, and which pairs it imputes again."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...trees.insertion import find_saved_taxa
from ..changes import Reuse
from ..components import iter_slices

HOLDOUT_VARIABLES = ("trial_kind", "hidden", "trial_lower", "recovered", "trial_upper")
_MIN_RETAINED_TAXA = 4
_NEIGHBOUR_COUNT = 12  # of an added or dropped taxon


class WarmStart(NamedTuple):
    """For one connected component."""

    quantiles: np.ndarray  # 3 x taxa x taxa, as previously imputed; otherwise NaN
    is_target: np.ndarray  # the missing pairs to impute
    is_placed: np.ndarray  # the taxa that have no previous values
    adjacency: np.ndarray  # of the saved tree; empty if it is of another component
    tree_sources: np.ndarray  # each taxon's index in that tree
    holdout: np.ndarray  # a row for each of ``HOLDOUT_VARIABLES``
    mean_error: float  # as previously estimated
    uncompared_group: np.ndarray


def prepare_warm_start(
    reuse: Reuse, taxa: np.ndarray, names: np.ndarray, observed: np.ndarray, reason: np.ndarray
) -> WarmStart | None:
    """``taxa`` are a component's indices. Return None if too few of them are retained."""
    previous, sources = reuse.previous, reuse.sources[taxa]
    is_placed, is_missing = sources < 0, np.isnan(observed)
    if np.count_nonzero(~is_placed) < _MIN_RETAINED_TAXA:
        return None
    matrices = [previous[name].values for name in ("lower", "distance", "upper", "reason")]
    *quantiles, previous_reason = (x.take(sources, 0).take(sources, 1) for x in matrices)
    is_absent = (
        np.isnan(quantiles[0]) | (previous_reason != reason) | is_placed | is_placed[:, None]
    )
    is_target = is_absent.copy()
    for taxon in np.flatnonzero(is_placed):  # Its distances bear on the pairs around it.
        near = np.argsort(observed[taxon], kind="stable")[:_NEIGHBOUR_COUNT]
        is_target[np.ix_(near, near)] = True
    # A corrected or withdrawn distance was used for the rows of its taxa's neighbours.
    targets = reuse.list_targets()
    dropped, retained = np.flatnonzero(targets < 0), np.flatnonzero(~is_placed)
    for batch in iter_slices(len(dropped)):
        rows = matrices[1][dropped[batch]][:, sources[retained]]
        near = np.argsort(rows, kind="stable")[:, :_NEIGHBOUR_COUNT]
        near = retained[near[~np.isnan(np.take_along_axis(rows, near, 1))]]
        is_target[near] = is_target[:, near] = True
    tree_sources = find_saved_taxa(previous, names, is_placed)
    return WarmStart(
        np.where(is_absent | ~is_missing, np.nan, quantiles),
        is_target & is_missing,
        is_placed,
        np.empty((0, 3), int) if tree_sources is None else previous["saved_adjacency"].values,
        sources if tree_sources is None else tree_sources,
        get_holdout(previous),
        previous.attrs.get("estimated_error", 0),
        previous["uncompared_group"].values[sources] * ~is_placed,
    )


def get_holdout(result: xr.Dataset) -> np.ndarray:
    return np.array([result[x].values if "trial_kind" in result else [] for x in HOLDOUT_VARIABLES])
