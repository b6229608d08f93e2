"""A layer with each feature standardised, and an estimate in each missing cell."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import digamma, zeta

_RANGE_MARGIN = 3  # standard deviations
_MAX_Z = 8  # of an estimate; an on/off feature would otherwise dominate the eigengenes
_TREND_WINDOW = 0.1  # fraction of the features


@dataclass(frozen=True)
class StandardisedLayer:
    z: np.ndarray  # float32, features x samples
    observed: np.ndarray  # Samples beyond its last column are new: predicted, but never fitted.
    samples: pd.Index
    centre: np.ndarray  # features x 1
    scale: np.ndarray  # features x 1: the standard deviation
    new_observed: np.ndarray | None = None  # features x new samples

    @classmethod
    def from_values(
        cls, values: np.ndarray, samples: pd.Index, estimates: np.ndarray | None = None
    ) -> "StandardisedLayer":
        observed, imputed = ~np.isnan(values), np.array(values, order="C")
        cells, counts = np.flatnonzero(~observed), np.count_nonzero(observed, axis=1)
        imputed.put(cells, 0)
        rows, means = cells // values.shape[1], imputed.sum(axis=1) / counts.clip(1)
        imputed.put(cells, means[rows])
        residuals = imputed - means[:, None]
        squares = np.einsum("fs,fs->f", residuals, residuals)
        scale = _estimate_moderated_deviations(means, squares, counts - 1)
        if estimates is not None:
            mean, margin = means[rows], _MAX_Z * scale[rows]
            imputed.put(cells, estimates.take(cells).clip(mean - margin, mean + margin))
        centre, scale = imputed.mean(axis=1, keepdims=True), scale[:, None]
        imputed -= centre
        z = np.divide(imputed, scale, out=imputed).astype(np.float32)
        return cls(z, observed, samples, centre, scale)

    @classmethod
    def from_complete_values(
        cls, values: np.ndarray, samples: pd.Index, fitted_count: int
    ) -> "StandardisedLayer":
        """Standardise, in place, rows that only serve as predictors."""
        fitted = values[:, :fitted_count]
        centre = fitted.mean(axis=1, keepdims=True, dtype=float).astype(values.dtype)
        values -= centre
        scale = np.sqrt(np.einsum("fs,fs->f", fitted, fitted) / fitted_count)[:, None]
        values *= (scale > 1e-6 * np.abs(centre)) / (scale + 1e-30)
        return cls(values, np.broadcast_to(True, fitted.shape), samples, centre, scale)

    def to_values(self) -> np.ndarray:
        return self.z * self.scale + self.centre

    def align_observed(self, target: "StandardisedLayer") -> np.ndarray:
        """Return ``observed`` by the fitted samples of ``target``. An absent sample is False."""
        if self is target:
            return self.observed
        own, others = (x.samples[: x.observed.shape[1]] for x in (self, target))
        indices = own.get_indexer(others)
        return self.observed.take(indices, axis=1) & (indices >= 0)

    def replace_estimates(self, mask: np.ndarray, estimates: np.ndarray) -> "StandardisedLayer":
        rows, z = np.nonzero(mask)[0], self.z.copy()
        z[mask] = ((estimates - self.centre[rows, 0]) / self.scale[rows, 0]).clip(-_MAX_Z, _MAX_Z)
        return replace(self, z=z)

    def add_samples(self, values: np.ndarray, samples: pd.Index) -> "StandardisedLayer":
        """New values are clipped to within ``_RANGE_MARGIN`` of their feature's fitted range."""
        lower = self.z.min(axis=1, keepdims=True) - _RANGE_MARGIN
        upper = self.z.max(axis=1, keepdims=True) + _RANGE_MARGIN
        z = np.nan_to_num((values - self.centre) / self.scale).clip(lower, upper).astype(np.float32)
        z, samples = np.hstack([self.z, z]), self.samples.append(samples)
        return replace(self, z=z, samples=samples, new_observed=~np.isnan(values))


def _estimate_moderated_deviations(
    means: np.ndarray, squares: np.ndarray, dof: np.ndarray
) -> np.ndarray:
    """Shrink each row's standard deviation toward the mean-variance trend (Smyth 2004)."""
    order = np.argsort(means, kind="stable")
    varying = order[squares[order] > 1e-20 * means[order] ** 2]
    if not len(varying):
        return np.full_like(means, means.std() or np.abs(means).max() or 1)
    logs = np.log(squares[varying] / 2) - digamma(dof[varying] / 2)
    trend = compute_moving_average(logs, max(25, int(_TREND_WINDOW * len(varying))))
    trigamma = zeta(2, np.arange(dof.max() + 1) / 2)
    excess = np.mean((logs - trend) ** 2 - trigamma[dof[varying]])
    prior_dof = min(2 / max(excess, 1e-9), 4)
    prior = np.exp(np.interp(means, means[varying], trend))
    # A variance far below the trend is real, as for a feature in different units.
    max_prior = squares / dof.clip(1) * 100 ** (1 + 2 / dof.clip(1))
    prior = np.where(max_prior > 0, np.minimum(prior, max_prior), prior)
    return np.sqrt((squares + prior_dof * prior) / (dof + prior_dof))


def compute_moving_average(values: np.ndarray, width: int) -> np.ndarray:
    """Equal to ``scipy.ndimage.uniform_filter1d``, whose import would slow a small job."""
    sums = np.pad(values, (width // 2 + 1, (width - 1) // 2), "symmetric").cumsum()
    return (sums[width:] - sums[:-width]) / width
