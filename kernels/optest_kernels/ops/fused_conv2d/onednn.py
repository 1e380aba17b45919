"""fused_conv2d on oneDNN's convolution, with our own epilogue after each tile."""

from ...core.dtypes import Array
from ..conv2d import onednn as conv2d
from ..conv2d.epilogue import Epilogue
from .op import FusedConvPlan


@conv2d.kernel("fused_conv2d", takes_packed=True)
def forward(
    plan: FusedConvPlan,
    x: Array,
    filter: Array,
    bias: Array | None,
    residual: Array | None,
    out: Array,
) -> None:
    conv2d.convolve(plan, x, filter, Epilogue(bias, residual, plan.limits), out)
