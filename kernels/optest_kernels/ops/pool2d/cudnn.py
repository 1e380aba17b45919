"""pool2d on cuDNN."""

from functools import lru_cache
from typing import NamedTuple

from ...backends import cudnn
from ...backends.cuda.geometry import CACHED_SHAPES
from ...backends.cuda.launch import empty
from ...backends.cudnn import ONE, ZERO, cudnn_kernel
from ...backends.cudnn.api import Constant
from ...core.dtypes import Array
from ...core.errors import UnsupportedError
from .op import PoolPlan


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


@cudnn_kernel("pool2d")
def forward(plan: PoolPlan, x: Array, y: Array) -> None:
    pooling, xs, ys = describe(plan)
    cudnn.run(
        "PoolingForward", x, poolingDesc=pooling, alpha=ONE, beta=ZERO, xDesc=xs, x=x, yDesc=ys, y=y
    )


@cudnn_kernel("pool2d", backward=True)
def backward(plan: PoolPlan, dy: Array, x: Array, dx: Array) -> None:
    pooling, xs, ys = describe(plan)
    y = dy  # an average's gradient reads no output
    if plan.is_max:
        y = empty(x, dy.shape, x.dtype)
        forward(plan, x, y)
    inputs = {"xDesc": xs, "x": x, "yDesc": ys, "y": y, "dyDesc": ys, "dy": dy}
    cudnn.run(
        "PoolingBackward", x, poolingDesc=pooling, alpha=ONE, beta=ZERO, dxDesc=xs, dx=dx, **inputs
    )
