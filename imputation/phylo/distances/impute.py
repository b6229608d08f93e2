"""Imputation of a distance matrix with any method, one connected component at a time."""

from functools import partial

import numpy as np
import xarray as xr

from ...errors import InputError
from ...execution import SERIAL, Runner, limit_blas_threads
from ...registry import DEFAULT_DISTANCE_METHOD, DISTANCE_METHODS, check_distance_method
from ...schema import PAIR, MissingReason, TableLike, as_distances
from ..trees.insertion import encode_tree
from .auto.holdout import count_holdout_runs
from .auto.method import AutoResult, impute_component
from .auto.warm_start import HOLDOUT_VARIABLES, get_holdout, prepare_warm_start
from .changes import Reuse, plan_update
from .components import extract_submatrix, find_components, join_components
from .published.bounds import compute_triangle_bounds


def impute_distances(
    matrix: TableLike,
    method: str = DEFAULT_DISTANCE_METHOD,
    *,
    seed: int = 0,
    replicates: int = 1,
    join_groups: bool = False,
    previous: xr.Dataset | xr.DataTree | None = None,
    runner: Runner = SERIAL,
) -> xr.Dataset:
    """Impute the missing values of a distance matrix. Observed distances are never changed.

    Parameters
    ----------
    matrix
        A square matrix with NaN for missing distances. Infinity marks a pair that is too far to
        measure, which ``auto`` treats as right-censored.
    method
        ``auto``, ``mf``, ``ae``, ``lsq``, ``lasso``, or the name of a plugin method.
    seed
        The random seed.
    replicates
        The number of runs to average, for a stochastic method such as ``mf`` or ``ae``.
    join_groups
        Also impute between connected components. By default those distances stay NaN.
    previous
        An earlier result, or its store. ``auto`` then imputes only the pairs that added, changed
        or removed taxa affect. The attribute ``update`` says what changed.
    runner
        Executes the replicates and holdout runs. The result does not depend on it.

    Returns
    -------
    xarray.Dataset
        Per pair, ``distance`` and ``imputed``. Per taxon, ``group`` (its connected component) and
        ``unplaced`` (it has no observed distance).

        ``auto`` adds the 95% interval ``lower`` to ``upper``; the attribute ``estimated_error``
        (the expected mean absolute error); ``uncompared_group``, which labels from 1 the sets of
        related taxa with almost no observed pair; and the holdout's observed and imputed distances,
        ``hidden`` and ``recovered``. Other methods add ``spread``, the replicates' standard
        deviation.

    Examples
    --------
    >>> result = impute_distances([[0, 2, np.nan], [2, 0, 6], [np.nan, 6, 0]], "lasso")
    >>> result["distance"].values[0], result["imputed"].values[0]
    (array([0., 2., 6.]), array([False, False,  True]))
    """
    labelled = as_distances(matrix)
    settings = {"method": method, "seed": seed, "replicates": replicates, "path": "whole"}
    observed = labelled.to_dataset(name="distance", promote_attrs=True)
    reuse, attrs = plan_update(observed, settings | {"join_groups": join_groups}, previous)
    result = impute_matrix(labelled, method, seed, replicates, join_groups, runner, reuse=reuse)
    return result.assign_attrs(attrs)


