"""Omics imputation, and the matching of names."""

import tracemalloc

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from samples import simulate_low_rank_layer

from gapmend.imputation import InputError, impute_omics, simulate_cohort
from gapmend.imputation.evaluation.scores import compute_nrmse
from gapmend.imputation.omics import row_statistics
from gapmend.imputation.omics.preprocessing.prior import match_features
from gapmend.imputation.omics.published import ensemble
from gapmend.imputation.omics.published.bases import lls
from gapmend.imputation.registry import BASELINES, BASES, OMICS_METHODS
from gapmend.imputation.sample_matching import assign_sample_ids, find_colliding_names
from gapmend.storage import read_layer

nan = np.nan
PREDICTIVE_METHODS = [name for name in OMICS_METHODS if name not in BASELINES]


def compute_error(complete, observed, layer):
    return compute_nrmse(complete.values, layer["value"].values, observed.isna().values)


@pytest.fixture(scope="module")
def replicated_layers():
    """Independent features, masked and not; a source with 3 noisy copies of each; and noise."""
    rng = np.random.default_rng(0)
    complete = pd.DataFrame(rng.normal(5, 1, (30, 30))).add_prefix("s")
    source = -1000 * (pd.concat([complete] * 3) + rng.normal(0, 0.2, (90, 30)))
    noise = pd.DataFrame(rng.normal(size=(300, 30))).add_prefix("s")
    return complete, complete.mask(rng.random(complete.shape) < 0.1), source, noise


@pytest.mark.parametrize("method", PREDICTIVE_METHODS)
def test_method_preserves_observed_values_and_beats_row_mean(method):
    complete, observed = simulate_low_rank_layer(200)
    original, is_missing = observed.copy(), observed.isna().values
    layer = impute_omics({"x": observed}, method)["x"]
    pd.testing.assert_frame_equal(observed, original)
    np.testing.assert_array_equal(layer["imputed"], is_missing)
    np.testing.assert_array_equal(layer["value"].values[~is_missing], observed.values[~is_missing])
    baseline = compute_nrmse(
        complete.values, row_statistics.impute_row_means(observed.values), is_missing
    )
    assert compute_error(complete, observed, layer) < 0.6 * baseline


@pytest.mark.parametrize("base", BASES)
def test_base_is_scale_equivariant(base):
    observed = simulate_low_rank_layer()[1]
    small, large = (impute_omics({"x": observed * scale}, base)["x"]["value"] for scale in (1, 1e9))
    np.testing.assert_allclose(large, small * 1e9, rtol=1e-6)


@pytest.mark.parametrize("base", BASES)
def test_ensemble_uses_source_with_different_scale_and_sign(replicated_layers, base):
    complete, observed, source, _ = replicated_layers
    layers = {"x": observed, "source": source.iloc[:, ::-1]}
    within, cross = (impute_omics(layers, m, base=base)["x"] for m in (base, "ensemble"))
    assert compute_error(complete, observed, cross) < 0.9 * compute_error(
        complete, observed, within
    )
    weight = cross["weight"].dropna("feature")
    assert weight.min() >= 0
    np.testing.assert_allclose(weight.sum("source"), 1)
    assert weight.sel(source="source").mean() > 0.5


@pytest.mark.parametrize("method", ["auto", "ensemble"])
def test_noise_layer_does_not_bias_error_estimate(replicated_layers, method):
    complete, observed, _, noise = replicated_layers
    layer = impute_omics({"x": observed, "noise": noise}, method)["x"]
    assert layer.attrs["rmse"] > 0.95 * layer.attrs["row_mean_rmse"]
    true_error = np.sqrt(np.mean((layer["value"].values - complete.values)[observed.isna()] ** 2))
    assert layer.attrs["rmse"] == pytest.approx(true_error, rel=0.2)


@pytest.mark.parametrize("method", ["auto", "ensemble"])
def test_unshared_sample_uses_within_layer_model(replicated_layers, method):
    complete, observed, source, _ = replicated_layers
    cohort = impute_omics({"x": observed, "source": source.iloc[:, 10:].assign(extra=1.0)}, method)
    errors = (cohort["x"]["value"].to_pandas() - complete.values).where(observed.isna().values) ** 2
    assert np.nanmean(errors.iloc[:, 10:]) < 0.4 < np.nanmean(errors.iloc[:, :10]) < 3
    assert cohort["source"].sizes["sample"] == 21


