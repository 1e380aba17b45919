"""The format of each dtype, and rounding to it."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from optest_kernels.core.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType, is_floating

NDArray: TypeAlias = np.ndarray[Any, Any]

FLOAT64_DIGITS = 53  # bits of its significand


class Format(NamedTuple):
    """The constants of a floating dtype."""

    roundoff: float  # u: the largest relative error of one rounding
    largest: float
    smallest_normal: float
    smallest: float  # subnormal


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(
        float(info.eps) / 2, float(info.max), float(info.tiny), float(info.smallest_subnormal)
    )


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if is_floating(dtype):
        return -format_of(dtype).largest, format_of(dtype).largest
    if dtype.kind == "b":
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def ulp(values: NDArray, dtype: DType) -> NDArray:
    """The spacing of `dtype` around each value."""
    if not is_floating(dtype):
        return np.ones(np.shape(values))
    exponent = np.frexp(np.maximum(np.abs(values), format_of(dtype).smallest_normal))[1]
    return np.asarray(np.ldexp(format_of(dtype).roundoff, exponent))


def widen(array: NDArray) -> NDArray:
    """A dense copy, in float64 if the array is floating."""
    with np.errstate(invalid="ignore"):  # signalling NaNs are data too
        return array.astype(FLOAT64 if is_floating(array.dtype) else array.dtype, order="C")


def round_to(values: Any, dtype: DType) -> NDArray:
    """Round once, to nearest even. Floats saturate on the way to an integer, and NaN gives 0."""
    array, dtype = np.asarray(values), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if is_floating(array.dtype) and dtype.kind in "iu":
            return _to_integer(widen(array), dtype)
        if not is_floating(dtype) or dtype in (FLOAT64, FLOAT32):
            return array.astype(dtype)
        wide = _odd_float64(array) if array.dtype.kind in "iu" else array.astype(FLOAT64)
        # ml_dtypes goes through float32, which can create a tie. Rounding to odd cannot.
        return (_odd_float32(wide) if dtype == BFLOAT16 else wide).astype(dtype)


def _to_integer(wide: NDArray, dtype: DType) -> NDArray:
    low, high = value_range(dtype)
    nearest = np.maximum(np.rint(np.nan_to_num(wide)), low)
    above = nearest >= float(high)  # float64 cannot hold the greatest 64-bit integers
    return np.where(above, dtype.type(high), np.where(above, 0, nearest).astype(dtype))


def _odd_float32(wide: NDArray) -> NDArray:
    """Truncate to float32, and set the last bit wherever that lost something."""
    narrow = wide.astype(FLOAT32)
    overshot = np.abs(narrow) > np.abs(wide)
    bits = (narrow.view(np.uint32) - overshot) | (narrow != wide)
    return np.asarray(bits, np.uint32).view(FLOAT32)


def _odd_float64(integers: NDArray) -> NDArray:
    """Integers as float64, with the bits that it cannot hold folded into the last one it can."""
    spare = 64 - FLOAT64_DIGITS
    wide = integers.astype(np.uint64 if integers.dtype.kind == "u" else np.int64)
    odd = ((wide >> spare) | (wide % 2**spare != 0)) << spare
    fits = np.abs(wide.astype(FLOAT64)) < 2.0**FLOAT64_DIGITS
    return np.where(fits, wide, odd).astype(FLOAT64)
