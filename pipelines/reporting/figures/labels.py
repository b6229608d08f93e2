"""Short, distinct labels for the taxa, samples or conditions in a figure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile

from .style import MAX_LABEL_LENGTH, format_label

_SEPARATOR = re.compile(r"[/\\]")
_PATH_PREFIX = re.compile(r"(\.{0,2}|~|[A-Za-z]:|[a-z][a-z0-9]+:/)[/\\]")
_EXTENSIONS = re.compile(
    r"(?i)(?<=[^/\\])(\.(fa|fas|fasta|fna|faa|ffn|fsa|fsa_nt|mfa|seq|fq|fastq|gb|gbk|gbff|gff3?"
    r"|embl|bam|cram|vcf|msh|sig|sketch|gz|bgz|bz2|xz|zip|zst))+\Z"
)
_HEAD_LENGTHS = (12, 26)  # characters kept before the ellipsis, in each round of elision
_CONTEXT_LENGTH = 6  # characters kept before the first difference


def make_labels(names: Iterable[str]) -> list[str]:
    """Return a label for each name. Distinct names get distinct labels, in any order.

    A file path becomes its base name, with the directories needed to make it unique. Pass all
    the names of a result, so that each has the same label in every figure.

    >>> make_labels(["in/a.fna.gz", "x/1/contigs.fa", "x/2/contigs.fa", "A/Texas/50/2012"])
    ['a', '1/contigs', '2/contigs', 'A/Texas/50/2012']
    """
    names = list(names)
    labels = _make_unique(_truncate_labels(_truncate_paths(sorted(set(names)))))
    return [labels[name] for name in names]


def _truncate_paths(names: list[str]) -> dict[str, str]:
    """Return each name's shortest unique candidate."""
    # A separator does not imply a path: strain names such as A/Texas/50/2012 have them too.
    paths = {name for name in names if _PATH_PREFIX.match(name) or _EXTENSIONS.search(name)}
    if not any(map(_SEPARATOR.search, paths)):
        paths = set()
    stems = {path: _EXTENSIONS.sub("", path) for path in paths}
    stem_counts = Counter(stems.values())
    candidates = {name: [name] for name in names}  # longest first
    for path, stem in stems.items():
        # No directory distinguishes files that differ only in their extensions.
        parts = list(filter(None, _SEPARATOR.split(stem if stem_counts[stem] == 1 else path)))
        candidates[path] += ["/".join(parts[start:]) for start in range(len(parts))]
    while True:
        labels = {name: options[-1] for name, options in candidates.items()}
        colliding = [x for group in _find_collisions(labels) for x in group if candidates[x][1:]]
        if not colliding:
            return labels
        for name in colliding:
            candidates[name].pop()


def _truncate_labels(texts: Mapping[str, str]) -> dict[str, str]:
    """Truncate at the end, or elide the common part where that would hide the difference."""
    texts = dict(texts)
    for head_length in _HEAD_LENGTHS:
        for group in _find_collisions({name: format_label(text) for name, text in texts.items()}):
            columns = zip(*(texts[name] for name in group), strict=False)
            common_length = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
            for name in group:
                text, tail_length = texts[name], MAX_LABEL_LENGTH - head_length - 1
                start = min(common_length - _CONTEXT_LENGTH, len(text) - tail_length)
                if start > head_length + 1:
                    texts[name] = f"{text[:head_length]}…{text[start:]}"
    return {name: format_label(text) for name, text in texts.items()}


def _make_unique(labels: Mapping[str, str]) -> dict[str, str]:
    labels = dict(labels)
    while groups := _find_collisions(labels):
        for group in groups:
            labels |= {name: f"{labels[name]} ({n})" for n, name in enumerate(group, 1)}
    return labels


def _find_collisions(labels: Mapping[str, str]) -> list[list[str]]:
    """Return the groups of names that share a label."""
    groups = defaultdict(list)
    for name, text in labels.items():
        groups[text].append(name)
    return [group for group in groups.values() if len(group) > 1]
