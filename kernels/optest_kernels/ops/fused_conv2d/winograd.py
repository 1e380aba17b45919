"""Winograd's F(2x2, 3x3) for NHWC: 16 products in place of 36 for each 2x2 tile of outputs.

A tile's 4x4 patch of inputs and each filter are transformed to 16 points. Every point is then one
matrix product over the channels, and the 16 sums are transformed back. An output still depends on
its own window alone, and the transforms only add and halve, so the error stays close to that of a
direct sum. Larger tiles have neither property.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, Vector, load, splat, store
from ...backends.products import widened
from ...core.dtypes import FLOAT32, Array
from ..conv2d import direct
from ..conv2d.epilogue import Epilogue, Steps, finish
from ..conv2d.geometry import Geometry
from ..conv2d.op import CACHED_PLANS, ConvPlan
from ..conv2d.panels import (
    AHEAD,
    PANEL,
    Blocks,
    empty_panels,
    keep_out_of_line,
    multiply_strip,
    retyped,
    rows_read,
    strip_height,
    task_ranges,
)

_SIDE = 4  # of a patch
_POINTS = _SIDE * _SIDE
_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_FEWEST_CHANNELS = 16  # with fewer, the transforms cost more than they save
# Tiles in a block: few while the points and weights can all stay in L2, else enough to hide the
# fetching of the weights.
_SHALLOW, _SHALLOW_BLOCK, _DEEP_BLOCK = 128, 30, 54

Place = tuple[int, int, int]  # the image, row and column of a tile's first output
Span = tuple[Buffer, int]  # a start and a length


class Transformed(NamedTuple):
    panels: Array  # (panels, points, channels, PANEL)
    largest_input: float  # below this magnitude, no intermediate can overflow


def suits(plan: ConvPlan) -> bool:
    """Whether the method applies, to enough pixels and channels to repay its transforms."""
    return (
        plan.channels_last
        and direct.suits(plan)
        and plan.window == (3, 3)
        and plan.strides == plan.dilations == (1, 1)
        and plan.in_channels % LANES == 0
        and plan.in_channels >= _FEWEST_CHANNELS
        and min(plan.out_size) >= _SIDE
    )


def transform(filter: Array) -> Transformed:
    filters, channels = filter.shape[:2]
    panels = empty_panels(filters, (_POINTS, channels))
    panels[-1] = 0
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
    with np.errstate(all="ignore"):
        for panel, first in zip(panels, range(0, filters, PANEL), strict=True):
            taps = widened(filter[first : first + PANEL]).reshape(-1, channels, 9)
            panel[..., : len(taps)] = (taps @ both_axes.T).T  # in float64, so rounded once
    # A point adds 4 inputs, and an output 9 points. A NaN here makes every input unsafe.
    gain = 4 * np.maximum(9 * channels * float(np.maximum(panels.max(), -panels.min())), 1)
    return Transformed(panels, float(np.finfo(FLOAT32).max) / float(gain))


def is_safe(x: Array, filter: Transformed) -> bool:
    """Whether every intermediate stays finite. The differences would turn an infinity to NaN."""
    found = np.zeros(1, np.bool_)
    _find_unsafe.run(x.size, x.size, x, filter.largest_input, found)
    return not found[0]


@cpu.kernel
def _find_unsafe(start: int, stop: int, x: Buffer, limit: float, found: Buffer) -> None:
    safe = splat(0, x) < limit
    for i in range(start, stop, LANES):
        safe &= cpu.fabs(load(x, i, stop - i)) < limit
    if cpu.any_lane(~safe):
        found[0] = True


def convolve(plan: ConvPlan, x: Array, filter: Transformed, epilogue: Epilogue, out: Array) -> None:
    tasks, work, g, blocks, held, scratch = _schedule(plan)
    finishing = epilogue.arguments(plan.out_channels, out)
    _convolve.run(tasks, work, g, blocks, held, scratch, x, filter.panels, *finishing)


@functools.lru_cache(CACHED_PLANS)
def _schedule(plan: ConvPlan) -> tuple[int, int, Geometry, Blocks, int, cpu.Scratch]:
    tiles = plan.batch * -(-plan.out_size[0] // 2) * -(-plan.out_size[1] // 2)
    most_tiles = _SHALLOW_BLOCK if plan.in_channels <= _SHALLOW else _DEEP_BLOCK
    blocks = Blocks.cut(tiles, most_tiles, plan.in_channels, plan.out_channels)
    held = blocks.held_rows | 1  # odd, so that the 16 planes share no cache set
    scratch = cpu.Scratch(_POINTS * held * (PANEL + blocks.stride), FLOAT32)
    work = plan.outputs[0].size * plan.depth // LANES
    return blocks.tasks, work, Geometry.of(plan), blocks, held, scratch


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    blocks: Blocks,
    held: int,
    scratch: Buffer,
    x: Buffer,
    panels: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    sums, points = scratch, scratch + _POINTS * held * PANEL  # each is 16 planes of `held` rows
    for task in range(start, stop):
        first, tiles, first_filter, stop_filter = task_ranges(blocks, task, g.filters)
        place = origin = _place(g, first)
        for tile in range(rows_read(tiles)):
            _transform_patch(x, g, place, points + tile * blocks.stride, held * blocks.stride)
            place = _next_place(g, place)
        # The lines of output that the block will write, for the products to prefetch.
        lines = out + (origin[0] * g.out_height + origin[1]) * g.out_width * g.filters
        wanted = retyped(lines, sums), (tiles + g.out_width // 2) * 4 * g.filters
        for f in range(first_filter, stop_filter, PANEL):
            for point in range(_POINTS):
                panel = panels + (f * _POINTS + point * PANEL) * g.channels
                plane, products = points + point * held * blocks.stride, sums + point * held * PANEL
                wanted = _multiply(plane, blocks.stride, tiles, panel, g.channels, products, wanted)
            _finish_tiles(sums, held * PANEL, g, origin, tiles, f, bias, residual, out, steps)


@cpu.helper
def _multiply(
    plane: Buffer, stride: int, tiles: int, panel: Buffer, depth: int, sums: Buffer, wanted: Span
) -> Span:
    """One point's product. It prefetches the next panel, then `wanted`, and returns the rest."""
    row, fetched = 0, 0
    while row < tiles:
        rows, ahead = strip_height(tiles - row), panel
        if fetched < PANEL:
            ahead = panel + (PANEL + fetched) * depth
            fetched += AHEAD
        elif wanted[1] > 0:
            ahead, wanted = wanted[0], (wanted[0] + AHEAD * depth, wanted[1] - AHEAD * depth)
        multiply_strip(plane + row * stride, stride, rows, panel, depth, sums + row * PANEL, ahead)
        row += rows
    return wanted


