"""The empirical Bayes model of branch lengths, locus rates and novel alleles.

A branch of length ``t`` mutates a locus with probability ``1 - exp(-rate * t)``, and the rates sum
to 1. Pendant lengths, internal lengths and rates each have a prior that is a mixture of gammas.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from ...kernels.jit import inlined
from ..distances.components import iter_slices
from .counts import unpack_loci
from .genealogy import Genealogy

_SHAPE, _MEANS = 3.0, 2.0 ** np.arange(-5, 15)  # of the mixture's components
_COVERAGE_STEPS, _EM_ITERATIONS = 16, 30
_PRIOR_BRANCH_COUNT = 2.0  # pseudo-count, shared by the components
_HOMOPLASY_WEIGHT = 0.2  # of a mutation to one given allele, relative to any mutation


class MutationModel(NamedTuple):
    # Both on (internal or pendant, coverage step, observed mutation count):
    log_weights: np.ndarray  # the log of the prior mean of t ** count * exp(-coverage * t)
    mean_lengths: np.ndarray  # the posterior mean of t
    rates: np.ndarray
    log_costs: np.ndarray  # of one more mutation at each locus
    allele_counts: np.ndarray
    novel_probabilities: np.ndarray  # that a mutation gives an allele that no isolate has
    saturation: np.ndarray  # two rows: expected counts of mutated loci, and their branch lengths


def fit_model(tree: Genealogy, allele_counts: np.ndarray) -> MutationModel:
    """Fit the model to the mutations on the attached branches of ``tree``."""
    tip_count, locus_count = len(tree.parent) // 2, len(allele_counts)
    nodes = np.flatnonzero(tree.parent >= 0)
    counts, coverage = np.empty(len(nodes)), np.empty(len(nodes))
    locus_mutations = np.zeros(locus_count)
    for rows in iter_slices(len(nodes), 1024):
        mutated, called = (
            unpack_loci(x[nodes[rows]], locus_count) for x in (tree.mutated, tree.called)
        )
        counts[rows], coverage[rows] = mutated.sum(axis=1), called.mean(axis=1)
        locus_mutations += mutated.sum(axis=0)

    grid = np.linspace(0, 1, _COVERAGE_STEPS + 1)
    log_weights = np.empty((2, len(grid), locus_count + 3))
    for is_pendant in range(2):
        selected = (nodes < tip_count) == is_pendant
        log_prior = _fit_mixture(_compute_log_weights(counts[selected], coverage[selected]))
        for step, value in enumerate(grid):
            components = _compute_log_weights(np.arange(locus_count + 3), value)
            log_weights[is_pendant, step] = logsumexp(components + log_prior, axis=1)

    rates = _estimate_rates(locus_mutations)
    new_alleles = np.minimum(allele_counts - 1, locus_mutations)
    novel_fraction = (new_alleles.sum() + 1) / (locus_mutations.sum() + 1)
    lengths = np.append(0, np.geomspace(0.1, 20 * locus_count, 60))
    return MutationModel(
        log_weights,
        np.exp(np.diff(log_weights)),
        rates,
        np.log(_HOMOPLASY_WEIGHT * rates),
        allele_counts,
        (new_alleles + novel_fraction) / (locus_mutations + 1),
        np.array([-np.expm1(-np.outer(lengths, rates)).sum(axis=1), lengths]),
    )


@inlined
def get_log_weight(log_weights: np.ndarray, is_pendant: int, coverage: float, count: int) -> float:
    step = min(int(coverage * _COVERAGE_STEPS), _COVERAGE_STEPS - 1)
    fraction = coverage * _COVERAGE_STEPS - step
    low, high = log_weights[is_pendant, step, count], log_weights[is_pendant, step + 1, count]
    return low + fraction * (high - low)


@inlined
def get_mean_length(means: np.ndarray, is_pendant: int, coverage: float, count: int) -> float:
    return means[is_pendant, int(coverage * _COVERAGE_STEPS + 0.5), count]


def _compute_log_weights(counts: np.ndarray, coverage: np.ndarray | float) -> np.ndarray:
    """Return ``log_weights`` for each count and mixture component."""
    shapes, gamma_rates = counts[:, None] + _SHAPE, _SHAPE / _MEANS
    posterior_rates = gamma_rates + np.reshape(coverage, (-1, 1))
    constant = _SHAPE * np.log(gamma_rates) - gammaln(_SHAPE)
    return constant + gammaln(shapes) - shapes * np.log(posterior_rates)


def _fit_mixture(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the components' log proportions, by expectation-maximisation."""
    likelihoods, proportions = softmax(log_likelihoods, axis=1), np.ones(len(_MEANS))
    for _ in range(_EM_ITERATIONS):
        joint = likelihoods * proportions
        totals = (joint / joint.sum(axis=1, keepdims=True)).sum(axis=0)
        proportions = totals + _PRIOR_BRANCH_COUNT / len(_MEANS)
    return np.log(proportions / proportions.sum())


def _estimate_rates(mutation_counts: np.ndarray) -> np.ndarray:
    """Return posterior means under a fitted mixture, whose tail allows for unstable loci."""
    components = _compute_log_weights(mutation_counts, 1.0)
    memberships = softmax(components + _fit_mixture(components), axis=1)
    rates = (mutation_counts + _SHAPE) * (memberships / (_SHAPE / _MEANS + 1)).sum(axis=1)
    return rates / rates.sum()
