"""fused_conv2d on our own tiled CUDA kernel."""

from ...backends.cuda.contraction import launch_whole
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, Array
from ..conv2d import contractions
from .op import FusedConvPlan

_SOURCE = Source(__file__, "fused_conv2d.cu")
_FUSED = _SOURCE.kernel("fused_convolve", FLOATS)


@cuda_kernel("fused_conv2d")
def forward(
    plan: FusedConvPlan,
    x: Array,
    filter: Array,
    bias: Array | None,
    residual: Array | None,
    out: Array,
) -> None:
    biases = (bias, None) if bias is None or bias.dtype == x.dtype else (None, bias)
    product = contractions.output(plan)
    launch_whole(_FUSED[x.dtype], product, x, filter, *biases, residual, out, *plan.limits)
