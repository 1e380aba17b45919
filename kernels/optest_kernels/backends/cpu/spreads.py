"""The reverse of a sum along axes: each element of a result goes to all the places it came from."""

import functools

from ...core.dtypes import Array, Shape
from .. import cpu
from ..reductions import Run, other_axes, runs_of
from . import WIDE, Buffer, convert, load_wide, splat_wide, store
from .walks import locate, table


def spread_axes(x: Array, shape: Shape, axes: tuple[int, ...], out: Array, divisor: int) -> None:
    """Fill `out`, read as `shape`, with x / divisor repeated along `axes`."""
    outer, width, step = _broadcast(shape, axes)
    target = cpu.streamed(out, x, run=width)
    _spread.run(out.size, out.size, x, target, outer, width, step, x.size, divisor)


@functools.lru_cache(maxsize=256)
def _broadcast(shape: Shape, axes: tuple[int, ...]) -> tuple[Array, int, int]:
    """The output's runs with the strides of x: a table of the outer ones, and the innermost."""
    kept = runs_of(shape, other_axes(shape, axes))
    runs, stride = [], 1
    for run in sorted(kept + runs_of(shape, axes), key=lambda run: run.stride):
        runs.append(Run(run.size, stride if run in kept else 0))
        stride *= run.size if run in kept else 1
    innermost, *outer = runs or [Run(1, 0)]
    return table(outer[::-1]), *innermost


@cpu.kernel
def _spread(
    start: int,
    stop: int,
    x: Buffer,
    out: Buffer,
    outer: Buffer,
    width: int,
    step: int,
    size: int,
    divisor: int,
) -> None:
    row, column = divmod(start, width)
    offset, rows, factor = 0, 0, convert(1 / divisor, x)
    while start < stop:
        if rows == 0:
            offset, rows = locate(outer, row)
        end = min(start + width - column, stop)
        shares = splat_wide(x[offset] * factor, x)
        for i in range(start, end, WIDE):
            if step:
                at = offset + column + i - start
                shares = load_wide(x, at, size - at) * factor
            store(out, i, shares, stop - i)  # it may run on into the next row, written afterwards
        start, column, row, rows, offset = end, 0, row + 1, rows - 1, offset + outer[2]
