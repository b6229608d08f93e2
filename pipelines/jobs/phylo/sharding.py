"""The choice between the whole and the sharded path, and the memory that each needs."""

from typing import Any, cast

import xarray as xr

from ....imputation import registry
from ....imputation.errors import InputError
from ....imputation.pair_schema import compress_matrix, expand_pairs, is_pair_dataset
from ....imputation.phylo.alignments.sharded import impute_large_alignment, is_sharded_alignment
from ....imputation.phylo.sharded.impute import impute_pairs
from ....imputation.phylo.trees.sharded_trees import is_sharded
from ....imputation.resources import check_memory
from ....imputation.update import FIT_SETTINGS
from ....storage.formats.phylo_input import PhyloInput
from ...config import PhyloConfig
from ...reporting.results import JobResult, format_count
from .kinds import ALIGNMENT, MATRIX, get_input_kind
from .trees import choose_tree_method

_BYTES_PER_PAIR, _BYTES_PER_TAXON = 40, 2_000  # the client's least peak on the sharded path


def should_shard(config: PhyloConfig, observed: PhyloInput, previous: xr.DataTree | None) -> bool:
    kind, taxon_count = get_input_kind(observed), observed.sizes["taxon"]
    if kind is ALIGNMENT:
        needs_matrix = bool(config.bootstrap) or choose_tree_method(config, observed) == "ml"
        alignment = cast(xr.DataArray, observed)
        return is_sharded_alignment(alignment, config.method, needs_matrix=needs_matrix)
    max_whole_taxa = registry.MAX_WHOLE_TAXA
    if previous is not None:  # A change of path needs a refit, as doubling the taxa does anyway.
        max_whole_taxa *= 1 + (_get_path(previous) == "whole")
    return kind is MATRIX and config.method == "auto" and taxon_count > max_whole_taxa


def _get_path(store: xr.DataTree) -> str | None:
    return store.children["distances"].attrs.get(FIT_SETTINGS, {}).get("path")


def prepare_input(
    config: PhyloConfig, observed: PhyloInput, previous: xr.DataTree | None
) -> PhyloInput:
    """Refuse a job that cannot run on its path. Return a matrix in the form that the path takes."""
    kind, taxon_count = get_input_kind(observed), observed.sizes["taxon"]
    if taxon_count > registry.MAX_TAXA and (config.method != "auto" or config.bootstrap):
        option = "bootstrap" if config.method == "auto" else f"method {config.method}"
        raise InputError(
            f"{option} supports at most {registry.MAX_TAXA:,} taxa; got {taxon_count:,}, "
            "for which auto gives a tree with each branch's stability"
        )
    if not should_shard(config, observed, previous):
        can_shard = kind is MATRIX and taxon_count > registry.MAX_WHOLE_TAXA
        check_whole_memory(observed, "the method auto shards it" * can_shard)
        return expand_pairs(observed) if is_pair_dataset(observed) else observed
    if kind is MATRIX and isinstance(observed, xr.DataArray):
        observed = compress_matrix(observed)
    size = _BYTES_PER_PAIR * observed.sizes.get("pair", 0) + _BYTES_PER_TAXON * taxon_count
    check_memory(size, f"the sharded matrix of {taxon_count:,} taxa")
    return observed


def check_whole_memory(observed: PhyloInput, advice: str = "") -> None:
    taxon_count = observed.sizes["taxon"]
    size = get_input_kind(observed).bytes_per_cell * taxon_count**2
    check_memory(size, f"the whole matrix of {taxon_count:,} taxa", advice)


def impute_shards(observed: PhyloInput, method: str, replicates: int, **options: Any) -> xr.Dataset:
    """Take the arguments of ``InputKind.impute``. ``method`` is auto, which has one replicate."""
    if is_pair_dataset(observed):
        return impute_pairs(observed, **options)
    return impute_large_alignment(cast(xr.DataArray, observed), **options)


def describe_path(distances: xr.Dataset) -> JobResult:
    if not is_sharded(distances):
        return JobResult({"path": "whole"}, ["The matrix was processed whole, without sharding."])
    count = int(distances.attrs["neighbourhood_count"])
    findings = [f"The matrix was sharded into {format_count(count, 'neighbourhood')}."]
    if distances.sizes["taxon"] > registry.MAX_TAXA:
        findings.append(
            f"Above {registry.MAX_TAXA:,} taxa, the full matrix is written only with --export. "
            "gapmend query gives any of its distances, with their intervals."
        )
    return JobResult({"path": "sharded", "neighbourhoods": count}, findings)
