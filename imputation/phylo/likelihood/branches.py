"""Each branch's support and stability, from the placements of the subtrees around it."""

import numpy as np
from scipy.special import expit, logit

from ..trees.topology import list_edge_inputs
from .directed_tree import DirectedTree, build_directed_tree, sum_taxa_behind
from .evaluation import PartitionedLikelihood
from .fitting import count_edge_sites
from .placement import Placements
from .posterior import compute_probabilities, sum_beyond
from .saved_fit import Fit
from .search import FittedTree


def describe_branches(
    likelihood: PartitionedLikelihood, tree: FittedTree, fit: Fit, coverage: np.ndarray
) -> dict[str, tuple[str, np.ndarray]]:
    """Return the variables of a Dataset of branches. ``coverage`` is taxa x genes."""
    directed = build_directed_tree(tree.edges, tree.lengths)
    internal = np.flatnonzero(tree.edges.size > 1)[1:]
    quartets = directed.inputs.reshape(-1, 4)[internal]  # the directed edges into each branch
    weights = likelihood.site_counts.max(axis=0) * likelihood.rates
    weights /= weights.sum()
    support = fit.support[internal]
    # Where no gene has a taxon in all 4 subtrees, both NNIs leave every gene's subtree unchanged.
    has_gene = sum_taxa_behind(tree.edges, likelihood.site_counts) > 0
    missing = (1 - _average_subtrees(directed, coverage)[quartets].prod(axis=1)) @ weights
    shift = fit.shifts * np.sqrt((1 - coverage) @ weights)
    return {
        "support": ("branch", support.round(4)),
        "decisive_genes": ("branch", has_gene[quartets].all(axis=1).sum(axis=1)),
        "stability": ("branch", _estimate_stability(support, missing).round(4)),
        "shift": ("taxon", shift.round(4)),
    }


def compute_support(
    likelihood: PartitionedLikelihood, tree: FittedTree, placements: Placements
) -> np.ndarray:
    """Return, by edge, 1 minus the highest probability that a subtree belongs across it."""
    crossing = np.zeros(len(tree.lengths))
    beyond = sum_beyond(placements, compute_probabilities(placements))
    np.maximum.at(crossing, placements.candidates.far >> 1, beyond)
    return (1 - crossing).clip(0) * (count_edge_sites(likelihood, tree.edges) > 0)


def _estimate_stability(support: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return each branch's probability in the tree from complete sequences.

    Only the ``missing`` fraction of the information on a branch can overturn it, so the noise in
    its log odds is that of ``support`` times the root of that fraction.
    """
    noise, log_odds = np.sqrt(missing), logit(support.clip(1e-9, 1 - 1e-9))
    return 1 - noise * expit(-log_odds / np.where(log_odds > 0, noise + 1e-9, 1))


def _average_subtrees(tree: DirectedTree, values: np.ndarray) -> np.ndarray:
    """Return each subtree's balanced average of the taxa's rows, in which near taxa count most."""
    averages = np.empty((len(tree.order), values.shape[1]), np.float32)
    for edge, (left, right) in zip(tree.order, tree.inputs[tree.order], strict=True):
        averages[edge] = values[right] if left < 0 else (averages[left] + averages[right]) / 2
    return averages


def compute_shifts(tree: FittedTree, placements: Placements) -> np.ndarray:
    """Return the mean count of nodes between each taxon's position and its placements."""
    left, taxon = list_edge_inputs(tree.edges)[placements.candidates.pruned].T
    shifts = compute_probabilities(placements) * placements.depth
    return np.bincount(taxon[left < 0], shifts[left < 0], len(tree.adjacency) // 2 + 1)
