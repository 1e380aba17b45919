"""relu on CUDA."""

from ...backends.cuda.geometry import launch_map
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, Array
from ...core.op import Plan

_SOURCE = Source(__file__, "relu.cu")
_FORWARD = _SOURCE.kernel("relu", FLOATS)
_BACKWARD = _SOURCE.kernel("relu_grad", FLOATS)


@cuda_kernel("relu")
def forward(plan: Plan, x: Array, out: Array) -> None:
    launch_map(_FORWARD[x.dtype], (x, out))


@cuda_kernel("relu", backward=True)
def backward(plan: Plan, dy: Array, x: Array, dx: Array) -> None:
    launch_map(_BACKWARD[x.dtype], (dy, x, dx))
