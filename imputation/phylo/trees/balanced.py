"""Balanced averages between subtrees, and the branch lengths that follow from them.

The balanced average to a subtree is the mean of those to its two child subtrees (Pauplin 2000,
Desper and Gascuel 2002). ``averages[e, f]`` is between the subtree behind edge e, as viewed from
f, and the subtree behind f, as viewed from e. ``averages[e, e]`` is between the two sides of e.
"""

import numpy as np

from ...kernels.jit import kernel
from .topology import PreorderEdges


@kernel
def fill_averages(distance: np.ndarray, edges: PreorderEdges, averages: np.ndarray) -> None:
    """Fill the edges x edges matrix ``averages`` in O(taxa^2)."""
    node, parent, sibling, size = edges
    edge_count, pendant_count = len(node), 0
    # Pendant edges, then internal ones bottom-up: two loops with no branch to mispredict.
    pendant = np.empty((edge_count + 1) // 2, np.uint32)
    internal, ancestors = np.empty(edge_count // 2, np.uint32), np.empty(edge_count, np.int64)
    for edge in range(edge_count - 1, -1, -1):
        if size[edge] == 1:
            pendant[pendant_count] = edge
            pendant_count += 1
        else:
            internal[edge_count - 1 - edge - pendant_count] = edge

    for edge in range(edge_count - 1, -1, -1):
        row = averages[edge]
        if edge and size[edge] > 1:
            _average_rows(averages[edge + 1], averages[sibling[edge + 1]], row)
            continue
        from_taxon = distance[node[edge] if edge else 0]
        for column in pendant:
            row[column] = from_taxon[np.uint32(node[column])]
        for column in internal:
            left = np.uint32(column + 1)
            row[column] = (row[left] + row[np.uint32(sibling[left])]) / 2
        if edge:  # The subtree behind each ancestor of this taxon is the one above it.
            depth, ancestor, row[0] = 0, edge, from_taxon[0]
            while ancestor:
                ancestors[depth], ancestor = ancestor, parent[ancestor]
                depth += 1
            for level in range(depth - 1, -1, -1):
                ancestor = ancestors[level]
                row[ancestor] = (row[parent[ancestor]] + row[sibling[ancestor]]) / 2

    for edge in range(1, edge_count):  # Likewise for each edge, as viewed from its descendants.
        below, row = slice(edge + 1, edge + size[edge]), averages[edge]
        _average_rows(averages[parent[edge]][below], averages[sibling[edge]][below], row[below])


@kernel
def _average_rows(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = (first[k] + second[k]) / 2


@kernel
def compute_branch_lengths(edges: PreorderEdges, averages: np.ndarray) -> np.ndarray:
    """Return each edge's balanced length, which can be negative. They sum to the tree length."""
    _, parent, sibling, size = edges
    lengths = np.empty(len(size))
    for edge in range(len(size)):
        lengths[edge] = averages[edge, edge]
        if edge:
            lengths[edge] -= averages[parent[edge], sibling[edge]] / 2
        if size[edge] > 1:
            lengths[edge] -= averages[edge + 1, sibling[edge + 1]] / 2
    return lengths
