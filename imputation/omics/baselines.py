"""The conventional fills for values below detection: a down-shifted normal and half the minimum.

Both work on row chunks, so a layer in memory and a Dask array give the same result.
"""

import zlib
from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtri

from ..chunks import Array, RowFunction, map_row_chunks, read_rows
from ..errors import prefix_errors
from ..execution import Runner
from ..registry import DOWNSHIFT_DISTANCE, DOWNSHIFT_WIDTH
from ..schema import CELL, Layer
from .blocks.large_layer import LargeLayer, select_subsample
from .config import ImputationConfig
from .preprocessing.masks import LayerMask
from .preprocessing.row_tasks import map_row_ranges
from .preprocessing.scales import ScaleTransform


def impute_baseline(
    layers: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    config: ImputationConfig,
    runner: Runner,
) -> dict[str, xr.Dataset]:
    """Return each modelled layer's ``value`` and ``imputed``, lazily for a Dask array."""
    results = {}
    for name, mask in masks.items():
        layer = layers[name]
        with prefix_errors(name):
            scale = _fit_scale(layer, mask, config.scale.get(name), runner)
        fill: RowFunction = partial(_compute_half_minima, scale.name)
        if config.method == "downshift":
            # Seeding by name makes the result independent of the order of the layers.
            seed = [config.seed, zlib.crc32(name.encode())]
            fill = partial(_draw_chunk, scale, *_compute_sample_moments(layer, scale, runner), seed)
        values = map_row_chunks(partial(_fill_chunk, fill, mask), layer.values, float)
        imputed = map_row_chunks(partial(_find_fillable, mask), layer.values, bool)
        variables = {"value": (CELL, values), "imputed": (CELL, imputed)}
        results[name] = xr.Dataset(variables, attrs=scale.get_attributes())
    return results


def downshift_scores(scores: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Map standard normal ``scores`` to the down-shifted normal of each column."""
    return mean + (DOWNSHIFT_WIDTH * scores - DOWNSHIFT_DISTANCE) * deviation


def _fit_scale(layer: Layer, mask: LayerMask, name: str | None, runner: Runner) -> ScaleTransform:
    """Here ``linear`` means log2 already, so a fill may be negative."""
    values = select_subsample(LargeLayer.from_layer(layer, mask), runner).values
    scale = ScaleTransform.from_values(values, name)
    if not name:
        scale = scale.as_abundance_scale(values)
    return scale._replace(lower_bound=-np.inf) if scale.name == "linear" else scale


def _compute_sample_moments(
    layer: Layer, scale: ScaleTransform, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's mean and standard deviation, over all features but the excluded."""

    def sum_powers(centre: np.ndarray | float) -> np.ndarray:
        function = partial(_sum_powers, layer.values, layer.excluded, scale, centre)
        return np.sum(map_row_ranges(runner, "moments", function, layer.values.shape), axis=0)

    count, total, _ = sum_powers(0.0)
    # In a layer of one feature, a sample with no value is imputed too: it takes the layer's mean.
    mean = np.where(count, total / count.clip(1), total.sum() / count.sum())
    return mean, np.sqrt(sum_powers(mean)[2] / (count - 1).clip(1))


def _sum_powers(
    values: Array,
    excluded: np.ndarray,
    scale: ScaleTransform,
    centre: np.ndarray | float,
    rows: slice,
) -> np.ndarray:
    """Return each sample's count, sum and sum of squares of the differences from ``centre``."""
    x = scale.transform(read_rows(values, rows)[~excluded[rows]]) - centre
    return np.array([(~np.isnan(x)).sum(axis=0), np.nansum(x, axis=0), np.nansum(x**2, axis=0)])


def _draw_chunk(
    scale: ScaleTransform,
    mean: np.ndarray,
    deviation: np.ndarray,
    seed: list[int],
    chunk: np.ndarray,
    rows: slice,
) -> np.ndarray:
    # Each cell takes the stream's number at its flat index, whatever the chunk boundaries.
    rng = np.random.Generator(np.random.PCG64(seed).advance(int(rows.start) * chunk.shape[1]))
    draws = downshift_scores(ndtri(rng.random(chunk.shape)), mean, deviation)
    return scale.inverse_transform(draws, np.zeros((), bool))


def _compute_half_minima(scale_name: str, chunk: np.ndarray, rows: slice) -> np.ndarray:
    minimum = np.fmin.reduce(chunk, axis=1, keepdims=True)
    if scale_name == "linear":
        return minimum - 1
    if scale_name == "discrete":
        return minimum
    # Half of a negative minimum would exceed it.
    return np.minimum(minimum, minimum // 2 if scale_name == "counts" else minimum / 2)


def _find_fillable(mask: LayerMask, chunk: np.ndarray, rows: slice) -> np.ndarray:
    return np.isnan(chunk) & mask.features[rows, None] & mask.samples


def _fill_chunk(fill: RowFunction, mask: LayerMask, chunk: np.ndarray, rows: slice) -> np.ndarray:
    return np.where(_find_fillable(mask, chunk, rows), fill(chunk, rows), chunk)
