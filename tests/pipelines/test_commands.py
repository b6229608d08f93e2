import base64
import gzip
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import fsspec
import mudata
import numpy as np
import pandas as pd
import pytest
import skbio
import xarray as xr
from job_files import read_summary, read_table
from samples import (
    SPECIAL_NAMES,
    mask_random_pairs,
    run_r,
    simulate_low_rank_layer,
    simulate_noisy_distances,
)

from gapmend.imputation import impute_distances, impute_omics
from gapmend.pipelines import run_job
from gapmend.storage import open_store, read_distances, read_layer, read_targets, read_tree

pytestmark = pytest.mark.usefixtures("demo")


@pytest.mark.usefixtures("no_figures")
def test_run_job_accepts_paths_and_numpy_values(gapmend):
    gapmend("phylo matrix.phy -o out --outgroup t01 --seed 3")
    settings = {"input": Path("matrix.phy"), "outgroup": np.array(["t01"]), "seed": np.int64(3)}
    assert run_job("phylo", output="same", **settings)["key"] == read_summary()["key"]
    assert Path("same/tree.nwk").read_text() == Path("out/tree.nwk").read_text()


def test_phylo(gapmend):
    stdout = gapmend("phylo matrix.phy -o out --reference true_tree.nwk --outgroup t01 --seed 3")
    observed = read_distances("matrix.phy")
    expected, missing_count = impute_distances(observed, seed=3), int(observed.isnull().sum()) // 2
    assert f"as PHYLIP square: 30 taxa, 435 pairs, {missing_count} missing" in stdout
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(read_summary()["files"])
    written = skbio.DistanceMatrix.read("out/distances.phy", format="phylip_dm")
    np.testing.assert_array_equal(written.data, expected["distance"])
    pairs = read_table("out/imputed_pairs.tsv")
    assert len(pairs) == missing_count
    assert all(written[a, b] == value for a, b, value in pairs.iloc[:, :3].values)

    tree = read_tree("out/tree.nwk")
    assert tree.find("t01").parent is tree
    rf_distance = tree.compare_rfd(read_tree("true_tree.nwk"), rooted=False)
    assert read_summary()["trees"][0]["robinson_foulds"]["normalised"] == rf_distance / 54
    store = xr.open_datatree("out/store.zarr", engine="zarr", consolidated=False)
    xr.testing.assert_equal(store["distances"].to_dataset(), expected)
    assert (store.attrs["gapmend_format"], store.attrs["settings"]["seed"]) == (1, 3)


def test_components_have_separate_trees_unless_joined(gapmend):
    group = np.array([0] * 5 + [1] * 2 + [2])
    simulate_noisy_distances(8).where(group[:, None] == group).to_csv("split.csv")
    stdout = gapmend("phylo split.csv -o out")
    assert "2 groups" in stdout
    assert "Unplaced, having no observed distance: 't8'" in stdout
    assert (read_summary()["groups"], read_summary()["unplaced"]) == ([5, 2], ["t8"])
    assert [line.count(",") for line in Path("out/tree.nwk").read_text().splitlines()] == [4, 1]
    assert read_distances("out/distances.phy").isnull().sum() == 2 * 17

    gapmend("phylo split.csv -o joined --join-groups")
    assert read_tree("joined/tree.nwk").count(tips=True) == 8
    assert set(read_table("joined/imputed_pairs.tsv")["source"]) == {"joining assumption"}
    assert "assuming that each group is a clade" in Path("joined/report.html").read_text()


@pytest.mark.parametrize("taxon_count", [1, 2, 3])
def test_phylo_accepts_one_to_three_taxa(gapmend, taxon_count):
    simulate_noisy_distances(4).iloc[:taxon_count, :taxon_count].to_csv("small.csv")
    gapmend("phylo small.csv -o out")
    assert read_tree("out/tree.nwk").count(tips=True) == taxon_count


