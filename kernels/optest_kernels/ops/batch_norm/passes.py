"""batch_norm's two passes over the data on the CPU: sums by channel, and a linear map by channel.

Both see x as d = x * shrink - centre. Constants come in tables, one row for each name.
Where each channel is a plane, the table has a column per channel. Where planes are too short
for vectors, as with channels last, x is cut into rows and the table has a column per element
of a row.
"""

import math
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
    prefetch,
    splat,
    store,
    sum_lanes,
    where,
)
from ...core.dtypes import Array
from .op import BatchNormPlan

SHRINK, CENTRE, SLOPE, OFFSET, GRAD_CENTRE, GAIN, TERMS = range(7)  # the rows of a table

_SHORTEST_PLANE = 2 * LANES  # below this, setting up a plane costs more than its vectors
_SHORTEST_ROW = 8 * LANES  # shorter rows are joined, to a whole number of vectors
_ROWS_AT_ONCE = 8  # summed in registers; more would evict each other from an 8-way cache
_ROWS_PER_LOAD = 4  # mapped with one load of the table, which is wider than the data
_AHEAD = 512  # elements: enough to cover the latency of memory
_PARTS = 32  # of a sum, for threads to share; fixed, so that results do not depend on them
_ROWS_PER_PART = 64  # at least, so that combining the parts costs little
_PARTIAL_SUMS = 2**19  # of each kind, at most: 16 MB in all

Sums = tuple[Vector, Vector, Vector, Vector]  # of d, d * d, grad and grad * d


class _Cut(NamedTuple):
    """x as runs of `width` elements, and the table's number of columns."""

    size: int
    width: int
    columns: int


@cpu.helper
def _add_terms(sums: Sums, d: Vector, grad: Buffer, i: int, count: int) -> Sums:
    total, squares, grads, products = sums
    if grad is not None:
        seed = convert(load(grad, i, count), np.float64)
        grads, products = grads + seed, fma(seed, d, products)
    return total + d, fma(d, d, squares), grads, products


@cpu.helper
def _sum_run(
    x: Buffer, grad: Buffer, i: int, stop: int, step: int, shrink: Vector, centre: Vector
) -> Sums:
    zero = splat(0, np.float64)
    sums, ahead = (zero, zero, zero, zero), _AHEAD + _ROWS_AT_ONCE * step
    while i + LANES <= stop:
        prefetch(x, i + ahead)  # the hardware cannot follow a walk down columns
        if grad is not None:
            prefetch(grad, i + ahead)
        d = fma(convert(load(x, i), np.float64), shrink, -centre)
        sums, i = _add_terms(sums, d, grad, i, LANES), i + step
    if i < stop:
        d = fma(convert(load(x, i, stop - i), np.float64), shrink, -centre)
        sums = _add_terms(sums, where(lane_numbers() < stop - i, d, 0), grad, i, stop - i)
    return sums


@cpu.kernel
def _sum_planes(
    start: int,
    stop: int,
    x: Buffer,
    grad: Buffer,
    cut: _Cut,
    shrinks: Buffer,
    centres: Buffer,
    parts: int,
    sums: Buffer,
) -> None:
    """A task is one channel of every `parts`-th sample. `sums` is (parts, kinds, channels)."""
    kinds = 2 if grad is None else 4
    for task in range(start, stop):
        part, channel = divmod(task, cut.columns)
        shrink, centre = splat(shrinks[channel], shrinks), splat(centres[channel], centres)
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
    shrinks: Buffer,
    centres: Buffer,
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
                shrink, centre = load(shrinks, column, count), load(centres, column, count)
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


@cpu.helper
def _plane_terms(t: Buffer, n: int) -> tuple[Vector, ...]:
    """One column of a table whose rows are `n` long, in every lane."""
    shrink, centre, slope = splat(t[0], t), splat(t[n], t), splat(t[2 * n], t)
    return shrink, centre, slope, splat(t[3 * n], t), splat(t[4 * n], t), splat(t[5 * n], t)


@cpu.helper
def _row_terms(t: Buffer, n: int) -> tuple[Vector, ...]:
    """LANES columns of such a table."""
    return load(t, 0), load(t, n), load(t, 2 * n), load(t, 3 * n), load(t, 4 * n), load(t, 5 * n)


