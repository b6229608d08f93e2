"""A layer's selection model, and each missing cell's posterior under it."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, softmax

from . import censoring, feature_limits
from .batch_dropout import BatchDropout
from .cells import MissingCells
from .censoring import AbundancePrior, CensoredPosterior, Normal, Selection, fit_censored_posterior
from .detection_curve import DetectionCurve
from .feature_limits import GRADUAL, STEP, FeatureLimits, TailPrior, estimate_limits
from .group_effects import GroupEffects, find_absences
from .mixture import Calibration, Component, Mixture, Term
from .sample_groups import BetaPrior, assign_samples

_MIN_POSTERIOR = 1e-3  # A less probable hypothesis is not evaluated.
_MIN_FEATURE_LIMIT_FRACTION = 0.01


class Hypothesis(IntEnum):
    """The mechanism of a feature's missing values, apart from entire batches and groups."""

    COMMON = 0  # the layer's random dropout, and its detection curve if it has one
    FEATURE_RATE = 1  # a feature-specific rate: the curve is shifted, or the dropout is random
    FEATURE_STEP = 2  # a feature-specific hard limit, and the layer's random dropout
    FEATURE_CURVE = 3  # likewise, with a gradual limit


FEATURE_LIMITS = [Hypothesis.FEATURE_STEP, Hypothesis.FEATURE_CURVE]


class Evidence(NamedTuple):
    """The first three fields are by cell. They sum to 1, or to 0 under a stated limit."""

    batch_probability: np.ndarray
    effect_probability: np.ndarray
    weights: np.ndarray  # the probability that remains for the hypotheses
    effect: Normal  # each cell's value under a group effect
    log_likelihood: np.ndarray  # features x hypotheses
    limits: dict[Hypothesis, FeatureLimits]
    on_curve: CensoredPosterior | None


