"""cohort.h5mu retains the annotations and matrices of h5ad and h5mu inputs."""

from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gapmend.imputation import simulate_cohort
from gapmend.imputation.chunks import is_chunked
from gapmend.pipelines import run_job
from gapmend.storage.formats.layers import open_layer

pytestmark = pytest.mark.filterwarnings("ignore")
LAYERS = simulate_cohort(12, mrna=150, methylation=0).layers


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_anndata(table):
    data = anndata.AnnData(table.T)
    rng, (sample_count, feature_count) = np.random.default_rng(0), data.shape
    data.obs["stage"] = pd.Categorical(rng.choice(["I", "II"], sample_count), ["II", "I"], True)
    data.obs["age"] = rng.integers(20, 80, sample_count)
    data.obs["is_treated"] = rng.random(sample_count) < 0.5
    data.obs["barcode"] = [f"x{n}" for n in range(sample_count)]
    data.var["length"] = rng.random(feature_count, np.float32)
    data.obsm["X_pca"] = rng.random((sample_count, 3), np.float32)
    data.obsm["scores"] = data.obs[["age"]] / 2
    data.obsm["graph"] = scipy.sparse.csc_matrix(rng.poisson(1, (sample_count, 4)))
    data.varm["loadings"] = rng.random((feature_count, 3))
    data.layers["counts"] = scipy.sparse.csc_matrix(rng.poisson(1, data.shape))
    data.layers["imputed"] = rng.random(data.shape, np.float32)
    return data


def export_cohort(layers, output="out", **settings):
    run_job("omics", layers=layers, output=output, method="lls", export=["h5mu"], **settings)
    return mudata.read_h5mu(f"{output}/cohort.h5mu")


def assert_elements_equal(actual, expected, check_dtype=True):
    obs = actual.obs.drop(columns="name_in_layer")
    pd.testing.assert_frame_equal(
        obs, expected.obs, check_dtype=check_dtype, check_categorical=check_dtype
    )
    pd.testing.assert_frame_equal(actual.var, expected.var)
    pd.testing.assert_frame_equal(actual.obsm["scores"], expected.obsm["scores"])
    for result, reference in [
        (actual.obsm["X_pca"], expected.obsm["X_pca"]),
        (actual.obsm["graph"].toarray(), expected.obsm["graph"].toarray()),
        (actual.varm["loadings"], expected.varm["loadings"]),
        (actual.layers["counts"].toarray(), expected.layers["counts"].toarray()),
        (actual.layers["input_imputed"], expected.layers["imputed"]),
    ]:
        np.testing.assert_array_equal(result, reference, strict=True)


def test_h5ad_elements_are_retained_and_do_not_change_results():
    (data := build_anndata(LAYERS["mrna"])).write("full.h5ad")
    anndata.AnnData(data.X, data.obs, data.var).write("minimal.h5ad")
    actual = export_cohort({"mrna": "full.h5ad"})["mrna"]
    assert_elements_equal(actual, data)
    assert actual.layers["counts"].format == "csc"
    np.testing.assert_array_equal(actual.layers["imputed"], np.isnan(data.X))
    export_cohort({"mrna": "minimal.h5ad"}, "minimal")
    assert Path("out/mrna.tsv").read_bytes() == Path("minimal/mrna.tsv").read_bytes()
    assert open_layer("full.h5ad").identical(open_layer("full.h5ad"))  # so the run key is stable


@pytest.mark.parametrize("is_large", [False, True])
def test_h5mu_elements_stay_aligned_with_appended_samples(tiny_limits, is_large):
    mrna, mirna = build_anndata(LAYERS["mrna"].iloc[:, :1:-1]), build_anndata(LAYERS["mirna"])
    cohort = mudata.MuData({"mirna": mirna, "mrna": mrna})
    cohort.obs["site"] = pd.Categorical([*"abc"] * 4)
    cohort.obsm["X_mofa"] = np.arange(24.0).reshape(12, 2)
    cohort.write("input.h5mu")
    if is_large:
        tiny_limits()
    assert is_chunked(open_layer("input.h5mu", modality="mrna")["anndata_layer_0"].data) == is_large
    layers = dict.fromkeys(["mrna", "mirna"], "input.h5mu")
    run_job("omics", layers=layers, output="out", export=["h5mu"], fill_samples=True)
    actual = mudata.read_h5mu("out/cohort.h5mu")
    assert_elements_equal(actual["mirna"], mirna)
    assert_elements_equal(actual["mrna"][:10].copy(), mrna, check_dtype=False)
    appended = actual["mrna"][10:]
    assert appended.obs[["stage", "age", "is_treated", "barcode"]].isna().all(axis=None)
    assert np.isnan(appended.obsm["X_pca"]).all() and not appended.layers["counts"].nnz
    assert actual["mrna"].obs.dtypes[["age", "is_treated"]].tolist() == ["Int64", "boolean"]
    rows = actual.obs_names.get_indexer(cohort.obs_names)
    pd.testing.assert_series_equal(actual.obs["site"].iloc[rows], cohort.obs["site"])
    np.testing.assert_array_equal(actual.obsm["X_mofa"][rows], cohort.obsm["X_mofa"])


def test_matrix_setting_retains_input_x():
    data = build_anndata(LAYERS["mrna"])
    data.layers["raw"], data.X = data.X, np.ones(data.shape)
    data.write("input.h5ad")
    actual = export_cohort({"mrna": "input.h5ad"}, set={"mrna": {"matrix": "raw"}})["mrna"]
    assert_elements_equal(actual, data)
    np.testing.assert_array_equal(actual.layers["input_X"], data.X)
    np.testing.assert_array_equal(actual.layers["raw"], data.layers["raw"])
    np.testing.assert_array_equal(actual.layers["imputed"], np.isnan(data.layers["raw"]))


def test_elements_are_transposed_with_orientation():
    (data := build_anndata(LAYERS["mrna"])).T.write("input.h5ad")
    settings = {"mrna": {"orientation": "features-in-rows"}}
    assert_elements_equal(export_cohort({"mrna": "input.h5ad"}, set=settings)["mrna"], data)
