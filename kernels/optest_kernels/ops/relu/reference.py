"""The float64 reference of relu."""

import numpy as np

from ...core.dtypes import Array


def relu(x: Array) -> Array:
    return np.maximum(x, 0)
