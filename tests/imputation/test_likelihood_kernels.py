"""The likelihood, its gradient and the placement scores, against plain versions."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.linalg import expm
from scipy.special import logsumexp

from gapmend.imputation.alignment_schema import RESIDUES
from gapmend.imputation.execution import SERIAL, LocalRunner, limit_blas_threads
from gapmend.imputation.phylo.likelihood import evaluation, posterior
from gapmend.imputation.phylo.likelihood.directed_tree import build_directed_tree, list_heads
from gapmend.imputation.phylo.likelihood.evaluation import PartitionedLikelihood
from gapmend.imputation.phylo.likelihood.fitting import count_edge_sites
from gapmend.imputation.phylo.likelihood.models import GTR_PAIRS, create_model
from gapmend.imputation.phylo.likelihood.patterns import compress_gene
from gapmend.imputation.phylo.likelihood.placement import explore_placements
from gapmend.imputation.phylo.likelihood.search import FittedTree, _apply_placements
from gapmend.imputation.phylo.trees.search import BmeSearch, build_greedy_tree
from gapmend.imputation.phylo.trees.topology import build_edges

AMBIGUITY = {"dna": {"R": "AG", "B": "CGT", "U": "T"}, "protein": {"B": "DN", "Z": "EQ"}}


@pytest.fixture(autouse=True)
def use_one_blas_thread():
    with limit_blas_threads():
        yield


def create_case(seed, taxon_count, alphabets, site_count=20, absent=0.4, mean_length=0.1):
    """Return a random tree, genes as (letters, alphabet), and their models."""
    rng = np.random.default_rng(seed)
    distance = np.triu(rng.random((taxon_count,) * 2), 1)
    edges = build_edges(adjacency := build_greedy_tree(distance + distance.T))
    tree = FittedTree(adjacency, edges, mean_length * rng.lognormal(0, 1, len(edges.node)))
    genes, models = [], []
    for alphabet in alphabets:
        symbols = np.array([*RESIDUES[alphabet] * 3, *AMBIGUITY[alphabet], "-"], "S1")
        letters = rng.choice(symbols, (taxon_count, site_count))
        letters = np.where(rng.random(letters.shape) < 0.7, letters[0], letters)
        letters[rng.permutation(taxon_count)[: int(absent * taxon_count)]] = b"-"
        genes.append((letters, alphabet))
        model = create_model(compress_gene(letters, alphabet), "wag")
        models.append(model._replace(rate=rng.uniform(0.5, 2), shape=rng.uniform(0.2, 2)))
    return tree, genes, models


def build_likelihood(genes, models, runner=SERIAL):
    return PartitionedLikelihood([compress_gene(*gene) for gene in genes], models, runner)


def compute_plain_site_logs(tree, letters, alphabet, model):
    """Felsenstein's recursion on the whole tree, in logarithms."""
    residues = RESIDUES[alphabet]
    matrix = model.exchangeabilities * model.frequencies
    matrix -= np.diag(matrix.sum(axis=1))
    matrix /= -model.frequencies @ matrix.diagonal()
    gamma = stats.gamma(model.shape, scale=1 / model.shape)
    bounds = gamma.ppf([0, 0.25, 0.5, 0.75, 1])
    rates = 4 * np.diff(stats.gamma.cdf(bounds, model.shape + 1, scale=1 / model.shape))
    allowed = AMBIGUITY[alphabet] | {"-": residues}
    states = {
        x.encode(): np.where([state in allowed.get(x, x) for state in residues], 0, -1e9)
        for x in [*residues, *allowed]
    }
    logs = np.zeros((len(tree.adjacency), 4, letters.shape[1], len(residues)))
    logs[: len(letters)] = np.array([[states[x] for x in row] for row in letters])[:, None]
    ends = list_heads(tree.edges).reshape(-1, 2)
    for (lower, upper), length in zip(ends[::-1], tree.lengths[::-1], strict=True):
        transitions = expm(matrix * (rates * model.rate * length)[:, None, None])
        peak = logs[lower].max(axis=2, keepdims=True)
        logs[upper] += np.log(np.exp(logs[lower] - peak) @ transitions.transpose(0, 2, 1)) + peak
    return logsumexp(logs[0] + np.log(model.frequencies / 4), axis=(0, 2))


