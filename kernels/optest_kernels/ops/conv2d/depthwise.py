"""NHWC convolution with one filter a channel. It has no matrix product to hand to BLAS."""

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, fma, load, splat, store
from ...backends.products import widened
from ...core.dtypes import Array
from .epilogue import Epilogue, Steps, finish
from .geometry import Geometry
from .op import ConvPlan
from .weights import Weights


def convolve(plan: ConvPlan, x: Array, weights: Weights, epilogue: Epilogue, out: Array) -> None:
    taps = weights.form("depthwise", _channels_innermost)
    arguments = epilogue.arguments(plan.out_channels, out)
    sums = cpu.Scratch(plan.out_channels + LANES, taps.dtype)
    rows = plan.batch * plan.out_size[0]
    _convolve.run(rows, out.size * plan.depth, x, taps, Geometry.of(plan), sums, *arguments)


def _channels_innermost(filter: Array) -> Array:
    return widened(np.ascontiguousarray(np.moveaxis(filter, 0, -1)))


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    x: Buffer,
    taps: Buffer,
    g: Geometry,
    sums: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    for row in range(start, stop):
        image, out_y = divmod(row, g.out_height)
        top = out_y * g.stride_y - g.top
        first_i, stop_i = _taps_inside(top, g.window_height, g.dilation_y, g.height)
        for out_x in range(g.out_width):
            left = out_x * g.stride_x - g.left
            first_j, stop_j = _taps_inside(left, g.window_width, g.dilation_x, g.width)
            for c in range(0, g.channels, LANES):
                store(sums, c, splat(0, sums))
            for i in range(first_i, stop_i):
                line = (image * g.height + top + i * g.dilation_y) * g.width + left
                for j in range(first_j, stop_j):
                    seen = x + (line + j * g.dilation_x) * g.channels
                    _add_products(
                        sums, seen, taps + (i * g.window_width + j) * g.channels, g.channels
                    )
            at = (row * g.out_width + out_x) * g.channels
            for c in range(0, g.channels, LANES):
                count = g.channels - c
                finish(load(sums, c) + load(bias, c, count), residual, out, at + c, count, steps)


@cpu.helper
def _add_products(sums: Buffer, seen: Buffer, weights: Buffer, channels: int) -> None:
    whole = channels - channels % LANES
    for c in range(0, whole, LANES):
        store(sums, c, fma(load(seen, c), load(weights, c), load(sums, c)))
    if whole < channels:
        rest = channels - whole
        last = fma(load(seen, whole, rest), load(weights, whole, rest), load(sums, whole))
        store(sums, whole, last)


@cpu.helper
def _taps_inside(origin: int, taps: int, dilation: int, size: int) -> tuple[int, int]:
    """The range of taps that fall on the image and not on its padding."""
    return max(-(origin // dilation), 0), min((size - 1 - origin) // dilation + 1, taps)
