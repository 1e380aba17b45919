"""batch_norm's two passes over the data on the CPU: sums by channel, and a linear map by channel.

Both see x as d = x * shrink - centre. Constants come as a table with one row for each name.
Where each channel is a plane, the table has a column per channel. Where planes are too short
for vectors, as with channels last, x is cut into rows and the table has a column per element
of a row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    convert,
    fma,
    lane_numbers,
    load,
    splat,
    store,
    sum_lanes,
    where,
)
from ...core.dtypes import FLOAT64, Array, DType, accumulator
from .op import BatchNormPlan

SHRINK, CENTRE, SLOPE, OFFSET, GRAD_CENTRE, GAIN, _TERMS = range(7)  # the rows of a table

_SHORTEST_PLANE = 2 * LANES
_SHORTEST_ROW = 8 * LANES
_ROWS_AT_ONCE = 8  # summed in registers; more would evict each other from an 8-way cache
_PARTS = 32  # of a sum, for threads to share; fixed, so that results do not depend on them
_ROWS_PER_PART = 64  # at least, so that combining the parts costs little

Sums = tuple[Vector, Vector, Vector, Vector]  # of d, d * d, grad and grad * d


class _Cut(NamedTuple):
    """x as runs of `width` elements, and the table's number of columns."""

    size: int
    width: int
    columns: int


@cpu.helper
def _sum_run(
    x: Buffer, grad: Buffer, start: int, stop: int, step: int, shrink: Vector, centre: Vector
) -> Sums:
    total = squares = grads = products = splat(0, np.float64)
    for i in range(start, stop, step):
        d = fma(convert(load(x, i, stop - i), np.float64), shrink, -centre)
        if stop - i < LANES:
            d = where(lane_numbers() < stop - i, d, 0)
        total, squares = total + d, fma(d, d, squares)
        if grad is not None:
            seed = convert(load(grad, i, stop - i), np.float64)
            grads, products = grads + seed, fma(seed, d, products)
    return total, squares, grads, products


@cpu.kernel
def _sum_planes(
    start: int,
    stop: int,
    x: Buffer,
    grad: Buffer,
    cut: _Cut,
    table: Buffer,
    parts: int,
    sums: Buffer,
) -> None:
    """A task is one channel of every `parts`-th sample. `sums` is (parts, kinds, channels)."""
    kinds = 2 if grad is None else 4
    for task in range(start, stop):
        part, channel = divmod(task, cut.columns)
        shrink = splat(table[SHRINK * cut.columns + channel], table)
        centre = splat(table[CENTRE * cut.columns + channel], table)
        a = b = c = d = splat(0, np.float64)
        for at in range(task * cut.width, cut.size, parts * cut.columns * cut.width):
            plane = _sum_run(x, grad, at, at + cut.width, LANES, shrink, centre)
            a, b, c, d = a + plane[0], b + plane[1], c + plane[2], d + plane[3]
        for kind in range(kinds):
            sums[(part * kinds + kind) * cut.columns + channel] = sum_lanes((a, b, c, d)[kind])


