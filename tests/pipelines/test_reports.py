"""Reports in a browser, and the regeneration of every file from the store."""

import base64
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from skbio import TreeNode

from gapmend.imputation import branch_stability, build_tree, impute_distances, simulate_cohort
from gapmend.imputation.flat_tree import FlatTree
from gapmend.imputation.phylo.trees.score import find_unshared_nodes
from gapmend.pipelines.config import parse_config
from gapmend.pipelines.jobs.phylo.branches import summarise_datasets
from gapmend.pipelines.jobs.stages import JobRun
from gapmend.pipelines.reporting.phylo import figures
from gapmend.pipelines.reporting.phylo.stored_trees import read_node_variables
from gapmend.pipelines.reporting.report import render_file
from gapmend.storage import open_store, read_distances
from gapmend.storage.formats.newick import format_newick, parse_newick

pytestmark = pytest.mark.usefixtures("demo")
MARKUP = "<img src=//127.0.0.1:1/x>$_$"
REPORTS = {
    "phylo markup.csv --reference true_tree.nwk --export csv": [
        *("The tree", "Differences", "The matrix", "Holdout")
    ],
    "phylo genes.fasta --partitions partitions.txt --bootstrap 2": [
        *("The tree", "The matrix", "Holdout", "Gene coverage", "Outlier scores")
    ],
    "phylo gene_trees.nwk": ["The tree", "The matrix", "Holdout", "Gene coverage"],
    "phylo profiles.tsv --cluster-thresholds 4": ["The tree", "The matrix"],
    "omics a=a.csv b=b.tsv --network b:a --draws 1 --fill-samples --export parquet,h5mu": [
        *("a: samples", "a: missing", "b: samples", "b: missing", "Source weights", "The network")
    ],
    "study phylo markup.csv --methods lsq,lasso --replicates 2": ["Tree", "Distance", "Time"],
    "study omics a=a.csv b=mirna.tsv --network b:a --methods auto --missing 0.1 --replicates 2": [
        *("NRMSE", "RMSE", "Bias", "Network's AUC", "Time", "The network's ROC", "Source weights")
    ],
}


@pytest.fixture(scope="module")
def outputs():
    """The directory and the stdout text of each command that has run, by its arguments."""
    return {}


@pytest.fixture
def output(gapmend, outputs, arguments):
    if arguments not in outputs:
        write_inputs()
        outputs[arguments] = Path("out").resolve(), gapmend(arguments + " -o out")
    return outputs[arguments]


def write_inputs():
    renamed = {"t01": MARKUP}
    read_distances("matrix.phy").to_pandas().rename(renamed).rename(columns=renamed).to_csv(
        "markup.csv"
    )
    simulate_cohort().layers["mrna"].add_prefix(MARKUP, axis=0).to_csv("a.csv")
    layer = pd.read_table("mirna.tsv", index_col=0).iloc[:, 2:]
    conditions = pd.DataFrame([["case", "control"] * 24], ["condition"], layer.columns)
    pd.concat([conditions, layer]).to_csv("b.tsv", sep="\t", index_label="feature")


@pytest.mark.parametrize("arguments", REPORTS)
def test_files_are_regenerated_from_store(output, arguments):
    directory, _ = output
    store = open_store(directory / "store.zarr")
    names = json.loads((directory / "summary.json").read_text())["files"]
    assert {*store.attrs["files"], "store.zarr", "summary.json"} == set(names)
    assert ("b.design.tsv" in names) == arguments.startswith("omics")
    for name in store.attrs["files"]:
        assert b"".join(render_file(store, name)) == (directory / name).read_bytes(), name


@pytest.mark.parametrize("arguments", REPORTS)
def test_report_opens_without_errors_or_requests(output, browser, arguments):
    directory, stdout = output
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("console", errors.append)
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (directory / "report.html").as_uri(), wait_until="load")
    assert not errors and [url for url in requests if not url.startswith("data:")] == [address]
    images = page.evaluate("[...document.images].map(x => [x.alt, x.naturalWidth, x.src])")
    for (title, width, source), prefix in zip(images, REPORTS[arguments], strict=True):
        assert title.startswith(prefix) and width > 500
        assert b"<img" not in base64.b64decode(source.partition(",")[2])
    paragraphs = page.locator("p").all_inner_texts()
    assert paragraphs[0].startswith(("Imputed", "Use", "The mean")) and paragraphs[0] in stdout
    assert "gapmend 0." in paragraphs[-1]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_branch_colours_follow_unstable_splits_after_rerooting():
    result = impute_distances(read_distances("matrix.phy"))
    stability = branch_stability(result, tree := build_tree(result["distance"]))
    flat, taxa = FlatTree.from_nodes(tree), stability["taxon"].values
    unstable = stability["side"].values[stability["stability"] < 0.9]
    store = xr.DataTree.from_dict(summarise_datasets(result, [flat], [stability]).groups)
    panel = figures._build_panel(flat, read_node_variables(store, [flat]), {}, "")
    nodes = list(panel.tree.to_nodes().preorder())
    coloured = [nodes[x].subset() for indices in panel.colours.values() for x in indices]
    assert len(unstable) and len(nodes[0].children) == 2
    assert {frozenset({side, frozenset(taxa) - side}) for side in coloured} == {
        frozenset({frozenset(taxa[side]), frozenset(taxa[~side])}) for side in unstable
    }


def test_stored_trees_keep_special_taxon_names():
    names = ["'", ";", "a\rb", '"1', "a_b c", "'x''"]
    tree = TreeNode(children=[TreeNode(name, 1.0) for name in names])
    assert parse_newick(format_newick(tree)).name.tolist() == ["", *names]


def test_run_key_ignores_paths_and_execution_fields():
    def compute_key(**settings):
        return JobRun(
            parse_config({"job": "phylo", "input": "matrix.phy", "output": "a"} | settings)
        ).key

    shutil.copy("matrix.phy", "copy.phy")
    ignored = {"input": "copy.phy", "output": "b", "workers": 2, "overwrite": True, "export": "csv"}
    assert compute_key(**ignored) == compute_key(scheduler="tcp://127.0.0.1:1") == compute_key()
    changes = [{}, {"seed": 1}, {"outgroup": "t01"}, {"reference": "true_tree.nwk"}]
    assert len({compute_key(**settings) for settings in changes}) == len(changes)


def test_unshared_nodes():
    trees = [parse_newick(text) for text in ("((a,b)x,c,(d,e));", "((a,c)y,b,(d,e,f));")]
    first, second = find_unshared_nodes(*trees)
    assert [*trees[0].name[first], *trees[1].name[second]] == ["x", "y"]
