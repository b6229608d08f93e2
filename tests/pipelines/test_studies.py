from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from job_files import read_summary
from scipy.stats import ttest_rel

from gapmend.imputation import simulate_cohort, simulate_supermatrix
from gapmend.imputation.alignment_schema import as_alignment
from gapmend.imputation.evaluation import comparison as compare
from gapmend.imputation.evaluation import masks, tree_masks
from gapmend.imputation.evaluation.comparison import rank_methods
from gapmend.imputation.evaluation.tree_study import run_tree_study
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.phylo.distances.published import lasso
from gapmend.pipelines.reporting.studies.summary import _describe_ranking
from gapmend.storage import open_store
from gapmend.storage.stores.checkpoints import CheckpointStore

pytestmark = pytest.mark.usefixtures("demo")
nan = np.nan


def read_table(name, output="out"):
    return pd.read_table(f"{output}/{name}.tsv")


def test_tree_study_outputs(gapmend):
    stdout = gapmend(
        "study phylo genes.fasta -o out --methods lsq,lasso --gaps random,block,genes "
        "--missing 0.05,0.3 --models tn93,logdet --replicates 3"
    )
    results = read_table("results")
    assert len(results) == 72 == open_store("out/store.zarr")["results"].sizes["row"]
    assert results["failure"].isna().all()
    errors = results.groupby(["gaps", "missing"])[["tree_error", "distance_error"]].mean()
    assert (errors["tree_error"].xs(0.3, level=1) > errors["tree_error"].xs(0.05, level=1)).all()
    assert (errors["distance_error"] > 0).all()
    best = results.groupby("method")["tree_error"].mean().idxmin()
    assert f"The mean tree error of {best} is" in stdout and read_summary()["best"] == best
    assert "is not significant" in stdout and "Use " not in stdout
    first = results[:6].pivot(index="replicate", columns="method", values="tree_error")
    assert read_table("means")["tree_error_se"][0] == pytest.approx(first["lsq"].sem())
    assert read_table("tests")["p"][0] == pytest.approx(
        ttest_rel(first["lsq"], first["lasso"]).pvalue
    )


@pytest.mark.parametrize(
    ("errors", "expected"), [([2, 3.1, 4], "Use a. Its mean error"), ([2, 1, 4], "The mean error")]
)
def test_recommendation_requires_significance(errors, expected):
    ranking = rank_methods(pd.DataFrame({"a": [1, 2, 3], "b": errors, "c": [9, 10.1, 11]}))
    assert next(_describe_ranking(ranking, "error")).startswith(expected)


def test_study_reports_limitations(gapmend):
    Path("few.nwk").write_text("(t01,t02,t03,t04,t05,other);")
    arguments = "study phylo matrix.phy -o out --methods lsq,lasso --gaps block --missing 0.9"
    stdout = gapmend(arguments + " --replicates 2 --reference few.nwk")
    assert "has 5 of the 30 taxa" in stdout and "resolves 0 of 2" in stdout
    assert " tie. " in stdout and "Use " not in stdout
    assert "Where 90% was requested (block), 5" in read_summary()["methods_text"]


@pytest.mark.usefixtures("no_figures")
def test_case_mask_is_independent_of_other_cases(gapmend):
    arguments = "study phylo matrix.phy --reference true_tree.nwk --replicates 2 -o "
    gapmend(arguments + "all --methods lasso,lsq --missing 0.1,0.2")
    gapmend(arguments + "one --methods lsq --missing 0.2")
    subset = read_table("results", "all").query("method == 'lsq' and missing == 0.2")
    np.testing.assert_array_equal(
        subset["distance_error"], read_table("results", "one")["distance_error"]
    )
    assert subset["distance_error"].nunique() == 2


@pytest.mark.parametrize("method", ["lsq,lasso", "lasso"])
def test_failed_runs_are_recorded(gapmend, monkeypatch, method):
    def predict_or_fail(distance, rng):
        if method != "lasso" and np.isnan(distance).sum() == 2 * 127:  # Nothing is masked yet.
            return np.ones_like(distance)
        raise ZeroDivisionError("<b>simulated</b>")

    monkeypatch.setattr(lasso, "predict", predict_or_fail)
    stdout = gapmend(f"study phylo matrix.phy -o out --methods {method} --replicates 2")
    results = read_table("results")
    assert results["failure"].notna().tolist() == (results["method"] == "lasso").tolist()
    assert "lasso failed in 4 of 4 runs" in stdout and "simulated" in stdout
    assert read_summary()["best"] == ("lsq" if "lsq" in method else None)
    assert "<b>" not in Path("out/report.html").read_text()


