"""The delimiter and the whitespace of a text, and the splitting of its lines into cells."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import islice
from types import ModuleType
from typing import TYPE_CHECKING

from .number_parsing import is_numeric

if TYPE_CHECKING:
    from _csv import Reader

_ASCII_WHITESPACE = bytes(code for code in range(128) if chr(code).isspace())
_THOUSANDS_SPACE = re.compile(r"[ \u00a0\u202f](?<=\d.)(?=\d{3}\b)")


def can_have_whitespace(utf8: bytes, ignored: str = "") -> bool:
    """These searches are far faster than splitting or stripping, which tests each character."""
    codes = _ASCII_WHITESPACE.translate(None, ignored.encode())
    return not utf8.isascii() or any(map(utf8.__contains__, codes))


@cache
def load_csv_module() -> ModuleType:
    """Return a private instance of ``_csv``, so that the process-wide field limit is unchanged."""
    spec = find_spec("_csv")
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(2**27)  # MaxQuant lists thousands of ids in one cell.
    return module


def create_reader(lines: Iterable[str], delimiter: str) -> "Reader":
    return load_csv_module().reader(lines, delimiter=delimiter, skipinitialspace=True)


def detect_delimiter(lines: Iterator[str], is_text: bool) -> str:
    """Return the delimiter that yields the most numbers, or else splits the most lines."""
    data_lines = (line for line in lines if line.strip() and not line.startswith("# "))
    sample = [line[:400].strip("\r\n") for line in islice(data_lines, 100)]

    def split_lines(delimiter: str) -> list[list[str]]:
        rows = (next(create_reader([x], delimiter), []) for x in sample if delimiter in x)
        return [row for row in rows if len(row) > 1]

    def count_numbers(delimiter: str) -> tuple[int, int]:
        cells = "\n".join(cell.strip() for row in rows[delimiter] for cell in row[:40])
        numbers = filter(is_numeric, _THOUSANDS_SPACE.sub("", cells).split("\n"))
        return len(list(numbers)), len(rows[delimiter])

    # Spaces and commas also occur within cells; a tab on most lines does not.
    if not is_text and 2 * len(split_lines("\t")) > len(sample):
        return "\t"
    rows = {delimiter: split_lines(delimiter) for delimiter in "\t;,| "}
    if is_text:  # Names such as "Ctrl 0" hold spaces and digits.
        best = max("\t;,|", key=lambda delimiter: len(rows[delimiter]))
        return " " if 2 * len(rows[best]) <= len(sample) == len(rows[" "]) else best
    # A delimiter on every line outweighs the numbers within such names.
    if len(sample) in (len(rows[";"]), len(rows[","])):
        del rows[" "]
    return max(rows, key=count_numbers)
