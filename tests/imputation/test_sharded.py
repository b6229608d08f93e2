"""The sharded method: its kernels against plain versions, and its results on known trees."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, shortest_path

from gapmend.imputation import (
    InputError,
    build_tree,
    impute_distances,
    impute_pairs,
    robinson_foulds,
)
from gapmend.imputation.evaluation.pair_simulation import compute_pair_distances, simulate_pairs
from gapmend.imputation.execution import LocalRunner
from gapmend.imputation.phylo.distances import graph
from gapmend.imputation.phylo.sharded import completion, impute, regions, residuals, start_tree
from gapmend.imputation.phylo.sharded.estimator import PairEstimator
from gapmend.imputation.phylo.sharded.forest import Forest, find_neighbours, measure_paths
from gapmend.imputation.schema import MissingReason


@pytest.fixture(autouse=True)
def use_small_regions(monkeypatch):
    for name, divisor in {"_SCHEDULE": 16, "_SELECTED_SCHEDULE": 8}.items():
        schedule = [(size // divisor, *rest) for size, *rest in getattr(impute, name)]
        monkeypatch.setattr(impute, name, schedule)


def make_forest(taxon_count, seed, is_ladder=False):
    rng, parent = np.random.default_rng(seed), np.full(2 * taxon_count - 1, -1)
    roots = list(range(taxon_count))
    for node in range(taxon_count, len(parent)):
        parent[[roots.pop(-1 if is_ladder else rng.integers(len(roots))) for _ in range(2)]] = node
        roots.append(node)
    rooted = Forest.from_parents(parent, rng.uniform(0.1, 1, len(parent)))
    return start_tree.root_at_taxa(rooted, taxon_count)


def compute_plain_paths(forest, lengths):
    nodes = np.flatnonzero(forest.parent >= 0)
    edges = coo_array((lengths[nodes], (nodes, forest.parent[nodes])), (len(lengths),) * 2)
    return shortest_path(edges.tocsr(), directed=False)


def mask_randomly(distance, fraction, seed):
    mask = np.tril(np.random.default_rng(seed).random(distance.shape) < fraction, -1)
    return np.where(mask | mask.T, np.nan, distance)


def list_pairs(matrix):
    first, second = np.array(np.nonzero(np.tril(~np.isnan(matrix), -1)), np.int32)
    return graph.Pairs(first, second, matrix[first, second])


def compute_matrix(result):
    taxa = np.arange(result.sizes["taxon"])
    return PairEstimator(result).compute_tile(taxa, taxa)


def simulate_matrix(taxon_count, seed, **options):
    simulated, taxa = simulate_pairs(taxon_count, seed, **options), np.arange(taxon_count)
    return simulated, compute_pair_distances(simulated.bits, taxa[:, None], taxa)


@pytest.mark.parametrize("is_ladder", [False, True])
def test_paths_and_neighbours_match_shortest_paths(is_ladder):
    forest = make_forest(40, 0, is_ladder)
    expected = compute_plain_paths(forest, forest.length)
    first, second = np.indices(expected.shape, np.int32).reshape(2, -1)
    np.testing.assert_allclose(measure_paths(forest, first, second), expected.ravel(), atol=1e-9)
    taxa = np.arange(40, dtype=np.int32)
    neighbours, paths = find_neighbours(forest, forest.length, 40, taxa, 8)
    np.testing.assert_allclose(paths, np.sort(expected[:40, :40])[:, :8], rtol=1e-6)
    np.testing.assert_allclose(paths, expected[taxa[:, None], neighbours], rtol=1e-6)


def test_graph_and_components_match_scipy():
    matrix = mask_randomly(np.add.outer(*[np.arange(50.0)] * 2), 0.97, 0)
    pairs = list_pairs(matrix)
    expected = coo_array((pairs.distance, pairs[:2]), matrix.shape).tocsr()
    offsets, columns, values = graph.build_graph(*pairs, 50)
    actual = coo_array((values, (np.repeat(np.arange(50), np.diff(offsets)), columns)), (50, 50))
    np.testing.assert_array_equal(actual.toarray(), (expected + expected.T).toarray())
    count, labels = connected_components(expected, directed=False)
    spanning, lowest = graph.find_spanning_pairs(pairs, 50)
    assert 1 < count == 50 - len(spanning)
    np.testing.assert_array_equal(np.unique(lowest, return_inverse=True)[1], labels)


def test_unit_distances_match_plain_weighted_means():
    forest, rng = make_forest(60, 1), np.random.default_rng(0)
    paths = compute_plain_paths(forest, forest.length)
    counts = compute_plain_paths(forest, np.ones(len(paths)))
    noise = rng.random((60, 60))
    matrix = mask_randomly(paths[:60, :60] + noise + noise.T, 0.6, 1)
    pair_graph = graph.build_graph(*list_pairs(matrix), 60)
    partition = regions.partition_forest(forest, 6)
    assert sorted(np.concatenate(partition)) == list(range(60, 118))
    assert max(map(len, partition)) < 12
    for nodes in partition:
        region = regions.Region.from_nodes(forest, nodes).add_halo(forest, 1, 100)
        units = region.units
        actual, _ = regions.compute_unit_distances(forest, pair_graph, units, region.nodes[0], 60)
        unit_of_taxon = counts[units, :60].argmin(axis=0)
        stems, weights = (x[units[unit_of_taxon], np.arange(60)] for x in (paths, 0.5**counts))
        for a, b in itertools.combinations(range(len(units)), 2):
            tile = np.ix_(unit_of_taxon == a, unit_of_taxon == b)
            values = np.ma.masked_invalid((matrix - stems - stems[:, None])[tile])
            expected = np.ma.average(values, weights=np.outer(weights, weights)[tile])
            assert actual[a, b] == pytest.approx(np.ma.filled(expected, np.nan), nan_ok=True)


def test_residuals_match_plain_weighted_terms():
    forest, noise = make_forest(30, 2), np.random.default_rng(0).random((30, 30))
    paths = compute_plain_paths(forest, forest.length)[:30, :30]
    matrix = mask_randomly(paths + noise + noise.T, 0.4, 2)
    np.fill_diagonal(matrix, np.nan)
    patches, residual = residuals.Patches.from_forest(forest, 30), matrix - paths
    first, second = np.array(np.nonzero(np.isnan(matrix) & (paths > 0)), np.int32)
    pair_graph = graph.build_graph(*list_pairs(matrix), 30)
    actual = residuals.predict_residuals(forest, pair_graph, patches, first, second, False)
    for i, j, values in zip(first, second, actual.T, strict=True):
        path, (rows, columns) = paths[i, j] + patches.floor, patches.taxa[[i, j], 1:]
        row_paths, column_paths = patches.paths[[i, j], 1:]
        corners = residual[rows, j, None] + residual[i, columns] - residual[np.ix_(rows, columns)]
        terms = np.r_[0, residual[rows, j], residual[i, columns], corners.ravel()]
        products = np.r_[
            path * row_paths, path * column_paths, np.outer(row_paths, column_paths).ravel()
        ]
        variances = np.r_[path**2, 2 * products][~np.isnan(terms)]
        expected = [
            np.average(x, weights=variances**-2) for x in (terms[~np.isnan(terms)], variances)
        ]
        np.testing.assert_allclose(values[1:], [paths[i, j], *expected], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_ladder", [False, True])
def test_additive_distances_are_recovered(is_ladder):
    forest = make_forest(120, 3, is_ladder)
    expected = compute_plain_paths(forest, forest.length)[:120, :120]
    is_near = compute_plain_paths(forest, np.ones(238))[:120, :120] <= 8
    result = impute_pairs(np.where(is_near, expected, mask_randomly(expected, 0.7, 3)))
    assert result.attrs["neighbourhood_count"] > 3
    assert robinson_foulds(build_tree(result), build_tree(expected)).normalised == 0
    paths = measure_paths(
        Forest.from_result(result), *np.indices((120, 120), np.int32).reshape(2, -1)
    )
    np.testing.assert_allclose(paths, expected.ravel(), rtol=1e-3)
    values = compute_matrix(result)
    assert ((values.lower <= expected) & (expected <= values.upper))[values.imputed].mean() > 0.95


def test_skipped_rows_leave_the_units_connected(monkeypatch):
    monkeypatch.setattr(completion, "_MAX_SCANNED_DEGREE", 0)
    forest = make_forest(120, 3, is_ladder=True)
    expected, taxa = compute_plain_paths(forest, forest.length)[:120, :120], np.arange(120)
    is_observed = (taxa[:, None] < 60) == (taxa < 60)
    is_observed[20, 100] = is_observed[100, 20] = True
    values = compute_matrix(impute_pairs(np.where(is_observed, expected, np.nan)))
    assert np.isfinite(values.upper[~is_observed]).all()


def test_random_gaps_are_imputed_almost_as_well_as_by_the_whole_path():
    _, expected = simulate_matrix(120, 1)
    matrix = mask_randomly(expected, 0.3, 1)
    result, is_missing = impute_pairs(matrix), np.isnan(matrix)
    values = compute_matrix(result)
    np.testing.assert_array_equal(values.imputed, is_missing)
    np.testing.assert_array_equal(values.distance[~is_missing], matrix[~is_missing])
    np.testing.assert_array_equal(values.distance, values.distance.T)
    assert np.isnan(values.lower[~is_missing]).all()
    error, whole_error = (
        np.abs(x - expected)[is_missing].mean()
        for x in (values.distance, impute_distances(matrix)["distance"].values)
    )
    assert error < 1.3 * whole_error
    assert 0.7 < result.attrs["estimated_error"] / error < 1.5
    assert ((values.lower <= expected) & (expected <= values.upper))[is_missing].mean() > 0.88
    assert np.isfinite(result["tree_stability"]).sum() == 120 - 3
    first, second = np.random.default_rng(0).integers(120, size=(2, 500))
    for actual, tile in zip(
        PairEstimator(result).compute_pairs(first, second), values, strict=True
    ):
        np.testing.assert_array_equal(actual, tile[first, second])


@pytest.mark.parametrize("random_count", [0, 6])
def test_intervals_allow_for_nearest_neighbour_lists(random_count):
    simulated, expected = simulate_matrix(400, 2, nearest=24, random=random_count)
    result = impute_pairs(simulated.pairs, runner=LocalRunner(2))
    values = compute_matrix(result)
    assert result["neighbour_radius"].notnull().mean() > 0.9
    assert ((values.lower <= expected) & (expected <= values.upper))[values.imputed].mean() > 0.88
    assert result.identical(impute_pairs(simulated.pairs))


def test_censored_pairs_exceed_the_cutoff():
    _, expected = simulate_matrix(60, 3)
    cutoff = np.quantile(expected, 0.7)
    values = compute_matrix(impute_pairs(np.where(expected > cutoff, np.inf, expected)))
    assert values.lower[values.imputed].min() >= expected[expected <= cutoff].max()
    assert (expected <= values.upper)[values.imputed].mean() > 0.9


def test_cutoff_does_not_bound_the_near_pairs_that_a_hit_list_omits():
    simulated, expected = simulate_matrix(200, 3, nearest=8, random=2)
    pairs = simulated.pairs.assign_attrs(unlisted_reason=int(MissingReason.TOO_FAR))
    values = compute_matrix(impute_pairs(pairs))
    is_near = values.imputed & (expected < 0.4 * pairs["pair_distance"].values.max())
    assert is_near.sum() > 100
    assert np.median(values.distance[is_near] / expected[is_near]) < 1.2


@pytest.mark.parametrize("join_groups", [False, True])
def test_groups_are_joined_only_on_request(join_groups):
    _, expected = simulate_matrix(30, 4)
    group = np.repeat(np.arange(5), [19, 5, 3, 2, 1])
    is_within = group[:, None] == group
    result = impute_pairs(np.where(is_within, expected, np.nan), join_groups=join_groups)
    values = compute_matrix(result)
    np.testing.assert_array_equal(result["group"], group)
    np.testing.assert_array_equal(result["unplaced"], group == 4)
    np.testing.assert_array_equal(values.imputed, ~is_within & join_groups)
    np.testing.assert_array_equal(np.isnan(values.distance), ~is_within & (not join_groups))
    assert np.isnan(values.upper).all()
    assert (result["tree_parent"] < 0).sum() == (1 if join_groups else 5)
    forest, (first, second) = Forest.from_result(result), np.int32(np.nonzero(is_within))
    np.testing.assert_allclose(measure_paths(forest, first, second), expected[is_within], atol=0.03)


@pytest.mark.parametrize("missing, expected", [(np.nan, 0), (np.inf, 1)])
def test_identical_taxa(missing, expected):
    matrix = np.nan_to_num(mask_randomly(np.zeros((50, 50)), 0.3, 0), nan=missing)
    values = compute_matrix(impute_pairs(matrix))
    assert (values.distance[values.imputed] == expected).all()


def test_duplicates_have_a_path_length_of_zero():
    _, distance = simulate_matrix(40, 5)
    sources = np.r_[:40, np.random.default_rng(0).integers(40, size=60)]
    forest = Forest.from_result(impute_pairs(distance[np.ix_(sources, sources)]))
    copies, originals = np.int32([np.arange(100), sources])
    assert not measure_paths(forest, copies, originals).any()
    assert (measure_paths(forest, copies[:39], copies[1:40]) > 0).all()


def test_input_without_a_distance_is_refused():
    with pytest.raises(InputError, match="no observed distance"):
        impute_pairs(pd.DataFrame([["a", "b", np.nan]]))
