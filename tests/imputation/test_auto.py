import itertools

import numpy as np
import pytest
import xarray as xr
from samples import mask_random_pairs, simulate_noisy_distances, simulate_tree_distances
from skbio import TreeNode

from gapmend.imputation import (
    InputError,
    branch_stability,
    build_tree,
    impute_distances,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.imputation.phylo.distances import components
from gapmend.imputation.phylo.distances.auto import holdout, initialisation, kriging, neighbourhoods
from gapmend.imputation.phylo.trees import search, topology
from gapmend.imputation.schema import MissingReason, as_distances


def simulate_distances(taxon_count, seed):
    return simulate_supermatrix(taxon_count, genes=3, sites=600, seed=seed).distance.to_pandas()


def compute_reference_paths(edges, lengths):
    splits = topology.build_split_matrix(edges)
    return np.einsum("e,eij->ij", lengths, splits[:, :, None] != splits[:, None, :])


@pytest.fixture
def tree_fit():
    """A tree's edges and positive lengths, and its residuals with 30% missing."""
    distance = simulate_noisy_distances(14)
    edges = search.search_local_optimum(distance.values).edges
    lengths = np.random.default_rng(0).uniform(0.01, 0.1, len(edges.node))
    residuals = mask_random_pairs(distance, 0.3).values - compute_reference_paths(edges, lengths)
    return edges, lengths, residuals.astype(np.float32)


def test_path_lengths_match_reference(tree_fit):
    edges, lengths, _ = tree_fit
    expected = compute_reference_paths(edges, lengths)
    np.testing.assert_allclose(topology.compute_path_lengths(edges, lengths), expected, 1e-6)


def test_kriging_matches_gaussian_conditional_mean(tree_fit, monkeypatch):
    monkeypatch.setattr(kriging, "_MAX_FACTORS", 0)
    monkeypatch.setattr(components, "_BATCH_SIZE", 5)
    edges, lengths, residuals = tree_fit
    paths, is_missing = compute_reference_paths(edges, lengths), np.isnan(residuals)
    i, j = np.triu_indices(len(paths), 1)
    overlap = paths[i][:, j] + paths[j][:, i] - paths[i][:, i] - paths[j][:, j]
    covariance, is_observed = overlap**2, ~is_missing[i, j]
    weights = np.linalg.solve(covariance[is_observed][:, is_observed], residuals[i, j][is_observed])
    kriging.impute_residuals(residuals, is_missing, kriging.BrownianPrecision(edges, lengths))
    np.testing.assert_allclose(residuals[i, j], covariance[:, is_observed] @ weights, atol=2e-4)


def test_kriging_factors_capture_non_tree_structure(monkeypatch):
    edges = search.search_local_optimum(simulate_noisy_distances(60).values).edges
    precision = kriging.BrownianPrecision(edges, np.ones(len(edges.node)))
    rng = np.random.default_rng(0)
    is_missing = mask_random_pairs(simulate_noisy_distances(60), 0.3).isna().values
    label, noise = rng.random(60) < 0.5, rng.normal(0, 0.02, is_missing.shape)
    expected = ((label[:, None] != label) + noise + noise.T) * (1 - np.eye(60))

    def compute_error():
        residuals = np.where(is_missing, np.nan, expected).astype(np.float32)
        kriging.impute_residuals(residuals, is_missing, precision)
        return np.abs(residuals - expected)[is_missing].mean()

    error_with_factors = compute_error()
    monkeypatch.setattr(kriging, "_MAX_FACTORS", 0)
    assert error_with_factors < 0.3 * compute_error()


def test_contrasts_match_recursive_pruning(tree_fit):
    edges, lengths, residuals = tree_fit
    columns = residuals[:, 3:7].copy()
    magnitudes = np.zeros((len(lengths), 4, 4))

    def prune_subtree(edge, i, j):
        if edges.size[edge] == 1:
            difference = columns[edges.node[edge], i] - columns[edges.node[edge], j]
            return None if np.isnan(difference) else (float(difference), lengths[edge])
        children = [prune_subtree(x, i, j) for x in (edge + 1, edges.sibling[edge + 1])]
        if len(children := list(filter(None, children))) < 2:
            return (children[0][0], children[0][1] + lengths[edge]) if children else None
        (a, u), (b, v) = children
        magnitudes[edge, i, j] = (abs(a - b) + 1e-20) / np.sqrt(u + v)
        return (a * v + b * u) / (u + v), u * v / (u + v) + lengths[edge]

    for i, j in itertools.product(range(4), repeat=2):
        prune_subtree(0, i, j)
    relative = np.array([x / x[x > 0].mean() for x in magnitudes if x.any()])
    expected = [(relative > 0).sum(axis=0), *((relative**p).sum(axis=0) for p in (0.5, 1, 2))]
    actual, pairs = neighbourhoods._sum_contrasts(edges, lengths, columns), ~np.eye(4, dtype=bool)
    np.testing.assert_allclose(actual[:, pairs], np.array(expected)[:, pairs], 1e-3, 1e-4)


def test_triangle_statistics_match_reference():
    rng = np.random.default_rng(0)
    d = mask_random_pairs(simulate_noisy_distances(9), 0.1).values.astype(np.float32)
    height, proximity = rng.random(9, np.float32), rng.random((9, 9), np.float32)
    actual = neighbourhoods._summarise_triangles(d, height, proximity)
    for i, j in zip(*np.tril_indices(9, -1), strict=True):
        k = ~np.isnan(d[i] + d[j])
        a, b, weights = d[i, k], d[j, k], proximity[i, k] * proximity[j, k]
        four_point = (np.maximum(a + height[j], b + height[i]) - height[k]).min()
        deviation = np.sqrt(np.cov(a - b, aweights=weights, bias=True))
        expected = abs(a - b).max(), (a + b).min(), four_point, deviation, weights.sum()
        np.testing.assert_allclose(actual[:, j, i], expected, atol=1e-5)


def test_initial_estimate_copies_duplicate_taxon():
    taxa = np.r_[0, :10]
    expected = simulate_noisy_distances(10).values[np.ix_(taxa, taxa)]
    observed = expected.astype(np.float32)
    observed[0, 5] = observed[5, 0] = np.nan
    assert initialisation.compute_initial_estimate(observed)[0, 5] == pytest.approx(
        expected[0, 5], rel=1e-3
    )


def test_initial_estimate_propagates_across_banded_mask():
    expected, index = simulate_distances(40, 0).values, np.arange(40)
    mask = np.abs(index[:, None] - index) > 12  # The first and last taxa are several edges apart.
    actual = initialisation.compute_initial_estimate(
        np.where(mask, np.nan, expected).astype(np.float32)
    )
    baseline_error = np.abs(expected[~mask].mean() - expected)[mask].mean()
    assert np.abs(actual - expected)[mask].mean() < baseline_error


def test_additive_distances_are_recovered():
    _, complete = simulate_tree_distances(30, seed=1)
    observed = mask_random_pairs(complete, 0.2)
    errors = np.abs(impute_distances(observed)["distance"].values / (complete.values + 1e-99) - 1)
    assert np.quantile(errors[observed.isna().values], 0.8) < 0.01


@pytest.fixture(scope="module")
def runs():
    """Complete matrices, each with the result and its tree after masking 35% of the pairs."""
    complete = [simulate_distances(50, seed) for seed in range(6)]
    results = [impute_distances(mask_random_pairs(matrix, 0.35)) for matrix in complete]
    return [(x, y, build_tree(y["distance"])) for x, y in zip(complete, results, strict=True)]


def test_tree_error_is_lower_than_lsq(runs):
    auto_error = lsq_error = 0
    for matrix, _, tree in runs:
        reference = build_tree(matrix)
        lsq_tree = build_tree(impute_distances(mask_random_pairs(matrix, 0.35), "lsq")["distance"])
        auto_error += robinson_foulds(tree, reference).splits
        lsq_error += robinson_foulds(lsq_tree, reference).splits
    assert auto_error < 0.6 * lsq_error


def test_intervals_and_estimated_error_are_calibrated(runs):
    is_covered, errors, estimates = [], [], []
    for matrix, result, _ in runs:
        mask = result["imputed"].values
        lower, value, upper = (result[x].values[mask] for x in ("lower", "distance", "upper"))
        assert ((lower <= value) & (value <= upper)).all()
        assert np.isnan(result["lower"].values[~mask]).all()
        is_covered += list((lower <= matrix.values[mask]) & (matrix.values[mask] <= upper))
        errors.append(np.abs(value - matrix.values[mask]).mean())
        estimates.append(result.attrs["estimated_error"])
    assert 0.92 < np.mean(is_covered) < 0.98
    assert 0.75 < np.mean(estimates) / np.mean(errors) < 1.5


def test_stability_predicts_split_accuracy(runs):
    is_stable, is_correct = [], []
    for matrix, result, tree in runs:
        branches, taxa = branch_stability(result, tree), frozenset(matrix.index)
        clades = [frozenset(branches["taxon"].values[mask]) for mask in branches["side"].values]
        for source in (tree, build_tree(matrix)):
            splits = source.biparts()
            is_present = [clade in splits or taxa - clade in splits for clade in clades]
            assert all(is_present) or source is not tree
        is_stable += list(branches["stability"].values >= 0.9)
        is_correct += is_present
    is_stable, is_correct = np.array(is_stable), np.array(is_correct)
    assert is_stable.mean() > 0.4
    assert is_correct[is_stable].mean() > 0.95 > 0.85 > is_correct[~is_stable].mean()


def test_complete_matrix_has_only_stable_branches():
    result = impute_distances(simulate_noisy_distances(20))
    branches = branch_stability(result, build_tree(result["distance"], outgroup="t03"))
    assert branches["stability"].values.tolist() == [1] * 17
    assert not branches["shift"].any()


def test_taxon_with_one_observed_distance_has_maximum_shift():
    matrix = simulate_distances(30, 0)
    masked_taxa = matrix.index.drop(["t07", matrix["t07"].sort_values().index[15]])
    matrix.loc["t07", masked_taxa] = matrix.loc[masked_taxa, "t07"] = np.nan
    result = impute_distances(matrix)
    shift = branch_stability(result, build_tree(result["distance"]))["shift"]
    assert shift.idxmax() == "t07"
    assert shift.max() > 1 > shift.median()


def test_count_edges_between_matches_reference(tree_fit):
    edges, lengths, _ = tree_fit
    pendant, (i, j) = topology.find_pendant_edges(edges), np.triu_indices(14, 1)
    edge_counts = compute_reference_paths(edges, np.ones_like(lengths))
    actual = topology.count_edges_between(edges, pendant[i], pendant[j])
    np.testing.assert_array_equal(actual, edge_counts[i, j] - 2)


@pytest.mark.parametrize(
    ("method", "tree", "message"),
    [
        ("lsq", "((t1,t2),t3,(t4,t5));", "intervals of the method auto"),
        ("auto", "((t1,t2),t3,t4,t5);", "binary"),
        ("auto", "((t1,t2),t3,(t4,x));", "not taxa of result: 'x'"),
    ],
)
def test_stability_rejects_invalid_input(method, tree, message):
    result = impute_distances(mask_random_pairs(simulate_noisy_distances(5), 0.3), method)
    with pytest.raises(InputError, match=message):
        branch_stability(result, TreeNode.read([tree]))


def test_censored_pairs_are_bounded_below():
    expected = simulate_distances(40, 2).values
    is_censored = expected > np.quantile(expected, 0.8)
    result = impute_distances(np.where(is_censored, np.inf, expected))
    assert (result["lower"].values[is_censored] >= expected[~is_censored].max()).all()
    assert np.abs(result["distance"].values / (expected + 1e-99) - 1)[is_censored].mean() < 0.06


@pytest.mark.parametrize("reason", [MissingReason.TOO_FAR, MissingReason.TOO_FAR_OR_NO_OVERLAP])
def test_contradicted_censoring_is_ignored(reason):
    expected = simulate_distances(40, 2).values
    mask = expected == np.sort(expected, axis=None)[70]  # one short distance
    matrix = as_distances(np.where(mask, np.nan, expected))
    result = impute_distances(matrix.assign_coords(reason=matrix["reason"] * int(reason)))
    assert (result["distance"].values[mask] < 0.5 * expected.max()).all()


def test_censored_components_are_joined_above_limit():
    complete, label = simulate_distances(12, 0).values.copy(), np.arange(12) < 6
    complete[0, 1] = complete[1, 0] = 3
    matrix = np.where(label[:, None] == label, complete, np.inf)
    result = impute_distances(matrix, join_groups=True)
    assert result["distance"].values[np.isinf(matrix)].min() >= 3
    assert branch_stability(result, build_tree(result["distance"]))["stability"].min() < 0.9


def test_row_holdout_copies_missingness_pattern():
    observed, label = simulate_distances(60, 0).values.copy(), np.arange(60) % 3
    observed[label[:, None] + label == 1] = np.nan  # all pairs between labels 0 and 1
    expected, is_masked, is_censored = holdout.sample_row_holdout(
        observed, np.zeros((60, 60), bool), np.random.default_rng(0)
    )
    assert not is_censored.any() and not np.isnan(expected[is_masked]).any()
    assert 0.08 < is_masked.sum() / np.isfinite(observed).sum() < 0.13
    assert not is_masked[np.ix_(label == 2, label == 2)].any()
    assert is_masked.sum(axis=1).max() >= 19  # all taxa of one label


def test_result_is_deterministic_and_copies_input():
    observed = mask_random_pairs(simulate_distances(20, 0), 0.2).values
    first, second = impute_distances(observed), impute_distances(observed)
    xr.testing.assert_identical(first, second)
    assert not np.shares_memory(first["distance"].values, observed)
