"""Exact sums and means of integers: the upper and lower 32 bits of the terms are summed apart."""

import numpy as np

from ...backends import cpu
from ...backends.cpu import Buffer, convert
from ...backends.cpu.walks import locate, walk_of
from ...core.dtypes import INT64, Array
from ...core.errors import UnsupportedError
from .op import MeanPlan

_TILE = 1024  # columns at a time: their two sums fill half of a 32 KiB L1 cache
_LOW_BITS = 2**32 - 1
_MOST_TERMS = 2**32 - 1  # beyond this a sum of 32-bit halves could pass 64 bits


def mean(plan: MeanPlan, x: Array, out: Array) -> None:
    if plan.count > _MOST_TERMS:
        raise UnsupportedError(
            f"a sum of integers takes fewer than 2**32 terms on the CPU; this one has {plan.count}"
        )
    kept, reduced, groups, width, terms = walk_of(x.shape, plan.axes)
    sums = cpu.Scratch(2 * _TILE, INT64)
    tiles = groups * -(-width // _TILE)
    _means.run(tiles, x.size, x, out, kept, reduced, width, terms, plan.divisor, sums)


@cpu.kernel
def _means(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    kept: Buffer,
    reduced: Buffer,
    width: int,
    count: int,
    divisor: int,
    sums: Buffer,
) -> None:
    highs, lows = sums, sums + _TILE
    for item in range(start, stop):
        group, tile = divmod(item, -(-width // _TILE))
        columns = min(_TILE, width - tile * _TILE)
        base = x + locate(kept, group)[0] + tile * _TILE
        for i in range(columns):
            highs[i] = lows[i] = 0
        term = 0
        while term < count:
            offset, length = locate(reduced, term)
            if width == 1:
                highs[0], lows[0] = _add_row(base + offset, length, highs[0], lows[0])
                term += length
            else:
                for i in range(columns):
                    highs[i], lows[i] = _add_row(base + offset + i, 1, highs[i], lows[i])
                term += 1
        for i in range(columns):
            out[group * width + tile * _TILE + i] = _quotient(highs[i], lows[i], divisor)


@cpu.helper
def _add_row(x: Buffer, length: int, high: int, low: int) -> tuple[int, int]:
    for i in range(length):
        term = convert(x[i], np.int64)
        high, low = high + (term >> 32), low + (term & _LOW_BITS)
    return high, low


@cpu.helper
def _quotient(high: int, low: int, count: int) -> int:
    """(high * 2**32 + low) / count, truncated, by long division; `low` is unsigned."""
    upper, carried = divmod(high + (low >> 32 & _LOW_BITS), count)
    rest = convert(carried << 32 | low & _LOW_BITS, np.uint64)
    lower, remainder = divmod(rest, convert(count, np.uint64))
    floor: int = (upper << 32) + convert(lower, np.int64)
    return floor + 1 if floor < 0 and remainder else floor
