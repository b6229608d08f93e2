"""Subtree pruning and regrafting (SPR) under balanced minimum evolution.

A move across one node is a nearest-neighbour interchange (NNI), whose change in tree length
takes four balanced averages. A longer move is a chain of NNIs, so one traversal from each subtree
scores all of its moves (Hordijk and Gascuel 2005). A subtree is identified by the directed edge
that points away from it: ``2 * edge`` points down, and ``2 * edge + 1`` points up.
"""

import numpy as np

from ...kernels.jit import inlined, kernel
from .topology import PreorderEdges, find_edge_path, get_upper_node


@kernel
def find_best_moves(
    edges: PreorderEdges, averages: np.ndarray, spr_radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each directed edge, return its subtree's best target edge and the change in length.

    A move crosses at most ``spr_radius`` nodes. Without any move, they are -1 and infinity.
    """
    _, parent, sibling, size = edges
    edge_count, row = len(size), 0
    # A row for each internal edge, in preorder: the edge, its right child, its subtree's end row.
    internal, row_of_edge = np.empty((edge_count // 2, 3), np.uint32), np.empty_like(size)
    nni_terms = np.empty(edge_count)  # those that do not depend on the pruned subtree
    for edge in range(edge_count):
        row_of_edge[edge] = row
        if size[edge] > 1:
            left, right = edge + 1, sibling[edge + 1]
            internal[row, 0], internal[row, 1] = edge, right
            internal[row, 2] = row + size[edge] // 2
            nni_terms[left] = averages[edge, right] - averages[left, right]
            nni_terms[right] = averages[edge, left] - averages[left, right]
            row += 1

    targets, changes = np.empty(2 * edge_count, np.int64), np.empty(2 * edge_count)
    state, min_weight = np.empty((edge_count, 3)), 0.5**spr_radius
    for directed_edge in range(2 * edge_count):
        edge, is_upward = directed_edge >> 1, directed_edge & 1
        pruned, best, target = averages[edge], np.inf, -1
        # Descend from the attachment node, and then from the sibling of each ancestor edge.
        ancestor, change, to_passed, weight = edge, 0.0, 0.0, 0.5
        for step in range(edge_count * (edge > 0) if is_upward else 2 * (size[edge] > 1)):
            if not is_upward:
                top = edge + 1 if step else sibling[edge + 1]
                origin, start = sibling[top], (0.0, pruned[sibling[top]], 0.5)
            elif not step:
                top, origin = sibling[edge], parent[edge]
                start, to_passed = (0.0, pruned[origin], 0.5), pruned[top]
            else:
                ancestor, origin = parent[ancestor], sibling[edge]
                if not ancestor or weight < min_weight:
                    break
                top, above = sibling[ancestor], parent[ancestor]
                common = change - to_passed - averages[top, above]
                top_change = common + averages[ancestor, above] + pruned[top]
                top_change += weight * (averages[origin, above] - pruned[above])
                change = common + averages[ancestor, top] + pruned[above]
                change += weight * (averages[origin, top] - pruned[top])
                if min(top_change, change) < best:
                    best, target = (top_change, top) if top_change <= change else (change, above)
                start = top_change, (to_passed + pruned[above]) / 2, weight / 2
                to_passed, weight = (to_passed + pruned[top]) / 2, weight / 2
            if size[top] > 1:
                state[top, 0], state[top, 1], state[top, 2] = start
                row, to_origin = row_of_edge[top], averages[origin]
                best, target = _scan_subtree(
                    internal, row, nni_terms, pruned, to_origin, state, min_weight, best, target
                )
        targets[directed_edge], changes[directed_edge] = target, best / 4
    return targets, changes


@inlined
def _scan_subtree(
    internal: np.ndarray,
    first_row: int,
    nni_terms: np.ndarray,
    pruned: np.ndarray,
    to_origin: np.ndarray,
    state: np.ndarray,
    min_weight: float,
    best: float,
    target: int,
) -> tuple[float, int]:
    """Score every target below the edge of ``first_row``, in one preorder pass.

    An edge's ``state`` is 4 times the change on regrafting there, the pruned subtree's average to
    the subtrees that it has passed, and its weight in the averages from that side.
    """
    row, end_row = np.uint32(first_row), internal[first_row, 2]
    while row < end_row:
        edge, right = internal[row, 0], internal[row, 1]
        left, to_passed, weight = np.uint32(edge + 1), state[edge, 1], state[edge, 2]
        if weight < min_weight:
            row = internal[row, 2]
            continue
        common = state[edge, 0] - to_passed
        for child, passed in ((left, right), (right, left)):
            change = common + nni_terms[child] + pruned[child]
            change += weight * (to_origin[passed] - pruned[passed])
            state[child, 0], state[child, 1] = change, (to_passed + pruned[passed]) / 2
            state[child, 2] = weight / 2
            if change < best:
                best, target = change, int(child)
        row = np.uint32(row + 1)
    return best, target


@kernel
def apply_moves(
    adjacency: np.ndarray, edges: PreorderEdges, moves: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return a copy with the moves applied in order, except those that overlap an earlier one."""
    adjacency, node = adjacency.copy(), edges.node
    is_used, path = np.zeros(len(node), np.bool_), np.empty_like(node)
    for directed_edge in moves:
        source, is_upward, target = directed_edge >> 1, directed_edge & 1, targets[directed_edge]
        path_length, is_free = find_edge_path(edges, source, target, path), True
        for edge in path[:path_length]:
            is_free &= not is_used[edge]
        if not is_free:
            continue
        for edge in path[:path_length]:
            is_used[edge] = True

        upper, lower = get_upper_node(edges, source), node[source]
        subtree, attachment = (lower, upper) if is_upward else (upper, lower)
        neighbours = adjacency[attachment]
        slot = 0 if neighbours[0] == subtree else 1 if neighbours[1] == subtree else 2
        first, second = (slot + 1) % 3, (slot + 2) % 3
        _replace_neighbour(adjacency[neighbours[first]], attachment, neighbours[second])
        _replace_neighbour(adjacency[neighbours[second]], attachment, neighbours[first])
        upper, lower = get_upper_node(edges, target), node[target]
        _replace_neighbour(adjacency[upper], lower, attachment)
        _replace_neighbour(adjacency[lower], upper, attachment)
        neighbours[first], neighbours[second] = upper, lower
        # The three edges at the attachment node no longer exist.
        top = edges.parent[source] if is_upward else source
        is_used[top] = is_used[top + 1] = is_used[edges.sibling[top + 1]] = True
    return adjacency


@kernel
def _replace_neighbour(neighbours: np.ndarray, old: int, new: int) -> None:
    for slot in range(3):
        if neighbours[slot] == old:
            neighbours[slot] = new
            return
