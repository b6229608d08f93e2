"""The auto method under each missingness mechanism."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

from gapmend.imputation import CohortImputer, impute_omics, simulate_cohort
from gapmend.imputation.omics.auto.missingness.batch_dropout import BatchDropout
from gapmend.imputation.schema import Mechanism
from gapmend.storage import read_layer


def impute_masked(ground_truth, mask, **options):
    return impute_omics({"x": np.where(mask, np.nan, ground_truth)}, **options)["x"]


def compute_scores(ground_truth, result):
    """Return the bias, the RMSE and the intervals' coverage."""
    imputed = result["imputed"].values
    errors = (result["value"].values - ground_truth)[imputed]
    covered = (result["lower"].values <= ground_truth) & (ground_truth <= result["upper"].values)
    return errors.mean(), np.sqrt(np.mean(errors**2)), covered[imputed].mean()


def simulate_spike_in():
    """Three runs against three, with 60 proteins lower in the first three."""
    rng = np.random.default_rng(0)
    values = rng.normal(24, 1.8, (1000, 1)) + rng.normal(0, 0.25, (1000, 6))
    values[:60] += rng.normal(21.5, 0.7, (60, 1)) - values[:60].mean(axis=1, keepdims=True)
    values[:60, :3] -= 3.3
    mask = rng.random(values.shape) < expit((19.2 - values) / 1.05)
    return values, mask & ((~mask).sum(axis=1, keepdims=True) >= 2)


def simulate_plexes(random_rate=0.0):
    """Four plexes, in shuffled order, from which the less abundant proteins are often absent."""
    rng = np.random.default_rng(0)
    plexes, means = rng.permutation(24) % 4, rng.normal(22, 2.5, (600, 1))
    values = means + rng.normal(0, 0.7, (600, 4))[:, plexes] + rng.normal(0, 0.3, (600, 24))
    is_absent = rng.random((600, 4)) < 0.35 * expit(21 - means)
    is_absent[is_absent.all(axis=1)] = False
    return values, is_absent[:, plexes] | (rng.random(values.shape) < random_rate), plexes


def simulate_label_free(effect_size=0.0, dropout_rate=0.0):
    """Four groups of ten runs, with a detection curve. Return values, undetected and dropped."""
    rng, groups = np.random.default_rng(0), np.arange(40) // 10
    values = rng.normal(22, 2, (400, 1)) + rng.normal(0, 0.7, (400, 40))
    values -= (rng.exponential(effect_size, (400, 4)) * (rng.random((400, 4)) < 0.2))[:, groups]
    is_undetected = rng.random(values.shape) < expit(rng.normal(20, 0.7, 40) - values)
    is_dropped = (rng.random((400, 4)) < dropout_rate)[:, groups]
    return values, is_undetected, is_dropped


def simulate_compounds():
    """Half of the compounds have their lowest 10 to 40% censored."""
    rng = np.random.default_rng(0)
    values = simulate_cohort(80, mrna=200, missing=0).complete["mrna"].values
    values = values + rng.normal(0, 3, (200, 1))
    fractions = rng.uniform(0.1, 0.4, (200, 1)) * (np.arange(200) % 2)[:, None]
    return values, values.argsort(axis=1).argsort(axis=1) < 80 * fractions


def simulate_censored_compounds(quantiles=(0.15, 0.15), random_rate=0.0):
    """Every compound is censored, at a quantile drawn from the range ``quantiles``."""
    rng, values = np.random.default_rng(2), simulate_compounds()[0]
    mask = values.argsort(axis=1).argsort(axis=1) < 80 * rng.uniform(*quantiles, (200, 1))
    return values, mask | (rng.random(values.shape) < random_rate)


def simulate_cycle_thresholds():
    rng = np.random.default_rng(0)
    values = rng.normal(29, 3, (300, 1)) + rng.normal(0, 1.2, (300, 30))
    values = values[(values <= 35).sum(axis=1) >= 10]
    return values, values > 35


def test_on_off_protein_fold_changes():
    values, mask = simulate_spike_in()
    result, is_on_off = impute_masked(values, mask), mask[:60, :3].all(axis=1)
    fold_change = np.diff(result["value"].values.reshape(-1, 2, 3).mean(axis=2))[:, 0]
    assert is_on_off.sum() > 15
    assert (fold_change[:60][is_on_off] > 0.5).all()
    # Each is shrunk by the probability that the protein is absent without an effect.
    assert 1.5 < np.mean(fold_change[:60][is_on_off]) < 3.3
    assert np.sqrt(np.mean(fold_change[60:][mask[60:].any(axis=1)] ** 2)) < 0.7
    assert "batches" not in result.attrs


