"""Simulated allele profiles, masks and scores, for the tests and the benchmark of profiles."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform


def simulate_profiles(isolate_count, locus_count, seed, *, scenario="outbreaks", homoplasy=0.1):
    """Return complete allele numbers, as isolates by loci.

    ``outbreaks`` nests transmission chains in lineages. ``coalescent`` is one clock-like
    population, and ``diverse`` has mostly unrelated isolates. Locus rates are gamma-distributed,
    and the fraction ``homoplasy`` of mutations give one of a locus's first three alleles.
    """
    rng = np.random.default_rng(seed)
    rates = rng.gamma(1.5, size=locus_count)
    cumulative, next_allele = np.cumsum(rates / rates.sum()), np.full(locus_count, 4)

    def mutate(alleles, length):
        loci = np.unique(cumulative.searchsorted(rng.random(rng.poisson(length))))
        mutant, is_recurrent = alleles.copy(), rng.random(len(loci)) < homoplasy
        mutant[loci] = np.where(is_recurrent, rng.integers(1, 4, len(loci)), next_allele[loci])
        next_allele[loci] += 1
        return mutant

    root = np.ones(locus_count, np.uint32)
    if scenario == "coalescent":
        return _simulate_coalescent(root, isolate_count, mutate, rng)
    scale, max_size = {"outbreaks": (25, isolate_count // 5), "diverse": (300, 8)}[scenario]
    founders, isolates = [root], []
    while len(isolates) < isolate_count:
        ancestor = founders[rng.integers(len(founders))]
        founders.append(mutate(ancestor, scale * rng.lognormal(-0.5, 1.2)))
        cases, step = [founders[-1]], rng.uniform(0.3, 2)
        for _ in range(min(rng.zipf(1.6), max(max_size, 1))):
            cases.append(mutate(cases[rng.integers(len(cases))], rng.exponential(step)))
            isolates.append(mutate(cases[-1], rng.exponential(step)))
    return rng.permutation(np.array(isolates[:isolate_count]))


def _simulate_coalescent(root, isolate_count, mutate, rng):
    lineages, starts, time = [root], [0.0], 0.0
    for count in range(1, isolate_count):
        index = rng.integers(count)
        lineages[index], starts[index] = mutate(lineages[index], time - starts[index]), time
        lineages.append(lineages[index])
        starts.append(time)
        time += rng.exponential(2 * isolate_count / (count * (count + 1)))
    return np.array([mutate(x, time - start) for x, start in zip(lineages, starts, strict=True)])


def mask_calls(alleles, seed, low=0.05, high=0.2, *, locus_shape=None):
    """Set ``low`` to ``high`` of each isolate's calls to 0.

    With ``locus_shape``, the loci's failure rates are gamma-distributed with that shape.
    """
    rng = np.random.default_rng([seed, 1])
    fractions = rng.uniform(low, high, (len(alleles), 1))
    weights = rng.gamma(locus_shape, 1 / locus_shape, alleles.shape[1]) if locus_shape else 1
    return alleles * (rng.random(alleles.shape, np.float32) >= np.minimum(fractions * weights, 0.9))


def count_differences(alleles):
    """Return each pair's differences at the loci called in both, and the number of those loci."""
    called = (alleles > 0).astype(float)
    shared, locus_count = called @ called.T, alleles.shape[1]
    unequal = np.rint(squareform(pdist(alleles, "hamming")) * locus_count)
    return unequal - (called.sum(axis=1)[:, None] + called.sum(axis=1) - 2 * shared), shared


def find_single_linkage(distance, threshold):
    return connected_components(distance <= threshold, directed=False)[1]


def count_wrong_pairs(labels, expected):
    return int(((labels[:, None] == labels) != (expected[:, None] == expected)).sum()) // 2


def find_correct_assignments(labels, expected):
    """Mark the taxa whose two clusters share more than half of the members of each."""
    first, second = labels[:, None] == labels, expected[:, None] == expected
    return 2 * (first & second).sum(axis=1) > np.maximum(first.sum(axis=1), second.sum(axis=1))
