"""Winograd's F(2x2, 3x3) for NHWC: 16 products in place of 36 for each 2x2 tile of outputs.

Each output still depends on its own window alone, and the transforms only add and halve, so the
error stays close to a direct sum's. Larger tiles have neither property.
"""

from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, Vector, load, prefetch, splat, store
from ...core.dtypes import FLOAT32, Array
from ..conv2d.epilogue import Epilogue, Steps, finish
from ..conv2d.op import ConvPlan
from ..conv2d.panels import LINE, PANEL, STRIP, Blocks, Geometry, cut, empty_panels, multiply_strip

_SIDE = 4  # of the input patch behind a tile
_POINTS = _SIDE * _SIDE
_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_FEWEST_CHANNELS = 16
BLOCK = 2**16
FEWEST = 24
MOST = 48

Four = tuple[Vector, Vector, Vector, Vector]


class Transformed(NamedTuple):
    panels: Array  # (panels, points, channels, PANEL)
    largest_input: float  # below this magnitude, no intermediate can overflow


def suits(plan: ConvPlan) -> bool:
    """Whether the method applies, on images and channels enough to repay its transforms."""
    applies = plan.window == (3, 3) and plan.strides == plan.dilations == (1, 1)
    return (
        applies
        and plan.in_channels % LANES == 0
        and plan.in_channels >= _FEWEST_CHANNELS
        and min(plan.out_size) >= _SIDE
    )


def transform(filter: Array) -> Transformed:
    filters, channels = filter.shape[:2]
    panels = empty_panels(filters, (_POINTS, channels))
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
    panels[-1] = 0
    with np.errstate(all="ignore"):
        for panel, first in zip(panels, range(0, filters, PANEL), strict=True):
            taps = filter[first : first + PANEL].astype(np.float64).reshape(-1, channels, 9)
            panel[..., : len(taps)] = (taps @ both_axes.T).T
        # A point sums 4 inputs, and an output 9 points.
        gain = 4 * np.maximum(9.0 * channels * np.maximum(panels.max(), -panels.min()), 1.0)
    return Transformed(panels, float(np.finfo(FLOAT32).max / gain))


