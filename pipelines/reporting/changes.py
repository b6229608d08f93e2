"""The findings with which the report of a run with ``previous`` starts."""

from ...imputation.errors import format_names
from ...imputation.update import Update
from .results import JobResult, format_count


def summarise_update(update: Update | None, noun: str) -> JobResult:
    """``noun`` is taxon or sample."""
    if update is None:
        return JobResult()
    plural = "taxa" if noun == "taxon" else None
    groups = {
        "added": update.added,
        "removed": update.removed,
        "with a changed observed value": update.changed,
    }
    changes = [
        f"{format_count(len(names), noun, plural)} {label} ({format_names(names, 3)})"
        for label, names in groups.items()
        if len(names)
    ]
    findings = [f"Since the previous run: {'; '.join(changes) or f'no {noun} added or removed'}."]
    if update.refit_reason:
        findings.append(f"Fitted from scratch: {update.refit_reason}.")
    summary = {"reused": not update.refit_reason, **update.to_attribute()}
    return JobResult({"previous": summary}, findings)
