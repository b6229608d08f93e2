"""Alignments whose distances are computed by tile, and the clusters of sharded results."""

import pickle

import numpy as np
import pytest
import xarray as xr
from profile_simulation import count_wrong_pairs, find_single_linkage

from gapmend.imputation import (
    InputError,
    impute_alignment,
    registry,
    sequence_distances,
    simulate_supermatrix,
)
from gapmend.imputation.execution import LocalRunner
from gapmend.imputation.phylo.alignments import pair_selection, sharded
from gapmend.imputation.phylo.alignments.sharded import (
    build_pair_estimator,
    impute_large_alignment,
    is_sharded_alignment,
)
from gapmend.imputation.phylo.clusters import compute_clusters, consensus
from gapmend.imputation.phylo.sharded.impute import impute_pairs
from gapmend.imputation.schema import PAIR, MissingReason


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    limits = {"_NEAREST_COUNT": 4, "_DISTANT_COUNT": 4, "_BATCH_ROWS": 7, "_MIN_TASK_PAIRS": 600}
    for name, value in limits.items():
        monkeypatch.setattr(pair_selection, name, value)
    monkeypatch.setattr("gapmend.imputation.phylo.alignments.tiles._TILE_COLUMNS", 32)


def simulate_gene(count=50, sites=180):
    return simulate_supermatrix(count, genes=1, sites=sites).alignment.drop_vars("gene")


def compute_square(result):
    indices = np.arange(result.sizes["taxon"])
    return pickle.loads(pickle.dumps(build_pair_estimator(result))).compute_tile(indices, indices)


@pytest.mark.parametrize(
    ("alphabet", "options"),
    [
        ("dna", {}),
        ("dna", {"model": "paralinear"}),
        ("dna", {"model": "k80", "constant_sites": 1000}),
        ("protein", {"model": "lg"}),
    ],
)
def test_tiles_and_counts_equal_the_pairwise_matrix(alphabet, options):
    alignment = simulate_gene().assign_attrs(alphabet=alphabet)
    alignment.values[0, 80:] = alignment.values[1, :100] = b"-"
    alignment.values[3:6] = alignment.values[2]
    expected = sequence_distances(alignment, **options)
    result = impute_large_alignment(alignment, **options)
    square, is_missing = compute_square(result), np.isnan(expected.values)
    assert is_missing.any()
    assert result.sizes["pair"] <= 50 * 9
    np.testing.assert_array_equal(square.imputed, is_missing)
    np.testing.assert_array_equal(square.reason, expected["reason"])
    np.testing.assert_allclose(square.distance[~is_missing], expected.values[~is_missing], 1e-9)
    np.testing.assert_array_equal(result["observed_count"], expected.count("taxon_b") - 1)
    reasons = expected["reason"].values[np.tril_indices(50, -1)]
    assert result["missing_pairs"].values.tolist() == np.bincount(reasons, None, 6).tolist()
    sites = sharded.restore_tiles(result).count_sites(np.arange(50), np.arange(50))
    np.testing.assert_array_equal(sites, expected["sites"])
    assert result.attrs["units"] == expected.attrs["units"]


def test_nearest_distinct_sequences_are_listed_at_any_thread_count():
    alignment = simulate_gene()
    alignment.values[20:] = alignment.values[0]
    result = impute_large_alignment(alignment)
    xr.testing.assert_identical(result, impute_large_alignment(alignment, runner=LocalRunner(3)))
    assert not result["group"].any()
    listed = np.full((50, 50), np.inf)
    first, second = result["pair_taxon"].values, result["pair_taxon_b"].values
    listed[first, second] = listed[second, first] = result["pair_distance"].values
    expected = np.sort(sequence_distances(alignment).values[:20, :20])[:, 1:5]
    np.testing.assert_allclose(np.sort(listed[:20, :20])[:, :4], expected)
    assert not listed[20:, 0].any()


def test_only_link_between_two_sets_is_found(monkeypatch):
    monkeypatch.setattr(pair_selection, "_DISTANT_COUNT", 0)
    alignment = simulate_gene(20, sites=190)
    alignment.values[:10, 110:] = alignment.values[10:, :80] = b"-"
    alignment.values[1:10, 80:] = alignment.values[11:, :110] = b"-"
    alignment.values[0, 80:110], alignment.values[10, 80:110] = b"A", b"C"
    result = impute_large_alignment(alignment, model="p", keep_outliers=True, constant_sites=0)
    assert result["pair_distance"].max() == 1
    assert not result["group"].any()


