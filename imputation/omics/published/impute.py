"""Imputation of a cohort with a published method: one base alone, or the ensemble on it."""

import zlib
from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from ...execution import Runner
from ...registry import BASES
from ...schema import CELL, Layer
from ..config import ImputationConfig
from ..preprocessing.masks import LayerMask
from ..row_statistics import find_constant_values
from .ensemble import EnsembleWeights, LayerInput, refine_layers
from .within_layer import WithinLayerModel


def impute_published(
    layers: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    prior_links: Mapping[str, csr_array],
    config: ImputationConfig,
    runner: Runner,
) -> dict[str, xr.Dataset]:
    """Return each modelled layer's ``value``, with the ensemble's ``weight`` and ``rounds``."""
    base, inputs, imputed = config.base or config.method, {}, {}
    for name, mask in masks.items():
        values = imputed[name] = mask.select_cells(layers[name].values)
        # Seeding by name makes the result independent of the order of the layers.
        rng = np.random.default_rng([config.seed, zlib.crc32(name.encode())])
        model = WithinLayerModel(base, prior_links=prior_links.get(name))
        if np.isnan(values).any():
            model = model.tune_parameter(values, rng)
            imputed[name] = model.impute_layer(name, values, runner)
        ids = layers[name].sample_ids[mask.samples]
        inputs[name] = LayerInput(values, ids, model, int(rng.integers(2**32)))
    weights, rounds = refine_layers(inputs if config.method == "ensemble" else {}, imputed, runner)

    results = {}
    for name, mask in masks.items():
        values = layers[name].values.copy()
        constant = find_constant_values(
            values[mask.features]
        )  # Not every base would preserve these.
        values[np.ix_(*mask)] = np.where(np.isnan(constant), imputed[name], constant)
        results[name] = xr.Dataset({"value": (CELL, values)}, attrs={"rounds": rounds})
        if not np.isnan(parameter := inputs[name].model.parameter):
            results[name].attrs[BASES[base].parameter_name] = parameter
        if name in weights:
            _add_weights(results[name], mask, weights[name])
    return results


def _add_weights(result: xr.Dataset, mask: LayerMask, weights: EnsembleWeights) -> None:
    matrix = np.full((result.sizes["feature"], len(weights.by_source)), np.nan)
    matrix[mask.features] = np.column_stack(list(weights.by_source.values()))
    result.coords["source"] = np.array(list(weights.by_source), object)
    result["weight"] = ("feature", "source"), matrix
    if weights.row_mean_rmse:  # It is 0 if the holdout is empty.
        result.attrs |= {"rmse": weights.rmse, "row_mean_rmse": weights.row_mean_rmse}
