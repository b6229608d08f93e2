"""A study of the distance methods on a user's matrix or alignment."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation import registry
from ....imputation.errors import InputError, prefix_errors
from ....imputation.evaluation.tree_study import check_tree_study, run_tree_study
from ....imputation.execution import Runner
from ....imputation.flat_tree import FlatTree
from ....imputation.pair_schema import expand_pairs, is_pair_dataset
from ....imputation.phylo.trees.score import match_taxa
from ....imputation.phylo.trees.splits import hash_splits
from ....storage.filesystem.streams import redact_url
from ...config import PhyloStudyConfig
from ...reporting import methods_text
from ...reporting.results import JobResult, format_count
from ...reporting.studies.summary import (
    FILES,
    describe_fraction_deviations,
    get_factors,
    select_columns,
    summarise_study,
)
from ..stages import JobInputs, JobStages
from .inputs import PhyloData, read_phylo_inputs
from .kinds import ALIGNMENT, MATRIX, get_input_kind
from .sharding import check_whole_memory

_DESIGN_FIELDS = {"methods", "gaps", "missing", "models", "replicates", "seed"}
_COLUMNS = ["hidden", "pairs_missing", "groups", "tree_error", "distance_error", "coverage"]


def read_inputs(config: PhyloStudyConfig) -> JobInputs[PhyloData]:
    inputs = read_phylo_inputs(config)._replace(files=list(FILES))
    with prefix_errors(redact_url(config.input)):
        if (taxon_count := inputs.data.observed.sizes["taxon"]) > registry.MAX_TAXA:
            raise InputError(
                f"a study supports at most {registry.MAX_TAXA:,} taxa, since it holds the whole "
                f"matrix; got {taxon_count:,}"
            )
        check_whole_memory(inputs.data.observed)
        if is_pair_dataset(pairs := inputs.data.observed):
            inputs = inputs._replace(data=inputs.data._replace(observed=expand_pairs(pairs)))
        if (kind := get_input_kind(inputs.data.observed)) not in (MATRIX, ALIGNMENT):
            raise InputError(
                f"a study needs {MATRIX.name} or {ALIGNMENT.name}; the input is {kind.name}"
            )
        check_tree_study(cast(xr.DataArray, inputs.data.observed), config.gaps, config.models)
    if {"genes", "clade-genes"} & set(config.gaps) and not inputs.data.input_summary["genes"]:
        inputs.description.append("The genes to drop are blocks inferred from the missing sites.")
    return inputs


def run_study(
    config: PhyloStudyConfig, data: PhyloData, runner: Runner
) -> tuple[pd.DataFrame, PhyloData]:
    design = config.model_dump(include=_DESIGN_FIELDS)
    observed = cast(xr.DataArray, data.observed)
    return run_tree_study(observed, data.reference, runner=runner, **design), data


def compare_methods(
    config: PhyloStudyConfig, output: tuple[pd.DataFrame, PhyloData], runner: Runner
) -> JobResult:
    runs, (observed, reference, input_summary, *_) = output
    results = select_columns(runs, _COLUMNS)
    score = results["tree_error"] + 1e-14 * results["distance_error"].fillna(0)  # breaks ties
    keys = [*get_factors(results), "replicate"]
    scores = results.assign(score=score).pivot(index=keys, columns="method", values="score")
    target = "the reference" if config.reference else "the method's tree from the unmasked data"
    findings = [
        f"Tree error is the fraction of branches that differ from {target}. Distance error is the "
        "mean absolute error where data was masked, as a fraction of the mean distance there."
    ]
    if "model" in results and len(models := results.groupby("model", sort=False)) > 1:
        errors = (f"{x:.3f} under {name}" for name, x in models["tree_error"].mean().items())
        findings.append(f"Over all methods, the tree error is {', '.join(errors)}.")
    warnings = []
    if disconnected_count := sum(results["groups"] > 1):
        warnings.append(
            f"In {format_count(disconnected_count, 'run')}, some taxa had no distance to the rest. "
            "No method can position those, and they were joined as by --join-groups."
        )
    if reference is not None:
        warnings += _iter_reference_warnings(reference, observed["taxon"].values.tolist())
    deviations = describe_fraction_deviations(results, "hidden", "masked")
    warnings += [" ".join(deviations)] if deviations else []
    paragraph = methods_text.describe_tree_study(config, target, results.get("model"))
    text = " ".join([paragraph, *deviations])
    result = summarise_study(results, scores, "tree error", ["hidden", "pairs_missing", "coverage"])
    return result + JobResult({"read": input_summary}, findings, warnings, methods_text=text)


def _iter_reference_warnings(reference: FlatTree, taxa: list[str]) -> Iterator[str]:
    names = match_taxa(taxa, reference).values()
    if len(names) < len(taxa):
        yield f"The reference has {len(names):,} of the {len(taxa):,} taxa, and only those count."
    indices = pd.Index(list(names)).get_indexer(pd.Index(reference.name[reference.tips]))
    if (split_count := len(np.unique(hash_splits(reference, indices))) - 1) < len(names) - 3:
        yield (
            f"The reference resolves {split_count:,} of {len(names) - 3:,} internal branches, so "
            "no tree can have an error of 0."
        )


STAGES = JobStages(read_inputs, run_study, compare_methods, "compare")
