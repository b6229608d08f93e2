"""Validation on masks drawn from the fitted mechanisms.

Random holdout cells are not representative of undetected values. So nearly complete features are
shifted to the abundance of incomplete ones, and masked by the same mechanism.
"""

from typing import NamedTuple

import numpy as np

from ..holdout import estimate_ratio
from .cells import MissingCells
from .mixture import Calibration, Component, Mixture
from .model import MissingnessModel

_MAX_MISSING_FRACTION = 0.03  # of a feature that counts as complete
_MAX_MASKED_FRACTION, _MAX_CELLS = 0.3, 30_000  # of the features, which also serve as predictors
_MIN_FEATURES = 10
_MAX_CENSORED_FRACTION = 0.5  # A complete feature is a poor model of a mostly censored one.
_MAX_SQUARED_Z = 25.0  # bounds the influence of an outlier


class ValidationMask(NamedTuple):
    rows: np.ndarray  # indices of the masked features
    offsets: np.ndarray  # to add to their values
    mask: np.ndarray  # rows x samples


def draw_validation_mask(
    model: MissingnessModel, cells: MissingCells, rng: np.random.Generator
) -> ValidationMask | None:
    """Return None if too few features are complete, or no value depends on detection."""
    if not model.depends_on_value:
        return None
    cells = cells.apply_direction(model.direction)
    feature_count, sample_count = cells.values.shape
    is_complete = cells.observed_count >= (1 - _MAX_MISSING_FRACTION) * sample_count
    is_complete &= cells.observed_mean > cells.observed_minimum
    count = min(int(_MAX_MASKED_FRACTION * feature_count), max(_MAX_CELLS // sample_count, 50))
    rows = np.sort(rng.permutation(np.flatnonzero(is_complete))[:count])
    if len(rows) < _MIN_FEATURES:
        return None
    evidence = model.compute_evidence(cells)
    if not len(incomplete := np.flatnonzero(cells.sum_by_feature(evidence.weights) > 0.5)):
        return None
    # Evenly spaced missing counts vary less from seed to seed than a random sample.
    incomplete = incomplete[np.argsort(cells.observed_count[incomplete], kind="stable")]
    templates = incomplete[(rng.permutation(len(rows)) * len(incomplete)) // len(rows)]
    cumulative = model.compute_hypothesis_posterior(evidence)[templates].cumsum(axis=1)
    hypotheses = (rng.random((len(rows), 1)) > cumulative[:, :-1]).sum(axis=1)
    means = cells.observed_mean + (evidence.on_curve.mean_shift if evidence.on_curve else 0)
    offsets = means[templates] - cells.observed_mean[rows]
    values = cells.values[rows] + offsets[:, None]

    probability = np.tile(model.random_rates, (len(rows), 1))
    if model.curve:
        probability = model.curve.compute_missing_probability(values)
    for hypothesis, limits in evidence.limits.items():
        selected = hypotheses == hypothesis
        relative_width = (limits.width / np.sqrt(cells.feature_variance))[templates[selected]]
        width = relative_width * np.sqrt(cells.feature_variance[rows[selected]])
        signal = values[selected] + width[:, None] * rng.logistic(size=values[selected].shape)
        ranks = (signal.argsort(axis=1).argsort(axis=1) + 0.5) / sample_count
        fraction = limits.censored_fraction[templates[selected], None]
        is_censored = ranks < fraction.clip(max=_MAX_CENSORED_FRACTION)
        probability[selected] = np.maximum(model.random_rates, is_censored)
    mask = (rng.random(values.shape) < probability) & ~np.isnan(values)
    is_usable = mask.any(axis=1) & (cells.observed_count[rows] - mask.sum(axis=1) >= 2)
    if is_usable.sum() < _MIN_FEATURES:
        return None
    return ValidationMask(rows[is_usable], model.direction * offsets[is_usable], mask[is_usable])


def estimate_calibration(
    mixture: Mixture, ground_truth: np.ndarray, rows: np.ndarray
) -> Calibration:
    """Compare each cell's posterior with ``ground_truth``, which is NaN if not masked."""
    has_truth, ground_truth = ~np.isnan(ground_truth), np.nan_to_num(ground_truth)
    mean, variance = mixture.compute_moments()
    is_step = has_truth & (mixture.weight[Component.STEP] > 0.5)
    depths = np.abs(mixture.step_limit - [ground_truth, mean]) / variance**0.5 * is_step
    calibration = Calibration(estimate_ratio(depths[0], depths[1], rows), 1.0)
    mean, variance = mixture.apply_calibration(calibration).compute_moments()
    squares = np.minimum((mean - ground_truth) ** 2, _MAX_SQUARED_Z * variance)
    weights = has_truth * mixture.detection_probability
    ratio = estimate_ratio(weights * squares, weights * variance, rows)
    return calibration._replace(deviation_scale=ratio**0.5)
