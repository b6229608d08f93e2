"""The species tree restricted to one gene's taxa, and its balanced length under SPR moves.

A subtree is identified by a directed edge, as in ``trees.spr``: ``2 * edge`` is the subtree above
the edge, and ``2 * edge + 1`` is the one below.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from ..trees.balanced import compute_branch_lengths, fill_averages
from ..trees.topology import PreorderEdges, build_edges, list_edge_inputs


class MoveTable(NamedTuple):
    """Each move continues an earlier one by a nearest-neighbour interchange (NNI)."""

    pruned: np.ndarray  # the subtree that moves
    previous: np.ndarray  # the row of the move that is one node shorter, or -1
    origin: np.ndarray  # the subtree that the pruned one is detached from
    entry: np.ndarray  # the edge of the previous position
    passed: np.ndarray  # the subtree that the last NNI passes
    target: np.ndarray  # the subtree that the pruned one is attached to
    radius: np.ndarray  # the number of nodes crossed


def list_moves(edges: PreorderEdges, max_radius: int) -> MoveTable:
    """List every SPR move that crosses at most ``max_radius`` nodes, by radius."""
    children = list_edge_inputs(edges)
    rest = np.flatnonzero(children[:, 0] >= 0)
    pruned, origin, target = np.tile(rest ^ 1, 2), *children[rest].T
    origin, target = np.r_[origin, target], np.r_[target, origin]
    rows, levels, row_count = np.full(len(pruned), -1), [], 0
    for radius in range(1, max_radius + 1):
        selected = np.flatnonzero(children[target, 0] >= 0).repeat(2)
        pruned, origin, entry = pruned[selected], origin[selected], target[selected]
        side = np.arange(len(entry)) % 2
        target, passed = children[entry, side], children[entry, 1 - side]
        radii = np.full(len(entry), radius)
        levels.append((pruned, rows[selected], origin, entry >> 1, passed, target, radii))
        rows, row_count = row_count + np.arange(len(entry)), row_count + len(entry)
    return MoveTable(*map(np.concatenate, zip(*levels, strict=True)))


@kernel
def restrict_tree(edges: PreorderEdges, taxa: np.ndarray) -> tuple[PreorderEdges, np.ndarray]:
    """Return the tree on 3 or more ``taxa``, numbered in their order, and each edge's edge in it.

    An edge with all ``taxa`` on one side maps to -1.
    """
    node, _, sibling, size = edges
    taxon_count, edge_count = len(taxa), len(node)
    local_index = np.full(edge_count + 1, -1)
    for index in range(taxon_count):
        local_index[taxa[index]] = index
    adjacency, next_node = np.full((2 * taxon_count - 1, 3), -1), taxon_count
    top = np.empty(edge_count, np.int64)  # the highest restricted node below each edge
    for edge in range(edge_count - 1, -1, -1):
        if size[edge] == 1:
            top[edge] = local_index[node[edge]]
            continue
        left, right = top[edge + 1], top[sibling[edge + 1]]
        top[edge] = max(left, right)
        if min(left, right) >= 0:
            adjacency[left, 0] = adjacency[right, 0] = top[edge] = next_node
            adjacency[next_node, 1], adjacency[next_node, 2] = left, right
            next_node += 1
    left, right = local_index[0], top[0]
    if left < 0:  # The top node has degree 2, and is suppressed.
        left, right = adjacency[right, 1], adjacency[right, 2]
    adjacency[left, 0], adjacency[right, 0] = right, left
    restricted = build_edges(adjacency[:-1])
    edge_of_node = np.full(len(adjacency), -1)
    for edge in range(len(restricted.node)):
        edge_of_node[restricted.node[edge]] = edge
    edge_map = np.full(edge_count, -1)
    for edge in range(edge_count):
        if 0 <= top[edge] < len(adjacency) - 1:
            edge_map[edge] = max(edge_of_node[top[edge]], edge_of_node[adjacency[top[edge], 0]])
    return restricted, edge_map


@kernel
def add_move_changes(
    edges: PreorderEdges,
    moves: MoveTable,
    taxa: np.ndarray,
    distance: np.ndarray,
    buffer: np.ndarray,
    changes: np.ndarray,
) -> float:
    """Add each move's change in the restricted tree's length to ``changes``; return the length.

    ``distance`` is between ``taxa``. ``buffer`` has room for the balanced averages and 3 values
    per move.
    """
    restricted, edge_map = restrict_tree(edges, taxa)
    edge_count, move_count = len(restricted.node), len(changes)
    averages = buffer[: edge_count**2].reshape(edge_count, edge_count)
    fill_averages(distance, restricted, averages)
    # For each move: its change, the average from the pruned subtree to all that it has passed,
    # and its weight in the averages from that side.
    state = buffer[len(buffer) - 3 * move_count :].reshape(move_count, 3)
    origins = np.empty(move_count, np.int64)
    for move in range(move_count):
        pruned, previous = edge_map[moves.pruned[move] >> 1], moves.previous[move]
        if pruned < 0:
            continue
        if previous < 0:
            origin = edge_map[moves.origin[move] >> 1]
            change, to_passed, weight = 0.0, averages[pruned, origin], 0.5
        else:
            origin, change = origins[previous], state[previous, 0]
            to_passed, weight = state[previous, 1], state[previous, 2]
        passed, target = edge_map[moves.passed[move] >> 1], edge_map[moves.target[move] >> 1]
        if passed >= 0 and target >= 0:  # Otherwise the restricted tree has no node here.
            if origin < 0:
                origin, to_passed = passed, averages[pruned, passed]
            else:
                behind = averages[edge_map[moves.entry[move]], passed]
                behind += weight * (averages[origin, passed] - averages[pruned, passed])
                change += (
                    behind + averages[pruned, target] - to_passed - averages[passed, target]
                ) / 4
                to_passed, weight = (to_passed + averages[pruned, passed]) / 2, weight / 2
        origins[move], state[move, 0] = origin, change
        state[move, 1], state[move, 2] = to_passed, weight
        changes[move] += change
    return compute_branch_lengths(restricted, averages).sum()
