"""The differential test: agreement with limma, calibration, on/off features and invalid designs."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import run_r
from scipy import stats

from gapmend.imputation import InputError, compute_differential_abundance, impute_omics
from gapmend.imputation.evaluation.experiment_simulation import simulate_experiment
from gapmend.imputation.omics.analysis.differential.detection import compute_exact_tail
from gapmend.imputation.omics.analysis.differential.least_squares import LinearModel
from gapmend.imputation.schema import CELL

INTENSITIES, DESIGN, CHANGE = simulate_experiment(2000)
CONTRAST = "treated:control"
STATISTICS = ["log2_fold_change", "lower", "upper", "p", "q"]
LIMMA = """
suppressMessages(library(limma))
for (count in c(4, 20, 300)) for (terms in strsplit(args[3], ",")[[1]]) {
  values <- read.csv(args[1], row.names = 1)[1:count, ]
  design <- model.matrix(as.formula(paste("~", terms)), read.csv(args[2]))
  fit <- eBayes(lmFit(values, design), trend = TRUE)
  for (term in c("conditionB", "conditionC")) {
    table <- topTable(fit, term, Inf, sort.by = "none", confint = TRUE)
    write.table(table[c("logFC", "CI.L", "CI.R", "P.Value")], col.names = FALSE)
  }
}
"""


def run_test(values=INTENSITIES, design=DESIGN, contrast=CONTRAST):
    return compute_differential_abundance({"x": values}, "x", design, contrast)


def simulate_groups(sizes, feature_count=1000, seed=0):
    """Return complete log2 values without changes, and a design with conditions A and B."""
    rng = np.random.default_rng(seed)
    deviation = 0.3 / np.sqrt(rng.gamma(3, 1 / 3, (feature_count, 1)))
    values = rng.normal(25, 2, (feature_count, 1))
    values = values + deviation * rng.standard_normal((feature_count, sum(sizes)))
    design = pd.DataFrame({"condition": np.repeat(["A", "B"], sizes)}).rename(index="s{}".format)
    return pd.DataFrame(values, columns=design.index), design


def mask_low_values(values, limit=23.5, width=0.7, seed=0):
    return values.mask(values < np.random.default_rng(seed).logistic(limit, width, values.shape))


def test_complete_data_agree_with_limma(tmp_path):
    values, design = simulate_groups((6, 6), 300)
    values.iloc[:30, 4:8] += 1
    design = design.assign(
        condition=np.repeat(list("ABC"), 4),
        batch=list("xxyyxyyyxxxy"),
        age=np.arange(12) ** 2 % 17 + 30,
        subject=list("pqrs") * 3,
    )
    values.to_csv(tmp_path / "values.csv")
    design.to_csv(tmp_path / "design.csv")
    models = ["condition", "condition+batch+age", "condition+subject", "condition+subject+batch"]
    output = run_r(LIMMA, tmp_path / "values.csv", tmp_path / "design.csv", ",".join(models))
    tables = [
        run_test(values[:count], design[model.split("+")], ["B:A", "C:A"])
        for count in (4, 20, 300)
        for model in models
    ]
    expected = pd.read_csv(io.StringIO(output), sep=" ", header=None, index_col=0)
    np.testing.assert_allclose(pd.concat(tables)[STATISTICS[:4]], expected, rtol=1e-5, atol=1e-12)
    first = tables[-1][:300].sort_values("p")
    np.testing.assert_allclose(first["q"][4:], stats.false_discovery_control(first["p"])[4:])


@pytest.mark.parametrize("seed", range(4))
def test_least_squares_kernel_matches_pseudoinverse(seed):
    rng = np.random.default_rng(seed)
    strata, conditions = rng.integers(0, 1 + 2 * seed, 14), np.arange(14) % 3
    columns = np.vstack([conditions == np.arange(3)[:, None], rng.normal(size=(seed, 14))])
    contrasts = np.pad([[-1.0, 1, 0], [0, -1, 1]], ((0, 0), (0, seed)))
    values = rng.normal(20, 1, (60, 14))
    values[rng.random(values.shape) < np.linspace(0, 0.9, 60)[:, None]] = np.nan
    fit = LinearModel(strata, columns, contrasts).fit(values)
    assert np.isinf(fit.unscaled_variance).any() and np.isfinite(fit.unscaled_variance).any()
    dense = np.vstack([columns, strata == np.unique(strata)[:, None]]).T
    weights = np.pad(contrasts, ((0, 0), (0, dense.shape[1] - len(columns))))
    for row, estimate, variance, residuals, df in zip(values, *fit, strict=True):
        mask = ~np.isnan(row)
        inverse = np.linalg.pinv(dense[mask], rcond=1e-10)
        is_estimable = np.isclose(weights @ inverse @ dense[mask], weights).all(axis=1)
        expected = np.where(is_estimable, ((weights @ inverse) ** 2).sum(axis=1), np.inf)
        np.testing.assert_allclose(variance, expected)
        np.testing.assert_allclose(
            estimate, weights @ inverse @ row[mask] * is_estimable, atol=1e-8
        )
        np.testing.assert_allclose(
            residuals[mask], row[mask] - dense[mask] @ inverse @ row[mask], atol=1e-8
        )
        assert df == mask.sum() - round(np.trace(dense[mask] @ inverse))


def test_exact_tail_matches_noncentral_hypergeometric():
    first, second = np.mgrid[:6, :9].reshape(2, -1)
    expected = stats.nchypergeom_fisher.sf(first - 1, 13, 5, first + second, np.exp(0.7))
    np.testing.assert_allclose(compute_exact_tail(first, first + second, (5, 8), 0.7), expected)


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (10, 10), (3, 30), (200, 200)])
@pytest.mark.parametrize("depth_difference", [0, 1])
def test_null_p_values_are_calibrated(sizes, depth_difference):
    """With ``depth_difference``, B's runs have a higher detection limit, and no change."""
    values, design = simulate_groups(sizes, 4000)
    limits = np.repeat([23.5, 23.5 + depth_difference], sizes)
    table = run_test(mask_low_values(values, limits), design, "B:A")
    counts = table[["observed_A", "observed_B"]]
    incomplete = table[(counts.sum(axis=1) < sum(sizes)) & counts.all(axis=1)]
    assert len(incomplete) > 900 and np.mean(table["p"] < 0.01) < 0.015
    assert 0.03 < np.mean(incomplete["p"] < 0.05) < 0.075
    assert np.sum(table["q"] < 0.05) == 0


