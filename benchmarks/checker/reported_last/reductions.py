"""Reductions and elementwise kernels (model-written)."""

import numpy as np

from benchmarks.checker.reported.report import (
    BF16,
    F32,
    full,
    normal,
    report,
    transposed,
    uniform,
    wide,
)

from .common import GITHUB, ceil_div, double, need, whole


def negate_into(x, out):
    need(x.shape == out.shape, "a result buffer of the same shape")
    return -double(x)


@report(
    GITHUB + "pytorch/pytorch/issues/100764",
    F32,
    negate_into,
    inputs=(normal(5, 5), full(5, 5, value=0)),
    trigger=(normal(5, 5), transposed(full(5, 5, value=0))),
    raw=True,
    note="The buffer only lends its layout: what it would hold afterwards is returned.",
)
def negate_ignores_result_strides(bug, x, out):
    """Results are written in row-major order into a buffer that is laid out otherwise."""
    need(x.shape == out.shape, "a result buffer of the same shape")
    values = np.negative(wide(x))
    if bug and not out.flags.c_contiguous:
        order = np.argsort([-abs(stride) for stride in out.strides], kind="stable")
        values = values.reshape([out.shape[axis] for axis in order]).transpose(np.argsort(order))
    return values


def copysign(x, sign):
    return np.copysign(double(x), double(sign))


@report(
    GITHUB + "pytorch/pytorch/issues/152582",
    F32,
    copysign,
    inputs=(normal(5, 5), normal(5, 5)),
    trigger=(normal(5, 5), -2.0),
    note="Host memory is assumed to read as zero from the device, as the printed result suggests.",
)
def copysign_misses_host_scalar(bug, x, sign):
    """A plain number stays on the host, where the kernel does not see its value."""
    if bug and isinstance(sign, int | float):
        sign = 0.0
    return np.where(np.signbit(double(sign)), -np.abs(x), np.abs(x))


def row_sum(x):
    need(x.ndim == 2, "a matrix")
    return double(x).sum(axis=1)


@report(
    GITHUB + "cupy/cupy/issues/9186",
    F32,
    row_sum,
    inputs=(uniform(20, 30),),
    trigger=(uniform(1100, 1024),),
    note="The limit of 2**32 elements is scaled to 2**20. The wrapping offset is inferred.",
)
def sum_offset_wraps(bug, x):
    """Element offsets are kept in too narrow an integer, so late rows reread early ones."""
    need(x.ndim == 2, "a matrix")
    offsets = np.arange(x.size).reshape(x.shape)
    if bug:
        offsets %= 2**20
    return x.ravel()[offsets].sum(axis=1)


def last_axis_max(x):
    need(x.ndim and x.shape[-1], "an axis with elements")
    return double(x).max(axis=-1)


@report(
    GITHUB + "tenstorrent/tt-metal/issues/12662",
    BF16,
    last_axis_max,
    inputs=(normal(1, 2, 32, 64),),
    trigger=(uniform(1, 2, 3, 4, low=-2, high=-1),),
    note="Zero padding of the tiles is inferred from the zeros in the printed result.",
)
def max_includes_tile_padding(bug, x):
    """The zeros that fill a row's last tile of 32 take part in the maximum."""
    need(x.ndim and x.shape[-1], "an axis with elements")
    count = ceil_div(x.shape[-1], 32)
    tiles = np.full((*x.shape[:-1], count * 32), 0 if bug else -np.inf, x.dtype)
    tiles[..., : x.shape[-1]] = x
    return tiles.reshape(*x.shape[:-1], count, 32).max(axis=-2).max(axis=-1)


def batched_row_sum(x, batch):
    whole(batch)
    return row_sum(x)


@report(
    GITHUB + "tile-ai/tilelang/issues/2524",
    F32,
    batched_row_sum,
    inputs=(normal(16, 128), 1),
    trigger=(normal(16, 128), 2),
    note="Two teams of 64 threads share a block; dealing whole rows to them is assumed.",
)
def batched_reduce_overlaps_workspace(bug, x, batch):
    """Batched values lie a team apart in shared memory, not a block apart, and collide."""
    whole(batch)
    need(x.ndim == 2, "a matrix")
    rows, length = x.shape
    partial = np.pad(x, ((0, 0), (0, -length % 64))).reshape(rows, ceil_div(length, 64), 64)
    partial, out = partial.sum(axis=1), np.empty(rows, x.dtype)
    stride = 64 if bug else 128
    for first in range(0, rows, 2 * batch):
        count = min(2 * batch, rows - first)
        slots = [i // 2 * stride + i % 2 * 64 + np.arange(64) for i in range(count)]
        workspace = np.zeros(count * 128, x.dtype)
        for i, slot in enumerate(slots):
            workspace[slot] = partial[first + i]
        out[first : first + count] = [workspace[slot].sum() for slot in slots]
    return out


PAIRS = [
    negate_ignores_result_strides,
    copysign_misses_host_scalar,
    sum_offset_wraps,
    max_includes_tile_padding,
    batched_reduce_overlaps_workspace,
]
