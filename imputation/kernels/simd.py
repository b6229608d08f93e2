"""An explicit SIMD vector type for numba kernels. LLVM maps it to the processor's registers.

A vector holds ``LANE_COUNT`` floats, and supports ``+``, ``-``, ``*`` and ``/`` with vectors and
scalars. Arrays must be C-contiguous, and indices are tuples that are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import intrinsic, vectorised

LANE_COUNT = 16
Vector: TypeAlias = Any  # exists only in compiled code
_FLAGS = ("contract",)


class _VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        super().__init__(f"Vector({dtype})")
        self.dtype, self.limits = dtype, np.finfo(str(dtype))


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, LANE_COUNT))


def _get_integer_type(bit_count: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bit_count), LANE_COUNT)


def _select_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, indices)


def _repeat_scalar(builder: Any, scalar: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(scalar.type, LANE_COUNT), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    return _select_lanes(builder, vector, [0] * LANE_COUNT)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Address an element, or a row of ``LANE_COUNT`` if the index omits the last axis."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices, sizes = (cgutils.unpack_tuple(builder, x) for x in (arguments[1], array.shape))
    offset = cgutils.intp_t(0)
    for index, integer_type, size in zip(indices, index_type, sizes, strict=False):
        index = context.cast(builder, index, integer_type, types.intp)
        offset = builder.add(builder.mul(offset, size), index)
    if len(indices) == array_type.ndim:
        return builder.gep(array.data, [offset])
    row_type = ir.VectorType(context.get_value_type(array_type.dtype), LANE_COUNT)
    return builder.gep(builder.bitcast(array.data, row_type.as_pointer()), [offset])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return a row of the last axis, or one element in every lane if ``index`` is complete."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_get_pointer(context, builder, signature, arguments), align=1)
        return value if len(index) < array.ndim else _repeat_scalar(builder, value)

    return _VectorType(array.dtype)(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=1)

    return types.void(array, index, _VectorType(array.dtype)), generate


@intrinsic
def load_bit(_: Any, array: Any, index: Any, bit: Any, like: Any) -> Any:
    """Return one bit of each integer in a row, as 0 or 1 in a vector of the type of ``like``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.load(_get_pointer(context, builder, signature, arguments), align=1)
        row = builder.zext(row, integer_type := _get_integer_type(32))
        shift = _repeat_scalar(builder, context.cast(builder, arguments[2], bit, types.int32))
        bits = builder.and_(builder.lshr(row, shift), integer_type(1))
        return builder.sitofp(bits, arguments[3].type)

    return like(array, index, bit, like), generate


@intrinsic
def fill_vector(_: Any, array: Any, value: Any) -> Any:
    """Return ``value`` in every lane, with the precision of ``array``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat_scalar(builder, context.cast(builder, arguments[1], value, array.dtype))

    return _VectorType(array.dtype)(array, value), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total,) = arguments
        while half := total.type.count // 2:
            halves = (_select_lanes(builder, total, [*range(x, x + half)]) for x in (0, half))
            total = builder.fadd(*halves)
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.dtype(vector), generate


@intrinsic
def get_exponent(_: Any, vector: Any) -> Any:
    """Return the floor of the base-2 logarithm of positive values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type, limits = _get_integer_type(vector.limits.bits), vector.limits
        biased = builder.lshr(builder.bitcast(*arguments, integer_type), integer_type(limits.nmant))
        exponent = builder.sub(biased, integer_type(limits.maxexp - 1))
        return builder.sitofp(exponent, arguments[0].type)

    return vector(vector), generate


@intrinsic
def raise_two(_: Any, vector: Any) -> Any:
    """Return 2 to the power of integers within the exponent range of the vector's type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type, limits = _get_integer_type(vector.limits.bits), vector.limits
        exponent = builder.fptosi(*arguments, integer_type)
        biased = builder.add(exponent, integer_type(limits.maxexp - 1))
        return builder.bitcast(builder.shl(biased, integer_type(limits.nmant)), arguments[0].type)

    return vector(vector), generate


def _register_operator(function: Callable[..., Any], generate: Callable[..., Any]) -> None:
    def infer_type(left: Any, right: Any) -> _VectorType | None:
        return next((x for x in (left, right) if isinstance(x, _VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = signature.return_type.dtype
        operands = (
            value
            if isinstance(value_type, _VectorType)
            else _repeat_scalar(builder, context.cast(builder, value, value_type, dtype))
            for value, value_type in zip(arguments, signature.args, strict=True)
        )
        return generate(builder, *operands)

    type_callable(function)(lambda context: infer_type)
    for operand_type in (_VectorType, types.Number):
        lower_builtin(function, _VectorType, operand_type)(lower)
    lower_builtin(function, types.Number, _VectorType)(lower)


def take_maximum(left: Vector, right: Vector) -> Vector:
    """Return the larger value in each lane. It is implemented for compiled code alone."""
    raise TypeError("take_maximum needs SIMD vectors, which exist only in compiled code")


for _function in (operator.add, operator.iadd):
    _register_operator(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_register_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_register_operator(
    take_maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@vectorised
def compute_log(vector: Vector) -> Vector:
    """Return the natural logarithm. Its series is truncated at a relative error of 1e-10."""
    exponent = get_exponent(vector * np.sqrt(2.0))
    mantissa = vector * raise_two(0.0 - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = 2 / 7 + square * (2 / 9 + square * (2 / 11))
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * series))
    return ratio * series + exponent * np.log(2.0)
