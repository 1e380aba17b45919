"""NHWC convolution in one pass: gather a block of windows, multiply by the panels, finish."""

import functools
from typing import NamedTuple

from ...backends import cpu, panels
from ...backends.cpu import (
    LANES,
    NATIVE,
    WIDE,
    Buffer,
    Slot,
    load_native,
    load_wide,
    prefetch,
    splat_wide,
    store,
)
from ...backends.panels import (
    LINE,
    PAIRS,
    PANEL,
    STRIP,
    WORD,
    Blocks,
    keep_out_of_line,
    multiply_strip,
    pace_for,
    retyped,
    store_sums,
    strip_height,
    task_ranges,
)
from ...core.dtypes import FLOAT32, FLOAT64, Array, DType
from .epilogue import Convolve, Steps, bind, clamped, finish
from .geometry import DEEPEST, Geometry
from .op import CACHED_PLANS, ConvPlan

_BLOCK_BYTES = 2**18  # of gathered windows: half of a 512 KB L2 cache
_FEWEST_ROWS, _MOST_ROWS = (
    54,
    102,
)  # enough strips to hide the fetching of their weights
_GROUP_BYTES = 2**16  # of panels that each strip meets in turn; they stay in L2 while strips pass


class _Layout(NamedTuple):
    """In elements of the panels' dtype."""

    depth: int  # of a window, in whole words
    slab: int  # the part of that which is summed at a time
    length: int  # the depth that a panel holds
    stride: int  # between windows
    group: int  # filters that each strip meets in turn; one panel if there are several slabs
    in_place: bool  # x already is the matrix of windows


class _Ending(NamedTuple):
    """Where the sums of one strip and panel go, and what is added to them."""

    bias: Buffer
    residual: Buffer
    out: Buffer
    pitch: int
    steps: Steps


def suits(plan: ConvPlan) -> bool:
    return plan.groups == 1 and 0 < plan.depth <= DEEPEST and plan.outputs[0].dtype != FLOAT64


