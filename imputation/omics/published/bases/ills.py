"""Iterated local least squares (Cai, Heydari and Lin 2006).

A feature's neighbours lie within a ratio of its mean distance to all features. Each pass selects
and regresses on them in the layer as the previous pass imputed it.
"""

from dataclasses import replace

import numpy as np

from ....extension import BaseInput
from ...row_statistics import find_incomplete_rows, split_rows
from .local import correlate_targets, regress_on_neighbours, regress_on_selected

_PASS_COUNT = 3
_MAX_NEIGHBOURS = 200
_RIDGE = 0.3  # Without it, the fit is unstable when the neighbour count nears the sample count.


def list_parameters(sample_count: int) -> list[float]:
    return [step / 20 for step in range(2, 21)]


def fit(data: BaseInput) -> np.ndarray:
    """Return the estimates of the missing values after all passes but the last."""
    data = replace(data, subsets=np.ones((1, len(data.values)), bool))
    for _ in range(_PASS_COUNT - 1):
        imputed = data.initial_values.copy()
        for rows in split_rows(find_incomplete_rows(data.values)):
            imputed[rows] = predict(replace(data, rows=rows))[0]
        data = replace(data, initial_values=imputed)
    return data.initial_values[np.isnan(data.values)]


def predict(data: BaseInput) -> np.ndarray:
    if len(data.state):
        data = replace(data, initial_values=data.values.copy())
        data.initial_values[np.isnan(data.values)] = data.state
    predictors, correlations = correlate_targets(data)
    threshold = _compute_min_correlation(correlations, data.parameter)
    counts = np.count_nonzero(correlations >= threshold, axis=1).clip(1, _MAX_NEIGHBOURS)
    return regress_on_neighbours(data, predictors, correlations, counts, _RIDGE, threshold)


def predict_cross_layer(targets: np.ndarray, predictors: np.ndarray, ratio: float) -> np.ndarray:
    correlations = np.einsum("ts,tps->tp", np.nan_to_num(targets), predictors)
    is_selected = correlations >= _compute_min_correlation(correlations, ratio)
    return regress_on_selected(targets, predictors, is_selected, _RIDGE)


def _compute_min_correlation(correlations: np.ndarray, ratio: float) -> np.ndarray:
    """Return r at ``ratio`` times the mean distance. Standardised rows are sqrt(2 - 2r) apart."""
    distances = np.abs(1 - correlations)
    return 1 - (ratio * np.sqrt(distances, out=distances).mean(axis=1, keepdims=True)) ** 2
