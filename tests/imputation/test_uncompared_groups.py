import itertools

import numpy as np
import pytest
from samples import mask_random_pairs, simulate_noisy_distances

from gapmend.imputation import build_tree, impute_alignment, impute_distances, simulate_supermatrix
from gapmend.imputation.phylo.distances.auto import group_model, holdout
from gapmend.imputation.phylo.distances.auto.uncompared import find_uncompared_groups
from gapmend.imputation.phylo.distances.measurement_priority import rank_pairs_to_measure
from gapmend.imputation.schema import MissingReason
from gapmend.storage import read_distances


def simulate_allele_distances(seed, taxon_count=48, locus_count=1500):
    """Return allele distances, and the indices of an outbreak clade of 6 to 16 isolates."""
    tree, rng = simulate_supermatrix(taxon_count, seed=seed).tree, np.random.default_rng(seed)
    clade = next(node for node in tree.postorder() if node.count(tips=True) >= 6)
    for node in clade.preorder(include_self=False):
        node.length *= rng.uniform(0.02, 0.3) if seed % 2 else 1
    rates, alleles = rng.gamma(1, 0.5, locus_count), {id(tree): np.zeros(locus_count, int)}
    for index, node in enumerate(tree.preorder(include_self=False), 1):
        is_changed = rng.random(locus_count) < rates * node.length
        alleles[id(node)] = np.where(is_changed, index, alleles[id(node.parent)])
    profiles = np.array([alleles[id(tip)] for tip in tree.tips()])
    taxa = [index for index, tip in enumerate(tree.tips()) if tip.name in clade.subset()]
    return (profiles[:, None] != profiles).sum(axis=2).astype(float), taxa


def mask_within(distance, taxa):
    masked = distance.copy()
    masked[np.ix_(taxa, taxa)] = np.where(np.eye(len(taxa)), 0, np.nan)
    return masked


def score_result(result, complete):
    """Return the intervals' coverage, and the ratio of estimated to actual error."""
    is_imputed = result["imputed"].values
    lower, value, upper = (result[x].values[is_imputed] for x in ("lower", "distance", "upper"))
    expected = complete[is_imputed]
    coverage = np.mean((lower <= expected) & (expected <= upper))
    return coverage, result.attrs["estimated_error"] / np.abs(value - expected).mean()


def test_calibration_in_simulated_clades():
    scores = []
    for complete, taxa in map(simulate_allele_distances, range(8)):
        result = impute_distances(mask_within(complete, taxa))
        assert np.flatnonzero(result["uncompared_group"]).tolist() == taxa
        scores.append(score_result(result, complete))
    coverage, ratio = np.transpose(scores)
    assert coverage.mean() >= 0.9
    assert 0.75 < np.exp(np.log(ratio).mean()) < 1.5
    assert ratio.min() > 1 / 3


def test_calibration_in_real_outbreak_clusters(data):
    path = data / "phylo" / "profiles" / "agona67.profile"
    alleles = np.genfromtxt(path, int, skip_header=1, filling_values=-1, comments=None)[:, 2:]
    is_called = alleles > 0
    complete = ((alleles[:, None] != alleles) & is_called[:, None] & is_called).sum(axis=2) * 1.0
    clusters = {tuple(np.flatnonzero(row <= 15)) for row in complete}
    coverage, ratio = np.transpose(
        [
            score_result(impute_distances(mask_within(complete, list(taxa))), complete)
            for taxa in clusters
            if 6 <= len(taxa) <= len(complete) / 3
        ]
    )
    assert len(coverage) >= 8
    assert coverage.mean() >= 0.9
    assert 0.75 < np.exp(np.log(ratio).mean()) < 1.5


def test_calibration_for_censored_pairs():
    scores = []
    for seed in range(5):
        complete = simulate_supermatrix(40, genes=3, sites=600, seed=seed).distance.values
        matrix = np.where(complete > np.quantile(complete, 0.8), np.inf, complete)
        scores.append(score_result(impute_distances(matrix), complete))
    coverage, ratio = np.transpose(scores)
    assert coverage.mean() >= 0.9
    assert 0.75 < np.exp(np.log(ratio).mean()) < 1.5


def test_censored_pair_among_identical_taxa_is_positive():
    matrix = np.zeros((5, 5))
    matrix[0, 1] = matrix[1, 0] = np.inf
    matrix[2, 3] = matrix[3, 2] = np.nan
    result = impute_distances(matrix)
    assert result["distance"][0, 1] > 0 == result["distance"][2, 3]
    assert result["upper"][0, 1] == np.inf


