"""The public interface for adding a file format from another package."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Generic, TypeVar

__all__ = ["FileFormat"]

Contents = TypeVar("Contents")


@dataclass(frozen=True)
class FileFormat(Generic[Contents]):
    """A reader, declared as an entry point. gapmend opens, decompresses and validates the file.

    Parameters
    ----------
    sniff
        Return whether a file has this format, given its first 4,096 decompressed bytes.
    read
        Parse the binary file. Return a square DataFrame in the group ``gapmend.distance_formats``,
        a dict of sequences by taxon in ``gapmend.alignment_formats``, and a DataFrame of
        features x samples in ``gapmend.layer_formats``. NaN is a missing value.
    """

    sniff: Callable[[bytes], bool]
    read: Callable[[IO[bytes]], Contents]
