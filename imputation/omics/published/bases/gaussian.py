"""Features as draws from one Gaussian over the samples: the model behind svd and bpca.

Its precision matrix, in units of the noise, is ``I - axes.T @ axes``. For a wide array no
samples x samples matrix is formed, so the time is linear in the samples.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....kernels.jit import kernel
from ....kernels.linalg import invert_block
from .regression import flatten_predictors, regress_rows

_MAX_DENSE_SAMPLES = 160  # Up to this, samples x samples matrices are faster at any shape.
_MIN_SHRINKAGE = 1e-12  # A weaker axis is a rounding error.


class LowRankSum(NamedTuple):
    """A symmetric matrix: ``diagonal``, plus each term's ``left @ right.T`` at its ``columns``."""

    diagonal: np.ndarray
    terms: list[tuple[np.ndarray, np.ndarray, np.ndarray]]

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        product = self.diagonal[:, None] * vectors
        for columns, left, right in self.terms:
            product[columns] += left @ (right.T @ vectors[columns])
        return product

    def compute_trace(self) -> float:
        return self.diagonal.sum() + sum(np.vdot(left, right) for _, left, right in self.terms)


def is_wide(values: np.ndarray) -> bool:
    return values.shape[1] > max(2 * len(values), _MAX_DENSE_SAMPLES)


def decompose_scatter(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``eigh(rows.T @ rows)``, without the null space if ``rows`` is wide."""
    if not is_wide(rows):
        return np.linalg.eigh(rows.T @ rows)
    eigenvalues, vectors = np.linalg.eigh(rows @ rows.T)
    vectors = rows.T @ vectors
    return eigenvalues, vectors / np.linalg.norm(vectors, axis=0).clip(1e-300)


def compute_axes(vectors: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """``vectors`` has an eigenvector in each column, and ``signal`` its signal-to-noise ratio."""
    shrinkage = signal / (1 + signal)
    return (vectors * np.sqrt(shrinkage)).T[shrinkage > _MIN_SHRINKAGE]


def stack_states(states: Sequence[np.ndarray]) -> np.ndarray:
    """Pad with rows of zeros, which are axes without effect."""
    row_count = max(map(len, states))
    return np.array([np.pad(x, ((0, row_count - len(x)), (0, 0))) for x in states])


def impute_conditional_means(
    centred: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray | LowRankSum]:
    """Return the rows imputed by conditional means, and the sum of conditional covariances."""
    missing = np.isnan(centred)
    imputed = np.where(missing, 0.0, centred)
    if not is_wide(centred):
        precision = np.eye(centred.shape[1]) - axes.T @ axes
        return imputed, _impute_rows(imputed, missing, imputed @ precision, precision)
    terms = []
    for row, mask, scores in zip(imputed, missing, imputed @ axes.T, strict=True):
        block = axes[:, columns := np.flatnonzero(mask)].T
        if len(columns) < len(axes):  # The smaller of two equivalent systems is solved.
            gain = np.linalg.solve(np.eye(len(columns)) - block @ block.T, block)
        else:
            gain = block @ np.linalg.inv(np.eye(len(axes)) - block.T @ block)
        row[columns] = gain @ scores
        terms.append((columns, gain, block))
    return imputed, LowRankSum(missing.sum(axis=0), terms)


def regress_on_eigengenes(
    targets: np.ndarray, predictors: np.ndarray, prior: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Impute each target from the eigengenes of its predictors (targets x predictors x samples).

    ``prior`` maps their ascending eigenvalues to signal-to-noise ratios.
    """
    eigenvalues, vectors = np.linalg.eigh(predictors @ predictors.mT)
    eigenvalues = eigenvalues.clip(0)
    scale = np.sqrt(prior(eigenvalues) / eigenvalues.clip(1e-9))
    eigengenes, indices = flatten_predictors((vectors * scale[:, None, :]).mT @ predictors)
    return regress_rows(targets, eigengenes, np.where(scale > 1e-3, indices, -1), ridge=1.0)


@kernel
def _impute_rows(
    imputed: np.ndarray, missing: np.ndarray, gradient: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Missing columns m have covariance C = inv(precision[m, m]) and mean -C @ gradient[m]."""
    columns, buffer = np.empty(len(precision), np.uint32), np.empty(len(precision))
    block, covariance, total = np.zeros_like(precision), precision.copy(), np.zeros_like(precision)
    for row in range(len(imputed)):
        count = 0
        for s in range(len(precision)):
            columns[np.uint64(count)] = s
            count += missing[row, s]
        if not count:
            continue
        for i in range(count):
            for j in range(i + 1):
                block[j, i] = precision[columns[i], columns[j]]
        invert_block(block, count, covariance, buffer)
        for i in range(count):
            mean = 0.0
            for j in range(count):
                mean -= covariance[i, j] * gradient[row, columns[j]]
                total[columns[i], columns[j]] += covariance[i, j]
            imputed[row, columns[i]] = mean
    return total
