"""Sums of floats along axes. A few terms are added in float32, and the rest of the way in float64.

A long sum is cut into blocks of a fixed size, whose sums are then added in the same way. That keeps
float64 data accurate, gives threads work, and makes the result independent of their number.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.dtypes import BOOL, FLOAT16, FLOAT64, Array, Shape
from .. import cpu
from . import (
    LANES,
    WIDE,
    Buffer,
    Vector,
    any_lane,
    convert,
    fabs,
    fma,
    gather,
    lane_numbers,
    lane_numbers_wide,
    load,
    load_wide,
    shuffle,
    splat,
    splat_wide,
    store,
    sum_lanes,
    where,
)
from .walks import locate, walk_of

SHRINK = 2.0**-64  # no array is long enough for terms scaled by this to overflow
_STREAMS = 4  # places read in turn: memory serves a few faster than one, or many
_PIECE = 8 * WIDE  # elements of each stream that are added in float32
_BLOCK_ELEMENTS = 2**17
_BLOCK_ROWS = 512  # at the least, so that the partial sums stay under 1% of the input
_TILE = 2048  # columns at a time: their sums fill half of a 32 KiB L1 cache
_LONGEST_MEDIUM_ROW = 128  # up to here, adding a row's lanes together costs as much as its loads
_ROWS_PER_SUM = 16  # that remain after joining, to repay taking the joined rows apart again


class _Sum(NamedTuple):
    size: int  # of the input
    groups: int
    width: int
    terms: int  # in each sum
    block: int  # terms in each partial sum


def sum_axes(x: Array, shape: Shape, axes: tuple[int, ...], out: Array, divisor: int = 1) -> None:
    """Write to `out` the sums of x, read as `shape`, along `axes`, each divided by `divisor`."""
    if x.size == 0:
        out.fill(0 if divisor else math.nan)
        return
    overflowed = np.zeros(1, BOOL)
    _sum(x, shape, axes, out, overflowed, 1.0, divisor)
    if overflowed[0] and x.dtype != FLOAT16:  # whose sums cannot overflow float32
        scaled = np.empty_like(out)  # the quotient may be finite although the sum was not
        _sum(x, shape, axes, scaled, overflowed, SHRINK, divisor * SHRINK)
        np.copyto(out, scaled, where=~np.isfinite(out))


def _sum(
    x: Array,
    shape: Shape,
    axes: tuple[int, ...],
    out: Array,
    overflowed: Array,
    scale: float,
    divisor: float,
) -> None:
    kept, reduced, groups, width, terms = walk_of(shape, axes)
    block = max(_BLOCK_ELEMENTS // width, _BLOCK_ROWS)
    blocks = -(-terms // block)
    target = out if blocks == 1 else np.empty((blocks, out.size), FLOAT64)
    sizes = _Sum(x.size, groups, width, terms, block)
    shared = (x, target, overflowed, sizes, scale, float(divisor if blocks == 1 else 1))
    if width > 1:
        items = blocks * groups * -(-width // _TILE)
        _across_rows.run(items, x.size, *shared, kept, reduced, cpu.Scratch(_TILE, FLOAT64))
    elif blocks == 1 and kept[0] == reduced[0] == 1:  # a plain matrix
        _for_rows_of(terms).run(groups, x.size, *shared)
    else:
        _along_runs.run(target.size, x.size, *shared, kept, reduced)
    if blocks > 1:
        _sum(target, target.shape, (0,), out, overflowed, 1.0, divisor)


def _for_rows_of(terms: int) -> cpu.kernel[...]:
    if terms <= LANES:
        return _along_short_rows
    return _along_medium_rows if terms <= _LONGEST_MEDIUM_ROW else _along_rows


@cpu.kernel
def _along_runs(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    sizes: _Sum,
    scale: float,
    divisor: float,
    kept: Buffer,
    reduced: Buffer,
) -> None:
    """The innermost axis is reduced. An item is one block of one sum."""
    block, group = divmod(start, sizes.groups)
    for item in range(start, stop):
        base = locate(kept, group)[0]
        term, last = block * sizes.block, min((block + 1) * sizes.block, sizes.terms)
        total = 0.0
        while term < last:
            offset, length = locate(reduced, term)
            length = min(length, last - term)
            term += length
            total += _sum_row(x + base + offset, length, sizes.size - base - offset, scale)
        if not fabs(total) < math.inf:
            overflowed[0] = True
        out[item] = total / divisor
        group += 1
        if group == sizes.groups:
            block, group = block + 1, 0


@cpu.helper
def _sum_row(x: Buffer, length: int, room: int, scale: float) -> float:
    total, part = 0.0, length // (_STREAMS * _PIECE) * _PIECE
    for start in range(0, part, _PIECE):
        piece = splat_wide(0, x)
        for i in range(start, start + _PIECE, WIDE):
            for stream in range(_STREAMS):
                piece = fma(load_wide(x, stream * part + i), scale, piece)
        total += sum_lanes(piece)
    if length > _STREAMS * part:
        piece = splat_wide(0, x)
        for i in range(_STREAMS * part, length, WIDE):
            terms = load_wide(x, i, room - i)
            if length - i < WIDE:
                terms = where(lane_numbers_wide() < length - i, terms, 0)
            piece = fma(terms, scale, piece)
        total += sum_lanes(piece)
    return total


@cpu.kernel
def _along_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    sizes: _Sum,
    scale: float,
    divisor: float,
) -> None:
    """An item is a row. They are taken from a few places in turn."""
    apart = -(-(stop - start) // _STREAMS)
    for first in range(start, start + apart):
        row = first
        while row < stop:
            at = row * sizes.terms
            total = _sum_row(x + at, sizes.terms, sizes.size - at, scale)
            if not fabs(total) < math.inf:
                overflowed[0] = True
            out[row] = convert(total / divisor, x)
            row += apart


@cpu.kernel
def _along_medium_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    sizes: _Sum,
    scale: float,
    divisor: float,
) -> None:
    """Eight rows at a time, whose lanes are then added together in one tree."""
    for row in range(start, stop, LANES):
        low = _sum_four_rows(x, row, stop - 1, sizes.terms, scale)
        high = _sum_four_rows(x, row + 4, stop - 1, sizes.terms, scale)
        total = shuffle(low, high, (0, 1, 2, 3, 8, 9, 10, 11))
        total += shuffle(low, high, (4, 5, 6, 7, 12, 13, 14, 15))
        if any_lane(~(fabs(total) < math.inf)):
            overflowed[0] = True
        store(out, row, total / divisor, stop - row)


@cpu.helper
def _sum_four_rows(x: Buffer, row: int, last_row: int, terms: int, scale: float) -> Vector:
    """Lanes i and i + 4 hold the halves of row + i's sum. The last row stands in for later ones."""
    p, q = x + min(row, last_row) * terms, x + min(row + 1, last_row) * terms
    r, s = x + min(row + 2, last_row) * terms, x + min(row + 3, last_row) * terms
    # The last vector ends with the row, and leaves out what it shares with the one before.
    end = terms - LANES
    is_new = lane_numbers() >= -terms % LANES
    a, b = where(is_new, load(p, end), 0) * scale, where(is_new, load(q, end), 0) * scale
    c, d = where(is_new, load(r, end), 0) * scale, where(is_new, load(s, end), 0) * scale
    for i in range(0, end, LANES):
        a, b = fma(load(p, i), scale, a), fma(load(q, i), scale, b)
        c, d = fma(load(r, i), scale, c), fma(load(s, i), scale, d)
    return _add_neighbours(_add_neighbours(a, b), _add_neighbours(c, d))


