"""One draw of the missing alleles, evolved down a genealogy."""

import numpy as np

from ...kernels.jit import inlined, kernel
from .counts import get_lowest_locus
from .genealogy import Genealogy, count_loci
from .model import MutationModel, get_mean_length


@kernel
def list_drawn_nodes(tree: Genealogy, is_drawn: np.ndarray) -> np.ndarray:
    """Return a row for each ancestor of a drawn tip, from the root down, then for each such tip.

    A row has the node, and the nearest tip below it that is not drawn, or -1.
    """
    children, tip_count = tree.children, len(is_drawn)
    order, size = np.empty((2 * tip_count - 1, 2), np.int64), 0
    if tip_count > 1:
        order[0, 0], size = children[-1, 0], 1
    for index in range(tip_count - 1):
        for side in range(2):
            if children[order[index, 0], side] >= tip_count:
                order[size, 0], size = children[order[index, 0], side], size + 1
    is_needed, anchors = np.zeros(2 * tip_count, np.bool_), np.full(2 * tip_count, -1)
    depths = np.zeros(2 * tip_count, np.int64)  # the mutations between a node and its anchor
    for tip in range(tip_count):
        order[size + tip, 0], is_needed[tip] = tip, is_drawn[tip]
        anchors[tip] = -1 if is_drawn[tip] else tip
    for index in range(len(order) - 1, -1, -1):
        node = order[index, 0]
        above, order[index, 1] = tree.parent[node], anchors[node]
        is_needed[above] |= is_needed[node]
        if anchors[node] >= 0:
            depth = depths[node] + count_loci(tree.mutated, node)
            if anchors[above] < 0 or depth < depths[above]:
                anchors[above], depths[above] = anchors[node], depth
    size = 0
    for index in range(len(order)):
        if is_needed[order[index, 0]]:
            order[size, 0], order[size, 1], size = order[index, 0], order[index, 1], size + 1
    return order[:size]


@kernel
def draw_missing_alleles(
    tree: Genealogy,
    model: MutationModel,
    saved: tuple[np.ndarray, ...],
    draw: int,
    order: np.ndarray,
    scratch: np.ndarray,
    counts: np.ndarray,
    changes: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Evolve each uncalled allele from its parent's, and list those that the completion lacks.

    ``saved`` is an ``AlleleDraws``, and ``order`` is from ``list_drawn_nodes``.
    ``scratch`` holds the internal nodes' draws. A novel allele's code is unique to its branch. An
    ancestor of a tip that is not drawn takes that tip's saved draw, so that they share its errors.
    """
    parent, _, alleles, called, mutated = tree
    completed, starts, stops, saved_loci, saved_alleles = saved
    tip_count, locus_count = completed.shape
    root, rates, means = len(parent) - 1, model.rates, model.mean_lengths
    change_count = 0
    for index in range(len(order)):
        node, anchor = order[index, 0], order[index, 1]
        coverage, count = count_loci(called, node) / locus_count, count_loci(mutated, node)
        if coverage == 1:
            continue
        if anchor >= 0:
            for locus in range(locus_count):
                scratch[node - tip_count, locus] = completed[anchor, locus]
            for change in range(starts[anchor, draw], stops[anchor, draw]):
                scratch[node - tip_count, saved_loci[change]] = saved_alleles[change]
            continue
        is_tip, above = int(node < tip_count), parent[node]
        mean = get_mean_length(means, is_tip, coverage, count)
        scale = max(get_mean_length(means, is_tip, coverage, count + 1) - mean, 1e-6)
        length = _invert_saturation(model.saturation, rng.gamma(mean / scale, scale))
        waiting_time = -np.log(rng.random())
        for word in range(called.shape[1]):
            bits = called[root, word] & ~called[node, word]
            while bits:
                locus = get_lowest_locus(word, bits)
                bits &= bits - 1
                allele = alleles[above, locus]
                if not allele:
                    allele = scratch[above - tip_count, locus]
                waiting_time -= length * rates[locus]
                if waiting_time < 0:
                    waiting_time = -np.log(rng.random())
                    known = 1 + int(rng.random() * (model.allele_counts[locus] - 1))
                    known += known >= allele
                    is_novel = rng.random() < model.novel_probabilities[locus]
                    is_novel |= known > model.allele_counts[locus]
                    allele = np.uint16(tip_count + 1 + node if is_novel else known)
                if not is_tip:
                    scratch[node - tip_count, locus] = allele
                elif allele != completed[node, locus]:
                    changes[change_count, 0], changes[change_count, 1] = locus, allele
                    counts[node] += 1
                    change_count += 1


@inlined
def _invert_saturation(saturation: np.ndarray, count: float) -> float:
    """Return the branch length at which ``count`` loci are expected to differ."""
    index = 1
    while index < saturation.shape[1] - 1 and saturation[0, index] < count:
        index += 1
    low, high = saturation[0, index - 1], saturation[0, index]
    fraction = min((count - low) / (high - low), 1.0)
    return saturation[1, index - 1] + fraction * (saturation[1, index] - saturation[1, index - 1])
