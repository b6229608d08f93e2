"""FASTA alignments. A name ends at the first space, and the description after it is ignored."""

import re
from collections.abc import Iterator

from ....imputation.errors import InputError
from ...tables.dialect import can_have_whitespace
from .base import RawAlignment


def can_read(head: bytes, data: bytes) -> bool:
    return bool(re.match(rb"(?i)([;#](?!nexus).*[\r\n]+)*>", head))


def read_sequences(text: str) -> RawAlignment:
    text = text.replace("\r", "\n")
    headers, records = list(_iter_headers(text)), list[tuple[str, str]]()
    for header, end in zip(headers, [*(x.start for x in headers[1:]), len(text)], strict=False):
        if not (tokens := text[header].lstrip()[1:].split(maxsplit=1)):
            raise InputError(f"sequence {len(records) + 1} has no name")
        lines = text[header.stop : end]
        if ";" in lines or "#" in lines:
            lines = re.sub(r"\n[;#].*", "", lines)
        sequence = lines.replace("\n", "")
        if can_have_whitespace(sequence.encode()):
            sequence = "".join(sequence.split())
        records.append((tokens[0], sequence))
    return RawAlignment(records)


def _iter_headers(text: str) -> Iterator[slice]:
    """Yield the range of each header line. ``str.find`` is far faster than splitting all lines."""
    end = 0
    while (marker := text.find(">", end)) >= 0:
        start, end = text.rfind("\n", 0, marker) + 1, text.find("\n", marker)
        end = len(text) if end < 0 else end
        if not text[start:marker].strip():
            yield slice(start, end)
