"""One round of refinement: complete each region with its halo, and search its topology again."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from ...execution import Runner, report_progress, use_progress_callback
from ..distances.auto.uncompared import find_linked_groups
from ..distances.graph import PairGraph, encode_pairs
from ..distances.intervals import STABILITY_SCALE, IntervalSampler
from ..trees.search import BmeSearch, ScoredTree, search_local_optimum
from ..trees.stability import count_splits
from ..trees.topology import build_edges
from .completion import CompletionSettings, impute_region
from .forest import Forest
from .regions import Region, partition_forest

_HALO_WIDTH = 12
_TASK_COUNT, _MIN_TASK_SIZE, _MAX_TASK_SIZE = 40, 128, 4096  # The sizes are node counts.


class Round(NamedTuple):
    min_region_size: int
    completion: CompletionSettings
    draw_count: int  # for the stability
    seed: int
    max_halo_size: int = 100


class _TaskResult(TypedDict):
    branches: np.ndarray  # a row for each: node, parent, length, stability
    taxa: np.ndarray  # taxon, shift, and the first taxon of its uncompared group or -1
    near_pairs: np.ndarray  # two taxa, and three quantiles of their missing distance


class RefinedForest(NamedTuple):
    forest: Forest
    stability: np.ndarray  # of the branch above each node; NaN unless it is internal
    shift: np.ndarray
    uncompared_group: np.ndarray
    near_keys: np.ndarray  # of missing pairs, sorted
    near_quantiles: np.ndarray  # 3 x pairs
    region_count: int


def refine_forest(
    forest: Forest,
    graph: PairGraph,
    settings: Round,
    runner: Runner,
    is_selected: np.ndarray | None = None,
) -> RefinedForest:
    """Refine every internal node, or those with ``is_selected``."""
    regions = partition_forest(forest, settings.min_region_size, is_selected)
    task_size = np.clip(len(forest.parent) // (2 * _TASK_COUNT), _MIN_TASK_SIZE, _MAX_TASK_SIZE)
    regions.sort(key=len, reverse=True)
    # A tiny region costs about as much as one of 16 nodes.
    labels = np.cumsum([0, *(len(x) + 16 for x in regions)])[:-1] // task_size
    batches = [[regions[k] for k in np.flatnonzero(labels == x)] for x in np.unique(labels)]
    task = partial(_refine_regions, forest, graph, settings)
    result = _concatenate_results(runner.map_large("neighbourhoods", task, batches))

    branches, taxa, near_pairs = result["branches"].T, result["taxa"].T, result["near_pairs"].T
    parent, length, stability = forest.parent.copy(), forest.length.copy(), np.nan * forest.length
    nodes, parents = branches[:2].astype(int)
    is_set, is_estimated = parents >= 0, ~np.isnan(branches[3])
    parent[nodes[is_set]], length[nodes[is_set]] = parents[is_set], branches[2, is_set]
    stability[nodes[is_estimated]] = branches[3, is_estimated]
    stability[forest.level <= 1] = np.nan
    shift, (indices, linked) = np.zeros(len(graph.offsets) - 1), taxa[::2].astype(int)
    shift[indices] = taxa[1]
    group = find_linked_groups(len(shift), indices[linked >= 0], linked[linked >= 0])
    keys, rows = np.unique(encode_pairs(*near_pairs[:2].astype(int)), return_index=True)
    forest = Forest.from_parents(parent, length)
    return RefinedForest(forest, stability, shift, group, keys, near_pairs[2:, rows], len(regions))


def _concatenate_results(results: Sequence[_TaskResult]) -> _TaskResult:
    return _TaskResult(
        branches=np.vstack([np.empty((0, 4)), *(x["branches"][:] for x in results)]),
        taxa=np.vstack([np.empty((0, 3)), *(x["taxa"][:] for x in results)]),
        near_pairs=np.vstack([np.empty((0, 5)), *(x["near_pairs"][:] for x in results)]),
    )


def _refine_regions(
    forest: Forest, graph: PairGraph, settings: Round, batch: list[np.ndarray]
) -> _TaskResult:
    results = []
    for index, nodes in enumerate(batch):
        with use_progress_callback(lambda _: None):
            results.append(_refine_region(forest, graph, settings, nodes))
        report_progress((index + 1) / (len(batch) + 1))
    return _concatenate_results(results)


def _refine_region(
    forest: Forest, graph: PairGraph, settings: Round, nodes: np.ndarray
) -> _TaskResult:
    core = Region.from_nodes(forest, nodes)
    outer = core.add_halo(forest, _HALO_WIDTH, len(nodes) + settings.max_halo_size)
    completed = impute_region(forest, graph, outer, settings.completion)
    weights, paths = core.compute_weights(forest, outer)
    tree = _search_tree(weights @ completed.quantiles[1] @ weights.T, core.build_adjacency(forest))

    # The top node keeps its index, to which the region above refers.
    edges, stems = tree.edges, np.r_[weights @ (completed.stems + paths), np.zeros(len(nodes))]
    lower_nodes = np.r_[core.units, core.nodes][edges.node]
    lower_nodes[edges.size > 1] = core.nodes
    parents, lengths = lower_nodes[edges.parent], tree.lengths - stems[edges.node]
    parents[0] = core.units[0] if forest.level[lower_nodes[0]] == 1 else -1
    lengths[0] -= stems[0]

    stability, shift = np.ones(len(outer.nodes)), np.zeros(len(outer.units))
    if settings.draw_count and completed.is_missing.any():
        parent = forest.parent.copy()
        parent[lower_nodes[1:]] = parents[1:]
        adjacency = outer.build_adjacency(forest._replace(parent=parent))
        stability, shift = estimate_region_stability(
            completed.is_missing,
            completed.quantiles,
            adjacency,
            settings.draw_count,
            settings.seed,
            core.nodes[0],
        )
    # The region below estimates the stability of a boundary branch.
    stabilities = np.full(len(lower_nodes), np.nan)
    stabilities[edges.size > 1] = stability[np.isin(outer.nodes, core.nodes)]

    is_taxon = outer.units < len(graph.offsets) - 1
    is_core = is_taxon & np.isin(outer.units, core.units)
    units, group = outer.units, completed.group
    in_group = (group[:, None] == group) & (group > 0) & is_taxon
    i, j = np.nonzero(completed.is_near & is_core[:, None] & is_taxon)
    return _TaskResult(
        branches=np.c_[lower_nodes, parents, lengths, stabilities],
        taxa=np.c_[units, shift, np.where(group > 0, units[in_group.argmax(axis=1)], -1)][is_core],
        near_pairs=np.c_[units[i], units[j], completed.quantiles[:, i, j].T],
    )


def _search_tree(distance: np.ndarray, adjacency: np.ndarray) -> ScoredTree:
    """Return the shorter local optimum, from ``adjacency`` and from a new start tree."""
    distance = (distance + distance.T) / 2
    np.fill_diagonal(distance, 0)
    tree = BmeSearch(distance).run_spr(adjacency, len(distance))
    other = search_local_optimum(distance)
    return other if other.total_length < tree.total_length * (1 - 1e-9) else tree


def estimate_region_stability(
    is_missing: np.ndarray,
    quantiles: np.ndarray,
    adjacency: np.ndarray,
    draw_count: int,
    seed: int,
    top: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stability of the branch above each internal node, and each unit's shift."""
    edges, (lower, median, upper) = build_edges(adjacency), quantiles
    sampler = IntervalSampler((is_missing, median, lower, upper), edges, STABILITY_SCALE)
    means = count_splits(adjacency, sampler, False, draw_count, [seed, 1], top)
    frequencies, shift = np.split(means, [-len(median)])
    return np.r_[np.nan, frequencies][np.argsort(edges.node[edges.size > 1])], shift
