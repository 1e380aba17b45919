"""The reference of sum: float64, or the integer dtype's own wrapping arithmetic."""

import numpy as np

from ...core.dtypes import Array


def sum(*x: Array) -> Array:
    return np.stack(x).sum(axis=0, dtype=x[0].dtype)