def impute_matrix(
    labelled: xr.DataArray,
    method: str,
    seed: int,
    replicates: int,
    join_groups: bool,
    runner: Runner,
    *,
    is_initial: bool = False,
    reuse: Reuse | None = None,
) -> xr.Dataset:
    """Run ``impute_distances`` on a result of ``as_distances``.

    With ``is_initial``, ``auto`` runs one refinement iteration, because gene averaging follows.
    """
    check_distance_method(method, replicates)
    observed, reason = labelled.values, labelled["reason"].values
    labels = find_components(observed)
    is_isolated = (np.bincount(labels)[labels] == 1) & (len(labels) > 1)
    if is_isolated.all():
        raise InputError(f"matrix has {len(labels):,} taxa but no observed distance between them")

    names = ["lower", "distance", "upper"] if method == "auto" else ["distance", "spread"]
    max_observed, reuse = np.nanmax(observed), reuse and reuse.select_groups(labels)
    cutoff = max(max_observed, labelled.attrs.get("cutoff", 0))
    run_count, imputations, auto_results = count_holdout_runs(observed), [], []
    for taxa in (np.flatnonzero(labels == label) for label in range(labels.max() + 1)):
        distance, reasons = extract_submatrix(observed, taxa), extract_submatrix(reason, taxa)
        if not (target_mask := np.tril(np.isnan(distance))).any():
            continue
        _check_taxon_count(method, len(taxa))
        with limit_blas_threads():
            if not np.nanmax(distance):  # With only zeros observed, a censored pair has no scale.
                censored = {"lower": cutoff, "distance": cutoff or 1, "upper": np.inf, "spread": 0}
                is_censored = reasons[target_mask] == MissingReason.TOO_FAR
                values = np.array([np.where(is_censored, censored[name], 0.0) for name in names])
            elif method == "auto":
                taxon_names = labelled["taxon"].values[taxa]
                start = reuse and prepare_warm_start(reuse, taxa, taxon_names, distance, reasons)
                options = max_observed, cutoff, run_count, seed, runner, is_initial
                auto = impute_component(distance, reasons, *options, start)
                auto_results.append((taxa, auto))
                values = auto.quantiles
            else:
                task = partial(_run_replicate, distance, method, seed)
                runs = runner.map(method, task, range(replicates))
                deviation = np.std(runs, axis=0, ddof=1) if replicates > 1 else np.nan * runs[0]
                values = np.array([np.mean(runs, axis=0), deviation])
        imputations.append((taxa, target_mask, values))

    matrices = {name: np.full_like(observed, np.nan) for name in names if name != "distance"}
    matrices["distance"] = observed.copy()
    for taxa, target_mask, values in imputations:
        i, j = (taxa[indices] for indices in np.nonzero(target_mask))
        for name, row in zip(names, values, strict=True):
            matrices[name][i, j] = matrices[name][j, i] = row
    if join_groups and labels.any():
        lower_bound = cutoff * (reason == MissingReason.TOO_FAR)
        matrices["distance"] = join_components(matrices["distance"], lower_bound)
    matrices["imputed"] = np.isnan(observed) & ~np.isnan(matrices["distance"])

    settings = {"method": method, "seed": seed, "replicates": replicates}
    result = xr.Dataset(coords=labelled.coords, attrs=settings | {"join_groups": join_groups})
    result.attrs |= labelled.attrs
    result = result.assign({name: (PAIR, values) for name, values in matrices.items()})
    result = result.assign(group=("taxon", labels), unplaced=("taxon", is_isolated))
    return _add_validation(result, auto_results, reuse) if method == "auto" else result


def _add_validation(
    result: xr.Dataset, runs: list[tuple[np.ndarray, AutoResult]], reuse: Reuse | None
) -> xr.Dataset:
    """Merge the components' holdouts, error estimates and uncompared groups into ``result``."""
    group = np.zeros(result.sizes["taxon"], int)
    for taxa, run in runs:
        group[taxa] = (run.uncompared_group + group.max()) * (run.uncompared_group > 0)
    if pair_count := sum(run.quantiles.shape[1] for _, run in runs):
        result.attrs["estimated_error"] = sum(run.error_sum for _, run in runs) / pair_count
    if runs and (largest := runs[0][1]).adjacency[0, 0] >= 0:
        result = result.assign(encode_tree(largest.adjacency, result["taxon"].values[runs[0][0]]))
    reused = get_holdout(reuse.previous) if reuse else np.empty((5, 0))
    holdout = np.hstack([reused, *(run.holdout for _, run in runs)])
    trials = {name: ("trial", row) for name, row in zip(HOLDOUT_VARIABLES, holdout, strict=True)}
    return result.assign(trials).assign(uncompared_group=("taxon", group))


def _run_replicate(observed: np.ndarray, method: str, seed: int, replicate: int) -> np.ndarray:
    predict = DISTANCE_METHODS[method].predict
    predicted = predict(observed, np.random.default_rng([seed, replicate]))
    symmetric = (predicted + predicted.T) / 2
    return symmetric.clip(*compute_triangle_bounds(observed))[np.tril(np.isnan(observed))]


def _check_taxon_count(method: str, taxon_count: int) -> None:
    entry = DISTANCE_METHODS[method]
    if taxon_count > entry.max_taxa:
        minutes = entry.seconds_at_200_taxa * (taxon_count / 200) ** entry.time_exponent / 60
        raise InputError(
            f"method {method} supports at most {entry.max_taxa:,} taxa; got {taxon_count:,}, "
            f"which would take about {minutes:,.0f} minutes; use the method auto"
        )
