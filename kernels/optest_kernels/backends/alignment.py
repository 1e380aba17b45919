"""Arrays that start on a cache line, so that no vector load from them straddles two."""

import math

import numpy as np

from ..core.dtypes import Array, DType, Shape
from ..core.memory import require_host_memory

_CACHE_LINE = 64  # bytes; NumPy aligns to 16


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    require_host_memory(size, shape)
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)