@cpu.kernel
def _sum_rows(
    start: int,
    stop: int,
    x: Buffer,
    grad: Buffer,
    cut: _Cut,
    table: Buffer,
    parts: int,
    sums: Buffer,
) -> None:
    """A task is one run of rows. `sums` is (parts, kinds, columns), and starts as zeros."""
    kinds = 2 if grad is None else 4
    tile = _ROWS_AT_ONCE * cut.width
    span = -(-cut.size // (parts * tile)) * tile
    for part in range(start, stop):
        for at in range(part * span, min((part + 1) * span, cut.size), tile):
            end = min(at + tile, cut.size)
            for column in range(0, cut.width, LANES):
                count = cut.width - column
                shrink = load(table, SHRINK * cut.width + column, count)
                centre = load(table, CENTRE * cut.width + column, count)
                found = _sum_run(x, grad, at + column, end, cut.width, shrink, centre)
                for kind in range(kinds):
                    slot = (part * kinds + kind) * cut.width + column
                    store(sums, slot, load(sums, slot, count) + found[kind], count)


@cpu.helper
def _map_vector(
    x: Buffer, grad: Buffer, i: int, count: int, terms: tuple[Vector, ...], out: Buffer
) -> None:
    d = fma(load(x, i, count), terms[SHRINK], -terms[CENTRE])
    result = fma(d, terms[SLOPE], terms[OFFSET])
    if grad is not None:
        result = (load(grad, i, count) - terms[GRAD_CENTRE] + result) * terms[GAIN]
    store(out, i, result, count)


@cpu.kernel
def _map_planes(
    start: int, stop: int, x: Buffer, grad: Buffer, cut: _Cut, table: Buffer, out: Buffer
) -> None:
    n = cut.columns
    for plane in range(start, stop):
        t = table + plane % n
        terms = (
            splat(t[0], t),
            splat(t[n], t),
            splat(t[2 * n], t),
            splat(t[3 * n], t),
            splat(t[4 * n], t),
            splat(t[5 * n], t),
        )
        last = (plane + 1) * cut.width - LANES
        for i in range(plane * cut.width, last, LANES):
            _map_vector(x, grad, i, LANES, terms, out)
        _map_vector(x, grad, last, LANES, terms, out)  # overlapping beats a masked tail


@cpu.kernel
def _map_rows(
    start: int, stop: int, x: Buffer, grad: Buffer, cut: _Cut, table: Buffer, out: Buffer
) -> None:
    n = cut.columns
    for at in range(start * n, stop * n, n):
        width = min(n, cut.size - at)
        for column in range(0, width, LANES):
            t = table + column
            terms = (
                load(t, 0),
                load(t, n),
                load(t, 2 * n),
                load(t, 3 * n),
                load(t, 4 * n),
                load(t, 5 * n),
            )
            _map_vector(x, grad, at + column, width - column, terms, out)


def _cut(plan: BatchNormPlan) -> _Cut:
    sample = plan.channels * plan.inner
    if _is_planar(plan):
        return _Cut(plan.outer * sample, plan.inner, plan.channels)
    width = sample if sample >= _SHORTEST_ROW else sample * LANES * math.ceil(LANES / sample)
    return _Cut(plan.outer * sample, width, width)


def _is_planar(plan: BatchNormPlan) -> bool:
    return plan.inner >= _SHORTEST_PLANE


def _table(plan: BatchNormPlan, cut: _Cut, rows: Sequence[Array], dtype: DType) -> Array:
    """Spread one value per channel over the columns. Spare rows take the overrun of loads."""
    spread = 1 if _is_planar(plan) else plan.inner
    table = np.zeros((_TERMS + 1, cut.columns), dtype).reshape(
        _TERMS + 1, -1, plan.channels, spread
    )
    for target, row in zip(table.swapaxes(2, 3), rows, strict=False):
        target[...] = row
    return table


def channel_sums(
    plan: BatchNormPlan, x: Array, grad: Array | None, shrink: Array, centre: Array
) -> Array:
    """Each channel's sums of d and d * d, and given `grad`, of grad and grad * d, in float64."""
    kinds = 2 if grad is None else 4
    if not x.size:
        return np.zeros((kinds, plan.channels))
    cut = _cut(plan)
    table = _table(plan, cut, (shrink, centre), FLOAT64)
    if _is_planar(plan):
        parts = min(plan.outer, math.ceil(_PARTS / plan.channels))
        sums = np.empty((parts, kinds, 1, plan.channels, 1))
        _sum_planes.run(parts * plan.channels, x.size, x, grad, cut, table, parts, sums)
    else:
        parts = min(_PARTS, math.ceil(cut.size / (cut.width * _ROWS_PER_PART)))
        sums = np.zeros((parts, kinds, *table.shape[1:]))
        _sum_rows.run(parts, x.size, x, grad, cut, table, parts, sums)
    return sums.sum(axis=(0, 2, 4))


def map_channels(
    plan: BatchNormPlan, x: Array, grad: Array | None, terms: Sequence[Array], out: Array
) -> None:
    """out = d * slope + offset; given `grad`, (that + grad - grad_centre) * gain."""
    if not x.size:
        return
    cut = _cut(plan)
    table = _table(plan, cut, terms, accumulator(x.dtype))
    kernel = _map_planes if _is_planar(plan) else _map_rows
    kernel.run(-(-cut.size // cut.width), x.size, x, grad, cut, table, out)
