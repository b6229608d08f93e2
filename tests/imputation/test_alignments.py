import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import xarray as xr
from samples import run_r, simulate_noisy_distances

from gapmend.imputation import (
    InputError,
    bootstrap,
    branch_stability,
    build_tree,
    impute_alignment,
    impute_distances,
    robinson_foulds,
    sequence_distances,
    simulate_supermatrix,
)
from gapmend.imputation.alignment_schema import as_alignment, encode_states
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.phylo.alignments import gene_averaging, genes, substitution_models
from gapmend.imputation.phylo.alignments.sequencing_priority import estimate_sequencing_gains
from gapmend.imputation.phylo.alignments.substitution_models import DistanceEstimator, DistanceModel
from gapmend.imputation.phylo.trees.build import build_flat_tree
from gapmend.imputation.schema import MissingReason
from gapmend.storage import read_alignment

APE_MODEL_NAMES = {"p": "raw", "jc69": "JC69", "k80": "K80", "f81": "F81", "tn93": "TN93"}


def simulate_biased_alignment(taxon_count, absent=0.0, seed=0):
    """Sequences with unequal base frequencies, and some ambiguous sites."""
    alignment = simulate_supermatrix(taxon_count, genes=3, sites=217, absent=absent, seed=seed)[1]
    letters, site = alignment.values, np.arange(alignment.shape[1])
    letters[(letters == b"G") & (site % 3 == 0)] = b"A"
    letters[(letters == b"T") & (site % 7 == 0)] = b"C"
    letters[np.random.default_rng(seed).random(letters.shape) < absent / 10] = b"R"
    return alignment


def compute_ape_distances(alignment, tmp_path, model, gamma="FALSE"):
    rows = zip(alignment["taxon"].values, alignment.values, strict=True)
    (path := tmp_path / "x.fa").write_text(
        "".join(f">{n}\n{x.tobytes().decode()}\n" for n, x in rows)
    )
    call = f"dist.dna(read.dna(args[1], 'fasta'), '{model}', gamma={gamma}, pairwise.deletion=TRUE)"
    stdout = run_r(f"library(ape); cat(sprintf('%.14g', as.matrix({call})))", path)
    return np.array(stdout.split(), float).reshape(len(alignment), -1)


@pytest.mark.parametrize(
    "model", [*APE_MODEL_NAMES, "jc69+g0.5", "k80+g0.5", "f81+g0.5", "tn93+g0.5"]
)
def test_models_match_ape(tmp_path, model):
    alignment, (name, _, shape) = simulate_biased_alignment(12, absent=0.3), model.partition("+g")
    expected = compute_ape_distances(alignment, tmp_path, APE_MODEL_NAMES[name], shape or "FALSE")
    np.testing.assert_allclose(sequence_distances(alignment, model), expected, 0, 1e-8)


@pytest.mark.parametrize(("model", "ape_model"), [("logdet", "logdet"), ("paralinear", "paralin")])
@pytest.mark.parametrize("absent", [0, 0.3])
def test_determinant_models_match_ape(tmp_path, model, ape_model, absent):
    alignment = simulate_biased_alignment(12, absent)
    expected = compute_ape_distances(alignment, tmp_path, ape_model)
    np.testing.assert_allclose(sequence_distances(alignment, model), expected, 0, 1e-8)


def test_pooled_tn93_maximises_likelihood():
    states = encode_states(as_alignment(simulate_biased_alignment(8)))
    estimator = DistanceEstimator(states, DistanceModel("tn93-pooled", 4))
    pi, (purine, pyrimidine, transversion) = estimator.frequencies, estimator.rates
    rates = np.full((4, 4), transversion)
    rates[0, 2] = rates[2, 0] = (purine - pi[[1, 3]].sum() * transversion) / pi[[0, 2]].sum()
    rates[1, 3] = rates[3, 1] = (pyrimidine - pi[[0, 2]].sum() * transversion) / pi[[1, 3]].sum()
    generator = rates * pi - np.diag((rates * pi).sum(axis=1))
    assert -pi @ generator.diagonal() == pytest.approx(1)
    change_types = np.array([[0, 3, 1, 3], [3, 0, 3, 2], [1, 3, 0, 3], [3, 2, 3, 0]])

    def compute_loss(time, taxon):
        joint = pi[:, None] * scipy.linalg.expm(generator * time)
        log_probabilities = np.log(np.bincount(change_types.ravel(), joint.ravel()))
        return -log_probabilities[change_types[states[7], states[taxon]]].sum()

    for taxon, actual in enumerate(estimator.compute_tile(np.r_[7], np.arange(7), 7)[0, 0]):
        expected = scipy.optimize.minimize_scalar(compute_loss, bounds=(1e-4, 3), args=(taxon,)).x
        assert actual == pytest.approx(expected, abs=1e-4)


