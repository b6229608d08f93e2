"""The interface of a built-in alignment format."""

from typing import NamedTuple, Protocol

import numpy as np

from .partitions import SiteSets

Records = list[tuple[str, str]]  # each taxon's name and sequence


class RawAlignment(NamedTuple):
    records: Records
    alphabet: str | None = None  # if the file states it
    site_sets: SiteSets = SiteSets()
    variant: str = ""  # appended to the format's name in the attribute ``format``
    is_protein: np.ndarray | None = None  # for each site, if the file states mixed alphabets


class AlignmentReader(Protocol):
    def can_read(self, head: bytes, data: bytes) -> bool:
        """``head`` is the start of ``data``, without NUL bytes, a BOM or leading whitespace."""

    def read_sequences(self, text: str) -> RawAlignment: ...
