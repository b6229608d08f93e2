"""Imputation of each feature from correlated features of another layer, with one base."""

from dataclasses import dataclass, replace

import numpy as np

from ...registry import BASES
from ..neighbours import NO_NEIGHBOUR, compute_absolute_correlations, find_neighbours
from ..row_statistics import MIN_SHARED_SAMPLES, count_observed, impute_row_means, standardise_rows
from .within_layer import choose_parameter, sample_tuning_set

_PREDICTOR_COUNT = 15


@dataclass(frozen=True)
class CrossLayerModel:
    """A base and its hyperparameter, for one target layer and one source layer."""

    base: str
    columns: np.ndarray  # the indices of the shared samples in the target layer
    source_columns: np.ndarray  # the indices of the same samples in the source
    subsets: np.ndarray  # subsets x the source's features
    parameter: float = np.nan

    def prepare_source(self, source: np.ndarray) -> np.ndarray:
        """Standardise the imputed source, and append a row of zeros for ``NO_NEIGHBOUR``."""
        z = standardise_rows(source.take(self.source_columns, axis=1))[0]
        return np.vstack([z, np.zeros(len(self.columns))])

    def predict(self, targets: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return subsets x targets x samples, with NaN where ``source`` gives no prediction.

        Predictors are selected in each call. Selecting them before the holdout is masked would
        leak its values, and inflate the source's weight.
        """
        predict = BASES[self.base].predict_cross_layer
        assert predict, "the registry rejects an ensemble on a base without it"
        shared = targets.take(self.columns, axis=1)
        z, mean, norm = standardise_rows(impute_row_means(shared))
        neighbours = find_neighbours(
            compute_absolute_correlations(z, source[:-1]), _PREDICTOR_COUNT, self.subsets
        )
        observed_z = np.where(np.isnan(shared), np.nan, z)
        imputed = np.full((len(self.subsets), *targets.shape), np.nan)
        for out, subset in zip(imputed, self.subsets, strict=True):
            indices = neighbours.select_rows(neighbours.mask_top_k(_PREDICTOR_COUNT, subset))
            order = np.argsort(indices == NO_NEIGHBOUR, axis=1, kind="stable")[:, :_PREDICTOR_COUNT]
            predictors = source[np.take_along_axis(indices, order, axis=1)]
            predictors *= np.copysign(1, predictors @ z[:, :, None])
            out[:, self.columns] = predict(observed_z, predictors, self.parameter) * norm + mean
        imputed[:, count_observed(shared) < MIN_SHARED_SAMPLES] = np.nan
        return imputed

    def tune_parameter(
        self, values: np.ndarray, source: np.ndarray, rng: np.random.Generator
    ) -> "CrossLayerModel":
        masked, rows = sample_tuning_set(values, rng)
        model = replace(self, subsets=np.ones((1, len(source)), bool))
        arguments = masked[rows], self.prepare_source(source)
        candidates = BASES[self.base].list_parameters(len(self.columns))
        predictions = (replace(model, parameter=x).predict(*arguments) for x in candidates)
        return replace(self, parameter=choose_parameter(candidates, predictions, values[rows]))
