"""The holdout of a sharded run, and the intervals and error estimate that follow from it."""

import numpy as np

from ..distances.auto.method import PairKind, fit_calibration, widen_intervals
from ..distances.graph import Pairs, decode_pairs, find_keys
from .error_model import ORDINARY_PRIOR, get_distant_predictors, get_distant_prior
from .estimator import PairEstimator
from .refinement import RefinedForest
from .selection import CENSORED_REASONS

_HOLDOUT_FRACTION, _MAX_HOLDOUT_COUNT = 0.02, 4_000
_ERROR_ROW_COUNT, _ERROR_COLUMN_COUNT = 512, 32


def sample_holdout(listed: Pairs, spanning: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of random observed pairs, without which each group is still connected."""
    count = min(int(_HOLDOUT_FRACTION * len(listed.distance)), _MAX_HOLDOUT_COUNT)
    indices = np.setdiff1d(rng.integers(len(listed.distance), size=count), spanning)
    return indices[~np.isnan(listed.distance[indices])]


def calibrate_intervals(
    holdout: Pairs,
    predicted: np.ndarray,
    is_distant: np.ndarray,
    earlier: RefinedForest,
    final: RefinedForest,
    attrs: dict[str, float],
) -> dict[str, tuple]:
    """Return the result's variables for the holdout, the error model and the near pairs.

    ``predicted`` has the holdout's paths, residuals and variances on the ``earlier`` forest.
    ``is_distant`` is from ``Selection.find_sampled_pairs``. ``attrs`` go with the models.
    """
    scale = attrs["scale"]
    near, indices = find_keys(earlier.near_keys, holdout.first, holdout.second)
    holdout_near = np.vstack([holdout.distance[near], earlier.near_quantiles[:, indices]])
    interval_scale, _ = fit_calibration(holdout_near / scale, PairKind.ORDINARY)
    near_quantiles = widen_intervals(final.near_quantiles, interval_scale)
    is_ordinary, distant = ~is_distant, get_distant_predictors(predicted[0], scale)
    is_ordinary[near] = False
    # A held-out pair has more observed pairs around it than a missing one may have. So it also
    # counts once without them.
    isolated = distant * np.array([[1], [0], [1]])
    predictors = np.c_[predicted[:, is_ordinary], isolated[:, is_ordinary]]
    models = (
        ORDINARY_PRIOR.fit_holdout(np.tile(holdout.distance[is_ordinary], 2), predictors, scale),
        get_distant_prior(attrs["missing_fraction"]).fit_holdout(
            holdout.distance[is_distant], distant[:, is_distant], scale
        ),
    )
    recovered = predicted[0] + np.where(
        is_distant, models[1].gain * distant[1], models[0].gain * predicted[1]
    )
    recovered[near] = holdout_near[2]
    return {
        "hidden": ("trial", holdout.distance),
        "recovered": ("trial", recovered.clip(0)),
        "error_model": (("error_class", "error_parameter"), np.array(models), attrs),
    } | encode_near_pairs(final.near_keys, near_quantiles, interval_scale)


def encode_near_pairs(
    keys: np.ndarray, quantiles: np.ndarray, interval_scale: float
) -> dict[str, tuple]:
    first, second = np.array(decode_pairs(keys), np.int32)
    attrs = {"interval_scale": interval_scale}
    return {
        "near_taxon": ("near_pair", first),
        "near_taxon_b": ("near_pair", second),
        "near_quantiles": (("near_pair", "quantile"), quantiles.T, attrs),
    }


def estimate_error(estimator: PairEstimator, rng: np.random.Generator) -> float:
    """Return the expected mean absolute error, on a uniform sample of the missing pairs."""
    group, (offsets, columns, _) = estimator.group, estimator.graph
    sizes, members = np.bincount(group), np.argsort(group, kind="stable")
    counts, ends = sizes[group] - 1 - np.diff(offsets), sizes.cumsum()
    rows, partners = rng.choice(len(group), _ERROR_ROW_COUNT, p=counts / counts.sum()), []
    for row in rows:
        candidates = members[ends[group[row]] - sizes[group[row]] : ends[group[row]]]
        # The k-th missing column follows each observed one that has at most k missing before it.
        observed = np.sort(
            candidates.searchsorted(np.r_[row, columns[offsets[row] : offsets[row + 1]]])
        )
        ranks = rng.integers(counts[row], size=_ERROR_COLUMN_COUNT)
        partners.append(
            candidates[ranks + (observed - np.arange(len(observed))).searchsorted(ranks, "right")]
        )
    values = estimator.compute_pairs(rows.repeat(_ERROR_COLUMN_COUNT), np.concatenate(partners))
    is_distant = np.isin(values.reason, CENSORED_REASONS) | ~np.isnan(
        estimator.radius[rows]
    ).repeat(_ERROR_COLUMN_COUNT)
    half_width = np.where(
        is_distant, estimator.distant_model.half_width, estimator.ordinary_model.half_width
    )
    above, below = values.upper - values.distance, values.distance - values.lower
    return float(np.mean(np.maximum(above, below) / half_width))
