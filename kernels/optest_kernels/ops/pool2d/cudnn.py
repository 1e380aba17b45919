"""pool2d on cuDNN."""

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes

from ...backends import cudnn
from ...backends.cuda.geometry import CACHED_SHAPES, DIVISOR, divisor, thread_each
from ...backends.cuda.launch import Source, Struct, empty
from ...backends.cudnn import ONE, ZERO, cudnn_kernel
from ...backends.cudnn.api import Constant
from ...core.dtypes import FLOAT64, FLOATS, INT64, Array
from ...core.errors import UnsupportedError
from .op import PoolPlan

_SOURCE = Source(__file__, "cudnn_maxima.cu")
_MEND_MAXIMA = _SOURCE.kernel("mend_maxima", FLOATS)
_MEND_GRADIENT = _SOURCE.kernel("mend_gradient", FLOATS)
_AXIS = Struct(out=DIVISOR, stride=DIVISOR, size=INT64, window=INT64, before=INT64)
_WINDOWS = Struct(rows=_AXIS, columns=_AXIS, inner=DIVISOR, count=INT64, lowest=FLOAT64)
_BLEND = {"alpha": ONE, "beta": ZERO}
# With more outputs than this and a large window, cuDNN 9.2 is reported to give wrong maxima
# (github.com/FluxML/NNlib.jl/issues/508).
_MOST_MAXIMA = 2**23


class Described(NamedTuple):
    pooling: cudnn.Pooling
    x: cudnn.Tensor
    y: cudnn.Tensor


@lru_cache(CACHED_SHAPES)
def describe(plan: PoolPlan) -> Described:
    rows, columns = plan.rows, plan.columns
    if plan.adaptive:
        raise UnsupportedError("pool2d: cuDNN's windows have one size; these adaptive ones do not")
    if plan.counts_padding and (rows.overhang or columns.overhang):
        raise UnsupportedError("pool2d: cuDNN would count ceil_mode's overhang in an average")
    x_shape = (plan.batch, plan.channels, rows.size, columns.size)
    y_shape = (plan.batch, plan.channels, rows.out, columns.out)
    x, y = (cudnn.Tensor(s, plan.outputs[0].dtype, plan.channels_last) for s in (x_shape, y_shape))
    # cuDNN pads both ends alike. That gives the same windows wherever it gives as many.
    if any((a.size + 2 * a.before - a.window) // a.stride + 1 != a.out for a in (rows, columns)):
        raise UnsupportedError(
            "pool2d: cuDNN has neither ceil_mode nor uneven padding, and here they change the"
            " number of windows"
        )
    window, strides = (rows.window, columns.window), (rows.stride, columns.stride)
    return Described(
        cudnn.Pooling(_mode(plan), window, (rows.before, columns.before), strides), x, y
    )


def _mode(plan: PoolPlan) -> int:
    if plan.is_max:
        return Constant.POOLING_MAX_DETERMINISTIC
    if plan.counts_padding:
        return Constant.POOLING_AVERAGE_COUNT_INCLUDE_PADDING
    return Constant.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING


@lru_cache(CACHED_SHAPES)
def _windows(plan: PoolPlan) -> Any:
    rows, columns = (
        _AXIS(
            out=divisor(axis.out),
            stride=divisor(axis.stride),
            size=axis.size,
            window=axis.window,
            before=axis.before,
        )
        for axis in (plan.rows, plan.columns)
    )
    (y,) = plan.outputs
    inner = divisor(plan.channels if plan.channels_last else 1)
    lowest = float(ml_dtypes.finfo(y.dtype).min)
    return _WINDOWS(rows=rows, columns=columns, inner=inner, count=y.size, lowest=lowest)


def _parts(plan: PoolPlan, *arrays: Array) -> Iterator[tuple[Any, ...]]:
    """The descriptors and arrays of each run of images that one call of cuDNN takes."""
    describe(plan)  # refuses the case before anything is written
    per_image = plan.channels * plan.rows.out * plan.columns.out
    images = _MOST_MAXIMA // per_image if plan.is_max else plan.batch
    if images == 0:
        raise UnsupportedError(
            f"pool2d: cuDNN is trusted with {_MOST_MAXIMA} maxima at a time, and one image has"
            f" {per_image}"
        )
    for first in range(0, plan.batch, images):
        part = dataclasses.replace(plan, batch=min(images, plan.batch - first))
        yield *describe(part), *(array[first : first + images] for array in arrays)


def _pool(plan: PoolPlan, all_x: Array, all_y: Array) -> None:
    for pooling, xs, ys, x, y in _parts(plan, all_x, all_y):
        cudnn.run("PoolingForward", x, poolingDesc=pooling, xDesc=xs, x=x, yDesc=ys, y=y, **_BLEND)


@cudnn_kernel("pool2d")
def forward(plan: PoolPlan, x: Array, y: Array) -> None:
    _pool(plan, x, y)
    if plan.is_max:
        _MEND_MAXIMA[x.dtype](*thread_each(y.size), x, y, _windows(plan))


@cudnn_kernel("pool2d", backward=True)
def backward(plan: PoolPlan, all_dy: Array, all_x: Array, all_dx: Array) -> None:
    all_y = all_dy  # an average's gradient reads no output
    if plan.is_max:
        all_y = empty(all_x, all_dy.shape, all_x.dtype)
        _pool(plan, all_x, all_y)
    arrays = all_x, all_y, all_dy, all_dx
    for pooling, xs, ys, x, y, dy, dx in _parts(plan, *arrays):
        inputs = {"xDesc": xs, "x": x, "yDesc": ys, "y": y, "dyDesc": ys, "dy": dy}
        cudnn.run("PoolingBackward", x, poolingDesc=pooling, dxDesc=xs, dx=dx, **inputs, **_BLEND)
    if plan.is_max:
        _MEND_GRADIENT[all_x.dtype](*thread_each(all_y.size), *arrays, _windows(plan))
