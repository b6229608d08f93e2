"""The auto method on omics layers, through the public API."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit
from sklearn.utils.estimator_checks import check_estimator

from gapmend.imputation import CohortImputer, impute_omics, simulate_cohort
from gapmend.imputation.execution import SERIAL
from gapmend.storage import read_layer

nan = np.nan


def compute_errors(complete, layer):
    return (layer["value"].values - complete.values)[layer["imputed"].values]


def compute_rmse(complete, layer):
    return np.sqrt(np.mean(compute_errors(complete, layer) ** 2))


def compute_coverage(complete, layer):
    is_covered = (layer["lower"] <= complete.values) & (complete.values <= layer["upper"])
    return is_covered.values[layer["imputed"].values].mean()


def simulate_proteins(sample_count, seed=0):
    """Return complete log intensities, and a left-censored copy."""
    rng = np.random.default_rng(seed)
    complete = pd.DataFrame(rng.normal(25, 2, (600, 1)) + rng.normal(0, 0.6, (600, sample_count)))
    return complete, complete.mask(rng.random(complete.shape) < expit((23.5 - complete) / 0.5))


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(40, mrna=400, mirna=100, methylation=100, missing=0.15)


def test_accuracy_and_error_estimates(cohort):
    auto, ensemble = (impute_omics(cohort.layers, method) for method in ("auto", "ensemble"))
    for name in ("mrna", "mirna"):
        complete, layer = cohort.complete[name], auto[name]
        assert compute_rmse(complete, layer) < compute_rmse(complete, ensemble[name])
        assert 0.92 < compute_coverage(complete, layer) < 0.98
        assert layer.attrs["rmse"] == pytest.approx(compute_rmse(complete, layer), rel=0.12)
        baseline = complete.sub(cohort.layers[name].mean(axis=1), axis=0).values[layer["imputed"]]
        assert layer.attrs["row_mean_rmse"] == pytest.approx(baseline.std(), rel=0.12)
        assert layer.attrs["gaps"] == "random"
        assert abs(compute_errors(complete, layer).mean()) < 0.05
        np.testing.assert_allclose(layer["weight"].dropna("feature").sum("source"), 1)
        np.testing.assert_array_equal(layer["lower"].notnull(), layer["imputed"])


def test_invariance_to_threads_and_affine_scaling(cohort):
    observed = cohort.layers["mirna"] - 7
    first = impute_omics({"x": observed}, draws=2)
    assert first.equals(impute_omics({"x": observed}, draws=2, runner=SERIAL))
    scaled = impute_omics({"x": observed * 1e9 - 1e10})["x"]["value"]
    np.testing.assert_allclose(scaled / 1e9 + 10, first["x"]["value"], atol=0.02)


@pytest.mark.parametrize(
    ("scale", "transform"),
    [
        ("linear", lambda x: x),
        ("log", lambda x: 1e4 * 2**x),
        ("log", lambda x: 1e-9 * 2**x),
        ("counts", lambda x: (2 ** (x - 5)).round()),
        ("beta", lambda x: expit(x - 8)),
        ("discrete", lambda x: ((x - 8) / 2).round().clip(-2, 2)),
    ],
)
def test_output_has_input_scale_and_range(cohort, scale, transform):
    observed, complete = transform(cohort.layers["mrna"]), transform(cohort.complete["mrna"])
    layer = impute_omics({"x": observed}, draws=1)["x"]
    assert layer.attrs["scale"] == scale
    minimum, maximum = observed.min(axis=None), observed.max(axis=None)
    for key in ("value", "lower", "upper", "draws"):
        assert minimum <= layer[key].min() < layer[key].max() <= maximum
    assert compute_coverage(complete, layer) > 0.92
    assert (layer["draws"] % 1 == 0).all() == (scale in ("counts", "discrete"))
    if scale == "log":
        log_values = impute_omics({"x": np.log2(observed)})["x"]["value"]
        np.testing.assert_allclose(np.log2(layer["value"]), log_values, atol=1e-3)


def test_signed_feature_keeps_log_scale(cohort):
    observed = 2 ** cohort.layers["mrna"]
    observed.iloc[0] = -observed.iloc[1]
    layer = impute_omics({"x": observed})["x"]
    assert layer.attrs["scale"] == "log" and layer["imputed"][0].any()
    assert (layer["value"][0] < 0).all() and layer["lower"][1:].min() >= 0


@pytest.mark.parametrize("sample_count", [6, 20])
def test_left_censored_values_are_imputed_low(sample_count):
    complete, observed = simulate_proteins(sample_count)
    low, baseline = (impute_omics({"x": observed}, gaps=x)["x"] for x in (None, {"x": "random"}))
    assert low.attrs["gaps"] == "low"
    bias, baseline_bias = (compute_errors(complete, x).mean() for x in (low, baseline))
    assert abs(bias) < 0.4 * baseline_bias
    assert compute_rmse(complete, low) < 0.85 * compute_rmse(complete, baseline)
    assert compute_coverage(complete, low) > 0.9


def test_noise_floor_bounds_imputed_values():
    rng = np.random.default_rng(0)
    signal = rng.normal(4, 2, (500, 1)) + rng.normal(0, 1.5, (500, 30))
    complete = pd.DataFrame(np.maximum(signal, 2.5) + rng.normal(0, 0.1, signal.shape))
    observed = complete.mask(rng.random(signal.shape) < expit((3 - complete) / 0.7))
    layer = impute_omics({"x": observed})["x"]
    assert layer.attrs["gaps"] == "low"
    assert np.quantile(layer["value"].values[layer["imputed"]], 0.01) > 2.2


def test_group_absence_is_imputed_low():
    complete, observed = simulate_proteins(8)
    observed.iloc[:60, 4:] += np.random.default_rng(1).normal(0, 2, (60, 1))
    absent = complete[60:].mean(axis=1).nlargest(50).index[::5]
    observed.loc[absent, 4:] = nan
    value = impute_omics({"x": observed})["x"]["value"].values[absent]
    assert (value[:, 4:].max(axis=1) < value[:, :4].min(axis=1) - 2).all()


def test_undetected_cells_are_below_feature_minimum(cohort):
    complete = cohort.complete["mirna"]
    is_censored = (complete.rank(axis=1) <= 4).values
    missing = is_censored | cohort.layers["mirna"].isna().values
    observed = xr.DataArray(complete.mask(missing), dims=("f", "s"))
    limits = np.where(is_censored, np.inf, nan)
    limits[0, is_censored[0]] = 0.05
    censored = observed.assign_coords(detection_limit=(observed.dims, limits))
    layer = impute_omics({"x": censored}, draws=1)
    assert (layer["x"]["value"][0, is_censored[0]] < 0.05).all()
    minimum = observed.min("s").values[:, None] + 1e-5
    for key in ("value", "upper", "draws"):
        assert (layer["x"][key].values <= minimum)[..., is_censored].all()
    assert (layer["x"]["value"].values > minimum)[missing & ~is_censored].mean() > 0.9


def test_draws_are_calibrated(cohort):
    complete, layer = cohort.complete["mrna"], impute_omics(cohort.layers, draws=30)["mrna"]
    missing, draws = layer["imputed"].values, layer["draws"].values
    assert (draws[:, ~missing] == complete.values[~missing]).all()
    ranks = (draws[:, missing] < complete.values[missing]).mean(axis=0)
    np.testing.assert_allclose(np.quantile(ranks, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.05)


def test_absent_samples_require_fill_samples(cohort):
    layers = cohort.layers | {"mirna": cohort.layers["mirna"].iloc[:, :30]}
    baseline, imputed = (impute_omics(layers, fill_samples=x)["mirna"] for x in (False, True))
    np.testing.assert_array_equal(imputed["value"][:, :30], baseline["value"])
    new, ground_truth = imputed.isel(sample=slice(30, None)), cohort.complete["mirna"].iloc[:, 30:]
    assert new["sample"].values.tolist() == ground_truth.columns.tolist() and new["imputed"].all()
    row_mean_errors = ground_truth.sub(layers["mirna"].mean(axis=1), axis=0).values
    assert compute_rmse(ground_truth, new) < 0.8 * row_mean_errors.std()
    assert imputed.attrs["sample_rmse"] == pytest.approx(compute_rmse(ground_truth, new), rel=0.15)
    assert compute_coverage(ground_truth, new) > 0.9


def test_filled_sample_respects_stated_limits(cohort):
    """Every cell of the first sample is censored, so the layer's model excludes that sample."""
    mirna = xr.DataArray(cohort.layers["mirna"].copy(), dims=("feature", "sample"))
    limits = np.full(mirna.shape, nan)
    limits[:, 0], mirna[:, 0] = mirna.quantile(0.2, "sample"), nan
    mirna.coords["detection_limit"] = mirna.dims, limits
    imputed = impute_omics(cohort.layers | {"mirna": mirna}, fill_samples=True)["mirna"]
    assert (imputed["upper"].values[:, 0] <= limits[:, 0]).all()


