"""Large cohorts, simulated with small ones and lowered limits."""

from unittest.mock import patch

import dask.array
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapmend.imputation import chunks, impute_omics, simulate_cohort
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.omics.blocks import simhash


def compute_rmse(result, ground_truth):
    return np.sqrt(
        np.mean((result["value"].values - np.asarray(ground_truth))[result["imputed"]] ** 2)
    )


@given(
    chunk_rows=st.integers(1, 12),
    rows=st.lists(st.integers(0, 11)).map(lambda x: np.array(sorted(x), int)),
)
def test_dask_and_numpy_arrays_give_equal_rows(chunk_rows, rows):
    def add_row_index(chunk, span):
        return chunk + np.arange(12)[span, None]

    table = np.arange(60.0).reshape(12, 5)
    expected = np.pad(table + np.arange(12)[:, None], ((0, 0), (0, 2)), constant_values=np.nan)
    with patch.object(chunks, "CHUNK_CELLS", 20):
        for array in (table, dask.array.from_array(table, (chunk_rows, 3))):
            mapped = chunks.map_row_chunks(add_row_index, chunks.pad_columns(array, 7), float)
            np.testing.assert_array_equal(chunks.read_rows(mapped, rows), expected[rows])


def test_search_matches_brute_force_with_full_window():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 8)).astype(np.float32)
    rows[7] = 0
    signatures = simhash.hash_features(rows, np.arange(8), 8)
    bits = np.unpackbits(signatures.view(np.uint8), axis=1) * 2.0 - 1
    agreement = np.abs(bits @ bits.T) * (1 - np.eye(300))
    agreement[7] = agreement[:, 7] = 0
    matches = simhash.merge_matches(
        signatures, [simhash.search_matches(signatures, n) for n in range(2)]
    )
    agreements, indices = np.divmod(matches, simhash.AGREEMENT_UNIT)
    np.testing.assert_array_equal(
        agreements, np.sort(agreement)[:, : -simhash.MATCH_COUNT - 1 : -1]
    )
    np.testing.assert_array_equal(
        agreements, np.take_along_axis(agreement, indices, 1) * (agreements > 0)
    )


def test_search_finds_correlated_and_anticorrelated_features(monkeypatch):
    monkeypatch.setattr(simhash, "_WINDOW_WORDS", 128)  # 512 comparisons each, among 6,000
    rng = np.random.default_rng(0)
    first = rng.normal(size=(3000, 100))
    second = rng.choice([-1, 1], (3000, 1)) * first + 0.5 * rng.normal(size=first.shape)
    signatures = simhash.hash_features(np.vstack([first, second]), np.arange(100), 100)
    best = simhash.merge_matches(
        signatures, [simhash.search_matches(signatures, n) for n in range(8)]
    )[:3000, 0]
    assert np.mean(best % simhash.AGREEMENT_UNIT == np.arange(3000, 6000)) > 0.99


@pytest.mark.parametrize("method", ["auto", "lls", "knn", "bpca", "ensemble"])
def test_block_error_is_close_to_single_block_error(tiny_limits, method):
    layers, ground_truth, _ = simulate_cohort(40, mrna=300, methylation=0, missing=0.1)
    options = {"base": "knn"} if method == "ensemble" else {}
    single_block = impute_omics(layers, method, **options)
    tiny_limits()
    cohort = impute_omics(layers, method, **options)
    for name, layer in layers.items():
        result = cohort[name]
        np.testing.assert_array_equal(result["imputed"], layer.isna())
        np.testing.assert_array_equal(result["value"].where(~result["imputed"]), layer)
        assert result.attrs.keys() == single_block[name].attrs.keys()
        assert set(result.variables) == set(single_block[name].variables)
        assert compute_rmse(result, ground_truth[name]) < 1.06 * compute_rmse(
            single_block[name], ground_truth[name]
        )
    assert not cohort["mrna"]["value"].equals(single_block["mrna"]["value"])
    assert cohort.identical(impute_omics(layers, method, runner=SERIAL, **options))


@pytest.mark.parametrize("method", ["auto", "lls"])
def test_predictor_in_another_block_is_used(tiny_limits, method):
    rng = np.random.default_rng(0)
    ground_truth = np.tile(rng.normal(size=(400, 60)), (2, 1)) + 0.1 * rng.normal(size=(800, 60))
    gaps = (rng.random(ground_truth.shape) < 0.1) & (np.arange(800) < 400)[:, None]
    prior = pd.DataFrame({"a": np.arange(400), "b": np.arange(400, 800)})
    tiny_limits()
    for prior_table in (None, prior):
        result = impute_omics(
            {"x": np.where(gaps, np.nan, ground_truth)}, method, prior=prior_table
        )["x"]
        assert compute_rmse(result, ground_truth) < 0.25


def test_global_parameters_apply_to_every_block(tiny_limits):
    """Left-censoring, a log scale with a zero, sparse rows and samples, draws, absent samples."""
    rng, (_, ground_truth, _) = np.random.default_rng(0), simulate_cohort(40, methylation=0)
    protein = 2 ** ground_truth["mrna"].mask(
        ground_truth["mrna"] + rng.normal(0, 0.3, (300, 40)) < 6
    )
    protein.iloc[5:130] = np.nan
    protein.iloc[299, :2], protein["sample40"] = (0, 99), np.nan
    layers = {"protein": protein, "mirna": ground_truth["mirna"].iloc[:, 3:]}
    options = {"draws": 2, "fill_samples": True}
    single_block = impute_omics(layers, **options)
    tiny_limits()
    cohort = impute_omics(layers, **options)
    for name in layers:
        for key in ("imputed", "sparse_feature", "sparse_sample"):
            assert cohort[name][key].equals(single_block[name][key])
        for key in ("scale", "scale_offset", "gaps", "filled_samples"):
            assert cohort[name].attrs.get(key) == single_block[name].attrs.get(key)
        value, lower, upper = (cohort[name][key] for key in ("value", "lower", "upper"))
        assert ((lower <= value) & (value <= upper)).equals(cohort[name]["imputed"])
        varies = cohort[name]["draws"].std("draw").values > 0
        imputed = cohort[name]["imputed"].values
        assert varies[imputed].mean() > 0.95 and not varies[~imputed].any()
    assert cohort["protein"].attrs["gaps"] == "low"
    low = [
        np.log1p(x["protein"]["value"].values[x["protein"]["imputed"]])
        for x in (cohort, single_block)
    ]
    assert np.median(low[0]) == pytest.approx(np.median(low[1]), abs=0.2)


def test_constant_features_do_not_widen_adjacent_intervals(tiny_limits):
    layer = simulate_cohort(12, mrna=400, methylation=0, missing=0.1).layers["mrna"]
    layer.iloc[20:100] *= 0
    tiny_limits()
    deviation = impute_omics({"x": layer})["x"]["deviation"].values
    assert np.nanmax(deviation[:20]) < np.nanmax(deviation[100:])
    assert np.nanmedian(deviation[:20]) == pytest.approx(np.nanmedian(deviation[100:]), rel=0.3)
