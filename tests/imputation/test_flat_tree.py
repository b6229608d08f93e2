"""Trees as arrays, against scikit-bio's nodes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapmend.imputation import robinson_foulds
from gapmend.imputation.flat_tree import FlatTree, list_preorder
from gapmend.imputation.phylo.trees.branches import find_smaller_sides, list_internal_nodes
from gapmend.imputation.phylo.trees.rooting import root_at_midpoint
from gapmend.imputation.phylo.trees.score import score_trees
from gapmend.imputation.phylo.trees.splits import compute_node_splits
from gapmend.storage.formats.newick import format_newick, parse_newick

CASES = given(tip_count=st.integers(4, 20), seed=st.integers(0, 999))


def simulate_tree(tip_count, seed):
    """Return an unrooted tree with some polytomies, and some branches of length 0."""
    rng = np.random.default_rng(seed)
    subtrees = [f"t{x}" for x in rng.permutation(tip_count)]
    while len(subtrees) > 1:
        count = len(subtrees) if len(subtrees) < 5 else rng.choice([2, 2, 3])
        children = [subtrees.pop(rng.integers(len(subtrees))) for _ in range(count)]
        subtrees.append(f"({','.join(f'{x}:{rng.integers(8)}' for x in children)})")
    return parse_newick(subtrees[0] + ";")


def compute_paths(tree):
    return tree.to_nodes().cophenet().to_data_frame().sort_index().sort_index(axis=1)


def list_splits(tree):
    taxa = (nodes := list(tree.to_nodes().preorder()))[0].subset()
    return [{side := x.subset(include_self=True), taxa - side} for x in nodes]


@settings(max_examples=20)
@CASES
def test_rerooting_keeps_paths_and_maps_branches(tip_count, seed):
    tree = simulate_tree(tip_count, seed)
    node = 1 + seed % (len(tree.parent) - 1)
    rooted, source = tree.root_on_branch(node, tree.length[node] / 4)
    pd.testing.assert_frame_equal(compute_paths(rooted), compute_paths(tree))
    assert np.array_equal(FlatTree.from_nodes(rooted.to_nodes()).parent, rooted.parent)
    assert list_splits(rooted)[1:] == [list_splits(tree)[x] for x in source[1:]]
    assert source[rooted.root_children].tolist() == [node, node]


@settings(max_examples=20)
@CASES
def test_midpoint_halves_the_longest_path(tip_count, seed):
    tree = simulate_tree(tip_count, seed)
    rooted, _ = root_at_midpoint(tree)
    assert 2 * rooted.depth.max() == compute_paths(tree).values.max()
    assert rooted.length[1:].min() >= 0


@settings(max_examples=20)
@CASES
def test_selected_tips_keep_their_paths(tip_count, seed):
    tree = simulate_tree(tip_count, seed)
    tips = np.random.default_rng(seed).choice(tree.tips, 2 + seed % (tip_count - 1), False)
    selected, names = tree.select_tips(tips), sorted(tree.name[tips])
    pd.testing.assert_frame_equal(compute_paths(selected), compute_paths(tree).loc[names, names])
    assert 1 not in np.bincount(selected.parent[1:])


@CASES
def test_resolved_tree_is_binary_and_preserves_paths(tip_count, seed):
    resolved = (tree := simulate_tree(tip_count, seed)).resolve_polytomies()
    assert set(np.bincount(resolved.parent[1:])) <= {0, 2}
    taxa = tree.name[tree.tips].tolist()
    paths = [x.to_nodes().cophenet(taxa).data for x in (tree, resolved)]
    np.testing.assert_allclose(*paths)


@CASES
def test_hashed_robinson_foulds_matches_bitmasks(tip_count, seed):
    trees = [simulate_tree(tip_count + x, seed + x % 2).to_nodes() for x in (0, seed % 4)]
    flat_trees = map(FlatTree.from_nodes, trees)
    first, second = ({*compute_node_splits(x, trees[0].subset()).values()} for x in flat_trees)
    assert robinson_foulds(*trees).splits == len(first ^ second)
    assert robinson_foulds(*trees[::-1]).splits == len(first ^ second)


@settings(max_examples=20)
@CASES
def test_side_ranges_are_the_smaller_sides(tip_count, seed):
    tree = simulate_tree(tip_count, seed)
    other = parse_newick("((a,b),(c,(d,e)));")
    taxa = pd.Index(["e", "unplaced", *sorted(tree.name[tree.tips]), *"abcd"])
    nodes = list(map(list_internal_nodes, [other, tree]))
    sides = find_smaller_sides([other, tree], nodes, taxa)
    expected = [{*"ab"}, {*"de"}]
    expected += [min(list_splits(tree)[x], key=lambda y: (len(y), "t0" in y)) for x in nodes[1]]
    assert [set(taxa[sides.get_taxa(x)]) for x in range(len(expected))] == expected
    matrix = sides.build_matrix(slice(None), indices := sides.list_taxa())
    assert [set(taxa[indices][row]) for row in matrix] == expected


def test_caterpillar_of_30_000_taxa():
    count = 30_000
    text = "(" * (count - 2) + "a:1,b:1" + "".join(f"):1,t{x}:1" for x in range(count - 3))
    tree = parse_newick(text := text + ",c:1);\n")
    assert format_newick(tree) == text
    rooted, _ = root_at_midpoint(tree)
    assert rooted.depth.max() == pytest.approx(count / 2, abs=1)
    assert score_trees([rooted], tree)[0] == (0, 0, count, count, count)


def test_preorder_sorts_roots_and_siblings_by_key():
    parent, keys = np.array([4, 4, -1, 2, -1, 0]), np.array([2, 1, 9, 0, 3, 0])
    assert list_preorder(parent, keys).tolist() == [4, 1, 0, 5, 2, 3]
