"""pool2d's backward kernels. An item is a band of the gradient.

An addition may run past the end of a row or a pixel, within the band: its extra lanes add zero.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    any_lane,
    convert,
    lane_numbers,
    load,
    max_lanes,
    maximum,
    splat,
    store,
    where,
)
from ...core.dtypes import Array, accumulator
from .cpu_bands import Banding, close_band, divide, open_band
from .cpu_windows import Images, images_of, load_every, reduce_window, window
from .op import Axis, PoolPlan


def unpool(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    _choose(plan)(grad_out, x, grad_x)


@functools.lru_cache(maxsize=256)
def _choose(plan: PoolPlan) -> Callable[[Array, Array, Array], None]:
    images, (result,) = images_of(plan), plan.outputs
    columns = images.columns
    banding, scratch = divide(images, result.dtype)
    dtype = scratch.dtype if scratch else accumulator(result.dtype)
    kernel: cpu.kernel[...]
    extra: tuple[Any, ...] = ()
    if images.channels > 1:
        per_channel = cpu.Scratch(images.channels, accumulator(result.dtype))
        kernel, extra = _by_channels, (per_channel, per_channel, cpu.Const(plan.is_max))
    elif plan.is_max:
        kernel = _max_by_columns if images.has_small_windows else _max_by_window
    else:
        margin = columns.window + columns.stride if images.has_small_windows else 0
        line = cpu.Scratch(columns.size + 2 * margin, dtype)
        kernel, extra = (
            _average_by_lines,
            (line, cpu.Scratch(2 * columns.out + LANES, dtype), margin),
        )

    def run(grad_out: Array, x: Array, grad_x: Array) -> None:
        arguments = (grad_out, x, grad_x, scratch or grad_x, images, banding, *extra)
        kernel.run(banding.bands, images.size + result.size, *arguments)

    return run


@cpu.helper
def _add(sums: Buffer, at: int, terms: Vector, size: int) -> None:
    store(sums, at, load(sums, at, size - at) + convert(terms, sums), size - at)


@cpu.kernel
def _by_channels(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    storage: Buffer,
    images: Images,
    banding: Banding,
    shares: Buffer,
    peaks: Buffer,
    is_max: int,
) -> None:
    rows, columns, channels, size, counts_padding = images
    pitch = columns.size * channels
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, height = window(rows, row, counts_padding)
            seeds = grad_out + (band.image * rows.out + row) * columns.out * channels
            for column in range(columns.out):
                left, right, width = window(columns, column, counts_padding)
                corner = (band.image * rows.size + top) * pitch + left * channels
                for c in range(0, channels, LANES):
                    seed = load(seeds, column * channels + c, channels - c)
                    store(shares, c, seed if is_max else seed / (float(height) * width))
                if is_max:
                    _find_peaks(
                        x + corner, bottom - top, right - left, images, size - corner, peaks
                    )
                for i in range(bottom - top):
                    for j in range(right - left):
                        at = corner + i * pitch + j * channels
                        is_inside = 0 <= at - band.start < band.size
                        for c in range(0, channels, LANES):
                            share = load(shares, c)
                            if is_max:  # the first to match takes it all, and leaves none
                                wins = _matches(load(x, at + c, size - at - c), load(peaks, c))
                                store(shares, c, where(wins, 0, share))
                                share = where(wins, share, 0)
                            if is_inside:
                                _add(sums, at + c - band.start, share, band.size)
        close_band(band, banding, sums, grad_x)


@cpu.helper
def _find_peaks(
    x: Buffer, height: int, width: int, images: Images, room: int, peaks: Buffer
) -> None:
    channels = images.channels
    for c in range(0, channels, LANES):
        store(peaks, c, splat(-math.inf, peaks))
    for i in range(height):
        for j in range(width):
            at = (i * images.columns.size + j) * channels
            for c in range(0, channels, LANES):
                store(peaks, c, maximum(load(x, at + c, room - at - c), load(peaks, c)))


@cpu.helper
def _matches(data: Vector, peak: Vector) -> Vector:
    return (data == peak) | (data != data)


@cpu.kernel
def _max_by_columns(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    storage: Buffer,
    images: Images,
    banding: Banding,
) -> None:
    rows, columns, _, size, _ = images
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, _ = window(rows, row, False)
            corner = (band.image * rows.size + top) * columns.size
            seeds = grad_out + (band.image * rows.out + row) * columns.out
            for column in range(0, columns.out, LANES):
                left = column * columns.stride - columns.before
                lefts = lane_numbers() * columns.stride + left
                peak, winner = splat(-math.inf, x), maximum(lefts, 0)
                for i in range(bottom - top):
                    for j in range(columns.window):
                        at = i * columns.size + j
                        data = load_every(x, corner + left + at, columns.stride, size)
                        is_data = (lefts + j >= 0) & (lefts + j < columns.size)
                        wins = is_data & ~(data <= peak) & (peak == peak)
                        peak, winner = where(wins, data, peak), where(wins, lefts + at, winner)
                for lane in range(min(LANES, columns.out - column)):
                    at = corner + winner[lane] - band.start
                    if 0 <= at < band.size:
                        sums[at] += seeds[column + lane]
        close_band(band, banding, sums, grad_x)


@cpu.kernel
def _max_by_window(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    storage: Buffer,
    images: Images,
    banding: Banding,
) -> None:
    rows, columns, _, size, _ = images
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, _ = window(rows, row, False)
            seeds = grad_out + (band.image * rows.out + row) * columns.out
            for column in range(columns.out):
                left, right, _ = window(columns, column, False)
                at = (band.image * rows.size + top) * columns.size + left
                at += _first_peak(x + at, bottom - top, right - left, columns.size, size - at)
                if 0 <= at - band.start < band.size:
                    sums[at - band.start] += seeds[column]
        close_band(band, banding, sums, grad_x)


@cpu.helper
def _first_peak(x: Buffer, height: int, width: int, pitch: int, room: int) -> int:
    peak = max_lanes(reduce_window(x, height, width, pitch, room, convert(-math.inf, x), True))
    for row in range(height):
        at, end = row * pitch, row * pitch + width
        while at + LANES <= end and not any_lane(_matches(load(x, at), splat(peak, x))):
            at += LANES
        for i in range(at, end):
            if x[i] == peak or x[i] != x[i]:
                return i
    return 0


@cpu.kernel
def _average_by_lines(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    storage: Buffer,
    images: Images,
    banding: Banding,
    padded_line: Buffer,
    per_window: Buffer,
    margin: int,
) -> None:
    """A row of windows is spread across one line, which is then added to each row it covers."""
    rows, columns, _, _, counts_padding = images
    line, shares, widths = padded_line + margin, per_window, per_window + columns.out + LANES
    for column in range(columns.out):
        widths[column] = window(columns, column, counts_padding)[2]
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, height = window(rows, row, counts_padding)
            seeds = grad_out + (band.image * rows.out + row) * columns.out
            for i in range(0, columns.out, LANES):
                seed = convert(load(seeds, i, columns.out - i), shares)
                store(shares, i, seed / (load(widths, i, columns.out - i) * height))
            _spread_across(shares, columns, line, margin)
            for i in range(top, bottom):
                at = (band.image * rows.size + i) * columns.size - band.start
                if 0 <= at < band.size:
                    for j in range(0, columns.size, LANES):
                        _add(sums, at + j, load(line, j), band.size)
        close_band(band, banding, sums, grad_x)


@cpu.helper
def _spread_across(shares: Buffer, columns: Axis, line: Buffer, margin: int) -> None:
    """Small windows need no clipping: the line has a margin on each side for their padding."""
    for i in range(-margin, columns.size + margin, LANES):
        store(line, i, splat(0, line))
    if margin:
        for j in range(-columns.before, columns.window - columns.before):
            for column in range(columns.out):
                line[column * columns.stride + j] += shares[column]
    else:
        for column in range(columns.out):
            left, right, _ = window(columns, column, False)
            for j in range(left, right):
                line[j] += shares[column]
    store(line, columns.size, splat(0, line))
