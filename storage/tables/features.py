"""Selection of the feature columns of a table with samples in rows."""

from collections.abc import Sequence

import numpy as np

from .exchangeability import MIN_ROW_COUNT, get_column_types
from .preview import Preview
from .samples import Role, get_stem, select_value_columns
from .vocabulary import is_sample_property

_MIN_MAJORITY = 0.85


def find_feature_columns(
    preview: Preview, columns: Sequence[int], annotations: set[int]
) -> dict[int, str]:
    """Return the name of each of ``columns`` that is not a class, a batch or a phenotype.

    Features have no common scale, so the evidence is the name, the type of number and the
    position: sample properties come before the features or after them.
    """
    names, values = preview.column_names, preview.values
    properties = {n for n in columns if is_sample_property(names[n])}
    columns = [n for n in columns if n not in properties] or columns
    roles = dict.fromkeys(columns, Role.VALUES)
    if len(values) < MIN_ROW_COUNT // 2 or len(columns) < 3:
        return select_value_columns(preview, roles, "features")
    is_integer, is_signed = get_column_types(values)[:2] & ~np.isnan(values).all(axis=0)
    middle = columns[len(columns) // 4 : len(columns) - len(columns) // 4]
    is_atypical_integer = is_integer & (np.mean(~is_integer[middle]) >= _MIN_MAJORITY)
    is_atypical_sign = is_signed & (np.mean(~(values[:, middle] < 0).any(axis=0)) >= _MIN_MAJORITY)
    stems = {get_stem(names[n]) for n in middle[:: len(middle) // 200 + 1]}
    common_stem = next(iter(stems)) if len(stems) == 1 and len(middle) > 2 else None
    annotations = annotations | properties
    last_leading = max((n for n in annotations if n < middle[0]), default=-1)
    first_trailing = min((n for n in annotations if n > middle[-1]), default=len(names))

    def assign_role(column: int) -> Role:
        stem = get_stem(names[column])
        if stem == common_stem:
            return Role.VALUES
        has_atypical_name = common_stem is not None and "0" not in stem
        observed = values[:, column][~np.isnan(values[:, column])]
        if is_atypical_sign[column] or (is_atypical_integer[column] and is_class_code(observed)):
            return Role.ANNOTATION
        is_separated = not last_leading < column < first_trailing
        is_atypical = is_atypical_integer[column] and observed.any()
        is_descriptive = preview.parsed_names[column].is_descriptive
        if (has_atypical_name or is_separated) and (is_atypical or is_descriptive):
            return Role.ANNOTATION
        if is_separated:
            return Role.ANNOTATION if has_atypical_name else Role.UNDECIDED
        return Role.UNDECIDED if is_atypical or has_atypical_name else Role.VALUES

    for ordered in (columns, columns[::-1]):
        for column in ordered[: len(columns) // 2]:
            roles[column] = assign_role(column)
            if roles[column] is Role.VALUES:
                break
    return select_value_columns(preview, roles, "features")


def is_class_code(values: np.ndarray) -> bool:
    """Test for a few small integers that each occur repeatedly."""
    levels, counts = np.unique(values, return_counts=True)
    return len(levels) > 1 and counts.min() > 1 and bool(np.isin(levels, range(-1, 13)).all())
