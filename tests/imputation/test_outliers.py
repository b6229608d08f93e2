import itertools

import numpy as np
import pytest
import xarray as xr
from samples import mask_random_pairs, simulate_noisy_distances

from gapmend.imputation import (
    bootstrap,
    build_tree,
    find_outlier_distances,
    impute_alignment,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.imputation.phylo.alignments import displacement, misalignment
from gapmend.imputation.phylo.alignments.outliers import OutlierReason
from gapmend.imputation.phylo.distances import outliers
from gapmend.imputation.phylo.distances.graph import build_graph
from gapmend.storage import read_alignment

BASES = np.array([b"A", b"C", b"G", b"T"])
TAXON, GENE = 4, 1


def compute_reverse_complement(letters):
    return np.frombuffer(letters.tobytes().translate(bytes.maketrans(b"ACGT", b"TGCA")), "S1")[::-1]


def perturb_sites(letters, fraction, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(letters.shape) < fraction, rng.choice(BASES, letters.shape), letters)


def simulate_outlier(kind, gene_count=5, seed=0):
    """Return an alignment in which the sequence of TAXON and GENE is an outlier of this kind."""
    _, alignment, distance = simulate_supermatrix(24, genes=gene_count, sites=600, seed=seed)
    sites = alignment["gene"].values == GENE % gene_count
    original, distant = alignment.values[[TAXON, distance.values[TAXON].argmax()]][:, sites]
    alignment.values[TAXON, sites] = {
        "copy": distant,
        "paralogue": perturb_sites(distant, 0.15),
        "reverse": compute_reverse_complement(original),
        "shift": np.roll(original, 2),
        "partial shift": np.r_[original[:400], np.roll(original, 2)[400:]],
        "random": perturb_sites(original, 1),
    }[kind]
    return alignment


def get_outliers(result):
    reasons = result["outlier_reason"].values
    return {tuple(cell): OutlierReason(reasons[*cell]).name for cell in np.argwhere(reasons)}


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("copy", "MISPLACED"),
        ("paralogue", "MISPLACED"),
        ("reverse", "REVERSED"),
        ("shift", "MISALIGNED"),
        ("partial shift", "DIVERGENT"),
        ("random", "DIVERGENT"),
    ],
)
def test_outlier_is_imputed_as_missing_gene(kind, reason):
    alignment = simulate_outlier(kind)
    result = impute_alignment(alignment)
    assert get_outliers(result) == {(TAXON, GENE): reason}
    assert np.argwhere(result["masked"].values).tolist() == [[TAXON, GENE]]
    assert result["outlier_score"][TAXON, GENE] >= 1
    assert (result["states"] < 4).all()  # ``states`` is the unmasked input.
    alignment.values[TAXON, alignment["gene"].values == GENE] = b"-"
    expected = impute_alignment(alignment)
    xr.testing.assert_allclose(result["distance"], expected["distance"])
    assert str(bootstrap(result, build_tree(result), 2)) == str(
        bootstrap(expected, build_tree(expected), 2)
    )


def test_only_swapped_sequences_are_masked(data):
    directory = data / "phylo" / "alignments" / "fishes56"
    alignment = read_alignment(directory / "alignment.fasta.gz", directory / "partitions.txt")
    taxa, sites = ["Homo_sapiens", "Chanos_chanos"], alignment["gene"] == "plagl2"
    alignment.loc[taxa, sites] = alignment.loc[taxa[::-1], sites].values
    masked = impute_alignment(alignment)["masked"].sel(gene="plagl2")
    assert set(masked["taxon"].values[masked]) == set(taxa)


def test_keep_outliers_disables_masking():
    alignment = simulate_outlier("copy")
    result = impute_alignment(alignment, keep_outliers=True)
    assert get_outliers(result) == {(TAXON, GENE): "MISPLACED"}
    assert not result["masked"].any()
    assert (result["sites"] == alignment.sizes["site"]).all()


def test_reversed_sequence_in_single_gene():
    result = impute_alignment(simulate_outlier("reverse", gene_count=1))
    assert get_outliers(result) == {(TAXON, 0): "REVERSED"}
    assert np.flatnonzero(result["unplaced"]).tolist() == [TAXON]


