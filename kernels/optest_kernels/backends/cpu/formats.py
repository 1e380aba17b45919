"""LLVM code that converts between the 13 dtypes. Each function takes a scalar or a vector.

LLVM holds a 16-bit float as its bit pattern, and a bool as one bit.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from ...core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, is_floating

Builder: TypeAlias = Any
Value: TypeAlias = Any

BIT, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
HALVES = (FLOAT16, BFLOAT16)

_FLOAT16_SHIFT = 13  # float32 has 23 fraction bits, float16 has 10
_FLOAT16_REBIAS = (127 - 15) << 23  # the difference of the exponent biases, in place
_FLOAT16_INFINITY, _FLOAT16_NAN = 0x7C00, 0x7E00
_FLOAT16_SMALLEST_NORMAL = 0x0400
_FLOAT32_INFINITY = 0x7F80_0000
_BFLOAT16_QUIET_BIT = 0x0040
_STICKY_BITS = 11  # what a 64-bit integer has beyond the 53 bits of float64


def llvm_type(dtype: DType) -> Any:
    if dtype == BOOL:
        return BIT
    return {FLOAT32: F32, FLOAT64: F64}.get(dtype) or ir.IntType(8 * dtype.itemsize)


def shaped(element: Any, like: Value) -> Any:
    """The type with the lanes of `like`, each an `element`."""
    is_vector = isinstance(like.type, ir.VectorType)
    return ir.VectorType(element, like.type.count) if is_vector else element


def constant(like: Value, number: float) -> Value:
    is_vector = isinstance(like.type, ir.VectorType)
    return ir.Constant(like.type, [number] * like.type.count if is_vector else number)


def suffix(kind: Any) -> str:
    """How a type is spelt in the name of an LLVM intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def call(builder: Builder, name: str, result: Any, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def apply(builder: Builder, name: str, *arguments: Value) -> Value:
    """An LLVM intrinsic whose arguments and result all have one type."""
    kind = arguments[0].type
    return call(builder, f"llvm.{name}.{suffix(kind)}", kind, *arguments)


def convert(builder: Builder, value: Value, source: DType, target: DType) -> Value:
    """One rounding to nearest even. Floats clamp to integers, NaN giving 0; integers wrap."""
    if source == target:
        return value
    if source in HALVES:
        return convert(builder, _widen(builder, value, source), FLOAT32, target)
    if target in HALVES:
        return _narrow(builder, _odd_float32(builder, value, source), target)
    kind = shaped(llvm_type(target), value)
    if target == BOOL:
        compare = builder.fcmp_unordered if is_floating(source) else builder.icmp_unsigned
        return compare("!=", value, constant(value, 0))
    if is_floating(source) and is_floating(target):
        return (builder.fpext if target == FLOAT64 else builder.fptrunc)(value, kind)
    if is_floating(source):
        return _clamp_to_integer(builder, apply(builder, "rint", value), target)
    if is_floating(target):
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
    if target.itemsize < source.itemsize:
        return builder.trunc(value, kind)
    return (builder.sext if source.kind == "i" else builder.zext)(value, kind)


def converts_float16_in_hardware() -> bool:
    """Elsewhere LLVM calls a helper that the process lacks, and crashes."""
    triple, _, _ = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or has_features("avx", "f16c")


def has_features(*names: str) -> bool:
    """Of the CPU that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can set."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return {f"+{name}" for name in names} <= {*features.split(",")}


def _clamp_to_integer(builder: Builder, whole: Value, target: DType) -> Value:
    kind = shaped(llvm_type(target), whole)
    if target.itemsize > 2 and target != INT32:
        name = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat"
        return call(builder, f"{name}.{suffix(kind)}.{suffix(whole.type)}", kind, whole)
    # The intrinsic goes lane by lane on x86, so for the usual targets clamp, then convert.
    limits = np.iinfo(target)
    if limits.min:  # a lower limit of 0 sends NaN to 0 by itself
        is_number = builder.fcmp_ordered("==", whole, whole)
        whole = builder.select(is_number, whole, constant(whole, 0))
    low, high = constant(whole, limits.min), constant(whole, limits.max)
    whole = builder.select(builder.fcmp_ordered(">", whole, low), whole, low)
    fits = builder.fcmp_ordered("<", whole, high)
    if target == INT32:  # its upper limit is no float32
        number = builder.fptosi(whole, kind)
        return builder.select(fits, number, constant(number, limits.max))
    return builder.trunc(
        builder.fptosi(builder.select(fits, whole, high), shaped(I32, whole)), kind
    )


def _odd_float32(builder: Builder, value: Value, source: DType) -> Value:
    """Round to the neighbour whose last bit is set: never a tie for the rounding to 16 bits."""
    if source == FLOAT32 or source.itemsize <= 2:
        return convert(builder, value, source, FLOAT32)
    wide = _odd_float64(builder, value, source)
    nearest = builder.fptrunc(wide, shaped(F32, wide))
    kept, exact = (apply(builder, "fabs", x) for x in (builder.fpext(nearest, wide.type), wide))
    bits = builder.bitcast(nearest, shaped(I32, wide))
    overshot = builder.zext(builder.fcmp_ordered(">", kept, exact), bits.type)
    inexact = builder.zext(builder.fcmp_ordered("!=", kept, exact), bits.type)
    return builder.bitcast(builder.or_(builder.sub(bits, overshot), inexact), nearest.type)


def _odd_float64(builder: Builder, value: Value, source: DType) -> Value:
    if source.itemsize < 8 or source == FLOAT64:
        return convert(builder, value, source, FLOAT64)
    low = constant(value, (1 << _STICKY_BITS) - 1)
    carry = builder.add(builder.and_(value, low), low)  # reaches the next bit if any is set
    sticky = builder.and_(builder.or_(value, carry), builder.not_(low))
    plain, odd = (convert(builder, x, source, FLOAT64) for x in (value, sticky))
    fits = builder.fcmp_ordered("<", apply(builder, "fabs", plain), constant(plain, 2.0**53))
    return builder.select(fits, plain, odd)


def _widen(builder: Builder, half: Value, dtype: DType) -> Value:
    single, bits = shaped(F32, half), builder.zext(half, shaped(I32, half))
    if dtype == BFLOAT16:
        return builder.bitcast(builder.shl(bits, constant(bits, 16)), single)
    if converts_float16_in_hardware():
        return builder.fpext(builder.bitcast(half, shaped(ir.HalfType(), half)), single)
    size = builder.and_(bits, constant(bits, 0x7FFF))
    sign = builder.shl(builder.xor(bits, size), constant(bits, 16))
    moved = builder.shl(size, constant(bits, _FLOAT16_SHIFT))
    units = builder.sitofp(size, single)
    subnormal = builder.bitcast(builder.fmul(units, constant(units, 2.0**-24)), bits.type)
    result = builder.or_(moved, constant(bits, _FLOAT32_INFINITY))
    normal = builder.add(moved, constant(bits, _FLOAT16_REBIAS))
    for bound, below in ((_FLOAT16_INFINITY, normal), (_FLOAT16_SMALLEST_NORMAL, subnormal)):
        result = builder.select(
            builder.icmp_signed("<", size, constant(bits, bound)), below, result
        )
    return builder.bitcast(builder.or_(result, sign), single)


def _narrow(builder: Builder, single: Value, dtype: DType) -> Value:
    half, bits = shaped(I16, single), builder.bitcast(single, shaped(I32, single))
    is_nan = builder.fcmp_unordered("!=", single, single)
    upper = builder.lshr(bits, constant(bits, 16))
    if dtype == BFLOAT16:
        nan = builder.or_(upper, constant(bits, _BFLOAT16_QUIET_BIT))
        return builder.trunc(builder.select(is_nan, nan, _shift_to_even(builder, bits, 16)), half)
    if converts_float16_in_hardware():
        return builder.bitcast(builder.fptrunc(single, shaped(ir.HalfType(), single)), half)
    size = apply(builder, "fabs", single)
    rebiased = builder.sub(builder.bitcast(size, bits.type), constant(bits, _FLOAT16_REBIAS))
    rounded = _shift_to_even(builder, rebiased, _FLOAT16_SHIFT)
    normal = apply(builder, "umin", rounded, constant(bits, _FLOAT16_INFINITY))
    # Floats near 0.5 are 2**-24 apart, as subnormal halves are, so the addition does the rounding.
    shifted = builder.bitcast(builder.fadd(size, constant(size, 0.5)), bits.type)
    subnormal = builder.and_(shifted, constant(bits, 0x7FFF))
    is_small = builder.fcmp_ordered("<", size, constant(size, 2.0**-14))
    result = builder.select(is_small, subnormal, normal)
    result = builder.select(is_nan, constant(bits, _FLOAT16_NAN), result)
    return builder.trunc(builder.or_(result, builder.and_(upper, constant(bits, 0x8000))), half)


def _shift_to_even(builder: Builder, bits: Value, places: int) -> Value:
    """Drop the low bits, rounding to nearest even; a carry moves on into the exponent."""
    is_odd = builder.and_(builder.lshr(bits, constant(bits, places)), constant(bits, 1))
    bias = builder.add(is_odd, constant(bits, (1 << places - 1) - 1))
    return builder.lshr(builder.add(bits, bias), constant(bits, places))