def test_special_characters_are_escaped_in_all_outputs(gapmend):
    matrix = mask_random_pairs(simulate_noisy_distances(len(SPECIAL_NAMES)), 0.3)
    pd.DataFrame(matrix.values, SPECIAL_NAMES, SPECIAL_NAMES).to_csv("odd.csv")
    gapmend("phylo odd.csv -o out --export csv --outgroup a,b;c")
    for name in ("distances.phy", "distances.csv"):
        assert read_distances(f"out/{name}")["taxon"].values.tolist() == SPECIAL_NAMES
    assert read_tree("out/tree.nwk").subset() == set(SPECIAL_NAMES)
    assert not re.search(r"(^|\t)=", Path("out/imputed_pairs.tsv").read_text(), re.MULTILINE)
    html = Path("out/report.html").read_text()
    assert "<b>" not in html
    assert "http" not in html.replace("http-equiv", "")
    svg = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', html)[1]))
    assert set(SPECIAL_NAMES) <= {text.strip() for text in svg.itertext()}


@pytest.mark.filterwarnings("ignore")
def test_omics(gapmend):
    stdout = gapmend(
        "omics mrna=mrna.tsv mirna=mirna.tsv -o out --network mirna:mrna "
        "--targets targets.tsv --export parquet,h5mu"
    )
    assert "300 features, 50 samples (50 matched in another layer)" in stdout
    assert re.search(r"matched 60 mRNAs, \d+ miRNAs by full name", stdout)
    layers = {name: read_layer(f"{name}.tsv") for name in ("mrna", "mirna")}
    expected = impute_omics(layers, targets=read_targets("targets.tsv"))
    store = open_store("out/store.zarr")
    for name in layers:
        value = expected[name]["value"].to_pandas()
        for written in (
            read_table(f"out/{name}.tsv", index_col="feature"),
            pd.read_parquet(f"out/{name}.parquet"),
            mudata.read("out/cohort.h5mu")[name].to_df().T,
            store[name]["value"].to_pandas(),
        ):
            assert written.to_dict() == value.to_dict()
        cells = read_table(f"out/{name}.imputed.tsv")
        assert len(cells) == layers[name].isnull().sum()
        assert all(value.loc[row, column] == x for row, column, x, *_ in cells.values)
        assert cells["value"].between(cells["lower"], cells["upper"], "neither").all()
        assert sum(read_summary()["layers"][name]["source_weights"].values()) == pytest.approx(1)
    network = read_table("out/network.tsv")
    assert len(network) == read_summary()["network"]["edges"] == store["network"].sizes["edge"] > 30
    assert network["r"].is_monotonic_increasing


def test_draws_and_imputed_samples_preserve_input_layout(gapmend):
    layer = 2 ** read_table("mirna.tsv", index_col=0).iloc[:, :40]
    layer.add_prefix("LFQ intensity ").fillna(0).assign(**{"Gene names": "x"}).rename_axis(
        "Protein IDs"
    ).to_csv("proteinGroups.txt", sep="\t")
    stdout = gapmend("omics p=proteinGroups.txt mrna=mrna.tsv -o out --draws 2 --fill-samples")
    assert "(scale=log)" in stdout and "the 10 samples predicted whole" in stdout
    estimate, first, second = (
        read_table(f"out/p{x}.tsv", index_col=0) for x in ("", ".draw1", ".draw2")
    )
    assert estimate.columns.tolist()[39:42] == ["LFQ intensity sample40", "Gene names", "sample41"]
    assert estimate.notna().all(axis=None) and first.columns.equals(estimate.columns)
    changed = (first != second).drop(columns="Gene names").values
    np.testing.assert_array_equal(changed, np.c_[layer.isna(), np.ones((40, 10))])
    assert len(read_table("out/p.imputed.tsv")) == changed.sum()


