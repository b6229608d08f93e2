"""Least-squares branch lengths from sparse pairs."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ...kernels.jit import kernel
from ..distances.graph import Pairs, find_spanning_pairs
from .forest import Forest, find_ancestors

_CG_OPTIONS = {"maxiter": 30, "rtol": 1e-4}


def fit_lengths(forest: Forest, pairs: Pairs, labels: np.ndarray | None = None) -> Forest:
    """Fit the path lengths to ``pairs`` by relative least squares, with the lengths as a prior.

    The unknowns are the nodes' depths, so that a pair's equation has three terms. Nodes with the
    same one of ``labels``, which are node indices, share a depth.
    """
    count, nodes = len(forest.parent), np.flatnonzero(forest.parent >= 0)
    if not pairs.distance.any():
        return Forest.from_parents(forest.parent, np.zeros(count))
    labels = np.arange(count, dtype=np.int32) if labels is None else labels
    # A branch is the path from its node to the parent.
    above, ancestors = forest.parent[nodes], find_ancestors(forest, pairs.first, pairs.second)
    terms = np.r_[pairs.first, nodes], np.r_[pairs.second, above], np.r_[ancestors, above]
    first, second, ancestor = (labels[x] for x in terms)
    target = np.r_[pairs.distance, forest.length[nodes].clip(0)]
    floor = 4 * (np.abs(forest.length[nodes]).mean() + 1e-3 * pairs.distance.mean())
    weight = (first != second) / (target + floor) ** 2
    equations, no_target = (first, second, ancestor, weight), target[:0]
    diagonal = np.bincount(first, weight, count) + np.bincount(second, weight, count)
    diagonal += 4 * np.bincount(ancestor, weight, count)
    diagonal[diagonal == 0], shape = 1, (count, count)
    change, _ = cg(
        LinearOperator(shape, lambda x: _compute_gradient(*equations, x, no_target), dtype=float),
        -_compute_gradient(*equations, forest.depth, target),
        M=LinearOperator(shape, lambda x: x / diagonal, dtype=float),
        **_CG_OPTIONS,
    )
    depth = (forest.depth + change)[labels]
    return Forest.from_parents(forest.parent, (depth - depth[forest.parent]) * (forest.parent >= 0))


def label_identical_nodes(forest: Forest, pairs: Pairs, taxon_count: int) -> np.ndarray:
    """Give one label to each set of identical taxa, and to the nodes on the paths between them.

    Zero distances connect such a set, and no positive distance lies within it.
    """
    zero_pairs = pairs.select_pairs(pairs.distance == 0)
    _, lowest = find_spanning_pairs(zero_pairs, taxon_count)
    is_conflict = (pairs.distance > 0) & (lowest[pairs.first] == lowest[pairs.second])
    taxa = np.flatnonzero(~np.isin(lowest, lowest[pairs.first[is_conflict]])).astype(np.int32)
    partners, count = lowest[taxa].astype(np.int32), len(forest.parent)
    # The sum of these over a subtree counts the paths that leave it.
    ends = np.bincount(np.r_[taxa, partners], minlength=count)
    ends -= 2 * np.bincount(find_ancestors(forest, taxa, partners), minlength=count)
    totals = np.r_[0, ends[forest.preorder].cumsum()]
    nodes = np.flatnonzero(totals[forest.rank + forest.size] > totals[forest.rank]).astype(np.int32)
    branches = Pairs(nodes, forest.parent[nodes], np.zeros(len(nodes)))
    return find_spanning_pairs(branches, count)[1].astype(np.int32)


@kernel
def _compute_gradient(
    first: np.ndarray,
    second: np.ndarray,
    ancestor: np.ndarray,
    weight: np.ndarray,
    depth: np.ndarray,
    target: np.ndarray,
) -> np.ndarray:
    """An empty ``target`` stands for zeros, which gives the product with the normal matrix."""
    gradient = np.zeros(len(depth))
    for pair in range(len(first)):
        i, j, k = np.uint32(first[pair]), np.uint32(second[pair]), np.uint32(ancestor[pair])
        error = depth[i] + depth[j] - 2 * depth[k] - (target[pair] if len(target) else 0)
        gradient[i] += weight[pair] * error
        gradient[j] += weight[pair] * error
        gradient[k] -= 2 * weight[pair] * error
    return gradient