def test_two_gene_conflict_masks_only_copies():
    assert get_outliers(impute_alignment(simulate_outlier("copy", 2))) == {(TAXON, 1): "MISPLACED"}
    result = impute_alignment(simulate_outlier("paralogue", 2))
    assert get_outliers(result) == {(TAXON, 0): "CONFLICTING", (TAXON, 1): "CONFLICTING"}
    assert not result["masked"].any()


@pytest.mark.parametrize("genes", [[GENE], range(5)])
def test_fast_evolving_taxon_is_not_flagged(genes):
    alignment = simulate_supermatrix(24, genes=5, sites=600).alignment
    sites = np.isin(alignment["gene"].values, genes)
    alignment.values[TAXON, sites] = perturb_sites(
        alignment.values[TAXON, sites], 0.25 if len(genes) == 1 else 0.6
    )
    assert not get_outliers(impute_alignment(alignment))


def simulate_coalescent_gene(tree, population_size, rng, site_count=600):
    """Evolve one gene along a genealogy from the multispecies coalescent in an ultrametric tree."""
    lineages, ages, branches = {}, {}, []
    for node in tree.postorder():
        ages[id(node)] = age = max((ages[id(x)] + x.length for x in node.children), default=0)
        active = [x for child in node.children for x in lineages[id(child)]] or [(node.name, 0)]
        end = np.inf if node.is_root() else age + node.length
        while len(active) > 1:
            age += rng.exponential(population_size * 2 / len(active) / (len(active) - 1))
            if age > end:
                break
            pair = [active.pop(rng.integers(len(active))) for _ in range(2)]
            active.append((parent := len(branches), age))
            branches += [(parent, child, age - child_age) for child, child_age in pair]
        lineages[id(node)] = active
    sequences = {branches[-1][0]: rng.choice(BASES, site_count)}
    for parent, child, length in reversed(branches):
        sequences[child] = perturb_sites(sequences[parent], -np.expm1(-4 / 3 * length), rng)
    return [sequences[name] for name in sorted(tree.subset())]


@pytest.mark.parametrize("population_size", [0.01, 0.05])
def test_incomplete_lineage_sorting_is_not_flagged(population_size):
    tree, alignment, _ = simulate_supermatrix(24, genes=8, sites=600)
    rng = np.random.default_rng(0)
    alignment.values = np.hstack(
        [simulate_coalescent_gene(tree, population_size, rng) for _ in range(8)]
    )
    first, second = (build_tree(impute_alignment(alignment[:, n : n + 600])) for n in (0, 600))
    assert robinson_foulds(first, second).normalised > 0.3
    assert not get_outliers(impute_alignment(alignment))


def test_masking_contaminant_restores_homo_pan_split(data):
    directory = data / "phylo" / "alignments" / "mammals78"
    alignment = read_alignment(directory / "alignment.fasta.gz", directory / "partitions.txt")
    sites = alignment["gene"] == "VWF"
    alignment.loc["Homo", sites] = alignment.loc["Mus", sites].values
    result = impute_alignment(alignment)
    assert result["masked"].sel(taxon="Homo", gene="VWF")
    assert result["masked"].sum() <= 4
    assert frozenset(["Homo", "Pan"]) in build_tree(result).biparts()


def test_shifts_match_weighted_regression():
    rng = np.random.default_rng(0)
    residual, from_taxon, from_nearest = rng.random((3, 1, 30))
    from_taxon[0, :4] = np.nan
    x, y = (from_nearest - from_taxon)[0, 4:], residual[0, 4:]
    weight = (np.minimum(from_taxon, from_nearest)[0, 4:] + 0.1) ** -2
    weight[(weight * x * y).argmax()] = 0
    covariance = np.cov(x, y, aweights=weight, bias=True) * weight.sum()
    actual = displacement._estimate_shifts(residual, from_taxon, from_nearest, np.ones(1))
    np.testing.assert_allclose(actual, (covariance[0, 1] + 0.005) / (covariance[0, 0] + 0.01))


