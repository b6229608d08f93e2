"""A likelihood fit as a Dataset, and the start of the next search from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...update import FIT_SETTINGS
from ..alignments.changes import find_changes
from ..trees.insertion import find_saved_taxa, match_edges
from ..trees.topology import PreorderEdges, build_edges
from .models import GTR_PAIRS, GeneModel, build_gtr_exchangeabilities, create_model
from .patterns import GenePatterns

SAVED_FIT = "_likelihood"  # the group of a store


class Fit(NamedTuple):
    """What the search and the final fit give for a tree, besides its models."""

    lengths: np.ndarray  # by edge, at maximum likelihood
    support: np.ndarray  # by edge
    is_pending: np.ndarray  # by edge: whether the last round found a move for its subtree
    shifts: np.ndarray  # by taxon: the mean count of nodes to its placements


class PreviousFit(NamedTuple):
    saved: xr.Dataset  # from ``encode_fit``
    sources: np.ndarray  # each taxon's index in the saved tree, or -1 if it must be placed
    is_identical: bool  # The data are those of the saved fit.
    length_scale: float  # from the saved lengths, if the estimate of constant sites has changed

    def match_fit(self, edges: PreorderEdges) -> tuple[np.ndarray, Fit]:
        """Return which of ``edges`` the saved tree has, and a fit that is valid at those."""
        saved_edges = build_edges(self.saved["saved_adjacency"].values)
        matches = match_edges(saved_edges, edges, self.sources)
        lengths, support, is_pending = (self.saved[x].values[matches] for x in Fit._fields[:3])
        shifts = self.saved["shifts"].values[self.sources]
        fit = Fit(lengths * self.length_scale, support, is_pending, shifts)
        return matches >= 0, fit

    def has_models(self, models: Sequence[GeneModel]) -> bool:
        """Return whether ``restore_model`` gave each of ``models`` a saved matrix and shape."""
        shapes = self.saved["parameters"].values[:, 1]
        saved = set(zip(self.saved["matrix"].values, shapes, strict=True))
        return all((model.name, model.shape) in saved for model in models)

    def restore_model(self, gene: GenePatterns, name: str, allowed: Sequence[str]) -> GeneModel:
        """Return a gene's saved parameters, or default ones. ``allowed`` lists protein matrices."""
        names, default = self.saved["gene"].values.tolist(), create_model(gene, allowed[0])
        # The name of an inferred block changes with its sites.
        index = names.index(name) if name in names else 0 if len(names) == 1 else None
        if index is None:
            return default
        matrix = str(self.saved["matrix"].values[index])
        rate, shape, *pairs = self.saved["parameters"].values[index].tolist()
        model = create_model(gene, matrix) if matrix in allowed else default
        if model.name == matrix == "gtr":
            model = model._replace(exchangeabilities=build_gtr_exchangeabilities(np.array(pairs)))
        return model._replace(rate=rate, shape=shape)


def encode_fit(
    tree: xr.Dataset, fit: Fit, unit: float, genes: np.ndarray, models: Sequence[GeneModel]
) -> xr.Dataset:
    """Add to a result of ``encode_tree``. ``unit`` is the reported length of a length of 1."""
    parameters = [[x.rate, x.shape, *x.exchangeabilities[GTR_PAIRS]] for x in models]
    return (
        tree.assign_coords(gene=genes)
        .assign_attrs(unit=unit)
        .assign(
            lengths=("edge", fit.lengths),
            support=("edge", fit.support),
            is_pending=("edge", fit.is_pending),
            shifts=("saved_tip", fit.shifts),
            matrix=("gene", np.array([x.name for x in models], object)),
            parameters=(("gene", "parameter"), parameters),
        )
    )


def match_previous_fit(
    saved: xr.Dataset,
    previous: xr.Dataset | None,
    imputed: xr.Dataset,
    taxon_indices: np.ndarray,
    unit: float,
) -> PreviousFit | None:
    """Return None if the search must start from scratch.

    ``saved`` was fitted with the imputation ``previous``, and ``imputed`` is the current one.
    """
    if previous is None or FIT_SETTINGS not in imputed.attrs:
        return None
    changes = find_changes(previous, imputed)
    if not changes.previous:
        return None
    is_new = changes.get_reuse(imputed["masked"].values).sources < 0
    taxa = imputed["taxon"].values[taxon_indices]
    if (sources := find_saved_taxa(saved, taxa, is_new[taxon_indices])) is None:
        return None
    retained = taxon_indices[sources >= 0]
    old, new = (
        previous["group"].values[changes.sources[retained]],
        imputed["group"].values[retained],
    )
    if not np.array_equal(pd.factorize(old)[0], pd.factorize(new)[0]):  # Joined groups differ.
        return None
    return PreviousFit(saved, sources, changes.is_identical, saved.attrs["unit"] / unit)
