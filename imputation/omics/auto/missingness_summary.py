"""The result's cell variables, and the attributes that describe a layer's missingness model."""

import numpy as np
import pandas as pd
import xarray as xr

from ...schema import Mechanism, SampleDesign
from ..preprocessing.scales import ScaleTransform
from .missingness.model import MissingnessModel
from .prediction import BATCH, DETECTION, DEVIATION, FEATURE_LIMIT

_CURVE_WIDTHS = 7  # from the midpoint to a probability of 0.001
_MIN_DETECTION_FRACTION = 0.25  # for ``gaps`` to be "low" or "high"


def classify_cells(columns: np.ndarray) -> np.ndarray:
    """Return the most probable ``Mechanism`` of each row of ``BlockPredictor.predict_rows``."""
    return Mechanism.RANDOM + _get_mechanism_probabilities(columns).argmax(axis=0)


def write_cells(
    result: xr.Dataset,
    indices: tuple[np.ndarray, np.ndarray],
    mask: np.ndarray,
    table: np.ndarray,
    predictions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Write into the missing cells of ``result``, and return their rows and ``predictions``.

    ``indices`` maps the rows and columns of ``mask`` to those of ``result``, or to -1.
    ``table`` is from ``restore_units``.
    """
    rows, columns = (x[y] for x, y in zip(indices, np.nonzero(mask), strict=True))
    arrays = {key: x.values for key, x in result.variables.items()}
    is_missing = np.isnan(arrays["value"][rows, columns]) & (columns >= 0)
    index, predictions = (rows[is_missing], columns[is_missing]), predictions[is_missing]
    for key, values in zip(("value", "lower", "upper"), table, strict=False):
        arrays[key][index] = values[is_missing]
    arrays["deviation"][index] = predictions[:, DEVIATION]
    arrays["mechanism"][index] = classify_cells(predictions)
    if "draws" in result:
        arrays["draws"][:, *index] = table[3:, is_missing]
    return index[0], predictions


def summarise_missingness(
    model: MissingnessModel,
    columns: np.ndarray,
    rows: np.ndarray,
    directions: np.ndarray,
    samples: pd.Index,
    design: SampleDesign | None,
    scale: ScaleTransform,
    values: np.ndarray,
) -> dict[str, object]:
    """Return the layer's attributes. ``values`` are on the modelling scale.

    ``columns``, ``rows`` and ``directions`` (1 if left-, -1 if right-censored) are by imputed cell.
    """
    fractions = _get_mechanism_probabilities(columns).mean(axis=1)
    side = "low" if directions @ columns[:, DETECTION] >= 0 else "high"
    first_cells = np.unique(rows, return_index=True)[1]
    attributes: dict[str, object] = {
        "gaps": side if fractions[1] > _MIN_DETECTION_FRACTION else "random",
        "mechanisms": dict(zip(("random", "detection", "batch"), fractions.tolist(), strict=True)),
        "feature_limit_fraction": float(columns[first_cells, FEATURE_LIMIT].mean()),
    }
    # A forced curve can lie far beyond the values, where it explains nothing.
    curve, sign = model.curve, model.direction
    if curve and curve.limits.max() + _CURVE_WIDTHS * curve.width > np.nanmin(sign * values):
        points = sign * (curve.limits.mean() + curve.width * np.array([-1, 0, 1]))
        start, limit, end = scale.to_report_scale(points).tolist()
        if end != start:  # Both ends of a curve beyond a bounded scale are equal.
            width, rate = (end - start) / 2, float(model.random_rates.mean())
            attributes["detection_curve"] = {"limit": limit, "width": width, "random_rate": rate}
    if (dropout := model.batch_dropout) and dropout.probability > 0.5:
        attributes["batches"] = [x.tolist() for x in samples.groupby(dropout.labels).values()]
        has_design = design is not None and design.batches is not None
        attributes["batch_source"] = "design" if has_design else "inferred"
    return attributes


def _get_mechanism_probabilities(columns: np.ndarray) -> np.ndarray:
    detection, batch = columns[:, DETECTION], columns[:, BATCH]
    return np.array([(1 - detection - batch).clip(0), detection, batch])
