"""pool2d on CUDA."""

import functools
from typing import Any

from ...backends.cuda import geometry
from ...backends.cuda.geometry import DIVISOR, divisor
from ...backends.cuda.launch import Source, Struct, empty
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, INT64, Array
from .op import Axis, PoolPlan

_SOURCE = Source(__file__, "pool2d.cu")
_SMALL_MAX, _SMALL_AVERAGE, _GRADIENT = (
    _SOURCE.kernel(name, geometry.with_widths(FLOATS))
    for name in ("small_max", "small_average", "gradient")
)
_LARGE_MAX = _SOURCE.kernel("large_max", FLOATS)
_LARGE_AVERAGE = _SOURCE.kernel("large_average", FLOATS)

_AXIS = Struct(
    size=DIVISOR,
    out=DIVISOR,
    stride=DIVISOR,
    window=INT64,
    before=INT64,
    counted_begin=INT64,
    counted_end=INT64,
)
_POOLING = Struct(rows=_AXIS, columns=_AXIS, channel_packs=DIVISOR, packs=INT64)

# The most taps that one thread takes. With channels last a warp's loads stay coalesced, and the
# limit is the error of a serial float sum; in NCHW wide windows scatter them.
_SMALL_TAPS = {True: 256, False: 36}


def _channels(plan: PoolPlan) -> int:
    return plan.channels if plan.channels_last else 1


def _taps(plan: PoolPlan) -> int:
    """No window holds more inputs."""
    rows, columns = (
        min(axis.window or geometry.ceil_div(axis.size, axis.out) + 1, axis.size)
        for axis in (plan.rows, plan.columns)
    )
    return rows * columns


def _axis(axis: Axis, counts_padding: bool) -> Any:
    return _AXIS(
        size=divisor(axis.size),
        out=divisor(axis.out),
        stride=divisor(axis.stride or 1),
        window=axis.window,
        before=axis.before,
        counted_begin=-axis.before * counts_padding,
        counted_end=axis.size + axis.after * counts_padding,
    )


@functools.lru_cache(geometry.CACHED_SHAPES)
def _pooling(plan: PoolPlan, written: int, width: int) -> Any:
    return _POOLING(
        rows=_axis(plan.rows, plan.counts_padding),
        columns=_axis(plan.columns, plan.counts_padding),
        channel_packs=divisor(_channels(plan) // width),
        packs=written // width,
    )


def _launch_packs(kernel: Any, plan: PoolPlan, source: Array, *rest: Array | None) -> None:
    """A thread for each pack of the last argument."""
    target: Array = rest[-1]
    width = geometry.pack_width(_channels(plan), source, target)
    shape = geometry.thread_each(target.size // width)
    kernel[source.dtype, width](*shape, source, *rest, _pooling(plan, target.size, width))


def _launch_teams(kernel: Any, plan: PoolPlan, x: Array, *targets: Array | None) -> None:
    """A team for each output."""
    count = plan.outputs[0].size
    blocks, block, _ = geometry.teams(count, _taps(plan), contiguous=_channels(plan) == 1)
    kernel[x.dtype](blocks, block, x, *targets, _pooling(plan, count, 1))


@cuda_kernel("pool2d")
def forward(plan: PoolPlan, x: Array, out: Array) -> None:
    if _taps(plan) <= _SMALL_TAPS[_channels(plan) > 1]:
        _launch_packs(_SMALL_MAX if plan.is_max else _SMALL_AVERAGE, plan, x, out)
    elif plan.is_max:
        _launch_teams(_LARGE_MAX, plan, x, out, None)
    else:
        _launch_teams(_LARGE_AVERAGE, plan, x, out)


@cuda_kernel("pool2d", backward=True)
def backward(plan: PoolPlan, dy: Array, x: Array, dx: Array) -> None:
    winners = None
    if plan.is_max:
        winners = empty(x, dy.shape, INT64)
        _launch_teams(_LARGE_MAX, plan, x, None, winners)
    _launch_packs(_GRADIENT, plan, dy, winners, dx)
