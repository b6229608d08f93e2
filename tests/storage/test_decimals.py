"""The number formatter, against Python's ``repr``."""

import re

import numpy as np
import pytest

from gapmend.storage.formats.writers.decimals import format_number_rows

RNG = np.random.default_rng(0)
POWERS = np.r_[2.0 ** np.arange(-1074, 1024), [float(f"1e{x}") for x in range(-323, 309)]]
NUMBERS = {
    "special": np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.finfo(float).max]),
    "powers and their neighbours": np.r_[POWERS, *(np.nextafter(POWERS, x) for x in (0, np.inf))],
    "subnormal": np.arange(1000) * 5e-324,
    "random bits": RNG.integers(-(2**63), 2**63 - 1, 20_000).view(float),
    "rounded": RNG.normal(0, 100, 5000).round(3),
    "near the positional limits": RNG.normal(size=5000) * 10.0 ** RNG.integers(-9, 19, 5000),
    "ties": RNG.integers(0, 2**53, 5000) / 2.0 ** RNG.integers(0, 12, 5000),
    "integers": RNG.integers(0, 2**62, 5000) // 2.0 ** RNG.integers(0, 62, 5000),
}


def format_number(number):
    if 1e-6 <= abs(number) < 1e-4:
        return np.format_float_positional(number)
    return re.sub(r"\.0$|(?<=e-)0", "", repr(number)).replace("nan", "NA")


@pytest.mark.parametrize("name", NUMBERS)
def test_text_matches_repr(name):
    actual = format_number_rows(NUMBERS[name][:, None], ",").to_pylist()
    assert actual == list(map(format_number, NUMBERS[name].tolist()))


def test_longest_cells_fit_in_a_strided_matrix():
    numbers = np.full((3, 4), -1.2345678901234567e-6).T[::2]
    line = "\t".join(["-0.0000012345678901234567"] * 3)
    assert format_number_rows(numbers, "\t").to_pylist() == [line] * 2
