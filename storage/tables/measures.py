"""Splitting a wide table's column names into a measure and a sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...imputation.errors import InputError, format_names
from .vocabulary import ColumnName, parse_name

_SUFFIX = re.compile(r"(.+)([ ._-]\D[^ ._-]*)")
_SEPARATORS = " ._:-,;|/"


class Measure(NamedTuple):
    name: ColumnName
    samples: dict[int, str]  # by column

    def has_same_samples(self, samples: Mapping[int, str]) -> bool:
        shared = {*self.samples.values()} & {*samples.values()}
        return 2 * len(shared) > len(self.samples) and self.samples.keys().isdisjoint(samples)


def find_measures(
    names: Sequence[ColumnName], columns: Sequence[int], qualifiers: Mapping[int, str]
) -> list[Measure]:
    """Group ``columns`` by a repeated prefix or suffix that names a measure.

    ``qualifiers`` has the measures that a second header row names, by column.
    """
    splits = {n: list(_split_name(names[n])) for n in columns if names[n].words}
    splits |= {n: [(qualifiers[n], names[n].text)] for n in columns if n in qualifiers}
    affix_counts = Counter(affix for options in splits.values() for affix, _ in options)
    affixes = {affix: parse_name(affix) for affix in affix_counts}
    groups: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for column, options in splits.items():
        if options := [option for option in options if affixes[option[0]].is_measure]:
            affix, sample = max(options, key=lambda option: affix_counts[option[0]])
            groups[affix][column] = sample
    measures = _merge_extensions([Measure(affixes[x], groups[x]) for x in groups], names)
    grouped = {column for measure in measures for column in measure.samples}
    ungrouped = {n: names[n].text for n in columns if n not in grouped}

    def is_confirmed(measure: Measure) -> bool:
        """An ambiguous word, such as "RT", counts only if its samples have a second measure."""
        is_numbering = all(len(x) < 2 or x.isdigit() for x in measure.samples.values())
        sample_sets = (x.samples for x in measures if x.name.is_specific or not is_numbering)
        return any(map(measure.has_same_samples, [ungrouped, *sample_sets]))

    measures = [x for x in measures if x.name.is_specific or is_confirmed(x)]
    return [x for measure in measures for x in _split_submeasures(measure, measures)]


def find_paired_columns(names: Sequence[str], columns: Sequence[int]) -> list[dict[int, int]]:
    """Find each sample's secondary columns from name patterns, without the vocabulary.

    Each group repeats one name, or adds one suffix to other names. It maps each of its columns
    to the primary column.
    """
    indices = {names[n]: n for n in columns}
    counts = Counter(names[n] for n in columns)
    groups: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for previous, column in zip([-1, *columns], columns, strict=False):
        name = names[column]
        if counts[name] > 1 and previous >= 0 and counts[names[previous]] == 1:
            groups[name][column] = previous
        elif (match := _SUFFIX.fullmatch(name)) and match[1] in indices:
            groups[match[2]][column] = indices[match[1]]
    return [x for x in groups.values() if len(x) > max(1, len(columns) / 8)]


def choose_measure(measures: Sequence[Measure]) -> Measure | None:
    """Return the preferred quantity among those that cover the most samples."""
    quantities = [x for x in measures if x.name.rank]
    max_size = max((len(x.samples) for x in quantities), default=0)
    quantities = [x for x in quantities if 3 * len(x.samples) > 2 * max_size]
    max_rank = max((x.name.rank for x in quantities), default=0)
    best = [x for x in quantities if x.name.rank == max_rank]
    if len(best) > 1:
        raise InputError(
            f"each sample has the measures {format_names(x.name.text for x in best)}; set "
            f"`columns` to one, as in '*{best[0].name.text}*', or to '*' if all are samples"
        )
    return best[0] if best else None


def _split_name(name: ColumnName) -> Iterator[tuple[str, str]]:
    """Yield (measure, sample) for a prefix and for a suffix that ends in vocabulary words."""
    tokens, text = name.tokens, name.text
    is_word = [bool(token.words) for token in tokens]
    if all(is_word):
        return
    first, last = is_word.index(True), len(tokens) - 1 - is_word[::-1].index(True)
    if False in is_word[first:]:
        end = tokens[is_word.index(False, first) - 1].end
        end += text[end : end + 1] in (")", "]")
        sample = text[end:].strip(_SEPARATORS)
        yield text[:end], sample[1:-1] if sample[0] + sample[-1] in ("[]", "()") else sample
    if False in is_word[:last]:
        start = tokens[last - is_word[last::-1].index(False) + 1].start
        start -= text[start - 1] in "(["
        yield text[start:], text[:start].strip(_SEPARATORS)


def _merge_extensions(measures: list[Measure], names: Sequence[ColumnName]) -> list[Measure]:
    """Return the repeated measures, with words such as "total" reassigned to the sample name.

    "Intensity total_1" and "Intensity nuclear_1" are one measure of two samples.
    """
    merged: list[Measure] = []
    for measure in sorted(measures, key=lambda x: len(x.name.text)):
        for base in merged:
            affix, example = base.name.text, names[next(iter(base.samples))].text
            remove = str.removeprefix if example.startswith(affix) else str.removesuffix
            extra = remove(measure.name.text, affix)
            is_numbering = all(map(str.isdigit, measure.samples.values()))
            is_sample_word = is_numbering or not parse_name(extra).is_specific
            is_extension = extra != measure.name.text and is_sample_word
            if is_extension and not measure.has_same_samples(base.samples):
                for column in measure.samples:
                    base.samples[column] = remove(names[column].text, affix).strip(_SEPARATORS)
                break
        else:
            merged += [measure] * (len(measure.samples) > 1)
    return merged


def _split_submeasures(measure: Measure, measures: Sequence[Measure]) -> list[Measure]:
    """Separate "Intensity H a" from "Intensity a": an unknown word may extend a measure's name."""
    sample_names = {sample for x in measures for sample in x.samples.values()}
    groups: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for column, sample in measure.samples.items():
        head, _, tail = sample.partition(" ")
        stem, _, ending = sample.rpartition(" ")
        if tail in sample_names and head.isalpha():
            groups[head][column] = tail
        elif stem in sample_names and ending.isalpha():
            groups[ending][column] = stem
        else:
            groups[""][column] = sample
    if "" in groups:  # "Intensity H" alone is a total.
        groups[""] = {n: sample for n, sample in groups[""].items() if sample not in groups}
    if len(groups) == 1 or min(map(len, groups.values())) < 2:
        return [measure]
    return [Measure(parse_name(f"{measure.name.text} {x}".strip()), groups[x]) for x in groups]
