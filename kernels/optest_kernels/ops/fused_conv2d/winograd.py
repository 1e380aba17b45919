"""Winograd's F(2x2, 3x3) for NHWC: 16 products in place of 36 for each 2x2 tile of outputs.

A tile's 4x4 patch of inputs and each filter are transformed to 16 points. Every point is then one
matrix product over the channels, and the 16 sums are transformed back. An output still depends on
its own window alone, and the transforms only add and halve, so the error stays close to that of a
direct sum. Larger tiles have neither property.
"""

from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.alignment import aligned_empty
from ...backends.cpu import (
    LANES,
    NATIVE,
    WIDE,
    Buffer,
    Slot,
    Vector,
    load_native,
    load_wide,
    splat_native,
    store,
)
from ...backends.panels import (
    LINE,
    PANEL,
    Blocks,
    Strip,
    keep_out_of_line,
    list_rows,
    multiply_strip,
    pace_for,
    packed_dtype,
    strip_height,
    task_ranges,
)
from ...backends.products import widened
from ...core.dtypes import BOOL, FLOAT32, INT64, Array
from ..conv2d import direct
from ..conv2d.epilogue import Convolve, Epilogue, Steps, bind, finish
from ..conv2d.geometry import Geometry
from ..conv2d.op import ConvPlan
from ..conv2d.weights import Weights

_SIDE = 4  # of a patch
_POINTS = _SIDE * _SIDE
_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_FEWEST_CHANNELS = 16  # with fewer, the transforms cost more than they save; it fills a vector
# Tiles in a block: few while the points and weights can all stay in L2, else enough to hide the
# fetching of the weights.
_SHALLOW, _SHALLOW_BLOCK, _DEEP_BLOCK = (
    128,
    30,
    54,
)

Place = tuple[int, int, int]  # the image, row and column of a tile's first output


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
        and packed_dtype(plan.outputs[0].dtype) == FLOAT32  # pairs are faster still
        and plan.in_channels >= _FEWEST_CHANNELS
        and min(plan.out_size) >= _SIDE
    )


def transform(filter: Array) -> Transformed:
    filters, channels = filter.shape[:2]
    panels = aligned_empty((-(-filters // PANEL), _POINTS, channels, PANEL), FLOAT32)
    panels[-1] = 0
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
    with np.errstate(all="ignore"):
        for panel, first in zip(panels, range(0, filters, PANEL), strict=True):
            taps = widened(filter[first : first + PANEL]).reshape(-1, channels, 9)
            panel[..., : len(taps)] = (taps @ both_axes.T).T  # in float64, so rounded once
    # A point adds 4 inputs, and an output 9 points. A NaN here makes every input unsafe.
    gain = 4 * np.maximum(9 * channels * float(np.maximum(panels.max(), -panels.min())), 1)
    return Transformed(panels, float(np.finfo(FLOAT32).max) / float(gain))


def prepare(plan: ConvPlan, fallback: Convolve) -> Convolve:
    """`fallback` takes the calls in which an intermediate might not stay finite.

    The transforms' differences would turn an infinity into NaN.
    """
    (result,), size = (
        plan.outputs,
        plan.batch * plan.in_channels * plan.in_size[0] * plan.in_size[1],
    )
    tiles = plan.batch * -(-plan.out_size[0] // 2) * -(-plan.out_size[1] // 2)
    most_tiles = _SHALLOW_BLOCK if plan.in_channels <= _SHALLOW else _DEEP_BLOCK
    blocks = Blocks.cut(tiles, most_tiles, plan.out_channels)
    # Odd numbers of lines in a row and of rows in a plane, so that neither share a cache set.
    stride, held = -(-plan.in_channels // LINE) * LINE | LINE, blocks.most_rows | 1
    scratch = cpu.Scratch(_POINTS * (held * (PANEL + stride) + LINE), FLOAT32)
    work = result.size * plan.depth // LANES
    settings = (
        blocks.tasks,
        work,
        Geometry.of(plan),
        blocks,
        held,
        stride,
        cpu.Scratch(held, INT64),
        scratch,
    )
    run = bind(_convolve, plan, result.dtype, settings, Slot(result.dtype), Slot(FLOAT32))

    def convolve(x: Array, weights: Weights, epilogue: Epilogue, out: Array) -> None:
        transformed, is_unsafe = weights.form("winograd", transform), np.zeros(1, BOOL)
        _find_unsafe.run(size, size, x, transformed.largest_input, is_unsafe)
        if is_unsafe[0]:
            fallback(x, weights, epilogue, out)
        else:
            run(x, transformed.panels, epilogue, out)

    return convolve


@cpu.kernel
def _find_unsafe(start: int, stop: int, x: Buffer, limit: float, found: Buffer) -> None:
    safe = cpu.splat_wide(0, x) < limit
    for i in range(start, stop, WIDE):
        safe &= cpu.fabs(load_wide(x, i, stop - i)) < limit
    if cpu.any_lane(~safe):
        found[0] = True


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    g: Geometry,
    blocks: Blocks,
    held: int,
    stride: int,
    addresses: Buffer,
    scratch: Buffer,
    steps: Steps,
    x: Buffer,
    panels: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
) -> None:
    sums_plane = held * PANEL + LINE
    sums, points = scratch, scratch + _POINTS * sums_plane  # each is 16 planes of `held` rows
    for task in range(start, stop):
        first, tiles, first_filter, stop_filter = task_ranges(blocks, task, g.filters)
        place = origin = _place(g, first)
        for tile in range(tiles):
            _transform_patch(x, g, place, points + tile * stride, held * stride)
            place = _next_place(g, place)
        list_rows(points, stride, tiles, addresses)
        pace = pace_for(tiles)
        for f in range(first_filter, stop_filter, PANEL):
            for point in range(_POINTS):
                panel = panels + (f * _POINTS + point * PANEL) * g.channels
                row, ahead, skip = 0, panel + PANEL * g.channels, point * held * stride
                while row < tiles:
                    strip = Strip(
                        addresses + row, 0, strip_height(tiles - row), 1, skip, g.channels
                    )
                    own = sums + (point * sums_plane + row * PANEL)
                    ahead = multiply_strip(strip, panel, g.filters - f, own, False, ahead, pace)
                    row += strip.rows
            _finish_tiles(sums, sums_plane, g, origin, tiles, f, bias, residual, out, steps)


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
    for first in range(0, g.channels, NATIVE):
        channel = min(first, g.channels - NATIVE)  # the last vector may overlap the one before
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
    row, zero = x + ((image * g.height + y) * g.width + left) * g.channels, splat_native(0, x)
    a = load_native(row, 0) if 0 <= left < width else zero
    b = load_native(row, g.channels) if 0 <= left + 1 < width else zero
    c = load_native(row, 2 * g.channels) if 0 <= left + 2 < width else zero
    d = load_native(row, 3 * g.channels) if 0 <= left + 3 < width else zero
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
        for f in range(first_filter, min(first_filter + PANEL, g.filters), NATIVE):
            own, count = sums + (tile * PANEL + f - first_filter), g.filters - f
            a, b = _output_pair(own, 0, plane), _output_pair(own, 1, plane)
            c, d = _output_pair(own, 2, plane), _output_pair(own, 3, plane)
            addend = load_native(bias, f, count)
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
    b, c = load_native(points, plane), load_native(points, 2 * plane)
    return load_native(points, 0) + b + c, b - c - load_native(points, 3 * plane)
