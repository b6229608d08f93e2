"""The comparison of methods, from a study's results: a row for each run, or each of its layers."""

from collections.abc import Iterator

import pandas as pd

from ....imputation.errors import format_names
from ....imputation.evaluation import comparison
from ..results import JobResult, Summary, format_count, to_group

FILES = "results.tsv", "means.tsv", "tests.tsv"
_METRIC_TITLES = {  # A study's first metric is the one that is tested.
    "tree_error": "tree error",
    "distance_error": "distance error",
    "nrmse": "NRMSE",
    "rmse": "RMSE",
    "bias": "bias",
    "auc": "network's AUC",
}
_SIGNIFICANCE_LEVEL = 0.05
_FRACTION_TOLERANCE = 0.15  # relative to the requested fraction of masked data


def get_factors(table: pd.DataFrame, end: str = "replicate") -> list[str]:
    """Return the columns before ``end``, which define a case."""
    return list(table.columns[: table.columns.get_loc(end)])


def get_metric_titles(table: pd.DataFrame) -> dict[str, str]:
    return {column: title for column, title in _METRIC_TITLES.items() if column in table}


def select_columns(runs: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the same columns in the same order, even if every run failed."""
    keys = [*get_factors(runs, "method"), "method"]
    return runs.reindex(columns=[*keys, *columns, "seconds", "failure"])


def summarise_study(
    results: pd.DataFrame, scores: pd.DataFrame, score_name: str, extra_columns: list[str]
) -> JobResult:
    """``scores`` is replicates x methods, and lower is better. ``extra_columns`` are averaged."""
    titles, factors = get_metric_titles(results), get_factors(results)
    runs = results.drop_duplicates([*factors, "replicate", "method"])
    failed = runs[runs["failure"] != ""]
    summary: Summary = {"runs": len(runs), "failures": len(failed), "best": None}
    findings = ["No run succeeded, so no method can be recommended."]
    if ranking := comparison.rank_methods(scores):
        summary |= {"best": ranking.method, "scores": ranking.errors.to_dict()}
        findings = list(_describe_ranking(ranking, score_name))
    warnings = [
        f"{method} failed in {len(causes):,} of "
        f"{format_count(sum(runs['method'] == method), 'run')}: {format_names(causes.unique(), 2)}."
        for method, causes in failed.groupby("method", sort=False)["failure"]
    ]
    factors += ["layer"] * ("layer" in results)
    means = comparison.summarise_metrics(results, factors, [*titles, *extra_columns])
    tests = comparison.run_paired_tests(results, factors, metric := next(iter(titles)))
    constant = [x for x in factors if results[x].nunique() < 2 and x not in ("missing", "layer")]
    best_tests = tests[(tests[["method", "against"]] == summary["best"]).any(axis=1)]
    tables = {
        "Means ± standard errors": _format_means(means.drop(columns=constant)),
        f"Paired t-tests of the {titles[metric]}": best_tests.drop(columns=constant),
    }
    exports = {"results": results, "means": means, "tests": tests}
    groups = {name: to_group(table, "row") for name, table in exports.items()}
    return JobResult(summary, findings, warnings, tables, groups)


def describe_fraction_deviations(results: pd.DataFrame, column: str, verb: str) -> list[str]:
    """Return a sentence for each case whose mean fraction in ``column`` is not the requested."""
    fractions = results.groupby(["gaps", "missing"], sort=False)[column].mean().dropna()
    return [
        f"Where {requested:.0%} was requested ({pattern}), {actual:.0%} was {verb}."
        for (pattern, requested), actual in fractions.items()
        if abs(actual - requested) > max(_FRACTION_TOLERANCE * requested, 0.01)
    ]


def _describe_ranking(ranking: comparison.MethodRanking, score_name: str) -> Iterator[str]:
    best, errors, p = ranking
    if p.empty:
        yield f"The mean {score_name} of {best} is {errors[best]:.3f}, with none to compare."
        return
    tied = [name for name in p.index if abs(errors[name] - errors[best]) < 1e-9]
    others = ", ".join(f"{errors[name]:.3f} for {name}" for name in errors.index.drop(best))
    p = p.drop(tied)
    similar = " and ".join(name for name in p.index if not p[name] < _SIGNIFICANCE_LEVEL)
    if tied:
        subject = f"{' and '.join([best, *tied])} tie. Their mean {score_name}"
    elif similar:
        subject = f"The mean {score_name} of {best}"
    else:
        subject = f"Use {best}. Its mean {score_name}"
    yield f"{subject} is {errors[best]:.3f}, against {others}."
    if unreliable := " and ".join(name for name in p.index if errors[name] < errors[best]):
        yield f"{unreliable} did better, but failed more often."
    if similar:
        yield f"The difference from {similar} is not significant: run more replicates."
    elif len(p) and not unreliable:
        yield f"The difference is significant (paired t-test over all cases, p ≤ {p.max():.1g})."


def _format_means(means: pd.DataFrame) -> pd.DataFrame:
    table = means.loc[:, :"method"].copy()
    for metric, title in get_metric_titles(means).items():
        template = "{:.5f}" if metric == "auc" else "{:.3f}"
        pairs = means[[metric, f"{metric}_se"]].to_numpy(float)
        if any(cells := [" ± ".join(map(template.format, x[pd.notna(x)])) for x in pairs]):
            table[title] = cells
    return table.join(means[["seconds", *["failures"] * bool(means["failures"].any())]])
