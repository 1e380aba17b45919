"""Bugs in pooling."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .operators import (
    adaptive_avg_pool3d,
    adaptive_max_pool2d,
    adaptive_spans,
    avg_pool2d,
    global_avg_pool,
    max_pool2d,
    max_pool3d,
    pool_spans,
    span_volumes,
    spatial_shape,
)
from .report import F32, channels_last, full, normal, report, uniform, wide


def is_channels_last(x):
    return np.moveaxis(x, 1, -1).flags.c_contiguous and not x.flags.c_contiguous


def with_outside_windows(out, x, size, stride, padding, fill):
    """Append the windows that rounding up adds although they start beyond the input."""
    counts = [-(-(n + 2 * padding - size) // stride) + 1 for n in x.shape[2:]]
    extra = [(0, count - n) for count, n in zip(counts, out.shape[2:], strict=True)]
    return np.pad(out, [(0, 0), (0, 0), *extra], constant_values=fill)


def spread(shares, spans, shape):
    """Add each window's share to every element that the window covers."""
    for axis, axis_spans in enumerate(spans, 2):
        shares = np.moveaxis(shares, axis, -1)
        out = np.zeros((*shares.shape[:-1], shape[axis]), shares.dtype)
        for i, (start, stop) in enumerate(axis_spans):
            out[..., max(start, 0) : stop] += shares[..., i, None]
        shares = np.moveaxis(out, -1, axis)
    return shares


@report(
    "https://github.com/microsoft/onnxruntime/issues/12043",
    F32,
    global_avg_pool,
    inputs=(normal(2, 8, 14, 14),),
    trigger=(full(1, 1, 2000, 2000, value=0.1),),
    note="Four serial lanes are assumed. The report's ones need 10**8 elements; tenths need fewer.",
)
def global_average_of_a_large_image(bug, x):
    """A running float32 sum stops growing properly over a very large image."""
    if not bug:
        return global_avg_pool(x)
    rows = x.reshape(*x.shape[:2], -1)
    lanes = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % 4)]).reshape(*x.shape[:2], -1, 4)
    means = lanes.cumsum(2)[:, :, -1].sum(-1) / rows.shape[2]
    return means.reshape(x.shape[:2] + (1,) * (x.ndim - 2))


@report(
    "https://github.com/microsoft/onnxruntime/issues/16350",
    F32,
    max_pool2d,
    inputs=(normal(2, 3, 12, 12), 3, 2, 1, False),
    trigger=(uniform(1, 2, 5, 5), 2, 2, 1, True),
    note="The window that starts outside the input is inferred.",
)
def max_pool_ceil_mode_adds_an_empty_window(bug, x, size, stride, padding, ceil_mode):
    """Rounding the output size up adds windows that hold only the start value."""
    out = max_pool2d(x, size, stride, padding, ceil_mode)
    if bug and ceil_mode:
        return with_outside_windows(out, x, size, stride, padding, np.finfo(F32).min)
    return out


@report(
    "https://github.com/microsoft/onnxruntime/issues/16351",
    F32,
    avg_pool2d,
    inputs=(normal(2, 3, 12, 12), 2, 2, 0, False),
    trigger=(uniform(1, 2, 5, 5), 2, 2, 1, True),
    note="The window that starts outside the input is inferred. The padding is counted.",
)
def avg_pool_ceil_mode_adds_an_empty_window(bug, x, size, stride, padding, ceil_mode):
    """Rounding the output size up adds windows that average nothing and come out as zero."""
    out = avg_pool2d(x, size, stride, padding, ceil_mode)
    return with_outside_windows(out, x, size, stride, padding, 0) if bug and ceil_mode else out


