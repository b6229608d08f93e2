"""Sampling the branch on which a subtree attaches, and sweeps of such moves over a genealogy."""

import numpy as np

from ...kernels.bits import count_bits
from ...kernels.jit import kernel
from .counts import get_lowest_locus
from .genealogy import Genealogy, count_loci, filter_mismatches, graft_subtree, prune_subtree
from .model import MutationModel, get_log_weight, get_mean_length

_INSERTION_NODE_COUNT, _SWEEP_NODE_COUNT = 128, 24  # the nodes that a search visits
_SEARCH_MARGIN, _RELATIVE_SEARCH_MARGIN = 2, 0.05  # mismatches above the minimum


@kernel
def move_subtrees(
    tree: Genealogy,
    model: MutationModel,
    subtrees: np.ndarray,
    neighbours: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Resample the attachment of each of ``subtrees`` in turn.

    A tip that is not attached yet is inserted near the tip ``neighbours[tip]``, and the one at
    index ``k`` of ``subtrees`` takes the internal node ``k``.
    """
    parent, tip_count = tree.parent, len(tree.parent) // 2
    mismatches = np.empty((_INSERTION_NODE_COUNT + 3, tree.called.shape[1]), np.int64)
    derived = np.empty((2, tree.called.shape[1]), np.int64)
    nodes, branches = np.empty(len(mismatches), np.int64), np.empty((len(mismatches), 4), np.int64)
    for index in range(len(subtrees)):
        subtree = subtrees[index]
        joint, node_count = parent[subtree], _SWEEP_NODE_COUNT
        if joint < 0:
            joint, node_count = tip_count + index, _INSERTION_NODE_COUNT
            nodes[0], mismatches[0] = parent[neighbours[subtree]], -1
            filter_mismatches(tree, subtree, nodes[0], mismatches[0])
        elif parent[joint] >= 0:
            nodes[0] = parent[prune_subtree(tree, subtree, mismatches[0])]
        else:
            continue
        count, minimum = _search_branches(tree, subtree, node_count, nodes, mismatches, branches)
        best, best_score = 0, -np.inf
        for k in range(1, count):
            if branches[k, 3] <= minimum + 1:
                score = _split_branch(tree, model, subtree, branches[k], mismatches, derived, rng)
                score -= np.log(-np.log(rng.random()))  # The maximum is then a weighted draw.
                if not best or score > best_score:
                    best, best_score = k, score
        _split_branch(tree, model, subtree, branches[best], mismatches, derived, rng)
        target, above = branches[best, 0], branches[best, 1]
        graft_subtree(tree, subtree, joint, target, mismatches[above], derived)


@kernel
def _search_branches(
    tree: Genealogy,
    subtree: int,
    max_count: int,
    nodes: np.ndarray,
    mismatches: np.ndarray,
    branches: np.ndarray,
) -> tuple[int, int]:
    """Visit nodes breadth first from ``nodes[0]``, and fill their ``mismatches`` with ``subtree``.

    Row ``k`` of ``branches`` describes the branch that led to ``nodes[k]``: its lower node, the
    indices in ``nodes`` of its upper and lower ends, and the number of mutations that attaching
    there adds. Return the number of nodes, and the minimum of the last column.
    """
    parent, children, alleles, called, mutated = tree
    count, minimum, branches[0, 0] = 1, alleles.shape[1], -1
    for source in range(max_count):
        if source == count or count >= max_count:
            break
        node = nodes[source]
        limit = minimum * (1 + _RELATIVE_SEARCH_MARGIN) + _SEARCH_MARGIN
        if source and (children[node, 0] < 0 or count_loci(mismatches, source) > limit):
            continue
        for side in range(3 if parent[node] >= 0 else 1):
            lower = children[node, side] if side < 2 else node
            if lower == branches[source, 0]:
                continue
            other = nodes[count] = lower if side < 2 else parent[node]
            added_count = 0
            for word in range(called.shape[1]):
                changed = mutated[lower, word] & called[subtree, word]
                result, bits = (
                    mismatches[source, word] | changed,
                    mismatches[source, word] & changed,
                )
                while bits:
                    locus = get_lowest_locus(word, bits)
                    if alleles[subtree, locus] == alleles[other, locus]:
                        result ^= bits & -bits
                    bits &= bits - 1
                mismatches[count, word] = result
                added_count += count_bits(result & mismatches[source, word])
            branches[count, 0], branches[count, 3] = lower, added_count
            branches[count, 1], branches[count, 2] = (
                (source, count) if side < 2 else (count, source)
            )
            count, minimum = count + 1, min(minimum, added_count)
    return count, minimum


@kernel
def _split_branch(
    tree: Genealogy,
    model: MutationModel,
    subtree: int,
    branch: np.ndarray,
    mismatches: np.ndarray,
    derived: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Sample the alleles of a new node on ``branch``, and return the attachment's log weight.

    The node takes the majority allele of its three neighbours. Where a missing call or three
    different alleles leave no majority, it takes each neighbour's with a probability that follows
    the branches' lengths so far. ``derived`` receives the outcome, as ``graft_subtree`` takes it.
    """
    called, mutated, weights, means = tree.called, tree.mutated, model[0], model[1]
    target, above, below = branch[0], branch[1], branch[2]
    tip_count, locus_count = len(called) // 2, len(model.rates)
    stem_count = target_count = subtree_count = called_count = 0
    for word in range(called.shape[1]):
        on_branch, on_subtree = mutated[target, word], mismatches[above, word]
        derived[0, word] = on_branch & called[subtree, word] & ~mismatches[below, word]
        derived[1, word] = 0
        stem_count += count_bits(derived[0, word])
        target_count += count_bits(on_branch & called[subtree, word] & ~on_subtree)
        subtree_count += count_bits(on_subtree & called[target, word] & ~on_branch)
        called_count += count_bits(called[target, word] | called[subtree, word])
    stem = 0, called_count / locus_count
    first = int(target < tip_count), count_loci(called, target) / locus_count
    second = int(subtree < tip_count), count_loci(called, subtree) / locus_count
    score = get_log_weight(weights, stem[0], stem[1], stem_count)
    score += get_log_weight(weights, first[0], first[1], target_count)
    score += get_log_weight(weights, second[0], second[1], subtree_count)
    score -= get_log_weight(weights, first[0], first[1], count_loci(mutated, target))

    for word in range(called.shape[1]):
        added = bits = mismatches[above, word] & mismatches[below, word]
        while bits:
            score += model.log_costs[get_lowest_locus(word, bits)]
            bits &= bits - 1
        has_target = mutated[target, word] & (added | ~called[subtree, word])
        has_subtree = added & (mutated[target, word] | ~called[target, word])
        bits = has_target | has_subtree
        while bits:
            bit = bits & -bits
            is_target, is_subtree = has_target & bit != 0, has_subtree & bit != 0
            x = get_mean_length(means, stem[0], stem[1], stem_count)
            y = get_mean_length(means, first[0], first[1], target_count) if is_target else 1.0
            z = get_mean_length(means, second[0], second[1], subtree_count) if is_subtree else 1.0
            total = is_target * x * z + is_subtree * x * y + y * z
            score += np.log(total)
            uniform = rng.random() * total - is_target * x * z
            if uniform < 0:
                derived[0, word] |= bit
            elif uniform < is_subtree * x * y:
                derived[1, word] |= bit
            stem_count += (derived[0, word] | derived[1, word]) & bit != 0
            target_count += has_target & ~derived[0, word] & bit != 0
            subtree_count += has_subtree & ~derived[1, word] & bit != 0
            bits ^= bit
    return score
