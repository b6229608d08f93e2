"""Binary trees on many taxa, as arrays with O(log taxa) path queries.

Nodes 0 to n - 1 are the taxa. Each tree is rooted at one of its taxa.
"""

import heapq
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...kernels.jit import kernel


class Forest(NamedTuple):
    parent: np.ndarray  # -1 at a root
    length: np.ndarray  # of the branch to the parent
    preorder: np.ndarray  # the nodes, with each subtree in one range
    rank: np.ndarray  # each node's index in ``preorder``
    size: np.ndarray  # the node count of each subtree
    depth: np.ndarray  # the path length from the root
    level: np.ndarray  # the branch count from the root
    head: np.ndarray  # the top node of each node's heavy path

    @classmethod
    def from_parents(cls, parent: np.ndarray, length: np.ndarray) -> "Forest":
        parent, length = np.array(parent, np.int32), np.array(length, float)
        return cls(parent, length, *_index_forest(parent, length))

    @classmethod
    def from_result(cls, result: xr.Dataset) -> "Forest":
        return cls.from_parents(result["tree_parent"].values, result["tree_length"].values)


@kernel
def _index_forest(parent: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, ...]:
    count = len(parent)
    first_child, sibling = np.full(count + 1, -1, np.int32), np.empty(count, np.int32)
    for node in range(count - 1, -1, -1):  # The roots are the children of the last index.
        sibling[node], first_child[parent[node]] = first_child[parent[node]], node
    preorder, rank = np.empty(count, np.int32), np.empty(count, np.int32)
    depth, level, node = np.zeros(count), np.zeros(count, np.int32), first_child[-1]
    for index in range(count):
        preorder[index], rank[node] = node, index
        if parent[node] >= 0:
            depth[node], level[node] = depth[parent[node]] + length[node], level[parent[node]] + 1
        if first_child[node] >= 0:
            node = first_child[node]
        else:
            while sibling[node] < 0 and parent[node] >= 0:
                node = parent[node]
            node = sibling[node]
    size, head = np.ones(count, np.int32), np.empty(count, np.int32)
    for node in preorder[::-1]:
        if parent[node] >= 0:
            size[parent[node]] += size[node]
    for index in range(count):
        node = preorder[index]
        is_heavy = parent[node] >= 0 and 2 * size[node] >= size[parent[node]]
        head[node] = head[parent[node]] if is_heavy else node
    return preorder, rank, size, depth, level, head


@kernel
def find_ancestor(forest: Forest, first: int, second: int) -> int:
    """Return the lowest common ancestor of two nodes, or -1 if they are in different trees."""
    head, level = forest.head, forest.level
    while head[first] != head[second]:
        if level[head[first]] < level[head[second]]:
            first, second = second, first
        first = int(forest.parent[head[first]])
        if first < 0:
            return -1
    return first if level[first] < level[second] else second


@kernel
def find_ancestors(forest: Forest, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    ancestors = np.empty(len(first), np.int32)
    for pair in range(len(first)):
        ancestors[pair] = find_ancestor(forest, first[pair], second[pair])
    return ancestors


@kernel
def measure_path(forest: Forest, first: int, second: int) -> float:
    """Return the path length between two nodes, or NaN if they are in different trees."""
    ancestor, depth = find_ancestor(forest, first, second), forest.depth
    return depth[first] + depth[second] - 2 * depth[ancestor] if ancestor >= 0 else np.nan


def measure_paths(
    forest: Forest, first: np.ndarray, second: np.ndarray, depth: np.ndarray | None = None
) -> np.ndarray:
    """Like ``measure_path`` for arrays of nodes, and by another ``depth`` if it is given."""
    ancestors, depth = (
        find_ancestors(forest, first, second),
        forest.depth if depth is None else depth,
    )
    return np.where(ancestors >= 0, depth[first] + depth[second] - 2 * depth[ancestors], np.nan)


@kernel
def find_neighbours(
    forest: Forest, lengths: np.ndarray, taxon_count: int, taxa: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``count`` nearest taxa to each of ``taxa``, by ``lengths``, and their paths.

    Each row starts with the taxon itself, and is padded with -1 and infinity.
    """
    parent, preorder, rank, size = forest.parent, forest.preorder, forest.rank, forest.size
    to_nearest = np.full(len(size), np.inf)  # taxon below each node, which directs the search
    for node in preorder[::-1]:
        if size[node] == 1:
            to_nearest[node] = 0
        if parent[node] >= 0:
            to_nearest[parent[node]] = min(
                to_nearest[parent[node]], to_nearest[node] + lengths[node]
            )
    neighbours = np.full((len(taxa), count), -1, np.int32)
    paths = np.full((len(taxa), count), np.inf, np.float32)
    for row in range(len(taxa)):
        # Among ties, a descent is first, so that a search of zero lengths reaches a taxon soon.
        heap, found = [(0.0, 0, 0.0, np.int64(taxa[row]), np.int64(-1))], 0
        while len(heap) and found < count:
            _, order, path, node, origin = heapq.heappop(heap)
            if node < taxon_count:
                neighbours[row, found], paths[row, found] = node, path
                found += 1
            if parent[node] >= 0 and parent[node] != origin:
                total = path + lengths[node]
                heapq.heappush(heap, (total, order + 1, total, np.int64(parent[node]), node))
            index = rank[node] + 1
            while index < rank[node] + size[node]:
                child = np.int64(preorder[index])
                index += size[child]
                if child != origin:
                    total = path + lengths[child]
                    heapq.heappush(heap, (total + to_nearest[child], order - 1, total, child, node))
    return neighbours, paths
