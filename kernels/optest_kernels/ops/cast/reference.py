"""cast, by exact arithmetic. A floating result is left for the checker to round."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ...core.dtypes import BOOL, FLOAT8S, FLOAT64, Array, DType, is_floating


def cast(x: Array, *, out_dtype: DType, in_dtype: DType | None, saturate: bool) -> Array:
    if out_dtype == BOOL:
        return np.asarray(x != 0)
    if saturate and out_dtype in FLOAT8S:
        largest = float(ml_dtypes.finfo(out_dtype).max)
        return np.asarray(np.clip(x.astype(FLOAT64), -largest, largest))
    if is_floating(out_dtype):
        is_long = x.dtype.kind in "iu" and x.dtype.itemsize == 8
        if is_long and out_dtype != FLOAT64:
            return _each(_keeping_ties_apart, x, FLOAT64)
        return x.astype(FLOAT64)
    low, high = np.iinfo(out_dtype).min, np.iinfo(out_dtype).max
    if x.dtype == FLOAT64:
        whole = np.nan_to_num(np.round(x) if saturate else np.trunc(x), nan=0.0)
        return _each(lambda n: min(max(int(n), low), high), whole, out_dtype)
    if saturate:
        return _each(lambda n: min(max(n, low), high), x, out_dtype)
    return _each(lambda n: (n - low) % (high - low + 1) + low, x, out_dtype)


def _each(function: Callable[[Any], float], x: Array, dtype: DType) -> Array:
    """Python's integers have no limits, so nothing here can wrap or round by accident."""
    return np.array(list(map(function, np.ravel(x).tolist())), dtype).reshape(np.shape(x))


def _keeping_ties_apart(n: int) -> float:
    """A float64 that rounds to any narrower float just as `n` does.

    Plain rounding could land on a tie. Keep 52 bits, and put half a unit for whatever is dropped.
    """
    unit = 2 ** max(abs(n).bit_length() - 52, 0)
    kept, dropped = divmod(n, unit)
    return float((kept + (0.5 if dropped else 0)) * unit)
