"""Reading and validation of the inputs of a multi-omics job or study."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import prefix_errors
from ....imputation.omics.analysis.differential.abundance import prepare_design
from ....imputation.omics.analysis.differential.design_matrix import DesignMatrix
from ....imputation.omics.analysis.network import check_pair_count, match_target_pairs
from ....imputation.omics.preprocessing.design import encode_design, match_design
from ....imputation.schema import CELL, Layer, as_cohort
from ....storage import read_design, read_prior, read_sample_sheet, read_targets
from ....storage.filesystem.streams import redact_url
from ....storage.formats.layers.orientation import check_orientation, reconcile_orientations
from ...config import OmicsConfig, OmicsInputConfig
from ...reporting.omics import design_summary
from ...reporting.omics.differential_summary import describe_test_design
from ...reporting.omics.input_summary import describe_input, summarise_input
from ...reporting.results import Summary
from ..stages import JobInputs
from .layers import apply_to_layer, mask_layer_zeros, open_layers, scan_layer
from .memory import check_cohort_memory


class OmicsData(NamedTuple):
    layers: dict[str, xr.Dataset]
    cohort: dict[str, Layer]  # their validated values
    sample_sheet: pd.DataFrame | None
    prior: pd.DataFrame | None
    targets: pd.DataFrame | None
    design: pd.DataFrame | None
    input_summaries: dict[str, Summary]  # by layer
    test_designs: dict[str, DesignMatrix]  # by layer, if there are contrasts
    previous: xr.DataTree | None = None


def read_omics_inputs(
    config: OmicsInputConfig, files: list[str], contrasts: Sequence[str] = ()
) -> JobInputs[OmicsData]:
    layers, store = open_layers(config)
    sheet = read_sample_sheet(config.samples) if config.samples else None
    layers = reconcile_orientations(layers, store)
    for name, layer in layers.items():
        with prefix_errors(redact_url(config.layers[name])):
            check_orientation(layer)
    prior = read_prior(*config.prior) if config.prior else None
    targets = read_targets(*config.targets) if config.targets else None
    _check_network(config, layers, targets)
    with prefix_errors(redact_url(config.samples)) if config.samples else nullcontext():
        values = {name: layer["value"] for name, layer in layers.items()}
        cohort = as_cohort(values, sheet, has_design=bool(config.design), allow_chunked=True)

    layer_counts = Counter(key for layer in cohort.values() for key in layer.sample_ids)
    summaries, description, digests = {}, [], {}
    for name, location in config.layers.items():
        counts, digests[name] = scan_layer(layers[name], cohort[name].excluded, store)
        # Zeros are masked on reading, so that the printed counts and every output agree.
        nonzero = mask_layer_zeros(name, cohort[name], config, store) if counts["zeros"] else None
        if nonzero is not None:
            counts["gaps"] += (zero_count := counts.pop("zeros"))
            layer = layers[name].assign(value=(CELL, nonzero))
            layers[name] = layer.assign_attrs(zeros_as_missing=zero_count)
            cohort[name] = cohort[name]._replace(values=nonzero)
        is_matched = np.array([layer_counts[key] > 1 for key in cohort[name].sample_ids])
        summaries[name] = summarise_input(layers[name], is_matched, counts)
        description.append(describe_input(name, redact_url(location), summaries[name], len(layers)))

    if isinstance(config, OmicsConfig):
        check_cohort_memory(config, cohort, sum(x["gaps"] for x in summaries.values()))

    design, layer_designs, test_designs = None, {}, {}
    if config.design:
        design = read_design(config.design)
        with prefix_errors(redact_url(config.design)):
            layer_designs = match_design(design, cohort)
            for name, table in layer_designs.items():
                summaries[name]["design"] = design_summary.summarise_design(encode_design(table))
                if contrasts:
                    with prefix_errors(name):
                        task = partial(prepare_design, rows=table, contrasts=contrasts)
                        test_designs[name] = apply_to_layer("design", task, cohort[name], store)
        description.append(design_summary.describe_design(redact_url(config.design), summaries))
        for name, matrix in test_designs.items():
            description.append(describe_test_design(name, matrix, len(cohort[name].samples)))
    elif sheet is not None:
        description += design_summary.describe_unused_columns(sheet, list(cohort))

    key_inputs: list[object] = [
        [None if table is None else table.to_csv(index=False) for table in (sheet, prior, targets)],
        # Unlike ``design``, these do not depend on the file's row order.
        {name: table.to_csv() for name, table in layer_designs.items()},
        summaries,
        *(
            digests[name].get(key) or layer[key].data
            for name, layer in sorted(layers.items())
            for key in sorted(map(str, layer.variables))
        ),
    ]
    data = OmicsData(layers, cohort, sheet, prior, targets, design, summaries, test_designs)
    return JobInputs(data, key_inputs, description, files)


def _check_network(
    config: OmicsInputConfig, layers: Mapping[str, xr.Dataset], targets: pd.DataFrame | None
) -> None:
    """Raise now the errors that would otherwise follow the imputation."""
    if config.network:
        mirnas, mrnas = (layers[name]["feature"].values for name in config.network_layers)
        check_pair_count(len(mirnas), len(mrnas))
    else:
        mirnas = mrnas = np.concatenate([layer["feature"].values for layer in layers.values()])
    if targets is not None:
        with prefix_errors(redact_url(config.targets[0])):
            match_target_pairs(targets, mirnas, mrnas)
