"""The role of each column of a wide table: row labels, values or an annotation."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, groupby
from pathlib import PureWindowsPath
from typing import NamedTuple

from ...imputation.errors import InputError
from .conventions import NO_CONVENTION, Convention, match_measure, normalise_column_name
from .delimited import is_value
from .exchangeability import compare_columns
from .features import find_feature_columns
from .measures import find_measures, find_paired_columns
from .number_parsing import is_censored
from .orientation import FEATURES_IN_ROWS, FIXED_BY_FORMAT, Orientation, infer_orientation
from .preview import Preview
from .samples import find_sample_columns
from .vocabulary import is_class_name, is_sample_property

LABEL_NAME = re.compile(
    r"(?i)^$|(\bids?\b|_id|id$|gene|feature|name|sample|protein|probe|symbol|mirna|metabolite"
    r"|compound|patient|subject|time|m/?z|mass|index|label|\bref\b|accession|uniprot|peptide"
    r"|analyte|lipid|transcript|identifier)\D*$"
)
_ROW_NUMBER_NAME = re.compile(r"|X|Unnamed: 0|\.\.\.1")
_RAW_FILE = re.compile(r"(?i).+\.(raw|d|mzml|mzxml|wiff|dia|bam|cel)")


@dataclass(frozen=True)
class Constraints:
    """The roles that the settings and the format fix. The rest are inferred."""

    convention: Convention = NO_CONVENTION
    orientation: Orientation | None = None
    label: int | None = None
    values: Mapping[int, str] = field(default_factory=dict)  # each column's name
    annotations: Collection[int] = ()
    qualifiers: Mapping[int, str] = field(default_factory=dict)  # measures from another row
    has_class_row: bool = False


class ColumnRoles(NamedTuple):
    label: int
    values: dict[int, str]  # each column's sample or feature; other columns are annotations
    orientation: Orientation


def assign_roles(preview: Preview, constraints: Constraints) -> ColumnRoles:
    names, convention = preview.column_names, constraints.convention
    label = constraints.label
    if convention.label:
        label = list(map(normalise_column_name, names)).index(convention.label)
    elif label is None:
        label = _find_label_column(preview)
    excluded = {label, *constraints.annotations}
    excluded |= {n for n in range(label) if _ROW_NUMBER_NAME.fullmatch(names[n])}
    values = constraints.values or match_measure(convention, names)
    values = {n: name for n, name in values.items() if n not in excluded}
    columns = list(values) or [
        n for n, text in enumerate(preview.is_text) if names[n] and not (text or n in excluded)
    ]
    if not columns:
        raise InputError("no column of the table holds numbers")
    orientation = constraints.orientation or _find_orientation(preview, label, columns, constraints)
    annotations = {n for n, name in enumerate(names) if name} - {label, *columns}
    if constraints.values and values:
        values = _remove_measure(preview, values, convention)
    elif orientation.name != FEATURES_IN_ROWS:
        values = values or find_feature_columns(preview, columns, annotations)
    elif not values:
        values = find_sample_columns(preview, columns, annotations, constraints.qualifiers)
    if not values:
        raise InputError("no column of the table holds samples; name them in `columns`")
    columns = sorted(values)
    labels = remove_directories([values[n] for n in columns])
    return ColumnRoles(label, dict(zip(columns, labels, strict=True)), orientation)


def _find_label_column(preview: Preview) -> int:
    """Return the first column that is not empty, unless another one identifies the rows better."""
    names = preview.column_names
    non_empty = [n for n, name in enumerate(names) if name or any(preview.get_cells(n))]
    label = _find_first_label_column(preview, non_empty or [0])
    row_count = len(preview.values)
    if row_count < 4 or len(set(preview.get_cells(label))) > max(2, row_count / 8):
        return label
    # A flag or a category comes first in some exports.
    text_columns = (n for n in non_empty if preview.is_text[n])
    distinct = [n for n in text_columns if len(set(preview.get_cells(n))) > 0.75 * row_count]
    named = [n for n in distinct if LABEL_NAME.search(names[n])]
    return min(named or distinct, default=label)


def remove_directories(names: list[str]) -> list[str]:
    """Return the stems of ``names``, if all are paths of raw files with distinct stems."""
    if not all(map(_RAW_FILE.fullmatch, names)):
        return names
    stems = [PureWindowsPath(name).stem for name in names]
    return stems if len(set(stems)) == len(stems) else names


def _find_first_label_column(preview: Preview, non_empty: list[int]) -> int:
    names, (label, *remaining) = preview.column_names, non_empty
    has_integer_labels = all(map(str.isdigit, preview.get_cells(label)))
    if remaining and _ROW_NUMBER_NAME.fullmatch(names[label]) and has_integer_labels:
        # pandas and R number the rows of a table whose names are in an ordinary column.
        cells = preview.get_cells(remaining[0])
        is_distinct = len(set(cells)) == len(cells) and not any(map(is_value, cells))
        if _has_text(cells) and (is_distinct or LABEL_NAME.search(names[remaining[0]])):
            return remaining[0]
    if LABEL_NAME.search(names[label]) or _has_text(preview.get_cells(label)):
        return label
    text_columns = [n for n in remaining if _has_text(preview.get_cells(n))]
    named = [n for n in text_columns if LABEL_NAME.search(names[n])]
    stems = [names[n].rstrip("0123456789") for n in non_empty]
    if has_integer_labels and stems[0] not in stems[1:]:  # These may be ids.
        return min(named, default=label)
    if not text_columns:
        raise InputError(f"the first column, {names[label]!r}, holds values; add row names")
    return min(named or text_columns)


def _has_text(cells: Sequence[str]) -> bool:
    return not all(is_value(cell) or is_censored(cell) for cell in cells)


def _find_orientation(
    preview: Preview, label: int, columns: list[int], constraints: Constraints
) -> Orientation:
    if constraints.convention is not NO_CONVENTION:
        return FIXED_BY_FORMAT
    names, parsed = preview.column_names, preview.parsed_names
    # Measures and statistics differ in scale as features do, so they are no evidence.
    unclassified = [n for n in columns if not parsed[n].is_descriptive]
    edges = [n for n in {*range(len(names))[:30], *range(len(names))[-30:]} if n != label]
    properties = {n for n in edges if is_sample_property(names[n])}
    unclassified = [n for n in unclassified if n not in properties]
    paired = {n for group in find_paired_columns(names, unclassified) for n in group}
    measures = find_measures(parsed, columns, constraints.qualifiers)
    if any(x.has_same_samples(y.samples) for x, y in combinations(measures[:10], 2)):
        paired |= {n for measure in measures for n in measure.samples}
    elif measures:  # Features may all be named alike too, as in "mz_101.2".
        unclassified = max([unclassified, *(list(x.samples) for x in measures)], key=len)
    unclassified = [n for n in unclassified if n not in paired]
    if any(parsed[n].is_statistic for n in set(columns) - {*unclassified} - properties):
        # Then unknown statistics are likely too. The samples are a run of exchangeable columns.
        is_confirmed = compare_columns(preview.values, unclassified).is_confirmed
        runs = groupby(unclassified, is_confirmed.__getitem__)
        run = max((list(run) for is_run, run in runs if is_run), key=len, default=[])
        unclassified = run if len(run) >= max(3, len(unclassified) / 3) else unclassified
    orientation = infer_orientation(
        names[label],
        preview.get_cells(label),
        [names[n] for n in unclassified or columns],
        preview.values[:, unclassified],
        row_count=preview.row_count,
        has_class_row=constraints.has_class_row,
        has_class_column=any(is_class_name(names[n]) for n in edges),
    )
    has_measures = 2 * len(paired) > len(columns) and orientation.evidence != "labels"
    if has_measures or (orientation.evidence == "default" and 2 * len(unclassified) < len(columns)):
        return Orientation(FEATURES_IN_ROWS, "labels")
    return orientation


def _remove_measure(
    preview: Preview, values: dict[int, str], convention: Convention
) -> dict[int, str]:
    """Name the selected columns by their samples, if they are one of a program's measures."""
    columns = list(values)
    samples = match_measure(convention, [preview.column_names[n] for n in columns])
    if len(samples) == len(columns):
        return dict(zip(columns, samples.values(), strict=True))
    if convention is not NO_CONVENTION:
        for measure in find_measures(preview.parsed_names, columns, {}):
            if len(measure.samples) == len(columns):
                return measure.samples
    return values
