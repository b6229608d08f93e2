"""An update of a sharded result: place the new taxa, and refine only the regions around them."""

import numpy as np

from ...execution import Runner, declare_rounds
from ..distances.auto.method import widen_intervals
from ..distances.changes import Reuse
from ..distances.graph import PairGraph, encode_pairs
from .calibration import encode_near_pairs
from .forest import Forest
from .placement import adapt_forest, match_branches
from .refinement import RefinedForest, Round, refine_forest
from .regions import find_near_nodes

# Each round's minimum region size, iterations of ``auto`` and stability draws, as in a full fit.
UPDATE_SCHEDULE, SELECTED_UPDATE_SCHEDULE = ((384, 0, 0), (384, 2, 20)), ((192, 0, 0), (96, 2, 20))
_HALO_SIZE = 32
# Each round's radii, in branches: around a changed branch, and around its path to the root. Without
# the latter, deep branches would never follow the added data. A neighbour list adds little there.
_RADII, _SELECTED_RADII = ((5, 2), (4, 1)), ((5, -1), (3, -1))


def update_forest(
    reuse: Reuse, graph: PairGraph, group: np.ndarray, rounds: list[Round], runner: Runner
) -> RefinedForest:
    """Outside the refined regions, the stability, shifts and groups are the previous ones.

    The near pairs are only the new ones, which are not calibrated.
    """
    previous, sources = reuse
    old_forest = Forest.from_result(previous)
    forest = adapt_forest(old_forest, sources, graph, group)
    declare_rounds([("neighbourhoods", 1), ("neighbourhoods", 4), ("branch lengths", 1)])
    radii = _SELECTED_RADII if rounds[0].completion.is_selected else _RADII
    for settings, (radius, path_radius) in zip(rounds, radii, strict=True):
        matches = match_branches(old_forest, forest, sources)
        is_changed = (matches < 0) & (forest.parent >= 0)
        is_refined = find_near_nodes(forest, is_changed, radius)
        if path_radius >= 0:
            is_refined |= find_near_nodes(forest, _mark_ancestors(forest, is_changed), path_radius)
        settings = settings._replace(max_halo_size=_HALO_SIZE)
        forest = (refined := refine_forest(forest, graph, settings, runner, is_refined)).forest
    stability = np.where(is_refined, refined.stability, previous["tree_stability"].values[matches])
    stability[(forest.size == 1) | (forest.level <= 1)] = np.nan
    is_retained = (sources >= 0) & ~np.r_[is_refined, False][forest.parent[: len(sources)]]
    old_group = previous["uncompared_group"].values[sources] * (sources >= 0)
    new_group = refined.uncompared_group
    return refined._replace(
        stability=stability,
        shift=np.where(is_retained, previous["shift"].values[sources], refined.shift),
        uncompared_group=np.where(new_group > 0, new_group + old_group.max(), old_group),
    )


def _mark_ancestors(forest: Forest, is_seed: np.ndarray) -> np.ndarray:
    counts = np.r_[0, is_seed[forest.preorder].cumsum()]
    return counts[forest.rank + forest.size] > counts[forest.rank]


def reuse_calibration(reuse: Reuse, refined: RefinedForest) -> dict[str, tuple]:
    """Return the variables of ``calibrate_intervals``, with the new near pairs among the others."""
    previous, targets = reuse.previous, reuse.list_targets()
    first, second = (targets[previous[x].values] for x in ("near_taxon", "near_taxon_b"))
    is_retained, old = (first >= 0) & (second >= 0), previous["near_quantiles"]
    keys = np.r_[refined.near_keys, encode_pairs(first[is_retained], second[is_retained])]
    keys, indices = np.unique(keys, return_index=True)
    scale = old.attrs["interval_scale"]
    quantiles = np.c_[widen_intervals(refined.near_quantiles, scale), old.values[is_retained].T]
    variables = {x: previous[x] for x in ("hidden", "recovered", "error_model")}
    copies = {name: (x.dims, x.values.copy(), dict(x.attrs)) for name, x in variables.items()}
    return copies | encode_near_pairs(keys, quantiles[:, indices], scale)
