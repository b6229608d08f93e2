"""Alignment of new samples to a fitted layer, and checks of their values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...errors import InputError, format_names
from ...schema import CELL, Layer, SampleDesign
from ..preprocessing.masks import LayerMask
from ..preprocessing.scales import ScaleTransform

# New values this many standard deviations from their features' means are in other units.
MAX_MEDIAN_Z, _MIN_CHECKED_COUNT = 3, 100
IS_CALIBRATED = "is_calibrated"  # in a result's encoding: the intervals allow for drift already


class ModelledLayer(NamedTuple):
    mask: LayerMask  # of the fitted layer
    scale: ScaleTransform
    sources: Sequence[str]  # the other layers that have predictors


class NewSampleOptions(NamedTuple):
    draws: int = 0
    seed: int = 0  # of the draws, together with the model's
    absent: Mapping[str, pd.Index] = {}  # by layer, the ids to predict from the other layers alone
    # An update tests the units itself, and allows for its samples' batches and missing predictors.
    is_update: bool = False


DEFAULT_OPTIONS = NewSampleOptions()


def match_features(fitted: pd.Index, layer: Layer) -> np.ndarray:
    """Return each fitted feature's row in ``layer``, or -1. A repeated name needs equal order."""
    rows = np.arange(len(layer.features))
    if not fitted.equals(layer.features):
        unique_rows = pd.Series(rows, layer.features)[~layer.features.duplicated(keep=False)]
        rows = unique_rows.reindex(fitted, fill_value=-1).to_numpy()
        rows = np.where(fitted.duplicated(keep=False), -1, rows)
    if len(layer.features) and (rows < 0).all():
        raise InputError(
            f"no feature is in the model: got {format_names(layer.features, 2)}; expected names "
            f"such as {format_names(fitted, 2)} in the rows"
        )
    return np.where(np.append(layer.excluded, True)[rows], -1, rows)


def align_layer(layer: Layer, rows: np.ndarray, columns: np.ndarray) -> Layer:
    """Select ``rows`` and ``columns``, with NaN for -1, and label the samples by integers."""
    aligned = layer.map_arrays(
        lambda array: np.pad(array, (0, 1), constant_values=np.nan)[np.ix_(rows, columns)]
    )
    design = None
    if layer.design and (batches := layer.design.batches) is not None:
        design = SampleDesign(np.append(batches, -1)[columns], np.empty((0, len(columns))))
    return aligned._replace(sample_ids=pd.RangeIndex(len(columns)), design=design)


def check_units(standardised: np.ndarray) -> None:
    z = np.abs(standardised[~np.isnan(standardised)])
    if len(z) >= _MIN_CHECKED_COUNT and (median := np.median(z)) > MAX_MEDIAN_Z:
        raise InputError(
            f"the values are a median of {median:.0f} standard deviations from the fitted ones; "
            "use the same units, transformation and normalisation as in the fit"
        )


def create_result(values: np.ndarray, draws: int) -> xr.Dataset:
    arrays = {key: np.full(values.shape, np.nan) for key in ("lower", "upper", "deviation")}
    arrays = {"value": values.copy(), **arrays, "mechanism": np.zeros(values.shape, np.int8)}
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]]
    variables = {key: (CELL, x) for key, x in arrays.items()}
    if draws:
        variables["draws"] = ("draw", *CELL), np.repeat(values[None], draws, axis=0)
    return xr.Dataset(variables)
