"""The summary of a layer's differential tests."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.omics.analysis.differential.design_matrix import DesignMatrix
from ....imputation.omics.analysis.differential.false_discoveries import SIGNIFICANCE
from ....imputation.omics.analysis.differential.inference import ContrastResult
from ..results import JobResult, Summary, format_count, to_group
from .exports import get_differential_group

_REPORT_ROW_COUNT = 20
_MAX_VARIANCE_INFLATION = 1.75
_GENE_COLUMN = re.compile(r"(?i)(pg\.)?genes?([ _.]?(name|symbol)s?)?|(hugo_)?symbol")
_FOLD_CHANGE_NOTES = {  # by scale
    "linear": "Its values are taken as log2 already: a fold change is their difference.",
    "discrete": "A fold change is the difference of its mean values.",
    "beta": "A fold change is the difference of M-values, log2(beta / (1 - beta)).",
    "counts": "Counts are tested as log2(1 + count), without adjustment for library size.",
}


def describe_test_design(name: str, design: DesignMatrix, sample_count: int) -> str:
    contrasts = ", ".join(
        "{} ({:,} against {:,} samples)".format(x, *design.get_sizes(x)) for x in design.contrasts
    )
    clauses = [f"  The test of {name} compares {contrasts}"]
    if terms := [f"{x!r} ({f'{n:,} levels' if n else 'numeric'})" for x, n in design.terms.items()]:
        clauses.append("adjusts for " + ", ".join(terms))
    if dropped := [f"{x!r} ({reason})" for x, reason in design.dropped_terms.items()]:
        clauses.append("ignores " + ", ".join(dropped))
    if omitted_count := sample_count - len(design.samples):
        samples = format_count(omitted_count, "sample")
        clauses.append(f"omits {samples} with no condition or too few values")
    return "; ".join(clauses) + "."


def summarise_tests(
    tables: Mapping[str, pd.DataFrame],
    designs: Mapping[str, DesignMatrix],
    layers: Mapping[str, xr.Dataset],
) -> JobResult:
    """All mappings are by layer."""
    summary: Summary = {}
    findings, warnings, top_tables, groups = [], [], {}, {}
    for name, table in tables.items():
        scale, contrasts = table.attrs["scale"], {}
        if (genes := _find_gene_names(layers[name])) is not None:
            table = table.assign(gene=np.tile(genes, len(designs[name].contrasts)))
        for contrast in designs[name].contrasts:
            rows = table[table["contrast"] == str(contrast)]
            contrasts[str(contrast)] = counts = _count_results(rows)
            findings.append(f"{name}, {contrast}: {_describe_counts(counts)}")
            counted = [f"observed_{condition}" for condition in contrast]
            top_rows = rows.filter(["feature", "gene", *ContrastResult._fields, *counted])
            top_rows = top_rows.nsmallest(_REPORT_ROW_COUNT, "p")
            top_tables[f"{name}, {contrast}: the smallest p-values"] = top_rows.dropna()
        if note := _FOLD_CHANGE_NOTES.get(scale):
            findings.append(f"{name}: {note}")
        warnings += [f"{name}: {x}" for x in _iter_design_warnings(designs[name])]
        summary[name] = {
            "scale": scale,
            "samples": len(designs[name].samples),
            "adjusted_for": list(designs[name].terms),
            "ignored_columns": designs[name].dropped_terms,
            "contrasts": contrasts,
        }
        groups[get_differential_group(name)] = to_group(table, "test")
    return JobResult(
        {"differential": summary}, findings, warnings, top_tables, groups, leading_warnings=warnings
    )


def _iter_design_warnings(design: DesignMatrix) -> Iterator[str]:
    for contrast, inflation in design.compute_variance_inflation().items():
        if inflation > _MAX_VARIANCE_INFLATION:
            yield (
                f"{contrast} is partly confounded with {format_names(design.terms)}, which "
                f"multiplies its variance by {inflation:.1f} and can hide real changes. Remove "
                "from the design any column that measures the condition or follows from it."
            )
    labels, counts = np.unique(design.conditions, return_counts=True)
    if len(single := labels[counts == 1]):
        yield f"only one sample has the condition {format_names(single)}; check its spelling."


def _find_gene_names(layer: xr.Dataset) -> np.ndarray | None:
    """Search engines identify a protein by accession, and annotate it with its gene."""
    fields = layer["feature_field"].values.tolist() if "feature_note" in layer else ()
    matches = [index for index, field in enumerate(fields) if _GENE_COLUMN.fullmatch(field)]
    return layer["feature_note"].values[:, matches[0]] if matches else None


def _count_results(rows: pd.DataFrame) -> dict[str, int]:
    changed = rows[rows["q"] < SIGNIFICANCE]
    return {
        "tested": int(rows["p"].count()),
        "changed": len(changed),
        "up": int((changed["log2_fold_change"] > 0).sum()),
        "down": int((changed["log2_fold_change"] < 0).sum()),
        "on_off": int(np.isinf(changed["upper"] - changed["lower"]).sum()),
    }


def _describe_counts(counts: Mapping[str, int]) -> str:
    tested = format_count(counts["tested"], "tested feature")
    text = "{changed:,} of {} changed at q < {:g}: {up:,} up and {down:,} down."
    text += " Absent from one condition: {on_off:,} of the {changed:,}." * bool(counts["on_off"])
    return text.format(tested, SIGNIFICANCE, **counts)
