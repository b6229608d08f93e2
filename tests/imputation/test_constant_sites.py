import numpy as np
import pytest
from clonal_simulation import simulate_clonal_alignment, split_constant_sites

from gapmend.imputation import (
    InputError,
    bootstrap,
    build_tree,
    impute_alignment,
    robinson_foulds,
    sequence_distances,
    simulate_supermatrix,
)
from gapmend.imputation.alignment_schema import as_alignment, encode_states
from gapmend.imputation.phylo.alignments.constant_sites import count_site_changes
from gapmend.imputation.registry import MODELS, PROTEIN_MODELS


@pytest.fixture(scope="module")
def population():
    """The full alignment, its variable sites, and the counts of its constant sites."""
    full = simulate_clonal_alignment(25, 60_000, 33, 0, base_frequencies=[0.15, 0.35, 0.35, 0.15])
    return full, *split_constant_sites(full)


def test_snps_match_full_alignment_up_to_scale(population):
    full, snps, _ = population
    expected, actual = impute_alignment(full), impute_alignment(snps)
    assert robinson_foulds(build_tree(actual), build_tree(expected)).splits == 0
    scale = snps.sizes["site"] / full.sizes["site"]
    np.testing.assert_allclose(actual["distance"] * scale, expected["distance"], rtol=0.01)
    assert actual.attrs["units"] == "substitutions per variable site"
    assert expected.attrs["units"] == "substitutions per site"


@pytest.mark.parametrize("model", [*(x for x in MODELS if x not in PROTEIN_MODELS), "tn93+g0.5"])
def test_constant_site_counts_recover_full_distances(population, model):
    full, snps, counts = population
    actual = sequence_distances(snps, model, constant_sites=counts)
    np.testing.assert_allclose(actual, sequence_distances(full, model), rtol=1e-6)
    assert actual.attrs["units"].endswith("per site")


def test_constant_site_total_and_zero(population):
    full, snps, counts = population
    actual = sequence_distances(snps, constant_sites=sum(counts))
    np.testing.assert_allclose(actual, sequence_distances(full), rtol=0.01)
    p = sequence_distances(snps, "p").values
    uncorrected = sequence_distances(snps, "jc69", constant_sites=0)
    np.testing.assert_allclose(uncorrected, -0.75 * np.log1p(-p / 0.75))


def test_snp_detection_in_taxon_subset(population):
    subset = population[1][:-3]
    assert (subset.values == subset.values[0]).all(axis=0).mean() > 0.02
    assert sequence_distances(subset).attrs["units"] == "substitutions per variable site"


@pytest.mark.parametrize("sequences", [["A", "A", "G"], ["ACGT", "GCGT", "GTGT", "ACAT", "ACAC"]])
def test_snp_detection_with_few_sites(sequences):
    actual = sequence_distances({str(index): x for index, x in enumerate(sequences)})
    letters = np.array(list(map(list, sequences)))
    np.testing.assert_allclose(actual, (letters[:, None] != letters).mean(axis=2), rtol=0.01)


def test_divergent_alignment_is_not_corrected():
    alignment = simulate_supermatrix(400, genes=1, sites=300).alignment
    assert not (alignment.values == alignment.values[0]).all(axis=0).any()
    assert sequence_distances(alignment).attrs["units"] == "substitutions per site"


def test_gene_averaging_and_bootstrap_use_constant_sites(population):
    full, snps, counts = population
    snps = snps.assign_coords(gene=("site", np.arange(snps.sizes["site"]) % 2))
    snps[0, ::2] = b"N"
    result = impute_alignment(snps, constant_sites=counts)
    np.testing.assert_allclose(result["distance"][1:, 1:], sequence_distances(full[1:]), rtol=0.02)
    supports = [float(x.name) for x in bootstrap(result, build_tree(result), 4).non_tips()]
    assert np.median(supports) == 100


def test_protein_counts_use_iqtree_order():
    rows = {"a": "ACDEFGHIKLMNPQRSTVWY" * 2, "b": "CADEFGHIKLMNPQRSTVWYDCAEFGHIKLMNPQRSTVWY"}
    full = {name: sequence + "R" * 50 + "V" * 7 for name, sequence in rows.items()}
    actual = sequence_distances(rows, constant_sites=[0, 50, *[0] * 17, 7])
    np.testing.assert_allclose(actual, sequence_distances(full))


def test_site_changes_match_sankoff_parsimony():
    states = encode_states(as_alignment(simulate_supermatrix(12, genes=1, sites=200).alignment))
    distance = (states[:, None] != states).mean(axis=2)
    tree = build_tree(distance)

    def compute_costs(node):
        if node.is_tip():
            return np.where(np.arange(4) == states[int(node.name), :, None], 0, np.inf)
        costs = map(compute_costs, node.children)
        return sum(np.minimum(cost, cost.min(axis=1, keepdims=True) + 1) for cost in costs)

    np.testing.assert_array_equal(
        count_site_changes(states, distance, 4), compute_costs(tree).min(axis=1)
    )


@pytest.mark.parametrize("counts", [[1, 2, 3], -1, [1.5, 2, 3, 4], "1,2,3,4", []])
def test_invalid_counts_raise_input_error(counts):
    with pytest.raises(InputError, match="4 counts in the order A,C,G,T"):
        sequence_distances({"a": "ACGT", "b": "ACGA"}, constant_sites=counts)
