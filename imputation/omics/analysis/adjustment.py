"""Row-wise removal of a design's batches and covariates: as residuals, or as normal scores."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...kernels.jit import kernel
from ...schema import SampleDesign

_WINSOR_LIMIT, _WINSOR_ITERATIONS = 2.0, 8  # in standard deviations
_MAX_INDICATOR_LEVELS = 3  # 0, 1 and the mean that replaces a blank
_TOLERANCE = 1e-10  # A norm that shrinks by this factor is rounding error.


class ScoredRows(NamedTuple):
    scores: np.ndarray  # orthogonal to the design, with 0 for missing values
    tie_codes: np.ndarray  # equal for equal values of one batch; -1 for missing values
    parameter_counts: np.ndarray  # of each row's fit, without the intercept
    batches: np.ndarray  # each sample's code


def compute_residuals(
    values: np.ndarray, design: SampleDesign | None, *, is_robust: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each row's observed values on ``design``, by least squares or a winsorised fit.

    Return the residuals, with 0 for missing values, and each fit's parameter count without the
    intercept.
    """
    covariates = np.empty((0, values.shape[1])) if design is None else design.covariates
    return _fit_rows(
        np.ascontiguousarray(values, float),
        _get_batch_codes(design, values.shape[1]),
        np.ascontiguousarray(covariates, float),
        _WINSOR_ITERATIONS * is_robust,
    )


def compute_normal_scores(values: np.ndarray, design: SampleDesign | None) -> ScoredRows:
    """Return van der Waerden's scores of each row's residuals, ranked within each batch."""
    batches = _get_batch_codes(design, values.shape[1])
    ranks, sizes, tie_codes = _rank_rows(values, batches)
    if design is not None and len(design.covariates):
        # An outlier would tilt a least-squares fit, and all ranks would then follow the covariate.
        residuals = compute_residuals(values, design, is_robust=True)[0]
        ranks = _rank_rows(_average_ties(residuals, tie_codes), batches)[0]
        design = _add_covariate_scores(design)
    scales = np.zeros(values.shape[1] + 1)
    for size in np.flatnonzero(np.bincount(sizes.ravel())):
        scales[size] = _compute_score_scale(size)
    scores, counts = compute_residuals(ndtri(ranks / (sizes + 1)) * scales[sizes], design)
    return ScoredRows(scores, tie_codes, counts, batches)


def _get_batch_codes(design: SampleDesign | None, sample_count: int) -> np.ndarray:
    if design is None or design.batches is None:
        return np.zeros(sample_count, np.int64)
    return design.batches.astype(np.int64)


@cache
def _compute_score_scale(size: int) -> float:
    """Return the factor that gives ``size`` scores variance 1, so that batches are exchangeable."""
    return 1 / ndtri(np.arange(1, size + 1) / (size + 1)).std(ddof=1) if size > 1 else 0


def _add_covariate_scores(design: SampleDesign) -> SampleDesign:
    """Nearly tied values are ranked by the fit's error, and so follow a covariate's own ranks."""
    numeric = design.covariates[
        [len(np.unique(x)) > _MAX_INDICATOR_LEVELS for x in design.covariates]
    ]
    scores = compute_normal_scores(numeric, None).scores
    return design._replace(covariates=np.vstack([design.covariates, scores]))


def _average_ties(residuals: np.ndarray, tie_codes: np.ndarray) -> np.ndarray:
    """Keep ties, and restore NaN. Otherwise every row's zeros would be ranked by the covariate."""
    groups = tie_codes + 1 + np.arange(len(residuals))[:, None] * (residuals.shape[1] + 1)
    sums, counts = np.bincount(groups.ravel(), residuals.ravel()), np.bincount(groups.ravel())
    return np.where(tie_codes < 0, np.nan, sums[groups] / counts[groups])


def _rank_rows(values: np.ndarray, batches: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each value's midrank in its batch, the batch's observed count, and the tie code."""
    return _rank_sorted_rows(np.ascontiguousarray(values, float), np.argsort(values), batches)


@kernel
def _rank_sorted_rows(
    values: np.ndarray, order: np.ndarray, batches: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ranks, sizes = np.full(values.shape, np.nan), np.zeros(values.shape, np.int64)
    tie_codes = np.full(values.shape, -1)  # the first sample of each group of ties
    for row in range(len(values)):
        counts, last_codes = np.zeros(len(batches), np.int64), np.full(len(batches), -1)  # by batch
        midranks = np.empty(len(batches))  # by tie code
        for sample in order[row]:
            if np.isnan(values[row, sample]):
                break
            batch = batches[sample]
            counts[batch] += 1
            if last_codes[batch] >= 0 and values[row, last_codes[batch]] == values[row, sample]:
                midranks[last_codes[batch]] += 0.5
            else:
                last_codes[batch], midranks[sample] = sample, counts[batch]
            tie_codes[row, sample] = last_codes[batch]
        for sample in range(len(batches)):
            if tie_codes[row, sample] >= 0:
                ranks[row, sample] = midranks[tie_codes[row, sample]]
                sizes[row, sample] = counts[batches[sample]]
    return ranks, sizes, tie_codes


@kernel
def _fit_rows(
    values: np.ndarray, batches: np.ndarray, covariates: np.ndarray, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    residuals, parameter_counts = np.zeros(values.shape), np.zeros(len(values))
    for row in range(len(values)):
        samples = np.flatnonzero(~np.isnan(values[row]))
        x, codes = values[row][samples], batches[samples]
        sizes = np.bincount(codes)
        basis, rank = np.empty((len(covariates), len(x))), 0
        for index in range(len(covariates)):
            vector = covariates[index][samples]
            norm = _remove_projection(vector, codes, sizes, basis[:rank])
            if norm > 0:
                for k in range(len(x)):
                    basis[rank, k] = vector[k] / norm
                rank += 1
        parameter_counts[row] = max(rank + int(np.count_nonzero(sizes)) - 1, 0)
        norm = _remove_projection(x, codes, sizes, basis[:rank])
        if norm == 0:
            continue
        for _ in range(iteration_count):
            limit = _WINSOR_LIMIT * norm / np.sqrt(len(x))
            for k in range(len(x)):
                excess = x[k] - min(max(x[k], -limit), limit)
                residuals[row, samples[k]] += excess
                x[k] -= excess
            norm = _remove_projection(x, codes, sizes, basis[:rank])
        for k in range(len(x)):
            residuals[row, samples[k]] += x[k]
    return residuals, parameter_counts


@kernel
def _remove_projection(
    x: np.ndarray, codes: np.ndarray, sizes: np.ndarray, basis: np.ndarray
) -> float:
    """Subtract the batch means and the orthonormal ``basis`` in place. Return the norm, or 0."""
    sums, original_norm = np.zeros(len(sizes)), np.sqrt(np.sum(x * x))
    for k in range(len(x)):
        sums[codes[k]] += x[k]
    for k in range(len(x)):
        x[k] -= sums[codes[k]] / sizes[codes[k]]
    for index in range(len(basis)):
        coefficient = np.sum(x * basis[index])
        for k in range(len(x)):
            x[k] -= coefficient * basis[index, k]
    norm = np.sqrt(np.sum(x * x))
    return norm if norm > _TOLERANCE * original_norm else 0.0