def test_discoveries_hold_fdr_and_exceed_observed_value_test():
    table = run_test()
    is_listed = table["q"] < 0.05
    assert np.mean(CHANGE[is_listed] == 0) < 0.08 and np.sum(CHANGE[is_listed] != 0) > 130
    assert (table["log2_fold_change"] * CHANGE)[is_listed].min() >= 0
    assert (
        np.mean(((table["lower"] <= CHANGE) & (table["upper"] >= CHANGE))[table["p"].notna()])
        > 0.93
    )
    excludes_zero = (table["lower"] > 0) | (table["upper"] < 0)
    assert excludes_zero.equals(table["p"] < 0.05)


def test_fold_change_is_unbiased_under_feature_limits():
    values, design = simulate_groups((30, 30), 400)
    values.iloc[:100, 30:] += 0.3
    censored = values.mask(values.lt(values.quantile(0.4, axis=1), axis=0))
    observed_difference = censored.iloc[:100, 30:].mean(axis=1) - censored.iloc[:100, :30].mean(
        axis=1
    )
    assert observed_difference.mean() < 0.15
    table = run_test(censored, design, "B:A")[:100]
    assert abs(table["log2_fold_change"].mean() - 0.3) < 0.06 and np.mean(table["q"] < 0.05) > 0.6


@pytest.mark.parametrize("size", [3, 10])
def test_on_off_features_have_one_sided_intervals(size):
    values, design = simulate_groups((size, size))
    values.iloc[:20] += 27 - values.iloc[:20].mean(axis=1).values[:, None]
    values = mask_low_values(values, 22)
    values.iloc[:10, :size] = values.iloc[10:20, size:] = values.iloc[20] = np.nan
    table = run_test(values, design, "B:A")
    up, down = table[:10], table[10:20]
    assert table["q"][:20].max() < 0.05 and table.loc[20, STATISTICS].isna().all()
    assert (up["log2_fold_change"] > up["lower"]).all() and up["lower"].min() > 0
    assert (down["log2_fold_change"] < down["upper"]).all() and down["upper"].max() < 0
    assert np.isposinf(up["upper"]).all() and np.isneginf(down["lower"]).all()
    assert not up["observed_A"].any() and not down["observed_B"].any()


def test_on_off_excess_needs_support_from_observed_changes():
    """Each condition detects a feature in all runs or none, as after matching within conditions."""
    values, design = simulate_groups((3, 3), 2000)
    is_detected = mask_low_values(values[["s0", "s3"]], 23.5, 1).notna().values.repeat(3, axis=1)
    table = run_test(values.where(is_detected), design, "B:A")
    assert np.isinf(table["upper"] - table["lower"]).sum() > 400
    assert np.sum(table["q"] < 0.05) < 10


def test_absent_batch_is_not_an_on_off_change():
    values, design = simulate_groups((8, 8))
    values.iloc[:100, :8] = values.iloc[:100, 15:] = np.nan
    assert run_test(values, design, "B:A")["q"][:100].max() < 0.05
    design["plex"] = [0] * 8 + [1] * 7 + [0]
    assert run_test(values, design, "B:A")["p"][:100].min() == 1


def test_pairing_removes_subject_effects():
    values, design = simulate_groups((600, 600), 100)
    values += np.tile(np.random.default_rng(1).normal(0, 3, (100, 600)), 2)
    values.iloc[:20, 600:] += 0.1
    values = mask_low_values(values, 21)
    assert np.sum(run_test(values, design, "B:A")["q"] < 0.05) == 0
    table = run_test(values, design.assign(patient=np.tile(np.arange(600), 2)), "B:A")
    assert np.sum(table["q"][:20] < 0.05) >= 17 and np.sum(table["q"][20:] < 0.05) <= 3


