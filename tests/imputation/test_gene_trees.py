from itertools import combinations

import dendropy
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from skbio import TreeNode

from gapmend.imputation import InputError, branch_stability, build_tree, robinson_foulds
from gapmend.imputation.evaluation.gene_tree_simulation import PATTERNS, simulate_gene_trees
from gapmend.imputation.execution import SERIAL, LocalRunner
from gapmend.imputation.flat_tree import FlatTree
from gapmend.imputation.phylo.gene_trees import search
from gapmend.imputation.phylo.gene_trees.averaging import (
    average_internode_distances,
    average_path_lengths,
    sum_internode_residuals,
)
from gapmend.imputation.phylo.gene_trees.concordance import compute_gene_concordance
from gapmend.imputation.phylo.gene_trees.forest import as_gene_trees, build_forest, select_genes
from gapmend.imputation.phylo.gene_trees.impute import impute_gene_trees
from gapmend.imputation.phylo.gene_trees.induced import list_moves
from gapmend.imputation.phylo.gene_trees.resampling import bootstrap_genes, estimate_gene_stability
from gapmend.imputation.phylo.trees.spr import apply_moves
from gapmend.imputation.phylo.trees.topology import as_adjacency, build_edges, build_split_matrix
from gapmend.pipelines.reporting.phylo import gene_trees as reporting
from gapmend.storage import read_tree
from gapmend.storage.formats.gene_trees import read_gene_trees
from gapmend.storage.formats.newick import format_newick

SEEDS = st.integers(0, 10_000)
UNDECIDED = ["((a,b),c,(d,x));", "((a,b),c,(d,y));"] * 3  # No gene has both x and y.


def simulate_case(seed):
    """Return rooted gene trees with a polytomy, their forest, the taxa and the species tree."""
    species, genes = simulate_gene_trees(9, 4, discordance=2, pattern=PATTERNS[seed % 3], seed=seed)
    node = next(genes[0].non_tips())
    node.parent.extend(list(node.children))
    node.parent.remove(node)
    trees = as_gene_trees(genes)
    taxa = trees["taxon"].values.tolist()
    return genes, build_forest(trees, np.arange(len(taxa))), taxa, species


def list_clades(tree):
    return [node.subset(include_self=True) for node in tree.traverse()]


def restrict_splits(clades, taxa):
    """Return the distinct splits on ``taxa``, each as the side without the first taxon."""
    sides = {frozenset(taxa - x if min(taxa) in x else taxa & x) for x in clades}
    return sides - {frozenset()}


def count_separating(splits, pair):
    return sum((pair[0] in side) != (pair[1] in side) for side in splits)


def compute_restricted_length(adjacency, taxa, genes):
    """Pauplin's formula on each gene's taxa, with the gene's internode distances."""
    clades = [set(np.array(taxa)[row]) for row in build_split_matrix(build_edges(adjacency))]
    length = 0
    for gene in genes:
        names = gene.subset()
        own, restricted = (restrict_splits(x, names) for x in (list_clades(gene), clades))
        for pair in combinations(names, 2):
            length += count_separating(own, pair) * 2.0 ** (1 - count_separating(restricted, pair))
    return length


@settings(max_examples=6)
@given(SEEDS)
def test_move_changes_match_definition(seed):
    genes, forest, taxa, species = simulate_case(seed)
    adjacency = as_adjacency(FlatTree.from_nodes(species), taxa)
    edges = build_edges(adjacency)
    moves, weights = list_moves(edges, len(taxa)), 1.0 * (forest.split_size > 0)
    *changes, length = search.sum_move_changes(forest, weights, edges, moves, np.arange(4))
    assert length == pytest.approx(compute_restricted_length(adjacency, taxa, genes))
    assert len(changes) == 4 * (len(taxa) - 2) * (len(taxa) - 3)
    for row in range(0, len(changes), 3):
        targets = np.full(2 * len(edges.node), moves.target[row] >> 1)
        moved = apply_moves(adjacency, edges, moves.pruned[[row]], targets)
        assert length + changes[row] == pytest.approx(compute_restricted_length(moved, taxa, genes))