@pytest.mark.parametrize("has_design", [False, True])
@pytest.mark.parametrize("random_rate", [0.0, 0.03])
def test_batch_dropout_is_unbiased(has_design, random_rate):
    values, mask, plexes = simulate_plexes(random_rate)
    options = {"design": pd.DataFrame({"batch": plexes}, list(map(str, range(24))))}
    result = impute_masked(values, mask, **options if has_design else {})
    bias, rmse, coverage = compute_scores(values, result)
    baseline = (np.nanmean(np.where(mask, np.nan, values), axis=1, keepdims=True) - values)[mask]
    assert abs(bias) < 0.15 and rmse < 1.05 * baseline.std() and coverage > 0.9
    assert 0.75 < result.attrs["rmse"] / rmse < 1.33
    expected = {tuple(map(str, np.flatnonzero(plexes == plex))) for plex in range(4)}
    assert set(map(tuple, result.attrs["batches"])) == expected
    assert result.attrs["batch_source"] == ("design" if has_design else "inferred")
    is_absent = np.column_stack([mask[:, plexes == plex].all(axis=1) for plex in plexes])
    expected = np.where(is_absent, Mechanism.BATCH, Mechanism.RANDOM * mask)
    assert np.mean((result["mechanism"].values == expected)[mask]) > 0.97


def test_batches_are_inferred_despite_undetected_values():
    values, is_undetected, is_dropped = simulate_label_free(dropout_rate=0.1)
    result = impute_masked(values, is_undetected | is_dropped)
    errors = (result["value"].values - values)[is_dropped & result["imputed"].values]
    assert abs(errors.mean()) < 0.2 and errors.std() < 1
    assert [len(batch) for batch in result.attrs["batches"]] == [10] * 4


def test_conditions_with_on_off_features_are_not_batches():
    values, mask, _ = simulate_label_free(effect_size=4)
    assert mask.reshape(400, 4, 10).all(axis=2).sum() > 100
    assert BatchDropout.from_values(np.where(mask, np.nan, values)[~mask.all(axis=1)], None) is None


def test_samples_below_most_feature_limits_are_not_batches():
    """Dilute samples share a missingness pattern, which is far above the layer's lowest values."""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 3, (60, 1)) + rng.normal(0, 1, 100) + rng.normal(0, 0.7, (60, 100))
    values[values.argsort(axis=1).argsort(axis=1) < 15] = np.nan
    assert BatchDropout.from_values(values[:, ~np.isnan(values).all(axis=0)], None) is None


def test_feature_limits_that_correlate_with_abundance_are_not_a_curve():
    rng = np.random.default_rng(5)
    values = rng.normal(0, 3, (40, 1)) + rng.normal(0, 1, 40)
    values += rng.normal(0, 1, (40, 3)) @ rng.normal(0, 0.5, (3, 40)) + rng.normal(0, 0.5, (40, 40))
    fractions = rng.uniform(0.1, 0.4, (40, 1)) * (rng.random((40, 1)) < 0.8)
    fractions[np.argsort(values.mean(axis=1))[:10]] += 0.3
    result = impute_masked(values, values.argsort(axis=1).argsort(axis=1) < 40 * fractions)
    bias, rmse, coverage = compute_scores(values, result)
    assert abs(bias) < 0.2 and rmse < 0.8 and coverage > 0.9


def test_feature_specific_limits():
    values, mask = simulate_compounds()
    result = impute_masked(values, mask)
    minimum = np.where(mask, np.inf, values).min(axis=1)[:, None]
    _, rmse, coverage = compute_scores(values, result)
    baseline_errors = [np.sqrt(np.mean((x - values)[mask] ** 2)) for x in (minimum, minimum - 1)]
    assert rmse < 0.85 * min(baseline_errors) and coverage > 0.9
    assert np.mean((result["value"].values > minimum)[mask]) < 0.02
    assert 0.75 < result.attrs["rmse"] / rmse < 1.33
    assert result.attrs["feature_limit_fraction"] > 0.9
    assert result.attrs["mechanisms"]["detection"] > 0.9


@pytest.mark.parametrize(
    ("quantiles", "random_rate", "gaps"),
    [((0.15, 0.15), 0, {}), ((0.05, 0.4), 0.05, {}), ((0.15, 0.15), 0, {"x": "low"})],
)
def test_limits_in_every_feature(quantiles, random_rate, gaps):
    values, mask = simulate_censored_compounds(quantiles, random_rate)
    result = impute_masked(values, mask, gaps=gaps)
    bias, rmse, coverage = compute_scores(values, result)
    half_minimum = np.where(mask, np.inf, values).min(axis=1)[:, None] - 1
    assert rmse < 0.85 * np.sqrt(np.mean((half_minimum - values)[mask] ** 2))
    assert abs(bias) < 0.15 and coverage > 0.9
    assert result.attrs["gaps"] == "low" and result.attrs["feature_limit_fraction"] > 0.9


