"""The offsets at which delimited text is split into chunks of whole rows.

After the first chunk, each ends at the last row boundary before an offset that is known in advance,
so tasks that read byte ranges get the same chunks as one reader of the stream.
"""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..filesystem import streams
from ..filesystem.streams import join_chunks

_MIN_CHUNK_ROW_COUNT, _MAX_QUOTED_LINE_COUNT = 4, 100
_COUNT_BLOCK_BYTES = 2**20  # Its mask stays in the processor's cache.
_ROW_START = re.compile(rb"[\r\n][^!#\r\n]")


def split_stream(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Regroup chunks of ``CHUNK_BYTES`` into chunks of whole rows."""
    pending: list[bytes] = []
    boundaries = range(1, streams.MAX_STREAMED_BYTES)  # in chunks
    is_first = True
    for index, chunk in enumerate(chunks):
        # The last chunk joins the previous one: too few cells may leave numbers ambiguous.
        if index - 1 in boundaries and (parts := _split_chunks(pending[:-1])):
            rows, pending[:-1] = parts[0], parts[1:]
            yield rows
            end = len(rows)
            boundaries, is_first = _get_boundaries(end) if is_first else boundaries, False
        pending.append(chunk)
    yield join_chunks(pending)


def list_boundaries(first_size: int, file_size: int) -> list[int]:
    """Return the byte offsets before which ``split_stream`` ends its later chunks."""
    boundaries, size = _get_boundaries(first_size), streams.CHUNK_BYTES
    return list(range(boundaries.start * size, file_size - size, boundaries.step * size))


def find_split_offset(data: bytes) -> int:
    """Return the offset after the last line break outside quotation marks, or 0 for few rows."""
    if not any(islice(_ROW_START.finditer(data), _MIN_CHUNK_ROW_COUNT, None)):
        return 0
    newline = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(newline)
    quote_count = count_byte(b'"', data, 0, end)
    for _ in range(_MAX_QUOTED_LINE_COUNT):
        if quote_count % 2 == 0 or end < 0:
            break
        start = data.rfind(newline, 0, end)
        quote_count, end = quote_count - data.count(b'"', start + 1, end), start
    return 1 + (last if quote_count % 2 or end < 0 else end)  # An odd quote may mean inches.


def count_byte(byte: bytes, data: bytes, start: int = 0, end: int | None = None) -> int:
    """Like ``bytes.count``, which is slower and holds the GIL."""
    if byte not in data:
        return 0
    codes = np.frombuffer(data, np.uint8)[start:end]
    blocks = (codes[x : x + _COUNT_BLOCK_BYTES] for x in range(0, len(codes), _COUNT_BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(byte))) for block in blocks)


def _split_chunks(chunks: list[bytes]) -> list[bytes]:
    """Return the concatenation before and after its ``find_split_offset``, or nothing for 0."""
    # Without quotation marks, the last chunk may decide the offset, which saves a copy.
    is_plain = chunks and b"\n" in chunks[-1] and not any(b'"' in chunk for chunk in chunks)
    if is_plain and (end := find_split_offset(chunks[-1])):
        return [join_chunks([*chunks[:-1], memoryview(chunks[-1])[:end]]), chunks[-1][end:]]
    end = find_split_offset(data := join_chunks(chunks))
    return [data[:end], data[end:]] if end else []


def _get_boundaries(first_size: int) -> range:
    """Very long rows get twice the chunks that the first rows took, so that each has enough."""
    count = -(-first_size // streams.CHUNK_BYTES)
    step = 1 if count == 1 else 2 * count
    return range(count + step, streams.MAX_STREAMED_BYTES, step)
