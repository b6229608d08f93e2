"""The linear solver and the base learners, against float64 reference implementations."""

import numpy as np
import pytest
from scipy.special import softmax

from gapmend.imputation.kernels import linalg
from gapmend.imputation.omics.auto import base_learners, elimination

RANK, PREDICTOR_COUNT, NOISE = 3, 5, 0.5


@pytest.mark.parametrize("size", [1, 5, 15, 16, 37])
def test_elimination_matches_least_squares(size):
    design = np.random.default_rng(size).normal(size=(100, size + 1))
    system = np.pad(design.T @ design, (0, -(size + 1) % 16)).astype(np.float32)
    unknowns = np.zeros((1, len(system)), np.float32)
    elimination.eliminate_unknowns(system, size + 1, size)
    elimination.solve_triangular(system, size + 1, size, unknowns)
    expected, (residual,), *_ = np.linalg.lstsq(design[:, :-1], design[:, -1])
    np.testing.assert_allclose(unknowns[0, :size], expected, atol=1e-5)
    assert system[size, size] == pytest.approx(residual, rel=1e-4)


@pytest.mark.parametrize("size", [0, 1, 5, 16, 37])
def test_solution_and_inverse_match_numpy(size):
    design = np.random.default_rng(size).normal(size=(100, size + 1))
    gram, (unknowns, buffer) = design.T @ design, np.zeros((2, size + 1))
    inverse, expected = np.zeros_like(gram), np.linalg.inv(gram[:-1, :-1])
    linalg.invert_block(np.triu(gram), size, inverse, buffer)
    linalg.solve_system(np.triu(gram), unknowns)
    np.testing.assert_allclose(inverse[:-1, :-1], expected, atol=1e-14)
    np.testing.assert_allclose(unknowns[:-1], expected @ gram[:-1, -1], atol=1e-12)


def test_correlations_use_observed_samples():
    rng = np.random.default_rng(0)
    z, observed = rng.normal(size=(4, 30)).astype(np.float32), rng.random((1, 30)) < 0.7
    r, slope = base_learners.correlate_predictors(z, np.array([0]), observed, np.array([[1, 2, 3]]))
    observed_z = z[:, observed[0]]
    np.testing.assert_allclose(r[0], np.corrcoef(observed_z)[0, 1:], atol=1e-3)
    np.testing.assert_allclose(
        slope[0], [np.polyfit(x, observed_z[0], 1)[0] for x in observed_z[1:]], atol=1e-3
    )


def fit_single_effects(gram, sample_count, log_odds):
    effects, error = np.zeros((4, PREDICTOR_COUNT)), gram[-1, -1]
    xx, xy = np.split(gram[:, :-1], [-1])
    for _ in range(2):
        variance = error / (sample_count - 1)
        shrinkage = 1 / (variance / 0.1 + xx.diagonal())
        for effect in effects:
            residual = xy[0] - xx @ (effects.sum(axis=0) - effect)
            evidence = log_odds + np.log(shrinkage * variance / 0.1) / 2
            evidence += residual**2 * shrinkage / (2 * variance)
            effect[:] = softmax([*evidence, 0])[:-1] * residual * shrinkage
        error = gram[-1, -1] - xy[0] @ effects.sum(axis=0)
    return effects.sum(axis=0)


def predict_kernel_ridge(points, y, queries):
    def compute_kernel_matrix(a, b):
        return (1 + 0.4 * np.sqrt(((a[:, None] - b) ** 2).sum(axis=2) + 1e-3)) ** -2

    count = min(len(y), 64)
    inducing_points = points[np.arange(count) * len(y) // count]
    basis = compute_kernel_matrix(points, inducing_points)
    system = basis.T @ basis + 0.1 * compute_kernel_matrix(inducing_points, inducing_points)
    return compute_kernel_matrix(queries, inducing_points) @ np.linalg.solve(system, basis.T @ y)


@pytest.mark.parametrize(("sample_count", "observed_rate"), [(30, 0.8), (120, 0.8), (200, 0.4)])
def test_base_learners_match_reference(sample_count, observed_rate):
    rng = np.random.default_rng(sample_count)
    shape = 1, PREDICTOR_COUNT
    shapes = (1 + PREDICTOR_COUNT, sample_count), (sample_count, RANK), (1, RANK), shape
    z, eigengenes, loadings, neighbour_slopes = (rng.normal(size=x).astype("f4") for x in shapes)
    z[0] += z[1] - z[2] / 2
    sample_weights, scales = (rng.uniform(0.5, 1, x).astype("f4") for x in (sample_count, shape))
    observed = rng.random((1, sample_count)) < observed_rate
    log_odds = np.full(shape, -3, np.float32)
    actual = np.zeros(((~observed).sum(), base_learners.PREDICTOR_NORM + 1), np.float32)
    cells = np.array([0]), observed, ~observed, np.arange(1, PREDICTOR_COUNT + 1)[None]
    model = z, eigengenes, loadings, sample_weights, NOISE
    parameters = np.array([log_odds, neighbour_slopes, scales])
    base_learners.predict_base_learners(*model, *cells, parameters, actual)

    design = np.c_[eigengenes - np.outer(z[0], loadings), z[1:].T, z[0]].astype(float)
    weights = sample_weights[observed[0]].astype(float)
    mean = np.average(design[observed[0]], axis=0, weights=weights**2)
    train, query = (design[mask[0]] - mean for mask in (observed, ~observed))
    factors, columns = np.hsplit(train * weights[:, None], [RANK])
    projection = np.linalg.solve(factors.T @ factors + NOISE * np.eye(RANK), factors.T @ columns)
    gram = columns.T @ (columns - factors @ projection) / NOISE
    explained = gram[-1, :-1] ** 2 / (gram.diagonal()[:-1] * gram[-1, -1])
    penalty = (1 - explained.max()) / (0.4 * explained.max()) * explained.sum() / explained

    def predict_linear(slopes):
        return query[:, RANK:-1] @ slopes + query[:, :RANK] @ projection @ np.r_[-slopes, 1]

    expected = [
        predict_linear(np.zeros(PREDICTOR_COUNT)),
        predict_linear(np.linalg.solve(gram[:-1, :-1] + np.diag(penalty), gram[-1, :-1])),
        predict_linear(fit_single_effects(gram, len(train), log_odds[0])),
        query[:, RANK:-1] @ neighbour_slopes[0],
        predict_kernel_ridge(train[:, RANK:-1] * scales, train[:, -1], query[:, RANK:-1] * scales),
    ]
    np.testing.assert_allclose(actual[:, :5].T, mean[-1] + np.array(expected), atol=0.02)