@pytest.mark.usefixtures("no_figures")
def test_set_option_overrides_scale_and_mechanism(gapmend):
    gapmend("omics x=mirna.tsv -o out")
    default_values = read_table("out/x.imputed.tsv")["value"]
    command = "omics x=mirna.tsv -o out --set x.scale=log --set x.gaps=low"
    assert "--overwrite" in gapmend(command, status=2)
    output = gapmend(command + " --overwrite")
    assert "(scale=log). Its missing values are an estimated" in output
    assert "% below detection" in output and "(gaps=low)" in output
    assert not read_table("out/x.imputed.tsv")["value"].equals(default_values)


def test_empty_network_is_written(gapmend):
    for name in ("a", "b"):
        simulate_low_rank_layer(3, 5, seed=ord(name))[0].to_csv(f"{name}.csv")
    gapmend("omics a=a.csv b=b.csv -o out --network a:b")
    assert read_table("out/network.tsv").empty
    assert open_store("out/store.zarr")["network"].sizes["edge"] == 0


def test_omics_with_sample_sheet_prior_and_transposed_layer(gapmend):
    layer = read_table("mirna.tsv", index_col=0).T.add_prefix("other_", axis=0)
    layer.assign(age=50).rename_axis("who").to_csv("transposed.csv")
    pd.DataFrame({"mirna": layer.index, "mrna": layer.index.str[6:]}).to_csv(
        "sheet.csv", index=False
    )
    Path("links.txt").write_text("protein1 protein2 combined_score\ngene1 gene2 999\n")
    command = (
        "omics mrna=mrna.tsv mirna=transposed.csv -o out --method lls --set mirna.annotations=age"
    )
    stdout = gapmend(command + " --samples sheet.csv --prior links.txt --network mirna:mrna")
    assert "samples in rows: 40 features, 50 samples (50 matched" in stdout
    assert "The prior has 1 link" in stdout
    written = read_table("out/mirna.tsv", index_col="who")
    assert written.columns.tolist() == [*layer.columns, "age"]
    np.testing.assert_array_equal(written[layer.columns].where(layer.notna()), layer)
    assert read_summary()["network"]["samples"] == 50


def test_report_warns_of_no_improvement_over_row_mean(gapmend):
    layer = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 12))).add_prefix("s")
    layer.mask(layer.abs() < 0.1).to_csv("noise.csv")
    gapmend("omics x=noise.csv -o out")
    assert "nothing beat the row mean" in Path("out/report.html").read_text()


def test_outputs_are_readable_in_r(gapmend):
    layer = simulate_low_rank_layer(len(SPECIAL_NAMES), 6)[1].set_axis(
        [*SPECIAL_NAMES[:5], 'a"b', "x", "y", "z#"]
    )
    layer.drop("NA").to_csv("odd.csv")
    gapmend("omics x=odd.csv -o omics --method knn")
    gapmend("phylo matrix.phy -o phylo --method lsq")
    script = """x <- read.delim("omics/x.tsv", row.names = 1, colClasses = c(X = "character"))
        d <- as.matrix(read.table("phylo/distances.phy", skip = 1, row.names = 1))
        tips <- sort(ape::read.tree("phylo/tree.nwk")$tip.label)
        writeLines(c(rownames(x), tips, sprintf("%.17g", c(t(x), d))))"""
    lines, distance = run_r(script).splitlines(), read_distances("phylo/distances.phy")
    assert lines[:38] == [*layer.index.drop("NA"), *distance["taxon"].values]
    expected = np.append(read_layer("omics/x.tsv"), distance)
    np.testing.assert_allclose(np.array(lines[38:], float), expected, rtol=1e-15)