@pytest.mark.parametrize("link_source", ["name", "targets", "prior"])
def test_prior_links_improve_predictor_selection(link_source):
    rng = np.random.default_rng(0)
    source = pd.DataFrame(rng.normal(size=(2000, 16))).add_prefix("s", axis=0)
    complete = (source[:200] + rng.normal(0, 0.8, (200, 16))).add_prefix("t", axis=0)
    observed = complete.mask(rng.random(complete.shape) < 0.1)
    pairs = pd.DataFrame({"a": source.index[:200], "b": observed.index})
    layers = {"x": observed, "y": source}
    if link_source == "prior":
        layers = {"x": pd.concat([observed, source])}
    if link_source == "name":
        linked = impute_omics(layers | {"x": observed.set_axis(pairs["a"])})
    else:
        linked = impute_omics(layers, **{link_source: pairs})
    actual, baseline = (x["x"].isel(feature=slice(200)) for x in (linked, impute_omics(layers)))
    assert compute_rmse(complete, actual) < 0.85 * compute_rmse(complete, baseline)


def test_disjoint_features_have_wide_intervals():
    layer = impute_omics({"x": [[10, 11, 12, nan, nan, nan], [nan, nan, nan, 25, 21, 23]]})["x"]
    assert layer["value"][0, 3] == pytest.approx(11, abs=0.5)
    assert layer["lower"][0, 3] < 9.5 and layer["upper"][0, 3] > 12.5


