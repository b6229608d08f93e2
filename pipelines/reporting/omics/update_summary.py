"""What a run with ``previous`` reports first: the changes, drift, and whether to refit."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.omics.updates.drift import Drift
from ....imputation.update import Update
from ..changes import summarise_update
from ..results import JobResult, Summary, format_count


def add_update_summary(result: JobResult, cohort: xr.DataTree) -> JobResult:
    """``result`` has the summary of ``summarise_cohort``."""
    update = Update.from_attributes(cohort.attrs)
    changes = summarise_update(update, "sample")
    if update is None or update.refit_reason:
        return changes + result
    layers: dict[str, Summary] = result.summary["layers"]
    findings = ["Reused the saved model, and kept the imputed values of the unchanged samples."]
    findings += [
        _describe_layer(name, x) for name, x in layers.items() if x["update"]["imputed_samples"]
    ]
    findings += [
        f"{name}: {format_count(count, 'feature')} added, which only a refit can impute."
        for name, layer in layers.items()
        if (count := layer["update"]["added_features"])
    ]
    warnings = [f"{name}: {text}" for name, x in layers.items() for text in _iter_warnings(x)]
    advice = [f"in {n}, {text}" for n, x in layers.items() for text in x["update"]["refit_advice"]]
    if advice:
        warnings.append(
            f"A refit would be better: {'; '.join(advice)}. Run without --previous to refit, "
            "which changes the earlier imputed values."
        )
    else:
        findings.append("No refit is needed.")
    summary = changes.summary["previous"] | {
        "drift": any(x["update"]["drifted"] for x in layers.values()),
        "refit_recommended": bool(advice),
    }
    tables = {"Samples unlike the fitted ones": _build_drift_table(cohort)}
    reuse = JobResult({"previous": summary}, findings, warnings, tables, leading_warnings=warnings)
    count = max(x["update"]["fitted_samples"] for x in layers.values())
    sentence = (
        f" The imputation model was fitted on {format_count(count, 'sample')} in an earlier run, "
        "and applied to later samples without refitting."
    )
    return replace(changes + reuse + result, methods_text=result.methods_text + sentence)


def _describe_layer(name: str, layer: Summary) -> str:
    update = layer["update"]
    text = (
        f"{name}: {format_count(update['imputed_samples'], 'new or changed sample')}, for a model "
        f"fitted on {update['fitted_samples']:,}."
    )
    if gained := update["gained_samples"]:
        text += f" Only other layers had {format_names(gained, 3)} before."
    if (score := update["median_drift_score"]) is None:
        return f"{text} There are too few values to test for drift."
    return (
        f"{text} {'Drift' if update['drifted'] else 'No drift'} as a group: their median residual "
        f"is {score:.2f} times the fitted samples', and they share "
        f"{update['shared_residual']:.0%} of its variance."
    )


def _iter_warnings(layer: Summary) -> Iterator[str]:
    if names := layer["other_scale_samples"]:
        yield (
            f"{format_count(len(names), 'sample')} on another scale than the fitted ones, and not "
            f"imputed: {format_names(names)}. Use the same units, transformation and normalisation."
        )
    if names := layer["drifted_samples"]:
        yield (
            f"{format_count(len(names), 'sample')} drifted from the fitted ones, as by a batch "
            f"effect or another population, and got wider intervals: {format_names(names)}."
        )


def _build_drift_table(cohort: xr.DataTree) -> pd.DataFrame:
    rows = [
        {"layer": name, "sample": sample, "drift_score": score, "drift": Drift(state).name.lower()}
        for name, layer in cohort.children.items()
        for sample, score, state in zip(
            *(layer.ds[x].values.tolist() for x in ("sample", "drift_score", "drift")), strict=True
        )
        if state != Drift.NONE
    ]
    return pd.DataFrame(rows)
