"""Batched ridge regressions, one for each incomplete feature."""

import numpy as np

from ....kernels.jit import kernel
from ....kernels.linalg import compute_dot, solve_system


def regress_rows(
    targets: np.ndarray, predictors: np.ndarray, indices: np.ndarray, ridge: float
) -> np.ndarray:
    """Impute each target from the predictors in its row of ``indices``, ignoring negative ones.

    The fit is by least squares with an intercept, on the samples where the target is
    observed. Predictors are complete and have norm 1, which gives ``ridge`` its scale.
    """
    imputed = targets.copy()
    _impute_rows(imputed, predictors, np.ascontiguousarray(indices), ridge)
    return imputed


def flatten_predictors(predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert targets x predictors x samples to a matrix of rows and each target's row indices."""
    target_count, count, sample_count = predictors.shape
    indices = np.arange(target_count * count).reshape(target_count, count)
    return predictors.reshape(-1, sample_count), indices


@kernel
def _impute_rows(
    targets: np.ndarray, predictors: np.ndarray, indices: np.ndarray, ridge: float
) -> None:
    sample_count, max_count = targets.shape[1], indices.shape[1]
    selected, means = np.empty(max_count, np.uint64), np.empty(max_count)
    design, observed = np.empty((max_count + 1, sample_count)), np.empty(sample_count)
    # With more predictors than samples, the dual form is the smaller system.
    dual_size = sample_count + 1 if max_count > sample_count else 0
    dual, dual_solution = np.zeros((dual_size, dual_size)), np.empty(dual_size)
    slopes = np.empty(max_count + 1)
    for row in range(len(targets)):
        target = targets[row]
        observed_count, mean = 0, 0.0
        for s in range(sample_count):
            observed[s] = not np.isnan(target[s])
            observed_count += not np.isnan(target[s])
            mean += target[s] if observed[s] else 0.0
        mean /= max(observed_count, 1)

        # Zeros at the missing samples exclude them from every product.
        count = 0
        for index in indices[row]:
            if index >= 0:
                centre = compute_dot(predictors[index], observed) / max(observed_count, 1)
                for s in range(sample_count):
                    design[count, s] = (predictors[index, s] - centre) * observed[s]
                selected[count], means[count] = index, centre
                count += 1
        for s in range(sample_count):
            design[count, s] = target[s] - mean if observed[s] else 0.0
        if count > sample_count:
            gram = design[:count].T @ design[:count]
            for i in range(sample_count):
                for j in range(sample_count):
                    dual[i, j] = gram[i, j]
                dual[i, -1] = design[count, i]
            _solve_ridge(dual, ridge, dual_solution)
            for k in range(count):
                slopes[k] = compute_dot(design[k], dual_solution)
        else:
            _solve_ridge(design[: count + 1] @ design[: count + 1].T, ridge, slopes)

        for s in range(sample_count):
            if not observed[s]:
                value = mean
                for k in range(count):
                    value += slopes[k] * (predictors[selected[k], s] - means[k])
                target[s] = value


@kernel
def _solve_ridge(system: np.ndarray, ridge: float, unknowns: np.ndarray) -> None:
    for i in range(len(system)):
        system[i, i] += ridge
    solve_system(system, unknowns)
