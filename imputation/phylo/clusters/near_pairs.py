"""The pairs of a sharded result that can link two taxa into one cluster."""

import numpy as np
import xarray as xr

from ...execution import Runner
from ...pair_schema import PAIR_VARIABLES
from ..alignments.pair_selection import find_unlisted_links
from ..alignments.sharded import build_pair_estimator, restore_tiles
from .censoring import assign_bounds, compute_bounds
from .sampling import Intervals


def list_intervals(
    result: xr.Dataset, is_assigned: np.ndarray, thresholds: np.ndarray, runner: Runner
) -> Intervals:
    """Return the observed pairs within ``thresholds``, and the missing pairs of tree neighbours."""
    first, second, distance = (result[name].values for name in PAIR_VARIABLES[:3])
    is_near = distance <= thresholds[-1]
    observed = [(first[is_near], second[is_near], distance[is_near])]
    if "states" in result:
        observed.append(find_unlisted_links(restore_tiles(result), observed[0], thresholds, runner))
    estimator = build_pair_estimator(result)
    near = estimator.compute_pairs(*(indices := estimator.list_near_pairs()))
    bounds = compute_bounds(result)
    parts = [
        (i, j, np.zeros(len(x), bool), x, x, x, np.zeros(len(x), np.int8)) for i, j, x in observed
    ]
    bound_index = assign_bounds(near.reason, near.lower, bounds)
    parts.append((*indices, near.imputed, near.distance, near.lower, near.upper, bound_index))
    first, second, *values = (np.concatenate(x)[None] for x in zip(*parts, strict=True))
    first, second = np.maximum(first, second), np.minimum(first, second)
    imputed, distance, lower, upper, bound_index = values
    return Intervals(
        first, second, imputed, distance, lower, upper, is_assigned, bound_index, bounds
    )
