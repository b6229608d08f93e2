"""The fast path for large text whose cells are names, plain numbers and missing-value sentinels.

It reports no error: the caller passes any other text to its general parser.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...imputation.chunks import prefetch_map
from ..buffers import allocate_array
from .number_parsing import MISSING_SENTINELS, is_numeric

MIN_SCANNED_BYTES = 2**20  # Less text is not worth loading a kernel.
_PART_BYTES = 2**20


class Syntax(NamedTuple):
    delimiter: str = ""  # Default: any run of spaces and tabs.
    decimal: str = "."
    quote: str = ""  # It may enclose a text cell that has no quote and no line break.
    has_comments: bool = False  # in square brackets, between cells
    missing: Collection[str] = ()  # besides ``MISSING_SENTINELS``


class ScannedLines(NamedTuple):
    """The cells of the non-empty lines, in row-major order."""

    numbers: np.ndarray
    strings: pa.ChunkedArray
    cell_counts: np.ndarray  # by line


def scan_lines(
    data: bytes, span: slice, syntax: Syntax, is_text: Sequence[bool], max_count: int
) -> ScannedLines | None:
    """Parse the UTF-8 lines in a ``span`` of ``data``, which has up to ``max_count`` numbers.

    ``is_text`` has a flag for each column, and its last applies to any further ones. Return None
    if the span is small, or has an irregular cell.
    """
    start, end, _ = span.indices(len(data))
    is_ambiguous = syntax.decimal == syntax.delimiter or any(map(is_numeric, syntax.missing))
    if end - start < MIN_SCANNED_BYTES or is_ambiguous:
        return None
    from .powers_of_ten import build_power_table
    from .scanning_kernels import scan_text

    words = (x.encode() for x in ("NA", "nan", *MISSING_SENTINELS, *syntax.missing))
    sentinels = np.array([int.from_bytes(x) for x in words if 0 < len(x) <= 8] + [0], np.uint64)
    delimiter, quote = ord(syntax.delimiter or "\0"), ord(syntax.quote or "\0")
    codes = delimiter, ord(syntax.decimal), quote, int(syntax.has_comments)
    settings = codes, np.array(is_text, bool), sentinels, build_power_table()

    def scan_part(part: bytes | memoryview) -> ScannedLines | None:
        text, size = np.frombuffer(part, np.uint8), len(part) + 1
        numbers, characters = allocate_array(size), allocate_array(size, np.uint8)
        offsets, cell_counts = allocate_array(2 * size, np.int64).reshape(2, size)
        counts = scan_text(text, *settings, numbers, characters, offsets, cell_counts)
        number_count, string_count, line_count = counts
        if line_count < 0:
            return None
        offsets = offsets[: string_count + 1]
        buffers = (pa.py_buffer(x.tobytes()) for x in (offsets, characters[: offsets[-1]]))
        strings = pa.LargeStringArray.from_buffers(string_count, *buffers)
        return ScannedLines(numbers[:number_count], strings, cell_counts[:line_count].copy())

    numbers = allocate_array(min(max_count, end - start + 1))
    count, strings, cell_counts = 0, [], []
    for part in prefetch_map(scan_part, _split_lines(data, start, end)):
        if part is None or count + len(part.numbers) > len(numbers):
            return None
        numbers[count : count + len(part.numbers)] = part.numbers
        count += len(part.numbers)
        strings.append(part.strings)
        cell_counts.append(part.cell_counts)
    return ScannedLines(numbers[:count], pa.chunked_array(strings), np.concatenate(cell_counts))


def _split_lines(data: bytes, start: int, end: int) -> Iterator[bytes | memoryview]:
    """Yield parts that end in a line feed, which is added to the last one."""
    while stop := data.find(b"\n", start + _PART_BYTES, end) + 1:
        yield memoryview(data)[start:stop]
        start = stop
    yield data[start:end] + b"\n"
