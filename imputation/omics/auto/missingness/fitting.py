"""Estimating a layer's selection model by EM over its features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit

from .batch_dropout import BatchDropout
from .cells import MissingCells
from .censoring import AbundancePrior, Normal
from .detection_curve import compute_abundance_scores, find_noise_floor, fit_detection_curve
from .feature_limits import TailPrior, compute_tail_residuals
from .group_effects import GRID, GroupEffects, compute_observed_likelihood, find_absences
from .layer_evidence import estimate_limit_probability
from .mixture import Calibration
from .model import FEATURE_LIMITS, Evidence, Hypothesis, MissingnessModel
from .sample_groups import BetaPrior, infer_groups

_DIRECTIONS = {"low": 1, "high": -1}
_MAX_CELLS, _MIN_FEATURES = 60_000, 150
_CONSTANT_ROUNDS, _CURVE_ROUNDS, _PRIOR_ITERATIONS = 2, 3, 20
_CONVERGED_FRACTION = 0.99  # of the features at the common rate, which leaves it unchanged
_PRIOR_COUNTS = np.array([5.0, 0.05, 0.05, 0.05])  # features under each hypothesis
_RATE_PRIOR_COUNT = 3  # missing cells, which shrink a sample's rate toward the layer's
# The abundance scores at which a curve is as probable as none. Right-censoring is rarer.
_MIDPOINT_Z_SCORES, _MIDPOINT_EFFECT_SIZE = {1: 3.0, -1: 3.5}, 0.2
_MIN_CURVE_PROBABILITY = 0.05

# The remaining constants are for a layer in which most features have a limit.
_MIN_RANDOM_FRACTION = 0.1  # of the missing cells; less random dropout is not tested for limits
_MIN_LIMIT_PROBABILITY, _MAX_AVERAGED_PROBABILITY = 0.075, 0.99
_LIMIT_PRIOR_COUNTS = np.array([0.5, 0.001, 20.0, 0.05])
_MIN_RATE_CORRELATION = 0.04  # keeps the prior of the missing rates wide enough for outliers
# Censored predictors make predictions too high, so EM would converge to too much random dropout.
# In two rounds from a low rate, only the cells that are predicted far above their limit raise it.
_LIMIT_ROUNDS, _INITIAL_RANDOM_FRACTION = 2, 0.03
_LIMIT_CALIBRATION = Calibration(1.1, 1.15)  # applies if too few features are complete to validate


class _FitResult(NamedTuple):
    model: MissingnessModel
    log_likelihood: float
    posterior: np.ndarray  # features x hypotheses
    random_weights: np.ndarray  # each cell's probability that neither a limit nor a curve applies
    censored_count: float  # of the cells: by the curve if there is one, or else by feature limits


def fit_missingness(
    cells: MissingCells, weights: np.ndarray, dropout: BatchDropout | None, mechanism: str | None
) -> MissingnessModel:
    """``weights`` is from ``compute_cell_weights``. ``mechanism`` forces random, low or high."""
    model = MissingnessModel.create_at_random(cells.values.shape[1])
    model = replace(model, batch_dropout=dropout)
    if mechanism == "random" or weights.sum() < 0.5:
        return replace(model, direction=_DIRECTIONS.get(mechanism or "", 1))
    direction, probability = (
        (_DIRECTIONS[mechanism], 1.0) if mechanism else _estimate_direction(cells, weights)
    )
    model, cells = replace(model, direction=direction), cells.apply_direction(direction)
    groups = infer_groups(cells.values) if probability > _MIN_CURVE_PROBABILITY else None
    # The subsample is stratified by missing count, so that it has missing cells.
    stride = min(cells.values.size // _MAX_CELLS + 1, len(cells.values) // _MIN_FEATURES or 1)
    selected = np.zeros(len(cells.values), bool)
    selected[np.argsort(-cells.sum_by_feature(weights), kind="stable")[::stride]] = True
    cells, weights = cells.select_features(selected), weights[selected[cells.rows]]

    def add_limits(fit: _FitResult) -> _FitResult:
        return fit if mechanism else _add_feature_limits(fit, model, cells, weights)

    if groups is None:
        return add_limits(_fit_constant_rate(model, cells, weights)).model
    fit = _fit_with_curve(model, cells, weights, groups, probability, bool(mechanism))
    # The scores show that missingness depends on the value, but feature limits can cause that.
    other = (_fit_with_limits if mechanism else _fit_constant_rate)(model, cells, weights)
    log_likelihood = other.log_likelihood
    if log_likelihood > fit.log_likelihood or fit.censored_count < weights.sum() / 2:
        # Limits in most features appear as random dropout until they are tested together.
        other = add_limits(other)
        log_likelihood = max(log_likelihood, other.log_likelihood)
    if log_likelihood > fit.log_likelihood and other.censored_count > fit.censored_count:
        return other.model
    return add_limits(fit).model


def _add_feature_limits(
    fit: _FitResult, initial: MissingnessModel, cells: MissingCells, weights: np.ndarray
) -> _FitResult:
    """Average ``fit`` with a fit in which its random dropout is due to feature limits.

    If most features have a limit, none stands out by its missing count or its lower tail, so EM
    converges to random dropout. The evidence is then in the layer as a whole.
    """
    # A curve that explains most of the missing values is kept.
    minimum_count = fit.censored_count if fit.model.curve else _MIN_RANDOM_FRACTION * weights.sum()
    if fit.random_weights.sum() <= minimum_count:
        return fit
    probability = estimate_limit_probability(cells, fit.random_weights)
    if probability < _MIN_LIMIT_PROBABILITY:
        return fit
    limit_fit = _fit_with_limits(initial, cells, weights)
    if limit_fit.random_weights.sum() > fit.random_weights.sum() / 2:
        return fit  # The evidence came from a minority of the features.
    alternative, fit = fit, limit_fit
    if probability < 0.5:
        fit, alternative, probability = alternative, fit, 1 - probability
    if probability > _MAX_AVERAGED_PROBABILITY:
        return fit
    model = replace(fit.model, alternative=alternative.model)
    return fit._replace(model=replace(model, alternative_probability=1 - probability))


def has_curve_evidence(cells: MissingCells, weights: np.ndarray) -> bool:
    """Whether ``fit_missingness`` will consider a detection curve."""
    return weights.sum() > 0.5 and _estimate_direction(cells, weights)[1] > _MIN_CURVE_PROBABILITY


def compute_cell_weights(cells: MissingCells, batch_dropout: BatchDropout | None) -> np.ndarray:
    """Return each cell's probability that neither a stated limit nor its batch explains it."""
    dropped = batch_dropout.compute_cell_probabilities(cells) if batch_dropout else 0.0
    return (cells.side == 0) * (1 - dropped)


