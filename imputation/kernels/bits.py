"""The population count, as one processor instruction."""

from typing import Any

from numba import int64

from .jit import intrinsic


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return int64(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
