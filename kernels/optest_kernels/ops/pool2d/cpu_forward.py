"""pool2d's forward kernels: vectors hold channels, neighbouring windows, or parts of one window.

Loads and stores run past the end of a row or pixel wherever the array goes on, since masks are
slow. The extra lanes of a store are always overwritten later by the same thread.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    WIDE,
    Buffer,
    Vector,
    any_lane,
    fabs,
    load_every,
    load_wide,
    max_lanes,
    read_ahead,
    splat,
    splat_wide,
    store,
    sum_lanes,
)
from ...backends.cpu.sums import SHRINK
from ...core.dtypes import BOOL, FLOAT16, Array
from .cpu_windows import (
    Images,
    combine,
    images_of,
    reduce_window,
    start_value,
    window,
)
from .op import PoolPlan

_TILE_ELEMENTS = 4096  # of a plane, between its two passes: half of a 32 KiB L1 cache
_ENDLESS = 2**62  # as the size of a line, which has room to overrun


class _Tile(NamedTuple):
    height: int  # in outputs
    width: int
    pitch: int  # elements in a line of scratch


def pool(plan: PoolPlan, x: Array, out: Array) -> None:
    overflowed = np.zeros(1, BOOL)
    _choose(plan)(x, out, overflowed)
    if overflowed[0] and x.dtype != FLOAT16:  # whose sums cannot overflow float32
        mend_overflows(plan, x, out)


def mend_overflows(plan: PoolPlan, x: Array, out: Array) -> None:
    """Compute each average that is not finite again, in case only its sum was too large."""
    _mend.run(out.size, x.size, x, out, images_of(plan))


@functools.lru_cache(maxsize=256)
def _choose(plan: PoolPlan) -> Callable[[Array, Array, Array], None]:
    images, (result,) = images_of(plan), plan.outputs
    rows, columns = images.rows, images.columns
    initial = start_value(plan, result.dtype)
    kernel: cpu.kernel[...] = _by_window
    items, settings = result.size // images.channels, [images, initial, cpu.Const(plan.is_max)]
    if images.channels > 1:
        kernel = _by_channels
    elif images.has_small_windows:
        width = min(columns.out, _TILE_ELEMENTS // columns.stride)
        pitch = (width + WIDE) * columns.stride + columns.window  # with room to overrun
        height = min(rows.out, max(_TILE_ELEMENTS // pitch, 1))
        kernel = _by_columns
        items = plan.batch * plan.channels * -(-rows.out // height) * -(-columns.out // width)
        settings += [
            _Tile(height, width, pitch),
            cpu.Scratch(height * pitch + width, initial.dtype),
        ]
    return lambda *arrays: kernel.run(items, images.size + result.size, *arrays, *settings)


@cpu.helper
def _finish(total: Vector, divisor: Vector, is_max: int, overflowed: Buffer) -> Vector:
    if is_max:
        return total
    if any_lane(~(fabs(total) < math.inf)):
        overflowed[0] = True
    return total / divisor


@cpu.kernel
def _by_channels(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    images: Images,
    initial: float,
    is_max: int,
) -> None:
    """An item is an output pixel."""
    rows, columns, channels, size, counts_padding = images
    pitch = columns.size * channels
    line, column = divmod(start, columns.out)
    image, row = divmod(line, rows.out)
    for pixel in range(start, stop):
        top, bottom, height = window(rows, row, counts_padding)
        left, right, width = window(columns, column, counts_padding)
        divisor = splat_wide(float(height) * width, initial)
        corner = (image * rows.size + top) * pitch + left * channels
        for channel in range(0, channels, WIDE):
            total = splat_wide(initial, initial)
            for i in range(bottom - top):
                for j in range(right - left):
                    at = corner + i * pitch + j * channels + channel
                    total = combine(total, load_wide(x, at, size - at), is_max)
            at = pixel * channels + channel
            store(out, at, _finish(total, divisor, is_max, overflowed), stop * channels - at)
        column += 1
        if column == columns.out:
            row, column = row + 1, 0
            if row == rows.out:
                image, row = image + 1, 0


@cpu.kernel
def _by_columns(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    images: Images,
    initial: float,
    is_max: int,
    tile: _Tile,
    scratch: Buffer,
) -> None:
    """An item is a tile of a plane. Pooling is separable: first down, into lines, then across."""
    rows, columns, _, size, counts_padding = images
    lines, widths = scratch, scratch + tile.height * tile.pitch
    tiles_across, tiles_down = -(-columns.out // tile.width), -(-rows.out // tile.height)
    # Where whole-width tiles are this call's to write, a store may run on into the next row.
    end = (stop // tiles_down * rows.out + stop % tiles_down * tile.height) * columns.out
    padding, prepared = splat_wide(initial, initial), -1
    for item in range(start, stop):
        band, across = divmod(item, tiles_across)
        plane, down = divmod(band, tiles_down)
        row, column = down * tile.height, across * tile.width
        height, width = min(tile.height, rows.out - row), min(tile.width, columns.out - column)
        origin = column * columns.stride - columns.before  # of the lines, in the input
        left = max(origin, 0)
        span = min(origin + (width - 1) * columns.stride + columns.window, columns.size) - left
        if across != prepared:  # the padding stays as it is from one tile to the next one down
            for i in range(0, tile.height * tile.pitch, WIDE):
                store(lines, i, padding)
            for i in range(width + WIDE):
                widths[i] = window(columns, min(column + i, columns.out - 1), counts_padding)[2]
            prepared = across

        for i in range(height):
            top, bottom, _ = window(rows, row + i, counts_padding)
            corner = (plane * rows.size + top) * columns.size + left
            line = lines + (i * tile.pitch + left - origin)
            for j in range(0, span, WIDE):
                total, at = padding, corner + j
                for _ in range(bottom - top):
                    total = combine(total, load_wide(x, at, size - at), is_max)
                    read_ahead(x, at)
                    at += columns.size
                store(line, j, total)
            store(line, span, padding)  # undoes the overrun

        for i in range(height):
            divisors = splat_wide(window(rows, row + i, counts_padding)[2], initial)
            at = (plane * rows.out + row + i) * columns.out + column
            room = end - at if tiles_across == 1 else width
            for j in range(0, width, WIDE):
                total, line = padding, lines + i * tile.pitch + j * columns.stride
                for k in range(columns.window):
                    total = combine(total, load_every(line, k, columns.stride, _ENDLESS), is_max)
                result = _finish(total, divisors * load_wide(widths, j), is_max, overflowed)
                store(out, at + j, result, room - j)


@cpu.kernel
def _by_window(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    images: Images,
    initial: float,
    is_max: int,
) -> None:
    """An item is one output of a plane."""
    rows, columns, _, size, counts_padding = images
    for item in range(start, stop):
        line, column = divmod(item, columns.out)
        plane, row = divmod(line, rows.out)
        top, bottom, height = window(rows, row, counts_padding)
        left, right, width = window(columns, column, counts_padding)
        at = (plane * rows.size + top) * columns.size + left
        lanes = reduce_window(
            x + at, bottom - top, right - left, columns.size, size - at, initial, is_max
        )
        total = splat(max_lanes(lanes) if is_max else sum_lanes(lanes), initial)
        out[item] = _finish(total, splat(float(height) * width, initial), is_max, overflowed)[0]


@cpu.kernel
def _mend(start: int, stop: int, x: Buffer, out: Buffer, images: Images) -> None:
    rows, columns, channels, _, counts_padding = images
    for item in range(start, stop):
        if fabs(out[item]) < math.inf:
            continue
        pixel, channel = divmod(item, channels)
        line, column = divmod(pixel, columns.out)
        image, row = divmod(line, rows.out)
        top, bottom, height = window(rows, row, counts_padding)
        left, right, width = window(columns, column, counts_padding)
        total = 0.0
        for i in range(image * rows.size + top, image * rows.size + bottom):
            for j in range(left, right):
                total += x[(i * columns.size + j) * channels + channel] * SHRINK
        out[item] = total / (SHRINK * height * width)