@functools.lru_cache(CACHED_PLANS)
def prepare(plan: ConvPlan, dtype: DType) -> Convolve:
    """For an input and an output of this dtype."""
    packed = panels.packed_dtype(dtype)
    given, per_word = PAIRS if packed == PAIRS else dtype, WORD // packed.itemsize
    words = -(-plan.depth // per_word)
    depth, slab = words * per_word, panels.slab_depth(plan.depth, packed)
    most_rows = min(max(_BLOCK_BYTES // (words * WORD), _FEWEST_ROWS), _MOST_ROWS)
    blocks = Blocks.cut(plan.pixels, most_rows, plan.out_channels)
    in_place = plan.is_pointwise and given == packed and depth == plan.depth
    # Room to overrun by a vector, and an odd number of lines, so that rows share no cache set.
    stride = words if in_place else -(-(words + WIDE) // LINE) * LINE | LINE
    group = max(_GROUP_BYTES // (words * WORD * PANEL), 1) if depth <= slab else 1
    layout = _Layout(
        depth, slab, panels.padded_depth(depth), stride * per_word, group * PANEL, in_place
    )
    scratch = cpu.Scratch(blocks.most_rows * (PANEL + stride * (not in_place)), FLOAT32)
    settings = Geometry.of(plan), blocks, layout, cpu.Const(LINE * WORD // dtype.itemsize), scratch
    work = plan.outputs[0].size * plan.depth // LANES
    run = bind(_convolve, plan, dtype, (blocks.tasks, work, *settings), Slot(given), Slot(packed))
    key, taps = ("panels", packed), plan.window[0] * plan.window[1]

    def pack(filter: Array) -> Array:
        return panels.pack_rows(filter.reshape(len(filter), -1), packed, taps)

    return lambda x, weights, epilogue, out: run(x, weights.form(key, pack), epilogue, out)


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    blocks: Blocks,
    layout: _Layout,
    line: int,  # outputs in a cache line
    sums: Buffer,  # for the rows of a block, and after them its windows
    steps: Steps,
    x: Buffer,
    weights: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
) -> None:
    depth, slab, length, stride, group, in_place = layout
    for task in range(start, stop):
        first, pixels, first_filter, stop_filter = task_ranges(blocks, task, g.filters)
        if in_place:
            windows = retyped(x, weights) + first * stride
        else:
            windows = retyped(sums + pixels * PANEL, weights)
            _gather(x, g, first, pixels, windows, stride)
        # Prefetching takes the weights that come next, and at the end the next block's inputs.
        next_input, pace = retyped(x + _last_row(g, first + pixels), weights), pace_for(pixels)
        for left in range(first_filter, stop_filter, group):
            right = min(left + group, stop_filter)
            for k in range(0, depth, slab):
                part, row = min(slab, depth - k), 0
                ahead, is_last = weights + (left * length + (k + part) * PANEL), k + part == depth
                if is_last:
                    ahead = weights + right * length if right < stop_filter else next_input
                while row < pixels:
                    rows, strip = strip_height(pixels - row), windows + (row * stride + k)
                    own = sums + row * PANEL if slab < depth else sums
                    for f in range(left, right, PANEL):
                        at, count = (first + row) * g.filters + f, g.filters - f
                        panel = weights + (f * length + k * PANEL)
                        ending = _Ending(bias + f, residual + at, out + at, g.filters, steps)
                        if is_last:
                            _prefetch_ending(ending, line)
                        multiply_strip(
                            strip, stride, rows, panel, part, count, own, k > 0, ahead, pace
                        )
                        ahead += part * pace // WORD
                        if is_last:
                            _finish_strip(own, rows, count, panel, ending)
                    row += rows


@cpu.helper
def _prefetch_ending(ending: _Ending, line: int) -> None:
    for i in range(STRIP):
        for lane in range(0, PANEL, line):
            prefetch(ending.out, i * ending.pitch + lane)
            if ending.steps.add_residual:
                prefetch(ending.residual, i * ending.pitch + lane)


@cpu.helper
def _finish_strip(sums: Buffer, rows: int, filters: int, panel: Buffer, ending: _Ending) -> None:
    bias, residual, out, pitch, steps = ending
    for i in range(rows):
        if filters < PANEL:
            for lane in range(0, filters, NATIVE):
                addend = load_native(bias, lane, filters - lane)
                biased = load_native(sums, i * PANEL + lane) + addend
                finish(biased, residual, out, i * pitch + lane, filters - lane, steps)
        else:
            for lane in range(0, PANEL, NATIVE):  # a constant count, so that it unrolls
                total = load_native(sums, i * PANEL + lane) + load_native(bias, lane)
                if steps.add_residual:
                    total += load_native(residual, i * pitch + lane)
                store_sums(out + (i * pitch + lane), clamped(total, steps), panel)


@cpu.helper
def _last_row(g: Geometry, pixel: int) -> int:
    """Roughly where in x a window's last row starts: the part that earlier ones have not read."""
    image, position = divmod(pixel, g.out_height * g.out_width)
    out_y, out_x = divmod(position, g.out_width)
    y = out_y * g.stride_y - g.top + (g.window_height - 1) * g.dilation_y
    return ((image * g.height + y) * g.width + out_x * g.stride_x) * g.channels


@cpu.helper
def _gather(x: Buffer, g: Geometry, first: int, count: int, windows: Buffer, stride: int) -> None:
    """Copy each pixel's window to a row of `windows`, with a zero after it to fill a word."""
    keep_out_of_line()
    image, position = divmod(first, g.out_height * g.out_width)
    out_y, out_x = divmod(position, g.out_width)
    for pixel in range(count):
        top, left = out_y * g.stride_y - g.top, out_x * g.stride_x - g.left
        _gather_window(x, g, image, top, left, windows + pixel * stride)
        windows[pixel * stride + g.window_height * g.window_width * g.channels] = 0
        out_x += 1
        if out_x == g.out_width:
            out_x, out_y = 0, out_y + 1
            if out_y == g.out_height:
                out_y, image = 0, image + 1


@cpu.helper
def _gather_window(x: Buffer, g: Geometry, image: int, top: int, left: int, row: Buffer) -> None:
    """Vectors overrun each run of memory; the next run, or the row's spare end, takes that."""
    line, run = g.width * g.channels, g.window_width * g.channels
    corner, size = (image * g.height + top) * line + left * g.channels, g.batch * g.height * line
    reach = (g.window_height - 1) * g.dilation_y
    is_inside = 0 <= top < g.height - reach and 0 <= left <= g.width - g.window_width
    if is_inside and g.dilation_x == 1 and corner + reach * line + run + WIDE <= size:
        for i in range(g.window_height):  # the taps of a line lie side by side
            for k in range(0, run, WIDE):
                store(row, i * run + k, load_wide(x, corner + i * g.dilation_y * line + k))
        return
    for i in range(g.window_height):
        for j in range(g.window_width):
            down, across = i * g.dilation_y, j * g.dilation_x
            is_seen = 0 <= top + down < g.height and 0 <= left + across < g.width
            tap = corner + down * line + across * g.channels
            for k in range(0, g.channels, WIDE):
                seen = load_wide(x, tap + k, size - tap - k) if is_seen else splat_wide(0, x)
                store(row, i * run + j * g.channels + k, seen)
