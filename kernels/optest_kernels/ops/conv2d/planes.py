"""NCHW convolution with one filter a channel and a stride of 1, a plane at a time.

A plane is copied into its padding. Read as one long row, each tap is then the same row shifted, so
vectors stay full on the smallest images. Sums that wrap around an edge are dropped on the way out.
"""

from ...backends import cpu
from ...backends.cpu import (
    NATIVE,
    WIDE,
    Buffer,
    Slot,
    fma,
    load_native,
    load_wide,
    splat_wide,
    store,
)
from ...core.dtypes import accumulator
from . import depthwise
from .epilogue import Convolve, Steps, bind, finish
from .geometry import Geometry
from .op import ConvPlan

_LARGEST_PLANE = 2**18  # elements with its padding; the two copies then stay within 4 MB
_MOST_WASTE = 4  # sums for each one that is kept, which a large dilation would exceed
_STEP = 2 * WIDE  # sums in flight: enough registers to hide the latency of a chain of taps


def _padded(plan: ConvPlan) -> tuple[int, int]:
    top, bottom, left, right = plan.paddings
    return top + plan.in_size[0] + bottom, left + plan.in_size[1] + right


def suits(plan: ConvPlan) -> bool:
    height, width = _padded(plan)
    return (
        not plan.channels_last
        and depthwise.suits(plan)
        and plan.strides == (1, 1)
        and height * width <= _LARGEST_PLANE
        and width <= _MOST_WASTE * plan.out_size[1]
    )


def prepare(plan: ConvPlan) -> Convolve:
    (out,), (height, pitch) = plan.outputs, _padded(plan)
    padded = cpu.Scratch(height * pitch + _STEP, accumulator(out.dtype))
    planes, work = plan.batch * plan.in_channels, out.size * plan.depth
    settings = planes, work, Geometry.of(plan), pitch, padded.size, padded, padded
    run = bind(_convolve, plan, out.dtype, settings, Slot(out.dtype), Slot(out.dtype))
    return lambda x, weights, epilogue, out: run(x, weights.array, epilogue, out)


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    pitch: int,
    size: int,
    padded: Buffer,
    sums: Buffer,
    steps: Steps,
    x: Buffer,
    filter: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
) -> None:
    for i in range(0, size, WIDE):
        store(padded, i, splat_wide(0, padded))
    for plane in range(start, stop):
        for y in range(g.height):
            row = x + (plane * g.height + y) * g.width
            target = padded + ((g.top + y) * pitch + g.left)
            for j in range(0, g.width, NATIVE):
                store(target, j, load_native(row, j, g.width - j), g.width - j)
        channel = plane % g.channels
        taps = filter + channel * g.window_height * g.window_width
        for at in range(0, (g.out_height - 1) * pitch + g.out_width, _STEP):
            low = high = splat_wide(0, sums)
            for i in range(g.window_height):
                for j in range(g.window_width):
                    seen = padded + (at + i * g.dilation_y * pitch + j * g.dilation_x)
                    weight = taps[i * g.window_width + j]
                    low = fma(load_wide(seen, 0), weight, low)
                    high = fma(load_wide(seen, WIDE), weight, high)
            store(sums, at, low)
            store(sums, at + WIDE, high)
        addend = bias[channel]
        for y in range(g.out_height):
            first = (plane * g.out_height + y) * g.out_width
            for j in range(0, g.out_width, NATIVE):
                biased = load_native(sums, y * pitch + j) + addend
                finish(biased, residual, out, first + j, g.out_width - j, steps)
