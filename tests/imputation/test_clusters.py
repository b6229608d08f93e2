"""Single-linkage clusters and the probabilities of their assignments."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from profile_simulation import (
    count_differences,
    count_wrong_pairs,
    find_correct_assignments,
    find_single_linkage,
    mask_calls,
    simulate_profiles,
)

from gapmend.imputation import InputError, impute_alignment, impute_distances, simulate_supermatrix
from gapmend.imputation.phylo.alignments.sharded import impute_large_alignment
from gapmend.imputation.phylo.clusters import compute_clusters
from gapmend.imputation.phylo.clusters.consensus import minimise_pair_loss
from gapmend.imputation.phylo.profiles import draws
from gapmend.imputation.phylo.profiles.impute import impute_profiles
from gapmend.imputation.phylo.sharded.impute import impute_pairs
from gapmend.imputation.schema import PAIR
from gapmend.pipelines.reporting.phylo.clusters import describe_cluster_method, summarise_clusters
from gapmend.pipelines.reporting.phylo.profiles import describe_profile_method, summarise_profiles
from gapmend.pipelines.reporting.results import to_table


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    monkeypatch.setattr(draws, "_MAX_SWEEPS", 15)


@pytest.mark.parametrize("threshold", [0, 3, 7.5, 1000])
def test_complete_matrix_gives_single_linkage(threshold):
    distance, _ = count_differences(simulate_profiles(40, 200, 0))
    clusters = compute_clusters(impute_distances(distance), threshold).isel(threshold=0)
    labels = clusters["cluster"].values
    assert count_wrong_pairs(labels, find_single_linkage(distance, threshold)) == 0
    assert (clusters["probability"] == 1).all()
    assert (np.diff(np.bincount(labels)[1:]) <= 0).all()
    np.testing.assert_array_equal(clusters["size"], np.bincount(labels)[labels])


def test_names_do_not_depend_on_taxon_order():
    matrix = pd.DataFrame(count_differences(simulate_profiles(20, 200, 1))[0])
    first, second = (compute_clusters(impute_distances(x), [4]) for x in (matrix, matrix[::-1]))
    xr.testing.assert_equal(first, second.sel(taxon=first["taxon"]))


def test_threshold_is_inclusive_despite_rounding():
    result = impute_distances([[0, 0.1 + 0.2], [0.1 + 0.2, 0]])
    assert compute_clusters(result, [0.3, 0.2999])["size"].values.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(("threshold", "size", "probability"), [(5, None, 0.5), (7, 2, 0.975)])
def test_probability_follows_interval(threshold, size, probability):
    pair = np.array([[0.0, 1], [1, 0]])
    variables = {"lower": 4 * pair, "distance": 5 * pair, "upper": 7 * pair, "imputed": pair > 0}
    result = xr.Dataset({x: (PAIR, y) for x, y in variables.items()}, {"taxon": ["a", "b"]})
    clusters = compute_clusters(result, threshold)
    assert clusters["probability"].values == pytest.approx(probability, abs=0.1 - 0.08 * bool(size))
    assert size is None or (clusters["size"] == size).all()


def test_separate_groups_are_never_linked():
    matrix = np.kron([[1, np.nan], [np.nan, 1]], [[0, 1], [1, 0]])
    assert compute_clusters(impute_distances(matrix), 99)["cluster"].values.tolist() == [
        [1, 1, 2, 2]
    ]
    joined = compute_clusters(impute_distances(matrix, join_groups=True), 1.2)
    assert (joined["probability"] < 1).all()


def test_method_without_intervals_is_flagged():
    result = impute_distances([[0, 2, np.nan], [2, 0, 6], [np.nan, 6, 0]], "lasso")
    clusters = compute_clusters(result, [2, 5.5])
    assert (clusters["probability"][0] == 1).all() and clusters["probability"][1, 2] < 1
    assert "not calibrated" in summarise_clusters(clusters).warnings[0]


def test_alignment_result_is_accepted():
    result = impute_alignment(simulate_supermatrix(6).alignment)
    threshold = float(result["distance"].median())
    labels = compute_clusters(result, threshold)["cluster"].values[0]
    assert count_wrong_pairs(labels, find_single_linkage(result["distance"].values, threshold)) == 0


@pytest.mark.parametrize("constant_sites", [None, 100_000])
def test_alignment_thresholds_count_substitutions(constant_sites):
    sequences = {"a": "A" * 40, "b": "C" * 5 + "A" * 35, "c": "A" * 5 + "G" * 35}
    result = impute_alignment(sequences, constant_sites=constant_sites)
    assert compute_clusters(result, [4, 5, 34, 35])["size"].values[:, 0].tolist() == [1, 2, 2, 3]


def test_duplicates_in_a_supermatrix_are_linked_at_zero():
    alignment = simulate_supermatrix(8, absent=0.2).alignment[[*range(8), 0, 0]]
    result = impute_alignment(alignment.assign_coords(taxon=list("abcdefghij")))
    assert compute_clusters(result, 0)["size"].values.tolist() == [[3, *[1] * 7, 3, 3]]


def test_nearly_empty_isolates_are_unassigned_and_link_no_others():
    calls = np.array([[1] * 40, [1] * 40, [1] * 32 + [2] * 8, [1] + [0] * 39, [0] * 40])
    clusters = compute_clusters(impute_profiles(pd.DataFrame(calls, list("abcde"))), 6)
    assert clusters["cluster"].values.tolist() == [[1, 1, 2, 0, 0]]
    np.testing.assert_array_equal(clusters["probability"], [[1, 1, 1, np.nan, np.nan]])
    assert "'d', 'e'" in summarise_clusters(clusters).warnings[0]


@pytest.mark.parametrize("seed", range(5))
def test_partition_is_no_worse_than_any_draw_or_single_move(seed):
    rng = np.random.default_rng(seed)
    partitions = np.where(
        rng.random((15, 9)) < 0.5, np.arange(9) // 4, rng.integers(9, size=(15, 9))
    )
    labels = minimise_pair_loss(partitions)
    moves = [np.where(np.arange(9) == i, x, labels) for i in range(9) for x in range(10)]
    losses = [
        sum(count_wrong_pairs(x, y) for y in partitions) for x in (labels, *partitions, *moves)
    ]
    assert losses[0] == min(losses)


def test_profile_clusters_are_accurate_nested_and_calibrated():
    errors, stated, correct = np.zeros(2), [], []
    for seed in range(4):
        alleles = simulate_profiles(100, 800, seed, scenario="coalescent")
        masked = mask_calls(alleles, seed)
        clusters = compute_clusters(impute_profiles(masked), [2, 4, 7])
        expected, raw = count_differences(alleles)[0], count_differences(masked)[0]
        for threshold, labels in zip([2, 4, 7], clusters["cluster"].values, strict=True):
            truth = find_single_linkage(expected, threshold)
            errors += [
                count_wrong_pairs(x, truth) for x in (labels, find_single_linkage(raw, threshold))
            ]
            correct += find_correct_assignments(labels, truth).tolist()
        stated += clusters["probability"].values.ravel().tolist()
        table = clusters["cluster"].to_pandas().T
        assert (table.groupby(2)[7].nunique() == 1).all()
    stated, correct = np.array(stated), np.array(correct)
    assert errors[0] < 0.5 * errors[1]
    assert (stated < 0.9).sum() > 50
    for mask, tolerance in ((stated < 0.9, 0.12), (stated >= 0.9, 0.02)):
        assert correct[mask].mean() == pytest.approx(stated[mask].mean(), abs=tolerance)


def test_summaries_describe_profiles_and_clusters():
    calls = [[1, 1, 1, 1, 0], [1, 1, 1, 1, 0], [2, 2, 0, 0, 0]]
    result = impute_profiles(pd.DataFrame(calls, list("abc")))
    report = summarise_profiles(result) + summarise_clusters(compute_clusters(result, [1]))
    assert report.summary["profiles"]["sparse_isolates"] == ["c"]
    assert "1 locus with no call" in report.warnings[0]
    assert report.summary["clusters"] == [
        {"threshold": 1, "clusters": 1, "singletons": 1, "largest": 2, "uncertain": 0}
    ]
    rows = [["a", 1, 1, 2, 1], ["b", 1, 1, 2, 1], ["c", 1, 2, 1, 1]]
    assert to_table(report.groups["clusters"]).values.tolist() == rows
    assert "among 4 loci" in describe_profile_method(report.summary)[0]
    assert "at most 1," in describe_cluster_method(report.summary | {"imputed_pairs": 2})[0]


@pytest.mark.parametrize("thresholds", [[], [-1], [np.nan], [np.inf], ["x"], None, range(101)])
def test_invalid_thresholds(thresholds):
    with pytest.raises(InputError, match="thresholds"):
        compute_clusters(impute_distances([[0, 1], [1, 0]]), thresholds)


def build_censored_matrix(positions, cutoff):
    distance = np.abs(np.subtract.outer(positions, positions))
    matrix = pd.DataFrame(np.where(distance > cutoff, np.inf, distance))
    matrix.attrs["cutoff"] = cutoff
    return matrix


@pytest.mark.parametrize("impute", [impute_distances, impute_pairs])
@pytest.mark.parametrize("join_groups", [False, True])
def test_censored_pairs_are_not_linked_up_to_the_cutoff(impute, join_groups):
    positions = np.random.default_rng(0).random(40).cumsum()
    matrix = build_censored_matrix(positions + 3 * (np.arange(40) >= 30), 2)
    thresholds = [0.3, 0.6, 0.9, 2]
    clusters = compute_clusters(impute(matrix, join_groups=join_groups), thresholds)
    for threshold, labels in zip(thresholds, clusters["cluster"].values, strict=True):
        assert count_wrong_pairs(labels, find_single_linkage(matrix.values, threshold)) == 0
    assert (clusters["probability"] == 1).all()


def test_censored_pairs_are_not_linked_by_a_method_without_intervals():
    matrix = build_censored_matrix([0, 1, 4, 5], 2)
    clusters = compute_clusters(impute_distances(matrix, "lasso", join_groups=True), [2, 99])
    assert clusters["size"].values.tolist() == [[2] * 4, [4] * 4]
    assert (clusters["probability"] == 1).all()


@pytest.mark.parametrize("impute", [impute_distances, impute_pairs])
@pytest.mark.parametrize("far_count", [3, 12])  # The most frequent missing reason is unlisted.
def test_taxon_with_only_censored_pairs_is_a_singleton(impute, far_count):
    matrix = build_censored_matrix(np.r_[np.linspace(0, 1, 20), 9 * np.arange(1, far_count + 1)], 2)
    matrix.iloc[21:23, :20] = matrix.iloc[:20, 21:23] = np.nan
    clusters = compute_clusters(impute(matrix), [2, 3])
    assert clusters["size"].values[:, 19:22].tolist() == [[20, 1, 0], [20, 0, 0]]
    np.testing.assert_array_equal(clusters["probability"][:, 20], [1, np.nan])
    unassigned, censored = summarise_clusters(clusters).warnings
    assert unassigned.endswith("others: '21', '22'.")
    assert censored.startswith("Thresholds of 3 or more") and "'20'" in censored


@pytest.mark.parametrize("impute", [impute_alignment, impute_large_alignment])
def test_saturated_sequence_is_a_singleton(impute):
    sequences = {x: x * 4 + "ACGT" * 30 for x in "ACG"} | {"far": "TTTT" + "CATG" * 30}
    assert compute_clusters(impute(sequences), 0.01)["size"].values.tolist() == [[1, 1, 1, 1]]
