"""Outlier samples, the normalisation check and the PCA of incomplete layers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gapmend.imputation.omics.analysis.quality import (
    compute_principal_components,
    compute_sample_quality,
)

pytestmark = pytest.mark.filterwarnings("error")


def simulate_log_intensities(sample_count=12):
    rng = np.random.default_rng(0)
    return rng.normal(20, 2, (1000, 1)) + rng.normal(0, 0.3, (1000, sample_count))


def test_censored_samples_are_normalised():
    values = simulate_log_intensities()
    values[:, :6][values[:, :6] < 19.5] = np.nan
    assert np.ptp(np.nanmedian(values, axis=0)) > 0.8
    quality = compute_sample_quality(values, "log")
    assert not quality.is_unnormalised and np.ptp(quality.median) < 0.1


@pytest.mark.parametrize("sample_count", [2, 6, 40])
def test_loading_differences_are_recovered_despite_censoring(sample_count):
    offsets = np.linspace(-0.7, 0.7, sample_count)
    values = simulate_log_intensities(sample_count) + offsets
    quality = compute_sample_quality(np.where(values < 19, np.nan, values), "log")
    assert quality.is_unnormalised and not quality.is_outlier.any()
    np.testing.assert_allclose(quality.median - quality.median.mean(), offsets, atol=0.06)


def test_outliers_have_reasons():
    values = simulate_log_intensities(30)
    values[::2, 0], values[:, 3] = np.nan, np.nan
    values[:, 1:3] += [-1, 1]
    quality = compute_sample_quality(values, "log")
    outliers = {key: np.flatnonzero(x).tolist() for key, x in quality.outlier_masks.items()}
    assert outliers == {"many missing values": [0], "low median": [1], "high median": [2]}
    assert not quality.is_unnormalised


@pytest.mark.parametrize(
    ("scale_name", "centre"), [("beta", 0.5), ("discrete", 5), ("linear", 0), ("linear", 2)]
)
def test_medians_are_checked_only_for_abundances(scale_name, centre):
    values = centre + (simulate_log_intensities() - 20) / 20 + np.repeat([-0.25, 0.25], 6)
    assert compute_sample_quality(values, "log").is_unnormalised
    quality = compute_sample_quality(values, scale_name)
    assert quality.median_spread is None and not quality.is_unnormalised


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("plexes/lens18/protein", True),
        ("replicates/hepg2_27", False),
        ("spikeins/three_species_dda_ions", False),
        ("metabolomics/qmdiab356", False),
    ],
)
def test_normalisation_of_real_tables(data, path, expected):
    table = pd.read_table(data / f"omics/{path}.tsv.gz", index_col=0)
    values = np.log2(table.drop(columns="expected_log2_ratio", errors="ignore").to_numpy())
    assert compute_sample_quality(values, "log").is_unnormalised == expected


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_components_of_complete_data_match_svd(shape):
    values = np.random.default_rng(0).normal(size=shape)
    _, singular, right = np.linalg.svd(values - values.mean(axis=1, keepdims=True))
    scores, explained = compute_principal_components(values)
    np.testing.assert_allclose(np.abs(scores), np.abs(singular[:2, None] * right[:2]))
    np.testing.assert_allclose(explained, singular[:2] ** 2 / np.sum(singular**2))


def test_missing_values_do_not_shrink_scores():
    values = simulate_log_intensities()
    values[:, :6] += np.random.default_rng(1).normal(size=(1000, 1))
    complete = compute_principal_components(values)
    values[:700, 0], values[:, 11] = np.nan, np.nan
    scores = compute_principal_components(values).align_signs(complete).scores[0]
    assert scores[0] == pytest.approx(scores[1], rel=0.15) and np.isnan(scores[11])
    assert scores[0] * complete.scores[0, 0] > 0


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=60),
        elements=st.sampled_from([np.nan, 0, 5, 20.5, 1e200]),
    )
)
def test_degenerate_layers(values):
    assert compute_sample_quality(values, "log").is_outlier.shape == values.shape[1:]
    assert 0 <= compute_principal_components(values).explained.sum() <= 1 + 1e-9
