"""pool2d's backward kernels for planes. An item is a band of the gradient, summed in `storage`.

An addition may run past the end of a row, within the band: its extra lanes add zero.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    WIDE,
    Buffer,
    Vector,
    convert,
    load,
    load_wide,
    read_ahead,
    splat_wide,
    store,
)
from ...core.dtypes import INT32, Array, DType, accumulator
from .cpu_bands import Banding, close_band, divide, open_band
from .cpu_windows import Images, images_of, window
from .cpu_winners import of_columns, of_plane
from .op import Axis, PoolPlan


def unpool(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    _choose(plan)(grad_out, x, grad_x)


@functools.lru_cache(maxsize=256)
def _choose(plan: PoolPlan) -> Callable[[Array, Array, Array], None]:
    images, result = images_of(plan), plan.outputs[0]
    banding, scratch = divide(images, result.dtype)
    dtype = scratch.dtype if scratch else accumulator(result.dtype)
    kernel, extra = (_for_maximum if plan.is_max else _for_average)(images, dtype)
    image = images.rows.size * images.columns.size

    def run(grad_out: Array, x: Array, grad_x: Array) -> None:
        target = cpu.streamed(grad_x, *((grad_out, x) if plan.is_max else (grad_out,)), run=image)
        arguments = (grad_out, x, target, scratch or grad_x, images, banding, *extra)
        kernel.run(banding.bands, images.size + result.size, *arguments)

    return run


def _for_maximum(images: Images, dtype: DType) -> tuple[cpu.kernel[...], tuple[Any, ...]]:
    """The kernel, and the arguments that it alone takes."""
    columns = images.columns
    if images.has_small_windows:
        return _max_by_columns, (cpu.Scratch(columns.out, INT32), cpu.Scratch(columns.out, dtype))
    return _max_by_window, ()


def _for_average(images: Images, dtype: DType) -> tuple[cpu.kernel[...], tuple[Any, ...]]:
    columns = images.columns
    margin = columns.window + columns.stride if images.has_small_windows else 0
    line = cpu.Scratch(columns.size + 2 * margin, dtype)
    return _average_by_lines, (line, cpu.Scratch(2 * columns.out + WIDE, dtype), margin)


@cpu.helper
def _add(sums: Buffer, at: int, terms: Vector, size: int) -> None:
    store(sums, at, load_wide(sums, at, size - at) + convert(terms, sums), size - at)


@cpu.helper
def _scatter(
    seeds: Buffer, winners: Buffer, shares: Buffer, count: int, sums: Buffer, origin: int, size: int
) -> None:
    """sums[origin + winners[i]] += seeds[i], where that lies in the band."""
    for i in range(0, count, LANES):  # 16-bit floats are slow to widen one by one
        store(shares, i, load(seeds, i, count - i))
    for i in range(count):
        at = origin + winners[i]
        if convert(at, np.uint64) < convert(size, np.uint64):
            sums[at] += shares[i]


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
    winners: Buffer,
    shares: Buffer,
) -> None:
    rows, columns, _, size, _ = images
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, _ = window(rows, row, False)
            corner = (band.image * rows.size + top) * columns.size
            for at in range(corner, corner + (bottom - top) * columns.size, WIDE):
                read_ahead(x, at)
            for column in range(0, columns.out, WIDE):
                store(
                    winners, column, of_columns(x, size, corner, bottom - top, columns, column)[1]
                )
            seeds = grad_out + (band.image * rows.out + row) * columns.out
            _scatter(seeds, winners, shares, columns.out, sums, corner - band.start, band.size)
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
                at += of_plane(x + at, bottom - top, right - left, columns.size, size - at)
                if 0 <= at - band.start < band.size:
                    sums[at - band.start] += seeds[column]
        close_band(band, banding, sums, grad_x)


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
    line, shares, widths = padded_line + margin, per_window, per_window + columns.out + WIDE
    for column in range(columns.out):
        widths[column] = window(columns, column, counts_padding)[2]
    for item in range(start, stop):
        band, sums = open_band(item, images, banding, storage)
        for row in range(band.first, band.last):
            top, bottom, height = window(rows, row, counts_padding)
            seeds = grad_out + (band.image * rows.out + row) * columns.out
            for i in range(0, columns.out, LANES):
                seed = convert(load(seeds, i, columns.out - i), shares)
                store(shares, i, seed / (load(widths, i) * height))
            _spread_across(shares, columns, line, margin)
            for i in range(top, bottom):
                at = (band.image * rows.size + i) * columns.size - band.start
                if 0 <= at < band.size:
                    for j in range(0, columns.size, WIDE):
                        _add(sums, at + j, load_wide(line, j), band.size)
        close_band(band, banding, sums, grad_x)


@cpu.helper
def _spread_across(shares: Buffer, columns: Axis, line: Buffer, margin: int) -> None:
    """Small windows need no clipping: the line has a margin on each side for their padding."""
    for i in range(-margin, columns.size + margin, WIDE):
        store(line, i, splat_wide(0, line))
    if margin:
        for j in range(-columns.before, columns.window - columns.before):
            for column in range(columns.out):
                line[column * columns.stride + j] += shares[column]
    else:
        for column in range(columns.out):
            left, right, _ = window(columns, column, False)
            for j in range(left, right):
                line[j] += shares[column]
    store(line, columns.size, splat_wide(0, line))
