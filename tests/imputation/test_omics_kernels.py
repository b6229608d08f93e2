"""The kernels of the published omics methods, against reference implementations."""

from unittest import mock

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from samples import simulate_low_rank_layer
from scipy.sparse import csr_array

from gapmend.imputation.execution import SERIAL
from gapmend.imputation.omics import neighbours, row_statistics, simplex_weights
from gapmend.imputation.omics.published.bases import bpca, gaussian, lls, regression, svd
from gapmend.imputation.omics.published.within_layer import WithinLayerModel

seeds = st.integers(0, 9999)


def impute_with_base(base, parameter, values, links=None):
    return WithinLayerModel(base, parameter, links).impute_layer("layer", values, SERIAL)


def regress_reference(target, predictors, ridge=0.0):
    is_observed = ~np.isnan(target)
    centred = predictors - predictors[:, is_observed].mean(axis=1, keepdims=True)
    gram = centred[:, is_observed] @ centred[:, is_observed].T + ridge * np.eye(len(predictors))
    slopes = np.linalg.solve(gram, centred[:, is_observed] @ target[is_observed])
    return np.where(is_observed, target, target[is_observed].mean() + slopes @ centred)


def clip_to_range(expected, values):
    return np.clip(expected, np.nanmin(values), np.nanmax(values))


@given(seed=seeds, width=st.integers(1, 300), count=st.integers(1, 40))
def test_find_neighbours_matches_full_sort(seed, width, count):
    scores = np.random.default_rng(seed).integers(50, size=(3, width)).astype(np.float32)
    actual = neighbours.find_neighbours(scores, count, np.ones((1, width), bool))
    expected = np.argsort(-scores, kind="stable")[:, :count]
    np.testing.assert_array_equal(actual.scores, np.take_along_axis(scores, expected, 1))
    np.testing.assert_array_equal(actual.rows, expected)


@given(seed=seeds, count=st.integers(1, 25))
def test_regression_matches_normal_equations(seed, count):
    rng = np.random.default_rng(seed)
    predictors, target = rng.normal(size=(30, 12)), rng.normal(size=12)
    target[rng.permutation(12)[:3]] = np.nan
    index = rng.permutation(30)[:count]
    actual = regression.regress_rows(
        target[None], predictors, np.append(-1, index)[None], ridge=0.1
    )
    np.testing.assert_allclose(
        actual[0], regress_reference(target, predictors[index], 0.1), atol=1e-8
    )


@given(seed=seeds, is_wide=st.booleans(), rank=st.integers(0, 8))
def test_conditional_means_match_covariance_formula(seed, is_wide, rank):
    rng = np.random.default_rng(seed)
    vectors, signal = np.linalg.qr(rng.normal(size=(8, 8)))[0][:, :rank], rng.exponential(9, rank)
    covariance = np.eye(8) + vectors * signal @ vectors.T
    is_missing = rng.permutation(8) < rng.integers(1, 8)
    row = np.where(is_missing, np.nan, rng.normal(size=8))
    with mock.patch.object(gaussian, "is_wide", return_value=is_wide):
        imputed, covariance_sum = gaussian.impute_conditional_means(
            row[None], gaussian.compute_axes(vectors, signal)
        )
    gain = covariance[is_missing][:, ~is_missing] @ np.linalg.inv(
        covariance[~is_missing][:, ~is_missing]
    )
    np.testing.assert_allclose(imputed[0, is_missing], gain @ row[~is_missing], atol=1e-9)
    expected_covariance = (
        covariance[is_missing][:, is_missing] - gain @ covariance[~is_missing][:, is_missing]
    )
    actual_covariance = covariance_sum @ np.eye(8)
    np.testing.assert_allclose(
        actual_covariance[is_missing][:, is_missing], expected_covariance, atol=1e-9
    )


@given(seed=seeds, shrinkage=st.sampled_from([0.01, 1.0]))
def test_simplex_weights_match_scipy(seed, shrinkage):
    rng = np.random.default_rng(seed)
    errors, centre = rng.normal(size=(6, 4)) + rng.normal(size=4), rng.dirichlet(np.ones(6))
    products = errors @ errors.T
    penalty = shrinkage * centre @ products @ centre

    def compute_cost(w):
        return w @ products @ w + penalty * np.sum((w - centre) ** 2)

    total = scipy.optimize.LinearConstraint(np.ones(6), 1, 1)
    reference = scipy.optimize.minimize(
        compute_cost, centre, bounds=[(0, 1)] * 6, constraints=total, tol=1e-12
    )
    (actual,) = simplex_weights.fit_simplex_weights(products[None], centre, shrinkage)
    assert actual.min() >= 0
    assert actual.sum() == pytest.approx(1)
    assert compute_cost(actual) <= reference.fun * (1 + 1e-4)


@given(seed=seeds, missing=st.floats(0, 0.95))
def test_holdout_masks_tenth_of_row_and_retains_two_values(seed, missing):
    values = simulate_low_rank_layer(10, 40, missing, seed)[1].values
    observed_counts = row_statistics.count_observed(values)
    masked_counts = observed_counts - row_statistics.count_observed(
        row_statistics.mask_random_holdout(values, np.random.default_rng(seed))
    )
    assert masked_counts.tolist() == [
        max(1, round(n / 10)) if n > 2 else 0 for n in observed_counts
    ]