def compute_plain_logs(tree, genes, models):
    pairs = zip(genes, models, strict=True)
    return np.concatenate([compute_plain_site_logs(tree, *gene, model) for gene, model in pairs])


def compute_gradient(likelihood, tree):
    return likelihood.compute_gradient(build_directed_tree(tree.edges, tree.lengths), True)


def list_placements(likelihood, tree):
    directed = build_directed_tree(tree.edges, tree.lengths)
    pruned = np.flatnonzero(list_heads(tree.edges) >= len(likelihood.site_counts))
    sites = count_edge_sites(likelihood, tree.edges)
    return directed, explore_placements(likelihood, directed, pruned, sites)


def move_subtree(tree, placements, index, **lengths):
    fields = {name: np.full(len(placements.depth), x) for name, x in lengths.items()}
    moved = placements._replace(candidates=placements.candidates._replace(**fields))
    return _apply_placements(tree, moved, [index])[0]


@pytest.mark.parametrize(
    ("taxon_count", "absent", "mean_length"),
    [(3, 0, 0.1), (4, 0.5, 0.1), (12, 0.4, 1e-4), (12, 0.7, 1), (600, 0.1, 0.05)],
)
def test_log_likelihood_matches_plain_version(taxon_count, absent, mean_length):
    alphabets = ["dna", "protein", "dna"]
    tree, genes, models = create_case(0, taxon_count, alphabets, 20, absent, mean_length)
    actual = compute_gradient(build_likelihood(genes, models), tree).log_likelihoods
    expected = compute_plain_logs(tree, genes, models).reshape(3, -1)
    np.testing.assert_allclose(actual, expected.sum(axis=1), rtol=1e-4)
    assert taxon_count < 600 or expected.min() < np.log(np.finfo(float).tiny)


def test_millions_of_constant_sites_keep_their_precision():
    tree, [(letters, _)], models = create_case(1, 8, ["dna"], absent=0, mean_length=1e-6)
    counts = np.array([1e6, 2e6, 3e6, 4e6])
    likelihood = PartitionedLikelihood([compress_gene(letters, "dna", counts)], models, SERIAL)
    constant = np.tile(np.frombuffer(b"ACGT", "S1"), (8, 1))
    logs = compute_plain_site_logs(tree, np.hstack([letters, constant]), "dna", models[0])
    expected = logs @ np.r_[np.ones(letters.shape[1]), counts]
    assert compute_gradient(likelihood, tree).log_likelihoods[0] == pytest.approx(
        expected, abs=0.01
    )


def test_gradient_matches_finite_differences():
    tree, genes, models = create_case(2, 9, ["dna", "protein"])
    gradient, step = compute_gradient(build_likelihood(genes, models), tree), 1e-6
    base = compute_plain_logs(tree, genes, models).sum()

    def differentiate(tree=tree, **changes):
        changed = [models[0]._replace(**changes), models[1]]
        return (compute_plain_logs(tree, genes, changed).sum() - base) / step

    steps = step * np.eye(len(tree.lengths))
    expected = [differentiate(tree._replace(lengths=tree.lengths + x)) for x in steps]
    np.testing.assert_allclose(gradient.by_length, expected, rtol=1e-3, atol=1e-2)
    by_rate = differentiate(rate=models[0].rate * (1 + step))
    assert gradient.by_log_category_rate[0].sum() == pytest.approx(by_rate, rel=1e-3)
    for pair, actual in zip(
        np.transpose(GTR_PAIRS), gradient.by_log_exchangeability[0], strict=True
    ):
        values = models[0].exchangeabilities.copy()
        values[pair, pair[::-1]] *= 1 + step
        assert actual == pytest.approx(differentiate(exchangeabilities=values), abs=1e-3)


