"""The shortest decimal text that reads back as each float, by Schubfach (Giulietti 2020).

The text is Python's ``repr`` with three differences: an integer has no ".0", an exponent has no
leading zero, and numbers from 1e-6 are positional. NaN is "NA".
"""

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from ....imputation.kernels.jit import kernel, vectorised
from ...tables.powers_of_ten import MIN_POWER, build_power_table, scale_to_odd

_MIN_POSITIONAL_POINT, _MAX_POSITIONAL_POINT = -5, 16  # digits before the decimal point
_MAX_DIGITS, _MAX_CELL_BYTES = 17, 26  # The bytes include the delimiter.
_FRACTION_BITS, _EXPONENT_BIAS, _MAX_BIASED_EXPONENT = 52, 1075, 2047
_ZERO, _POINT, _MINUS, _PLUS, _EXPONENT = b"0.-+e"
_MISSING, _INFINITY = (np.frombuffer(text, np.uint8) for text in (b"NA", b"inf"))
_DIGIT_PAIRS = np.frombuffer("".join(f"{x:02}" for x in range(100)).encode(), np.uint8)
_INTEGER_POWERS = 10 ** np.arange(_MAX_DIGITS)


def format_number_rows(numbers: np.ndarray, delimiter: str) -> pa.Array:
    """Return a string for each row of ``numbers``, with the one-byte ``delimiter`` between cells.

    >>> format_number_rows(np.array([[0.1, np.nan], [-2.0, 1.5e-7]]), ",").to_pylist()
    ['0.1,NA', '-2,1.5e-7']
    """
    bits = np.require(numbers, float, ["C", "W"]).view(np.int64)
    text = np.empty(bits.size * _MAX_CELL_BYTES, np.uint8)
    offsets = np.zeros(len(bits) + 1, np.int64)
    _write_rows(bits, ord(delimiter), build_power_table(), text, offsets)
    return pa.LargeStringArray.from_buffers(len(bits), pa.py_buffer(offsets), pa.py_buffer(text))


@kernel
def _write_rows(
    bits: np.ndarray, delimiter: int, powers: np.ndarray, text: np.ndarray, offsets: np.ndarray
) -> None:
    end = 0
    for row in range(bits.shape[0]):
        for column in range(bits.shape[1]):
            if column:
                text[end] = delimiter
                end += 1
            end = _write_number(bits[row, column], powers, text, end)
        offsets[row + 1] = end


@vectorised
def _write_number(bits: int, powers: np.ndarray, text: np.ndarray, start: int) -> int:
    """Like each writer below, return the index after the last byte."""
    biased_exponent = (bits >> _FRACTION_BITS) & _MAX_BIASED_EXPONENT
    fraction = bits & (2**_FRACTION_BITS - 1)
    if biased_exponent == _MAX_BIASED_EXPONENT and fraction:
        return _write_bytes(_MISSING, text, start)
    text[start] = _MINUS
    start += bits < 0
    if biased_exponent == _MAX_BIASED_EXPONENT:
        return _write_bytes(_INFINITY, text, start)
    if not biased_exponent and not fraction:
        text[start] = _ZERO
        return start + 1
    digits, exponent = _find_shortest_decimal(biased_exponent, fraction, powers)
    if not uint64(digits) % uint64(10):  # There are at most 15 trailing zeros.
        digits, exponent = _strip_zeros(digits, exponent, 8)
        digits, exponent = _strip_zeros(digits, exponent, 4)
        digits, exponent = _strip_zeros(digits, exponent, 2)
        digits, exponent = _strip_zeros(digits, exponent, 1)
    return _write_decimal(digits, exponent, text, start)


