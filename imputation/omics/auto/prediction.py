"""From the base learners' predictions to each cell's value, interval, mechanism and draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...schema import SampleDesign
from ..row_statistics import compute_row_means
from .base_learners import EIGENGENES, KERNEL_RIDGE
from .base_predictions import ADJACENT, FIRST_LAYER, LEARNERS, BaseLearnerSet
from .missingness.cells import MissingCells
from .missingness.mixture import Component
from .missingness.model import MissingnessModel
from .stacking import StackingModel
from .standardisation import StandardisedLayer
from .stated_limits import StatedLimits

VALUE, LOWER, UPPER, DEVIATION, DETECTION, BATCH, FEATURE_LIMIT, FIRST_SOURCE = range(8)
_MEAN_PRIOR_DEVIATION = 30  # in residual standard deviations, which makes the prior flat
_VARIANCE_PRIOR_DOF = 8


class ScaledLayer(NamedTuple):
    """A layer's modelled features and samples, on its modelling scale."""

    values: np.ndarray
    samples: pd.Index
    limits: StatedLimits | None = None  # includes any new samples
    design: SampleDesign | None = None


@dataclass(frozen=True)
class BlockPredictor:
    """Predicts ``learners.target_mask``, which includes all missing cells of ``layer``."""

    learners: BaseLearnerSet
    state: StandardisedLayer  # ``layer`` with its current estimates
    stacking: StackingModel
    layer: ScaledLayer
    missingness: MissingnessModel
    draw_count: int = 0
    seed: int = 0

    def predict_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return a row for each cell: ``VALUE`` etc., each source's fraction, and each draw."""
        predictions = self.learners.predict(rows)
        cells = self.create_cells(rows, predictions)
        mixture, feature_limit = self.missingness.predict(cells)
        value, variance = mixture.compute_moments()
        rng, draws = np.random.default_rng([self.seed, rows[0]]), []
        observed = self.learners.observed[rows]
        for errors in _iter_errors(cells.factors, observed, self.draw_count, rng):
            shared = rng.random(len(rows))[cells.rows]
            draws.append(mixture.draw_values(errors[cells.rows, cells.columns], shared, rng))
        interval = mixture.compute_interval(self.stacking.interval_multipliers)
        probabilities = mixture.detection_probability, mixture.weight[Component.BATCH]
        columns = value, *interval, np.sqrt(variance), *probabilities, feature_limit[cells.rows]
        return np.column_stack([*columns, self._compute_source_fractions(predictions), *draws])

    def predict_means(self, rows: np.ndarray, predictions: np.ndarray | None = None) -> np.ndarray:
        """Return each cell's initial estimate. Holdout cells are missing at random."""
        predictions = self.learners.predict(rows) if predictions is None else predictions
        cells = self.create_cells(rows, predictions)
        if not (self.missingness.depends_on_value or self.layer.limits):
            return cells.mean
        means, (is_missing, cells) = cells.mean.copy(), cells.drop_holdout()
        means[is_missing] = self.missingness.predict(cells)[0].compute_moments().mean
        return means

    def create_cells(self, rows: np.ndarray, predictions: np.ndarray) -> MissingCells:
        """Stack the base learners' predictions, and return them on the layer's scale."""
        state, layer, values = self.state, self.layer, self.layer.values[rows]
        cell_rows, columns = np.nonzero(self.learners.target_mask[rows])
        scale, centre = (x[rows[cell_rows], 0] for x in (state.scale, state.centre))
        mean, deviation = self.stacking.predict(predictions, scale)
        if self.missingness.depends_on_value or layer.limits:
            # Stacking shrinks toward ``state.centre``, which the estimates have already shifted.
            offset = (compute_row_means(values)[cell_rows, 0] - centre) / scale
            mean = mean + max(1 - self.stacking.weights[: KERNEL_RIDGE + 1].sum(), 0) * offset
        limit, side = StatedLimits.create_empty(len(columns))
        if layer.limits:
            limit, side = layer.limits.select_cells((rows[cell_rows], columns))
        moments = mean * scale + centre, (deviation * scale) ** 2
        features = values, state.scale[rows, 0] ** 2, self.learners.predictors.compute_factors()
        return MissingCells(*features, cell_rows, columns, *moments, limit, side)

    def _compute_source_fractions(self, predictions: np.ndarray) -> np.ndarray:
        weights = dict(zip(LEARNERS, self.stacking.weights + 1e-9, strict=True))
        eigengene_weight, adjacent_weight = weights.pop(EIGENGENES), weights.pop(ADJACENT)
        fractions = predictions[:, FIRST_LAYER:] * sum(weights.values())
        fractions = fractions + eigengene_weight * self.learners.predictors.layer_weights
        fractions[:, 0] += adjacent_weight * self.learners.predictors.relevance[0]
        return fractions / fractions.sum(axis=1, keepdims=True)


def _iter_errors(
    factors: np.ndarray, observed: np.ndarray, draw_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield ``draw_count`` arrays of features x samples, with variance 1 in each cell.

    A feature's errors are correlated through the uncertainty of its mean, its variance and its
    slopes on ``factors`` (samples x eigengenes). ``observed`` is features x fitted samples.
    """
    if not draw_count:
        return
    basis = np.column_stack([np.full(len(factors), _MEAN_PRIOR_DEVIATION), factors])
    fitted = basis[: observed.shape[1]]
    covariance = np.linalg.inv((fitted.T * observed[:, None, :]) @ fitted + np.eye(basis.shape[1]))
    products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
    variance = 1 + covariance.reshape(len(covariance), -1) @ products.T
    cholesky = np.linalg.cholesky(covariance)
    dof = observed.sum(axis=1, keepdims=True) - 1 + _VARIANCE_PRIOR_DOF
    for _ in range(draw_count):
        slopes = (cholesky @ rng.standard_normal((*cholesky.shape[:2], 1)))[:, :, 0]
        errors = slopes @ basis.T + rng.standard_normal(variance.shape)
        yield errors * np.sqrt((dof - 2) / rng.chisquare(dof) / variance)