def test_ensemble_updates_layers_in_order_until_convergence(monkeypatch):
    class RecordingRunner(list):
        def map(self, name, function, keys):
            self.append(name)
            return [function(key) for key in keys]

    layers, names = simulate_cohort(20, mrna=40, mirna=10, methylation=10).layers, RecordingRunner()
    rounds = impute_omics(layers, "ensemble", runner=names).attrs["rounds"]
    assert 2 <= rounds <= 5
    expected = [f"{layer}: round {n + 1}" for n in range(rounds) for layer in ("mirna", "mrna")]
    assert [name for name in names if "round" in name] == expected
    monkeypatch.setattr(ensemble, "_TOLERANCE", 0)
    assert impute_omics(layers, "ensemble").attrs["rounds"] == 5
    del layers["mrna"]
    assert impute_omics(layers, "ensemble").rounds == 1


@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-3), ("ensemble", 1e-6)])
def test_result_depends_on_seed_but_not_layer_order_or_task_size(monkeypatch, method, tolerance):
    layers = simulate_cohort(20, mrna=40, mirna=10, methylation=10).layers
    first = impute_omics(layers, method)["mrna"]["value"]
    assert not first.equals(impute_omics(layers, method, seed=1)["mrna"]["value"])
    monkeypatch.setattr(row_statistics, "_MAX_TASK_ROWS", 13)
    again = impute_omics(dict(reversed(layers.items())), method)["mrna"]["value"]
    np.testing.assert_allclose(again, first, atol=tolerance)


def test_prior_changes_only_linked_features(monkeypatch):
    monkeypatch.setattr(lls, "list_parameters", lambda sample_count: [4])
    observed = simulate_low_rank_layer()[1].copy()
    observed.iloc[0, 0] = nan
    linked = observed.T.corr()["g0"].abs().sort_values().index[-25]
    prior = pd.DataFrame([["G0", linked, 0.95], ["g1", "g2", 0.9]])
    without_prior, with_prior = (
        impute_omics({"x": observed}, "lls", prior=p)["x"] for p in (None, prior)
    )
    assert with_prior.attrs["prior_links"] == 1
    changed = observed.index[(without_prior["value"] != with_prior["value"]).any("sample").values]
    assert {"g0"} <= set(changed) <= {"g0", linked}


@pytest.mark.parametrize("method", PREDICTIVE_METHODS)
def test_sparse_constant_and_duplicate_features_and_empty_sample(method):
    observed = simulate_low_rank_layer(20, 10)[1].rename(index={"g5": "g4"})
    observed.iloc[0], observed.iloc[1], observed.iloc[2] = nan, [1] + [nan] * 9, [nan] + [7] * 9
    observed["s9"] = nan
    layer = impute_omics({"x": observed}, method)["x"]
    assert layer["feature"].values.tolist() == observed.index.tolist()
    assert np.flatnonzero(layer["sparse_feature"]).tolist() == [0, 1]
    assert np.flatnonzero(layer["sparse_sample"]).tolist() == [9]
    np.testing.assert_array_equal(layer["value"][:2], observed[:2])
    assert layer["value"][2, 0] == 7
    assert layer["value"][2:, :9].notnull().all()
    assert layer["value"][:, 9].isnull().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    "values",
    [
        [[10, 11, nan, 12]],
        [[10, 11, nan, nan], [nan, nan, 12, 13]],
        [[10, nan, 10], [10, 10, 10]],
        [[10, 12, nan, 11, 13, 12, 10, 11, 12, 13, 11, 12]] * 2 + [[10, 11, 12] * 4],
        [[10], [11]],
    ],
)
def test_tiny_layer_is_imputed_within_observed_range(base, values):
    observed = pd.DataFrame(values)
    for method, base_option in ((base, base), ("ensemble", base), ("auto", None)):
        cohort = impute_omics({"x": observed, "y": observed.fillna(1)}, method, base=base_option)
        value = cohort["x"]["value"]
        assert ((value >= 10) & (value <= 13)).all()