def test_knn_matches_reference():
    values = simulate_low_rank_layer(28, 12)[1].values  # so few that all are candidates
    expected = values.copy()
    for i, s in np.argwhere(np.isnan(values)):
        candidates = np.flatnonzero(~np.isnan(values[:, s]))
        distance = np.sqrt(np.nanmean((values[candidates] - values[i]) ** 2, axis=1))
        nearest = np.argsort(distance)[:15]
        expected[i, s] = np.average(values[candidates[nearest], s], weights=1 / distance[nearest])
    np.testing.assert_allclose(impute_with_base("knn", 15, values), expected)


def make_masked_layer():
    complete = simulate_low_rank_layer(40, 20)[0].values
    return np.where(np.random.default_rng(0).random((40, 20)).argsort() < 2, np.nan, complete)


def test_lls_initial_estimate_includes_sample_effect():
    values = np.outer(np.arange(1.0, 31), np.arange(21)) + 100
    values[4, 0] = np.nan
    assert row_statistics.impute_row_means(values)[4, 0] > 150
    assert lls.initialise_values(values)[4, 0] == pytest.approx(100, abs=7)


def test_lls_matches_reference():
    values = make_masked_layer()
    initial = lls.initialise_values(values)
    correlations = np.abs(np.corrcoef(initial)) - np.eye(40)
    expected = [
        regress_reference(values[i], initial[np.argsort(-correlations[i])[:4]]) for i in range(40)
    ]
    np.testing.assert_allclose(
        impute_with_base("lls", 4, values), clip_to_range(expected, values), atol=1e-3
    )


def test_lls_uses_only_correlated_prior_links():
    values = make_masked_layer()
    initial = lls.initialise_values(values)
    correlations = np.abs(np.corrcoef(initial)[0])
    ranked = np.argsort(-correlations)
    correlated, uncorrelated = ranked[8], ranked[-1]
    assert correlations[correlated] > 0.47 > correlations[uncorrelated]  # p = 0.05 at 18 samples
    links = csr_array(([True, True], ([0, 0], [correlated, uncorrelated])), shape=(40, 40))
    expected = regress_reference(values[0], initial[[correlated, ranked[1]]])
    np.testing.assert_allclose(impute_with_base("lls", 2, values, links)[0], expected, atol=1e-3)


def test_ills_matches_reference():
    values = make_masked_layer()
    imputed = row_statistics.impute_row_means(values)
    for _ in range(3):
        z = row_statistics.standardise_rows(imputed)[0]
        distance = np.sqrt(np.abs(1 - np.abs(z @ z.T)))
        nearest = (distance <= 0.8 * distance.mean(axis=1, keepdims=True)) & ~np.eye(40, dtype=bool)
        imputed = np.array([regress_reference(values[i], z[nearest[i]], 0.3) for i in range(40)])
    np.testing.assert_allclose(
        impute_with_base("ills", 0.8, values), clip_to_range(imputed, values), atol=1e-4
    )


def test_svd_matches_iterated_regression(monkeypatch):
    monkeypatch.setattr(svd, "_TOLERANCE", 1e-9)
    values = make_masked_layer()
    mean = row_statistics.compute_row_means(values)
    imputed = np.nan_to_num(values - mean)
    for _ in range(30):
        eigengenes = np.linalg.svd(imputed)[2][:3]
        for row, is_missing in zip(imputed, np.isnan(values), strict=True):
            design = eigengenes[:, ~is_missing]
            slopes = np.linalg.solve(
                design @ design.T + 0.01 * np.eye(3), design @ row[~is_missing]
            )
            row[is_missing] = slopes @ eigengenes[:, is_missing]
    np.testing.assert_allclose(
        impute_with_base("svd", 3, values), clip_to_range(imputed + mean, values), atol=1e-6
    )


def test_relevance_matches_full_matrix_updates():
    data = simulate_low_rank_layer(60, 10)[0].values
    scatter = np.cov(data.T, bias=True)
    values, vectors = np.linalg.eigh(scatter)
    w, tau, sigma = vectors[:, 1:] * np.sqrt(values[1:]), 1 / values[5], np.eye(9)
    for _ in range(100):
        alpha = 10 / (tau * np.diag(w.T @ w) + np.diag(sigma))
        posterior = np.linalg.inv(np.eye(9) + tau * w.T @ w + sigma)
        t = tau * scatter @ w @ posterior
        inverse = np.linalg.inv(posterior + tau * t.T @ w @ posterior + np.diag(alpha) / 60)
        w, sigma = t @ inverse, inverse * 10 / 60
        tau = 10 / (np.trace(scatter) - np.trace(t.T @ w))
    (signal,), (noise,) = bpca.estimate_relevance(values[None], (60, 10), 9)
    assert noise == pytest.approx(1 / tau)
    np.testing.assert_allclose(signal[1:], tau * np.diag(w.T @ w) / (1 + np.diag(sigma)), atol=1e-6)
    assert np.count_nonzero(signal > 1) == 4  # three factors, and the features' means
