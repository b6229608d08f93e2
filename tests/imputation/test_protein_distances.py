import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize_scalar
from scipy.special import roots_genlaguerre

from gapmend.imputation import sequence_distances
from gapmend.imputation.alignment_schema import RESIDUES
from gapmend.imputation.errors import InputError
from gapmend.imputation.phylo.alignments.protein_matrices import get_protein_model
from gapmend.imputation.schema import MissingReason

LETTERS = np.array(list(RESIDUES["protein"]))


def compute_transition_matrix(name, distance, shape=0):
    """Integrate over the gamma rates by quadrature."""
    exchangeabilities, frequencies = get_protein_model(name)
    rates = exchangeabilities * frequencies
    rates -= np.diag(rates.sum(axis=1))
    rates /= -frequencies @ rates.diagonal()
    if not shape:
        return expm(rates * distance)
    nodes, weights = roots_genlaguerre(30, shape - 1)
    return np.average(expm(rates * (distance * nodes / shape)[:, None, None]), 0, weights)


def simulate_pair(name, distance, site_count, shape=0):
    joint = get_protein_model(name)[1][:, None] * compute_transition_matrix(name, distance, shape)
    return np.divmod(np.random.default_rng(0).choice(400, site_count, p=joint.ravel()), 20)


@pytest.mark.parametrize("distance", [0.0005, 0.1, 1.5])
@pytest.mark.parametrize(("name", "shape"), [("lg", 0), ("wag", 0), ("lg", 0.8)])
def test_distance_maximises_the_likelihood(name, shape, distance):
    a, b = simulate_pair(name, distance, 8000, shape)
    sequences = {"a": "XA-" + "".join(LETTERS[a]), "b": "CB?" + "".join(LETTERS[b])}
    actual = sequence_distances(sequences, name + f"+g{shape}" * bool(shape))
    expected = minimize_scalar(
        lambda x: -np.log(compute_transition_matrix(name, np.exp(x), shape)[a, b]).sum(),
        bounds=(-10, 1),
        options={"xatol": 1e-6},
    ).x
    assert actual.values[0, 1] == pytest.approx(np.exp(expected), rel=1e-4)
    assert actual["sites"].values[0, 1] == 8000


def test_identical_saturated_and_disjoint_pairs():
    sequences = {
        "a": "WE" * 20 + "-" * 40,
        "b": "WE" * 40,
        "c": "DC" * 40,
        "d": "-" * 40 + "WE" * 20,
    }
    distance = sequence_distances(sequences, "lg", constant_sites=0)
    assert distance.values[0, 1] == 0
    assert distance["reason"].values[0, 2:].tolist() == [
        MissingReason.TOO_FAR,
        MissingReason.TOO_FEW_SITES,
    ]


def test_constant_sites_restore_the_full_distance():
    a, b = LETTERS[np.array(simulate_pair("wag", 0.2, 2000))]
    counts = [int(np.sum((a == b) & (a == residue))) for residue in "ARNDCQEGHILKMFPSTWYV"]
    variable = {"a": "".join(a[a != b]), "b": "".join(b[a != b])}
    np.testing.assert_allclose(
        sequence_distances(variable, "wag", constant_sites=counts),
        sequence_distances({"a": "".join(a), "b": "".join(b)}, "wag"),
    )


def test_protein_model_is_rejected_for_dna():
    with pytest.raises(InputError, match="model lg is for protein; for DNA, choose from tn93"):
        sequence_distances({"a": "ACGT", "b": "ACGA"}, "lg")