def test_values_stated_above_a_limit_count_as_high():
    values, design = simulate_groups((4, 4))
    values, limits = mask_low_values(values), np.full(values.shape, np.nan)
    values.iloc[0], limits[0, 4:] = [26, 26.1, 25.9, 26, *[np.nan] * 4], 29
    layer = xr.DataArray(values, dims=CELL).assign_coords(upper_limit=(CELL, limits))
    assert run_test(layer, design, "B:A").loc[0, "lower"] > 2


def test_right_censoring_reverses_on_off_direction():
    table, negated = run_test(), run_test(50 - np.log2(INTENSITIES))
    assert np.isinf(table["upper"]).sum() > 10
    np.testing.assert_allclose(negated["lower"], -table["upper"], atol=1e-6)
    np.testing.assert_allclose(negated["p"], table["p"], rtol=1e-5)


def test_result_is_independent_of_order_imputation_and_chunks(monkeypatch):
    expected = run_test()
    shuffled = run_test(INTENSITIES.iloc[::-1, [5, 0, 7, 2, 1, 3, 6, 4]].fillna(0), DESIGN[::-1])
    np.testing.assert_allclose(shuffled[STATISTICS][::-1], expected[STATISTICS], rtol=1e-6)
    reverse = run_test(contrast="control:treated")
    np.testing.assert_allclose(reverse["lower"], -expected["upper"], atol=1e-6)
    cohort = impute_omics({"x": INTENSITIES}, "downshift")
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 3000)
    actual = compute_differential_abundance(cohort, "x", DESIGN, CONTRAST)
    pd.testing.assert_frame_equal(actual, expected)


def test_raw_values_without_skew_get_log2_fold_changes():
    rng = np.random.default_rng(0)
    values = rng.uniform(500, 5000, (40, 1)) * 2 ** rng.normal(0, 0.05, (40, 8))
    values[0, 4:] *= 2
    table = run_test(pd.DataFrame(values, columns=DESIGN.index))
    assert table.loc[0, "log2_fold_change"] == pytest.approx(1, abs=0.15)


def test_unused_samples_and_columns_change_nothing():
    design = pd.concat([DESIGN, pd.DataFrame({"condition": [None, "treated"]}, ["pool", "empty"])])
    design = design.assign(replicate=np.arange(10) % 4, file=design.index + ".raw", site="Oslo")
    actual = run_test(INTENSITIES.assign(pool=INTENSITIES["control_1"], empty=np.nan), design)
    pd.testing.assert_frame_equal(actual, run_test())


@pytest.mark.parametrize(
    "rows",
    [
        [[1.5, 2.5, 3.5, 4.7]],
        [[1.5, 1.5, 1.5, 1.5]] * 3,
        [[1.5, 2.5, np.nan, np.nan]],
        [[1.5, np.nan, 3.5, np.nan], [np.nan, 2.5, np.nan, 4.5]],
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_layers_give_valid_p_values(rows):
    _, design = simulate_groups((2, 2))
    values = pd.DataFrame(rows, columns=design.index)
    assert not (abs(run_test(values, design, "B:A")["p"] - 0.5) > 0.5).any()


@pytest.mark.parametrize(
    ("design", "contrast", "message"),
    [
        (DESIGN, "Treated:control", "unknown condition 'Treated'; the conditions are 'control'"),
        (DESIGN, "treated-control", "as B:A"),
        (DESIGN, "treated:treated", "two different conditions"),
        (DESIGN, [], "contrast is empty"),
        (DESIGN[1:], CONTRAST, "no row for 'control_1'"),
        (DESIGN.rename(columns={"condition": "arm"}), CONTRAST, "named condition or group"),
        (DESIGN.assign(batch=[1] * 4 + [2] * 4, age=range(8)), CONTRAST, "with 'batch':"),
        (DESIGN.assign(subject=[1, 1, 2, 2, 3, 3, 4, 4]), CONTRAST, "confounded with 'subject'"),
        (DESIGN.assign(age=[*range(7), "old"]), CONTRAST, "'age' is numeric except for 'old'"),
        (DESIGN.assign(condition=["Control", *DESIGN["condition"][1:]]), CONTRAST, "in case"),
        (DESIGN.assign(condition=list("abcdefgh")), "a:b", "no residual degrees of freedom"),
    ],
)
def test_invalid_design_is_refused(design, contrast, message):
    with pytest.raises(InputError, match=message):
        run_test(design=design, contrast=contrast)


def test_spike_in_lists_on_off_proteins(data):
    table = pd.read_table(data / "omics/spikeins/ups1_500_5000.tsv.gz", index_col=0)
    is_spiked = table.pop("expected_log2_ratio").values != 0
    design = pd.DataFrame({"condition": list("AAABBB")}, table.columns)
    spiked = run_test(table, design, "B:A")[is_spiked]
    assert (spiked["observed_A"] == 0).sum() == 22
    assert np.sum((spiked["q"] < 0.05) & (spiked["log2_fold_change"] > 0)) >= 38
