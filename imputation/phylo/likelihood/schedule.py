"""One gene's operations on a tree, restricted to the subtree of the taxa that have the gene.

A message is the likelihood of a subtree at the far end of its branch. Every operation multiplies
two messages, and propagates the product along a branch. Slots index the buffer of messages.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from .directed_tree import Candidates, DirectedTree

# The message of an empty subtree; a product; and the three messages that meet at a placement.
ONES, PRODUCT, NEAR, FAR, PRUNED, _FIXED_SLOT_COUNT = range(6)


class Subtrees(NamedTuple):
    """For each directed edge, the nearest tip or fork of the gene's subtree that is behind it."""

    factors: np.ndarray  # the two slots whose product is the likelihood there
    offset: np.ndarray  # the distance from there to the edge
    message: np.ndarray  # the slot of its message; ONES if the gene is on one side alone


class Schedule(NamedTuple):
    tips: np.ndarray  # slot and taxon
    operations: np.ndarray  # output slot, two input slots, length index, and candidate or -1
    message_count: int  # The first operations give the tree's messages, the rest score placements.
    lengths: np.ndarray  # of the gene's branches, and then of the placements' branches
    branches: np.ndarray  # one end's two factors, the other's, and the other's message
    branch_of_edge: np.ndarray  # -1 for an edge outside the gene's subtree
    slot_count: int


@kernel
def build_schedule(tree: DirectedTree, has_gene: np.ndarray, candidates: Candidates) -> Schedule:
    """Schedule a gene that at least 2 taxa have. Time is O(taxa + candidates)."""
    edge_count, capacity = len(tree.lengths), len(tree.order) + 5 * len(candidates.pruned)
    operations, lengths = np.empty((capacity, 5), np.int32), np.empty(capacity)
    branches, branch_of_edge = np.empty((edge_count, 5), np.int32), np.empty(edge_count, np.int64)
    subtrees, tips, sources = _find_subtrees(tree, has_gene)
    factors, offset, message = subtrees
    slot_count, branch_count = _FIXED_SLOT_COUNT + len(tips) + len(sources), 0
    branch_of_slot = np.empty(slot_count, np.int64)
    branch_of_slot[ONES] = -1
    for index, source in enumerate(sources):
        slot, opposite = message[source], source ^ 1
        if slot < message[opposite]:
            branch_of_slot[slot] = branch_of_slot[message[opposite]] = branch_count
            lengths[branch_count] = tree.lengths[source >> 1] + offset[opposite]
            for k in range(2):
                branches[branch_count, k] = factors[source, k]
                branches[branch_count, 2 + k] = factors[opposite, k]
            branches[branch_count, 4] = message[opposite]
            branch_count += 1
        _set_operation(operations, index, slot, factors[source, 0], factors[source, 1])
        operations[index, 3] = branch_of_slot[slot]
    for edge in range(edge_count):
        branch_of_edge[edge] = branch_of_slot[message[2 * edge]]
    added_count, slot_count = _schedule_placements(
        tree, subtrees, candidates, slot_count, operations[len(sources) :], lengths[branch_count:]
    )
    for index in range(added_count):
        operations[len(sources) + index, 3] = branch_count + index
    operations, message_count = operations[: len(sources) + added_count], len(sources)
    if len(candidates.pruned):
        operations = _drop_unused_messages(operations, message_count, branches, slot_count)
    return Schedule(
        tips,
        operations,
        len(operations) - added_count,
        lengths[: branch_count + added_count],
        branches[:branch_count],
        branch_of_edge,
        slot_count,
    )


