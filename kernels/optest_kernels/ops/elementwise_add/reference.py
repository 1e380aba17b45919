"""The reference of elementwise_add: float64, or the integer dtype's own wrapping arithmetic."""

import numpy as np

from ...core.dtypes import Array


def elementwise_add(x: Array, y: Array, *, axis: int) -> Array:
    if axis == -1:
        return np.add(x, y)
    shorter, longer = sorted((x, y), key=np.ndim)
    trailing = longer.ndim - shorter.ndim - axis
    return np.add(longer, shorter.reshape(shorter.shape + (1,) * trailing))
