"""The format of each dtype, and rounding to it."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from optest_kernels.core.dtypes import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    INT4S,
    MINIFLOATS,
    DType,
    is_floating,
    is_integer,
)

NDArray: TypeAlias = np.ndarray[Any, Any]

FLOAT64_DIGITS = 53  # bits of its significand


class Format(NamedTuple):
    """The constants of a floating dtype."""

    roundoff: float  # u: the largest relative error of one rounding
    largest: float
    smallest_normal: float
    smallest: float  # subnormal
    lowest: float  # positive in a format for scales, which has no sign and no zero
    has_nan: bool
    has_infinity: bool

    def holds(self, special: float) -> bool:
        """Whether the format has this NaN or infinity."""
        return self.has_nan if np.isnan(special) else self.has_infinity


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)
    nan, infinity = np.array([np.nan, np.inf]).astype(dtype).astype(FLOAT64)
    return Format(
        roundoff=float(info.eps) / 2,
        largest=float(info.max),
        smallest_normal=float(info.tiny),
        smallest=float(info.smallest_subnormal),
        lowest=float(info.min),
        has_nan=bool(np.isnan(nan)),
        has_infinity=bool(np.isinf(infinity)),
    )


def every_value(dtype: DType) -> NDArray:
    """A value for each code of a dtype of one byte, in the order of the codes."""
    width = (ml_dtypes.finfo if is_floating(dtype) else ml_dtypes.iinfo)(dtype).bits
    return np.arange(2**width, dtype=np.uint8).view(dtype)


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if is_floating(dtype):
        return format_of(dtype).lowest, format_of(dtype).largest
    if dtype.kind == "b":
        return 0, 1
    return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max


def ulp(values: NDArray, dtype: DType) -> NDArray:
    """The spacing of `dtype` around each value."""
    if not is_floating(dtype):
        return np.ones(np.shape(values))
    exponent = np.frexp(np.maximum(np.abs(values), format_of(dtype).smallest_normal))[1]
    return np.asarray(np.ldexp(format_of(dtype).roundoff, exponent))


def widen(array: NDArray) -> NDArray:
    """A dense copy: floats in float64, and 4-bit integers in int8."""
    if array.dtype in INT4S:
        return array.astype(np.int8, order="C")
    with np.errstate(invalid="ignore"):  # signalling NaNs are data too
        return array.astype(FLOAT64 if is_floating(array.dtype) else array.dtype, order="C")


def round_to(values: Any, dtype: DType) -> NDArray:
    """Round once, to nearest even. Floats saturate on the way to an integer, and NaN gives 0.

    Overflow gives an infinity, or else NaN, or in a format with neither its largest value.
    """
    array, dtype = np.asarray(values), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if is_floating(array.dtype) and is_integer(dtype):
            return _to_integer(widen(array), dtype)
        if not is_floating(dtype) or dtype in (FLOAT64, FLOAT32):
            return array.astype(dtype)
        wide = _odd_float64(array) if array.dtype.kind in "iu" else array.astype(FLOAT64)
        if dtype in MINIFLOATS:
            return _on_grid(wide, dtype).astype(dtype)
        # ml_dtypes goes through float32, which can create a tie. Rounding to odd cannot.
        return (_odd_float32(wide) if dtype == BFLOAT16 else wide).astype(dtype)


def _on_grid(wide: NDArray, dtype: DType) -> NDArray:
    """Rounded in float64, where that is exact. Libraries' own casts differ in the last case."""
    spacing, lowest = ulp(wide, dtype), format_of(dtype).lowest
    nearest = np.rint(wide / spacing) * spacing
    return np.where(wide > 0, np.maximum(nearest, lowest), nearest)


def _to_integer(wide: NDArray, dtype: DType) -> NDArray:
    low, high = value_range(dtype)
    nearest = np.maximum(np.rint(np.nan_to_num(wide)), low)
    above = nearest >= float(high)  # float64 cannot hold the greatest 64-bit integers
    return np.where(above, np.array(high, dtype), np.where(above, 0, nearest).astype(dtype))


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
