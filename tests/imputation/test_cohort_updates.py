"""``impute_omics`` with ``previous``: reuse, change detection and drift."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, impute_omics, simulate_cohort
from gapmend.imputation.omics.updates.drift import Drift, measure_drift
from gapmend.imputation.schema import Mechanism

LAYERS, GROUND_TRUTH, _ = simulate_cohort(60, mrna=120, mirna=20, methylation=0, missing=0.1)
SAMPLES = LAYERS["mrna"].columns
CELL_VARIABLES = ["value", "imputed", "lower", "upper", "deviation", "mechanism", "draws"]


def select_samples(count, layers=LAYERS):
    return {name: layer.iloc[:, :count].copy() for name, layer in layers.items()}


def assert_retained(result, previous, samples=slice(None)):
    for name, layer in previous.children.items():
        expected = layer.ds[CELL_VARIABLES].isel(sample=samples)
        actual = result[name].ds[CELL_VARIABLES].sel(feature=layer.feature, sample=expected.sample)
        xr.testing.assert_equal(actual, expected)


def score_samples(result, name, samples, ground_truth=GROUND_TRUTH):
    """Return the RMSE and the interval coverage."""
    layer, expected = result[name].ds.sel(sample=samples), ground_truth[name][samples]
    expected = expected.loc[layer.feature.values].values
    value, lower, upper, cells = (layer[x].values for x in ("value", "lower", "upper", "imputed"))
    is_covered = (lower <= expected) & (expected <= upper)
    return np.sqrt(np.mean((value - expected)[cells] ** 2)), is_covered[cells].mean()


@pytest.fixture(scope="module")
def first():
    return impute_omics(select_samples(45), draws=2)


@pytest.fixture(scope="module")
def second(first):
    return impute_omics(select_samples(50), draws=2, previous=first)


def test_chain_keeps_earlier_values_in_any_order(first, second):
    shuffled = {n: x.sample(frac=1, random_state=0).iloc[:, ::-1] for n, x in LAYERS.items()}
    unmodified = second.copy(deep=True)
    third = impute_omics(shuffled, draws=2, previous=second)
    xr.testing.assert_identical(second, unmodified)
    assert list(third) == list(LAYERS)
    assert third.attrs["update"]["added"] == list(SAMPLES[50:][::-1])
    assert_retained(second, first)
    assert_retained(third, second)
    assert_retained(third, impute_omics(LAYERS, draws=2, previous=second))
    assert_retained(impute_omics(LAYERS, draws=2, previous=third), third)

    layer = third["mrna"].ds
    np.testing.assert_array_equal(layer["value"].where(~layer["imputed"]), shuffled["mrna"])
    assert (layer["draws"].std("draw") > 0).equals(layer["imputed"])
    error, coverage = score_samples(third, "mrna", SAMPLES[45:])
    assert error < 1.1 * score_samples(impute_omics(LAYERS), "mrna", SAMPLES[45:])[0]
    assert coverage > 0.9
    assert layer.attrs["update"]["refit_advice"] == []


def test_corrected_new_sample_is_imputed_again(first, second):
    layers = select_samples(49)
    layers["mrna"].iloc[:, 47] = GROUND_TRUTH["mrna"].iloc[:, 47].where(np.arange(120) > 9)
    result = impute_omics(layers, draws=2, previous=second)
    expected = {"added": [], "removed": [SAMPLES[49]], "changed": [SAMPLES[47]], "refit_reason": ""}
    assert result.attrs["update"] == expected
    assert_retained(result, second, [*range(47), 48])
    for name, layer in impute_omics(layers, draws=2, previous=first).children.items():
        np.testing.assert_allclose(result[name]["value"][:, 47], layer["value"][:, 47], rtol=1e-3)


def test_added_features_pass_through(first, second):
    """One has a fitted feature's name, and one has values only in the new samples."""
    layers = select_samples(50)
    added = layers["mrna"].iloc[:3].set_axis([layers["mrna"].index[0], "partial", "new only"]) + 1
    added.iloc[2, :45] = np.nan
    layers["mrna"] = pd.concat([added[2:], layers["mrna"][:60], added[:2], layers["mrna"][60:]])
    rows = [0, 61, 62]
    result = impute_omics(layers, draws=2, previous=first)
    layer = result["mrna"].to_dataset()
    fitted = layer.isel(feature=np.delete(np.arange(123), rows))
    xr.testing.assert_equal(fitted, second["mrna"].to_dataset())
    assert np.flatnonzero(layer["sparse_feature"]).tolist() == rows
    assert layer.attrs["update"]["added_features"] == 3
    assert layer.attrs["update"]["refit_advice"] == ["it would impute 3 more of the features"]
    cells = layer.isel(feature=rows)
    for values in (cells["value"], *cells["draws"]):
        np.testing.assert_array_equal(values, layers["mrna"].iloc[rows])
    assert not (cells["imputed"] | cells["mechanism"]).any()
    assert all(cells[x].isnull().all() for x in ("lower", "upper", "deviation", "weight"))

    # The model does not depend on them, so their correction or removal needs no refit either.
    layers["mrna"].iloc[0, 0] = 5
    corrected = impute_omics(layers, draws=2, previous=result)["mrna"]
    assert corrected["value"][0, 0] == 5
    assert corrected.attrs["update"]["added_features"] == 0
    assert corrected.attrs["update"]["unmodelled_features"] == 3
    xr.testing.assert_equal(impute_omics(select_samples(50), draws=2, previous=result), second)


