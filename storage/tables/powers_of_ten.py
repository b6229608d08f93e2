"""Multiplication by a power of ten with 128 bits, for kernels that parse or format floats."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64

from ...imputation.kernels.jit import intrinsic

MIN_POWER, MAX_POWER = -292, 324  # of ten, that scale any float to 17 digits


@cache
def build_power_table() -> np.ndarray:
    """Return the leading 128 bits of each power of ten, rounded up, as a high and a low word."""
    words = []
    for power in range(MIN_POWER, MAX_POWER + 1):
        value = 10 ** abs(power)
        length = value.bit_length()
        ratio = (value << 128, 1 << length) if power >= 0 else (1 << (127 + length), value)
        words.append(divmod(-(-ratio[0] // ratio[1]), 2**64))
    return np.array(words, np.uint64)


@intrinsic
def scale_to_odd(_: Any, high: Any, low: Any, factor: Any) -> Any:
    """Return the 128-bit multiplier times ``factor`` over 2**128, made odd if it is inexact."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, wide = ir.IntType(64), ir.IntType(128)
        high, low, factor = (builder.zext(x, wide) for x in arguments)
        carry = builder.lshr(builder.mul(low, factor), wide(64))
        product = builder.add(builder.mul(high, factor), carry)
        is_inexact = builder.icmp_unsigned(">", builder.trunc(product, word), word(1))
        quotient = builder.trunc(builder.lshr(product, wide(64)), word)
        return builder.or_(quotient, builder.zext(is_inexact, word))

    return int64(high, low, factor), generate
