"""Gene trees and allele profiles as inputs of the phylogenetics job, and clusters."""

from pathlib import Path

import dendropy
import numpy as np
import pandas as pd
import pytest
from job_files import read_summary
from scipy.sparse.csgraph import connected_components

from gapmend.imputation import compute_gene_concordance, impute_profiles
from gapmend.pipelines.config import parse_config
from gapmend.pipelines.jobs.phylo import kinds
from gapmend.pipelines.jobs.stages import JobRun
from gapmend.storage import open_store, read_distances, read_gene_trees, read_profiles, read_tree

pytestmark = pytest.mark.usefixtures("demo")


def read_coverage():
    tree = dendropy.Tree.get(path="out/annotated_tree.nex", schema="nexus")
    return {x.taxon.label: float(x.annotations["coverage"].value) for x in tree.leaf_nodes()}


def create_run(path, **settings):
    return JobRun(parse_config({"job": "phylo", "input": path, "output": "out", **settings}))


def test_gene_trees(gapmend):
    stdout = gapmend("phylo gene_trees.nwk -o out --reference true_tree.nwk --bootstrap 2")
    assert "as gene trees in Newick: 30 taxa, 40 trees" in stdout
    summary, tree = read_summary(), read_tree("out/tree.nwk")
    assert summary["trees"][0]["robinson_foulds"]["normalised"] < 0.2
    assert "2 resamplings of the genes" in summary["methods_text"]
    assert "outliers.tsv" not in summary["files"]
    assert {node.name for node in tree.non_tips()} <= {"0", "50", "100"}
    branches = pd.read_table("out/branches.tsv")
    expected = compute_gene_concordance(read_gene_trees("gene_trees.nwk"), tree)
    assert list(branches)[:5] == ["tree", "stability", "length", "size", "taxa"]
    for name in ("gene_concordance", "decisive_genes"):
        np.testing.assert_allclose(np.sort(branches[name]), np.sort(expected[name]))
    assert branches["stability"].min() < 1
    assert Path("out/annotated_tree.nex").read_text().count("gene_concordance=") == 27
    text = Path("gene_trees.nwk").read_text()
    assert read_coverage() == {name: text.count(name) / 40 for name in tree.subset()}


def test_gene_tree_directory_with_a_published_method(gapmend):
    Path("genes").mkdir()
    for number, line in enumerate(Path("gene_trees.nwk").read_text().splitlines()[:12]):
        Path(f"genes/g{number}.treefile").write_text(line)
    assert "as a directory of gene trees" in gapmend("phylo genes -o out --method lasso")
    branches = pd.read_table("out/branches.tsv")
    assert "gene_concordance" in branches and "stability" not in branches
    for number in range(12):
        Path(f"genes/g{number}.fasta").write_text(">a\nACGT\n>b\nACGA\n")
    assert "outliers.tsv" in create_run("genes").files
    assert "outliers.tsv" not in create_run("genes", format="newick").files


def test_profiles(gapmend):
    stdout = gapmend("phylo profiles.tsv -o out --cluster-thresholds 7,4")
    calls = pd.read_table("profiles.tsv", index_col=0, dtype=str)
    assert f"40 taxa, 200 loci, {(calls == 'LNF').sum().sum()} missing calls" in stdout
    expected = impute_profiles(read_profiles("profiles.tsv"))["distance"]
    np.testing.assert_array_equal(read_distances("out/distances.phy"), expected)
    assert read_coverage() == pytest.approx((calls != "LNF").mean(axis=1).to_dict())
    clusters = pd.read_table("out/clusters.tsv").query("threshold == 7")
    outbreaks = np.arange(40) // 8  # of the demo
    assert len({*zip(clusters["cluster"], outbreaks, strict=True)}) == 5
    assert clusters["cluster"].nunique() == 5
    assert [x["threshold"] for x in read_summary()["clusters"]] == [4, 7]
    assert "differing alleles among 200 loci" in read_summary()["methods_text"]


def test_large_profile_job_limits_pairs_and_skips_stability(gapmend, monkeypatch):
    monkeypatch.setattr("gapmend.pipelines.reporting.phylo.imputed_pairs.MAX_LISTED_PAIRS", 200)
    monkeypatch.setitem(kinds._KINDS, ("locus",), kinds.PROFILES._replace(max_full_search_taxa=9))
    stdout = gapmend("phylo profiles.tsv -o out --outgroup isolate01")
    assert "Above 9 taxa" in stdout and "stability is not estimated" in stdout
    tree = read_tree("out/tree.nwk")
    assert tree.count(tips=True) == 40 and tree.find("isolate01").parent is tree
    assert frozenset(f"isolate{n}" for n in range(33, 41)) in tree.subsets()  # an outbreak
    assert not Path("out/branches.tsv").exists()
    distances, limit = (
        open_store("out/store.zarr")["distances"],
        read_summary()["max_listed_distance"],
    )
    values = distances["distance"].values[np.triu(distances["imputed"].values)]
    listed = pd.read_table("out/imputed_pairs.tsv")["distance"]
    assert sorted(listed) == sorted(values[values <= limit])
    assert len(listed) <= 200 < (values <= limit + 1).sum()
    assert f"lists the {len(listed)} imputed pairs" in stdout


def test_format_selects_profiles_in_an_ambiguous_table(gapmend):
    table = pd.read_table("profiles.tsv", index_col=0).replace("LNF", "0").iloc[:8, :20]
    table.to_csv("plain.csv", index_label="")
    assert "--format profiles" in gapmend("phylo plain.csv -o out", status=2)
    assert "outliers.tsv" not in create_run("plain.csv", format="profiles").files


def test_clusters_of_a_complete_matrix_are_single_linkage(gapmend):
    matrix = read_tree("true_tree.nwk").cophenet().to_data_frame()
    matrix.to_csv("complete.csv")
    gapmend("phylo complete.csv -o out --method lasso --cluster-thresholds 0.2")
    count, expected = connected_components(matrix.values <= 0.2)
    clusters = pd.read_table("out/clusters.tsv")
    assert 1 < count == clusters["cluster"].nunique() < 30
    assert len({*zip(clusters["cluster"], expected, strict=True)}) == count
    assert (clusters["probability"] == 1).all()


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("gene_trees.nwk", ":0.0", ":0.1"), ("profiles.tsv", "\t1\t", "\t99\t")],
)
def test_run_key_follows_the_contents(path, old, new):
    Path("copy").write_text(text := Path(path).read_text())
    Path("changed").write_text(text.replace(old, new, 1))
    assert create_run(path).key == create_run("copy").key != create_run("changed").key
    assert create_run(path).key != create_run(path, cluster_thresholds=4).key


@pytest.mark.parametrize("path", ["gene_trees.nwk", "profiles.tsv"])
def test_study_refuses_gene_trees_and_profiles(gapmend, path):
    error = gapmend(f"study phylo {path} -o out", status=2)
    assert "a study needs a distance matrix or an alignment; the input is a" in error
