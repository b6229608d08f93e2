"""The candidate predictors of a layer: every layer's features, and their eigengenes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from ...kernels.jit import kernel
from ...kernels.linalg import compute_dot
from ..row_statistics import MIN_SHARED_SAMPLES, standardise_rows
from .standardisation import StandardisedLayer

_EIGENGENE_COUNT, _SKETCH_RANK, _FACTOR_COUNT = 96, 128, 6
_NOISE_VARIANCE = 0.4  # the fraction of a feature's variance that eigengenes never explain
_WHITENING = 5.0  # Eigengenes with a higher variance are damped in the search for predictors.
_SOURCE_WEIGHT = 0.5
_LOW_RANK_ITERATIONS = 4
_ROW_BATCH_SIZE = 1_024  # keeps the temporary arrays in the CPU cache


class CovarianceSketch(NamedTuple):
    """A few rows with about the same sample covariance as many standardised features."""

    rows: np.ndarray
    sums_of_squares: np.ndarray  # by sample, summed over the features
    feature_count: int
    samples: pd.Index

    def compute_residual_squares(self, samples: pd.Index) -> np.ndarray:
        residual = (self.sums_of_squares - np.einsum("fs,fs->s", self.rows, self.rows)).clip(0)
        return pd.Series(residual, self.samples).reindex(samples).fillna(0).to_numpy()


@dataclass(frozen=True)
class PredictorSet:
    """``z`` starts with the target layer's features. Its last row, index -1, is zero."""

    z: np.ndarray
    sources: np.ndarray  # each row's layer, as an index into ``relevance``
    relevance: np.ndarray
    layer_weights: np.ndarray  # in the eigengenes; they sum to 1
    layer_sizes: np.ndarray  # feature counts, including sketched features
    sample_weights: np.ndarray  # by fitted sample; lower for outliers
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray  # fitted samples x eigengenes, orthonormal
    loadings: np.ndarray  # rows x eigengenes, for at least the target layer
    eigengenes: np.ndarray  # samples x eigengenes
    noise: float

    @classmethod
    def from_layers(
        cls,
        name: str,
        layers: Mapping[str, StandardisedLayer],
        relevance: Mapping[str, float],
        sketches: Mapping[str, CovarianceSketch],
    ) -> "PredictorSet":
        """``relevance`` lists the layer ``name`` first, then its sources. 0 excludes a layer.

        ``sketches`` represent the features that are not in ``layers``.
        """
        target, names, fitted_count = layers[name], list(relevance), layers[name].observed.shape[1]
        blocks = [(i, layers[x].z, layers[x].samples) for i, x in enumerate(names) if x in layers]
        sizes = np.array([len(layers[x].z) if x in layers else 0 for x in names])
        for source, sketch in sketches.items():
            blocks.append((names.index(source), sketch.rows, sketch.samples))
            sizes[names.index(source)] += sketch.feature_count
        z, sources = _stack_blocks(blocks, target.samples)
        relevances = np.array(list(relevance.values()))
        weights = relevances * np.sqrt(sizes / sizes[0])
        weights[1:] = weights[1:] * _SOURCE_WEIGHT / np.sqrt(max(len(sizes) - 1, 1)) + 1e-6
        weights /= weights.sum()
        row_weights = np.sqrt(weights / sizes)[sources, None].astype(np.float32)
        weighted = z[:, :fitted_count] * row_weights
        variance = np.einsum("fs,fs->s", weighted, weighted) + 1e-9
        for source, sketch in sketches.items():
            residual = sketch.compute_residual_squares(target.samples[:fitted_count])
            variance += (weights / sizes)[names.index(source)] * residual
        sample_weights = np.sqrt(1.1 / (variance / variance.mean() + 0.1))
        weighted *= sample_weights
        eigenvalues, eigenvectors, scores = _compute_top_eigenpairs(weighted, _EIGENGENE_COUNT)
        # Only new samples need the loadings of the other layers.
        rows = slice(None if z.shape[1] > fitted_count else len(target.z))
        loadings = weighted[rows] @ (eigenvectors / np.sqrt(eigenvalues))
        loadings *= row_weights[rows]
        new_scores = z[rows, fitted_count:].T @ loadings
        eigengenes = np.vstack([scores / sample_weights[:, None], new_scores])
        unexplained = max(0, variance @ sample_weights**2 - eigenvalues.sum()) / fitted_count
        noise = float(_NOISE_VARIANCE + unexplained)
        decomposition = sample_weights, eigenvalues, eigenvectors, loadings, eigengenes, noise
        return cls(z, sources, relevances, weights, sizes, *decomposition)

    def replace_sketches(
        self, target: StandardisedLayer, candidates: Sequence[StandardisedLayer | None]
    ) -> "PredictorSet":
        """Replace the sketch rows by each layer's candidate predictors."""
        blocks = [(i, x.z, x.samples) for i, x in enumerate(candidates) if x]
        z, sources = _stack_blocks([(0, target.z, target.samples), *blocks], target.samples)
        return replace(self, z=z, sources=sources)

    def add_covariates(self, covariates: np.ndarray) -> "PredictorSet":
        """Add covariates x fitted samples as predictors, attributed to the target layer."""
        rows = np.zeros((len(covariates) + 1, self.z.shape[1]), np.float32)
        rows[:-1, : covariates.shape[1]] = (
            standardise_rows(covariates)[0] * covariates.shape[1] ** 0.5
        )
        sources = np.pad(self.sources, (0, len(covariates)))
        return replace(self, z=np.vstack([self.z[:-1], rows]), sources=sources)

    def compute_factors(self) -> np.ndarray:
        """Return samples x top eigengenes, centred, with a prior slope variance of 1 residual."""
        eigenvalues, sample_count = self.eigenvalues, len(self.sample_weights)
        rank = min(_FACTOR_COUNT, max(sample_count - 3, 0), len(eigenvalues))
        noise = eigenvalues[rank:].sum() / max(sample_count - 1 - rank, 1) + self.noise / 4
        excess = (eigenvalues[:rank] / noise - 1).clip(0.05)
        factors = self.eigengenes[:, :rank] * np.sqrt(excess / eigenvalues[:rank]).astype(float)
        return factors - factors[:sample_count].mean(axis=0)

    def impute_low_rank(self, missing: np.ndarray) -> np.ndarray:
        """Return the target layer's rows, with ``missing`` cells estimated from the eigengenes."""
        shrinkage = self.eigenvalues / (self.eigenvalues + _NOISE_VARIANCE)
        shrinkage *= float(self.layer_sizes[0] / self.layer_weights[0])
        z, scores = self.z[: len(missing)].copy(), self.eigengenes.copy()
        cells = np.divmod(np.flatnonzero(missing), missing.shape[1])
        for _ in range(_LOW_RANK_ITERATIONS):
            _update_low_rank(z, *cells, self.loadings, scores * shrinkage, scores)
        return z

    def compute_whitened_rows(self, whitening: float = _WHITENING) -> np.ndarray:
        """Return rows of norm 1, whose products are correlations beyond the top eigengenes."""
        damping = 1 - np.sqrt(whitening / (whitening + self.eigenvalues))
        whitened = np.empty((len(self.z), len(self.sample_weights)), np.float32)
        for start in range(0, len(self.z), _ROW_BATCH_SIZE):
            rows = slice(start, start + _ROW_BATCH_SIZE)
            z = np.multiply(self.z[rows, : whitened.shape[1]], self.sample_weights, whitened[rows])
            z -= z.mean(axis=1, keepdims=True)
            z -= np.linalg.multi_dot([z, self.eigenvectors * damping, self.eigenvectors.T])
            z /= np.sqrt(np.einsum("fs,fs->f", z, z) + 1e-9)[:, None]
        return whitened


