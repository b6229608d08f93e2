"""A genealogy with an allele at each node and locus, and the moves that prune and regraft it.

A node is *called* at a locus if a tip below it is. Only those alleles are represented: the
mutations that no tip could show are integrated out, and ``draws.py`` samples them.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.bits import count_bits
from ...kernels.jit import inlined, kernel
from .counts import get_lowest_locus, pack_loci


class Genealogy(NamedTuple):
    """Tips come first. The last node is a root with fixed alleles, whose one child is repeated."""

    parent: np.ndarray  # -1 for the root and for a node that is not attached
    children: np.ndarray  # nodes x 2
    alleles: np.ndarray  # nodes x loci; 0 where the node is not called
    called: np.ndarray  # nodes x words, a bit set of loci
    mutated: np.ndarray  # likewise: the called loci at which the node differs from its parent


def create_genealogy(alleles: np.ndarray, root_alleles: np.ndarray, first_tip: int) -> Genealogy:
    """Return a genealogy in which only ``first_tip`` is attached."""
    node_count = 2 * len(alleles)
    node_alleles = np.zeros((node_count, alleles.shape[1]), np.uint16)
    node_alleles[: len(alleles)], node_alleles[-1] = alleles, root_alleles
    called = pack_loci(node_alleles > 0)
    parent, children = np.full(node_count, -1), np.full((node_count, 2), -1)
    parent[first_tip], children[-1] = node_count - 1, first_tip
    mutated = np.zeros_like(called)
    mutated[first_tip] = pack_loci(alleles[[first_tip]] != root_alleles) & called[first_tip]
    return Genealogy(parent, children, node_alleles, called, mutated)


@inlined
def count_loci(bit_sets: np.ndarray, row: int) -> int:
    count = 0
    for word in range(bit_sets.shape[1]):
        count += count_bits(bit_sets[row, word])
    return count


@inlined
def get_inherited_allele(parent: np.ndarray, alleles: np.ndarray, node: int, locus: int) -> int:
    """Return the allele of the lowest ancestor of ``node``, or itself, that is called."""
    while not alleles[node, locus]:
        node = parent[node]
    return alleles[node, locus]


@inlined
def _replace_child(parent: np.ndarray, children: np.ndarray, old: int, new: int) -> None:
    above = parent[new] = parent[old]
    for side in range(2):
        if children[above, side] == old:
            children[above, side] = new


@kernel
def filter_mismatches(tree: Genealogy, subtree: int, node: int, loci: np.ndarray) -> None:
    """Keep the bits of ``loci`` at which ``subtree`` is called and differs from ``node``."""
    parent, _, alleles, called, _ = tree
    for word in range(len(loci)):
        bits = loci[word] = loci[word] & called[subtree, word]
        while bits:
            locus = get_lowest_locus(word, bits)
            if alleles[subtree, locus] == get_inherited_allele(parent, alleles, node, locus):
                loci[word] ^= bits & -bits
            bits &= bits - 1


@kernel
def prune_subtree(tree: Genealogy, subtree: int, mismatches: np.ndarray) -> int:
    """Detach ``subtree`` and its parent, and return its former sibling.

    ``mismatches`` receives the loci at which ``subtree`` differs from the sibling's new parent.
    """
    parent, children, alleles, called, mutated = tree
    joint = parent[subtree]
    sibling, node = children[joint, 0] + children[joint, 1] - subtree, parent[joint]
    _replace_child(parent, children, joint, sibling)
    for word in range(len(mismatches)):
        mismatches[word] = mutated[subtree, word] | mutated[joint, word]
        mutated[sibling, word] |= mutated[joint, word]
    filter_mismatches(tree, sibling, node, mutated[sibling])
    has_changed = True
    while has_changed and parent[node] >= 0:
        has_changed, left, right = False, children[node, 0], children[node, 1]
        for word in range(len(mismatches)):
            bits = called[node, word] & ~(called[left, word] | called[right, word])
            mismatches[word] |= mutated[node, word] & bits
            called[node, word] &= ~bits
            mutated[node, word] &= ~bits
            while bits:
                alleles[node, get_lowest_locus(word, bits)] = 0
                has_changed, bits = True, bits & (bits - 1)
        node = parent[node]
    filter_mismatches(tree, subtree, parent[sibling], mismatches)
    return sibling


@kernel
def graft_subtree(
    tree: Genealogy,
    subtree: int,
    joint: int,
    target: int,
    mismatches: np.ndarray,
    derived: np.ndarray,
) -> None:
    """Attach ``subtree`` through the unused node ``joint`` to the branch above ``target``.

    ``mismatches`` has the loci at which ``subtree`` differs from the parent of ``target``. The two
    bit sets ``derived`` have the loci at which ``joint`` takes the allele of ``target`` and of
    ``subtree``, in place of its parent's.
    """
    parent, children, alleles, called, mutated = tree
    node = parent[target]
    _replace_child(parent, children, target, joint)
    parent[target] = parent[subtree] = joint
    children[joint, 0], children[joint, 1] = target, subtree
    row, first, second = alleles[joint], alleles[target], alleles[subtree]
    for locus in range(len(row)):
        a, b = first[locus], second[locus]
        row[locus] = a if a else b
    for word in range(len(mismatches)):
        called[joint, word] = called[target, word] | called[subtree, word]
        mutated[joint, word] = derived[0, word] | derived[1, word]
        bits = mutated[target, word] = mutated[subtree, word] = (
            mutated[target, word] | mismatches[word]
        )
        while bits:
            locus, bit = get_lowest_locus(word, bits), bits & -bits
            if derived[1, word] & bit:
                row[locus] = second[locus]
            elif not derived[0, word] & bit:
                row[locus] = get_inherited_allele(parent, alleles, node, locus)
            bits ^= bit
    filter_mismatches(tree, target, joint, mutated[target])
    filter_mismatches(tree, subtree, joint, mutated[subtree])

    below, has_changed = joint, True
    while has_changed and parent[node] >= 0:
        has_changed = False
        for word in range(len(mismatches)):
            bits = called[below, word] & ~called[node, word]
            called[node, word] |= bits
            while bits:
                locus = get_lowest_locus(word, bits)
                alleles[node, locus] = get_inherited_allele(parent, alleles, node, locus)
                has_changed, bits = True, bits & (bits - 1)
        below, node = node, parent[node]
