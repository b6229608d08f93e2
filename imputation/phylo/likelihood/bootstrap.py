"""The bootstrap by likelihood: resample each gene's sites, and search again."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...execution import SERIAL, Runner, limit_blas_threads
from ..trees.topology import PreorderEdges, compute_internal_splits
from .branches import compute_support
from .evaluation import PartitionedLikelihood
from .fitting import fit_parameters
from .models import GeneModel
from .patterns import GenePatterns
from .refine import RefinedTree
from .search import LENGTH_TOLERANCE, FittedTree, search_tree

# A tie would stay as in the start tree in every replicate, so such a split does not count.
_MIN_POSTERIOR = 0.5


def bootstrap_likelihood(
    refined: RefinedTree, replicates: int, seed: int, runner: Runner
) -> tuple[PreorderEdges, np.ndarray]:
    """Return the tree's edges, and the frequency of each of their internal splits."""
    likelihood, tree = refined._fit
    task = partial(
        _search_replicate, likelihood.genes, likelihood.models, likelihood.groups, tree, [seed, 1]
    )
    with limit_blas_threads():
        return tree.edges, np.mean(runner.map("bootstrap", task, range(replicates)), axis=0)


def _search_replicate(
    genes: Sequence[GenePatterns],
    models: Sequence[GeneModel],
    groups: np.ndarray,
    start: FittedTree,
    seed: list[int],
    replicate: int,
) -> np.ndarray:
    """Return whether each internal split of ``start`` is resolved in one replicate's tree."""
    rng = np.random.default_rng([*seed, replicate])
    likelihood = PartitionedLikelihood(
        [_resample_sites(x, rng) for x in genes], models, SERIAL, groups
    )
    lengths, _ = fit_parameters(likelihood, start.edges, start.lengths, LENGTH_TOLERANCE)
    tree, placements = search_tree(likelihood, start._replace(lengths=lengths), None)
    # The sites are resampled already, so the posterior is not averaged over resamples again.
    posterior = compute_support(
        likelihood, tree, placements._replace(variance=0 * placements.variance)
    )
    splits = compute_internal_splits(tree.edges)
    resolved = {split for edge, split in splits.items() if posterior[edge] > _MIN_POSTERIOR}
    return np.array([x in resolved for x in compute_internal_splits(start.edges).values()], float)


def _resample_sites(gene: GenePatterns, rng: np.random.Generator) -> GenePatterns:
    total = gene.weights.sum()
    counts = rng.multinomial(round(total), gene.weights.ravel() / total)
    return gene._replace(weights=counts.reshape(gene.weights.shape).astype(float))