def _estimate_direction(cells: MissingCells, weights: np.ndarray) -> tuple[int, float]:
    """Return the direction of censoring, and the probability that any values are censored."""
    z_scores, effect_sizes = compute_abundance_scores(cells, weights).T
    low, high = (
        np.max(
            expit(4 * (direction * z_scores + (direction * effect_sizes).clip(0, 1) - midpoint))
            * expit(30 * (direction * effect_sizes - _MIDPOINT_EFFECT_SIZE))
        )
        for direction, midpoint in _MIDPOINT_Z_SCORES.items()
    )
    return (-1, high) if high > max(low, _MIN_CURVE_PROBABILITY) else (1, low)


def _fit_constant_rate(
    model: MissingnessModel, cells: MissingCells, weights: np.ndarray
) -> _FitResult:
    # EM has a local optimum at each common missing rate, so it starts from the best on a grid.
    missing, observed = cells.sum_by_feature(weights), cells.observed_count
    rates = np.quantile(missing / (missing + observed), np.linspace(0.05, 0.95, 10))
    rates = np.append(rates, missing.sum() / (missing + observed).sum()).clip(1e-4, 0.99)[:, None]
    common = missing * np.log(rates) + observed * np.log1p(-rates) + np.log(3)
    specific = betaln(missing + 1, observed + 1)
    responsibility = expit(common[np.logaddexp(common, specific).sum(axis=1).argmax()] - specific)
    for _ in range(_CONSTANT_ROUNDS):
        missing, total = (responsibility @ cells.to_dense(weights, x) for x in (0.0, 1.0))
        model = replace(model, random_rates=_estimate_sample_rates(missing, total))
        fit = _fit_priors(model, cells, model.compute_evidence(cells))
        model, responsibility = fit.model, fit.posterior[:, Hypothesis.COMMON]
        if responsibility.mean() > _CONVERGED_FRACTION:
            break
    return fit


def _fit_with_limits(
    model: MissingnessModel, cells: MissingCells, weights: np.ndarray
) -> _FitResult:
    """Start EM with a hard limit in every incomplete feature, and little random dropout."""
    total = cells.to_dense(weights, 1.0).sum(axis=0)
    rates = np.full(len(total), _INITIAL_RANDOM_FRACTION * weights.sum() / total.sum())
    all_features, missing = np.ones(len(cells.values), bool), cells.sum_by_feature(weights)
    missing, observed = missing[missing > 0], cells.observed_count[missing > 0]
    prior = BetaPrior.from_counts(missing, missing + observed, _MIN_RATE_CORRELATION)
    model = replace(model, limit_rate_prior=prior, calibration=_LIMIT_CALIBRATION)
    for _ in range(_LIMIT_ROUNDS):
        model = replace(model, random_rates=rates)
        evidence = model.compute_evidence(cells)
        step = model.fit_hypothesis(cells, evidence, Hypothesis.FEATURE_STEP, all_features)
        dropped = cells.to_dense(weights * (1 - step.detection_fraction), 0.0)
        rates = _estimate_sample_rates(dropped.sum(axis=0), total)
    model = replace(model, random_rates=rates)
    return _fit_priors(model, cells, model.compute_evidence(cells), _LIMIT_PRIOR_COUNTS)


