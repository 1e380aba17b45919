"""Convolution, pooling and resampling."""

import itertools

import numpy as np

from benchmarks.checker.reported.report import (
    F32,
    F64,
    normal,
    report,
    uniform,
    wide,
)

from .common import GITHUB, as_if_dense, double, need, whole


def _count(size, kernel, stride, pad, ceil_mode):
    whole(1, size, kernel, stride)
    whole(0, pad)
    need(2 * pad <= kernel <= size + 2 * pad, "the kernel does not fit the padding or the input")
    count = (size + 2 * pad - kernel + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - int((count - 1) * stride >= size + pad)


def avg_pool(x, kernel, stride, pad, ceil_mode, include_pad):
    need(x.ndim == 3, "expected NCL")
    (x,) = double(x)
    out = []
    for i in range(_count(x.shape[2], kernel, stride, pad, ceil_mode)):
        start = i * stride - pad
        stop = min(start + kernel, x.shape[2] + pad)
        window = x[..., max(start, 0) : stop]
        out.append(window.sum(2) / (stop - start if include_pad else window.shape[2]))
    return np.stack(out, 2)


def max_pool(x, kernel, stride, pad, ceil_mode):
    need(x.ndim == 3, "expected NCL")
    (x,) = double(x)
    starts = np.arange(_count(x.shape[2], kernel, stride, pad, ceil_mode)) * stride - pad
    return np.stack([x[..., max(s, 0) : s + kernel].max(2) for s in starts], 2)


def depthwise(x, w, stride, pad, dilation):
    whole(1, stride, dilation)
    whole(0, pad)
    need(x.ndim == w.ndim == 3 and len(x) == len(w) and w.size > 0, "expected CHW and CKK")
    x, w = double(x, w)
    x = np.pad(x, ((0, 0), (pad, pad), (pad, pad)))
    span = [(k - 1) * dilation + 1 for k in w.shape[1:]]
    view = np.lib.stride_tricks.sliding_window_view(x, span, (1, 2))
    return np.einsum("chwij,cij->chw", view[:, ::stride, ::stride, ::dilation, ::dilation], w)


def grouped_conv(x, w, groups):
    whole(1, groups)
    need(x.ndim == w.ndim == 3 and w.size > 0, "expected NCL and OIK")
    need(x.shape[1] == w.shape[1] * groups and len(w) % groups == 0, "bad groups")
    x, w = double(x, w)
    view = np.lib.stride_tricks.sliding_window_view(x, w.shape[2], 2)
    pairs = zip(np.split(view, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nilk,oik->nol", a, b) for a, b in pairs], 1)


def resize_nearest(x, height, width):
    whole(1, height, width)
    need(x.ndim == 2 and x.size > 0, "expected one image plane")
    rows = [i * x.shape[0] // height for i in range(height)]
    columns = [i * x.shape[1] // width for i in range(width)]
    return double(x)[0][np.ix_(rows, columns)]


def grid_sample(x, grid):
    """Trilinear, with zero padding and unaligned corners."""
    need(x.ndim == grid.ndim == 5 and grid.shape[4] == 3 and len(x) == len(grid), "bad shapes")
    need(x.size > 0 and np.isfinite(wide(grid)).all(), "empty input or non-finite grid")
    return _trilinear(*double(x, grid))


def _trilinear(x, grid):
    sizes = np.array(x.shape[2:])
    where = np.clip(((grid[..., ::-1].astype(F64) + 1) * sizes - 1) / 2, -2, sizes + 1)
    batch, out = np.arange(len(x))[:, None, None, None], 0
    for corner in itertools.product((0, 1), repeat=3):
        at = np.floor(where).astype(int) + corner
        weight = (1 - np.abs(where - at)).prod(-1).astype(x.dtype)
        inside = ((at >= 0) & (at < sizes)).all(-1)
        d, h, w = np.moveaxis(np.clip(at, 0, sizes - 1), -1, 0)
        out = out + np.where(inside[..., None], x[batch, :, d, h, w] * weight[..., None], 0)
    return np.moveaxis(out, -1, 1)


def _windows(x, count, kernel, stride, pad, fill):
    at = np.arange(count)[:, None] * stride - pad + np.arange(kernel)
    inside = (at >= 0) & (at < x.shape[2])
    return np.where(inside, x[..., np.where(inside, at, 0)], fill), at, inside


def _permuted_grid(rng, dtype):
    return normal(1, 3, 4, 8, 8)(rng, dtype).transpose(0, 2, 3, 4, 1)


@report(
    GITHUB + "pytorch/pytorch/issues/171602",
    F32,
    grid_sample,
    raw=True,
    inputs=(normal(1, 2, 4, 5, 6), uniform(1, 3, 4, 4, 3, low=-1)),
    trigger=(normal(1, 4, 4, 8, 8), _permuted_grid),
    note="Assumed: all strides of the grid are ignored.",
)
def grid_sample_strided_grid(bug, x, grid):
    """A grid that is not contiguous is read in memory order."""
    return _trilinear(wide(x), wide(as_if_dense(grid) if bug else grid))


@report(
    GITHUB + "microsoft/onnxruntime/issues/16203",
    F32,
    avg_pool,
    inputs=(normal(2, 3, 16), 3, 2, 1, False, True),
    trigger=(normal(1, 2, 9), 7, 3, 3, True, True),
)
def avg_pool_counts_overhang(bug, x, kernel, stride, pad, ceil_mode, include_pad):
    """A last window that hangs past the padding is still divided by the full kernel size."""
    count = _count(x.shape[2], kernel, stride, pad, ceil_mode)
    windows, at, inside = _windows(x, count, kernel, stride, pad, 0)
    counted = (at < x.shape[2] + pad) | bug if include_pad else inside
    return windows.sum(3) / counted.sum(1).astype(x.dtype)


@report(
    GITHUB + "onnx/onnx/issues/4958",
    F32,
    max_pool,
    inputs=(normal(2, 3, 16), 3, 2, 1, False),
    trigger=(normal(1, 2, 5), 2, 2, 1, True),
    note="Modelled in one spatial dimension.",
)
def max_pool_extra_window(bug, x, kernel, stride, pad, ceil_mode):
    """Ceil mode adds a window that covers no input and holds the lowest float."""
    count = _count(x.shape[2], kernel, stride, pad, ceil_mode)
    if bug and ceil_mode:
        count = -(-(x.shape[2] + 2 * pad - kernel) // stride) + 1
    windows, _, inside = _windows(x, count, kernel, stride, pad, -np.inf)
    return np.where(inside.any(1), windows.max(3), np.finfo(F32).min)


@report(
    GITHUB + "Tencent/ncnn/issues/315",
    F32,
    depthwise,
    inputs=(normal(4, 8, 8), normal(4, 3, 3), 1, 1, 1),
    trigger=(normal(4, 5, 5), normal(4, 3, 3), 1, 2, 2),
    note="The unwritten output is taken to hold zeros, for any dilation other than 1.",
)
def depthwise_dilated_unwritten(bug, x, w, stride, pad, dilation):
    """A dilated depthwise convolution leaves its output as it was allocated."""
    x = np.pad(x, ((0, 0), (pad, pad), (pad, pad)))
    height, width = (x.shape[d] - (w.shape[d] - 1) * dilation for d in (1, 2))
    out = 0
    for i, j in np.ndindex(w.shape[1:]):
        patch = x[:, i * dilation :, j * dilation :][:, :height:stride, :width:stride]
        out = out + patch * w[:, i, j, None, None]
    return np.zeros_like(out) if bug and dilation != 1 else out


@report(
    GITHUB + "modular/modular/issues/6129",
    F32,
    grouped_conv,
    inputs=(normal(2, 8, 16), normal(8, 4, 3), 2),
    trigger=(normal(1, 64, 140), normal(64, 4, 128), 16),
    note="No cause is given. Assumed: from the reported 128 taps on, the group offset is lost.",
)
def grouped_conv_long_kernel(bug, x, w, groups):
    """With a long kernel every group reads the input channels of the first."""
    length = x.shape[2] - w.shape[2] + 1
    x = x.reshape(len(x), groups, w.shape[1], x.shape[2])
    if bug and w.shape[2] >= 128:
        x = x[:, :1]
    taps = w.reshape(groups, -1, *w.shape[1:])
    out = sum(taps[..., k] @ x[..., k : k + length] for k in range(w.shape[2]))
    return out.reshape(len(x), len(w), length)


@report(
    GITHUB + "CVCUDA/CV-CUDA/issues/44",
    F32,
    resize_nearest,
    inputs=(normal(16, 16), 8, 8),
    trigger=(normal(16, 96), 8, 16),
    note="Assumed: four outputs share a 13-pixel buffer, and reads past it give zeros.",
)
def resize_quad_buffer(bug, x, height, width):
    """Shrinking a row by more than four reads past the buffer that serves four outputs."""
    rows = np.arange(height) * x.shape[0] // height
    columns = np.arange(width) * x.shape[1] // width
    out = x[rows][:, columns]
    if bug and width % 4 == 0:
        out[:, columns - np.repeat(columns[::4], 4) > 12] = 0
    return out
