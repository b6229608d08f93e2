"""Greedy addition of taxa under balanced minimum evolution (Desper and Gascuel 2002).

The cost of inserting a taxon needs only the balanced averages between the three subtrees around
each node, so memory is O(taxa). Time is about O(taxa^2 log taxa).
"""

import numpy as np

from ...kernels.jit import kernel

_MIN_WEIGHT = 2.0**-60  # A taxon that is deeper in its subtree is below the rounding error.


@kernel
def build_greedy_tree(distance: np.ndarray) -> np.ndarray:
    """Return the adjacency table of 3 or more taxa, each added where it costs least."""
    taxon_count = len(distance)
    node_count = 2 * taxon_count - 2
    adjacency = np.full((node_count, 3), -1)
    # Between the subtrees of a node's two other slots.
    between = np.empty((node_count, 3))
    order, inward = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    weight, cost = np.empty(node_count), np.empty(node_count)
    outer, inner = np.empty(node_count), np.empty(node_count)
    adjacency[0, 0], adjacency[1, 0] = 1, 0
    for taxon in range(2, taxon_count):
        row, new_node, count = distance[taxon], taxon_count + taxon - 2, 2 * taxon - 2
        # ``outer`` and ``inner`` are the taxon's averages to both sides of a node's inward edge.
        _list_outward_nodes(adjacency, np.int64(0), adjacency[0, 0], order, inward, weight)
        for leaf in range(taxon):
            outer[leaf] = row[leaf]
        _average_subtrees(adjacency, order[:count], inward, outer)
        best = order[1]
        inner[best], cost[best] = row[0], 0
        for node in order[1:count]:
            for turn in range(1, 3 if node >= taxon_count else 1):
                slot, other = (inward[node] + turn) % 3, (inward[node] - turn) % 3
                child, sibling = adjacency[node, slot], adjacency[node, other]
                inner[child] = (inner[node] + outer[sibling]) / 2
                change = between[node, slot] - between[node, inward[node]]
                cost[child] = cost[node] + change + outer[child] - inner[node]
                best = child if cost[child] < cost[best] else best
        neighbour = adjacency[best, inward[best]]
        between[new_node, 0], between[new_node, 1] = inner[best], outer[best]

        # Now ``outer`` is each subtree's average to the other side of the chosen edge.
        split = _list_outward_nodes(adjacency, best, neighbour, order, inward, weight)
        for leaf in range(taxon):
            outer[leaf] = 0
        for first in order[:split]:
            if first < taxon_count:
                for second in order[split:count]:
                    if second < taxon_count and min(weight[first], weight[second]) > _MIN_WEIGHT:
                        outer[first] += weight[second] * distance[first, second]
                        outer[second] += weight[first] * distance[first, second]
        for leaf in range(taxon):
            inner[leaf] = row[leaf] - outer[leaf]
        _average_subtrees(adjacency, order[:count], inward, outer)
        _average_subtrees(adjacency, order[:count], inward, inner)
        # The taxon takes half of that side's weight.
        for node in order[:count]:
            for turn in range(1, 3 if node >= taxon_count else 1):
                child = adjacency[node, (inward[node] + turn) % 3]
                between[node, (inward[node] - turn) % 3] += weight[node] / 2 * inner[child]
        between[new_node, 2] = outer[best]
        adjacency[best, inward[best]] = adjacency[neighbour, inward[neighbour]] = new_node
        adjacency[new_node, 0], adjacency[new_node, 1] = best, neighbour
        adjacency[new_node, 2], adjacency[taxon, 0] = taxon, new_node
    return adjacency


@kernel
def _list_outward_nodes(
    adjacency: np.ndarray,
    first: int,
    second: int,
    order: np.ndarray,
    inward: np.ndarray,
    weight: np.ndarray,
) -> int:
    """List the nodes outwards from an edge, and return the count on the side of ``first``.

    Also fill each node's slot towards that edge, and its balanced weight in its side.
    """
    count = start = 0
    for root, opposite in ((first, second), (second, first)):
        start = index = count
        order[count], weight[root], count = root, 1, count + 1
        inward[root] = (adjacency[root, 1] == opposite) + 2 * (adjacency[root, 2] == opposite)
        while index < count:
            node, index = order[index], index + 1
            for turn in range(1, 3 if adjacency[node, 1] >= 0 else 1):
                child = adjacency[node, (inward[node] + turn) % 3]
                inward[child] = (adjacency[child, 1] == node) + 2 * (adjacency[child, 2] == node)
                order[count], weight[child], count = child, weight[node] / 2, count + 1
    return start


@kernel
def _average_subtrees(
    adjacency: np.ndarray, order: np.ndarray, inward: np.ndarray, values: np.ndarray
) -> None:
    """Give each internal node the mean of its two outward neighbours' ``values``."""
    for node in order[::-1]:
        if adjacency[node, 1] >= 0:
            left, right = adjacency[node, inward[node] - 1], adjacency[node, inward[node] - 2]
            values[node] = (values[left] + values[right]) / 2
