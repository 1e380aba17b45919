"""NHWC convolution in one pass: find a block of windows, multiply by the panels, finish."""

import functools
from typing import NamedTuple

from ...backends import cpu, panels
from ...backends.batches import address_of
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
    Strip,
    keep_out_of_line,
    list_rows,
    multiply_strip,
    pace_for,
    retyped,
    store_sums,
    strip_height,
    task_ranges,
    word_at,
)
from ...core.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from .epilogue import Convolve, Steps, bind, clamped, finish
from .geometry import DEEPEST, Geometry
from .op import CACHED_PLANS, ConvPlan

_BLOCK_WORDS = 2**16  # of gathered windows: half of a 512 KB L2 cache
_FEWEST_ROWS, _MOST_ROWS = 54, 102  # enough strips to hide the fetching of their weights
_GROUP_WORDS = 2**14  # of the panels that each strip meets in turn, which stay in L2

Place = tuple[int, int, int]  # an output pixel's image, row and column


class _Layout(NamedTuple):
    """A window is `runs` runs of `words` words: its taps where they lie, or one gathered copy."""

    runs: int
    words: int
    slab_runs: int  # the part that is summed at a time
    slab_words: int
    stride: int  # the words between gathered windows; 0 if they are read where they lie
    length: int  # the words that a panel holds for each filter
    group: int  # filters that each strip meets in turn; one panel if there are several slabs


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
    given, taps = PAIRS if packed == PAIRS else dtype, plan.window[0] * plan.window[1]
    words, odd_bytes = divmod(plan.in_channels * packed.itemsize, WORD)
    runs, stride, most_rows = taps, 0, _MOST_ROWS
    if given != packed or odd_bytes or (words < LINE and taps > 1):
        runs, words = 1, -(-plan.depth * packed.itemsize // WORD)
        # Room to overrun by a vector, and an odd number of lines, so that rows share no cache set.
        stride = -(-(words + WIDE) // LINE) * LINE | LINE
        most_rows = min(max(_BLOCK_WORDS // words, _FEWEST_ROWS), _MOST_ROWS)
    blocks, slab = (
        Blocks.cut(plan.pixels, most_rows, plan.out_channels),
        panels.slab_of(runs, words),
    )
    group = max(_GROUP_WORDS // (runs * words * PANEL), 1) if slab == (runs, words) else 1
    length = panels.column_words(plan.depth, packed)
    layout = _Layout(runs, words, *slab, stride, length, group * PANEL)
    addresses = cpu.Scratch(runs * blocks.most_rows, INT64)
    sums = cpu.Scratch(blocks.most_rows * (PANEL + stride) + words, FLOAT32)
    line = cpu.Const(LINE * WORD // dtype.itemsize)
    settings = Geometry.of(plan), blocks, layout, line, addresses, sums
    work = plan.outputs[0].size * plan.depth // LANES
    run = bind(_convolve, plan, dtype, (blocks.tasks, work, *settings), Slot(given), Slot(packed))
    key = "panels", packed.name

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
    addresses: Buffer,
    sums: Buffer,  # for the rows of a block, and after them its gathered windows or its padding
    steps: Steps,
    x: Buffer,
    weights: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
) -> None:
    depth, length = layout.runs * layout.words, layout.length
    for task in range(start, stop):
        first, pixels, first_filter, stop_filter = task_ranges(blocks, task, g.filters)
        spare = sums + pixels * PANEL
        if layout.stride:
            list_rows(spare, layout.stride, pixels, addresses)
            _gather(x, g, first, pixels, retyped(spare, weights), layout.stride)
        else:
            _list_taps(x, g, first, pixels, spare, layout.words, addresses)
        # Prefetching takes the weights that come next, and at the end the next block's inputs.
        next_input, pace = retyped(x + _last_row(g, first + pixels), weights), pace_for(pixels)
        for left in range(first_filter, stop_filter, layout.group):
            right, k = min(left + layout.group, stop_filter), 0
            while k < depth:
                run, skip = divmod(k, layout.words)
                runs = min(layout.slab_runs, layout.runs - run)
                words = min(layout.slab_words, layout.words - skip)
                row, end = 0, k + runs * words
                ahead = word_at(
                    weights, left * length + end * PANEL if end < depth else right * length
                )
                if end == depth and right == stop_filter:
                    ahead = next_input
                while row < pixels:
                    listed = addresses + (run * pixels + row)
                    strip = Strip(listed, pixels, strip_height(pixels - row), runs, skip, words)
                    own = sums if runs * words == depth else sums + row * PANEL
                    for f in range(left, right, PANEL):
                        at, count = (first + row) * g.filters + f, g.filters - f
                        ending = _Ending(bias + f, residual + at, out + at, g.filters, steps)
                        if end == depth:
                            _prefetch_ending(ending, line)
                        panel = word_at(weights, f * length + k * PANEL)
                        ahead = multiply_strip(strip, panel, count, own, k > 0, ahead, pace)
                        if end == depth:
                            _finish_strip(own, strip.rows, count, panel, ending)
                    row += strip.rows
                k = end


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
    image, out_y, out_x = _place(g, pixel)
    y = out_y * g.stride_y - g.top + (g.window_height - 1) * g.dilation_y
    return ((image * g.height + y) * g.width + out_x * g.stride_x) * g.channels


@cpu.helper
def _place(g: Geometry, pixel: int) -> Place:
    image, position = divmod(pixel, g.out_height * g.out_width)
    return image, position // g.out_width, position % g.out_width


@cpu.helper
def _next_place(g: Geometry, place: Place) -> Place:
    image, out_y, out_x = place
    if out_x + 1 < g.out_width:
        return image, out_y, out_x + 1
    return (image, out_y + 1, 0) if out_y + 1 < g.out_height else (image + 1, 0, 0)


@cpu.helper
def _list_taps(
    x: Buffer, g: Geometry, first: int, count: int, zeros: Buffer, words: int, addresses: Buffer
) -> None:
    """For each tap and each pixel, where its channels are in x, or else in the padding."""
    keep_out_of_line()
    for k in range(0, words, WIDE):
        store(zeros, k, splat_wide(0, zeros))
    origin = _place(g, first)
    for i in range(g.window_height):
        for j in range(g.window_width):
            place, down, across = origin, i * g.dilation_y - g.top, j * g.dilation_x - g.left
            for pixel in range(count):
                y, column = place[1] * g.stride_y + down, place[2] * g.stride_x + across
                tap = x + ((place[0] * g.height + y) * g.width + column) * g.channels
                is_seen = 0 <= y < g.height and 0 <= column < g.width
                addresses[pixel] = address_of(tap) if is_seen else address_of(zeros)
                place = _next_place(g, place)
            addresses += count


@cpu.helper
def _gather(x: Buffer, g: Geometry, first: int, count: int, windows: Buffer, stride: int) -> None:
    """Copy each pixel's window to a row of `windows`, with a zero after it to fill a word."""
    keep_out_of_line()
    place = _place(g, first)
    for pixel in range(count):
        top, left = place[1] * g.stride_y - g.top, place[2] * g.stride_x - g.left
        row = word_at(windows, pixel * stride)
        _gather_window(x, g, place[0], top, left, row)
        row[g.window_height * g.window_width * g.channels] = 0
        place = _next_place(g, place)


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
