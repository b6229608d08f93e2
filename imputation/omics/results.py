"""The labels and flags that every method's result has."""

import numpy as np
import xarray as xr

from ..schema import CELL, Layer
from .preprocessing.masks import LayerMask


def label_result(layer: Layer, mask: LayerMask, result: xr.Dataset | None) -> xr.Dataset:
    """Add the layer's labels, limits and flags to ``result``, which is None if it is unmodelled."""
    is_sparse = ~mask.samples
    flags: dict[str, tuple[object, np.ndarray]] = {}
    if result is None:
        imputed = np.zeros_like(layer.values, dtype=bool)
        result = xr.Dataset({"value": (CELL, layer.values), "imputed": (CELL, imputed)})
    elif "imputed" not in result:
        flags["imputed"] = CELL, (imputed := find_imputed(layer.values, result))
        is_sparse &= ~imputed.any(axis=0)
    elif "sparse_sample" in result:  # from blocks, whose ``imputed`` is lazy
        is_sparse &= result["sparse_sample"].values
    coords = {
        "feature": layer.features,
        "sample": layer.samples,
        "sample_id": ("sample", layer.sample_ids.to_numpy()),
        "excluded": ("feature", layer.excluded),
        **{name: (CELL, limits) for name, limits in layer.get_limits().items()},
    }
    flags |= {
        "sparse_feature": ("feature", ~mask.features & ~layer.excluded),
        "sparse_sample": ("sample", is_sparse),
    }
    return xr.Dataset({**result.variables, **flags}, coords, result.attrs)


def find_imputed(observed: np.ndarray, result: xr.Dataset) -> np.ndarray:
    return np.isnan(observed) & ~np.isnan(result.variables["value"].values)
