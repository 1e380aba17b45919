"""A vector exponential for the CPU kernels, for arguments that are not positive."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import Vector, bitcast, fma, where
from ...core.dtypes import FLOAT32, FLOAT64, DType

_LOG2_E = math.log2(math.e)


class Exponential(NamedTuple):
    """The constants of `lifted_exp` in one dtype."""

    lift: float  # a power of two
    floor: Any  # from here down the result is exactly 0
    rounder: Any  # adding it leaves a whole number, biased as an exponent, in the low bits
    log_two: tuple[Any, ...]  # as a sum
    fraction_bits: Any  # an integer as wide as the dtype
    series: tuple[Any, ...]  # highest power first


def _constants(dtype: DType, log_two: Iterable[float], series: Iterable[float]) -> Exponential:
    number, limits = dtype.type, np.finfo(dtype)
    bias = limits.maxexp - 1 + limits.bits
    return Exponential(
        lift=2.0**limits.bits,
        floor=number(-bias * math.log(2)),
        rounder=number(1.5 * 2**limits.nmant + bias),
        log_two=tuple(map(number, log_two)),
        fraction_bits=np.dtype(f"i{dtype.itemsize}").type(limits.nmant),
        series=tuple(map(number, series)),
    )


# exp(r) for |r| <= log(2) / 2. The first is the minimax fit that keeps exp(0) = 1, with a relative
# error of 1e-7; the second is Taylor's series, to within half an ulp.
_SERIES_32 = (0.008290321, 0.041897945, 0.16667636, 0.4999915, 0.9999997, 1.0)
_SERIES_64 = [1 / math.factorial(power) for power in range(13, -1, -1)]
# log(2) happens to be within 2e-9 of a float32. In float64 it takes a head, short enough that its
# multiples are exact, and the rest.
_HEAD = round(math.log(2) * 2**32) / 2**32
EXPONENTIALS = {
    FLOAT32: _constants(FLOAT32, [math.log(2)], _SERIES_32),
    FLOAT64: _constants(FLOAT64, [_HEAD, float(Decimal(2).ln() - Decimal(_HEAD))], _SERIES_64),
}


@cpu.helper
def lifted_exp(t: Vector, constants: Exponential) -> Vector:
    """exp(t) * lift, as 2**n * exp(r) with t = n * log(2) + r. NaN stays, and -inf gives 0.

    The lift cancels in a softmax. It keeps results normal until that last division, so that
    subnormal probabilities come out right at no cost.
    """
    t = where(t < constants.floor, constants.floor, t)
    rounded = fma(t, _LOG2_E, constants.rounder)
    minus_n, r = constants.rounder - rounded, t
    for part in constants.log_two:
        r = fma(minus_n, part, r)
    series = fma(r, constants.series[0], constants.series[1])
    for coefficient in constants.series[2:]:
        series = fma(series, r, coefficient)
    exponent = bitcast(rounded, constants.fraction_bits) << constants.fraction_bits
    return series * bitcast(exponent, t)
