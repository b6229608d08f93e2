"""The saved model of a cohort that was imputed in blocks."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, chunks, impute_omics, simulate_cohort
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.schema import as_cohort
from gapmend.pipelines import load_model, run_job, save_model

LAYERS, GROUND_TRUTH, _ = simulate_cohort(60, mrna=200, mirna=20, methylation=0, missing=0.1)
NEW = {name: layer.iloc[:, 50:] for name, layer in LAYERS.items()}


def compute_rmse(result, name):
    errors = result["value"].to_pandas() - GROUND_TRUTH[name]
    return np.sqrt(np.nanmean(errors[NEW[name].columns].where(NEW[name].isna()) ** 2))


def test_block_model_imputes_new_samples(tmp_path, tiny_limits, monkeypatch):
    """The miRNA layer is complete, so the run itself does not fit it."""
    monkeypatch.chdir(tmp_path)
    refit = impute_omics(LAYERS)
    LAYERS["mrna"].iloc[:, :50].to_csv("mrna.csv")
    GROUND_TRUTH["mirna"].iloc[:, 3:50].to_csv("mirna.csv")
    design = pd.DataFrame({"batch": np.arange(50) // 10, "age": np.arange(50) % 7})
    design.set_axis(LAYERS["mrna"].columns[:50]).rename_axis("sample").to_csv("design.csv")
    tiny_limits()
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 2_500)
    monkeypatch.setattr("gapmend.storage.stores.arrays.STORED_CHUNK_CELLS", 2_500)
    files = {"mrna": "mrna.csv", "mirna": "mirna.csv"}
    run_job("omics", layers=files, design="design.csv", output="out")

    model = load_model("out")
    assert all(chunks.is_chunked(x.values) for x in model.layers.values())
    cohort, is_covered = model.transform(NEW), []
    for name, layer in NEW.items():
        result, expected = cohort[name], GROUND_TRUTH[name].iloc[:, 50:].to_numpy()
        np.testing.assert_array_equal(result["imputed"], layer.isna())
        np.testing.assert_array_equal(result["value"].where(~result["imputed"]), layer)
        assert compute_rmse(result, name) < 1.1 * compute_rmse(refit[name], name)
        is_inside = (result["lower"] <= expected) & (result["upper"] >= expected)
        is_covered += is_inside.values[layer.isna()].tolist()
    assert np.mean(is_covered) > 0.9

    # A copy of the model, other samples beside it, and the order of the input change nothing.
    save_model(model, "copy.zarr")
    subset = {name: layer.iloc[::-1, [7, 2]] for name, layer in NEW.items()}
    actual = load_model("copy.zarr").impute_new_layers(as_cohort(subset, None), SERIAL)
    for name, result in actual.items():
        expected = cohort[name].ds.isel(feature=slice(None, None, -1), sample=[7, 2])
        xr.testing.assert_allclose(result, expected, rtol=1e-3)

    # Only the second block has input, and one feature is unknown.
    layer = NEW["mrna"].iloc[120:].copy()
    layer.loc["unknown"] = [np.nan, *range(9)]
    result = model.impute_new_layers(as_cohort({"mrna": layer}, None), SERIAL)["mrna"]
    assert result["sparse_feature"].values.nonzero()[0].tolist() == [80]
    assert result["value"].isnull().sum() == 1
    with pytest.raises(InputError, match=r"mrna: .* same units"):
        model.transform({"mrna": 2 ** NEW["mrna"]})
