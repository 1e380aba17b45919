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
    LANES,
    Buffer,
    Vector,
    any_lane,
    convert,
    fabs,
    load,
    max_lanes,
    splat,
    store,
    sum_lanes,
)
from ...backends.cpu.sums import SHRINK
from ...core.dtypes import BOOL, FLOAT16, Array
from .cpu_windows import (
    Images,
    combine,
    images_of,
    load_every,
    reduce_window,
    start_value,
    window,
)
from .op import PoolPlan

_TILE_ELEMENTS = 4096  # of a plane, between its two passes: half of a 32 KiB L1 cache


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
    shared = (images, initial, cpu.Const(plan.is_max))
    work, pixels = images.size + result.size, result.size // images.channels
    if images.channels > 1:
        return lambda *arrays: _by_channels.run(pixels, work, *arrays, *shared)
    if not images.has_small_windows:
        return lambda *arrays: _by_window.run(pixels, work, *arrays, *shared)
    width = min(columns.out, _TILE_ELEMENTS // columns.stride)
    pitch = (width + 2 * LANES) * columns.stride + columns.window  # with room to overrun
    tile = _Tile(min(rows.out, max(_TILE_ELEMENTS // pitch, 1)), width, pitch)
    tiles = plan.batch * plan.channels * -(-rows.out // tile.height) * -(-columns.out // width)
    scratch = cpu.Scratch(tile.height * pitch + width + LANES, initial.dtype)
    return lambda *arrays: _by_columns.run(tiles, work, *arrays, *shared, tile, scratch)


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
        divisor = splat(float(height) * width, initial)
        corner = (image * rows.size + top) * pitch + left * channels
        target, channel = out + pixel * channels, 0
        while channel + 4 * LANES <= channels:  # four vectors share the cost of the short loops
            a = b = c = d = splat(initial, initial)
            for i in range(bottom - top):
                for j in range(right - left):
                    source = x + corner + i * pitch + j * channels + channel
                    a = combine(a, load(source, 0), is_max)
                    b = combine(b, load(source, LANES), is_max)
                    c = combine(c, load(source, 2 * LANES), is_max)
                    d = combine(d, load(source, 3 * LANES), is_max)
            for total in (a, b, c, d):
                store(target, channel, _finish(total, divisor, is_max, overflowed))
                channel += LANES
        while channel < channels:
            a = splat(initial, initial)
            for i in range(bottom - top):
                for j in range(right - left):
                    at = corner + i * pitch + j * channels + channel
                    a = combine(a, load(x, at, size - at), is_max)
            room = (stop - pixel) * channels - channel
            store(target, channel, _finish(a, divisor, is_max, overflowed), room)
            channel += LANES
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
    prepared = -1
    for item in range(start, stop):
        band, across = divmod(item, -(-columns.out // tile.width))
        plane, down = divmod(band, -(-rows.out // tile.height))
        row, column = down * tile.height, across * tile.width
        height, width = min(tile.height, rows.out - row), min(tile.width, columns.out - column)
        origin = column * columns.stride - columns.before  # of the lines, in the input
        left = max(origin, 0)
        right = min(origin + (width - 1) * columns.stride + columns.window, columns.size)
        if across != prepared:  # padding stays as it is from one tile to the next one down
            for i in range(0, tile.height * tile.pitch, LANES):
                store(lines, i, splat(initial, initial))
            for i in range(width + LANES):
                widths[i] = window(columns, min(column + i, columns.out - 1), counts_padding)[2]
            prepared = across

        for i in range(height):
            top, bottom, _ = window(rows, row + i, counts_padding)
            at = (plane * rows.size + top) * columns.size + left
            line = lines + (i * tile.pitch + left - origin)
            _pool_down(x + at, bottom - top, right - left, columns.size, size - at, line, is_max)
            store(line, right - left, splat(initial, initial))  # undo the overrun

        for i in range(height):
            divisors = splat(window(rows, row + i, counts_padding)[2], initial)
            target = out + (plane * rows.out + row + i) * columns.out + column
            room = (height - i) * width if width == columns.out else width
            line = lines + i * tile.pitch
            for j in range(0, width, LANES):
                total = _pool_across(
                    line + j * columns.stride, columns.window, columns.stride, is_max
                )
                result = _finish(total, divisors * load(widths, j), is_max, overflowed)
                store(target, j, result, room - j)


@cpu.helper
def _pool_down(
    x: Buffer, height: int, width: int, pitch: int, room: int, line: Buffer, is_max: int
) -> None:
    can_overrun = (height - 1) * pitch + width + LANES <= room
    if can_overrun and height == 3:  # the two usual heights go without an inner loop
        for j in range(0, width, LANES):
            total = combine(convert(load(x, j), line), load(x, pitch + j), is_max)
            store(line, j, combine(total, load(x, 2 * pitch + j), is_max))
    elif can_overrun and height == 2:
        for j in range(0, width, LANES):
            store(line, j, combine(convert(load(x, j), line), load(x, pitch + j), is_max))
    else:
        for j in range(0, width, LANES):
            total = convert(load(x, j, room - j), line)
            for i in range(1, height):
                total = combine(total, load(x, i * pitch + j, room - i * pitch - j), is_max)
            store(line, j, total)


@cpu.helper
def _pool_across(line: Buffer, width: int, stride: int, is_max: int) -> Vector:
    endless = 2**62  # a line has room to overrun
    total = load_every(line, 0, stride, endless)
    if width == 3:
        total = combine(total, load_every(line, 1, stride, endless), is_max)
        return combine(total, load_every(line, 2, stride, endless), is_max)
    for j in range(1, width):
        total = combine(total, load_every(line + j, 0, stride, endless), is_max)
    return total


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