@pytest.mark.usefixtures("no_figures")
def test_interrupted_study_resumes(gapmend, monkeypatch):
    arguments = "study omics x=mirna.tsv --methods knn --replicates 3 -o "
    put = CheckpointStore.write_arrays

    def put_or_fail(checkpoints, key, array):
        if key.endswith("/5"):
            raise OSError("disk full")
        put(checkpoints, key, array)

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "write_arrays", put_or_fail)
        gapmend(arguments + "out", status=1)
    gapmend(arguments + "out")
    gapmend(arguments + "uninterrupted")
    assert read_summary()["shards"]["reused"] > 0 < read_summary()["shards"]["run"]
    np.testing.assert_array_equal(
        read_table("results")["nrmse"], read_table("results", "uninterrupted")["nrmse"]
    )


def test_cohort_study_outputs(gapmend):
    for name, layer in simulate_cohort(40, mrna=100, methylation=0, missing=0).layers.items():
        (2**layer).to_csv(f"{name}.csv")
    stdout = gapmend(
        "study omics mrna=mrna.csv mirna=mirna.csv -o out --methods auto,knn --missing 0.1 "
        "--gaps runs,low --sample-counts 20,40 --noise 0,2 --network mirna:mrna --replicates 2"
    )
    results = read_table("results")
    assert len(results) == 64 and results["failure"].isna().all() and "Use auto." in stdout
    assert (
        results.groupby(["gaps", "samples", "noise", "replicate", "layer"])["hidden"].nunique() == 1
    ).all()
    auto = results.query("method == 'auto' and gaps == 'runs'")
    by_noise = auto.groupby("noise")[["nrmse", "auc"]].mean()
    assert by_noise["nrmse"][0] < min(by_noise["nrmse"][2], 0.5)
    assert by_noise["auc"][0] > max(by_noise["auc"][2], 0.99)
    np.testing.assert_allclose(auto["weight_mrna"] + auto["weight_mirna"], 1)
    assert results.query("method == 'knn' and gaps == 'low'")["bias"].min() > 0
    roc = read_table("roc").groupby(["gaps", "samples", "noise", "method"])["true_positive_rate"]
    assert roc.ngroups == 16 and roc.is_monotonic_increasing.all() and (roc.last() == 1).all()


def test_cohort_study_with_only_failed_runs(gapmend):
    stdout = gapmend(
        "study omics a=mrna.tsv b=mirna.tsv -o out --missing 1e-9 --network b:a --methods knn"
    )
    assert "No run succeeded" in stdout and "masks fewer than 2 values; increase it" in stdout
    assert read_table("results")["layer"].tolist() == ["a", "b"] * 10


@pytest.mark.parametrize("gaps", masks.MASKS)
def test_masks_have_requested_fraction(gaps):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 30))
    mask = masks.MASKS[gaps](values, 0.2, rng)
    assert mask.mean() == pytest.approx(0.2, abs=0.015)
    expected_mean = {"low": -1.25, "limits": -1.2, "mixed": -1}.get(gaps, 0)
    assert values[mask].mean() == pytest.approx(expected_mean, abs=0.07)
    assert (mask[1:][mask[:-1]].mean() > 0.85) == (gaps in ("runs", "samples"))
    assert (mask == mask[:, ::10].repeat(10, axis=1)).all() == (gaps == "batches")


def test_batch_mask_follows_design_and_real_absences():
    rng, batches = np.random.default_rng(0), np.arange(12) % 3
    values = rng.normal(np.linspace(0, 30, 3000)[:, None], size=(3000, 12))
    values[:1000:2, batches == 0] = nan
    is_observed = ~np.isnan(values)
    mask = masks.sample_batch_mask(values, 0.1, rng, batches) & is_observed
    assert (mask == mask[:, batches]).all()
    assert mask.sum() / is_observed.sum() == pytest.approx(0.1, abs=0.01)
    assert mask[:1000].mean() > 5 * mask[1000:].mean() > 0
    is_retained = is_observed & ~masks.sample_batch_mask(values, 0.99, rng, batches)
    assert (is_retained.sum(axis=1) == 4).all()


def test_clade_query_and_far_masks():
    tree, alignment, distance = simulate_supermatrix(40, genes=6)
    rng, taxa = np.random.default_rng(0), distance["taxon"].values
    clades = np.array([np.isin(taxa, list(x.subset())) for x in tree.non_tips()])
    queries = np.isnan(tree_masks.mask_query_pairs(distance, 0.2, rng))
    clade = np.isnan(tree_masks.mask_clade_pairs(distance, 0.1, rng, clades))
    for mask in (queries, clade):
        assert mask.sum() == mask.any(axis=1).sum() * (mask.any(axis=1).sum() - 1)
    assert queries.any(axis=1).sum() == 18 and clade.any(axis=1).tolist() in clades.tolist()
    far = np.isinf(tree_masks.mask_far_pairs(distance.values, 0.2))
    assert far.sum() / (40 * 39) == pytest.approx(0.2, abs=0.01)
    assert distance.values[far].min() > distance.values[~far].max()
    symbols = tree_masks.mask_clade_genes(as_alignment(alignment), 0.3, rng, clades)
    is_dropped = symbols[:, ::500] == b"-"
    assert is_dropped.any(axis=0).all() and not is_dropped.all(axis=1).any()
    assert all((gene <= clades[clades.sum(axis=1) < 20]).all(axis=1).any() for gene in is_dropped.T)


