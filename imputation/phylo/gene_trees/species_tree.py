"""The species tree of connected gene trees: their topologies decide, and their lengths guide."""

from dataclasses import replace

import numpy as np

from ...execution import Runner
from ...schema import as_distances
from ..distances.impute import impute_matrix
from ..trees.search import search_local_optimum
from ..trees.topology import build_edges
from .averaging import average_internode_distances, average_path_lengths
from .concordance import count_concordant_genes
from .forest import Forest
from .search import SPR_RADIUS, Objective, search_species_tree
from .weights import compute_branch_weights, fill_supports

# The guide's weight, in genes. It does not grow with the gene count, and it only breaks ties if
# the genes agree.
_MIN_GUIDE_SCALE, _MAX_GUIDE_SCALE = 1e-4, 3
_MAX_SCALE_DISCORDANCE = 0.2  # The scale is proportional to the discordance, up to this.
# The mean internode matrix is biased by missing taxa, but has less variance than the genes'
# restricted lengths. So its weight, for each gene, grows with the discordance above a threshold.
_INTERNODE_SCALE, _MIN_INTERNODE_DISCORDANCE = 6, 0.15


def estimate_species_tree(
    forest: Forest,
    internode: np.ndarray,
    seed: int,
    runner: Runner,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Return the adjacency table. ``internode`` is the imputed matrix of mean distances.

    ``start`` is a previous species tree, with any new taxa inserted.
    """
    guide = _build_guide(forest, internode, seed, runner)
    objective = Objective(forest, compute_branch_weights(forest), _MIN_GUIDE_SCALE * guide)
    # A start from each matrix, since either can misplace a clade by more than the SPR radius.
    matrices = guide, internode
    starts = [search_local_optimum(x).adjacency for x in matrices] if start is None else [start]
    optima = [search_species_tree(objective, x, SPR_RADIUS, runner) for x in starts]
    adjacency = min(optima, key=lambda optimum: optimum[1])[0]
    if not (discordance := compute_discordance(forest, adjacency)):
        return adjacency
    guide *= _MAX_GUIDE_SCALE * min(discordance / _MAX_SCALE_DISCORDANCE, 1)
    guide += build_internode_term(forest, internode, discordance)
    return search_species_tree(replace(objective, guide=guide), adjacency, SPR_RADIUS, runner)[0]


def compute_discordance(forest: Forest, adjacency: np.ndarray) -> float:
    """Return the fraction of the decisive genes that lack a branch, pooled over the branches."""
    decisive, concordant = count_concordant_genes(forest, build_edges(adjacency)).sum(axis=1)
    return (decisive - concordant) / max(decisive, 1)


def build_internode_term(forest: Forest, fallback: np.ndarray, discordance: float) -> np.ndarray:
    """Return the objective's multiple of the mean internode matrix, weighted by support.

    The pairs that no gene has come from the unweighted matrix ``fallback``.
    """
    support = fill_supports(forest)
    mean, counts = average_internode_distances(forest, len(fallback), support)
    mean = np.where(counts, mean, fallback * support.mean())
    return (
        _INTERNODE_SCALE * max(discordance - _MIN_INTERNODE_DISCORDANCE, 0) * counts.mean() * mean
    )


def _build_guide(forest: Forest, internode: np.ndarray, seed: int, runner: Runner) -> np.ndarray:
    """Return a complete matrix on the scale of ``internode``, from lengths if each taxon has some.

    The square root reduces the influence of long paths, whose errors are the largest.
    """
    paths, distance = average_path_lengths(forest, len(internode)), internode
    if not np.isnan(paths.diagonal()).any():
        result = impute_matrix(as_distances(paths), "auto", seed, 1, True, runner, is_initial=True)
        distance = result["distance"].values
    guide = np.sqrt(distance)
    return guide * (internode.mean() / guide.mean())
