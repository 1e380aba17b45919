"""cast on CUDA."""

from ...backends.cuda.geometry import launch_map
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import ALL_DTYPES, Array
from .op import CastPlan

_CAST = Source(__file__, "cast.cu").kernel("cast", ALL_DTYPES)


@cuda_kernel("cast", dtypes=ALL_DTYPES)
def forward(plan: CastPlan, x: Array, out: Array) -> None:
    launch_map(_CAST[x.dtype], (x, out), ALL_DTYPES.index(out.dtype), plan.saturate)


@cuda_kernel("cast", backward=True)
def backward(plan: CastPlan, dy: Array, x: Array, dx: Array) -> None:
    launch_map(_CAST[dy.dtype], (dy, dx), ALL_DTYPES.index(dx.dtype), False)
