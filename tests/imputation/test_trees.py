import numpy as np
import pandas as pd
import pytest
import skbio
from hypothesis import given
from hypothesis import strategies as st
from samples import mask_random_pairs, run_r, simulate_noisy_distances, simulate_tree_distances
from scipy.sparse.csgraph import shortest_path
from skbio import DistanceMatrix
from skbio.tree import bme

from gapmend.imputation import InputError, build_tree, robinson_foulds, simulate_supermatrix
from gapmend.imputation.phylo.trees import search, splits, spr, topology
from gapmend.imputation.phylo.trees.score import as_tree


def make_random_matrix(taxon_count, seed):
    upper = np.triu(np.random.default_rng(seed).uniform(0.5, 1.5, (taxon_count, taxon_count)), 1)
    return upper + upper.T


def compute_pauplin_length(adjacency, distance):
    """The balanced length by its definition: a pair's weight is 2^(1 - edges between them)."""
    graph = np.zeros((len(adjacency), len(adjacency)))
    for node, neighbours in enumerate(adjacency):
        graph[node, neighbours[neighbours >= 0]] = 1
    assert (graph == graph.T).all()
    edge_counts = shortest_path(graph)[: len(distance), : len(distance)]
    assert np.isfinite(edge_counts).all()
    return np.sum(distance * 2.0**-edge_counts)


def score_random_tree(taxon_count, seed):
    """Return a random matrix, an independent random tree, and their balanced averages."""
    bme_search = search.BmeSearch(make_random_matrix(taxon_count, seed))
    adjacency = search.build_greedy_tree(make_random_matrix(taxon_count, seed + 1))
    return bme_search.distance, bme_search.score_tree(adjacency), bme_search.averages


@given(taxon_count=st.integers(3, 20), seed=st.integers(0, 999))
def test_branch_lengths_sum_to_pauplin_length(taxon_count, seed):
    distance, tree, _ = score_random_tree(taxon_count, seed)
    assert tree.lengths.sum() == pytest.approx(compute_pauplin_length(tree.adjacency, distance))


@pytest.mark.parametrize("taxon_count", [4, 5, 9])
def test_best_moves_match_brute_force(taxon_count):
    distance, (adjacency, edges, *_), averages = score_random_tree(taxon_count, seed=taxon_count)
    targets, changes = spr.find_best_moves(edges, averages, taxon_count)
    initial_length, edge_count = compute_pauplin_length(adjacency, distance), len(edges.node)
    for move in np.flatnonzero(targets >= 0):
        edge, is_upward = divmod(move, 2)
        below = set(range(edge, edge + edges.size[edge]))
        candidates = (set(range(edge_count)) - below if is_upward else below) - {edge}
        top = edges.parent[edge] if is_upward else edge
        expected = {}
        for target in candidates - {top, top + 1, edges.sibling[top + 1]}:
            moved = spr.apply_moves(
                adjacency, edges, np.array([move]), np.full_like(targets, target)
            )
            expected[target] = compute_pauplin_length(moved, distance) - initial_length
        assert changes[move] == pytest.approx(min(expected.values()))
        assert changes[move] == pytest.approx(expected[targets[move]])


@given(taxon_count=st.integers(4, 30), seed=st.integers(0, 999))
def test_simultaneous_moves_keep_tree_binary(taxon_count, seed):
    distance, tree, averages = score_random_tree(taxon_count, seed)
    targets, _ = spr.find_best_moves(tree.edges, averages, taxon_count)
    moves = np.random.default_rng(seed).permutation(np.flatnonzero(targets >= 0))
    moved = spr.apply_moves(tree.adjacency, tree.edges, moves, targets)
    assert (moved >= 0).sum(axis=1).tolist() == [1] * taxon_count + [3] * (taxon_count - 2)
    assert compute_pauplin_length(moved, distance) > 0


def pack_splits(matrix):
    return [sum(1 << int(x) for x in np.flatnonzero(row ^ row[0])) for row in matrix]


@pytest.mark.parametrize("taxon_count", [4, 8, 9, 70])
def test_splits_agree_across_nodes_edges_and_matrix(taxon_count):
    tree = simulate_supermatrix(taxon_count, sites=1).tree
    taxa = sorted(tree.subset())
    clades = np.array([np.isin(taxa, list(side)) for side in tree.biparts()])
    expected = set(pack_splits(clades))
    assert len(expected) == taxon_count - 3
    assert set(splits.compute_node_splits(as_tree(tree), taxa).values()) == expected
    edges = topology.build_edges(topology.as_adjacency(as_tree(tree), taxa))
    by_edge = topology.compute_internal_splits(edges)
    assert set(by_edge.values()) == expected
    assert pack_splits(topology.build_split_matrix(edges)[list(by_edge)]) == list(by_edge.values())


@pytest.mark.parametrize("taxon_count", [3, 4, 5, 30, 200])
def test_greedy_tree_matches_scikit_bio(taxon_count):
    distance, taxa = make_random_matrix(taxon_count, 0), list(map(str, range(taxon_count)))
    expected = splits.compute_node_splits(as_tree(bme(DistanceMatrix(distance, taxa))), taxa)
    edges = topology.build_edges(search.build_greedy_tree(distance))
    assert {*topology.compute_internal_splits(edges).values()} == {*expected.values()}


