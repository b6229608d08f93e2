"""Features that are absent from a group of samples because they are much lower in it.

The observed values of such an on/off feature do not identify the effect. Its prior is
therefore estimated for each group from all features, as a distribution on a grid.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, softmax

from .cells import MissingCells
from .censoring import AbundancePrior, Normal, compute_marginal_width
from .detection_curve import DetectionCurve
from .sample_groups import BetaPrior, compute_residuals, sum_by_group

# Effects in standard deviations of the layer's values. The first is the null.
GRID = np.array([0.0, *np.arange(-25, -1) / 5, *np.arange(2, 16) / 5])
# The prior mixes the null with uniform distributions that end at 0 (Stephens 2017), so a large
# effect that only absence could show implies smaller ones that the observed values must show.
_ENDS = np.array([-5, -3.6, -2.6, -2, -1.4, -1, -0.6, -0.4, 0.4, 0.6, 1, 2, 3])[:, None]
_COMPONENTS = np.vstack([GRID == 0, (GRID / _ENDS > 0) & (GRID / _ENDS < 1.01)])
_COMPONENTS = _COMPONENTS / _COMPONENTS.sum(axis=1, keepdims=True)
_DEFAULT_WEIGHTS = np.append(0.97, 0.03 * softmax(-np.abs(_ENDS[:, 0])))
_PRIOR_COUNT = 50  # features, divided among the groups
_EM_ITERATIONS = 25
_MIN_SUPPORT = 3.0  # features with an effect at least as large
_T_DOF = 4
_SHARED_FRACTION = 0.5  # of the prediction variance, which a group's cells have in common
# How often three samples are detected or missed jointly, as when runs share their identifications.
_JOINT_DETECTION = 0.03
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class GroupAbsences(NamedTuple):
    """Each pair of a feature and a group without an observed value; arrays are pairs x grid."""

    rows: np.ndarray
    groups: np.ndarray
    likelihood: np.ndarray  # of the absence, on the layer's curve
    feature_likelihood: np.ndarray  # at a feature-specific rate or limit, without a large effect
    offset: np.ndarray  # a cell's expected value, minus its MAR prediction


class GroupEffects(NamedTuple):
    labels: np.ndarray  # each sample's group, new samples included
    effects: np.ndarray
    priors: np.ndarray  # groups x effects

    @classmethod
    def fit(
        cls, labels: np.ndarray, effects: np.ndarray, observed: np.ndarray, absences: GroupAbsences
    ) -> "GroupEffects":
        """``observed`` is from ``compute_observed_likelihood``."""
        likelihood = observed @ _COMPONENTS.T
        absent = absences.likelihood + absences.feature_likelihood
        likelihood[absences.groups, absences.rows] = absent @ _COMPONENTS.T
        weights = np.tile(_DEFAULT_WEIGHTS, (len(likelihood), 1))
        default_counts = _PRIOR_COUNT / len(weights) * _DEFAULT_WEIGHTS
        for _ in range(_EM_ITERATIONS):
            marginal = likelihood @ weights[:, :, None]
            counts = weights * ((1 / marginal).transpose(0, 2, 1) @ likelihood)[:, 0]
            weights = (counts + default_counts) / (counts + default_counts).sum(axis=1)[:, None]
        # One random absence must not suffice as evidence for effects of its size.
        support = counts[:, 1:] @ (_ENDS / _ENDS.T >= 1)
        counts[:, 1:] *= -np.expm1(-((support / _MIN_SUPPORT) ** 2))
        weights = (counts + default_counts) / (counts + default_counts).sum(axis=1)[:, None]
        return cls(labels, effects, weights @ _COMPONENTS)

    def compute_posterior(
        self, cells: MissingCells, absences: GroupAbsences
    ) -> tuple[np.ndarray, Normal]:
        """Return each cell's probability of a group effect, and its distribution given one."""
        priors = self.priors[absences.groups]
        total = (priors * (absences.likelihood + absences.feature_likelihood)).sum(axis=1)
        posterior = (priors * absences.likelihood)[:, 1:]
        mass, offset = posterior.sum(axis=1), absences.offset[:, 1:]
        first, second = ((posterior * x).sum(axis=1) / mass for x in (offset, offset**2))
        by_group = np.zeros((3, len(cells.values), len(self.priors)))
        by_group[:, absences.rows, absences.groups] = mass / total, first, second - first**2
        probability, shift, variance = by_group[:, cells.rows, self.labels[cells.columns]]
        return probability, Normal(cells.mean + shift, cells.variance + variance)


