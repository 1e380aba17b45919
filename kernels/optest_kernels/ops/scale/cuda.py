"""scale on CUDA."""

from ...backends.cuda.geometry import launch_map
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, INT32, INT64, Array
from .op import ScalePlan

_DTYPES = (*FLOATS, INT32, INT64)
_SCALE = Source(__file__, "scale.cu").kernel("scale", _DTYPES)


@cuda_kernel("scale", dtypes=_DTYPES)
def forward(plan: ScalePlan, x: Array, out: Array) -> None:
    launch_map(_SCALE[x.dtype], (x, out), plan.scale, plan.bias, plan.bias_after_scale)


@cuda_kernel("scale", backward=True)
def backward(plan: ScalePlan, dy: Array, x: Array, dx: Array) -> None:
    launch_map(_SCALE[x.dtype], (dy, dx), plan.scale, -0.0, True)  # adding -0 changes nothing
