"""Simulated distance matrices and missingness patterns for training, as varied as real ones."""

import numba
import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import pdist, squareform

from gapmend.imputation.phylo.distances.auto.holdout import Holdout

Tree = tuple[np.ndarray, np.ndarray, np.ndarray]  # parents and edge lengths in preorder, and tips
_MISSING_STATE = 4


def simulate_matrix(rng: Generator, taxon_count: int, cluster_rate: float = 0) -> np.ndarray:
    """Return a complete matrix, after dropping taxa until every distance is defined."""
    parent, length, tips = _simulate_tree(rng, taxon_count, cluster_rate)
    simulate = _simulate_sequence_distances if rng.random() < 0.88 else _simulate_trait_distances
    with np.errstate(all="ignore"):
        distance = simulate(rng, (parent, length, rng.permutation(tips)))
    is_invalid = ~np.isfinite(distance) | ((distance <= 0) & (rng.random() < 0.7))
    np.fill_diagonal(is_invalid, False)
    np.fill_diagonal(distance, 0)
    is_selected, invalid_counts = np.ones(taxon_count, bool), is_invalid.sum(axis=1)
    while (invalid_counts * is_selected).any():
        is_selected[taxon := (invalid_counts * is_selected).argmax()] = False
        invalid_counts -= is_invalid[taxon]
    return np.abs(distance[np.ix_(is_selected, is_selected)])


def simulate_allele_counts(rng: Generator, taxon_count: int, cluster_rate: float) -> np.ndarray:
    """Return counts of differing loci or SNPs, with recombination, reversion and missing calls."""
    parent, length, tips = _simulate_tree(rng, taxon_count, cluster_rate)
    tips, locus_count = rng.permutation(tips), int(sample_log_uniform(rng, 150, 3000))
    rates = rng.gamma(shape := sample_log_uniform(rng, 0.3, 5), 1 / shape, locus_count)
    rates *= max(sample_log_uniform(rng, 0.003, 1.5), 5 / locus_count)
    length = length * rng.lognormal(0, rng.uniform(0, 0.8), len(length))
    length[tips] += sample_log_uniform(rng, 0.02, 2) / rates.sum()
    reuse_rate = rng.choice([0, 0.03, 0.3]) * rng.random()
    alleles = np.zeros((len(parent), locus_count), np.int16)
    for node in range(1, len(parent)):
        alleles[node] = alleles[parent[node]]
        loci = np.flatnonzero(rng.random(locus_count) < -np.expm1(-rates * length[node]))
        existing = alleles[rng.integers(node, size=len(loci)), loci]
        alleles[node, loci] = np.where(rng.random(len(loci)) < reuse_rate, existing, node)
    missing_rate = sample_log_uniform(rng, 0.0005, 0.04) * (rng.random() < 0.8)
    odds = np.outer(rng.lognormal(0, 1, len(tips)), rng.gamma(0.3, 1 / 0.3, locus_count))
    alleles = np.where(rng.random(odds.shape) < missing_rate * odds, -1, alleles[tips])
    return _count_differences(alleles[:, alleles.max(axis=0) > 0].copy())