def _estimate_sample_rates(missing: np.ndarray, total: np.ndarray) -> np.ndarray:
    rate = (missing.sum() + 0.01) / (total.sum() + 0.02)
    return (missing + _RATE_PRIOR_COUNT) / (total + _RATE_PRIOR_COUNT / rate)


def _fit_with_curve(
    model: MissingnessModel,
    cells: MissingCells,
    weights: np.ndarray,
    groups: np.ndarray,
    curve_probability: float,
    is_forced: bool,
) -> _FitResult:
    """The curve is fitted to all features: without those that deviate, it would be too steep."""
    missing, dense_weights = np.isnan(cells.values), cells.to_dense(weights, 1.0)
    mean, variance, feature_means, curve = cells.mean, cells.variance, cells.observed_mean, None
    effects = GRID * (np.nanstd(cells.values) or 1.0)
    observed_likelihood = compute_observed_likelihood(cells.values, groups, effects)
    mean_error = cells.feature_variance.mean() / missing.shape[1]
    for _ in range(_CURVE_ROUNDS):
        values = Normal(cells.to_dense(mean, cells.values), cells.to_dense(variance, 0.0))
        curve = fit_detection_curve(values, missing, dense_weights, curve, is_forced)
        abundance = AbundancePrior(feature_means.mean(), feature_means.var() + mean_error)
        common_prior = model.priors[Hypothesis.COMMON]
        absences = find_absences(cells, groups, effects, curve, abundance, common_prior)
        group_effects = GroupEffects.fit(groups, effects, observed_likelihood, absences)
        model = replace(model, abundance=abundance, group_effects=group_effects)
        model = model.replace_curve(curve)
        evidence = model.compute_evidence(cells)
        fit, on_curve = _fit_priors(model, cells, evidence), evidence.on_curve
        assert on_curve
        model, feature_means = fit.model, cells.observed_mean + on_curve.mean_shift
        mean, variance = on_curve.dropped
        probability, shift = evidence.effect_probability, evidence.effect.mean - mean
        excess = evidence.effect.variance - variance + (1 - probability) * shift**2
        mean, variance = mean + probability * shift, variance + probability * excess
    assert curve and on_curve
    floor = find_noise_floor(cells, evidence.weights, curve, on_curve)
    model = replace(model, noise_floor=floor, curve_probability=curve_probability)
    # Group effects remove cells from the likelihood, which would make the fits incomparable.
    evidence = replace(model, group_effects=None).compute_evidence(cells)
    return _fit_priors(model, cells, evidence)._replace(model=model)


def _fit_priors(
    model: MissingnessModel,
    cells: MissingCells,
    evidence: Evidence,
    prior_counts: np.ndarray = _PRIOR_COUNTS,
) -> _FitResult:
    maximum = evidence.log_likelihood.max(axis=1, keepdims=True)
    likelihood = np.exp(evidence.log_likelihood - maximum)
    priors = np.sqrt(prior_counts) / np.sqrt(prior_counts).sum()
    for _ in range(_PRIOR_ITERATIONS):
        counts = priors * (1 / (likelihood @ priors) @ likelihood) + prior_counts
        priors = counts / counts.sum()
    marginal = likelihood @ priors
    posterior = likelihood * priors / marginal[:, None]
    untruncated = 1 - posterior[:, Hypothesis.FEATURE_STEP]
    tail_prior = TailPrior.from_residuals(compute_tail_residuals(cells, 0.0), untruncated)
    model = replace(model, priors=priors, tail_prior=tail_prior)
    censored = posterior[:, FEATURE_LIMITS].sum(axis=1)[cells.rows]
    at_random = 1 - censored
    if evidence.on_curve:
        fraction = evidence.on_curve.detection_fraction
        censored = posterior[cells.rows, Hypothesis.COMMON] * fraction
        at_random *= 1 - fraction * model.curve_probability
    log_likelihood, weights = np.sum(np.log(marginal) + maximum[:, 0]), evidence.weights
    return _FitResult(model, log_likelihood, posterior, weights * at_random, weights @ censored)
