"""Studies of a cohort in blocks, simulated with a small one and lowered limits."""

from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import simulate_cohort
from gapmend.imputation.errors import TaskError
from gapmend.imputation.evaluation import cohort_study, masks, scores
from gapmend.imputation.evaluation.layer_masking import LayerMasking
from gapmend.imputation.omics.preprocessing.scales import ScaleTransform
from gapmend.imputation.omics.row_statistics import impute_row_means
from gapmend.pipelines import run_job


@pytest.mark.parametrize("gaps", masks.MASKS)
def test_chunked_mask_follows_the_whole_layers_pattern(gaps):
    """The rows are in order of abundance, so no chunk represents the layer."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(900, 40)) + np.linspace(0, 6, 900)[:, None]
    values[:300:2, :10] = np.nan
    masking = LayerMasking(gaps, 0.2, 0, ScaleTransform.from_values(values, "linear"), None)
    chunked = dask.array.from_array(values, (100, -1))
    lazy = masking.mask_chunks(chunked, masking.fit_masker(values[::3], 1), 1)
    actual, expected = lazy.compute(), masking.mask_values(values, rng)
    np.testing.assert_array_equal(lazy[150:250].compute(), actual[150:250])
    np.testing.assert_array_equal(actual[~np.isnan(actual)], values[~np.isnan(actual)])
    thirds = [np.isnan(x).reshape(3, -1).mean(axis=1) for x in (actual, expected)]
    np.testing.assert_allclose(*thirds, atol=0.05)
    is_repeated = np.array_equal(np.isnan(actual[300:400]), np.isnan(actual[400:500]))
    assert is_repeated == (gaps == "samples")


def test_scores_by_chunk_equal_whole_scores():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(30, 20)) + np.arange(30)[:, None]
    completed, mask = expected + rng.normal(0.1, size=(30, 20)), rng.random((30, 20)) < 0.2
    mask[:10] = False
    parts = zip(*(np.split(x, 3) for x in (expected, completed, mask)), strict=True)
    actual = scores.merge_scores([scores.ErrorSums.from_rows(*x) for x in parts])
    baseline = impute_row_means(np.where(mask, np.nan, completed))
    assert actual == pytest.approx(
        {
            "hidden": mask.sum(),
            "scored_fraction": mask.mean(),
            "nrmse": scores.compute_nrmse(expected, completed, mask),
            "row_mean_nrmse": scores.compute_nrmse(expected, baseline, mask),
            "rmse": scores.compute_rmse(expected, completed, mask),
            "bias": (completed - expected)[mask].mean(),
        }
    )


def test_study_in_blocks_resumes_and_bounds_reads(tmp_path, tiny_limits, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = simulate_cohort(40, mrna=200, methylation=0, missing=0.02).layers["mrna"]
    layer.iloc[7, 1:] = layer.iloc[1:, 5] = np.nan
    layer.to_csv("mrna.csv")
    options = {"layers": {"mrna": "mrna.csv"}, "methods": ["auto", "downshift"], "replicates": 1}
    options |= {"missing": [0.15], "sample_counts": [30], "noise": [0.1]}
    run_job("study omics", output="whole", **options)
    tiny_limits()
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 2_000)
    monkeypatch.setattr("gapmend.storage.stores.arrays.STORED_CHUNK_CELLS", 2_000)
    sizes, methods = [], []
    compute, impute_cohort = dask.array.Array.compute, cohort_study.impute_cohort

    def record_size(array, **options):
        sizes.append(array.size)
        return compute(array, **options)

    def fail_second_run(cohort, config, *arguments, **tables):
        methods.append(config.method)
        if len(methods) == 2:
            raise TaskError("a worker failed")
        return impute_cohort(cohort, config, *arguments, **tables)

    monkeypatch.setattr(dask.array.Array, "compute", record_size)
    monkeypatch.setattr(cohort_study, "impute_cohort", fail_second_run)
    with pytest.raises(TaskError):
        run_job("study omics", output="blocks", **options)
    assert list(Path("blocks").rglob("nested/run-0")) and not list(Path("blocks").rglob("auto-1"))
    run_job("study omics", output="blocks", **options)
    assert methods == ["auto", "downshift", "downshift"] and 0 < max(sizes) <= 2_000
    actual, expected = (pd.read_table(f"{x}/results.tsv") for x in ("blocks", "whole"))
    assert actual["failure"].isna().all() and actual["hidden"].nunique() == 1
    columns = ["scored_fraction", "nrmse", "row_mean_nrmse"]
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=0.15)