@pytest.mark.parametrize(("header", "cutoff", "bound"), [("distance", 0.5, 0.5), ("ANI", 60, 0.4)])
def test_cutoff_bounds_omitted_pairs(tmp_path, header, cutoff, bound):
    pairs = [(a, b) for a, b in itertools.combinations(range(6), 2) if (a, b) != (0, 5)]
    rows = [
        f"t{a}\tt{b}\t{100 - 10 * (b - a) + 5 if header == 'ANI' else 0.09 * (b - a)}"
        for a, b in pairs
    ]
    (path := tmp_path / "pairs.tsv").write_text("\n".join([f"query\treference\t{header}", *rows]))
    result = impute_distances(read_distances(path, cutoff=cutoff))
    assert result["lower"].sel(taxon="t0", taxon_b="t5") >= bound


@pytest.mark.parametrize("join_groups", [False, True])
def test_gene_averaging_preserves_censoring_bound(join_groups):
    alignment = simulate_supermatrix(12, genes=3, sites=200, seed=1).alignment
    bases = np.array([b"A", b"C", b"G", b"T"])
    shifts = np.random.default_rng(1).integers(4, size=600)
    alignment.values[6:] = bases[(np.searchsorted(bases, alignment.values[6:]) + shifts) % 4]
    result = impute_alignment(alignment, model="jc69", join_groups=join_groups)
    is_censored = result["reason"].values == MissingReason.TOO_FAR
    assert is_censored.any() and not result["group"].any()
    assert result["lower"].values[is_censored].min() >= result["pairwise"].max()
    assert result["distance"][:6, 6:].min() > 2


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.8])
def test_group_detection_in_random_mask(rate):
    distance = simulate_noisy_distances(80)
    is_missing = mask_random_pairs(distance, rate).isna().values
    assert not find_uncompared_groups(is_missing, distance.values).any()
    taxa = np.argsort(distance.values[0])[:14]
    is_missing = np.isnan(mask_within(np.where(is_missing, np.nan, 1), taxa))
    labels = find_uncompared_groups(is_missing, distance.values)
    assert set(np.flatnonzero(labels)) == (set(taxa) if rate < 0.5 else set())


@pytest.mark.parametrize("is_clade", [True, False])
def test_group_holdout_matches_clade_structure(is_clade):
    complete, taxa = simulate_allele_distances(1, 90)
    taxa = taxa if is_clade else list(range(0, 90, 12))
    observed, in_group = mask_within(complete, taxa), np.isin(np.arange(90), taxa)
    is_censored, rng = np.zeros((90, 90), bool), np.random.default_rng(0)
    _, is_masked, _ = holdout.sample_group_holdout(observed, is_censored, complete, in_group, rng)
    selected = np.flatnonzero(is_masked.any(axis=1))
    assert not in_group[selected].any()
    assert 0.6 < len(selected) / len(taxa) < 1.6
    assert (frozenset(map(str, selected)) in build_tree(complete).biparts()) == is_clade


def test_row_statistics_match_reference():
    rng = np.random.default_rng(0)
    distances = np.where(rng.random((6, 40)) < 0.2, np.nan, rng.integers(1, 5, (6, 40)))
    distances = distances.astype(np.float32)
    whitened = distances * rng.standard_normal((6, 40), np.float32)
    first, second = np.triu_indices(6, 1)
    actual = group_model._compare_rows(distances, whitened, first.copy(), second.copy())
    for pair, (i, j) in enumerate(zip(first, second, strict=True)):
        is_observed = ~np.isnan(distances[i] + distances[j])
        (a, b), noise = distances[[i, j]][:, is_observed], (whitened[i] - whitened[j])[is_observed]
        joint_missing = np.isnan(distances[[i, j]]).all(axis=0).sum()
        ties, bounds = (np.diff(a - b) == 0).sum(), (abs(a - b).max(), (a + b).min())
        expected = [abs(noise).sum(), noise @ noise, len(a), joint_missing, ties, *bounds]
        np.testing.assert_allclose(actual[:, pair], expected, rtol=1e-5)


def test_ranked_pairs_span_distinct_nodes_deepest_first():
    cluster = np.arange(8) // 4
    distance = np.where(cluster[:, None] == cluster, 1.0, 5.0) - np.eye(8)
    pairs = rank_pairs_to_measure(distance, distance, 3)
    assert [cluster[i] != cluster[j] for i, j in pairs] == [True, False, False]
