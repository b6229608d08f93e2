"""Unrooted binary trees as arrays.

The adjacency table of a tree on n taxa lists each node's three neighbours. Nodes 0 to n - 1 are
the taxa, whose unused slots are -1. Edges are numbered in preorder from taxon 0, so the edges
of any subtree are a contiguous range.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...flat_tree import FlatTree
from ...kernels.jit import kernel
from .splits import unpack_splits


class PreorderEdges(NamedTuple):
    """The children of an internal edge are the next edge and that edge's sibling."""

    node: np.ndarray  # at the lower end of each edge
    parent: np.ndarray  # -1 for edge 0, which leaves taxon 0
    sibling: np.ndarray  # -1 for edge 0
    size: np.ndarray  # the edge count of the subtree, including the edge itself


def as_adjacency(tree: FlatTree, taxa: Sequence[str]) -> np.ndarray:
    """Return the adjacency table of a binary tree on ``taxa``, suppressing a root of degree 2."""
    neighbours: list[list[int]] = [[] for _ in tree.parent]
    for node, parent in enumerate(tree.parent[1:].tolist(), 1):
        neighbours[node].append(parent)
        neighbours[parent].append(node)
    if is_rooted := len(neighbours[0]) == 2:
        first, second = neighbours[0]
        neighbours[first][0], neighbours[second][0] = second, first
    internal = np.flatnonzero(~tree.is_tip)[int(is_rooted) :]
    if len(internal) != len(taxa) - 2 or any(len(neighbours[node]) != 3 for node in internal):
        raise InputError("tree must be binary, as returned by build_tree")
    indices, taxon_indices = np.empty_like(tree.parent), {x: k for k, x in enumerate(taxa)}
    indices[tree.tips] = [taxon_indices[name] for name in tree.name[tree.tips]]
    indices[internal] = np.arange(len(internal)) + len(taxa)
    adjacency = np.full((2 * len(taxa) - 2, 3), -1)
    for node in range(int(is_rooted), len(indices)):
        adjacency[indices[node], : len(neighbours[node])] = indices[neighbours[node]]
    return adjacency


@kernel
def build_edges(adjacency: np.ndarray) -> PreorderEdges:
    edge_count = len(adjacency) - 1
    node, parent = np.empty(edge_count, np.int64), np.empty(edge_count, np.int64)
    sibling, size = np.empty(edge_count, np.int64), np.empty(edge_count, np.int64)
    stack, depth = np.empty((edge_count, 2), np.int64), 1
    stack[0, 0], stack[0, 1], sibling[0] = adjacency[0, 0], -1, -1
    for edge in range(edge_count):
        depth -= 1
        node[edge], parent[edge], size[edge] = stack[depth, 0], stack[depth, 1], 1
        upper = node[parent[edge]] if edge else 0
        for slot in range(3):
            neighbour = adjacency[node[edge], slot]
            if neighbour >= 0 and neighbour != upper:
                stack[depth, 0], stack[depth, 1] = neighbour, edge
                depth += 1
    for edge in range(edge_count - 1, 0, -1):
        size[parent[edge]] += size[edge]
        if parent[edge] == edge - 1:
            sibling[edge], sibling[edge + size[edge]] = edge + size[edge], edge
    return PreorderEdges(node, parent, sibling, size)


@kernel
def get_upper_node(edges: PreorderEdges, edge: int) -> int:
    return edges.node[edges.parent[edge]] if edge else 0


@kernel
def find_edge_path(edges: PreorderEdges, first: int, second: int, out: np.ndarray) -> int:
    """Write the edges up from both to their lowest common ancestor, and return their count."""
    length = 0
    while first != second:
        out[length] = max(first, second)
        first, second = min(first, second), edges.parent[out[length]]
        length += 1
    out[length] = first
    return length + 1


@kernel
def count_edges_between(edges: PreorderEdges, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    counts, path = np.zeros(len(first)), np.empty_like(edges.node)
    for pair in range(len(first)):
        a, b = min(first[pair], second[pair]), max(first[pair], second[pair])
        # The path includes both ends, and their common ancestor unless that is ``a`` itself.
        counts[pair] = max(find_edge_path(edges, a, b, path) - 3 + (b < a + edges.size[a]), 0)
    return counts


def list_edge_inputs(edges: PreorderEdges) -> np.ndarray:
    """Return the two directed edges that lead into each one; at a tip, -1 and the taxon.

    The directed edge ``2 * edge`` points down, and ``2 * edge + 1`` points up.
    """
    node, parent, sibling, size = edges
    inputs = np.empty((len(node), 2, 2), np.int64)
    inputs[:, 0] = np.c_[2 * parent, 2 * sibling + 1]
    inputs[:, 1] = np.c_[2 * np.arange(len(node)) + 3, 2 * np.roll(sibling, -1) + 1]
    inputs[size == 1, 1, 0], inputs[size == 1, 1, 1] = -1, node[size == 1]
    inputs[0, 0] = -1, 0
    return inputs.reshape(-1, 2)


def find_pendant_edges(edges: PreorderEdges) -> np.ndarray:
    """Return the pendant edge of each taxon."""
    return np.r_[0, np.argsort(edges.node)[: (len(edges.node) + 1) // 2]]


def _compute_edge_splits(edges: PreorderEdges) -> list[int]:
    """Return each edge's split, which is the bitmask of the taxa below it."""
    node, parent, _, size = (x.tolist() for x in edges)
    splits = [1 << taxon if count == 1 else 0 for taxon, count in zip(node, size, strict=True)]
    for edge in range(len(node) - 1, 0, -1):
        splits[parent[edge]] |= splits[edge]
    return splits


def compute_internal_splits(edges: PreorderEdges) -> dict[int, int]:
    """Return the non-trivial splits by edge, in preorder."""
    splits = _compute_edge_splits(edges)
    return {edge: splits[edge] for edge in np.flatnonzero(edges.size > 1)[1:].tolist()}


def build_split_matrix(edges: PreorderEdges) -> np.ndarray:
    """Return an edges x taxa matrix, True where the taxon is below the edge."""
    return unpack_splits(_compute_edge_splits(edges), (len(edges.node) + 3) // 2)


@kernel
def compute_path_lengths(edges: PreorderEdges, lengths: np.ndarray) -> np.ndarray:
    """Return the patristic distance matrix, as float32."""
    node, parent, _, size = edges
    taxon_count = (len(node) + 3) // 2
    paths = np.zeros((taxon_count, taxon_count), np.float32)
    edge_of_node, to_lower_node = np.zeros(len(node) + 1, np.int64), np.empty(len(node))
    for edge in range(len(node)):
        edge_of_node[node[edge]] = edge
    for taxon in range(taxon_count):
        # The taxon's ancestor edges point toward it, and all other edges away from it.
        edge = pendant = edge_of_node[taxon] if taxon else -1
        to_root = 0.0
        while edge >= 0:
            to_lower_node[edge] = to_root
            to_root, edge = to_root + lengths[edge], parent[edge]
        for edge in range(len(node)):
            if not edge <= pendant < edge + size[edge]:
                to_lower_node[edge] = lengths[edge] + (to_lower_node[parent[edge]] if edge else 0)
        paths[taxon, 0] = to_root
        for column in range(1, taxon_count):
            paths[taxon, column] = to_lower_node[edge_of_node[column]]
    return paths
