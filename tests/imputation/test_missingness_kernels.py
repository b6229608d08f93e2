"""The selection model's components, against sampling or a reference implementation."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import beta, gamma, norm

from gapmend.imputation.omics.auto.base_learners import compute_predictor_support
from gapmend.imputation.omics.auto.missingness import sample_groups
from gapmend.imputation.omics.auto.missingness.cells import MissingCells
from gapmend.imputation.omics.auto.missingness.censoring import (
    Normal,
    Selection,
    Truncation,
    compute_floored_moments,
    fit_censored_posterior,
    truncate_normal,
)
from gapmend.imputation.omics.auto.missingness.detection_curve import fit_detection_curve
from gapmend.imputation.omics.auto.missingness.feature_limits import compute_count_evidence
from gapmend.imputation.omics.auto.missingness.mixture import Component, Mixture


def test_detection_curve_fit_recovers_parameters():
    rng = np.random.default_rng(0)
    values, limits = rng.normal(25, 2, (5000, 1)) + rng.normal(0, 0.1, (5000, 3)), [23, 23.5, 24]
    missing = rng.random(values.shape) < 0.1 + 0.9 * expit((limits - values) / 0.5)
    curve = None
    for _ in range(2):
        curve = fit_detection_curve(Normal(values, 0 * values), missing, 1 + 0 * values, curve)
    np.testing.assert_allclose([*curve.limits, curve.width], [*limits, 0.5], atol=0.1)
    np.testing.assert_allclose(curve.random_rates, 0.1, atol=0.02)


@pytest.mark.parametrize(("width", "tolerance"), [(0.0, 0.01), (0.1, 0.01), (1.0, 0.05)])
def test_censored_normal_matches_sampling(width, tolerance):
    values = np.random.default_rng(0).normal(0.5, 1.2, 400_000)
    weights = expit((-0.5 - values) / max(width, 1e-9))
    prior = Normal(np.array([0.5]), np.array([1.44]))
    probability, (mean, variance) = truncate_normal(prior, np.array([-0.5]), np.array([width]))
    assert probability[0] == pytest.approx(weights.mean(), abs=0.01)
    assert mean[0] == pytest.approx(np.average(values, weights=weights), abs=tolerance)
    assert 0.97 * np.cov(values, aweights=weights) < variance[0] < 1.44


def test_censored_posterior_matches_joint_sampling():
    rng, zeros = np.random.default_rng(0), np.zeros(4)
    values = np.array([[0, 0, 0, 0, *[np.nan] * 4]])
    indices = np.zeros(4, int), np.arange(4, 8)
    predictions = zeros, zeros + 1.25, zeros * np.nan, zeros
    cells = MissingCells(values, np.ones(1), np.empty((8, 0)), *indices, *predictions)
    selection = Selection(zeros - 0.5, zeros + 0.5, zeros + 0.001)
    truncation = Truncation(np.zeros(1), np.ones(1))
    actual = fit_censored_posterior(cells, zeros + 1, selection, truncation).undetected
    draws = rng.normal(0, 0.5, (200_000, 1)) + rng.normal(size=(200_000, 4))
    weights = expit((-0.5 - draws) / 0.5).prod(axis=1)
    assert actual.mean[0] == pytest.approx(np.average(draws[:, 0], weights=weights), abs=0.08)
    assert np.cov(draws[:, 0], aweights=weights) < actual.variance[0] < 1.25


def test_floored_moments_match_sampling():
    floored = np.random.default_rng(0).normal(0, 1.1, 400_000).clip(0.3)
    actual = compute_floored_moments(0.3, np.array(0.0), np.array(1.1))
    np.testing.assert_allclose(actual, [floored.mean(), floored.var()], atol=0.01)


@pytest.mark.parametrize("prior", [(1, 1), (3, 12)])
def test_count_evidence_matches_numerical_integration(prior):
    fractions = (np.arange(10_000) + 0.5) / 10_000
    rates = 0.1 + 0.9 * fractions
    density = beta.pdf(rates, *prior)
    likelihood = rates**7 * (1 - rates) ** 23 * density / density.mean()
    evidence, fraction = compute_count_evidence(
        np.array(7.0), np.array(23), 0.1, sample_groups.BetaPrior(*prior)
    )
    assert evidence == pytest.approx(np.log(likelihood.mean()), abs=1e-4)
    assert fraction == pytest.approx(np.average(fractions, weights=likelihood), abs=1e-4)


@pytest.mark.parametrize("side", [1, -1])
def test_mixture_interval_and_draws_match_reference_quantiles(side):
    cell_count, rng = 50_000, np.random.default_rng(0)
    weight, mean, deviation = np.zeros((3, len(Component), cell_count))
    weight[[Component.RANDOM, Component.STEP]] = [[0.3], [0.7]]
    mean[Component.STEP], deviation[:] = -3.0, 1.0
    mixture = Mixture(weight, mean, deviation, np.full(cell_count, -1.0)).apply_direction(side)
    grid = np.linspace(-10, 5, 15_001)
    cdf = 0.3 * norm.cdf(grid) + 0.7 * gamma.sf(-1 - grid, 4, scale=0.5)
    expected = np.sort(side * np.interp([0.025, 0.975], cdf, grid))
    draws = mixture.draw_values(rng.normal(size=cell_count), rng.random(cell_count), rng)
    np.testing.assert_allclose(np.quantile(draws, [0.025, 0.975]), expected, atol=0.06)
    # The interval inflates the step's normal scores by 1.12.
    scores = norm.ppf(gamma.sf(-1 - grid, 4, scale=0.5))
    cdf = 0.3 * norm.cdf(grid) + 0.7 * norm.cdf(scores / 1.12)
    expected = np.sort(side * np.interp([0.025, 0.975], cdf, grid))
    actual = np.array(mixture.compute_interval(np.array([-1.96, 1.96])))[:, 0]
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_predictor_support_matches_reference():
    rng = np.random.default_rng(0)
    observed, rows = rng.random((30, 9)) < 0.6, np.arange(5)
    target_mask = np.column_stack([~observed[rows], np.ones(5, bool)])
    predictors, weights = rng.integers(5, 30, (5, 4)), rng.random((5, 4))
    overlap = weights * (observed[predictors] & observed[rows, None]).sum(axis=2)
    support = np.einsum("fk,fks->fs", overlap, observed[predictors]) / overlap.sum(axis=1)[:, None]
    expected = np.column_stack([support, np.ones(5)])[target_mask]
    actual = compute_predictor_support(observed, rows, target_mask, predictors, weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("max_clustered_samples", [3_000, 25])
def test_batch_inference_tolerates_random_dropout(monkeypatch, max_clustered_samples):
    monkeypatch.setattr(sample_groups, "_MAX_CLUSTERED_SAMPLES", max_clustered_samples)
    rng = np.random.default_rng(0)
    expected = rng.permutation(40) % 4
    missing = (rng.random((400, 4)) < 0.1)[:, expected] | (rng.random((400, 40)) < 0.05)
    actual = sample_groups.infer_batches(missing)
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)
