"""The features and samples of a layer that have enough values to be modelled."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...chunks import Array, read_rows
from ...execution import SERIAL, Runner
from ...schema import Layer
from .row_tasks import map_row_ranges


class LayerMask(NamedTuple):
    features: np.ndarray
    samples: np.ndarray

    @classmethod
    def from_layer(cls, layer: Layer, min_observed: int, runner: Runner = SERIAL) -> "LayerMask":
        """A sample needs two values and 1% of the features, unless there are very few features."""

        def count_values(
            features: np.ndarray, samples: np.ndarray | slice, min_count: int
        ) -> tuple[np.ndarray, np.ndarray]:
            count = partial(_count_values, layer.values, features, samples, min_count)
            masks, counts = zip(
                *map_row_ranges(runner, "masks", count, layer.values.shape), strict=True
            )
            return np.concatenate(masks), np.sum(counts, axis=0)

        features, counts = count_values(~layer.excluded, slice(None), min_observed)
        samples = counts >= min(max(2, features.sum() // 100), features.sum() // 2)
        if counts[~samples].any():
            features, _ = count_values(features, samples, 1)
        return cls(features, samples)

    @classmethod
    def from_samples(cls, layer: Layer, samples: np.ndarray) -> "LayerMask":
        return cls(np.ones(len(layer.values), bool), samples)

    def select_layer(
        self, layer: Layer, select_cells: Callable[[Array], Array] | None = None
    ) -> Layer:
        return layer.map_arrays(select_cells or self.select_cells)._replace(
            features=layer.features[self.features],
            samples=layer.samples[self.samples],
            sample_ids=layer.sample_ids[self.samples],
            excluded=layer.excluded[self.features],
            design=layer.design and layer.design.select_samples(self.samples),
        )

    def select_cells(self, array: Array) -> np.ndarray:
        cells = read_rows(array).compress(self.features, axis=0)
        return cells if self.samples.all() else cells.compress(self.samples, axis=1)


def _count_values(
    values: Array, features: np.ndarray, samples: np.ndarray | slice, min_count: int, rows: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of ``features`` with ``min_count`` values, and their count by sample."""
    observed = ~np.isnan(read_rows(values, rows))[:, samples]
    mask = features[rows] & (np.count_nonzero(observed, axis=1) >= min_count)
    return mask, np.count_nonzero(observed[mask], axis=0)
