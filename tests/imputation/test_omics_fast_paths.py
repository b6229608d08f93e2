"""The faster forms of omics computations, against their reference implementations."""

import numpy as np
import pandas as pd
import pytest
from samples import simulate_low_rank_layer
from scipy.ndimage import uniform_filter1d

from gapmend.imputation.execution import SERIAL
from gapmend.imputation.omics.auto.predictors import PredictorSet
from gapmend.imputation.omics.auto.prior_network import find_links
from gapmend.imputation.omics.auto.quantised_products import QuantisedRows
from gapmend.imputation.omics.auto.standardisation import StandardisedLayer, compute_moving_average
from gapmend.imputation.omics.neighbours import NO_NEIGHBOUR, select_top_k
from gapmend.imputation.omics.published.bases import bpca, gaussian
from gapmend.imputation.omics.published.within_layer import WithinLayerModel
from gapmend.imputation.omics.row_statistics import split_rows, standardise_rows


@pytest.mark.parametrize(("base", "rank", "tolerance"), [("bpca", 169, 1e-4), ("svd", 3, 1e-9)])
def test_wide_layer_matches_dense_computation(monkeypatch, base, rank, tolerance):
    values, model = simulate_low_rank_layer(15, 170)[1].values, WithinLayerModel(base, rank)
    assert gaussian.is_wide(values)
    actual = model.impute_layer("layer", values, SERIAL)
    for module in (bpca, gaussian):
        monkeypatch.setattr(module, "is_wide", lambda values: False)
    np.testing.assert_allclose(actual, model.impute_layer("layer", values, SERIAL), atol=tolerance)


@pytest.mark.parametrize(("size", "width"), [(1, 25), (7, 25), (300, 25), (300, 30)])
def test_moving_average_matches_scipy(size, width):
    values = np.random.default_rng(0).normal(size=size)
    expected = uniform_filter1d(values, width)
    np.testing.assert_allclose(compute_moving_average(values, width), expected, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 2), (16, 7), (1_001, 106), (35, 5_001)])
def test_quantised_products_match_float_products(shape):
    rows = standardise_rows(np.random.default_rng(0).normal(size=shape))[0].astype(np.float32)
    actual = QuantisedRows.from_rows(rows).estimate_correlations(-rows[:7])
    np.testing.assert_allclose(actual[:, : len(rows)], np.abs(rows[:7] @ rows.T), atol=1e-4)
    assert np.isneginf(actual[:, len(rows) :]).all()


@pytest.mark.parametrize("sample_count", [12, 200])
def test_low_rank_estimates_match_matrix_iteration(sample_count):
    values = simulate_low_rank_layer(150, sample_count)[1].values
    table = StandardisedLayer.from_values(values, pd.RangeIndex(sample_count))
    pool, z = PredictorSet.from_layers("x", {"x": table}, {"x": 1.0}, {}), table.z
    slopes = len(z) * pool.loadings * pool.eigenvalues / (pool.eigenvalues + 0.4)
    for _ in range(4):
        z = np.where(table.observed, z, slopes @ pool.loadings.T @ z)
    np.testing.assert_allclose(pool.impute_low_rank(~table.observed), z, atol=1e-3)


@pytest.mark.parametrize(("row_count", "expected"), [(0, 1), (70, 2), (4_096, 4), (4_097, 8)])
def test_task_count_is_multiple_unless_tasks_are_small(row_count, expected):
    assert len(split_rows(np.arange(row_count), 4)) == expected


@pytest.mark.parametrize("level_count", [1, 50, 10**6])
def test_top_k_of_long_rows_matches_full_sort(level_count):
    scores = np.random.default_rng(0).integers(level_count, size=(3, 20_003)).astype(np.float32)
    scores[1, -1], scores[2, 20:] = level_count, -np.inf
    expected = np.argsort(-scores, kind="stable")[:, :31]
    expected[2, 20:] = NO_NEIGHBOUR
    np.testing.assert_array_equal(select_top_k(scores, 31).rows, expected)


def test_layers_are_linked_by_name_and_by_targets_in_both_directions():
    names = {"mirna": ["miR-1", "miR-2"], "mrna": ["A", "B", "C"], "protein": ["c", "a"]}
    features = {layer: pd.Index(labels) for layer, labels in names.items()}
    links = find_links(features, None, pd.DataFrame([["miR-2", "A"]]), True).by_layer
    actual = {
        (layer, source): [np.argwhere(x.toarray()).tolist() for x in matrices]
        for layer, by_source in links.items()
        for source, matrices in by_source.items()
        if matrices
    }
    assert actual == {
        ("mirna", "mrna"): [[[1, 0]]],
        ("mirna", "protein"): [[[1, 1]]],
        ("mrna", "mirna"): [[[0, 1]]],
        ("mrna", "protein"): [[[0, 1], [2, 0]]],
        ("protein", "mirna"): [[[1, 1]]],
        ("protein", "mrna"): [[[0, 2], [1, 0]]],
    }


@pytest.mark.parametrize("base", ["bpca", "svd"])
@pytest.mark.parametrize(("feature_count", "rank"), [(1, 1), (2, 0), (9, 0), (9, 2)])
def test_wide_layer_without_noise_gets_finite_values(base, feature_count, rank):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(feature_count, rank)) @ rng.normal(size=(rank, 170))
    values[rng.random(values.shape) < np.linspace(0.1, 0.95, feature_count)[:, None]] = np.nan
    assert np.isfinite(WithinLayerModel(base, 30).impute_layer("layer", values, SERIAL)).all()
