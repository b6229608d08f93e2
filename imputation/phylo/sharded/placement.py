"""Adapting a previous forest to a new set of taxa, and matching the branches of two forests."""

from collections import deque

import numpy as np

from ..distances.graph import PairGraph
from ..trees.splits import compute_taxon_keys, match_hashes
from .forest import Forest, find_ancestors, measure_paths
from .start_tree import root_at_taxa

_PARTNER_COUNT = 48  # the nearest placed taxa, to which a position is fitted


def adapt_forest(
    previous: Forest, sources: np.ndarray, graph: PairGraph, group: np.ndarray
) -> Forest:
    """Prune ``previous`` to ``sources``, and attach the taxa whose source is -1, one at a time."""
    taxon_count, is_placed = len(sources), sources >= 0
    parent, length = _induce_trees(previous, sources, group)
    first_taxa = np.unique(group, return_index=True)[1]  # Each group needs one placed taxon.
    is_placed[first_taxa[np.bincount(group, is_placed) == 0]] = True
    pending = deque(np.flatnonzero(~is_placed).tolist())
    while pending:
        columns = graph.get_columns(taxon := pending.popleft())
        if not (is_usable := is_placed[columns]).any():
            pending.append(taxon)
            continue
        partners = columns[is_usable], graph.get_values(taxon)[is_usable]
        node, height, pendant = _find_position(Forest.from_parents(parent, length), *partners)
        parent, length = np.r_[parent, parent[node]], np.r_[length, max(length[node] - height, 0)]
        parent[[node, taxon]], length[[node, taxon]] = len(parent) - 1, (height, pendant)
        is_placed[taxon] = True
    return root_at_taxa(Forest.from_parents(parent, length), taxon_count)


def match_branches(previous: Forest, forest: Forest, sources: np.ndarray) -> np.ndarray:
    """Return the node of ``previous`` whose branch splits the retained taxa as each node's does.

    It is -1 for a branch that is new, or that an inserted or pruned taxon divides or merges.
    """
    keys = compute_taxon_keys(sources)
    old_keys = np.zeros(len(previous.parent), np.uint64)
    old_keys[sources[sources >= 0]] = keys[sources >= 0]
    keys = np.pad(keys, (0, len(forest.parent) - len(sources)))
    return match_hashes(_hash_branches(previous, old_keys), _hash_branches(forest, keys))


def _hash_branches(forest: Forest, keys: np.ndarray) -> np.ndarray:
    totals = np.r_[np.uint64(0), keys[forest.preorder].cumsum()]
    below = totals[forest.rank + forest.size] - totals[forest.rank]
    roots = forest.preorder[forest.parent[forest.preorder] < 0]
    root_of_node = roots.repeat(forest.size[roots])[forest.rank]
    return np.minimum(below, below[root_of_node] - below)


def _induce_trees(
    previous: Forest, sources: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parents and lengths of each group's rooted binary tree on its retained taxa.

    Its internal nodes are the common ancestors of the taxa that are consecutive in preorder.
    """
    taxa = np.flatnonzero(sources >= 0)
    taxa = taxa[np.lexsort((previous.rank[sources[taxa]], group[taxa]))]
    old_taxa, is_linked = sources[taxa].astype(np.int32), np.diff(group[taxa]) == 0
    ancestors = find_ancestors(previous, old_taxa[:-1], old_taxa[1:])[is_linked]
    nodes = np.r_[taxa, len(sources) + np.arange(len(ancestors))]
    old_nodes, labels = np.r_[old_taxa, ancestors], np.r_[group[taxa], group[taxa[1:]][is_linked]]
    # A root taxon is its own ancestor, and then follows that internal node.
    keys = labels.astype(np.int64) << 33 | previous.rank[old_nodes] << 1 | (nodes < len(sources))
    keys, nodes, old_nodes, labels = (x[np.argsort(keys)] for x in (keys, nodes, old_nodes, labels))
    children = np.flatnonzero(np.diff(labels) == 0) + 1
    above = find_ancestors(previous, old_nodes[children - 1], old_nodes[children])
    above_keys = labels[children].astype(np.int64) << 33 | previous.rank[above] << 1
    parent, length = np.full(count := len(sources) + len(ancestors), -1), np.zeros(count)
    parent[nodes[children]] = nodes[keys.searchsorted(above_keys)]
    length[nodes[children]] = previous.depth[old_nodes[children]] - previous.depth[above]
    return parent, length


def _find_position(
    forest: Forest, partners: np.ndarray, distances: np.ndarray
) -> tuple[int, float, float]:
    """Return a node, a height above it and a pendant length, by relative least squares."""
    nearest = np.argsort(distances, kind="stable")[:_PARTNER_COUNT]
    partners, distances = partners[nearest], distances[nearest]
    nodes = level = np.unique(partners)
    while len(level := np.setdiff1d(forest.parent[level], np.r_[-1, nodes])):
        nodes = np.r_[nodes, level]
    nodes = nodes.astype(np.int32)
    paths = measure_paths(forest, nodes.repeat(len(partners)), np.tile(partners, len(nodes)))
    residuals = distances - paths.reshape(len(nodes), -1)
    offsets = forest.rank[partners] - forest.rank[nodes, None]
    is_below = (offsets >= 0) & (offsets < forest.size[nodes, None])
    weights = (distances + 0.1 * distances.mean() + 1e-12) ** -2
    weights /= weights.sum()
    # A residual is pendant + height for a partner below the node, and pendant - height otherwise.
    below, above = (
        (residuals * x) @ weights / (x @ weights + 1e-12) for x in (is_below, ~is_below)
    )
    limits = np.where(forest.parent[nodes] < 0, np.inf, forest.length[nodes].clip(0))
    heights = ((below - above) / 2).clip(0, limits)
    residuals -= np.where(is_below, 1, -1) * heights[:, None]
    pendants = (residuals @ weights).clip(0)
    best = ((residuals - pendants[:, None]) ** 2 @ weights).argmin()
    return int(nodes[best]), float(heights[best]), float(pendants[best])
