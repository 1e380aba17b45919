"""An 8-bit float as the few numbers that a kernel needs, so that one kernel serves all four."""

from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ...core.dtypes import DType

FRACTION_BITS, _BIAS = 23, 127  # of float32
SIGN, SIZE = 0x80, 0x7F  # of a code


class Format(NamedTuple):
    dropped: int  # fraction bits that float32 has beyond this format's
    rebias: int  # the difference of the exponent biases, in its place in a float32
    largest: int  # the code of the largest value. The next one is infinity, or else NaN
    infinity: int  # its code, or -1
    nan: int  # SIGN in the formats that have no negative zero


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)
    largest, infinity = np.array([info.max, np.inf], np.float32).astype(dtype)
    return Format(
        dropped=FRACTION_BITS - info.nmant,
        rebias=(_BIAS + info.minexp - 1) << FRACTION_BITS,
        largest=int(largest.view(np.uint8)),
        infinity=int(infinity.view(np.uint8)) if np.isinf(infinity) else -1,
        nan=SIGN if dtype.name.endswith("uz") else SIZE,
    )
