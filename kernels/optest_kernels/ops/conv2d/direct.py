"""NHWC convolution in one pass: gather a block of windows, multiply by the panels, finish."""

import functools

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, load, prefetch, splat, store
from ...core.dtypes import FLOAT32, FLOAT64, Array
from .epilogue import Epilogue, Steps, finish
from .geometry import DEEPEST, Geometry
from .op import CACHED_PLANS, ConvPlan
from .panels import (
    AHEAD,
    EXACT_ROWS,
    LINE,
    PANEL,
    STRIP,
    Blocks,
    keep_out_of_line,
    multiply_strip,
    pack,
    retyped,
    rows_read,
    strip_height,
    task_ranges,
)
from .weights import Weights

_BLOCK = 2**16  # gathered elements: half of a 512 KB L2 cache
_FEWEST_ROWS, _MOST_ROWS = 54, 96  # enough strips to hide the fetching of their weights
_GROUP = 2**14  # weights that each strip meets in turn; they stay in L2 while the strips pass


def suits(plan: ConvPlan) -> bool:
    return plan.groups == 1 and 0 < plan.depth <= DEEPEST and plan.outputs[0].dtype != FLOAT64


def convolve(plan: ConvPlan, x: Array, weights: Weights, epilogue: Epilogue, out: Array) -> None:
    panels = weights.form("panels", pack)
    tasks, work, g, blocks, group, in_place, scratch = _schedule(plan)
    finishing = epilogue.arguments(plan.out_channels, out)
    _convolve.run(tasks, work, g, blocks, group, in_place, scratch, x, panels, *finishing)


@functools.lru_cache(CACHED_PLANS)
def _schedule(plan: ConvPlan) -> tuple[int, int, Geometry, Blocks, int, bool, cpu.Scratch]:
    (out,) = plan.outputs
    most_rows = min(max(_BLOCK // plan.depth, _FEWEST_ROWS), _MOST_ROWS)
    blocks = Blocks.cut(plan.pixels, most_rows, plan.depth, plan.out_channels)
    scratch = cpu.Scratch(STRIP * PANEL + blocks.held_rows * blocks.stride, FLOAT32)
    stays_in_bounds = plan.pixels // blocks.down >= EXACT_ROWS
    in_place = plan.is_pointwise and out.dtype == FLOAT32 and stays_in_bounds
    group = max(_GROUP // (plan.depth * PANEL), 1) * PANEL
    work = out.size * plan.depth // LANES
    return blocks.tasks, work, Geometry.of(plan), blocks, group, in_place, scratch


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    blocks: Blocks,
    group: int,
    in_place: bool,  # x already is the float32 matrix of windows
    scratch: Buffer,
    x: Buffer,
    panels: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    sums, depth = scratch, g.window_height * g.window_width * g.channels
    for task in range(start, stop):
        first, pixels, first_filter, stop_filter = task_ranges(blocks, task, g.filters)
        if in_place:
            windows, stride = retyped(x, sums) + first * depth, depth
        else:
            windows, stride = sums + STRIP * PANEL, blocks.stride
            _gather(x, g, first, pixels, windows, stride)
        # Prefetching takes the next group of weights first, and then the next block's inputs.
        next_input, stop_input = _last_row(g, first + pixels), _last_row(g, first + 2 * pixels)
        for left in range(first_filter, stop_filter, group):
            right = min(left + group, stop_filter)
            next_weight = (right if right < stop_filter else first_filter) * depth
            stop_weight, row = next_weight + group * depth, 0
            while row < pixels:
                rows, strip = strip_height(pixels - row), windows + row * stride
                for f in range(left, right, PANEL):
                    panel = ahead = panels + f * depth
                    if next_weight < stop_weight:
                        ahead = panels + next_weight
                        next_weight += AHEAD * depth
                    elif next_input < stop_input:
                        ahead = retyped(x + next_input, panels)
                        next_input += AHEAD * depth
                    at = (first + row) * g.filters + f
                    for i in range(STRIP):
                        for end in range(LINE - 1, PANEL, LINE):
                            prefetch(out, at + i * g.filters + end)
                            prefetch(residual, at + i * g.filters + end)
                    multiply_strip(strip, stride, rows, panel, depth, sums, ahead)
                    _finish_strip(sums, rows, g.filters, f, bias, residual + at, out + at, steps)
                row += rows


@cpu.helper
def _finish_strip(
    sums: Buffer,
    rows: int,
    filters: int,
    first_filter: int,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    for lane in range(0, min(PANEL, filters - first_filter), LANES):
        count = filters - first_filter - lane
        addend = load(bias, first_filter + lane, count)
        for i in range(STRIP):  # a constant count, so that it unrolls
            if i < rows:
                biased = load(sums, i * PANEL + lane) + addend
                finish(biased, residual, out, i * filters + lane, count, steps)


@cpu.helper
def _last_row(g: Geometry, pixel: int) -> int:
    """Roughly where in x a window's last row starts: the part that earlier ones have not read."""
    image, position = divmod(pixel, g.out_height * g.out_width)
    out_y, out_x = divmod(position, g.out_width)
    y = out_y * g.stride_y - g.top + (g.window_height - 1) * g.dilation_y
    return ((image * g.height + y) * g.width + out_x * g.stride_x) * g.channels


@cpu.helper
def _gather(x: Buffer, g: Geometry, first: int, count: int, windows: Buffer, stride: int) -> None:
    """Copy each pixel's window to a row of `windows`, in float32."""
    keep_out_of_line()
    image, position = divmod(first, g.out_height * g.out_width)
    out_y, out_x = divmod(position, g.out_width)
    for pixel in range(count):
        top, left = out_y * g.stride_y - g.top, out_x * g.stride_x - g.left
        _gather_window(x, g, image, top, left, windows + pixel * stride)
        out_x += 1
        if out_x == g.out_width:
            out_x, out_y = 0, out_y + 1
            if out_y == g.out_height:
                out_y, image = 0, image + 1
    for k in range(count * stride, rows_read(count) * stride, LANES):
        store(windows, k, splat(0, windows))


@cpu.helper
def _gather_window(x: Buffer, g: Geometry, image: int, top: int, left: int, row: Buffer) -> None:
    """Vectors overrun each run of memory; the next run, or the row's spare end, takes that."""
    line, run = g.width * g.channels, g.window_width * g.channels
    corner, size = (image * g.height + top) * line + left * g.channels, g.batch * g.height * line
    reach = (g.window_height - 1) * g.dilation_y
    is_inside = 0 <= top < g.height - reach and 0 <= left <= g.width - g.window_width
    if is_inside and g.dilation_x == 1 and corner + reach * line + run + LANES <= size:
        for i in range(g.window_height):  # the taps of a line lie side by side
            for k in range(0, run, LANES):
                store(row, i * run + k, load(x, corner + i * g.dilation_y * line + k))
        return
    for i in range(g.window_height):
        for j in range(g.window_width):
            down, across = i * g.dilation_y, j * g.dilation_x
            is_seen = 0 <= top + down < g.height and 0 <= left + across < g.width
            tap = x + corner + down * line + across * g.channels
            for k in range(0, g.channels, LANES):
                seen = load(tap, k, g.channels - k) if is_seen else splat(0, x)
                store(row, i * run + j * g.channels + k, seen)