@pytest.mark.parametrize("protein_genes", [[], [2]])
def test_gene_rates_correct_pairs_with_missing_genes(protein_genes):
    options = {"genes": 3, "sites": 600, "seed": 1}
    complete = simulate_supermatrix(30, **options)
    alignment = simulate_supermatrix(30, absent=0.4, **options).alignment
    alignment["is_protein"] = "site", np.isin(alignment["gene"], protein_genes)
    result = impute_large_alignment(alignment)
    rates = alignment["rate"].values[::600]
    np.testing.assert_allclose(result["gene_rate"], rates / rates.mean(), rtol=0.2)
    errors = [
        x - complete.distance.values
        for x in (
            compute_square(result).distance,
            sequence_distances(alignment.drop_vars("is_protein")).values,
        )
    ]
    corrected, concatenated = np.abs(errors)[:, np.isfinite(errors[1])].mean(axis=1)
    assert corrected < 0.7 * concatenated


def test_reversed_sequence_is_masked_and_unplaced():
    alignment = simulate_gene(sites=600)
    complement = alignment.values[7].tobytes().translate(bytes.maketrans(b"ACGT", b"TGCA"))
    alignment.values[7] = np.frombuffer(complement[::-1], "S1")
    result = impute_large_alignment(alignment)
    assert (
        np.flatnonzero(result["masked"]).tolist()
        == np.flatnonzero(result["unplaced"]).tolist()
        == [7]
    )
    assert compute_square(result).reason[7, 0] == MissingReason.TOO_FEW_SITES


def test_path_depends_on_size_and_options(monkeypatch):
    gene, genes = simulate_gene(12), simulate_supermatrix(12).alignment
    assert not is_sharded_alignment(gene)
    monkeypatch.setattr(sharded, "MIN_SHARDED_SEQUENCES", 12)
    assert is_sharded_alignment(gene)
    assert not is_sharded_alignment(genes)
    assert not is_sharded_alignment(gene, "lasso")
    assert not is_sharded_alignment(gene, needs_matrix=True)
    monkeypatch.setattr(registry, "MAX_TAXA", 11)
    assert is_sharded_alignment(genes, needs_matrix=True)
    with pytest.raises(InputError, match="only the method auto"):
        is_sharded_alignment(gene, "lasso")
    with pytest.raises(InputError, match="use impute_large_alignment"):
        impute_alignment(gene)


def test_alignment_clusters_need_pairs_beyond_the_nearest(monkeypatch):
    monkeypatch.setattr(pair_selection, "_DISTANT_COUNT", 1)
    alignment, thresholds = simulate_gene(80), [0.05, 0.1, 0.15, 0.2, 0.25]
    result, distance = impute_large_alignment(alignment), sequence_distances(alignment).values
    expected = [find_single_linkage(distance, x) for x in thresholds]

    def count_errors():
        return sum(
            map(count_wrong_pairs, compute_clusters(result, thresholds)["cluster"].values, expected)
        )

    assert count_errors() == 0
    monkeypatch.setattr(pair_selection, "_NEAREST_COUNT", 80)  # No list counts as truncated.
    assert count_errors() > 0


def test_sparse_clusters_match_those_of_the_square_result():
    distance = simulate_supermatrix(80, genes=1, sites=2000).distance.values
    is_missing = np.triu(np.random.default_rng(0).random(distance.shape) < 0.7, 1)
    result = impute_pairs(np.where(is_missing | is_missing.T, np.nan, distance))
    variables = {name: (PAIR, x) for name, x in compute_square(result)._asdict().items()}
    square = xr.Dataset(variables, {"taxon": result["taxon"]})
    actual, expected = (compute_clusters(x, [0.03, 0.08, 0.15]) for x in (result, square))
    assert (expected["probability"] < 0.9).any()
    assert np.abs(actual["probability"] - expected["probability"]).mean() < 0.02
    assert (actual["size"] == expected["size"]).mean() > 0.9
    assert actual.attrs == expected.attrs


def test_pivots_give_nearly_the_loss_of_the_search(monkeypatch):
    rng = np.random.default_rng(0)
    is_linked = rng.random((40, 150)) < rng.beta(1.5, 0.4, 150)
    draws = (~is_linked).cumsum(axis=1)  # Each taxon may be linked to the previous one.
    searched = consensus.minimise_pair_loss(draws)
    monkeypatch.setattr(consensus, "_MAX_SEARCHED_UNITS", 0)
    partitions = consensus.minimise_pair_loss(draws), searched
    actual, expected = (sum(count_wrong_pairs(x, y) for y in draws) for x in partitions)
    assert actual < 1.1 * expected
