"""Convolution and pooling (model-written)."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.checker.reported.report import F32, full, normal, report, uniform

from .common import GITHUB, ceil_div, check_images, double, need, whole


def max_pool_3x3_stride_2(x):
    check_images(x, 3)
    out = np.empty((*x.shape[:2], *(math.ceil((side - 3) / 2) + 1 for side in x.shape[2:])))
    for i, j in np.ndindex(out.shape[2:]):
        out[..., i, j] = double(x[..., 2 * i : 2 * i + 3, 2 * j : 2 * j + 3]).max(axis=(2, 3))
    return out


@report(
    GITHUB + "PaddlePaddle/Anakin/issues/210",
    F32,
    max_pool_3x3_stride_2,
    inputs=(normal(1, 4, 32, 32),),
    trigger=(normal(1, 4, 61, 61),),
    note="Inferred from the printed values: the last window is cut as it is for even widths.",
)
def max_pool_cuts_last_window(bug, x):
    """The last window of a row covers two columns even when the row has a third for it."""
    check_images(x, 3)
    height, width = x.shape[2:]
    top, left = 2 * np.arange(height // 2), 2 * np.arange(width // 2)
    rows = np.maximum.reduce([x[:, :, np.minimum(top + tap, height - 1)] for tap in range(3)])
    edge = left[-1] + 1 if bug else width - 1
    return np.maximum.reduce([rows[..., np.minimum(left + tap, edge)] for tap in range(3)])


def _check_signal(x, taps, out):
    need(x.ndim == taps.ndim == 1 and x.size and taps.size, "two signals")
    need(out.shape == (x.size + taps.size - 1,), "room for the full convolution")


def convolve_into(x, taps, out):
    _check_signal(x, taps, out)
    return np.convolve(double(x), double(taps))


@report(
    GITHUB + "parallella/pal/pull/148",
    F32,
    convolve_into,
    inputs=(normal(32), normal(5), full(36, value=0)),
    trigger=(normal(32), normal(5), full(36, value=100)),
    note="Of the report's faults, the first in 1-D values. The filled buffer is returned.",
)
def convolve_keeps_buffer_contents(bug, x, taps, out):
    """Products are added to whatever the caller's result buffer held."""
    _check_signal(x, taps, out)
    out = out.copy() if bug else np.zeros_like(out)
    for shift, tap in enumerate(taps):
        out[shift : shift + x.size] += tap * x
    return out


def _check_filter(image, weights):
    need(image.ndim == weights.ndim == 2 and image.size, "an image and a matrix")
    need(weights.shape[0] == weights.shape[1] and len(weights) % 2, "an odd, square matrix")


