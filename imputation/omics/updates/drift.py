"""Tests of whether new samples come from the population that a model was fitted on.

Each sample is approximated by a ridge-penalised affine combination of the fitted samples. The
fitted samples' leave-one-out residuals are the reference for the new samples' residuals.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc, stdtrit

from ..auto.new_samples import MAX_MEDIAN_Z
from ..auto.standardisation import StandardisedLayer
from ..row_statistics import count_observed

MAX_FEATURES, MAX_FITTED_SAMPLES = 2_000, 500  # that the tests use
_MIN_VALUE_COUNT, _MIN_FITTED_SAMPLES = 10, 5
_RIDGE, _CONSTANT_VARIANCE = 0.5, 1e4  # relative to a feature's variance
_MAX_RESIDUAL = 6  # One outlying value does not make an outlying sample.
_SIGNIFICANCE = 0.001
# A drifted sample's residual exceeds this ratio to the median, and this quantile, of the reference.
_MIN_SAMPLE_SCORE, _SAMPLE_QUANTILE, _FALSE_ALARM_RATE = 1.5, 0.99, 0.03
# The smallest changes of a layer that count: its median score, and the shared residual variance.
_MIN_LAYER_SCORE, _MIN_SHARED_FRACTION = 1.25, 0.1
_PERMUTATION_COUNT, _MAX_GROUP_SIZE = 100, 16
MAX_GROWTH = 1.5  # of a layer's sample count; beyond it the error nears 1.05 times a refit's


class Drift(IntEnum):
    """A layer's variable ``drift``."""

    NONE = 0  # or not tested, if ``drift_score`` is NaN
    DRIFTED = 1  # imputed, with wider intervals
    OTHER_SCALE = 2  # not imputed
    DRIFTED_GROUP = 3  # as ``DRIFTED``, together with the other samples of its run


class LayerDrift(NamedTuple):
    """The arrays are by new sample."""

    scores: np.ndarray  # the RMS residual over the fitted samples' median; NaN if not tested
    states: np.ndarray  # ``Drift``
    excess_variance: np.ndarray  # to add to the predictions', on the modelling scale
    shared_fraction: float  # of the residual variance, which is common to the new samples
    is_drifted: bool  # the new samples as a group

    @classmethod
    def create_untested(cls, count: int) -> "LayerDrift":
        return cls(np.full(count, np.nan), np.zeros(count, np.int8), np.zeros(count), 0.0, False)


def measure_drift(fitted: np.ndarray, new: np.ndarray) -> LayerDrift:
    """Both arrays are features x samples, on the modelling scale."""
    scores, states, excess, *_ = untested = LayerDrift.create_untested(new.shape[1])
    counts = count_observed(fitted)
    rows = (counts >= min(fitted.shape[1] / 2, np.median(counts))) & (counts > 1)
    is_tested = count_observed(new[rows].T) >= _MIN_VALUE_COUNT
    fitted, new = fitted[rows], new[rows][:, is_tested]
    fitted = fitted[:, count_observed(fitted.T) > 0]
    if fitted.shape[1] < _MIN_FITTED_SAMPLES or not is_tested.any():
        return untested
    table = StandardisedLayer.from_values(fitted, pd.RangeIndex(fitted.shape[1]))
    fitted, new = ((x - table.centre) / table.scale for x in (fitted, new))
    model, residuals = _fit_reference(fitted, new)
    reference = model.compute_residuals()
    reference_squares, squares = (
        np.nanmean(x.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL) ** 2, axis=0) + 1e-6
        for x in (reference, residuals)
    )
    median = np.median(reference_squares)
    reference_scores, scores[is_tested] = (
        np.sqrt(x / median) for x in (reference_squares, squares)
    )
    is_outlier = scores[is_tested] > _compute_threshold(reference_scores)
    is_other_scale = is_outlier & (np.nanmedian(np.abs(new), axis=0) > MAX_MEDIAN_Z)
    is_retained = ~is_other_scale
    group = residuals[:, is_retained], reference_scores, scores[is_tested][is_retained]
    shared_fraction, is_drifted = _test_group(model, *group)
    outlier_count = np.count_nonzero(is_outlier & is_retained)
    is_drifted |= bdtrc(outlier_count - 1, is_retained.sum(), _FALSE_ALARM_RATE) < _SIGNIFICANCE
    state = Drift.DRIFTED_GROUP if is_drifted else is_outlier * Drift.DRIFTED
    states[is_tested] = np.where(is_other_scale, Drift.OTHER_SCALE, state)
    variance = np.nanmean((residuals * table.scale) ** 2, axis=0)
    variance -= np.nanmean((reference * table.scale) ** 2)
    excess[is_tested] = variance.clip(0) * (is_outlier | is_drifted)
    return LayerDrift(
        scores, states, excess, shared_fraction, bool(is_drifted or is_retained.mean() <= 0.5)
    )


