"""Each missing cell's posterior, as a mixture with one component for each mechanism."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ....kernels.jit import kernel
from .censoring import Normal, compute_floored_moments

INTERVAL_LEVEL, _NORMAL_QUANTILE = 0.95, 1.96
_TAIL_PROBABILITY = (1 - INTERVAL_LEVEL) / 2
_MIN_WEIGHT, _MIN_SKEW, _MAX_SKEW = 1e-3, 1e-4, 1.1
_DETECTION_INFLATION = 1.12, 2.0  # bounds on the factor for the normal quantile
_BISECTION_STEPS = 14


class Component(IntEnum):
    BATCH = 0
    GROUP_EFFECT = 1
    RANDOM = 2
    CURVE = 3  # undetected on a gradual curve
    STEP = 4  # undetected beyond a hard limit


_DETECTION_COMPONENTS = [Component.GROUP_EFFECT, Component.CURVE, Component.STEP]


class Calibration(NamedTuple):
    """Corrections to the posterior of undetected values, from validation."""

    depth_scale: float  # of the distance beyond a step
    deviation_scale: float


# A component or one for each cell, the cells' indices, their weights, and their distributions.
Term = tuple[int | np.ndarray, np.ndarray, np.ndarray, Normal]


@dataclass(frozen=True)
class Mixture:
    """Arrays are components x cells.

    ``STEP`` is a gamma distribution that ends at the cell's limit, in the Wilson-Hilferty form.
    The other components are the same form with a negligible skew.
    """

    weight: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    step_limit: np.ndarray  # by cell

    @classmethod
    def from_terms(cls, terms: list[Term], origin: np.ndarray, step_limit: np.ndarray) -> "Mixture":
        """Match each component's moments, which are summed about ``origin`` for precision."""
        weight, first, second = moments = np.zeros((3, len(Component), len(origin)))
        for component, indices, term_weight, (mean, variance) in terms:
            mean = mean - origin[indices]
            for moment, value in zip(moments, (1, mean, mean**2 + variance), strict=True):
                moment[component, indices] += term_weight * value
        mean, square = (x / np.where(weight > 0, weight, 1) for x in (first, second))
        deviation = np.sqrt(np.maximum(square - mean**2, 1e-12 * square + 1e-200))
        return cls(weight / weight.sum(axis=0), mean + origin, deviation, step_limit)

    def apply_direction(self, direction: int) -> "Mixture":
        return replace(self, mean=direction * self.mean, step_limit=direction * self.step_limit)

    def apply_calibration(self, calibration: Calibration) -> "Mixture":
        mean, deviation = self.mean.copy(), self.deviation.copy()
        depth = self.step_limit - mean[Component.STEP]
        mean[Component.STEP] = self.step_limit - calibration.depth_scale * depth
        deviation[Component.STEP] *= calibration.depth_scale
        deviation[[Component.CURVE, Component.STEP]] *= calibration.deviation_scale
        return replace(self, mean=mean, deviation=deviation)

    def apply_noise_floor(self, floor: float) -> "Mixture":
        """Raise the undetected values. They retain some variance, since ``floor`` is estimated."""
        mean, deviation = self.mean.copy(), self.deviation.copy()
        rows = [Component.GROUP_EFFECT, Component.CURVE]
        mean[rows], variance = compute_floored_moments(floor, mean[rows], deviation[rows])
        deviation[rows] = np.sqrt((deviation[rows] ** 2 + variance) / 2)
        return replace(self, mean=mean, deviation=deviation)

    def clip_skew(self) -> "Mixture":
        """Move a wide step away from its limit, at which its draws would otherwise cluster."""
        mean, minimum = self.mean.copy(), self.deviation[Component.STEP] / _MAX_SKEW
        depth = self.step_limit - mean[Component.STEP]
        mean[Component.STEP] -= np.copysign((minimum - np.abs(depth)).clip(0), depth)
        return replace(self, mean=mean)

    @property
    def detection_probability(self) -> np.ndarray:
        return self.weight[_DETECTION_COMPONENTS].sum(axis=0)

    def compute_moments(self) -> Normal:
        mean = (self.weight * self.mean).sum(axis=0)
        squares = self.deviation**2 + (self.mean - mean) ** 2
        return Normal(mean, (self.weight * squares).sum(axis=0))

    def compute_interval(self, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``multipliers`` are the holdout errors' tail quantiles, in standard deviations."""
        inflation = np.tile(np.abs(multipliers) / _NORMAL_QUANTILE, (len(Component), 1))
        # Holdout cells were all detected, so they understate the tails of undetected ones.
        inflation[_DETECTION_COMPONENTS] = np.clip(inflation.max(), *_DETECTION_INFLATION)
        weight, deviation, skew = self.weight, self.deviation, self._compute_skew()
        lower = -_find_upper_quantiles(weight, -self.mean, deviation, -skew, inflation[:, 0].copy())
        upper = _find_upper_quantiles(weight, self.mean, deviation, skew, inflation[:, 1].copy())
        return lower, upper

    def draw_values(
        self, z: np.ndarray, shared: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """``z`` has variance 1. ``shared`` is uniform, and equal for one feature's cells."""
        cumulative = self.weight.cumsum(axis=0)
        # A batch or a group effect explains all of a feature's cells in it, or none.
        joint = cumulative[Component.GROUP_EFFECT]
        uniform = np.where(shared < joint, shared, joint + (1 - joint) * rng.random(len(z)))
        index = (uniform >= cumulative[:-1]).sum(axis=0), np.arange(len(z))
        standardised = _apply_skew(z, self._compute_skew()[index])
        return self.mean[index] + self.deviation[index] * standardised

    def _compute_skew(self) -> np.ndarray:
        """Return the standard deviation over the signed distance from the mean to the limit."""
        skew = np.full(self.mean.shape, _MIN_SKEW)
        distance = self.step_limit - self.mean[Component.STEP]
        ratio = self.deviation[Component.STEP] / (np.abs(distance) + 1e-100)
        skew[Component.STEP] = np.copysign(ratio.clip(_MIN_SKEW, _MAX_SKEW), distance)
        return skew


def _apply_skew(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Map standard normal quantiles to those of a standardised gamma that ends at 1 / skew."""
    return (1 - np.maximum(1 - skew * (z / 3 + skew / 9), 0) ** 3) / skew


_apply_scalar_skew = kernel(_apply_skew)


@kernel
def _find_upper_quantiles(
    weight: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    skew: np.ndarray,
    inflation: np.ndarray,
) -> np.ndarray:
    """Bisect between the components' quantiles, each with z multiplied by its ``inflation``."""
    quantiles = np.empty(weight.shape[1])
    for i in range(len(quantiles)):
        low, high = np.inf, -np.inf
        for k in range(len(weight)):
            if weight[k, i] > _MIN_WEIGHT:
                z = _apply_scalar_skew(_NORMAL_QUANTILE * inflation[k], skew[k, i])
                quantile = mean[k, i] + deviation[k, i] * z
                low, high = min(low, quantile), max(high, quantile)
        for _ in range(_BISECTION_STEPS if high > low else 0):
            middle, tail = (low + high) / 2, 0.0
            for k in range(len(weight)):
                if weight[k, i] > _MIN_WEIGHT:
                    base = 1 - skew[k, i] * (middle - mean[k, i]) / deviation[k, i]
                    z = 3 * (1 - max(base, 0.0) ** (1 / 3)) / skew[k, i] - skew[k, i] / 3
                    mass = math.erfc(z / (inflation[k] * math.sqrt(2))) / 2
                    tail += weight[k, i] * (mass if base > 0 else 1.0 * (skew[k, i] < 0))
            low, high = (middle, high) if tail > _TAIL_PROBABILITY else (low, middle)
        quantiles[i] = (low + high) / 2
    return quantiles
