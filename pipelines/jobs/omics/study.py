"""A study of the omics methods on a user's cohort."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import pandas as pd

from ....imputation.errors import InputError
from ....imputation.evaluation.cohort_study import FALSE_POSITIVE_RATES, CohortStudy
from ....imputation.execution import THREADS, Runner
from ....storage.stores.arrays import is_shared
from ...config import OmicsStudyConfig
from ...execution.nested import run_nested
from ...execution.workspace import get_cluster_workspace
from ...reporting import methods_text
from ...reporting.results import JobResult, Summary, format_count, to_group, to_table
from ...reporting.studies.summary import (
    FILES,
    describe_fraction_deviations,
    get_factors,
    select_columns,
    summarise_study,
)
from ..stages import JobInputs, JobStages
from .inputs import OmicsData, read_omics_inputs

_DESIGN_FIELDS = {"methods", "gaps", "missing", "sample_counts", "noise", "replicates", "seed"}
_COLUMNS = ["layer", "hidden", "nrmse", "row_mean_nrmse", "bias", "rmse", "scored_fraction"]
_MIN_EDGE_COUNT = 10


class StudyData(NamedTuple):
    study: CohortStudy
    input_summaries: dict[str, Summary]


def read_inputs(config: OmicsStudyConfig) -> JobInputs[StudyData]:
    files = [*FILES, *["roc.tsv"] * bool(config.network)]
    data, key_inputs, description, *_ = read_omics_inputs(config, files)
    study = CohortStudy.from_layers(
        {name: layer["value"] for name, layer in data.layers.items()},
        data.sample_sheet,
        masked_layers=config.hide,
        network=config.network_layers,
        tables={"prior": data.prior, "targets": data.targets, "design": data.design},
        auto_options=dict(config.model_settings),
        runner=_get_reading_runner(data),
    )
    if max(config.sample_counts, default=0) > (shared_count := len(study.get_shared_samples())):
        raise InputError(
            f"sample-counts asks for {max(config.sample_counts):,}, and the layers to be scored "
            f"share {format_count(shared_count, 'sample')}"
        )
    study.check_gaps(config.gaps, config.sample_counts)
    key_inputs.append(study.masked_layers)  # By default it has the order of ``config.layers``.
    return JobInputs(StudyData(study, data.input_summaries), key_inputs, description, files)


def _get_reading_runner(data: OmicsData) -> Runner:
    """Return the workers' runner if they have parsed every layer that is not in memory."""
    arrays = [x["value"].data for x in data.layers.values() if x["value"].chunks]
    workspace = get_cluster_workspace()
    return (
        workspace.input_store.runner
        if workspace and arrays and all(map(is_shared, arrays))
        else THREADS
    )


def run_study(
    config: OmicsStudyConfig, data: StudyData, runner: Runner
) -> tuple[pd.DataFrame, StudyData]:
    design = config.model_dump(include=_DESIGN_FIELDS)
    return data.study.run_experiment(
        runner=runner, run_nested=partial(run_nested, runner), **design
    ), data


def compare_methods(
    config: OmicsStudyConfig, output: tuple[pd.DataFrame, StudyData], runner: Runner
) -> JobResult:
    runs, (study, input_summaries) = output
    weights = [column for name in config.layers if (column := f"weight_{name}") in runs]
    results = select_columns(runs, [*_COLUMNS, *["edges", "auc"] * bool(config.network), *weights])
    # A failed run gets a row for each layer too.
    layers = [[name] if isinstance(name, str) else study.masked_layers for name in results["layer"]]
    results = results.assign(layer=layers).explode("layer", ignore_index=True)
    # Layers differ in difficulty, so each error is divided by that of the layer's row mean.
    ratios = results["nrmse"] / results["row_mean_nrmse"]
    keys = [results[key] for key in (*get_factors(results), "replicate", "method")]
    scores = ratios.groupby(keys).mean().unstack()
    score_name = "error, relative to the row mean's,"
    result = summarise_study(results, scores, score_name, ["row_mean_nrmse", *weights])
    result += _summarise_layers(to_table(result.groups["means"]), study)
    if deviations := describe_fraction_deviations(results, "scored_fraction", "masked and scored"):
        result += JobResult(warnings=[" ".join(deviations)])
    if config.network:
        result += _summarise_roc(runs, results["edges"].min())
    paragraph = methods_text.describe_cohort_study(config, study.masked_layers)
    return result + JobResult({"read": input_summaries}, methods_text=paragraph)


def _summarise_layers(means: pd.DataFrame, study: CohortStudy) -> JobResult:
    """Compare by pattern, since a method for low values is only meant for some patterns."""
    findings, warnings, best_methods = [], [], defaultdict(set)
    for (layer, gaps), rows in means.groupby(["layer", "gaps"], sort=False):
        errors = rows.groupby("method")[["nrmse", "row_mean_nrmse", "rmse", "bias"]].mean()
        if (errors := errors.dropna().sort_values("nrmse")).empty:
            continue
        label, best = f"{layer}, gaps={gaps}", errors.iloc[0]
        units = "log2" if study.scales[layer].name in ("log", "counts") else "the layer's"
        cells = (f"{x.Index} {x.rmse:#.3g} ({x.bias:+.2g})" for x in errors.itertuples())
        findings.append(
            f"{label}: the lowest NRMSE is {best.nrmse:.3f}, by {best.name}; the row mean's is "
            f"{best.row_mean_nrmse:.3f}. RMSE (bias) in {units} units: {', '.join(cells)}."
        )
        best_methods[layer].add(best.name)
        if best.nrmse >= best.row_mean_nrmse:
            warnings.append(f"{label}: no method beat the row mean.")
    findings.append(
        "NRMSE is the root mean squared error (RMSE) at the masked values, over their standard "
        "deviation. Bias is the mean of imputed minus true."
    )
    warnings += [
        f"{layer}: the best method depends on the pattern. The recommendation averages over all "
        "patterns, so prefer the result for the one that resembles your missing values."
        for layer, methods in best_methods.items()
        if len(methods) > 1
    ]
    return JobResult(findings=findings, warnings=warnings)


def _summarise_roc(runs: pd.DataFrame, min_edge_count: float) -> JobResult:
    keys = [*get_factors(runs), "method"]
    curves = runs.reindex(columns=[*keys, "roc"]).dropna()
    columns = pd.Index(FALSE_POSITIVE_RATES, name="false_positive_rate")
    index = pd.MultiIndex.from_frame(curves[keys])
    rates = pd.DataFrame(list(curves["roc"]), index, columns, float)
    roc = rates.groupby(keys, sort=False).mean().stack().rename("true_positive_rate").reset_index()
    warnings = []
    if min_edge_count < _MIN_EDGE_COUNT:
        warnings.append(
            f"The unmasked data's network has as few as {format_count(int(min_edge_count), 'edge')}"
            ", so its AUC is unreliable or undefined."
        )
    return JobResult(warnings=warnings, groups={"roc": to_group(roc, "point")})


STAGES = JobStages(read_inputs, run_study, compare_methods, "compare")