@settings(max_examples=15)
@given(SEEDS)
def test_internode_distances_match_definition(seed):
    genes, forest, taxa, species = simulate_case(seed)
    mean, counts = average_internode_distances(forest, len(taxa))
    residuals = sum_internode_residuals(
        forest, build_edges(as_adjacency(FlatTree.from_nodes(species), taxa))
    )
    for i, j in combinations(range(len(taxa)), 2):
        pair = taxa[i], taxa[j]
        observed, expected = (
            [
                count_separating(restrict_splits(list_clades(tree or gene), gene.subset()), pair)
                for gene in genes
                if gene.subset() >= set(pair)
            ]
            for tree in (None, species)
        )
        assert counts[i, j] == len(observed)
        assert mean[i, j] == pytest.approx(np.mean(observed or np.nan), nan_ok=True)
        assert residuals[i, j] == sum(observed) - sum(expected)


def test_selected_genes_equal_parsed_ones():
    genes, forest, taxa, _ = simulate_case(0)
    expected = build_forest(
        as_gene_trees([genes[x] for x in (2, 0, 2, 1, 3)]), np.arange(len(taxa))
    )
    np.testing.assert_equal(select_genes(forest, np.array([2, 0, 2, 1, 3])), expected)


def test_path_lengths_are_corrected_for_rates():
    genes = ["((a:1,b:2):1,(c:1,d:3):1);", "((a:10,b:20):20,c:10);"]
    mean = average_path_lengths(build_forest(as_gene_trees(genes), np.arange(4)), 4)
    np.testing.assert_allclose(mean[0] / mean[0, 1], np.array([0, 3, 4, 6]) / 3, rtol=0.01)


@settings(max_examples=20)
@given(SEEDS)
def test_concordance_matches_definition(seed):
    genes, _, taxa, species = simulate_case(seed)
    branches = compute_gene_concordance(genes, species)
    splits = restrict_splits(list_clades(species), set(taxa))
    sides = [*splits, *(set(taxa) - x for x in splits)]
    for index, row in enumerate(branches["side"].values):
        side = set(np.array(taxa)[row])
        subtrees = [
            x for half in (side, set(taxa) - side) for x in sides if x < half and half - x in sides
        ]
        assert len(subtrees) == 4
        decisive = [gene for gene in genes if all(gene.subset() & x for x in subtrees)]
        is_concordant = [
            restrict_splits([side], x.subset()) <= restrict_splits(list_clades(x), x.subset())
            for x in decisive
        ]
        assert branches["decisive_genes"][index] == len(decisive)
        expected = pytest.approx(np.mean(is_concordant or np.nan), nan_ok=True)
        assert float(branches["gene_concordance"][index]) == expected


@pytest.mark.parametrize("pattern", PATTERNS)
def test_species_tree_displays_compatible_genes(pattern):
    genes = simulate_gene_trees(16, 6, discordance=0, missing=0.4, pattern=pattern).gene_trees
    tree = build_tree(impute_gene_trees(genes))
    assert [robinson_foulds(tree, gene).splits for gene in genes] == [0] * 6


def test_missing_taxa_do_not_bias_distances():
    species, genes = simulate_gene_trees(16, 30, discordance=0, missing=0.4)
    result, expected = impute_gene_trees(genes), impute_gene_trees([species])["pairwise"]
    np.testing.assert_array_equal(result["distance"], expected)
    assert result["pairwise"].mean() < 0.9 * expected.mean()


def test_lengths_decide_where_topologies_tie():
    for x_length, y_length, expected in ((1, 9, "((d,x),y)"), (9, 1, "((d,y),x)")):
        genes = [
            f"((a:5,b:5):5,c:10,(d:{length},{name}:{length}):{12 - length});"
            for name, length in (("x", x_length), ("y", y_length))
        ]
        tree = build_tree(impute_gene_trees(genes))
        assert not robinson_foulds(tree, TreeNode.read([f"((a,b),c,{expected});"])).splits


