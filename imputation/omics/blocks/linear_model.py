"""A saved linear regression for each feature of a large layer, which needs no fitted values.

The base learners refit each feature whenever they predict, at a cost that grows with the fitted
cohort. This regression on the same predictors and on the layer's eigengenes is computed once, so
the cost of new samples grows only with their own cells. It assumes values missing at random.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..auto.cohort import CohortModel, GlobalParameters
from ..auto.standardisation import StandardisedLayer
from ..neighbours import NO_NEIGHBOUR
from .plan import Block
from .sketches import StoredSketch

# A smaller layer needs the eigengenes of the others. The second limit is for the largest layer.
MIN_FEATURES, MIN_LARGEST_FEATURES = 4_096, 1_024
RANK, PREDICTOR_COUNT = 96, 15
_NOISE_VARIANCE, _RIDGE_STRENGTH, _SELECTION_PENALTY = 0.4, 0.4, 8.0
_BATCH_CELLS = 2**19
# A row of the saved model, so this is part of the store format. Values are on the modelling scale.
RECORD = np.dtype(
    [
        ("extremes", "<f8", 2),  # of the observed values, in the layer's units
        ("centre", "<f8"),
        ("scale", "<f4"),
        ("deviation", "<f4"),  # of the residual, relative to ``scale``; 0 without a regression
        ("predictors", "<i4", PREDICTOR_COUNT),  # among the modelled features of all layers
        ("slopes", "<f4", PREDICTOR_COUNT),  # of the standardised value on the centred predictors
        ("loadings", "<f2", RANK),
        ("eigengene_slopes", "<f2", RANK),
    ]
)


class BlockPredictors(NamedTuple):
    """The rows start with the block's own."""

    z: np.ndarray  # rows x fitted samples
    scale: np.ndarray  # by row
    features: np.ndarray  # by row, among the modelled features of all layers
    selected: np.ndarray  # features x predictors: indices of rows, or -1


def list_eligible_layers(
    sizes: Mapping[str, int], shared: Mapping[str, GlobalParameters]
) -> list[str]:
    """``sizes`` has each layer's count of modelled features."""
    is_censored = {n: x.missingness and x.missingness.depends_on_value for n, x in shared.items()}
    min_size = np.clip(max(sizes.values()), MIN_LARGEST_FEATURES, MIN_FEATURES)
    return [name for name, size in sizes.items() if size >= min_size and not is_censored[name]]


def get_spans(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Return each layer's rows among the modelled features of all layers."""
    stops = accumulate(sizes.values())
    return {
        name: slice(stop - x, stop) for (name, x), stop in zip(sizes.items(), stops, strict=True)
    }


def collect_predictors(
    model: CohortModel, block: Block, candidates: np.ndarray, sizes: Mapping[str, int]
) -> BlockPredictors:
    """``model`` is the block's, once imputed. ``candidates`` is from its ``CandidateSet``."""
    scaled, spans = model.scaled, get_spans(sizes)
    z, (_, tables, selected) = scaled.select_all_predictors(block.layer), scaled.context
    assert selected is not None
    scales, features = [scaled.tables[block.layer].scale[:, 0]], [np.r_[block.span]]
    for name in (x for x in scaled.relevance[block.layer] if x in tables):
        scales.append(tables[name].scale[:, 0])
        features.append(
            candidates[(spans[name].start <= candidates) & (candidates < spans[name].stop)]
        )
    # New samples have no covariates, which follow the features. The last row of ``z`` is zero.
    selected = np.where(selected < sum(map(len, features)), selected, NO_NEIGHBOUR)
    scale = np.concatenate([*scales, [1]])
    return BlockPredictors(z, scale + (scale == 0), np.concatenate([*features, [0]]), selected)


def fit_records(
    values: np.ndarray,
    table: StandardisedLayer,
    regression: tuple[StoredSketch, BlockPredictors] | None,
) -> np.ndarray:
    """Return a block's records as 64-bit words. Without ``regression`` it only serves others."""
    records = np.zeros(len(values), RECORD)
    records["extremes"] = np.column_stack([x.reduce(values, axis=1) for x in (np.fmin, np.fmax)])
    records["centre"], records["scale"] = table.centre[:, 0], table.scale[:, 0]
    if regression:
        _fit_regressions(records, table.observed.sum(axis=1), *regression)
    return records.view("<i8").reshape(len(values), -1)


def _fit_regressions(
    records: np.ndarray, counts: np.ndarray, sketch: StoredSketch, predictors: BlockPredictors
) -> None:
    """The eigengenes are random effects, so the predictors are fitted on whitened rows."""
    z, sample_count = predictors.z, predictors.z.shape[1]
    _, singular_values, axes = np.linalg.svd(sketch.rows, full_matrices=False)
    axes, eigenvalues = axes[:RANK], singular_values[:RANK] ** 2 / sketch.feature_count
    unexplained = max(sketch.sums_of_squares.sum() / sketch.feature_count - eigenvalues.sum(), 0)
    shrinkage = eigenvalues / (eigenvalues + _NOISE_VARIANCE + unexplained / sample_count)
    loadings = z @ axes.T
    whitened = z - (loadings * (1 - np.sqrt(1 - shrinkage))) @ axes
    records["loadings"][:, : len(axes)] = loadings[: len(records)]
    batch_size = max(1, _BATCH_CELLS // sample_count // PREDICTOR_COUNT)
    for start in range(0, len(records), batch_size):
        rows = np.arange(start, min(start + batch_size, len(records)))
        selected = predictors.selected[rows, :PREDICTOR_COUNT]
        design = whitened[np.column_stack([selected, rows])]
        slopes, error = _solve_ridge(
            (design @ design.transpose(0, 2, 1)).astype(float), counts[rows]
        )
        residual = loadings[rows] - np.einsum("fk,fkr->fr", slopes.astype("f4"), loadings[selected])
        records["eigengene_slopes"][rows, : len(axes)] = residual * shrinkage
        records["predictors"][rows, : selected.shape[1]] = predictors.features[selected]
        records["slopes"][rows, : selected.shape[1]] = slopes / predictors.scale[selected]
        records["deviation"][rows] = np.sqrt((error + 0.1) / counts[rows])


def _solve_ridge(gram: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of the last variable on the others, and the residual sum of squares.

    A slope's prior variance follows the variance that its predictor explains, and the probability
    that this is more than the best of many unrelated candidates would.
    """
    count, products, total = gram.shape[1] - 1, gram[:, :-1, -1], gram[:, -1, -1]
    diagonal = np.arange(count)
    squares = gram[:, diagonal, diagonal] + 1e-6
    explained = (products**2 / (squares * total[:, None] + 1e-9)).clip(1e-9, 0.99)
    evidence = expit(-counts[:, None] / 2 * np.log1p(-explained) - _SELECTION_PENALTY)
    best = explained.max(axis=1, keepdims=True)
    prior = _RIDGE_STRENGTH * best / (1 - best) * explained / explained.sum(axis=1, keepdims=True)
    system = gram[:, :-1, :-1].copy()
    system[:, diagonal, diagonal] = 1.0001 * squares + 1 / (prior * (0.05 + evidence))
    slopes = np.linalg.solve(system, products[:, :, None])[:, :, 0]
    return slopes, (total - np.einsum("fk,fk->f", slopes, products)).clip(0)