@cpu.helper
def _place(g: Geometry, tile: int) -> Place:
    down, across = (g.out_height + 1) // 2, (g.out_width + 1) // 2
    image, position = divmod(tile, down * across)
    return image, 2 * (position // across), 2 * (position % across)


@cpu.helper
def _next_place(g: Geometry, place: Place) -> Place:
    image, y, column = place
    if column + 2 < g.out_width:
        return image, y, column + 2
    return (image, y + 2, 0) if y + 2 < g.out_height else (image + 1, 0, 0)


@cpu.helper
def _transform_patch(x: Buffer, g: Geometry, place: Place, points: Buffer, plane: int) -> None:
    image, top, left = place[0], place[1] - g.top, place[2] - g.left
    for channel in range(0, g.channels, LANES):
        a = _transformed_row(x + channel, g, image, top, left)
        b = _transformed_row(x + channel, g, image, top + 1, left)
        c = _transformed_row(x + channel, g, image, top + 2, left)
        d = _transformed_row(x + channel, g, image, top + 3, left)
        for j in range(_SIDE):
            column = points + j * plane + channel
            store(column, 0, a[j] - c[j])
            store(column, _SIDE * plane, b[j] + c[j])
            store(column, 2 * _SIDE * plane, c[j] - b[j])
            store(column, 3 * _SIDE * plane, b[j] - d[j])


@cpu.helper
def _transformed_row(x: Buffer, g: Geometry, image: int, y: int, left: int) -> tuple[Vector, ...]:
    width = g.width if image < g.batch and 0 <= y < g.height else 0
    row, zero = x + ((image * g.height + y) * g.width + left) * g.channels, splat(0, x)
    a = load(row, 0) if 0 <= left < width else zero
    b = load(row, g.channels) if 0 <= left + 1 < width else zero
    c = load(row, 2 * g.channels) if 0 <= left + 2 < width else zero
    d = load(row, 3 * g.channels) if 0 <= left + 3 < width else zero
    return a - c, b + c, c - b, b - d


@cpu.helper
def _finish_tiles(
    sums: Buffer,
    plane: int,
    g: Geometry,
    place: Place,
    tiles: int,
    first_filter: int,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    """Transform one panel's sums back to outputs, and write those that lie in the image."""
    keep_out_of_line()
    for tile in range(tiles):
        image, y, column = place
        pixel = (image * g.out_height + y) * g.out_width + column
        for f in range(first_filter, min(first_filter + PANEL, g.filters), LANES):
            own, count = sums + (tile * PANEL + f - first_filter), g.filters - f
            a, b = _output_pair(own, 0, plane), _output_pair(own, 1, plane)
            c, d = _output_pair(own, 2, plane), _output_pair(own, 3, plane)
            addend = load(bias, f, count)
            for j in range(2):
                if column + j < g.out_width:
                    at = (pixel + j) * g.filters + f
                    finish(a[j] + b[j] + c[j] + addend, residual, out, at, count, steps)
                    if y + 1 < g.out_height:
                        at += g.out_width * g.filters
                        finish(b[j] - c[j] - d[j] + addend, residual, out, at, count, steps)
        place = _next_place(g, place)


@cpu.helper
def _output_pair(sums: Buffer, row: int, plane: int) -> tuple[Vector, Vector]:
    points = sums + row * _SIDE * plane
    b, c = load(points, plane), load(points, 2 * plane)
    return load(points, 0) + b + c, b - c - load(points, 3 * plane)
