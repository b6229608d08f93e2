"""Aggregation of a study's runs: means, paired tests, and the ranking of methods."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy


class MethodRanking(NamedTuple):
    method: str  # the best
    errors: pd.Series  # each method's mean, on the runs that both it and the best completed
    p_values: pd.Series  # of each remaining method's difference from the best


def summarise_metrics(
    results: pd.DataFrame, factors: list[str], metrics: list[str]
) -> pd.DataFrame:
    """Return each metric's mean and standard error, and the median time, by case and method."""
    groups = results.groupby([*factors, "method"], sort=False)
    columns: dict[str, pd.Series] = {}
    for metric in metrics:
        columns |= {metric: groups[metric].mean(), f"{metric}_se": groups[metric].sem()}
    columns |= {"seconds": groups["seconds"].median(), "runs": groups.size()}
    columns["failures"] = groups["failure"].agg(np.count_nonzero)
    return pd.DataFrame(columns).reset_index()


def run_paired_tests(results: pd.DataFrame, factors: list[str], metric: str) -> pd.DataFrame:
    """Run a two-sided t-test over the replicates, for each case and pair of methods."""
    rows = []
    for case, runs in results.groupby(factors, sort=False):
        errors = runs.pivot(index="replicate", columns="method", values=metric)
        for first, second in combinations(runs["method"].unique(), 2):
            differences = (errors[first] - errors[second]).dropna()
            mean, p_value = round(differences.mean(), 12), _compute_p_value(differences)
            rows.append((*case, first, second, len(differences), mean, p_value))
    return pd.DataFrame(rows, columns=[*factors, "method", "against", "pairs", "difference", "p"])


def rank_methods(errors: pd.DataFrame) -> MethodRanking | None:
    """From runs x methods, find the lowest mean error among the methods with minimum failures."""
    success_counts = errors.count()
    if not success_counts.any():
        return None
    reliable = errors.loc[:, success_counts == success_counts.max()]
    common = reliable.dropna()
    best = str((common if len(common) else reliable).mean().idxmin())
    errors = errors.dropna(subset=best).dropna(axis=1, how="all")
    p = {x: _compute_p_value((errors[x] - errors[best]).dropna()) for x in errors if x != best}
    return MethodRanking(best, errors.mean().sort_values(kind="stable"), pd.Series(p, dtype=float))


def _compute_p_value(differences: pd.Series) -> float:
    """Return 1 if all differences are 0, and otherwise NaN if they have no variance."""
    differences = differences.round(12)
    if len(differences) > 1 and not differences.any():
        return 1.0
    return (
        float(scipy.stats.ttest_1samp(differences, 0).pvalue)
        if differences.nunique() > 1
        else np.nan
    )
