"""The reference of scale: float64, or the integer dtype's own wrapping arithmetic."""

import numpy as np

from ...core.dtypes import Array


def scale(x: Array, *, scale: float, bias: float, bias_after_scale: bool) -> Array:
    factor, addend = x.dtype.type(scale), x.dtype.type(bias)
    if bias_after_scale:
        return np.add(np.multiply(x, factor), addend)
    return np.multiply(np.add(x, addend), factor)
