"""The miRNA-mRNA network: its permutation p-values, and its adjustment for a design."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy import nan

from gapmend.imputation import InputError, build_network, impute_omics, simulate_cohort
from gapmend.imputation.omics.analysis import permutation_p
from gapmend.imputation.omics.analysis.adjustment import compute_normal_scores, compute_residuals
from gapmend.imputation.omics.analysis.network import find_observed_edges
from gapmend.imputation.omics.row_statistics import standardise_rows
from gapmend.imputation.schema import SampleDesign


def compute_tests(first, second, design=None):
    rows = (compute_normal_scores(np.asarray(x, float), design) for x in (first, second))
    return permutation_p.compute_pair_tests(*rows)


def encode_columns(design):
    return np.vstack([design.batches == np.unique(design.batches)[:, None], design.covariates]).T


def test_moments_match_all_permutations():
    x, y = standardise_rows(np.random.default_rng(0).lognormal(size=(2, 7)))[0]
    r = np.array(list(permutations(x))) @ y
    actual = permutation_p.compute_moments(7, sum(x**3) * sum(y**3), sum(x**4), sum(y**4))
    np.testing.assert_allclose(actual, [scipy.stats.skew(r), scipy.stats.kurtosis(r)])


@pytest.mark.parametrize(
    "distribution", [scipy.stats.beta(4, 4), scipy.stats.beta(10, 40), scipy.stats.t(100)]
)
def test_tail_matches_distribution_with_same_moments(distribution):
    mean, variance, skewness, kurtosis = map(float, distribution.stats("mvsk"))
    for probability in (1e-6, 5e-5, 0.3, 0.9, 1 - 5e-5):
        z = (distribution.ppf(probability) - mean) / np.sqrt(variance)
        expected = min(probability, 1 - probability)
        assert permutation_p.compute_tail(z, skewness, kurtosis) == pytest.approx(
            expected, rel=0.03
        )


def test_p_matches_explicit_permutations_with_ties_and_missing_values():
    rng = np.random.default_rng(0)
    x, y = np.exp(rng.multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], 30).T).round()
    x[:3] = y[-2:] = nan
    a, b = (compute_normal_scores(row[None], None).scores[0, 3:-2] for row in (x, y))
    null = rng.permuted(np.tile(a, (200_000, 1)), axis=1) @ b
    expected = 2 * np.mean(null <= a @ b + 1e-9)
    assert expected < 0.02
    assert compute_tests([x], [y]).p[0, 0] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("batches", [[0] * 7, [0, 0, 0, 0, 1, 1, 1]])
def test_table_probability_matches_all_permutations(batches):
    design = SampleDesign(batches := np.array(batches), np.empty((0, 7)))
    values = np.array([[0, 0, 0, 2, 0, 5, 5], [1, 1, 0, 0, 3, 0, 0]], float)
    x, y = compute_normal_scores(values, design).tie_codes
    orders = [x for x in map(list, permutations(range(7))) if (batches[x] == batches).all()]
    tables = [sorted(zip(batches, values[0], values[1, x], strict=True)) for x in orders]
    expected = tables.count(tables[0]) / len(tables)
    assert permutation_p.compute_table_probability(x, y, batches) == pytest.approx(expected)


def test_residuals_match_least_squares():
    rng = np.random.default_rng(0)
    batches = np.arange(20) % 3
    design = SampleDesign(batches, np.vstack([rng.normal(size=(2, 20)), batches == 1]))
    values = np.where(rng.random((4, 20)) < 0.2, nan, rng.normal(size=(4, 20)))
    values[0, batches == 2] = nan
    for row, actual, count in zip(values, *compute_residuals(values, design), strict=True):
        columns, y = encode_columns(design)[is_observed := ~np.isnan(row)], row[is_observed]
        coefficients, _, rank, _ = np.linalg.lstsq(columns, y)
        np.testing.assert_allclose(actual[is_observed], y - columns @ coefficients, atol=1e-12)
        assert count == rank - 1


def test_scores_match_scipy_ranks_within_batches():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(30) < 0.2, nan, rng.poisson(2, 30))
    design = SampleDesign(np.arange(30) % 2, np.empty((0, 30)))
    scores = compute_normal_scores(values[None], design).scores[0]
    for batch in (0, 1):
        samples = np.flatnonzero((design.batches == batch) & ~np.isnan(values))
        expected, untied = (
            scipy.stats.norm.ppf(scipy.stats.rankdata(x) / (len(x) + 1))
            for x in (values[samples], samples)
        )
        expected = (expected - expected.mean()) / untied.std(ddof=1)
        np.testing.assert_allclose(scores[samples], expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["heavy tails", "zeros", "counts", "design"])
def test_null_edge_count_is_calibrated(kind):
    rng, shape, design = np.random.default_rng(0), (2, 1000, 60), None
    values = rng.standard_t(2, shape)
    if kind == "zeros":
        values = np.exp(values) * (rng.random(shape) < 0.6)
    elif kind == "counts":
        values = rng.poisson(rng.lognormal(2, 1.5, shape))
    elif kind == "design":
        design = SampleDesign(np.arange(60) % 4, rng.lognormal(size=(2, 60)))
        values += 3 * rng.normal(size=(2, 1000, 6)) @ encode_columns(design).T
    tests = compute_tests(*np.where(rng.random(shape) < 0.1, nan, values), design)
    # A threshold of 1e-3 expects 500 edges, so sampling error is small beside the tolerance.
    assert 0.7 < np.mean((tests.r < 0) & (tests.p < 1e-3)) / 5e-4 < 1.3


def test_network_matches_scipy_and_recovers_simulated_targets():
    simulated = simulate_cohort(60, mrna=50, mirna=8, missing=0)
    mirna, mrna = simulated.layers["mirna"], simulated.layers["mrna"]
    cohort = impute_omics({"mirna": mirna, "mrna": mrna.iloc[:, ::-1]}, "knn")
    r, pearson_p = scipy.stats.pearsonr(mirna.values[:, None], mrna.values[None], axis=2)
    assert (find_observed_edges(mirna.values, mrna.values) == (r < 0) & (pearson_p < 1e-4)).all()
    p = compute_tests(mirna, mrna).p
    q = scipy.stats.false_discovery_control(p.ravel()).reshape(p.shape)
    edges = (r < 0) & (p < 1e-4)
    network = build_network(cohort, "mirna", "mrna")
    expected = np.column_stack([x[edges] for x in (r, p, q)])[np.argsort(r[edges])]
    np.testing.assert_allclose(network[["r", "p", "q"]], expected)
    targeted = build_network(cohort, "mirna", "mrna", targets=simulated.targets)
    assert targeted.attrs["tested_pairs"] == 10
    assert (
        len(targeted.merge(simulated.targets, left_on="mrna", right_on="gene")) == len(targeted) > 7
    )


@pytest.mark.parametrize("method", ["auto", "lls"])
def test_p_values_use_only_observed_values(method):
    layers = simulate_cohort(40, mrna=50, mirna=8, missing=0.2).layers
    network = build_network(impute_omics(layers, method), "mirna", "mrna")
    assert len(network) > 3
    for edge in network.itertuples():
        x, y = layers["mirna"].loc[edge.mirna], layers["mrna"].loc[edge.mrna]
        assert edge.observed == (x + y).count() < 40
        assert edge.p == pytest.approx(compute_tests([x], [y]).p[0, 0], rel=1e-6, abs=0)


def test_null_edge_count_is_within_poisson_bound():
    rng = np.random.default_rng(0)
    noise = {name: pd.DataFrame(rng.normal(size=(300, 30))) for name in ("a", "b")}
    observed = {name: x.mask(rng.random(x.shape) < 0.3) for name, x in noise.items()}
    assert len(build_network(impute_omics(observed), "a", "b")) <= scipy.stats.poisson(4.5).ppf(
        0.99
    )


def test_tied_sparse_counts_give_no_significant_edges():
    rng, observed = np.random.default_rng(0), {}
    for name in ("a", "b"):
        counts = rng.poisson(np.exp(rng.normal(0, 2, (200, 1)) + rng.normal(size=(200, 12))))
        observed[name] = np.where(rng.random(counts.shape) < 0.3, nan, counts)
    network = build_network(impute_omics(observed), "a", "b")
    assert len(network) <= 6 and (network["q"] > 0.05).all()


def test_network_is_independent_of_chunk_size(monkeypatch):
    cohort = impute_omics(simulate_cohort(mrna=60, mirna=12, methylation=0).layers)
    single_block = build_network(cohort, "mirna", "mrna")
    monkeypatch.setattr("gapmend.imputation.omics.analysis.network_edges._CHUNK_ROW_RANGE", (7, 7))
    pd.testing.assert_frame_equal(build_network(cohort, "mirna", "mrna"), single_block)
    assert len(single_block) > 5


@pytest.fixture(scope="module")
def confounded():
    """Return layers with one true edge and one condition effect, and their design."""
    rng, samples = np.random.default_rng(0), [f"s{i}" for i in range(48)]
    design = pd.DataFrame({"batch": np.arange(48) % 3, "age": rng.normal(size=48)}, samples)
    design["condition"] = np.arange(48) // 24
    effects = pd.get_dummies(design[["age", "batch"]], columns=["batch"]).to_numpy(float).T
    a, b = rng.normal(size=(2, 30, 48))
    b[0] -= 3 * a[0]
    a[1], b[1] = a[1] + 9 * design["condition"], b[1] - 9 * design["condition"]
    a, b = (pd.DataFrame(x + 3 * rng.normal(size=(30, 4)) @ effects, None, samples) for x in (a, b))
    return {"a": a, "b": b.iloc[:, ::-1]}, design


def test_design_removes_batch_and_covariate_edges_but_not_the_condition(confounded):
    layers, design = confounded
    cohort = impute_omics(layers, "knn")
    assert len(build_network(cohort, "a", "b")) > 100
    network = build_network(cohort, "a", "b", design=design.iloc[::-1])
    assert sorted(network[["mirna", "mrna"]].astype(int).values.tolist()) == [[0, 0], [1, 1]]
    assert (network["r"] < -0.85).all()
    expected = {"batches": 3, "covariates": ["age"], "degrees_of_freedom": 42}
    assert network.attrs.items() >= expected.items()


def test_each_layer_can_have_its_own_batches(confounded):
    layers, design = confounded
    other = design.assign(batch=np.arange(48) % 2).add_prefix("b_", axis=0)
    sheet = pd.DataFrame({"a": design.index, "b": other.index})
    cohort = impute_omics(layers | {"b": layers["b"].add_prefix("b_")}, "knn", samples=sheet)
    network = build_network(cohort, "a", "b", design=pd.concat([design, other]))
    assert network.attrs["degrees_of_freedom"] == 41


def test_design_without_enough_degrees_of_freedom_is_rejected(confounded):
    layers, design = confounded
    design = design.assign(batch=np.arange(48).clip(max=42))
    with pytest.raises(InputError, match=r"needs 6 residual degrees of freedom.* 48 .* leave 2"):
        build_network(impute_omics(layers, "knn"), "a", "b", design=design)