def test_input_and_output_accept_urls(gapmend):
    memory = fsspec.filesystem("memory")
    memory.pipe_file("in/matrix.phy.gz", gzip.compress(Path("matrix.phy").read_bytes()))
    gapmend("phylo memory://in/matrix.phy.gz -o memory://results --method lsq")
    assert read_tree("memory://results/tree.nwk").count(tips=True) == 30
    assert open_store("memory://results/store.zarr")["distances"]["distance"].notnull().all()
    assert len(memory.ls("results")) == 8


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("phylo absent.phy", "absent.phy: no such file"),
        ("phylo mrna.tsv", "mrna.tsv: taxa in only the rows or only the columns"),
        (
            "phylo matrix.phy --outgroup t01,nobody",
            "matrix.phy: outgroup has unknown taxa 'nobody'",
        ),
        ("phylo matrix.phy --reference mrna.tsv", "mrna.tsv: a Newick tree"),
        ("phylo matrix.phy --seed -1", "seed: "),
        ("phylo matrix.phy --format fancy", "unknown format 'fancy'"),
        ("phylo matrix.phy --workers 2 --scheduler x", "cannot both be set"),
        ("omics mrna.tsv", "NAME=FILE"),
        ("omics a=mrna.tsv a=mirna.tsv", "'a' is given twice"),
        ("omics ../x=mrna.tsv", "cannot name a layer"),
        ("omics network=mrna.tsv", "would clash"),
        ("omics a=mrna.tsv --network a:b", "unknown layer 'b'"),
        ("omics a=mrna.tsv --set a.colour=red", "unknown layer setting 'colour'"),
        ("omics a=mrna.tsv --targets targets.tsv --method knn", "only for a network"),
        ("omics a=mrna.tsv --targets targets.tsv", "no target pair"),
        ("omics a=mrna.tsv --set a.scale=cubic", "unknown scale 'cubic'"),
        ("omics a=mrna.tsv --set a.scale=beta", "a: the scale beta takes no negative value"),
        ("omics a=mrna.tsv --draws -1", "draws must be"),
        ("omics a=mrna.tsv b=mirna.tsv --network a:b --targets targets.tsv", "no target pair"),
        ("omics a=mrna.tsv --prior targets.tsv", "no confident pair"),
    ],
)
def test_invalid_input_gives_one_error_line_and_no_output(gapmend, command, message):
    (error,) = gapmend(f"{command} -o out", status=2).splitlines()
    assert message in error
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('job = "phylo"\ninptu = "x"\noutput = "o"', "inptu: no such setting"),
        ('job = "phylo"\ninput = "x"', "output: this setting is required"),
        ('input = "x"', "job is required"),
        ("job = phylo", "not valid TOML.*line 1"),
    ],
)
def test_invalid_job_file_is_rejected(gapmend, text, message):
    Path("job.toml").write_text(text)
    assert re.match(f"gapmend: job.toml: .*{message}", gapmend("run job.toml", status=2))


def test_large_dependencies_are_imported_lazily():
    def list_imported_modules(*arguments):
        script = """import sys, contextlib
from gapmend.pipelines.cli import main
with contextlib.suppress(SystemExit): main(sys.argv[1:])
print(*sys.modules)"""
        process = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True
        )
        return set(process.stdout.splitlines()[-1].split())

    assert not list_imported_modules("--help") & {"numpy", "xarray", "numba"}
    slow_imports = {"tensorflow", "prefect", "distributed"}
    assert not list_imported_modules("phylo", "matrix.phy", "-o", "out") & slow_imports
    assert not list_imported_modules("omics", "x=mirna.tsv", "-o", "imputed") & {
        *slow_imports,
        "skbio",
        "sklearn",
    }
    assert Path("out/tree.nwk").exists() and Path("imputed/x.tsv").exists()


def test_compilation_notice_is_printed_only_on_first_run(tmp_path):
    script = """import numpy as np
from gapmend.imputation.omics.simplex_weights import fit_simplex_weights
fit_simplex_weights(np.ones((1, 1, 1)), np.ones(1), 0.0)"""
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stderr": subprocess.STDOUT}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], **options) for _ in "12"
    )
    assert first.count(b"Compiling") == 1 and not second


