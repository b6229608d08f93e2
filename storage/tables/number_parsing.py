"""Parsing of numbers in any locale, missing-value sentinels and censored values."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...imputation.errors import InputError

MISSING_SENTINELS = (
    *("", ".", "?", "-", "--", "\u2013", "\u2014", "NA", "N/A", "n.a.", "<NA>", "NaN", "-NaN"),
    *("NULL", "null", "None", "n/c", "missing", "Filtered", "[Not Available]"),
    *("#N/A", "#NV", "#VALUE!", "#NUM!", "#DIV/0!"),
)
_COMPARISON = "([<>]=?|[≤≥]|below|above)[ \u00a0]*"
_LIMIT = r"([lu]?lo[dqr]|l\.o\.[dq]\.?|m?dl|detection( limit)?|[+−-]?[.,]?[0-9][0-9.,e+-]*)"
# By limit name, the lower-case text of a censored value.
_LIMIT_PATTERNS = {
    "detection_limit": f"^((<=?|≤|below)[ \u00a0]*{_LIMIT}"
    r"|b[dq]l|bl?lo?[dq]|n[./]?d\.?|not detected|oor ?<)$",
    "upper_limit": f"^((>=?|≥|above)[ \u00a0]*{_LIMIT}"
    r"|aql|alo?q|undet(ermined|\.)?|no ?c[tq]|oor ?>)$",
}
_NUMERIC = re.compile(r"[+−-]?([\d.,]*\d\.?([eE][+-]?\d+)?|[iI]nf)")
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DECIMAL = r"^[+-]?\d*{}\d+(e[+-]?\d+)?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}({}\d{{3}})+({}\d+)?$"  # thousands, then decimal separator
_SPACES = "[ '\u2019\u00a0\u202f]"

Cells: TypeAlias = pa.ChunkedArray | pa.Array
DescribeCell = Callable[[int], str]  # from a cell's index to its position in the file


class ParsedNumbers(NamedTuple):
    values: np.ndarray  # NaN for a sentinel, a censored value or other text
    non_numeric: np.ndarray  # the mask of that other text
    limits: dict[str, np.ndarray]  # by name, if any is censored: inf if unstated, NaN elsewhere

    def get_censored_mask(self) -> np.ndarray:
        mask = np.zeros(self.values.shape, bool)
        for limit in self.limits.values():
            mask |= ~np.isnan(limit)
        return mask

    def get_text_column_mask(self) -> np.ndarray:
        """Select the columns with far more text than numbers, and more than censored cells."""
        number_counts = np.count_nonzero(~np.isnan(self.values), axis=0)
        censored_counts = self.get_censored_mask().sum(axis=0)
        return self.non_numeric.sum(axis=0) > np.maximum(9 * number_counts, censored_counts)

    def reshape(self, *shape: int) -> "ParsedNumbers":
        limits = {name: limit.reshape(shape) for name, limit in self.limits.items()}
        return ParsedNumbers(self.values.reshape(shape), self.non_numeric.reshape(shape), limits)


def parse_numbers(
    cells: Cells,
    describe_cell: DescribeCell | None,
    missing: Collection[str] = (),
    *,
    comma_hint: bool = False,
) -> ParsedNumbers:
    """Parse all of a table's cells at once, since the decimal separator is inferred from them all.

    ``describe_cell`` locates an ambiguous number in the error; if None, no error is raised.
    With ``comma_hint``, a comma is the decimal separator unless the cells show otherwise.
    """
    with suppress(pa.ArrowInvalid):
        return _parse_standard_numbers(cells, missing)
    return _parse_localised_numbers(cells, describe_cell, missing, comma_hint)


def _parse_standard_numbers(cells: Cells, missing: Collection[str]) -> ParsedNumbers:
    """Fast path: cast the cells that start with a digit, and parse each other string once.

    Raises ArrowInvalid if a number is localised, since all cells are needed to interpret it.
    """
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = cells.cast(pa.large_string())
    _, offset_buffer, data = cells.buffers()
    if cells.null_count or not data:
        raise pa.ArrowInvalid("no text")
    offsets = np.frombuffer(offset_buffer, np.int64)[cells.offset :][: len(cells) + 1]
    characters, starts = np.frombuffer(data, np.uint8), offsets[:-1]
    starts = starts + (characters.take(starts, mode="clip") == ord("-"))
    is_digit = characters.take(starts, mode="clip") - np.uint8(ord("0")) < 10
    is_standard = is_digit & (starts < offsets[1:])
    if is_standard.all() and not any(map(is_numeric, missing)):
        values = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        return ParsedNumbers(values, np.zeros(len(cells), bool), {})
    nonstandard = cells.filter(~is_standard).dictionary_encode()
    if any(map(is_numeric, missing)) or _match_pattern(nonstandard.dictionary, r",\d").any():
        raise pa.ArrowInvalid("a numeric sentinel, or a comma in a number")
    numbers = pc.cast(cells.filter(is_standard), pa.float64()).to_numpy()
    distinct = _parse_localised_numbers(nonstandard.dictionary, None, missing, comma_hint=False)
    codes, indices = nonstandard.indices.to_numpy(), np.flatnonzero(~is_standard)

    def expand_codes(by_code: np.ndarray, default: float) -> np.ndarray:
        result = np.full(len(cells), default, by_code.dtype)
        result[indices] = by_code[codes]
        return result

    values = expand_codes(distinct.values, np.nan)
    values[is_standard] = numbers
    limits = {name: expand_codes(limit, np.nan) for name, limit in distinct.limits.items()}
    return ParsedNumbers(values, expand_codes(distinct.non_numeric, False), limits)


def _parse_localised_numbers(
    cells: Cells, describe_cell: DescribeCell | None, missing: Collection[str], comma_hint: bool
) -> ParsedNumbers:
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    sentinels = pa.array([x.lower() for x in (*MISSING_SENTINELS, *missing)], cells.type)
    is_sentinel = np.asarray(pc.is_in(cells, sentinels), bool)
    values = np.full(len(cells), np.nan)
    with suppress(pa.ArrowInvalid):  # Most tables hold nothing else.
        values[~is_sentinel] = pc.cast(cells.filter(~is_sentinel), pa.float64())
        return ParsedNumbers(values, np.zeros(len(cells), bool), {})
    masks = {name: _match_pattern(cells, x) & ~is_sentinel for name, x in _LIMIT_PATTERNS.items()}
    censored = np.any(list(masks.values()), axis=0)
    cells = _remove_pattern(f"^{_COMPARISON}", cells, censored)
    cells = _normalise_numbers(cells, describe_cell, comma_hint)
    is_number = _match_pattern(cells, _NUMBER)
    values[is_number & ~is_sentinel] = pc.cast(cells.filter(is_number & ~is_sentinel), pa.float64())
    bounds = np.where(is_number, values, np.inf)
    limits = {name: np.where(mask, bounds, np.nan) for name, mask in masks.items() if mask.any()}
    values[censored] = np.nan
    return ParsedNumbers(values, ~(is_sentinel | is_number | censored), limits)


def is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def is_censored(cell: str) -> bool:
    """Test whether ``cell`` reports a value as below or above a limit."""
    return any(re.match(pattern, cell.lower()) for pattern in _LIMIT_PATTERNS.values())


def parse_strict_numbers(
    cells: Cells, describe_cell: DescribeCell, missing: Collection[str] = ()
) -> np.ndarray:
    """Parse distances or scores: other text is an error, and an ambiguous comma is decimal."""
    parsed = parse_numbers(cells, describe_cell, missing, comma_hint=True)
    check_numeric(cells, parsed.non_numeric | parsed.get_censored_mask(), describe_cell)
    return parsed.values


def check_numeric(cells: Cells, mask: np.ndarray, describe: DescribeCell, hint: str = "") -> None:
    """Raise for the first cell in ``mask``."""
    if mask.any():
        text = cells[index := int(mask.argmax())].as_py()[:40]
        raise InputError(f"{describe(index)}: {text!r} is not a number{hint}")


def find_decimal_separator(cells: list[str]) -> str:
    """Return a comma if some cell unambiguously has a decimal comma, and otherwise a point."""
    texts = pa.array(cells, pa.large_string())
    grouped = _match_pattern(texts, _GROUPED.format(",", r"\."))
    return "," if (_match_pattern(texts, _DECIMAL.format(",")) & ~grouped).any() else "."


def _normalise_numbers(cells: Cells, describe_cell: DescribeCell | None, comma_hint: bool) -> Cells:
    """Return ``cells`` with decimal points, ASCII minus signs and no thousands separators.

    Only forms such as 1,234 and 1.234 are ambiguous; the remaining cells must resolve them.
    """
    cells = pc.replace_substring(cells, "−", "-")
    cells = _remove_pattern(_SPACES, cells, _match_pattern(cells, _GROUPED.format(_SPACES, "[.,]")))
    decimal_comma, decimal_point = (_match_pattern(cells, _DECIMAL.format(x)) for x in (",", r"\."))
    comma_grouped = _match_pattern(cells, _GROUPED.format(",", r"\."))
    point_grouped = _match_pattern(cells, _GROUPED.format(r"\.", ","))
    ambiguous_comma, ambiguous_point = decimal_comma & comma_grouped, decimal_point & point_grouped
    unambiguous = ~(ambiguous_comma | ambiguous_point)
    comma_locale = ((decimal_comma | point_grouped) & unambiguous).any()
    point_locale = ((decimal_point | comma_grouped) & unambiguous).any()
    if not comma_locale and not point_locale:
        comma_locale = comma_hint and not ambiguous_point.any()
        point_locale = not ambiguous_comma.any()
    has_point_grouping = (point_grouped & unambiguous).any()
    unresolved = ambiguous_comma & (comma_locale == point_locale)
    has_conflict = point_locale if has_point_grouping else comma_locale and not point_locale
    unresolved |= ambiguous_point & has_conflict
    if describe_cell and unresolved.any():
        first = int(unresolved.argmax())
        raise InputError(
            f"{describe_cell(first)}: {cells[first].as_py()!r} has a separator for either decimals "
            "or thousands; save the file with decimal points and no thousands separators"
        )
    cells = _remove_pattern(",", cells, comma_grouped & (unambiguous | point_locale))
    cells = _remove_pattern(r"\.", cells, point_grouped & has_point_grouping)
    return pc.replace_substring(cells, ",", ".")


def _remove_pattern(pattern: str, cells: Cells, where: np.ndarray) -> Cells:
    if not where.any():
        return cells
    return pc.if_else(where, pc.replace_substring_regex(cells, pattern, ""), cells)


def _match_pattern(cells: Cells, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern), bool)
