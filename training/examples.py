"""Training examples: the features that ``auto`` computes on simulated matrices, with targets."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from simulator import simulate_matrix, simulate_missingness

from gapmend.imputation.phylo.distances.auto import neighbourhoods
from gapmend.imputation.phylo.distances.auto.quantile_network import Weights
from gapmend.imputation.phylo.distances.auto.refinement import RefinementState
from gapmend.imputation.phylo.distances.auto.tree_features import PairFeatures, TreeFit

_NEIGHBOURHOODS_PER_FIT, _PAIRS_PER_EXAMPLE = 12, 64


class Example(NamedTuple):
    features: np.ndarray
    target: np.ndarray  # the true distance, standardised by the pair's centre and scale
    weight: np.ndarray  # the pair's influence on the tree; 0 if observed, and -1 for padding
    tolerance: np.ndarray  # an error too small to change a split


def generate_examples(
    rng: Generator, get_weights: Callable[[], Weights]
) -> Iterator[tuple[Example, Example]]:
    """Yield neighbourhoods indefinitely, each with random pairs from the same fit."""
    while True:
        low, high = [(4, 32), (32, 160), (160, 600)][rng.choice(3, p=[0.35, 0.61, 0.04])]
        complete = simulate_matrix(rng, int(low * (high / low) ** rng.random()))
        for _ in range(2 * (len(complete) > 2 and complete.any())):
            expected, mask, is_censored = simulate_missingness(rng, complete)
            if not mask.any() or not expected[~mask].any():
                continue
            expected = (expected / expected[np.triu(~mask, 1)].mean()).astype(np.float32)
            observed = np.where(mask, np.nan, expected)
            state = RefinementState(observed, is_censored, np.nanmax(observed))
            for remaining in reversed(range(rng.integers(2, 6))):
                candidates = list(
                    neighbourhoods.iter_neighbourhoods(fit := state.fit_tree(), state.is_target)
                )
                for taxa in rng.permutation(candidates)[:_NEIGHBOURHOODS_PER_FIT]:
                    i, j = rng.choice(np.nonzero(mask), _PAIRS_PER_EXAMPLE, axis=1)
                    features = fit.compute_features(i, j)
                    pairs = _build_example(fit, expected[i, j], np.ones(len(i)), features)
                    yield _build_neighbourhood_example(fit, expected, taxa), pairs
                if remaining:
                    state.refine_quantiles(fit, get_weights())


def _build_neighbourhood_example(fit: TreeFit, expected: np.ndarray, taxa: np.ndarray) -> Example:
    pairs = np.ix_(taxa, taxa)
    batch = neighbourhoods.compute_neighbourhood_features(fit, taxa[None])
    weight = fit.is_missing[pairs] * (np.exp2(1 - fit.edge_count[pairs] / 1.5) + 0.01)
    example = _build_example(fit, expected[pairs], weight, tuple(x[..., 0, :, :] for x in batch))
    padding = [(0, neighbourhoods.NEIGHBOURHOOD_SIZE - len(taxa))] * 2
    return Example(
        np.pad(example.features, [(0, 0), *padding]),
        np.pad(example.target, padding),
        np.pad(example.weight, padding, constant_values=-1),
        np.pad(example.tolerance, padding),
    )


def _build_example(
    fit: TreeFit, expected: np.ndarray, weight: np.ndarray, pair_features: PairFeatures
) -> Example:
    centre, scale, features = pair_features
    labels = (expected - centre) / scale, weight, 0.05 * np.minimum(fit.length_scale / scale, 10)
    return Example(features.astype(np.float16), *(x.astype(np.float32) for x in labels))