def test_intervals_cover_both_mechanisms_of_uncorrelated_features():
    """Without correlations, truncation cannot be distinguished from skewness."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 100)) + rng.normal(0, 3, (200, 1))
    result = impute_masked(values, mask := values.argsort(axis=1).argsort(axis=1) < 15)
    assert compute_scores(values, result)[2] > 0.8
    assert np.mean((result["upper"].values > values.mean(axis=1, keepdims=True))[mask]) > 0.95


@pytest.mark.parametrize("has_feature_rates", [False, True])
def test_skewed_features_are_not_classified_as_censored(has_feature_rates):
    rng, values = np.random.default_rng(1), np.exp(simulate_compounds()[0] / 2)
    values /= values.std(axis=1, keepdims=True)
    rates = rng.uniform(0, 0.3, (200, 1)) if has_feature_rates else 0.1
    result = impute_masked(values, rng.random(values.shape) < rates, scale={"x": "linear"})
    assert abs(compute_scores(values, result)[0]) < 0.08 and result.attrs["gaps"] == "random"


def test_disjoint_panel_interval_coverage():
    values = simulate_cohort(40, mrna=200, missing=0).complete["mrna"].values
    mask = (np.arange(200) < 100)[:, None] == (np.arange(40) < 20)
    mask[0] = False
    result = impute_masked(values, mask)
    _, rmse, coverage = compute_scores(values, result)
    assert coverage > 0.9 and 0.75 < result.attrs["rmse"] / rmse < 1.33


@pytest.mark.parametrize("limit", [35.0, np.inf, None])
def test_cycle_thresholds_are_right_censored(limit):
    values, mask = simulate_cycle_thresholds()
    layer = xr.DataArray(np.where(mask, np.nan, values), dims=("f", "s"))
    if limit:
        layer.coords["upper_limit"] = layer.dims, np.where(mask, limit, np.nan)
    result = impute_omics({"x": layer}, draws=2)["x"]
    bias, rmse, coverage = compute_scores(values, result)
    assert result.attrs["gaps"] == "high" and abs(bias) < 0.3 and coverage > 0.9
    assert 0.75 < result.attrs["rmse"] / rmse < 1.33
    if limit:
        bound = limit if limit == 35 else layer.max("s").values[:, None]
        for key in ("value", "lower", "draws"):
            assert (result[key].values >= bound)[..., mask].all()
    else:
        assert result.attrs["detection_curve"]["limit"] == pytest.approx(35, abs=0.2)
        assert result.attrs["detection_curve"]["width"] < 0


def test_stated_limits_bound_log_scale_values():
    values, mask = simulate_compounds()
    layer = xr.DataArray(np.where(mask, np.nan, 2**values), dims=("f", "s"))
    limits = np.where(mask, 0.99 * layer.min("s").values[:, None], np.nan)
    result = impute_omics({"x": layer.assign_coords(detection_limit=(layer.dims, limits))}, draws=3)
    for key in ("value", "upper", "draws"):
        assert (result["x"][key].values <= limits)[..., mask].all()
    assert (result["x"]["mechanism"].values[mask] == Mechanism.DETECTION).all()


@pytest.mark.parametrize(("mechanism", "direction"), [("low", -1), ("random", 0), ("high", 1)])
def test_gaps_setting_forces_the_mechanism(mechanism, direction):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 8))
    result = impute_masked(values, rng.random(values.shape) < 0.1, gaps={"x": mechanism})
    assert result.attrs["gaps"] == mechanism
    assert np.sign(round(2 * compute_scores(values, result)[0])) == direction


def test_covariates_reduce_error():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(20, 60))
    values, mask = covariates + rng.normal(0, 0.3, (20, 60)), rng.random((20, 60)) < 0.1
    design = pd.DataFrame(covariates.T, list(map(str, range(60)))).add_prefix("dose")
    errors = [
        compute_scores(values, impute_masked(values, mask, design=x))[1] for x in (design, None)
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("simulate", [simulate_spike_in, simulate_plexes, simulate_compounds])
def test_blocked_result_matches_unblocked(tiny_limits, simulate):
    values, mask, *_ = simulate()
    unblocked = impute_masked(values, mask)
    tiny_limits()
    blocks = impute_masked(values, mask)
    assert not blocks["value"].equals(unblocked["value"])
    assert compute_scores(values, blocks)[0] == pytest.approx(
        compute_scores(values, unblocked)[0], abs=0.2
    )
    assert compute_scores(values, blocks)[2] > 0.9
    assert blocks.attrs["mechanisms"] == pytest.approx(unblocked.attrs["mechanisms"], abs=0.1)
    assert blocks.attrs.get("batches") == unblocked.attrs.get("batches")
    assert np.mean((blocks["mechanism"] == unblocked["mechanism"]).values[mask]) > 0.9


@pytest.mark.parametrize(
    "simulate", [simulate_plexes, simulate_compounds, simulate_censored_compounds]
)
def test_transformer_applies_missingness_model(simulate):
    values, mask, *plexes = simulate()
    is_new = plexes[0] == 3 if plexes else np.arange(80) >= 60
    mask &= (~mask[:, ~is_new]).any(axis=1, keepdims=True)
    samples = np.where(mask, np.nan, values).T
    imputer = CohortImputer().fit(samples[~is_new])
    imputed = imputer.transform(samples[is_new])
    assert abs((imputed.T - values[:, is_new])[mask[:, is_new]].mean()) < 0.2
    np.testing.assert_allclose(imputer.transform(samples[is_new][:1]), imputed[:1], atol=1e-3)


def test_transformer_applies_group_effects():
    values, mask = simulate_spike_in()
    samples, is_on_off = np.where(mask, np.nan, values).T, mask[:60, :3].all(axis=1)
    imputed = CohortImputer().fit(samples).transform(samples[:1])[0]
    assert (imputed - np.nanmean(samples, axis=0))[:60][is_on_off].mean() < -1.5


def test_real_spike_in_sign_and_error_stability(data):
    table = pd.read_table(data / "omics/spikeins/ups1_500_5000.tsv.gz", index_col=0)
    is_on_off = (table.pop("expected_log2_ratio") > 0) & table.iloc[:, :3].isna().all(axis=1)
    results = [impute_omics({"x": table}, seed=seed)["x"] for seed in range(4)]
    values = np.log2(results[0]["value"].values[is_on_off])
    assert len(values) == 22 and (values[:, :3].mean(axis=1) < values[:, 3:].mean(axis=1)).all()
    estimates = [result.attrs["rmse"] for result in results]
    assert max(estimates) < 1.1 * min(estimates)


def test_real_plexes_are_inferred(data):
    layer = read_layer(data / "omics/plexes/lens18/protein.tsv.gz")
    attributes = impute_omics({"x": layer})["x"].attrs
    plexes = [{sample.partition("_")[2] for sample in batch} for batch in attributes["batches"]]
    assert plexes == [{"Set1"}, {"Set2"}, {"Set3"}] and attributes["mechanisms"]["batch"] > 0.99


def create_censored_layer(values, mask, limit):
    layer = xr.DataArray(np.where(mask, np.nan, values), dims=("f", "s"))
    return layer.assign_coords(detection_limit=(layer.dims, np.where(mask, limit, np.nan)))


def test_transformer_respects_stated_limits():
    values, mask = simulate_compounds()
    limits = np.where(mask, np.inf, values).min(axis=1, keepdims=True)
    mask[0], limits[0] = True, -50
    samples = create_censored_layer(values, mask, limits).T
    imputed = CohortImputer().fit(samples[:60]).transform(samples[60:]).T
    assert (imputed <= limits)[mask[:, 60:]].all()
    assert abs((imputed - values[:, 60:])[1:][mask[1:, 60:]].mean()) < 0.15


def test_forced_right_censoring_of_undetected_cells():
    values, mask = simulate_cycle_thresholds()
    result = impute_omics(
        {"x": create_censored_layer(values, mask, np.inf)}, gaps={"x": "high"}, draws=5
    )["x"]
    # The features share a limit, so one whose maximum is lower gets the layer's.
    assert result["value"].values[mask].min() > values[~mask].max()
    assert np.mean(result["draws"].values[:, mask] == values[~mask].max()) < 0.03


def test_direction_inference_from_few_censored_features():
    rng = np.random.default_rng(1)
    values = rng.uniform(20, 39, (96, 1)) + rng.normal(0, 1.3, (96, 24))
    result = impute_masked(values, values > 40)
    assert result.attrs["gaps"] == "high" and compute_scores(values, result)[2] > 0.8


def test_row_mean_rmse_includes_censoring_shift():
    rng = np.random.default_rng(2)
    values = rng.normal(0, 1, (60, 1)) + rng.normal(size=(60, 20))
    layer = create_censored_layer(values, mask := values < -1.5, -1.5)
    result = impute_omics({"x": layer})["x"]
    errors = (layer.mean("s").values[:, None] - values)[mask & result["imputed"].values]
    assert 0.75 < result.attrs["row_mean_rmse"] / np.sqrt(np.mean(errors**2)) < 1.33


def test_zeros_in_wide_range_intensities_are_missing():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(8.5, 2, (100, 1)) + rng.normal(0, 0.3, (100, 8)))
    values[0, 0], values[rng.random(values.shape) < 0.05] = 11, 0
    assert impute_omics({"x": values})["x"].attrs["zeros_as_missing"] == np.sum(values == 0)
