"""softmax on cuDNN."""

from functools import lru_cache

from ...backends import cudnn
from ...backends.cuda.geometry import CACHED_SHAPES
from ...backends.cuda.launch import empty
from ...backends.cudnn import ONE, ZERO, cudnn_kernel
from ...backends.cudnn.api import Constant
from ...core.dtypes import Array
from .op import SoftmaxPlan

# The accurate algorithm is the one that subtracts the maximum first.
_SETTINGS = {
    "algo": Constant.SOFTMAX_ACCURATE,
    "mode": Constant.SOFTMAX_MODE_CHANNEL,
    "alpha": ONE,
    "beta": ZERO,
}


@lru_cache(CACHED_SHAPES)
def describe(plan: SoftmaxPlan) -> cudnn.Tensor:
    return cudnn.Tensor((plan.outer, plan.length, plan.inner, 1), plan.outputs[0].dtype)


@cudnn_kernel("softmax")
def forward(plan: SoftmaxPlan, x: Array, y: Array) -> None:
    data = describe(plan)
    cudnn.run("SoftmaxForward", x, xDesc=data, x=x, yDesc=data, y=y, **_SETTINGS)


@cudnn_kernel("softmax", backward=True, rounds_midway=True)
def backward(plan: SoftmaxPlan, dy: Array, x: Array, dx: Array) -> None:
    data, y = describe(plan), empty(x, x.shape, x.dtype)
    forward(plan, x, y)
    cudnn.run(
        "SoftmaxBackward", x, yDesc=data, y=y, dyDesc=data, dy=dy, dxDesc=data, dx=dx, **_SETTINGS
    )
