"""The stages of a fit: initial parameters, the search, and the maximum-likelihood parameters."""

import numpy as np

from ..trees.search import BmeSearch
from .branches import compute_shifts, compute_support
from .directed_tree import list_heads
from .evaluation import PartitionedLikelihood
from .fitting import choose_protein_models, count_edge_sites, fit_parameters
from .placement import Placements
from .saved_fit import Fit, PreviousFit
from .search import FittedTree, find_pending_edges, search_tree

_START_TOLERANCE, _FINAL_TOLERANCE = 5.0, 0.05  # of the log-likelihood
_UPDATE_TOLERANCE = 0.5  # Each update continues the previous fit.


def compute_fit(
    likelihood: PartitionedLikelihood, tree: FittedTree, distances: BmeSearch, chooses_matrix: bool
) -> tuple[FittedTree, Fit]:
    """Search the whole tree, from default models."""
    lengths, _ = fit_parameters(
        likelihood, tree.edges, tree.lengths, _START_TOLERANCE, fits_models=True
    )
    if chooses_matrix:
        choose_protein_models(likelihood, tree.edges, lengths)
    tree, placements = search_tree(likelihood, tree._replace(lengths=lengths), distances)
    return tree, _finish_fit(likelihood, tree, placements, tree.lengths, _FINAL_TOLERANCE)


def update_fit(
    likelihood: PartitionedLikelihood, tree: FittedTree, distances: BmeSearch, previous: PreviousFit
) -> tuple[FittedTree, Fit]:
    """Search near the edges that ``previous`` lacks or left pending, from its parameters."""
    is_matched, fit = previous.match_fit(tree.edges)
    # Under the search's prior, an edge has about one more substitution than at maximum likelihood.
    information = count_edge_sites(likelihood, tree.edges) + 1 / tree.lengths.mean()
    tree = tree._replace(lengths=np.where(is_matched, fit.lengths + 1 / information, tree.lengths))
    has_models = previous.has_models(likelihood.models)
    if previous.is_identical and is_matched.all() and has_models:
        return tree, fit
    lengths, _ = fit_parameters(
        likelihood, tree.edges, tree.lengths, _START_TOLERANCE, fits_models=not has_models
    )
    nodes = list_heads(tree.edges).reshape(-1, 2)[~is_matched | fit.is_pending].ravel()
    tree, placements = search_tree(likelihood, tree._replace(lengths=lengths), distances, nodes)
    is_matched, fit = previous.match_fit(tree.edges)
    lengths = np.where(is_matched, fit.lengths, tree.lengths)
    return tree, _finish_fit(likelihood, tree, placements, lengths, _UPDATE_TOLERANCE)


def _finish_fit(
    likelihood: PartitionedLikelihood,
    tree: FittedTree,
    placements: Placements,
    start_lengths: np.ndarray,
    tolerance: float,
) -> Fit:
    lengths, _ = fit_parameters(
        likelihood, tree.edges, start_lengths, tolerance, fits_models=True, has_prior=False
    )
    support = compute_support(likelihood, tree, placements)
    return Fit(
        lengths, support, find_pending_edges(tree, placements), compute_shifts(tree, placements)
    )