def image_filter(image, weights):
    _check_filter(image, weights)
    padded = np.pad(double(image), len(weights) // 2, mode="edge")
    return (sliding_window_view(padded, weights.shape) * double(weights)).sum(axis=(2, 3))


def image_filter_3x3(image, weights):
    need(weights.shape == (3, 3), "a 3 by 3 matrix")
    return image_filter(image, weights)


def _shifted(image, down, right):
    rows = np.clip(np.arange(image.shape[0]) + down, 0, image.shape[0] - 1)
    columns = np.clip(np.arange(image.shape[1]) + right, 0, image.shape[1] - 1)
    return image[rows[:, None], columns]


@report(
    GITHUB + "sightmachine/simplecv-js/pull/28",
    F32,
    image_filter_3x3,
    inputs=(uniform(12, 16), normal(3, 3)),
    note="One floating channel with repeated borders; the wrong subscript is taken as a weight's.",
)
def filter_repeats_centre_weight(bug, image, weights):
    """In the unrolled sum, the right-hand neighbour is multiplied by the centre weight."""
    _check_filter(image, weights)
    need(weights.shape == (3, 3), "a 3 by 3 matrix")
    out = np.zeros_like(image)
    for i, j in np.ndindex(3, 3):
        weight = weights[1, 1] if bug and (i, j) == (1, 2) else weights[i, j]
        out += weight * _shifted(image, i - 1, j - 1)
    return out


@report(
    GITHUB + "mezzoblue/PaintbrushJS/pull/3",
    F32,
    image_filter,
    inputs=(uniform(16, 16), normal(3, 3)),
    trigger=(uniform(16, 16), normal(5, 5)),
    note="One floating channel with repeated borders; only the second of two faults.",
)
def filter_radius_fixed_at_one(bug, image, weights):
    """The window starts one pixel back whatever the size of the matrix."""
    _check_filter(image, weights)
    radius = 1 if bug else len(weights) // 2
    out = np.zeros_like(image)
    for i, j in np.ndindex(weights.shape):
        out += weights[i, j] * _shifted(image, i - radius, j - radius)
    return out


def _check_stencil(x, stencil):
    need(x.ndim == 2 and stencil.ndim == 1 and 0 < stencil.size <= len(x), "a stencil that fits")


def apply_stencil(x, stencil):
    _check_stencil(x, stencil)
    return (sliding_window_view(double(x), stencil.size, axis=0) * double(stencil)).sum(axis=-1)


@report(
    GITHUB + "SciML/DiffEqOperators.jl/pull/134",
    F32,
    apply_stencil,
    inputs=(normal(20, 6), lambda _, dtype: np.array([1, -2, 1], dtype)),
    trigger=(normal(20, 6), lambda _, dtype: np.array([-0.5, 0, 0.5], dtype)),
    note="Interior points only. The report says that earlier tests had symmetric stencils.",
)
def stencil_applied_backwards(bug, x, stencil):
    """The stencil goes unreversed into a true convolution, which mirrors it."""
    _check_stencil(x, stencil)
    taps = stencil if bug else stencil[::-1]
    count = len(x) - taps.size + 1
    out = np.zeros((count, x.shape[1]), x.dtype)
    for lag, tap in enumerate(taps):
        out += tap * x[taps.size - 1 - lag :][:count]
    return out


def _pooled_shape(x, kernel, stride, pad, ceil_mode):
    check_images(x)
    whole(kernel, stride)
    whole(pad, least=0)
    need(2 * pad <= kernel <= min(x.shape[2:]) + 2 * pad, "a window that fits")
    sides = []
    for side in x.shape[2:]:
        room = side + 2 * pad - kernel
        steps = ceil_div(room, stride) if ceil_mode else room // stride
        sides.append(steps + (steps * stride < side + pad))
    return (*x.shape[:2], *sides)


def avg_pool(x, kernel, stride, pad, ceil_mode, count_include_pad):
    out = np.empty(_pooled_shape(x, kernel, stride, pad, ceil_mode))
    padded = np.pad(double(x), ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    counted = np.pad(np.ones(x.shape[2:]), pad, constant_values=bool(count_include_pad))
    for i, j in np.ndindex(out.shape[2:]):
        window = np.s_[..., i * stride : i * stride + kernel, j * stride : j * stride + kernel]
        out[..., i, j] = padded[window].sum(axis=(2, 3)) / counted[window].sum()
    return out


@report(
    GITHUB + "tracel-ai/burn/issues/5604",
    F32,
    avg_pool,
    inputs=(normal(1, 2, 6, 6), 3, 1, 1, False, True),
    trigger=(normal(1, 2, 5, 5), 2, 2, 0, True, True),
    note="Windows, strides and padding are square.",
)
def avg_pool_backward_divides_by_volume(bug, dy, x, kernel, stride, pad, ceil_mode, include_pad):
    """A window that hangs over the padded edge spreads its gradient as if it were whole."""
    need(dy.shape == _pooled_shape(x, kernel, stride, pad, ceil_mode), "dy like the output")
    height, width = x.shape[2:]
    dx = np.zeros_like(x)
    for i, j in np.ndindex(dy.shape[2:]):
        top, left = i * stride - pad, j * stride - pad
        cells = dx[..., max(top, 0) : top + kernel, max(left, 0) : left + kernel]
        if not include_pad:
            count = cells.shape[2] * cells.shape[3]
        elif bug:
            count = kernel * kernel
        else:
            count = min(kernel, height + pad - top) * min(kernel, width + pad - left)
        cells += dy[..., i, j, None, None] / count
    return dx


PAIRS = [
    max_pool_cuts_last_window,
    convolve_keeps_buffer_contents,
    filter_repeats_centre_weight,
    filter_radius_fixed_at_one,
    stencil_applied_backwards,
    avg_pool_backward_divides_by_volume,
]
