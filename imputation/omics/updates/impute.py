"""Imputation of a cohort's new and corrected samples with a previous result's model."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...chunks import as_indexer
from ...errors import format_names
from ...execution import Runner, declare_rounds, limit_blas_threads
from ...schema import CELL, Layer, as_labels
from ...update import NO_SAVED_MODEL, Update, compare_settings
from ..auto.cohort import CohortModel
from ..auto.new_samples import IS_CALIBRATED, NewSampleOptions, create_result
from ..auto.saved_model import SavedResult, decode_model
from ..blocks.model import BlockModel
from ..config import ImputationConfig
from ..preprocessing.masks import LayerMask
from ..results import find_imputed, label_result
from .changes import CohortChanges, compare_cohorts
from .drift import Drift, describe_refit_need
from .layer_update import LayerUpdate, plan_layer
from .merging import merge_cells, widen_intervals
from .saved_fit import DESIGN_DIGESTS, compute_design_digest

MAX_NEW_CELLS = 2**25  # New samples are imputed in memory.
_FIT_ATTRIBUTES = (
    *("scale", "scale_offset", "gaps", "mechanisms", "feature_limit_fraction", "detection_curve"),
    *("batches", "batch_source", "prior_links"),
    *("rmse", "row_mean_rmse", "sample_rmse", "sample_row_mean_rmse"),
)


class CurrentCohort(NamedTuple):
    layers: Mapping[str, Layer]
    masks: Mapping[str, LayerMask]
    design_rows: Mapping[str, pd.DataFrame]  # empty without a design
    settings: Mapping[str, object]


class UpdateResult(NamedTuple):
    update: Update
    layers: dict[str, xr.Dataset]  # This and ``model_group`` are empty if a refit is needed.
    model_group: xr.Dataset


def update_cohort(
    cohort: CurrentCohort, previous: SavedResult, config: ImputationConfig, runner: Runner
) -> UpdateResult:
    """Keep the columns of ``previous`` that are unchanged, and impute the others with its model."""
    declare_rounds([("changes", 2), ("columns", 1)] * len(cohort.layers) + [("auto", 2)])
    changes = compare_cohorts(cohort.layers, previous, runner)

    def request_refit(reason: str) -> UpdateResult:
        return UpdateResult(replace(changes.update, refit_reason=reason), {}, xr.Dataset())

    if config.method != "auto":
        return request_refit(f"the method {config.method} saves no model")
    if previous.model is None:
        return request_refit(NO_SAVED_MODEL)
    reason = compare_settings(previous.model.attrs, cohort.settings)
    if reason := reason or changes.update.refit_reason:
        return request_refit(reason)
    in_blocks = previous.model.attrs.get("in_blocks")
    model = BlockModel.from_result(previous) if in_blocks else decode_model(previous)
    if reason := _find_stale_fit(cohort, previous, changes, model):
        return request_refit(reason)
    plans = {
        name: plan_layer(name, layer, changes, previous, model)
        for name, layer in cohort.layers.items()
    }
    ids = {key for name, x in plans.items() for key in cohort.layers[name].sample_ids[x.columns]}
    if len(ids) * sum(len(x.values) for x in cohort.layers.values()) > MAX_NEW_CELLS:
        return request_refit(f"{len(ids):,} new samples exceed {MAX_NEW_CELLS:,} cells")
    with limit_blas_threads():
        updates = {
            name: LayerUpdate.from_plan(
                x, cohort.layers[name], cohort.masks[name], ids, previous.layers[name], runner
            )
            for name, x in plans.items()
        }
    imputed = _impute_samples(model, updates, config, runner) if ids else {}
    layers = {}
    for name, update in updates.items():
        new = _select_new_columns(update, imputed.get(name), config.draws)
        arguments = cohort.layers[name], cohort.masks[name], previous.layers[name]
        layers[name] = _merge_layer(update, new, *arguments, runner)
        layer = cohort.layers[name]
        is_gained = (update.plan.match.columns < 0) & layer.sample_ids.isin(changes.retained_ids)
        record = layers[name].attrs["update"]
        record["gained_samples"] = layer.samples[is_gained].tolist()
        record["refit_advice"] = describe_refit_need(record, layers[name]["drift"].values)
    group = previous.copy_model({n: (x.fitted_rows, x.fitted_columns) for n, x in plans.items()})
    return UpdateResult(changes.update, layers, group)


def _find_stale_fit(
    cohort: CurrentCohort,
    previous: SavedResult,
    changes: CohortChanges,
    model: CohortModel | BlockModel,
) -> str:
    """Return why the model depends on data that the cohort no longer has, or an empty string."""
    assert previous.model is not None
    modelled, digests = model.get_modelled_layers(), {}
    removed, changed = [], []
    for name, match in changes.matches.items():
        columns = match.find_columns(previous.get_fitted_indices(name)[1])
        samples = model.layers[name].samples
        removed += samples[columns < 0].tolist()
        if name in modelled:
            changed += samples[match.is_changed[columns] & modelled[name].mask.samples].tolist()
        if name in cohort.design_rows:
            digests[name] = compute_design_digest(cohort.design_rows[name].iloc[columns])
    if removed:
        names = format_names(list(dict.fromkeys(removed)), 3)
        return f"the saved model was fitted on removed samples ({names})"
    if changed:
        names = format_names(list(dict.fromkeys(changed)), 3)
        return f"the saved model was fitted on values that have changed (in {names})"
    no_design = compute_design_digest(pd.DataFrame())
    saved = previous.model.attrs[DESIGN_DIGESTS]
    if any(digests.get(x, no_design) != saved.get(x, no_design) for x in cohort.layers):
        return "the batches or covariates of the fitted samples changed"
    return "" if modelled else NO_SAVED_MODEL


def _impute_samples(
    model: CohortModel | BlockModel,
    updates: Mapping[str, LayerUpdate],
    config: ImputationConfig,
    runner: Runner,
) -> dict[str, xr.Dataset]:
    """Return each layer's result for the samples that could be imputed or filled."""
    usable = {name: x.samples.sample_ids[x.is_usable] for name, x in updates.items()}
    layers, absent = {}, {}
    for name, update in updates.items():
        ids = update.samples.sample_ids
        sources = [key for x in update.plan.sources for key in usable[x]]
        is_absent = update.is_sparse & update.is_new & ids.isin(sources) & config.fill_samples
        if (is_selected := update.is_usable | is_absent).any():
            layers[name], absent[name] = update.samples.select_samples(is_selected), ids[is_absent]
    # Otherwise the samples of successive updates would get the same random numbers.
    names = sorted(x for layer in layers.values() for x in layer.samples)
    options = NewSampleOptions(
        config.draws, zlib.crc32(repr(names).encode()), absent, is_update=True
    )
    return model.impute_new_layers(layers, runner, options) if layers else {}


