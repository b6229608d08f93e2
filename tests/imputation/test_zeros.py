"""Zeros that encode missing values, and zeros that are measurements."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import CohortImputer, InputError, impute_omics
from gapmend.imputation.omics.preprocessing.zeros import has_missing_zeros
from gapmend.storage import read_layer


def simulate_intensities(mean=20, missing=np.nan):
    rng = np.random.default_rng(0)
    logs = rng.normal(mean, 2, (120, 1)) + rng.normal(0, 0.5, (120, 12))
    return np.where(logs < rng.normal(mean - 3, 1, logs.shape), missing, np.exp2(logs).round())


def simulate_counts(depth):
    rng = np.random.default_rng(0)
    abundances = rng.lognormal(0, 2.5, (2000, 1)) * rng.gamma(5, size=(2000, 30))
    return rng.poisson(depth * rng.lognormal(0, 0.2, 30) * abundances / abundances.sum(axis=0))


@pytest.mark.parametrize("transform", [np.asarray, np.log2, np.log10])
def test_zeros_in_intensities_are_missing(transform):
    assert has_missing_zeros(np.nan_to_num(transform(simulate_intensities())))


def test_zeros_in_concentrations_are_missing():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 2, (80, 1)) * rng.lognormal(0, 0.5, (80, 40))
    limits = np.quantile(values, 0.2, axis=1, keepdims=True)
    assert has_missing_zeros(np.where(values < limits, 0, values))


@pytest.mark.parametrize("depth", [2e3, 1e5, 1e6])
def test_zeros_in_counts_are_values(depth):
    counts = simulate_counts(depth)
    rates = counts / np.random.default_rng(1).lognormal(0, 0.8, (len(counts), 1))
    assert (counts == 0).any()
    for values in (counts, 1e4 * counts / counts.sum(axis=0), 1e6 * rates / rates.sum(axis=0)):
        assert not has_missing_zeros(values) and not has_missing_zeros(np.log2(values + 1))


def test_zeros_in_other_measurements_are_values():
    rng, shape = np.random.default_rng(0), (200, 20)
    copies = rng.choice(5, shape, p=[0.02, 0.1, 0.7, 0.15, 0.03])
    betas, ratios = rng.beta(0.5, 0.5, shape).round(2), rng.normal(size=shape).round(2)
    for values in (copies, copies * rng.normal(1, 0.05, shape), betas, ratios, np.abs(ratios)):
        assert (values == 0).any() and not has_missing_zeros(values)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("plexes/lens18/protein.tsv.gz", True),
        ("metabolomics/biocrates158.tsv.gz", True),
        ("metabolomics/qmdiab356.tsv.gz", True),
        ("cohorts/cptac_colon/mrna.tsv.gz", False),
        ("cohorts/cptac_colon/mirna.tsv.gz", False),
        ("raw/firehose_KIRC_mirnaseq.data.txt", False),
    ],
)
def test_detection_on_real_tables(data, path, expected):
    assert has_missing_zeros(read_layer(data / "omics" / path).fillna(0).values) == expected


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_masked_zeros_are_equivalent_to_nan(method):
    values = simulate_intensities(missing=0)
    actual, expected = (impute_omics({"x": x}, method) for x in (values, simulate_intensities()))
    assert actual["x"].attrs.pop("zeros_as_missing") == (values == 0).sum() > 0
    xr.testing.assert_identical(actual, expected)


def test_settings_override_detection():
    def count_imputed(values, **settings):
        return impute_omics({"x": values}, **settings)["x"]["imputed"].sum()

    intensities, counts = simulate_intensities(missing=0), simulate_counts(1e6)[:100]
    assert not count_imputed(intensities, zeros={"x": "values"})
    assert not count_imputed(intensities, scale={"x": "counts"})
    assert not count_imputed(counts, method="knn")
    assert count_imputed(counts, method="knn", zeros={"x": "missing"})
    with pytest.raises(InputError, match="choose from missing, values"):
        count_imputed(counts, zeros={"x": "keep"})


def test_excluded_features_retain_zeros():
    layer = xr.DataArray(simulate_intensities(missing=0), dims=("feature", "sample"))
    layer[0], layer.coords["excluded"] = 0, ("feature", np.arange(len(layer)) == 0)
    result = impute_omics({"x": layer}, "knn")["x"]
    assert not result["value"][0].any() and result["value"][1:].all()


def test_transformer_detects_zeros_during_fit():
    values = pd.DataFrame(simulate_intensities(missing=0).T)
    imputer = CohortImputer().fit(values[:10])
    expected = CohortImputer().fit(values[:10].replace(0, np.nan))
    assert (values[10:] == 0).any(axis=None)
    np.testing.assert_array_equal(
        imputer.transform(values[10:]), expected.transform(values[10:].replace(0, np.nan))
    )
