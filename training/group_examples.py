"""Training examples for the group network: simulated matrices with uncompared groups.

python training/group_examples.py EXAMPLES.npz MINUTES [SEED]
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import simulator
from numpy.random import Generator

from gapmend.imputation.execution import limit_blas_threads
from gapmend.imputation.phylo.distances.auto import uncompared
from gapmend.imputation.phylo.distances.auto.group_model import GroupModel
from gapmend.imputation.phylo.distances.auto.holdout import list_clades
from gapmend.imputation.phylo.distances.auto.quantile_network import get_trained_weights
from gapmend.imputation.phylo.distances.auto.refinement import RefinementState
from gapmend.imputation.phylo.distances.components import find_components

PAIRS_PER_CASE, MASKS_PER_MATRIX = 32, 3


def sample_group_mask(rng: Generator, distance: np.ndarray) -> np.ndarray:
    """Mask the pairs among query taxa, which form zero or more clades."""
    taxon_count, clades = len(distance), list_clades(distance)
    sizes = clades.sum(axis=1)
    odds = np.minimum(sizes / 6, 1) ** 6 * (sizes <= taxon_count * rng.choice([0.35, 0.35, 0.6]))
    clade_count = rng.choice([0, 1, 2, 4], p=[0.12, 0.74, 0.09, 0.05])
    is_query = rng.choice(clades, clade_count, p=odds / odds.sum()).any(axis=0)
    # A clade may include reference taxa, and the queries may include unrelated taxa.
    is_query &= rng.random(taxon_count) >= 0.15 * (rng.random() < 0.1)
    draws = rng.random(taxon_count)
    is_query |= draws < rng.uniform(0, 0.1 * (rng.random() < 0.1) if clade_count else 0.5)
    draws = rng.random(distance.shape)
    mask = np.outer(is_query, is_query) & (draws > rng.uniform(0, 0.2) * (rng.random() < 0.15))
    mask |= draws > 1 - rng.uniform(0, 0.4) * (rng.random() < 0.08)
    return np.triu(mask, 1) | np.triu(mask, 1).T


def generate_cases(rng: Generator) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the features, candidate estimates and log distances of random pairs of each case."""
    while True:
        size_range = [(10, 30), (30, 120), (120, 300)][rng.choice(3, p=[0.12, 0.82, 0.06])]
        is_counts = rng.random() < 0.35
        cluster_rate = rng.uniform(0.05, 0.35) * (rng.random() < (0.7 if is_counts else 0.25))
        simulate = simulator.simulate_allele_counts if is_counts else simulator.simulate_matrix
        complete = simulate(rng, int(simulator.sample_log_uniform(rng, *size_range)), cluster_rate)
        for _ in range(MASKS_PER_MATRIX * (len(complete) > 7 and complete.any())):
            if rng.random() < 0.1:  # General masks can contain a group too.
                expected, mask, is_censored = simulator.simulate_missingness(rng, complete)
            else:
                expected, mask = complete, sample_group_mask(rng, complete)
                is_censored = np.zeros_like(mask)
            observed = np.where(mask, np.nan, expected)
            if not mask.any() or not np.nanmax(observed) or find_components(observed).any():
                continue
            scale = expected[np.triu(~mask, 1)].mean()
            observed = (observed / scale).astype(np.float32)
            state = RefinementState(observed, is_censored, np.nanmax(observed))
            group = uncompared.find_uncompared_groups(mask & ~is_censored, state.quantiles[1])
            if not group.any():
                continue
            for _ in range(3):  # Later iterations change little.
                state.refine_quantiles(fit := state.fit_tree(), get_trained_weights())
            pairs = uncompared.find_grouped_pairs(group, mask & ~is_censored)
            i, j = rng.choice(pairs, PAIRS_PER_CASE, axis=1)
            features, candidates = GroupModel(fit, group).compute_features(i, j)
            target = np.log(expected[i, j] / scale + fit.offset)
            yield features.astype(np.float16), candidates, target


if __name__ == "__main__":
    limit_blas_threads()
    deadline, cases = time.monotonic() + 60 * float(sys.argv[2]), []
    for case in generate_cases(np.random.default_rng(int(sys.argv[3]) if sys.argv[3:] else 0)):
        cases.append(case)
        if time.monotonic() > deadline:
            break
    np.savez(sys.argv[1], *map(np.stack, zip(*cases, strict=True)))
    print(f"{len(cases)} cases")
