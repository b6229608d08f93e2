"""The record of what an imputation reused of a previous result."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from .errors import format_names

FIT_SETTINGS = "fit_settings"  # a result's attribute, with the settings that an update must share
NO_SAVED_MODEL = "the previous result has no saved model"


@dataclass(frozen=True)
class Update:
    """A result's attribute ``update``. The names are those of taxa or samples."""

    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    changed: Sequence[str] = ()  # with an observed value that differs
    refit_reason: str = ""  # a clause; empty if the previous result was reused

    @classmethod
    def from_names(
        cls, previous: pd.Index, current: pd.Index, changed: Iterable[str], refit_reason: str
    ) -> "Update":
        added, removed = current[~current.isin(previous)], previous[~previous.isin(current)]
        return cls(added.tolist(), removed.tolist(), list(changed), refit_reason)

    def to_attribute(self) -> dict[str, Any]:
        return {k: x if isinstance(x, str) else list(map(str, x)) for k, x in asdict(self).items()}

    @classmethod
    def from_attributes(cls, attrs: Mapping[Any, Any]) -> "Update | None":
        return cls(**attrs["update"]) if "update" in attrs else None


def compare_settings(previous_attrs: Mapping[Any, Any], settings: Mapping[str, object]) -> str:
    """Return the reason for a refit, or an empty string if the settings are the same.

    >>> compare_settings({FIT_SETTINGS: {"seed": 0}}, {"seed": 1})
    'seed changed from 0 to 1'
    """
    if (previous := previous_attrs.get(FIT_SETTINGS)) is None:
        return NO_SAVED_MODEL
    changes = []
    for name in {**previous, **settings}:
        old, new = (_format_setting(x.get(name)) for x in (previous, settings))
        changes += [f"{name} changed from {old} to {new}"] * (old != new)
    return ", and ".join(changes)


def compare_genes(previous: Iterable[str], current: Iterable[str]) -> str:
    """Return the reason for a refit, or an empty string if the gene names are the same."""
    names = sorted({*previous} ^ {*current})
    return f"genes were added or removed: {format_names(names)}" if names else ""


def _format_setting(value: object) -> str:
    """JSON gives one text before and after a result is stored."""
    if value is None:
        return "unset"
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=lambda x: x.tolist())
