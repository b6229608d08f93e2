"""Rooting a flat tree.

Each function also returns a label for each node, which follows the branch above it.
"""

import numpy as np

from ...flat_tree import FlatTree

LabelledTree = tuple[FlatTree, np.ndarray]


def unroot_tree(tree: FlatTree, labels: np.ndarray) -> LabelledTree:
    """Make the root, which is a taxon with at most one child, a tip at the tree's base."""
    if len(labels) < 3:
        count, length = len(labels), tree.length[1:].sum() / 2
        parent, names = np.r_[-1, [0] * count], np.array(["", *tree.name], object)
        return FlatTree(parent, np.r_[np.nan, [length] * count], names), np.r_[-1, labels]
    order = np.r_[1, 0, 2 : len(labels)]
    parent = np.r_[-1, 0, order[tree.parent[2:]]]
    return FlatTree(parent, tree.length, tree.name[order]), labels[order]


def root_on_outgroup(tree: FlatTree, labels: np.ndarray, outgroup: np.ndarray) -> LabelledTree:
    """Bisect the branch that best separates the tips with a label in ``outgroup`` from the rest.

    The tree is unchanged if either set is empty, or if it has two tips.
    """
    is_outgroup = np.isin(labels, outgroup) & tree.is_tip
    if len(tree.tips) < 3 or not 0 < is_outgroup.sum() < len(tree.tips):
        return tree, labels
    below = [tree.sum_subtrees(x) / x.sum() for x in (is_outgroup, tree.is_tip & ~is_outgroup)]
    node = int(np.abs(below[0] - below[1])[1:].argmax()) + 1
    rooted, source = tree.root_on_branch(node, tree.length[node] / 2)
    return rooted, labels[source]


def root_at_midpoint(tree: FlatTree) -> LabelledTree:
    """Label the nodes by their indices in ``tree``.

    A tree that is rooted, or lacks valid branch lengths, is unchanged.
    """
    lengths = tree.length[1:]
    if len(tree.root_children) <= 2 or not (lengths >= 0).all() or not lengths.any():
        return tree, np.arange(len(tree.parent))
    depth, deepest = tree.depth, tree.tips[tree.depth[tree.tips].argmax()]
    is_ancestor = (np.arange(len(depth)) <= deepest) & (tree.end > deepest)
    shared_depth = tree.sum_paths(tree.length * is_ancestor)
    diameter = (depth[deepest] + depth - 2 * shared_depth).max()
    # The deepest tip ends a longest path, whose midpoint is between it and the root.
    ancestors, target = np.flatnonzero(is_ancestor)[1:], depth[deepest] - diameter / 2
    node = ancestors[np.searchsorted(depth[ancestors], target)]
    return tree.root_on_branch(node, min(depth[node] - target, tree.length[node]))