@cpu.kernel
def _map_planes(
    start: int, stop: int, x: Buffer, grad: Buffer, cut: _Cut, table: Buffer, out: Buffer
) -> None:
    for plane in range(start, stop):
        terms = _plane_terms(table + plane % cut.columns, cut.columns)
        last = (plane + 1) * cut.width - LANES
        for i in range(plane * cut.width, last, LANES):
            _map_vector(x, grad, i, LANES, terms, out)
        _map_vector(x, grad, last, LANES, terms, out)  # overlapping beats a masked tail


@cpu.kernel
def _map_rows(
    start: int, stop: int, x: Buffer, grad: Buffer, cut: _Cut, table: Buffer, out: Buffer
) -> None:
    n, first = cut.columns, start * cut.columns
    while n % LANES == 0 and first + _ROWS_PER_LOAD * n <= min(stop * n, cut.size):
        for column in range(0, n, LANES):
            terms = _row_terms(table + column, n)
            for row in range(_ROWS_PER_LOAD):
                _map_vector(x, grad, first + row * n + column, LANES, terms, out)
        first += _ROWS_PER_LOAD * n
    for at in range(first, stop * n, n):
        width = min(n, cut.size - at)
        whole = width - width % LANES
        for column in range(0, whole, LANES):
            _map_vector(x, grad, at + column, LANES, _row_terms(table + column, n), out)
        if whole < width:
            _map_vector(x, grad, at + whole, width - whole, _row_terms(table + whole, n), out)


def _cut(plan: BatchNormPlan) -> _Cut:
    sample = plan.channels * plan.inner
    if _is_planar(plan):
        return _Cut(plan.outer * sample, plan.inner, plan.channels)
    width = sample if sample >= _SHORTEST_ROW else sample * LANES * math.ceil(LANES / sample)
    return _Cut(plan.outer * sample, width, width)


def _is_planar(plan: BatchNormPlan) -> bool:
    return plan.inner >= _SHORTEST_PLANE


def _spread(plan: BatchNormPlan, cut: _Cut, by_channel: Array) -> Array:
    """Values by column, from values by channel along the last axis."""
    if cut.columns == plan.channels:
        return by_channel
    return by_channel.take(np.arange(cut.columns) // plan.inner % plan.channels, axis=-1)


def channel_sums(
    plan: BatchNormPlan, x: Array, grad: Array | None, shrink: Array, centre: Array
) -> Array:
    """Each channel's sums of d and d * d, and given `grad`, of grad and grad * d, in float64."""
    kinds = 2 if grad is None else 4
    if not x.size:
        return np.zeros((kinds, plan.channels))
    cut = _cut(plan)
    frame = _spread(plan, cut, shrink), _spread(plan, cut, centre)
    if _is_planar(plan):
        kernel, parts = _sum_planes, min(plan.outer, math.ceil(_PARTS / plan.channels))
        tasks = parts * plan.channels
    else:
        wanted = min(_PARTS, x.size // (cut.width * _ROWS_PER_PART), _PARTIAL_SUMS // cut.width)
        kernel = _sum_rows
        tasks = parts = max(wanted, 1)
    partial = np.zeros((parts, kinds, cut.columns))
    kernel.run(tasks, x.size, x, grad, cut, *frame, parts, partial)
    sums = np.add.reduce(partial)
    if cut.columns == plan.channels:
        return sums
    return sums.reshape(kinds, -1, plan.channels, plan.inner).sum(axis=(1, 3))


def map_channels(
    plan: BatchNormPlan, x: Array, grad: Array | None, terms: Array, out: Array
) -> None:
    """out = d * slope + offset; given `grad`, (that + grad - grad_centre) * gain.

    `terms` is in the dtype that x is computed in, and has a spare row for loads to run into.
    """
    if x.size:
        cut, kernel = _cut(plan), _map_planes if _is_planar(plan) else _map_rows
        table, target = _spread(plan, cut, terms), cpu.streamed(out, x, run=cut.width)
        kernel.run(-(-x.size // cut.width), x.size, x, grad, cut, table, target)
