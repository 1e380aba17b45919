"""pool2d in float64, one axis after the other. It works out its own windows."""

import math
from typing import Any

import numpy as np

from ...core.dtypes import Array


def pool2d(
    x: Array, *, pooling_type: str, exclusive: bool, data_format: str, **geometry: Any
) -> Array:
    # A rectangle's maximum is the maximum of its columns' maxima, and likewise its average.
    for i, axis in enumerate((data_format.index("H"), data_format.index("W"))):
        windows = _windows_along(i, x.shape[axis], **geometry)
        x = _pool(x.swapaxes(0, axis), windows, pooling_type, exclusive).swapaxes(0, axis)
    return np.ascontiguousarray(x)


def max_pool2d_with_index(x: Array, *, data_format: str, **geometry: Any) -> tuple[Array, Array]:
    planes = x.transpose([data_format.index(axis) for axis in "NCHW"])
    positions = np.arange(math.prod(planes.shape[2:])).reshape(planes.shape[2:])
    rows, columns = (_windows_along(i, size, **geometry) for i, size in enumerate(positions.shape))
    flat = planes.reshape(*planes.shape[:2], positions.size)
    mask = np.empty((*planes.shape[:2], len(rows), len(columns)), np.int64)
    for i, (top, bottom) in enumerate(rows):
        for j, (left, right) in enumerate(columns):
            inside = positions[max(top, 0) : bottom, max(left, 0) : right].ravel()
            mask[..., i, j] = inside[flat[..., inside].argmax(-1)]  # the first NaN, if there is one
    out = np.take_along_axis(flat[:, :, None], mask, -1)
    back = ["NCHW".index(axis) for axis in data_format]
    return out.transpose(back), mask.transpose(back)


def max_pool2d_backward(grad: Array, mask: Array, *, input_size: Any, data_format: str) -> Array:
    sizes = dict(zip(data_format, grad.shape, strict=True)) | dict(
        zip("HW", input_size, strict=True)
    )
    index = dict(zip(data_format, np.indices(grad.shape, sparse=True), strict=True))
    index["H"], index["W"] = np.divmod(mask, input_size[1])
    result = np.zeros([sizes[axis] for axis in data_format])
    np.add.at(result, tuple(index[axis] for axis in data_format), grad)
    return result


def _windows_along(
    i: int,
    size: int,
    *,
    ksize: Any,
    strides: tuple[int, int],
    paddings: tuple[int, int, int, int],
    padding_algorithm: str,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
) -> list[tuple[int, int]]:
    """Along the height if `i` is 0, and otherwise along the width."""
    if global_pooling or adaptive:
        count = 1 if global_pooling else ksize[i]
        return [(j * size // count, -(-(j + 1) * size // count)) for j in range(count)]
    pads = _padding(size, ksize[i], strides[i], paddings[2 * i :], padding_algorithm)
    return _windows(size, ksize[i], strides[i], pads, ceil_mode)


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