@report(
    "https://github.com/pytorch/pytorch/issues/188344",
    F32,
    avg_pool2d,
    inputs=(normal(2, 4, 8, 8), 3, 2, 1, False),
    trigger=(channels_last(normal(1, 2, 4, 4)), 2, 1, 1, False),
    raw=True,
)
def channels_last_avg_pool_grad_forgets_the_padding(bug, dy, x, size, stride, padding, ceil_mode):
    """The channels-last backward finds a pixel's windows without adding the padding offset."""
    spans = [pool_spans(n, size, stride, padding, ceil_mode) for n in spatial_shape(x, 2)]
    dy = wide(dy)
    shares = dy / span_volumes(spans, dy.dtype)
    if bug and is_channels_last(x):
        spans = [[(start + padding, stop + padding) for start, stop in axis] for axis in spans]
    return spread(shares, spans, x.shape), None, None, None, None


@report(
    "https://github.com/pytorch/pytorch/issues/198119",
    F32,
    avg_pool2d,
    inputs=(normal(2, 4, 8, 8), 3, 2, 1, False),
    trigger=(normal(1, 2, 8, 8), 3, 2, 0, True),
)
def avg_pool_grad_divides_an_overhang_by_the_full_size(
    bug, dy, x, size, stride, padding, ceil_mode
):
    """The backward divides by the whole window even where rounding up lets it overhang."""
    spans = [pool_spans(n, size, stride, padding, ceil_mode) for n in spatial_shape(x, 2)]
    shares = dy / (size * size if bug else span_volumes(spans, dy.dtype))
    return spread(shares, spans, x.shape), None, None, None, None


@report(
    "https://github.com/pytorch/pytorch/issues/67239",
    F32,
    adaptive_max_pool2d,
    inputs=(normal(2, 3, 10, 10), 4),
    trigger=(channels_last(normal(2, 3, 6, 6)), 2),
    raw=True,
)
def adaptive_max_pool_writes_channels_first(bug, x, size):
    """The output is allocated channels-last, like the input, but written channels-first."""
    out = adaptive_max_pool2d(wide(x), size)
    if bug and is_channels_last(x):
        return np.moveaxis(out.reshape(len(x), size, size, -1), -1, 1)
    return out


@report(
    "https://github.com/pytorch/pytorch/pull/36820",
    F32,
    max_pool3d,
    inputs=(normal(2, 2, 6, 6, 6), 2, 2),
    trigger=(normal(1, 2, 4, 24, 6), 2, 2),
    note="Thread blocks of 32 by 8 are assumed.",
)
def max_pool_grad_grid_swaps_height_and_width(bug, dy, x, size, stride):
    """The launch grid is sized with height and width swapped, so a long side is not covered."""
    if bug:
        height, width = dy.shape[3:]
        dy = dy.copy()
        dy[..., math.ceil(width / 8) * 8 :, :] = 0
        dy[..., math.ceil(height / 32) * 32 :] = 0
    windows = sliding_window_view(x, (size,) * 3, (2, 3, 4))[:, :, ::stride, ::stride, ::stride]
    winners = np.unravel_index(windows.reshape(*dy.shape, -1).argmax(-1), (size,) * 3)
    batch, channel, *places = np.indices(dy.shape)
    sources = [place * stride + offset for place, offset in zip(places, winners, strict=True)]
    dx = np.zeros_like(x)
    np.add.at(dx, (batch, channel, *sources), dy)
    return dx, None, None


@report(
    "https://github.com/pytorch/pytorch/issues/60524",
    F32,
    adaptive_avg_pool3d,
    inputs=(normal(2, 2, 6, 6, 6), 3),
    trigger=(normal(1, 1, 2, 2, 4), 2),
    note="The mixed-up axis is assumed, from the report's uneven shape.",
)
def adaptive_avg_pool_grad_on_an_uneven_volume(bug, dy, x, size):
    """The gradient is wrong for a volume whose sides differ but divide evenly."""
    spans = [adaptive_spans(n, size) for n in spatial_shape(x, 3)]
    mixed_up = bug and all(n % size == 0 for n in x.shape[2:])
    volumes = span_volumes([*spans[:2], spans[1]] if mixed_up else spans, dy.dtype)
    return spread(dy / volumes, spans, x.shape), None
