"""The multi-omics job: from incomplete layers to an imputed cohort and its network."""

from collections.abc import Hashable, Set
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names, prefix_errors
from ....imputation.execution import THREADS, Runner, declare_rounds
from ....imputation.omics.analysis.differential.abundance import evaluate_layer
from ....imputation.omics.analysis.network import P_THRESHOLD, build_network
from ....imputation.omics.auto.saved_model import MODEL_GROUP
from ....imputation.omics.blocks.plan import is_large
from ....imputation.omics.config import ImputationConfig
from ....imputation.omics.impute import impute_cohort
from ....imputation.omics.preprocessing.design import get_sample_labels, match_design
from ....imputation.schema import LIMIT_NAMES, Layer
from ....storage.stores.arrays import as_dask_array
from ....storage.stores.result_store import list_chunked
from ...config import OmicsConfig
from ...reporting import methods_text
from ...reporting.omics.design_summary import describe_proposed_design, infer_design
from ...reporting.omics.differential_summary import summarise_tests
from ...reporting.omics.exports import list_files
from ...reporting.omics.layer_summary import summarise_cohort
from ...reporting.omics.update_summary import add_update_summary
from ...reporting.results import JobResult, format_count, to_group
from ..previous import open_previous
from ..stages import JobInputs, JobStages
from .inputs import OmicsData, read_omics_inputs

_METHOD_FIELDS = {"method", "base", "min_observed", "draws", "fill_samples", "seed"}


class ImputedCohort(NamedTuple):
    cohort: xr.DataTree
    groups: dict[str, xr.Dataset]  # the layers with their annotations, and the model
    layers: dict[str, Layer]  # before imputation
    inputs: OmicsData


def read_inputs(config: OmicsConfig) -> JobInputs[OmicsData]:
    previous = open_previous(config)
    inputs, proposals = read_omics_inputs(config, [], config.contrast), {}
    for name, layer in inputs.data.layers.items():
        if not config.design and (design := infer_design(layer)) is not None:
            proposals[name] = describe_proposed_design(name, design)
    description = [*inputs.description, *proposals.values()]
    data, files = inputs.data._replace(previous=previous), list_files(config, proposals)
    return JobInputs(data, inputs.key_inputs, description, files, previous)


def impute_layers(config: OmicsConfig, data: OmicsData, runner: Runner) -> ImputedCohort:
    zero_counts = {name: x["zeros_as_missing"] for name, x in data.input_summaries.items()}
    options = config.model_dump(include=_METHOD_FIELDS)
    options.update(config.model_settings, zeros=config.get_layer_setting("zeros"))
    settings = ImputationConfig(**options)
    layers = data.cohort
    if is_large(layers.values()):  # The tests read this copy too.
        layers = {n: x.map_arrays(partial(runner.broadcast_array, n)) for n, x in layers.items()}
    tables = {"prior": data.prior, "targets": data.targets, "design": data.design}
    result = impute_cohort(
        layers, settings, runner, data.previous, zero_counts=zero_counts, **tables
    )
    cohort, groups = result.layers, {}
    for name, layer in data.layers.items():
        groups[name] = _merge_result(layer, cohort.children[name].to_dataset())
        groups[name] = _share_variables(groups[name], layer.keys() - {"value"}, runner)
    if data.design is not None:
        for name, rows in match_design(data.design, layers).items():
            groups[name] = _add_sample_labels(groups[name], rows)
    if (model_group := result.get_model_group(as_dask_array)) is not None:
        groups[MODEL_GROUP] = model_group
    return ImputedCohort(cohort, groups, layers, data)