@pytest.mark.filterwarnings("ignore")
def test_anndata_and_mudata_are_accepted():
    observed = simulate_low_rank_layer()[1]
    expected, adata = impute_omics({"x": observed}, "knn"), anndata.AnnData(observed.T)
    assert impute_omics({"x": adata}, "knn").equals(expected)
    assert impute_omics(mudata.MuData({"x": adata}), "knn").equals(expected)


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ({"../x": [[1, 2]]}, {}, "cannot name a layer"),
        ({"x": pd.DataFrame([[1, 2]], columns=["a", "a"])}, {}, "x: samples are repeated: 'a'"),
        ({"x": [[1, -np.inf]]}, {}, "infinite"),
        ({"x": {"a": [1]}, "y": {"b": [1]}}, {}, "'a'.*'b'.*--samples"),
        ({"x": [[1, 2]]}, {"method": "knn", "base": "svd"}, "only the method ensemble"),
        ({"x": [[1, 2]]}, {"method": "knn", "prior": pd.DataFrame([["a", "b"]])}, "only auto, lls"),
        ({"x": [[1, 2]]}, {"method": "knn", "draws": 5}, "draws is a setting of the method auto"),
        ({"x": [[1, -2]]}, {"scale": {"x": "log"}, "min_observed": 1}, "x: .*no negative value"),
        ({"x": [[1, 2.5]]}, {"scale": {"x": "discrete"}}, "only integers; got 2.5"),
        ({"x": [[1, 2]]}, {"scale": "log"}, "by layer"),
        ({"x": [[1, 2]]}, {"gaps": {"y": "low"}}, "unknown layer 'y'"),
        ({"x": [[1, 2]]}, {"fill_samples": True}, "only one layer"),
        ({"x": np.zeros((2000, 2000))}, {"draws": 200}, "at most 125"),
        ({"x": [[1, 2]]}, {"prior": pd.DataFrame([["a", "b"]])}, "no confident pair"),
        ({"x": np.full((2, 2001), nan)}, {"method": "bpca"}, "at most 2,000 samples"),
    ],
)
def test_invalid_input_is_rejected(layers, options, message):
    with pytest.raises(InputError, match=message):
        impute_omics({name: pd.DataFrame(layer) for name, layer in layers.items()}, **options)


@pytest.mark.parametrize("method", ["auto", "lls"])
def test_memory_is_subquadratic_in_feature_count(method):
    observed = simulate_low_rank_layer(10_000, 24)[1]
    tracemalloc.start()
    try:
        assert impute_omics({"x": observed}, method)["x"]["value"].notnull().all()
        assert tracemalloc.get_traced_memory()[1] < 2 * 10_000**2  # half of that matrix in float32
    finally:
        tracemalloc.stop()


def test_ensemble_beats_base_on_glioma_mirna(data):
    directory, rng = data / "omics" / "cohorts" / "gbm55", np.random.default_rng(0)
    complete = read_layer(directory / "mirna.tsv.gz").to_pandas()
    observed = complete.mask(rng.random(complete.shape) < 0.05)
    layers = {"mirna": observed, "mrna": read_layer(directory / "mrna.tsv.gz")}
    cross, within = (impute_omics(layers, method)["mirna"] for method in ("ensemble", "lls"))
    assert compute_error(complete, observed, cross) < compute_error(complete, observed, within)


def test_mirna_names_match_by_name_then_stem():
    table = pd.Series(["hsa-miR-21-5p", "hsa-miR-21-3p", "hsa-let-7a", "hsa-miR-9-5p", "TP53"])
    features = ["HSA-MIR-21-5P", "hsa-mir-21", "hsa-let-7a-5p", "hsa-let-7a-1", "hsa-let-7b"]
    matrix, counts = match_features(table, [*features, "hsa-miR-9-3p", "hsa-miR-2", "tp53|7157"])
    actual = [np.flatnonzero(column).tolist() for column in matrix.toarray().T]
    assert actual == [[0], [0, 1], [2], [2], [], [], [], [4]]
    assert counts == {"name": 2, "stem": 3}


def test_samples_match_by_barcode_and_r_name():
    ids = assign_sample_ids(
        {
            "a": ["TCGA-02-0001-01C-01D-0182-01", "TCGA-02-0001-11A-01D-0182-01", "1-x y"],
            "b": ["TCGA.02.0001.01", "TCGA.02.0001.11", "X1.x.y"],
            "c": ["TCGA-02-0001", "TCGA-02-0002", "other"],
        }
    )
    assert ids["a"] == ids["b"]
    assert len(set(ids["a"])) == 3
    assert set(ids["c"]) & set(ids["a"]) == {ids["a"][0]}


def test_colliding_samples_get_distinct_ids():
    names = ["TCGA-02-0001-01A", "TCGA-02-0001-01B", "a-1", "a.1", "b"]
    ids = assign_sample_ids({"x": names, "y": [names[1], names[3]]})
    assert len(set(ids["x"])) == 5
    assert ids["y"] == [ids["x"][1], ids["x"][3]]
    assert find_colliding_names(names) == names[:4]


def test_sample_sheet_matches_arbitrary_names():
    sheet = pd.DataFrame({"X": ["a", "b", None], "y": ["q", "p", "a"]})
    ids = assign_sample_ids({"x": ["a", "b", "c"], "y": ["p", "q", "a", "c"]}, sheet)
    assert ids["x"][:2] == ids["y"][1::-1]
    assert len({*ids["x"], *ids["y"]}) == 5
    with pytest.raises(InputError, match="no column 'z'"):
        assign_sample_ids({"z": ["a"]}, sheet)
