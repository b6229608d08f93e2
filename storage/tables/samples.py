"""Selection of the sample columns of a table with features in rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ...imputation.errors import InputError, format_names
from .exchangeability import Comparison, compare_columns, compute_aggregates, is_equal_to_any_row
from .measures import Measure, choose_measure, find_measures, find_paired_columns
from .preview import Preview
from .vocabulary import SAMPLE_WORD

_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_MAX_OUTLIER_FRACTION = 0.25


class Role(Enum):
    VALUES = auto()
    ANNOTATION = auto()
    UNDECIDED = auto()


def find_sample_columns(
    preview: Preview, columns: Sequence[int], annotations: set[int], qualifiers: Mapping[int, str]
) -> dict[int, str]:
    """Return the sample name of each of ``columns`` that holds a sample.

    ``annotations`` are the columns that are already excluded.
    """
    names = preview.parsed_names
    measures = find_measures(names, columns, qualifiers)
    grouped = {column for measure in measures for column in measure.samples}
    unclassified = [n for n in columns if n not in grouped and not names[n].is_descriptive]
    for pairs in find_paired_columns(preview.column_names, unclassified):
        comparison = compare_columns(preview.values, list(pairs.values()))
        is_different = comparison.differs_in_type & ~comparison.same_scale
        suffixes = (names[n].text.removeprefix(names[x].text) for n, x in pairs.items())
        if is_different[list(pairs)].all() and not any(map(SAMPLE_WORD.search, suffixes)):
            columns = [n for n in columns if n not in pairs]
            unclassified = [n for n in unclassified if n not in pairs]
    measure = choose_measure(measures)
    if measure and not _is_annotation_measure(preview, unclassified, measure):
        _check_remaining_columns(preview, columns, measure.samples, measures)
        if len(measure.samples) == len(columns):
            return preview.get_names(columns)
        return _remove_totals(measure.samples)
    if not unclassified:
        return _choose_descriptive_columns(preview, columns, measures)
    comparison = compare_columns(preview.values, unclassified)
    samples = preview.get_names(unclassified)
    paired = [x for x in measures if x.has_same_samples(samples)]
    for measure in paired:  # A second column for each sample may equally hold the values.
        is_confirmed = comparison.is_confirmed[list(measure.samples)].all()
        if measure.name.rank > 1 or (is_confirmed and not measure.name.is_specific):
            raise _make_ambiguity_error(preview, measure.samples)
    _check_unknown_measures(preview, unclassified, measures)
    # The values can override a name: "mass_1" and "MW" may be samples.
    paired_columns = {column for x in paired for column in x.samples}
    unclassified += [
        n
        for n in sorted({*columns} - {*unclassified} - paired_columns)
        if comparison.is_confirmed[n]
        and not names[n].is_summary
        and (names[n].is_numbered or len(names[n].text) < 3)
    ]
    annotations = annotations | ({*columns} - {*unclassified})
    classifier = _SampleClassifier(preview, sorted(unclassified), annotations, comparison)
    roles = {column: classifier.assign_role(column) for column in sorted(unclassified)}
    return select_value_columns(preview, roles, "samples")


def select_value_columns(preview: Preview, roles: Mapping[int, Role], kind: str) -> dict[int, str]:
    """Return the names of the value columns. ``kind`` is "samples" or "features"."""
    if undecided := [n for n, role in roles.items() if role is Role.UNDECIDED]:
        raise _make_ambiguity_error(preview, undecided, kind)
    return preview.get_names(n for n, role in roles.items() if role is Role.VALUES)


def get_stem(name: str) -> str:
    """Return the name without its numbering, so that replicates are equal."""
    return _DIGITS.sub("0", name.lower())


def _get_name_pattern(name: str) -> str:
    return _LETTERS.sub("a", get_stem(name))


def _make_ambiguity_error(
    preview: Preview, columns: Iterable[int], kind: str = "samples"
) -> InputError:
    return InputError(
        f"the columns {format_names(preview.column_names[n] for n in columns)} could be {kind} or "
        f"annotations; list them in `annotations`, or set `columns` to the {kind} ('*' for all)"
    )


def _is_annotation_measure(preview: Preview, unclassified: list[int], measure: Measure) -> bool:
    """Test whether ``measure`` only annotates the samples, which are ``unclassified``."""
    if len(unclassified) < len(measure.samples):
        return False
    if measure.has_same_samples(preview.get_names(unclassified)):
        return not (measure.name.is_specific and measure.name.rank > 3)
    is_confirmed = compare_columns(preview.values, unclassified).is_confirmed
    group = [n for n in unclassified if is_confirmed[n] or preview.parsed_names[n].is_numbered]
    if len(group) < len(measure.samples):
        return False
    is_numbered = all(preview.parsed_names[n].is_numbered for n in measure.samples)
    if not is_numbered and len(group) > len(measure.samples):
        return True  # The measure is reported for groups or contrasts.
    has_profile = compare_columns(preview.values, list(measure.samples)).has_profile
    if has_profile and not is_confirmed[group].any():
        return False
    raise _make_ambiguity_error(preview, group)


def _remove_totals(samples: dict[int, str]) -> dict[int, str]:
    """Remove a first or last column that is not adjacent to the rest, and alone has no number."""
    columns = sorted(samples)
    unnumbered = [n for n in columns if not _DIGITS.search(samples[n])]
    if len(columns) < 4 or unnumbered not in ([columns[0]], [columns[-1]]):
        return samples
    numbered = {n: samples[n] for n in columns if n not in unnumbered}
    return numbered if np.diff(columns).max() > np.diff(list(numbered)).max() else samples


def _check_unknown_measures(preview: Preview, columns: list[int], measures: list[Measure]) -> None:
    """Raise if each sample of a measure has several of the unclassified ``columns``."""
    for measure in measures:
        samples = set(measure.samples.values())
        if len(columns) < 2 * len(samples) or not all(map(_DIGITS.search, samples)):
            continue
        pattern = re.compile(rf"(?<!\d)({'|'.join(map(re.escape, samples))})(?!\d)")
        affixes = Counter(pattern.sub("*", preview.column_names[n], count=1) for n in columns)
        repeated = [x for x, count in affixes.items() if count == len(samples) and "*" in x]
        if len(repeated) > 1:
            names = format_names(repeated)
            raise InputError(f"each sample has the columns {names}; set `columns` to one of these")


def _check_remaining_columns(
    preview: Preview, columns: Sequence[int], samples: Mapping[int, str], measures: list[Measure]
) -> None:
    """Raise if a column outside the chosen measure looks like one more sample."""
    sample_names = set(samples.values())
    explained = {*samples, *(n for n in columns if preview.column_names[n] in sample_names)}
    for measure in measures:
        if measure.has_same_samples(samples) or measure.name.is_summary:
            explained |= {*measure.samples}
    comparison = compare_columns(preview.values, list(samples))
    undecided = []
    for column in (n for n in columns if n not in explained and comparison.is_exchangeable[n]):
        name, is_confirmed = preview.parsed_names[column], comparison.is_confirmed[column]
        is_sample = is_confirmed and name.is_numbered and not name.is_summary
        if is_sample or (not name.is_descriptive and (is_confirmed or name.is_numbered)):
            undecided.append(column)
    # Several columns with a different scale and a different stem are another measure.
    stems = {n: get_stem(name) for n, name in samples.items() if not SAMPLE_WORD.search(name)}
    typical = {x for n, x in stems.items() if comparison.same_scale[n]}
    outliers = [n for n, x in stems.items() if x not in typical and not comparison.is_empty[n]]
    if undecided := undecided + outliers * (len(outliers) > 1):
        raise _make_ambiguity_error(preview, undecided)


def _choose_descriptive_columns(
    preview: Preview, columns: Sequence[int], measures: list[Measure]
) -> dict[int, str]:
    """Choose among columns that all have descriptive names, such as "a Mean" and "a SD"."""
    groups = [x for x in measures if not x.name.is_statistic] or measures
    if len(groups) == 1:
        return preview.get_names(groups[0].samples)
    quantities = [n for n in columns if preview.parsed_names[n].rank]
    if not groups and len(quantities or columns) == 1:
        return preview.get_names(quantities or columns)
    raise _make_ambiguity_error(preview, columns)


class _SampleClassifier:
    """Assigns roles to columns with uninformative names, most of which are samples.

    An outlying, blank or failed sample differs from the rest only in its values. An annotation
    also differs in the form of its name, in its type of number, or in its position.
    """

    def __init__(
        self, preview: Preview, columns: list[int], annotations: set[int], comparison: Comparison
    ) -> None:
        self.preview, self.comparison = preview, comparison
        self.annotations = np.array(sorted(annotations), int)
        self.is_exchangeable = comparison.is_exchangeable
        self.stems = {n: get_stem(preview.column_names[n]) for n in columns}
        core = [n for n in columns if self.is_exchangeable[n]] or columns
        numbered = [n for n in core if "0" in self.stems[n]]
        self.is_numbered = 3 * len(numbered) >= 2 * len(core)
        self.core = numbered if self.is_numbered else core
        self.replicates: defaultdict[str, list[int]] = defaultdict(list)
        for column in numbered:
            self.replicates[self.stems[column]].append(column)
        self.name_patterns = set(map(_get_name_pattern, self.replicates))
        is_typical = self.is_exchangeable | comparison.is_empty
        outlier_count = sum(not (is_typical[n] or self._is_replicate(n)) for n in columns)
        self.has_few_outliers = outlier_count <= max(1, _MAX_OUTLIER_FRACTION * len(columns))

    def _is_replicate(self, column: int) -> bool:
        name = self.preview.column_names[column]
        return self.stems[column] in self.replicates or bool(SAMPLE_WORD.search(name))

    def assign_role(self, column: int) -> Role:
        stem, comparison = self.stems[column], self.comparison
        if stem in self.replicates:
            return Role.VALUES
        values = self.preview.values[:, column]
        has_atypical_name = self.is_numbered and "0" not in stem
        if has_atypical_name and is_equal_to_any_row(values, self._aggregates):
            return Role.ANNOTATION
        differs_in_type = comparison.differs_in_type[column]
        if comparison.is_confirmed[column] and not (has_atypical_name and differs_in_type):
            return Role.VALUES
        is_separated, adjoins_annotations = self._get_position(column)
        has_sample_pattern = _get_name_pattern(stem) in self.name_patterns
        if is_separated and (has_atypical_name or not self.is_exchangeable[column]):
            return Role.UNDECIDED if has_sample_pattern else Role.ANNOTATION
        if self._is_replicate(column):  # XCMS counts each group's peaks under the group's name.
            is_count = has_atypical_name and differs_in_type and adjoins_annotations
            return Role.ANNOTATION if is_count else Role.VALUES
        if comparison.is_empty[column]:
            return Role.ANNOTATION if has_atypical_name and adjoins_annotations else Role.VALUES
        is_inside = self.core[0] < column < self.core[-1]
        is_similar = comparison.same_scale[column] or comparison.same_profile[column]
        if is_inside and is_similar and self.has_few_outliers and not differs_in_type:
            return Role.VALUES
        if self.is_exchangeable[column] and not differs_in_type:
            is_ambiguous = has_atypical_name and adjoins_annotations and len(values) > 3
            return Role.UNDECIDED if is_ambiguous else Role.VALUES
        if has_sample_pattern:
            is_outlier = len(self.replicates) > 1 or not differs_in_type
            return Role.VALUES if is_outlier and self.has_few_outliers else Role.UNDECIDED
        if has_atypical_name or differs_in_type:
            is_annotation = adjoins_annotations or (has_atypical_name and differs_in_type)
            return Role.ANNOTATION if is_annotation else Role.UNDECIDED
        is_sparse = np.isnan(values).mean() > 0.3
        is_outlier = comparison.same_profile[column] or is_inside or is_sparse
        is_outlier = is_outlier and self.has_few_outliers and not adjoins_annotations
        return Role.VALUES if is_outlier else Role.UNDECIDED

    def _get_position(self, column: int) -> tuple[bool, bool]:
        """Return whether an annotation lies between ``column`` and the samples, and whether a
        numeric annotation lies on the same side of them."""
        if column < self.core[0]:
            same_side = self.annotations[self.annotations < self.core[0]]
            is_separated = (same_side > column).any()
        else:
            same_side = self.annotations[self.annotations > self.core[-1]]
            is_separated = (same_side < column).any()
        is_outside = not self.core[0] <= column <= self.core[-1]
        return bool(is_separated), is_outside and not self.preview.is_text[same_side].all()

    @cached_property
    def _aggregates(self) -> np.ndarray:
        """Return a row for each aggregate of all samples, or of a group of replicates."""
        groups = [self.core, *(x for x in self.replicates.values() if len(x) > 1)]
        return np.vstack([compute_aggregates(self.preview.values[:, x]) for x in groups])
