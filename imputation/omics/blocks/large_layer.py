"""A large layer as its tasks read it, and the subsample that determines its global parameters."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...chunks import Array, read_rows
from ...execution import Runner
from ...schema import Layer, as_labels
from ..preprocessing.masks import LayerMask
from ..preprocessing.row_tasks import map_row_ranges

_SUBSAMPLE_CELLS, _MIN_SUBSAMPLE_ROWS = 500_000, 200


class LargeLayer(NamedTuple):
    layer: Layer  # without feature names, which every task would otherwise be sent
    feature_indices: np.ndarray  # of the modelled features
    sample_mask: np.ndarray

    @classmethod
    def from_layer(cls, layer: Layer, mask: LayerMask) -> "LargeLayer":
        unlabelled = layer._replace(features=as_labels([]), excluded=np.empty(0, bool))
        return cls(unlabelled, np.flatnonzero(mask.features), mask.samples)

    @property
    def sample_ids(self) -> pd.Index:
        return self.layer.sample_ids[self.sample_mask]

    def read_layer(self, rows: slice) -> Layer:
        """Load a range of the modelled features, with all samples."""
        return self.layer.select_rows(self.feature_indices[rows])

    def read_values(self, rows: slice, array: Array | None = None) -> np.ndarray:
        """Load the modelled cells of the values, or of another ``array`` of their shape."""
        values = read_rows(
            self.layer.values if array is None else array, self.feature_indices[rows]
        )
        return values if self.sample_mask.all() else values.compress(self.sample_mask, axis=1)


class _RangeSubsample(NamedTuple):
    layer: Layer  # the evenly spaced features
    extremes: np.ndarray  # the negated minimum, the maximum and the largest fraction
    extreme_indices: np.ndarray  # of the features that have them


def select_subsample(large: LargeLayer, runner: Runner) -> Layer:
    """Select evenly spaced features, and those with the extremes and the largest fraction."""
    shape = len(large.feature_indices), len(large.sample_mask)
    stride = max(1, shape[0] // max(_MIN_SUBSAMPLE_ROWS, _SUBSAMPLE_CELLS // shape[1]))
    parts = map_row_ranges(runner, "subsample", partial(_subsample_range, large, stride), shape)
    best = np.argmax([x.extremes for x in parts], axis=0)
    extreme_indices = np.unique([parts[n].extreme_indices[k] for k, n in enumerate(best)])
    keys = [extreme_indices[k : k + 1] for k in range(len(extreme_indices))]
    extreme_rows = runner.map_transient("subsample", large.layer.select_rows, keys)
    layers = [*(x.layer for x in parts), *extreme_rows]
    indices, rows = np.unique(np.concatenate([x.features for x in layers]), return_index=True)
    names = "values", *large.layer.get_limits()
    arrays: dict[str, Any] = {
        name: np.vstack([getattr(x, name) for x in layers])[rows] for name in names
    }
    labels = {"features": pd.Index(indices), "excluded": np.zeros(len(indices), bool)}
    return large.layer._replace(**arrays, **labels)


def _subsample_range(large: LargeLayer, stride: int, rows: slice) -> _RangeSubsample:
    layer = large.read_layer(rows)
    values = layer.values if large.sample_mask.all() else layer.values[:, large.sample_mask]
    fraction = np.fmax.reduce(values - np.floor(values), axis=1)
    statistics = np.array([-np.fmin.reduce(values, 1), np.fmax.reduce(values, 1), fraction])
    indices, selected = (
        large.feature_indices[rows],
        np.arange(-rows.start % stride, len(values), stride),
    )
    no_labels = as_labels([])  # Each part would otherwise return the sample names.
    subsample = layer.select_rows(selected)._replace(
        features=pd.Index(indices[selected]), samples=no_labels, sample_ids=no_labels, design=None
    )
    return _RangeSubsample(subsample, statistics.max(axis=1), indices[statistics.argmax(axis=1)])
