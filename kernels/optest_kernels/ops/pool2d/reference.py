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
        x = _pool(x.swapaxes(0, axis), windows, pooling_type, exclusive).swapaxes(0, axis)
    return np.ascontiguousarray(x)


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


def _pool(x: Array, windows: list[tuple[int, int]], pooling_type: str, exclusive: bool) -> Array:
    """Along the first axis."""
    parts = [x[max(start, 0) : stop] for start, stop in windows]
    if pooling_type == "max":
        return np.array([part.max(axis=0) for part in parts])
    counts = [*map(len, parts)] if exclusive else [stop - start for start, stop in windows]
    divisors = np.array(counts, float)[:, None, None, None]
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.array([part.sum(axis=0) for part in parts]) / divisors
        if np.isfinite(means).all():
            return means
        # Scaling by a power of two is exact, and keeps a sum of the largest floats finite.
        small = np.array([(part * 2.0**-64).sum(axis=0) for part in parts]) / divisors
    return np.where(np.isfinite(means), means, small * 2.0**64)
