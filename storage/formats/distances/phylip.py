"""PHYLIP matrices, including .dis, .mldist and the output of Mash and ANI tools.

The file states neither its layout nor where a name ends, so the first variant whose row lengths
fit is used.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....imputation.errors import InputError
from ....imputation.schema import check_taxon_count
from ...tables.delimited import DelimitedTable, is_value
from ...tables.scanning import Syntax, scan_lines
from ..phylip import split_relaxed_name, split_strict_name
from .base import LAYOUTS, RawMatrix, TriangleLayout, parse_values
from .taxon_names import unescape_taxon_names

_HEADER = re.compile(r"\s*(\d{1,15})(?:[ \t]+(\d+))?[ \t]*(?:[\r\n]|$)", re.ASCII)
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_MAX_TITLE_LINES = 4
_CHUNK_CELLS = 1_000_000
_MIN_VECTORISED_LENGTH = 2_000  # of a line

NameSplitter = Callable[[str, int], tuple[str, str]]  # takes a line and its expected value count


class LayoutMismatchError(InputError):
    """One variant does not fit. The error with the highest ``progress``, in rows, is reported."""

    def __init__(self, progress: float, message: str) -> None:
        super().__init__(message)
        self.progress = progress


def can_read(table: DelimitedTable) -> bool:
    return not table.is_workbook and bool(_match_header(table))


def read_matrix(table: DelimitedTable) -> RawMatrix:
    if not (header := _match_header(table)):
        raise InputError("line 1: expected the number of taxa, with which PHYLIP starts")
    if header[2] and header[2] != header[1]:
        raise InputError(f"the file is an alignment of {header[1]} taxa and {header[2]} sites")
    check_taxon_count(taxon_count := int(header[1]))
    if matrix := _scan_matrix(table.utf8, len(header.string[: header.end()].encode()), taxon_count):
        return matrix
    text = (
        table.text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in table.text else table.text
    )
    line_count = sum(1 for _ in _iter_lines(text))
    if not 0 < taxon_count <= line_count:
        raise InputError(f"the header declares {taxon_count} taxa, but {line_count} lines follow")
    splitters: list[NameSplitter] = [
        lambda line, _: split_relaxed_name(line),
        _split_spaced_name,
        lambda line, _: split_strict_name(line),
    ]
    errors = []
    for split, layout in product(splitters, LAYOUTS):
        try:
            return _parse_variant(text, taxon_count, layout, split)
        except LayoutMismatchError as error:
            errors.append(error)
    raise max(errors, key=lambda error: error.progress)


def _match_header(table: DelimitedTable) -> re.Match[str] | None:
    """Match the line of counts, which may follow a title."""
    if header := _HEADER.match(text := table.leading_text):
        return header
    for line in islice(_LINE.finditer(text), _MAX_TITLE_LINES):
        if re.search(r"\d\s*$", line[1]) and all(map(is_value, line[1].split()[1:2])):
            break  # a row of values
        if header := _HEADER.match(text, line.end()):
            # A year or a version number below a table's title is not a row count.
            return header if 1 < int(header[1]) <= len(_LINE.findall(table.text)) else None
    return None


def _scan_matrix(data: bytes, start: int, taxon_count: int) -> RawMatrix | None:
    """Fast path: each line from the offset ``start`` is a relaxed name and a whole row."""
    if not (lines := scan_lines(data, slice(start, None), Syntax(), [True, False], taxon_count**2)):
        return None
    taxa, lengths = lines.strings.to_pylist(), (lines.cell_counts - 1).tolist()
    layout = next((x for x in LAYOUTS if x.get_row_lengths(taxon_count) == lengths), None)
    if not layout or any(name.split() != [name] for name in taxa):
        return None
    with suppress(LayoutMismatchError):
        return _build_matrix(taxa, layout.fill_matrix([lines.numbers], taxon_count), layout)
    return None


def _iter_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered non-blank lines after the header, lazily, to limit memory use."""
    numbered = enumerate((match[0] for match in re.finditer(r"(?m)^.*", text)), 1)
    from_header = dropwhile(lambda entry: not _HEADER.match(entry[1]), numbered)
    return islice(((number, line) for number, line in from_header if line.strip()), 1, None)


