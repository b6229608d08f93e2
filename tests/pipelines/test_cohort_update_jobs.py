"""The omics job with ``previous``."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import impute_omics, simulate_cohort
from gapmend.pipelines import load_model, run_job
from gapmend.storage import open_store

LAYER = simulate_cohort(60, mrna=200, mirna=10, methylation=0, missing=0.1)[0]["mrna"]
CELL_VARIABLES = ["value", "imputed", "lower", "upper", "deviation", "mechanism", "draws"]


def run_omics(layer, output, **options):
    layer.to_csv("mrna.csv")
    summary = run_job("omics", layers={"mrna": "mrna.csv"}, draws=1, output=output, **options)
    return summary, open_store(f"{output}/store.zarr")


@pytest.mark.parametrize("in_blocks", [False, True])
def test_chain_of_runs(in_blocks, tmp_path, monkeypatch, tiny_limits, request):
    monkeypatch.chdir(tmp_path)
    options = {}
    if in_blocks:
        tiny_limits()
        monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 6_000)
        monkeypatch.setattr("gapmend.storage.stores.arrays.STORED_CHUNK_CELLS", 6_000)
        monkeypatch.setattr(
            "gapmend.imputation.omics.blocks.linear_model.MIN_LARGEST_FEATURES", 100
        )
        options["scheduler"] = request.getfixturevalue("threaded_scheduler")
    _, first = run_omics(LAYER.iloc[:, :50], "first")
    shuffled = LAYER.iloc[::-1, 54::-1].copy()
    shuffled.iloc[:, 0] = 2 ** shuffled.iloc[:, 0]
    added = shuffled.iloc[:130].add_prefix("added ", axis=0)  # It fills a whole chunk.
    shuffled = pd.concat([added, shuffled])
    summary, second = run_omics(shuffled, "second", previous="first", **options)
    assert summary["in_blocks"] == in_blocks
    assert summary["previous"]["reused"]
    assert second.attrs["report"]["findings"][0].startswith("Since the previous run: 5 samples")
    assert summary["layers"]["mrna"]["other_scale_samples"] == [LAYER.columns[54]]
    assert summary["layers"]["mrna"]["sparse_features"] == list(added.index)
    assert any("130 features added" in x for x in second.attrs["report"]["findings"])
    np.testing.assert_array_equal(second["mrna"]["value"][:130], added)
    assert "on another scale" in second.attrs["report"]["leading_warnings"][0]

    # The store of an update serves Python, and still has the model of the first run.
    third = impute_omics({"mrna": LAYER}, draws=1, previous=second)
    assert third.attrs["update"]["changed"] == [LAYER.columns[54]]
    assert third["mrna"]["value"].notnull().all()
    for result, previous in ((second, first), (third, second)):
        expected = previous["mrna"].ds[CELL_VARIABLES].sel(feature=LAYER.index)
        expected = expected.drop_sel(sample=LAYER.columns[54], errors="ignore")
        actual = (
            result["mrna"].ds[CELL_VARIABLES].sel(feature=expected.feature, sample=expected.sample)
        )
        xr.testing.assert_equal(*(x.reset_coords(drop=True) for x in (actual, expected)))
    new = {"mrna": LAYER.iloc[:, 55:]}
    values = [load_model(x).transform(new)["mrna"]["value"] for x in ("first", "second")]
    np.testing.assert_array_equal(*values)
    np.testing.assert_allclose(third["mrna"]["value"][:, 55:], values[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "path"), [("1-release", "omics/store.zarr"), ("1-model", "store.zarr")]
)
def test_store_of_an_earlier_release_gives_a_full_fit(name, path, tmp_path):
    with tarfile.open(
        Path(__file__).parents[1] / f"storage/stores/format-{name}.tar.gz"
    ) as archive:
        archive.extractall(tmp_path, filter="data")
    store = open_store(tmp_path / path)
    groups = {name: store[name].ds for name in store.children if "value" in store[name]}
    layers = {name: x["value"].where(~x["imputed"]) for name, x in groups.items()}
    update = impute_omics(layers, previous=store).attrs["update"]
    reason = "the previous result has no saved model"
    assert update == {"added": [], "removed": [], "changed": [], "refit_reason": reason}
