"""pool2d in float64, one axis after the other. It works out its own windows."""

import math
from typing import Any

import numpy as np

from ...core.dtypes import Array


def pool2d(
    x: Array,
    *,
    ksize: Any,
    pooling_type: str,
    strides: tuple[int, int],
    paddings: tuple[int, int, int, int],
    padding_algorithm: str,
    global_pooling: bool,
    exclusive: bool,
    adaptive: bool,
    ceil_mode: bool,
    data_format: str,
) -> Array:
    # A rectangle's maximum is the maximum of its columns' maxima, and likewise its average.
    for i, axis in enumerate((data_format.index("H"), data_format.index("W"))):
        size = x.shape[axis]
        if global_pooling or adaptive:
            count = 1 if global_pooling else ksize[i]
            windows = [(j * size // count, -(-(j + 1) * size // count)) for j in range(count)]
        else:
            pads = _padding(size, ksize[i], strides[i], paddings[2 * i :], padding_algorithm)
            windows = _windows(size, ksize[i], strides[i], pads, ceil_mode)
        along = np.moveaxis(x, axis, 0)
        pooled = [_pool(along, *window, pooling_type, exclusive) for window in windows]
        x = np.stack(pooled, axis)
    return x


def _padding(
    size: int, window: int, stride: int, given: tuple[int, ...], algorithm: str
) -> tuple[int, int]:
    if algorithm == "EXPLICIT":
        return given[0], given[1]
    last_start = range(0, size, stride)[-1]
    lacking = max(last_start + window - size, 0) if algorithm == "SAME" else 0
    return math.floor(lacking / 2), math.ceil(lacking / 2)


def _windows(
    size: int, window: int, stride: int, pads: tuple[int, int], ceil_mode: bool
) -> list[tuple[int, int]]:
    """Where each window starts and stops. Padding lies below 0, and from `size` on."""
    edge = size + pads[1]
    allowed_overhang = stride - 1 if ceil_mode else 0
    starts = range(-pads[0], min(size, edge + allowed_overhang - window + 1), stride)
    return [(start, min(start + window, edge)) for start in starts]


def _pool(x: Array, start: int, stop: int, pooling_type: str, exclusive: bool) -> Array:
    data = x[max(start, 0) : stop]
    if pooling_type == "max":
        return data.max(axis=0)
    # Scaling by a power of two is exact, and keeps a sum of the largest floats finite.
    scale = 2.0**-64 if (np.abs(data) > 2.0**900).any() else 1.0
    return (data * scale).sum(axis=0) / (len(data) if exclusive else stop - start) / scale
