"""Joining the trees of groups that share no distance, by ``JOINING_ASSUMPTION``."""

import numpy as np

from .forest import Forest
from .start_tree import root_at_taxa


def join_trees(forest: Forest, taxon_count: int, min_distance: float) -> tuple[Forest, np.ndarray]:
    """Return one tree, and the old node whose branch each node has, or -1.

    Each tree is rooted on the branch above its centroid. The branches that join them have length 0.
    """
    roots, node_count = np.flatnonzero(forest.parent < 0), len(forest.parent)
    added = np.full(2 * taxon_count - 1 - node_count, -1)
    parent, length = np.r_[forest.parent, added], np.r_[forest.length, 0 * added]
    sources = np.r_[:node_count, added]
    subtrees: list[int] = []
    pair_count = path_sum = 0.0
    for root in roots:
        nodes = forest.preorder[forest.rank[root] : forest.rank[root] + forest.size[root]]
        count, below = np.count_nonzero(nodes < taxon_count), (forest.size[nodes[1:]] + 1) // 2
        path_sum += forest.length[nodes[1:]] * below @ (count - below)
        pair_count += count * (count - 1) / 2
        if count == 1:
            subtrees.append(int(root))
            continue
        centre = nodes[1:][np.minimum(below, count - below).argmax()]
        node, above, half = forest.parent[centre], node_count, length[centre] / 2
        parent[centre], length[centre], source = above, half, centre
        subtrees.append(above)
        node_count += 1
        while node >= 0:
            parent[node], length[node], sources[node] = above, half, source
            node, above, half, source = forest.parent[node], node, forest.length[node], node
    for node in subtrees:
        length[node], sources[node] = (max(path_sum / pair_count, min_distance) or 1.0) / 2, -1
    for index in range(0, 2 * len(roots) - 2, 2):  # a balanced tree
        parent[subtrees[index : index + 2]] = node_count + index // 2
        subtrees.append(node_count + index // 2)
    joined = Forest.from_parents(parent, length)
    rooted = root_at_taxa(joined, taxon_count)
    # The last node was the root. A branch that changed direction now belongs to its other node.
    is_reversed = (rooted.parent != parent[:-1]) & (rooted.parent >= 0)
    is_reversed[is_reversed] = parent[rooted.parent[is_reversed]] == np.flatnonzero(is_reversed)
    return rooted, np.where(is_reversed, sources[rooted.parent], sources[:-1])