def test_tree_length_at_most_fastme(tmp_path):
    matrices = [simulate_noisy_distances(60, seed).values for seed in range(5)]
    paths = [tmp_path / f"{n}.txt" for n in range(5)]
    for path, matrix in zip(paths, matrices, strict=True):
        np.savetxt(path, matrix)
    script = """for (f in args) {
        d <- as.matrix(as.dist(read.table(f))); tree <- ape::fastme.bal(d, spr = TRUE)
        tree$edge.length[] <- 1; edges <- ape::cophenetic.phylo(tree)[rownames(d), rownames(d)]
        cat(sprintf("%.12f ", sum(d * 2^-edges))) }"""
    for matrix, reference in zip(matrices, run_r(script, *paths).split(), strict=True):
        actual = compute_pauplin_length(search.search_bme_tree(matrix).adjacency, matrix)
        assert actual <= float(reference) + 1e-9


@pytest.mark.parametrize("taxon_count", [3, 4, 12, 60])
def test_additive_distances_recover_tree(taxon_count):
    true_tree, matrix = simulate_tree_distances(taxon_count)
    tree = build_tree(matrix)
    assert robinson_foulds(tree, true_tree).splits == 0
    paths = tree.cophenet().to_data_frame().loc[matrix.index, matrix.index]
    np.testing.assert_allclose(paths, matrix, atol=1e-12)


@pytest.mark.parametrize("taxon_count", [1, 2, 3, 7])
def test_zero_matrix_builds_tree(taxon_count):
    assert build_tree(np.zeros((taxon_count, taxon_count))).count(tips=True) == taxon_count


def test_two_taxa_have_equal_branch_lengths():
    assert [tip.length for tip in build_tree(np.array([[0, 3], [3, 0]])).tips()] == [1.5, 1.5]


def test_negative_branch_lengths_are_clipped():
    distance = make_random_matrix(12, 0) ** 6
    assert search.search_bme_tree(distance).lengths.min() < 0
    assert min(node.length for node in build_tree(distance).traverse(include_self=False)) == 0


def test_tree_depth_above_recursion_limit():
    position = np.arange(1100.0)
    caterpillar = np.abs(position[:, None] - position) + 2 * (1 - np.eye(len(position)))
    assert build_tree(caterpillar).height(use_length=False)[0] > 1000


def test_rooting_separates_outgroup_and_preserves_length():
    true_tree, matrix = simulate_tree_distances(12)
    clade = next(node.subset() for node in true_tree.non_tips() if node.count(tips=True) > 2)
    tree = build_tree(matrix, outgroup=clade)
    assert len(tree.children) == 2
    assert clade in [child.subset() for child in tree.children]
    assert tree.total_length() == pytest.approx(build_tree(matrix).total_length())


def test_build_tree_rejects_missing_values_and_invalid_outgroups():
    matrix = simulate_noisy_distances(6)
    with pytest.raises(InputError, match="have no distance"):
        build_tree(mask_random_pairs(matrix, 0.3))
    with pytest.raises(InputError, match="'unknown'"):
        build_tree(matrix, outgroup="unknown")
    with pytest.raises(InputError, match="every taxon"):
        build_tree(matrix, outgroup=list(matrix.index))


def test_build_tree_accepts_scikit_bio_matrix():
    true_tree, _ = simulate_tree_distances(9)
    assert robinson_foulds(build_tree(true_tree.cophenet()), true_tree).splits == 0


@pytest.mark.parametrize("seed", range(4))
def test_robinson_foulds_matches_scikit_bio(seed):
    first = build_tree(simulate_noisy_distances(30, seed))
    second = simulate_tree_distances(30, seed)[0]
    expected = first.compare_rfd(second, rooted=False)
    assert expected > 0
    assert robinson_foulds(first, second)[:2] == (expected / 54, expected)


def test_robinson_foulds_uses_shared_taxa():
    tree = skbio.TreeNode.read(["((a,b),(c,'d d'),(e,x));"])
    reference = skbio.TreeNode.read(["(((a,y),c),(b,d_d),(e,z));"], convert_underscores=False)
    assert robinson_foulds(tree, reference) == (1.0, 4, 5, 6, 7)


def test_simulated_distances_match_tree_and_gene_rates():
    simulated = simulate_supermatrix(10, genes=3, sites=20_000)
    alignment, names = simulated.alignment, simulated.distance["taxon"].values
    paths = simulated.tree.cophenet().to_data_frame().loc[names, names]
    expected = paths.values * alignment["rate"].values.mean()
    np.testing.assert_allclose(simulated.distance, expected, rtol=0.1, atol=0.002)
    mismatch_fraction = pd.Series((alignment.values != alignment.values[0]).mean(axis=0))
    assert mismatch_fraction.groupby(alignment["rate"].values).mean().is_monotonic_increasing


def test_simulated_distance_is_missing_without_shared_gene():
    simulated = simulate_supermatrix(20, absent=0.6)
    is_present = 1.0 * (simulated.alignment.values != b"-")
    assert simulated.distance.isnull().any()
    np.testing.assert_array_equal(simulated.distance.isnull(), is_present @ is_present.T == 0)


def test_search_terminates_on_tied_counts():
    """On this matrix, NNI moves that gain only rounding error form a cycle."""
    profiles = np.random.default_rng(360).random((30, 12)) < 0.08
    distance = (profiles[:, None] != profiles).sum(axis=2) * 0.1
    assert build_tree(distance).count(tips=True) == 30
