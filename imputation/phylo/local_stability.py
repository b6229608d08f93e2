"""Branch stability after an update, estimated again only around the branches that changed."""

from functools import partial

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from ..execution import Runner
from .distances.changes import list_placed_taxa
from .distances.components import extract_submatrix
from .sharded.forest import Forest
from .sharded.refinement import estimate_region_stability
from .sharded.regions import Region, find_near_nodes, partition_forest
from .trees.splits import hash_split_matrix, match_hashes
from .trees.topology import PreorderEdges, build_split_matrix

_RADIUS, _MIN_REGION_SIZE, _HALO_WIDTH, _HALO_SIZE, _DRAW_COUNT = 3, 96, 4, 32, 40


def update_stability(
    result: xr.Dataset,
    taxon_indices: np.ndarray,
    edges: PreorderEdges,
    previous: xr.Dataset,
    seed: int,
    runner: Runner,
) -> list[np.ndarray]:
    """Return each internal branch's stability, in preorder, and each taxon's shift.

    ``previous`` has ``side``, ``stability`` and ``shift``.
    """
    sources = previous.indexes["taxon"].get_indexer(taxa := result.indexes["taxon"][taxon_indices])
    retained = np.flatnonzero((sources >= 0) & ~taxa.isin(list_placed_taxa(result)))
    internal = np.flatnonzero(edges.size > 1)[1:]
    sides = (
        previous["side"].values[:, sources[retained]],
        build_split_matrix(edges)[internal][:, retained],
    )
    matches = match_hashes(*map(hash_split_matrix, sides))

    parent = np.full(len(edges.node) + 1, -1)
    parent[edges.node] = np.r_[edges.node, 0][edges.parent]
    forest = Forest.from_parents(parent, np.zeros(len(parent)))
    stability, shift = np.zeros(len(parent)), np.zeros(len(sources))
    stability[edges.node[internal]] = np.r_[previous["stability"].values, np.nan][matches]
    shift[retained] = previous["shift"].values[sources[retained]]
    is_changed = np.isnan(stability)
    is_changed[np.setdiff1d(np.arange(len(sources)), retained)] = True
    regions = partition_forest(
        forest, _MIN_REGION_SIZE, find_near_nodes(forest, is_changed, _RADIUS)
    )
    if regions:
        lower, median, upper = (
            extract_submatrix(result[x].values, taxon_indices)
            for x in ("lower", "distance", "upper")
        )
        # As in ``IntervalSampler``, a value between joined groups has no interval.
        is_imputed = extract_submatrix(result["imputed"].values, taxon_indices)
        variances = [
            np.where(np.isfinite(x), x, is_imputed * median / 2).astype(np.float32) ** 2
            for x in (median - lower, upper - median)
        ]
        task = partial(_estimate_region, forest, median, variances, seed)
        for indices, values in runner.map_transient("stability", task, regions):
            is_taxon = indices < len(sources)
            shift[indices[is_taxon]] = values[is_taxon]
            stability[indices[~is_taxon]] = values[~is_taxon]
    return [stability[edges.node[internal]].round(6), shift.round(6)]


def _estimate_region(
    forest: Forest, median: np.ndarray, variances: list[np.ndarray], seed: int, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the region's nodes and taxa, with their stabilities and shifts.

    Each subtree beyond the halo is one unit. Its balanced average leaves the criterion unchanged.
    """
    core, taxon_count = Region.from_nodes(forest, nodes), len(median)
    outer = core.add_halo(forest, _HALO_WIDTH, len(nodes) + _HALO_SIZE)
    whole = Region.from_nodes(forest, np.arange(taxon_count, len(forest.parent)))
    weights = csr_array(outer.compute_weights(forest, whole)[0][:, np.argsort(whole.units)])
    distance = weights @ (weights @ median).T
    np.fill_diagonal(distance, 0)
    squares = weights.power(2).astype(np.float32)
    below, above = (np.sqrt(squares @ (squares @ x).T) for x in variances)
    is_missing = (below + above > 0) & ~np.eye(len(distance), dtype=bool)
    quantiles = np.array([distance - below, distance, distance + above])
    stability, shift = estimate_region_stability(
        is_missing, quantiles, outer.build_adjacency(forest), _DRAW_COUNT, seed, nodes[0]
    )
    is_core = np.isin(outer.nodes, nodes)
    is_taxon = np.isin(outer.units, core.units) & (outer.units < taxon_count)
    return np.r_[outer.nodes[is_core], outer.units[is_taxon]], np.r_[
        stability[is_core], shift[is_taxon]
    ]
