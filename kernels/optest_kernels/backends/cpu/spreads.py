"""The reverse of a sum along axes: each element of a result goes to all the places it came from."""

import functools

from ...core.dtypes import Array, Shape
from .. import cpu
from ..reductions import Run, other_axes, runs_of
from . import LANES, Buffer, convert, load, splat, store
from .walks import locate, table


def spread_axes(x: Array, shape: Shape, axes: tuple[int, ...], out: Array, divisor: int) -> None:
    """Fill `out`, read as `shape`, with x / divisor repeated along `axes`."""
    _spread.run(out.size, out.size, x, cpu.streamed(out, x), *_broadcast(shape, axes), divisor)


@functools.lru_cache(maxsize=256)
def _broadcast(shape: Shape, axes: tuple[int, ...]) -> tuple[Array, bool]:
    """The output's runs with the strides of x, and whether x advances along the innermost."""
    kept = runs_of(shape, other_axes(shape, axes))
    runs, stride = [], 1
    for run in sorted(kept + runs_of(shape, axes), key=lambda run: run.stride):
        runs.append(Run(run.size, stride if run in kept else 0))
        stride *= run.size if run in kept else 1
    return table(runs[::-1]), bool(kept) and kept[-1].stride == 1


@cpu.kernel
def _spread(
    start: int, stop: int, x: Buffer, out: Buffer, runs: Buffer, advances: bool, divisor: int
) -> None:
    while start < stop:
        offset, length = locate(runs, start)
        end = min(start + length, stop)
        # A store may run on into the next row, which is written afterwards.
        if advances:
            for i in range(start, end, LANES):
                store(out, i, load(x, offset + i - start, end - i) / divisor, stop - i)
        else:
            share = splat(x[offset] / convert(divisor, x), x)
            for i in range(start, end, LANES):
                store(out, i, share, stop - i)
        start = end