def test_kmer_codes_skip_gaps():
    rows = np.array([[1, 2, 255, 3, 0], [255, 255, 3, 255, 3]], np.uint8)
    codes = [int("123", 4), int("230", 4)]
    expected = [codes, [5 * codes[0] + 3, 5 * codes[1] + 4]]
    assert misalignment._encode_kmers(rows, 3, 4).tolist() == expected


def test_window_sums_match_reference():
    rng, sites = np.random.default_rng(0), np.arange(40)
    states = rng.choice(np.array([0, 1, 2, 3, 255], np.uint8), (5, 40))
    losses, ranges = rng.random((4, 40)), rng.random(40)
    terms = np.array([losses[states % 4, sites], np.tile(ranges, (5, 1))]) * (states < 4)
    actual = misalignment._sum_by_window(states, sites // 5, losses, ranges)
    np.testing.assert_allclose(actual, terms.reshape(2, 5, 8, 5).sum(axis=3))


@pytest.mark.parametrize(("factor", "reason"), [(3, "too large"), (0.1, "too small")])
def test_single_outlier_distance_is_reported(factor, reason):
    complete = simulate_supermatrix(40, sites=2000).distance
    matrix = mask_random_pairs(complete.to_pandas(), 0.2).values.copy()
    assert find_outlier_distances(matrix).empty
    i, j = np.unravel_index(np.nanargmax(matrix), matrix.shape)
    matrix[i, j] = matrix[j, i] = factor * matrix[i, j]
    (row,) = find_outlier_distances(matrix).itertuples()
    assert (row.taxon, row.taxon_b, row.reason) == (str(i), str(j), reason)
    assert abs(row.expected - complete.values[i, j]) < 0.5 * abs(
        row.distance - complete.values[i, j]
    )


def test_quartet_violations_match_reference():
    distance = mask_random_pairs(simulate_noisy_distances(24), 0.25).values
    neighbours = np.argsort(distance, kind="stable")[:, :17]
    first, second = (x.astype(np.int32) for x in np.tril_indices(24, -1))
    pairs = first, second, distance[first, second]
    rows = build_graph(*pairs, 24)
    violations = outliers._compute_violations(*pairs, rows, outliers._find_neighbours(rows), 1)
    assert 0 < np.isnan(distance).sum(axis=1).min() < 7 < np.isnan(distance).sum(axis=1).max()
    for i, j, actual in zip(first, second, violations, strict=True):
        excesses, used = [], set()
        for k, m in itertools.product(neighbours[i], neighbours[j]):
            pair_sum, *cross_sums = (
                distance[a, b] + distance[c, d]
                for a, b, c, d in ((i, j, k, m), (i, k, j, m), (i, m, j, k))
            )
            if (
                len({i, j, k, m}) == 4
                and np.isfinite(pair_sum + sum(cross_sums))
                and not used & {(0, k), (1, m)}
            ):
                used |= {(0, k), (1, m)}
                excesses.append(max(pair_sum, min(cross_sums)) - max(cross_sums))
        expected = (
            np.median([0, *excesses[:5]] if len(excesses) == 4 else excesses[:5])
            if len(excesses) > 2
            else np.nan
        )
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_screening_finds_the_same_outlier_distances(monkeypatch):
    distance, rng = (
        simulate_supermatrix(200, seed=3).distance.values.copy(),
        np.random.default_rng(0),
    )
    i, j = rng.permutation(200)[:40].reshape(2, -1)
    distance[i, j] = distance[j, i] = distance[i, j] * rng.choice([0.3, 3], 20)
    columns = ["taxon", "taxon_b", "expected"]
    expected = outliers.find_outlier_distances(distance)[columns]
    monkeypatch.setattr(outliers, "_MIN_SAMPLED_PAIRS", 1)
    monkeypatch.setattr(outliers, "_MIN_SAMPLED_PAIRS_PER_TAXON", 20)
    actual = outliers.find_outlier_distances(distance)[columns]
    assert len(expected) >= 18
    assert sorted(actual.values.tolist()) == sorted(expected.values.tolist())
