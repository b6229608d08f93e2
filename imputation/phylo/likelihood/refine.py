"""Refining a tree by likelihood: the entry point, and the size limit of the search."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import AlignmentLike, make_type_error
from ...alignment_schema import MIXED, as_alignment, get_site_alphabets
from ...errors import InputError
from ...execution import SERIAL, Runner, limit_blas_threads
from ...flat_tree import FlatTree
from ...registry import PROTEIN_MODELS, parse_model, resolve_model
from ..alignments.genes import list_gene_sites
from ..alignments.impute import impute_alignment
from ..distances.changes import get_previous_distances
from ..distances.components import extract_submatrix
from ..trees.branches import build_branch_dataset, match_tree
from ..trees.build import build_flat_tree, build_outgroup_mask, to_flat_tree
from ..trees.insertion import encode_tree, insert_taxa
from ..trees.score import TreeLike
from ..trees.search import BmeSearch
from ..trees.topology import as_adjacency
from . import branches
from .directed_tree import build_directed_tree
from .evaluation import PartitionedLikelihood
from .fitting import MIN_SUBSTITUTIONS, count_edge_sites
from .models import GTR_PAIRS, create_model
from .patterns import GenePatterns, compress_gene
from .saved_fit import SAVED_FIT, encode_fit, match_previous_fit
from .search import FittedTree
from .stages import compute_fit, update_fit

if TYPE_CHECKING:
    from skbio import TreeNode

MAX_SEARCH_CELLS = 400_000_000  # taxa x variable sites; beyond this, 2 cores need hours
PROTEIN_CELL_COST = 10  # in DNA cells


@dataclass(frozen=True)
class RefinedTree:
    """The result of ``refine_tree``.

    Attributes
    ----------
    tree
        Binary, with maximum-likelihood branch lengths.
    log_likelihood
        Of that tree, without masked sequences and genes that fewer than 2 taxa have.
    branches
        As from ``branch_stability``, with each branch's ``support`` and ``decisive_genes``. The
        attribute ``is_updated`` is true if the search started from ``previous``.
    genes
        Each gene's ``model``, relative ``rate``, ``gamma_shape``, ``log_likelihood``, state
        ``frequencies`` and, for DNA, ``exchangeabilities`` in the order AC, AG, AT, CG, CT, GT.
    """

    flat_tree: FlatTree = field(repr=False)
    log_likelihood: float
    branches: xr.Dataset
    genes: pd.DataFrame
    _fit: tuple[PartitionedLikelihood, FittedTree] = field(repr=False)  # for the bootstrap
    _imputed: xr.Dataset = field(repr=False)  # with ``_saved``, for the next update
    _saved: xr.Dataset = field(repr=False)

    @cached_property
    def tree(self) -> "TreeNode":
        return self.flat_tree.to_nodes()


def refine_tree(
    alignment: AlignmentLike,
    tree: "TreeLike | None" = None,
    *,
    imputed: xr.Dataset | None = None,
    previous: RefinedTree | xr.DataTree | None = None,
    model: str | None = None,
    outgroup: str | Collection[str] = (),
    runner: Runner = SERIAL,
) -> RefinedTree:
    """Search from a tree by likelihood, under GTR+G for DNA and LG+G or WAG+G for protein.

    Genes have their own parameters, and share the branch lengths up to a rate. Each subtree moves
    to the median of its posterior placements, which minimises the expected Robinson-Foulds error.
    Time is about linear in taxa x site patterns, and the result is deterministic.

    Parameters
    ----------
    alignment
        As for ``impute_alignment``.
    tree
        The start: a scikit-bio or DendroPy tree on some or all of the taxa, as from ``build_tree``.
        The default is the tree of ``previous`` with the new taxa placed, or else the minimum
        evolution tree, of the largest connected component.
    imputed
        The result of ``impute_alignment`` on ``alignment``, which is computed by default. It
        supplies the genes, the masked outliers, and the distances that break ties.
    previous
        An earlier result, or the store of a run. Its models and branch lengths are the start, and
        subtrees move only near the branches that it lacks. All supports are computed again. It is
        not used if the settings of ``imputed``, its genes or most of its sequences have changed.
    model
        If it names ``"lg"`` or ``"wag"``, the matrix of every protein gene. Otherwise each has the
        more likely one.
    outgroup, runner
        As for ``build_tree`` and ``impute_distances``.

    Returns
    -------
    RefinedTree

    Examples
    --------
    >>> from gapmend.imputation import build_tree, robinson_foulds, simulate_supermatrix
    >>> true_tree, alignment, distance = simulate_supermatrix(6)
    >>> refined = refine_tree(alignment, build_tree(distance))
    >>> robinson_foulds(refined.tree, true_tree).normalised, refined.genes["model"][0]
    (0.0, 'GTR+G4')
    """
    alignment = as_alignment(alignment)
    check_search_size(alignment)
    saved, previous_imputed = _open_previous(previous)
    if imputed is None:
        joins = previous_imputed is None or bool(previous_imputed.attrs["join_groups"])
        imputed = impute_alignment(
            alignment, model=model, join_groups=joins, previous=previous_imputed, runner=runner
        )
    _check_imputed(imputed, alignment)
    group = None if imputed.attrs["join_groups"] else 0
    taxon_indices = np.flatnonzero((imputed["group"].values == 0) | (group is None))
    if tree is not None:
        taxon_indices = match_tree(imputed, tree)[1]
    taxa = imputed["taxon"].values[taxon_indices].tolist()
    is_outgroup = build_outgroup_mask(outgroup or taxa[:1] * (len(taxa) == 2), taxa)
    distances = BmeSearch(extract_submatrix(imputed["distance"].values, taxon_indices))
    genes = _compress_genes(alignment, imputed, taxon_indices)
    gene_names = imputed["gene"].values[list(genes)]
    # Distances per variable site keep that unit, though the likelihood includes constant sites.
    unit = 1.0
    if imputed.attrs.get("constant_sites_estimated"):
        unit += sum(imputed.attrs["constant_sites"]) / imputed.sizes["site"]
    earlier = match_previous_fit(saved, previous_imputed, imputed, taxon_indices, unit)
    if tree is None and earlier:
        adjacency = insert_taxa(saved["saved_adjacency"].values, earlier.sources, distances)
    else:
        tree = build_flat_tree(imputed, outgroup, group) if tree is None else tree
        adjacency = as_adjacency(match_tree(imputed, tree)[0].resolve_polytomies(), taxa)
    matrices = _list_protein_models(model)
    models = [
        earlier.restore_model(gene, name, matrices) if earlier else create_model(gene, matrices[0])
        for gene, name in zip(genes.values(), gene_names, strict=True)
    ]
    groups = imputed["group"].values[taxon_indices]
    with limit_blas_threads():
        likelihood = PartitionedLikelihood(list(genes.values()), models, runner, groups)
        scored = distances.score_tree(adjacency)
        lengths = scored.lengths.clip(1 / imputed.sizes["site"]) / unit
        fitted = FittedTree(adjacency, scored.edges, lengths)
        if earlier:
            fitted, fit = update_fit(likelihood, fitted, distances, earlier)
        else:
            fitted, fit = compute_fit(likelihood, fitted, distances, len(matrices) > 1)
        directed = build_directed_tree(fitted.edges, fit.lengths)
        log_likelihoods = likelihood.compute_gradient(directed).log_likelihoods
    # No gene gives a length to a branch between joined groups.
    scored = distances.score_tree(fitted.adjacency)
    sites = count_edge_sites(likelihood, fitted.edges)
    lengths = fit.lengths * (fit.lengths * sites >= 2 * MIN_SUBSTITUTIONS)  # the fit's lower bound
    scored = scored._replace(lengths=np.where(sites > 0, lengths * unit, scored.lengths))
    coverage = imputed["coverage"].values[taxon_indices][:, list(genes)]
    variables = branches.describe_branches(likelihood, fitted, fit, coverage)
    return RefinedTree(
        to_flat_tree(scored, taxa, is_outgroup),
        float(log_likelihoods.sum()),
        build_branch_dataset(scored, taxa, variables).assign_attrs(is_updated=bool(earlier)),
        _build_gene_table(likelihood, gene_names, log_likelihoods),
        (likelihood, fitted),
        imputed,
        encode_fit(encode_tree(fitted.adjacency, taxa), fit, unit, gene_names, likelihood.models),
    )


def is_over_search_limit(alignment: xr.DataArray) -> bool:
    """Return whether a result of ``as_alignment`` is too large for ``refine_tree``."""
    if alignment.size * PROTEIN_CELL_COST <= MAX_SEARCH_CELLS:
        return False
    letters = alignment.values.view(np.uint8)
    costs = np.where(get_site_alphabets(alignment) == "protein", PROTEIN_CELL_COST, 1)
    return len(letters) * costs[letters.min(axis=0) < letters.max(axis=0)].sum() > MAX_SEARCH_CELLS


def check_search_size(alignment: xr.DataArray) -> None:
    if is_over_search_limit(alignment):
        raise InputError(
            f"the likelihood search is limited to {MAX_SEARCH_CELLS:,} cells (taxa times variable "
            f"sites, with {PROTEIN_CELL_COST} for a protein cell); use minimum evolution"
        )


def _check_imputed(imputed: xr.Dataset, alignment: xr.DataArray) -> None:
    if not isinstance(imputed, xr.Dataset) or "masked" not in imputed:
        raise make_type_error(imputed, "the Dataset of impute_alignment as imputed")
    has_same_taxa = imputed.indexes["taxon"].equals(alignment.indexes["taxon"])
    if not has_same_taxa or imputed.sizes["site"] != alignment.sizes["site"]:
        raise InputError("imputed has other taxa or sites than alignment")


def _compress_genes(
    alignment: xr.DataArray, imputed: xr.Dataset, taxon_indices: np.ndarray
) -> dict[int, GenePatterns]:
    """Return the genes that at least 2 of the taxa have, by index, without masked sequences."""
    gene_of_site, alphabets = imputed["gene_of_site"].values, get_site_alphabets(alignment)
    constant_ratios = np.array(imputed.attrs.get("constant_sites", ())) / len(gene_of_site)
    genes, is_masked = {}, imputed["masked"].values[taxon_indices]
    for index, sites in enumerate(list_gene_sites(gene_of_site)):
        letters = alignment.values.take(sites, axis=1)[taxon_indices]
        letters[is_masked[:, index]] = b"-"
        gene = compress_gene(letters, alphabets[sites[0]], constant_ratios * len(sites))
        if np.count_nonzero(gene.site_counts) > 1:
            genes[index] = gene
    if not genes:
        raise InputError("no gene has a sequence for 2 of the tips of tree")
    return genes


def _open_previous(
    previous: RefinedTree | xr.DataTree | None,
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """Return the saved fit, which is empty if there is none, and the imputation."""
    if previous is None:
        return xr.Dataset(), None
    if isinstance(previous, RefinedTree):
        return previous._saved, previous._imputed
    if not isinstance(previous, xr.DataTree):
        raise make_type_error(previous, "previous as a result of refine_tree, or a store")
    saved = previous.children.get(SAVED_FIT, xr.DataTree()).to_dataset().compute()
    return saved, get_previous_distances(previous)


def _list_protein_models(model: str | None) -> list[str]:
    protein_model = parse_model(resolve_model(model, MIXED).partition("/")[2])[0]
    return [protein_model] if model and protein_model in PROTEIN_MODELS else [*PROTEIN_MODELS]


def _build_gene_table(
    likelihood: PartitionedLikelihood, names: np.ndarray, log_likelihoods: np.ndarray
) -> pd.DataFrame:
    rows = [
        {
            "gene": name,
            "model": f"{model.name.upper()}+G4",
            "rate": model.rate,
            "gamma_shape": model.shape,
            "log_likelihood": log_likelihood,
            "frequencies": model.frequencies.tolist(),
            "exchangeabilities": (
                (model.exchangeabilities[GTR_PAIRS] / model.exchangeabilities[2, 3]).tolist()
                if model.name == "gtr"
                else None
            ),
        }
        for name, model, log_likelihood in zip(
            names, likelihood.models, log_likelihoods, strict=True
        )
    ]
    return pd.DataFrame(rows)
