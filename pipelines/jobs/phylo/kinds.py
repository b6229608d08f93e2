"""What differs between the kinds of input: a matrix, an alignment, gene trees and profiles."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import xarray as xr

from ....imputation.errors import InputError
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.alignments.impute import impute_alignment
from ....imputation.phylo.distances.impute import impute_distances
from ....imputation.phylo.gene_trees.concordance import compute_gene_concordance
from ....imputation.phylo.gene_trees.impute import impute_gene_trees
from ....imputation.phylo.profiles.impute import impute_profiles
from ....imputation.registry import MAX_TAXA
from ....storage.formats import phylo_input
from ...config import PhyloConfig
from ...reporting.phylo import gene_trees, genes, input_summary, profiles
from ...reporting.phylo.imputed_pairs import limit_listed_pairs
from ...reporting.phylo.uncertainty import summarise_error
from ...reporting.phylo.uncompared_groups import summarise_uncompared_groups
from ...reporting.results import JobResult, Summary


class InputKind(NamedTuple):
    name: str  # in messages
    summarise_input: Callable[[Any], Summary]
    describe_input: Callable[[str, Summary], str]
    impute: Callable[..., xr.Dataset]
    options: Collection[str]  # the config fields that ``impute`` takes, with seed and join_groups
    summarise_distances: Callable[[xr.Dataset, Summary], JobResult]
    summarise_uncertainty: Callable[[xr.Dataset], JobResult]  # under the method auto
    other_options: Collection[str] = ()  # that apply to this kind, and not to every kind
    lists_outliers: bool = False
    bytes_per_cell: int = 50  # the least peak memory for each cell of an unsharded matrix
    max_full_search_taxa: int = MAX_TAXA  # Above, one local search, and no stability.
    compute_concordance: Callable[[xr.Dataset, FlatTree], xr.Dataset] | None = None


def _summarise_imputation_error(distances: xr.Dataset) -> JobResult:
    return summarise_error(distances) + summarise_uncompared_groups(distances)


MATRIX = InputKind(
    phylo_input.MATRIX,
    input_summary.summarise_matrix,
    input_summary.describe_matrix,
    impute_distances,
    ["method", "replicates"],
    lambda *_: JobResult(),
    _summarise_imputation_error,
    ["keep_outliers"],  # A matrix's outliers are always kept.
    lists_outliers=True,
)
ALIGNMENT = InputKind(
    phylo_input.ALIGNMENT,
    input_summary.summarise_alignment,
    input_summary.describe_alignment,
    impute_alignment,
    ["method", "replicates", "model", "keep_outliers", "constant_sites"],
    genes.summarise_genes,
    _summarise_imputation_error,
    ["bootstrap"],
    lists_outliers=True,
)
GENE_TREES = InputKind(
    phylo_input.GENE_TREES,
    gene_trees.summarise_gene_tree_input,
    gene_trees.describe_gene_tree_input,
    impute_gene_trees,
    ["method", "replicates"],
    lambda distances, _: gene_trees.summarise_gene_trees(distances),
    _summarise_imputation_error,
    ["bootstrap"],
    compute_concordance=compute_gene_concordance,
)
PROFILES = InputKind(
    phylo_input.PROFILES,
    input_summary.summarise_profile_input,
    input_summary.describe_profile_input,
    impute_profiles,
    [],
    lambda distances, _: profiles.summarise_profiles(distances) + limit_listed_pairs(distances),
    lambda _: JobResult(),
    bytes_per_cell=35,
    max_full_search_taxa=1_000,  # Tied distances slow each search, and stability needs 40.
)
_KINDS = {  # with the dimensions that identify each
    ("taxon_b", "pair"): MATRIX,
    ("site",): ALIGNMENT,
    ("node",): GENE_TREES,
    ("locus",): PROFILES,
}


def get_input_kind(observed: phylo_input.PhyloInput) -> InputKind:
    return next(kind for names, kind in _KINDS.items() if {*names} & {*observed.dims})


def check_options(kind: InputKind, config: PhyloConfig) -> None:
    """Refuse an option that is not at its default, and applies only to other kinds."""
    for option, value in config.model_dump(exclude_defaults=True).items():
        kinds = _KINDS.values()
        names = [x.name for x in kinds if option in x.options or option in x.other_options]
        if names and kind.name not in names:
            label = f"{option} {value}" if isinstance(value, str) else option
            raise InputError(f"{label} needs {' or '.join(names)}; the input is {kind.name}")
