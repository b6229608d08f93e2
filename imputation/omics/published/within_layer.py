"""Imputation of a layer from its own features with one base ("self-imputation" in Lin 2016)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from ...errors import SetupError
from ...execution import Runner
from ...extension import BaseInput
from ...registry import BASES
from ..row_statistics import (
    find_incomplete_rows,
    impute_row_means,
    mask_random_holdout,
    split_rows,
    subsample_indices,
)

Key = TypeVar("Key")
_MAX_TUNING_ROWS = 500
_EMPTY_STATE = np.empty(0)


@dataclass(frozen=True)
class WithinLayerModel:
    """A base and its hyperparameter. The arguments of its methods are fields of ``BaseInput``."""

    base: str
    parameter: float = np.nan
    prior_links: csr_array | None = None

    def initialise_values(self, values: np.ndarray) -> np.ndarray:
        return (BASES[self.base].initialise_values or impute_row_means)(values)

    def fit(self, values: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        fit = BASES[self.base].fit
        assert fit, "run_fits skips a base without fit"
        arrays = values, self.initialise_values(values), find_incomplete_rows(values), subsets
        return fit(BaseInput(*arrays, self.prior_links, self.parameter, _EMPTY_STATE))

    def predict(
        self,
        values: np.ndarray,
        initial_values: np.ndarray,
        subsets: np.ndarray,
        state: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        arrays = values, initial_values, rows, subsets
        data = BaseInput(*arrays, self.prior_links, self.parameter, state)
        predicted = BASES[self.base].predict(data)
        if predicted.shape != (shape := (len(subsets), len(rows), values.shape[1])):
            raise SetupError(
                f"base {self.base} predicted shape {predicted.shape}; expected {shape}"
            )
        return clip_to_observed_range(predicted, values)

    def run_fits(
        self, name: str, task: Callable[[Key], np.ndarray], keys: Sequence[Key], runner: Runner
    ) -> list[np.ndarray]:
        """Run tasks that call ``fit``, unless the base has no state."""
        return runner.map(name, task, keys) if BASES[self.base].fit else [_EMPTY_STATE] * len(keys)

    def fit_state(
        self, name: str, values: np.ndarray, subsets: np.ndarray, runner: Runner
    ) -> np.ndarray:
        return self.run_fits(f"{name}: fit", partial(self.fit, values), [subsets], runner)[0]

    def impute_layer(self, name: str, values: np.ndarray, runner: Runner) -> np.ndarray:
        all_features, imputed = np.ones((1, len(values)), bool), self.initialise_values(values)
        state = self.fit_state(name, values, all_features, runner)
        rows = find_incomplete_rows(values)
        task = partial(self.predict, values, imputed, all_features, state)
        imputed[rows] = np.hstack(runner.map(f"{name}: {self.base}", task, split_rows(rows)))[0]
        return np.where(np.isnan(values), imputed, values)

    def tune_parameter(self, values: np.ndarray, rng: np.random.Generator) -> "WithinLayerModel":
        candidates = BASES[self.base].list_parameters(values.shape[1])
        if len(candidates) == 1:
            return replace(self, parameter=candidates[0])
        masked, rows = sample_tuning_set(values, rng)
        all_features = np.ones((1, len(values)), bool)
        arguments = masked, self.initialise_values(masked), all_features, _EMPTY_STATE, rows
        predictions = (replace(self, parameter=x).predict(*arguments) for x in candidates)
        return replace(self, parameter=choose_parameter(candidates, predictions, values[rows]))


def sample_tuning_set(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the layer with a holdout masked, and the rows on which to score a parameter."""
    return mask_random_holdout(values, rng), subsample_indices(
        np.arange(len(values)), _MAX_TUNING_ROWS, rng
    )


def choose_parameter(
    candidates: Sequence[float], predictions: Iterator[np.ndarray], expected: np.ndarray
) -> float:
    """Minimise the holdout error. ``predictions`` is consumed only as far as necessary."""
    if len(candidates) == 1:
        return candidates[0]
    errors: list[float] = []
    for predicted in predictions:
        errors.append(np.nansum((predicted - expected) ** 2))
        if errors[-1] > 1.25 * min(errors):
            break  # It overfits, and larger models are slower and worse.
    return candidates[errors.index(min(errors))]


def clip_to_observed_range(predicted: np.ndarray, values: np.ndarray) -> np.ndarray:
    """This keeps counts and fractions within their bounds."""
    return predicted.clip(np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None))
