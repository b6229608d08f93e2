"""The models that impute one layer, and each feature's weights for them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...execution import Runner, report_progress
from .. import row_statistics
from ..simplex_weights import fit_simplex_weights
from .cross_layer import CrossLayerModel
from .within_layer import WithinLayerModel, clip_to_observed_range

Arrays = list[np.ndarray]
_HOLDOUT_COUNT = 30
_SUBSAMPLE_ROWS = 256
_LAYER_SHRINKAGE = 0.01  # toward equal weights, so that similar subsets get similar weights
_FEATURE_SHRINKAGE = 1.0  # toward the layer's weights


@dataclass(frozen=True)
class LayerEnsemble:
    """A within-layer model and one for each source layer, each run on several feature subsets."""

    name: str
    values: np.ndarray
    within: WithinLayerModel
    subsets: np.ndarray
    cross: dict[str, CrossLayerModel]
    seed: int

    def prepare_sources(self, imputed: dict[str, np.ndarray]) -> Arrays:
        return [model.prepare_source(imputed[name]) for name, model in self.cross.items()]

    def fit_weights(self, sources: Arrays, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
        """Fit the weights, as features x models, on repeated holdouts.

        The layer's weights are fitted first, on a subsample of features. Also return the RMSE of
        those weights and of the row mean on that subsample.
        """
        name, holdouts = self.name, range(_HOLDOUT_COUNT)
        states = self.within.run_fits(f"{name}: fit holdouts", self._fit_holdout, holdouts, runner)
        rows = row_statistics.find_incomplete_rows(self.values)
        rng = np.random.default_rng(self.seed)
        subsample = row_statistics.subsample_indices(rows, _SUBSAMPLE_ROWS, rng)
        task = partial(self._average_error_products, sources, states, subsample)
        scaled, raw = np.mean(runner.map(f"{name}: layer weights", task, holdouts), axis=0)
        model_count = len(scaled) - 1
        uniform = np.full(model_count, 1 / model_count)
        (prior,) = fit_simplex_weights(scaled[None, :-1, :-1].copy(), uniform, _LAYER_SHRINKAGE)
        task = partial(self._fit_feature_weights, sources, states, prior)
        chunks = runner.map(f"{name}: weights", task, row_statistics.split_rows(rows, 4))
        weights = np.full((len(self.values), model_count), np.nan)
        weights[rows] = np.vstack(chunks)
        return weights, np.sqrt([abs(prior @ raw[:-1, :-1] @ prior), raw[-1, -1]])

    def impute_rows(
        self,
        sources: Arrays,
        state: np.ndarray,
        weights: np.ndarray,
        initial_values: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        predictions = self._predict_models(self.values, initial_values, sources, state, rows)
        targets, mean = self.values[rows], np.einsum("mrs,rm->rs", predictions, weights[rows])
        return np.where(np.isnan(targets), mean, targets)

    def _predict_models(
        self,
        values: np.ndarray,
        initial_values: np.ndarray,
        sources: Arrays,
        state: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        """Return models x rows x samples. The within-layer model covers what a source lacks."""
        predictions = [self.within.predict(values, initial_values, self.subsets, state, rows)]
        for model, source in zip(self.cross.values(), sources, strict=True):
            predicted = clip_to_observed_range(model.predict(values[rows], source), values)
            predictions.append(np.where(np.isnan(predicted), predictions[0], predicted))
        return np.concatenate(predictions)

    def _mask_holdout(self, holdout: int) -> np.ndarray:
        return row_statistics.mask_random_holdout(
            self.values, np.random.default_rng([self.seed, holdout])
        )

    def _fit_holdout(self, holdout: int) -> np.ndarray:
        return self.within.fit(self._mask_holdout(holdout), self.subsets)

    def _compute_error_products(
        self, sources: Arrays, states: Arrays, rows: np.ndarray, holdout: int
    ) -> np.ndarray:
        """Return each row's second moments of the models' errors, with the row mean's last."""
        values, expected = self._mask_holdout(holdout), self.values[rows]
        initial_values = self.within.initialise_values(values)
        predictions = self._predict_models(values, initial_values, sources, states[holdout], rows)
        baseline = np.broadcast_to(
            row_statistics.compute_row_means(values[rows]), (1, *expected.shape)
        )
        mask = np.isnan(values[rows]) & ~np.isnan(expected)
        errors = np.where(mask, np.vstack([predictions, baseline]) - expected, 0).swapaxes(0, 1)
        return errors @ errors.mT / mask.sum(axis=1).clip(1)[:, None, None]

    def _average_error_products(
        self, sources: Arrays, states: Arrays, rows: np.ndarray, holdout: int
    ) -> np.ndarray:
        """Average over ``rows``, with and without standardising each row."""
        products = self._compute_error_products(sources, states, rows, holdout)
        norm = row_statistics.standardise_rows(row_statistics.impute_row_means(self.values[rows]))[
            2
        ]
        scaled = products / np.where(norm > 0, norm, np.inf)[:, :, None] ** 2
        return np.array([scaled.mean(axis=0), products.mean(axis=0)])

    def _fit_feature_weights(
        self, sources: Arrays, states: Arrays, prior: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        total = np.zeros((len(rows), len(prior)))
        for holdout in range(_HOLDOUT_COUNT):
            report_progress(holdout / _HOLDOUT_COUNT)
            products = self._compute_error_products(sources, states, rows, holdout)
            total += fit_simplex_weights(products[:, :-1, :-1].copy(), prior, _FEATURE_SHRINKAGE)
        return total / _HOLDOUT_COUNT