@pytest.mark.parametrize(("seed", "absent"), [(3, 0.3), (4, 0.7)])
def test_placement_scores_match_the_moved_trees(monkeypatch, seed, absent):
    monkeypatch.setattr(evaluation, "_BATCH_SIZE", 1)
    tree, genes, models = create_case(seed, 11, ["dna", "dna", "protein"], 6, absent)
    likelihood = build_likelihood(genes, models)
    directed, placements = list_placements(likelihood, tree)
    order = np.argsort(placements.candidates.pruned, kind="stable")
    candidates = placements.candidates._replace(is_scored=placements.variance > 0).select(order)
    scores = np.transpose(likelihood.score_placements(directed, candidates))[order.argsort()]
    base, step = compute_plain_logs(tree, genes, models), 1e-7
    moves = np.flatnonzero((placements.depth > 0) & (placements.variance > 0))
    moves = np.random.default_rng(seed).choice(moves, 20)
    assert placements.depth[moves].max() >= 4
    for move in moves:
        logs = compute_plain_logs(move_subtree(tree, placements, move), genes, models)
        shifted = (
            move_subtree(
                tree, placements, move, **{x: getattr(placements.candidates, x)[move] + step}
            )
            for x in ("position", "pendant")
        )
        a, b = ((compute_plain_logs(x, genes, models) - logs) / step for x in shifted)
        expected = [logs - base, (logs - base) ** 2, a, b, a * a, a * b, b * b]
        np.testing.assert_allclose(scores[move], np.sum(expected, axis=1), rtol=2e-3, atol=2e-2)


def test_placement_weights_approximate_the_integrated_likelihood():
    tree, genes, models = create_case(5, 6, ["dna"] * 3, 60, 0.34)
    likelihood = build_likelihood(genes, models)
    directed, placements = list_placements(likelihood, tree)
    probability = posterior.compute_probabilities(placements)
    order = np.argsort(placements.candidates.pruned, kind="stable")
    candidates = placements.candidates.select(order)._replace(is_scored=probability[order] > 0.05)
    fractions, pendants = (np.arange(20) + 0.5) / 20, np.geomspace(1e-4, 3, 50)
    grid = np.empty((len(fractions), len(pendants), len(order)))
    for i, j in np.ndindex(grid.shape[:2]):
        lengths = {
            "position": candidates.length * fractions[i],
            "pendant": 0 * candidates.length + pendants[j],
        }
        scores = likelihood.score_placements(directed, candidates._replace(**lengths))
        grid[i, j] = np.exp(scores.log_ratio - pendants[j] / tree.lengths.mean())
    expected = np.log(integrate.trapezoid(grid.mean(axis=0), pendants, axis=0) * candidates.length)
    errors = np.abs(placements.log_weight[order] - expected)[candidates.is_scored]
    assert len(errors) > 20
    assert errors.mean() < 0.25
    assert errors.max() < 1


def test_distance_prior_follows_the_change_in_tree_length():
    tree, genes, models = create_case(6, 10, ["dna"], 4)
    _, placements = list_placements(build_likelihood(genes, models), tree)
    distance = np.triu(np.random.default_rng(0).random((10, 10)), 1)
    search = BmeSearch(distance + distance.T)
    moves = np.flatnonzero(placements.depth > 0)[::7]
    lengths = [search.score_tree(move_subtree(tree, placements, x).adjacency)[3] for x in moves]
    changes = lengths - search.score_tree(tree.adjacency).total_length
    uniform = placements._replace(log_weight=np.zeros(len(placements.depth)))
    prior = posterior.add_distance_prior(uniform, search.averages, 1e-3).log_weight[moves]
    np.testing.assert_allclose(prior, -1e-3 * posterior._PRIOR_PER_SUBSTITUTION * changes, 1e-4)


def test_tasks_sum_to_the_whole_on_any_thread_count(monkeypatch):
    tree, genes, models = create_case(7, 12, ["dna", "protein", "dna"], 100)
    expected = compute_gradient(build_likelihood(genes, models), tree)
    monkeypatch.setattr(evaluation, "_MIN_TASK_WORK", 1)
    monkeypatch.setattr(evaluation, "_TASK_PAIR_WORK", 5_000)
    serial, threaded = (build_likelihood(genes, models, LocalRunner(count)) for count in (1, 3))
    assert len(serial.tasks) > len(genes)
    results = compute_gradient(serial, tree), compute_gradient(threaded, tree)
    for whole, first, second in zip(expected, *results, strict=True):
        np.testing.assert_allclose(first, whole, rtol=1e-9, atol=1e-9)
        np.testing.assert_array_equal(first, second)
