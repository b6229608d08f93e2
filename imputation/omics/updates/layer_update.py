"""The columns of a layer that an update imputes, their values, and their drift."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...chunks import StoredArray, as_indexer, iter_chunks, read_rows
from ...execution import Runner
from ...schema import Layer
from ..auto.cohort import CohortModel
from ..auto.new_samples import ModelledLayer
from ..auto.saved_model import SavedResult
from ..blocks.model import BlockModel
from ..preprocessing.masks import LayerMask
from . import drift
from .changes import CohortChanges, LayerMatch
from .drift import Drift, LayerDrift


class LayerPlan(NamedTuple):
    """The indices are into the current layer."""

    match: LayerMatch
    modelled: ModelledLayer | None
    fitted_rows: np.ndarray  # of the features, in the order that they had in the fit
    fitted_columns: np.ndarray  # likewise
    columns: np.ndarray  # to impute, in the order of their names

    @property
    def sources(self) -> Sequence[str]:
        return self.modelled.sources if self.modelled else ()


def plan_layer(
    name: str,
    layer: Layer,
    changes: CohortChanges,
    previous: SavedResult,
    model: CohortModel | BlockModel,
) -> LayerPlan:
    """A changed sample is imputed again in each layer where the model was not fitted on it."""
    match, modelled = changes.matches[name], model.get_modelled_layers().get(name)
    rows, columns = previous.get_fitted_indices(name)
    rows, columns = match.find_rows(rows), match.find_columns(columns)
    is_new = (match.columns < 0) | layer.sample_ids.isin(changes.changed_ids)
    if modelled:
        is_new[columns[modelled.mask.samples]] = False
    return LayerPlan(match, modelled, rows, columns, _sort_by_name(layer, is_new))


class LayerUpdate(NamedTuple):
    plan: LayerPlan
    samples: Layer  # the samples that any layer imputes, with the fitted features in their order
    is_new: np.ndarray  # This and the next two are by column of ``samples``.
    is_sparse: np.ndarray
    is_usable: np.ndarray  # neither sparse nor on another scale
    drift: LayerDrift  # of ``plan.columns``

    @classmethod
    def from_plan(
        cls,
        plan: LayerPlan,
        layer: Layer,
        mask: LayerMask,
        sample_ids: Collection[str],
        previous: xr.Dataset,
        runner: Runner,
    ) -> "LayerUpdate":
        """``sample_ids`` has the samples that any layer imputes. All their layers predict."""
        columns = _sort_by_name(layer, layer.sample_ids.isin(sample_ids))
        is_new, is_sparse = np.isin(columns, plan.columns), ~mask.samples[columns]
        samples = _read_samples(layer, plan.fitted_rows, columns, runner)
        if plan.modelled:  # The values of other features predict nothing.
            modelled = samples._replace(excluded=~plan.modelled.mask.features)
            is_sparse = ~LayerMask.from_layer(modelled, min_observed=0).samples
        layer_drift = LayerDrift.create_untested(len(plan.columns))
        if plan.modelled and is_new.any():
            layer_drift = _measure_layer_drift(plan, layer, samples.values[:, is_new], runner)
        states = np.zeros(len(columns), np.int8)
        if "drift" in previous:
            states[:] = previous["drift"].values[plan.match.columns[columns]]
        states[is_new] = layer_drift.states
        is_usable = ~is_sparse & (states != Drift.OTHER_SCALE) & bool(plan.modelled)
        return cls(plan, samples, is_new, is_sparse, is_usable, layer_drift)


def _sort_by_name(layer: Layer, sample_mask: np.ndarray) -> np.ndarray:
    """The order of the input's columns then has no effect on a result."""
    columns = np.flatnonzero(sample_mask)
    return columns[np.argsort(layer.samples.values[columns], kind="stable")]


def _read_samples(layer: Layer, rows: np.ndarray, columns: np.ndarray, runner: Runner) -> Layer:
    index = as_indexer(rows)
    every_row = np.arange(len(layer.values))
    samples = layer.map_arrays(lambda x: _read_submatrix(x, every_row, columns, runner)[index])
    return samples._replace(
        features=layer.features[index],
        excluded=layer.excluded[index],
        samples=layer.samples[columns],
        sample_ids=layer.sample_ids[columns],
        design=layer.design and layer.design.select_samples(columns),
    )


def _measure_layer_drift(
    plan: LayerPlan, layer: Layer, new: np.ndarray, runner: Runner
) -> LayerDrift:
    assert plan.modelled
    mask, scale, _ = plan.modelled
    features = _select_evenly_spaced(np.flatnonzero(mask.features), drift.MAX_FEATURES)
    columns = _select_evenly_spaced(plan.fitted_columns[mask.samples], drift.MAX_FITTED_SAMPLES)
    order = np.argsort(rows := plan.fitted_rows[features])
    fitted = _read_submatrix(layer.values, rows[order], columns, runner)[np.argsort(order)]
    return drift.measure_drift(scale.transform(fitted), scale.transform(new[features]))


def _select_evenly_spaced(indices: np.ndarray, max_count: int) -> np.ndarray:
    count = min(max_count, len(indices))
    return indices[np.arange(count) * len(indices) // count]


def _read_submatrix(
    array: StoredArray, rows: np.ndarray, columns: np.ndarray, runner: Runner
) -> np.ndarray:
    """``rows`` are sorted. Tasks read the chunks of an array that is not in memory."""
    if not len(columns):
        return np.empty((len(rows), 0))
    if isinstance(array, np.ndarray):
        return array[np.ix_(rows, columns)]
    keys = np.split(rows, rows.searchsorted([x.start for x in iter_chunks(array.shape)]))
    select = partial(_select_cells, array, columns)
    parts = runner.map_large("columns", select, [x for x in keys if len(x)])
    return np.concatenate([read_rows(x["cells"]) for x in parts])


def _select_cells(
    array: StoredArray, columns: np.ndarray, rows: np.ndarray
) -> dict[str, np.ndarray]:
    return {"cells": read_rows(array, rows).take(columns, axis=1)}