def _parse_variant(
    text: str, taxon_count: int, layout: TriangleLayout, split: NameSplitter
) -> RawMatrix:
    lengths = layout.get_row_lengths(taxon_count)
    line_numbers, taxa = zip(*(row[:2] for row in _iter_rows(text, lengths, split)), strict=True)
    rows = filter(None, (row[2] for row in _iter_rows(text, lengths, split)))
    # Decimal and thousands commas can be distinguished only over all cells, so in one chunk.
    has_commas = "," in text and text.count(",") > "".join(taxa).count(",")
    chunk_rows = taxon_count if has_commas else _CHUNK_CELLS // taxon_count
    chunks = iter(lambda: list(islice(rows, chunk_rows)), [])
    split_cells = pc.ascii_split_whitespace if text.isascii() else pc.utf8_split_whitespace
    cells = (split_cells(pa.array(x, pa.large_string())).flatten() for x in chunks)
    try:
        values = parse_values(cells, layout, taxa, line_numbers)
    except InputError as error:
        raise LayoutMismatchError(taxon_count + 1, str(error)) from None
    return _build_matrix(taxa, values, layout)


def _build_matrix(taxa: Sequence[str], values: np.ndarray, layout: TriangleLayout) -> RawMatrix:
    # Names such as "Strain 1" also fit a layout with a diagonal, which is then invalid.
    diagonal = values.diagonal()[~np.isnan(values.diagonal())]
    if layout.triangle != "both" and not (np.isin(diagonal, (0, 100)).all() or all(diagonal == 1)):
        raise LayoutMismatchError(len(taxa) - 0.5, "the diagonal is not zero")
    return RawMatrix(unescape_taxon_names(taxa), values, f"PHYLIP {layout}")


def _iter_rows(
    text: str, lengths: list[int], split: NameSplitter
) -> Iterator[tuple[int, str, str]]:
    """Yield each taxon's line number, name and values. A row may wrap, but must end a line."""
    lines = _iter_lines(text)
    for row, expected in enumerate(lengths):
        number, line = next(lines, (0, ""))
        if not number:
            raise LayoutMismatchError(row, f"the file ends after {row} of {len(lengths)} taxa")
        name, remainder = split(line, expected)
        segments, count = [remainder], _count_tokens(remainder)
        while count < expected and (tokens := next(lines, (0, ""))[1].split()):
            if count + len(tokens) > expected:
                break
            segments += tokens
            count += len(tokens)
        if count != expected or not name:
            message = f"line {number}: {name[:40]!r} has {count} distances; expected {expected}"
            raise LayoutMismatchError(row, message)
        yield number, name, " ".join(segments).strip()
    if extra := next(lines, None):
        cause = "a second matrix starts; remove it" if _HEADER.match(extra[1]) else "text follows"
        raise LayoutMismatchError(len(lengths), f"line {extra[0]}: after the last taxon, {cause}")


def _count_tokens(text: str) -> int:
    """Return ``len(text.split())``, without creating the tokens of a long line."""
    if len(text) < _MIN_VECTORISED_LENGTH or not text.isascii():
        return len(text.split())
    codes = np.frombuffer(f" {text}".encode(), np.uint8)
    is_space = (codes - 9 < 5) | (codes - 28 < 5)  # Unsigned bytes wrap around.
    return int(np.count_nonzero(is_space[:-1] > is_space[1:]))


def _split_spaced_name(line: str, value_count: int) -> tuple[str, str]:
    """Split off a name with spaces. It may end in a number only before a tab or padding."""
    name = line.rsplit(maxsplit=value_count)[0].strip()
    remainder = line.strip().removeprefix(name)
    is_delimited = not remainder or remainder.startswith(("\t", "  "))
    if re.search(r"\t|  ", name) or (is_value(name.split()[-1]) and not is_delimited):
        return split_relaxed_name(line)
    return name, remainder
