"""A fitted model is saved as arrays, loaded, and applied to new samples."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import CohortImputer, InputError, simulate_cohort
from gapmend.pipelines import load_model, run_job, save_model

LAYERS, GROUND_TRUTH, TARGETS = simulate_cohort(60, mrna=120, mirna=20, methylation=0, missing=0.1)
TRAINING = {name: layer.iloc[:, :45] for name, layer in LAYERS.items()}
NEW = {name: layer.iloc[:, 45:] for name, layer in LAYERS.items()}


def compute_error_ratio(result, ground_truth, row_means):
    """Return the RMSE of the imputed cells, relative to that of ``row_means``."""
    mask = result["imputed"].values
    baseline = ground_truth.sub(row_means, axis=0).to_numpy()[mask]
    return np.linalg.norm(
        (result["value"].values - ground_truth.to_numpy())[mask]
    ) / np.linalg.norm(baseline)


@pytest.fixture(scope="module")
def imputer():
    return CohortImputer(targets=TARGETS).fit(pd.concat(TRAINING).T)


def test_loaded_model_equals_fitted_model(imputer, tmp_path):
    save_model(imputer.model_, tmp_path / "model.zarr")
    actual = load_model(tmp_path / "model.zarr").transform(NEW)
    xr.testing.assert_identical(actual, imputer.model_.transform(NEW))
    values = np.vstack([actual[name]["value"] for name in NEW])
    np.testing.assert_array_equal(values.T, imputer.transform(pd.concat(NEW).T))
    with pytest.raises(InputError, match="must be a CohortModel"):
        save_model(imputer, tmp_path / "other.zarr")
    with pytest.raises(InputError, match="already exists"):
        save_model(imputer.model_, tmp_path / "model.zarr")


def test_censored_model_round_trips(tmp_path):
    intensities = 2 ** GROUND_TRUTH["mrna"]
    samples = intensities.mask(intensities < np.quantile(intensities, 0.2), 0).T * 1000
    model = CohortImputer().fit(samples[:45]).model_
    save_model(model, tmp_path / "model.zarr")
    actual = load_model(tmp_path / "model.zarr").transform({"x": samples[45:].T})
    xr.testing.assert_identical(actual, model.transform({"x": samples[45:].T}))
    imputed = actual["x"]["value"].values[actual["x"]["imputed"]]
    assert len(imputed) > 100 and np.median(imputed) < samples[samples > 0].stack().quantile(0.1)


def test_new_zeros_are_missing_if_the_fit_had_none():
    training, new = (1000 * 2 ** x["mrna"] for x in (TRAINING, NEW))
    model = CohortImputer().fit(training.T).model_
    xr.testing.assert_equal(model.transform({"x": new.fillna(0)}), model.transform({"x": new}))
    model = CohortImputer(zeros={"x": "values"}).fit(training.T).model_
    assert not model.transform({"x": new.fillna(0)})["x"]["imputed"].any()


def test_features_match_by_name(imputer):
    expected = imputer.model_.transform(NEW)
    shuffled = {name: layer.sample(frac=1, random_state=0) for name, layer in NEW.items()}
    actual = imputer.model_.transform(dict(reversed(shuffled.items())))
    for name, layer in shuffled.items():
        assert list(actual[name]["feature"].values) == list(layer.index)
        xr.testing.assert_equal(
            actual[name].to_dataset(), expected[name].to_dataset().sel(feature=layer.index.values)
        )
    frame = imputer.transform(pd.concat(shuffled).T)
    np.testing.assert_array_equal(frame["mrna"][NEW["mrna"].index].T, expected["mrna"]["value"])


def test_absent_and_unknown_features(imputer):
    layer = NEW["mrna"].iloc[20:].copy()
    layer.loc["unknown"] = [np.nan, *range(14)]
    result = imputer.model_.transform({"mrna": layer})["mrna"]
    np.testing.assert_array_equal(result["value"].where(~result["imputed"]), layer)
    assert result["sparse_feature"].values.nonzero()[0].tolist() == [100]
    assert result["value"].isnull().sum() == 1
    ground_truth = GROUND_TRUTH["mrna"].iloc[20:, 45:]
    means = TRAINING["mrna"].iloc[20:].mean(axis=1)
    assert compute_error_ratio(result.ds.isel(feature=slice(100)), ground_truth, means) < 0.8


def test_absent_predictors_are_estimated(imputer):
    """At their means, they would shrink every prediction."""
    result = imputer.model_.transform({"mirna": NEW["mirna"]})["mirna"]
    ground_truth, means = GROUND_TRUTH["mirna"].iloc[:, 45:], TRAINING["mirna"].mean(axis=1)
    assert compute_error_ratio(result, ground_truth, means) < 0.82


def test_loaded_model_with_repeated_samples_accepts_absent_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAINING["mrna"].set_axis([*TRAINING["mrna"].columns[:43], "pool", "pool"], axis=1).to_csv(
        "a.csv"
    )
    TRAINING["mirna"].iloc[:, :43].to_csv("b.csv")
    run_job("omics", layers={"mrna": "a.csv", "mirna": "b.csv"}, output="out")
    result = load_model("out").transform({"mirna": NEW["mirna"]})
    np.testing.assert_array_equal(result["mirna"]["imputed"], NEW["mirna"].isna())


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"protein": NEW["mrna"]}, "layer 'protein'"),
        ({"mrna": NEW["mrna"].T}, "mrna: no feature is in the model"),
        ({"mrna": 2 ** NEW["mrna"]}, "mrna: .* same units"),
        ({"mrna": NEW["mrna"] + np.log2(100)}, "mrna: .* same units"),
    ],
)
def test_mismatched_input_is_refused(imputer, layers, message):
    with pytest.raises(InputError, match=message):
        imputer.model_.transform(layers)


def test_run_saves_its_model(tmp_path, monkeypatch):
    """The miRNA layer is complete, so the run itself does not fit it."""
    monkeypatch.chdir(tmp_path)
    TRAINING["mrna"].to_csv("mrna.csv")
    GROUND_TRUTH["mirna"].iloc[:, :45].to_csv("mirna.csv")
    design = pd.DataFrame({"batch": np.arange(45) // 9, "age": np.arange(45) % 7})
    design.set_axis(TRAINING["mrna"].columns).rename_axis("sample").to_csv("design.csv")
    files = {"mrna": "mrna.csv", "mirna": "mirna.csv"}
    run_job("omics", layers=files, design="design.csv", output="out")
    cohort, is_covered = load_model("out").transform(NEW), []
    for name, result in cohort.items():
        ground_truth, mask = GROUND_TRUTH[name].iloc[:, 45:], NEW[name].isna().to_numpy()
        np.testing.assert_array_equal(result["imputed"], mask)
        assert compute_error_ratio(result, ground_truth, TRAINING[name].mean(axis=1)) < 0.85
        is_inside = (result["lower"] <= ground_truth.values) & (
            result["upper"] >= ground_truth.values
        )
        is_covered += is_inside.values[mask].tolist()
    assert np.mean(is_covered) > 0.9

    run_job("omics", layers=files, method="knn", output="knn")
    with pytest.raises(InputError, match=r"knn/store\.zarr: the store has no model"):
        load_model("knn/store.zarr")
