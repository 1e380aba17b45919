"""Arithmetic on vectors of LANES, NATIVE or WIDE numbers.

Operators work lane by lane, and a scalar beside a vector takes its type. The functions take
scalars too, where the result has the first one's type: float32 never drifts to float64.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from ...core.dtypes import BOOL, INT32, DType
from . import formats
from .formats import I32, Builder, Value
from .primitives import (
    LANES,
    NATIVE,
    WIDE,
    Operand,
    VectorType,
    common,
    dtype_of,
    implement,
    lane_indices,
    primitive,
    with_dtype,
)

# The builder's method for floats, signed integers and the rest.
_ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", None, None),
    "and": (None, "and_", "and_"),
    "or": (None, "or_", "or_"),
    "xor": (None, "xor", "xor"),
    "lshift": (None, "shl", "shl"),
    "rshift": (None, "ashr", "lshr"),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


@primitive(lambda value, like: VectorType(dtype_of(like)))
def splat(builder: Builder, result: Any, value: Operand, like: Operand) -> Value:
    """splat(value, like): `value` in every lane. `like` is a buffer, a value or, say, np.int32."""
    return value.to(builder, result)


@primitive(lambda value, like: VectorType(dtype_of(like), NATIVE))
def splat_native(builder: Builder, result: Any, value: Operand, like: Operand) -> Value:
    return value.to(builder, result)


@primitive(lambda value, like: VectorType(dtype_of(like), WIDE))
def splat_wide(builder: Builder, result: Any, value: Operand, like: Operand) -> Value:
    return value.to(builder, result)


@primitive(lambda value, like: with_dtype(value, dtype_of(like)))
def convert(builder: Builder, result: Any, value: Operand, like: Operand) -> Value:
    """convert(value, like): to the dtype of `like`, by the rules of a store."""
    return value.to(builder, result)


@primitive(lambda value, like: with_dtype(value, dtype_of(like)))
def bitcast(builder: Builder, result: Any, value: Operand, like: Operand) -> Value:
    """bitcast(value, like): the same bits, read in the dtype of `like`."""
    element = formats.llvm_type(dtype_of(result))
    return builder.bitcast(value.value, formats.shaped(element, value.value))


@primitive(lambda: VectorType(INT32))
def lane_numbers(builder: Builder, result: Any) -> Value:
    """lane_numbers(): 0, 1, ... LANES - 1, as int32."""
    return lane_indices(range(LANES))


@primitive(lambda: VectorType(INT32, NATIVE))
def lane_numbers_native(builder: Builder, result: Any) -> Value:
    return lane_indices(range(NATIVE))


@primitive(lambda: VectorType(INT32, WIDE), lane_by_lane=False)
def lane_numbers_wide(builder: Builder, result: Any) -> Value:
    return lane_indices(range(WIDE))


@primitive(lambda mask, a, b: common(with_dtype(mask, dtype_of(common(a, b))), a, b))
def where(builder: Builder, result: Any, mask: Operand, a: Operand, b: Operand) -> Value:
    """where(mask, a, b): `a` where the mask holds, else `b`."""
    return builder.select(mask.value, a.to(builder, result), b.to(builder, result))


@primitive(common)
def maximum(builder: Builder, result: Any, a: Operand, b: Operand) -> Value:
    """maximum(a, b): NaN if either is."""
    return _maximum(builder, dtype_of(result), a.to(builder, result), b.to(builder, result))


@primitive(common)
def fma(builder: Builder, result: Any, a: Operand, b: Operand, c: Operand) -> Value:
    """fma(a, b, c): a * b + c, fused where the hardware can."""
    return formats.apply(builder, "fmuladd", *(x.to(builder, result) for x in (a, b, c)))


def _float_function(name: str) -> Callable[..., Any]:
    def emit(builder: Builder, result: Any, value: Operand) -> Value:
        return formats.apply(builder, name, value.value)

    return primitive(common)(emit)


sqrt, rint, trunc, fabs = map(_float_function, ("sqrt", "rint", "trunc", "fabs"))


@primitive(lambda a, b, picks: common(a, b))
def shuffle(builder: Builder, result: Any, a: Operand, b: Operand, picks: Operand) -> Value:
    """shuffle(a, b, picks): lanes by number, b's following a's, from a tuple of constants."""
    # Numba hides the constants from us, but LLVM sees them and folds all this into one shuffle.
    vector = a.value
    for lane in range(LANES):
        pick = builder.extract_value(picks.value, lane)
        source = builder.select(builder.icmp_signed("<", pick, pick.type(LANES)), a.value, b.value)
        picked = builder.extract_element(source, builder.urem(pick, pick.type(LANES)))
        vector = builder.insert_element(vector, picked, I32(lane))
    return vector


@primitive(lambda vector: with_dtype(None, vector.lane))
def sum_lanes(builder: Builder, result: Any, vector: Operand) -> Value:
    """sum_lanes(vector): the pairwise sum."""
    return _fold(builder, vector.value, builder.fadd if vector.dtype.kind == "f" else builder.add)


@primitive(lambda vector: with_dtype(None, vector.lane))
def max_lanes(builder: Builder, result: Any, vector: Operand) -> Value:
    """max_lanes(vector): the largest lane, or NaN."""
    return _fold(builder, vector.value, functools.partial(_maximum, builder, vector.dtype))


@primitive(lambda mask: types.boolean)
def any_lane(builder: Builder, result: Any, mask: Operand) -> Value:
    """any_lane(mask): whether a comparison held anywhere."""
    bits = builder.bitcast(mask.value, ir.IntType(mask.kind.lanes))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _fold(builder: Builder, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while (half := vector.type.count // 2) > 0:
        low = builder.shuffle_vector(vector, vector, lane_indices(range(half)))
        high = builder.shuffle_vector(vector, vector, lane_indices(range(half, 2 * half)))
        vector = combine(low, high)
    return builder.extract_element(vector, I32(0))


def _maximum(builder: Builder, dtype: DType, a: Value, b: Value) -> Value:
    larger = builder.select(_compare(builder, dtype, ">", a, b), a, b)  # b if either is NaN
    if dtype.kind != "f":
        return larger
    # All ones is a NaN, so an OR with the mask does the work of a slower blend.
    bits = formats.shaped(ir.IntType(8 * dtype.itemsize), a)
    is_nan = builder.sext(builder.fcmp_unordered("!=", a, a), bits)
    return builder.bitcast(builder.or_(builder.bitcast(larger, bits), is_nan), a.type)


def _compare(builder: Builder, dtype: DType, symbol: str, a: Value, b: Value) -> Value:
    floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    compare = {"f": floats, "i": builder.icmp_signed}.get(dtype.kind, builder.icmp_unsigned)
    return compare(symbol, a, b)


def _emit_comparison(symbol: str, builder: Builder, result: Any, a: Operand, b: Operand) -> Value:
    kind = common(a.kind, b.kind)
    return _compare(builder, kind.lane, symbol, a.to(builder, kind), b.to(builder, kind))


def _emit_arithmetic(name: str, builder: Builder, result: Any, a: Operand, b: Operand) -> Value:
    method = _ARITHMETIC[name][{"f": 0, "i": 1}.get(result.lane.kind, 2)]
    if method is None:
        raise TypeError(f"{result} has no operator {name}")
    return getattr(builder, method)(a.to(builder, result), b.to(builder, result))


def _emit_negation(builder: Builder, result: Any, a: Operand) -> Value:
    return builder.fneg(a.value) if a.dtype.kind == "f" else builder.neg(a.value)


def _emit_lane(builder: Builder, result: Any, vector: Operand, lane: Operand) -> Value:
    return builder.extract_element(vector.value, lane.value)


def _on_vectors(returns: Callable[..., Any]) -> Callable[..., Any]:
    def typed(*kinds: Any) -> Any:
        has_vector = any(isinstance(kind, VectorType) for kind in kinds)
        numeric = all(isinstance(kind, VectorType | types.Number | types.Boolean) for kind in kinds)
        return returns(*kinds) if has_vector and numeric else None

    return typed


def _define_operators() -> None:
    pairs: list[tuple[Any, ...]] = [(VectorType, VectorType)]
    for scalar in (types.Number, types.Boolean):
        pairs += [(VectorType, scalar), (scalar, VectorType)]
    same, mask = _on_vectors(common), _on_vectors(lambda *kinds: with_dtype(common(*kinds), BOOL))
    for name in _ARITHMETIC:
        emit = functools.partial(_emit_arithmetic, name)
        implement(getattr(operator, f"__{name}__"), pairs, same, emit)
        implement(getattr(operator, f"__i{name}__"), pairs, same, emit)
    for name, symbol in _COMPARISONS.items():
        implement(getattr(operator, name), pairs, mask, functools.partial(_emit_comparison, symbol))
    implement(operator.neg, [(VectorType,)], same, _emit_negation)
    implement(operator.invert, [(VectorType,)], same, lambda builder, _, a: builder.not_(a.value))
    lane = _on_vectors(lambda vector, _: with_dtype(None, dtype_of(vector)))
    implement(operator.getitem, [(VectorType, types.Integer)], lane, _emit_lane)


_define_operators()
