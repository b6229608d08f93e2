"""Regions: connected sets of internal nodes, each of which has a small distance matrix.

The leaves of a region are its units: taxa, and the subtrees that lie beyond its boundary. Unit 0
is everything above the region. Since a subtree keeps all of its observed pairs, the regions near
the root form a well-observed backbone, and any new topology on a region's units is a valid tree.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from ..distances.graph import PairGraph
from .forest import Forest, find_ancestor, measure_paths

_MIN_RELATIVE_WEIGHT = 1 / 16  # of the highest in the unit
_MAX_WEIGHT_LEVEL = 40  # Further halving would underflow in a ladder-shaped tree.


class Region(NamedTuple):
    nodes: np.ndarray  # in preorder
    units: np.ndarray  # the parent of ``nodes[0]``, then the other adjacent nodes in preorder

    @classmethod
    def from_nodes(cls, forest: Forest, nodes: np.ndarray) -> "Region":
        ranks = np.sort(forest.rank[nodes])
        child_ranks = np.r_[ranks + 1, ranks + 1 + forest.size[forest.preorder[ranks + 1]]]
        nodes, below = forest.preorder[ranks], forest.preorder[np.setdiff1d(child_ranks, ranks)]
        return cls(nodes, np.r_[forest.parent[nodes[0]], below])

    def add_halo(self, forest: Forest, width: int, max_size: int) -> "Region":
        """Add the internal nodes within ``width`` branches, up to ``max_size`` units.

        The adjacent ones are always added, since the stability of the top branch needs its parent.
        """
        region = self
        for layer in range(width):
            units = region.units
            added = units[(forest.size[units] > 1) & (forest.parent[units] >= 0)]
            if not layer or len(units) + len(added) <= max_size:
                region = Region.from_nodes(forest, np.r_[region.nodes, added])
        return region

    def compute_weights(self, forest: Forest, outer: "Region") -> tuple[np.ndarray, np.ndarray]:
        """Return the balanced weights of the units of ``outer``, which contains this region.

        Also return the path length from each of those to the unit of this region that has it.
        """
        ranks, top = forest.rank[outer.units], self.nodes[0]
        indices = np.searchsorted(forest.rank[self.units[1:]], ranks, "right")
        indices[ranks >= forest.rank[top] + forest.size[top]] = 0
        ends = self.units[indices], outer.units
        weights = np.zeros((len(self.units), len(indices)))
        weights[indices, np.arange(len(indices))] = 0.5 ** measure_paths(
            forest, *ends, forest.level
        )
        return weights, measure_paths(forest, *ends)

    def build_adjacency(self, forest: Forest) -> np.ndarray:
        """Return the adjacency table of the tree on the units, as in ``trees.topology``."""
        nodes = np.r_[self.units, self.nodes]
        order = np.argsort(nodes)
        above = order[np.searchsorted(nodes, forest.parent[nodes[1:]], sorter=order)]
        adjacency, children = np.full((len(nodes), 3), -1), np.argsort(above, kind="stable") + 1
        adjacency[1:, 0], adjacency[0, 0] = above, children[0]
        adjacency[len(self.units) :, 1:] = children[1:].reshape(-1, 2)
        return adjacency


def find_near_nodes(forest: Forest, is_seed: np.ndarray, radius: int) -> np.ndarray:
    """Mark the internal nodes within ``radius`` branches of a node with ``is_seed``."""
    is_near = np.r_[is_seed, False]  # The last entry is for the parent of a root.
    for _ in range(radius):
        parents = forest.parent[is_near[:-1]]
        is_near[:-1] |= is_near[forest.parent]
        is_near[parents[parents >= 0]] = True
    return is_near[:-1] & (forest.size > 1) & (forest.parent >= 0)


def partition_forest(
    forest: Forest, min_size: int, is_selected: np.ndarray | None = None
) -> list[np.ndarray]:
    """Divide the internal nodes, or the selected ones, into regions of under twice ``min_size``.

    Only the top region of each connected set is smaller than ``min_size``.
    """
    is_internal = (forest.size > 1) & (forest.parent >= 0)
    tops = _find_region_tops(forest, min_size, is_internal if is_selected is None else is_selected)
    nodes = np.flatnonzero(tops >= 0)
    nodes = nodes[np.argsort(forest.rank[tops[nodes]], kind="stable")]
    return np.split(nodes, np.flatnonzero(np.diff(tops[nodes])) + 1) if len(nodes) else []


@kernel
def _find_region_tops(forest: Forest, min_size: int, is_selected: np.ndarray) -> np.ndarray:
    parent = forest.parent
    counts, tops = np.zeros(len(parent), np.int32), np.full(len(parent), -1, np.int32)
    for node in forest.preorder[::-1]:
        if is_selected[node]:
            counts[node] += 1
            counts[parent[node]] += counts[node] if counts[node] < min_size else 0
    for node in forest.preorder:
        if is_selected[node]:
            is_top = counts[node] >= min_size or not is_selected[parent[node]]
            tops[node] = node if is_top else tops[parent[node]]
    return tops


@kernel
def compute_unit_distances(
    forest: Forest, graph: PairGraph, units: np.ndarray, top: int, max_degree: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances between the units' nodes, and each unit's mean path to its taxa.

    A distance is a mean over observed pairs, less their paths within the units. A taxon's weight
    halves with each branch, as in balanced minimum evolution. It is NaN without any pair.
    The row of a taxon with over ``max_degree`` pairs and a negligible weight is not scanned.
    """
    rank, depth, level, count = forest.rank, forest.depth, forest.level, len(units)
    taxon_count, start, end = len(graph.offsets) - 1, rank[top], rank[top] + forest.size[top]
    unit_of_taxon = np.full(taxon_count, -1, np.int16)
    paths, weights = np.empty(taxon_count), np.empty(taxon_count)
    stems, stem_weights, max_weights = np.zeros(count), np.zeros(count), np.zeros(count)
    sums, totals = np.zeros((count, count)), np.zeros((count, count))
    for unit in range(1, count):
        node = units[unit]
        for taxon in forest.preorder[rank[node] : rank[node] + forest.size[node]]:
            if taxon < taxon_count:
                unit_of_taxon[taxon], paths[taxon] = unit, depth[taxon] - depth[node]
                weights[taxon] = 0.5 ** min(level[taxon] - level[node], _MAX_WEIGHT_LEVEL)
                stems[unit] += weights[taxon] * paths[taxon]
                stem_weights[unit] += weights[taxon]
                max_weights[unit] = max(max_weights[unit], weights[taxon])
    for taxon in forest.preorder[start:end]:
        if taxon >= taxon_count:
            continue
        unit = int(unit_of_taxon[taxon])
        is_negligible = weights[taxon] < _MIN_RELATIVE_WEIGHT * max_weights[unit]
        if is_negligible and graph.offsets[taxon + 1] - graph.offsets[taxon] > max_degree:
            continue
        for entry in range(graph.offsets[taxon], graph.offsets[taxon + 1]):
            other = graph.columns[entry]
            if unit_of_taxon[other] < 0:
                node, ancestor = units[0], find_ancestor(forest, other, units[0])
                unit_of_taxon[other] = 0
                paths[other] = depth[other] + depth[node] - 2 * depth[ancestor]
                branch_count = level[other] + level[node] - 2 * level[ancestor]
                weights[other] = 0.5 ** min(branch_count, _MAX_WEIGHT_LEVEL)
                stems[0] += weights[other] * paths[other]
                stem_weights[0] += weights[other]
            weight = weights[taxon] * weights[other]
            sums[unit, unit_of_taxon[other]] += weight * (
                graph.values[entry] - paths[taxon] - paths[other]
            )
            totals[unit, unit_of_taxon[other]] += weight
    return (sums + sums.T) / (totals + totals.T), stems / stem_weights
