import numpy as np
import pytest

from gapmend.imputation import simulate_supermatrix
from gapmend.imputation.alignment_schema import UNKNOWN, as_alignment, encode_states
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.phylo.alignments import gene_averaging, genes, interpolation
from gapmend.imputation.phylo.alignments.misalignment import _count_residues
from gapmend.imputation.phylo.alignments.substitution_models import DistanceModel
from gapmend.imputation.phylo.trees.search import search_local_optimum
from gapmend.imputation.phylo.trees.topology import compute_path_lengths


def simulate_genes(gene_count):
    """Return the genes, and the distances of the complete alignment."""
    alignment = simulate_supermatrix(16, genes=gene_count, sites=200, absent=0.3).alignment
    states, model = encode_states(as_alignment(alignment)), DistanceModel("jc69", 4)
    distance = simulate_supermatrix(16, genes=gene_count, sites=200).distance.values
    return genes.GeneDistanceCache(states, alignment["gene"].values, model), distance


@pytest.mark.parametrize("first_taxon", [0, 1])  # Taxon 0 is the root of the traversal.
def test_interpolation_is_the_conditional_mean(first_taxon):
    rng = np.random.default_rng(first_taxon)
    points = rng.random((150, 3))
    edges = search_local_optimum(abs(points[:, None] - points).sum(axis=2)).edges
    lengths, taxa = rng.uniform(0.1, 1, len(edges.node)), np.arange(first_taxon, 150, 2)
    noise, residuals = rng.uniform(0.1, 1, 75), rng.normal(size=(75, 75)).astype(np.float32)
    residuals += residuals.T
    sums, updates = (
        np.ones((150, 150)),
        interpolation.list_mean_updates(edges, lengths, noise, taxa),
    )
    interpolation.add_interpolated(sums, 2.0, updates, taxa, residuals)

    # Ordinary kriging, with half the path length as the variogram.
    covariance = -compute_path_lengths(edges, lengths)[taxa] / 2
    system = np.pad(covariance[:, taxa] + np.diag(noise), (0, 1), constant_values=1)
    system[-1, -1] = 0
    weights = np.linalg.solve(system, np.vstack([covariance, np.ones(150)]))[:-1]
    np.testing.assert_allclose(sums, 1 + 2 * weights.T @ residuals @ weights, atol=1e-4)


def test_observed_average_matches_reference():
    cache, guide = simulate_genes(3)
    guide[0, 1] = guide[1, 0] = np.nan
    changes, weights = np.zeros((2, 16, 16))
    for gene in map(cache.__getitem__, range(3)):
        pairs = np.ix_(gene.taxa, gene.taxa)
        sites = gene.sites * np.isfinite(guide[pairs])
        changes[pairs] += gene.sites * gene.distance
        weights[pairs] += (
            gene.sites * np.sum(sites * gene.distance) / np.nansum(sites * guide[pairs])
        )
    expected = np.divide(changes, weights, out=guide.copy(), where=(weights > 0) & (guide >= 0))
    actual = gene_averaging.average_observed_genes(cache, guide, SERIAL, round_count=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_averaging_stops_at_convergence(monkeypatch):
    cache, distance = simulate_genes(30)
    calls, sum_tasks = [], gene_averaging._sum_tasks
    monkeypatch.setattr(gene_averaging, "_sum_tasks", lambda *x: calls.append(1) or sum_tasks(*x))
    actual = gene_averaging.average_completed_genes(cache, distance, SERIAL)[0]
    assert len(calls) < 24
    monkeypatch.setattr(gene_averaging, "_TOLERANCE", 0)
    expected = gene_averaging.average_completed_genes(cache, distance, SERIAL)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.mean())


def test_packed_genes_are_exact_and_computed_once(monkeypatch):
    cache, _ = simulate_genes(5)
    expected = [cache[index] for index in range(5)]
    monkeypatch.setattr(genes, "_MAX_CACHE_BYTES", 0)
    packed, _ = simulate_genes(5)
    np.testing.assert_equal([packed[index] for index in range(5)], expected)
    monkeypatch.delattr(genes, "compute_pairwise_distances")
    np.testing.assert_equal([packed[index] for index in range(5)], expected)
    assert packed.cached_bytes < 0.7 * cache.cached_bytes


def test_site_kernels_match_numpy():
    states = simulate_genes(3)[0].states
    np.testing.assert_array_equal(
        _count_residues(states, 4), [(states == state).sum(axis=0) for state in range(4)]
    )
    is_known = states != UNKNOWN
    centred = is_known[:, 50:500] - is_known[:, 50:500].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        genes._sum_squared_cumsums(is_known, 50, 500),
        (centred.cumsum(axis=1) ** 2).sum(axis=0)[:-1],
    )
