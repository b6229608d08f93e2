"""Clustal alignments: a title, then interleaved blocks with a line for each taxon."""

import re

from ....imputation.errors import InputError, format_names
from .base import RawAlignment


def can_read(head: bytes, data: bytes) -> bool:
    return bool(re.match(rb"(?i)CLUSTAL|(MUSCLE|PROBCONS|MSAPROBS|Kalign)\b.*alignment", head))


def read_sequences(text: str) -> RawAlignment:
    segments: dict[str, list[str]] = {}
    for line in text.strip().splitlines()[1:]:
        if line.strip(" \t*:."):  # Skip blank lines and conservation lines.
            name, *tokens = line.split()
            if tokens and tokens[-1].isdigit():  # the cumulative residue count
                tokens.pop()
            segments.setdefault(name, []).append("".join(tokens))
    block_count = min(map(len, segments.values()), default=0)
    if duplicates := [name for name in segments if len(segments[name]) >= 2 * block_count]:
        raise InputError(
            f"duplicate taxa, or a block lacks other taxa: {format_names(duplicates)}; "
            "Clustal truncates long names"
        )
    return RawAlignment([(name, "".join(segments[name])) for name in segments])
