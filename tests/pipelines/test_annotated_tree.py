"""The annotated tree, as DendroPy, ape and FigTree's importer read it."""

import shutil
import subprocess
from pathlib import Path

import dendropy
import numpy as np
import pandas as pd
import pytest
from samples import SPECIAL_NAMES, mask_random_pairs, run_r, simulate_noisy_distances

from gapmend.storage import read_alignment, read_distances, read_tree

pytestmark = pytest.mark.usefixtures("demo", "no_figures")
PATH = "out/annotated_tree.nex"
NAMES = [*SPECIAL_NAMES, "1", "end", "x[&y=1]", "a b", "#x", 'q"']
FIGTREE_JARS = [Path("/usr/share/java", name) for name in ("figtree.jar", "jebl.jar")]
FIGTREE_SCRIPT = """
class Read { public static void main(String[] paths) throws Exception {
    var tree = new figtree.application.FigTreeNexusImporter(new java.io.FileReader(paths[0]))
        .importNextTree();
    for (var node : tree.getNodes()) System.out.println(
        tree.isExternal(node)
        ? tree.getTaxon(node).getName() + "\\t" + node.getAttribute("coverage")
        : "\\t" + node.getAttribute("stability"));
} }
"""


def read_annotated_trees():
    return dendropy.TreeList.get(path=PATH, schema="nexus")


def get_attributes(node):
    return {x.name: float(x.value) for x in node.annotations}


def get_split(taxa, clade):
    return frozenset({frozenset(clade), frozenset(taxa) - frozenset(clade)})


def read_branch_attributes(tree):
    taxa = [tip.taxon.label for tip in tree.leaf_nodes()]
    return {
        get_split(taxa, [tip.taxon.label for tip in node.leaf_nodes()]): get_attributes(node)
        for node in tree.internal_nodes()
        if node.annotations
    }


def run_on_names(gapmend, names):
    matrix = mask_random_pairs(simulate_noisy_distances(len(names)), 0.3)
    (matrix := pd.DataFrame(matrix.values, names, names)).to_csv("names.csv")
    gapmend("phylo names.csv -o out")
    return ((matrix.count() - 1) / (len(names) - 1)).to_dict()


@pytest.mark.parametrize("outgroup", ["", "--outgroup t01,t02"])
def test_attributes_match_the_other_outputs(gapmend, outgroup):
    gapmend(f"phylo genes.fasta -o out --bootstrap 2 {outgroup}")
    (tree,), newick = read_annotated_trees(), read_tree("out/tree.nwk")
    assert tree.is_rooted == bool(outgroup)
    assert tree.length() == pytest.approx(newick.total_length())
    taxa, actual = newick.subset(), read_branch_attributes(tree)
    expected = {
        get_split(taxa, row.taxa.split(",")): {
            "stability": pytest.approx(row.stability, abs=1e-4),
            "support": pytest.approx(row.support, abs=1e-4),
            "decisive_genes": row.decisive_genes,
            "undecidable": row.decisive_genes == 0,
        }
        for row in pd.read_table("out/branches.tsv").itertuples()
    }
    for node in (node for node in newick.non_tips() if node.name):
        expected[get_split(taxa, node.subset())]["bootstrap"] = int(node.name)
    assert actual == expected and len(actual) == 27
    fractions = np.isin((x := read_alignment("genes.fasta")).values, [b"A", b"C", b"G", b"T"])
    coverage = {tip.taxon.label: get_attributes(tip)["coverage"] for tip in tree.leaf_nodes()}
    assert coverage == pytest.approx(dict(zip(x["taxon"].values, fractions.mean(1), strict=True)))


def test_each_component_has_its_own_attributes(gapmend):
    matrix, group = read_distances("matrix.phy").to_pandas(), np.arange(30) % 3 > 0
    matrix.where(group[:, None] == group).to_csv("split.csv")
    gapmend("phylo split.csv -o out")
    branches = pd.read_table("out/branches.tsv").groupby("tree")["stability"]
    for tree, (_, expected) in zip(read_annotated_trees(), branches, strict=True):
        actual = [x["stability"] for x in read_branch_attributes(tree).values()]
        assert sorted(actual) == pytest.approx(sorted(expected), abs=1e-4)


def test_names_round_trip_through_dendropy(gapmend):
    expected = run_on_names(gapmend, NAMES)
    tips = read_annotated_trees()[0].leaf_nodes()
    coverage = {tip.taxon.label: get_attributes(tip)["coverage"] for tip in tips}
    assert coverage == pytest.approx(expected, abs=1e-4)


def test_ape_reads_the_tree(gapmend):
    names = ["a_1", "a b", "007", "1", "Müller", "=1+1", "end", "x (2)"]
    run_on_names(gapmend, names)
    script = (
        f'tree <- ape::read.nexus("{PATH}"); writeLines(tree$tip.label); cat(sum(tree$edge.length))'
    )
    *labels, length = run_r(script).splitlines()
    newick = read_tree("out/tree.nwk")
    assert labels == [tip.name for tip in newick.tips()]
    assert float(length) == pytest.approx(newick.total_length(), rel=1e-5)


@pytest.mark.skipif(
    not (shutil.which("javac") and all(map(Path.exists, FIGTREE_JARS))),
    reason="FigTree and a Java compiler are not installed",
)
def test_figtree_reads_names_and_attributes(gapmend):
    expected = run_on_names(gapmend, NAMES)
    Path("Read.java").write_text(FIGTREE_SCRIPT)
    command = ["java", "-Dfile.encoding=UTF-8", "-cp", ":".join(map(str, FIGTREE_JARS))]
    stdout = subprocess.check_output([*command, "Read.java", PATH], encoding="utf-8")
    rows = [line.split("\t") for line in stdout.splitlines()]
    assert {name: float(x) for name, x in rows if name} == pytest.approx(expected, abs=1e-4)
    stability = sorted(float(x) for name, x in rows if not name and x != "null")
    assert stability == pytest.approx(sorted(pd.read_table("out/branches.tsv")["stability"]))