def simulate_missingness(rng: Generator, distance: np.ndarray) -> Holdout:
    taxon_count = len(distance)
    fraction = rng.uniform(0.03, 0.6) if rng.random() < 0.9 else rng.uniform(0.6, 0.9)
    uniform = squareform(rng.random(taxon_count * (taxon_count - 1) // 2))
    # Related taxa tend to have similar missingness.
    clade_effect = distance[rng.integers(taxon_count)] / distance.std() * (rng.random() < 0.25)
    rank = (rng.normal(size=taxon_count) + 2 * clade_effect).argsort().argsort() / taxon_count
    is_censored = np.zeros(distance.shape, bool)
    match rng.choice(6, p=[0.33, 0.07, 0.22, 0.08, 0.04, 0.26]):
        case 0:
            mask = uniform < fraction
        case 1:  # The missing rate varies by taxon.
            mask = uniform < fraction * (rank[:, None] + rank) ** 2
        case 2:  # Two sets of taxa have no gene in common.
            sizes = min(np.sqrt(fraction / 3), 0.45) * rng.uniform(0.8, 1.1, 2)
            mask = np.outer(rank < sizes[0], rank > 1 - sizes[1])
        case 3:
            genes = rng.random((taxon_count, rng.integers(3, 9))) < rng.uniform(0.3, 0.7)
            genes[np.arange(taxon_count), (rank * genes.shape[1]).astype(int)] = True
            mask = ~(genes @ genes.T)
        case 4:  # Queries were compared only with references.
            mask = np.outer(rank < np.sqrt(fraction), rank < np.sqrt(fraction))
        case _:
            jitter = 1 + (uniform - 0.5) * rng.choice([0, 0.1], p=[0.85, 0.15])
            mask = distance * jitter > np.quantile(distance, 1 - fraction * rng.uniform(0.5, 1))
            is_censored = mask & (rng.random() < 0.92)
    mask = mask | mask.T | (uniform < rng.choice([0, 0.1], p=[0.9, 0.1]))
    np.fill_diagonal(mask, False)
    return Holdout(distance, mask, is_censored).select_largest_component()


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _simulate_tree(rng: Generator, taxon_count: int, cluster_rate: float) -> Tree:
    """The tips are at a depth of about 1.

    ``cluster_rate`` is the probability that a deep clade is a tight cluster on a long stem.
    """
    balance, base_rate = rng.uniform(-1.5, 0.1), sample_log_uniform(rng, 0.8, 7)
    size_exponent, rate_sd = rng.uniform(0.05, 0.7), rng.uniform(0, 0.8)
    population_rate = rng.choice([0, 0.1, 0.4], p=[0.55, 0.3, 0.15])
    drift, jitter = rng.uniform(0, [0.7, 0.45]) * rng.choice([0, 1, 2], p=[0.1, 0.8, 0.1])
    parents, lengths, stack = [], [], [(-1, taxon_count, 1.0, 1.0, 0.0)]
    while stack:
        parent, size, parent_height, height, log_rate = stack.pop()
        log_rate += drift * np.sqrt(parent_height - height) * rng.normal()
        parents.append(parent)
        lengths.append((parent_height - height) * np.exp(log_rate + jitter * rng.normal()))
        if size == 1:
            continue
        sizes = np.arange(1, size)
        odds = np.cumsum((sizes * sizes[::-1]) ** balance)
        left_size = 1 + np.searchsorted(odds, rng.random() * odds[-1])
        if has_outgroup := parent < 0 and rng.random() < 0.5:
            left_size = min(left_size, rng.integers(1, 6))
        for count in (left_size, size - left_size):
            split_rate = base_rate * max(count - 1, 1) ** size_exponent * rng.lognormal(0, rate_sd)
            ratio = rng.uniform(0.3, 1) if has_outgroup else rng.random() ** (1 / split_rate)
            if count < 7 and rng.random() < population_rate:
                ratio *= sample_log_uniform(rng, 0.02, 0.4)
            elif rng.random() < cluster_rate * min(5 * height, 1):
                ratio *= sample_log_uniform(rng, 0.005, 0.5)
            stack.append((len(parents) - 1, count, height, height * ratio * (count > 1), log_rate))
    return np.array(parents), np.array(lengths), np.setdiff1d(np.arange(len(parents)), parents)


def _simulate_trait_distances(rng: Generator, tree: Tree) -> np.ndarray:
    """Return path lengths or trait distances, with or without independent errors."""
    parent, length, tips = tree
    node_count, is_exact = len(parent), rng.random() < 0.7
    steps = np.eye(node_count) if is_exact else rng.normal(size=(node_count, rng.integers(20, 300)))
    traits = steps * np.sqrt(length)[:, None]
    for node in range(1, node_count):
        traits[node] += traits[parent[node]]
    distance = pdist(traits[tips], "sqeuclidean") ** rng.choice([1, 0.5], p=[0.85, 0.15])
    error = sample_log_uniform(rng, 0.002, 0.15) * (rng.random() < 0.75)
    error *= (distance / distance.mean()) ** rng.uniform(-0.5, 0.3)
    return squareform(distance * rng.lognormal(0, error.clip(0, 0.5)))


def _simulate_sequence_distances(rng: Generator, tree: Tree) -> np.ndarray:
    parent, length, tips = tree
    genes = 1 if rng.random() < 0.3 else int(sample_log_uniform(rng, 2, 25))
    sites = sample_log_uniform(rng, 250, 2500) * genes**0.75 / genes * rng.lognormal(0, 0.4, genes)
    rates = sample_log_uniform(rng, 0.015, 0.35) * rng.lognormal(0, rng.uniform(0.1, 1), genes)
    length_sd, discordance = rng.uniform(0, 0.6), rng.choice([0, 0.005, 0.05], p=[0.5, 0.3, 0.2])
    gc_bias = sample_log_uniform(rng, 0.05, 1.5) * np.sqrt(length) * rng.normal(size=len(length))
    for node in range(1, len(parent)):
        gc_bias[node] += gc_bias[parent[node]]
    absence_rate = rng.uniform(0, 0.6) ** 1.5 * 1.3 * (rng.random() < 0.65)
    taxon_effect = rng.normal(size=len(tips)) * rng.uniform(0, 1)
    trim_rate = rng.choice([0, 0.05, 0.3], p=[0.3, 0.4, 0.3])
    blocks, rank = [], tips.argsort().argsort() / len(tips)
    for gene, (count, rate) in enumerate(zip(sites.astype(int) + 20, rates, strict=True)):
        # A node that descends from its preorder predecessor makes the gene tree discordant.
        source = np.where(rng.random(len(parent)) < discordance, np.arange(len(parent)) - 1, parent)
        changes = rng.poisson(length * rng.lognormal(0, length_sd, len(length)) * rate * count)
        cdf = np.cumsum(rng.gamma(sample_log_uniform(rng, 0.12, 1.5), size=count))
        site_pool = rng.permutation(count)[np.searchsorted(cdf, rng.random(20_000) * cdf[-1])]
        block = _simulate_states(rng, source, changes, gc_bias, site_pool, count)[tips]
        ends = rng.random((2, len(tips), 1)) ** 2 * (rng.random((2, len(tips), 1)) < trim_rate) / 2
        position = np.arange(count) / count
        block[(position < ends[0]) | (position > 1 - ends[1])] = _MISSING_STATE
        clade_effect = np.sin(rank * rng.uniform(3, 30) + rng.uniform(0, 7)) * rng.uniform(0, 1.5)
        propensity = rng.normal(size=len(tips)) + taxon_effect + clade_effect
        absent_fraction = absence_rate * rng.uniform(0, 2) * (1 if gene else 0.2)
        block[propensity < np.quantile(propensity, min(absent_fraction, 0.9))] = _MISSING_STATE
        blocks.append(block)
    return _estimate_distances(rng, np.hstack(blocks))


@numba.njit(cache=True)
def _simulate_states(
    rng: Generator,
    parent: np.ndarray,
    changes: np.ndarray,
    gc_bias: np.ndarray,
    site_pool: np.ndarray,
    site_count: int,
) -> np.ndarray:
    """States 0 to 3 are A, G, T and C. ``site_pool`` repeats sites in proportion to their rates."""
    transition_rate = rng.uniform(0.4, 0.9)
    states = np.empty((len(parent), site_count), np.uint8)
    states[0] = rng.integers(0, 4, site_count)
    for node in range(1, len(parent)):
        states[node] = states[parent[node]]
        gc_probability = 1 / (1 + np.exp(-2 * gc_bias[node]))
        for _ in range(min(2 * changes[node], 10 * site_count)):
            site = site_pool[int(rng.random() * len(site_pool))]
            flip_bits = 1 if rng.random() < transition_rate else 2 + (rng.random() < 0.5)
            proposal = states[node, site] ^ flip_bits
            if (rng.random() < gc_probability) == proposal & 1:
                states[node, site] = proposal
    return states


def _estimate_distances(rng: Generator, states: np.ndarray) -> np.ndarray:
    def compute_gram(*signs: int) -> np.ndarray:
        encoded = np.array([*signs, 0], np.float32)[states]
        return (encoded @ encoded.T).astype(float)

    overlap = compute_gram(1, 1, 1, 1)
    between = compute_gram(1, 1, -1, -1) / overlap  # purines against pyrimidines
    within = (compute_gram(1, -1, 0, 0) + compute_gram(0, 0, 1, -1)) / overlap
    p_distance = 0.75 - between / 4 - within / 2
    match rng.choice(["k80", "jc69", "p", "k80+g", "mash"], p=[0.7, 0.08, 0.08, 0.08, 0.06]):
        case "k80":
            return -np.log(within) / 2 - np.log(between) / 4
        case "jc69":
            return -np.log(1 - p_distance / 0.75)
        case "p":
            return p_distance
        case "k80+g":
            shape = sample_log_uniform(rng, 0.4, 2)
            return (within ** (-1 / shape) - 1) / 2 + (between ** (-1 / shape) - 1) / 4
    conserved = (1 - squareform(p_distance, checks=False)) ** 21  # of the 21-mers
    hashes = sample_log_uniform(rng, 1e3, 2e4)
    jaccard = rng.binomial(hashes, np.nan_to_num(conserved / (2 - conserved)).clip(0, 1)) / hashes
    return squareform(-np.log(2 * jaccard / (1 + jaccard)) / 21)


@numba.njit(cache=True)
def _count_differences(alleles: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(alleles), len(alleles)))
    for i in range(len(alleles)):
        for j in range(i):
            count = 0
            for a, b in zip(alleles[i], alleles[j]):  # noqa: B905 (numba has no strict)
                count += (a != b) & (a >= 0) & (b >= 0)
            counts[i, j] = counts[j, i] = count
    return counts