def is_safe(x: Array, filter: Transformed) -> bool:
    """False if NaN, an infinity or an overflow could arise: differences would turn it into NaN."""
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
    work = out.size * plan.depth // LANES
    tiles = plan.batch * -(-plan.out_size[0] // 2) * -(-plan.out_size[1] // 2)
    most = min(max(BLOCK // (_POINTS * plan.in_channels), FEWEST), MOST)
    blocks = cut(tiles, most, len(filter.panels), cpu.thread_count(work))
    stride = (plan.in_channels + LINE - 1) // LINE * LINE | LINE
    scratch = cpu.Scratch(_POINTS * (blocks.rows * (stride + PANEL) + 2 * LINE), FLOAT32)
    arguments = epilogue.arguments(plan.out_channels, out)
    _convolve.run(
        blocks.tasks, work, x, filter.panels, Geometry.of(plan), blocks, stride, scratch, *arguments
    )


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    x: Buffer,
    panels: Buffer,
    g: Geometry,
    blocks: Blocks,
    stride: int,
    scratch: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    sums_plane, plane = blocks.rows * PANEL + LINE, blocks.rows * stride + LINE
    sums, points = scratch, scratch + _POINTS * sums_plane
    across, down = (g.out_width + 1) // 2, (g.out_height + 1) // 2
    for task in range(start, stop):
        row_block, panel_block = divmod(task, blocks.per_row_block)
        first = row_block * blocks.rows
        tiles = min(blocks.rows, g.batch * down * across - first)
        strips = -(-tiles // STRIP)
        if task == start or panel_block == 0:
            place = _place(first, down, across)
            for tile in range(strips * STRIP):
                _transform_patch(x, g, place, points + tile * stride, plane)
                place = _next_place(place, g)
        step = -(-PANEL // strips)
        first_filter = panel_block * blocks.panels * PANEL
        for f in range(first_filter, min(first_filter + blocks.panels * PANEL, g.filters), PANEL):
            for point in range(_POINTS):
                panel = panels + (f * _POINTS + point * PANEL) * g.channels
                for strip in range(strips):
                    rows = points + point * plane + strip * STRIP * stride
                    target = sums + point * sums_plane + strip * STRIP * PANEL
                    ahead = panel + (PANEL + strip * step) * g.channels
                    multiply_strip(rows, stride, panel, g.channels, target, ahead, step)
            place = _place(first, down, across)
            for tile in range(tiles):
                for lane in range(0, min(PANEL, g.filters - f), LANES):
                    _finish_tile(
                        sums + tile * PANEL + lane,
                        sums_plane,
                        g,
                        place,
                        f + lane,
                        bias,
                        residual,
                        out,
                        steps,
                    )
                place = _next_place(place, g)


@cpu.helper
def _place(tile: int, down: int, across: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first output."""
    image, position = divmod(tile, down * across)
    return image, 2 * (position // across), 2 * (position % across)


@cpu.helper
def _next_place(place: tuple[int, int, int], g: Geometry) -> tuple[int, int, int]:
    image, y, column = place
    if column + 2 < g.out_width:
        return image, y, column + 2
    return (image, y + 2, 0) if y + 2 < g.out_height else (image + 1, 0, 0)


@cpu.helper
def _transform_patch(
    x: Buffer, g: Geometry, place: tuple[int, int, int], points: Buffer, plane: int
) -> None:
    image, y, left = place[0], place[1] - g.top, place[2] - g.left
    for channel in range(0, g.channels, LANES):
        a = _transformed_row(x + channel, g, image, y, left)
        b = _transformed_row(x + channel, g, image, y + 1, left)
        c = _transformed_row(x + channel, g, image, y + 2, left)
        d = _transformed_row(x + channel, g, image, y + 3, left)
        _store_column(points + channel, plane, a[0], b[0], c[0], d[0])
        _store_column(points + channel + plane, plane, a[1], b[1], c[1], d[1])
        _store_column(points + channel + 2 * plane, plane, a[2], b[2], c[2], d[2])
        _store_column(points + channel + 3 * plane, plane, a[3], b[3], c[3], d[3])


@cpu.helper
def _transformed_row(x: Buffer, g: Geometry, image: int, y: int, left: int) -> Four:
    width = g.width if image < g.batch and 0 <= y < g.height else 0
    row, zero = x + ((image * g.height + y) * g.width + left) * g.channels, splat(0, x)
    a = load(row, 0) if 0 <= left < width else zero
    b = load(row, g.channels) if 0 <= left + 1 < width else zero
    c = load(row, 2 * g.channels) if 0 <= left + 2 < width else zero
    d = load(row, 3 * g.channels) if 0 <= left + 3 < width else zero
    return a - c, b + c, c - b, b - d


@cpu.helper
def _store_column(points: Buffer, plane: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    store(points, 0, a - c)
    store(points, _SIDE * plane, b + c)
    store(points, 2 * _SIDE * plane, c - b)
    store(points, 3 * _SIDE * plane, b - d)


@cpu.helper
def _finish_tile(
    sums: Buffer,
    plane: int,
    g: Geometry,
    place: tuple[int, int, int],
    f: int,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    image, y, column = place
    count = g.filters - f
    addend = load(bias, f, count)
    a, b = _output_pair(sums, plane), _output_pair(sums + _SIDE * plane, plane)
    c, d = (
        _output_pair(sums + 2 * _SIDE * plane, plane),
        _output_pair(sums + 3 * _SIDE * plane, plane),
    )
    for i in range(min(2, g.out_height - y)):
        at = ((image * g.out_height + y + i) * g.out_width + column) * g.filters + f
        left, right = (
            (a[0] + b[0] + c[0], a[1] + b[1] + c[1])
            if i == 0
            else (b[0] - c[0] - d[0], b[1] - c[1] - d[1])
        )
        finish(left + addend, residual, out, at, count, steps)
        if column + 1 < g.out_width:
            finish(right + addend, residual, out, at + g.filters, count, steps)


@cpu.helper
def _output_pair(sums: Buffer, plane: int) -> tuple[Vector, Vector]:
    b, c = load(sums, plane), load(sums, 2 * plane)
    return load(sums, 0) + b + c, b - c - load(sums, 3 * plane)
