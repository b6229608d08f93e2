"""Comparison of a cohort with the observed values of a previous result."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...chunks import as_indexer, read_rows
from ...errors import format_names
from ...execution import Runner
from ...schema import LIMIT_NAMES, Layer
from ...update import Update
from ..auto.saved_model import SavedResult
from ..preprocessing.row_tasks import map_row_ranges


class LayerMatch(NamedTuple):
    rows: np.ndarray  # each feature's row in the previous layer, or -1 if it was not in the fit
    columns: np.ndarray  # each sample's column in it, or -1
    is_changed: np.ndarray  # by sample: an observed value, a missing cell or a limit differs
    added_feature_count: int  # since the previous result

    def find_rows(self, previous_rows: np.ndarray) -> np.ndarray:
        return _find_indices(self.rows, previous_rows)

    def find_columns(self, previous_columns: np.ndarray) -> np.ndarray:
        """Return the current column of each of ``previous_columns``, or -1."""
        return _find_indices(self.columns, previous_columns)


class CohortChanges(NamedTuple):
    matches: dict[str, LayerMatch]  # of the layers that both cohorts have
    update: Update  # Its ``refit_reason`` is only for a change of layers, features or matching.
    retained_ids: set[str]  # of the samples that the previous result has
    changed_ids: set[str]  # of the samples in ``update.changed``


def compare_cohorts(
    layers: Mapping[str, Layer], saved: SavedResult, runner: Runner
) -> CohortChanges:
    """Samples are matched by name within each layer, since a sheet's ids are row numbers.

    Features that were added since the fit are not compared: no imputed value depends on them.
    """
    previous = saved.layers
    matches = {
        name: _match_layer(layer, previous[name], saved.get_fitted_indices(name)[0], runner)
        for name, layer in layers.items()
        if name in previous
    }
    id_pairs, changed_ids, dropped_ids = set(), set(), set()
    for name, match in matches.items():
        ids, previous_ids = layers[name].sample_ids, previous[name]["sample_id"].values
        is_retained = match.columns >= 0
        id_pairs |= set(
            zip(previous_ids[match.columns[is_retained]], ids[is_retained], strict=True)
        )
        changed_ids |= set(ids[match.is_changed])
        dropped_ids |= set(np.delete(previous_ids, match.columns[is_retained]))
    changed_ids |= {new for old, new in id_pairs if old in dropped_ids}
    retained_previous, kept = ({pair[k] for pair in id_pairs} for k in (0, 1))
    names: dict[str, str] = {}
    previous_names: dict[str, str] = {}
    for layer in reversed(list(layers.values())):  # The first layer's name for a sample prevails.
        names |= zip(layer.sample_ids, layer.samples, strict=True)
    for group in reversed(list(previous.values())):
        previous_names |= zip(group["sample_id"].values, group["sample"].values, strict=True)
    reason = _describe_layout_change(layers, saved, matches)
    if not reason and len(id_pairs) > min(len(kept), len(retained_previous)):
        reason = "the matching of samples across layers changed"
    update = Update(
        added=[x for key, x in names.items() if key not in kept],
        removed=[x for key, x in previous_names.items() if key not in retained_previous],
        changed=[x for key, x in names.items() if key in changed_ids],
        refit_reason=reason,
    )
    return CohortChanges(matches, update, kept, changed_ids)


def read_cells(variable: xr.Variable, rows: np.ndarray) -> np.ndarray:
    """Load ``rows``, in any order, of a variable whose last two dimensions are ``CELL``."""
    selection = variable[..., as_indexer(rows), :]
    return selection.compute(scheduler="synchronous").values


def _match_layer(
    layer: Layer, previous: xr.Dataset, fitted_rows: np.ndarray, runner: Runner
) -> LayerMatch:
    rows = _match_labels(layer.features, previous.indexes["feature"])
    added_feature_count = int(np.count_nonzero(rows < 0))
    rows = np.where(np.isin(rows, fitted_rows), rows, -1)
    columns = _match_labels(layer.samples, previous.indexes["sample"])
    names = "value", "imputed", *LIMIT_NAMES
    variables = {x: previous.variables[x] for x in names if x in previous.variables}
    unlabelled = layer._replace(features=layer.features[:0])
    compare = partial(_find_changed_samples, unlabelled, variables, rows, columns)
    is_changed = np.zeros(len(columns), bool)
    is_changed[columns >= 0] = np.any(
        map_row_ranges(runner, "changes", compare, layer.values.shape), axis=0
    )
    return LayerMatch(rows, columns, is_changed, added_feature_count)


def _match_labels(labels: pd.Index, previous: pd.Index) -> np.ndarray:
    """The nth occurrence of a repeated name matches its nth occurrence in ``previous``."""
    if labels.equals(previous):
        return np.arange(len(labels))
    if labels.has_duplicates or previous.has_duplicates:
        labels, previous = (
            pd.MultiIndex.from_arrays([x, x.to_series().groupby(x.values).cumcount().values])
            for x in (labels, previous)
        )
    return previous.get_indexer(labels)


def _find_indices(indices: np.ndarray, queries: np.ndarray) -> np.ndarray:
    positions = np.full(max(indices.max(), queries.max(initial=0)) + 2, -1)
    positions[indices] = np.arange(len(indices))
    return positions[queries]


def _find_changed_samples(
    layer: Layer,
    previous: Mapping[str, xr.Variable],
    previous_rows: np.ndarray,
    previous_columns: np.ndarray,
    rows: slice,
) -> np.ndarray:
    """Compare the cells of ``rows`` that both layers have. Return a mask of the kept samples."""
    retained_rows, kept = (
        np.flatnonzero(previous_rows[rows] >= 0),
        np.flatnonzero(previous_columns >= 0),
    )

    def read_previous(name: str) -> np.ndarray:
        cells = read_cells(previous[name], previous_rows[rows][retained_rows])
        return cells[:, as_indexer(previous_columns[kept])]

    is_changed = np.zeros(len(kept), bool)
    for name, array in {
        "value": layer.values,
        **{x: getattr(layer, x) for x in LIMIT_NAMES},
    }.items():
        if not len(retained_rows) or (array is None and name not in previous):
            continue
        old = read_previous(name) if name in previous else np.nan
        new: np.ndarray | float = np.nan
        if array is not None:
            new = read_rows(array, rows)[as_indexer(retained_rows)][:, as_indexer(kept)]
        was_missing = np.isnan(old) | (name == "value" and read_previous("imputed"))
        is_changed |= ((was_missing != np.isnan(new)) | ((old != new) & ~was_missing)).any(axis=0)
    return is_changed


def _describe_layout_change(
    layers: Mapping[str, Layer], saved: SavedResult, matches: Mapping[str, LayerMatch]
) -> str:
    previous = saved.layers
    clauses = [f"the layer {x} was added" for x in layers if x not in previous]
    clauses += [f"the layer {x} was removed" for x in previous if x not in layers]
    for name, match in matches.items():
        features, is_retained = layers[name].features, match.rows >= 0
        is_flipped = layers[name].excluded != previous[name]["excluded"].values[match.rows]
        lost_rows = np.setdiff1d(saved.get_fitted_indices(name)[0], match.rows)
        groups = {
            "lost features": previous[name].indexes["feature"][lost_rows],
            "has features whose exclusion changed": features[is_flipped & is_retained],
        }
        clauses += [f"{name} {k} ({format_names(x, 3)})" for k, x in groups.items() if len(x)]
    return ", and ".join(clauses)
