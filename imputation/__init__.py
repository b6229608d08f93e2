"""Numerics: labelled arrays in, labelled arrays out."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line starts without xarray or numba.
_HOMES = {
    "InputError": ".errors",
    "impute_distances": ".phylo.distances.impute",
    "find_outlier_distances": ".phylo.distances.outliers",
    "sequence_distances": ".phylo.alignments.distances",
    "impute_alignment": ".phylo.alignments.impute",
    "build_tree": ".phylo.trees.build",
    "branch_stability": ".phylo.support",
    "bootstrap": ".phylo.support",
    "robinson_foulds": ".phylo.trees.score",
    "simulate_supermatrix": ".evaluation.supermatrix_simulation",
    "impute_omics": ".omics.impute",
    "CohortImputer": ".omics.transformer",
    "build_network": ".omics.analysis.network",
    "simulate_cohort": ".evaluation.cohort_simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
