"""Allele distances with missing calls."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from profile_simulation import count_differences, mask_calls, simulate_profiles

from gapmend.imputation import InputError, branch_stability, build_tree
from gapmend.imputation.execution import SERIAL, LocalRunner
from gapmend.imputation.phylo.profiles import counts, draws, quantiles
from gapmend.imputation.phylo.profiles.genealogy import create_genealogy
from gapmend.imputation.phylo.profiles.impute import impute_profiles
from gapmend.imputation.phylo.profiles.model import fit_model
from gapmend.imputation.phylo.profiles.placement import move_subtrees
from gapmend.storage.formats.profiles import read_profiles


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    monkeypatch.setattr(draws, "_MAX_SWEEPS", 15)


def expand_draw(result, draw):
    alleles = result["completed_alleles"].values.copy()
    starts, stops = (result[name].values[:, draw] for name in ("change_start", "change_stop"))
    for row, changes in zip(alleles, map(slice, starts, stops), strict=True):
        row[result["change_locus"].values[changes]] = result["change_allele"].values[changes]
    return alleles


def test_complete_profiles_give_hamming_distances():
    alleles = simulate_profiles(30, 130, 0)
    result = impute_profiles(alleles)
    np.testing.assert_array_equal(result["distance"], (alleles[:, None] != alleles).sum(axis=2))
    assert not result["imputed"].any() and result["lower"].isnull().all()


def test_counts_match_reference_across_tasks(monkeypatch):
    monkeypatch.setattr(counts, "_TASK_ROW_COUNT", 17)
    alleles = np.random.default_rng(0).integers(4, size=(45, 131), dtype=np.uint16)
    differences, shared = count_differences(alleles)
    np.testing.assert_array_equal(counts.count_shared_loci(alleles, SERIAL), shared)
    np.testing.assert_array_equal(counts.count_matches("", alleles, SERIAL), shared - differences)
    expected = [np.bincount(column, minlength=5) for column in alleles.T]
    np.testing.assert_array_equal(counts.count_alleles(alleles), expected)


@pytest.mark.parametrize("missing_fraction", [0.2, 0.7])
def test_moves_keep_genealogy_consistent(missing_fraction):
    rng = np.random.default_rng(0)
    alleles = mask_calls(simulate_profiles(25, 70, 0), 0, 0, missing_fraction).astype(np.uint16)
    tree = create_genealogy(alleles, np.ones(70, int), 0)
    model = fit_model(tree, alleles.max(axis=0).astype(int))
    move_subtrees(tree, model, np.arange(1, 25), np.zeros(25, int), rng)
    first_parents = tree.parent.copy()
    for _ in range(10):
        move_subtrees(tree, model, rng.permutation(49), np.zeros(25, int), rng)
        is_called = tree.alleles > 0
        np.testing.assert_array_equal(tree.alleles[:25], alleles)
        np.testing.assert_array_equal(tree.called, counts.pack_loci(is_called))
        np.testing.assert_array_equal(is_called[25:-1], is_called[tree.children[25:-1]].any(axis=1))
        is_mutated = (is_called & (tree.alleles != tree.alleles[tree.parent]))[:-1]
        np.testing.assert_array_equal(tree.mutated[:-1], counts.pack_loci(is_mutated))
        assert (np.arange(25, 50) == tree.parent[tree.children[25:]].T).all()
    assert (tree.parent != first_parents).any()


def test_quantiles_match_expanded_draws():
    masked = mask_calls(simulate_profiles(20, 100, 1), 1, 0.1, 0.4)
    result = impute_profiles(masked)
    expanded = [expand_draw(result, draw) for draw in range(result.sizes["draw"])]
    distances = [(x[:, None] != x).sum(axis=2) for x in expanded]
    expected = np.quantile(distances, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    is_imputed = result["imputed"].values
    for name, values in zip(("lower", "distance", "upper"), expected, strict=True):
        np.testing.assert_array_equal(result[name].values[is_imputed], values[is_imputed])
    assert all(((x == expanded[0]) | (masked == 0)).all() for x in expanded)
    assert np.min(distances, axis=0).sum() >= count_differences(masked)[0].sum()


@pytest.mark.parametrize("scenario", ["outbreaks", "diverse"])
def test_moments_are_nearly_as_accurate_as_draws(scenario, monkeypatch):
    alleles = simulate_profiles(140, 600, 2, scenario=scenario)
    exact = impute_profiles(masked := mask_calls(alleles, 2))
    monkeypatch.setattr(quantiles, "_EXACT_BUDGET", 1)
    approximate, expected = impute_profiles(masked), count_differences(alleles)[0]
    errors = [abs(x["distance"].values - expected).mean() for x in (approximate, exact)]
    assert errors[0] != errors[1] and errors[0] < 1.15 * errors[1]
    assert ((approximate["lower"] <= expected) & (expected <= approximate["upper"])).mean() > 0.94
    np.testing.assert_array_equal(approximate["distance"], approximate["distance"].values.T)


def test_mean_shifts_match_expanded_draws():
    result = impute_profiles(mask_calls(simulate_profiles(12, 100, 1), 1, 0.1, 0.4))
    completed, tiles = result["completed_alleles"].values, np.zeros((1, 100, 128), np.uint16)
    tiles[0, :, :12] = completed.T
    expanded = [expand_draw(result, draw) for draw in range(result.sizes["draw"])]
    distances = [(x[:, None] != completed).sum(axis=2) for x in (completed, *expanded)]
    allele_draws = draws.AlleleDraws.from_dataset(result)
    actual = quantiles._compute_mean_shifts(allele_draws, tiles, 12, np.arange(3, 9))
    expected = np.mean(distances[1:], axis=0) - distances[0]
    np.testing.assert_allclose(actual, expected[3:9], atol=1e-5)


def test_nearest_pairs_match_stable_sort():
    distance = np.random.default_rng(0).integers(6, size=(30, 30), dtype=np.uint16)
    nearest = np.argsort(distance + 99 * np.eye(30), kind="stable")[:, :4]
    expected = np.zeros((30, 30), bool)
    np.put_along_axis(expected, nearest, True, axis=1)
    actual = quantiles._mark_nearest_pairs(distance, np.arange(30), 4)
    np.testing.assert_array_equal(actual, np.tril(expected | expected.T))


def check_accuracy(alleles, seeds):
    errors, coverage = np.zeros(3), []
    expected, _ = count_differences(alleles)
    for seed in seeds:
        raw, shared = count_differences(masked := mask_calls(alleles, seed))
        result = impute_profiles(masked, seed=seed)
        estimates = result["distance"].values, raw, raw * alleles.shape[1] / shared
        errors += [sum(((x <= t) != (expected <= t)).sum() for t in (4, 7, 10)) for x in estimates]
        is_covered = (result["lower"].values <= expected) & (expected <= result["upper"].values)
        coverage.append(is_covered[result["imputed"].values].mean())
        assert (result["distance"].values >= raw).all()
    assert errors[0] < 0.5 * errors[1] and errors[0] < errors[2]
    assert np.mean(coverage) > 0.93
    return errors


def test_errors_are_under_half_of_pairwise_deletion():
    errors = check_accuracy(simulate_profiles(120, 1000, 3, scenario="coalescent"), range(3))
    assert errors[0] < 0.5 * errors[2]


def test_accuracy_on_real_profiles(data):
    alleles = read_profiles(data / "phylo" / "profiles" / "agona67.profile").values
    check_accuracy(alleles[:, alleles.all(axis=0)], range(3))


def test_result_depends_only_on_seed():
    masked = mask_calls(simulate_profiles(20, 100, 4), 4)
    result = impute_profiles(masked, seed=1)
    xr.testing.assert_identical(result, impute_profiles(masked, seed=1, runner=LocalRunner(3)))
    assert not result["upper"].equals(impute_profiles(masked, seed=2)["upper"])
    assert branch_stability(result, build_tree(result)).sizes["branch"] == 17


def test_only_pairs_with_missing_calls_are_imputed():
    calls = {"ST": [5, 6, 7], "x1": [1, 2, 2], "x2": [1, 1, np.nan], "x3": [0, -1, "LNF"]}
    result = impute_profiles(pd.DataFrame(calls, list("abc")))
    assert result["imputed"].values.tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
    assert result["coverage"].values.tolist() == [1, 1, 0.5]
    assert result["locus"].values.tolist() == ["x1", "x2"] and result.attrs["empty_loci"] == 1
    assert result["distance"].values[0, 1] == 1


def test_groups_without_shared_loci_stay_apart():
    alleles = np.array([[1, 1, 0, 0], [1, 2, 0, 0], [0, 0, 1, 1], [0, 0, 1, 2], [0, 0, 0, 0]])
    result = impute_profiles(alleles)
    assert result["group"].values.tolist() == [0, 0, 1, 1, 2]
    assert result["unplaced"].values.tolist() == [False] * 4 + [True]
    assert np.isnan(result["distance"].values[0, 2:]).all()
    assert not result["imputed"].values[0, 2:].any()
    joined = impute_profiles(alleles, join_groups=True)
    assert joined["distance"].notnull().all() and joined["imputed"].values[0, 1:].all()


@pytest.mark.parametrize("alleles", [[[1, 0]], [[1, 0], [1, 1]], [[1], [0], [2]], [[1, 1], [1, 1]]])
def test_tiny_tables(alleles):
    assert (impute_profiles(np.array(alleles))["distance"].values.diagonal() == 0).all()


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        (np.zeros((3, 4)), "no call"),
        (np.zeros((1, 4)), "no call"),
        (np.eye(3), "no two of the 3 isolates"),
        (np.array([[1, 1], [2, 1.5], [1, 1]]), "'1.5' is neither an allele number"),
        (pd.DataFrame([[1], [2]], ["a", "a"]), "isolates are repeated"),
        (np.ones((1, 65_001)), "exceed the limit"),
        ("alleles.tsv", "a DataFrame"),
    ],
)
def test_invalid_profiles(profiles, message):
    with pytest.raises(InputError, match=message):
        impute_profiles(profiles)
