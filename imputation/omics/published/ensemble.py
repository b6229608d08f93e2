"""The integrative ensemble of Lin et al. (2016), on any base."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...execution import Runner
from ..row_statistics import MIN_SHARED_SAMPLES, find_incomplete_rows, split_rows
from .cross_layer import CrossLayerModel
from .layer_ensemble import LayerEnsemble
from .within_layer import WithinLayerModel

_SUBSET_COUNT = 5
_SUBSET_FRACTION = 0.8
_MAX_ROUNDS = 5
_TOLERANCE = 1e-4  # relative to a layer's variance, per missing value


class LayerInput(NamedTuple):
    values: np.ndarray  # the modelled features and samples only
    sample_ids: pd.Index
    model: WithinLayerModel
    seed: int


class EnsembleWeights(NamedTuple):
    by_source: dict[str, np.ndarray]  # each feature's weight; NaN for a complete feature
    rmse: float  # on the holdout
    row_mean_rmse: float


def refine_layers(
    layers: Mapping[str, LayerInput], imputed: dict[str, np.ndarray], runner: Runner
) -> tuple[dict[str, EnsembleWeights], int]:
    """Update the within-layer estimates in ``imputed``. Return the weights and the round count."""
    rows = {name: find_incomplete_rows(layer.values) for name, layer in layers.items()}
    order = sorted((name for name in layers if len(rows[name])), key=lambda n: (len(rows[n]), n))
    fits, summaries = {}, {}
    for name in order:
        ensemble = _build_ensemble(name, layers, imputed)
        weights, errors = ensemble.fit_weights(ensemble.prepare_sources(imputed), runner)
        state = ensemble.within.fit_state(name, ensemble.values, ensemble.subsets, runner)
        fits[name] = ensemble, state, weights
        totals = weights.reshape(len(weights), -1, _SUBSET_COUNT).sum(axis=2).T
        by_source = dict(zip([name, *ensemble.cross], totals, strict=True))
        summaries[name] = EnsembleWeights(by_source, *errors.tolist())

    missing_count = sum(np.count_nonzero(np.isnan(layers[name].values)) for name in order)
    for round_count in range(1, _MAX_ROUNDS + 1):
        change = 0.0
        for name, (ensemble, state, weights) in fits.items():
            previous, imputed[name] = imputed[name], imputed[name].copy()
            sources = ensemble.prepare_sources(imputed)
            task = partial(ensemble.impute_rows, sources, state, weights, previous)
            chunks = runner.map(f"{name}: round {round_count}", task, split_rows(rows[name]))
            imputed[name][rows[name]] = np.vstack(chunks)
            change += np.sum((imputed[name] - previous) ** 2) / (previous.var() or 1)
        if len(order) == 1 or change <= _TOLERANCE * missing_count:
            break
    return summaries, round_count if order else 0


def _build_ensemble(
    name: str, layers: Mapping[str, LayerInput], imputed: dict[str, np.ndarray]
) -> LayerEnsemble:
    layer, cross = layers[name], {}
    rng = np.random.default_rng([layer.seed, 0, 1])
    for source in sorted(layers.keys() - {name}):
        indices = layers[source].sample_ids.get_indexer(layer.sample_ids)
        if len(columns := np.flatnonzero(indices >= 0)) >= MIN_SHARED_SAMPLES:
            subsets = _sample_subsets(len(imputed[source]), rng)
            model = CrossLayerModel(layer.model.base, columns, indices[columns], subsets)
            cross[source] = model.tune_parameter(layer.values, imputed[source], rng)
    subsets = _sample_subsets(len(layer.values), rng)
    return LayerEnsemble(name, layer.values, layer.model, subsets, cross, layer.seed)


def _sample_subsets(size: int, rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.permutation(size) < _SUBSET_FRACTION * size for _ in range(_SUBSET_COUNT)])