@kernel
def _find_subtrees(
    tree: DirectedTree, has_gene: np.ndarray
) -> tuple[Subtrees, np.ndarray, np.ndarray]:
    """Also return the tips, and the directed edges that leave a tip or fork, inputs first."""
    count = len(tree.order)
    factors, message = np.empty((count, 2), np.int64), np.empty(count, np.int64)
    tips, sources = np.empty((count, 2), np.int64), np.empty(count, np.int64)
    offset, is_occupied = np.empty(count), np.empty(count, np.int64)
    for edge in tree.order:
        left, right = tree.inputs[edge, 0], tree.inputs[edge, 1]
        is_occupied[edge] = has_gene[right] if left < 0 else is_occupied[left] | is_occupied[right]
    slot, tip_count, source_count = _FIXED_SLOT_COUNT, 0, 0
    for edge in tree.order:
        left, right = tree.inputs[edge, 0], tree.inputs[edge, 1]
        factors[edge, 0], factors[edge, 1], message[edge], offset[edge] = ONES, ONES, ONES, 0
        if not (is_occupied[edge] and is_occupied[edge ^ 1]):
            continue
        if left < 0:
            factors[edge, 0] = tips[tip_count, 0] = slot
            tips[tip_count, 1] = right
            slot, tip_count = slot + 1, tip_count + 1
        elif is_occupied[left] and is_occupied[right]:
            factors[edge, 0], factors[edge, 1] = message[left], message[right]
        else:
            only = left if is_occupied[left] else right
            factors[edge, 0], factors[edge, 1] = factors[only, 0], factors[only, 1]
            message[edge], offset[edge] = message[only], offset[only] + tree.lengths[only >> 1]
            continue
        message[edge], sources[source_count] = slot, edge
        slot, source_count = slot + 1, source_count + 1
    return Subtrees(factors, offset, message), tips[:tip_count], sources[:source_count]


@kernel
def _schedule_placements(
    tree: DirectedTree,
    subtrees: Subtrees,
    candidates: Candidates,
    first_slot: int,
    operations: np.ndarray,
    lengths: np.ndarray,
) -> tuple[int, int]:
    """Write each operation and its branch length. Return the counts of operations and slots."""
    factors, offset, message = subtrees
    # For each candidate: the factors on its near side, and their message once it is scheduled.
    near = np.empty((len(candidates.pruned), 3), np.int64)
    near_offset = np.empty(len(candidates.pruned))
    count, slot, slot_count = 0, first_slot, first_slot
    for index in range(len(near)):
        pruned, parent = candidates.pruned[index], candidates.parent[index]
        side, far = candidates.side[index], candidates.far[index]
        if message[pruned] == ONES:  # No placement changes this gene's subtree.
            continue
        first, second, distance = factors[side, 0], factors[side, 1], offset[side]
        if parent < 0:
            slot = first_slot
        elif message[side] == ONES:
            first, second = near[parent, 0], near[parent, 1]
            distance = near_offset[parent] + candidates.length[parent]
        elif near[parent, 0] == ONES:
            distance += tree.lengths[side >> 1]
        else:
            if near[parent, 2] == ONES:
                _set_operation(operations, count, slot, near[parent, 0], near[parent, 1])
                lengths[count] = near_offset[parent] + candidates.length[parent]
                near[parent, 2], slot, count = slot, slot + 1, count + 1
            side_message = message[side]
            if message[far] == ONES:  # The side's own message continues past this node.
                _set_operation(operations, count, slot, first, second)
                lengths[count] = distance + tree.lengths[side >> 1]
                side_message, slot, count = slot, slot + 1, count + 1
            first, second, distance = near[parent, 2], side_message, 0.0
        near[index, 0], near[index, 1], near[index, 2] = first, second, ONES
        near_offset[index], slot_count = distance, max(slot_count, slot)
        if candidates.is_scored[index]:
            position = candidates.position[index]
            _set_operation(operations, count, NEAR, first, second)
            _set_operation(operations, count + 1, FAR, factors[far, 0], factors[far, 1])
            _set_operation(operations, count + 2, PRUNED, factors[pruned, 0], factors[pruned, 1])
            lengths[count] = distance + position
            lengths[count + 1] = offset[far] + candidates.length[index] - position
            lengths[count + 2] = offset[pruned] + candidates.pendant[index]
            operations[count + 2, 4], count = index, count + 3
    return count, slot_count


@kernel
def _drop_unused_messages(
    operations: np.ndarray, message_count: int, branches: np.ndarray, slot_count: int
) -> np.ndarray:
    """Keep what the placements and the likelihood at the first branch read, in place."""
    is_read, start = np.empty(slot_count, np.bool_), len(operations)
    for slot in range(slot_count):
        is_read[slot] = slot == branches[0, 0] or slot == branches[0, 1] or slot == branches[0, 4]
    for index in range(len(operations) - 1, -1, -1):
        if index >= message_count or is_read[operations[index, 0]]:
            is_read[operations[index, 1]] = is_read[operations[index, 2]] = True
            start -= 1
            for k in range(operations.shape[1]):
                operations[start, k] = operations[index, k]
    return operations[start:]


@kernel
def _set_operation(operations: np.ndarray, index: int, slot: int, first: int, second: int) -> None:
    operations[index, 0], operations[index, 1], operations[index, 2] = slot, first, second
    operations[index, 4] = -1
