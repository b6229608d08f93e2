"""Cluster names and the report of changes, in a phylogenetics job with ``previous``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import (
    compute_clusters,
    get_distances,
    impute_pairs,
    simulate_supermatrix,
)
from gapmend.imputation.schema import PAIR
from gapmend.pipelines.reporting.phylo.changes import summarise_changes
from gapmend.pipelines.reporting.phylo.clusters import summarise_clusters
from gapmend.pipelines.reporting.phylo.new_taxa import list_new_taxa
from gapmend.storage.formats.newick import parse_newick


def build_line(**positions):
    values = np.array([*positions.values()], float)
    distance = abs(values[:, None] - values)
    variables = {"distance": (PAIR, distance), "imputed": (PAIR, distance < 0)}
    return xr.Dataset(variables, {"taxon": [*positions]})


def compare_runs(before, after, earlier_trees=("(a,b);",), trees=("(a,b);",)):
    groups = {"distances": before, "trees": xr.Dataset({"newick": ("tree", [*earlier_trees])})}
    groups |= summarise_clusters(compute_clusters(before, [1])).groups
    previous = xr.DataTree.from_dict(groups)
    clusters = compute_clusters(after, [1, 50], previous=previous)
    return summarise_changes(previous, after, [*map(parse_newick, trees)], clusters)


def test_each_kind_of_cluster_change_is_reported():
    same = {"a": 0, "b": 1, "c": 3, "d": 4, "e": 10, "g": 12, "h": 20, "i": 21, "j": 30, "n": 50}
    before = build_line(**same, f=11, k=40, m=41, o=51)
    result = compare_runs(before, build_line(**same, x=2, y=22, z=31))
    assert result.tables["Changed clusters"].drop(columns="threshold").values.tolist() == [
        [2, "merged", 2, 5, 3, "3", ""],
        [1, "split", 3, 1, 0, "", "8"],
        [7, "appeared", 1, 2, 1, "", ""],
        [4, "grew", 2, 3, 1, "", ""],
        [6, "shrank", 2, 1, 0, "", ""],
        [5, "dissolved", 2, 0, 0, "", ""],
    ]
    assert result.summary["changes"]["clusters"][0]["merged"] == [2]
    assert "1 cluster merged (#2 now 5 taxa, was 2, absorbed #3)" in result.findings[1]
    assert result.findings[2].startswith("The threshold 50 is new")
    assert result.tables["New taxa"].values.tolist()[1] == ["y", "i", 1, False, 4, 1]


def test_changed_branches_are_counted_on_the_shared_taxa():
    before, after = (build_line(**dict.fromkeys(x, 0)) for x in ("abcdefgpqrs", "abcdefxpqrs"))
    earlier_trees = "((a,b),((c,g),d),(e,f));", "((p,q),r,s);"
    trees = "(((a,x),b),c,(d,(e,f)));", "((p,q),r,s);"
    summary = compare_runs(before, after, earlier_trees, trees).summary["changes"]
    assert summary["branches"] == {"earlier": 4, "changed": 1}


def test_nearest_earlier_taxon_of_a_sharded_result_is_that_of_its_matrix():
    matrix = simulate_supermatrix(40, genes=1, absent=0, seed=0).distance.to_pandas()
    is_missing = np.triu(np.random.default_rng(0).random(matrix.shape) < 0.5, 1)
    is_missing[0, 1:] = True
    result = impute_pairs(matrix.mask(is_missing | is_missing.T))
    is_new, taxa = np.arange(40) % 4 == 0, result["taxon"].values
    table = list_new_taxa(result, is_new)
    assert table.equals(list_new_taxa(get_distances(result, taxa), is_new))
    assert table["nearest_taxon"][0] == "" and {*table["imputed"][1:]} == {False, True}


@pytest.mark.usefixtures("demo", "no_figures")
def test_names_survive_a_refit_and_a_run_without_thresholds(gapmend):
    profiles = pd.read_table("profiles.tsv", index_col=0, dtype=str)
    profiles[8:38].to_csv("first.tsv", sep="\t")
    gapmend("phylo first.tsv -o first --cluster-thresholds 7")
    profiles[16:].to_csv("second.tsv", sep="\t")
    gapmend("phylo second.tsv -o second --previous first")
    profiles.drop(profiles.index[8:16]).to_csv("third.tsv", sep="\t")
    stdout = gapmend("phylo third.tsv -o third --previous second --cluster-thresholds 7 --seed 1")

    first, third = (pd.read_table(f"{x}/clusters.tsv", index_col=0) for x in ("first", "third"))
    assert third["cluster"][8:30].equals(first["cluster"][8:])
    assert third["previous_cluster"][8:30].tolist() == first["cluster"][8:].tolist()
    assert set(third["cluster"][:8]) == {5}
    history = pd.read_table("third/cluster_history.tsv")
    assert history.values.tolist() == [[7, 3, "removed", 1, 0, 8, 0]]
    assert pd.read_table("third/new_taxa.tsv")["taxon"].tolist() == profiles.index[:8].tolist()
    changes = json.loads(Path("third/summary.json").read_text())["changes"]
    assert (changes["new_taxa"], changes["clusters"][0]["appeared"]) == (8, [5])
    phrases = ["Since the previous", "from scratch", "1 cluster appeared", "earlier internal"]
    for text, rest in (
        (stdout, ["Imputed "]),
        (Path("third/report.html").read_text(), ["Imputed ", "<h2>New taxa", "<h2>The least"]),
    ):
        positions = [text.index(phrase) for phrase in phrases + rest]
        assert positions == sorted(positions)
