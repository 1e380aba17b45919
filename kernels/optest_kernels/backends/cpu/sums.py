"""Sums of floats along axes. They are float64, so narrower data cannot stall or overflow them.

A long sum is cut into blocks of a fixed size, whose sums are then added in the same way. That keeps
float64 data accurate, gives threads work, and makes the result independent of their number.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.dtypes import FLOAT64, Array, Shape
from .. import cpu
from . import LANES, Buffer, Vector, convert, fma, load, splat, store, sum_lanes
from .walks import locate, walk_of

_BLOCK_ELEMENTS = 2**15  # of a contiguous sum: 1,024 additions in each of its 32 lanes
_BLOCK_ROWS = 512  # of a sum across rows; the partial sums are then under 1% of the input
_TILE = 2048  # columns at a time: their sums fill half of a 32 KiB L1 cache
_ROWS_AT_ONCE = 4  # added in a register; more streams than this defeat the prefetcher
_NARROW = 64  # rows shorter than this are joined into longer ones
SHRINK = 2.0**-64  # no array is long enough for terms scaled by this to overflow


class _Sizes(NamedTuple):
    groups: int
    width: int
    terms: int  # in each sum
    block: int  # terms in each partial sum
    joined: int  # rows that are added as one


def sum_axes(x: Array, shape: Shape, axes: tuple[int, ...], out: Array, divisor: int = 1) -> None:
    """Write to `out` the sums of x, read as `shape`, along `axes`, each divided by `divisor`."""
    if x.size == 0:
        out.fill(0 if divisor else math.nan)
        return
    _sum(x, shape, axes, out, 1.0, divisor)
    if x.dtype == FLOAT64 and not (math.isfinite(out.min()) and math.isfinite(out.max())):
        scaled = np.empty_like(out)  # a sum may have overflowed although its quotient does not
        _sum(x, shape, axes, scaled, SHRINK, divisor * SHRINK)
        np.copyto(out, scaled, where=~np.isfinite(out))


def _sum(
    x: Array, shape: Shape, axes: tuple[int, ...], out: Array, scale: float, divisor: float
) -> None:
    kept, reduced, groups, width, terms = walk_of(shape, axes)
    is_narrow = width < _NARROW and terms >= _BLOCK_ROWS
    joined = LANES * -(-_NARROW // (LANES * width)) if is_narrow else 1
    block = _BLOCK_ELEMENTS if width == 1 else _BLOCK_ROWS * joined
    blocks = -(-terms // block)
    target = out if blocks == 1 else np.empty((blocks, out.size), FLOAT64)
    sizes = _Sizes(groups, width, terms, block, joined)
    arguments = (x, target, kept, reduced, sizes, scale, float(divisor if blocks == 1 else 1))
    if width == 1:
        _along_rows.run(target.size, x.size, *arguments)
    else:
        items = blocks * groups * -(-width // _TILE)
        _across_rows.run(items, x.size, *arguments, cpu.Scratch(_TILE, FLOAT64))
    if blocks > 1:
        _sum(target, target.shape, (0,), out, 1.0, divisor)


@cpu.helper
def _add(total: Vector, terms: Vector, scale: float) -> Vector:
    return fma(convert(terms, np.float64), scale, total)


@cpu.kernel
def _along_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    kept: Buffer,
    reduced: Buffer,
    sizes: _Sizes,
    scale: float,
    divisor: float,
) -> None:
    """The innermost axis is reduced. An item is one block of one sum."""
    block, group = divmod(start, sizes.groups)
    for item in range(start, stop):
        base = x + locate(kept, group)[0]
        term, end = block * sizes.block, min((block + 1) * sizes.block, sizes.terms)
        total = 0.0
        while term < end:
            offset, length = locate(reduced, term)
            length = min(length, end - term)
            total += _sum_row(base + offset, length, scale)
            term += length
        out[item] = total / divisor
        group += 1
        if group == sizes.groups:
            block, group = block + 1, 0


@cpu.helper
def _sum_row(x: Buffer, length: int, scale: float) -> float:
    total, i = 0.0, 0
    if length >= LANES:
        a = b = c = d = splat(0, np.float64)  # four chains hide the latency of an addition
        while i + 4 * LANES <= length:
            a = _add(a, load(x, i), scale)
            b = _add(b, load(x, i + LANES), scale)
            c = _add(c, load(x, i + 2 * LANES), scale)
            d = _add(d, load(x, i + 3 * LANES), scale)
            i += 4 * LANES
        while i + LANES <= length:
            a = _add(a, load(x, i), scale)
            i += LANES
        total = sum_lanes((a + b) + (c + d))
    for j in range(i, length):
        total += x[j] * scale
    return total


@cpu.kernel
def _across_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    kept: Buffer,
    reduced: Buffer,
    sizes: _Sizes,
    scale: float,
    divisor: float,
    sums: Buffer,
) -> None:
    """The innermost axis is kept. An item is one block of rows, and one tile of their columns."""
    tiles, pitch = -(-sizes.width // _TILE), sizes.joined * sizes.width
    for item in range(start, stop):
        line, tile = divmod(item, tiles)
        block, group = divmod(line, sizes.groups)
        width = min(_TILE, sizes.width - tile * _TILE)
        span = sizes.joined * width
        base = x + locate(kept, group)[0] + tile * _TILE
        for i in range(0, span, LANES):
            store(sums, i, splat(0, sums))
        row, end = block * sizes.block, min((block + 1) * sizes.block, sizes.terms)
        while row < end:
            offset, rows = locate(reduced, row)
            rows = min(rows, end - row)
            _add_rows(sums, base + offset, (rows - 1) * sizes.width + width, span, pitch, scale)
            row += rows
        for i in range(span - 1, width - 1, -1):  # take joined rows apart again
            sums[i - width] += sums[i]
        target = out + line * sizes.width + tile * _TILE
        for i in range(0, width, LANES):
            store(target, i, load(sums, i) / divisor, width - i)


@cpu.helper
def _add_rows(sums: Buffer, x: Buffer, end: int, width: int, pitch: int, scale: float) -> None:
    """Add the rows that start every `pitch` elements up to `end`, which may cut the last short."""
    row = 0
    while row + (_ROWS_AT_ONCE - 1) * pitch + width <= end:
        for i in range(0, width, LANES):
            total = load(sums, i)
            for step in range(_ROWS_AT_ONCE):
                at = row + step * pitch + i
                total = _add(total, load(x, at, end - at), scale)  # lanes past `width` go unused
            store(sums, i, total)
        row += _ROWS_AT_ONCE * pitch
    while row < end:
        for i in range(0, width, LANES):
            store(sums, i, _add(load(sums, i), load(x, row + i, end - row - i), scale))
        row += pitch
