"""Reversible substitution models with discrete gamma rates."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

from ..alignments.protein_matrices import get_protein_model
from .patterns import GenePatterns
from .pruning import CATEGORY_COUNT

GTR_PAIRS = np.triu_indices(4, 1)  # AC, AG, AT, CG, CT, GT
_START_EXCHANGEABILITIES, _START_SHAPE = np.array([0.7, 2.5, 0.7, 0.7, 3, 0.7]), 0.5


class GeneModel(NamedTuple):
    name: str  # gtr, lg or wag
    exchangeabilities: np.ndarray  # symmetric, with a zero diagonal
    frequencies: np.ndarray
    rate: float  # the multiplier of the shared branch lengths
    shape: float  # of the gamma distribution


class Spectrum(NamedTuple):
    """A rate matrix with a mean rate of 1, which is ``right @ diag(values) @ left``."""

    matrix: np.ndarray
    values: np.ndarray  # ascending, so the last is 0
    right: np.ndarray
    left: np.ndarray


def create_model(gene: GenePatterns, protein_model: str) -> GeneModel:
    """Return the start of a fit. GTR has the gene's own frequencies, and a protein model not."""
    if gene.state_count > 4:
        return GeneModel(protein_model, *get_protein_model(protein_model), 1.0, _START_SHAPE)
    exchangeabilities = build_gtr_exchangeabilities(_START_EXCHANGEABILITIES)
    return GeneModel("gtr", exchangeabilities, gene.frequencies, 1.0, _START_SHAPE)


def build_gtr_exchangeabilities(values: np.ndarray) -> np.ndarray:
    upper = np.zeros((4, 4))
    upper[GTR_PAIRS] = values
    return upper + upper.T


def compute_category_rates(shapes: np.ndarray) -> np.ndarray:
    """Return genes x categories: the mean rate of each equally probable category (Yang 1994)."""
    bounds = gammaincinv(shapes[:, None], np.linspace(0, 1, CATEGORY_COUNT + 1))
    return CATEGORY_COUNT * np.diff(gammainc(shapes[:, None] + 1, bounds))


def decompose_model(model: GeneModel) -> Spectrum:
    matrix, roots = model.exchangeabilities * model.frequencies, np.sqrt(model.frequencies)
    matrix -= np.diag(matrix.sum(axis=1))
    matrix /= -model.frequencies @ matrix.diagonal()
    values, vectors = np.linalg.eigh(roots[:, None] * matrix / roots)
    return Spectrum(matrix, values, vectors / roots[:, None], vectors.T * roots)


def compute_exchangeability_gradient(
    spectrum: Spectrum, frequencies: np.ndarray, times: np.ndarray, outer_products: np.ndarray
) -> np.ndarray:
    """Return the gradient by the logarithm of each GTR exchangeability.

    Weighted by its rows' ``frequencies``, each of ``outer_products`` is the gradient by the
    transition matrix of one of ``times``. In the eigenbasis, the chain rule is elementwise.
    """
    matrix, values, right, left = spectrum
    size = len(values)
    # Both changes of basis are one product with their Kronecker product.
    basis = np.einsum("i,ik,lj->ijkl", frequencies, right, left).reshape(size**2, -1)
    rotated = (outer_products.reshape(-1, size**2) @ basis).reshape(-1, size, size)
    changes, gaps = np.expm1(np.outer(times, values)), values[:, None] - values
    crossed = np.einsum("nk,nkl->kl", changes, rotated) - np.einsum("nl,nkl->kl", changes, rotated)
    equal = np.einsum("nk,nkl->kl", times.reshape(-1, 1) * (changes + 1), rotated)
    is_equal = np.abs(gaps) < 1e-7
    by_matrix = left.T @ np.where(is_equal, equal, crossed / (gaps + is_equal)) @ right.T
    normalisation = frequencies[:, None] * (by_matrix * matrix).sum()
    gradient = matrix * (by_matrix - by_matrix.diagonal()[:, None] - normalisation)
    return (gradient + gradient.T)[GTR_PAIRS]