@cpu.helper
def _add_neighbours(a: Vector, b: Vector) -> Vector:
    return shuffle(a, b, (0, 2, 8, 10, 4, 6, 12, 14)) + shuffle(a, b, (1, 3, 9, 11, 5, 7, 13, 15))


@cpu.kernel
def _along_short_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    sizes: _Sum,
    scale: float,
    divisor: float,
) -> None:
    """Each lane takes a row, since a row would not fill the lanes."""
    for row in range(start, stop, LANES):
        starts = where(lane_numbers() < stop - row, lane_numbers() * sizes.terms, 0)
        total = splat(0, x)
        for term in range(row * sizes.terms, (row + 1) * sizes.terms):
            total = fma(gather(x + term, starts), scale, total)
        if any_lane(~(fabs(total) < math.inf)):
            overflowed[0] = True
        store(out, row, total / divisor, stop - row)


@cpu.kernel
def _across_rows(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    overflowed: Buffer,
    sizes: _Sum,
    scale: float,
    divisor: float,
    kept: Buffer,
    reduced: Buffer,
    sums: Buffer,
) -> None:
    """The innermost axis is kept. An item is one block of rows, and one tile of their columns."""
    tiles = -(-sizes.width // _TILE)
    # Neighbouring rows are joined into one that fills the tile.
    joined = max(min(_TILE // sizes.width, reduced[1] // _ROWS_PER_SUM), 1)
    for item in range(start, stop):
        line, tile = divmod(item, tiles)
        block, group = divmod(line, sizes.groups)
        width = min(_TILE, sizes.width - tile * _TILE)
        span, pitch = joined * width, joined * sizes.width
        for i in range(0, span, WIDE):
            store(sums, i, splat_wide(0, sums))
        row, last = block * sizes.block, min((block + 1) * sizes.block, sizes.terms)
        while row < last:
            offset, rows = locate(reduced, row)
            rows = min(rows, last - row)
            row += rows
            at = locate(kept, group)[0] + tile * _TILE + offset
            end = at + (rows - 1) * sizes.width + width
            for top in range(at, end, _STREAMS * pitch):
                bottom = min(top + _STREAMS * pitch, end)
                for i in range(0, span, WIDE):  # lanes past the span go unused
                    piece, at = splat_wide(0, x), top + i
                    while at < bottom:
                        terms = load_wide(x, at, sizes.size - at)
                        if end - at < WIDE:
                            terms = where(lane_numbers_wide() < end - at, terms, 0)
                        piece, at = fma(terms, scale, piece), at + pitch
                    store(sums, i, load_wide(sums, i) + convert(piece, sums))
        for i in range(0, width, LANES):
            total = splat(0, sums)
            for at in range(i, span, width):
                total += load(sums, at)
            if any_lane(~(fabs(total) < math.inf) & (lane_numbers() < width - i)):
                overflowed[0] = True
            store(out, line * sizes.width + tile * _TILE + i, total / divisor, width - i)
