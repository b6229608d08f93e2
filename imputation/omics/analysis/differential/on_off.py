"""Features that are absent from one condition. ``side`` is the other: 0 for the numerator."""

import numpy as np
from scipy.special import log_expit, logit, ndtr

from .detection import DetectionCounts, DetectionModel, compute_absence_probabilities
from .false_discoveries import SIGNIFICANCE, compute_local_rates

_MAX_ABSENCE_PROBABILITY = 0.9
_MIN_CHANCE = 1e-300
_MIN_RATE = 0.01  # of the most extreme pattern
_MAX_PENALTY = 20  # the largest ratio of a rate's floor to the one-sided Fisher p
_NULL_MARGIN = 1.2  # Rates are fitted to the features that they select, so they are too low.
_OFFSET_MARGIN = 0.5
_SUPPORT_RATIO, _MIN_SUPPORT, _ARTEFACT_RATIO = 3, 10, 4
_MAX_BOUND_P = 0.99


def evaluate_on_off(
    counts: DetectionCounts,
    sizes: tuple[int, int],
    model: DetectionModel,
    z: np.ndarray,
    side: int,
    rows: np.ndarray,
    change_count: int,
) -> np.ndarray:
    """Return local false discovery rates for ``rows``, and the p of their own permutations.

    That p cannot fall below 0.1 at 3 against 3, so the null distribution of the rates pools the
    permutations of all features. ``z`` has every feature's standardised detection score.
    ``change_count`` counts the other features with a large change in the same direction.
    """
    # The offset is fitted to nearly complete features, and may be larger for sparse ones.
    offset = model.depth_offset + (-1) ** side * _OFFSET_MARGIN * abs(model.depth_offset)
    absence = compute_absence_probabilities(counts.observed_count, sizes, offset)
    chance, either_side = absence[side].clip(_MIN_CHANCE), absence.sum(axis=0)
    # The permutations ignore the design's other terms, for which the score is adjusted.
    chance[rows] = np.maximum(chance[rows], ndtr(z[rows] if side else -z[rows]))
    # A feature is more extreme if it has more values, and if its abundance is more often detected.
    statistic = np.log(chance) + sizes[1 - side] * log_expit(-model.log_odds)
    # Real on/off features would inflate the null, so the other features stand in for them.
    reference = np.flatnonzero((counts.numerator_count > 0) & (counts.denominator_count > 0))
    reference = reference[np.argsort(statistic[reference])]
    weights = chance[reference] / (1 - either_side[reference].clip(max=_MAX_ABSENCE_PROBABILITY))
    ranks = np.searchsorted(statistic[reference], statistic[rows], "right")
    null_counts = np.append(0, np.cumsum(weights))[ranks] + 2 * chance[rows]
    rates = np.ones(len(rows))
    has_reference = either_side[rows] <= _MAX_ABSENCE_PROBABILITY  # A single value has none.
    pooled = _limit_excess(_NULL_MARGIN * null_counts[has_reference], change_count)
    unpooled = 2 * chance[rows][has_reference] * np.count_nonzero(counts.observed_count)
    rates[has_reference] = np.minimum(compute_local_rates(pooled), compute_local_rates(unpooled))
    # Correlated features go missing together, so pooling is trusted only near the most extreme
    # pattern that the design allows.
    min_chance = compute_absence_probabilities(np.array([sizes[side]]), sizes)[side, 0]
    rates = np.maximum(rates, chance[rows] * _MIN_RATE / max(min_chance, _MIN_RATE / _MAX_PENALTY))
    tie_ranks = np.searchsorted(np.sort(statistic[rows]), statistic[rows])
    return np.array([rates * (1 + 1e-6 * tie_ranks / max(len(rows), 1)), 2 * chance[rows]])


def _limit_excess(null_counts: np.ndarray, change_count: int) -> np.ndarray:
    """Add to the null those on/off features that exceed what ``change_count`` supports.

    Real changes also show in features that both conditions have. Matching identifications only
    among a condition's runs gives on/off features without any.
    """
    ranks = np.searchsorted(np.sort(null_counts), null_counts, "right")
    excess = np.max(ranks - null_counts, initial=1)
    limit = _SUPPORT_RATIO * change_count + _MIN_SUPPORT
    # The more the limit is exceeded, the more of the first ranks are artefacts too.
    return np.maximum(null_counts, ranks - limit * min(1, _ARTEFACT_RATIO * limit / excess))


def bound_on_off(
    p: np.ndarray,
    rows: np.ndarray,
    sizes: tuple[int, int],
    model: DetectionModel,
    side: int,
    abundance_sd: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimate and the one-sided interval that the detection curve gives for ``p``."""
    exponent, null_level = 1 / sizes[1 - side], p.clip(max=_MAX_BOUND_P)

    def compute_shift(level: np.ndarray | float) -> np.ndarray:
        """Return the change in log odds under which the absence has the probability ``level``."""
        return logit(level**exponent) - logit(null_level**exponent)

    # A nearly flat curve would give an unbounded estimate.
    slope = max(abs(model.slope), 1 / abundance_sd)
    estimate, bound = compute_shift((1 + null_level) / 2) / slope, compute_shift(SIGNIFICANCE)
    # A feature that is far above the detection limit in one condition has changed by more.
    distance = (model.log_odds[rows] + logit(0.5**exponent)) / slope
    estimate = np.where(p < SIGNIFICANCE, np.maximum(estimate, distance), estimate)
    bound /= slope + 2 * model.slope_error * (bound > 0)
    if np.signbit(model.slope) == bool(side):
        return estimate, bound, np.full(len(p), np.inf)
    return -estimate, np.full(len(p), -np.inf), -bound