def test_matrix_run_reports_uncertainty(gapmend):
    matrix = read_distances("matrix.phy").to_pandas()
    masked_taxa = matrix.index.drop(["t07", matrix["t07"].dropna().sort_values().index[9]])
    matrix.loc["t07", masked_taxa] = matrix.loc[masked_taxa, "t07"] = np.nan
    matrix.to_csv("sparse.csv")
    stdout = gapmend("phylo sparse.csv -o out")
    assert "This is not bootstrap support" in stdout
    assert read_summary()["doubtful_taxa"][0] == "t07"
    assert ">t07</td>" in Path("out/report.html").read_text()
    assert 0 < read_summary()["estimated_error"]["relative"] < 0.3
    pairs, branches = read_table("out/imputed_pairs.tsv"), read_table("out/branches.tsv")
    assert (pairs["lower"] <= pairs["distance"]).all() and (
        pairs["distance"] < pairs["upper"]
    ).all()
    tree = read_tree("out/tree.nwk")
    assert not any(node.name for node in tree.non_tips())
    taxa, splits = tree.subset(), tree.biparts()
    sides = [frozenset(text.split(",")) for text in branches["taxa"]]
    assert len(set(sides)) == 27 and all({side, taxa - side} & splits for side in sides)
    assert read_summary()["branches"]["stable"] == (branches["stability"] >= 0.9).sum()


def test_alignment_with_explicit_and_inferred_partitions(gapmend):
    stdout = gapmend("phylo genes.fasta --partitions partitions.txt -o out --bootstrap 4")
    assert "as FASTA: 30 taxa, 2,500 DNA sites, 5 genes" in stdout
    assert all(0 <= int(node.name) <= 100 for node in read_tree("out/tree.nwk").non_tips())
    assert read_summary()["read"]["gaps_by_reason"] == {"too few sites": 127}
    assert read_summary()["sequence_next"][0]["gene"] in Path("out/report.html").read_text()
    assert "5 blocks inferred from the missing sites" in gapmend("phylo genes.fasta -o inferred")
    expected, actual = (
        read_distances(f"{directory}/distances.phy") for directory in ("out", "inferred")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    gapmend("phylo genes.fasta -o pairwise --model jc69 --method lsq")
    store = xr.open_datatree("pairwise/store.zarr", engine="zarr", consolidated=False)["distances"]
    np.testing.assert_allclose(store["pairwise"], read_distances("matrix.phy"), atol=1e-12)
    np.testing.assert_array_equal(store["distance"].where(~store["imputed"]), store["pairwise"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("matrix.phy -o out --bootstrap 10", "needs an alignment"),
        ("matrix.phy -o out --partitions partitions.txt", "need an alignment"),
        ("gene_trees.nwk -o out --model jc69", "model jc69 needs an alignment; the input is a set"),
        ("gene_trees.nwk -o out --keep-outliers", "keep_outliers needs a distance matrix or an"),
        ("gene_trees.nwk -o out --partitions partitions.txt", "need an alignment; the input is a"),
        ("gene_trees.nwk -o out --cutoff 1", "apply to distances; the input is a set of gene"),
        ("profiles.tsv -o out --method lsq", "method lsq needs a distance matrix or"),
        ("profiles.tsv -o out --bootstrap 2", "the input is a table of allele profiles"),
        ("profiles.tsv -o out --constant-sites 9", "constant_sites needs an alignment"),
        ("matrix.phy -o out --tree-method ml", "ml needs an alignment; the input is a distance"),
        ("gene_trees.nwk -o out --tree-method ml", "ml needs an alignment; the input is a set"),
        ("genes.fasta -o out --tree-method nj", "unknown tree_method 'nj'"),
        ("genes -o out --format profiles", "needs one file"),
        ("matrix.phy -o out --cluster-thresholds 4,-1", "cluster_thresholds: it must be greater"),
        ("matrix.phy -o out --cluster-thresholds four", "cluster_thresholds: it must be a valid"),
        ("genes.fasta -o out --model gtr", "unknown model"),
        ("genes -o genes/", "would be read as genes"),
    ],
)
def test_options_incompatible_with_input_are_rejected(gapmend, command, message):
    Path("genes").mkdir()
    Path("genes/one.fa").write_bytes(Path("genes.fasta").read_bytes())
    assert message in gapmend(f"phylo {command}", status=2)
