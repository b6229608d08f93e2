"""PHYLIP alignments: sequential or interleaved, with relaxed or strict names.

The file does not state its variant, so the one whose sequence lengths fit the header is used.
"""

import re
from collections.abc import Callable

from ....imputation.alignment_schema import check_alignment_size
from ....imputation.errors import InputError
from ..phylip import split_relaxed_name, split_strict_name
from .base import RawAlignment, Records

_DELETE_DIGITS = str.maketrans("", "", "0123456789")

NameSplitter = Callable[[str], tuple[str, str]]


def can_read(head: bytes, data: bytes) -> bool:
    """A distance matrix may also start with two counts, but equal ones, and ends in a number."""
    counts = re.match(rb"(\d+)[ \t]+(\d+)([ \t]+[A-Za-z]+)*[ \t]*[\r\n]", head)
    ends_in_residues = re.search(rb"[A-Za-z?-]{4}\s*$", data[-4096:].replace(b"\0", b""))
    return bool(counts and (counts[1] != counts[2] or ends_in_residues))


def read_sequences(text: str) -> RawAlignment:
    header, *lines = filter(str.strip, re.split(r"\r\n?|\n", text))
    taxon_count, site_count = map(int, header.split()[:2])
    if not taxon_count or not site_count:
        return RawAlignment([])
    check_alignment_size(taxon_count, site_count)
    if len(lines) < taxon_count:
        raise InputError(f"the header declares {taxon_count} taxa, but {len(lines)} lines follow")
    candidates = (
        (parse(lines, count, split), split)
        for split in (split_relaxed_name, split_strict_name, _split_spaced_name)
        for parse, count in ((_parse_interleaved, taxon_count), (_parse_sequential, site_count))
    )

    def score_records(records: Records) -> tuple[int, int]:
        """Break ties by fewer symbols: a wrong variant has names within its sequences."""
        fit = sum(len(x) == site_count for _, x in records) - abs(len(records) - taxon_count)
        return fit, -len(set().union(*(sequence[:200] for _, sequence in records)))

    records, split = max(candidates, key=lambda candidate: score_records(candidate[0]))
    for name, sequence in records:
        if len(sequence) != site_count:
            raise InputError(f"{name!r} has {len(sequence):,} sites; expected {site_count:,}")
    if len(records) != taxon_count:
        raise InputError(f"the file has {len(records)} sequences; expected {taxon_count}")
    return RawAlignment(records, variant=" with strict names" * (split is split_strict_name))


def _parse_interleaved(lines: list[str], taxon_count: int, split: NameSplitter) -> Records:
    records = []
    for index, (name, start) in enumerate(map(split, lines[:taxon_count])):
        segments = lines[taxon_count + index :: taxon_count]
        if all(split(line)[0] == name and split(line)[1] for line in segments):
            segments = [split(line)[1] for line in segments]  # Every block repeats the names.
        records.append((name, _extract_residues(start + "".join(segments))))
    return records


def _parse_sequential(lines: list[str], site_count: int, split: NameSplitter) -> Records:
    records, remaining = [], iter(lines)
    for name, start in map(split, remaining):
        segments = [_extract_residues(start)]
        length = len(segments[0])
        while length < site_count and (line := next(remaining, "")):
            segments.append(_extract_residues(line))
            length += len(segments[-1])
        records.append((name, "".join(segments)))
    return records


def _extract_residues(text: str) -> str:
    return "".join(text.split()).translate(_DELETE_DIGITS)


def _split_spaced_name(line: str) -> tuple[str, str]:
    """Split a long name with spaces from a sequence without any."""
    name, *remainder = line.rsplit(maxsplit=1)
    return name.strip(), "".join(remainder)