def test_tree_study_with_structured_masks():
    results = run_tree_study(
        as_alignment(simulate_supermatrix(24, sites=100).alignment),
        None,
        methods=["lasso"],
        gaps=["clade", "queries", "far", "clade-genes"],
        missing=[0.2],
        models=[],
        replicates=2,
        seed=0,
        runner=SERIAL,
    )
    assert (results["failure"] == "").all() and (results["distance_error"] > 0).all()
    assert results.groupby("gaps", sort=False).size().tolist() == [2, 2, 1, 2]
    np.testing.assert_allclose(
        results.query("gaps in ('queries', 'far')")["hidden"], 0.2, atol=0.02
    )


def test_baselines_are_scored_in_log2_units(gapmend):
    layer = simulate_cohort(8, mrna=200, missing=0).layers["mrna"] + 10
    pd.DataFrame({"plex": list("ab") * 4}, layer.columns).to_csv("design.csv")
    options = "--methods downshift,half-minimum --gaps limits,batches --missing 0.2 --replicates 1"
    (2**layer).to_csv("raw.csv")
    stdout = gapmend(f"study omics x=raw.csv -o out --design design.csv {options}")
    assert "x, gaps=limits: " in stdout and "(bias) in log2 units: half-minimum" in stdout
    results = read_table("results")
    assert (results.groupby("gaps")["hidden"].nunique() == 1).all()
    assert results["bias"].between(-4, -0.1).all() and results["rmse"].between(0.3, 5).all()


def test_only_auto_imputes_masked_samples(gapmend):
    layers = simulate_cohort(30, mrna=40, mirna=20, methylation=0, missing=0).layers
    layers["mrna"].to_csv("a.csv")
    layers["mirna"].iloc[:, 5:].to_csv("b.csv")
    options = "--methods auto,knn --gaps samples --hide b --missing 0.2 --replicates 1"
    stdout = gapmend(f"study omics a=a.csv b=b.csv -o out {options}")
    auto = read_table("results").iloc[0]
    assert auto["hidden"] == 5 * 20 and auto["nrmse"] < auto["row_mean_nrmse"]
    assert "knn failed in 1 of 1 run: 'only auto imputes whole samples'" in stdout


def test_block_and_gene_masks_have_requested_fraction():
    _, alignment, distance = simulate_supermatrix(40, genes=4, absent=0)
    alignment, rng = as_alignment(alignment), np.random.default_rng(0)
    for mask_pairs in (tree_masks.mask_random_pairs, tree_masks.mask_pair_block):
        assert np.isnan(mask_pairs(distance, 0.3, rng)).sum() / (40 * 39) == pytest.approx(
            0.3, abs=0.02
        )
    is_present = (tree_masks.mask_site_block(alignment, 0.3, rng) != b"-") * 1
    assert (is_present @ is_present.T == 0).sum() / (40 * 39) == pytest.approx(0.3, abs=0.02)
    is_present = tree_masks.mask_genes(alignment, 0.7, rng) != b"-"
    assert is_present.mean() == pytest.approx(0.3) and is_present.any(axis=1).all()


def test_ranking_penalises_failures():
    ranking = compare.rank_methods(
        pd.DataFrame({"a": [0.2, 0.3, 0.9], "b": [0.1, 0.25, nan], "c": nan})
    )
    assert ranking.method == "a" and ranking.p_values.index.tolist() == ["b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("phylo matrix.phy --missing 30", "such as 0.1 for 10%"),
        ("phylo matrix.phy --missing some", "missing: "),
        ("phylo matrix.phy --methods auto,best", "unknown method 'best'"),
        ("phylo matrix.phy --gaps genes", "need an alignment"),
        ("phylo matrix.phy --replicates 10000 --missing 0.1,0.2,0.3", "limit of 100,000"),
        ("phylo matrix.phy --gaps clade-genes", "gaps=clade-genes need an alignment"),
        ("omics x=mrna.tsv --gaps samples", "only one layer"),
        ("omics x=mrna.tsv --gaps batches --sample-counts 10", "x: gaps=batches needs 2 batches"),
        ("omics x=mrna.tsv --gaps block", "unknown gaps 'block'"),
        ("omics x=mrna.tsv --methods ensemble:auto", "unknown base"),
        ("omics x=mrna.tsv --hide y", "unknown layer 'y'"),
        ("omics x=mrna.tsv --sample-counts 60", "share 50 samples"),
    ],
)
def test_study_rejects_invalid_options(gapmend, arguments, message):
    (error,) = gapmend(f"study {arguments} -o out", status=2).splitlines()
    assert message in error and not list(Path().glob("out/*"))
