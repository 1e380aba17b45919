"""pool2d with every attribute. optest has validated them, and spells each in one way."""

import numpy as np

from .place import empty, launch, type_code, upload


def forward(x, *, pooling_type, **attrs):
    shape, geometry, _ = _plan(x, **attrs)
    out = empty(shape, x.dtype)
    if pooling_type == "avg":
        return launch("average", out, x, type_code(x), *geometry)
    return launch("gather", out, x, type_code(x), _maxima(x, shape, geometry))


def backward(grad_out, x, *, pooling_type, **attrs):
    shape, geometry, users = _plan(x, **attrs)
    # An empty array has no buffer, so the kernel sees a null pointer.
    winners = _maxima(x, shape, geometry) if pooling_type == "max" else empty(0, np.int64)
    grad = empty(x.shape, x.dtype)
    return launch("backward", grad, grad_out, type_code(x), *geometry, *map(upload, users), winners)


def _maxima(x, shape, geometry):
    return launch("find_maxima", empty(shape, np.int64), x, type_code(x), *geometry)


def _plan(x, *, data_format, ksize, strides, paddings, global_pooling, **mode):
    """The output's shape, the kernels' GEOMETRY arguments, and the windows that hold each input."""
    if global_pooling:
        ksize, mode["adaptive"] = (1, 1), True
    first = 2 if data_format == "NCHW" else 1
    sizes = x.shape[first : first + 2]
    tables = [
        _windows(sizes[axis], ksize[axis], strides[axis], *paddings[2 * axis :][:2], **mode)
        for axis in range(2)
    ]
    out_sizes = tuple(map(len, tables))
    inner = 1 if data_format == "NCHW" else x.shape[3]
    geometry = (*map(np.int64, (*sizes, *out_sizes, inner)), *map(upload, tables))
    users = [_users(table, size) for table, size in zip(tables, sizes, strict=True)]
    return (*x.shape[:first], *out_sizes, *x.shape[first + 2 :]), geometry, users


def _windows(size, window, stride, before, after, *, adaptive, padding_algorithm, **rules):
    """A row of (start, stop, divisor) for each output position along one axis."""
    if adaptive:  # `window` is the number of windows
        index = np.arange(window, dtype=np.int64)
        starts, stops = index * size // window, -(-(index + 1) * size // window)
        return np.stack([starts, stops, stops - starts], axis=1)
    if padding_algorithm == "VALID":
        before = after = 0
    elif padding_algorithm == "SAME":
        total = max((-(-size // stride) - 1) * stride + window - size, 0)
        before, after = total // 2, total - total // 2
    overhang = stride - 1 if rules["ceil_mode"] else 0
    starts = np.arange(-before, min(size + after + overhang - window + 1, size), stride, np.int64)
    stops = np.minimum(starts + window, size + after)
    inside = np.maximum(starts, 0), np.minimum(stops, size)
    divisors = inside[1] - inside[0] if rules["exclusive"] else stops - starts
    return np.stack([*inside, divisors], axis=1)


def _users(windows, size):
    index = np.arange(size)
    ends = [np.searchsorted(windows[:, column], index, side="right") for column in (1, 0)]
    return np.stack(ends, axis=1).astype(np.int64)