def compress_rows(z: np.ndarray, fitted_count: int) -> np.ndarray:
    """Return a sketch's rows. Only the first ``fitted_count`` columns affect the others."""
    fitted = z[:, :fitted_count]
    eigenvalues, eigenvectors, _ = _compute_top_eigenpairs(fitted, _SKETCH_RANK)
    return (fitted @ (eigenvectors / np.sqrt(eigenvalues))).T @ z


def _stack_blocks(
    blocks: Sequence[tuple[int, np.ndarray, pd.Index]], samples: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """Align (source, rows, samples) blocks to ``samples``. Return ``z`` and ``sources``."""
    sources = np.concatenate([*(np.full(len(rows), i) for i, rows, _ in blocks), [0]])
    z, start = np.zeros((len(sources), len(samples)), np.float32), 0
    for _, rows, block_samples in blocks:
        out = z[start : (start := start + len(rows))]
        if block_samples.equals(samples):
            out[:] = rows
        else:
            indices = block_samples.get_indexer(samples)
            np.multiply(rows.take(indices, axis=1), indices >= 0, out=out)
    return z, sources


@kernel
def _update_low_rank(
    z: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    loadings: np.ndarray,
    shrunk_scores: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Estimate the cells of ``z`` from ``shrunk_scores``, and add their effect to ``scores``."""
    for cell in range(len(rows)):
        loading, column = loadings[rows[cell]], columns[cell]
        estimate = compute_dot(loading, shrunk_scores[column])
        change, z[rows[cell], column] = estimate - z[rows[cell], column], estimate
        for k in range(len(loading)):
            scores[column, k] += change * loading[k]


def _compute_top_eigenpairs(
    rows: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decompose ``rows.T @ rows``, by subspace iteration if it is large.

    Also return each sample's scores, on loadings of norm 1.
    """
    if (sample_count := rows.shape[1]) <= 2 * rank:
        basis, product = np.eye(sample_count, dtype=np.float32), rows.T @ rows
    else:
        basis = np.random.default_rng(0).standard_normal((sample_count, rank + 16), np.float32)
        product = rows.T @ (rows @ basis)
        for _ in range(2):
            basis = scipy.linalg.qr(product, mode="economic", check_finite=False)[0]
            product = rows.T @ (rows @ basis)
    values, vectors = np.linalg.eigh(basis.T @ product)
    count = max(1, min(rank, sample_count - 1, len(rows)))
    values, vectors = values[::-1][:count].clip(1e-4), vectors[:, ::-1][:, :count].copy()
    return values, basis @ vectors, product @ vectors / np.sqrt(values)


def score_relevance(
    sources: Mapping[str, StandardisedLayer], target: StandardisedLayer
) -> dict[str, float]:
    """Score from 0 to 1 each source's excess variance along the top axes of ``target``."""

    @cache  # Most sources share the same samples.
    def find_axes(is_shared: tuple[bool, ...]) -> tuple[np.ndarray, float]:
        y = _centre_rows(target.z.compress(is_shared, axis=1))
        rank = min(10, y.shape[1] // 4)
        _, axes, _ = _compute_top_eigenpairs(y / np.float32(np.sqrt(len(y))), rank)
        return axes, _compute_explained_fraction(y, axes)

    scores = {}
    for name, source in sources.items():
        indices = source.samples.get_indexer(target.samples)
        if len(shared := indices[indices >= 0]) >= MIN_SHARED_SAMPLES:
            axes, maximum = find_axes(tuple((indices >= 0).tolist()))
            actual = _compute_explained_fraction(_centre_rows(source.z.take(shared, axis=1)), axes)
            null_fraction = axes.shape[1] / (len(shared) - 1)
            relative_excess = (actual - null_fraction) / max(maximum - null_fraction, 1e-9)
            scores[name] = float(np.sqrt(np.clip(relative_excess, 0, 1)))
    return scores


def _centre_rows(z: np.ndarray) -> np.ndarray:
    return z - z.mean(axis=1, keepdims=True)


def _compute_explained_fraction(z: np.ndarray, axes: np.ndarray) -> float:
    return np.sum((z @ axes) ** 2) / (np.sum(z**2) + 1e-9)
