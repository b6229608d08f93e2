"""Comparison of a matrix with the observed distances of a previous result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import make_type_error
from ...pair_schema import PAIR_VARIABLES
from ...update import FIT_SETTINGS, Update, compare_settings
from .components import iter_slices
from .graph import Pairs, encode_pairs, find_keys

_PLACED_COUNT = "placed_count"  # a result's attribute: the taxa placed since the last full fit
_BATCH_ROWS = 1024


class Reuse(NamedTuple):
    previous: xr.Dataset
    sources: np.ndarray  # each taxon's index in ``previous``; -1 if it is to be placed

    def select_groups(self, group: np.ndarray) -> "Reuse":
        """Previous groups that are now connected had no common tree, so only the largest stays."""
        retained = np.flatnonzero(self.sources >= 0)
        old_group = self.previous["group"].values[self.sources[retained]]
        labels, counts = np.unique([group[retained], old_group], axis=1, return_counts=True)
        best = labels[:, np.argsort(-counts, kind="stable")]
        groups, first = np.unique(best[0], return_index=True)
        sources = self.sources.copy()
        sources[retained[best[1, first][groups.searchsorted(group[retained])] != old_group]] = -1
        return self._replace(sources=sources)

    def list_targets(self) -> np.ndarray:
        """Return each previous taxon's current index, or -1 if it was removed or is placed."""
        targets, retained = np.full(self.previous.sizes["taxon"], -1), self.sources >= 0
        targets[self.sources[retained]] = np.flatnonzero(retained)
        return targets


def get_previous_distances(previous: xr.Dataset | xr.DataTree) -> xr.Dataset:
    """``previous`` is a result, a store, or a store's group ``distances``."""
    result = previous
    if isinstance(result, xr.DataTree):
        result = result.children.get("distances", result).to_dataset()
    if not isinstance(result, xr.Dataset) or "unplaced" not in result:
        raise make_type_error(previous, "previous as an earlier result of distances, or its store")
    return result


def plan_update(
    observed: xr.Dataset, settings: Mapping[str, object], previous: xr.Dataset | xr.DataTree | None
) -> tuple[Reuse | None, dict[str, object]]:
    """Return what can be reused, and the new result's attributes.

    ``observed`` has the listed pairs, or ``distance`` and ``reason``.
    """
    settings = {**settings, **{name: observed.attrs.get(name) for name in ("units", "cutoff")}}
    attrs: dict[str, object] = {FIT_SETTINGS: settings}
    if previous is None:
        return None, attrs
    previous, taxa = get_previous_distances(previous), observed.indexes["taxon"]
    sources = previous.indexes["taxon"].get_indexer(taxa)
    changed, reason = np.empty(0, int), compare_settings(previous.attrs, settings)
    if "coverage" in previous:
        reason = (
            "the previous input was not a distance matrix"
            if FIT_SETTINGS in previous.attrs
            else reason
        )
    else:
        changed = _find_changed_taxa(observed, Reuse(previous, sources))
    if not reason and settings["method"] != "auto":
        reason = f"the method {settings['method']} has no saved model"
    reason, record = record_update(previous, taxa, changed, reason, "taxa")
    sources[changed] = -1
    return None if reason else Reuse(previous, sources), attrs | record


def record_update(
    previous: xr.Dataset, taxa: pd.Index, changed: np.ndarray, reason: str, plural: str
) -> tuple[str, dict[str, object]]:
    """Return the refit reason, which is ``reason`` if that is set, and the result's attributes.

    The calibration dates from the last full fit. Refitting at each doubling keeps it current.
    """
    update = Update.from_names(previous.indexes["taxon"], taxa, taxa[changed], reason)
    new_count = len(update.added) + len(changed)
    placed_count = previous.attrs.get(_PLACED_COUNT, 0) + new_count
    if not reason and new_count and 2 * placed_count > len(taxa):
        reason = f"most {plural} were added or changed since the last full fit"
    attribute = replace(update, refit_reason=reason).to_attribute()
    return reason, {"update": attribute, _PLACED_COUNT: 0 if reason else placed_count}


def is_reused(result: xr.Dataset) -> bool:
    update = Update.from_attributes(result.attrs)
    return update is not None and not update.refit_reason


def list_placed_taxa(result: xr.Dataset) -> pd.Index:
    """Return the taxa whose positions in a previous tree are not valid for ``result``."""
    update = Update.from_attributes(result.attrs) or Update()
    return pd.Index([*update.added, *update.changed], dtype=object)


def _find_changed_taxa(observed: xr.Dataset, reuse: Reuse) -> np.ndarray:
    """Attribute each differing pair to the taxon with more of them, or to both in a tie.

    So a resequenced taxon is one change, although every other taxon has a pair with it.
    """
    old = _list_observed_pairs(reuse.previous, reuse.list_targets())
    indices = np.where(reuse.sources >= 0, np.arange(len(reuse.sources)), -1)
    new = _list_observed_pairs(observed, indices)
    if all(map(np.array_equal, old, new)):
        return np.empty(0, int)
    found, matches = find_keys(encode_pairs(*new[:2]), old.first, old.second)
    is_old, is_new = np.ones(len(old.first), bool), np.ones(len(new.first), bool)
    is_old[found], is_new[matches] = old.distance[found] != new.distance[matches], False
    ends = np.hstack([old.select_pairs(is_old)[:2], new.select_pairs(is_new)[:2]])
    counts = np.bincount(ends.ravel(), minlength=len(indices))[ends]
    return np.unique(ends[counts >= counts[::-1]])


def _list_observed_pairs(result: xr.Dataset, indices: np.ndarray) -> Pairs:
    """Give each taxon its one of ``indices``, and omit those with -1. The order is unchanged."""
    if "pair_distance" in result:
        pairs = Pairs(*(result[name].values for name in PAIR_VARIABLES[:3]))
    else:
        batches = []
        for rows in iter_slices(len(indices), _BATCH_ROWS):
            tile = rows, slice(rows.stop)
            is_observed = np.tril(result["reason"].variable[tile].values == 0, rows.start - 1)
            first, second = np.array(np.nonzero(is_observed), np.int32)
            distance = result["distance"].variable[tile].values[is_observed]
            batches.append((first + rows.start, second, distance))
        pairs = Pairs(*map(np.concatenate, zip(*batches, strict=True)))
    first, second = (indices.astype(np.int32)[x] for x in pairs[:2])
    is_retained = (first >= 0) & (second >= 0) & ~np.isnan(pairs.distance)
    return Pairs(first, second, pairs.distance).select_pairs(is_retained)
