"""Supports, units and taxon labels in the figures of a phylogenetics report."""

from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_distances, simulate_supermatrix
from gapmend.imputation.flat_tree import FlatTree
from gapmend.pipelines.reporting.figures import trees
from gapmend.pipelines.reporting.figures.labels import make_labels
from gapmend.pipelines.reporting.phylo import figures
from gapmend.pipelines.reporting.phylo.stored_trees import read_node_variables
from gapmend.storage.formats.newick import format_newick

# The midpoint is on the branch to e, so rerooting reverses the branches of 81 and 93.
TREE = "(a:1,b:1,(c:1,(d:1,(e:9,f:1)67:1)93:1)81:1);"
REFERENCE = "(a:1,c:1,(b:1,(d:1,(e:9,f:1)55:1)56:1)57:1);"
STRAINS = ["A/Texas/50/2012", "B/Texas/50/2012", "hCoV-19/USA/CA-1/2020", "hCoV-19/x/1|EPI_1.2"]


def read_tree(text):
    tree = TreeNode.read([text])
    for tip in tree.tips():
        tip.name = f"genomes/{tip.name}.fna.gz"
    return tree


def render_figures(tree, reference=None, **attrs):
    """Return the caption and the SVG texts of each figure."""
    result = impute_distances(tree.cophenet(), "lasso").assign_attrs(attrs)
    tree_attrs = {} if reference is None else {"reference": format_newick(reference)}
    groups = {
        "/": xr.Dataset(attrs={"summary": {}}),
        "distances": result,
        "trees": xr.Dataset(
            {"newick": ("tree", np.array([format_newick(tree)], object))}, attrs=tree_attrs
        ),
    }
    return [
        (x.caption, [text.strip() for text in ElementTree.fromstring(x.svg).itertext()])
        for x in figures.draw_figures(xr.DataTree.from_dict(groups))
    ]


def get_split(node):
    return frozenset({node.subset(), node.root().subset() - node.subset()})


@pytest.mark.parametrize("outgroup_size", [0, 1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_supports_map_to_splits_after_rerooting(seed, outgroup_size):
    distance = simulate_supermatrix(15, genes=1, absent=0, seed=seed).distance
    tree = build_tree(distance, outgroup=distance["taxon"].values[:outgroup_size])
    expected = {}
    for node in tree.non_tips():
        if min(map(len, split := get_split(node))) > 1:
            node.name = expected.setdefault(split, str(len(expected)))
    flat = FlatTree.from_nodes(tree)
    panel = figures._build_panel(flat, read_node_variables(xr.DataTree(), [flat]), {}, "")
    nodes, supports = list(panel.tree.to_nodes().preorder()), panel.supports
    assert {get_split(nodes[node]): x for node, x in supports.items()} == expected
    assert len(supports) == 12


def test_figures_show_supports_units_and_base_names():
    rendered = render_figures(read_tree(TREE), read_tree(REFERENCE), units="$ per site $")
    for caption, texts in rendered[:2]:
        assert "bootstrap support, in percent" in caption
        assert [texts.count(x) for x in ("67", "81", "93", "55", "56", "57")] == [1] * 3 + [0] * 3
    assert ["branch length" in texts for _, texts in rendered] == [False, True, False]
    for _, texts in rendered:
        assert texts.count("$ per site $") == 1 and set("abcdef") <= set(texts)
        assert not any("genomes" in text for text in texts)


def test_figures_without_supports_or_units():
    for caption, texts in render_figures(read_tree("(a:1,b:1,(c:1,d:2):1);")):
        assert "support" not in caption and "distance, in the input's units" in texts


def test_large_tree_shows_supports_only_in_labelled_figure(monkeypatch):
    monkeypatch.setattr(trees, "MAX_LABELS", 5)
    (caption, overview), (_, labelled), _ = render_figures(read_tree(TREE))
    assert "the figure with every name" in caption and "93" not in overview and "93" in labelled


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["d/GCF_1.1.fna.gz", "d\\b.FASTA", "/d/c", "C:\\d\\e"], ["GCF_1.1", "b", "c", "e"]),
        (["r/x/a/c.fa", "r/y/a/c.fa", "r/z/b/c.fa", "r/d.fa"], ["x/a/c", "y/a/c", "b/c", "d"]),
        (["d/a.fa", "d/a.fq", "d/b.fa"], ["a.fa", "a.fq", "b"]),
        (["d/a.fa", "a"], ["d/a", "a"]),
        (["d/a.fa", "a.fa", "b.fa"], ["d/a", "a.fa", "b"]),
        (["a.fa", "b.fa"], ["a.fa", "b.fa"]),
        ([*STRAINS, "d/a.fa"], [*STRAINS, "a"]),
        (["a", "a\t"], ["a (1)", "a (2)"]),
        ([], []),
    ],
)
def test_taxon_labels(names, expected):
    assert make_labels(names) == expected


def test_truncated_labels_retain_distinguishing_substrings():
    markers = [(first, second) for first in ("ONE", "TWO") for second in ("RED", "TAN")]
    labels = make_labels(f"{'a' * 50}{x}{'b' * 50}{y}{'c' * 50}" for x, y in markers)
    assert all(x in text and y in text for (x, y), text in zip(markers, labels, strict=True))
    assert max(map(len, labels)) == 40


NAME_TOKENS = st.sampled_from(["a", "b", "/", "\\", ".", ".fa", ".gz", "x" * 30, "…", "\n", " (1)"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(NAME_TOKENS, min_size=1, max_size=7).map("".join), unique=True))
def test_labels_are_distinct_and_independent_of_order(names):
    labels = make_labels(names)
    assert len(set(labels)) == len(names)
    assert make_labels(names[::-1]) == labels[::-1]