def analyse_cohort(config: OmicsConfig, imputed: ImputedCohort, runner: Runner) -> JobResult:
    # A small cohort's analysis takes less time than its transfer to workers would.
    runner = runner if imputed.cohort.attrs["in_blocks"] else THREADS
    summaries = imputed.inputs.input_summaries
    rounds = [("summaries", 1), *[("test", 1), ("contrasts", 1)] * len(imputed.inputs.test_designs)]
    declare_rounds(rounds + [("network", 5)] * bool(config.network))
    has_tests = bool(config.contrast)
    result = summarise_cohort(imputed.cohort, imputed.layers, summaries, has_tests, runner)
    result += JobResult(groups=imputed.groups)
    if config.contrast:
        result = _compute_layer_tests(imputed, config, runner) + result
    if config.network:
        targets, design = imputed.inputs.targets, imputed.inputs.design
        edges = build_network(
            imputed.cohort,
            *config.network_layers,
            targets=targets,
            design=design,
            runner=runner,
        )
        result += _summarise_network(edges, has_targets=bool(config.targets))
    result += JobResult(methods_text=methods_text.describe_omics_job(config, result.summary))
    return add_update_summary(result, imputed.cohort)


def _compute_layer_tests(imputed: ImputedCohort, config: OmicsConfig, runner: Runner) -> JobResult:
    designs, tables = imputed.inputs.test_designs, {}
    for name, design in designs.items():
        settings = config.set.get(name, {}) | imputed.cohort[name].attrs
        scale, gaps = settings.get("scale"), settings.get("gaps")
        with prefix_errors(name):
            tables[name] = evaluate_layer(imputed.layers[name], design, scale, gaps, runner)
    return summarise_tests(tables, designs, imputed.inputs.layers)


def _summarise_network(edges: pd.DataFrame, has_targets: bool) -> JobResult:
    counts = {"edges": len(edges), **edges.attrs}
    pairs = format_count(counts["tested_pairs"], "pair")
    findings = [
        f"The network has {format_count(len(edges), 'edge')} (r < 0, p < {P_THRESHOLD:g}) among "
        f"{pairs}, on {format_count(counts['samples'], 'sample')}."
    ]
    if terms := methods_text.list_network_terms(counts):
        findings.append(f"The network is adjusted for {format_names(terms, 20)}.")
    if has_targets:
        findings.append(
            f"The target table matched {format_count(counts['mrnas_matched'], 'mRNA')}, "
            f"{format_count(counts['mirnas_matched_by_name'], 'miRNA')} by full name, and "
            f"{counts['mirnas_matched_by_stem']:,} by stem."
        )
    tables = {"The network's strongest edges": edges.head(20)}
    groups = {"network": to_group(edges, "edge")}
    return JobResult({"network": counts}, findings, tables=tables, groups=groups)


def _merge_result(layer: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """Add the variables of ``result`` to the input layer, which has the file's annotations."""
    samples, input_count = result["sample"].values, layer.sizes["sample"]
    if input_count < len(samples):  # Reindex by position, since sample names may repeat.
        layer = layer.drop_vars(["value", *LIMIT_NAMES], errors="ignore")
        layer = layer.assign_coords(sample=np.arange(input_count))
        fill_values = {"sample_note": "", "heading": ""}
        layer = layer.reindex(sample=np.arange(len(samples)), fill_value=fill_values)
        layer = layer.assign_coords(sample=samples)
        if "heading" in layer and layer["heading"].dims == ("sample",):
            layer["heading"].values[input_count:] = samples[input_count:]
    variables = {key: x for key, x in result.variables.items() if key not in layer.dims}
    limits = [key for key in LIMIT_NAMES if key in variables]
    return layer.assign(variables).set_coords(limits).assign_attrs(result.attrs)


def _share_variables(layer: xr.Dataset, names: Set[Hashable], runner: Runner) -> xr.Dataset:
    """Let the store's tasks read an input's other large matrices, such as AnnData's layers."""
    chunked = [x for x in list_chunked(layer) if x in names]
    shared = {x: runner.broadcast_array(x, layer[x].data) for x in chunked}
    return layer.assign({x: layer.variables[x].copy(data=array) for x, array in shared.items()})


def _add_sample_labels(layer: xr.Dataset, design_rows: pd.DataFrame) -> xr.Dataset:
    """The samples that ``fill_samples`` appended get blank labels."""
    padding = [""] * (layer.sizes["sample"] - len(design_rows))
    labels = get_sample_labels(design_rows)
    return layer.assign_coords(
        {key: ("sample", np.append(x, padding)) for key, x in labels.items()}
    )


STAGES = JobStages(read_inputs, impute_layers, analyse_cohort, "network")
