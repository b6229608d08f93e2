"""The user's settings for reading a layer, which override inference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypedDict

from ....imputation.errors import InputError, check_choice, format_names
from ...tables.orientation import ORIENTATIONS, Orientation
from ...tables.preview import Preview
from ...tables.roles import Constraints

Patterns = str | Sequence[str] | None  # a list, or one comma-separated string


class LayerOptions(TypedDict, total=False):
    """The fields of ``LayerSettings``, as the type of ``**settings``."""

    format: str | None
    orientation: str | None
    missing: str | float | None
    columns: Patterns
    annotations: Patterns
    keys: Patterns
    sheet: str | None
    modality: str | None
    matrix: str | None


@dataclass(frozen=True)
class LayerSettings:
    format: str | None = None
    orientation: str | None = None
    missing: str | float | None = None  # an additional sentinel for a missing value
    columns: Patterns = None  # the value columns
    annotations: Patterns = None  # the columns to copy to the output
    keys: Patterns = None  # of a long table: the feature columns, then the sample column
    sheet: str | None = None  # of a workbook
    modality: str | None = None  # of an h5mu file
    matrix: str | None = None  # an entry of an AnnData's `layers`, in place of X

    def __post_init__(self) -> None:
        if self.orientation is not None:
            check_choice("orientation", self.orientation, ORIENTATIONS)

    def get_sentinels(self, format_sentinel: str | None = None) -> list[str]:
        return [str(x) for x in (format_sentinel, self.missing) if x is not None]


def match_columns(setting: str, patterns: Patterns, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that match, in the order of ``patterns``."""
    if not patterns:
        return []
    indices: dict[int, None] = {}
    if isinstance(patterns, str):
        patterns = [patterns] if patterns in names else [x.strip() for x in patterns.split(",")]
    for pattern in patterns:
        glob = pattern.casefold().replace("[", "[[]")
        matches = [n for n, name in enumerate(names) if fnmatchcase(name.casefold(), glob)]
        if not matches:
            available = format_names(names)
            raise InputError(f"{setting}: no column matches {pattern!r} among {available}")
        indices |= dict.fromkeys(matches)
    return list(indices)


def apply_settings(
    constraints: Constraints, settings: LayerSettings, preview: Preview
) -> Constraints:
    """Return a format's ``constraints``, with the user's settings added."""
    names = preview.column_names
    columns = [] if constraints.values else match_columns("columns", settings.columns, names)
    if "*" in "".join(settings.columns or ""):  # A wildcard selects only numeric columns.
        columns = [n for n in columns if names[n] and not preview.is_text[n]] or columns
    annotations = match_columns("annotations", settings.annotations, names)
    orientation = settings.orientation and Orientation(settings.orientation, "setting")
    return replace(
        constraints,
        values=constraints.values or {n: names[n] for n in columns},
        annotations={*constraints.annotations, *annotations},
        orientation=orientation or constraints.orientation,
    )
