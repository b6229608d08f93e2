"""The phylogenetics job: from incomplete distances, sequences, gene trees or profiles to a tree."""

from functools import partial
from typing import NamedTuple, cast

import xarray as xr

from ....imputation import registry
from ....imputation.errors import prefix_errors
from ....imputation.execution import Runner, declare_rounds
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.clusters import check_thresholds, compute_clusters
from ....imputation.phylo.clusters.history import read_history
from ....imputation.phylo.trees.build import build_outgroup_mask
from ....imputation.phylo.trees.sharded_trees import is_sharded
from ....imputation.update import Update
from ....storage.filesystem.streams import redact_url
from ...config import TREE_METHODS, PhyloConfig
from ...reporting.changes import summarise_update
from ...reporting.phylo import exports, tree_summary
from ...reporting.phylo.changes import summarise_changes
from ...reporting.phylo.clusters import store_cluster_history, summarise_clusters
from ...reporting.phylo.methods_text import describe_phylo_job
from ...reporting.phylo.outliers import summarise_outliers
from ...reporting.phylo.pair_counts import (
    count_imputed_pairs,
    count_missing_pairs,
    count_observed_pairs,
)
from ...reporting.phylo.tiles import add_dense_variables
from ...reporting.results import JobResult, Summary, format_count
from ..stages import JobInputs, JobStages
from . import sharding
from .branches import analyse_sharded_trees, analyse_whole_trees, has_stability
from .inputs import PhyloData, read_phylo_inputs
from .kinds import ALIGNMENT, InputKind, check_options, get_input_kind
from .trees import choose_tree_method, describe_search_limit

_WHOLE_ROUNDS = [("tree search", 1), ("stability", 2), ("outliers", 0.1), ("clusters", 0.2)]


class ImputedMatrix(NamedTuple):
    distances: xr.Dataset
    kind: InputKind
    reference: FlatTree | None
    input_summary: Summary
    alignment: xr.DataArray | None  # if the tree is to be refined by likelihood
    previous: xr.DataTree | None


def read_inputs(config: PhyloConfig) -> JobInputs[PhyloData]:
    if config.cluster_thresholds:
        check_thresholds(config.cluster_thresholds)
    inputs = read_phylo_inputs(config)
    observed, summary = inputs.data.observed, inputs.data.input_summary
    kind, taxa = get_input_kind(observed), observed["taxon"].values.tolist()
    with prefix_errors(redact_url(config.input)):
        build_outgroup_mask(_parse_outgroup(config.outgroup, taxa), taxa)
        check_options(kind, config)
        if kind is ALIGNMENT:
            registry.resolve_model(config.model, observed.attrs["alphabet"])
        uses_likelihood = choose_tree_method(config, observed) == "ml"
        exports.check_export_size(config, summary)
        observed = sharding.prepare_input(config, observed, inputs.previous)
    has_branches = (
        uses_likelihood
        or sharding.should_shard(config, observed, inputs.previous)
        or has_stability(config, kind, len(taxa))
        or kind.compute_concordance is not None
    )
    files = exports.list_files(
        config, len(taxa), has_outliers=kind.lists_outliers, has_branches=has_branches
    )
    return inputs._replace(data=inputs.data._replace(observed=observed), files=files)


def impute_matrix(config: PhyloConfig, data: PhyloData, runner: Runner) -> ImputedMatrix:
    kind = get_input_kind(data.observed)
    options = config.model_dump(include={"seed", "join_groups", *kind.options})
    should_shard = sharding.should_shard(config, data.observed, data.previous)
    impute = sharding.impute_shards if should_shard else kind.impute
    with prefix_errors(redact_url(config.input)):
        distances = impute(data.observed, previous=data.previous, runner=runner, **options)
    input_summary = data.input_summary
    if "pairs" not in input_summary:
        input_summary = input_summary | count_missing_pairs(distances)
    if is_sharded(distances):
        distances = distances.assign(observed_count=("taxon", count_observed_pairs(distances)))
    uses_likelihood = choose_tree_method(config, data.observed) == "ml"
    alignment = cast(xr.DataArray, data.observed) if uses_likelihood else None
    return ImputedMatrix(distances, kind, data.reference, input_summary, alignment, data.previous)


def analyse_trees(config: PhyloConfig, imputed: ImputedMatrix, runner: Runner) -> JobResult:
    distances, kind, reference, input_summary, alignment, previous = imputed
    taxa = distances["taxon"].values.tolist()
    outgroup, is_dense = _parse_outgroup(config.outgroup, taxa), len(taxa) <= registry.MAX_TAXA
    declare_rounds([("outliers", 1), ("clusters", 1)] if is_sharded(distances) else _WHOLE_ROUNDS)
    if is_sharded(distances):
        analysis = analyse_sharded_trees(distances, outgroup)
        stored = add_dense_variables(distances) if is_dense else distances
    else:
        analysis = analyse_whole_trees(
            config, kind, distances, alignment, outgroup, runner, previous
        )
        stored = distances

    pair_count = int(count_imputed_pairs(distances).sum()) // 2
    summary = {"read": input_summary, "method": config.method, "imputed_pairs": pair_count}
    tree_method = "bme" if alignment is None else "ml"
    summary |= {"tree_method": tree_method, "units": distances.attrs.get("units")}
    headline = (
        f"Imputed {format_count(pair_count, 'distance')} with {config.method}, and built "
        f"{format_count(len(analysis.trees), 'tree')} by {TREE_METHODS[tree_method]}."
    )
    result = JobResult(summary, [headline], groups={"distances": stored})
    result += sharding.describe_path(distances)
    if kind is ALIGNMENT and alignment is None:
        result += describe_search_limit(config, len(taxa))
    result += kind.summarise_distances(distances, input_summary)
    if kind.lists_outliers:
        result += summarise_outliers(distances, runner)
    if (clusters := _compute_clusters(config, distances, previous, runner)) is not None:
        result += summarise_clusters(clusters)
    result += tree_summary.summarise_components(distances, config.join_groups)
    result += analysis.likelihood
    result += tree_summary.summarise_trees(analysis.trees, outgroup, reference, config.bootstrap)
    if config.method == "auto":
        result += kind.summarise_uncertainty(distances)
    result += analysis.branches
    paragraph = describe_phylo_job(config, result.summary)
    warnings = exports.describe_escaped_names(taxa) if is_dense or "phylip" in config.export else []
    changes = summarise_update(Update.from_attributes(distances.attrs), "taxon")
    if config.previous is not None:
        changes += summarise_changes(previous, distances, analysis.trees, clusters)
        changes += store_cluster_history(clusters, previous)
    return changes + result + JobResult(warnings=warnings, methods_text=paragraph)


def _compute_clusters(
    config: PhyloConfig, distances: xr.Dataset, previous: xr.DataTree | None, runner: Runner
) -> xr.Dataset | None:
    if not config.cluster_thresholds:
        return None
    history = None if previous is None else read_history(previous)  # Workers may have no access.
    task = partial(compute_clusters, distances, previous=history, seed=config.seed)
    if is_sharded(distances) and "states" in distances:  # Its own tasks compute the distances.
        return task(config.cluster_thresholds, runner=runner)
    return runner.map_transient("clusters", task, [config.cluster_thresholds])[0]


def _parse_outgroup(names: list[str], taxa: list[str]) -> set[str]:
    """One taxon's name may contain a comma, at which the option was split."""
    return {name for name in (",".join(names), ", ".join(names)) if name in taxa} or set(names)


STAGES = JobStages(read_inputs, impute_matrix, analyse_trees, "tree")
