"""The PTX manual's number formats and roundings, in exact rational arithmetic.

A number is a Fraction, or a float where it is a zero, an infinity or NaN.
"""

import bisect
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def to_float(bits, kind):
    size = np.dtype(DTYPES[kind]).itemsize
    with np.errstate(invalid="ignore"):
        return float(np.array(bits % 256**size, f"u{size}").view(DTYPES[kind]))


def to_bits(value, kind):
    array = np.array(value, DTYPES[kind])
    return int(array.view(f"u{array.itemsize}"))


def flushed(value, kind):
    tiny = float(ml_dtypes.finfo(DTYPES[kind]).smallest_normal)
    return math.copysign(0, value) if abs(value) < tiny else value


def exact(function, *values):
    """`function` of floats, unrounded. Floats decide infinities, NaN and the sign of zero."""
    with np.errstate(all="ignore"):
        rough = float(function(*map(np.float64, values)))
    try:
        return function(*map(Fraction, values)) or (rough if rough == 0 else 0.0)
    except (ValueError, OverflowError, ZeroDivisionError):
        return rough


def rounded(number, kind, mode="rn", *, fraction_bits=None, finite=False):
    """The float that `number` rounds to: one of its two neighbours on the format's grid."""
    info = ml_dtypes.finfo(DTYPES[kind])
    fraction_bits = fraction_bits or int(info.nmant)
    if isinstance(number, float) and (not math.isfinite(number) or not number):
        return math.copysign(float(info.max), number) if finite and math.isinf(number) else number
    number = Fraction(number)
    exponents = range(int(info.minexp), 3000)
    above = bisect.bisect_right(exponents, abs(number), key=lambda e: Fraction(2) ** e)
    step = Fraction(2) ** (exponents[max(above - 1, 0)] - fraction_bits)
    choose = {
        "rn": round,
        "rz": math.trunc,
        "rm": math.floor,
        "rp": math.ceil,
        "rna": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    }[mode]
    result, sign = choose(number / step) * step, -1 if number < 0 else 1
    if abs(result) <= Fraction(float(info.max)):
        return math.copysign(float(result), sign)
    stays_finite = finite or mode in ("rz", "rm" if sign > 0 else "rp")
    return sign * (float(info.max) if stays_finite else math.inf)