def test_sample_with_only_added_features_is_sparse(small_result):
    added = pd.DataFrame(1.0, ["a", "b", "c"], SMALL.columns[15:])
    layer = pd.concat([SMALL.assign(**{SMALL.columns[-1]: np.nan}), added])
    result = impute_omics({"x": layer}, design=DESIGN, previous=small_result)["x"]
    assert np.flatnonzero(result["sparse_sample"]).tolist() == [19]
    assert not result["imputed"][:, 19].any()


def replace_cell(layer, is_missing, value):
    layer = layer.copy()
    layer.iloc[np.flatnonzero(layer.iloc[:, 3].isna() == is_missing)[0], 3] = value
    return layer


SMALL = select_samples(20, {"mirna": LAYERS["mirna"]})["mirna"]
DESIGN = pd.DataFrame({"batch": np.arange(20) // 5, "condition": ["a", "b"] * 10}, SMALL.columns)


@pytest.fixture(scope="module")
def small_result():
    return impute_omics({"x": SMALL.iloc[:, :15]}, design=DESIGN)


@pytest.mark.parametrize(
    ("layers", "options", "reason"),
    [
        ({"x": replace_cell(SMALL, False, 5)}, {}, "values that have changed (in 'sample"),
        ({"x": replace_cell(SMALL, True, 5)}, {}, "values that have changed"),
        ({"x": replace_cell(SMALL, False, np.nan)}, {}, "values that have changed"),
        ({"x": SMALL.iloc[:, 1:]}, {}, "fitted on removed samples"),
        ({"x": SMALL.iloc[1:]}, {}, "x lost features"),
        ({"y": SMALL}, {}, "the layer y was added, and the layer x was removed"),
        ({"x": SMALL}, {"seed": 1}, "seed changed from 0 to 1"),
        ({"x": SMALL}, {"gaps": {"x": "random"}}, "x.gaps changed"),
        ({"x": SMALL}, {"prior": pd.DataFrame([SMALL.index[:2]])}, "prior changed"),
        ({"x": SMALL}, {"design": DESIGN.assign(batch=[0, 1] * 10)}, "batches or covariates"),
        ({"x": SMALL}, {"design": None}, "batches or covariates"),
        ({"x": SMALL}, {"method": "half-minimum"}, "the method half-minimum saves no model"),
    ],
)
def test_stale_model_is_refitted(small_result, layers, options, reason):
    options = {"design": DESIGN} | options
    result = impute_omics(layers, previous=small_result, **options)
    assert reason in result.attrs["update"]["refit_reason"]
    xr.testing.assert_equal(result, impute_omics(layers, **options))


def test_condition_and_new_batch_need_no_refit(small_result):
    design = DESIGN.assign(condition="c", batch=DESIGN["batch"].astype(float))[::-1]
    result = impute_omics({"x": SMALL}, design=design, previous=small_result)
    assert result.attrs["update"]["refit_reason"] == ""
    assert result["x"]["value"].notnull().all()


def test_previous_must_be_a_result():
    with pytest.raises(InputError, match="previous must be a result of impute_omics"):
        impute_omics(LAYERS, previous="out")


@pytest.mark.parametrize("in_blocks", [False, True])
def test_absent_layer_is_filled_and_then_gained(in_blocks, tiny_limits):
    if in_blocks:
        tiny_limits()
    options = {"fill_samples": True, "draws": 2}
    layers = select_samples(45) | {"mirna": LAYERS["mirna"].iloc[:, 1:45]}
    fitted = impute_omics(layers, **options)
    filled = impute_omics(layers | {"mrna": LAYERS["mrna"]}, previous=fitted, **options)
    assert_retained(filled, fitted)
    assert filled["mirna"].attrs["filled_samples"] == [SAMPLES[0], *SAMPLES[45:]]
    error, coverage = score_samples(filled, "mirna", SAMPLES[45:])
    assert error < GROUND_TRUTH["mirna"].var(axis=1).mean() ** 0.5
    assert coverage > 0.85

    gained = impute_omics(LAYERS, previous=filled, **options)
    assert gained.attrs["update"]["refit_reason"] == ""
    assert "filled_samples" not in gained["mirna"].attrs
    np.testing.assert_array_equal(gained["mirna"]["imputed"], LAYERS["mirna"].isna())
    assert_retained(gained, fitted, slice(1, 44))


def test_saved_regressions_match_the_base_learners(tiny_limits, monkeypatch):
    """The miRNA layer is too small to have them. Half of the mRNAs are complete in the fit."""
    tiny_limits()
    monkeypatch.setattr("gapmend.imputation.omics.blocks.plan.BLOCK_ROWS", (600, 600))
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 30_000)
    layers, ground_truth, _ = simulate_cohort(50, mrna=1100, mirna=20, methylation=0, missing=0.1)
    layers["mrna"].iloc[::2, :40] = ground_truth["mrna"].iloc[::2, :40]
    fitted = impute_omics(select_samples(40, layers), draws=2)
    with monkeypatch.context() as patch:
        patch.setattr("gapmend.imputation.omics.blocks.linear_model.MIN_LARGEST_FEATURES", 2_000)
        reference = impute_omics(layers, draws=2, previous=fitted)
    result = impute_omics(layers, draws=2, previous=fitted)
    assert_retained(result, fitted)
    xr.testing.assert_equal(result["mirna"], reference["mirna"])
    error, coverage = score_samples(result, "mrna", SAMPLES[40:50], ground_truth)
    assert error < 1.05 * score_samples(reference, "mrna", SAMPLES[40:50], ground_truth)[0]
    assert 0.92 < coverage < 0.98

    monkeypatch.delattr("gapmend.imputation.omics.auto.base_learners.predict_base_learners")
    layers["mirna"] = layers["mirna"].iloc[:, :40]
    assert impute_omics(layers, draws=2, previous=fitted)["mrna"]["draws"].notnull().all()


@pytest.mark.parametrize("has_design", [True, False])
def test_new_batch_drops_features(has_design):
    """Without a design, the new samples are members of the fitted batches."""
    design = pd.DataFrame(
        {"batch": np.arange(60) // 5 if has_design else np.arange(60) % 5}, SAMPLES
    )
    is_dropped = (np.random.default_rng(0).random((120, 12)) < 0.1)[:, design["batch"]]
    layers = {"mrna": LAYERS["mrna"].mask(is_dropped)}
    design = design if has_design else None
    fitted = impute_omics(select_samples(45, layers), design=design)
    mechanism = impute_omics(layers, design=design, previous=fitted)["mrna"]["mechanism"].values
    np.testing.assert_array_equal((mechanism == Mechanism.BATCH)[:, 45:], is_dropped[:, 45:])


def test_interval_widens_where_the_predictors_are_missing_too():
    layer = GROUND_TRUTH["mirna"].iloc[:, :46].copy()
    layer.iloc[1] = layer.iloc[0] + np.random.default_rng(0).normal(0, 0.05, 46)
    layer["both"] = layer.iloc[:, 45].where(np.arange(20) > 1)
    layer.iloc[0, 45] = np.nan
    result = impute_omics({"x": layer}, previous=impute_omics({"x": layer.iloc[:, :45]}))
    alone, both = result["x"]["deviation"].values[0, 45:]
    assert both > 2 * alone


def test_stated_limits_bound_new_cells_and_are_compared():
    layer = GROUND_TRUTH["mirna"]
    limit = np.quantile(layer, 0.15)
    table = xr.DataArray(layer.where(layer > limit), dims=("feature", "sample"))
    table.coords["detection_limit"] = table.dims, np.where(layer > limit, np.nan, limit)
    fitted = impute_omics({"x": table[:, :45]})
    result = impute_omics({"x": table}, previous=fitted)["x"].ds.isel(sample=slice(45, None))
    assert result["imputed"].sum() > 10
    assert result["upper"].max() <= limit
    table.coords["detection_limit"] = table["detection_limit"].variable + 0.1
    assert "changed" in impute_omics({"x": table}, previous=fitted).attrs["update"]["refit_reason"]


def test_drift_widens_intervals_and_another_scale_is_not_imputed(first):
    shifts = np.random.default_rng(0).normal(size=(120, 1)) * LAYERS["mrna"].std(axis=1).median()
    layer = LAYERS["mrna"] + shifts * (np.arange(60) >= 45)
    layer.iloc[:, -1] = 2 ** layer.iloc[:, -1]
    result = impute_omics(LAYERS | {"mrna": layer}, draws=2, previous=first)
    repeated = impute_omics(LAYERS | {"mrna": layer}, draws=2, previous=result)
    for run in (result, repeated):
        drift, other_scale = run["mrna"].attrs["update"]["refit_advice"]
        assert drift == "samples since the fit have drifted" and "another scale" in other_scale
    assert not result["mirna"].attrs["update"]["drifted"]
    last = result["mrna"].ds.isel(sample=-1)
    assert last["drift"] == Drift.OTHER_SCALE
    assert not last["imputed"].any()
    for key in ("value", "lower", "upper"):
        result["mrna"][key].values[:, 45:] -= shifts
    assert score_samples(result, "mrna", SAMPLES[45:-1])[1] > 0.88


@pytest.mark.parametrize("count", [2, 10])
def test_drift_rarely_alarms_within_a_population(count):
    values, rng = LAYERS["mrna"].values, np.random.default_rng(0)
    drifts = [measure_drift(*np.hsplit(rng.permutation(values, 1), [-count])) for _ in range(20)]
    assert sum(x.is_drifted for x in drifts) <= 1
    assert np.mean([x.states > 0 for x in drifts]) < 0.03
    assert np.median([x.scores for x in drifts]) == pytest.approx(1, abs=0.05)


def test_growth_advises_a_refit():
    fitted = impute_omics({"x": SMALL})
    (advice,) = impute_omics({"x": LAYERS["mirna"]}, previous=fitted)["x"].attrs["update"][
        "refit_advice"
    ]
    assert advice == "it has grown from 20 fitted samples to 60"
