"""Row and column access to delimited text and workbooks."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...imputation.errors import InputError
from ..filesystem.streams import decode_text, join_chunks
from .dialect import can_have_whitespace, create_reader, detect_delimiter, load_csv_module
from .number_parsing import MISSING_SENTINELS, is_numeric
from .scanning import Syntax, scan_lines
from .splitting import count_byte, split_stream
from .workbook import convert_workbook

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_ROW_COUNT, _LEADING_BYTES = 40, 2**16
_LOWER_CASE_SENTINELS = {sentinel.lower() for sentinel in MISSING_SENTINELS}
_FORMULA = re.compile(r"'*([=@].|[+-].*[\w(])", re.DOTALL)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def non_empty_count(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        width = len(self.cells)
        while not self.cells[width - 1]:
            width -= 1
        return width

    @property
    def normalised_cells(self) -> list[str]:
        """The cells in lower case and without punctuation, for matching column names."""
        return [re.sub(r"[\W_]", "", cell).lower() for cell in self.cells]

    @property
    def is_comment(self) -> bool:
        return self.non_empty_count == 1 and self.cells[0].startswith(("#", "!"))

    def get_cells(self, columns: Iterable[int]) -> list[str]:
        return [self.cells[n] if n < len(self.cells) else "" for n in columns]


class DelimitedTable:
    """The non-empty rows of a file, or of one chunk of it, with each cell stripped.

    ``previous`` is the preceding chunk. A chunk that is read without it needs ``delimiter``, and
    its line numbers are not the file's. ``sheet`` selects a workbook's sheet. With ``is_text``
    the cells are mostly names, so the delimiter is not inferred from numbers. In the methods,
    ``after`` is the number of the last line to skip.
    """

    def __init__(
        self,
        data: bytes,
        previous: "DelimitedTable | None" = None,
        *,
        is_text: bool = False,
        sheet: str | None = None,
        delimiter: str = "",
    ) -> None:
        self.delimiter: str = previous.delimiter if previous else delimiter
        self.byte_count = len(data)  # in the file
        self.is_workbook = data.startswith(_WORKBOOK_SIGNATURES) and not self.delimiter
        if self.is_workbook:
            data = convert_workbook(data, sheet).encode()
        elif not data.isascii() or b"\0" in data:  # ASCII needs no decoded copy.
            data = decode_text(data).encode()
        self.utf8 = data
        self._line_count: int | None = None
        self.line_offset: int = previous.line_offset + previous.count_lines() if previous else 0
        if self.delimiter:
            self.line_offset = max(1, self.line_offset)  # 0 marks the chunk with the header.
            return
        self.delimiter = "\t" if self.is_workbook else detect_delimiter(self._lines, is_text)
        if not any(self.iter_rows()):
            raise InputError("the file is empty")

    @property
    def format_name(self) -> str:
        names = {"\t": "tsv", " ": "space-separated"}
        return "xlsx" if self.is_workbook else names.get(self.delimiter, "csv")

    @cached_property
    def text(self) -> str:
        return self.utf8.decode()

    @cached_property
    def leading_text(self) -> str:
        """The first lines, by which a format is recognised."""
        return self.utf8[: self.utf8.find(b"\n", _LEADING_BYTES) + 1 or None].decode()

    @cached_property
    def head(self) -> list[Row]:
        return list(self.iter_head())

    @cached_property
    def header(self) -> Row:
        """The first row that is neither a comment nor a title, which has few non-empty cells."""
        candidates = (row for row in self._iter_cached_rows(0) if not row.is_comment)
        if not (rows := list(islice(candidates, _HEAD_ROW_COUNT))):
            raise InputError("the file has only comment lines")
        width = max(row.non_empty_count for row in rows[len(rows) // 2 :])
        for row, below in zip(rows, [*rows[1:], None], strict=True):
            is_sparser = below and below.non_empty_count > row.non_empty_count + 1
            if below and is_sparser and not any(map(is_numeric, below.cells)):
                continue  # The next row is a more complete header.
            if 2 * row.non_empty_count > width or row.non_empty_count + 1 == width == row.width:
                return row
        return rows[0]

    def iter_head(self) -> Iterator[Row]:
        return islice(self.iter_rows(self.line_offset), _HEAD_ROW_COUNT)

    def has_substring(self, text: str) -> bool:
        return text.encode() in self.utf8

    def count_lines(self) -> int:
        if self._line_count is None:
            self._line_count = count_byte(b"\n", self.utf8) or count_byte(b"\r", self.utf8)
        return self._line_count

    def read_first_rows(self, after: int, count: int = _HEAD_ROW_COUNT) -> list[Row]:
        return list(islice(self._iter_cached_rows(after), count))

    def sample_rows(self, last: Row, count: int) -> list[Row]:
        """Return up to ``count`` evenly spaced rows below ``last``, without their line numbers."""
        data, rows = self.utf8, []
        newline = b"\n" if b"\n" in data else b"\r"
        offsets = np.linspace(self._get_offset(last.line) - 1, len(data), count, False, dtype=int)
        for start in dict.fromkeys(data.find(newline, offset) + 1 for offset in offsets.tolist()):
            end = data.find(newline, start)
            line = data[start : end if end >= 0 else None].decode().replace("\r", "")
            cells = [cell.strip() for cell in next(create_reader([line], self.delimiter), [])]
            if start and len(cells) == len(last.cells) and any(cells):
                rows.append(Row(0, cells))
        return rows

    def iter_rows(self, after: int = 0) -> Iterator[Row]:
        lines, line = islice(self._lines, after - self.line_offset, None), after
        reader = create_reader(lines, self.delimiter)
        try:
            for cells in reader:
                start, line = line + 1, after + reader.line_num
                # A quoted cell may hold a line break, but not a whole row's delimiters as well.
                if line > start and max(x.count(self.delimiter) for x in cells) >= len(cells) - 1:
                    raise InputError(f"line {start}: a quotation mark is not closed in its row")
                if any(cells := [cell.strip() for cell in cells]):
                    yield Row(line, cells)
        except load_csv_module().Error as error:
            raise InputError(f"line {after + reader.line_num}: {error}") from None

    def iter_data_rows(self, after: int, min_width: int = 0, max_width: int = 0) -> Iterator[Row]:
        """Like ``iter_rows``, without comments. Rows are validated against any nonzero width."""
        for row in (row for row in self.iter_rows(after) if not row.is_comment):
            if len(row.cells) < min_width or 0 < max_width < row.width:
                count = len(row.cells) if len(row.cells) < min_width else row.width
                raise InputError(f"line {row.line} has {count} cells; the header has {max_width}")
            yield row

    def read_columns(
        self,
        after: int,
        width: int,
        types: dict[int, pa.DataType],
        missing: Collection[str] = (),
        decimal: str = ".",
    ) -> pa.Table:
        """Parse the columns in ``types`` with pyarrow. Irregular rows raise ArrowInvalid."""
        start, end = self._find_body(after)
        # Each block has an overhead for every column, so wide tables need large blocks.
        size = min(max(2**20, 2**13 * width), 2**28)
        table = pyarrow.csv.read_csv(
            pa.py_buffer(self.utf8).slice(start, end - start),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=size),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter),
            pyarrow.csv.ConvertOptions(
                column_types={str(column): dtype for column, dtype in types.items()},
                include_columns=list(map(str, types)),
                null_values=[*MISSING_SENTINELS, *missing],
                decimal_point=decimal,
            ),
        )
        if b'"' in self.utf8 and len(table) <= count_byte(b"\n", self.utf8, start, end - 1):
            raise pa.ArrowInvalid("quotation marks may have joined lines")
        return table

    def read_numbers(
        self,
        after: int,
        width: int,
        numeric: Sequence[int],
        text: Sequence[int],
        missing: Collection[str] = (),
        decimal: str = ".",
    ) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
        """Return rows x ``numeric``, and the ``text`` columns. Other input raises ArrowInvalid."""
        is_text, syntax = np.ones(width, bool), Syntax(self.delimiter, decimal, '"', False, missing)
        is_text[numeric] = False
        span, max_count = slice(*self._find_body(after)), (self.count_lines() + 1) * len(numeric)
        is_sorted = np.array_equal(np.flatnonzero(~is_text), numeric)
        lines = is_sorted and scan_lines(self.utf8, span, syntax, is_text.tolist(), max_count)
        if lines and len(lines.cell_counts) and (lines.cell_counts == width).all():
            starts = np.arange(0, len(lines.strings), max(1, width - len(numeric)))
            columns = [lines.strings.take(starts + x) for x in is_text.cumsum()[text] - 1]
            return lines.numbers.reshape(-1, len(numeric)), columns
        types = dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(text, pa.large_string())
        cells = self.read_columns(after, width, types, missing, decimal)
        batches = cells.select(list(map(str, numeric))).to_batches()
        blocks = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in batches if len(batch)]
        values = np.concatenate([np.empty((0, len(numeric))), *blocks])
        return values, [cells[str(column)] for column in text]

    def read_text_columns(
        self, after: int, columns: Sequence[int], max_width: int = 0
    ) -> tuple[list[pa.ChunkedArray], Callable[[int], int]]:
        """Return ``columns`` as strings, and a function from a row's index to its line number."""
        iter_rows = partial(self.iter_data_rows, after, 0, max_width)
        width = max_width or max(len(next(iter_rows(), Row(0, [])).cells), max(columns) + 1)
        try:
            table = self.read_columns(after, width, dict.fromkeys(columns, pa.large_string()))
            arrays = [table[str(column)] for column in columns]
            if can_have_whitespace(self.utf8, ignored=f"\r\n{self.delimiter}") or b'"' in self.utf8:
                arrays = list(map(pc.utf8_trim_whitespace, arrays))
        except pa.ArrowInvalid:
            rows = [row.get_cells(columns) for row in iter_rows()]
            cells = ([row[index] for row in rows] for index in range(len(columns)))
            arrays = [pa.chunked_array([x], pa.large_string()) for x in cells]
        has_text = reduce(pc.or_, (pc.not_equal(array, "") for array in arrays))
        if not pc.all(has_text).as_py():
            arrays = [array.filter(has_text) for array in arrays]
        return arrays, lambda index: next(islice(iter_rows(), index, None)).line

    def _iter_cached_rows(self, after: int) -> Iterator[Row]:
        """Like ``iter_rows``, but without parsing the rows of ``head`` again."""
        rows = [] if self.line_offset else [row for row in self.head if row.line > after]
        yield from rows
        yield from self.iter_rows(rows[-1].line if rows else after)

    def _find_body(self, after: int) -> tuple[int, int]:
        """Return the byte range of the rows. It omits a trailing comment, as in GEO's files."""
        start = self._get_offset(after)
        last = max(self.utf8.rfind(b"\n", 0, -1) + 1, start)
        is_comment = re.fullmatch(rf'[#!][^{self.delimiter}"\r]*\s*'.encode(), self.utf8[last:])
        return start, last if is_comment else len(self.utf8)

    def _get_offset(self, line: int) -> int:
        """Return the byte offset of the end of ``line``."""
        return len("".join(islice(self._lines, line - self.line_offset)).encode())

    @property
    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.utf8), "utf-8", newline="")


def iter_tables(chunks: Iterator[bytes], sheet: str | None) -> Iterator[DelimitedTable]:
    """Split a file at row boundaries. A workbook or UTF-16 text is never split."""
    chunks, previous = chain([head := next(chunks)], chunks), None
    is_whole = head.startswith(_WORKBOOK_SIGNATURES) or b"\0" in head
    for data in [join_chunks(chunks)] if is_whole else split_stream(chunks):
        yield (previous := DelimitedTable(data, previous, sheet=sheet))


def is_missing(cell: str) -> bool:
    return cell.lower() in _LOWER_CASE_SENTINELS


def is_value(cell: str) -> bool:
    return is_numeric(cell) or is_missing(cell)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula.

    >>> [escape_formula(text) for text in ("=1+1", "-1.5e3", "+", "-cmd|x")]
    ["'=1+1", '-1.5e3', '+', "'-cmd|x"]
    """
    is_formula = _FORMULA.match(text) and not all(map(is_numeric, text.split(";")))
    return f"'{text}" if is_formula else text


def unescape_formula(text: str) -> str:
    return text[1:] if text[:1] == "'" and escape_formula(text[1:]) == text else text