def _select_new_columns(update: LayerUpdate, imputed: xr.Dataset | None, draws: int) -> xr.Dataset:
    """Return the cell variables of ``plan.columns``, for the fitted features, in current order."""
    samples, plan = update.samples.select_samples(update.is_new), update.plan
    result = create_result(samples.values, draws)
    if imputed is not None:
        indices = as_labels(imputed["sample_id"].values).get_indexer(samples.sample_ids)
        sources, targets = (
            as_indexer(indices[indices >= 0]),
            as_indexer(np.flatnonzero(indices >= 0)),
        )
        for key, variable in result.items():
            variable.values[..., targets] = imputed[key].values[..., sources]
        result.attrs = imputed.attrs
    # The model may take as missing a zero that the cohort has as a value.
    is_observed = ~np.isnan(samples.values)
    if imputed is not None and (result["mechanism"].values[is_observed]).any():
        for key, variable in create_result(samples.values, draws).items():
            np.copyto(result[key].values, variable.values, where=is_observed)
    result["imputed"] = CELL, find_imputed(samples.values, result)
    is_calibrated = imputed is None or imputed.encoding.get(IS_CALIBRATED)
    if plan.modelled and not is_calibrated and update.drift.excess_variance.any():
        excess = np.broadcast_to(update.drift.excess_variance, samples.values.shape)
        widen_intervals(result, samples, plan.modelled.scale, excess)
    return result.isel(feature=as_indexer(np.argsort(plan.fitted_rows)))


def _merge_layer(
    update: LayerUpdate,
    new: xr.Dataset,
    layer: Layer,
    mask: LayerMask,
    previous: xr.Dataset,
    runner: Runner,
) -> xr.Dataset:
    plan, drift, match = update.plan, update.drift, update.plan.match
    result = merge_cells(layer, previous, match, new, plan.columns, runner)
    merge_samples = partial(_merge_sample_variable, previous, match.columns, plan.columns)
    is_sparse, is_imputed = update.is_sparse[update.is_new], new["imputed"].values.any(axis=0)
    is_unimputed = (is_sparse & ~is_imputed) | (drift.states == Drift.OTHER_SCALE)
    was_filled = np.isin(previous["sample"].values, previous.attrs.get("filled_samples", []))
    is_filled = was_filled[match.columns]
    is_filled[plan.columns] = is_sparse & is_imputed
    result["drift_score"] = "sample", merge_samples("drift_score", drift.scores, np.nan)
    result["drift"] = "sample", merge_samples("drift", drift.states, Drift.NONE)
    is_fitted = match.rows >= 0
    if "weight" in previous:
        result.coords["source"] = previous["source"].values.astype(object)
        weights = np.where(is_fitted[:, None], previous["weight"].values[match.rows], np.nan)
        result["weight"] = ("feature", "source"), weights
    result.attrs = {k: x[k] for x in (new.attrs, previous.attrs) for k in _FIT_ATTRIBUTES if k in x}
    if is_filled.any():
        result.attrs["filled_samples"] = layer.samples[is_filled].tolist()
    is_modelled = is_fitted & ~previous["sparse_feature"].values[match.rows] & ~layer.excluded
    result.attrs["update"] = {
        "fitted_samples": int(plan.modelled.mask.samples.sum()) if plan.modelled else 0,
        "samples": int(mask.samples.sum()),
        "imputed_samples": len(plan.columns),
        "added_features": match.added_feature_count,
        "unmodelled_features": int((mask.features & ~is_modelled).sum()),
        "drifted": drift.is_drifted,
        "median_drift_score": _compute_median(drift.scores),
        "shared_residual": drift.shared_fraction,
    }
    is_sample_modelled = ~merge_samples("sparse_sample", is_unimputed, False)
    return label_result(layer, LayerMask(is_modelled, is_sample_modelled), result)


def _merge_sample_variable(
    previous: xr.Dataset,
    previous_columns: np.ndarray,
    new_columns: np.ndarray,
    name: str,
    new: np.ndarray,
    default: float,
) -> np.ndarray:
    merged = np.full(len(previous_columns), default, new.dtype)
    if name in previous:
        merged[:] = previous[name].values[previous_columns]
    merged[new_columns] = new
    return merged


def _compute_median(scores: np.ndarray) -> float | None:
    return None if np.isnan(scores).all() else float(np.nanmedian(scores))
