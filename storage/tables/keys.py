"""Recognition of a long table, which has a row for each feature and sample."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...imputation.errors import InputError, format_names
from .conventions import match_measure, normalise_column_name
from .exchangeability import compare_columns, get_column_types
from .measures import find_measures
from .preview import Preview
from .roles import Constraints
from .vocabulary import FEATURE_KEY_NAME, SAMPLE_KEY_NAME, is_sample_property

_MAX_COLUMN_COUNT = 200
_MAX_UNCLASSIFIED_COUNT = 6  # numeric columns of a long table that has no named quantity
_MIN_OCCUPANCY = 0.1  # of the pivoted table
_SUBFEATURE_NAME = re.compile(r"(?i).*(charge|fragment.?ion|adduct|isotope.?label.?type)")

GetCodes = Callable[[int], np.ndarray]  # for a column, equal integers for equal cells


class LongRoles(NamedTuple):
    features: tuple[int, ...]  # Together, these columns name a feature.
    sample: int
    value: int
    is_oriented: bool = True  # False if the names do not identify which key is the sample


def find_long_roles(
    preview: Preview,
    constraints: Constraints,
    keys: list[int],
    get_codes: GetCodes,
    is_partial: bool,
) -> LongRoles | None:
    """Return the key and value columns, or None for a wide table.

    ``keys`` come from the setting, with the sample key last. With ``is_partial``, ``get_codes``
    covers only the first rows, which may all belong to one sample.
    """
    names, convention = preview.column_names, constraints.convention
    if not keys and (len(constraints.values) > 1 or not 3 <= len(names) <= _MAX_COLUMN_COUNT):
        return None
    get_codes = cache(get_codes)
    excluded = {*constraints.annotations, *keys}
    numeric = [n for n, x in enumerate(names) if x and not (preview.is_text[n] or n in excluded)]
    values = list(constraints.values or match_measure(convention, names))
    if keys:
        value = _choose_value(preview, values or _find_value_columns(preview, numeric))
        return LongRoles(tuple(keys[:-1]), keys[-1], value)
    if convention.sample_key and not constraints.values:
        normalised = list(map(normalise_column_name, names))
        feature, sample = map(normalised.index, (convention.label or "", convention.sample_key))
        return LongRoles((feature,), sample, values[0])
    is_integer = get_column_types(preview.values)[0]
    candidates = [n for n, text in enumerate(preview.is_text) if text or is_integer[n]]
    samples = [n for n in candidates if SAMPLE_KEY_NAME.fullmatch(names[n])]
    features = [n for n in candidates if _is_feature_key(preview, n)]
    numeric = [n for n in numeric if n not in samples and n not in features]
    if not numeric or _has_sample_columns(preview, numeric):
        return None
    values = values or _find_value_columns(preview, numeric)
    is_oriented, parsed = bool(samples or features), preview.parsed_names
    unnamed_keys = [n for n in candidates if n not in {*samples, *features, *values}]
    unnamed_keys = [n for n in unnamed_keys if preview.is_text[n] or not parsed[n].is_descriptive]
    pairs = [
        (feature, sample)
        for sample in samples or unnamed_keys
        for feature in features or [n for n in unnamed_keys if not is_sample_property(names[n])]
        if feature != sample and _is_crossed_pair(get_codes(feature), get_codes(sample), is_partial)
    ]
    if len(values) > 1 and not (samples and features):  # Annotations may be crossed too.
        pairs = [x for x in pairs if pd.Index(combine_codes(*map(get_codes, x))).is_unique]
    if not pairs:
        return None
    value = _choose_value(preview, values)
    *features, sample = _choose_keys(preview, pairs, value, get_codes)
    return LongRoles(tuple(features), sample, value, is_oriented)


def combine_codes(*codes: np.ndarray) -> np.ndarray:
    """Return a code for each distinct combination, in order of first appearance."""
    combined = codes[0].astype(np.int64)
    for minor in codes[1:]:
        combined = pd.factorize(combined * (int(minor.max()) + 1) + minor)[0]
    return combined


def is_determined_by(codes: np.ndarray, key: np.ndarray) -> bool:
    """Test whether rows with an equal ``key`` have equal ``codes``."""
    by_key = np.zeros(key.max() + 1, codes.dtype)
    by_key[key] = codes
    return bool((by_key[key] == codes).all())


def _is_feature_key(preview: Preview, column: int) -> bool:
    name = preview.parsed_names[column]
    is_id = "id" in name.words or (len(name.tokens) == 1 and not name.is_descriptive)
    return bool(FEATURE_KEY_NAME.fullmatch(name.text) and (preview.is_text[column] or is_id))


def _has_sample_columns(preview: Preview, numeric: list[int]) -> bool:
    """Test whether the table is wide: several columns that look like samples or features."""
    names = preview.parsed_names
    for samples in (measure.samples for measure in find_measures(names, numeric, {})):
        is_numbered = all(names[n].is_numbered for n in samples)
        if is_numbered and not all(map(str.isdigit, samples.values())):
            return True
    unclassified = _select_unclassified(preview, numeric)
    if len(unclassified) < 2:
        return False
    has_quantity = any(names[n].rank and names[n].is_descriptive for n in numeric)
    if not has_quantity and len(unclassified) > _MAX_UNCLASSIFIED_COUNT:
        return True
    is_confirmed = compare_columns(preview.values, unclassified).is_confirmed
    sample_count = sum(is_confirmed[n] or names[n].is_numbered for n in unclassified)
    return bool(2 * sample_count > max(len(unclassified), 4 * has_quantity))


def _find_value_columns(preview: Preview, numeric: list[int]) -> list[int]:
    """Return the highest-ranked quantities, else the unclassified columns."""
    names = preview.parsed_names
    quantities = [n for n in numeric if names[n].rank and names[n].is_descriptive]
    quantities = [n for n in quantities if not names[n].is_summary] or quantities
    max_rank = max((names[n].rank for n in quantities), default=0)
    best = [n for n in quantities if names[n].rank == max_rank]
    if max_rank < 2:  # An unclassified column is as likely as a count to hold the values.
        best += _select_unclassified(preview, numeric)
    return best or numeric


def _select_unclassified(preview: Preview, columns: list[int]) -> list[int]:
    names = ((n, preview.parsed_names[n]) for n in columns)
    return [n for n, name in names if not (name.is_descriptive or is_sample_property(name.text))]


def _choose_value(preview: Preview, values: list[int]) -> int:
    if len(values) != 1:
        names = format_names(preview.column_names[n] for n in values)
        raise InputError(
            "the table has a row for each feature and sample; set `columns` to the one column of "
            f"values{f', among {names}' if values else ''}"
        )
    return values[0]


def _is_crossed_pair(features: np.ndarray, samples: np.ndarray, is_partial: bool) -> bool:
    """Test whether features recur across samples, and neither key is nested in the other."""
    feature_count, sample_count = int(features.max()) + 1, int(samples.max()) + 1
    if min(feature_count, sample_count) == 1:
        return is_partial and 2 * max(feature_count, sample_count) > len(features)
    pair_count = int(combine_codes(features, samples).max()) + 1
    if is_partial and pair_count == len(features) and min(feature_count, sample_count) == 2:
        return True
    min_pair_count = 1.2 * max(feature_count, sample_count)
    return pair_count >= max(min_pair_count, _MIN_OCCUPANCY * feature_count * sample_count)


def _choose_keys(
    preview: Preview, pairs: list[tuple[int, int]], value: int, get_codes: GetCodes
) -> tuple[int, ...]:
    """Return the finest sample key, after the coarsest feature key that determines the value."""
    level_counts = {n: int(get_codes(n).max()) + 1 for pair in pairs for n in pair}
    if {pair[::-1] for pair in pairs} & {*pairs}:  # Neither key is named; the feature is first.
        pairs = [pair for pair in pairs if pair[0] < pair[1]]
        pairs = [max(pairs, key=lambda pair: combine_codes(*map(get_codes, pair)).max())]
    sample = max((pair[1] for pair in pairs), key=level_counts.__getitem__)
    features = sorted((x for x, y in pairs if y == sample), key=level_counts.__getitem__)
    subkeys = [n for n, name in enumerate(preview.column_names) if _SUBFEATURE_NAME.fullmatch(name)]
    finest = max(features, key=level_counts.__getitem__)
    subkeys = [n for n in subkeys if n != finest and get_codes(n).any()]
    for key in [*((n,) for n in features), (finest, *subkeys)]:
        if is_determined_by(get_codes(value), combine_codes(*map(get_codes, (*key, sample)))):
            return (*key, sample)
    return finest, sample  # Pivoting lists the conflicts.
