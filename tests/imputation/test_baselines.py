"""The down-shifted normal and the half-minimum fill."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, impute_omics
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.omics.config import ImputationConfig
from gapmend.imputation.omics.impute import impute_cohort
from gapmend.imputation.registry import BASELINES
from gapmend.imputation.schema import as_cohort

nan = np.nan
pytestmark = pytest.mark.filterwarnings("error")


def simulate_log_layer(feature_count=300):
    """Return log2 intensities whose samples differ in mean and in standard deviation."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(feature_count, 1)) * [1, 2, 3, 2, 2, 2] + [20, 22, 24, 26, 22, 22]
    values += rng.normal(0, 0.3, values.shape)
    return pd.DataFrame(values).mask(rng.random(values.shape) < 0.3).dropna(how="all")


def impute_values(table, method, **options):
    return impute_omics({"x": pd.DataFrame(table)}, method, **options)["x"]["value"].values


def test_downshift_has_expected_moments_in_each_sample():
    table = simulate_log_layer(6000)
    draws = pd.DataFrame(impute_values(table, "downshift"), table.index).where(table.isna())
    scores = (draws - table.mean()) / table.std()
    np.testing.assert_allclose(scores.mean(), -1.8, atol=0.025)
    np.testing.assert_allclose(scores.std(), 0.3, atol=0.02)


def test_downshift_is_seeded():
    first, same, other = (
        impute_values(simulate_log_layer(), "downshift", seed=x) for x in (1, 1, 2)
    )
    assert (first == same).all() and (first != other).any()


@pytest.mark.parametrize("method", BASELINES)
def test_raw_and_log2_tables_agree(method):
    table = simulate_log_layer()
    expected = impute_values(table, method)
    np.testing.assert_allclose(np.log2(impute_values((2**table).fillna(0), method)), expected)
    np.testing.assert_allclose(impute_values(table - 22, method), expected - 22, atol=1e-9)


@pytest.mark.parametrize(
    ("row", "scale", "expected"),
    [
        ([700, 800, 900], None, 350),
        ([700, 800, 900], "linear", 699),
        ([0.5, 2.5, 3.5], None, -0.5),
        ([0.5, 2.5, 3.5], "log", 0.25),
        ([-2.5, 1, 2], None, -3.5),
        ([0, 5, 9], "log", 0),
        ([-4, *range(1, 60)], "log", -4),
        ([5, 7, 90], "counts", 2),
        ([0.2, 0.5, 0.9], None, 0.1),
        ([1, 2, 2], "discrete", 1),
    ],
)
def test_half_minimum_on_each_scale(row, scale, expected):
    options = {"scale": {"x": scale} if scale else {}, "zeros": {"x": "values"}}
    assert impute_values([[nan, *row]], "half-minimum", **options)[0, 0] == expected


@pytest.mark.parametrize("scale", ["counts", "beta"])
def test_downshift_stays_within_scale(scale):
    table = 2 ** (simulate_log_layer() - 20)
    table = table.round() if scale == "counts" else table / (1 + table)
    values = impute_values(table, "downshift", scale={"x": scale})
    assert values.min() >= 0 and (values % 1 == 0 if scale == "counts" else values <= 1).all()


@pytest.mark.parametrize("method", BASELINES)
def test_sparse_features_and_samples(method):
    table = simulate_log_layer().reindex(columns=range(7))
    table.iloc[:3] = [[nan] * 7, [25] + [nan] * 6, [25, 25] + [nan] * 5]
    layer = impute_omics({"x": table}, method)["x"]
    expected = table.isna().to_numpy(copy=True)
    np.testing.assert_array_equal(layer["value"].values[~expected], table.values[~expected])
    expected[0] = expected[:, 6] = False
    np.testing.assert_array_equal(layer["imputed"], expected)
    np.testing.assert_array_equal(layer["value"].notnull(), expected | table.notna())
    assert np.flatnonzero(layer["sparse_feature"]).tolist() == [0]
    assert np.flatnonzero(layer["sparse_sample"]).tolist() == [6]
    assert (layer["value"][2, 2:6] < 25).all()
    assert np.isnan(impute_values(table, method, min_observed=2)[1, 1])


@pytest.mark.parametrize("method", BASELINES)
def test_excluded_features_are_neither_used_nor_imputed(method):
    table = simulate_log_layer()
    (layer,) = as_cohort({"x": table}, None).values()
    layer = layer._replace(excluded=np.arange(len(table)) >= 200)
    config = ImputationConfig(method=method, min_observed=1)
    values = impute_cohort({"x": layer}, config, SERIAL).layers["x"]["value"].values
    np.testing.assert_allclose(values, np.vstack([impute_values(table[:200], method), table[200:]]))


@pytest.mark.parametrize("method", BASELINES)
def test_chunked_layer_equals_whole_layer(method, tiny_limits):
    table = (2 ** simulate_log_layer()).rename(index=str, columns=str)
    expected = impute_values(table, method)
    tiny_limits()
    array = xr.DataArray(table, dims=("feature", "sample")).chunk({"feature": 37, "sample": 4})
    config = ImputationConfig(method=method, min_observed=1)
    result = impute_cohort(as_cohort({"x": array}, None, allow_chunked=True), config, SERIAL).layers
    assert result.attrs["in_blocks"]
    np.testing.assert_allclose(result["x"]["value"], expected, rtol=1e-12)
    np.testing.assert_array_equal(result["x"]["imputed"], table.isna())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ensemble", "base": "downshift"}, "unknown base"),
        ({"method": "downshift", "draws": 5}, "draws is a setting of the method auto"),
        ({"method": "downshift", "prior": pd.DataFrame([["a", "b"]])}, "only auto, lls"),
        ({"method": "downshift", "scale": {"x": "beta"}}, "x: the scale beta"),
        ({"method": "knn", "scale": {"x": "log"}}, "scale is a setting of auto, downshift"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        impute_omics({"x": simulate_log_layer()}, **options)