def test_protein_models():
    rows = {"a": "ACDEFGHIKLMNPQRSTVWY" * 2, "b": "CADEFGHIKLMNPQRSTVWYACDEFGHIKLMNPQRSTVWY"}
    assert sequence_distances(rows).values[0, 1] == pytest.approx(-0.95 * np.log(1 - 0.05 / 0.95))
    assert sequence_distances({**rows, "b": rows["a"]}, "logdet").values[0, 1] == pytest.approx(0)
    with pytest.raises(InputError, match="tn93 is for DNA"):
        sequence_distances(rows, "tn93")


@pytest.mark.parametrize("model", ["tn93-pooled", "tn93", "jc69", "k80+g1.0"])
def test_missing_reasons_for_short_and_saturated_pairs(model):
    first = "ACGT" * 25
    rows = {"a": first, "same": first, "short": first[:4] + "-" * 96, "far": "CATG" * 25}
    distance = sequence_distances(rows, model)
    np.testing.assert_array_equal(distance[0], [0, 0, np.nan, np.nan])
    assert distance["reason"].values[0].tolist() == [
        0,
        0,
        MissingReason.TOO_FEW_SITES,
        MissingReason.TOO_FAR,
    ]
    assert distance["sites"].values[0].tolist() == [100, 100, 4, 100]


def test_distances_are_independent_of_task_and_batch_size(monkeypatch):
    alignment = simulate_biased_alignment(25, absent=0.3)
    expected = sequence_distances(alignment)
    monkeypatch.setattr(substitution_models, "_COMPARISONS_PER_TASK", 50_000)
    monkeypatch.setattr(substitution_models, "_COUNT_BATCH_SIZE", 300)
    xr.testing.assert_identical(sequence_distances(alignment), expected)


def test_gene_rate_matches_reference():
    rng, taxa = np.random.default_rng(0), np.array([0, 2, 3, 6])
    paths, distance = rng.random((7, 7), np.float32), rng.random((4, 4), np.float32)
    sites, expected = rng.integers(100, size=(4, 4), dtype=np.int32), paths[np.ix_(taxa, taxa)]
    rate, residuals = gene_averaging._fit_rate(distance, sites, paths, taxa)
    assert rate == pytest.approx((sites * distance).sum() / (sites * expected).sum())
    np.testing.assert_allclose(residuals, distance - rate * expected, atol=1e-6)


def test_find_blocks_recovers_genes():
    alignment = simulate_supermatrix(30, genes=7, sites=230, absent=0.3).alignment
    states = encode_states(as_alignment(alignment))
    states[np.random.default_rng(0).random(states.shape) < 0.02] = 255
    np.testing.assert_array_equal(genes.find_blocks(states), alignment["gene"])


def test_complete_alignment_gives_mean_of_genes():
    alignment = simulate_supermatrix(15, genes=3).alignment
    result = impute_alignment(alignment, model="jc69")
    per_gene = [sequence_distances(alignment[:, alignment["gene"] == n], "jc69") for n in range(3)]
    np.testing.assert_allclose(result["distance"], np.mean(per_gene, axis=0), atol=1e-4)
    assert (branch_stability(result, build_tree(result["distance"]))["stability"] == 1).all()
    one_gene = impute_alignment(alignment.drop_vars("gene"), model="jc69")
    np.testing.assert_array_equal(one_gene["distance"], sequence_distances(alignment, "jc69"))


def test_gene_averaging_reduces_tree_error():
    gene_aware_error = pairwise_error = 0
    for seed in range(4):
        true_tree, alignment, distance = simulate_supermatrix(40, genes=6, absent=0.5, seed=seed)
        result = impute_alignment(alignment, model="jc69")
        np.testing.assert_allclose(result["pairwise"], distance, atol=1e-12)
        np.testing.assert_array_equal(result["imputed"], distance.isnull())
        gene_aware_error += robinson_foulds(build_tree(result["distance"]), true_tree).splits
        pairwise_error += robinson_foulds(build_tree(impute_distances(distance)), true_tree).splits
    assert gene_aware_error < 0.75 * pairwise_error