def test_support_outweighs_count():
    genes = ["((a,b)100,c,d);", "((a,c)10,b,d);", "((a,c)10,b,d);"]
    assert (
        robinson_foulds(build_tree(impute_gene_trees(genes)), TreeNode.read(genes[:1])).splits == 0
    )


def test_input_types_and_runners_agree(monkeypatch):
    monkeypatch.setattr(search, "_CELLS_PER_TASK", 500)
    genes = simulate_gene_trees(12, 10, discordance=1, missing=0.1).gene_trees
    texts = list(map(format_newick, genes))
    expected = impute_gene_trees(texts)["distance"]
    for trees in (
        genes,
        "".join(texts),
        dendropy.TreeList.get(data="".join(texts), schema="newick"),
    ):
        xr.testing.assert_equal(
            impute_gene_trees(trees, runner=LocalRunner(2))["distance"], expected
        )


@pytest.mark.parametrize("method", ["auto", "lasso"])
def test_disconnected_groups(method):
    genes = ["((a,b),c,(d,e));", "((a,b),c,d);", "((v,w),x,(y,z));", "(p,q);"]
    result = impute_gene_trees(genes, method)
    assert sorted(np.bincount(result["group"])) == [2, 5, 5]
    assert np.isnan(result["distance"].sel(taxon="a", taxon_b="v"))
    tree = build_tree(impute_gene_trees(genes, method, join_groups=True))
    assert not any(robinson_foulds(tree, TreeNode.read([x])).splits for x in genes)


def test_undecided_branch_has_low_support():
    result, tree = impute_gene_trees(UNDECIDED), TreeNode.read(["((a,b),c,((d,x),y));"])
    assert result["imputed"].sum() == 2
    branches = compute_gene_concordance(result, tree)
    xr.testing.assert_equal(branches["side"], branch_stability(result, tree)["side"])
    assert branches["decisive_genes"].values.tolist() == [6, 3, 0]
    arguments = result, np.arange(6), as_adjacency(FlatTree.from_nodes(tree), "abcdxy")
    stability, shift = estimate_gene_stability(*arguments, 0)
    assert stability[0] == 1 and stability[1] > 0.9 and 0.2 < stability[2] < 0.5
    assert shift[:3].max() == 0 < shift[4:].min()
    support = bootstrap_genes(*arguments, 100, 0, SERIAL)
    assert support[:2].min() > 0.9 and 0.2 < support[2] < 0.5
    summary = reporting.summarise_concordance([branches])
    assert summary.summary["gene_concordance"] == {"mean": 1, "below_half": 0, "undecided": 1}
    assert "decide 1 branch," in summary.warnings[0]


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        ([], "at least 1 gene tree"),
        (["(a,b,c);"], "no gene tree has an internal branch"),
        ("genes.nwk", "read 'genes.nwk' with gapmend.storage"),
        (["((a,b),c,d);", 3], r"trees\[1\]: expected a scikit-bio"),
        (TreeNode.read(["((a,b),c,d);"]), "a sequence of gene trees"),
        (xr.Dataset(), "has no gene trees"),
    ],
)
def test_invalid_input(trees, message):
    with pytest.raises(InputError, match=message):
        impute_gene_trees(trees)


@pytest.mark.parametrize(("name", "astral_error"), [("bees30", 0.0741), ("eudicots40", 0.0541)])
def test_real_gene_trees(data, name, astral_error):
    directory = data / "phylo" / "gene_trees" / name
    tree = build_tree(impute_gene_trees(read_gene_trees(directory / "genes.nwk.gz")))
    assert robinson_foulds(tree, read_tree(directory / "species.nwk")).normalised <= astral_error
