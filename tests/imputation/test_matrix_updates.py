"""``previous`` for distance matrices, on the whole and the sharded path."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from skbio import TreeNode

from gapmend.imputation import (
    InputError,
    branch_stability,
    build_tree,
    get_distances,
    impute_distances,
    impute_pairs,
    robinson_foulds,
)
from gapmend.imputation.evaluation.pair_simulation import compute_pair_distances, simulate_pairs
from gapmend.imputation.phylo.distances.graph import build_graph
from gapmend.imputation.phylo.sharded.forest import Forest, measure_paths
from gapmend.imputation.phylo.sharded.placement import adapt_forest

TAXON_COUNT = 90
both_paths = pytest.mark.parametrize("impute", [impute_distances, impute_pairs])


@cache
def simulate_matrices():
    """Return the complete matrix, the masked one and the true tree, with taxa in random order."""
    pairs, newick, bits = simulate_pairs(TAXON_COUNT, 3)
    order = (rng := np.random.default_rng(0)).permutation(TAXON_COUNT)
    names = pairs["taxon"].values[order]
    complete = pd.DataFrame(compute_pair_distances(bits, order[:, None], order), names, names)
    is_masked = np.tril(rng.random(complete.shape) < 0.25, -1)
    return complete, complete.mask(is_masked | is_masked.T), TreeNode.read([newick])


@cache
def fit_prefix(impute, count):
    return impute(simulate_matrices()[1].iloc[:count, :count])


def read_matrix(result, taxa, name="distance"):
    return get_distances(result, taxa, taxa)[name].values


@both_paths
def test_added_taxa_are_placed_as_accurately_as_by_a_refit(impute):
    (complete, masked, truth), previous = simulate_matrices(), fit_prefix(impute, 86)
    original, refit = previous.copy(deep=True), fit_prefix(impute, TAXON_COUNT)
    result = impute(masked.iloc[::-1, ::-1], previous=previous)
    xr.testing.assert_identical(previous, original)
    added = masked.index[:85:-1].tolist()
    assert result.attrs["update"] == {
        "added": added,
        "removed": [],
        "changed": [],
        "refit_reason": "",
    }
    updated, refitted = (read_matrix(x, masked.index) for x in (result, refit))
    np.testing.assert_array_equal(updated[masked.notna()], masked.values[masked.notna()])
    errors = [np.abs(x - complete.values)[86:].mean() for x in (updated, refitted)]
    assert 0 < errors[0] < 1.2 * errors[1]
    trees = build_tree(result, previous=build_tree(previous)), build_tree(refit)
    errors = [robinson_foulds(x, truth).normalised for x in trees]
    assert errors[0] <= errors[1] + 0.025


def test_whole_update_retains_distant_imputed_values_and_stabilities():
    masked, previous = simulate_matrices()[1], fit_prefix(impute_distances, 86)
    result = impute_distances(masked.iloc[:87, :87], previous=previous)
    for name in ("distance", "lower", "upper"):
        is_equal = result[name].values[:86, :86] == previous[name].values
        assert 0.9 < is_equal[previous["imputed"].values].mean() < 1
    branches = branch_stability(previous, previous_tree := build_tree(previous))
    tree = build_tree(result, previous=previous_tree)
    updated, expected = (branch_stability(result, tree, previous=x) for x in (branches, None))
    xr.testing.assert_equal(updated["side"], expected["side"])
    assert np.abs(updated["stability"] - expected["stability"]).mean() < 0.03
    marked = branches.assign(stability=branches["stability"] * 0 - 1)
    assert 0.5 < (branch_stability(result, tree, previous=marked)["stability"] < 0).mean() < 1


@both_paths
def test_unchanged_input_in_another_order_gives_the_same_values(impute):
    matrix, previous = simulate_matrices()[1].iloc[:86, :86], fit_prefix(impute, 86)
    result = impute(matrix.iloc[::-1, ::-1], previous=previous)
    for name in ("distance", "lower", "upper"):
        actual, expected = (read_matrix(x, matrix.index, name) for x in (result, previous))
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@both_paths
def test_corrected_and_removed_taxa_leave_no_trace(impute):
    complete, masked, truth = simulate_matrices()
    order = np.r_[:TAXON_COUNT]
    order[0] = complete.values[0].argmax()  # Taxon 0 was a sample of a distant one.
    mislabelled = pd.DataFrame(complete.values[np.ix_(order, order)], masked.index, masked.index)
    previous = impute(mislabelled.mask(masked.isna()))
    result = impute(masked.iloc[:-1, :-1], previous=previous)
    refit = impute(masked.iloc[:-1, :-1])
    changes = {"changed": [masked.index[0]], "removed": [masked.index[-1]]}
    assert result.attrs["update"] == {"added": [], **changes, "refit_reason": ""}
    updated, refitted = (
        np.abs(read_matrix(x, masked.index[:-1]) - complete.values[:-1, :-1])
        for x in (result, refit)
    )
    assert updated.max() < 1.5 * refitted.max() and updated[0].mean() < 1.5 * refitted[0].mean()
    trees = build_tree(result, previous=build_tree(previous)), build_tree(refit)
    errors = [robinson_foulds(x, truth).normalised for x in trees]
    assert errors[0] <= errors[1] + 0.025


@both_paths
def test_groups_merge_split_and_appear(impute):
    complete, masked, _ = simulate_matrices()
    labels = np.repeat([0, 1, 2, 3, 4, 5], [4, 14, 6, 1, 1, 3])
    is_observed = labels[:, None] == labels
    earlier = masked.iloc[:25, :25].where((is_observed | np.outer(*[labels < 2] * 2))[:25, :25])
    is_observed[25, 4:24] = is_observed[4:24, 25] = True  # A new taxon connects two groups.
    labels[np.isin(labels, [2, 4])] = 1
    result = impute(masked.iloc[:29, :29].where(is_observed), previous=impute(earlier))
    assert not result.attrs["update"]["refit_reason"]
    distance = read_matrix(result, masked.index[:29])
    np.testing.assert_array_equal(np.isnan(distance), labels[:, None] != labels)
    assert np.nanmean(np.abs(distance - complete.values[:29, :29])) < 0.1 * complete.values.mean()


@both_paths
def test_first_missing_pairs_get_a_holdout(impute):
    complete, masked, _ = simulate_matrices()
    matrix = masked.iloc[:40, :40].copy()
    matrix.iloc[:36, :36] = complete.iloc[:36, :36]
    result = impute(matrix, previous=(previous := impute(complete.iloc[:36, :36])))
    assert previous.sizes["trial"] == 0 < result.sizes["trial"]
    assert 0 < result.attrs["estimated_error"] < 0.05 * complete.values.mean()


@pytest.mark.parametrize(
    ("impute", "count", "options", "reason"),
    [
        (impute_distances, 13, {"seed": 1}, "seed changed from 0 to 1"),
        (impute_distances, 13, {"method": "lsq"}, 'method changed from "auto" to "lsq"'),
        (impute_distances, 25, {}, "most taxa were added or changed since the last full fit"),
        (impute_pairs, 13, {}, 'path changed from "whole" to "sharded"'),
    ],
)
def test_refit_states_its_reason(impute, count, options, reason):
    matrix = simulate_matrices()[1].iloc[:count, :count]
    result = impute(matrix, previous=fit_prefix(impute_distances, 12), **options)
    assert result.attrs["update"]["refit_reason"] == reason
    xr.testing.assert_equal(result, impute(matrix, **options))


def test_previous_must_be_a_result():
    with pytest.raises(InputError, match=r"read 'out' with gapmend\.storage"):
        impute_distances([[0, 1], [1, 0]], previous="out")


def test_placement_recovers_additive_distances():
    forest = Forest.from_result(fit_prefix(impute_pairs, TAXON_COUNT))
    forest = Forest.from_parents(forest.parent, np.abs(forest.length) + 0.001)
    first, second = np.array(np.tril_indices(TAXON_COUNT, -1), np.int32)
    graph = build_graph(first, second, expected := measure_paths(forest, first, second), 90)
    sources = np.where((np.arange(90) % 3 == 0) | (forest.parent[:90] < 0), -1, np.arange(90))
    adapted = adapt_forest(forest, sources, graph, np.zeros(TAXON_COUNT, int))
    np.testing.assert_allclose(measure_paths(adapted, first, second), expected, atol=1e-8)