def test_peak_memory_is_independent_of_gene_count(monkeypatch):
    monkeypatch.setattr(genes, "_MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(genes, "_MAX_PACKED_BYTES", 0)
    monkeypatch.setattr(gene_averaging, "_MAX_TASKS", 1)
    _, alignment, distance = simulate_supermatrix(100, genes=1, sites=2400)
    states, peaks = encode_states(as_alignment(alignment)), []
    for count in (4, 4, 40):
        cache = genes.GeneDistanceCache(states, np.arange(2400) % count, DistanceModel("p", 4))
        tracemalloc.start()
        gene_averaging.average_completed_genes(cache, distance.values, SERIAL, round_count=2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_disconnected_components_and_empty_sequence():
    alignment = simulate_supermatrix(13, genes=4).alignment
    group, gene = np.arange(13)[:, None] // 6, alignment["gene"].values
    alignment.values[group != gene // 2] = b"-"
    result = impute_alignment(alignment)
    np.testing.assert_array_equal(result["distance"].isnull(), group != group.T)
    assert result["unplaced"].values.tolist() == [False] * 12 + [True]
    joined = impute_alignment(alignment, join_groups=True)
    tree = bootstrap(joined, build_tree(joined["distance"]), 2)
    assert tree.count(tips=True) == 13


def compute_supports(alignment, method="auto", **options):
    result = impute_alignment(alignment, method)
    tree = bootstrap(result, build_tree(result["distance"], **options), 20)
    return {frozenset(x.subset()): float(x.name) for x in tree.non_tips() if x.name}


@pytest.mark.parametrize("method", ["auto", "lsq"])
def test_support_reflects_true_splits_and_missing_genes(method):
    true_tree, complete, _ = simulate_supermatrix(16, genes=5, sites=300, seed=3)
    sparse = simulate_supermatrix(16, genes=5, sites=300, absent=0.6, seed=3).alignment
    complete_supports = compute_supports(complete, method)
    sparse_supports = compute_supports(sparse, method, outgroup="t01")
    assert len(complete_supports) == len(sparse_supports) == 13
    assert np.mean([*sparse_supports.values()]) < np.mean([*complete_supports.values()]) - 15
    taxa, splits = frozenset(complete["taxon"].values), true_tree.biparts()
    assert all(
        {side, taxa - side} & splits for side, value in complete_supports.items() if value >= 90
    )


@pytest.mark.parametrize("gene_count", [1, 3])
def test_splits_among_identical_sequences_have_zero_support(gene_count):
    alignment = simulate_supermatrix(9, genes=gene_count).alignment
    alignment.values[1:4] = alignment.values[0]
    identical, taxa = set(alignment["taxon"].values[:4]), set(alignment["taxon"].values)
    supports = compute_supports(alignment)
    within = [
        value for side, value in supports.items() if side < identical or taxa - side < identical
    ]
    assert within == [0, 0]
    assert max(supports.values()) == 100


def test_sequencing_gain_is_highest_for_lowest_coverage():
    alignment = simulate_supermatrix(12, genes=4).alignment
    gene = alignment["gene"].values
    alignment.values[3, gene > 0] = alignment.values[8, gene == 1] = b"-"
    result = impute_alignment(alignment)
    tree = build_flat_tree(result["distance"])
    gains = estimate_sequencing_gains(result, tree, branch_stability(result, tree)["shift"])
    np.testing.assert_array_equal(gains > 0, result["coverage"] == 0)
    assert gains.max("gene").idxmax() == "t04"


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        ({"a": "ACGT" + "-" * 60, "b": "-" * 60 + "ACGT"}, {}, "no two sequences have a distance"),
        ({"a": "ACGT"}, {"model": "gtr"}, "unknown model"),
        ({"a": "ACGT"}, {"model": "logdet+g1"}, "no gamma"),
        ({"a": "ACGT"}, {"model": "k80+G4"}, "as in k80\\+g0.5"),
        (["ACGT"], {}, "expected a dict"),
    ],
)
def test_impute_alignment_rejects_invalid_input(sequences, options, message):
    with pytest.raises(InputError, match=message):
        impute_alignment(sequences, **options)


def test_support_functions_reject_unsuitable_results():
    result = impute_distances(simulate_noisy_distances(5), "lsq")
    with pytest.raises(InputError, match="requires the intervals of the method auto"):
        branch_stability(result, build_tree(result))
    with pytest.raises(InputError, match="requires an alignment"):
        bootstrap(result, build_tree(result), 1)


@pytest.mark.parametrize("name", ["spiders37", "raxml59", "papilloma140"])
def test_real_alignments_are_fully_imputed(data, name):
    directory = data / "phylo" / "alignments" / name
    result = impute_alignment(
        read_alignment(directory / "alignment.fasta.gz", next(directory.glob("part*"), None))
    )
    is_connected = ~result["unplaced"].values
    assert np.count_nonzero(~is_connected) == 5 * (name == "spiders37")
    assert np.isfinite(result["distance"].values[np.ix_(is_connected, is_connected)]).all()


def test_saturated_components_are_joined_above_censoring_limit():
    letters = simulate_supermatrix(8, genes=2).alignment
    letters.values[:3] = letters.values[0]
    letters.values[:3, :400] = np.random.default_rng(0).choice([b"A", b"G"], (3, 400))
    letters.values[:3] = np.where(np.isin(letters[:3], [b"A", b"G"]), letters[:3], b"-")
    letters.values[3:] = np.where(np.isin(letters[3:], [b"A", b"C"]), b"C", b"T")
    letters.values[3:] = letters.values[3]
    letters.values[7, :700] = np.where(letters[7, :700] == b"C", b"T", b"C")
    result = impute_alignment(letters, model="jc69", join_groups=True)
    assert result.attrs["gene_aware"] and result["group"].max() == 1
    assert result["distance"][:3, 3:].min() >= result["pairwise"].max()
