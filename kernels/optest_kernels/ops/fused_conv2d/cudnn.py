"""fused_conv2d as cuDNN's convolution, finished by one pass of our own.

cuDNN's fused call has no relu6, and takes no float32 bias for 16-bit data.
"""

from ...backends.cuda import geometry
from ...backends.cuda.launch import Source, address, empty
from ...backends.cudnn import cudnn_kernel
from ...core import differences, registry
from ...core.dtypes import FLOATS, Array
from ...core.kernel import Packed
from ..conv2d import cudnn as convolution
from .op import FusedConvPlan

_SOURCE = Source(__file__, "cudnn_epilogue.cu")
_EPILOGUE = _SOURCE.kernel("epilogue", geometry.with_widths(FLOATS))

registry.declare_difference(
    differences.Difference(
        "fused_conv2d",
        "cuda",
        "cudnn",
        ("residual_undoes_overflow",),
        "the convolution is rounded to float16 before the residual is added",
    )
)


@cudnn_kernel("fused_conv2d", rounds_midway=True, takes_packed=True)
def forward(
    plan: FusedConvPlan,
    x: Array,
    filter: Array | Packed,
    bias: Array | None,
    residual: Array | None,
    out: Array,
) -> None:
    in_place = residual is not None and address(residual) == address(out)
    sums = empty(out, out.shape, out.dtype) if in_place else out
    convolution.forward(plan, x, filter, sums)
    if bias is None and residual is None and plan.activation == "identity":
        return
    inner = 1 if plan.channels_last else plan.out_size[0] * plan.out_size[1]
    run = plan.out_channels if inner == 1 else inner
    width = geometry.pack_width(run, *(a for a in (out, sums, residual) if a is not None))
    if bias is not None and address(bias) % geometry.PACK_BYTES:
        width = 1
    biases = (bias, None) if bias is None or bias.dtype == x.dtype else (None, bias)
    packs = out.size // width
    layout = (packs, geometry.divisor(plan.out_channels), geometry.divisor(inner))
    shape = geometry.thread_each(packs)
    _EPILOGUE[x.dtype, width](*shape, sums, *biases, residual, out, *plan.limits, *layout)