@vectorised
def _strip_zeros(digits: int, exponent: int, count: int) -> tuple[int, int]:
    """Remove ``count`` trailing zeros, if there are as many. Inlining makes it a constant."""
    quotient = int64(uint64(digits) // uint64(_INTEGER_POWERS[count]))
    is_divisible = quotient * _INTEGER_POWERS[count] == digits
    return quotient if is_divisible else digits, exponent + count * is_divisible


@vectorised
def _find_shortest_decimal(
    biased_exponent: int, fraction: int, powers: np.ndarray
) -> tuple[int, int]:
    """Return the digits, which may end in zeros, and the power of ten that multiplies them."""
    significand = fraction + (2**_FRACTION_BITS if biased_exponent else 0)
    binary_exponent = max(biased_exponent, 1) - _EXPONENT_BIAS
    is_asymmetric = not fraction and biased_exponent > 1  # The float below is twice as near.
    # In fixed point: log10(2), log10(4 / 3) and log2(10).
    exponent = (binary_exponent * 1262611 - 524031 * is_asymmetric) >> 22
    shift = binary_exponent + ((-exponent * 1741647) >> 19) + 1
    high, low = powers[-exponent - MIN_POWER, 0], powers[-exponent - MIN_POWER, 1]
    # The value and the bounds of its rounding interval, in quarters of 10**exponent.
    value = scale_to_odd(high, low, (4 * significand) << shift)
    lower = scale_to_odd(high, low, (4 * significand - 2 + is_asymmetric) << shift)
    upper = scale_to_odd(high, low, (4 * significand + 2) << shift)
    lower, upper = lower + (significand & 1), upper - (significand & 1)
    # Of the two nearest multiples of 10, or else of 1, take the only one inside the interval.
    tens, units = int64(uint64(value) // uint64(40)), value >> 2
    has_lower_ten, has_upper_ten = lower <= 40 * tens, 40 * tens + 40 <= upper
    has_lower_unit, has_upper_unit = lower <= 4 * units, 4 * units + 4 <= upper
    is_upper_nearer = value + (units & 1) > 4 * units + 2
    units += has_upper_unit if has_lower_unit != has_upper_unit else is_upper_nearer
    is_shorter = (tens > 0) & (has_lower_ten != has_upper_ten)
    return tens + has_upper_ten if is_shorter else units, exponent + is_shorter


@vectorised
def _write_decimal(digits: int, exponent: int, text: np.ndarray, start: int) -> int:
    count = 1
    for index in range(1, _MAX_DIGITS):
        count += digits >= _INTEGER_POWERS[index]
    point = count + exponent
    is_positional = _MIN_POSITIONAL_POINT <= point <= _MAX_POSITIONAL_POINT
    if is_positional and point <= 0:
        end = _write_digits(digits, count - point + 2, text, start)
        text[start + 1] = _POINT
        return end
    if is_positional and exponent >= 0:
        return _write_digits(digits * _INTEGER_POWERS[exponent], point, text, start)
    end = _write_digits(digits, count + (count > 1), text, start)
    if count > 1:  # Move the integer part over the leading zero.
        integer_count = point if is_positional else 1
        for index in range(start, start + integer_count):
            text[index] = text[index + 1]
        text[start + integer_count] = _POINT
    if is_positional:
        return end
    text[end], text[end + 1] = _EXPONENT, _PLUS if point > 0 else _MINUS
    magnitude = abs(point - 1)
    return _write_digits(magnitude, 1 + (magnitude >= 10) + (magnitude >= 100), text, end + 2)


@vectorised
def _write_digits(number: int, width: int, text: np.ndarray, start: int) -> int:
    """Pad with leading zeros. Unsigned division and indexing need no sign correction."""
    remainder = uint64(number)
    for index in range(start + width - 2, start - 1, -2):
        pair, remainder = uint64(2) * (remainder % uint64(100)), remainder // uint64(100)
        text[uint64(index)] = _DIGIT_PAIRS[pair]
        text[uint64(index + 1)] = _DIGIT_PAIRS[pair + uint64(1)]
    if width & 1:
        text[start] = uint64(_ZERO) + remainder
    return start + width


@vectorised
def _write_bytes(source: np.ndarray, text: np.ndarray, start: int) -> int:
    for index in range(len(source)):
        text[start + index] = source[index]
    return start + len(source)
