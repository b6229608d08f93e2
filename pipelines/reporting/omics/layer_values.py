"""A layer's values for quality control and figures: downsampled, and on the report scale."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ....imputation import chunks
from ....imputation.omics.preprocessing.scales import ScaleTransform

_RANGE_COUNT = 16


class LayerValues(NamedTuple):
    values: np.ndarray  # features x samples
    observed: np.ndarray  # ``values`` with NaN for the imputed ones
    imputed: np.ndarray
    scale_name: str

    @property
    def is_log2(self) -> bool:
        return self.scale_name in ("log", "counts")

    @property
    def unit(self) -> str:
        return "log2 value" if self.is_log2 else "value"


def read_layer_values(layer: xr.Dataset) -> LayerValues | None:
    """Return None if no value is observed. Flagged features are omitted.

    A layer without the variable ``imputed`` has only observed values.
    """
    rows = np.flatnonzero(~layer["excluded"].values)
    if not len(rows):
        return None
    max_count = max(_RANGE_COUNT, chunks.CHUNK_CELLS // layer.sizes["sample"])
    ranges = [rows]
    if len(rows) > max_count:  # A constant stride would read every chunk.
        ranges = [x[: max_count // _RANGE_COUNT] for x in np.array_split(rows, _RANGE_COUNT)]
    values = _read_ranges(layer["value"].data, ranges)
    imputed = np.zeros(values.shape, bool)
    if "imputed" in layer:
        imputed = _read_ranges(layer["imputed"].data, ranges)
    if (imputed | np.isnan(values)).all():
        return None
    scale = ScaleTransform.from_attributes(layer.attrs)
    if "scale" not in layer.attrs:
        scale = ScaleTransform.from_values(np.where(imputed, np.nan, values))
    values = scale.to_report_scale(scale.transform(values))
    return LayerValues(values, np.where(imputed, np.nan, values), imputed, scale.name)


def _read_ranges(array: chunks.Array, ranges: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([chunks.read_rows(array, rows) for rows in ranges])
