"""Fitting one layer's stacking and missingness models on holdout cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...execution import RowTask, Runner
from ..row_statistics import compute_row_means, split_rows
from .base_predictions import BaseLearnerSet
from .holdout import Holdout, HoldoutScore, sample_holdout_mask
from .missingness.batch_dropout import BatchDropout
from .missingness.fitting import compute_cell_weights, fit_missingness, has_curve_evidence
from .missingness.mixture import Calibration
from .missingness.model import MissingnessModel
from .missingness.validation import ValidationMask, draw_validation_mask, estimate_calibration
from .prediction import BlockPredictor, ScaledLayer
from .stacking import StackingModel
from .standardisation import StandardisedLayer

# A task has some milliseconds of fixed cost, which holds the GIL. Even counts keep 2 cores busy.
_MIN_TASK_CELLS, _MAX_TASK_MULTIPLE = 8_192, 4
# With fewer missing values, better initial estimates would double the time for a negligible gain.
# A block gains less, since its candidate predictors from other blocks are not refined.
_MIN_REFINED_FRACTION, MIN_REFINED_BLOCK_FRACTION = 0.1, 0.15
# With a detection curve, the predicted variances shift the values, so a small holdout is repeated.
_MIN_CURVE_HOLDOUT_CELLS, _MAX_HOLDOUT_REPEATS = 1_000, 4


class LayerFit(NamedTuple):
    stacking: StackingModel
    missingness: MissingnessModel
    score: HoldoutScore


@dataclass(frozen=True)
class LayerFitter:
    name: str
    layer: ScaledLayer
    subsample: np.ndarray  # indices of the features in which cells are masked
    create_learners: Callable[
        [StandardisedLayer, np.ndarray], BaseLearnerSet
    ]  # given a target mask
    runner: Runner
    seed: int
    is_block: bool  # of a large cohort

    def fit(
        self,
        state: StandardisedLayer,
        mask: np.ndarray,
        batch_dropout: BatchDropout | None,
        missingness: str | MissingnessModel | None,
    ) -> tuple[LayerFit, StandardisedLayer]:
        """Return the fit, and ``state`` with refined estimates of its missing values.

        The holdout cells in ``mask`` are missing in ``state``. ``missingness`` is a forced
        mechanism, a fitted model, or None to infer the mechanism.
        """
        rows = self.subsample
        validation = None
        learners = self.create_learners(state, ~state.observed)
        predictions, holdout = self.predict_holdout(learners, state, mask)
        at_random = MissingnessModel.create_at_random(len(self.layer.samples))
        predictor = BlockPredictor(learners, state, holdout.fit_stacking(), self.layer, at_random)
        if not isinstance(missingness, MissingnessModel):
            _, cells = predictor.create_cells(rows, predictions).drop_holdout()
            weights = compute_cell_weights(cells, batch_dropout)
            if 0 < mask.sum() < _MIN_CURVE_HOLDOUT_CELLS and has_curve_evidence(cells, weights):
                holdout = self._extend_holdout(holdout, state)
                predictor = replace(predictor, stacking=holdout.fit_stacking())
                _, cells = predictor.create_cells(rows, predictions).drop_holdout()
            missingness = fit_missingness(cells, weights, batch_dropout, missingness)
            validation = draw_validation_mask(missingness, cells, np.random.default_rng(self.seed))
        predictor = replace(predictor, missingness=missingness)
        state, stacking = self._refine_estimates(predictor, predictions), predictor.stacking
        if validation:
            calibration = self._run_validation(predictor, state, validation)
            missingness = replace(missingness, calibration=calibration)
        return LayerFit(stacking, missingness, self.score_holdout(holdout, stacking)), state

    def predict_holdout(
        self, learners: BaseLearnerSet, state: StandardisedLayer, mask: np.ndarray
    ) -> tuple[np.ndarray, Holdout]:
        """Return the predictions for all of the subsample's targets, and for those in ``mask``."""
        predictions = self._predict_rows("holdout", learners, self.subsample)
        is_holdout = mask[self.subsample][learners.target_mask[self.subsample]]
        scale = state.scale[rows := np.nonzero(mask)[0], 0]
        ground_truth = (self.layer.values[mask] - state.centre[rows, 0]) / scale
        return predictions, Holdout(predictions[is_holdout], ground_truth, scale, rows)

    def score_holdout(self, holdout: Holdout, stacking: StackingModel) -> HoldoutScore:
        return holdout.compute_score(stacking, self.layer.values[self.subsample])

    def _refine_estimates(
        self, predictor: BlockPredictor, predictions: np.ndarray
    ) -> StandardisedLayer:
        target_mask, rows = predictor.learners.target_mask, self.subsample
        in_subsample = target_mask & np.isin(np.arange(len(target_mask)), rows)[:, None]
        state = predictor.state.replace_estimates(
            in_subsample, predictor.predict_means(rows, predictions)
        )
        if should_refine(predictor.missingness, np.isnan(self.layer.values), self.is_block):
            remaining, title = target_mask & ~in_subsample, f"{self.name}: initial estimates"
            means = map_rows(self.runner, title, predictor.predict_means, remaining)
            state = state.replace_estimates(remaining, means)
        return state

    def _extend_holdout(self, first: Holdout, state: StandardisedLayer) -> Holdout:
        values, repeats = self.layer.values, [first]
        for index in range(min(_MIN_CURVE_HOLDOUT_CELLS // len(first.rows), _MAX_HOLDOUT_REPEATS)):
            rng = np.random.default_rng([self.seed, index + 1])
            mask = sample_holdout_mask(values, self.subsample, rng)
            masked = _replace_values(state, np.where(mask, np.nan, values), mask)
            repeats.append(
                self.predict_holdout(self.create_learners(masked, mask), masked, mask)[1]
            )
        return Holdout(*map(np.concatenate, zip(*repeats, strict=True)))

    def _run_validation(
        self, predictor: BlockPredictor, state: StandardisedLayer, validation: ValidationMask
    ) -> Calibration:
        """Impute the cells of ``validation`` as the real missing values will be."""
        rows, values = self.subsample[validation.rows], self.layer.values.copy()
        shifted = values[rows] + validation.offsets[:, None]
        values[rows] = np.where(validation.mask, np.nan, shifted)
        state = _replace_values(state, values, np.isin(np.arange(len(values)), rows)[:, None])
        learners = self.create_learners(state, ~state.observed)
        layer = ScaledLayer(values, state.samples)
        predictor = replace(predictor, learners=learners, state=state, layer=layer)
        cells = predictor.create_cells(rows, self._predict_rows("validation", learners, rows))
        mixture, _ = replace(predictor.missingness, calibration=None).predict(cells)
        return estimate_calibration(mixture, shifted[cells.rows, cells.columns], cells.rows)

    def _predict_rows(self, stage: str, learners: BaseLearnerSet, rows: np.ndarray) -> np.ndarray:
        tasks = _split_tasks(rows, len(self.layer.samples))
        return np.vstack(self.runner.map(f"{self.name}: {stage}", learners.predict, tasks))


def should_refine(missingness: MissingnessModel, missing: np.ndarray, is_block: bool) -> bool:
    """Whether to predict the ``missing`` cells twice, the first time as initial estimates."""
    threshold = MIN_REFINED_BLOCK_FRACTION if is_block else _MIN_REFINED_FRACTION
    return bool(missingness.curve or missing.mean() > threshold)


def map_rows(runner: Runner, title: str, predict: RowTask, mask: np.ndarray) -> np.ndarray:
    """Run ``predict`` on the rows that have a cell in ``mask``, divided into tasks."""
    if not len(rows := np.flatnonzero(mask.any(axis=1))):
        return np.empty(0)
    return np.concatenate(runner.map(title, predict, _split_tasks(rows, mask.shape[1])))


def _split_tasks(rows: np.ndarray, sample_count: int) -> list[np.ndarray]:
    multiple = min(2 * (len(rows) * sample_count // _MIN_TASK_CELLS), _MAX_TASK_MULTIPLE)
    return split_rows(rows, multiple or 1)


def _replace_values(
    state: StandardisedLayer, values: np.ndarray, reset: np.ndarray
) -> StandardisedLayer:
    """Keep the estimates of ``state``, except those in ``reset``, which become the row mean."""
    return StandardisedLayer.from_values(
        values, state.samples, np.where(reset, compute_row_means(values), state.to_values())
    )