def compute_observed_likelihood(
    values: np.ndarray, labels: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    """Return groups x features x effects, for the difference between a group and the rest."""
    residuals = compute_residuals(values)
    counts = sum_by_group(~np.isnan(values), labels)
    sums = sum_by_group(np.nan_to_num(residuals), labels)
    complement_counts = counts.sum(axis=1, keepdims=True) - counts
    complement_means = (sums.sum(axis=1, keepdims=True) - sums) / complement_counts.clip(1)
    squares = np.nansum(residuals**2, axis=1) - (sums**2 / counts.clip(1)).sum(axis=1)
    dof = (counts - 1).clip(0).sum(axis=1)
    prior_variance = np.median(squares / dof.clip(1))
    variance = (squares + _T_DOF * prior_variance) / (dof + _T_DOF)
    error = variance[:, None] * (1 / counts.clip(1e-9) + 1 / complement_counts.clip(1e-9))
    error += (effects[2] - effects[1]) ** 2 / 3
    residual = (sums / counts.clip(1) - complement_means).T[:, :, None] - effects
    return (1 + residual**2 / (_T_DOF * error.T[:, :, None])) ** (-(_T_DOF + 1) / 2)


def find_absences(
    cells: MissingCells,
    labels: np.ndarray,
    effects: np.ndarray,
    curve: DetectionCurve,
    abundance: AbundancePrior,
    common_prior: float,
) -> GroupAbsences:
    """``common_prior`` is the fraction of features that follow ``curve``."""
    labels = labels[: cells.values.shape[1]]
    sizes = np.bincount(labels)
    counts = sum_by_group(np.isnan(cells.values), labels)
    rows, groups = np.nonzero((counts == sizes) & (sizes > 1))
    size = sizes[groups, None]
    mean, variance, limit, rate = (
        sum_by_group(cells.to_dense(x, 0.0), labels)[rows, groups][:, None] / size
        for x in (cells.mean, cells.variance, *curve.get_selection(cells.columns)[::2])
    )
    width = compute_marginal_width(curve.width, variance)
    undetected = expit((limit - mean - effects) / width)
    probability = rate + (1 - rate) * undetected
    slope = (1 - rate) * undetected * (1 - undetected) / (width * probability)
    # An effect shifts the feature's overall mean, whose prior is ``abundance``.
    centred = cells.observed_mean[rows, None] - abundance.mean
    shifted = centred + effects * size / len(labels)
    mean_variance = abundance.variance + effects[-1] ** 2 / 4
    log_prior_ratio = ((centred**2 - shifted**2) / (2 * mean_variance)).clip(-50, 5)
    likelihood = probability**size * np.exp(log_prior_ratio)
    # Without an effect, a group is absent at random, and its cells' errors are correlated.
    nodes = mean + _NODES * np.sqrt(_SHARED_FRACTION * variance)
    width = compute_marginal_width(curve.width, (1 - _SHARED_FRACTION) * variance)
    null_likelihood = (rate + (1 - rate) * expit((limit - nodes) / width)) ** size
    likelihood[:, 0] = null_likelihood @ _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
    likelihood += _JOINT_DETECTION ** (size / 3).clip(1) * (probability - likelihood)
    observed = cells.observed_count[rows, None]
    other_missing = len(labels) - observed - size
    below_minimum = ndtr((cells.observed_minimum[rows, None] - mean - effects) / variance**0.5)
    feature_likelihood = np.maximum(
        BetaPrior().predict_absence(size, other_missing, observed),
        below_minimum**size * (other_missing + 1) / (other_missing + observed + 1),
    )
    likelihoods = np.array([common_prior * likelihood, (1 - common_prior) * feature_likelihood])
    likelihoods = likelihoods / (likelihoods.max(axis=(0, 2))[:, None] + 1e-300) + 1e-30
    offset = effects - variance * slope
    return GroupAbsences(rows, groups, likelihoods[0], likelihoods[1], offset)
