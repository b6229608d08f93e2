"""``previous`` for alignments, likelihood trees and gene trees."""

import numpy as np
import pytest
import xarray as xr

from gapmend.imputation import (
    InputError,
    build_tree,
    impute_alignment,
    impute_distances,
    impute_gene_trees,
    refine_tree,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.imputation.phylo.alignments.changes import find_changed_rows
from gapmend.imputation.phylo.alignments.sharded import impute_large_alignment
from gapmend.imputation.phylo.likelihood import search
from gapmend.imputation.phylo.trees.insertion import insert_taxa, match_edges
from gapmend.imputation.phylo.trees.search import BmeSearch, search_local_optimum
from gapmend.imputation.phylo.trees.topology import build_edges, compute_internal_splits
from gapmend.imputation.update import Update


def get_update(result):
    return Update.from_attributes(result.attrs)


def compute_error(tree, reference):
    return robinson_foulds(tree, reference).normalised


def fit_tree(alignment, previous=(None, None), **options):
    imputed = impute_alignment(alignment, previous=previous[0], **options)
    return imputed, refine_tree(alignment, imputed=imputed, previous=previous[1])


def get_supports(refined):
    branches = refined.branches
    sides = [frozenset(branches["taxon"].values[row]) for row in branches["side"].values]
    return dict(zip(sides, branches["support"].values, strict=True))


@pytest.fixture(scope="module")
def simulation():
    return simulate_supermatrix(31, genes=3, sites=900, absent=0.15, seed=4)


@pytest.fixture(scope="module")
def earlier(simulation):
    return fit_tree(simulation.alignment[2:])


@pytest.mark.parametrize("seed", range(3))
def test_insertion_recovers_an_additive_tree(seed):
    tree = simulate_supermatrix(20, genes=1, sites=1, seed=seed).tree
    distance, order = tree.cophenet().data, np.random.default_rng(seed).permutation(20)
    old_taxa, new_taxa = order[::-1][:18], order[:17]  # 3 are pruned, and 2 inserted
    previous = search_local_optimum(distance[np.ix_(old_taxa, old_taxa)])
    sources = np.r_[-1, -1, 17:2:-1]
    current = distance[np.ix_(new_taxa, new_taxa)]
    edges = build_edges(insert_taxa(previous.adjacency, sources, scorer := BmeSearch(current)))
    expected = search_local_optimum(current)
    assert {*compute_internal_splits(edges).values()} == {
        *compute_internal_splits(expected.edges).values()
    }
    matches = match_edges(previous.edges, expected.edges, sources)
    is_matched = matches >= 0
    assert 15 < np.count_nonzero(is_matched) <= len(matches) - 5
    lengths = scorer.score_tree(expected.adjacency).lengths
    np.testing.assert_allclose(lengths[is_matched], previous.lengths[matches[is_matched]])


def test_update_matches_a_refit_and_moves_only_subtrees_near_new_taxa(
    simulation, earlier, monkeypatch
):
    expected_imputed, expected = fit_tree(simulation.alignment)
    counts, explore, before = [], search.explore_placements, earlier[0].copy(deep=True)
    monkeypatch.setattr(
        search, "explore_placements", lambda *x: counts.append(len(x[2])) or explore(*x)
    )
    imputed, refined = fit_tree(simulation.alignment, earlier)
    assert get_update(imputed) == Update(simulation.alignment["taxon"].values[:2].tolist(), [], [])
    assert max(counts[:-1]) < 0.6 * counts[-1] and counts[-1] == 3 * 29
    assert refined.branches.attrs["is_updated"] and not expected.branches.attrs["is_updated"]
    assert compute_error(refined.tree, expected.tree) == 0
    assert refined.log_likelihood == pytest.approx(expected.log_likelihood, abs=1)
    assert get_supports(refined) == pytest.approx(get_supports(expected), abs=0.05)
    np.testing.assert_allclose(imputed["distance"], expected_imputed["distance"], atol=0.03)
    xr.testing.assert_identical(earlier[0], before)


def test_unchanged_input_in_another_order_gives_the_previous_values(simulation, earlier):
    imputed, refined = fit_tree(simulation.alignment[2:][::-1], earlier)
    assert get_update(imputed) == Update([], [], [])
    np.testing.assert_array_equal(imputed["distance"], earlier[0]["distance"][::-1, ::-1])
    assert get_supports(refined) == get_supports(earlier[1])
    assert refined.tree.total_length() == pytest.approx(earlier[1].tree.total_length(), rel=1e-12)


def test_changed_and_removed_sequences_leave_their_positions(simulation, earlier):
    alignment, distance = simulation.alignment[2:].copy(), earlier[0]["distance"].values
    taxa, distant = alignment["taxon"].values, distance[0, :-1].argmax()
    alignment[0] = alignment.values[distant]
    imputed, refined = fit_tree(alignment[:-1], earlier)
    assert get_update(imputed) == Update([], [taxa[-1]], [taxa[0]])
    assert refined.branches.attrs["is_updated"] and refined.tree.count(tips=True) == 28
    assert refined.tree.find(taxa[0]).distance(refined.tree.find(taxa[distant])) < 1e-3


def test_realignment_keeps_the_previous_tree(simulation, earlier):
    alignment = simulation.alignment.isel(site=np.r_[0:10, 5 : simulation.alignment.shape[1]])
    alignment[2:, 5:10] = b"-"
    imputed, refined = fit_tree(alignment, earlier)
    assert not get_update(imputed).changed and refined.branches.attrs["is_updated"]


def test_changed_row_is_found_when_columns_are_added_or_trimmed(simulation):
    old = impute_alignment(simulate_supermatrix(31, genes=1, absent=0).alignment)["states"].values
    with_snps = np.insert(old, [3, 50, 50], 2, axis=1)
    assert not find_changed_rows(old, with_snps).any()
    site = np.flatnonzero((with_snps == with_snps[0]).all(axis=0))[-1]
    with_snps[4, site] ^= 1
    assert np.flatnonzero(find_changed_rows(old, with_snps)).tolist() == [4]
    trimmed = old[:, 10:].copy()
    trimmed[7] = trimmed[(old != old[7]).sum(axis=1).argmax()]
    assert np.flatnonzero(find_changed_rows(old, trimmed)).tolist() == [7]


def test_successive_updates_do_not_widen_earlier_intervals():
    alignment = simulate_supermatrix(40, genes=3, sites=600, absent=0.4, seed=1).alignment
    result = first = impute_alignment(alignment[:36])
    for count in range(37, 41):
        result = impute_alignment(alignment[:count], previous=result)
    old, new = ((x["upper"] - x["distance"]).values[:36, :36] for x in (first, result))
    assert np.nanmedian(new / old) == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(result["hidden"], first["hidden"])


def test_large_alignment_places_new_sequences_despite_other_columns():
    tree, alignment, _ = simulate_supermatrix(40, genes=1, sites=1000, absent=0, seed=1)
    previous = impute_large_alignment(alignment[2:], model="p")
    padded = alignment.isel(site=np.r_[0:1000, [0] * 500])
    padded[:, 1000:] = b"A"
    result = impute_large_alignment(padded, model="p", previous=previous)
    assert get_update(result) == Update(alignment["taxon"].values[:2].tolist(), [], [])
    expected = build_tree(impute_large_alignment(padded, model="p"))
    assert compute_error(build_tree(result), tree) <= compute_error(expected, tree) + 0.03
    same_taxa = impute_large_alignment(padded[2:], model="p", previous=previous)
    old, new = (np.sort(x["tree_length"].values) for x in (previous, same_taxa))
    np.testing.assert_allclose(new, old / 1.5, rtol=1e-5, atol=1e-9)


def test_refit_reasons(simulation, earlier):
    alignment = simulation.alignment[2:]
    imputed, refined = fit_tree(alignment, earlier, keep_outliers=True)
    assert get_update(imputed).refit_reason == "keep_outliers changed from false to true"
    assert not refined.branches.attrs["is_updated"]
    genes, unsaved = alignment["gene"].values, earlier[0].drop_attrs()
    for sequences, previous, reason in [
        (alignment[:, genes != genes[0]], earlier[0], f"added or removed: '{genes[0]}'"),
        (simulation.alignment[:3], earlier[0], "most sequences were added"),
        (alignment[:5], unsaved, "no saved model"),
        (alignment[:5], impute_distances([[0, 1], [1, 0]]), "not from an alignment"),
    ]:
        assert reason in get_update(impute_alignment(sequences, previous=previous)).refit_reason
    with pytest.raises(InputError, match="previous as a result of refine_tree"):
        refine_tree(alignment, previous=earlier[0])


def test_gene_trees_start_from_the_previous_species_tree():
    tree, rng = simulate_supermatrix(14, genes=1, sites=1).tree, np.random.default_rng(0)
    taxa = sorted(tip.name for tip in tree.tips())
    genes = [tree.shear(rng.permutation(taxa)[:11]) for _ in range(8)]
    old_genes = [x.shear(x.subset() - {taxa[0]}) for x in genes]
    previous = impute_gene_trees(old_genes)
    result = impute_gene_trees(genes, previous=previous)
    assert get_update(result) == Update([taxa[0]], [], [])
    assert compute_error(build_tree(result), tree) == 0
    xr.testing.assert_equal(impute_gene_trees(genes, previous=result), result)
    assert get_update(impute_gene_trees(genes[:-1], previous=result)).refit_reason.startswith(
        "genes were added or removed"
    )
    first, last = tree.maxdist()[1]
    renames = {first.name: last.name, last.name: first.name}
    for tip in (tip for gene in genes for tip in gene.tips()):
        tip.name = renames.get(tip.name, tip.name)
    swapped = impute_gene_trees(genes, previous=result)
    assert {*get_update(swapped).changed} == {*renames}
    assert compute_error(build_tree(swapped), build_tree(impute_gene_trees(genes))) == 0


def test_largest_component_is_saved_when_only_another_has_missing_pairs():
    genes = ["(((a,b),c),(d,e),f);", "((u,v),w,x);", "((v,w),x,y);"]
    assert impute_gene_trees(genes)["saved_taxon"].values.tolist() == [*"abcdef"]
    alignment = simulate_supermatrix(11, genes=3, sites=600, absent=0).alignment.copy()
    gene = np.unique(alignment["gene"].values, return_inverse=True)[1]
    alignment[:6, gene > 0] = alignment[6:, gene == 0] = b"-"
    alignment[6, gene == 1] = alignment[7, gene == 2] = b"-"
    previous = fit_tree(alignment[1:], join_groups=True)
    imputed, refined = fit_tree(alignment, previous, join_groups=True)
    assert imputed.sizes["saved_tip"] == 6 and refined.branches.attrs["is_updated"]
    assert frozenset(alignment["taxon"].values[6:]) in get_supports(refined)
