"""A study's changes to a layer: at once if it is in memory, and otherwise lazily, by chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..chunks import is_chunked, map_row_chunks
from ..omics.preprocessing.masks import LayerMask
from ..omics.preprocessing.scales import ScaleTransform
from ..schema import Layer
from .masks import MASKS, RowMasker, fit_row_masker


def select_modelled(layer: Layer, mask: LayerMask) -> Layer:
    """Like ``mask.select_layer``, but Dask arrays stay lazy, with their chunk size."""

    def select_cells(array: Any) -> Any:
        if not is_chunked(array):
            return mask.select_cells(array)
        chunk_shape = array.chunksize[0], -1
        array = array if mask.samples.all() else array[:, np.flatnonzero(mask.samples)]
        array = array if mask.features.all() else array[np.flatnonzero(mask.features)]
        return array.rechunk(chunk_shape)

    return mask.select_layer(layer, select_cells)


@dataclass(frozen=True)
class LayerMasking:
    """The missingness pattern and the noise of one run, for one layer."""

    gaps: str
    fraction: float
    noise: float  # a standard deviation on ``scale``
    scale: ScaleTransform
    batches: np.ndarray | None

    def mask_values(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        options = {"batches": self.batches} if self.gaps == "batches" else {}
        sample_mask = partial(MASKS[self.gaps], fraction=self.fraction, **options)
        return self._apply_mask(values, lambda x: sample_mask(x, rng=rng), rng)

    def fit_masker(self, subsample: np.ndarray, seed: int) -> RowMasker:
        """Fit what all chunks share, such as a detection curve, to a subsample of the features."""
        scaled, rng = self.scale.transform(subsample), np.random.default_rng(seed)
        return fit_row_masker(self.gaps, scaled, self.fraction, rng, self.batches)

    def mask_chunks(self, values: Any, masker: RowMasker, seed: int) -> Any:
        """Each chunk has its own random stream, so every read of it gives the same cells."""
        return map_row_chunks(partial(self._mask_chunk, masker, seed), values, float)

    def _mask_chunk(
        self, masker: RowMasker, seed: int, chunk: np.ndarray, rows: slice
    ) -> np.ndarray:
        rng = np.random.default_rng([seed, 1 + rows.start])
        return self._apply_mask(chunk, lambda scaled: masker(scaled, rng=rng), rng)

    def _apply_mask(
        self,
        values: np.ndarray,
        sample_mask: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        mask = sample_mask(scaled := self.scale.transform(values))
        if self.noise:
            is_signed = np.fmin.reduce(values, axis=1)[:, None] < 0
            values = self.scale.inverse_transform(rng.normal(scaled, self.noise), is_signed)
        return np.where(mask, np.nan, values)