def describe_refit_need(update: Mapping[str, Any], states: np.ndarray) -> list[str]:
    """Return the reasons why a refit would be better, from a layer's ``update`` and ``drift``."""
    reasons = ["samples since the fit have drifted"] * (Drift.DRIFTED_GROUP in states)
    if Drift.OTHER_SCALE in states:
        reasons.append("it would impute the samples on another scale, if their values are correct")
    if (count := update["samples"]) >= MAX_GROWTH * (fitted := update["fitted_samples"]) > 0:
        reasons.append(f"it has grown from {fitted:,} fitted samples to {count:,}")
    if count := update["unmodelled_features"]:
        reasons.append(f"it would impute {count:,} more of the features")
    return reasons


class _Reference(NamedTuple):
    """The fitted samples, in a form that gives their held-out residuals without a refit."""

    dual: np.ndarray  # their values, times ``precision``
    precision: np.ndarray
    missing: np.ndarray  # NaN where a value is missing, and otherwise 0

    def compute_residuals(self, group: np.ndarray | None = None) -> np.ndarray:
        """Hold out ``group`` together, or each sample alone."""
        if group is None:
            return self.dual / self.precision.diagonal() + self.missing
        inverse = np.linalg.inv(self.precision[np.ix_(group, group)])
        return self.dual[:, group] @ inverse + self.missing[:, group]


def _fit_reference(fitted: np.ndarray, new: np.ndarray) -> tuple[_Reference, np.ndarray]:
    """Also return the residuals of ``new``, which are NaN where it is."""
    x, y = np.nan_to_num(fitted), np.nan_to_num(new)
    # The constant makes the weights sum to 1, so a sample's part in the mean does not predict it.
    gram, cross = (x.T @ z / len(x) + _CONSTANT_VARIANCE for z in (x, y))
    ridge = _RIDGE * np.sqrt(x.shape[1] / len(x))
    precision = np.linalg.inv(gram + ridge * np.eye(len(gram)))
    return _Reference(x @ precision, precision, 0 * fitted), new - x @ (precision @ cross)


def _compute_threshold(reference_scores: np.ndarray) -> float:
    """Few fitted samples do not show the quantile, so a robust normal bound applies too."""
    logs = np.log(reference_scores)
    bound = np.exp(_get_critical_value(len(logs)) * 1.4826 * np.median(np.abs(logs)))
    return float(max(_MIN_SAMPLE_SCORE, np.quantile(reference_scores, _SAMPLE_QUANTILE), bound))


def _test_group(
    reference: _Reference, residuals: np.ndarray, reference_scores: np.ndarray, scores: np.ndarray
) -> tuple[float, bool]:
    """Return the mean correlation of the new residuals, and whether it or their size is unusual.

    The null distributions come from random groups of fitted samples, each held out as a whole.
    """
    if (size := min(len(scores), len(reference_scores) // 4, _MAX_GROUP_SIZE)) < 2:
        return 0.0, False
    rng = np.random.default_rng(0)
    groups = [rng.permutation(len(reference_scores))[:size] for _ in range(_PERMUTATION_COUNT)]
    null = np.array(
        [_summarise_group(reference.compute_residuals(x), reference_scores[x]) for x in groups]
    )
    bounds = null.mean(axis=0) + _get_critical_value(len(reference_scores)) * null.std(axis=0)
    statistics = _summarise_group(residuals, scores)
    bounds = np.maximum(bounds, (_MIN_SHARED_FRACTION, _MIN_LAYER_SCORE))
    return max(statistics[0], 0.0), bool((statistics > bounds).any())


def _get_critical_value(fitted_count: int) -> float:
    return float(stdtrit(fitted_count / 2, 1 - _SIGNIFICANCE))


def _summarise_group(residuals: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the mean cosine between the samples' residuals, and their median score."""
    residuals = np.where(np.isnan(residuals), 0, residuals).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    total = residuals @ (1 / (np.linalg.norm(residuals, axis=0) + 1e-9))
    pair_count = len(scores) * (len(scores) - 1)
    return float((total @ total - len(scores)) / pair_count), float(np.median(scores))