@dataclass(frozen=True)
class MissingnessModel:
    """Parameters refer to the values multiplied by ``direction``, which are left-censored."""

    random_rates: np.ndarray  # by sample
    priors: np.ndarray  # of the hypotheses
    direction: int = 1
    tail_prior: TailPrior = TailPrior()  # noqa: RUF009 (a tuple)
    # The missing rates of the features with a limit.
    limit_rate_prior: BetaPrior = BetaPrior()  # noqa: RUF009
    batch_dropout: BatchDropout | None = None
    curve_limits: np.ndarray | None = None  # by sample; None without a detection curve
    curve_width: float = 0.0
    curve_probability: float = 1.0  # that the curve is not spurious
    abundance: AbundancePrior | None = None
    group_effects: GroupEffects | None = None
    noise_floor: float | None = None
    calibration: Calibration | None = None
    # A less probable fit that the data do not exclude. Predictions average over both.
    alternative: "MissingnessModel | None" = None
    alternative_probability: float = 0.0

    @classmethod
    def create_at_random(cls, sample_count: int) -> "MissingnessModel":
        return cls(np.full(sample_count, 0.5), np.eye(len(Hypothesis))[Hypothesis.COMMON])

    @property
    def curve(self) -> DetectionCurve | None:
        if self.curve_limits is None:
            return None
        return DetectionCurve(self.curve_limits, self.curve_width, self.random_rates)

    @property
    def depends_on_value(self) -> bool:
        """Whether more than a few features have undetected values."""
        return bool(self.curve) or self.priors[FEATURE_LIMITS].sum() > _MIN_FEATURE_LIMIT_FRACTION

    def replace_curve(self, curve: DetectionCurve) -> "MissingnessModel":
        limits, width, rates = curve
        return replace(self, curve_limits=limits, curve_width=width, random_rates=rates)

    def add_samples(
        self,
        fitted_missing: np.ndarray,
        new_missing: np.ndarray,
        batches: np.ndarray | None,
        joins_batches: bool,
    ) -> "MissingnessModel":
        """Add average samples. Without ``batches``, batch dropout counts as random.

        With ``joins_batches``, each also shares the dropout of the nearest fitted batch.
        """
        count, limits, effects = new_missing.shape[1], self.curve_limits, self.group_effects
        rate, dropout = self.random_rates.mean(), self.batch_dropout
        if dropout and batches is not None:
            dropout = dropout._replace(new_labels=batches)
        elif dropout:
            if joins_batches:
                nearest = assign_samples(fitted_missing, dropout.labels, new_missing)
                dropout = dropout._replace(nearest_labels=nearest)
            rate += (1 - rate) * dropout.probability * dropout.rates[dropout.labels].mean()
        rates = np.append(self.random_rates, np.full(count, rate))
        limits = None if limits is None else np.pad(limits, (0, count), "mean")
        if effects:
            labels = assign_samples(fitted_missing, effects.labels, new_missing)
            effects = effects._replace(labels=np.append(effects.labels, labels))
        model = replace(self, random_rates=rates, curve_limits=limits, group_effects=effects)
        alternative = self.alternative and self.alternative.add_samples(
            fitted_missing, new_missing, batches, joins_batches
        )
        return replace(model, batch_dropout=dropout, alternative=alternative)

    def compute_evidence(self, cells: MissingCells) -> Evidence:
        """``cells`` have ``direction`` applied. Those with a stated limit give no evidence."""
        is_unstated = cells.side == 0
        batch_probability, effect_probability = np.zeros((2, len(cells.rows)))
        effect, on_curve = Normal(cells.mean, cells.variance), None
        if self.batch_dropout:
            batch_probability = is_unstated * self.batch_dropout.compute_cell_probabilities(cells)
        if self.curve and self.abundance and (groups := self.group_effects):
            priors = self.abundance, self.priors[Hypothesis.COMMON]
            absences = find_absences(cells, groups.labels, groups.effects, self.curve, *priors)
            effect_probability, effect = groups.compute_posterior(cells, absences)
            effect_probability *= (is_unstated - batch_probability) * self.curve_probability
        weights = (is_unstated - batch_probability - effect_probability).clip(0)
        log_likelihood, limits = self._compute_feature_evidence(cells, weights)
        if self.curve:
            shifted = limits[Hypothesis.FEATURE_RATE]
            truncation = feature_limits.estimate_curve_truncation(cells, shifted)
            selection, total = self.curve.get_selection(cells.columns), weights + ~is_unstated
            on_curve = fit_censored_posterior(cells, total, selection, truncation, self.abundance)
        common = self._compute_common_evidence(cells, weights, on_curve)
        log_likelihood[:, Hypothesis.COMMON] = common
        return Evidence(
            batch_probability, effect_probability, weights, effect, log_likelihood, limits, on_curve
        )

    def compute_hypothesis_posterior(self, evidence: Evidence) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return softmax(evidence.log_likelihood + np.log(self.priors), axis=1)

    def predict(self, cells: MissingCells) -> tuple[Mixture, np.ndarray]:
        """Return the cells' posterior, and each feature's probability of ``FEATURE_LIMITS``."""
        cells, probability = cells.apply_direction(self.direction), self.alternative_probability
        terms, has_limit = self._compute_terms(cells, 1 - probability)
        if self.alternative:
            other_terms, other_has_limit = self.alternative._compute_terms(cells, probability)
            terms, has_limit = terms + other_terms, has_limit + other_has_limit
        step_limit = np.where(cells.side != 0, cells.limit, cells.observed_minimum[cells.rows])
        mixture = Mixture.from_terms(terms, cells.mean, step_limit)
        if self.noise_floor is not None:
            mixture = mixture.apply_noise_floor(self.noise_floor)
        if self.calibration:
            mixture = mixture.apply_calibration(self.calibration)
        return mixture.clip_skew().apply_direction(self.direction), has_limit

    def _compute_terms(
        self, cells: MissingCells, probability: float
    ) -> tuple[list[Term], np.ndarray]:
        """Return the results of ``predict`` for this fit alone, weighted by ``probability``."""
        evidence = self.compute_evidence(cells)
        posterior, is_stated = self.compute_hypothesis_posterior(evidence), cells.side != 0
        indices, weights = np.arange(len(cells.rows)), evidence.weights + is_stated
        at_random = Normal(cells.mean, cells.variance)
        terms: list[Term] = [
            (Component.BATCH, indices, evidence.batch_probability, at_random),
            (Component.GROUP_EFFECT, indices, evidence.effect_probability, evidence.effect),
        ]

        posteriors, cell_posterior = {}, np.zeros((len(Hypothesis), len(cells.rows)))
        for hypothesis in Hypothesis:
            selected = posterior[:, hypothesis] > _MIN_POSTERIOR
            if len(indices := np.flatnonzero(selected[cells.rows])):
                censored = self.fit_hypothesis(cells, evidence, hypothesis, selected)
                posteriors[hypothesis] = indices, censored
                # A new sample's missing value is not yet in its feature's evidence.
                likelihood = np.where(cells.is_fitted[indices], 1, censored.missing_probability)
                cell_posterior[hypothesis, indices] = likelihood + 1e-200
        cell_posterior *= posterior.T[:, cells.rows]
        cell_posterior *= weights / cell_posterior.sum(axis=0)
        for hypothesis, (indices, censored) in posteriors.items():
            is_step = is_stated[indices] | (hypothesis == Hypothesis.FEATURE_STEP)
            weight, fraction = cell_posterior[hypothesis, indices], censored.detection_fraction
            if hypothesis not in FEATURE_LIMITS:
                fraction = fraction * np.where(is_step, 1, self.curve_probability)
            component = np.where(is_step, Component.STEP, Component.CURVE)
            terms.append((component, indices, weight * fraction, censored.undetected))
            terms.append((Component.RANDOM, indices, weight * (1 - fraction), censored.dropped))
        terms = [(x, indices, probability * weight, value) for x, indices, weight, value in terms]
        return terms, probability * posterior[:, FEATURE_LIMITS].sum(axis=1)

    def fit_hypothesis(
        self, cells: MissingCells, evidence: Evidence, hypothesis: Hypothesis, selected: np.ndarray
    ) -> CensoredPosterior:
        """Return the posterior under one hypothesis, for the cells of the ``selected`` features."""
        cell_mask = selected[cells.rows]
        if hypothesis == Hypothesis.COMMON and evidence.on_curve:
            return evidence.on_curve.select_cells(cell_mask)
        subset, rates = cells.select_features(selected), self.random_rates[cells.columns[cell_mask]]
        weights, zeros = evidence.weights[cell_mask] + (subset.side != 0), np.zeros(len(rates))
        if limits := evidence.limits.get(hypothesis):
            rows = cells.rows[cell_mask]
            selection = Selection(limits.limit[rows], limits.width[rows], rates)
            truncation = censoring.Truncation(*(x[selected] for x in limits.truncation))
            return fit_censored_posterior(subset, weights, selection, truncation, self.abundance)
        if not subset.side.any():
            at_random = Normal(subset.mean, subset.variance)
            return CensoredPosterior(at_random, at_random, rates, zeros, zeros)
        selection = Selection(np.full(len(rates), -np.inf), np.sqrt(subset.variance), rates)
        truncation = feature_limits.estimate_stated_truncation(subset)
        return fit_censored_posterior(subset, weights, selection, truncation)

    def _compute_feature_evidence(
        self, cells: MissingCells, weights: np.ndarray
    ) -> tuple[np.ndarray, dict[Hypothesis, FeatureLimits]]:
        count, observed_count = cells.sum_by_feature(weights), cells.observed_count
        log_likelihood = np.tile(betaln(count + 1, observed_count + 1)[:, None], len(Hypothesis))
        rate = self.random_rates[: cells.values.shape[1]].mean()
        by_count, fraction = feature_limits.compute_count_evidence(
            count, observed_count, rate, self.limit_rate_prior
        )
        widths: dict[Hypothesis, np.ndarray | float]
        widths = {Hypothesis.FEATURE_STEP: STEP, Hypothesis.FEATURE_CURVE: GRADUAL}
        if self.curve:
            widths[Hypothesis.FEATURE_RATE] = self.curve.width / np.sqrt(cells.feature_variance)
        limits = {key: estimate_limits(cells, fraction, width) for key, width in widths.items()}
        by_mean = feature_limits.compute_prediction_evidence(cells, weights, [*limits.values()])
        log_likelihood[:, list(limits)] = (by_count + by_mean).T
        by_tail = feature_limits.compute_tail_evidence(cells, fraction, self.tail_prior)
        log_likelihood[:, Hypothesis.FEATURE_STEP] += by_tail
        return log_likelihood, limits

    def _compute_common_evidence(
        self, cells: MissingCells, weights: np.ndarray, on_curve: CensoredPosterior | None
    ) -> np.ndarray:
        rates = self.random_rates[: cells.values.shape[1]]
        log_likelihood = ~np.isnan(cells.values) @ np.log1p(-rates)
        probability = self.random_rates[cells.columns]
        if self.curve and self.abundance and on_curve:
            z = (self.curve.limits[: len(rates)] - cells.values) / self.curve.width
            log_likelihood -= np.nansum(np.log1p(np.exp(z.clip(max=30))), axis=1)
            # The corrected mean fits the observed values less well, and may fit its prior better.
            shift, centred = on_curve.mean_shift, cells.observed_mean - self.abundance.mean
            log_likelihood -= cells.observed_count * shift**2 / (2 * cells.feature_variance)
            log_likelihood -= shift * (centred + shift / 2) / self.abundance.variance
            probability = on_curve.missing_probability
        return log_likelihood + cells.sum_by_feature(weights * np.log(probability))
