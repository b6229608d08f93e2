"""The summary of the sample design, and the design proposed from sample annotations."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.omics.preprocessing.design import EncodedDesign
from ....imputation.sample_matching import get_design_role
from ....storage.tables.vocabulary import BATCH_NAME, CONDITION_NAME
from ..results import Summary, format_count


def summarise_design(encoded: EncodedDesign) -> Summary:
    return {
        "batch_sizes": encoded.batch_sizes,
        "covariates": encoded.covariates,
        "dropped_covariates": encoded.dropped_covariates,
    }


def describe_design(location: str, summaries: Mapping[str, Summary]) -> str:
    """Describe the layers' input ``summaries``, with one line for layers that agree."""
    layers_by_text = defaultdict(list)
    for name, summary in summaries.items():
        layers_by_text[_describe_layer_design(summary["design"])].append(name)
    lines = [f"  For {', '.join(names)}: {text}." for text, names in layers_by_text.items()]
    return "\n".join([f"Read the design from {location}. No condition is used to impute.", *lines])


def describe_unused_columns(sheet: pd.DataFrame, layers: list[str]) -> list[str]:
    """Return a line about a sample sheet's design columns, if it has any."""
    columns = [x for x in sheet.columns if get_design_role(x) and x not in layers]
    text = f"Not used from the sample sheet: {format_names(columns)}. Give batches with --design."
    return [text] if columns else []


def infer_design(layer: xr.Dataset) -> pd.DataFrame | None:
    """Return a layer's sample annotations as a table for ``--design``, if any of them varies.

    The first categorical column becomes ``condition``. Further conditions are omitted: as
    covariates they would make a later test on the condition circular.
    """
    if "sample_note" not in layer or layer.indexes["sample"].has_duplicates:
        return None
    annotations = layer["sample_note"].to_pandas()
    # A label row without a name has merged cells, each of which spans to the next.
    is_unnamed = annotations.columns == ""
    merged = annotations.loc[:, is_unnamed]
    annotations.loc[:, is_unnamed] = merged.mask(merged == "").ffill().values
    annotations = annotations.loc[:, (annotations.nunique() > 1).to_numpy()]
    annotations = annotations.loc[:, ~annotations.columns.duplicated()]
    batches = list(filter(BATCH_NAME.fullmatch, annotations.columns))
    conditions = list(filter(CONDITION_NAME.fullmatch, annotations.columns))
    categories = [x for x in annotations if x not in batches and _is_categorical(annotations[x])]
    conditions = conditions or categories[:1]
    roles = dict.fromkeys(conditions[:1], "condition") | dict.fromkeys(batches[:1], "batch")
    ambiguous = [x for x in annotations.columns if not x or x in conditions or get_design_role(x)]
    annotations = annotations.drop(columns=[x for x in ambiguous if x not in roles])
    design = annotations.rename(columns=roles)
    return None if design.empty else design.reset_index(names="sample", allow_duplicates=True)


def _is_categorical(values: pd.Series) -> bool:
    """Return whether the values are repeated and non-numeric, as a condition's are."""
    return 2 * values.nunique() <= len(values) and pd.to_numeric(values, "coerce").isna().all()


def describe_proposed_design(name: str, design: pd.DataFrame) -> str:
    return (
        f"The sample annotations of {name} are not used to impute. They are written as "
        f"{name}.design.tsv, with {format_names(design.columns[1:])}: to use its batches and "
        "covariates, copy it, check its columns, and run again with --design FILE."
    )


def _describe_layer_design(summary: Summary) -> str:
    batches, covariates = summary["batch_sizes"], summary["covariates"]
    clauses = [
        f"{format_count(len(batches), 'batch', 'batches')} ({format_names(batches)})"
        if batches
        else "no batch column",
        f"covariates for imputation: {format_names(covariates, 20)}"
        if covariates
        else "no covariates for imputation",
    ]
    if dropped := summary["dropped_covariates"]:
        clauses.append("dropped " + ", ".join(f"{x!r} ({reason})" for x, reason in dropped.items()))
    return "; ".join(clauses)