def test_real_data_mechanism_classification(data):
    files = {
        "low": "raw/diann_report.pg_matrix.tsv",
        "random": "cohorts/cptac_colon/protein.tsv.gz",
    }
    for mechanism, path in files.items():
        layer = read_layer(data / "omics" / path)
        assert impute_omics({"x": layer})["x"].attrs["gaps"] == mechanism


def test_transformer_imputes_samples_independently(cohort):
    observed, complete = (pd.concat(layers).T for layers in (cohort.layers, cohort.complete))
    imputer = CohortImputer().set_output(transform="pandas").fit(observed[:30])
    imputed, missing = imputer.transform(observed[30:]), observed[30:].isna().values
    error, baseline = (
        (x - complete[30:].values)[missing] for x in (imputed.values, observed[:30].mean().values)
    )
    assert error.std() < 0.75 * baseline.std()
    np.testing.assert_array_equal(imputed.values[~missing], observed[30:].values[~missing])
    single = pickle.loads(pickle.dumps(imputer)).transform(observed[35:36])
    np.testing.assert_allclose(single, imputed[5:6], atol=1e-4)
    assert imputed.columns[0] == "mrna:gene1"
    np.testing.assert_array_equal(imputer.transform(observed.iloc[30:, ::-1]), imputed)
    with pytest.raises(ValueError, match="feature names should match"):
        imputer.transform(observed.iloc[:, 1:])


@pytest.mark.filterwarnings("ignore")
def test_transformer_passes_sklearn_checks():
    check_estimator(CohortImputer())
