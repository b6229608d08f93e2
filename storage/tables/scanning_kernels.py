"""The kernel that splits lines into cells, and parses decimal numbers with correct rounding."""

from typing import Any, TypeAlias

import numpy as np
from numba import float64, int64, types, uint64
from numba.cpython.unsafe.numbers import leading_zeros

from ...imputation.kernels.jit import intrinsic, kernel, vectorised
from .powers_of_ten import MIN_POWER, scale_to_odd

Pointer: TypeAlias = Any  # to the elements of a contiguous array
_LINE_FEED, _RETURN, _SPACE, _TAB, _ZERO, _MINUS, _PLUS, _EXPONENT = b"\n\r \t0-+e"
_COMMENT_START, _COMMENT_END = b"[]"
_MAX_EXACT_POWER, _MAX_POWER = 22, 250  # Beyond the latter, the scaling could overflow.
_EXACT_POWERS = np.array([float(10**x) for x in range(_MAX_EXACT_POWER + 1)])
_BINARY_POWERS = np.ldexp(1.0, np.arange(-1000, 1000))
_ONE: Any = np.uint64(1)  # Unsigned indices need no check for a negative value.


@kernel
def scan_text(
    source: np.ndarray,
    syntax: tuple[int, int, int, int],
    is_text: np.ndarray,
    sentinel_words: np.ndarray,
    power_words: np.ndarray,
    numbers: np.ndarray,
    characters: np.ndarray,
    offsets: np.ndarray,
    cell_counts: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the last four arrays. Return the counts of numbers, strings and lines, or -1 for each.

    ``source`` must end in a line feed, which bounds every loop. The last flag of ``is_text`` also
    applies to any further columns.
    """
    text, size = _get_pointer(source), uint64(len(source))
    sentinels, powers = _get_pointer(sentinel_words), _get_pointer(power_words)
    delimiter, decimal, quote, has_comments = syntax
    separator, tab = delimiter or _SPACE, delimiter or _TAB
    index = number_count = character_count = uint64(0)
    string_count = line_count = column = offsets[0] = 0
    while index < size:
        byte = text[index]
        if (not delimiter or not column) and _is_line_end(byte):
            cell_counts[line_count] = column
            line_count, column, index = line_count + (column > 0), 0, index + _ONE
            continue
        if not delimiter and ((byte == _SPACE) | (byte == _TAB)):
            index += _ONE
            continue
        if has_comments and byte == _COMMENT_START:
            index = _find_byte(text, index + _ONE, _COMMENT_START, _COMMENT_END)
            if text[index] != _COMMENT_END:
                return -1, -1, -1
            index += _ONE
            continue
        if is_text[min(column, len(is_text) - 1)]:
            is_quoted = quote != 0 and byte == quote
            start = index + uint64(is_quoted)
            end = _find_byte(
                text, start, quote if is_quoted else separator, quote if is_quoted else tab
            )
            if is_quoted and text[end] != quote:
                return -1, -1, -1
            for position in range(start, end):
                characters[character_count] = text[position]
                character_count += _ONE
            string_count, index = string_count + 1, end + uint64(is_quoted)
            offsets[string_count] = character_count
        else:
            value, end = _parse_number(text, index, decimal, powers)
            if np.isnan(value):
                end = _find_byte(text, index, separator, tab)
                if not _is_sentinel(text, index, end, sentinels):
                    return -1, -1, -1
            numbers[number_count] = value
            number_count, index = number_count + _ONE, end
        byte, column, index = text[index], column + 1, index + _ONE
        if (byte != separator) & (byte != tab):
            if not _is_line_end(byte):
                return -1, -1, -1
            cell_counts[line_count] = column
            line_count, column = line_count + 1, 0
    return int(int64(number_count)), string_count, line_count


@intrinsic
def _get_pointer(_: Any, array: Any) -> Any:
    """Passing the array itself would update its reference count, several times for each cell."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@vectorised
def _is_line_end(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _RETURN)


@vectorised
def _find_byte(text: Pointer, index: int, first: int, second: int) -> int:
    """Return the index of the next ``first``, ``second`` or line end."""
    while not ((text[index] == first) | (text[index] == second) | _is_line_end(text[index])):
        index += _ONE
    return index


@vectorised
def _is_sentinel(text: Pointer, start: int, end: int, sentinels: Pointer) -> bool:
    """Each of ``sentinels`` is up to 8 bytes, as a big-endian integer. The last is empty."""
    word, index = uint64(0), 0
    for position in range(start, end):
        word = (word << uint64(8)) | uint64(text[position])
    while sentinels[index] != word and sentinels[index]:
        index += 1
    return sentinels[index] == word and end - start <= 8


@vectorised
def _read_digits(text: Pointer, index: int, digits: int) -> tuple[int, int]:
    """Append to ``digits``, and stop before they can overflow."""
    while uint64(text[index]) - uint64(_ZERO) < uint64(10) and digits < uint64(10**18):
        digits = digits * uint64(10) + (uint64(text[index]) - uint64(_ZERO))
        index += _ONE
    return digits, index


@vectorised
def _parse_number(text: Pointer, index: int, decimal: int, powers: Pointer) -> tuple[float, int]:
    """Return the number at ``index``, or NaN if there is none, and the index after it."""
    is_negative = text[index] == _MINUS
    start = index + uint64(is_negative)
    digits, index = _read_digits(text, start, uint64(0))
    has_digits, power = index > start, 0
    if text[index] == decimal:
        start = index + _ONE
        digits, index = _read_digits(text, start, digits)
        has_digits, power = has_digits | (index > start), int64(start - index)
    if text[index] | 32 == _EXPONENT:
        sign = text[index + _ONE]
        start = index + _ONE + uint64((sign == _MINUS) | (sign == _PLUS))
        exponent, index = _read_digits(text, start, uint64(0))
        has_digits &= (index > start) & (index - start < 5)
        power += -int64(exponent) if sign == _MINUS else int64(exponent)
    if not has_digits:
        return np.nan, index
    value = _convert_decimal(digits, power, powers)
    return -value if is_negative else value, index


@vectorised
def _convert_decimal(digits: int, power: int, powers: Pointer) -> float:
    """Return the float nearest to ``digits * 10**power``, or NaN if 128 bits cannot decide it."""
    if digits <= uint64(2**53) and -_MAX_EXACT_POWER <= power <= 0:  # Both operands are exact.
        return float64(int64(digits)) / _EXACT_POWERS[uint64(-power)]
    if not digits or abs(power) > _MAX_POWER:
        return np.nan if digits else 0.0
    shift: int = leading_zeros(digits)  # type: ignore[call-arg]
    row = 2 * (power - MIN_POWER)
    product = uint64(scale_to_odd(powers[row], powers[row + 1], digits << shift))
    half = uint64(512) << (product >> uint64(63))  # of the float's last bit
    if product & (half + half - _ONE) == half:
        return np.nan
    exponent = ((power * 1741647) >> 19) + 1 - int64(shift)  # In fixed point: log2(10).
    return float64(product) * _BINARY_POWERS[uint64(exponent + len(_BINARY_POWERS) // 2)]
