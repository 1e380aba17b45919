"""NHWC convolution with one filter a channel. It has no matrix product to hand to BLAS."""

import functools

import numpy as np

from ...backends import cpu
from ...backends.alignment import aligned_empty
from ...backends.cpu import (
    NATIVE,
    WIDE,
    Buffer,
    Slot,
    fma,
    load_native,
    load_wide,
    splat_native,
    splat_wide,
    store,
)
from ...core.dtypes import Array, DType, accumulator
from .epilogue import Convolve, Steps, bind, finish
from .geometry import DEEPEST, Geometry
from .op import CACHED_PLANS, ConvPlan
from .weights import Weights

_STEP = 2 * WIDE  # channels at a time, which share the cost of finding each tap
_PARTS = 32  # of a filter's gradient, for threads to share; fixed, so results do not depend on them
_PARTIAL_SUMS = 2**20  # in all the parts, at most


def suits(plan: ConvPlan) -> bool:
    return plan.groups == plan.in_channels == plan.out_channels and 0 < plan.depth <= DEEPEST


@functools.lru_cache(CACHED_PLANS)
def prepare(plan: ConvPlan, dtype: DType) -> Convolve:
    """For an input and an output of this dtype."""
    wide, work = accumulator(dtype), plan.outputs[0].size * plan.depth
    sums = cpu.Scratch(plan.out_channels + NATIVE, wide)
    settings = plan.batch * plan.out_size[0], work, Geometry.of(plan), sums
    run = bind(_convolve, plan, dtype, settings, Slot(dtype), Slot(wide))
    return lambda x, weights, epilogue, out: run(
        x, weights.form("depthwise", _channels_innermost), epilogue, out
    )


def input_gradient(plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    taps, rows = weights.form("depthwise", _channels_innermost), plan.batch * plan.in_size[0]
    _input_gradient.run(rows, dy.size * plan.depth, dy, taps, Geometry.of(plan), dx)


def filter_gradient(plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    parts = min(plan.batch * plan.out_size[0], _PARTS, max(_PARTIAL_SUMS // dw.size, 1))
    sums = np.zeros((parts, *plan.window, plan.in_channels), dw.dtype)
    _filter_gradient.run(parts, dy.size * plan.depth, dy, x, Geometry.of(plan), parts, sums)
    with np.errstate(all="ignore"):
        np.moveaxis(dw[:, 0], 0, -1)[...] = sums.sum(0, np.float64)


def _channels_innermost(filter: Array) -> Array:
    """Aligned, and with room for vectors to run past the end."""
    taps = aligned_empty((filter.size + _STEP,), accumulator(filter.dtype))
    taps[: filter.size], taps[filter.size :] = np.moveaxis(filter, 0, -1).ravel(), 0
    return taps


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    sums: Buffer,
    steps: Steps,
    x: Buffer,
    taps: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
) -> None:
    size = g.batch * g.height * g.width * g.channels
    for row in range(start, stop):
        image, out_y = divmod(row, g.out_height)
        top = out_y * g.stride_y - g.top
        first_i, stop_i = _inside(top, g.window_height, g.dilation_y, g.height)
        for out_x in range(g.out_width):
            left = out_x * g.stride_x - g.left
            first_j, stop_j = _inside(left, g.window_width, g.dilation_x, g.width)
            for c in range(0, g.channels, _STEP):
                low = high = splat_wide(0, sums)
                for i in range(first_i, stop_i):
                    line = (image * g.height + top + i * g.dilation_y) * g.width + left
                    seen = (line + first_j * g.dilation_x) * g.channels + c
                    tap = taps + ((i * g.window_width + first_j) * g.channels + c)
                    for _ in range(first_j, stop_j):
                        if seen + _STEP <= size:
                            first, second = load_wide(x, seen), load_wide(x, seen + WIDE)
                        else:
                            first = load_wide(x, seen, size - seen)
                            second = load_wide(x, seen + WIDE, size - seen - WIDE)
                        low = fma(first, load_wide(tap, 0), low)
                        high = fma(second, load_wide(tap, WIDE), high)
                        seen, tap = seen + g.dilation_x * g.channels, tap + g.channels
                store(sums, c, low)
                store(sums, c + WIDE, high)
            at = (row * g.out_width + out_x) * g.channels
            for c in range(0, g.channels, NATIVE):
                count = g.channels - c
                finish(
                    load_native(sums, c) + load_native(bias, c, count),
                    residual,
                    out,
                    at + c,
                    count,
                    steps,
                )


@cpu.kernel
def _input_gradient(
    start: int, stop: int, dy: Buffer, taps: Buffer, g: Geometry, dx: Buffer
) -> None:
    """An item is a row of dx."""
    length = g.width * g.channels
    for row in range(start, stop):
        image, y = divmod(row, g.height)
        line = dx + row * length
        for at in range(0, length, NATIVE):
            store(line, at, splat_native(0, dx), length - at)
        for i in range(g.window_height):
            out_y, rest = divmod(y + g.top - i * g.dilation_y, g.stride_y)
            if rest == 0 and 0 <= out_y < g.out_height:
                seeds = dy + (image * g.out_height + out_y) * g.out_width * g.channels
                for j in range(g.window_width):
                    tap = taps + (i * g.window_width + j) * g.channels
                    left = j * g.dilation_x - g.left
                    for out_x in range(*_inside(left, g.out_width, g.stride_x, g.width)):
                        sums = line + (left + out_x * g.stride_x) * g.channels
                        _add_products(sums, seeds + out_x * g.channels, tap, g.channels)


@cpu.kernel
def _filter_gradient(
    start: int, stop: int, dy: Buffer, x: Buffer, g: Geometry, parts: int, sums: Buffer
) -> None:
    """An item is a run of dy's rows. `sums` is (parts, *window, channels), and starts as zeros."""
    rows = g.batch * g.out_height
    for part in range(start, stop):
        for row in range(rows * part // parts, rows * (part + 1) // parts):
            image, out_y = divmod(row, g.out_height)
            top, seeds = out_y * g.stride_y - g.top, dy + row * g.out_width * g.channels
            for i in range(*_inside(top, g.window_height, g.dilation_y, g.height)):
                line = x + (image * g.height + top + i * g.dilation_y) * g.width * g.channels
                for j in range(g.window_width):
                    tap = sums + ((part * g.window_height + i) * g.window_width + j) * g.channels
                    left = j * g.dilation_x - g.left
                    for out_x in range(*_inside(left, g.out_width, g.stride_x, g.width)):
                        seen = line + (left + out_x * g.stride_x) * g.channels
                        _add_products(tap, seen, seeds + out_x * g.channels, g.channels)


@cpu.helper
def _add_products(sums: Buffer, seen: Buffer, weights: Buffer, channels: int) -> None:
    whole = channels - channels % NATIVE
    for c in range(0, whole, NATIVE):
        store(sums, c, fma(load_native(seen, c), load_native(weights, c), load_native(sums, c)))
    for c in range(whole, channels):  # a load cannot follow a masked store quickly
        sums[c] = fma(seen[c], weights[c], sums[c])


@cpu.helper
def _inside(origin: int, count: int, step: int, size: int) -> tuple[int, int]:
    """The range of k < count for which origin + k * step is on the image, not its padding."""
    if origin >= 0 and origin + (count - 1) * step < size:  # the usual case needs no division
        return 0, count
    return max(-(origin // step), 0), min((size - 1 - origin) // step + 1, count)
